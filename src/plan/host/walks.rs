//! Full readings of a host's hardware, here called walks: when one is due, and what it does to the status.

use std::{hash::Hasher, time::Duration};

use jiff::Timestamp;

use super::HostInput;
use crate::{
    config::InventoryPolicy,
    host::{Comparison, Health, HostStatus, Inventory, Part, PowerState},
    plan::{
        CheckKey,
        schedule::{Schedule, later},
    },
    retry,
};

/// Walks in a row whose faults are worded anew, before we keep the words that we have.
const REWORDINGS_TOLERATED: u8 = 3;
/// Walks that find a running host unable to list its parts, before it is allocated without a comparison.
const INCOMPLETE_TRIES: u8 = 3;

/// A walk that was begun for another request is out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalkRequest {
    epoch: u32,
    /// Someone waits for it, so it must not queue behind the whole fleet's.
    pub is_urgent: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Walks {
    epoch: u32,
    /// When the last one ended, or else when we began to watch.
    last_at: Timestamp,
    /// One that is wanted out of turn.
    extra: Option<Timestamp>,
    is_urgent: bool,
    failures: u8,
    /// Walks in a row that have left something open.
    repeats: u8,
    /// The last found the host off, when a BMC may know less.
    was_off: bool,
    /// The last found the host running, yet could not judge every kind of part.
    was_incomplete: bool,
    /// The next is to confirm a loss.
    is_second: bool,
    /// The parts that the last did not find.
    suspects: Box<[Part]>,
    faults: CheckKey,
    rewordings: u8,
    /// Kept until the status shows it.
    pub unstored: Option<Box<Walk>>,
}

#[derive(Clone, Debug)]
pub struct Walk {
    inventory: Inventory,
    /// The parts that the walk before did not find.
    suspects: Box<[Part]>,
}

fn compare(inventory: &Inventory, status: &HostStatus) -> Comparison {
    inventory.compare(status.hardware.as_ref(), &status.parts, &status.gaps)
}

/// Only a walk can show that such a fault is over.
fn has_bad_part(status: &HostStatus) -> bool {
    !status.missing.is_empty() || status.has_critical_part
}

/// Each host has its own moment in every `period`. So walks are spread out, and a restart needs no record of the last.
fn next_turn(id: &str, period: Duration, after: Timestamp) -> Timestamp {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(id.as_bytes());
    // Ids that differ in their last letter have hashes that are close.
    let phase = i128::from(hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16);
    let period = i128::try_from(period.as_millis()).unwrap_or(i128::MAX).max(1);
    let wait = period - (i128::from(after.as_millisecond()) - phase).rem_euclid(period);
    later(after, Duration::from_millis(wait.try_into().unwrap_or(u64::MAX)))
}

impl Walks {
    pub fn new(now: Timestamp) -> Self {
        Self { last_at: now, ..Self::default() }
    }

    pub fn is_current(&self, request: WalkRequest) -> bool {
        request.epoch == self.epoch
    }

    /// The machine may have changed, so no walk that has begun counts, and a new one is due.
    pub fn start_over(&mut self, now: Timestamp, is_urgent: bool) {
        *self = Self { epoch: self.epoch.wrapping_add(1), extra: Some(now), is_urgent, ..Self::new(now) };
    }

    /// The health has changed, and only a walk can name the part.
    pub fn hurry(&mut self, now: Timestamp) {
        (self.epoch, self.extra, self.is_urgent, self.rewordings) = (self.epoch.wrapping_add(1), Some(now), true, 0);
    }

    /// A BMC learns of parts as its host starts.
    pub fn note_power_on(&mut self, cx: &HostInput) {
        let is_open = self.was_off || cx.stored().parts.is_empty() || has_bad_part(cx.stored());
        if let Some(inventory) = cx.policy.inventory.filter(|_| is_open) {
            self.extra.get_or_insert(later(cx.now, inventory.interval));
        }
    }

    pub fn note_failure(&mut self, now: Timestamp) {
        (self.last_at, self.failures) = (now, self.failures.saturating_add(1));
    }

    pub fn note(&mut self, cx: &HostInput, inventory: Inventory) {
        let lost = compare(&inventory, cx.stored()).lost;
        let suspects = std::mem::replace(&mut self.suspects, lost.into());
        let is_in_doubt = !self.is_second && self.suspects.iter().any(|part| !suspects.contains(part));
        (self.last_at, self.failures, self.is_second, self.is_urgent) = (cx.now, 0, is_in_doubt, is_in_doubt);
        if is_in_doubt {
            self.extra = Some(cx.now);
            return;
        }
        self.extra.take_if(|time| *time <= cx.now);
        self.was_off = inventory.reading.power != PowerState::On;
        self.was_incomplete = !self.was_off && !inventory.incomplete.is_empty();
        let is_open = self.was_incomplete || has_bad_part(cx.stored());
        self.repeats = if is_open { self.repeats.saturating_add(1) } else { 0 };
        let faults = std::mem::replace(&mut self.faults, CheckKey::of(&inventory.faults));
        self.rewordings = if faults == self.faults { 0 } else { self.rewordings.saturating_add(1) };
        self.unstored = Some(Box::new(Walk { inventory, suspects }));
    }

    pub fn report(&self, cx: &HostInput, status: &mut HostStatus) {
        let Some(Walk { inventory, suspects }) = self.unstored.as_deref() else { return };
        let Comparison { hardware, mut parts, gaps, lost } = compare(inventory, status);
        let (confirmed, unconfirmed): (Vec<_>, Vec<_>) = lost.into_iter().partition(|part| suspects.contains(part));
        status.missing.retain(|part| !inventory.parts.contains(part));
        status.missing.extend(confirmed);
        status.missing.sort();
        status.missing.dedup();
        parts.extend(unconfirmed);
        parts.sort();
        (status.hardware, status.parts, status.gaps) = (Some(hardware), parts, gaps);
        if inventory.reading.identity.serial.is_some() {
            status.identity = inventory.reading.identity.to_record();
        }

        // A BMC that cannot see the parts cannot clear them either, but a person can.
        let was_accepted = std::mem::take(&mut status.accepted);
        let stays = status.has_critical_part && (self.was_off || self.was_incomplete) && !was_accepted;
        if status.has_critical_part && !stays {
            status.health = inventory.reading.health;
        }
        status.has_critical_part = inventory.has_critical_part || stays;

        // A host that is off may be unable to name the part that it named before.
        let is_silent = inventory.faults.is_empty() && (stays || self.was_off && status.health > Some(Health::Ok));
        let is_reworded = self.rewordings > REWORDINGS_TOLERATED && inventory.faults.len() == cx.stored().faults.len();
        if !is_silent && !is_reworded {
            status.faults.clone_from(&inventory.faults);
        }
    }

    /// It is stored while the lease lasts, so that the host is never free before the comparison, even after a crash.
    pub fn awaits_comparison(&self, cx: &HostInput, status: &HostStatus) -> bool {
        if cx.user().is_some() {
            return !status.parts.is_empty();
        }
        let is_compared = self.unstored.is_some() && (!self.was_incomplete || self.repeats >= INCOMPLETE_TRIES);
        status.awaits_comparison && !is_compared
    }

    pub fn schedule(&self, cx: &HostInput, policy: &InventoryPolicy, schedule: &mut Schedule) -> Option<WalkRequest> {
        let (stored, retry) = (cx.stored(), &cx.policy.retry);
        let is_awaited = stored.awaits_comparison && cx.user().is_none();
        let is_lacking = stored.hardware.is_none() || stored.accepted || is_awaited && !self.was_incomplete;
        let due = if self.failures > 0 {
            later(self.last_at, retry::doubled(retry.initial, retry.stalled, self.failures.into()))
        } else if is_lacking && self.unstored.is_none() {
            cx.now
        } else {
            let wait = retry::doubled(policy.interval, policy.refresh, self.repeats.saturating_sub(1).into());
            let repeat = (self.was_incomplete || has_bad_part(stored)).then(|| later(self.last_at, wait));
            let turn = next_turn(&cx.host.entry.id, policy.refresh, self.last_at);
            self.extra.into_iter().chain(repeat).fold(turn, Timestamp::min)
        };
        schedule.wake_at(due);
        (due <= cx.now).then_some(WalkRequest { epoch: self.epoch, is_urgent: self.is_urgent || is_awaited })
    }
}
