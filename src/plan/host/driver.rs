//! One host's memory around the [`Driver`], which is large and so is kept only while something is under way.

use jiff::Timestamp;

use super::{
    HostInput, Memory, WalkRequest, decide, may_switch_off,
    readings::{Readings, check_identity, failures},
    walks::Walks,
};
use crate::{
    fault::Fault,
    host::{Inventory, Reading},
    plan::{AfterCommit, Backoff, CheckKey, Commit, CommitError, Driver, Observation, Step},
};

#[derive(Clone, Debug)]
pub struct HostDriver {
    memory: Memory,
    driver: Option<Box<Driver>>,
}

#[derive(Clone, Debug)]
pub enum HostObservation {
    Read(CheckKey, Result<Reading, Fault>),
    /// A reading that a lease made for its own ends.
    LeaseRead {
        result: Result<Reading, Fault>,
        is_allocating: bool,
    },
    Walked(WalkRequest, Result<Box<Inventory>, Fault>),
    /// About a read, a reset or an admission that is under way.
    Progress(Observation),
}

pub struct HostStep {
    pub step: Step,
    pub walk: Option<WalkRequest>,
}

fn subject(cx: &HostInput) -> CheckKey {
    let entry = &cx.host.entry;
    CheckKey::of((&entry.address, &entry.serial, &entry.uuid, cx.policy.inventory.is_some()))
}

impl HostDriver {
    /// A restart must not read every BMC at once, so each has its own time for the `first_read`.
    pub fn new(cx: &HostInput, first_read: Timestamp) -> Self {
        let memory = Memory {
            readings: Readings::first_at(first_read),
            walks: Walks::new(cx.now),
            subject: subject(cx),
            user: cx.user(),
            free_since: None,
            was_accepted: cx.stored().accepted,
            is_new: true,
        };
        Self { memory, driver: None }
    }

    /// Whether its last read failed.
    pub fn is_failing(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| failures(&driver.seen).is_some())
    }

    /// Whether a new driver would do as well, for a host that has no status.
    pub fn is_blank(&self) -> bool {
        self.driver.is_none() && !self.memory.readings.has_failed_lately()
    }

    /// Notes what has changed in the input. Call it before each `observe` and `step`.
    pub fn follow(&mut self, cx: &HostInput, first_read: Timestamp) {
        let memory = &mut self.memory;
        if std::mem::replace(&mut memory.subject, subject(cx)) != memory.subject {
            (memory.readings, memory.free_since, memory.is_new) = (Readings::first_at(first_read), None, true);
            memory.walks.start_over(cx.now, false);
            self.driver.iter_mut().for_each(|driver| driver.seen.bmc = None);
        }
        if std::mem::replace(&mut memory.user, cx.user()).is_some_and(|earlier| Some(earlier) != memory.user) {
            memory.readings.first_due = Some(cx.now);
            memory.walks.start_over(cx.now, true);
        }
        if !std::mem::replace(&mut memory.was_accepted, cx.stored().accepted) && memory.was_accepted {
            memory.readings.forgive();
            memory.walks.start_over(cx.now, false);
        }
        memory.free_since = may_switch_off(cx.host, cx.policy).then(|| memory.free_since.unwrap_or(cx.now));
    }

    pub fn observe(&mut self, observation: HostObservation, cx: &HostInput, backoff: &Backoff) {
        match observation {
            HostObservation::Read(key, result) => self.note_reading(key, result, false, cx, backoff),
            // It may have begun before a reset of ours, so under this key it decides nothing about the power.
            HostObservation::LeaseRead { result, is_allocating } => {
                self.note_reading(CheckKey::default(), result, is_allocating, cx, backoff);
            }
            HostObservation::Walked(request, _) if !self.memory.walks.is_current(request) => {}
            HostObservation::Walked(_, Ok(inventory))
                if check_identity(&cx.host.entry, &inventory.reading.identity).is_ok()
                    && !cx.stored().is_of_another(&inventory.reading.identity) =>
            {
                self.memory.walks.note(cx, *inventory);
            }
            HostObservation::Walked(..) => self.memory.walks.note_failure(cx.now),
            HostObservation::Progress(Observation::Recheck) if !self.is_failing() => {}
            HostObservation::Progress(observation) => {
                self.driver.iter_mut().for_each(|driver| driver.observe(observation.clone(), backoff));
            }
        }
    }

    fn note_reading(
        &mut self,
        key: CheckKey,
        result: Result<Reading, Fault>,
        is_allocating: bool,
        cx: &HostInput,
        backoff: &Backoff,
    ) {
        let Memory { readings, walks, .. } = &mut self.memory;
        let result = result.and_then(|reading| check_identity(&cx.host.entry, &reading.identity).map(|()| reading));
        if let Ok(reading) = &result {
            let was_on = readings.powered_on.or(cx.stored().powered_on);
            if readings.note_answer(cx, reading) {
                walks.hurry(cx.now);
            }
            if (was_on, readings.powered_on) == (Some(false), Some(true)) {
                walks.note_power_on(cx);
            }
        }
        let driver = self.driver.get_or_insert_default();
        driver.observe(Observation::Read(key, result), backoff);
        if let Some(failures) = failures(&driver.seen) {
            readings.note_failure(cx, failures.count, is_allocating);
        }
    }

    /// A step with nothing to write lets go of whatever the status now shows.
    pub fn step(&mut self, cx: &HostInput) -> HostStep {
        let (idle, mut walk) = (Driver::default(), None);
        let driver = self.driver.as_deref().unwrap_or(&idle);
        let step = driver.step_with(|seen| decide(cx, &self.memory, seen, &mut walk));
        if step.commit.is_some() || cx.policy.paused {
            return HostStep { step, walk };
        }
        let is_resetting = driver.is_acting() || step.probes.admission.is_some() || cx.stored().power.reset.is_some();
        if !is_resetting && !self.is_failing() {
            self.driver = None;
        }
        self.memory.readings.has_news &= cx.stored().version.is_none();
        (self.memory.walks.unstored, self.memory.is_new) = (None, false);
        HostStep { step, walk }
    }

    pub fn committed(&mut self, commit: Commit, result: Result<(), CommitError>, backoff: &Backoff) -> AfterCommit {
        self.driver.get_or_insert_default().committed(commit, result, backoff)
    }
}
