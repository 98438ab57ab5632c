//! Whether a lease is this daemon's to touch, and what comes before any work on it.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    allocate, claim, deadline,
    draft::{Allocation, Draft},
    grace,
    outcome::{Flow, Outcome, StatusUpdate, end},
};
use crate::{
    config::Policy,
    lease::Lease,
    plan::{
        decision::{Input, Write},
        fleet::{Claim, HostBinding, Wait},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Unreadable,
    /// Deleted, and handed back.
    Released,
    /// Its host is not in this shard's list.
    OtherShard,
    /// It waits for a host, and its status is another shard's to write.
    AllocatingElsewhere,
    /// It has another host class, or none.
    OtherClass,
    /// It has our class, and waits for someone else to name a host.
    Unplaced,
    /// It is ours to find a host for.
    Allocating,
    Managed,
}

impl Ownership {
    /// Whether this daemon answers for the lease's status.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Allocating | Self::Managed)
    }

    /// Whether this daemon or another shard of its class does.
    pub fn is_in_our_class(self, lease: &Lease, policy: &Policy) -> bool {
        self.is_ours() || self == Self::AllocatingElsewhere || lease.spec.host_class == policy.host_class
    }
}

pub fn ownership(lease: &Lease, binding: &HostBinding, policy: &Policy) -> Ownership {
    match () {
        () if lease.unreadable.is_some() => Ownership::Unreadable,
        () if lease.is_released() => Ownership::Released,
        () if policy.shard.is_some() && binding.entry.is_none() && !binding.host_id.is_empty() => Ownership::OtherShard,
        () if binding.left_to_other_shards => Ownership::AllocatingElsewhere,
        () if binding.allocating => Ownership::Allocating,
        () if binding.blanked => Ownership::Managed,
        () if lease.spec.host_class != policy.host_class => Ownership::OtherClass,
        () if lease.spec.host_id.is_empty() && !lease.is_deleted() && !was_held(lease, binding) => Ownership::Unplaced,
        () => Ownership::Managed,
    }
}

fn was_held(lease: &Lease, binding: &HostBinding) -> bool {
    lease.has_finalizer() || matches!(binding.claim, Claim::Ours(_))
}

pub fn step(cx: &Input, draft: &mut Draft) -> Flow {
    let (lease, binding, policy) = (cx.lease, cx.binding, cx.policy);
    let (ownership, paused) = (ownership(lease, binding, policy), policy.paused || lease.is_paused());
    if matches!(ownership, Ownership::Unreadable | Ownership::Released) {
        return end(StatusUpdate::NoWrite);
    }
    if let Some(record) = binding.stale_claim.as_deref().filter(|_| !paused) {
        let outcome = Outcome::from(StatusUpdate::NoWrite);
        // We may have no right to the status here, so a refusal is waited out in silence.
        match claim::write_backoff(cx, &mut draft.schedule) {
            Continue(()) => return Break(outcome.then([Write::DeleteRecord(record.clone())])),
            Break(_) if !ownership.is_ours() => return Break(outcome),
            Break(_) => {}
        }
    }
    if ownership == Ownership::OtherClass && draft.claim.owner_class == policy.host_class && was_held(lease, binding) {
        // With no owner on record, the next decision finds nothing to stand down from, so this write is the last.
        (draft.claim.owner_class, draft.claim.known_from_birth) = (String::new(), false);
        draft.jobs.history.clone_from(&cx.previous().whole().jobs);
        return end(StatusUpdate::StandDown);
    }
    if !ownership.is_ours() {
        let waits = ownership == Ownership::AllocatingElsewhere || lease.is_unplaced();
        if waits && policy.shard.as_ref() == Some(&draft.claim.shard) {
            // This shard is paused or no longer allocates, and the others would go on leaving the lease to it.
            (draft.claim.shard, draft.claim.unsuited) = (String::new(), false);
            return end(StatusUpdate::SaveMemoryOnly);
        }
        return end(StatusUpdate::NoWrite);
    }
    draft.claim.owner_class.clone_from(&policy.host_class);
    if ownership == Ownership::Allocating {
        draft.claim.shard = policy.shard.clone().unwrap_or_default();
        draft.claim.unsuited = policy.shard.is_some() && matches!(binding.wait.as_deref(), Some(Wait::NoMatch(_)));
    }
    if !lease.is_deleted() {
        deadline::judge(cx, draft);
    }
    if paused {
        draft.power.note_trigger(lease.spec.restart_trigger, draft.wanted_power(cx));
        if !lease.is_deleted() {
            deadline::restart_grace(&mut draft.expiry);
        }
        return end(StatusUpdate::Paused);
    }
    if !lease.is_deleted() {
        deadline::write_default(cx, draft)?;
        let is_newcomer = draft.is_newcomer(cx) && !cx.previous().is_adopting();
        if draft.expiry.expired && (ownership == Ownership::Allocating || is_newcomer) {
            grace::without_host(cx, draft)?;
        }
    }
    if ownership == Ownership::Allocating {
        allocate::step(cx, draft)?;
    } else if binding.blanked {
        allocate::assign(cx, draft)?;
    }
    draft.findings.allocation = draft.claim.self_allocated.then_some(Allocation::Done);
    allocate::await_confirmation(cx)?;
    allocate::leave_failed_host(cx, draft)
}
