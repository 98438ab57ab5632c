//! What a lease's driver has seen since it started. A crash loses all of it, and must lose nothing else.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;

use super::{Action, Need, Turn, Work, pass::later, provisioning::LAUNCH_WINDOW};
use crate::{
    config::RetryPolicy,
    fault::{Delivery, Fault, Reason},
    host::{PowerState, Reading},
    job::{JobReport, Launched, Template},
    lease::JobType,
};

/// More than the intent and the doubtful launches of one lease.
const SEARCHES_KEPT: usize = 8;

/// A digest of what a check was made for. Its result counts only while that stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch(u64);

impl Epoch {
    pub(super) fn of(subject: impl Hash) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        subject.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Observation {
    ReadBegun,
    Read(Epoch, Result<Reading, Fault>),
    /// The BMC sent an event.
    Cue,
    Template(Epoch, Result<Template, Fault>),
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
    /// Polling or searching failed.
    JobsUnavailable(Fault),
    /// The writes that the action had to follow were not confirmed, so it was dropped.
    Withheld(Action),
    Sending(Action),
    Launched(Delivery<Launched>),
    Canceled(Delivery),
    Reset(Delivery),
    /// The store's answer to a write of a host record, the finalizer or the spec.
    Claimed(Result<(), String>),
    Turn(Option<(Need, Turn)>),
    /// Settings or a secret changed, or a person asked: whatever failed is due again.
    Recheck,
}

/// A run of failures of one kind of call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Trouble {
    pub fault: Fault,
    pub count: u32,
    pub since: Timestamp,
    pub again_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Check<T> {
    pub epoch: Epoch,
    pub at: Timestamp,
    pub result: Result<T, Trouble>,
}

/// The latest action of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Attempt<T = ()> {
    /// The send of a launch or a reset; the job of a cancel.
    pub id: u64,
    /// `None` while it is in flight.
    pub outcome: Option<Delivery<T>>,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SeenJob {
    pub report: JobReport,
    pub at: Timestamp,
    pub last_listed: Option<Timestamp>,
    /// It came before the lease was given its turn to launch.
    pub outdated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SearchResult {
    pub token: String,
    pub begun: Timestamp,
    pub jobs: Vec<JobReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observations {
    pub(super) first_read_at: Option<Timestamp>,
    pub(super) bmc: Option<Check<Reading>>,
    pub(super) cued: bool,
    /// When the read that is in flight began.
    pub(super) read_begun: Option<Timestamp>,
    pub(super) unsettled_since: Option<Timestamp>,
    pub(super) template: Option<Check<Template>>,
    pub(super) job: Option<SeenJob>,
    pub(super) searches: Vec<SearchResult>,
    pub(super) jobs_trouble: Option<Trouble>,
    /// The latest send that certainly never left, though its record may be in the store.
    pub(super) withheld: Option<u64>,
    pub(super) launch: Option<Attempt<Launched>>,
    /// When AAP accepted each launch of the last hour, in case the status loses count.
    pub(super) launches: Vec<(JobType, Timestamp)>,
    pub(super) cancel: Option<Attempt>,
    pub(super) reset: Option<Attempt>,
    pub(super) claim_trouble: Option<Trouble>,
    pub(super) turn: Option<(Need, Turn)>,
}

/// Turns a failure into a time for the next try.
struct Pacing<'a> {
    now: Timestamp,
    retry: &'a RetryPolicy,
    backoff: fn(&RetryPolicy, u32) -> Duration,
}

impl Pacing<'_> {
    fn trouble(&self, earlier: Option<Trouble>, fault: Fault) -> Trouble {
        let repeated = earlier.as_ref().is_some_and(|earlier| earlier.fault.reason == fault.reason);
        let (count, since) = earlier.map_or((1, self.now), |earlier| (earlier.count.saturating_add(1), earlier.since));
        let wait = if fault.is_transient() || fault.reason == Reason::FinalizerFailed {
            (self.backoff)(self.retry, count).max(fault.retry_after.unwrap_or_default().min(self.retry.stalled))
        } else if repeated {
            self.retry.stalled
        } else {
            // A BMC that has just rebooted rejects a good password now and then, so one refusal is not final.
            self.retry.max.min(self.retry.stalled)
        };
        Trouble { fault, count, since, again_at: later(self.now, wait) }
    }

    fn check<T>(&self, slot: &mut Option<Check<T>>, epoch: Epoch, result: Result<T, Fault>) {
        let earlier = slot.take().and_then(|check| check.result.err());
        *slot = Some(Check { epoch, at: self.now, result: result.map_err(|fault| self.trouble(earlier, fault)) });
    }

    fn delivered<T>(&self, slot: &mut Option<Attempt<T>>, outcome: Delivery<T>) {
        let Some(attempt) = slot else { return };
        attempt.trouble = match &outcome {
            Delivery::Accepted(_) => None,
            Delivery::Refused(fault) | Delivery::Unknown(fault) => {
                Some(self.trouble(attempt.trouble.take(), fault.clone()))
            }
            Delivery::Unsent => attempt.trouble.take(),
        };
        attempt.outcome = Some(outcome);
    }
}

fn begin<T>(slot: &mut Option<Attempt<T>>, id: u64) {
    *slot = Some(Attempt { id, outcome: None, trouble: slot.take().and_then(|attempt| attempt.trouble) });
}

impl Observations {
    /// A lease that is at rest puts off its first read until then, so that a restart does not read every BMC at once.
    pub fn first_reading_at(at: Timestamp) -> Self {
        Self { first_read_at: Some(at), ..Self::default() }
    }

    /// Whether a launch, a cancel or a reset is in flight.
    pub fn is_acting(&self) -> bool {
        self.launch.as_ref().is_some_and(|attempt| attempt.outcome.is_none())
            || [&self.cancel, &self.reset].into_iter().flatten().any(|attempt| attempt.outcome.is_none())
    }

    /// `backoff` gives the wait after a number of failures in a row.
    pub fn note(
        &mut self,
        observation: Observation,
        now: Timestamp,
        retry: &RetryPolicy,
        backoff: fn(&RetryPolicy, u32) -> Duration,
    ) {
        let pacing = Pacing { now, retry, backoff };
        match observation {
            Observation::ReadBegun => (self.cued, self.first_read_at, self.read_begun) = (false, None, Some(now)),
            Observation::Read(epoch, result) => {
                self.read_begun = None;
                let unsettled = result.as_ref().is_ok_and(|reading| reading.power == PowerState::Unsettled);
                self.unsettled_since = unsettled.then(|| self.unsettled_since.unwrap_or(now));
                pacing.check(&mut self.bmc, epoch, result);
            }
            Observation::Cue => self.cued = true,
            Observation::Template(epoch, result) => {
                // A refused launch counts against the spec that it was made for, like a failed check.
                if self.template.as_ref().is_some_and(|check| check.epoch != epoch)
                    && let Some(attempt) = &mut self.launch
                {
                    attempt.trouble = None;
                }
                pacing.check(&mut self.template, epoch, result);
            }
            Observation::Job { report, last_listed } => {
                self.jobs_trouble = None;
                self.job = Some(SeenJob { report, at: now, last_listed, outdated: false });
            }
            Observation::Searched { token, begun, jobs } => {
                self.jobs_trouble = None;
                self.searches.retain(|search| search.token != token);
                self.searches.truncate(SEARCHES_KEPT - 1);
                self.searches.insert(0, SearchResult { token, begun, jobs });
            }
            Observation::JobsUnavailable(fault) => {
                self.jobs_trouble = Some(pacing.trouble(self.jobs_trouble.take(), fault));
            }
            Observation::Withheld(Action::Launch { send, .. } | Action::Reset { send, .. }) => {
                self.withheld = Some(send);
            }
            Observation::Withheld(Action::Cancel { .. }) => {}
            Observation::Sending(Action::Launch { send, kind, .. }) => {
                self.launches.retain(|(_, at)| later(*at, LAUNCH_WINDOW) > now);
                self.launches.push((kind, now));
                begin(&mut self.launch, send);
            }
            Observation::Sending(Action::Cancel { job, .. }) => begin(&mut self.cancel, job),
            Observation::Sending(Action::Reset { send, .. }) => begin(&mut self.reset, send),
            Observation::Launched(outcome) => {
                if let Delivery::Accepted(launched) = &outcome {
                    self.jobs_trouble = None;
                    if launched.variables_ignored {
                        self.template = None;
                    }
                } else {
                    self.launches.pop();
                }
                pacing.delivered(&mut self.launch, outcome);
            }
            Observation::Canceled(outcome) => pacing.delivered(&mut self.cancel, outcome),
            Observation::Reset(outcome) => pacing.delivered(&mut self.reset, outcome),
            Observation::Claimed(result) => {
                let earlier = self.claim_trouble.take();
                self.claim_trouble =
                    result.err().map(|cause| pacing.trouble(earlier, Fault::new(Reason::FinalizerFailed, cause)));
            }
            Observation::Turn(turn) => {
                if let Some(job) = &mut self.job {
                    job.outdated |=
                        turn != self.turn && matches!(turn, Some((Need { work: Work::Launch, .. }, Turn::Granted)));
                }
                self.turn = turn;
            }
            Observation::Recheck => self.recheck(now),
        }
    }

    fn recheck(&mut self, now: Timestamp) {
        self.launches.clear();
        // A read that is in flight was made with the old settings, so its failure must not count as the recheck.
        self.cued |= self.bmc.as_ref().is_none_or(|check| check.result.is_err());
        let troubles = [
            self.template.as_mut().and_then(|check| check.result.as_mut().err()),
            self.launch.as_mut().and_then(|attempt| attempt.trouble.as_mut()),
            self.cancel.as_mut().and_then(|attempt| attempt.trouble.as_mut()),
            self.reset.as_mut().and_then(|attempt| attempt.trouble.as_mut()),
            self.claim_trouble.as_mut(),
        ];
        for trouble in troubles.into_iter().flatten() {
            trouble.again_at = now;
        }
    }

    /// Whether AAP has told this process that a launch of ours made the job.
    pub(super) fn has_launched(&self, job: u64) -> bool {
        let outcome = self.launch.as_ref().and_then(|attempt| attempt.outcome.as_ref());
        matches!(outcome, Some(Delivery::Accepted(launched)) if launched.job.id == job)
            || self.searches.iter().flat_map(|search| &search.jobs).any(|found| found.id == job)
    }

    pub(super) fn search(&self, token: &str) -> Option<&SearchResult> {
        self.searches.iter().find(|search| search.token == token)
    }
}
