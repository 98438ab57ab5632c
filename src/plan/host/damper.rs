//! Holds a value that flaps at its worst, so that neither the store nor the allocator follows each swing.

use std::time::Duration;

use jiff::Timestamp;

use crate::plan::schedule::later;

const RISES_TOLERATED: u8 = 5;

/// Greater is worse.
#[derive(Clone, Copy, Debug, Default)]
pub struct Damper<T> {
    value: T,
    shown: T,
    /// Turns for the worse, each within the calm time of the one before.
    rises: u8,
    risen_at: Timestamp,
}

impl<T: Copy + Ord> Damper<T> {
    pub fn value(&self) -> T {
        self.value
    }

    pub fn is_calm(&self) -> bool {
        self.rises == 0
    }

    pub fn note(&mut self, shown: T, now: Timestamp, calm_time: Duration) {
        if now >= later(self.risen_at, calm_time) {
            self.rises = 0;
        }
        if shown > self.shown {
            (self.rises, self.risen_at) = (self.rises.saturating_add(1), now);
        }
        self.shown = shown;
        self.value = if self.rises > RISES_TOLERATED { self.value.max(shown) } else { shown };
    }

    /// Believes the latest reading again.
    pub fn release(&mut self) {
        (self.value, self.rises) = (self.shown, 0);
    }
}
