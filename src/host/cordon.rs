//! An operator's withdrawal of a host.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Serializes to the stored body. One that cannot be read counts as maintenance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cordon {
    pub host: String,
    /// Nothing is launched or reset, even for the lease that holds the host.
    pub maintenance: bool,
    /// For operators. It never appears in a lease.
    pub note: String,
    pub by: Option<String>,
    pub at: Option<Timestamp>,
    /// These two say which machine it is, should the host get a new id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// `None` until it is stored.
    #[serde(skip)]
    pub version: Option<u64>,
}

/// All that a lease may know of a cordon, the stronger last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Withdrawal {
    Cordoned,
    Maintenance,
}

impl Cordon {
    pub fn withdrawal(&self) -> Withdrawal {
        if self.maintenance { Withdrawal::Maintenance } else { Withdrawal::Cordoned }
    }
}
