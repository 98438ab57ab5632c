//! The checks of the spec and of AAP that come before a job, and how any check's failure is reported.

use std::{ops::ControlFlow::Continue, time::Duration};

use super::{
    draft::Findings,
    outcome::{Flow, State, report},
};
use crate::{
    fault::{Delivery, Reason},
    job::Template,
    lease::{JobType, Phase},
    plan::{
        admission::{Admission, Work},
        decision::Input,
        observations::{Check, CheckKey, FailureStreak},
        schedule::{Schedule, later},
    },
};

/// How old a template's check may be when a launch is decided on it.
const MAX_TEMPLATE_AGE: Duration = Duration::from_mins(1);

pub fn fail<T>(state: State, findings: &mut Findings) -> Flow<T> {
    findings.preflight = Some(Err(state.clone()));
    report(state)
}

/// A lasting fault stalls the lease. A passing one fails it once it has gone on for `retry.stalled`.
pub fn failure_state(cx: &Input, failures: &FailureStreak, schedule: &mut Schedule) -> State {
    let (reason, message) = (failures.fault.reason, failures.fault.message.as_str());
    if !failures.fault.is_transient() {
        return State::stalled(reason, message);
    }
    // The stored phase carries an outage's age across a restart.
    if (cx.previous().phase(), cx.previous().reason()) == (Some(Phase::Failed), Some(reason)) {
        return State::failed(reason, message);
    }
    let deadline = later(failures.since, cx.policy.retry.stalled);
    schedule.wake_at(deadline);
    State::failed(reason, message).in_phase(if cx.now >= deadline { Phase::Failed } else { Phase::Progressing })
}

pub fn check_spec(cx: &Input, findings: &mut Findings) -> Flow {
    let Some(problem) = &cx.lease.spec.invalid else { return Continue(()) };
    fail(State::stalled(Reason::InvalidSpec, format!("{problem}. Correct it.")), findings)
}

pub fn check_aap_configured(cx: &Input, findings: &mut Findings) -> Flow {
    if cx.policy.aap_configured {
        return Continue(());
    }
    let message = "The lease needs a job, but no AAP is configured. An operator must add an [aap] table.";
    fail(State::stalled(Reason::AapNotConfigured, message), findings)
}

/// `None` while the check is running. An old result serves for queueing, but not for the launch itself.
pub fn check_template(cx: &Input, findings: &mut Findings, schedule: &mut Schedule) -> Flow<Option<Template>> {
    check_aap_configured(cx, findings)?;
    let (jobs, seen) = (&cx.policy.jobs, cx.seen);
    let name = if cx.job_type() == JobType::Provision { &jobs.provision_template } else { &jobs.deprovision_template };
    let key = CheckKey::of((cx.lease.meta.generation, name));
    let launching =
        seen.admission.is_some_and(|(request, answer)| (request.work, answer) == (Work::Launch, Admission::Granted));
    let refused = seen.launch.as_ref().filter(|attempt| matches!(attempt.outcome, Some(Delivery::Refused(_))));
    let refusal = refused.and_then(|attempt| attempt.failures.as_deref()).filter(|refusal| cx.now < refusal.again_at);
    let failures = match seen.template.as_ref().filter(|check| check.key == key) {
        Some(Check { result: Err(failures), .. }) => Some(failures),
        Some(_) if refusal.is_some() => refusal,
        Some(Check { result: Ok(template), at, .. }) if !launching || cx.now <= later(*at, MAX_TEMPLATE_AGE) => {
            return Continue(Some(*template));
        }
        _ => None,
    };
    if failures.is_none_or(|failures| cx.now >= failures.again_at) {
        schedule.probes.check_template = Some((key, name.clone()));
    }
    let Some(failures) = failures else { return Continue(None) };
    schedule.wake_at(failures.again_at);
    fail(failure_state(cx, failures, schedule), findings)
}
