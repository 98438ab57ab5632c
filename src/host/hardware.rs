//! What is in a machine.

use serde::{Deserialize, Serialize};

use super::Reading;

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

/// Something that could be taken out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    /// The same in every reading, and enough for a technician to find it.
    pub id: Box<str>,
}

/// One full reading of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inventory {
    pub reading: Reading,
    pub hardware: Hardware,
    pub parts: Vec<Part>,
    /// The kinds that could not be read in full, so that a part which is not listed may still be there.
    pub incomplete: Vec<PartKind>,
    /// What is failing, a part in each.
    pub faults: Vec<String>,
}
