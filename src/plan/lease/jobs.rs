//! Following a job that has an id to its end, and cancelling it if need be.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    claim::UnknownHistory,
    draft::Draft,
    outcome::{Flow, Outcome, State, StatusUpdate, end, report},
    preflight::failure_state,
};
use crate::{
    fault::{Delivery, Reason},
    job::{
        JobProgress, JobReport,
        receipt::{self, Expected, Receipt},
    },
    lease::{Cancel, CancelCause, Job, JobMemory, JobState, JobType, Phase},
    plan::{
        decision::{Action, Input},
        observations::{CheckKey, SeenJob},
        schedule::{Schedule, later},
    },
    text::sanitize,
};

/// All that the rules about jobs may change.
pub struct Jobs {
    pub memory: JobMemory,
    pub history: Vec<Job>,
    /// The config version that the status describes.
    pub desired_version: String,
}

impl Jobs {
    /// The latest provision or deprovision job.
    pub fn latest(&self) -> Option<&Job> {
        self.history.iter().rfind(|job| job.touches_host())
    }

    pub fn latest_mut(&mut self) -> Option<&mut Job> {
        self.history.iter_mut().rfind(|job| job.touches_host())
    }

    pub fn is_active(&self) -> bool {
        self.latest().is_some_and(Job::is_active)
    }

    /// Whether the latest job is a wipe, however far it has got.
    pub fn has_begun_wipe(&self) -> bool {
        self.latest().is_some_and(|job| job.kind == JobType::Deprovision)
    }

    pub fn has_intent(&self) -> bool {
        self.latest().is_some_and(Job::is_intent)
    }

    /// Every config version in the history and the memory.
    pub fn versions_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let launches = self.memory.launch.iter_mut().chain(&mut self.memory.unconfirmed);
        let jobs = self.history.iter_mut().map(|job| &mut job.config_version);
        jobs.chain(launches.map(|launch| &mut launch.config_version)).chain([&mut self.desired_version])
    }

    /// A person has vouched that a job we lost sight of is over.
    pub fn forget_lost_job(&mut self) {
        if std::mem::take(&mut self.memory.outcome_unknown)
            && let Some(job) = self.latest_mut().filter(|job| job.state == JobState::Unknown || job.is_intent())
        {
            job.state = JobState::Failed;
        }
    }

    fn set_latest(&mut self, state: JobState, text: &str, link: &str) {
        if let Some(job) = self.latest_mut() {
            (job.state, job.message) = (state, job_message(text, link));
        }
    }
}

/// Where the lease's job stands: its provision job while it lives, its deprovision job once it is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStage {
    Due,
    Active,
    Failed,
    Done,
}

pub fn stage(cx: &Input, draft: &Draft) -> JobStage {
    let kind = cx.job_type();
    let latest = draft.jobs.latest().filter(|job| job.kind == kind);
    match latest.map(|job| (job.state, job.config_version == cx.version())) {
        _ if draft.jobs.is_active() => JobStage::Active,
        _ if draft.requests.pending_job.is_some() => JobStage::Due,
        _ if kind == JobType::Provision && !cx.lease.spec.has_template() => JobStage::Done,
        Some((JobState::Succeeded, current)) if current || kind == JobType::Deprovision => JobStage::Done,
        Some((_, true)) => JobStage::Failed,
        _ => JobStage::Due,
    }
}

/// A job's message as the end of a state's. It may be another controller's, and the link must survive its limit.
pub fn outcome_text(job: &Job) -> String {
    let (text, link) = job.message.rsplit_once(' ').unwrap_or(("", &job.message));
    [text, link].into_iter().filter(|part| !part.is_empty()).map(|part| format!(" {}", sanitize(part))).collect()
}

pub fn job_message(text: &str, link: &str) -> String {
    format!("{text} {link}").trim().to_owned()
}

pub fn state_before_launch(cx: &Input) -> State {
    if cx.lease.is_deleted() {
        State::working(Reason::Deprovisioning, "Preparing to wipe the host.")
    } else {
        State::preflight()
    }
}

pub fn active_state(cx: &Input, jobs: &Jobs) -> State {
    let deleted = cx.lease.is_deleted();
    let Some(job) = jobs.latest() else { return state_before_launch(cx) };
    let state = match job.state {
        _ if job.is_intent() => "is being launched",
        _ if jobs.memory.cancel.is_some() => "is being cancelled",
        _ if job.config_version != cx.version() && !deleted => "for an earlier spec has to end first",
        JobState::Running => "is running",
        _ => "is waiting to start in AAP",
    };
    let reason = if deleted { Reason::Deprovisioning } else { Reason::Provisioning };
    State::working(reason, format!("The {} job {state}.{}", job.kind, outcome_text(job)))
}

pub fn lose<T>(cx: &Input, jobs: &mut Jobs) -> Flow<T> {
    (jobs.memory.outcome_unknown, jobs.memory.cancel) = (true, None);
    if let Some(job) = jobs.latest_mut() {
        job.state = JobState::Unknown;
    }
    report(UnknownHistory::LostJob.state(cx))
}

/// How a job ended.
pub enum Ended {
    Succeeded(Option<Receipt>),
    Otherwise,
}

/// Goes on once the active job has ended.
pub fn await_end(cx: &Input, jobs: &mut Jobs, abandoned: bool, schedule: &mut Schedule) -> Flow<Ended> {
    let Some((id, job)) = jobs.latest().and_then(|job| Some((job.number()?, job.clone()))) else {
        return lose(cx, jobs);
    };
    let seen = cx.seen.job.as_deref().filter(|seen| seen.report.id == id);
    let mut started = None;
    match seen.map(|seen| (seen, &seen.report)) {
        Some((_, report)) if is_a_strangers(cx, jobs, report) => return lose(cx, jobs),
        Some((seen, report)) if !report.progress.is_active() => return record_end(cx, jobs, seen, schedule),
        Some((_, report)) if report.progress == JobProgress::Running => {
            jobs.set_latest(JobState::Running, &report.explanation, &report.link);
            started = report.started.or(job.launched_at());
        }
        // Only the first explanation is kept: AAP rewrites it as the queue moves.
        Some((_, report)) if job.message == report.link => {
            jobs.set_latest(job.state, &report.explanation, &report.link)
        }
        _ => {}
    }
    schedule.probes.poll = Some(id);
    let cause = if let Some(cancel) = &jobs.memory.cancel {
        Some(cancel.cause)
    } else if cx.lease.is_deleted() && (job.kind != cx.job_type() || abandoned) {
        Some(CancelCause::Deletion)
    } else {
        let deadline = started.map(|started| later(started, cx.policy.jobs.job_timeout));
        deadline.inspect(|deadline| schedule.wake_at(*deadline));
        deadline.filter(|deadline| cx.now >= *deadline).map(|_| CancelCause::Timeout)
    };
    // Until AAP has shown the job, its id may be a stranger's.
    let action = match cause.filter(|_| seen.is_some() || cx.seen.has_launched(id)) {
        Some(cause) => cancel(cx, &mut jobs.memory, id, cause, schedule)?,
        None => None,
    };
    let state = cause.is_none().then(|| backlog(cx, &job, seen, schedule)).flatten();
    let state = state.unwrap_or_else(|| active_state(cx, jobs));
    Break(Outcome::acting(unless_aap_fails(cx, state, seen.is_some(), schedule), action))
}

/// The state of a job, or a workflow's step, that has waited for `aap.queue_warning` and has not started.
fn backlog(cx: &Input, job: &Job, seen: Option<&SeenJob>, schedule: &mut Schedule) -> Option<State> {
    let (kind, was_told) = (job.kind, cx.previous().reason() == Some(Reason::AapBacklog));
    let since = match seen {
        Some(seen) if seen.report.progress == JobProgress::Pending => job.launched_at()?,
        Some(SeenJob { step_queued_at: None, .. }) => return None,
        // A restart forgets since when a step has waited.
        _ if was_told => job.launched_at()?,
        _ => seen?.step_queued_at?,
    };
    let due = later(since, cx.policy.jobs.queue_warning);
    schedule.wake_at(due);
    (cx.now >= due).then(|| {
        let (part, outcome) = (if job.state == JobState::Running { "a step of " } else { "" }, outcome_text(job));
        let message =
            format!("AAP has not started {part}the {kind} job. An operator should check its capacity.{outcome}");
        State::failed(Reason::AapBacklog, message).in_phase(Phase::Progressing)
    })
}

/// Ids are unique only within one AAP, so a job that we launched must carry our token. Another controller's has none.
fn is_a_strangers(cx: &Input, jobs: &Jobs, report: &JobReport) -> bool {
    let (Some(job), Some(launch)) = (jobs.latest(), &jobs.memory.launch) else { return false };
    let shown = !matches!(report.progress, JobProgress::Purged | JobProgress::Hidden);
    let dropped_it = jobs.memory.cancel.as_ref().is_some_and(|cancel| cancel.cause == CancelCause::VariablesIgnored);
    let token = report.token.as_deref().unwrap_or_default();
    // After a launch that came to nothing, only the start of the job's own token is known.
    let carries_token = token == launch.token || launch.no_effect && token.starts_with(&cx.lease.meta.uid);
    let we_launched_it =
        job.launched_at().is_some_and(|time| time <= launch.at) && !(launch.no_effect && job.is_active());
    shown && !dropped_it && we_launched_it && !carries_token
}

fn record_end(
    cx: &Input,
    jobs: &mut Jobs,
    SeenJob { report, last_listed, .. }: &SeenJob,
    schedule: &mut Schedule,
) -> Flow<Ended> {
    let timeout = cx.policy.jobs.job_timeout;
    let last_listed = last_listed.or(jobs.latest().and_then(Job::launched_at));
    let missed = last_listed.is_none_or(|time| cx.now > later(time, timeout));
    // While AAP is silent, a job that has long since ended still looks as if it ran over.
    let in_time = report.started.zip(report.finished).is_some_and(|(started, ended)| ended < later(started, timeout));
    let receipt = judge_receipt(cx, jobs, report, schedule)?;
    let (state, text) = match (report.progress, jobs.memory.cancel.take().map(|cancel| cancel.cause)) {
        (JobProgress::Hidden, _) => return lose(cx, jobs),
        (JobProgress::Purged, None) if missed => return lose(cx, jobs),
        (_, Some(CancelCause::Timeout)) if !in_time => (JobState::Failed, "It ran for longer than aap.job_timeout."),
        (_, Some(CancelCause::VariablesIgnored)) => (JobState::Failed, "The template ignored the launch variables."),
        (JobProgress::Succeeded, _) => {
            receipt.as_ref().err().map_or((JobState::Succeeded, ""), |why| (JobState::Failed, why))
        }
        (JobProgress::Canceled, _) => (JobState::Canceled, ""),
        (JobProgress::Purged, _) => (JobState::Failed, "It was deleted from AAP before it was seen to end."),
        _ => (JobState::Failed, report.explanation.as_str()),
    };
    jobs.memory.foreign_data &= state != JobState::Succeeded;
    jobs.memory.failed_at = (state != JobState::Succeeded).then(|| report.finished.unwrap_or(cx.now).min(cx.now));
    jobs.set_latest(state, text, &report.link);
    Continue(if state == JobState::Succeeded { Ended::Succeeded(receipt.ok().flatten()) } else { Ended::Otherwise })
}

/// Goes on with what a successful job says that it did, or with why that makes it a failure.
fn judge_receipt(
    cx: &Input,
    jobs: &Jobs,
    job: &JobReport,
    schedule: &mut Schedule,
) -> Flow<Result<Option<Receipt>, String>> {
    let (entry, read) = (cx.binding.entry.as_deref(), cx.seen.bmc.as_ref());
    // The host may have been renamed since the launch.
    let mut ids = entry.into_iter().flat_map(|host| host.previous_ids.iter().chain([&host.id]));
    let host = ids.find(|id| job.receipts.iter().any(|receipt| receipt.host == **id)).unwrap_or(&cx.binding.host_id);
    let shown = read.and_then(|check| check.result.as_ref().ok()).map(|reading| &reading.identity);
    let expected = Expected {
        token: job.token.as_deref(),
        host,
        serial: entry.and_then(|host| host.serial.as_deref()),
        identity: shown.or(cx.record().and_then(|record| record.identity.as_ref())),
        required: cx.policy.jobs.require_receipt,
    };
    let verdict = receipt::judge(&job.receipts, &expected);
    if verdict.is_err() && !job.receipts.is_empty() && read.is_none() && entry.is_some() {
        // A Dell gives its service tag as its serial, and only the BMC knows that: the record does not keep it.
        schedule.read_bmc_at(CheckKey::default(), cx.now);
        return end(if jobs.is_active() {
            StatusUpdate::NoWrite
        } else {
            StatusUpdate::Pending(state_before_launch(cx))
        });
    }
    Continue(verdict)
}

/// AWX can call a live job failed and correct that later, so such a job is read again just before the next launch.
pub fn confirm_failure(cx: &Input, jobs: &mut Jobs, schedule: &mut Schedule) -> Flow {
    let failed = jobs.latest().filter(|job| matches!(job.state, JobState::Failed | JobState::Canceled));
    let Some(id) = failed.and_then(Job::number) else { return Continue(()) };
    let Some(SeenJob { report: job, .. }) =
        cx.seen.job.as_deref().filter(|seen| seen.report.id == id && !seen.outdated)
    else {
        schedule.probes.poll = Some(id);
        return match &cx.seen.aap_failures {
            Some(failures) => report(failure_state(cx, failures, schedule)),
            None => end(StatusUpdate::Pending(state_before_launch(cx))),
        };
    };
    let in_time =
        job.started.is_none_or(|started| job.finished.unwrap_or(cx.now) < later(started, cx.policy.jobs.job_timeout));
    let corrected = job.progress.is_active()
        || job.progress == JobProgress::Succeeded && in_time && judge_receipt(cx, jobs, job, schedule)?.is_ok();
    if !corrected || is_a_strangers(cx, jobs, job) {
        return Continue(());
    }
    (jobs.memory.failed_at, schedule.probes.admission) = (None, None);
    jobs.set_latest(JobState::Running, "", &job.link);
    report(active_state(cx, jobs))
}

/// Records the cancel, and gives the action that sends it until AAP accepts one.
pub fn cancel(
    cx: &Input,
    memory: &mut JobMemory,
    job: u64,
    cause: CancelCause,
    schedule: &mut Schedule,
) -> Flow<Option<Action>> {
    let at = memory.cancel.as_ref().filter(|cancel| cancel.job == job).map_or(cx.now, |cancel| cancel.at);
    memory.cancel = Some(Cancel { job, cause, at });
    let attempt = cx.seen.cancel.as_ref().filter(|attempt| attempt.id == job);
    let due = match attempt.map(|attempt| (&attempt.outcome, &attempt.failures)) {
        Some((Some(Delivery::Accepted(())), _)) => false,
        Some((Some(_), Some(failures))) => {
            schedule.wake_at(failures.again_at);
            cx.now >= failures.again_at
        }
        _ => true,
    };
    let action = (due && !cx.seen.is_acting()).then_some(Action::Cancel { job, cause });
    let deadline = later(at, cx.policy.retry.stalled);
    schedule.wake_at(deadline);
    if cx.now < deadline {
        return Continue(action);
    }
    let message = format!("Job {job} was cancelled but is still active. An operator must stop it in AAP.");
    Break(Outcome::acting(State::stalled(Reason::CancelIgnored, message).in_phase(Phase::Progressing), action))
}

/// `state`, or what keeps us from following the job. That never fails the lease: the job may be doing well.
pub fn unless_aap_fails(cx: &Input, state: State, answered: bool, schedule: &mut Schedule) -> State {
    if let Some(failures) = &cx.seen.aap_failures {
        return failure_state(cx, failures, schedule).in_phase(Phase::Progressing);
    }
    let outage = |stored: &State| matches!(stored.reason, Reason::AapUnreachable | Reason::AapAuthFailed);
    cx.previous().state().filter(|stored| !answered && outage(stored)).unwrap_or(state)
}
