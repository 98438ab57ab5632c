//! The decision for one lease: the only place where a phase, a condition or an action is chosen.
//!
//! [`decide`] goes through the concerns in order. Each either lets it go on, or ends it with an [`Outcome`].

mod allocate;
mod bmc;
mod claim;
mod deadline;
mod draft;
mod grace;
mod host_wipe;
mod intent;
mod jobs;
mod keep_power;
mod launch;
mod nics;
mod outcome;
mod ownership;
mod preflight;
mod previous;
mod provision;
mod readiness;
mod render;
mod requests;
mod teardown;
mod withdrawal;

use std::ops::ControlFlow::{Break, Continue};

pub use self::{
    deadline::MAX_CLOCK_SKEW,
    launch::retry_delay,
    ownership::{Ownership, ownership},
    previous::Previous,
    requests::{has_request_under_way, objection},
};
use self::{
    draft::{Draft, StoredMemory},
    outcome::{End, Flow, State, StatusUpdate, report},
};
use super::decision::{Decision, Input, Write};
use crate::lease::Phase;

/// The outcome's writes begin with the status, if that is to be written.
pub fn decide(cx: &Input) -> Decision {
    let mut draft = Draft::recall(cx);
    let Break(mut outcome) = find_outcome(cx, &mut draft);
    if cx.in_maintenance() && matches!(outcome.update, StatusUpdate::Report(_) | StatusUpdate::Pending(_)) {
        // A job that was running is still followed to its end.
        outcome.update = StatusUpdate::Paused;
    }
    if matches!(&outcome.update, StatusUpdate::Report(state) if state.phase == Phase::Ready) {
        outcome.writes.extend(nics::update(cx, &mut draft));
    }
    if let StatusUpdate::Pending(fallback) = outcome.update {
        draft.keep_place_in_queue(cx);
        outcome.update =
            readiness::state_while_pending(cx, &draft, fallback).map_or(StatusUpdate::NoWrite, StatusUpdate::Report);
    }
    // An action's write goes out even if it changes nothing, to prove that the lease has not changed either.
    let status = render::render(cx, &draft, &outcome.update)
        .filter(|status| outcome.action.is_some() || status != cx.previous().whole());
    if status.is_some() {
        draft.facts.append(&mut draft.news);
    }
    let status = status.or_else(|| hands_back_a_claim(cx, &outcome.writes).then(|| cx.previous().whole().clone()));
    outcome.writes.splice(..0, status.map(Write::Status));
    Decision { writes: outcome.writes, action: outcome.action, schedule: draft.schedule, facts: draft.facts }
}

/// A write whose reply was lost may have completed the claim. So this too needs proof that the lease has not changed.
fn hands_back_a_claim(cx: &Input, writes: &[Write]) -> bool {
    matches!(writes, [Write::DeleteRecord(_)])
        && (cx.binding.allocating || !cx.lease.has_finalizer())
        && cx.previous().phase().is_some_and(|phase| phase != Phase::Ready)
        && ownership(cx.lease, cx.binding, cx.policy).is_ours()
}

fn find_outcome(cx: &Input, draft: &mut Draft) -> End {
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
    withdrawal::step(cx, draft)?;
    if draft.expiry.expired { grace::step(cx, draft) } else { provision::step(cx, draft) }
}

/// Says that a new or moved lease is in hand, before anything slow is tried.
fn announce(cx: &Input, draft: &mut Draft) -> Flow {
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
