//! What provisioning and wiping share: seeing the last job out, waiting for the next to be due and admitted, and
//! launching it.

use std::{ops::ControlFlow::Continue, time::Duration};

use super::{
    claim,
    draft::Draft,
    intent,
    jobs::{self, Ended, JobStage, Jobs},
    outcome::{Flow, Outcome, State, StatusUpdate, end, report},
    preflight,
};
use crate::{
    activity::{Activity, ActivityKind, Cause, JobActivity},
    config::JobPolicy,
    fault::Reason,
    job::Template,
    lease::{Job, JobMemory, JobState, JobType, Launch, Phase, Request},
    plan::{
        admission::{Admission, Work},
        decision::{Action, Fact, Input},
        observations::LAUNCH_WINDOW,
        schedule::{Schedule, later},
    },
    retry,
};

const MAX_RETRY_DELAY: Duration = Duration::from_mins(30);
const MAX_HISTORY: usize = 10;

/// The wait after `attempts` failed jobs.
pub fn retry_delay(policy: &JobPolicy, attempts: u32) -> Duration {
    retry::doubled(policy.retry_delay, MAX_RETRY_DELAY.max(policy.retry_delay), attempts.saturating_sub(1))
}

/// Goes on only when no job of this lease can be running.
pub fn follow_jobs(cx: &Input, draft: &mut Draft) -> Flow {
    let causes = [JobType::Provision, JobType::Deprovision].map(|kind| job_cause(cx, draft, kind));
    let Draft { claim, jobs, requests, findings, schedule, news, .. } = draft;
    if jobs.is_active() {
        preflight::check_aap_configured(cx, findings)?;
    }
    if jobs.has_intent() {
        if let Some(job) = intent::settle(cx, jobs, schedule)? {
            claim.accepted_version = intent::confirm(cx, jobs, job, requests.pending_job.take().is_some());
            requests.guard_waived = false;
            news.extend(job_fact(jobs, causes));
        } else {
            intent::withdraw(jobs);
        }
    }
    intent::cancel_duplicates(cx, jobs, schedule)?;
    if jobs.is_active() {
        let ended = jobs::await_end(cx, jobs, requests.abandoned, schedule)?;
        news.extend(job_fact(jobs, causes));
        if let Ended::Succeeded(receipt) = ended {
            // The failure that a retry was asked for has been taken back.
            requests.pending_job.take_if(|pending| pending.request == Request::Retry);
            if jobs.latest().is_some_and(|job| job.kind == JobType::Provision) {
                findings.access = receipt.and_then(|receipt| receipt.access());
            } else {
                news.extend(receipt.and_then(|receipt| receipt.erased()).map(Fact::Erased));
            }
        }
        intent::cancel_duplicates(cx, jobs, schedule)?;
    }
    Continue(())
}

fn job_cause(cx: &Input, draft: &Draft, kind: JobType) -> Cause {
    let same_kind = draft.jobs.latest().is_some_and(|job| job.kind == kind);
    draft.causes.job.filter(|_| same_kind).unwrap_or(match kind {
        JobType::Deprovision if cx.lease.is_host_wipe() => Cause::Operator,
        JobType::Deprovision if draft.expiry.grace_over => Cause::Expiry,
        JobType::Deprovision => Cause::Deletion,
        _ => Cause::Spec,
    })
}

/// The latest job as it stands, for the history.
fn job_fact(jobs: &Jobs, [provision, wipe]: [Cause; 2]) -> Option<Fact> {
    let job = jobs.latest()?;
    let result = (!job.is_active()).then_some(job.state);
    let told = JobActivity { id: job.number()?, launched_at: job.launched_at()?, result };
    let cause = if job.kind == JobType::Deprovision { wipe } else { provision };
    Some(Fact::Activity(Activity { job: Some(told), ..job_activity(job.kind, cause) }))
}

fn job_activity(kind: JobType, cause: Cause) -> Activity {
    Activity::new(if kind == JobType::Deprovision { ActivityKind::Wipe } else { ActivityKind::Provision }, cause)
}

/// A retry goes on with what has already begun.
fn is_retry(cx: &Input, draft: &Draft) -> bool {
    let same_kind = draft.jobs.latest().is_some_and(|job| job.kind == cx.job_type());
    jobs::stage(cx, draft) == JobStage::Failed || same_kind && draft.requests.pending() == Some(Request::Retry)
}

/// The state of a lease whose job has failed, unless the next attempt is due.
pub fn failure_to_wait_out(cx: &Input, draft: &mut Draft) -> Option<State> {
    let job = draft.jobs.latest().filter(|_| jobs::stage(cx, draft) == JobStage::Failed)?.clone();
    let Jobs { memory, history, .. } = &mut draft.jobs;
    if memory.attempts == 0 {
        // These were another controller's attempts.
        let alike = |other: &&Job| other.kind == job.kind && other.config_version == job.config_version;
        let failed = history.iter().rev().filter(alike).take_while(|job| job.state != JobState::Succeeded);
        memory.attempts = u32::try_from(failed.count()).unwrap_or(u32::MAX);
    }
    let (attempts, most) = (memory.attempts, cx.policy.jobs.max_attempts);
    let due = later(*memory.failed_at.get_or_insert(cx.now), retry_delay(&cx.policy.jobs, attempts));
    let (kind, outcome) = (job.kind, jobs::outcome_text(&job));
    if job.state == JobState::Canceled || attempts >= most {
        let how = if job.state == JobState::Canceled { "was cancelled in AAP" } else { "failed on its last attempt" };
        let remedy = if kind == JobType::Provision { "change the spec" } else { "request `abandon`" };
        let message = format!("The {kind} job {how}. Fix the cause, then request `retry` or {remedy}.{outcome}");
        return Some(State::stalled(Reason::TemplateFailed, message));
    }
    draft.schedule.wake_at(due);
    let message = format!("The {kind} job failed on attempt {attempts} of {most}, and will be retried.{outcome}");
    (cx.now < due).then(|| State::failed(Reason::TemplateFailed, message))
}

/// Goes on when the job may be launched. `in_use` says that it would disrupt a tenant.
pub fn await_admission(cx: &Input, draft: &mut Draft, in_use: bool) -> Flow {
    // A lease that cannot launch must not take a place from one that can.
    claim::write_backoff(cx, &mut draft.schedule)?;
    check_rate(cx, &draft.jobs.memory, &mut draft.schedule)?;
    match draft.limits(cx).ask(Work::Launch, in_use && !is_retry(cx, draft), &mut draft.schedule) {
        Admission::Granted => jobs::confirm_failure(cx, &mut draft.jobs, &mut draft.schedule),
        answer => end(not_admitted(cx, answer, jobs::state_before_launch(cx), &draft.schedule)),
    }
}

/// What the status says while a launch or a reset waits for the limiter.
pub fn not_admitted(cx: &Input, answer: Admission, meanwhile: State, schedule: &Schedule) -> StatusUpdate {
    let powering_on = schedule.probes.admission.is_some_and(|request| request.work == Work::PowerOn);
    StatusUpdate::Report(match answer {
        Admission::Asked | Admission::Granted => return StatusUpdate::Pending(meanwhile),
        Admission::Queued if meanwhile.phase == Phase::Failed => meanwhile,
        Admission::Queued if powering_on => State::working(Reason::Queued, "Waiting for its turn to power on."),
        Admission::Queued => State::working(Reason::Queued, "Waiting for a free place among the running jobs."),
        Admission::Held => held(cx),
    })
}

pub fn held(cx: &Input) -> State {
    let keep = if cx.lease.is_deleted() { " Both wipe the host; `abandon` keeps its data." } else { "" };
    let shard = cx.policy.shard.as_ref().map(|name| format!(" with the settings of the shard {name}"));
    let shard = shard.unwrap_or_default();
    let message = format!(
        "Too many hosts were disrupted at once, so the guard has shut. An operator must request `approve` for this \
         lease, or run `hostleased clear --guard`{shard}.{keep}"
    );
    State::stalled(Reason::Held, message).in_phase(Phase::Progressing)
}

fn check_rate(cx: &Input, memory: &JobMemory, schedule: &mut Schedule) -> Flow {
    let (kind, most) = (cx.job_type(), cx.policy.jobs.max_launches_per_hour);
    let mut stored = if kind == JobType::Provision { memory.provisions.iter() } else { memory.wipes.iter() };
    let mut seen = cx.seen.launches.iter().filter(|(launched, _)| *launched == kind).map(|(_, at)| at);
    let oldest = stored.nth_back(most.saturating_sub(1)).max(seen.nth_back(most.saturating_sub(1)));
    let Some(open_at) = oldest.map(|at| later(*at, LAUNCH_WINDOW)).filter(|time| cx.now < *time) else {
        return Continue(());
    };
    schedule.wake_at(open_at);
    let message = format!(
        "The lease has had {most} {kind} jobs within an hour, the limit in aap.max_launches_per_hour. Find what keeps \
         causing them, then request `retry`."
    );
    report(State::stalled(Reason::TooManyLaunches, message))
}

/// Records the intent, and launches once that is stored.
pub fn launch(cx: &Input, draft: &mut Draft, template: Template, template_id: String) -> Outcome {
    let requested = draft.requests.pending() == Some(Request::Reprovision) && !cx.lease.is_deleted();
    draft.causes.job = is_retry(cx, draft).then_some(Cause::Retry).or(requested.then_some(Cause::Request));
    let cause = draft.causes.job.unwrap_or_else(|| job_cause(cx, draft, cx.job_type()));
    draft.news.push(Fact::Acting(job_activity(cx.job_type(), cause)));
    let jobs = &mut draft.jobs;
    let (kind, send, config_version) = (cx.job_type(), cx.nonce, cx.version().to_owned());
    let prefix = format!("{}-{kind}-", cx.lease.meta.uid);
    let repeated = jobs.memory.launch.take().filter(|earlier| {
        earlier.no_effect
            && (earlier.template, &earlier.config_version) == (template.id, &config_version)
            && earlier.token.starts_with(&prefix)
    });
    let (token, floor) =
        repeated.map_or_else(|| (format!("{prefix}{send:x}"), template.floor), |it| (it.token, it.floor));
    let (at, no_effect) = (cx.now, false);
    jobs.memory.launch =
        Some(Launch { token: token.clone(), send, template: template.id, floor, config_version, at, no_effect });
    append_job(cx, jobs, String::new(), JobState::Pending);
    // After a rename, the playbooks know the host by its new id.
    let host_id = cx.binding.entry.as_ref().map_or(&cx.binding.host_id, |host| &host.id).clone();
    Outcome::acting(
        jobs::active_state(cx, jobs),
        Some(Action::Launch { send, kind, template, token, host_id, template_id }),
    )
}

pub fn append_job(cx: &Input, jobs: &mut Jobs, id: String, state: JobState) {
    let (kind, timestamp, config_version) = (cx.job_type(), cx.timestamp(), cx.version().to_owned());
    let (message, foreign) = Default::default();
    jobs.history.push(Job { id, kind, state, timestamp, config_version, message, foreign });
    jobs.history.drain(..jobs.history.len().saturating_sub(MAX_HISTORY));
}
