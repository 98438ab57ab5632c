//! Getting a reading that can be trusted: recent, made for this spec, and of the right machine.

use std::{ops::ControlFlow::Continue, time::Duration};

use super::{
    claim,
    draft::{Draft, PowerFinding},
    jobs,
    outcome::{Flow, State, StatusUpdate, end, report},
    preflight,
    readiness::{is_still_ready, stands_ready},
};
use crate::{
    fault::Reason,
    host::{PowerState, Reading},
    job::JobProgress,
    lease::{HostRecord, Phase},
    plan::{
        decision::{Fact, Input},
        fleet::entry_digest,
        observations::{Check, CheckKey, FailureStreak, MAX_READING_AGE, Sample},
        schedule::{Schedule, later},
    },
};

/// How long a job's success waits for the next reading, so that both go into one write.
const SHARED_WRITE_WAIT: Duration = Duration::from_secs(2);

/// How long a wipe waits for a silent BMC to say which machine it belongs to.
const WIPE_READ_WAIT: Duration = Duration::from_secs(5);

fn entry(cx: &Input) -> String {
    cx.binding.entry.as_deref().map(|host| entry_digest(&cx.binding.host_id, host)).unwrap_or_default()
}

/// A new spec, a job, a reset or expiry each make earlier readings worthless.
fn reading_key(cx: &Input, draft: &Draft) -> CheckKey {
    let (job, reset) = (draft.jobs.latest().map(|job| &job.id), cx.seen.reset.as_ref().map(|reset| reset.id));
    CheckKey::of((cx.lease.meta.generation, entry(cx), job, reset, draft.expiry.expired))
}

/// The current reading, made with no reset of ours on the wire. It is renewed every `power.drift_interval`, or
/// more seldom for a Ready host behind a healthy event stream.
pub fn read<'a>(cx: &Input<'a>, draft: &mut Draft) -> Flow<Sample<'a>> {
    let resetting = cx.seen.reset.as_ref().is_some_and(|attempt| attempt.outcome.is_none());
    draft.schedule.probes.power_events = resetting || cx.seen.bmc.is_some();
    let (key, interval) = (reading_key(cx, draft), cx.policy.power.drift_interval);
    let slow = cx.policy.power.drift_interval_with_events.filter(|_| cx.seen.healthy_stream);
    let longest = slow.map_or(interval, |slow| slow.max(interval));
    match cx.seen.bmc.as_ref().filter(|check| check.key == key) {
        _ if resetting => {}
        Some(Check { result: Err(failures), .. }) => {
            draft.schedule.read_bmc_at(key, failures.again_at);
            return read_failed(cx, draft, failures);
        }
        Some(Check { result: Ok(reading), at, .. }) if cx.now <= later(*at, longest + MAX_READING_AGE) => {
            let is_ready = cx.lease.status.phase == Some(Phase::Ready);
            // With slow polls, a stream that has proved healthy by then puts the read off.
            let is_routine = is_ready && slow == cx.policy.power.drift_interval_with_events;
            let schedule_read = if is_routine { Schedule::read_bmc_routinely } else { Schedule::read_bmc_at };
            schedule_read(&mut draft.schedule, key, later(*at, if is_ready { longest } else { interval }));
            check_identity(cx, draft, reading)?;
            draft.findings.health = Some(reading.health);
            return Continue(Sample { reading, at: *at, key });
        }
        _ => {
            let at_rest =
                stands_ready(cx, draft) && (draft.claim.checked_entry.is_empty() || cx.previous().state().is_some());
            match cx.seen.first_read_at.filter(|time| at_rest && cx.now < *time) {
                Some(time) => draft.schedule.wake_at(time),
                None => draft.schedule.read_bmc_at(key, cx.now),
            }
        }
    }
    end(await_reading(cx, draft))
}

fn read_failed<T>(cx: &Input, draft: &mut Draft, failures: &FailureStreak) -> Flow<T> {
    if stands_ready(cx, draft) {
        if failures.count < 2 {
            return end(await_reading(cx, draft));
        }
        let (reason, message) = (failures.fault.reason, failures.fault.message.clone());
        if draft.claim.checked_entry == entry(cx) && is_still_ready(cx, draft) {
            return end(StatusUpdate::StillReady(State::failed(reason, message)));
        }
        // A takeover must not disturb a tenant because of our own trouble, but it cannot hide that for ever.
        let deadline = later(failures.since, cx.policy.retry.stalled);
        if draft.claim.checked_entry.is_empty() && cx.now < deadline {
            draft.schedule.wake_at(deadline);
            draft.facts.push(Fact::Warning { reason, message });
            return end(StatusUpdate::NoWrite);
        }
    }
    preflight::fail(preflight::failure_state(cx, failures, &mut draft.schedule), &mut draft.findings)
}

/// What the status says until the BMC has answered.
pub fn await_reading(cx: &Input, draft: &mut Draft) -> StatusUpdate {
    let (stored, power) = (cx.previous().state(), &draft.power);
    let provisioning = stored.as_ref().is_some_and(|state| state.reason == Reason::Provisioning);
    let succeeded = cx.seen.job.as_ref().filter(|seen| provisioning && seen.report.progress == JobProgress::Succeeded);
    if let Some(deadline) = succeeded.map(|seen| later(seen.at, SHARED_WRITE_WAIT)).filter(|time| cx.now < *time) {
        draft.schedule.wake_at(deadline);
        return StatusUpdate::NoWrite;
    }
    let differs = cx.lease.spec.powered_on.zip(power.powered_on).is_some_and(|(wanted, shown)| wanted != shown);
    let passed = draft.findings.preflight.as_ref().map(Result::is_ok).or(cx.previous().passed_preflight());
    let checked = passed == Some(true) && draft.jobs.desired_version == cx.version();
    let changing = differs || power.memory.restart.is_some() || power.memory.reset.is_some();
    if !(checked && changing && draft.requests.pending_job.is_none()) {
        return StatusUpdate::Pending(State::preflight());
    }
    if stored.is_none_or(|state| state.phase == Phase::Ready) {
        draft.findings.power = Some(PowerFinding::Changing);
    }
    StatusUpdate::Pending(changing_state(cx, draft))
}

pub fn changing_state(cx: &Input, draft: &Draft) -> State {
    let power = &draft.power;
    match power.target(draft.wanted_power(cx)).or(power.memory.reset.as_ref().map(|reset| reset.kind.target())) {
        _ if power.memory.restart.is_some() => State::working(Reason::Restarting, "Restarting the host."),
        Some(PowerState::Off) => State::working(Reason::PoweringOff, "Powering the host off."),
        _ => State::working(Reason::PoweringOn, "Powering the host on."),
    }
}

fn check_identity(cx: &Input, draft: &mut Draft, reading: &Reading) -> Flow {
    let (serial, uuid) =
        cx.binding.entry.as_ref().map_or((None, None), |host| (host.serial.as_deref(), host.uuid.as_deref()));
    let (matches, source) = match cx.record().and_then(|record| record.identity.as_ref()) {
        Some(earlier) if serial.or(uuid).is_none() => (reading.identity.matches_recorded(earlier), "it showed before"),
        _ => (reading.identity.matches_configured(serial, uuid), "the host list gives"),
    };
    draft.claim.wrong_machine = !matches;
    if matches { Continue(()) } else { preflight::fail(mismatch(source), &mut draft.findings) }
}

fn mismatch(source: &str) -> State {
    let message = format!(
        "The BMC shows a different machine from the one that {source}, so it is not touched. An operator must check the \
         cabling and the address or, after a repair, put the new serial in the host list or pin it."
    );
    State::stalled(Reason::IdentityMismatch, message)
}

/// The wipe reaches the machine through the same address, so it waits while that leads to another. A BMC that is merely
/// dead holds nothing up.
pub fn check_machine_to_wipe(cx: &Input, draft: &mut Draft) -> Flow {
    if let Some(state) = claim::alias_conflict(cx) {
        draft.claim.wrong_machine = true;
        return report(state);
    }
    let known_wrong = draft.claim.wrong_machine || cx.previous().failed_preflight_for(Reason::IdentityMismatch);
    let (key, interval) = (reading_key(cx, draft), cx.policy.power.drift_interval);
    match cx.seen.bmc.as_ref().filter(|_| !cx.seen.bmc_event) {
        _ if cx.binding.entry.is_none() => {}
        Some(check @ Check { result: Ok(reading), at, .. }) if check.key == key && cx.now < later(*at, interval) => {
            draft.schedule.wake_at(later(*at, interval));
            check_identity(cx, draft, reading)?;
            if known_wrong {
                pass_preflight(cx, draft);
            }
            return Continue(());
        }
        Some(Check { result: Err(failures), .. }) if cx.now < failures.again_at => {
            draft.schedule.wake_at(failures.again_at)
        }
        _ => {
            draft.schedule.read_bmc_at(key, cx.now);
            let deadline = cx.seen.read_begun.map(|begun| later(begun, WIPE_READ_WAIT));
            deadline.inspect(|deadline| draft.schedule.wake_at(*deadline));
            if deadline.is_none_or(|deadline| cx.now < deadline) {
                return end(StatusUpdate::Pending(jobs::state_before_launch(cx)));
            }
        }
    }
    if known_wrong { preflight::fail(mismatch("belongs to this lease"), &mut draft.findings) } else { Continue(()) }
}

/// The host's record with the identity of a reading that has passed the check.
pub fn record_with_identity(cx: &Input, reading: &Reading) -> HostRecord {
    let mut record = claim::record_for_us(cx);
    if !record.identity.as_ref().is_some_and(|earlier| reading.identity.matches_recorded(earlier)) {
        record.identity = reading.identity.to_record().or(record.identity);
    }
    record
}

pub fn pass_preflight(cx: &Input, draft: &mut Draft) {
    (draft.claim.checked_entry, draft.findings.preflight) = (entry(cx), Some(Ok(())));
}
