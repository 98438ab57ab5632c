//! L10 to L12, and L23: the read-only checks that come before any action.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    CheckKey, Notice,
    aliases::entry_digest,
    observations::{Check, FailureStreak},
    pass::{Pass, Step, Verdict, later, show},
    row::Row,
};
use crate::{
    fault::Reason,
    host::Reading,
    job::Template,
    lease::{ConditionType as Type, HostRecord, JobType, Phase},
};

/// How old a reading may be when a reset is decided on it.
pub(super) const FRESH: Duration = Duration::from_secs(5);

/// How old a template's check may be when a launch is decided on it.
const TEMPLATE_FRESH: Duration = Duration::from_mins(1);

/// How long a wipe waits for a silent BMC to say which machine it belongs to.
const WIPE_READ_WAIT: Duration = Duration::from_secs(5);

/// A reading of the right machine, for the current spec.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub reading: &'a Reading,
    pub at: Timestamp,
}

impl<'a> Pass<'a> {
    fn entry(&self) -> String {
        self.binding.entry.as_deref().map(|host| entry_digest(&self.binding.host_id, host)).unwrap_or_default()
    }

    /// A new spec, a job or a reset each make earlier readings worthless.
    fn bmc_key(&self) -> CheckKey {
        let job = self.status.latest_job().map(|job| &job.id);
        CheckKey::of((self.lease.meta.generation, self.entry(), job, self.seen.reset.as_ref().map(|reset| reset.id)))
    }

    pub fn read_bmc_at(&mut self, time: Timestamp) {
        if self.reached(time) || self.seen.bmc_event {
            self.out.probes.read_bmc = Some(self.bmc_key());
        }
    }

    /// The BMC's current reading, which is renewed every `power.drift_interval`.
    pub fn check_bmc(&mut self) -> Step<Sample<'a>> {
        self.out.probes.power_events = self.seen.bmc.is_some();
        let (key, interval) = (self.bmc_key(), self.policy.power.drift_interval);
        match self.seen.bmc.as_ref().filter(|check| check.key == key) {
            Some(Check { result: Err(failures), .. }) => {
                self.read_bmc_at(failures.again_at);
                self.bmc_failed(failures)
            }
            Some(Check { result: Ok(reading), at, .. }) if self.now <= later(*at, interval + FRESH) => {
                self.read_bmc_at(later(*at, interval));
                self.check_identity(reading)?;
                Ok(Sample { reading, at: *at })
            }
            _ => {
                let at_rest = self.stands_ready() && (self.op.entry.is_empty() || self.stored_row().is_some());
                match self.seen.first_read_at.filter(|_| at_rest) {
                    Some(time) if !self.reached(time) => {}
                    _ => self.read_bmc_at(self.now),
                }
                self.await_bmc()
            }
        }
    }

    fn bmc_failed<T>(&mut self, failures: &FailureStreak) -> Step<T> {
        if self.stands_ready() {
            if failures.count < 2 {
                return self.await_bmc();
            }
            let (reason, message) = (failures.fault.reason, failures.fault.message.clone());
            if self.op.entry == self.entry() && self.carry_ready() {
                return show(Row::failed(reason, message).in_phase(Phase::Ready));
            }
            // A takeover must not disturb a tenant because of our own trouble, but it cannot hide that for ever.
            if self.op.entry.is_empty() && !self.reached(later(failures.since, self.policy.retry.stalled)) {
                self.out.notice = Some(Notice { reason, message });
                return Err(Verdict::Silent);
            }
        }
        let row = self.trouble_row(failures);
        self.fail_preflight(row)
    }

    fn check_identity(&mut self, reading: &Reading) -> Step {
        let (serial, uuid) = self.configured_identity();
        let (matches, source) = match self.record().and_then(|record| record.identity.as_ref()) {
            Some(earlier) if serial.or(uuid).is_none() => {
                (reading.identity.matches_recorded(earlier), "it showed before")
            }
            _ => (reading.identity.matches_configured(serial, uuid), "the host list gives"),
        };
        self.op.wrong_machine = !matches;
        if matches { Ok(()) } else { self.fail_identity(source) }
    }

    fn fail_identity(&mut self, source: &str) -> Step {
        let message = format!(
            "The BMC shows a different machine from the one that {source}, so it is not touched. An operator must check \
             the cabling and the address or, after a repair, put the new serial in the host list."
        );
        self.fail_preflight(Row::stalled(Reason::IdentityMismatch, message))
    }

    /// The wipe reaches the machine through the same address, so it waits while that leads to another. A BMC that is
    /// merely dead holds nothing up.
    pub fn check_machine_to_wipe(&mut self) -> Step {
        if let Some(row) = self.alias_row() {
            self.op.wrong_machine = true;
            return show(row);
        }
        let shown = self.status.condition(Type::PreflightPassed).map(|condition| condition.reason.parse());
        let known_wrong = self.op.wrong_machine || shown == Some(Ok(Reason::IdentityMismatch));
        let interval = self.policy.power.drift_interval;
        let silent = match &self.seen.bmc {
            _ if self.binding.entry.is_none() => true,
            Some(Check { result: Ok(reading), at, key })
                if *key == self.bmc_key() && !self.seen.bmc_event && !self.reached(later(*at, interval)) =>
            {
                self.check_identity(reading)?;
                if known_wrong {
                    self.pass_preflight();
                }
                return Ok(());
            }
            Some(Check { result: Err(failures), .. }) if !self.seen.bmc_event && !self.reached(failures.again_at) => {
                true
            }
            _ => {
                self.read_bmc_at(self.now);
                self.seen.read_begun.is_some_and(|begun| self.reached(later(begun, WIPE_READ_WAIT)))
            }
        };
        match (silent, known_wrong) {
            (false, _) => Err(Verdict::Await(self.row_before_launch())),
            (true, true) => self.fail_identity("belongs to this lease"),
            (true, false) => Ok(()),
        }
    }

    fn configured_identity(&self) -> (Option<&'a str>, Option<&'a str>) {
        self.binding.entry.as_ref().map_or((None, None), |host| (host.serial.as_deref(), host.uuid.as_deref()))
    }

    /// The host's record with the identity of a reading that has passed the check.
    pub fn record_with_identity(&self, reading: &Reading) -> HostRecord {
        let mut record = self.record_for_us();
        if !record.identity.as_ref().is_some_and(|earlier| reading.identity.matches_recorded(earlier)) {
            record.identity = reading.identity.to_record().or(record.identity);
        }
        record
    }

    pub fn check_spec(&mut self) -> Step {
        let Some(problem) = &self.lease.spec.invalid else { return Ok(()) };
        self.fail_preflight(Row::stalled(Reason::InvalidSpec, format!("{problem}. Correct it.")))
    }

    pub fn check_aap_configured(&mut self) -> Step {
        if self.policy.aap_configured {
            return Ok(());
        }
        let message = "The lease needs a job, but no AAP is configured. An operator must add an [aap] table.";
        self.fail_preflight(Row::stalled(Reason::AapNotConfigured, message))
    }

    /// `None` while the check is running. An old result serves for queueing, but not `for_launch`.
    pub fn check_template(&mut self, kind: JobType, for_launch: bool) -> Step<Option<Template>> {
        let jobs = &self.policy.jobs;
        let name = if kind == JobType::Provision { &jobs.provision_template } else { &jobs.deprovision_template };
        let key = CheckKey::of((self.lease.meta.generation, name));
        let check = self.seen.template.as_ref().filter(|check| check.key == key);
        let refusal = self.seen.launch.as_ref().and_then(|attempt| attempt.failures.as_ref());
        let failures = match (check, refusal) {
            (Some(Check { result: Err(failures), .. }), _) => Some(failures),
            (Some(_), Some(refusal)) if self.launch_was_refused() && self.now < refusal.again_at => Some(refusal),
            (Some(Check { result: Ok(template), at, .. }), _)
                if !for_launch || self.now <= later(*at, TEMPLATE_FRESH) =>
            {
                return Ok(Some(*template));
            }
            _ => None,
        };
        if failures.is_none_or(|failures| self.reached(failures.again_at)) {
            self.out.probes.check_template = Some((key, name.clone()));
        }
        let Some(failures) = failures else { return Ok(None) };
        let row = self.trouble_row(failures);
        self.fail_preflight(row)
    }

    pub fn pass_preflight(&mut self) {
        self.op.entry = self.entry();
        self.set(Type::PreflightPassed, true, "Passed", "");
    }

    fn fail_preflight<T>(&mut self, row: Row) -> Step<T> {
        self.set(Type::PreflightPassed, false, row.reason.into(), &row.message);
        show(row)
    }
}
