//! Write, then act: the protocol around a decision, for the daemon, `hostleased plan` and the tests alike.
//!
//! A decision's action is sealed in its [`Commit`]. The only way to get it out is to tell the driver that every write
//! was stored.

use jiff::Timestamp;

use super::{
    decision::{Action, Decision, Fact, Input, Probes, Write},
    fleet::{Claim, HostBinding},
    lease,
    observations::{Backoff, CheckKey, Observation, Observations},
    schedule::RoutineRead,
};
use crate::{config::Policy, lease::Lease};

/// Conflicts in a row that are answered by deciding again at once.
const QUICK_RETRIES: u32 = 3;
/// Unanswered writes of a record or the finalizer in a row before the status says so.
const SILENCES_TOLERATED: u32 = 2;

/// One for each lease. A crash loses it, and must lose nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Driver {
    pub(super) seen: Observations,
    /// Commits in a row that have failed.
    pub(super) failures: u32,
    /// A record whose deletion got no answer, and so may be gone though we still see it.
    given_up: Option<CheckKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub probes: Probes,
    /// When to decide again if nothing else happens.
    pub wake: Option<Timestamp>,
    /// It may stand in for the decision at `wake`.
    pub routine_read: Option<RoutineRead>,
    pub commit: Option<Commit>,
    /// What there is to tell now. A commit's facts come out when it is made.
    pub facts: Vec<Fact>,
}

/// Writes to be made in order, stopping at the first that fails. It may be dropped, and the lease decided again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    pub writes: Vec<Write>,
    pub(super) action: Option<Action>,
    facts: Vec<Fact>,
}

impl Commit {
    pub fn has_status(&self) -> bool {
        matches!(self.writes.first(), Some(Write::Status(_)))
    }

    pub fn has_action(&self) -> bool {
        self.action.is_some()
    }

    /// Whether its action is one that maintenance forbids, so that the cordon must be read after the last write.
    pub fn touches_host(&self) -> bool {
        matches!(self.action, Some(Action::Launch { .. } | Action::Reset { .. }))
    }

    pub fn records_a_drift(&self) -> bool {
        self.facts.contains(&Fact::Drifted)
    }

    pub fn is_only_a_status(&self) -> bool {
        matches!(self.writes[..], [Write::Status(_)])
    }
}

/// The write at which a commit stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommitError {
    pub error: WriteError,
    pub of_status: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum WriteError {
    #[error("it was changed by someone else")]
    Conflict,
    #[error("{0}")]
    Refused(String),
    /// The write may or may not have happened.
    #[error("{0}")]
    Unanswered(String),
    #[error("The store drops the job history or the conditions. An operator must correct the CRD.")]
    Pruned,
    /// Nothing that a tenant needs to hear of.
    #[error("{0}")]
    Other(String),
}

pub enum AfterCommit {
    /// The action counts as in flight, until its delivery is observed.
    Stored {
        action: Option<Action>,
        facts: Vec<Fact>,
    },
    DecideAgain,
    /// Make no write until a backoff for this many failures has passed.
    Pause {
        failures: u32,
        error: WriteError,
    },
}

impl Driver {
    /// A lease that is at rest puts off its first read until then, so that a restart does not read every BMC at once.
    pub fn first_reading_at(at: Timestamp) -> Self {
        Self { seen: Observations { first_read_at: Some(at), ..Observations::default() }, ..Self::default() }
    }

    /// Whether a launch, a cancel or a reset is in flight.
    pub fn is_acting(&self) -> bool {
        self.seen.is_acting()
    }

    pub fn observe(&mut self, observation: Observation, backoff: &Backoff) {
        self.seen.note(observation, backoff);
    }

    /// `nonce` names a launch or a reset, if this step makes one. No two steps that are committed may share it.
    pub fn step(&self, lease: &Lease, binding: &HostBinding, policy: &Policy, now: Timestamp, nonce: u64) -> Step {
        let deleting_again = match &binding.claim {
            Claim::Ours(record) if self.given_up.is_some_and(|key| key == CheckKey::of(record)) => {
                Some(HostBinding { stale_claim: Some(Box::new((**record).clone())), ..binding.clone() })
            }
            _ => None,
        };
        let binding = deleting_again.as_ref().unwrap_or(binding);
        self.step_with(|seen| lease::decide(&Input { lease, binding, seen, policy, now, nonce }))
    }

    /// The same protocol around any decision, such as a host's.
    pub(super) fn step_with(&self, decide: impl FnOnce(&Observations) -> Decision) -> Step {
        let Decision { writes, action, schedule, mut facts } = decide(&self.seen);
        let (wake, routine_read) = schedule.next_wake();
        let commit = (!writes.is_empty()).then(|| Commit { writes, action, facts: std::mem::take(&mut facts) });
        Step { probes: schedule.probes, wake, routine_read: routine_read.filter(|_| commit.is_none()), commit, facts }
    }

    pub fn committed(&mut self, commit: Commit, result: Result<(), CommitError>, backoff: &Backoff) -> AfterCommit {
        let Err(CommitError { error, of_status }) = result else { return self.stored(commit, backoff) };
        self.seen.withhold(commit.action.as_ref());
        if let (WriteError::Unanswered(_), false, Some(Write::DeleteRecord(record))) =
            (&error, of_status, commit.writes.last())
        {
            self.given_up = Some(CheckKey::of(record));
        }
        let (shown, pause) = match &error {
            WriteError::Conflict if self.failures < QUICK_RETRIES => {
                self.failures += 1;
                (None, false)
            }
            WriteError::Refused(cause) if !of_status && commit.writes.last() == Some(&Write::DeleteLease) => {
                self.seen.note_delete_failure(cause.clone(), backoff);
                (None, false)
            }
            WriteError::Refused(cause) if !of_status => (Some(cause.clone()), false),
            WriteError::Unanswered(_) if !of_status && self.failures >= SILENCES_TOLERATED => {
                (Some("The store does not answer.".into()), false)
            }
            WriteError::Pruned => (Some(error.to_string()), true),
            _ => (None, true),
        };
        if let Some(cause) = shown {
            self.seen.note_write_failure(cause, backoff);
        }
        if !pause {
            return AfterCommit::DecideAgain;
        }
        self.failures = self.failures.saturating_add(1);
        AfterCommit::Pause { failures: self.failures, error }
    }

    fn stored(&mut self, commit: Commit, backoff: &Backoff) -> AfterCommit {
        self.failures = 0;
        if !commit.is_only_a_status() || commit.has_action() {
            self.seen.write_failures = None;
        }
        match commit.writes.last() {
            Some(Write::Nics(macs)) => self.seen.nics_written = Some(CheckKey::of(macs)),
            Some(Write::DeleteRecord(record)) => _ = self.given_up.take_if(|key| *key == CheckKey::of(record)),
            _ => {}
        }
        if commit.facts.contains(&Fact::RetryRequested) {
            self.observe(Observation::Recheck, backoff);
        }
        if let Some(action) = &commit.action {
            self.seen.begin(action, backoff.now);
        }
        AfterCommit::Stored { action: commit.action, facts: commit.facts }
    }
}
