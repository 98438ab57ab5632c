//! What the AAP client reports, in terms that the planner understands.

pub mod receipt;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use self::receipt::Receipt;

/// An AAP template that has passed the launch pre-check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    pub id: u64,
    pub workflow: bool,
    /// Any job launched from now on has a higher id.
    pub floor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobReport {
    pub id: u64,
    pub progress: JobProgress,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    /// Opens the job in AAP's web interface. Empty for a purged or hidden job.
    pub link: String,
    /// Why it is still pending, or why it failed. Already quoted; may be empty.
    pub explanation: String,
    /// The step that a running workflow waits for AAP to start, while no other runs.
    pub queued_step: Option<u64>,
    /// The launch token among its variables. `None` if it has none, or is purged or hidden.
    pub token: Option<String>,
    /// What a job that succeeded says that it did, still to be judged. Each step of a workflow may give one.
    pub receipts: Vec<Receipt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobProgress {
    Pending,
    Running,
    Succeeded,
    Failed,
    Canceled,
    /// AAP has deleted it.
    Purged,
    /// It exists, but we may no longer see it.
    Hidden,
}

impl JobProgress {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launched {
    pub job: JobReport,
    /// AAP queued the job without our variables, so it has to be cancelled.
    pub variables_ignored: bool,
}

/// A job that carries a launch token.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FoundJob {
    pub token: String,
    pub job: JobReport,
}
