//! The planner as it was, to prove that its successor decides the same.
#![allow(warnings, clippy::all)]
mod allocation;
mod authority;
mod binding;
mod deletion;
mod jobs;
mod limits;
mod operation;
mod pass;
mod power;
mod preflight;
mod provisioning;
mod render;
mod requests;
mod row;

use super::{
    decision::Input,
    fleet as aliases,
    observations::{self, Observations},
    *,
};
use authority::is_managed;
use pass::{Pass, Step, Verdict};

#[derive(Default)]
pub struct Decision {
    writes: Vec<Write>,
    action: Option<Action>,
    probes: Probes,
    notice: Option<Notice>,
    recheck: bool,
    drifted: bool,
    wake: Option<jiff::Timestamp>,
}
pub struct Notice {
    reason: crate::fault::Reason,
    message: String,
}

pub fn decide(input: Input<'_>) -> super::decision::Decision {
    let mut pass = Pass::new(input);
    let (Ok(verdict) | Err(verdict)) = first_row_that_applies(&mut pass);
    let Decision { writes, action, probes, notice, recheck, drifted, wake } = pass.conclude(verdict);
    let notice = notice.map(|Notice { reason, message }| Fact::Warning { reason, message });
    let facts = [recheck.then_some(Fact::RetryRequested), notice, drifted.then_some(Fact::Drifted)]
        .into_iter()
        .flatten()
        .collect();
    super::decision::Decision { writes, action, probes, facts, wake }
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
