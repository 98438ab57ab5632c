//! How one lease relates to its host.

use std::sync::Arc;

use super::{FleetIndex, UNKNOWN_HOLDER, claimants::Precedence};
use crate::{
    lease::{HostRecord, Lease, WIPE_NAMESPACE},
    plan::{Claim, HostBinding, Previous},
};

impl FleetIndex {
    /// Up to date once `take_changed` has been called.
    pub fn binding(&self, lease: &Lease) -> HostBinding {
        let allocating = self.is_allocating(lease);
        let host_id = match self.bound_host(lease) {
            Some(host) => host,
            None if allocating => match self.allocated_holding(lease) {
                Some(host) => Some(host).filter(|host| self.may_be_assigned(lease, host)).unwrap_or_default(),
                None => self.allocator.open_offer(&lease.key).unwrap_or_default(),
            },
            None => self.blanked_holding(lease).unwrap_or(&lease.spec.host_id),
        };
        let (claim, refusal) = (self.claim(lease, host_id), self.refusals.get(&lease.key));
        let stale_claim = self.holdings_of(&lease.meta.uid).find(|record| {
            (record.host != host_id || refusal.is_some())
                && record.dirty.is_none()
                && record.holder.host_class == self.policy.host_class
                && (self.policy.shard.is_none() || self.aliases.entry(&record.host).is_some())
                // By a mistake, two shards may list one host.
                && self.host_in_other_hands(lease).as_ref() != Some(&record.host)
        });
        // A previous id serves only the leases and records that already have it.
        let known = claim != Claim::Free || lease.has_finalizer() || self.hosts.contains_key(host_id);
        HostBinding {
            host_id: host_id.to_owned(),
            entry: self.aliases.entry(host_id).filter(|_| known).cloned(),
            claim,
            stale_claim: stale_claim.cloned().map(Box::new),
            allocating,
            blanked: !allocating && self.blanked_holding(lease).is_some(),
            alias: self.alias(host_id).cloned(),
            withdrawal: self.cordon_of(host_id).map(|cordon| cordon.withdrawal()),
            awaits_wipe: !lease.is_host_wipe() && self.awaits_wipe(host_id),
            other_user: lease.is_host_wipe().then(|| self.user_besides(lease, host_id)).flatten(),
            host_status: self.status_of(host_id).cloned(),
            quota_exceeded: refusal.filter(|_| !allocating).map(|refusal| refusal.message.clone()),
            wait: self.allocator.wait(&lease.key),
            left_to_other_shards: self.is_left_to_other_shards(lease, host_id),
            awaits_confirmation: self.awaits_confirmation(lease),
        }
    }

    pub(super) fn claim(&self, lease: &Lease, host: &str) -> Claim {
        let outranked = || {
            let best = self.claimants_of(host).next();
            best.is_some_and(|best| best.key != lease.key && best.precedence < Precedence::None)
        };
        match self.records.get(host) {
            Some(record) if record.unreadable => Claim::Unreadable,
            Some(record) if record.holder.uid == lease.meta.uid => Claim::Ours(record.clone()),
            Some(record) if self.is_held(record) => Claim::HeldByOther,
            _ if outranked() || self.alias(host).is_some() => Claim::HeldByOther,
            Some(record) => Claim::Orphaned(record.clone()),
            None => Claim::Free,
        }
    }

    /// Another id under which the host's machine is taken. A host that is already in use never yields.
    pub(super) fn alias<'a>(&'a self, host: &'a str) -> Option<&'a String> {
        let in_use = self.records.get(host).is_some_and(|record| record.identity.is_some() || record.dirty.is_some());
        let taken = |other: &&String| {
            self.records.contains_key(*other)
                || self.claimants_of(other).any(|claimant| claimant.precedence < Precedence::Age)
        };
        let listed = self.aliases.other_ids(host).find(taken).filter(|_| !in_use);
        listed.or(self.aliases.seen_first_as(host)).or_else(|| self.alias_in_other_shard(host))
    }

    /// The host that a live lease holds, if its spec has lost it. Only a lease that we placed gets its class back too.
    pub(super) fn blanked_holding(&self, lease: &Lease) -> Option<&str> {
        let (spec, class) = (&lease.spec, &self.policy.host_class);
        let ours = spec.host_class == *class || spec.host_class.is_empty() && Previous::of(lease).was_allocated_by_us();
        let held = self.holdings_of(&lease.meta.uid).filter(|record| record.holder.host_class == *class);
        let blanked = ours && spec.host_id.is_empty() && !lease.is_deleted();
        held.min_by_key(|record| record.dirty.is_none()).filter(|_| blanked).map(|record| record.host.as_str())
    }

    /// An unreadable record names no holder, but the lease remembers which host its jobs ran on.
    fn unreadable_holding(&self, lease: &Lease) -> Option<&str> {
        if !self.holdings.contains_key(UNKNOWN_HOLDER) || Previous::of(lease).latest_job().is_none() {
            return None;
        }
        let record = self.records.get(&Previous::of(lease).operation().ok()??.claim.host)?;
        record.unreadable.then_some(&record.host)
    }

    /// Whether the holder is alive, or cannot be seen to be gone.
    pub fn is_held(&self, record: &HostRecord) -> bool {
        let holder = &record.holder;
        let watched = self.namespaces.is_empty() || self.namespaces.contains(&holder.namespace);
        let visible = holder.kind == self.kind && (watched || holder.namespace == WIPE_NAMESPACE);
        record.unreadable || !visible || holder.is_alive_as(self.lease(&holder.key()).map(Arc::as_ref))
    }

    pub(super) fn holdings_of(&self, uid: &str) -> impl Iterator<Item = &HostRecord> {
        self.holdings.get(uid).into_iter().flatten().filter_map(|host| self.records.get(host)).map(|record| &**record)
    }

    pub(super) fn dirty_holding(&self, lease: &Lease) -> Option<&str> {
        self.holdings_of(&lease.meta.uid).find(|record| record.dirty.is_some()).map(|record| record.host.as_str())
    }

    /// The host that the lease has whatever its spec names. A deleted one keeps it past the wipe, to name it at release.
    pub(super) fn bound_host(&self, lease: &Lease) -> Option<&str> {
        let ours = self
            .holdings_of(&lease.meta.uid)
            .filter(|record| lease.is_deleted() && record.holder.host_class == self.policy.host_class);
        let kept = ours.map(|record| record.host.as_str()).min_by_key(|host| *host != lease.spec.host_id);
        self.dirty_holding(lease).or_else(|| self.unreadable_holding(lease)).or(kept)
    }
}
