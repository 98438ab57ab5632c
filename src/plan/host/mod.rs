//! The decision for one host: what its status should say, what to read next, and whether to switch it off.
//!
//! It sees to the hosts' own affairs. Whatever is done for a lease is decided in [`super::lease`].

mod damper;
mod driver;
mod power_off;
mod readings;
#[cfg(test)]
mod tests;
mod walks;

use std::{sync::LazyLock, time::Duration};

use jiff::Timestamp;

pub use self::{
    driver::{HostDriver, HostObservation, HostStep},
    power_off::may_switch_off,
    walks::WalkRequest,
};
use self::{readings::Readings, walks::Walks};
use super::{
    CheckKey, HostSummary,
    decision::{Decision, Write},
    observations::Observations,
    schedule::Schedule,
};
use crate::{
    config::Policy,
    host::{Health, HostStatus, Identity},
};

/// Everything outside the [`HostDriver`] that a decision depends on.
#[derive(Clone, Copy)]
pub struct HostInput<'a> {
    pub host: &'a HostSummary,
    pub policy: &'a Policy,
    /// Whether we can see changes to the store, so that `host` is up to date.
    pub is_watching: bool,
    /// Whether a host record, under whatever id, or another entry is of the machine that shows this.
    pub is_recorded: &'a dyn Fn(&Identity) -> bool,
    pub now: Timestamp,
    pub nonce: u64,
}

impl<'a> HostInput<'a> {
    fn stored(&self) -> &'a HostStatus {
        static NONE: LazyLock<HostStatus> = LazyLock::new(HostStatus::default);
        self.host.status.as_deref().unwrap_or(&NONE)
    }

    /// The lease or the wipe that has the host, and so reads its BMC.
    fn user(&self) -> Option<CheckKey> {
        self.host.lease.as_ref().or(self.host.wipe.as_ref()).map(CheckKey::of)
    }

    /// How long something that flaps has to be steady before it is believed again.
    fn calm_time(&self) -> Duration {
        let interval = self.policy.inventory.map(|inventory| inventory.interval).unwrap_or_default();
        self.policy.retry.stalled.max(interval.saturating_mul(4))
    }
}

/// What marks the statuses that this daemon keeps.
pub fn status_owner(policy: &Policy) -> String {
    let class = &policy.host_class;
    policy.shard.as_ref().map_or_else(|| class.clone(), |shard| format!("{class}/{shard}"))
}

/// What is remembered of a host between readings. A crash loses all of it, and must lose nothing else.
#[derive(Clone, Debug)]
struct Memory {
    readings: Readings,
    walks: Walks,
    /// A digest of the entry and the settings that the rest applies to.
    subject: CheckKey,
    user: Option<CheckKey>,
    free_since: Option<Timestamp>,
    was_accepted: bool,
    /// The stored status has not been brought into line with our settings yet.
    is_new: bool,
}

fn decide(cx: &HostInput, memory: &Memory, seen: &Observations, walk: &mut Option<WalkRequest>) -> Decision {
    let mut schedule = Schedule::new(cx.now, seen.bmc_event);
    if cx.policy.paused {
        return Decision { writes: Vec::new(), action: None, schedule, facts: Vec::new() };
    }
    let stored = cx.stored();
    let mut status = stored.clone();
    memory.readings.report(cx, seen, &mut status);
    memory.readings.schedule(cx, seen, &mut schedule);
    if let Some(inventory) = &cx.policy.inventory {
        memory.walks.report(cx, &mut status);
        if status.has_critical_part {
            status.health = Some(Health::Critical);
        }
        if memory.readings.has_answered(cx, seen) {
            *walk = memory.walks.schedule(cx, inventory, &mut schedule);
        }
    } else if memory.is_new {
        forget_inventory(&mut status);
    }
    if status != *stored {
        status.changed_at = Some(cx.now);
    }
    if cx.policy.inventory.is_some() {
        status.awaits_comparison = memory.walks.awaits_comparison(cx, &status);
    }
    let action = power_off::step(cx, memory, seen, &mut status, &mut schedule);

    // A new host's first reading and first walk go into one write.
    let can_wait = stored.version.is_none() && walk.is_some() && memory.readings.is_first() && !status.is_faulty();
    let write = to_write(cx, memory, status).filter(|_| !can_wait || action.is_some());
    let writes = write.into_iter().map(|status| Write::PutHostStatus(Box::new(status))).collect();
    Decision { writes, action, schedule, facts: Vec::new() }
}

/// Without `[inventory]` nothing would bring these up to date. The hardware stays, as the last good reading.
fn forget_inventory(status: &mut HostStatus) {
    (status.powered_on, status.health, status.awaits_comparison) = (None, None, false);
    (status.identity, status.other_machine, status.has_critical_part) = (None, None, false);
    status.faults.clear();
    status.parts.append(&mut status.missing);
    status.parts.sort();
}

/// An empty status is to be deleted.
fn to_write(cx: &HostInput, memory: &Memory, mut status: HostStatus) -> Option<HostStatus> {
    let (stored, id) = (cx.stored(), &cx.host.entry.id);
    if status.is_empty() {
        return (status != *stored && stored.version.is_some()).then_some(status);
    }
    if status.host != *id {
        // It is the first, or it moves from a previous id.
        (status.host, status.version) = (id.clone(), None);
    }
    if memory.is_new || status != *stored {
        status.owner = status_owner(cx.policy);
    }
    (status != *stored).then_some(status)
}
