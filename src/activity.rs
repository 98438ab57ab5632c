//! What the history tells: things that were done to a host, and why. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use crate::lease::Cause;
use crate::lease::JobState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ActivityKind {
    Claimed,
    Provision,
    Wipe,
    /// A host's own wipe, by the daemon and before any job.
    /// Stored as a wipe that has no job and was cancelled.
    #[serde(skip)]
    WipeCalledOff,
    PowerOn,
    PowerOff,
    Restart,
    Drift,
    Released,
    Cleared,
    Cordoned,
    Uncordoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    pub kind: ActivityKind,
    pub cause: Cause,
    pub job: Option<JobActivity>,
}

/// A job is told twice: when AAP has confirmed its launch, and when it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobActivity {
    pub id: u64,
    pub launched_at: Timestamp,
    /// `Succeeded`, `Failed`, `Canceled` or `Unknown`, once it has ended.
    pub result: Option<JobState>,
}

impl Activity {
    pub fn new(kind: ActivityKind, cause: Cause) -> Self {
        Self { kind, cause, job: None }
    }
}
