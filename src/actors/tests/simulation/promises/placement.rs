//! Which lease may take which host: cordons, faults, quotas and groups.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    actors::tests::simulation::world::{LATE, World},
    lease::{EXPIRES_ANNOTATION, HostRecord, Lease},
};

#[derive(Clone)]
pub struct Group {
    pub namespace: &'static str,
    pub size: usize,
    /// The uids of all that it has had.
    pub members: Vec<String>,
}

/// Whether it has been so for longer than any watch is late.
fn is_known(since: Option<Instant>) -> bool {
    since.is_some_and(|since| since.elapsed() > LATE)
}

impl World {
    /// Every host is of one type, and no namespace replaces an entry for all.
    pub fn quota(&self, namespace: &str) -> usize {
        let quotas = self.settings.policy.quotas.iter();
        let applying = quotas.filter(|quota| quota.namespace.as_ref().is_none_or(|name| name == namespace));
        applying.map(|quota| quota.hosts).min().unwrap_or(usize::MAX)
    }

    pub fn hosts_held_in(&self, namespace: &str) -> usize {
        self.machines.keys().filter_map(|host| self.holder(host)).filter(|it| *it.key.namespace == *namespace).count()
    }

    pub fn group_of(&self, lease: &Lease) -> Option<Group> {
        self.groups.iter().find(|group| group.members.contains(&lease.meta.uid)).cloned()
    }

    /// The members that hold a host, and those that wait for one.
    pub fn members(&self, group: &Group) -> (Vec<Arc<Lease>>, Vec<Arc<Lease>>) {
        let alive = self.store.leases.values().filter(|it| group.members.contains(&it.meta.uid) && !it.is_deleted());
        alive.cloned().partition(|lease| self.held_by(lease).is_some())
    }

    pub fn has_ever_claimed(&self, uid: &str) -> bool {
        self.holdings.iter().any(|holding| holding.uid == uid)
    }

    /// Judges a record that gives its host a new holder, just before it is stored.
    pub fn judge_claim(&mut self, record: &HostRecord) {
        let (host, key) = (&record.host, record.holder.key());
        let stored = self.store.leases.get(&key).filter(|lease| lease.meta.uid == record.holder.uid);
        let Some(lease) = stored.filter(|lease| !lease.is_deleted()).cloned() else { return };
        let ledger = &self.host(host).ledger;
        let (is_cordoned, is_faulty) = (is_known(ledger.cordoned), is_known(ledger.faulty));
        self.require(!is_cordoned, format!("{key} does not take {host}, which is cordoned"));
        let has_room = self.hosts_held_in(&key.namespace) < self.quota(&key.namespace);
        self.require(has_room, format!("{key} does not take its namespace past its quota"));
        if lease.is_unplaced() {
            let is_dirty = self.data_on(host).is_some() || record.dirty.is_some();
            self.require(!is_dirty, format!("{host} is not allocated while it is dirty"));
            self.require(!is_faulty, format!("{host} is not allocated while it is known to be faulty"));
            self.note_passed_over();
            let group = self.group_of(&lease);
            if !group.iter().flat_map(|group| &group.members).any(|uid| self.has_ever_claimed(uid)) {
                self.judge_overtaking(&lease, host);
                group.inspect(|group| self.judge_first_placement(group, &lease));
            }
        }
    }

    /// Notes the hosts that nobody has, and that an allocation must not take.
    fn note_passed_over(&mut self) {
        let idle = self.machines.keys().filter(|host| self.holder(host).is_none() && !self.is_named(host));
        for host in idle.cloned().collect::<Vec<_>>() {
            let ledger = &self.machines[&host].ledger;
            let causes = [
                ("cordon", is_known(ledger.cordoned)),
                ("fault", is_known(ledger.faulty)),
                ("dirt", self.data_on(&host).is_some()),
            ];
            for (cause, _) in causes.into_iter().filter(|(_, applies)| *applies) {
                self.note(format!("{cause} passed over"), &host);
            }
        }
    }

    /// Judges the write that puts an allocated host into a lease's spec.
    pub fn judge_assignment(&mut self, lease: &Lease) {
        let host = &lease.spec.host_id;
        let machine = &self.machines[host];
        let has_answered = machine.dead_since.is_none() || machine.dead_since > machine.ledger.claimed;
        self.require(has_answered || lease.has_finalizer(), format!("{} does not stay on the dead {host}", lease.key));
    }

    fn judge_first_placement(&mut self, group: &Group, first: &Lease) {
        self.note("group placed", &first.key);
        let existing = group.members.iter().filter(|uid| !is_known(self.wishes[*uid].deleted)).count();
        let long_held = self.machines.iter().filter(|(_, machine)| is_known(machine.ledger.claimed));
        let holders: Vec<_> = long_held.filter_map(|(host, _)| self.holder(host)).collect();
        let ours = holders.iter().filter(|holder| holder.key.namespace == first.key.namespace).count();
        let room = (self.machines.len() - holders.len()).min(self.quota(group.namespace).saturating_sub(ours));
        self.require(existing.min(room) >= group.size, format!("{} takes no host until its group can", first.key));
    }

    /// The last free host goes to the rest of a group that a crash has left half placed.
    fn judge_overtaking(&mut self, lease: &Lease, host: &str) {
        let is_owed = |member: &Arc<Lease>| {
            let may_have_expired = member.meta.annotations.contains_key(EXPIRES_ANNOTATION);
            let uid = &member.meta.uid;
            !self.has_ever_claimed(uid) && !self.wishes[uid].was_unfollowed && !may_have_expired
        };
        let is_half_placed = |group: &Group| {
            let (placed, waiting) = self.members(group);
            let mut hosts = placed.iter().filter_map(|member| self.held_by(member));
            hosts.any(|host| is_known(self.machines[&host].ledger.claimed))
                && waiting.iter().any(is_owed)
                && self.hosts_held_in(group.namespace) < self.quota(group.namespace)
        };
        let is_last = self.machines.keys().all(|other| other == host || self.holder(other).is_some());
        let overtakes = is_last && self.groups.iter().any(is_half_placed);
        self.require(!overtakes, format!("{} does not keep a group half placed", lease.key));
    }
}
