//! The `Operation` condition: what must survive a crash in mid-step. docs/storage.md gives the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, ConditionType, Request, Status, versioned};
use crate::host::{PowerMemory, is_default};

/// Stored as one flat object. Statuses are compared as text, so a change in the order of fields rewrites every lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    #[serde(flatten)]
    pub claim: ClaimMemory,
    #[serde(flatten)]
    pub jobs: JobMemory,
    #[serde(flatten)]
    pub power: PowerMemory,
    #[serde(flatten)]
    pub requests: RequestMemory,
    #[serde(flatten)]
    pub expiry: ExpiryMemory,
    #[serde(flatten)]
    pub causes: CauseMemory,
}

/// Whose lease it is, and what is known of its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimMemory {
    /// The host class of the daemon that manages the lease. Empty once it has stood down.
    #[serde(rename = "owner", skip_serializing_if = "is_default")]
    pub owner_class: String,
    /// The lease that this was written for. A copy that is restored from a backup has another uid.
    #[serde(rename = "uid", skip_serializing_if = "is_default")]
    pub lease_uid: String,
    /// We have known the lease since before it had a finalizer, and it has had no job yet.
    #[serde(rename = "fresh", skip_serializing_if = "is_default")]
    pub known_from_birth: bool,
    /// The host that the status and the power fields are about.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// A digest of the host list entry that last passed preflight.
    #[serde(rename = "entry", skip_serializing_if = "is_default")]
    pub checked_entry: String,
    /// The config version of the latest job that we launched or took over.
    #[serde(rename = "vouched", skip_serializing_if = "is_default")]
    pub accepted_version: String,
    /// We chose the lease's host ourselves.
    #[serde(rename = "allocated", skip_serializing_if = "is_default")]
    pub self_allocated: bool,
    /// When the BMC last answered, it showed a machine that is not this lease's.
    #[serde(skip_serializing_if = "is_default")]
    pub wrong_machine: bool,
    /// The lease has been seen without a `hostType`.
    #[serde(skip_serializing_if = "is_default")]
    pub untyped: bool,
    /// The shard that writes the status while the lease waits for a host.
    #[serde(skip_serializing_if = "is_default")]
    pub shard: String,
    /// That shard lists no host that would suit, so any that does has more to tell.
    #[serde(skip_serializing_if = "is_default")]
    pub unsuited: bool,
    /// The size of the lease's group when we chose its host.
    #[serde(skip_serializing_if = "is_default")]
    pub group_size: Option<usize>,
    /// A digest of the `status.hardware.nics` that we wrote.
    #[serde(skip_serializing_if = "is_default")]
    pub nics: String,
}

/// What the job history does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobMemory {
    /// The latest intent. It stays after an intent that came to nothing, as proof that there was one.
    #[serde(skip_serializing_if = "is_default")]
    pub launch: Option<Launch>,
    /// Launches whose outcome was once unknown, and which may yet produce a second job.
    #[serde(rename = "doubtful", skip_serializing_if = "is_default")]
    pub unconfirmed: Vec<Launch>,
    #[serde(skip_serializing_if = "is_default")]
    pub cancel: Option<Cancel>,
    /// Jobs of the latest job's type and config version since the last fresh start.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// When the latest job failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_at: Option<Timestamp>,
    /// We cannot learn how the latest job ended.
    #[serde(rename = "lost", skip_serializing_if = "is_default")]
    pub outcome_unknown: bool,
    /// When the provision jobs of the last hour were launched.
    #[serde(skip_serializing_if = "is_default")]
    pub provisions: Vec<Timestamp>,
    /// The same for wipes.
    #[serde(skip_serializing_if = "is_default")]
    pub wipes: Vec<Timestamp>,
    /// The host has another lease's data, which no job of this lease has overwritten yet.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign_data: bool,
}

/// What people have asked for. An older daemon takes a new kind of request here for damage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestMemory {
    /// Recorded, and to take effect once its annotation is gone.
    #[serde(rename = "request", skip_serializing_if = "is_default")]
    pub received: Option<Request>,
    /// A request that is waiting for its job.
    #[serde(rename = "order", skip_serializing_if = "is_default")]
    pub pending_job: Option<PendingJob>,
    #[serde(rename = "approved", skip_serializing_if = "is_default")]
    pub guard_waived: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub abandoned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ignored: Option<IgnoredRequest>,
}

/// When the lease ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExpiryMemory {
    /// The last good deadline.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// The lease was new under `expiry.default` or `expiry.max`, and has yet to get its deadline.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline_owed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub refused_deadline: Option<RefusedDeadline>,
    /// A digest of the annotation, while it is ignored.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored_deadline: String,
    /// The deadline that has had its warning.
    #[serde(skip_serializing_if = "is_default")]
    pub warned_of: Option<Timestamp>,
    /// The deadline has passed, by a clock that we trusted.
    #[serde(skip_serializing_if = "is_default")]
    pub expired: bool,
    /// The daemon's `expiry.delete_after`, for readers of the status: their own configuration may differ.
    #[serde(skip_serializing_if = "is_default")]
    pub grace_seconds: Option<u64>,
    /// When the grace period began.
    #[serde(skip_serializing_if = "is_default")]
    pub off_since: Option<Timestamp>,
    /// Expiry switched the host off, and it has not been switched on again.
    #[serde(skip_serializing_if = "is_default")]
    pub switched_off: bool,
    /// The grace period is over, so the lease's deletion is ours.
    #[serde(skip_serializing_if = "is_default")]
    pub grace_over: bool,
}

/// A deadline that lay beyond `expiry.max` when we first read it. Time alone does not make it good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedDeadline {
    pub deadline: Timestamp,
    pub read_at: Timestamp,
}

/// Why the latest job and the present power change were begun, where the lease alone does not tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CauseMemory {
    #[serde(rename = "jobCause", skip_serializing_if = "is_default")]
    pub job: Option<Cause>,
    #[serde(rename = "powerCause", skip_serializing_if = "is_default")]
    pub power: Option<Cause>,
}

impl RequestMemory {
    pub fn pending(&self) -> Option<Request> {
        self.pending_job.as_ref().map(|pending| pending.request)
    }

    /// Whether a person has said what to do with a host whose past is unclear.
    pub fn is_decided(&self) -> bool {
        matches!(self.pending(), Some(Request::Adopt | Request::Reprovision))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    /// Sent as `hostleased_launch_token`. A repeat of the same intent keeps it.
    pub token: String,
    /// Tells this send from a repeat.
    pub send: u64,
    pub template: u64,
    pub floor: u64,
    pub config_version: String,
    pub at: Timestamp,
    /// It is known to have made no job so far.
    #[serde(rename = "void", default, skip_serializing_if = "is_default")]
    pub no_effect: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cancel {
    pub job: u64,
    pub cause: CancelCause,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum CancelCause {
    Timeout,
    Deletion,
    #[serde(rename = "twin")]
    #[strum(serialize = "Twin")]
    Duplicate,
    VariablesIgnored,
}

/// `retry`, `reprovision` or `adopt`. It lapses if the spec changes first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingJob {
    pub request: Request,
    pub config_version: String,
}

/// The latest request, if it did not apply.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IgnoredRequest {
    pub message: String,
    pub at: Timestamp,
}

pub type UnreadableOperation = versioned::Unreadable;

impl Operation {
    /// `None` if the status has no such condition.
    pub fn of(status: &Status) -> Result<Option<Self>, UnreadableOperation> {
        status.condition(ConditionType::Operation).map(|condition| Self::parse(&condition.message)).transpose()
    }

    pub fn parse(text: &str) -> Result<Self, UnreadableOperation> {
        versioned::decode(text)
    }

    pub fn to_json(&self) -> String {
        versioned::encode(self)
    }
}
