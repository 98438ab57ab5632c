//! Turns a draft into a status. No other file sets a condition, and this one holds every state to the rule that Ready
//! means ready.

use super::{
    deadline,
    draft::{Allocation, Draft, Expiry, Findings, PowerFinding, StoredMemory},
    jobs::{self, JobStage},
    outcome::{Severity, State, StatusUpdate},
    previous::EVIDENCE,
    readiness::{is_still_ready, stands_ready},
};
use crate::{
    fault::Reason,
    host::{Health, PowerState},
    lease::{Condition, ConditionType as Type, Job, Kind, Operation, PAUSED_ANNOTATION, Phase, Status, Truth},
    plan::decision::Input,
    text::sanitize,
};

/// `None` leaves the status unwritten.
pub fn render(cx: &Input, draft: &Draft, update: &StatusUpdate) -> Option<Status> {
    let status = (!matches!(update, StatusUpdate::NoWrite)).then(|| cx.previous().whole().clone())?;
    let mut writer = StatusWriter { cx, status };
    writer.status.desired_config_version.clone_from(&draft.jobs.desired_version);
    writer.set_findings(&draft.findings);
    writer.set_expiry(draft);
    writer.set_health(&draft.findings);
    writer.forget_what_a_job_changes(draft);
    match update {
        StatusUpdate::Report(state) | StatusUpdate::Pending(state) => writer.report(draft, state.clone()),
        StatusUpdate::StillReady(state) => {
            writer.carry_evidence();
            writer.report(draft, state.clone().in_phase(Phase::Ready));
        }
        StatusUpdate::Paused => writer.pause(draft),
        StatusUpdate::StandDown => {
            let message =
                "The lease's hostClass is no longer this controller's. Whoever manages the new class takes over.";
            writer.set(Type::Paused, true, Reason::NotAuthoritative.into(), message);
            writer.set(Type::Ready, Truth::Unknown, Reason::NotAuthoritative.into(), message);
        }
        StatusUpdate::SaveMemoryOnly | StatusUpdate::NoWrite => {}
    }
    let Draft { jobs, power, requests, .. } = draft;
    // What we cannot read may matter to the release that wrote it, so it stays until a person decides.
    if draft.stored != StoredMemory::Unreadable || requests.received.is_some() {
        let mut claim = draft.claim.clone();
        claim.known_from_birth &= jobs.latest().is_none_or(Job::is_intent);
        let operation = Operation {
            claim,
            jobs: jobs.memory.clone(),
            power: power.memory.clone(),
            requests: requests.clone(),
            expiry: draft.expiry.clone(),
            causes: draft.causes.clone(),
        };
        writer.set(Type::Operation, true, "Recorded", &operation.to_json());
    }
    let powered_on = power.powered_on.filter(|_| !(cx.lease.is_deleted() && jobs.has_begun_wipe()));
    Some(Status { jobs: jobs.history.clone(), powered_on, restart_trigger: power.restart_trigger, ..writer.status })
}

struct StatusWriter<'a> {
    cx: &'a Input<'a>,
    status: Status,
}

impl StatusWriter<'_> {
    /// Sets one of our conditions for the current generation, leaving the others as they are.
    fn set(&mut self, name: Type, status: impl Into<Truth>, reason: &str, message: &str) {
        let (status, stored) = (status.into(), self.cx.previous().whole().condition(name));
        let unchanged = stored.filter(|stored| stored.status == status && !stored.last_transition_time.is_empty());
        let condition = Condition {
            name: <&str>::from(name).into(),
            status,
            reason: reason.into(),
            message: message.to_owned(),
            last_transition_time: unchanged
                .map_or_else(|| self.cx.timestamp().into(), |c| c.last_transition_time.clone()),
            observed_generation: Some(self.cx.lease.meta.generation),
            foreign: stored.map(|stored| stored.foreign.clone()).unwrap_or_default(),
        };
        match self.status.conditions.iter_mut().find(|existing| existing.name == condition.name) {
            Some(existing) => *existing = condition,
            None => self.status.conditions.push(condition),
        }
    }

    fn set_findings(&mut self, findings: &Findings) {
        // OSAC's API shows an instance as failed for any reason but those that its own operator gives.
        let (claiming, no_host) = match self.cx.lease.kind {
            Kind::HostLease => (Reason::Allocating.into(), Reason::NoFreeHost.into()),
            Kind::BareMetalInstance => ("Progressing", "NoMatchingHosts"),
        };
        match &findings.allocation {
            Some(Allocation::Done) => self.set(Type::Allocated, true, "Allocated", ""),
            Some(Allocation::Claiming) => self.set(Type::Allocated, false, claiming, ""),
            Some(Allocation::NoFreeHost(message)) => self.set(Type::Allocated, false, no_host, message),
            None => {}
        }
        match &findings.preflight {
            Some(Ok(())) => self.set(Type::PreflightPassed, true, "Passed", ""),
            Some(Err(state)) => self.set(Type::PreflightPassed, false, state.reason.into(), &state.message),
            None => {}
        }
        match findings.power {
            Some(PowerFinding::Synced(PowerState::On)) => self.set(Type::PowerSynced, true, "PowerOn", ""),
            Some(PowerFinding::Synced(_)) => self.set(Type::PowerSynced, true, "PowerOff", ""),
            Some(PowerFinding::Changing) => self.set(Type::PowerSynced, false, "Progressing", ""),
            Some(PowerFinding::LeftToJob) => {
                self.set(Type::PowerSynced, false, "Progressing", "Power is left to the playbook while its job runs.");
            }
            Some(PowerFinding::Failed(reason, message)) => self.set(Type::PowerSynced, false, reason.into(), message),
            None => {}
        }
        if let Some(access) = &findings.access {
            self.set(Type::Access, true, "Installed", access);
        }
        if findings.moved {
            self.set(Type::PowerSynced, Truth::Unknown, "Progressing", "");
            self.set(Type::Available, false, "NotProvisioned", "");
        }
    }

    fn remove(&mut self, name: Type) {
        self.status.conditions.retain(|condition| condition.name != <&str>::from(name));
    }

    fn set_expiry(&mut self, draft: &Draft) {
        let (truth, reason, message) = match &draft.findings.expiry {
            None => return,
            Some(Expiry::NoDeadline) => return self.remove(Type::Expiring),
            Some(Expiry::Distant(message)) => (Truth::False, "DeadlineSet", message),
            Some(Expiry::Near(message)) => (Truth::True, Reason::Expiring.into(), message),
            Some(Expiry::Past(message)) => (Truth::True, Reason::Expired.into(), message),
            Some(Expiry::Invalid(message)) => (Truth::Unknown, Reason::InvalidDeadline.into(), message),
        };
        self.set(Type::Expiring, truth, reason, message);
    }

    fn set_health(&mut self, findings: &Findings) {
        let has_critical_part = self.cx.binding.host_status.as_ref().is_some_and(|status| status.has_critical_part);
        match findings.health.map(|health| health.max(has_critical_part.then_some(Health::Critical))) {
            _ if self.cx.policy.inventory.is_none() || findings.moved => self.remove(Type::HostHealthy),
            None => {}
            Some(None) => self.set(Type::HostHealthy, Truth::Unknown, "NotReported", ""),
            Some(Some(health)) => {
                let status = self.cx.binding.host_status.as_ref().filter(|_| health != Health::Ok);
                let parts = status.map(|status| sanitize(&status.faults.join("; "))).unwrap_or_default();
                self.set(Type::HostHealthy, health != Health::Critical, &health.to_string(), &parts);
            }
        }
    }

    fn forget_what_a_job_changes(&mut self, draft: &Draft) {
        if draft.jobs.is_active() || draft.findings.moved {
            self.remove(Type::Access);
        }
        if self.cx.lease.is_deleted()
            && draft.jobs.has_begun_wipe()
            && self.status.condition(Type::PowerSynced).is_some()
        {
            self.set(Type::PowerSynced, Truth::Unknown, "Progressing", "Power is left to the wipe.");
        }
    }

    /// Repeats the stored evidence for the current generation.
    fn carry_evidence(&mut self) {
        for name in EVIDENCE {
            if let Some(condition) = self.cx.previous().whole().condition(name) {
                self.set(name, true, &condition.reason, &condition.message);
            }
        }
    }

    fn report(&mut self, draft: &Draft, mut state: State) {
        self.describe_spec(draft);
        let (generation, expired) =
            (self.cx.lease.meta.generation, draft.expiry.expired && !self.cx.lease.is_deleted());
        if self.cx.lease.is_deleted() {
            state.phase = Phase::Deleting;
        } else if expired {
            // An ended lease is not at work. What is wrong with it still shows, in `Degraded`.
            state.phase = Phase::Failed;
            if state.severity == Severity::Progressing {
                state.severity = Severity::None;
            }
        } else if state.phase == Phase::Ready && !EVIDENCE.into_iter().all(|name| self.status.holds(name, generation)) {
            state = State::preflight();
        }
        // OSAC's API takes any word on an instance's power to mean that it is installed.
        let installing = state.phase == Phase::Progressing && jobs::stage(self.cx, draft) != JobStage::Done;
        if self.cx.lease.kind == Kind::BareMetalInstance
            && installing
            && self.status.condition(Type::PowerSynced).is_some()
        {
            self.set(
                Type::PowerSynced,
                Truth::Unknown,
                "Progressing",
                "Power is left to the playbook while its job runs.",
            );
        }
        self.status.phase = Some(state.phase);
        let headline = match state.phase {
            Phase::Ready => State::ready(),
            _ if expired && state.reason != Reason::Expired => {
                State::working(Reason::Expired, deadline::expired_message(self.cx, &draft.expiry))
            }
            _ => state.clone(),
        };
        self.set(Type::Ready, state.phase == Phase::Ready, headline.reason.into(), &headline.message);
        self.set_severity(draft, Some(&state));
        self.set(Type::Paused, false, "Active", "");
    }

    fn pause(&mut self, draft: &Draft) {
        let (cx, live) = (self.cx, !self.cx.lease.is_deleted());
        let (reason, message) = if cx.lease.is_paused() {
            (
                Reason::Paused,
                format!("Nothing is done to this lease until the annotation {PAUSED_ANNOTATION} is removed."),
            )
        } else if cx.policy.paused {
            (Reason::Paused, "Nothing is done to any lease until an operator turns the setting `paused` off.".into())
        } else {
            (
                Reason::HostMaintenance,
                "An operator is working on the host. No job or reset is begun until that ends.".into(),
            )
        };
        let reason = reason.into();
        let contradicted = draft.findings.power.is_some() || matches!(draft.findings.preflight, Some(Err(_)));
        if live && !contradicted && is_still_ready(cx, draft) {
            self.carry_evidence();
            self.set(Type::Ready, true, Reason::Ready.into(), &State::ready().message);
        } else if live && !contradicted && cx.previous().passed_preflight().is_none() && stands_ready(cx, draft) {
            // Another controller's `Ready`, which we neither confirm nor disturb.
            self.set(Type::Ready, Truth::Unknown, reason, &message);
        } else {
            if self.status.phase == Some(Phase::Ready) || !live && cx.in_maintenance() {
                self.status.phase = Some(if live { Phase::Progressing } else { Phase::Deleting });
            }
            self.set(Type::Ready, false, reason, &message);
        }
        self.describe_spec(draft);
        self.set_severity(draft, None);
        self.set(Type::Paused, true, reason, &message);
    }

    /// Sets what follows from the spec and the job history alone.
    fn describe_spec(&mut self, draft: &Draft) {
        let (cx, latest) = (self.cx, draft.jobs.latest());
        let preflight = self.status.condition(Type::PreflightPassed);
        if draft.jobs.desired_version != cx.version()
            && preflight.is_some_and(|condition| condition.observed_generation != Some(cx.lease.meta.generation))
        {
            self.set(Type::PreflightPassed, Truth::Unknown, Reason::Preflight.into(), "");
        }
        cx.version().clone_into(&mut self.status.desired_config_version);
        let (name, has_job) = if cx.lease.is_deleted() {
            (Type::DeprovisionTemplateComplete, draft.jobs.has_begun_wipe() || cx.holds_dirty_host())
        } else {
            (Type::ProvisionTemplateComplete, cx.lease.spec.has_template())
        };
        match jobs::stage(cx, draft) {
            stage if !has_job && (stage == JobStage::Done || cx.lease.is_deleted()) => {
                self.set(name, true, "NoTemplate", "")
            }
            JobStage::Done => self.set(name, true, "Succeeded", ""),
            JobStage::Failed => {
                let outcome = latest.map(jobs::outcome_text).unwrap_or_default();
                self.set(name, false, Reason::TemplateFailed.into(), outcome.trim_start());
            }
            JobStage::Due | JobStage::Active => self.set(name, false, "Progressing", ""),
        }
    }

    /// Sets `Progressing`, `Degraded` and `Stalled` from the state, and `Available` from `Ready`.
    fn set_severity(&mut self, draft: &Draft, state: Option<&State>) {
        let severity = state.map_or(Severity::None, |state| state.severity);
        for (name, raised, otherwise) in [
            (Type::Progressing, severity == Severity::Progressing, "Idle"),
            (Type::Degraded, matches!(severity, Severity::Degraded | Severity::Stalled), "AsExpected"),
            (Type::Stalled, severity == Severity::Stalled, "AsExpected"),
        ] {
            match state.filter(|_| raised) {
                Some(state) => self.set(name, true, state.reason.into(), &state.message),
                None => self.set(name, false, otherwise, ""),
            }
        }
        let undisturbed = !self.cx.lease.is_deleted() && !draft.jobs.is_active();
        let available = self.status.is_true(Type::Ready) || (self.status.is_true(Type::Available) && undisturbed);
        self.set(Type::Available, available, if available { "Provisioned" } else { "NotProvisioned" }, "");
    }
}
