//! Having a decision's writes made: waiting for a slot, the commit, and the pause after one that failed.

use std::sync::Arc;

use actix::Context;
use tokio::time::{Instant, sleep};

use super::LeaseActor;
use crate::{
    actors::{
        commit::Failure,
        slots::{Rank, Slot},
        supervisor::Commit,
        tasks::Errand,
    },
    lease::Lease,
    plan::{Decision, Observation, Write},
    store::StoreError,
};

/// Conflicts in a row that are answered by deciding again at once.
const QUICK_RETRIES: u32 = 3;
/// Unanswered writes of a record or the finalizer in a row before the status says so.
const SILENCES_TOLERATED: u32 = 2;

#[derive(Default)]
pub struct Writes {
    waiting: Option<(Rank, Errand)>,
    commit: Option<Errand>,
    pause: Option<Errand>,
    failures: u32,
    /// An action has gone out since the last commit.
    acted: bool,
    /// A person has changed the lease since its last status.
    edited: bool,
}

impl Writes {
    pub fn in_flight(&self) -> bool {
        self.commit.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight() || matches!(self.waiting, Some((Rank::Begun, _)))
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn want_none(&mut self) {
        self.waiting = None;
    }

    pub fn note_edit(&mut self) {
        self.edited = true;
        self.end_pause();
    }

    pub fn end_pause(&mut self) {
        self.pause = None;
    }
}

/// What a commit was made from.
struct Draft {
    lease: Arc<Lease>,
    /// Without its writes.
    decision: Decision,
    decided: Instant,
    has_status: bool,
    only_status: bool,
}

impl LeaseActor {
    fn rank(&self, decision: &Decision) -> Rank {
        if self.writes.acted {
            Rank::Begun
        } else if self.writes.edited || decision.drifted {
            Rank::Changed
        } else if self.brief.lease.status.headline().reason.is_none() {
            Rank::New
        } else {
            Rank::Routine(self.ticket)
        }
    }

    pub(super) fn write(&mut self, decision: Decision, slot: Option<Slot>, context: &mut Context<Self>) {
        let rank = self.rank(&decision);
        let new_work = rank != Rank::Begun || decision.action.is_some();
        if self.writes.pause.is_some() || (self.term.is_stopping() && new_work) {
            return self.writes.want_none();
        }
        if let Some(slot) = slot.or_else(|| self.term.slots.try_take()) {
            self.writes.want_none();
            self.commit(decision, slot, context);
        } else if self.writes.waiting.as_ref().is_none_or(|(waiting, _)| rank < *waiting) {
            let errand = Errand::new(context, self, self.term.slots.take(rank), |actor, slot, context| {
                actor.writes.want_none();
                actor.step(Some(slot), context);
            });
            self.writes.waiting = Some((rank, errand));
        }
    }

    fn commit(&mut self, mut decision: Decision, slot: Slot, context: &mut Context<Self>) {
        let (lease, writes) = (self.brief.lease.clone(), std::mem::take(&mut decision.writes));
        let has_status = matches!(writes.first(), Some(Write::Status(_)));
        let only_status = has_status && writes.len() == 1;
        let answer = self.supervisor.send(Commit { lease: lease.clone(), writes, slot });
        let draft = Draft { lease, decision, decided: Instant::now(), has_status, only_status };
        self.writes.commit = Some(Errand::new(context, self, answer, |actor, answer, context| {
            // With the supervisor gone, this actor is about to end too.
            let Ok(outcome) = answer else { return };
            actor.writes.commit = None;
            match outcome {
                Ok(()) => actor.committed(draft, context),
                Err(failure) => actor.failed(draft, failure, context),
            }
            actor.step(None, context);
        }));
    }

    fn committed(&mut self, draft: Draft, context: &mut Context<Self>) {
        let Draft { lease, decision, decided, has_status, only_status } = draft;
        self.writes.acted = decision.action.is_some();
        self.writes.edited &= !has_status;
        let unchanged = self.briefs.borrow().lease.meta.version == lease.meta.version;
        if only_status && unchanged && decision.action.is_none() {
            // Deciding again would write the same for ever.
            return self.pause("the store accepts the status but does not keep it; check the CRD", context);
        }
        self.writes.failures = 0;
        if !only_status || decision.action.is_some() {
            self.note(Observation::Claimed(Ok(())));
        }
        if decision.recheck {
            self.note(Observation::Recheck);
        }
        if decision.drifted {
            self.term.services.metrics.drift();
        }
        self.last_notice = None;
        self.give_notice(decision.notice);
        if let Some(action) = decision.action {
            self.act(action, decided, context);
        }
    }

    fn failed(&mut self, draft: Draft, Failure { error, of_status, pruned }: Failure, context: &mut Context<Self>) {
        if let Some(action) = draft.decision.action {
            self.note(Observation::Withheld(action));
        }
        if error != StoreError::Conflict {
            self.want_turn(None);
        }
        if pruned {
            self.note(Observation::Claimed(Err(error.to_string())));
        }
        match error {
            StoreError::Conflict if self.writes.failures < QUICK_RETRIES => self.writes.failures += 1,
            StoreError::Refused(cause) if !of_status => self.note(Observation::Claimed(Err(cause))),
            StoreError::Unavailable(_) if !of_status && self.writes.failures >= SILENCES_TOLERATED => {
                self.note(Observation::Claimed(Err("The store does not answer.".into())));
            }
            error => self.pause(error, context),
        }
    }

    fn pause(&mut self, cause: impl std::fmt::Display, context: &mut Context<Self>) {
        self.writes.failures = self.writes.failures.saturating_add(1);
        if self.writes.failures.is_power_of_two() {
            tracing::warn!(lease = %self.brief.lease.key, host = %self.host_name(), "Cannot write the lease: {cause}");
        }
        let pause = sleep(self.term.services.backoff(self.writes.failures));
        self.writes.pause = Some(Errand::new(context, self, pause, |actor, (), context| {
            actor.writes.end_pause();
            actor.step(None, context);
        }));
    }
}
