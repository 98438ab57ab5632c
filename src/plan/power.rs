//! Bringing a host to the wanted power state, and keeping it there. It does not matter here who wants that.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    admission::{Admission, Limits, Work},
    decision::Action,
    observations::{FailureStreak, MAX_READING_AGE, Observations, Sample},
    schedule::{Schedule, later},
};
use crate::{
    config::Policy,
    fault::{Delivery, Fault},
    host::{PowerMemory, PowerState, Reset, ResetKind, Restart, RestartStep},
    retry,
};

/// The slowest BMCs show the old state for this long after a reset.
const MAX_UNSEEN_CHANGE: Duration = Duration::from_mins(1);
const MIN_POLL: Duration = Duration::from_millis(500);
const MAX_POLL: Duration = Duration::from_secs(4);
const DRIFTS_TOLERATED: usize = 5;
const DRIFT_WINDOW: Duration = Duration::from_hours(1);

/// All that the rules of this file may change.
pub struct Power {
    pub memory: PowerMemory,
    /// What the BMC last showed.
    pub powered_on: Option<bool>,
    /// The last trigger whose restart is over.
    pub restart_trigger: Option<i64>,
}

pub struct PowerInput<'a> {
    pub wanted: Option<PowerState>,
    /// The state that the host was last reported to be in, if that was as wanted.
    pub last_synced: Option<PowerState>,
    pub sample: Sample<'a>,
    pub seen: &'a Observations,
    pub limits: Limits,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub nonce: u64,
}

pub enum PowerStage<'a> {
    Synced(PowerState),
    Changing {
        refusal: Option<&'a Fault>,
        reset: ResetStep,
    },
    /// A reset that is no longer wanted may still land.
    AwaitingEarlierReset,
    /// The state has drifted so often that the host is left alone.
    Flapping,
    /// The BMC shows neither on nor off.
    Unsettled {
        overdue: bool,
    },
}

pub enum ResetStep {
    NotDue,
    NotAdmitted(Admission),
    AwaitingFreshReading,
    Send { action: Action, disrupts: bool },
}

/// What became of the recorded reset.
enum ResetDelivery<'a> {
    Sent,
    Unsent,
    Refused(&'a FailureStreak),
    /// It was recorded before a crash.
    Forgotten,
}

/// Takes in the reading and says where the host stands, and whether it has just drifted.
pub fn step<'a>(power: &mut Power, input: &PowerInput<'a>, schedule: &mut Schedule) -> (PowerStage<'a>, bool) {
    let shown = input.sample.reading.power;
    power.observe(shown);
    if let Some(reset) = power.memory.reset {
        if power.target(input.wanted) == Some(reset.kind.target()) {
            return (follow_reset(&mut power.memory, &reset, input, schedule), false);
        }
        if earlier_reset_may_land(&power.memory, input, schedule) {
            return (PowerStage::AwaitingEarlierReset, false);
        }
        (power.memory.reset, power.memory.timeouts) = (None, 0);
        power.observe(shown);
    }
    match power.target(input.wanted) {
        // A paused host has power, so it can be switched off. It is not sent `On`.
        target if !shown.is_settled() && (shown, target) != (PowerState::Paused, Some(PowerState::Off)) => {
            let since = input.seen.unsettled_since.unwrap_or(input.sample.at);
            let deadline = later(since, input.policy.power.timeout);
            poll_until(deadline, since, input.sample, schedule);
            (PowerStage::Unsettled { overdue: input.sample.at >= deadline }, false)
        }
        Some(target) if shown != target => {
            let drifted = input.last_synced == Some(target) && power.memory.restart.is_none();
            if drifted {
                count_drift(&mut power.memory, input);
            }
            (begin_change(&mut power.memory, target, input, schedule), drifted)
        }
        _ => {
            (power.memory.timeouts, power.memory.flapping_until) = (0, None);
            (PowerStage::Synced(shown), false)
        }
    }
}

impl Power {
    /// The state to head for now. In a restart, that is not always the wanted one.
    pub fn target(&self, wanted: Option<PowerState>) -> Option<PowerState> {
        match self.memory.restart.map(|restart| restart.step) {
            Some(RestartStep::Starting) => Some(PowerState::On),
            Some(step) if step == RestartStep::Stopping || self.memory.reset.is_none() => Some(PowerState::Off),
            _ => wanted,
        }
    }

    pub fn can_restart(&self, wanted: Option<PowerState>) -> bool {
        wanted != Some(PowerState::Off) && self.powered_on == Some(true)
    }

    pub fn ask_restart(&mut self, trigger: Option<i64>) {
        self.memory.restart = Some(Restart { step: RestartStep::Asked, trigger });
    }

    pub fn note_trigger(&mut self, trigger: Option<i64>, wanted: Option<PowerState>) {
        if wanted == Some(PowerState::Off) {
            self.end_restart();
        }
        if trigger == self.restart_trigger || self.memory.restart.is_some() {
            return;
        }
        // Removing the field asks for nothing, and a Go client writes an absent one as 0.
        if trigger.unwrap_or(0) != 0 && trigger != self.memory.trigger && self.can_restart(wanted) {
            self.ask_restart(trigger);
        } else {
            self.echo_trigger(trigger);
        }
    }

    pub fn echo_trigger(&mut self, trigger: Option<i64>) {
        (self.restart_trigger, self.memory.trigger) = (trigger, trigger);
    }

    pub fn clear_failures(&mut self, policy: &Policy, now: Timestamp) {
        let memory = &mut self.memory;
        memory.reset.take_if(|reset| memory.timeouts > 0 && now >= later(reset.at, policy.power.timeout));
        (memory.timeouts, memory.flapping_until) = (0, None);
        memory.drifts.clear();
    }

    /// Nothing that was seen or begun on one host applies to the next.
    pub fn leave_host(&mut self) {
        self.end_restart();
        self.memory = PowerMemory { trigger: self.memory.trigger, ..PowerMemory::default() };
        self.powered_on = None;
    }

    /// A new image boots anyway, so all that is left of a restart is to see the host on.
    pub fn yield_to_installation(&mut self) {
        let restart = self.memory.restart.map(|restart| Restart { step: RestartStep::Starting, ..restart });
        self.memory = PowerMemory { restart, trigger: self.memory.trigger, ..PowerMemory::default() };
    }

    fn end_restart(&mut self) {
        if let Some(trigger) = self.memory.restart.take().and_then(|restart| restart.trigger) {
            self.echo_trigger(Some(trigger));
        }
    }

    /// Notes the state shown, a reset that has landed, and the next step of a restart.
    fn observe(&mut self, shown: PowerState) {
        let memory = &mut self.memory;
        if shown.is_settled() {
            self.powered_on = Some(shown == PowerState::On);
        }
        if memory.reset.take_if(|reset| reset.kind.target() == shown).is_some() {
            memory.timeouts = 0;
        }
        let Some(restart) = memory.restart.as_mut().filter(|_| memory.reset.is_none()) else { return };
        match (restart.step, shown) {
            (RestartStep::Stopping, PowerState::Off) => restart.step = RestartStep::Starting,
            (RestartStep::Asked, PowerState::Off) | (RestartStep::Starting, PowerState::On) => self.end_restart(),
            _ => {}
        }
    }
}

/// While a reset may still land, the BMC's word means nothing, so it is polled until that is settled.
pub fn earlier_reset_may_land(memory: &PowerMemory, input: &PowerInput, schedule: &mut Schedule) -> bool {
    let Some(reset) = &memory.reset else { return false };
    let sent = reset.repeat || matches!(delivery(reset, input.seen), ResetDelivery::Sent | ResetDelivery::Forgotten);
    if !sent || input.sample.reading.power == reset.kind.target() {
        return false;
    }
    let deadline = later(reset.at, time_allowed(reset.kind, input.policy));
    poll_until(deadline, reset.at, input.sample, schedule);
    input.sample.at < deadline
}

fn delivery<'a>(reset: &Reset, seen: &'a Observations) -> ResetDelivery<'a> {
    let attempt = seen.reset.as_ref().filter(|attempt| attempt.id == reset.send);
    match attempt.map(|attempt| (&attempt.outcome, &attempt.failures)) {
        Some((Some(Delivery::Refused(_)), Some(failures))) => ResetDelivery::Refused(failures),
        Some((Some(Delivery::Unsent), _)) => ResetDelivery::Unsent,
        Some(_) => ResetDelivery::Sent,
        None if seen.withheld == Some(reset.send) => ResetDelivery::Unsent,
        None => ResetDelivery::Forgotten,
    }
}

fn time_allowed(kind: ResetKind, policy: &Policy) -> Duration {
    if kind == ResetKind::GracefulShutdown { policy.power.graceful_timeout } else { policy.power.timeout }
}

/// Polls the BMC, more slowly as time passes, until there is a reading from after `deadline`.
fn poll_until(deadline: Timestamp, began: Timestamp, sample: Sample, schedule: &mut Schedule) {
    if sample.at < deadline {
        let waited = Duration::try_from(sample.at.duration_since(began)).unwrap_or_default();
        schedule.read_bmc_at(sample.key, later(sample.at, (waited / 4).clamp(MIN_POLL, MAX_POLL)).min(deadline));
    }
}

fn count_drift(memory: &mut PowerMemory, PowerInput { now, policy, .. }: &PowerInput) {
    memory.drifts.retain(|earlier| later(*earlier, DRIFT_WINDOW) > *now);
    memory.drifts.push(*now);
    if memory.drifts.len() > DRIFTS_TOLERATED {
        memory.drifts.drain(..memory.drifts.len() - DRIFTS_TOLERATED);
        memory.flapping_until = Some(later(*now, policy.retry.stalled));
    }
}

fn begin_change<'a>(
    memory: &mut PowerMemory,
    target: PowerState,
    input: &PowerInput<'a>,
    schedule: &mut Schedule,
) -> PowerStage<'a> {
    if let Some(until) = memory.flapping_until.filter(|_| memory.restart.is_none()) {
        schedule.wake_at(until);
        if input.now < until {
            return PowerStage::Flapping;
        }
        memory.flapping_until = None;
    }
    let kind = match target {
        PowerState::On => ResetKind::On,
        _ if input.sample.reading.graceful => ResetKind::GracefulShutdown,
        _ => ResetKind::ForceOff,
    };
    PowerStage::Changing { refusal: None, reset: send(memory, new_reset(kind, input), input, schedule) }
}

/// The recorded reset is still wanted, and has not landed.
fn follow_reset<'a>(
    memory: &mut PowerMemory,
    reset: &Reset,
    input: &PowerInput<'a>,
    schedule: &mut Schedule,
) -> PowerStage<'a> {
    let (sample, retry) = (input.sample, &input.policy.retry);
    let (allowed, graceful) = (time_allowed(reset.kind, input.policy), reset.kind == ResetKind::GracefulShutdown);
    let (deadline, settled) = (later(reset.at, allowed), sample.reading.power.is_settled());
    let (again, forced) = (new_reset(reset.kind, input), new_reset(ResetKind::ForceOff, input));
    let same = Reset { since: reset.since, repeat: reset.repeat, ..again };
    let (mut refusal, mut timed_out) = (None, false);
    let next = match delivery(reset, input.seen) {
        ResetDelivery::Unsent => Some(same),
        ResetDelivery::Refused(failures) => {
            refusal = Some(&failures.fault);
            schedule.wake_at(later(reset.since, allowed));
            let overdue = input.now >= later(reset.since, allowed) && failures.fault.is_transient();
            if overdue && graceful {
                Some(forced)
            } else {
                memory.timeouts = memory.timeouts.max(overdue.into());
                if sample.at < failures.again_at {
                    schedule.read_bmc_at(sample.key, failures.again_at);
                }
                (sample.at >= failures.again_at).then_some(same)
            }
        }
        ResetDelivery::Forgotten if settled && !reset.repeat => {
            let due = later(reset.at, MAX_UNSEEN_CHANGE.min(allowed / 2));
            poll_until(due, reset.at, sample, schedule);
            (sample.at >= due).then_some(Reset { repeat: true, ..again })
        }
        _ if sample.at < deadline => {
            poll_until(deadline, reset.at, sample, schedule);
            None
        }
        _ if graceful => Some(forced),
        _ => {
            (memory.timeouts, timed_out) = (memory.timeouts.max(1), true);
            let due = later(deadline, retry::doubled(retry.initial, retry.max, memory.timeouts));
            poll_until(due, reset.at, sample, schedule);
            (sample.at >= due && (settled || reset.kind == ResetKind::ForceOff)).then_some(again)
        }
    };
    let reset = next.map_or(ResetStep::NotDue, |next| send(memory, next, input, schedule));
    if timed_out && matches!(reset, ResetStep::Send { .. }) {
        memory.timeouts = memory.timeouts.saturating_add(1);
    }
    PowerStage::Changing { refusal, reset }
}

fn new_reset(kind: ResetKind, input: &PowerInput) -> Reset {
    Reset { kind, send: input.nonce, at: input.now, since: input.now, repeat: false }
}

/// Records the reset, once it is admitted and the reading is fresh.
fn send(memory: &mut PowerMemory, reset: Reset, input: &PowerInput, schedule: &mut Schedule) -> ResetStep {
    let work = if reset.kind == ResetKind::On { Work::PowerOn } else { Work::PowerOff };
    let disrupts = work == Work::PowerOff && memory.reset.is_none();
    let admission = input.limits.ask(work, disrupts, schedule);
    if admission != Admission::Granted {
        return ResetStep::NotAdmitted(admission);
    }
    if input.now > later(input.sample.at, MAX_READING_AGE) {
        schedule.read_bmc_at(input.sample.key, input.now);
        return ResetStep::AwaitingFreshReading;
    }
    if let Some(restart) = memory.restart.as_mut().filter(|restart| disrupts && restart.step == RestartStep::Asked) {
        restart.step = RestartStep::Stopping;
    }
    schedule.probes.read_bmc = None;
    let action = Action::Reset { send: reset.send, kind: reset.kind };
    memory.reset = Some(reset);
    ResetStep::Send { action, disrupts }
}
