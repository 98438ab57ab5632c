//! What the daemon has read from a host's BMC.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Hardware, Health, Part, PowerMemory, is_default};

/// Serializes to the stored body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostStatus {
    pub host: String,
    pub powered_on: Option<bool>,
    pub health: Option<Health>,
    /// What the BMC says is failing.
    pub faults: Vec<String>,
    /// Why the BMC fails its check.
    pub bmc_fault: Option<String>,
    pub hardware: Option<Hardware>,
    pub parts: Vec<Part>,
    /// Parts that were there before.
    pub missing: Vec<Part>,
    pub changed_at: Option<Timestamp>,
    /// For `power_off_free`. A lease leaves the host alone while a reset is recorded here.
    #[serde(skip_serializing_if = "is_default")]
    pub power: PowerMemory,
    /// `None` until it is stored.
    #[serde(skip)]
    pub version: Option<u64>,
}

impl HostStatus {
    pub fn is_faulty(&self) -> bool {
        self.bmc_fault.is_some() || self.health == Some(Health::Critical) || !self.missing.is_empty()
    }

    /// Everything that is wrong, a sentence each.
    pub fn problems(&self) -> Vec<String> {
        let missing = self.missing.iter().map(|part| format!("{} {} is missing", part.kind, part.id));
        self.bmc_fault.iter().chain(&self.faults).cloned().chain(missing).collect()
    }

    /// A person says that the parts which are there now are the right ones.
    pub fn accept_hardware(&mut self) {
        self.missing.clear();
    }
}
