//! Keeping the power of a lease's host as it is wanted.

use std::ops::ControlFlow::Break;

use super::{
    bmc, claim,
    draft::{Draft, PowerFinding},
    launch,
    outcome::{End, Flow, Outcome, State, StatusUpdate, end, report},
    readiness::is_still_ready,
};
use crate::{
    activity::{Activity, ActivityKind, Cause},
    fault::{Fault, Reason},
    host::ResetKind,
    plan::{
        decision::{Action, Fact, Input},
        observations::Sample,
        power::{self, PowerInput, PowerStage, ResetStep},
    },
};

pub fn power_input<'a>(cx: &Input<'a>, draft: &Draft, sample: Sample<'a>) -> PowerInput<'a> {
    let Input { seen, policy, now, nonce, .. } = *cx;
    let (wanted, last_synced, limits) = (draft.wanted_power(cx), cx.previous().last_synced(), draft.limits(cx));
    PowerInput { wanted, last_synced, sample, seen, limits, policy, now, nonce }
}

pub fn step(cx: &Input, draft: &mut Draft) -> End {
    let sample = bmc::read(cx, draft)?;
    claim::ensure_record(cx, bmc::record_with_identity(cx, sample.reading), &mut draft.schedule)?;
    bmc::pass_preflight(cx, draft);
    let input = power_input(cx, draft, sample);
    let (stage, drifted) = power::step(&mut draft.power, &input, &mut draft.schedule);
    if drifted {
        draft.causes.power = Some(Cause::Drift);
        draft.facts.push(Fact::Drifted);
        draft.news.push(Fact::Activity(Activity::new(ActivityKind::Drift, Cause::Drift)));
    }
    let (reason, message) = match stage {
        PowerStage::Synced(state) => {
            (draft.requests.guard_waived, draft.findings.power) = (false, Some(PowerFinding::Synced(state)));
            draft.causes.power = None;
            draft.expiry.switched_off &= draft.expiry.expired;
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
        _ => bmc::changing_state(cx, draft),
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
            let on = matches!(action, Action::Reset { kind: ResetKind::On, .. });
            draft.news.push(Fact::Acting(purpose(draft, on)));
            draft.expiry.switched_off |= draft.expiry.expired;
            Break(Outcome::acting(state, Some(action)))
        }
    }
}

pub fn await_earlier_reset<T>(cx: &Input, draft: &mut Draft) -> Flow<T> {
    draft.findings.power = Some(PowerFinding::Changing);
    let message = "Waiting for an earlier power change to end, before going on with the new spec.".to_owned();
    report(State { message, ..bmc::changing_state(cx, draft) })
}

fn purpose(draft: &Draft, on: bool) -> Activity {
    let kind = if on { ActivityKind::PowerOn } else { ActivityKind::PowerOff };
    match draft.power.memory.restart {
        _ if draft.expiry.expired || draft.expiry.switched_off => Activity::new(kind, Cause::Expiry),
        Some(restart) => {
            let cause = if restart.trigger.is_some() { Cause::Spec } else { Cause::Request };
            Activity::new(if on { kind } else { ActivityKind::Restart }, cause)
        }
        None => Activity::new(kind, draft.causes.power.unwrap_or(Cause::Spec)),
    }
}
