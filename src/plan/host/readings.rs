//! A host's power and health, and whether its BMC answers.

use jiff::Timestamp;

use super::{HostInput, damper::Damper};
use crate::{
    config::Host,
    fault::{Fault, Reason},
    host::{Health, HostStatus, Identity, PowerState, Reading},
    plan::{
        CheckKey,
        observations::{FailureStreak, Observations},
        schedule::{Schedule, later},
    },
};

/// Failed reads in a row that make a fault, unless a lease is waiting for the verdict.
const FAILURES_OF_A_FAULT: u32 = 2;

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// When the BMC is to be read for the first time, or for the first time since a lease.
    pub first_due: Option<Timestamp>,
    pub last_at: Timestamp,
    pub powered_on: Option<bool>,
    health: Damper<Option<Health>>,
    /// What the last reading showed, if the status is of another machine.
    other_machine: Option<Box<Identity>>,
    is_failing: Damper<bool>,
    /// Up to 255.
    answers: u8,
    /// There has been a reading since the status was last found to be right.
    pub has_news: bool,
}

pub fn check_identity(entry: &Host, shown: &Identity) -> Result<(), Fault> {
    let message = "The BMC shows a different machine from the one that the host list gives. Check the cabling and the \
                   address or, after a repair, put the new serial in the host list or run `hostleased check --pin HOST`.";
    let matches = shown.matches_configured(entry.serial.as_deref(), entry.uuid.as_deref());
    matches.then_some(()).ok_or_else(|| Fault::new(Reason::IdentityMismatch, message))
}

/// A reset makes earlier readings worthless.
pub fn reading_key(seen: &Observations) -> CheckKey {
    CheckKey::of(seen.reset.as_ref().map(|reset| reset.id))
}

pub fn failures(seen: &Observations) -> Option<&FailureStreak> {
    seen.bmc.as_ref()?.result.as_ref().err()
}

impl Readings {
    pub fn first_at(time: Timestamp) -> Self {
        Self { first_due: Some(time), ..Self::default() }
    }

    /// Returns whether there is a change of health to find the part for.
    pub fn note_answer(&mut self, cx: &HostInput, reading: &Reading) -> bool {
        let stored = cx.stored();
        let earlier = if self.answers == 0 && !stored.has_critical_part { stored.health } else { self.health.value() };
        self.health.note(reading.health, cx.now, cx.calm_time());
        if reading.power.is_settled() {
            self.powered_on = Some(reading.power == PowerState::On);
        }
        let shown = Some(&reading.identity).filter(|shown| shown.serial.is_some()).or(stored.other_machine.as_ref());
        self.other_machine =
            shown.filter(|shown| stored.is_of_another(shown)).and_then(Identity::to_record).map(Box::new);
        self.answers = self.answers.saturating_add(1);
        self.note(cx, false);

        let [was, is] = [earlier, self.health.value()].map(|health| health.unwrap_or(Health::Ok));
        if self.answers > 1 {
            return was != is;
        }
        stored.hardware.is_some() && (was != is || is != Health::Ok && stored.faults.is_empty())
    }

    pub fn note_failure(&mut self, cx: &HostInput, in_a_row: u32, is_allocating: bool) {
        let is_known = self.is_failing.value() || cx.stored().bmc_fault.is_some();
        self.note(cx, is_allocating || is_known || cx.policy.inventory.is_some() && in_a_row >= FAILURES_OF_A_FAULT);
    }

    fn note(&mut self, cx: &HostInput, is_failing: bool) {
        self.is_failing.note(is_failing, cx.now, cx.calm_time());
        (self.first_due, self.last_at, self.has_news) = (None, cx.now, true);
    }

    /// A person has mended the host, so how it flapped before no longer counts.
    pub fn forgive(&mut self) {
        self.other_machine = None;
        self.health.release();
        self.is_failing.release();
    }

    pub fn is_first(&self) -> bool {
        self.answers <= 1
    }

    pub fn has_failed_lately(&self) -> bool {
        !self.is_failing.is_calm()
    }

    /// Whether a walk is worth a try. A lease need not be reading its host, so there only a failure counts.
    pub fn has_answered(&self, cx: &HostInput, seen: &Observations) -> bool {
        failures(seen).is_none() && (self.first_due.is_none() || cx.user().is_some())
    }

    pub fn report(&self, cx: &HostInput, seen: &Observations, status: &mut HostStatus) {
        if !self.has_news {
            return;
        }
        if !self.is_failing.value() {
            status.bmc_fault = None;
        } else if let Some(FailureStreak { fault, count, .. }) = failures(seen)
            // The words may differ with every try. Those that say what to mend get in, ever more seldom.
            && (status.bmc_fault.is_none() || !fault.is_transient() && count.is_power_of_two())
        {
            status.bmc_fault = Some(fault.message.clone());
        }
        if cx.policy.inventory.is_some() && self.answers > 0 {
            (status.powered_on, status.health) = (self.powered_on.or(status.powered_on), self.health.value());
            status.other_machine = self.other_machine.as_deref().cloned();
        }
    }

    pub fn schedule(&self, cx: &HostInput, seen: &Observations, schedule: &mut Schedule) {
        let interval = match (cx.policy.inventory, &cx.stored().bmc_fault) {
            _ if cx.user().is_some() || seen.is_acting() => return,
            (Some(inventory), _) => inventory.interval,
            (None, Some(_)) => cx.policy.retry.max,
            (None, None) => return,
        };
        let due = failures(seen).map(|failures| failures.again_at).or(self.first_due);
        schedule.read_bmc_at(reading_key(seen), due.unwrap_or(later(self.last_at, interval)));
    }
}
