//! A lease's status: phase, conditions and job history.

use std::collections::BTreeMap;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumIter, IntoStaticStr};

use crate::fault::Reason;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Status {
    pub phase: Option<Phase>,
    pub conditions: Vec<Condition>,
    pub jobs: Vec<Job>,
    pub desired_config_version: String,
    pub powered_on: Option<bool>,
    pub restart_trigger: Option<i64>,
    /// Other controllers' fields. We pass them to the playbooks and never write them.
    pub foreign: Map<String, Value>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    IntoStaticStr
)]
pub enum Phase {
    Allocating,
    Progressing,
    Ready,
    Failed,
    Deleting,
}

/// The conditions that we own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub enum ConditionType {
    Ready,
    Progressing,
    Degraded,
    Stalled,
    Available,
    Paused,
    PreflightPassed,
    ProvisionTemplateComplete,
    DeprovisionTemplateComplete,
    PowerSynced,
    Allocated,
    Access,
    HostHealthy,
    Expiring,
    Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

/// Times stay text, so that another controller's condition is written back exactly as it was.
///
/// A fleet has a great many conditions, so their short texts are kept inline.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: CompactString,
    pub status: Truth,
    #[serde(default)]
    pub reason: CompactString,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub last_transition_time: CompactString,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Not a `Map`, which is three times the size when empty.
    #[serde(flatten)]
    pub foreign: BTreeMap<String, Value>,
}

/// An entry of the job history. An empty `id` makes it an intent: a launch that may or may not have happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(rename = "jobID")]
    pub id: String,
    #[serde(rename = "type")]
    pub kind: JobType,
    pub state: JobState,
    pub timestamp: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub config_version: String,
    /// On a job of ours: how it ended, if badly, and its link.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(flatten)]
    pub foreign: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JobType {
    Provision,
    Deprovision,
    Attach,
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
pub enum JobState {
    Pending,
    Waiting,
    Running,
    Succeeded,
    Failed,
    Canceled,
    Unknown,
}

impl Job {
    /// `Unknown` counts as active: OSAC writes it for a job that AAP calls `new`.
    pub fn is_active(&self) -> bool {
        !matches!(self.state, JobState::Succeeded | JobState::Failed | JobState::Canceled)
    }

    pub fn is_intent(&self) -> bool {
        self.id.is_empty() && self.is_active()
    }

    /// The id in AAP. Intents and adopted jobs have none.
    pub fn number(&self) -> Option<u64> {
        self.id.parse().ok()
    }

    pub fn launched_at(&self) -> Option<Timestamp> {
        self.timestamp.parse().ok()
    }

    pub fn touches_host(&self) -> bool {
        matches!(self.kind, JobType::Provision | JobType::Deprovision)
    }
}

/// A status in one line: what an operator reads first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headline<'a> {
    pub phase: Option<Phase>,
    /// `None` until we have written the status.
    pub reason: Option<Reason>,
    pub message: &'a str,
    pub degraded: bool,
    pub stalled: bool,
}

impl Status {
    pub fn condition(&self, wanted: ConditionType) -> Option<&Condition> {
        let name: &str = wanted.into();
        self.conditions.iter().find(|condition| condition.name == name)
    }

    pub fn is_true(&self, wanted: ConditionType) -> bool {
        self.condition(wanted).is_some_and(|condition| condition.status == Truth::True)
    }

    /// True, and evaluated for this generation of the spec.
    pub fn holds(&self, wanted: ConditionType, generation: i64) -> bool {
        self.condition(wanted).is_some_and(|c| c.status == Truth::True && c.observed_generation == Some(generation))
    }

    /// The latest provision or deprovision job.
    pub fn latest_job(&self) -> Option<&Job> {
        self.jobs.iter().rfind(|job| job.touches_host())
    }

    /// Whether this, as a store returned it, holds all that `written` records. A CRD silently prunes what it does not know.
    pub fn keeps_record_of(&self, written: &Self) -> bool {
        let record = |status: &Self| {
            let job = status.latest_job().map(|job| (job.id.clone(), job.kind, job.state, job.config_version.clone()));
            (job, status.condition(ConditionType::Operation).map(|condition| condition.message.clone()))
        };
        record(self) == record(written)
    }

    pub fn headline(&self) -> Headline<'_> {
        let flagged = [ConditionType::Paused, ConditionType::Degraded].into_iter().find(|name| self.is_true(*name));
        let source = self.condition(flagged.unwrap_or(ConditionType::Ready));
        Headline {
            phase: self.phase,
            reason: source.and_then(|condition| condition.reason.parse().ok()),
            message: source.map_or("", |condition| &condition.message),
            degraded: self.is_true(ConditionType::Degraded),
            stalled: self.is_true(ConditionType::Stalled),
        }
    }
}
