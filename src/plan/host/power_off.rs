//! `power_off_free`: switching off a host that nobody has, and seeing a recorded reset to its end whatever comes next.

use jiff::Timestamp;

use super::{
    HostInput, Memory,
    readings::{failures, reading_key},
};
use crate::{
    config::Policy,
    host::{HostState, HostStatus, Identity, PowerMemory, PowerState},
    plan::{
        Action, HostSummary,
        admission::Limits,
        observations::{Check, Observations, Sample},
        power::{self, Power, PowerInput, PowerStage, ResetStep},
        schedule::{Schedule, later},
    },
};

/// It must hold from the decision until the reset leaves.
pub fn may_switch_off(host: &HostSummary, policy: &Policy) -> bool {
    let is_wanted = policy.inventory.is_some_and(|inventory| inventory.power_off_free);
    is_wanted && !policy.paused && host.state == HostState::Free && !host.offered
}

/// A host stays on for one interval, so that one whose lease is about to come, or to be restored, is not disturbed.
/// Its hardware is read first, since a host that is off may show none.
fn due_at(cx: &HostInput, memory: &Memory, status: &HostStatus) -> Option<Timestamp> {
    let is_known = status.hardware.is_some() && !status.accepted && !status.is_faulty();
    (is_known && cx.is_watching).then_some(later(memory.free_since?, cx.policy.inventory?.interval))
}

/// An address may have come to lead to another machine, and a leased machine may be listed again under a new id.
fn is_the_free_machine(cx: &HostInput, status: &HostStatus, shown: &Identity) -> bool {
    let serial = status.hardware.as_ref().and_then(|hardware| hardware.serial.as_deref());
    shown.matches_configured(serial.filter(|_| shown.serial.is_some()), None) && !(cx.is_recorded)(shown)
}

pub fn step(
    cx: &HostInput,
    memory: &Memory,
    seen: &Observations,
    status: &mut HostStatus,
    schedule: &mut Schedule,
) -> Option<Action> {
    if seen.is_acting() {
        return None;
    }
    let (key, due) = (reading_key(seen), due_at(cx, memory, status));
    if let Some(due) = due.filter(|due| status.powered_on == Some(true) && memory.readings.last_at < *due) {
        schedule.read_bmc_at(key, due);
    }
    if status.power.reset.is_none() && memory.free_since.is_none() {
        status.power = PowerMemory::default();
        return None;
    }
    let Some(Check { result: Ok(reading), at, .. }) = seen.bmc.as_ref().filter(|check| check.key == key) else {
        await_reading(cx, seen, status, schedule);
        return None;
    };
    let has_power = matches!(reading.power, PowerState::On | PowerState::Paused);
    let is_wanted = due.is_some_and(|due| due <= *at)
        && (has_power || status.power.reset.is_some())
        && is_the_free_machine(cx, status, &reading.identity);
    if !is_wanted && status.power.reset.is_none() {
        return None;
    }
    let input = PowerInput {
        // With no wish, the power logic sends nothing. It only waits until the recorded reset can no longer land.
        wanted: is_wanted.then_some(PowerState::Off),
        last_synced: (cx.stored().powered_on == Some(false)).then_some(PowerState::Off),
        sample: Sample { reading, at: *at, key },
        seen,
        limits: Limits { guarded: cx.policy.guard.is_some(), staggered: false, answer: seen.admission },
        policy: cx.policy,
        now: cx.now,
        nonce: cx.nonce,
    };
    let mut power = Power { memory: std::mem::take(&mut status.power), powered_on: None, restart_trigger: None };
    let (stage, _) = power::step(&mut power, &input, schedule);
    status.power = power.memory;
    match stage {
        PowerStage::Changing { reset: ResetStep::Send { action, .. }, .. } => Some(action),
        _ => None,
    }
}

/// A lease may be waiting for the recorded reset, so a BMC that has gone silent keeps it no longer than it can take.
fn await_reading(cx: &HostInput, seen: &Observations, status: &mut HostStatus, schedule: &mut Schedule) {
    let Some(reset) = status.power.reset else { return };
    let deadline = later(reset.at, cx.policy.power.graceful_timeout.max(cx.policy.power.timeout));
    match failures(seen) {
        Some(_) if cx.now >= deadline => status.power = PowerMemory::default(),
        failures => {
            schedule.wake_at(deadline);
            schedule.read_bmc_at(reading_key(seen), failures.map_or(cx.now, |failures| failures.again_at));
        }
    }
}
