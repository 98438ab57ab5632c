//! The state of one decision: each concern's memory as it is to be stored, and what has been found on the way.

use super::{jobs::Jobs, outcome::State, previous::Previous};
use crate::{
    fault::Reason,
    host::{Health, PowerState, Withdrawal},
    lease::{CauseMemory, ClaimMemory, ExpiryMemory, HostRecord, JobState, JobType, Operation, Request, RequestMemory},
    plan::{
        admission::{Limits, stagger_group},
        decision::{Fact, Input},
        fleet::Claim,
        power::Power,
        schedule::Schedule,
    },
};

/// What the stored `Operation` condition turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StoredMemory {
    Absent,
    Read,
    Unreadable,
}

pub struct Draft {
    pub stored: StoredMemory,
    pub claim: ClaimMemory,
    pub jobs: Jobs,
    pub power: Power,
    pub requests: RequestMemory,
    pub expiry: ExpiryMemory,
    pub causes: CauseMemory,
    pub findings: Findings,
    pub schedule: Schedule,
    pub facts: Vec<Fact>,
    /// Facts that hold only once this decision's status is stored, so that each is told once.
    pub news: Vec<Fact>,
}

/// What `render` turns into conditions. `None` leaves a condition as it is.
#[derive(Default)]
pub struct Findings {
    pub allocation: Option<Allocation>,
    pub preflight: Option<Result<(), State>>,
    pub power: Option<PowerFinding>,
    /// How to reach what a job has just installed.
    pub access: Option<String>,
    pub expiry: Option<Expiry>,
    /// What the BMC says of the host's health. The inner `None` is unknown.
    pub health: Option<Option<Health>>,
    /// The lease has left one host for another.
    pub moved: bool,
}

pub enum Allocation {
    NoFreeHost(String),
    Claiming,
    Done,
}

/// Where a lease stands against its deadline, and what to tell its tenant.
pub enum Expiry {
    NoDeadline,
    Distant(String),
    Near(String),
    Past(String),
    Invalid(String),
}

pub enum PowerFinding {
    Synced(PowerState),
    Changing,
    LeftToJob,
    Failed(Reason, &'static str),
}

impl<'a> Input<'a> {
    pub(super) fn previous(&self) -> Previous<'a> {
        Previous::of(self.lease)
    }

    pub(super) fn version(&self) -> &'a str {
        &self.lease.spec.config_version
    }

    /// Whether an operator has their hands on the host that the lease holds.
    pub(super) fn in_maintenance(&self) -> bool {
        self.binding.withdrawal == Some(Withdrawal::Maintenance) && self.record().is_some() && !self.binding.allocating
    }

    /// The kind of job that the lease can need.
    pub(super) fn job_type(&self) -> JobType {
        if self.lease.is_deleted() { JobType::Deprovision } else { JobType::Provision }
    }

    /// The host's record, if it names this lease.
    pub(super) fn record(&self) -> Option<&'a HostRecord> {
        if let Claim::Ours(record) = &self.binding.claim { Some(record) } else { None }
    }

    pub(super) fn holds_dirty_host(&self) -> bool {
        self.record().is_some_and(|record| record.dirty.is_some())
    }

    /// Kubernetes keeps whole seconds.
    pub(super) fn timestamp(&self) -> String {
        format!("{:.0}", self.now)
    }
}

impl Draft {
    /// Starts from what is stored, less whatever no longer applies.
    pub fn recall(cx: &Input) -> Self {
        let (lease, status) = (cx.lease, cx.previous().whole());
        let (stored, Operation { claim, jobs, power, requests, expiry, causes }) = match cx.previous().operation() {
            Ok(Some(operation)) => (StoredMemory::Read, operation),
            Ok(None) => (StoredMemory::Absent, Operation::default()),
            Err(_) => (StoredMemory::Unreadable, Operation::default()),
        };
        let mut draft = Self {
            stored,
            claim,
            jobs: Jobs {
                memory: jobs,
                history: status.jobs.clone(),
                desired_version: status.desired_config_version.clone(),
            },
            power: Power { memory: power, powered_on: status.powered_on, restart_trigger: status.restart_trigger },
            requests,
            expiry,
            causes,
            findings: Findings::default(),
            schedule: Schedule::new(cx.now, cx.seen.bmc_event),
            facts: Vec::new(),
            news: Vec::new(),
        };
        draft.jobs.memory.outcome_unknown |= stored == StoredMemory::Unreadable;
        draft.restamp(cx);
        draft.bind_to(&lease.meta.uid);
        draft.claim.known_from_birth = match draft.jobs.latest() {
            None => draft.claim.known_from_birth || !lease.has_finalizer(),
            Some(job) => draft.claim.known_from_birth && job.is_intent(),
        };
        // If `adopt` lapsed on a new lease, the running server would be imaged.
        let lasting = draft.requests.pending() == Some(Request::Adopt) && draft.is_untouched();
        draft.requests.pending_job.take_if(|pending| pending.config_version != cx.version() && !lasting);
        if stored == StoredMemory::Absent {
            draft.power.echo_trigger(lease.spec.restart_trigger);
        }
        // OSAC's earliest releases stamped no version on their jobs.
        if let Some(job) = draft.jobs.latest_mut()
            && (job.kind, job.state, job.config_version.as_str()) == (JobType::Provision, JobState::Succeeded, "")
        {
            cx.version().clone_into(&mut job.config_version);
        }
        draft
    }

    /// A new CRD can change the config version of a spec that nobody has edited. That is no cause for a job, so all that
    /// bears the earlier version is given the new one.
    fn restamp(&mut self, cx: &Input) {
        let (lease, untyped, stored) = (cx.lease, cx.lease.spec.host_type.is_none(), &self.jobs.desired_version);
        let lost_its_type = !std::mem::replace(&mut self.claim.untyped, untyped) && untyped;
        if stored == cx.version() {
            return;
        }
        let ours = self.claim.lease_uid == lease.meta.uid && self.claim.owner_class == cx.policy.host_class;
        let unedited = ours && !stored.is_empty() && cx.previous().describes_this_generation();
        let mut earlier = Vec::from_iter(unedited.then(|| stored.clone()));
        if untyped {
            let listed = cx.binding.entry.as_ref().and_then(|host| host.host_type.as_deref());
            earlier.extend([listed, Some("")].into_iter().filter_map(|host_type| lease.config_version_with(host_type)));
        } else if self.stored == StoredMemory::Absent && self.jobs.latest().is_some() {
            earlier.extend(lease.config_version_with(None));
        }
        if lost_its_type && !earlier.contains(stored) {
            // It was edited as well, and there is no telling whether the edit calls for a job.
            self.claim.accepted_version.clear();
        }
        let pending = self.requests.pending_job.iter_mut().map(|pending| &mut pending.config_version);
        let stamps = self.jobs.versions_mut().chain(pending).chain([&mut self.claim.accepted_version]);
        stamps.filter(|stamp| earlier.contains(stamp)).for_each(|stamp| cx.version().clone_into(stamp));
    }

    /// A copy that is restored from a backup has another uid. What was asked of the original does not carry over to it.
    fn bind_to(&mut self, uid: &str) {
        if !self.claim.lease_uid.is_empty() && self.claim.lease_uid != uid {
            self.requests = RequestMemory { ignored: self.requests.ignored.take(), ..RequestMemory::default() };
            (self.power.memory.reset, self.power.memory.restart, self.claim.known_from_birth) = (None, None, false);
        }
        uid.clone_into(&mut self.claim.lease_uid);
    }

    /// What expiry has switched off comes back on, even if the spec asks for nothing.
    pub fn wanted_power(&self, cx: &Input) -> Option<PowerState> {
        let wanted = cx.lease.spec.powered_on.or(self.expiry.switched_off.then_some(true));
        if self.expiry.expired { Some(PowerState::Off) } else { wanted.map(PowerState::from) }
    }

    /// Whether the lease has yet to take its host. One that we take over has it already, even without a record.
    pub fn is_newcomer(&self, cx: &Input) -> bool {
        cx.record().is_none() && self.claim.known_from_birth
    }

    /// Whether a person chose the host, and no job has run on it for this lease or can be running.
    pub fn is_untouched(&self) -> bool {
        let memory = &self.jobs.memory;
        self.jobs.latest().is_none()
            && memory.launch.as_ref().is_none_or(|launch| launch.no_effect)
            && memory.unconfirmed.is_empty()
            && !self.claim.self_allocated
    }

    pub fn limits(&self, cx: &Input) -> Limits {
        let staggered = stagger_group(cx.policy, cx.binding.entry.as_deref()).is_some();
        Limits {
            guarded: cx.policy.guard.is_some() && !self.requests.guard_waived,
            staggered,
            answer: cx.seen.admission,
        }
    }

    /// A check that has to be made again does not cost the lease its place.
    pub fn keep_place_in_queue(&mut self, cx: &Input) {
        let asked = &mut self.schedule.probes.admission;
        *asked = asked.or(cx.seen.admission.map(|(request, _)| request));
    }
}
