//! What maintenance comes too late to stop.

use jiff::Timestamp;

use crate::{
    cli::output,
    host::Reset,
    lease::{Lease, Operation},
    plan::FleetIndex,
};

/// One for each launch, job or reset that is recorded for the host.
pub fn warnings(index: &FleetIndex, id: &str) -> Vec<String> {
    let Some(host) = index.host(id) else { return Vec::new() };
    let mut warnings = Vec::new();
    for key in host.lease.iter().chain(&host.wipe) {
        let whose = if key.is_host_wipe() { "its wipe".into() } else { format!("the lease {key}") };
        let work = index.lease(key).and_then(|lease| work_of(lease));
        let work = work.unwrap_or_else(|| vec!["cannot be read from here, so a job or reset may be under way".into()]);
        warnings.extend(work.into_iter().map(|work| format!("{whose} {work}")));
    }
    warnings.extend(power_off(index, id));
    warnings
}

pub fn power_off(index: &FleetIndex, id: &str) -> Option<String> {
    Some(format!("power_off_free {}", unseen(index.host(id)?.status?.power.reset?)))
}

/// `None` if the lease does not tell.
fn work_of(lease: &Lease) -> Option<Vec<String>> {
    let operation = Operation::of(&lease.status).ok().filter(|_| lease.unreadable.is_none())?.unwrap_or_default();
    let job = match lease.status.latest_job().filter(|job| job.is_active()) {
        Some(job) if job.is_intent() => {
            Some(format!("has begun to launch a {} job, which may switch the host on", job.kind))
        }
        Some(job) => Some(format!(
            "has the {} job {} in AAP, which goes on and may switch the host on; let it end, or cancel it there",
            job.kind, job.id
        )),
        None if operation.jobs.outcome_unknown || !operation.jobs.unconfirmed.is_empty() => {
            Some("has a launch whose outcome is unknown; make sure in AAP that no job runs on the host".into())
        }
        None => None,
    };
    let reset = operation.power.reset.map(unseen);
    Some(job.into_iter().chain(reset).collect())
}

fn unseen(reset: Reset) -> String {
    let age = output::span(reset.at, Timestamp::now());
    format!("recorded the reset {:?} {age} ago, and has not yet seen it take effect", reset.kind)
}
