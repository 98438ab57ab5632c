//! A deleted lease: wipe the host if it needs that, and let it go.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    bmc, claim,
    draft::Draft,
    host_wipe,
    jobs::{self, JobStage},
    launch,
    outcome::{End, Flow, Outcome, State, StatusUpdate, end, report},
    preflight, withdrawal,
};
use crate::{
    fault::{Delivery, Reason},
    lease::{Edit, HostRecord},
    plan::{
        decision::{Input, Write},
        fleet::Claim,
    },
};

pub fn step(cx: &Input, draft: &mut Draft) -> End {
    let abandoned = draft.requests.abandoned;
    if cx.lease.is_host_wipe() && cx.record().is_none() && draft.jobs.latest().is_none() {
        if abandoned {
            return release(cx, draft, None);
        }
        host_wipe::take_host(cx, draft)?;
    }
    let may_be_ours = cx.lease.has_finalizer() || claim::history_leaves_dirty(cx, draft);
    claim::unreadable_record(cx).filter(|_| may_be_ours && !abandoned).map_or(Continue(()), report)?;
    if is_unmarked_and_dirty(cx, draft) {
        let dirty = Some(cx.lease.spec.template_id.clone());
        claim::ensure_record(cx, HostRecord { dirty, ..claim::record_for_us(cx) }, &mut draft.schedule)?;
    }
    let Some(record) = cx.record() else { return release(cx, draft, None) };
    if abandoned {
        abandon_jobs(cx, draft)?;
    } else {
        if draft.jobs.memory.outcome_unknown {
            claim::require_known_history(cx, draft)?;
        }
        launch::follow_jobs(cx, draft)?;
    }
    match &record.dirty {
        // The release ends the lease's actor, so the end of a job is told with a write of its own.
        _ if !draft.news.is_empty()
            && jobs::stage(cx, draft) == JobStage::Done
            && !cx.previous().has_jobs(&draft.jobs.history) =>
        {
            report(releasing())
        }
        // The search has just found a job after all.
        None if is_unmarked_and_dirty(cx, draft) => report(jobs::state_before_launch(cx)),
        Some(_) if jobs::stage(cx, draft) == JobStage::Done && !draft.jobs.memory.outcome_unknown => {
            release(cx, draft, Some(Write::PutRecord(HostRecord { dirty: None, ..record.clone() })))
        }
        Some(template_id) if !abandoned => wipe(cx, draft, template_id),
        _ => release(cx, draft, None),
    }
}

/// Whether the host is this lease's to wipe, though its record does not say so yet.
fn is_unmarked_and_dirty(cx: &Input, draft: &Draft) -> bool {
    let unmarked = match &cx.binding.claim {
        Claim::Free => !cx.binding.host_id.is_empty(),
        Claim::Ours(record) | Claim::Orphaned(record) => record.dirty.is_none(),
        Claim::HeldByOther | Claim::Unreadable => false,
    };
    // If the store has lost the history too, only our memory tells of the job.
    let history_lost = draft.jobs.latest().is_none() && !draft.claim.accepted_version.is_empty();
    unmarked && (claim::history_leaves_dirty(cx, draft) || claim::lacks_history(cx, draft) || history_lost)
}

fn wipe(cx: &Input, draft: &mut Draft, template_id: &str) -> End {
    withdrawal::step(cx, draft)?;
    launch::failure_to_wait_out(cx, draft).map_or(Continue(()), report)?;
    let Some(template) = preflight::check_template(cx, &mut draft.findings, &mut draft.schedule)? else {
        return end(StatusUpdate::Pending(jobs::state_before_launch(cx)));
    };
    bmc::check_machine_to_wipe(cx, draft)?;
    launch::await_admission(cx, draft, true)?;
    draft.power.memory.reset = None;
    Break(launch::launch(cx, draft, template, template_id.to_owned()))
}

/// One search and one cancel, and no waiting: `abandon` is the way out when AAP is gone.
fn abandon_jobs(cx: &Input, draft: &mut Draft) -> Flow {
    if draft.jobs.memory.outcome_unknown || !cx.policy.aap_configured {
        return Continue(());
    }
    let Break(waiting) = launch::follow_jobs(cx, draft) else { return Continue(()) };
    let (jobs, probes, seen) = (&draft.jobs, &draft.schedule.probes, cx.seen);
    let aap_fails = seen.aap_failures.is_some();
    let cancelled = jobs.memory.cancel.as_ref().zip(seen.cancel.as_ref()).is_some_and(|(cancel, attempt)| {
        attempt.id == cancel.job && !matches!(attempt.outcome, None | Some(Delivery::Unsent))
    });
    let answered = |token: &str| aap_fails || jobs.has_intent() && seen.search(token).is_some();
    let searched = probes.searches.iter().any(|search| search.urgent && answered(&search.token));
    let out_of_sight = probes.poll.is_some() && aap_fails && waiting.action.is_none() && !seen.is_acting();
    if cancelled || searched || out_of_sight || jobs.memory.outcome_unknown { Continue(()) } else { Break(waiting) }
}

/// OSAC's allocator frees whatever `externalHostID` names, so it must never name another lease's host.
fn release(cx: &Input, draft: &mut Draft, mark_clean: Option<Write>) -> End {
    claim::write_backoff(cx, &mut draft.schedule)?;
    let others = matches!(cx.binding.claim, Claim::HeldByOther | Claim::Unreadable);
    let host_id = if others { String::new() } else { cx.binding.host_id.clone() };
    let update = if cx.seen.write_failures.is_some() && cx.previous().has_jobs(&draft.jobs.history) {
        // The refusal stays on show while we try again.
        StatusUpdate::NoWrite
    } else {
        StatusUpdate::Report(releasing())
    };
    Break(Outcome::from(update).then(mark_clean).then([Write::Edit(Edit::Release { host_id })]))
}

fn releasing() -> State {
    State::working(Reason::Releasing, "Handing the host back.")
}
