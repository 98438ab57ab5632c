//! What the daemon has read from a host's BMC.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Gap, Hardware, Health, Identity, Part, PowerMemory, is_default};

/// Serializes to the stored body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostStatus {
    pub host: String,
    /// The host class and shard of the daemon that keeps it. No other deletes it.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: String,
    pub powered_on: Option<bool>,
    pub health: Option<Health>,
    /// What the BMC says is failing.
    pub faults: Vec<String>,
    /// A part is Critical and the BMC gives no rollup, so only a full reading can say that it has recovered.
    #[serde(skip_serializing_if = "is_default")]
    pub has_critical_part: bool,
    /// Why the BMC fails its check.
    pub bmc_fault: Option<String>,
    pub hardware: Option<Hardware>,
    /// The machine that the hardware belongs to.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: Option<Identity>,
    /// The one that the BMC shows now, if it has another serial.
    #[serde(skip_serializing_if = "is_default")]
    pub other_machine: Option<Identity>,
    /// What the next full reading is compared with.
    pub parts: Vec<Part>,
    /// The links that the last full reading could not follow.
    #[serde(skip_serializing_if = "is_default")]
    pub gaps: Vec<Gap>,
    /// Parts that were there before.
    pub missing: Vec<Part>,
    /// It has, or has had, a lease or a wipe. It is not allocated until its parts have been compared after that.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_comparison: bool,
    /// A person has accepted the hardware, and it has not been read since.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: bool,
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
        let has_changed = !self.missing.is_empty() || self.other_machine.is_some();
        self.bmc_fault.is_some() || self.health == Some(Health::Critical) || has_changed
    }

    /// Whether `shown` has another serial than the machine that was read, with no person's word for it.
    pub fn is_of_another(&self, shown: &Identity) -> bool {
        let serials = self.identity.as_ref().and_then(|known| known.serial.as_ref()).zip(shown.serial.as_ref());
        !self.accepted && serials.is_some_and(|(known, shown)| !known.eq_ignore_ascii_case(shown))
    }

    pub fn latest_identity(&self) -> Option<&Identity> {
        self.other_machine.as_ref().or(self.identity.as_ref())
    }

    /// Everything that is wrong, a sentence each.
    pub fn problems(&self) -> Vec<String> {
        let unnamed = self.health.filter(|health| *health > Health::Ok && self.faults.is_empty());
        let unnamed = unnamed.map(|health| format!("The BMC gives its health as {health}"));
        let missing = self.missing.iter().map(|part| format!("{part} is missing"));
        let serial = |identity: &Option<Identity>| identity.as_ref()?.serial.clone();
        let changed = serial(&self.other_machine).zip(serial(&self.identity)).map(|(now, earlier)| {
            format!(
                "Its serial has changed from {earlier} to {now}: correct the address, or accept that with `uncordon`"
            )
        });
        self.bmc_fault.iter().chain(&self.faults).cloned().chain(unnamed).chain(missing).chain(changed).collect()
    }

    /// A person says that the parts which are there now are the right ones. The last reading may be from before their
    /// work, so the next one says which those are.
    pub fn accept_hardware(&mut self) {
        self.accepted |= !self.parts.is_empty() || !self.missing.is_empty();
        self.accepted |= self.other_machine.is_some() || self.has_critical_part;
        self.identity = self.other_machine.take().or(self.identity.take());
        self.awaits_comparison = false;
        self.parts.clear();
        self.gaps.clear();
        self.missing.clear();
    }

    /// A person accepts the changes that are on show. Any that come to light later are faults.
    pub fn accept_seen_changes(&mut self) {
        if self.other_machine.is_some() {
            self.accept_hardware();
        }
        self.missing.clear();
    }

    /// Whether it says nothing of the host, and so need not be stored.
    pub fn is_empty(&self) -> bool {
        let Self { host, owner, changed_at, version, .. } = self;
        let (host, owner) = (host.clone(), owner.clone());
        *self == Self { host, owner, changed_at: *changed_at, version: *version, ..Self::default() }
    }
}
