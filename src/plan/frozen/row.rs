//! A row of the lifecycle: the phase, flags, reason and message that a status shows.

use crate::{fault::Reason, lease::Phase};

/// `Stalled` implies `Degraded`, and `Progressing` excludes both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flags {
    None,
    Progressing,
    Degraded,
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub phase: Phase,
    pub flags: Flags,
    pub reason: Reason,
    pub message: String,
}

impl Row {
    pub fn ready() -> Self {
        Self { phase: Phase::Ready, flags: Flags::None, reason: Reason::Ready, message: "The host is ready.".into() }
    }

    pub fn preflight() -> Self {
        Self::working(Reason::Preflight, "Checking the host before any work on it.")
    }

    pub fn working(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Progressing, flags: Flags::Progressing, reason, message: message.into() }
    }

    /// Something is wrong, and we keep trying.
    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Failed, flags: Flags::Degraded, reason, message: message.into() }
    }

    /// Nothing will improve until a person acts.
    pub fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self { flags: Flags::Stalled, ..Self::failed(reason, message) }
    }

    pub fn in_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }
}
