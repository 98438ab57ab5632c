//! A live lease that holds its host and has no job running: launch one if it is due, and otherwise keep the power.

use std::ops::ControlFlow::Break;

use super::{
    bmc, claim,
    draft::{Draft, PowerFinding},
    jobs::{self, JobStage},
    launch,
    outcome::{End, Flow, Outcome, Severity, State, StatusUpdate, end, report},
    preflight,
    readiness::is_still_ready,
};
use crate::{
    fault::{Fault, Reason},
    lease::{HostRecord, JobState, Phase, Request},
    plan::{
        decision::{Fact, Input, Write},
        observations::Sample,
        power::{self, PowerInput, PowerStage, ResetStep},
    },
};

pub fn step(cx: &Input, draft: &mut Draft) -> End {
    if draft.requests.pending() == Some(Request::Adopt) {
        (draft.requests.pending_job, draft.jobs.memory.foreign_data) = (None, false);
        cx.version().clone_into(&mut draft.claim.accepted_version);
        launch::append_job(cx, &mut draft.jobs, format!("adopted-{}", cx.now.as_second()), JobState::Succeeded);
        return report(State::preflight());
    }
    let done = jobs::stage(cx, draft) == JobStage::Done;
    if !done || !cx.lease.spec.has_template() {
        preflight::check_spec(cx, &mut draft.findings)?;
    }
    if done {
        return keep_power(cx, draft);
    }
    let Some(failure) = launch::failure_to_wait_out(cx, draft) else { return install(cx, draft) };
    // The power is still managed, but the failure is what the status shows, unless the power needs a person.
    let Break(power) = keep_power(cx, draft);
    if matches!(power.update, StatusUpdate::Pending(_)) {
        draft.keep_place_in_queue(cx);
    }
    let state = match power.update {
        StatusUpdate::Report(state) if state.severity == Severity::Stalled => state.in_phase(Phase::Failed),
        _ => failure,
    };
    Break(Outcome { update: StatusUpdate::Report(state), ..power })
}

fn install(cx: &Input, draft: &mut Draft) -> End {
    let template = preflight::check_template(cx, &mut draft.findings, &mut draft.schedule)?;
    let sample = bmc::read(cx, draft)?;
    if power::earlier_reset_may_land(&draft.power.memory, &power_input(cx, draft, sample), &mut draft.schedule) {
        return await_earlier_reset(cx, draft);
    }
    let Some(template) = template else { return end(StatusUpdate::Pending(State::preflight())) };
    // A first installation disturbs nobody.
    let in_use = draft.jobs.history.iter().any(|job| job.state == JobState::Succeeded)
        || draft.requests.pending() == Some(Request::Reprovision);
    let admission = launch::await_admission(cx, draft, in_use);
    // The checks are reported with the answer, which saves a write.
    if !matches!(admission, Break(Outcome { update: StatusUpdate::Pending(_), .. })) {
        bmc::pass_preflight(cx, draft);
    }
    admission?;
    let template_id = &cx.lease.spec.template_id;
    let record = HostRecord { dirty: Some(template_id.clone()), ..bmc::record_with_identity(cx, sample.reading) };
    let mark_dirty = (cx.record() != Some(&record)).then_some(Write::PutRecord(record));
    draft.power.yield_to_installation();
    draft.findings.power = Some(PowerFinding::LeftToJob);
    Break(launch::launch(cx, &mut draft.jobs, template, template_id.clone()).then(mark_dirty))
}

fn power_input<'a>(cx: &Input<'a>, draft: &Draft, sample: Sample<'a>) -> PowerInput<'a> {
    let Input { seen, policy, now, nonce, .. } = *cx;
    let (wanted, last_synced, limits) = (cx.wanted_power(), cx.previous().last_synced(), draft.limits(cx));
    PowerInput { wanted, last_synced, sample, seen, limits, policy, now, nonce }
}

fn keep_power(cx: &Input, draft: &mut Draft) -> End {
    let sample = bmc::read(cx, draft)?;
    claim::ensure_record(cx, bmc::record_with_identity(cx, sample.reading), &mut draft.schedule)?;
    bmc::pass_preflight(cx, draft);
    let input = power_input(cx, draft, sample);
    let (stage, drifted) = power::step(&mut draft.power, &input, &mut draft.schedule);
    draft.facts.extend(drifted.then_some(Fact::Drifted));
    let (reason, message) = match stage {
        PowerStage::Synced(state) => {
            (draft.requests.guard_waived, draft.findings.power) = (false, Some(PowerFinding::Synced(state)));
            return report(State::ready());
        }
        PowerStage::Changing { refusal, reset } => return change_power(cx, draft, refusal, reset),
        PowerStage::AwaitingEarlierReset => return await_earlier_reset(cx, draft),
        PowerStage::Unsettled { overdue: false } => return end(bmc::await_reading(cx, draft)),
        PowerStage::Unsettled { overdue: true } => {
            let message = "The BMC has shown neither On nor Off for too long. An operator should look at the host.";
            if is_still_ready(cx, draft) {
                return end(StatusUpdate::StillReady(State::failed(Reason::PowerTimeout, message)));
            }
            (Reason::PowerTimeout, message)
        }
        PowerStage::Flapping => (
            Reason::PowerFlapping,
            "The host's power state has drifted six times within an hour, so it is left alone for a while. An operator \
             should find what else controls it.",
        ),
    };
    draft.findings.power = Some(PowerFinding::Failed(reason, message));
    report(State::failed(reason, message))
}

fn change_power(cx: &Input, draft: &mut Draft, refusal: Option<&Fault>, reset: ResetStep) -> End {
    let mut state = match refusal {
        Some(fault) if !fault.is_transient() => State::stalled(fault.reason, ""),
        _ if draft.power.memory.timeouts > 0 => State::failed(
            Reason::PowerTimeout,
            "The host did not reach the wanted power state in time; trying again. An operator should look at its power \
             supply and its BMC's log.",
        ),
        _ => bmc::changing_state(cx, &draft.power),
    };
    if let Some(fault) = refusal {
        state.message = format!("{} {}", state.message, fault.message).trim_start().to_owned();
    }
    let timed_out = state.reason == Reason::PowerTimeout;
    draft.findings.power =
        Some(if timed_out { PowerFinding::Failed(state.reason, "") } else { PowerFinding::Changing });
    match reset {
        ResetStep::NotDue => report(state),
        ResetStep::NotAdmitted(answer) => end(launch::not_admitted(cx, answer, state, &draft.schedule)),
        ResetStep::AwaitingFreshReading => end(StatusUpdate::Pending(state)),
        ResetStep::Send { action, disrupts } => {
            draft.requests.guard_waived &= !disrupts;
            Break(Outcome::acting(state, Some(action)))
        }
    }
}

fn await_earlier_reset<T>(cx: &Input, draft: &mut Draft) -> Flow<T> {
    draft.findings.power = Some(PowerFinding::Changing);
    let message = "Waiting for an earlier power change to end, before going on with the new spec.".to_owned();
    report(State { message, ..bmc::changing_state(cx, &draft.power) })
}
