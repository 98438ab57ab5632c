//! A live lease that holds its host and has no job running: launch one if it is due, and otherwise keep the power.

use std::ops::ControlFlow::Break;

use super::{
    bmc, claim,
    draft::{Draft, PowerFinding},
    jobs::{self, JobStage},
    keep_power::{self, await_earlier_reset, power_input},
    launch,
    outcome::{End, Outcome, Severity, State, StatusUpdate, end, report},
    preflight,
};
use crate::{
    fault::Reason,
    lease::{HostRecord, JobState, JobType, LOCKED_ANNOTATION, Phase, Request},
    plan::{
        decision::{Input, Write},
        power,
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
        return keep_power::step(cx, draft);
    }
    let Some(failure) = locked(cx, draft).or_else(|| launch::failure_to_wait_out(cx, draft)) else {
        return install(cx, draft);
    };
    // The power is still managed, but the wait is what the status shows, unless the power needs a person.
    let Break(power) = keep_power::step(cx, draft);
    if matches!(power.update, StatusUpdate::Pending(_)) {
        draft.keep_place_in_queue(cx);
    }
    let state = match power.update {
        StatusUpdate::Report(state) if state.severity == Severity::Stalled => state.in_phase(Phase::Failed),
        _ => failure,
    };
    Break(Outcome { update: StatusUpdate::Report(state), ..power })
}

/// A first installation has nothing to protect.
pub fn locked(cx: &Input, draft: &Draft) -> Option<State> {
    let installed =
        draft.jobs.history.iter().any(|job| (job.kind, job.state) == (JobType::Provision, JobState::Succeeded));
    (cx.lease.is_locked() && installed).then(|| {
        let message = format!(
            "The lease would be imaged again, which erases its disks. Undo the change, or remove {LOCKED_ANNOTATION}."
        );
        State::failed(Reason::Locked, message).in_phase(Phase::Progressing)
    })
}

fn install(cx: &Input, draft: &mut Draft) -> End {
    let template = preflight::check_template(cx, &mut draft.findings, &mut draft.schedule)?;
    let sample = bmc::read(cx, draft)?;
    if cx.policy.shard.is_some() && !cx.holds_dirty_host() {
        // Only the record can tell another shard that we have this machine, and it must know before the launch.
        claim::ensure_record(cx, bmc::record_with_identity(cx, sample.reading), &mut draft.schedule)?;
    }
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
    (draft.causes.power, draft.expiry.switched_off) = (None, false);
    draft.findings.power = Some(PowerFinding::LeftToJob);
    Break(launch::launch(cx, draft, template, template_id.clone()).then(mark_dirty))
}
