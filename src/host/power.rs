//! A host's power, as its BMC shows and changes it.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Health, Identity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Display)]
pub enum PowerState {
    On,
    Off,
    /// Powered, but not running. It is neither on nor off, and can only be forced off.
    Paused,
    /// In transition, absent or anything else. Never to be taken for off.
    Unsettled,
}

impl PowerState {
    pub fn is_settled(self) -> bool {
        matches!(self, Self::On | Self::Off)
    }
}

impl From<bool> for PowerState {
    fn from(on: bool) -> Self {
        if on { Self::On } else { Self::Off }
    }
}

/// One fresh read of a system.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub power: PowerState,
    pub identity: Identity,
    /// Whether `GracefulShutdown` may be sent now.
    pub graceful: bool,
    /// The worst that the system shows. `None` is unknown.
    pub health: Option<Health>,
}

/// Named as Redfish names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
pub enum ResetKind {
    On,
    GracefulShutdown,
    ForceOff,
}

impl ResetKind {
    pub fn target(self) -> PowerState {
        if self == Self::On { PowerState::On } else { PowerState::Off }
    }
}
