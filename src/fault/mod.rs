//! How a call to a BMC or AAP can end. The client that made the call classifies its failure, once.

mod reason;

use std::{fmt, sync::Arc, time::Duration};

pub use self::reason::Reason;
use crate::text::sanitize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub reason: Reason,
    /// What is wrong and what to do. Tenants read it: no secret, no BMC address, nothing that changes between tries.
    pub message: String,
    /// The underlying cause, for the log and `check`. It may hold an address, never a secret.
    pub detail: String,
    /// How long the server asked us to stay away.
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), detail: String::new(), retry_after: None }
    }

    pub fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self { detail: sanitize(&detail.to_string()), ..self }
    }

    /// Whether it may pass without anyone acting.
    pub fn is_transient(&self) -> bool {
        self.reason.rules().transient
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => f.write_str(&self.message),
            detail => write!(f, "{} ({detail})", self.message),
        }
    }
}

/// Whether an action may still go out. A client asks at the last moment, after any queueing, login and connecting.
pub type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

/// What became of a launch, a cancel or a reset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Delivery<T = ()> {
    Accepted(T),
    /// It certainly had no effect: the server said no, or was never reached.
    Refused(Fault),
    /// It may have had its effect, or may yet.
    Unknown(Fault),
    /// The permit ran out first.
    Unsent,
}
