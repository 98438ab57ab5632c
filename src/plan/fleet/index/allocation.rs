//! What the allocator is told of leases and hosts, and when a host that it chose has to be given up.

use std::{collections::BTreeSet, mem::take, sync::Arc};

use super::FleetIndex;
use crate::{
    fault::Reason,
    lease::{ClaimMemory, Lease},
    plan::{
        Previous,
        fleet::allocator::{Applicant, Home, Membership, Need, Requirements, group_size},
    },
};

pub fn claim_memory(lease: &Lease) -> ClaimMemory {
    Previous::of(lease).operation().ok().flatten().map(|operation| operation.claim).unwrap_or_default()
}

impl FleetIndex {
    /// Shares out the room under the quotas, and the free hosts. A claim that has been made comes first, then the rest
    /// of a group, then a lease that names its host, and then the queue.
    pub(super) fn allocate(&mut self) {
        let mut changed = BTreeSet::new();
        loop {
            let mut reviewed = take(&mut self.changed);
            self.restock();
            let (claiming, naming) = self.review_charges(&reviewed);
            claiming.iter().for_each(|(_, key)| self.admit(key));
            self.allocator.serve_stragglers();
            self.readmit();
            naming.iter().for_each(|(_, key)| self.admit(key));
            changed.append(&mut reviewed);
            // A refusal changes who has the best right to a host.
            if self.changed.is_empty() {
                break;
            }
        }
        self.allocator.make_offers();
        let (leases, hosts) = self.allocator.take_changed();
        changed.extend(leases);
        self.changed_hosts.extend(hosts);
        self.changed = changed;
    }

    fn restock(&mut self) {
        for id in take(&mut self.to_restock) {
            if let Some(entry) = self.hosts.get(&id) {
                let (availability, status) = (self.availability(entry), self.status_of(&id).cloned());
                self.allocator.set_host(&id, availability, status);
            }
        }
    }

    /// A lease that has had a host is not given another just because someone blanked its fields.
    pub(super) fn is_allocating(&self, lease: &Lease) -> bool {
        self.policy.allocate
            && (lease.is_unplaced() && !lease.has_finalizer() || self.has_left_its_host(lease))
            && Previous::of(lease).latest_job().is_none()
            && self.dirty_holding(lease).is_none()
    }

    /// The host that we chose was taken out of its spec again, before it had ever passed preflight.
    fn has_left_its_host(&self, lease: &Lease) -> bool {
        let is_untried = |memory: ClaimMemory| memory.self_allocated && memory.checked_entry.is_empty();
        lease.spec.host_id.is_empty()
            && lease.spec.host_class == self.policy.host_class
            && !lease.is_deleted()
            && lease.unreadable.is_none()
            && is_untried(claim_memory(lease))
    }

    /// A host that was claimed for the lease and is not yet in its spec.
    pub(super) fn allocated_holding(&self, lease: &Lease) -> Option<&str> {
        self.holdings_of(&lease.meta.uid)
            .map(|record| record.host.as_str())
            .find(|host| self.aliases.entry(host).is_some())
    }

    /// Whether the lease would still be offered the host that it has claimed.
    pub(super) fn may_be_assigned(&self, lease: &Lease, host: &str) -> bool {
        let Some(entry) = self.aliases.entry(host) else { return false };
        let hardware = self.status_of(host).and_then(|status| status.hardware.as_ref());
        self.is_in_service(entry)
            && self.host_in_other_hands(lease).is_none()
            && self.allocator.home(&lease.key) != Some(Home::Elsewhere)
            && self.alias(host).is_none()
            && self.refusals.get(&lease.key).is_none()
            && !Previous::of(lease).is_expired()
            && Requirements::of(&lease.spec).is_ok_and(|requirements| requirements.are_met_by(entry, hardware))
    }

    pub(super) fn applicant(&self, lease: &Lease) -> Option<Applicant> {
        if !self.policy.allocate || lease.is_deleted() {
            return None;
        }
        let membership = Membership::of(lease);
        let need = if self.is_allocating(lease) {
            self.need_of_unplaced(lease)?
        } else {
            membership.as_ref().and_then(|_| self.need_of_placed(lease))?
        };
        Some(Applicant { place: (lease.meta.created, lease.key.clone()), membership, need })
    }

    fn need_of_unplaced(&self, lease: &Lease) -> Option<Need> {
        let previous = Previous::of(lease);
        if self.host_in_other_hands(lease).is_some() {
            return (!previous.is_expired()).then_some(Need::Elsewhere);
        } else if self.allocated_holding(lease).is_some() {
            return Some(Need::Claimed);
        } else if previous.is_expired() {
            return None;
        } else if lease.is_paused() {
            return Some(Need::Paused);
        }
        let vetted = matches!(
            previous.reason(),
            Some(Reason::Allocating | Reason::NoFreeHost | Reason::QuotaExceeded | Reason::FinalizerFailed)
        );
        Some(match Membership::check(lease).and_then(|()| Requirements::of(&lease.spec)) {
            Ok(requirements) => Need::Host { requirements: Arc::new(requirements), vetted },
            Err(problem) => Need::Invalid(problem),
        })
    }

    /// A member whose host a person chose counts towards the size, but does not begin the group's placement.
    fn need_of_placed(&self, lease: &Lease) -> Option<Need> {
        let holds_a_host = self.holdings_of(&lease.meta.uid).next().is_some();
        let memory = claim_memory(lease);
        // A group that grows takes its turn for the new members, or one host would let it jump the queue for any number.
        let has_grown = group_size(lease) > memory.group_size;
        if memory.self_allocated && self.is_other_shards(&memory.host) {
            return Some(Need::Elsewhere);
        } else if memory.self_allocated && holds_a_host && !has_grown {
            return Some(Need::Placed);
        }
        let counts = !lease.spec.host_id.is_empty() && (holds_a_host || !Previous::of(lease).is_expired());
        counts.then(|| Need::Named(lease.spec.host_id.clone()))
    }
}
