//! How a host's own wipe takes the host. From then on it is a deleted lease like any other.

use std::ops::ControlFlow::Continue;

use super::{
    claim,
    draft::Draft,
    jobs,
    outcome::{Flow, State, StatusUpdate, end, report},
    preflight,
};
use crate::{
    activity::{Activity, ActivityKind, Cause},
    fault::Reason,
    lease::{Holder, HostRecord},
    plan::{
        decision::{Fact, Input},
        fleet::Claim,
        observations::{Check, CheckKey},
        schedule::{Schedule, later},
    },
};

/// Marks the host dirty in the wipe's name, even during maintenance. Until then, no new lease takes the host.
pub fn take_host(cx: &Input, draft: &mut Draft) -> Flow {
    if let Some(user) = &cx.binding.other_user {
        return call_off(draft, Reason::HostConflict, user);
    } else if cx.binding.claim == Claim::Unreadable {
        return call_off(draft, Reason::RecordUnreadable, "the host's record cannot be read, so a lease may hold it");
    } else if cx.binding.entry.is_none() {
        // It takes no record yet, since the id may turn out to be a new name for a leased machine.
        let message = "The host is not in the daemon's host list. The wipe waits until the daemon is reloaded with it.";
        return report(State::stalled(Reason::UnknownHost, message));
    } else if claim::obstacle(cx, false).is_some() {
        return report(State::working(Reason::Deprovisioning, "The wipe waits for another claim on the host to end."));
    }
    preflight::check_aap_configured(cx, &mut draft.findings)?;
    if let Claim::Orphaned(record) = &cx.binding.claim {
        // The record is all that remembers the former holder, so this comes before it is taken over.
        await_jobs_of(cx, &record.holder, &mut draft.schedule)?;
    }
    let record = claim::record_for_us(cx);
    let dirty = Some(cx.lease.spec.template_id.clone()).filter(|id| !id.is_empty()).or(record.dirty.clone());
    claim::ensure_record(cx, HostRecord { dirty: dirty.or(Some(String::new())), ..record }, &mut draft.schedule)
}

/// Were it to wait, it could erase what a later tenant leaves.
fn call_off(draft: &mut Draft, reason: Reason, why: &str) -> Flow {
    draft.requests.abandoned = true;
    draft.news.push(Fact::Activity(Activity::new(ActivityKind::WipeCalledOff, Cause::Operator)));
    report(State::failed(reason, format!("The wipe is called off, because {why}.")))
}

/// An installation that ended after the wipe would leave data on a host that is marked clean.
fn await_jobs_of(cx: &Input, holder: &Holder, schedule: &mut Schedule) -> Flow {
    let key = CheckKey::of(&holder.uid);
    let (again_at, update) = match cx.seen.jobs_left.as_deref().filter(|check| check.key == key) {
        None => (cx.now, StatusUpdate::Pending(jobs::state_before_launch(cx))),
        Some(Check { result: Err(failures), .. }) => {
            (failures.again_at, StatusUpdate::Report(preflight::failure_state(cx, failures, schedule)))
        }
        Some(Check { result: Ok(active), at, .. }) => {
            let Some(job) = active.first() else { return Continue(()) };
            let message = format!("Job {job} of the host's former lease is still active. The wipe waits for its end.");
            let state = State::working(Reason::Deprovisioning, message);
            // The search is costly, so it is repeated only once that job is over.
            schedule.probes.poll = Some(*job);
            let over =
                cx.seen.job.as_ref().is_some_and(|seen| seen.report.id == *job && !seen.report.progress.is_active());
            if !over {
                return report(state);
            }
            (later(*at, cx.policy.jobs.poll_interval), StatusUpdate::Report(state))
        }
    };
    schedule.wake_at(again_at);
    schedule.probes.jobs_left_by = (cx.now >= again_at).then(|| (key, holder.uid.clone()));
    end(update)
}
