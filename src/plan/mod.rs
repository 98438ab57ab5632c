//! What to do about a lease. Nothing here reads a clock or does I/O.
//!
//! [`decide`] is the only place where a phase or a condition is chosen. It has a file for each section of
//! docs/lifecycle.md. [`Ledger`] and [`Gates`] answer the questions that span leases.

mod aliases;
mod allocation;
mod allocator;
mod authority;
mod decision;
mod deletion;
mod gates;
mod jobs;
mod ledger;
mod limits;
mod observations;
mod pass;
mod power;
mod preflight;
mod provisioning;
mod render;
mod requests;
mod row;
mod tenure;

pub use authority::is_managed;
pub use decision::{Action, Decision, Notice, Search, Wants, Write};
pub use gates::Gates;
pub use ledger::Ledger;
pub use limits::{Need, Turn, Work};
pub use observations::{Epoch, Observation, Observations};
pub use provisioning::retry_delay;
pub use requests::{has_request_under_way, objection};
pub use tenure::{Claim, Tenure};

use jiff::Timestamp;

use crate::{config::Policy, lease::Lease};
use pass::{Pass, Step, Verdict};

/// Everything that a decision depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub lease: &'a Lease,
    pub tenure: &'a Tenure,
    pub seen: &'a Observations,
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// Names a launch or a reset, if this decision makes one. No two decisions that are carried out may share it.
    pub nonce: u64,
}

pub fn decide(situation: Situation<'_>) -> Decision {
    let mut pass = Pass::new(situation);
    let (Ok(verdict) | Err(verdict)) = first_row_that_applies(&mut pass);
    pass.conclude(verdict)
}

fn first_row_that_applies(pass: &mut Pass<'_>) -> Step<Verdict> {
    pass.authority()?;
    if pass.lease.is_deleted() {
        pass.take_request()?;
        return pass.deletion();
    }
    pass.first_status()?;
    pass.take_request()?;
    pass.claim()?;
    pass.follow_jobs()?;
    // The end of a job can raise a doubt.
    if let Some(doubt) = pass.doubt() {
        return pass::show(doubt.row(false));
    }
    pass.provisioning()
}

#[cfg(test)]
mod tests;
