//! Which of the leases that name one host has the best right to it.

use jiff::Timestamp;

use super::FleetIndex;
use crate::{
    lease::{Lease, LeaseKey},
    plan::Previous,
};

/// The right that a lease has to a host without a record, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    History,
    Finalizer,
    /// The host's own wipe, which must not touch a host that is in use, nor wait for a lease that waits for the wipe.
    Wipe,
    Age,
    None,
    /// It waits for room under a quota. It keeps nobody from the host, and is here only to hear of it.
    Refused,
}

/// Sorts the leases that name one host together, the one with the best right first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant {
    host: String,
    pub precedence: Precedence,
    created: Timestamp,
    pub key: LeaseKey,
}

impl FleetIndex {
    pub(super) fn claimants_of<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Claimant> {
        let first = Claimant {
            host: host.to_owned(),
            precedence: Precedence::History,
            created: Timestamp::MIN,
            key: LeaseKey::default(),
        };
        self.claimants.range(first..).take_while(move |claimant| claimant.host == host)
    }

    /// `None` for a lease that keeps no one from the host that it names.
    pub(super) fn claimant(&self, lease: &Lease) -> Option<Claimant> {
        let host = Some(&lease.spec.host_id).filter(|host| !host.is_empty() && !lease.is_released())?;
        let precedence = if self.bound_host(lease).is_some_and(|held| held != host) {
            Precedence::None
        } else if lease.is_host_wipe() {
            Precedence::Wipe
        } else if self.refusals.get(&lease.key).is_some() && !Previous::of(lease).is_adopting() {
            // One that adopts keeps its claim while it waits, since its server is running.
            Precedence::Refused
        } else if Previous::of(lease).latest_job().is_some() {
            Precedence::History
        } else if lease.has_finalizer() {
            Precedence::Finalizer
        } else if Previous::of(lease).is_expired() && !Previous::of(lease).is_adopting() {
            return None;
        } else if lease.spec.host_class == self.policy.host_class && !lease.is_deleted() {
            Precedence::Age
        } else {
            Precedence::None
        };
        Some(Claimant { host: host.clone(), precedence, created: lease.meta.created, key: lease.key.clone() })
    }

    pub(super) fn set_claimant(&mut self, key: &LeaseKey, claimant: Option<Claimant>) {
        let Some(entry) = self.leases.get_mut(key).filter(|entry| entry.claimant != claimant) else { return };
        let earlier = std::mem::replace(&mut entry.claimant, claimant.clone());
        // Only the best right to a host matters to the other leases that name it.
        let is_best = |fleet: &Self, claimant: &Claimant| fleet.claimants_of(&claimant.host).next() == Some(claimant);
        let was_best = earlier.as_ref().filter(|earlier| is_best(self, earlier));
        earlier.as_ref().map(|earlier| self.claimants.remove(earlier));
        self.claimants.extend(claimant.clone());
        for best in was_best.into_iter().chain(claimant.as_ref().filter(|claimant| is_best(self, claimant))) {
            self.review_host(&best.host);
        }
    }
}
