//! The stored status. No other part of the planner reads it, so every way in which it serves as memory is here.

use jiff::Timestamp;

use super::outcome::{Severity, State};
use crate::{
    fault::Reason,
    host::PowerState,
    lease::{ConditionType as Type, Job, Lease, Operation, Phase, Request, Status, Truth, UnreadableOperation},
};

/// What `Ready` rests on.
pub const EVIDENCE: [Type; 3] = [Type::PreflightPassed, Type::ProvisionTemplateComplete, Type::PowerSynced];

#[derive(Clone, Copy)]
pub struct Previous<'a> {
    status: &'a Status,
    generation: i64,
    asks_to_adopt: bool,
}

impl<'a> Previous<'a> {
    pub fn of(lease: &'a Lease) -> Self {
        Self {
            status: &lease.status,
            generation: lease.meta.generation,
            asks_to_adopt: lease.request() == Some("adopt"),
        }
    }

    /// For a draft to start from, and the next status to be written over.
    pub(super) fn whole(self) -> &'a Status {
        self.status
    }

    pub fn operation(self) -> Result<Option<Operation>, UnreadableOperation> {
        Operation::of(self.status)
    }

    /// The deadline in force.
    pub fn deadline(self) -> Option<Timestamp> {
        self.status.condition(Type::Expiring).and(self.operation().ok()??.expiry.deadline)
    }

    pub fn is_expired(self) -> bool {
        self.status.condition(Type::Expiring).is_some()
            && self.operation().ok().flatten().is_some_and(|it| it.expiry.expired)
    }

    /// Whether `adopt` has been asked for, and has yet to be carried out.
    pub fn is_adopting(self) -> bool {
        let is_recorded = |it: Operation| [it.requests.received, it.requests.pending()].contains(&Some(Request::Adopt));
        self.asks_to_adopt || self.operation().ok().flatten().is_some_and(is_recorded)
    }

    pub fn latest_job(self) -> Option<&'a Job> {
        self.status.latest_job()
    }

    /// The addresses in an instance's `status.hardware.nics`.
    pub(super) fn nics(self) -> Vec<String> {
        let nics = self.status.foreign.get("hardware").and_then(|hardware| hardware["nics"].as_array());
        nics.into_iter().flatten().map(|nic| nic["mac"].as_str().unwrap_or_default().to_owned()).collect()
    }

    pub(super) fn has_jobs(self, jobs: &[Job]) -> bool {
        self.status.jobs == jobs
    }

    pub fn phase(self) -> Option<Phase> {
        self.status.phase
    }

    /// `None` until we have written the status.
    pub fn reason(self) -> Option<Reason> {
        self.status.headline().reason
    }

    pub(super) fn is_degraded(self) -> bool {
        self.status.is_true(Type::Degraded)
    }

    /// The state that we last reported, unless the spec or the phase has changed since.
    pub(super) fn state(self) -> Option<State> {
        let ready = self.status.condition(Type::Ready)?;
        let (headline, phase) = (self.status.headline(), self.status.phase?);
        let current =
            ready.observed_generation == Some(self.generation) && ready.status == Truth::from(phase == Phase::Ready);
        let severity = match (headline.stalled, headline.degraded) {
            (true, _) => Severity::Stalled,
            (_, true) => Severity::Degraded,
            _ if self.status.is_true(Type::Progressing) => Severity::Progressing,
            _ => Severity::None,
        };
        current.then_some(State { phase, severity, reason: headline.reason?, message: headline.message.to_owned() })
    }

    /// Whether the lease takes one of `aap.max_running`.
    pub fn holds_job_slot(self) -> bool {
        self.latest_job().is_some_and(Job::is_active) && self.reason().is_none_or(|reason| reason.rules().follows_jobs)
    }

    pub fn was_allocated_by_us(self) -> bool {
        self.status.is_true(Type::Allocated)
    }

    /// Whether the phase is `Ready` and nothing else in the status denies it.
    pub(super) fn claims_ready(self, wanted_on: Option<bool>) -> bool {
        let shown = |name: Type| self.status.condition(name).map(|condition| condition.status);
        self.status.phase == Some(Phase::Ready)
            && EVIDENCE.into_iter().all(|name| shown(name).is_none_or(|truth| truth == Truth::True))
            && shown(Type::Ready) != Some(Truth::False)
            && wanted_on.zip(self.status.powered_on).is_none_or(|(wanted, shown)| wanted == shown)
    }

    pub(super) fn has_all_evidence(self) -> bool {
        EVIDENCE.into_iter().all(|name| self.status.is_true(name))
    }

    /// `None` if we have never checked the lease.
    pub(super) fn passed_preflight(self) -> Option<bool> {
        self.status.condition(Type::PreflightPassed).map(|condition| condition.status == Truth::True)
    }

    pub(super) fn failed_preflight_for(self, reason: Reason) -> bool {
        self.status.condition(Type::PreflightPassed).is_some_and(|condition| condition.reason.parse() == Ok(reason))
    }

    pub(super) fn last_synced(self) -> Option<PowerState> {
        self.status.powered_on.filter(|_| self.status.is_true(Type::PowerSynced)).map(PowerState::from)
    }

    /// Whether `desiredConfigVersion` was worked out for this generation of the spec.
    pub(super) fn describes_this_generation(self) -> bool {
        let conditions = [Type::ProvisionTemplateComplete, Type::DeprovisionTemplateComplete];
        conditions
            .into_iter()
            .filter_map(|name| self.status.condition(name))
            .any(|it| it.observed_generation == Some(self.generation))
    }
}
