//! What a lease's driver has seen since it started. A crash loses all of it, and must lose nothing else.

use std::{
    fmt,
    hash::{Hash, Hasher},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

use super::{Action, Admission, AdmissionRequest, Work, schedule::later};
use crate::{
    config::RetryPolicy,
    fault::{Delivery, Fault, Reason},
    host::{PowerState, Reading},
    job::{JobReport, Launched, Template},
    lease::JobType,
};

/// How old a reading may be when a reset is decided on it.
pub const MAX_READING_AGE: Duration = Duration::from_secs(5);

/// The time over which `aap.max_launches_per_hour` counts.
pub const LAUNCH_WINDOW: Duration = Duration::from_hours(1);

/// More than the intent and the unconfirmed launches of one lease.
const MAX_SEARCHES: usize = 8;

/// A digest of what a check was made for. Its result counts only while that stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CheckKey(u64);

impl fmt::LowerHex for CheckKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl CheckKey {
    pub fn of(subject: impl Hash) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        subject.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Observation {
    ReadBegun,
    Read(CheckKey, Result<Reading, Fault>),
    /// The BMC sent an event.
    BmcEvent,
    /// Whether the BMC can be relied on to send an event when the power changes.
    HealthyStream(bool),
    Template(CheckKey, Result<Template, Fault>),
    /// `last_listed` is when AAP last showed the job to this process.
    Job {
        report: JobReport,
        last_listed: Option<Timestamp>,
    },
    Searched {
        token: String,
        begun: Timestamp,
        jobs: Vec<JobReport>,
    },
    /// The jobs that a lease which is gone has left running.
    JobsLeft(CheckKey, Result<Vec<u64>, Fault>),
    /// Polling or searching failed.
    JobsUnavailable(Fault),
    Launched(Delivery<Launched>),
    Canceled(Delivery),
    Reset(Delivery),
    Admission(Option<(AdmissionRequest, Admission)>),
    /// The wall clock has moved by more than the time that has passed.
    ClockJumped,
    /// How far the API server's clock is ahead of ours, if they differ by too much to trust either.
    ClockSkew(Option<SignedDuration>),
    /// Settings or a secret changed, or a person asked: whatever failed is due again.
    Recheck,
}

impl Observation {
    /// Whether it tells of an action that never left.
    pub fn is_unsent(&self) -> bool {
        matches!(
            self,
            Self::Launched(Delivery::Unsent) | Self::Canceled(Delivery::Unsent) | Self::Reset(Delivery::Unsent)
        )
    }
}

/// A run of failures of one kind of call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailureStreak {
    pub fault: Fault,
    pub count: u32,
    pub since: Timestamp,
    pub again_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check<T> {
    pub key: CheckKey,
    pub at: Timestamp,
    pub result: Result<T, FailureStreak>,
}

/// A reading that has passed every check.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub reading: &'a Reading,
    pub at: Timestamp,
    pub key: CheckKey,
}

/// The latest action of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt<T = ()> {
    /// The send of a launch or a reset; the job of a cancel.
    pub id: u64,
    /// `None` while it is in flight.
    pub outcome: Option<Delivery<T>>,
    pub failures: Option<Box<FailureStreak>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeenJob {
    pub report: JobReport,
    pub at: Timestamp,
    pub last_listed: Option<Timestamp>,
    /// When the workflow was first seen to wait for its `queued_step`.
    pub step_queued_at: Option<Timestamp>,
    /// It came before the lease was given its turn to launch.
    pub outdated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchResult {
    pub token: String,
    pub begun: Timestamp,
    pub jobs: Vec<JobReport>,
}

/// What a lease at rest seldom has is boxed, since a fleet has thousands of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observations {
    pub first_read_at: Option<Timestamp>,
    pub bmc: Option<Check<Reading>>,
    pub bmc_event: bool,
    pub healthy_stream: bool,
    /// When the read that is in flight began.
    pub read_begun: Option<Timestamp>,
    pub unsettled_since: Option<Timestamp>,
    /// Every reading since then has shown the host off, and the clock has not jumped.
    pub off_since: Option<Timestamp>,
    pub clock_jumped_at: Option<Timestamp>,
    pub clock_skew: Option<SignedDuration>,
    pub jobs_left: Option<Box<Check<Vec<u64>>>>,
    /// The NICs that this process last wrote, which a CRD may have dropped.
    pub nics_written: Option<CheckKey>,
    pub template: Option<Check<Template>>,
    pub job: Option<Box<SeenJob>>,
    pub searches: Vec<SearchResult>,
    pub aap_failures: Option<Box<FailureStreak>>,
    /// The latest send that certainly never left, though its record may be in the store.
    pub withheld: Option<u64>,
    pub launch: Option<Box<Attempt<Launched>>>,
    /// When AAP accepted each launch of the last hour, in case the status loses count.
    pub launches: Vec<(JobType, Timestamp)>,
    pub cancel: Option<Box<Attempt>>,
    pub reset: Option<Box<Attempt>>,
    pub write_failures: Option<Box<FailureStreak>>,
    /// Apart from the others, since a site may withhold that right for good.
    pub delete_failures: Option<Box<FailureStreak>>,
    pub admission: Option<(AdmissionRequest, Admission)>,
}

/// Turns a failure into a time for the next try.
pub struct Backoff<'a> {
    pub now: Timestamp,
    pub retry: &'a RetryPolicy,
    /// The wait after a number of failures in a row.
    pub delay: fn(&RetryPolicy, u32) -> Duration,
}

impl Backoff<'_> {
    fn after(&self, earlier: Option<FailureStreak>, fault: Fault) -> FailureStreak {
        let repeated = earlier.as_ref().is_some_and(|earlier| earlier.fault.reason == fault.reason);
        let (count, since) = earlier.map_or((1, self.now), |earlier| (earlier.count.saturating_add(1), earlier.since));
        let wait = if fault.is_transient() || fault.reason == Reason::FinalizerFailed {
            (self.delay)(self.retry, count).max(fault.retry_after.unwrap_or_default().min(self.retry.stalled))
        } else if repeated {
            self.retry.stalled
        } else {
            // A BMC that has just rebooted rejects a good password now and then, so one refusal is not final.
            self.retry.max.min(self.retry.stalled)
        };
        FailureStreak { fault, count, since, again_at: later(self.now, wait) }
    }

    fn check<T>(&self, slot: &mut Option<Check<T>>, key: CheckKey, result: Result<T, Fault>) {
        let earlier = slot.take().and_then(|check| check.result.err());
        *slot = Some(Check { key, at: self.now, result: result.map_err(|fault| self.after(earlier, fault)) });
    }

    fn delivered<T>(&self, slot: &mut Option<Box<Attempt<T>>>, outcome: Delivery<T>) {
        let Some(attempt) = slot else { return };
        attempt.failures = match &outcome {
            Delivery::Accepted(_) => None,
            Delivery::Refused(fault) | Delivery::Unknown(fault) => {
                Some(self.after(attempt.failures.take().map(|it| *it), fault.clone()).into())
            }
            Delivery::Unsent => attempt.failures.take(),
        };
        attempt.outcome = Some(outcome);
    }
}

fn begin<T>(slot: &mut Option<Box<Attempt<T>>>, id: u64) {
    *slot = Some(Attempt { id, outcome: None, failures: slot.take().and_then(|attempt| attempt.failures) }.into());
}

impl Observations {
    /// Whether a launch, a cancel or a reset is in flight.
    pub fn is_acting(&self) -> bool {
        self.launch.as_ref().is_some_and(|attempt| attempt.outcome.is_none())
            || [&self.cancel, &self.reset].into_iter().flatten().any(|attempt| attempt.outcome.is_none())
    }

    pub fn note(&mut self, observation: Observation, backoff: &Backoff) {
        let now = backoff.now;
        match observation {
            Observation::ReadBegun => (self.bmc_event, self.first_read_at, self.read_begun) = (false, None, Some(now)),
            Observation::Read(key, result) => {
                self.read_begun = None;
                let unsettled = result.as_ref().is_ok_and(|reading| !reading.power.is_settled());
                self.unsettled_since = unsettled.then(|| self.unsettled_since.unwrap_or(now));
                let off = result.as_ref().is_ok_and(|reading| reading.power == PowerState::Off);
                self.off_since = off.then(|| self.off_since.unwrap_or(now));
                backoff.check(&mut self.bmc, key, result);
            }
            Observation::BmcEvent => self.bmc_event = true,
            Observation::HealthyStream(is_healthy) => self.healthy_stream = is_healthy,
            Observation::Template(key, result) => {
                // A refused launch counts against the spec that it was made for, like a failed check.
                if self.template.as_ref().is_some_and(|check| check.key != key)
                    && let Some(attempt) = &mut self.launch
                {
                    attempt.failures = None;
                }
                backoff.check(&mut self.template, key, result);
            }
            Observation::Job { report, last_listed } => {
                self.aap_failures = None;
                let earlier = self.job.take().filter(|seen| seen.report.queued_step == report.queued_step);
                let step_queued_at =
                    report.queued_step.map(|_| earlier.and_then(|it| it.step_queued_at).unwrap_or(now));
                self.job = Some(SeenJob { report, at: now, last_listed, step_queued_at, outdated: false }.into());
            }
            Observation::Searched { token, begun, jobs } => {
                self.aap_failures = None;
                self.searches.retain(|search| search.token != token);
                self.searches.truncate(MAX_SEARCHES - 1);
                self.searches.insert(0, SearchResult { token, begun, jobs });
            }
            Observation::JobsUnavailable(fault) => {
                self.aap_failures = Some(backoff.after(self.aap_failures.take().map(|it| *it), fault).into());
            }
            Observation::Launched(outcome) => {
                if let Delivery::Accepted(launched) = &outcome {
                    self.aap_failures = None;
                    if launched.variables_ignored {
                        self.template = None;
                    }
                } else {
                    self.launches.pop();
                }
                backoff.delivered(&mut self.launch, outcome);
            }
            Observation::Canceled(outcome) => backoff.delivered(&mut self.cancel, outcome),
            Observation::Reset(outcome) => backoff.delivered(&mut self.reset, outcome),
            Observation::Admission(admission) => {
                if let Some(job) = &mut self.job {
                    job.outdated |= admission != self.admission
                        && matches!(admission, Some((AdmissionRequest { work: Work::Launch, .. }, Admission::Granted)));
                }
                self.admission = admission;
            }
            Observation::JobsLeft(key, result) => {
                let mut check = self.jobs_left.take().map(|check| *check);
                backoff.check(&mut check, key, result);
                self.jobs_left = check.map(Box::new);
            }
            Observation::ClockJumped => {
                (self.clock_jumped_at, self.off_since, self.bmc_event) = (Some(now), None, true)
            }
            Observation::ClockSkew(skew) => self.clock_skew = skew,
            Observation::Recheck => self.recheck(now),
        }
    }

    pub fn begin(&mut self, action: &Action, now: Timestamp) {
        match *action {
            Action::Launch { send, kind, .. } => {
                self.launches.retain(|(_, at)| later(*at, LAUNCH_WINDOW) > now);
                self.launches.push((kind, now));
                begin(&mut self.launch, send);
            }
            Action::Cancel { job, .. } => begin(&mut self.cancel, job),
            Action::Reset { send, .. } => begin(&mut self.reset, send),
        }
    }

    /// The writes that the action had to follow were not confirmed, so it was dropped.
    pub fn withhold(&mut self, action: Option<&Action>) {
        if let Some(Action::Launch { send, .. } | Action::Reset { send, .. }) = action {
            self.withheld = Some(*send);
        }
    }

    pub fn note_write_failure(&mut self, cause: String, backoff: &Backoff) {
        self.write_failures = Some(
            backoff.after(self.write_failures.take().map(|it| *it), Fault::new(Reason::FinalizerFailed, cause)).into(),
        );
    }

    pub fn note_delete_failure(&mut self, cause: String, backoff: &Backoff) {
        let earlier = self.delete_failures.take().map(|failures| *failures);
        self.delete_failures = Some(Box::new(backoff.after(earlier, Fault::new(Reason::FinalizerFailed, cause))));
    }

    fn recheck(&mut self, now: Timestamp) {
        self.launches.clear();
        // A read that is in flight was made with the old settings, so its failure must not count as the recheck.
        self.bmc_event |= self.bmc.as_ref().is_none_or(|check| check.result.is_err());
        let streaks = [
            self.template.as_mut().and_then(|check| check.result.as_mut().err()),
            self.launch.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
            self.cancel.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
            self.reset.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
            self.write_failures.as_deref_mut(),
            self.delete_failures.as_deref_mut(),
        ];
        for failures in streaks.into_iter().flatten() {
            failures.again_at = now;
        }
    }

    /// Whether AAP has told this process that a launch of ours made the job.
    pub fn has_launched(&self, job: u64) -> bool {
        let outcome = self.launch.as_ref().and_then(|attempt| attempt.outcome.as_ref());
        matches!(outcome, Some(Delivery::Accepted(launched)) if launched.job.id == job)
            || self.searches.iter().flat_map(|search| &search.jobs).any(|found| found.id == job)
    }

    pub fn search(&self, token: &str) -> Option<&SearchResult> {
        self.searches.iter().find(|search| search.token == token)
    }
}
