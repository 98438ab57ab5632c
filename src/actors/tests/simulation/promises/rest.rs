//! Where every lease and every host must have come to, once the faults have stopped.

use crate::{
    actors::tests::simulation::{clock::clock, world::World},
    fault::Reason,
    lease::Lease,
};

impl World {
    /// The promises of a fleet at rest that do not hold now.
    pub fn unsettled(&mut self) -> Vec<String> {
        let mut broken = Vec::new();
        for lease in self.store.leases.values().cloned().collect::<Vec<_>>() {
            if lease.is_deleted() || !self.is_settled(&lease) {
                broken.push(format!("{} settles, but it is {:?}", lease.key, lease.status.headline()));
            }
        }
        for host in self.machines.keys().cloned().collect::<Vec<_>>() {
            if self.holder(&host).is_none() {
                broken.extend(self.judge_idle_host(&host).map(|promise| format!("{host} {promise}")));
            }
        }
        let passed = ["tenant", "ml"].into_iter().filter(|name| self.hosts_held_in(name) > self.quota(name));
        broken.extend(passed.map(|namespace| format!("{namespace} ends within its quota")));
        broken
    }

    fn is_settled(&mut self, lease: &Lease) -> bool {
        let (host, namespace, held) = (&lease.spec.host_id, &lease.key.namespace, self.held_by(lease));
        let has_ended = lease.asked_deadline().is_some_and(|asked| asked.is_ok_and(|deadline| deadline <= clock()));
        match lease.status.headline().reason {
            Some(Reason::Expired) => {
                let is_kept = self.settings.policy.expiry.delete_after.is_none();
                has_ended && is_kept && held.is_none_or(|host| self.host(&host).rests_at(false))
            }
            _ if has_ended => false,
            Some(Reason::Ready) => {
                self.is_installed(lease) && lease.spec.powered_on.is_none_or(|on| self.host(host).rests_at(on))
            }
            Some(Reason::Locked) => lease.is_locked(),
            _ if held.is_some() => false,
            Some(Reason::HostConflict) => {
                // Of those that name a host which none may take yet, one is first.
                let mut rivals = self.store.leases.values().filter(|other| other.spec.host_id == *host);
                rivals.any(|other| other.status.headline().reason != Some(Reason::HostConflict))
            }
            Some(Reason::HostUnavailable) => self.host(host).ledger.cordoned.is_some(),
            Some(Reason::QuotaExceeded) => self.hosts_held_in(namespace) + self.needs(lease) > self.quota(namespace),
            Some(Reason::NoFreeHost) => self.has_cause_to_wait(lease),
            _ => false,
        }
    }

    /// How many hosts must be given out for the lease to get one.
    fn needs(&self, lease: &Lease) -> usize {
        self.group_of(lease).filter(|group| self.members(group).0.is_empty()).map_or(1, |group| group.size)
    }

    fn has_cause_to_wait(&self, lease: &Lease) -> bool {
        let free = self.machines.keys().filter(|host| self.is_free(host)).count();
        let is_complete = |group| {
            let waiting = self.members(group).1.into_iter();
            waiting.filter(|member| member.status.headline().reason != Some(Reason::Expired)).count() == group.size
        };
        let reserves = self.groups.iter().filter(|group| is_complete(group)).any(|group| {
            free < group.size && self.hosts_held_in(group.namespace) + group.size <= self.quota(group.namespace)
        });
        match self.groups.iter().find(|group| group.members.contains(&lease.meta.uid)) {
            Some(group) if self.members(group).0.is_empty() => !is_complete(group) || free < group.size || reserves,
            Some(_) => free == 0,
            None => free == 0 || reserves,
        }
    }

    fn is_free(&self, host: &str) -> bool {
        let machine = &self.machines[host];
        let is_taken = self.store.records.contains_key(host) || self.is_named(host);
        !is_taken && !machine.is_ill() && machine.ledger.cordoned.is_none()
    }

    /// Returns the promise that is broken.
    fn judge_idle_host(&mut self, host: &str) -> Option<&'static str> {
        if self.store.records.contains_key(host) || self.data_on(host).is_some() {
            return Some("is wiped and freed after its lease");
        } else if self.is_named(host) {
            return None;
        }
        let (inventory, is_free) = (self.settings.policy.inventory, self.is_free(host));
        let machine = self.host(host);
        let (is_ill, is_off, is_faulty) = (machine.is_ill(), machine.rests_at(false), machine.ledger.faulty.is_some());
        let must_show = inventory.is_some() && (machine.dead_since.is_some() || machine.critical);
        if is_faulty && !is_ill || must_show && !is_faulty {
            return Some("shows as faulty just when it is");
        }
        let must_be_off = is_free && inventory.is_some_and(|inventory| inventory.power_off_free);
        (must_be_off && !is_off).then_some("is switched off once it is free")
    }
}
