//! A lease that is past its deadline: its host is switched off, and after the grace period the lease is deleted.

use std::{ops::ControlFlow::Break, time::Duration};

use jiff::Timestamp;

use super::{
    claim, deadline,
    draft::{Draft, Expiry, PowerFinding},
    keep_power, launch,
    outcome::{End, Outcome, State, StatusUpdate, report},
};
use crate::{
    fault::Reason,
    host::PowerState,
    plan::{
        Admission, Work,
        decision::{Input, Write},
        observations::{Check, MAX_READING_AGE},
        schedule::later,
    },
};

/// Stored times may come from a wrong clock, so a daemon watches for this long itself before it deletes.
const MAX_WATCH: Duration = Duration::from_hours(1);

/// For a lease that holds its host, and has no job running.
pub fn step(cx: &Input, draft: &mut Draft) -> End {
    // An approval that comes after the grace is for the deletion, and not for a power change.
    let is_approved = draft.requests.guard_waived && draft.expiry.grace_over;
    let Break(outcome) = keep_power::step(cx, draft);
    let shown = cx.seen.bmc.as_ref();
    if shown.is_some_and(|check| check.result.as_ref().is_ok_and(|reading| reading.power != PowerState::Off)) {
        deadline::restart_grace(&mut draft.expiry);
    }
    let (Some(PowerFinding::Synced(PowerState::Off)), Some(Check { key, at, .. })) = (&draft.findings.power, shown)
    else {
        return Break(outcome);
    };
    let watched_since = cx.seen.off_since.unwrap_or(Timestamp::MAX);
    let due = deletion_time(cx, draft, watched_since);
    // The reading itself must be from after the grace, and fresh.
    let proven = due.is_some_and(|due| *at >= due) && cx.now <= later(*at, MAX_READING_AGE);
    if let Some(due) = due.filter(|_| !proven && !awaits_retry(cx)) {
        draft.schedule.read_bmc_at(*key, due);
    }
    draft.expiry.grace_over |= proven;
    if !draft.expiry.grace_over {
        return conclude(cx, draft, false);
    }
    // A deletion cannot be undone, so it is this that the guard has to stop, and not only the wipe.
    draft.requests.guard_waived |= is_approved;
    match draft.limits(cx).ask(Work::PowerOff, true, &mut draft.schedule) {
        Admission::Held => report(launch::held(cx)),
        answer => conclude(cx, draft, proven && answer == Admission::Granted),
    }
}

/// For a lease that never took a host, and so has no data to lose.
pub fn without_host(cx: &Input, draft: &mut Draft) -> End {
    if let Some(state) = claim::unreadable_record(cx).filter(|_| cx.lease.has_finalizer()) {
        // The record may well be its own, and nobody is watching the host.
        deadline::restart_grace(&mut draft.expiry);
        return report(state);
    }
    if let Some(record) = cx.record() {
        return claim::write_only(cx, Write::DeleteRecord(record.clone()), &mut draft.schedule);
    }
    let due = deletion_time(cx, draft, Timestamp::MIN);
    due.inspect(|due| draft.schedule.wake_at(*due));
    conclude(cx, draft, due.is_some_and(|due| cx.now >= due))
}

/// Starts the grace period if it has not begun, and says when it ends.
fn deletion_time(cx: &Input, draft: &mut Draft, watched_since: Timestamp) -> Option<Timestamp> {
    let Some(grace) = cx.policy.expiry.delete_after.filter(|_| cx.seen.clock_skew.is_none()) else {
        // A grace period that is configured later must not be over at once.
        deadline::restart_grace(&mut draft.expiry);
        return None;
    };
    let since = *draft.expiry.off_since.get_or_insert(cx.now);
    Some(later(since, grace).max(later(since.max(watched_since), grace.min(MAX_WATCH))))
}

fn awaits_retry(cx: &Input) -> bool {
    cx.seen.delete_failures.as_ref().is_some_and(|failures| cx.now < failures.again_at)
}

fn conclude(cx: &Input, draft: &mut Draft, due: bool) -> End {
    draft.expiry.grace_over |= due;
    let mut message = deadline::expired_message(cx, &draft.expiry);
    if let Some(failures) = cx.seen.delete_failures.as_ref().filter(|_| draft.expiry.grace_over) {
        draft.schedule.wake_at(failures.again_at);
        message += " The daemon could not delete it. An operator can give it that right with config/rbac-expiry.yaml.";
    }
    if let Some(Expiry::Past(shown)) = &mut draft.findings.expiry {
        shown.clone_from(&message);
    }
    let outcome = Outcome::from(StatusUpdate::Report(State::working(Reason::Expired, message)));
    Break(outcome.then((due && !awaits_retry(cx)).then_some(Write::DeleteLease)))
}
