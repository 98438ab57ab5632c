//! Where a host stands. A machine is judged by what is stored under any of its ids.

use std::sync::Arc;

use super::{FleetIndex, claimants::Precedence};
use crate::{
    config::Host,
    host::{Cordon, HostState, HostStatus},
    lease::{HostRecord, LeaseKey},
    plan::fleet::{HostSummary, allocator::Availability},
    text::sanitize,
};

/// What keeps a host from the allocator, in the order of the states.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause<'a> {
    Maintenance,
    Held(LeaseKey),
    Named(LeaseKey),
    /// Its record is clean, and its holder is gone.
    Returning,
    Wiping(LeaseKey),
    Unreadable,
    /// By the lease of this namespace and name.
    LeftDirty(&'a str, &'a str),
    Cordon,
    NotSelected,
    Fault,
    /// The machine's first entry has this id.
    ListedTwice(&'a str),
    /// A tenant may have left it with a part missing. It is the last, since it passes by itself.
    Uncompared,
}

impl Cause<'_> {
    fn state(&self) -> HostState {
        match self {
            Self::Maintenance => HostState::Maintenance,
            Self::Held(_) | Self::Named(_) | Self::Returning => HostState::Leased,
            Self::Wiping(_) | Self::Unreadable | Self::LeftDirty(..) | Self::Uncompared => HostState::Dirty,
            Self::Cordon | Self::NotSelected => HostState::Cordoned,
            Self::Fault | Self::ListedTwice(_) => HostState::Faulty,
        }
    }

    fn is_use(&self) -> bool {
        matches!(self, Self::Held(_) | Self::Named(_) | Self::Wiping(_))
    }

    /// The dashboard shows it, so it leaves out the operator's note.
    fn describe(&self, status: Option<&HostStatus>) -> String {
        match self {
            Self::Maintenance => "An operator has it in maintenance".to_owned(),
            Self::Held(lease) => format!("The lease {lease} holds it"),
            Self::Named(lease) => format!("The lease {lease} names it"),
            Self::Returning => "It has been handed back, and the daemon has yet to remove its record".to_owned(),
            Self::Wiping(_) => "Its wipe has not finished".to_owned(),
            Self::Unreadable => "Its record is damaged, or was written by a later release".to_owned(),
            Self::LeftDirty(namespace, name) if LeaseKey::new(namespace, name).is_host_wipe() => {
                "Its wipe was given up".to_owned()
            }
            Self::LeftDirty(namespace, name) => format!("The lease {namespace}/{name} left it unwiped"),
            Self::Cordon => "An operator has cordoned it".to_owned(),
            Self::NotSelected => "It does not match allocate_selector".to_owned(),
            Self::Uncompared => "Its parts are being compared with those that it had before its last lease".to_owned(),
            Self::ListedTwice(first) => {
                format!("It shows the same machine as {first}, and only one entry may have that")
            }
            Self::Fault => status.map(HostStatus::problems).unwrap_or_default().join("; "),
        }
    }
}

impl FleetIndex {
    /// `None` for a host that is not listed. Up to date once `take_changed` has been called.
    pub fn host(&self, id: &str) -> Option<HostSummary> {
        let entry = self.hosts.get(id)?;
        let (causes, status) = (self.causes(entry), self.status_of(id));
        let why = causes.first().map(|(cause, under)| match cause.describe(status.map(Arc::as_ref)) {
            why if *under == id => sanitize(&why),
            why => sanitize(&format!("{why}, under the id {under}")),
        });
        let find = |pick: fn(&Cause) -> Option<LeaseKey>| causes.iter().find_map(|(cause, _)| pick(cause));
        Some(HostSummary {
            entry: entry.clone(),
            state: causes.first().map_or(HostState::Free, |(cause, _)| cause.state()),
            why: why.unwrap_or_default(),
            lease: find(
                |cause| if let Cause::Held(key) | Cause::Named(key) = cause { Some(key.clone()) } else { None },
            ),
            wipe: find(|cause| if let Cause::Wiping(key) = cause { Some(key.clone()) } else { None }),
            offered: self.allocator.is_offered(id),
            cordon: self.cordon_of(id).cloned(),
            status: status.cloned(),
        })
    }

    pub(super) fn availability(&self, entry: &Host) -> Availability {
        let causes = self.causes(entry);
        let is_wiping = causes.iter().any(|(cause, _)| matches!(cause, Cause::Wiping(_)));
        let passes = |cause: &Cause| match cause {
            Cause::Held(_) | Cause::Named(_) | Cause::Returning | Cause::Wiping(_) | Cause::Uncompared => true,
            Cause::LeftDirty(..) => is_wiping,
            Cause::Maintenance | Cause::Unreadable | Cause::Cordon | Cause::NotSelected => false,
            Cause::Fault | Cause::ListedTwice(_) => false,
        };
        let state = causes.first().map_or(HostState::Free, |(cause, _)| cause.state());
        Availability { state, returns: state != HostState::Free && causes.iter().all(|(cause, _)| passes(cause)) }
    }

    /// Whether the host would be free if no lease had it.
    pub(super) fn is_in_service(&self, entry: &Host) -> bool {
        self.causes(entry).iter().all(|(cause, _)| cause.state() == HostState::Leased || *cause == Cause::Uncompared)
    }

    /// The strongest under any id, and of equals the host's own.
    pub(super) fn cordon_of(&self, id: &str) -> Option<&Arc<Cordon>> {
        let cordons = self.machine_ids(id).into_iter().rev().filter_map(|id| self.cordons.get(id));
        cordons.max_by_key(|cordon| cordon.withdrawal())
    }

    /// The one under the present id, or else under a previous one.
    pub(super) fn status_of(&self, id: &str) -> Option<&Arc<HostStatus>> {
        self.aliases.entry(id)?.ids().find_map(|id| self.statuses.get(id))
    }

    /// Every cause that applies, sorted, each with the id under which it was found.
    fn causes<'a>(&'a self, entry: &'a Host) -> Vec<(Cause<'a>, &'a str)> {
        let mut causes = Vec::new();
        for id in self.machine_ids(&entry.id) {
            let cordon = self.cordons.get(id).map(|it| if it.maintenance { Cause::Maintenance } else { Cause::Cordon });
            let record = self.records.get(id).map(|record| self.cause_in(record));
            let named = self.claimants_of(id).find(|it| !it.key.is_host_wipe() && it.precedence != Precedence::Refused);
            let wipe = self.wipe_under(id).map(Cause::Wiping);
            let mut found = [cordon, record, named.map(|it| Cause::Named(it.key.clone())), wipe];
            // An entry shows its own lease or wipe, and not that of another entry for the machine.
            if self.hosts.contains_key(id) && id != entry.id && causes.iter().any(|(cause, _)| Cause::is_use(cause)) {
                found.iter_mut().for_each(|cause| _ = cause.take_if(|cause| cause.is_use()));
            }
            causes.extend(found.into_iter().flatten().map(|cause| (cause, id)));
        }
        causes.extend(self.first_listed_as(&entry.id).map(|first| (Cause::ListedTwice(first), entry.id.as_str())));
        if self.policy.allocate_selector.as_ref().is_some_and(|selector| !entry.matches(selector)) {
            causes.push((Cause::NotSelected, &entry.id));
        }
        if let Some(status) = self.status_of(&entry.id) {
            let is_uncompared = status.awaits_comparison && self.policy.inventory.is_some();
            let found = [status.is_faulty().then_some(Cause::Fault), is_uncompared.then_some(Cause::Uncompared)];
            causes.extend(found.into_iter().flatten().map(|cause| (cause, entry.id.as_str())));
        }
        causes.sort();
        causes
    }

    fn cause_in<'a>(&self, record: &'a HostRecord) -> Cause<'a> {
        let holder = record.holder.key();
        match (self.is_held(record), &record.dirty) {
            _ if record.unreadable => Cause::Unreadable,
            (true, _) if holder.is_host_wipe() => Cause::Wiping(holder),
            (true, _) => Cause::Held(holder),
            (false, Some(_)) => Cause::LeftDirty(&record.holder.namespace, &record.holder.name),
            (false, None) => Cause::Returning,
        }
    }
}
