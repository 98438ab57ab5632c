//! What a decision wants to learn, and when it wants to be made again. Asking changes nothing outside, so any rule may.

use std::time::Duration;

use jiff::Timestamp;

use super::{CheckKey, Probes};

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// All that a decision at the next wake would ask for. Reading without that decision halves the planner's work at rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoutineRead {
    pub key: CheckKey,
    /// The wake after that one.
    pub then: Option<Timestamp>,
}

pub struct Schedule {
    pub probes: Probes,
    /// For anything but the routine read.
    wake: Option<Timestamp>,
    routine_read: Option<(Timestamp, CheckKey)>,
    now: Timestamp,
    bmc_event: bool,
}

impl Schedule {
    pub fn new(now: Timestamp, bmc_event: bool) -> Self {
        Self { probes: Probes::default(), wake: None, routine_read: None, now, bmc_event }
    }

    /// Does nothing for a time that has come.
    pub fn wake_at(&mut self, time: Timestamp) {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
    }

    pub fn next_wake(&self) -> (Option<Timestamp>, Option<RoutineRead>) {
        match self.routine_read.filter(|(time, _)| self.wake.is_none_or(|wake| *time < wake)) {
            Some((time, key)) => (Some(time), Some(RoutineRead { key, then: self.wake })),
            None => (self.wake, None),
        }
    }

    /// As `read_bmc_at`, where nothing else depends on that time having come.
    pub fn read_bmc_routinely(&mut self, key: CheckKey, time: Timestamp) {
        if self.now < time && !self.bmc_event {
            self.routine_read = Some((time, key));
        } else {
            self.read_bmc_at(key, time);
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
