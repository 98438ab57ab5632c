//! Whether a BMC's event stream can stand in for polls.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub struct StreamHealth {
    open_since: Option<Instant>,
    /// An event has come since a read last showed a power change.
    has_spoken: bool,
    /// A read showed a power change that the stream has not announced.
    has_missed_a_change: bool,
    /// Someone has been told that it is healthy.
    is_relied_on: bool,
}

impl StreamHealth {
    pub fn opened(&mut self) {
        self.open_since = Some(Instant::now());
    }

    /// Returns whether anyone was relying on it.
    pub fn closed(&mut self) -> bool {
        self.open_since = None;
        std::mem::take(&mut self.is_relied_on)
    }

    pub fn is_open(&self) -> bool {
        self.open_since.is_some()
    }

    pub fn heard_event(&mut self) {
        (self.has_spoken, self.has_missed_a_change) = (true, false);
    }

    pub fn read_a_change(&mut self) {
        self.has_missed_a_change |= !std::mem::take(&mut self.has_spoken) && self.open_since.is_some();
    }

    /// Whether it has been open for all of `trial`, and has missed nothing.
    pub fn rely_on(&mut self, trial: Duration) -> bool {
        let is_healthy = !self.has_missed_a_change && self.open_since.is_some_and(|since| since.elapsed() >= trial);
        self.is_relied_on |= is_healthy;
        is_healthy
    }
}
