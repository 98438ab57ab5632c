//! How a host's own wipe and the leases stand to each other, under any id of the machine.

use super::{FleetIndex, claimants::Precedence};
use crate::{
    lease::{HostRecord, Lease, LeaseKey},
    text::sanitize,
};

impl FleetIndex {
    /// The wipe that has been asked for under this id, until it has ended.
    pub(super) fn wipe_under(&self, id: &str) -> Option<LeaseKey> {
        Some(LeaseKey::of_wipe(id)).filter(|key| self.lease(key).is_some_and(|wipe| !wipe.is_released()))
    }

    pub(super) fn awaits_wipe(&self, host: &str) -> bool {
        self.machine_ids(host).into_iter().any(|id| self.wipe_under(id).is_some())
    }

    /// Who has the machine that `wipe` is for, as a clause. A lease that names it, or has only begun to claim it, has not.
    pub(super) fn user_besides(&self, wipe: &Lease, host: &str) -> Option<String> {
        let is_dirty = self.records.get(host).is_some_and(|record| record.dirty.is_some());
        let has_taken = |record: &&HostRecord| {
            let holder = self.lease(&record.holder.key());
            self.is_held(record) && (record.dirty.is_some() || holder.is_none_or(|holder| holder.has_finalizer()))
        };
        self.machine_ids(host).into_iter().find_map(|id| {
            let record =
                self.records.get(id).map(|it| &**it).filter(|it| !it.unreadable && it.holder.uid != wipe.meta.uid);
            // Of two wipes of one machine, the first by name goes on.
            let claimant =
                self.claimants_of(id).next().filter(|it| (it.precedence, &it.key) < (Precedence::Wipe, &wipe.key));
            let is_left_dirty = id != host && !is_dirty && record.is_some_and(|record| record.dirty.is_some());
            let holder = record.filter(has_taken).map(|record| record.holder.key());
            let why = match holder.as_ref().or(claimant.map(|claimant| &claimant.key)) {
                Some(user) if user.is_host_wipe() => "another wipe has the host".to_owned(),
                Some(user) if holder.is_some() => format!("the lease {user} has taken the host"),
                Some(user) => format!("the lease {user} names the host, and may be using it"),
                None if is_left_dirty => "the host has been left unwiped".to_owned(),
                None => return None,
            };
            Some(sanitize(&if id == host { why } else { format!("{why}, under the id {id}") }))
        })
    }
}
