//! What is in a machine.

mod comparison;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::comparison::Comparison;
use super::{Reading, is_default};

/// `None` is unknown. It is stored, and `hosts -o json` prints it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    pub manufacturer: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub sockets: Option<u32>,
    pub cores: Option<u32>,
    pub threads: Option<u32>,
    pub cpu_model: Option<String>,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u32>,
    pub disks: Option<Vec<Disk>>,
    /// In lower case, with colons.
    pub macs: Option<Vec<String>>,
    pub gpus: Option<u32>,
    pub gpu_model: Option<String>,
    pub bios: Option<String>,
    pub bmc_firmware: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub bytes: Option<u64>,
    pub serial: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    #[strum(serialize = "DIMM")]
    Dimm,
    Disk,
    #[strum(serialize = "GPU")]
    Gpu,
    #[strum(serialize = "NIC")]
    Nic,
}

impl PartKind {
    pub const ALL: [Self; 4] = [Self::Dimm, Self::Disk, Self::Gpu, Self::Nic];
}

/// Something that could be taken out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    /// The same in every reading, and enough for a technician to find it.
    pub id: Box<str>,
}

impl fmt::Display for Part {
    /// Its kind and its id, unless the id says the kind.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.to_string();
        let says_kind = self.id.to_lowercase().contains(&kind.to_lowercase());
        if says_kind { f.write_str(&self.id) } else { write!(f, "{kind} {}", self.id) }
    }
}

/// A link that could not be read, and may lead to parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub kind: PartKind,
    /// A path on the BMC. Empty for a link that is no such path.
    pub link: Box<str>,
    /// Whether more than one part may be behind it.
    #[serde(default)]
    pub is_list: bool,
    /// It is in a place that is looked at only when the others have no parts of its kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_fallback: bool,
    /// The ids of the parts that were last seen just before the link failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hides: Vec<Box<str>>,
}

impl Gap {
    /// Stands for all the fallbacks of a reading that did not need them. None of its parts came from there.
    pub fn unneeded_fallback(kind: PartKind) -> Self {
        Self { kind, link: "*".into(), is_list: false, is_fallback: true, hides: Vec::new() }
    }
}

/// One full reading of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inventory {
    pub reading: Reading,
    pub hardware: Hardware,
    pub parts: Vec<Part>,
    /// The kinds that this reading cannot vouch for at all, as when the host was starting.
    pub incomplete: Vec<PartKind>,
    pub gaps: Vec<Gap>,
    /// What is failing, a part in each.
    pub faults: Vec<String>,
    /// A part is Critical, and the system has no rollup that would take that in.
    pub has_critical_part: bool,
}
