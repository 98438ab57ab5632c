//! L19 to L24: bringing the host to the wanted power state, and keeping it there.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Action, AdmissionRequest, Work,
    observations::FailureStreak,
    pass::{Pass, Step, Verdict, later, show},
    preflight::{FRESH, Sample},
    row::Row,
};
use crate::{
    fault::{Delivery, Reason},
    host::{PowerState, Reset, ResetKind, RestartStep},
    job::JobProgress,
    lease::{ConditionType as Type, Phase},
};

/// The slowest BMCs show the old state for this long after a reset.
const LONGEST_UNSEEN_CHANGE: Duration = Duration::from_mins(1);
const QUICKEST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(4);
const DRIFTS_TOLERATED: usize = 5;
const DRIFT_WINDOW: Duration = Duration::from_hours(1);

/// How long a job's success waits for the next reading, so that both go into one write.
const SHARED_WRITE_WAIT: Duration = Duration::from_secs(2);

/// What became of the recorded reset.
enum Fate<'a> {
    Sent,
    Unsent,
    Refused(&'a FailureStreak),
    /// It was recorded before a crash.
    Forgotten,
}

impl<'a> Pass<'a> {
    pub fn keep_power(&mut self) -> Step<Verdict> {
        let sample = self.settled_bmc()?;
        self.ensure_record(self.record_with_identity(sample.reading))?;
        self.pass_preflight();
        self.observe_power(sample);
        if let Some(reset) = self.op.reset.clone() {
            if self.wanted_power() == Some(reset.kind.target()) {
                return self.follow_reset(&reset, sample);
            }
            self.let_reset_land(sample)?;
            (self.op.reset, self.op.timeouts) = (None, 0);
            self.observe_power(sample);
        }
        match (sample.reading.power, self.wanted_power()) {
            (PowerState::Unsettled, _) => self.await_settled_state(sample),
            (shown, Some(wanted)) if shown != wanted => self.begin_change(wanted, sample),
            (shown, _) => {
                (self.op.timeouts, self.op.flapping_until, self.op.approved) = (0, None, false);
                self.set(Type::PowerSynced, true, if shown == PowerState::On { "PowerOn" } else { "PowerOff" }, "");
                show(Row::ready())
            }
        }
    }

    /// A reading made with no reset of ours on the wire.
    pub fn settled_bmc(&mut self) -> Step<Sample<'a>> {
        if self.seen.reset.as_ref().is_some_and(|attempt| attempt.outcome.is_none()) {
            self.out.probes.power_events = true;
            return self.await_bmc();
        }
        self.check_bmc()
    }

    /// What to show until the BMC has answered.
    pub fn await_bmc<T>(&mut self) -> Step<T> {
        let just_succeeded = self.seen.job.as_ref().filter(|seen| {
            seen.report.progress == JobProgress::Succeeded
                && self.lease.status.headline().reason == Some(Reason::Provisioning)
                && self.stored_row().is_some()
        });
        if just_succeeded.is_some_and(|seen| !self.reached(later(seen.at, SHARED_WRITE_WAIT))) {
            return Err(Verdict::Silent);
        }
        let differs =
            self.lease.spec.powered_on.zip(self.status.powered_on).is_some_and(|(wanted, shown)| wanted != shown);
        let checked =
            self.status.is_true(Type::PreflightPassed) && self.status.desired_config_version == self.version();
        let moving =
            checked && self.op.order.is_none() && (differs || self.op.restart.is_some() || self.op.reset.is_some());
        if !moving {
            return Err(Verdict::Await(Row::preflight()));
        }
        let row = self.changing_row();
        if self.stored_row().is_none_or(|stored| stored.phase == Phase::Ready) {
            self.set(Type::PowerSynced, false, "Progressing", "");
        }
        Err(Verdict::Await(row))
    }

    /// Takes in the reading: the state shown, a reset that has landed, and the next step of a restart.
    fn observe_power(&mut self, sample: Sample<'_>) {
        let shown = sample.reading.power;
        if shown != PowerState::Unsettled {
            self.status.powered_on = Some(shown == PowerState::On);
        }
        if self.op.reset.take_if(|reset| reset.kind.target() == shown).is_some() {
            self.op.timeouts = 0;
        }
        let Some(restart) = self.op.restart.as_mut().filter(|_| self.op.reset.is_none()) else { return };
        match (restart.step, shown) {
            (RestartStep::Stopping, PowerState::Off) => restart.step = RestartStep::Starting,
            (RestartStep::Asked, PowerState::Off) | (RestartStep::Starting, PowerState::On) => self.end_restart(),
            _ => {}
        }
    }

    fn wanted_power(&self) -> Option<PowerState> {
        match self.op.restart.map(|restart| restart.step) {
            Some(RestartStep::Starting) => Some(PowerState::On),
            Some(step) if step == RestartStep::Stopping || self.op.reset.is_none() => Some(PowerState::Off),
            _ => self.lease.spec.powered_on.map(|on| if on { PowerState::On } else { PowerState::Off }),
        }
    }

    fn changing_row(&self) -> Row {
        let heading = self.wanted_power().or(self.op.reset.as_ref().map(|reset| reset.kind.target()));
        match heading {
            _ if self.op.restart.is_some() => Row::working(Reason::Restarting, "Restarting the host."),
            Some(PowerState::Off) => Row::working(Reason::PoweringOff, "Powering the host off."),
            _ => Row::working(Reason::PoweringOn, "Powering the host on."),
        }
    }

    fn fate(&self, reset: &Reset) -> Fate<'a> {
        let attempt = self.seen.reset.as_ref().filter(|attempt| attempt.id == reset.send);
        match attempt.map(|attempt| (&attempt.outcome, &attempt.failures)) {
            Some((Some(Delivery::Refused(_)), Some(failures))) => Fate::Refused(failures),
            Some((Some(Delivery::Unsent), _)) => Fate::Unsent,
            Some(_) => Fate::Sent,
            None if self.seen.withheld == Some(reset.send) => Fate::Unsent,
            None => Fate::Forgotten,
        }
    }

    fn time_allowed(&self, kind: ResetKind) -> Duration {
        let power = &self.policy.power;
        if kind == ResetKind::GracefulShutdown { power.graceful_timeout } else { power.timeout }
    }

    /// Whether the BMC has been read since `deadline`. If not, it is polled until then, more slowly as time passes.
    fn read_since(&mut self, deadline: Timestamp, began: Timestamp, sample: Sample<'_>) -> bool {
        let waited = Duration::try_from(sample.at.duration_since(began)).unwrap_or_default();
        let next = later(sample.at, (waited / 4).clamp(QUICKEST_POLL, SLOWEST_POLL));
        if sample.at < deadline {
            self.read_bmc_at(next.min(deadline));
        }
        sample.at >= deadline
    }

    /// L20: a reset that is no longer wanted may still land, and until then the BMC's word means nothing.
    pub fn let_reset_land(&mut self, sample: Sample<'_>) -> Step {
        let Some(reset) = self.op.reset.clone() else { return Ok(()) };
        let may_land = reset.repeat || matches!(self.fate(&reset), Fate::Sent | Fate::Forgotten);
        if !may_land
            || sample.reading.power == reset.kind.target()
            || self.read_since(later(reset.at, self.time_allowed(reset.kind)), reset.at, sample)
        {
            return Ok(());
        }
        self.set(Type::PowerSynced, false, "Progressing", "");
        let message = "Waiting for an earlier power change to end, before going on with the new spec.".to_owned();
        show(Row { message, ..self.changing_row() })
    }

    fn begin_change(&mut self, wanted: PowerState, sample: Sample<'_>) -> Step<Verdict> {
        self.count_drift(wanted);
        if let Some(until) = self.op.flapping_until.filter(|_| self.op.restart.is_none()) {
            if !self.reached(until) {
                let message = "The host's power state has drifted six times within an hour, so it is left alone for a \
                               while. An operator should find what else controls it.";
                self.set(Type::PowerSynced, false, Reason::PowerFlapping.into(), message);
                return show(Row::failed(Reason::PowerFlapping, message));
            }
            self.op.flapping_until = None;
        }
        let kind = match wanted {
            PowerState::On => ResetKind::On,
            _ if sample.reading.graceful => ResetKind::GracefulShutdown,
            _ => ResetKind::ForceOff,
        };
        let row = self.unsynced_row(None);
        self.send_reset(self.new_reset(kind), sample, &row)?;
        show(row)
    }

    /// It is a drift if the stored status says that the host was as wanted. The next write says otherwise.
    fn count_drift(&mut self, wanted: PowerState) {
        let (stored, now) = (&self.lease.status, self.now);
        let was_synced = stored.is_true(Type::PowerSynced) && stored.powered_on == Some(wanted == PowerState::On);
        if !was_synced || self.op.restart.is_some() {
            return;
        }
        self.out.drifted = true;
        self.op.drifts.retain(|earlier| later(*earlier, DRIFT_WINDOW) > now);
        self.op.drifts.push(now);
        if self.op.drifts.len() > DRIFTS_TOLERATED {
            self.op.drifts.drain(..self.op.drifts.len() - DRIFTS_TOLERATED);
            self.op.flapping_until = Some(later(now, self.policy.retry.stalled));
        }
    }

    /// The recorded reset is still wanted, and has not landed.
    fn follow_reset(&mut self, reset: &Reset, sample: Sample<'_>) -> Step<Verdict> {
        let (allowed, graceful) = (self.time_allowed(reset.kind), reset.kind == ResetKind::GracefulShutdown);
        let settled = sample.reading.power != PowerState::Unsettled;
        let same = Reset { since: reset.since, repeat: reset.repeat, ..self.new_reset(reset.kind) };
        let (mut refusal, mut timeouts) = (None, self.op.timeouts);
        let next = match self.fate(reset) {
            Fate::Unsent => Some(same),
            Fate::Refused(failures) => {
                refusal = Some(failures);
                let overdue = self.reached(later(reset.since, allowed)) && failures.fault.is_transient();
                if overdue && graceful {
                    Some(self.new_reset(ResetKind::ForceOff))
                } else {
                    self.op.timeouts = self.op.timeouts.max(overdue.into());
                    timeouts = self.op.timeouts;
                    self.read_bmc_at_or_after(failures.again_at, sample).then_some(same)
                }
            }
            Fate::Forgotten if settled && !reset.repeat => {
                let due = later(reset.at, LONGEST_UNSEEN_CHANGE.min(allowed / 2));
                self.read_since(due, reset.at, sample).then(|| Reset { repeat: true, ..self.new_reset(reset.kind) })
            }
            _ if !self.read_since(later(reset.at, allowed), reset.at, sample) => None,
            _ if graceful => Some(self.new_reset(ResetKind::ForceOff)),
            _ => {
                self.op.timeouts = self.op.timeouts.max(1);
                timeouts = self.op.timeouts.saturating_add(1);
                let retry = &self.policy.retry;
                let pause = retry.initial.saturating_mul(2_u32.saturating_pow(self.op.timeouts)).min(retry.max);
                let due = self.read_since(later(reset.at, allowed + pause), reset.at, sample);
                (due && (settled || reset.kind == ResetKind::ForceOff)).then(|| self.new_reset(reset.kind))
            }
        };
        let row = self.unsynced_row(refusal);
        if let Some(next) = next {
            self.send_reset(next, sample, &row)?;
            self.op.timeouts = timeouts;
        }
        show(row)
    }

    /// Whether `time` has come and the BMC has been read since.
    fn read_bmc_at_or_after(&mut self, time: Timestamp, sample: Sample<'_>) -> bool {
        if sample.at < time {
            self.read_bmc_at(time);
        }
        sample.at >= time
    }

    /// L19 or L21, with `PowerSynced` to match.
    fn unsynced_row(&mut self, refusal: Option<&FailureStreak>) -> Row {
        let mut row = match refusal {
            Some(failures) if !failures.fault.is_transient() => Row::stalled(failures.fault.reason, ""),
            _ if self.op.timeouts > 0 => Row::failed(
                Reason::PowerTimeout,
                "The host did not reach the wanted power state in time; trying again. An operator should look at its \
                 power supply and its BMC's log.",
            ),
            _ => self.changing_row(),
        };
        if let Some(failures) = refusal {
            row.message = format!("{} {}", row.message, failures.fault.message).trim_start().to_owned();
        }
        let reason = if row.reason == Reason::PowerTimeout { row.reason.into() } else { "Progressing" };
        self.set(Type::PowerSynced, false, reason, "");
        row
    }

    fn new_reset(&self, kind: ResetKind) -> Reset {
        Reset { kind, send: self.nonce, at: self.now, since: self.now, repeat: false }
    }

    /// Waits for its turn and a fresh reading, then records the reset and sends it.
    fn send_reset(&mut self, reset: Reset, sample: Sample<'_>, row: &Row) -> Step {
        let work = if reset.kind == ResetKind::On { Work::PowerOn } else { Work::PowerOff };
        let disrupts = work == Work::PowerOff && self.op.reset.is_none();
        self.await_turn(AdmissionRequest { work, disrupts }, row.clone())?;
        if self.now > later(sample.at, FRESH) {
            self.read_bmc_at(self.now);
            return Err(Verdict::Await(row.clone()));
        }
        if let Some(restart) = self.op.restart.as_mut().filter(|restart| disrupts && restart.step == RestartStep::Asked)
        {
            restart.step = RestartStep::Stopping;
        }
        self.out.action = Some(Action::Reset { send: reset.send, kind: reset.kind });
        self.out.probes.read_bmc = None;
        self.op.reset = Some(reset);
        self.op.approved &= !disrupts;
        Ok(())
    }

    fn await_settled_state(&mut self, sample: Sample<'_>) -> Step<Verdict> {
        let since = self.seen.unsettled_since.unwrap_or(sample.at);
        if !self.read_since(later(since, self.policy.power.timeout), since, sample) {
            return self.await_bmc();
        }
        let message = "The BMC has shown neither On nor Off for too long. An operator should look at the host.";
        let row = Row::failed(Reason::PowerTimeout, message);
        if self.carry_ready() {
            return show(row.in_phase(Phase::Ready));
        }
        self.set(Type::PowerSynced, false, Reason::PowerTimeout.into(), message);
        show(row)
    }

    pub fn forget_power_failures(&mut self) {
        let (now, timeout) = (self.now, self.policy.power.timeout);
        if self.op.timeouts > 0 {
            self.op.reset.take_if(|reset| now >= later(reset.at, timeout));
        }
        (self.op.timeouts, self.op.flapping_until) = (0, None);
        self.op.drifts.clear();
    }
}
