//! What a decision wants to learn, and when it wants to be made again. Asking changes nothing outside, so any rule may.

use std::time::Duration;

use jiff::Timestamp;

use super::{CheckKey, Probes};

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

pub struct Schedule {
    pub probes: Probes,
    pub wake: Option<Timestamp>,
    now: Timestamp,
    bmc_event: bool,
}

impl Schedule {
    pub fn new(now: Timestamp, bmc_event: bool) -> Self {
        Self { probes: Probes::default(), wake: None, now, bmc_event }
    }

    /// Does nothing for a time that has come.
    pub fn wake_at(&mut self, time: Timestamp) {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
    }

    /// An event from the BMC brings the read forward.
    pub fn read_bmc_at(&mut self, key: CheckKey, time: Timestamp) {
        self.wake_at(time);
        if self.now >= time || self.bmc_event {
            self.probes.read_bmc = Some(key);
        }
    }
}
