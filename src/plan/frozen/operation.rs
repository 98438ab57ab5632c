//! The `Operation` condition: what must survive a crash in mid-step. docs/storage.md gives the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{host::*, lease::*};

const FORMAT: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Operation {
    /// The host class of the daemon that manages the lease. Empty once it has stood down.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: String,
    /// The lease that this was written for. A copy that is restored from a backup has another uid.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    /// We have known the lease since before it had a finalizer, and it has had no job yet.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// The host that the status and the power fields are about.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// A digest of the host list entry that last passed preflight.
    #[serde(skip_serializing_if = "is_default")]
    pub entry: String,
    /// The config version of the latest job that we launched or took over.
    #[serde(skip_serializing_if = "is_default")]
    pub vouched: String,
    /// We chose the lease's host ourselves.
    #[serde(skip_serializing_if = "is_default")]
    pub allocated: bool,
    /// When the BMC last answered, it showed a machine that is not this lease's.
    #[serde(skip_serializing_if = "is_default")]
    pub wrong_machine: bool,
    /// The lease has been seen without a `hostType`.
    #[serde(skip_serializing_if = "is_default")]
    pub untyped: bool,

    /// The latest intent. It stays after an intent that came to nothing, as proof that there was one.
    #[serde(skip_serializing_if = "is_default")]
    pub launch: Option<Launch>,
    /// Launches whose outcome was once unknown, and which may yet produce a second job.
    #[serde(skip_serializing_if = "is_default")]
    pub doubtful: Vec<Launch>,
    #[serde(skip_serializing_if = "is_default")]
    pub cancel: Option<Cancel>,
    /// Jobs of the latest job's type and config version since the last fresh start.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// When the latest job failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_at: Option<Timestamp>,
    /// We cannot learn how the latest job ended.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
    /// When the provision jobs of the last hour were launched.
    #[serde(skip_serializing_if = "is_default")]
    pub provisions: Vec<Timestamp>,
    /// The same for wipes.
    #[serde(skip_serializing_if = "is_default")]
    pub wipes: Vec<Timestamp>,
    /// The host has another lease's data, which no job of this lease has overwritten yet.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign_data: bool,

    /// The reset that has not yet been seen to land.
    #[serde(skip_serializing_if = "is_default")]
    pub reset: Option<Reset>,
    /// Resets in a row that did not land in time.
    #[serde(skip_serializing_if = "is_default")]
    pub timeouts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Option<Restart>,
    /// When the power state drifted in the hour before the latest drift.
    #[serde(skip_serializing_if = "is_default")]
    pub drifts: Vec<Timestamp>,
    /// Drift is left alone until then.
    #[serde(skip_serializing_if = "is_default")]
    pub flapping_until: Option<Timestamp>,
    /// The last `restartTrigger` that we dealt with, in case the status loses its copy.
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: Option<i64>,

    /// Recorded, and to take effect once its annotation is gone.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Request>,
    /// A request that is waiting for its job.
    #[serde(skip_serializing_if = "is_default")]
    pub order: Option<PendingJob>,
    #[serde(skip_serializing_if = "is_default")]
    pub approved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub abandoned: bool,

    #[serde(skip_serializing_if = "is_default")]
    pub ignored: Option<IgnoredRequest>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    operation: T,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableOperation {
    #[error("has format {0}, which a later release wrote")]
    Newer(u32),
    #[error("is damaged")]
    Damaged,
}

impl Operation {
    /// `None` if the status has no such condition.
    pub fn of(status: &Status) -> Result<Option<Self>, UnreadableOperation> {
        status.condition(ConditionType::Operation).map(|condition| Self::parse(&condition.message)).transpose()
    }

    pub fn parse(text: &str) -> Result<Self, UnreadableOperation> {
        #[derive(Deserialize)]
        struct Format {
            v: u32,
        }
        match serde_json::from_str::<Format>(text).map(|format| format.v) {
            Ok(FORMAT) => serde_json::from_str(text).map_err(|_| UnreadableOperation::Damaged),
            Ok(format) if format > FORMAT => Err(UnreadableOperation::Newer(format)),
            _ => Err(UnreadableOperation::Damaged),
        }
    }

    /// Makes it the lease `uid`'s. What was asked of the original, or begun for it, does not carry over to a copy.
    pub fn bind(&mut self, uid: &str) {
        if !self.uid.is_empty() && self.uid != uid {
            (self.request, self.order, self.reset, self.restart) = (None, None, None, None);
            (self.fresh, self.approved, self.abandoned) = (false, false, false);
        }
        uid.clone_into(&mut self.uid);
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(&Versioned { v: FORMAT, operation: self }).expect("plain data with string keys")
    }
}
