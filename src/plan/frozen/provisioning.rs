//! L13, L17 and L18: whether a job is due, and launching it.

use std::time::Duration;

use super::{
    Action, Admission, AdmissionRequest, Work, Write,
    jobs::outcome_text,
    pass::{Pass, Step, Verdict, later, show},
    preflight::Sample,
    row::{Flags, Row},
};
use crate::{
    config::JobPolicy,
    fault::Reason,
    host::RestartStep,
    job::Template,
    lease::{ConditionType as Type, HostRecord, Job, JobState, JobType, Launch, Phase, Request},
};

const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(30);
const JOBS_KEPT: usize = 10;
pub(super) const LAUNCH_WINDOW: Duration = Duration::from_hours(1);

/// The wait after `attempts` failed jobs.
pub fn retry_delay(policy: &JobPolicy, attempts: u32) -> Duration {
    let doubled = policy.retry_delay.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
    doubled.min(LONGEST_RETRY_DELAY.max(policy.retry_delay))
}

/// Where the lease's job stands: its provision job while it lives, its deprovision job once it is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Due,
    Active,
    Failed,
    Done,
}

impl Pass<'_> {
    pub fn job_type(&self) -> JobType {
        if self.lease.is_deleted() { JobType::Deprovision } else { JobType::Provision }
    }

    pub fn progress(&self) -> Progress {
        self.progress_of(self.job_type())
    }

    fn progress_of(&self, kind: JobType) -> Progress {
        let latest = self.status.latest_job();
        if latest.is_some_and(Job::is_active) {
            return Progress::Active;
        }
        if self.op.order.is_some() {
            return Progress::Due;
        }
        if kind == JobType::Provision && !self.lease.spec.has_template() {
            return Progress::Done;
        }
        match latest.filter(|job| job.kind == kind).map(|job| (job.state, job.config_version == self.version())) {
            Some((JobState::Succeeded, current)) if current || kind == JobType::Deprovision => Progress::Done,
            Some((_, true)) => Progress::Failed,
            _ => Progress::Due,
        }
    }

    pub fn provisioning(&mut self) -> Step<Verdict> {
        if self.ordered() == Some(Request::Adopt) {
            self.adopt();
            return show(Row::preflight());
        }
        let progress = self.progress();
        if progress != Progress::Done || !self.lease.spec.has_template() {
            self.check_spec()?;
        }
        if progress == Progress::Done {
            return self.keep_power();
        }
        let Some(failure) = self.failure_to_wait_out() else { return self.provision() };
        match self.keep_power() {
            Ok(Verdict::Show(row)) | Err(Verdict::Show(row)) if row.flags == Flags::Stalled => {
                show(row.in_phase(Phase::Failed))
            }
            Err(Verdict::Await(_)) => {
                self.keep_turn();
                show(failure)
            }
            _ => show(failure),
        }
    }

    fn adopt(&mut self) {
        (self.op.order, self.op.foreign_data) = (None, false);
        self.version().clone_into(&mut self.op.vouched);
        let id = format!("adopted-{}", self.now.as_second());
        self.append_job(Job { id, state: JobState::Succeeded, ..self.intent() });
    }

    /// L17 and L18, unless the next attempt is due.
    pub fn failure_to_wait_out(&mut self) -> Option<Row> {
        let job = self.status.latest_job().filter(|_| self.progress() == Progress::Failed)?.clone();
        if self.op.attempts == 0 {
            // These were another controller's attempts.
            let alike = |other: &&Job| other.kind == job.kind && other.config_version == job.config_version;
            let failed = self.status.jobs.iter().rev().filter(alike).take_while(|job| job.state != JobState::Succeeded);
            self.op.attempts = u32::try_from(failed.count()).unwrap_or(u32::MAX);
        }
        let (attempts, most) = (self.op.attempts, self.policy.jobs.max_attempts);
        let failed_at = *self.op.failed_at.get_or_insert(self.now);
        let (kind, outcome) = (job.kind, outcome_text(&job));
        let remedy = if kind == JobType::Provision { "change the spec" } else { "request `abandon`" };
        if job.state == JobState::Canceled || attempts >= most {
            let how =
                if job.state == JobState::Canceled { "was cancelled in AAP" } else { "failed on its last attempt" };
            let message = format!("The {kind} job {how}. Fix the cause, then request `retry` or {remedy}.{outcome}");
            return Some(Row::stalled(Reason::TemplateFailed, message));
        }
        let message = format!("The {kind} job failed on attempt {attempts} of {most}, and will be retried.{outcome}");
        let due = self.reached(later(failed_at, retry_delay(&self.policy.jobs, attempts)));
        (!due).then(|| Row::failed(Reason::TemplateFailed, message))
    }

    fn provision(&mut self) -> Step<Verdict> {
        self.check_aap_configured()?;
        let template = self.check_launch_template()?;
        let sample = self.settled_bmc()?;
        self.let_reset_land(sample)?;
        let Some(template) = template else { return Err(Verdict::Await(Row::preflight())) };
        // A first installation disturbs nobody, and a retry goes on with a disruption that has already begun.
        let in_use = self.status.jobs.iter().any(|job| job.state == JobState::Succeeded)
            || self.ordered() == Some(Request::Reprovision);
        let admission = self.await_launch_turn(in_use);
        if !matches!(admission, Err(Verdict::Await(_))) {
            self.pass_preflight();
        }
        admission?;
        self.launch_provision(template, sample)
    }

    fn launch_provision(&mut self, template: Template, sample: Sample<'_>) -> Step<Verdict> {
        let dirty = Some(self.lease.spec.template_id.clone());
        let record = HostRecord { dirty, ..self.record_with_identity(sample.reading) };
        if self.record() != Some(&record) {
            self.out.writes.push(Write::PutRecord(record));
        }
        self.op.reset = None;
        self.forget_power_failures();
        if let Some(restart) = &mut self.op.restart {
            // The new image boots anyway, so all that is left of a restart is to see the host on.
            restart.step = RestartStep::Starting;
        }
        self.set(Type::PowerSynced, false, "Progressing", "Power is left to the playbook while its job runs.");
        Ok(self.launch(template, self.lease.spec.template_id.clone()))
    }

    pub fn check_launch_template(&mut self) -> Step<Option<Template>> {
        let granted = self
            .seen
            .admission
            .is_some_and(|(need, admission)| need.work == Work::Launch && admission == Admission::Granted);
        self.check_template(self.job_type(), granted)
    }

    fn check_launch_rate(&mut self) -> Step {
        let (kind, most) = (self.job_type(), self.policy.jobs.max_launches_per_hour);
        let stored = if kind == JobType::Provision { &self.op.provisions } else { &self.op.wipes };
        let seen = self.seen.launches.iter().filter(|(launched, _)| *launched == kind).map(|(_, at)| at);
        let oldest =
            stored.iter().nth_back(most.saturating_sub(1)).max(seen.rev().nth(most.saturating_sub(1))).copied();
        if oldest.is_none_or(|oldest| self.reached(later(oldest, LAUNCH_WINDOW))) {
            return Ok(());
        }
        let message = format!(
            "The lease has had {most} {kind} jobs within an hour, the limit in aap.max_launches_per_hour. Find what \
             keeps causing them, then request `retry`."
        );
        show(Row::stalled(Reason::TooManyLaunches, message))
    }

    pub fn await_launch_turn(&mut self, in_use: bool) -> Step {
        // A lease that cannot launch must not take a turn from one that can.
        self.await_permission()?;
        self.check_launch_rate()?;
        let same_kind = self.status.latest_job().is_some_and(|job| job.kind == self.job_type());
        let retrying = self.progress() == Progress::Failed || (same_kind && self.ordered() == Some(Request::Retry));
        self.await_turn(
            AdmissionRequest { work: Work::Launch, disrupts: in_use && !retrying },
            self.row_before_launch(),
        )?;
        self.confirm_failure()
    }

    pub fn row_before_launch(&self) -> Row {
        if self.lease.is_deleted() {
            Row::working(Reason::Deprovisioning, "Preparing to wipe the host.")
        } else {
            Row::preflight()
        }
    }

    /// Records the intent, and launches once that is stored.
    pub fn launch(&mut self, template: Template, template_id: String) -> Verdict {
        let kind = self.job_type();
        let prefix = format!("{}-{kind}-", self.lease.meta.uid);
        let repeated = self.op.launch.take().filter(|earlier| {
            earlier.no_effect
                && (earlier.template, earlier.config_version.as_str()) == (template.id, self.version())
                && earlier.token.starts_with(&prefix)
        });
        let (token, floor) = repeated.map_or_else(
            || (format!("{prefix}{:x}", self.nonce), template.floor),
            |launch| (launch.token, launch.floor),
        );
        self.op.launch = Some(Launch {
            token: token.clone(),
            send: self.nonce,
            template: template.id,
            floor,
            config_version: self.version().to_owned(),
            at: self.now,
            no_effect: false,
        });
        self.append_job(self.intent());
        // After a rename, the playbooks know the host by its new id.
        let host_id = self.binding.entry.as_ref().map_or(&self.binding.host_id, |host| &host.id).clone();
        self.out.action = Some(Action::Launch { send: self.nonce, kind, template, token, host_id, template_id });
        Verdict::Show(self.job_row())
    }

    fn intent(&self) -> Job {
        Job {
            id: String::new(),
            kind: self.job_type(),
            state: JobState::Pending,
            timestamp: self.timestamp(),
            config_version: self.version().to_owned(),
            message: String::new(),
            foreign: serde_json::Map::new(),
        }
    }

    fn append_job(&mut self, job: Job) {
        self.status.jobs.push(job);
        self.status.jobs.drain(..self.status.jobs.len().saturating_sub(JOBS_KEPT));
    }

    /// Sets the condition of the provision job or, on a deleted lease, of the deprovision job.
    pub fn describe_jobs(&mut self) {
        let (name, has_template) = match self.job_type() {
            JobType::Provision => (Type::ProvisionTemplateComplete, self.lease.spec.has_template()),
            _ => (Type::DeprovisionTemplateComplete, self.has_wipe()),
        };
        let outcome = self.status.latest_job().map(outcome_text).unwrap_or_default();
        match self.progress() {
            _ if self.lease.is_deleted() && !has_template => self.set(name, true, "NoTemplate", ""),
            Progress::Done if has_template => self.set(name, true, "Succeeded", ""),
            Progress::Done => self.set(name, true, "NoTemplate", ""),
            Progress::Failed => self.set(name, false, Reason::TemplateFailed.into(), outcome.trim_start()),
            Progress::Due | Progress::Active => self.set(name, false, "Progressing", ""),
        }
    }
}
