//! What a change to a lease does to its host.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::when,
    config::ExpiryPolicy,
    fault::Reason,
    lease::{JobState, JobType, LOCKED_ANNOTATION, Lease},
    text::sanitize,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Image,
    /// It would be imaged, but for its lock.
    Locked,
    /// It names another host than the one that has its data.
    HostChanged,
    PowerOn,
    PowerOff,
    /// Switched off, because its deadline has passed.
    Expire,
    Restart,
}

impl Effect {
    /// None means that the host is left alone. Both leases have the stored status.
    pub fn of(before: &Lease, after: &Lease, policy: &ExpiryPolicy, now: Timestamp) -> Vec<Self> {
        if after.is_deleted() || after.spec.host_id.is_empty() {
            return Vec::new();
        }
        if before.spec.host_id != after.spec.host_id && before.status.latest_job().is_some() {
            let is_put_back = before.status.headline().reason == Some(Reason::HostChanged);
            if !is_put_back {
                return vec![Self::HostChanged];
            }
        }
        let installed =
            before.status.jobs.iter().any(|job| (job.kind, job.state) == (JobType::Provision, JobState::Succeeded));
        let disks = if after.is_locked() && installed { Self::Locked } else { Self::Image };
        is_job_due(before, after).then_some(disks).into_iter().chain(power(before, after, policy, now)).collect()
    }

    /// What follows "would" or "will".
    pub fn describe(effects: &[Self], lease: &Lease) -> String {
        let host = sanitize(&lease.spec.host_id);
        let again = if lease.status.latest_job().is_some() { " again" } else { "" };
        let phrases = effects.iter().map(|effect| match effect {
            Self::Image => format!("be imaged{again} (overwriting the system on {host})"),
            Self::Locked => format!("wait, locked (to be imaged again it needs {LOCKED_ANNOTATION}: \"false\")"),
            Self::HostChanged => "stall (its host cannot be changed once a job has run on it)".into(),
            Self::PowerOn => "be powered on".into(),
            Self::PowerOff => "be powered off".into(),
            Self::Expire => {
                "expire and be powered off (its deadline has passed), and be wiped after any grace period".into()
            }
            Self::Restart => "be powered off and on again".into(),
        });
        if effects.is_empty() { "be left alone".into() } else { phrases.collect::<Vec<_>>().join(" and ") }
    }
}

/// It also counts an earlier change that is still waiting, since this one may be what lets it go ahead.
fn is_job_due(before: &Lease, after: &Lease) -> bool {
    let version = &after.spec.config_version;
    let (changed, reason) = (before.spec.config_version != *version, before.status.headline().reason);
    match before.status.latest_job() {
        _ if !after.spec.has_template() || after.request() == Some("adopt") => false,
        _ if after.request() == Some("reprovision") => true,
        _ if reason == Some(Reason::NeedsDecision) => false,
        _ if reason == Some(Reason::Locked) && !changed => true,
        Some(job) if !job.config_version.is_empty() => job.config_version != *version,
        _ => changed,
    }
}

fn power(before: &Lease, after: &Lease, policy: &ExpiryPolicy, now: Timestamp) -> Option<Effect> {
    let is_over = |lease: &Lease| when::deadline(lease, policy, now).is_some_and(|deadline| deadline <= now);
    if is_over(after) {
        return (!is_over(before)).then_some(Effect::Expire);
    }
    let so_far = if is_over(before) { Some(false) } else { before.spec.powered_on.or(before.status.powered_on) };
    let restarts = after.request() == Some("restart")
        || after.spec.restart_trigger.is_some_and(|trigger| trigger != before.spec.restart_trigger.unwrap_or(0));
    match after.spec.powered_on {
        Some(on) if so_far != Some(on) => Some(if on { Effect::PowerOn } else { Effect::PowerOff }),
        wanted => (restarts && wanted.or(so_far) != Some(false)).then_some(Effect::Restart),
    }
}
