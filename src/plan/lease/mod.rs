//! The decision for one lease: the only place where a phase, a condition or an action is chosen.
//!
//! [`decide`] goes through the concerns in order. Each either lets it go on, or ends it with an [`Outcome`].

mod bmc;
mod claim;
mod draft;
mod intent;
mod jobs;
mod launch;
mod outcome;
mod ownership;
mod preflight;
mod previous;
mod provision;
mod readiness;
mod render;
mod requests;
mod teardown;

use std::ops::ControlFlow::{Break, Continue};

use self::{
    draft::{Draft, StoredMemory},
    outcome::{End, Flow, Outcome, State, StatusUpdate, report},
};
pub use self::{
    launch::retry_delay,
    ownership::{Ownership, ownership},
    previous::Previous,
    requests::{has_request_under_way, objection},
};
use super::decision::{Decision, Input, Write};
use crate::lease::Phase;

pub fn decide(cx: &Input<'_>) -> Decision {
    let mut draft = Draft::recall(cx);
    let Break(Outcome { update, mut writes, action }) = find_outcome(cx, &mut draft);
    let update = match update {
        StatusUpdate::Pending(fallback) => {
            draft.keep_place_in_queue(cx);
            readiness::state_while_pending(cx, &draft, fallback).map_or(StatusUpdate::NoWrite, StatusUpdate::Report)
        }
        update => update,
    };
    let (schedule, facts, status) = render::render(cx, draft, update);
    // An action's write goes out even if it changes nothing, to prove that the lease has not changed either.
    if let Some(status) = status.filter(|status| action.is_some() || cx.previous().differs_from(status)) {
        writes.insert(0, Write::Status(status));
    }
    Decision { writes, action, facts, probes: schedule.probes, wake: schedule.wake }
}

fn find_outcome(cx: &Input<'_>, draft: &mut Draft) -> End {
    ownership::step(cx, draft)?;
    if cx.lease.is_deleted() {
        requests::step(cx, draft)?;
        return teardown::step(cx, draft);
    }
    announce(cx, draft)?;
    requests::step(cx, draft)?;
    claim::step(cx, draft)?;
    launch::follow_jobs(cx, draft)?;
    // The end of a job can raise a doubt.
    claim::require_known_history(cx, draft)?;
    provision::step(cx, draft)
}

/// Says that a new or moved lease is in hand, before anything slow is tried.
fn announce(cx: &Input<'_>, draft: &mut Draft) -> Flow {
    let earlier_host = std::mem::replace(&mut draft.claim.host, cx.binding.host_id.clone());
    if !earlier_host.is_empty() && earlier_host != cx.binding.host_id {
        draft.power.leave_host();
        (draft.jobs.memory.foreign_data, draft.claim.wrong_machine, draft.findings.moved) = (false, false, true);
        return report(State::preflight());
    }
    let unsupported = || draft.stored == StoredMemory::Absent && !readiness::stands_ready(cx, draft);
    match cx.previous().phase() {
        None | Some(Phase::Allocating) => report(State::preflight()),
        Some(Phase::Ready) if unsupported() => report(State::preflight()),
        _ => Continue(()),
    }
}
