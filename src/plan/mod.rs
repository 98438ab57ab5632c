//! What to do about a lease. Nothing here reads a clock or does I/O.
//!
//! [`lease`] makes each decision, [`fleet`] answers the questions that span leases, and the [`Driver`] sees to it that
//! an action follows the write that records it. docs/lifecycle.md is the specification.

mod admission;
mod decision;
mod driver;
mod fleet;

mod host;
mod lease;
mod observations;
mod power;
mod schedule;
#[cfg(test)]
mod tests;

pub use admission::{Admission, AdmissionRequest, Work};
pub use decision::{Action, Fact, Probes, Search, Write};
pub use driver::{AfterCommit, Commit, CommitError, Driver, Step, WriteError};
pub use fleet::*;
pub use host::*;
pub use lease::{MAX_CLOCK_SKEW, Ownership, Previous, has_request_under_way, objection, ownership, retry_delay};
pub use observations::{Backoff, CheckKey, Observation};
pub use schedule::RoutineRead;
