//! L1 to L4: whether the lease is ours to touch at all.

use super::{
    Claim, HostBinding, Write,
    pass::{Memory, Pass, Step, Verdict, show},
    row::Row,
};
use crate::{
    config::Policy,
    fault::Reason,
    lease::{ConditionType as Type, Edit, Lease, PAUSED_ANNOTATION, Phase, Truth},
};

fn is_another_shards(binding: &HostBinding, policy: &Policy) -> bool {
    policy.shard.is_some() && binding.entry.is_none() && !binding.host_id.is_empty()
}

fn has_been_held(lease: &Lease, binding: &HostBinding) -> bool {
    lease.has_finalizer() || matches!(binding.claim, Claim::Ours(_))
}

/// Whether this daemon answers for the lease's status.
pub fn is_managed(lease: &Lease, binding: &HostBinding, policy: &Policy) -> bool {
    let placed = !lease.spec.host_id.is_empty() || lease.is_deleted() || has_been_held(lease, binding);
    lease.unreadable.is_none()
        && !is_another_shards(binding, policy)
        && (lease.spec.host_class == policy.host_class && placed || binding.allocating || binding.blanked)
}

impl Pass<'_> {
    pub fn authority(&mut self) -> Step {
        let (lease, binding, policy) = (self.lease, self.binding, self.policy);
        if lease.unreadable.is_some() || lease.is_released() {
            return Err(Verdict::Silent);
        }
        let paused = policy.paused || lease.is_paused();
        if let Some(stale_claim) = binding.stale_claim.as_ref().filter(|_| !paused) {
            // We may have no right to the status here, so a refusal is waited out in silence.
            if self.await_permission().is_ok() {
                self.out.writes.push(Write::DeleteRecord(stale_claim.clone()));
            }
            if !self.out.writes.is_empty() || !is_managed(lease, binding, policy) {
                return Err(Verdict::Silent);
            }
        }
        if !is_managed(lease, binding, policy) {
            let was_ours = self.op.owner == policy.host_class && has_been_held(lease, binding);
            return Err(if was_ours && !is_another_shards(binding, policy) {
                self.stand_down()
            } else {
                Verdict::Silent
            });
        }
        self.op.owner.clone_from(&policy.host_class);
        if paused {
            return Err(self.pause());
        }
        if binding.blanked {
            let (host_id, host_class) = (binding.host_id.clone(), policy.host_class.clone());
            return self.write_only(Write::Edit(Edit::Assign { host_id, host_class }));
        }
        if binding.allocating {
            return self.allocation();
        }
        if self.op.allocated {
            self.set(Type::Allocated, true, "Allocated", "");
        }
        Ok(())
    }

    /// L2. Emptying `owner` is what makes this write the last.
    fn stand_down(&mut self) -> Verdict {
        let reason: &str = Reason::NotAuthoritative.into();
        let message = "The lease's hostClass is no longer this controller's. Whoever manages the new class takes over.";
        self.op.owner.clear();
        self.op.fresh = false;
        self.status.jobs.clone_from(&self.lease.status.jobs);
        self.set(Type::Paused, true, reason, message);
        self.set(Type::Ready, Truth::Unknown, reason, message);
        Verdict::Amend
    }

    /// L3.
    fn pause(&mut self) -> Verdict {
        let reason: &str = Reason::Paused.into();
        let message = if self.lease.is_paused() {
            format!("Nothing is done to this lease until the annotation {PAUSED_ANNOTATION} is removed.")
        } else {
            "Nothing is done to any lease until an operator turns the setting `paused` off.".to_owned()
        };
        self.note_restart_trigger();
        let never_checked = self.lease.status.condition(Type::PreflightPassed).is_none();
        if !self.lease.is_deleted() && self.carry_ready() {
            self.set(Type::Ready, true, Reason::Ready.into(), &Row::ready().message);
        } else if !self.lease.is_deleted() && never_checked && self.stands_ready() {
            // Another controller's `Ready`, which we neither confirm nor disturb.
            self.set(Type::Ready, Truth::Unknown, reason, &message);
        } else {
            if self.status.phase == Some(Phase::Ready) {
                self.status.phase = Some(if self.lease.is_deleted() { Phase::Deleting } else { Phase::Progressing });
            }
            self.set(Type::Ready, false, reason, &message);
        }
        self.describe_spec();
        self.set_flags(None);
        self.set(Type::Paused, true, reason, &message);
        Verdict::Amend
    }

    /// L4: says that the lease is in hand before anything slow is tried.
    pub fn first_status(&mut self) -> Step {
        let earlier_host = std::mem::replace(&mut self.op.host, self.binding.host_id.clone());
        if !earlier_host.is_empty() && earlier_host != self.op.host {
            self.forget_host();
            return show(Row::preflight());
        }
        match self.lease.status.phase {
            None | Some(Phase::Allocating) => show(Row::preflight()),
            Some(Phase::Ready) if self.memory == Memory::Absent && !self.stands_ready() => show(Row::preflight()),
            _ => Ok(()),
        }
    }

    /// The lease has moved off a clean host. Nothing that was seen or begun there applies to the next one.
    fn forget_host(&mut self) {
        self.end_restart();
        self.forget_power_failures();
        (self.op.reset, self.status.powered_on) = (None, None);
        (self.op.foreign_data, self.op.wrong_machine) = (false, false);
        self.set(Type::PowerSynced, Truth::Unknown, "Progressing", "");
        self.set(Type::Available, false, "NotProvisioned", "");
    }
}
