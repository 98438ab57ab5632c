//! L14 to L16: following a launch to its job, and the job to its end.

use super::{
    Action, Search,
    binding::Doubt,
    observations::SeenJob,
    pass::{Pass, Step, Verdict, later, show},
    provisioning::LAUNCH_WINDOW,
    row::Row,
};
use crate::{
    fault::{Delivery, Reason},
    job::{JobProgress, JobReport},
    lease::{Cancel, CancelCause, Job, JobState, JobType, Launch, Phase, Request},
    text::sanitize,
};

const DOUBTFUL_KEPT: usize = 3;

/// A job's message as the end of a row's. It may be another controller's, so it is quoted; the link keeps its own limit.
pub(super) fn outcome_text(job: &Job) -> String {
    let (text, link) = job.message.rsplit_once(' ').unwrap_or(("", &job.message));
    [text, link].into_iter().filter(|part| !part.is_empty()).map(|part| format!(" {}", sanitize(part))).collect()
}

fn job_message(text: &str, link: &str) -> String {
    format!("{text} {link}").trim().to_owned()
}

impl Pass<'_> {
    /// Goes on only when no job of this lease can be running.
    pub fn follow_jobs(&mut self) -> Step {
        if self.status.latest_job().is_some_and(Job::is_active) {
            self.check_aap_configured()?;
        }
        if self.status.latest_job().is_some_and(Job::is_intent) {
            self.settle_intent()?;
        }
        self.cancel_twins()?;
        match self.status.latest_job().filter(|job| job.is_active()).map(Job::number) {
            None => Ok(()),
            Some(None) => self.lose_job(),
            Some(Some(id)) => self.await_job(id),
        }
    }

    pub fn job_row(&self) -> Row {
        let reason = if self.lease.is_deleted() { Reason::Deprovisioning } else { Reason::Provisioning };
        let Some(job) = self.status.latest_job() else { return self.row_before_launch() };
        let state = match job.state {
            _ if job.is_intent() => "is being launched",
            _ if self.op.cancel.is_some() => "is being cancelled",
            _ if job.config_version != self.version() && !self.lease.is_deleted() => {
                "for an earlier spec has to end first"
            }
            JobState::Running => "is running",
            _ => "is waiting to start in AAP",
        };
        Row::working(reason, format!("The {} job {state}.{}", job.kind, outcome_text(job)))
    }

    pub fn launch_was_refused(&self) -> bool {
        self.seen.launch.as_ref().is_some_and(|attempt| matches!(attempt.outcome, Some(Delivery::Refused(_))))
    }

    fn settle_intent(&mut self) -> Step {
        let Some(launch) = self.op.launch.clone() else { return self.lose_job() };
        let attempt = self.seen.launch.as_ref().filter(|attempt| attempt.id == launch.send);
        match attempt.map(|attempt| &attempt.outcome) {
            Some(None) => return show(self.job_row()),
            Some(Some(Delivery::Accepted(launched))) => {
                self.confirm(&launched.job);
                if launched.variables_ignored {
                    self.op.cancel =
                        Some(Cancel { job: launched.job.id, cause: CancelCause::VariablesIgnored, at: self.now });
                }
            }
            Some(Some(Delivery::Refused(_) | Delivery::Unsent)) => self.void_intent(),
            None if self.seen.withheld == Some(launch.send) => self.void_intent(),
            None | Some(Some(Delivery::Unknown(_))) => return self.search_for(launch),
        }
        Ok(())
    }

    /// L14.
    fn search_for(&mut self, launch: Launch) -> Step {
        let result = self.seen.search(&launch.token);
        let found = result.map_or(&[][..], |result| &result.jobs);
        let settled_at = later(launch.at, self.policy.jobs.launch_settle);
        let settled = result.filter(|result| result.begun >= settled_at);
        // A cancelled one may be the twin of an earlier send, with this send still on its way.
        let may_be_twin = settled.is_none() && self.op.doubtful.iter().any(|earlier| earlier.token == launch.token);
        let candidates = found.iter().filter(|job| !(may_be_twin && job.progress == JobProgress::Canceled));
        if let Some(job) = candidates.min_by_key(|job| (job.progress == JobProgress::Canceled, job.id)) {
            self.confirm(job);
            if found.len() > 1 {
                self.watch_for_twins(launch);
            }
            return Ok(());
        }
        if let Some(result) = settled {
            // After so long, the job could have run and been purged.
            if result.begun > later(settled_at, self.policy.jobs.job_timeout) {
                return self.lose_job();
            }
            self.void_intent();
            self.watch_for_twins(launch);
            return Ok(());
        }
        self.want_search(&launch, true);
        let message = "AAP has not confirmed the launch. Looking for the job, so as not to start a second one.";
        show(self.unless_aap_fails(Row::working(Reason::LaunchUnconfirmed, message), result.is_some()))
    }

    fn want_search(&mut self, launch: &Launch, urgent: bool) {
        let Launch { token, template, floor, .. } = launch.clone();
        self.out.probes.searches.push(Search { token, template, floor, urgent });
    }

    /// Gives the intent its job.
    fn confirm(&mut self, report: &JobReport) {
        let mut history = self.status.jobs.iter().rev().filter(|job| job.touches_host());
        let retried = history.next().zip(history.next()).is_some_and(|(job, earlier)| {
            (job.kind, &job.config_version) == (earlier.kind, &earlier.config_version)
                && earlier.state == JobState::Failed
        });
        self.op.attempts = if retried && self.op.order.is_none() { self.op.attempts.saturating_add(1) } else { 1 };
        (self.op.order, self.op.failed_at, self.op.approved) = (None, None, false);
        let (now, wipe) = (self.now, self.status.latest_job().is_some_and(|job| job.kind == JobType::Deprovision));
        let launches = if wipe { &mut self.op.wipes } else { &mut self.op.provisions };
        launches.retain(|earlier| later(*earlier, LAUNCH_WINDOW) > now);
        launches.push(now);
        let Some(job) = self.latest_job_mut() else { return };
        job.id = report.id.to_string();
        job.message = job_message(if report.progress.is_active() { &report.explanation } else { "" }, &report.link);
        self.op.vouched = job.config_version.clone();
    }

    fn void_intent(&mut self) {
        self.status.jobs.retain(|job| !job.is_intent());
        if let Some(launch) = &mut self.op.launch {
            launch.no_effect = true;
        }
    }

    fn lose_job(&mut self) -> Step {
        (self.op.lost, self.op.cancel) = (true, None);
        if let Some(job) = self.latest_job_mut() {
            job.state = JobState::Unknown;
        }
        show(Doubt::LostJob.row(self.lease.is_deleted()))
    }

    fn watch_for_twins(&mut self, launch: Launch) {
        self.op.doubtful.retain(|earlier| earlier.token != launch.token);
        self.op.doubtful.truncate(DOUBTFUL_KEPT - 1);
        self.op.doubtful.insert(0, Launch { at: self.now, ..launch });
    }

    /// A launch that we gave up on may still land. Its job is cancelled, and awaited like any other.
    fn cancel_twins(&mut self) -> Step {
        let cancelling = self.op.cancel.as_ref().map(|cancel| cancel.cause);
        let (mut twin, mut unsearched) = (None, false);
        for launch in self.op.doubtful.clone() {
            if cancelling != Some(CancelCause::Duplicate)
                && self.reached(later(launch.at, self.policy.retry.duplicate_watch))
            {
                continue;
            }
            self.want_search(&launch, cancelling == Some(CancelCause::Duplicate));
            let result = self.seen.search(&launch.token);
            unsearched |= result.is_none();
            let known = |id: u64| self.status.jobs.iter().any(|job| job.number() == Some(id));
            let mut jobs = result.into_iter().flat_map(|result| &result.jobs);
            twin = twin.or(jobs.find(|job| job.progress.is_active() && !known(job.id)).map(|job| job.id));
        }
        let row = Row::working(Reason::LaunchUnconfirmed, "A launch reached AAP late. Its job is being cancelled.");
        match (twin, cancelling) {
            (Some(id), None | Some(CancelCause::Duplicate)) => {
                self.cancel(id, CancelCause::Duplicate)?;
                show(row)
            }
            (None, Some(CancelCause::Duplicate)) if unsearched => show(self.stored_row().unwrap_or(row)),
            (None, Some(CancelCause::Duplicate)) => {
                self.op.cancel = None;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// L15 and L16.
    fn await_job(&mut self, id: u64) -> Step {
        let seen = self.seen.job.as_ref().filter(|seen| seen.report.id == id);
        if seen.is_some_and(|seen| self.is_a_strangers(&seen.report)) {
            return self.lose_job();
        }
        if let Some(seen) = seen.filter(|seen| !seen.report.progress.is_active()) {
            self.record_end(seen)?;
            return self.cancel_twins();
        }
        self.out.probes.poll = Some(id);
        let (report, wanted) = (seen.map(|seen| &seen.report), self.job_type());
        let Some(job) = self.latest_job_mut() else { return Ok(()) };
        let unwanted = job.kind != wanted;
        let mut started = None;
        match report {
            Some(report) if report.progress == JobProgress::Running => {
                (job.state, job.message) = (JobState::Running, report.link.clone());
                started = report.started.or(job.launched_at());
            }
            // Only the first explanation is kept: AAP rewrites it as the queue moves.
            Some(report) if job.message == report.link => job.message = job_message(&report.explanation, &report.link),
            _ => {}
        }
        let cause = if let Some(cancel) = &self.op.cancel {
            Some(cancel.cause)
        } else if self.lease.is_deleted() && (unwanted || self.op.abandoned) {
            Some(CancelCause::Deletion)
        } else {
            let timed_out = started.is_some_and(|started| self.reached(later(started, self.policy.jobs.job_timeout)));
            timed_out.then_some(CancelCause::Timeout)
        };
        // Until AAP has shown the job, its id may be a stranger's.
        if let Some(cause) = cause.filter(|_| seen.is_some() || self.seen.has_launched(id)) {
            self.cancel(id, cause)?;
        }
        show(self.unless_aap_fails(self.job_row(), seen.is_some()))
    }

    /// Ids are unique only within one AAP, so a job that we launched must carry our token. Another controller's has none.
    fn is_a_strangers(&self, report: &JobReport) -> bool {
        let (Some(job), Some(launch)) = (self.status.latest_job(), &self.op.launch) else { return false };
        let shown = !matches!(report.progress, JobProgress::Purged | JobProgress::Hidden);
        let dropped_it = self.op.cancel.as_ref().is_some_and(|cancel| cancel.cause == CancelCause::VariablesIgnored);
        let token = report.token.as_deref().unwrap_or_default();
        // After a launch that came to nothing, only the start of the job's own token is known.
        let is_ours = token == launch.token || launch.no_effect && token.starts_with(&self.lease.meta.uid);
        let ours_to_know =
            job.launched_at().is_some_and(|time| time <= launch.at) && !(launch.no_effect && job.is_active());
        shown && !dropped_it && ours_to_know && !is_ours
    }

    /// AWX can call a live job failed and correct that later, so such a job is read again just before the next launch.
    pub fn confirm_failure(&mut self) -> Step {
        let failed = self.status.latest_job().filter(|job| matches!(job.state, JobState::Failed | JobState::Canceled));
        let Some(id) = failed.and_then(Job::number) else { return Ok(()) };
        let Some(SeenJob { report, .. }) = self.seen.job.as_ref().filter(|seen| seen.report.id == id && !seen.outdated)
        else {
            self.out.probes.poll = Some(id);
            return match &self.seen.aap_failures {
                Some(failures) => show(self.trouble_row(failures)),
                None => Err(Verdict::Await(self.row_before_launch())),
            };
        };
        let limit = report.started.map(|started| later(started, self.policy.jobs.job_timeout));
        let in_time = limit.is_none_or(|limit| report.finished.unwrap_or(self.now) < limit);
        let corrected = report.progress.is_active() || report.progress == JobProgress::Succeeded && in_time;
        if !corrected || self.is_a_strangers(report) {
            return Ok(());
        }
        (self.op.failed_at, self.out.probes.admission) = (None, None);
        if let Some(job) = self.latest_job_mut() {
            (job.state, job.message) = (JobState::Running, report.link.clone());
        }
        show(self.job_row())
    }

    fn record_end(&mut self, SeenJob { report, last_listed, .. }: &SeenJob) -> Step {
        let last_listed = last_listed.or(self.status.latest_job().and_then(Job::launched_at));
        let missed = last_listed.is_none_or(|time| self.now > later(time, self.policy.jobs.job_timeout));
        // While AAP is silent, a job that has long since ended still looks as if it ran over.
        let limit = report.started.map(|started| later(started, self.policy.jobs.job_timeout));
        let in_time = report.finished.zip(limit).is_some_and(|(finished, limit)| finished < limit);
        let (state, text) = match (report.progress, self.op.cancel.take().map(|cancel| cancel.cause)) {
            (JobProgress::Hidden, _) => return self.lose_job(),
            (JobProgress::Purged, None) if missed => return self.lose_job(),
            (_, Some(CancelCause::Timeout)) if !in_time => {
                (JobState::Failed, "It ran for longer than aap.job_timeout.")
            }
            (_, Some(CancelCause::VariablesIgnored)) => {
                (JobState::Failed, "The template ignored the launch variables.")
            }
            (JobProgress::Succeeded, _) => (JobState::Succeeded, ""),
            (JobProgress::Canceled, _) => (JobState::Canceled, ""),
            (JobProgress::Purged, _) => (JobState::Failed, "It was deleted from AAP before it was seen to end."),
            _ => (JobState::Failed, report.explanation.as_str()),
        };
        if state == JobState::Succeeded {
            self.op.foreign_data = false;
            self.op.order.take_if(|order| order.request == Request::Retry);
        }
        self.op.failed_at = (state != JobState::Succeeded).then(|| report.finished.unwrap_or(self.now).min(self.now));
        if let Some(job) = self.latest_job_mut() {
            (job.state, job.message) = (state, job_message(text, &report.link));
        }
        Ok(())
    }

    /// Records the cancel and sends it, until AAP accepts it.
    fn cancel(&mut self, job: u64, cause: CancelCause) -> Step {
        let at = self.op.cancel.as_ref().filter(|cancel| cancel.job == job).map_or(self.now, |cancel| cancel.at);
        self.op.cancel = Some(Cancel { job, cause, at });
        let attempt = self.seen.cancel.as_ref().filter(|attempt| attempt.id == job);
        let due = match attempt.map(|attempt| (&attempt.outcome, &attempt.failures)) {
            Some((Some(Delivery::Accepted(())), _)) => false,
            Some((Some(_), Some(failures))) => self.reached(failures.again_at),
            _ => true,
        };
        if due && !self.seen.is_acting() {
            self.out.action = Some(Action::Cancel { job, cause });
        }
        if !self.reached(later(at, self.policy.retry.stalled)) {
            return Ok(());
        }
        let message = format!("Job {job} was cancelled but is still active. An operator must stop it in AAP.");
        show(Row::stalled(Reason::CancelIgnored, message).in_phase(Phase::Progressing))
    }

    /// `row`, or what keeps us from following the job. That never fails the lease: the job may be doing well.
    fn unless_aap_fails(&mut self, row: Row, answered: bool) -> Row {
        if let Some(failures) = &self.seen.aap_failures {
            return self.trouble_row(failures).in_phase(Phase::Progressing);
        }
        let outage = |stored: &Row| matches!(stored.reason, Reason::AapUnreachable | Reason::AapAuthFailed);
        self.stored_row().filter(|stored| !answered && outage(stored)).unwrap_or(row)
    }
}
