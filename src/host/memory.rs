//! What must survive a crash in the middle of a power change. It is stored, so its fields keep their names and order.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ResetKind;

/// Keeps what is stored short.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PowerMemory {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reset {
    #[serde(rename = "type")]
    pub kind: ResetKind,
    /// Tells this send from a repeat.
    pub send: u64,
    pub at: Timestamp,
    /// When the first of a run of refused sends was made; otherwise `at`.
    pub since: Timestamp,
    /// This is the one repeat that a crash allows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Restart {
    pub step: RestartStep,
    /// The `restartTrigger` to echo at the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trigger: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestartStep {
    Asked,
    Stopping,
    Starting,
}
