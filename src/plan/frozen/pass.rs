//! One run of `decide`: its inputs, and the status and decision that it is drafting.

use std::time::Duration;

use jiff::Timestamp;

use super::operation::Operation;
use super::{Decision, HostBinding, Input, Observations, Write, observations::FailureStreak, row::Row};
use crate::{
    config::Policy,
    fault::Reason,
    lease::{Condition, ConditionType, Job, JobState, JobType, Lease, Phase, Request, Status, Truth},
};

/// How a pass ends.
pub(super) enum Verdict {
    /// Write the draft with this row, if that changes anything or an action has to be recorded.
    Show(Row),
    /// An observation is on its way. Keep what the status says if it may still be true, else show this row.
    Await(Row),
    /// Write the draft as it is.
    Amend,
    /// Leave the status alone.
    Silent,
}

/// A section's result: go on with a value, or stop with the row that applies.
pub(super) type Step<T = ()> = Result<T, Verdict>;

pub(super) fn show<T>(row: Row) -> Step<T> {
    Err(Verdict::Show(row))
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// What the stored `Operation` condition turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Absent,
    Read,
    Unreadable,
}

pub(super) struct Pass<'a> {
    pub lease: &'a Lease,
    pub binding: &'a HostBinding,
    pub seen: &'a Observations,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub nonce: u64,
    pub memory: Memory,
    /// The draft. What is stored stays in `lease.status`.
    pub status: Status,
    pub op: Operation,
    /// Its `writes` follow the status, which `conclude` puts first.
    pub out: Decision,
}

impl<'a> Pass<'a> {
    pub fn new(Input { lease, binding, seen, policy, now, nonce }: Input<'a>) -> Self {
        let (memory, op) = match Operation::of(&lease.status) {
            Ok(Some(op)) => (Memory::Read, op),
            Ok(None) => (Memory::Absent, Operation::default()),
            Err(_) => (Memory::Unreadable, Operation { lost: true, ..Operation::default() }),
        };
        let (status, out) = (lease.status.clone(), Decision::default());
        let mut pass = Self { lease, binding, seen, policy, now, nonce, memory, status, op, out };
        pass.restamp();
        pass.op.bind(&lease.meta.uid);
        pass.op.fresh = match lease.status.latest_job() {
            None => pass.op.fresh || !lease.has_finalizer(),
            Some(job) => pass.op.fresh && job.is_intent(),
        };
        // If `adopt` lapsed on a new lease, the running server would be imaged.
        let lasting = pass.ordered() == Some(Request::Adopt) && pass.is_untouched();
        pass.op.order.take_if(|order| order.config_version != lease.spec.config_version && !lasting);
        if memory == Memory::Absent {
            pass.echo_trigger(lease.spec.restart_trigger);
        }
        // OSAC's earliest releases stamped no version on their jobs.
        if let Some(job) = pass.latest_job_mut()
            && (job.kind, job.state, job.config_version.as_str()) == (JobType::Provision, JobState::Succeeded, "")
        {
            job.config_version.clone_from(&lease.spec.config_version);
        }
        pass
    }

    /// A new CRD can change the config version of a spec that nobody has edited. That is no cause for a job, so all that
    /// bears the earlier version is given the new one.
    fn restamp(&mut self) {
        let (lease, version) = (self.lease, self.version());
        let lost_its_type = lease.spec.host_type.is_none() && !self.op.untyped;
        self.op.untyped = lease.spec.host_type.is_none();
        let stored = &lease.status.desired_config_version;
        if stored == version {
            return;
        }
        let described = [ConditionType::ProvisionTemplateComplete, ConditionType::DeprovisionTemplateComplete]
            .into_iter()
            .any(|name| {
                lease.status.condition(name).is_some_and(|it| it.observed_generation == Some(lease.meta.generation))
            });
        let unedited = described && self.op.uid == lease.meta.uid && self.op.owner == self.policy.host_class;
        let mut earlier = Vec::from_iter(Some(stored.clone()).filter(|stored| unedited && !stored.is_empty()));
        if lease.spec.host_type.is_none() || self.memory == Memory::Absent && lease.status.latest_job().is_some() {
            let listed = self.binding.entry.as_ref().and_then(|host| host.host_type.as_deref());
            let types = if lease.spec.host_type.is_none() { vec![listed, Some("")] } else { vec![None] };
            earlier.extend(types.into_iter().filter_map(|host_type| lease.config_version_with(host_type)));
        }
        if lost_its_type && !earlier.contains(stored) {
            // It was edited as well, and there is no telling whether the edit calls for a job.
            self.op.vouched.clear();
        }
        let (op, status) = (&mut self.op, &mut self.status);
        let launches = op.launch.iter_mut().chain(&mut op.doubtful).map(|launch| &mut launch.config_version);
        let stamps = status.jobs.iter_mut().map(|job| &mut job.config_version).chain(launches);
        let stamps = stamps.chain(op.order.iter_mut().map(|order| &mut order.config_version));
        for stamp in stamps.chain([&mut op.vouched, &mut status.desired_config_version]) {
            if earlier.contains(stamp) {
                version.clone_into(stamp);
            }
        }
    }

    pub fn version(&self) -> &'a str {
        &self.lease.spec.config_version
    }

    pub fn ordered(&self) -> Option<Request> {
        self.op.order.as_ref().map(|order| order.request)
    }

    pub fn latest_job_mut(&mut self) -> Option<&mut Job> {
        self.status.jobs.iter_mut().rfind(|job| job.touches_host())
    }

    /// Whether `time` has come. If not, we wake for it.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
        }
        self.now >= time
    }

    /// Kubernetes keeps whole seconds.
    pub fn timestamp(&self) -> String {
        format!("{:.0}", self.now)
    }

    /// Sets one of our conditions for the current generation, leaving the others as they are.
    pub fn set(&mut self, name: ConditionType, status: impl Into<Truth>, reason: &str, message: &str) {
        let (status, stored) = (status.into(), self.lease.status.condition(name));
        let unchanged = stored.filter(|stored| stored.status == status && !stored.last_transition_time.is_empty());
        let condition = Condition {
            name: name.to_string(),
            status,
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: unchanged.map_or_else(|| self.timestamp(), |c| c.last_transition_time.clone()),
            observed_generation: Some(self.lease.meta.generation),
            foreign: stored.map(|stored| stored.foreign.clone()).unwrap_or_default(),
        };
        match self.status.conditions.iter_mut().find(|existing| existing.name == condition.name) {
            Some(existing) => *existing = condition,
            None => self.status.conditions.push(condition),
        }
    }

    /// L11 and L12.
    pub fn trouble_row(&mut self, failures: &FailureStreak) -> Row {
        let (reason, message) = (failures.fault.reason, failures.fault.message.as_str());
        if !failures.fault.is_transient() {
            return Row::stalled(reason, message);
        }
        // The stored phase carries an outage's age across a restart.
        let stored = self.lease.status.headline();
        let outlasted = (stored.phase, stored.reason) == (Some(Phase::Failed), Some(reason))
            || self.reached(later(failures.since, self.policy.retry.stalled));
        Row::failed(reason, message).in_phase(if outlasted { Phase::Failed } else { Phase::Progressing })
    }

    /// L9: waits out the store's last refusal of a record, the finalizer or the spec.
    pub fn await_permission(&mut self) -> Step {
        match &self.seen.write_failures {
            Some(failures) if !self.reached(failures.again_at) => show(Row::failed(
                Reason::FinalizerFailed,
                format!("The lease or its host record could not be updated; trying again. {}", failures.fault.message),
            )),
            _ => Ok(()),
        }
    }

    /// Ends the pass with one write that is not a status.
    pub fn write_only<T>(&mut self, write: Write) -> Step<T> {
        self.await_permission()?;
        self.out.writes.push(write);
        Err(Verdict::Silent)
    }
}
