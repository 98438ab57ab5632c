//! How a decision ends: what the status is to say, and the writes and the action that go with it.

use std::{
    convert::Infallible,
    ops::ControlFlow::{self, Break},
};

use crate::{
    fault::Reason,
    lease::Phase,
    plan::decision::{Action, Write},
};

/// Go on with a value, or end the decision.
pub type Flow<T = ()> = ControlFlow<Outcome, T>;

/// The result of a step that always ends the decision.
pub type End = Flow<Infallible>;

pub struct Outcome {
    pub update: StatusUpdate,
    /// To follow the status.
    pub writes: Vec<Write>,
    pub action: Option<Action>,
}

pub enum StatusUpdate {
    Report(State),
    /// A lease that was `Ready` stays so on its earlier evidence, while this is wrong.
    StillReady(State),
    /// An observation is on its way. Keep what the status says if it may still be true, else report this.
    Pending(State),
    Paused,
    /// Another controller takes over.
    StandDown,
    SaveMemoryOnly,
    NoWrite,
}

impl From<StatusUpdate> for Outcome {
    fn from(update: StatusUpdate) -> Self {
        Self { update, writes: Vec::new(), action: None }
    }
}

impl Outcome {
    pub fn acting(state: State, action: Option<Action>) -> Self {
        Self { action, ..StatusUpdate::Report(state).into() }
    }

    pub fn then(mut self, writes: impl IntoIterator<Item = Write>) -> Self {
        self.writes.extend(writes);
        self
    }
}

pub fn end<T>(update: StatusUpdate) -> Flow<T> {
    Break(update.into())
}

pub fn report<T>(state: State) -> Flow<T> {
    end(StatusUpdate::Report(state))
}

/// Which of the conditions of these names are true. `Stalled` implies `Degraded`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    None,
    Progressing,
    Degraded,
    Stalled,
}

/// A row of the tables in docs/lifecycle.md.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub severity: Severity,
    pub reason: Reason,
    pub message: String,
}

impl State {
    pub fn ready() -> Self {
        Self { phase: Phase::Ready, severity: Severity::None, ..Self::working(Reason::Ready, "The host is ready.") }
    }

    pub fn preflight() -> Self {
        Self::working(Reason::Preflight, "Checking the host before any work on it.")
    }

    pub fn working(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Progressing, severity: Severity::Progressing, reason, message: message.into() }
    }

    /// Something is wrong, and we keep trying.
    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Failed, severity: Severity::Degraded, reason, message: message.into() }
    }

    /// Nothing will improve until a person acts.
    pub fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self { severity: Severity::Stalled, ..Self::failed(reason, message) }
    }

    pub fn in_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }
}
