//! Which hosts count against a quota, and which leases have to wait for room before they claim the host that they want.
//!
//! A lease is charged before it claims, so two never pass together. A claim that turns up without a charge, as after a
//! restart or an offer that was withdrawn too late, needs room like a new one, and is otherwise given up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{FleetIndex, allocation::claim_memory};
use crate::{
    lease::{Lease, LeaseKey},
    plan::{
        Claim, Previous,
        fleet::{
            aliases::entry_digest,
            allocator::{QueuePosition, type_of},
        },
    },
};

/// How far a lease has got with a host.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Hold {
    /// It keeps the host, whatever the quota.
    Has(String),
    /// It has the record, and nothing more.
    Claimed(String),
    Names(String),
    /// Another shard is about to claim a host of this type for it.
    Elsewhere(String),
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub message: String,
    host: String,
    queue: (Arc<str>, String),
    place: QueuePosition,
}

/// The leases that wait for room.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    by_lease: BTreeMap<LeaseKey, Refusal>,
    /// By namespace and host type.
    queues: BTreeMap<(Arc<str>, String), BTreeSet<QueuePosition>>,
}

impl Refusals {
    pub fn get(&self, key: &LeaseKey) -> Option<&Refusal> {
        self.by_lease.get(key)
    }

    fn insert(&mut self, refusal: Refusal) {
        self.queues.entry(refusal.queue.clone()).or_default().insert(refusal.place.clone());
        self.by_lease.insert(refusal.place.1.clone(), refusal);
    }

    fn remove(&mut self, key: &LeaseKey) {
        if let Some(refusal) = self.by_lease.remove(key)
            && let Some(places) = self.queues.get_mut(&refusal.queue)
            && places.remove(&refusal.place)
            && places.is_empty()
        {
            self.queues.remove(&refusal.queue);
        }
    }
}

impl FleetIndex {
    /// Brings the charges of these leases up to date. Returns those that need room: with a record, and without.
    pub(super) fn review_charges(
        &mut self,
        keys: &BTreeSet<LeaseKey>,
    ) -> (BTreeSet<QueuePosition>, BTreeSet<QueuePosition>) {
        let (mut claiming, mut naming) = (BTreeSet::new(), BTreeSet::new());
        if self.allocator.quotas.is_empty() {
            return (claiming, naming);
        }
        for key in keys {
            let lease = self.lease(key).cloned();
            let hold = lease.as_ref().map_or(Hold::Nothing, |lease| self.hold(lease));
            if let Some(refusal) = self.refusals.get(key) {
                if matches!(&hold, Hold::Claimed(host) | Hold::Names(host) if *host == refusal.host) {
                    continue;
                }
                self.refusals.remove(key);
                self.review_lease(key);
            }
            let is_charged = |host: &str| self.allocator.quotas.charged_host(key) == Some(host);
            let kept = match &hold {
                Hold::Has(host) => Some(host),
                Hold::Claimed(host) => Some(host).filter(|host| is_charged(host)),
                Hold::Names(host) => {
                    // Its claim may have landed unseen, which a paused lease cannot hand back, or been damaged.
                    let is_damaged = self.records.get(host).is_some_and(|record| record.unreadable);
                    let may_claim = lease.as_ref().is_some_and(|it| it.is_paused() || self.would_claim(it));
                    Some(host).filter(|host| is_charged(host) && (may_claim || is_damaged))
                }
                Hold::Elsewhere(host_type) => {
                    self.allocator.quotas.charge(key, "", host_type);
                    continue;
                }
                Hold::Nothing if self.allocator.is_charging(key) => continue,
                Hold::Nothing => None,
            };
            if let Some(host) = kept {
                let host_type = self.host_type(host);
                self.allocator.quotas.charge(key, host, &host_type);
                if matches!(hold, Hold::Names(_)) {
                    // Whatever was confirmed was an earlier claim.
                    self.allocator.quotas.set_confirmed(key, false);
                }
                if !matches!(hold, Hold::Claimed(_)) || self.confirm(key, host, &host_type) {
                    continue;
                }
            }
            self.allocator.quotas.release(key);
            let place = lease.map(|lease| (lease.meta.created, key.clone()));
            match hold {
                Hold::Claimed(_) => claiming.extend(place),
                Hold::Names(_) => naming.extend(place),
                Hold::Has(_) | Hold::Elsewhere(_) | Hold::Nothing => {}
            }
        }
        (claiming, naming)
    }

    /// Charges the lease for the host that it is about to claim, or has it wait.
    pub(super) fn admit(&mut self, key: &LeaseKey) {
        let Some(lease) = self.lease(key).cloned() else { return };
        let (host, proceeds) = match self.hold(&lease) {
            Hold::Claimed(host) => (host, true),
            Hold::Names(host) if self.would_claim(&lease) => (host, true),
            // Its deadline may be moved, and it would then claim before we hear of it.
            Hold::Names(host) if Previous::of(&lease).is_expired() => (host, false),
            Hold::Has(_) | Hold::Names(_) | Hold::Elsewhere(_) | Hold::Nothing => return,
        };
        let host_type = self.host_type(&host);
        if let Some(message) = self.allocator.quotas.objection(&key.namespace, &host_type, 1) {
            let (queue, place) = ((key.namespace.clone(), host_type), (lease.meta.created, key.clone()));
            self.refusals.insert(Refusal { message, host, queue, place });
            self.review_lease(key);
        } else if proceeds {
            self.allocator.quotas.charge(key, &host, &host_type);
            // Among shards, the claim has yet to be confirmed.
            self.changed.extend(self.policy.shard.is_some().then(|| key.clone()));
        }
    }

    /// Gives any room that has come free to the leases that were refused, oldest first.
    pub(super) fn readmit(&mut self) {
        loop {
            let (queues, quotas) = (self.refusals.queues.iter(), &self.allocator.quotas);
            let with_room = queues.filter(|((namespace, host_type), _)| quotas.has_room(namespace, host_type));
            let Some((_, key)) = with_room.filter_map(|(_, places)| places.first()).min().cloned() else { return };
            self.refusals.remove(&key);
            self.review_lease(&key);
            self.admit(&key);
        }
    }

    pub(super) fn has_only_claimed(&self, lease: &Lease) -> bool {
        matches!(self.hold(lease), Hold::Claimed(_))
    }

    fn host_type(&self, host: &str) -> String {
        self.aliases.entry(host).map(|entry| type_of(entry).to_owned()).unwrap_or_default()
    }

    fn hold(&self, lease: &Lease) -> Hold {
        let (class, host) = (&self.policy.host_class, &lease.spec.host_id);
        if lease.is_host_wipe() || lease.is_released() {
            return Hold::Nothing;
        }
        if self.is_allocating(lease) {
            if self.is_about_to_claim_elsewhere(lease) {
                return Hold::Elsewhere(lease.spec.host_type.clone().unwrap_or_default());
            }
            return self.allocated_holding(lease).map_or(Hold::Nothing, |host| Hold::Claimed(host.to_owned()));
        }
        let is_of_our_class = |held: &&str| {
            self.records.get(*held).is_some_and(|record| record.unreadable || record.holder.host_class == *class)
        };
        if let Some(held) = self.bound_host(lease).or_else(|| self.blanked_holding(lease)).filter(is_of_our_class) {
            return if self.is_other_shards(held) { Hold::Nothing } else { Hold::Has(held.to_owned()) };
        }
        if lease.spec.host_class != *class || host.is_empty() || self.is_other_shards(host) {
            return Hold::Nothing;
        } else if lease.is_deleted() {
            // A record that cannot be read may be its own, and it waits for that.
            let may_hold = lease.has_finalizer() && self.claim(lease, host) == Claim::Unreadable;
            return if may_hold { Hold::Has(host.clone()) } else { Hold::Nothing };
        }
        let is_managed = lease.has_finalizer() || Previous::of(lease).latest_job().is_some();
        match self.claim(lease, host) {
            Claim::Ours(_) if is_managed => Hold::Has(host.clone()),
            Claim::Ours(_) => Hold::Claimed(host.clone()),
            _ if self.aliases.entry(host).is_none() => Hold::Nothing,
            claim if is_managed && self.has_had(lease, host) => match claim {
                Claim::HeldByOther => Hold::Nothing,
                _ => Hold::Has(host.clone()),
            },
            _ => Hold::Names(host.clone()),
        }
    }

    /// Whether a managed lease was on the host before its record was: after a takeover, but not after a move.
    fn has_had(&self, lease: &Lease, host: &str) -> bool {
        let memory = claim_memory(lease);
        Previous::of(lease).latest_job().is_some()
            || memory.checked_entry.is_empty() && !memory.known_from_birth
            || self.aliases.entry(host).is_some_and(|entry| entry_digest(host, entry) == memory.checked_entry)
    }

    /// Whether nothing but a quota keeps the lease from the host that it names. One that waits anyway takes no room.
    fn would_claim(&self, lease: &Lease) -> bool {
        let (host, previous) = (&lease.spec.host_id, Previous::of(lease));
        let is_decided = || {
            let requests = previous.operation().ok().flatten().map(|operation| operation.requests);
            requests.is_some_and(|requests| requests.received.is_some() || requests.is_decided())
        };
        let is_there_to_take = match self.claim(lease, host) {
            Claim::Free => true,
            Claim::Orphaned(record) => record.dirty.is_none() || is_decided(),
            Claim::Ours(_) | Claim::HeldByOther | Claim::Unreadable => false,
        };
        is_there_to_take
            && self.cordon_of(host).is_none()
            && !lease.is_paused()
            && (!previous.is_expired() || previous.is_adopting())
    }
}
