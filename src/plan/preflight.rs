//! L10 to L12, and L23: the read-only checks that come before any action.

use std::{hash::Hasher, time::Duration};

use jiff::Timestamp;

use super::{
    Epoch, Notice,
    observations::{Check, Trouble},
    pass::{Pass, Step, Verdict, later, show},
    row::Row,
};
use crate::{
    config::Host,
    fault::Reason,
    host::Reading,
    job::Template,
    lease::{ConditionType as Type, HostRecord, JobType, Phase},
};

/// How old a reading may be when a reset is decided on it.
pub(super) const FRESH: Duration = Duration::from_secs(5);

/// How old a template's check may be when a launch is decided on it.
const TEMPLATE_FRESH: Duration = Duration::from_mins(1);

/// A reading of the right machine, for the current spec.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub reading: &'a Reading,
    pub at: Timestamp,
}

/// What in a host's entry says which machine it is. It is stored, so it must never depend on the build.
fn entry_digest(host: &Host) -> String {
    let mut hasher = fnv::FnvHasher::default();
    for part in [Some(&host.id), Some(&host.address.to_string()), host.serial.as_ref(), host.uuid.as_ref()] {
        hasher.write(part.map_or(&[][..], String::as_bytes));
        hasher.write(&[0]);
    }
    format!("{:016x}", hasher.finish())
}

impl<'a> Pass<'a> {
    fn entry(&self) -> String {
        self.tenure.entry.as_deref().map(entry_digest).unwrap_or_default()
    }

    /// A new spec, a job or a reset each make earlier readings worthless.
    fn bmc_epoch(&self) -> Epoch {
        let job = self.status.latest_job().map(|job| &job.id);
        Epoch::of((self.lease.meta.generation, self.entry(), job, self.seen.reset.as_ref().map(|reset| reset.id)))
    }

    pub fn read_bmc_at(&mut self, time: Timestamp) {
        if self.reached(time) || self.seen.cued {
            self.out.wants.read_bmc = Some(self.bmc_epoch());
        }
    }

    /// The BMC's current reading, which is renewed every `power.drift_interval`.
    pub fn check_bmc(&mut self) -> Step<Sample<'a>> {
        self.out.wants.cues = self.seen.bmc.is_some();
        let (epoch, interval) = (self.bmc_epoch(), self.policy.power.drift_interval);
        match self.seen.bmc.as_ref().filter(|check| check.epoch == epoch) {
            Some(Check { result: Err(trouble), .. }) => {
                self.read_bmc_at(trouble.again_at);
                self.bmc_failed(trouble)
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

    fn bmc_failed<T>(&mut self, trouble: &Trouble) -> Step<T> {
        if self.stands_ready() {
            if trouble.count < 2 {
                return self.await_bmc();
            }
            let (reason, message) = (trouble.fault.reason, trouble.fault.message.clone());
            if self.op.entry == self.entry() && self.carry_ready() {
                return show(Row::failed(reason, message).in_phase(Phase::Ready));
            }
            // A takeover must not disturb a tenant because of our own trouble, but it cannot hide that for ever.
            if self.op.entry.is_empty() && !self.reached(later(trouble.since, self.policy.retry.stalled)) {
                self.out.notice = Some(Notice { reason, message });
                return Err(Verdict::Silent);
            }
        }
        let row = self.trouble_row(trouble);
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
        if matches {
            return Ok(());
        }
        let message = format!(
            "The BMC shows a different machine from the one that {source}, so it is not touched. An operator must check \
             the cabling and the address or, after a repair, put the new serial in the host list."
        );
        self.fail_preflight(Row::stalled(Reason::IdentityMismatch, message))
    }

    fn configured_identity(&self) -> (Option<&'a str>, Option<&'a str>) {
        self.tenure.entry.as_ref().map_or((None, None), |host| (host.serial.as_deref(), host.uuid.as_deref()))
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
        self.fail_preflight(Row::stalled(Reason::InvalidSpec, format!("templateParameters {problem}. Correct it.")))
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
        let epoch = Epoch::of((self.lease.meta.generation, name));
        let check = self.seen.template.as_ref().filter(|check| check.epoch == epoch);
        let refusal = self.seen.launch.as_ref().and_then(|attempt| attempt.trouble.as_ref());
        let trouble = match (check, refusal) {
            (Some(Check { result: Err(trouble), .. }), _) => Some(trouble),
            (Some(_), Some(refusal)) if self.launch_was_refused() && self.now < refusal.again_at => Some(refusal),
            (Some(Check { result: Ok(template), at, .. }), _)
                if !for_launch || self.now <= later(*at, TEMPLATE_FRESH) =>
            {
                return Ok(Some(*template));
            }
            _ => None,
        };
        if trouble.is_none_or(|trouble| self.reached(trouble.again_at)) {
            self.out.wants.check_template = Some((epoch, name.clone()));
        }
        let Some(trouble) = trouble else { return Ok(None) };
        let row = self.trouble_row(trouble);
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
