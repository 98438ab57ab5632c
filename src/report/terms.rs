//! What bears on a lease beside its state: its grace period, its group, and its host's health.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    lease::{ConditionType, GROUP_SIZE_ANNOTATION, Lease, Operation, Truth},
    text::{sanitize, spoken},
};

/// All of it is safe to print. The JSON is part of the interface.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// The earliest that the daemon deletes the lease, once its grace period has begun.
    pub deletes_at: Option<Timestamp>,
    pub group_size: Option<usize>,
    pub host_healthy: Option<bool>,
    /// What follows the deadline.
    #[serde(skip)]
    pub grace: String,
    /// Why the deadline's annotation is ignored.
    #[serde(skip)]
    pub deadline_problem: Option<String>,
    /// With the failing parts.
    #[serde(skip)]
    pub health: Option<String>,
}

impl Terms {
    /// The grace period is the one that the daemon wrote down. A reader's own configuration may have another.
    pub fn of(lease: &Lease, now: Timestamp) -> Self {
        let memory = Operation::of(&lease.status).ok().flatten().unwrap_or_default().expiry;
        let grace = memory.grace_seconds.map(Duration::from_secs);
        let wiped = if lease.has_finalizer() || !memory.expired { " and wiped" } else { "" };
        let began = memory.off_since.filter(|_| memory.expired && !lease.is_deleted());
        let deletes_at = began.zip(grace).and_then(|(began, grace)| began.checked_add(grace).ok());
        let health = lease.status.condition(ConditionType::HostHealthy).filter(|it| it.status != Truth::Unknown);
        let refusal = lease.status.condition(ConditionType::Expiring).filter(|it| it.status == Truth::Unknown);
        Self {
            deletes_at,
            group_size: lease.meta.annotations.get(GROUP_SIZE_ANNOTATION).and_then(|size| size.trim().parse().ok()),
            host_healthy: health.map(|health| health.status == Truth::True),
            grace: match (grace, deletes_at) {
                _ if memory.deadline.is_none() => "not known until a daemon has read the deadline".into(),
                (None, _) => "none is set, so an expired lease is powered off and keeps its disks".into(),
                (Some(grace), None) => {
                    format!("once it has expired and been off for {}, it is deleted{wiped}", spoken(grace))
                }
                (Some(grace), Some(at)) if at <= now => {
                    format!("{}, which ended at {at:.0}, so it may be deleted{wiped} at any moment", spoken(grace))
                }
                (Some(grace), Some(at)) => format!("{}, so it is deleted{wiped} from {at:.0}", spoken(grace)),
            },
            deadline_problem: refusal.map(|refusal| sanitize(&refusal.message)),
            health: health.map(|health| match health.message.as_str() {
                "" => sanitize(&health.reason),
                parts => sanitize(&format!("{}: {parts}", health.reason)),
            }),
        }
    }
}
