//! Turns a verdict into a status, and holds every row to the rule that Ready means ready.

use super::{
    Decision, Write,
    pass::{Memory, Pass, Verdict},
    provisioning::Progress,
    row::{Flags, Row},
};
use crate::{
    fault::Reason,
    lease::{ConditionType as Type, Job, Phase, Truth},
};

const EVIDENCE: [Type; 3] = [Type::PreflightPassed, Type::ProvisionTemplateComplete, Type::PowerSynced];

impl Pass<'_> {
    pub fn conclude(mut self, verdict: Verdict) -> Decision {
        let drafted = match verdict {
            Verdict::Show(row) => {
                self.render(row);
                true
            }
            Verdict::Await(fallback) => {
                self.keep_turn();
                self.row_while_waiting(fallback).map(|row| self.render(row)).is_some()
            }
            Verdict::Amend => true,
            Verdict::Silent => false,
        };
        if drafted {
            self.op.fresh &= self.status.latest_job().is_none_or(Job::is_intent);
            // What we cannot read may matter to the release that wrote it, so it stays until a person decides.
            if self.memory != Memory::Unreadable || self.op.request.is_some() {
                self.set(Type::Operation, true, "Recorded", &self.op.to_json());
            }
            if self.out.action.is_some() || self.status != self.lease.status {
                self.out.writes.insert(0, Write::Status(self.status));
            }
        }
        self.out
    }

    /// Whether the stored phase is `Ready`, the history bears that out, and the spec calls for no work that we know of.
    pub fn stands_ready(&self) -> bool {
        let (stored, spec) = (&self.lease.status, &self.lease.spec);
        let denies = |name: Type| stored.condition(name).is_some_and(|condition| condition.status != Truth::True);
        // An allocator writes `Ready` on a lease that nobody has managed yet.
        let was_managed =
            stored.is_true(Type::PreflightPassed) || stored.latest_job().is_some() || self.lease.has_finalizer();
        stored.phase == Some(Phase::Ready)
            && was_managed
            && self.binding.host_id == spec.host_id
            && !EVIDENCE.into_iter().any(denies)
            && stored.condition(Type::Ready).is_none_or(|ready| ready.status != Truth::False)
            && spec.powered_on.zip(stored.powered_on).is_none_or(|(wanted, shown)| wanted == shown)
            && (self.op.reset.is_none() && self.op.restart.is_none())
            && self.progress() == Progress::Done
            && self.doubt().is_none()
    }

    /// Whether a standing `Ready` is our own finding for this config version. If so, it is carried to this generation.
    pub fn carry_ready(&mut self) -> bool {
        let stored = &self.lease.status;
        let ours = self.stands_ready()
            && self.status.desired_config_version == self.version()
            && EVIDENCE.into_iter().all(|name| stored.is_true(name));
        for name in EVIDENCE {
            if let Some(condition) = stored.condition(name).filter(|_| ours) {
                self.set(name, true, &condition.reason, &condition.message);
            }
        }
        ours
    }

    /// The row that we last wrote, unless the spec or the phase has changed since.
    pub fn stored_row(&self) -> Option<Row> {
        let stored = &self.lease.status;
        let ready = stored.condition(Type::Ready)?;
        let (headline, phase) = (stored.headline(), stored.phase?);
        let current = ready.observed_generation == Some(self.lease.meta.generation)
            && ready.status == Truth::from(phase == Phase::Ready);
        let flags = match (headline.stalled, headline.degraded) {
            (true, _) => Flags::Stalled,
            (_, true) => Flags::Degraded,
            _ if stored.is_true(Type::Progressing) => Flags::Progressing,
            _ => Flags::None,
        };
        current.then_some(Row { phase, flags, reason: headline.reason?, message: headline.message.to_owned() })
    }

    /// `None` leaves the status unwritten.
    fn row_while_waiting(&self, fallback: Row) -> Option<Row> {
        let stored = self.stored_row();
        let contradicted = self.status.condition(Type::PowerSynced).is_some_and(|synced| synced.status != Truth::True);
        if !self.lease.is_deleted() && !contradicted && self.stands_ready() {
            return stored.map(|row| if row.reason == Reason::Paused { Row::ready() } else { row });
        }
        let awaits_the_same_checks = |row: &Row| match row.reason {
            Reason::TemplateFailed => self.progress() == Progress::Failed,
            Reason::BmcUnreachable
            | Reason::BmcAuthFailed
            | Reason::BmcUntrusted
            | Reason::BmcUnsupported
            | Reason::IdentityMismatch
            | Reason::AapUnreachable
            | Reason::AapAuthFailed
            | Reason::TemplateNotFound
            | Reason::TemplateUnusable
            | Reason::PoweringOn
            | Reason::PoweringOff
            | Reason::PowerTimeout
            | Reason::PowerFlapping
            | Reason::Restarting
            | Reason::Queued
            | Reason::TooManyLaunches
            | Reason::Held => row.phase != Phase::Ready,
            _ => false,
        };
        Some(stored.filter(awaits_the_same_checks).unwrap_or(fallback))
    }

    fn render(&mut self, mut row: Row) {
        self.describe_spec();
        if self.lease.is_deleted() {
            row.phase = Phase::Deleting;
        }
        let generation = self.lease.meta.generation;
        if row.phase == Phase::Ready && !EVIDENCE.into_iter().all(|name| self.status.holds(name, generation)) {
            row = Row::preflight();
        }
        self.status.phase = Some(row.phase);
        let headline = if row.phase == Phase::Ready { Row::ready() } else { row.clone() };
        self.set(Type::Ready, row.phase == Phase::Ready, headline.reason.into(), &headline.message);
        self.set_flags(Some(&row));
        self.set(Type::Paused, false, "Active", "");
    }

    /// Sets what follows from the spec and the job history alone.
    pub fn describe_spec(&mut self) {
        let (version, generation) = (self.version(), self.lease.meta.generation);
        let preflight = self.status.condition(Type::PreflightPassed);
        if self.status.desired_config_version != version
            && preflight.is_some_and(|condition| condition.observed_generation != Some(generation))
        {
            self.set(Type::PreflightPassed, Truth::Unknown, Reason::Preflight.into(), "");
        }
        version.clone_into(&mut self.status.desired_config_version);
        self.describe_jobs();
    }

    /// Sets `Progressing`, `Degraded` and `Stalled` from the row, and `Available` from the phase.
    pub fn set_flags(&mut self, row: Option<&Row>) {
        let flags = row.map_or(Flags::None, |row| row.flags);
        for (name, raised, otherwise) in [
            (Type::Progressing, flags == Flags::Progressing, "Idle"),
            (Type::Degraded, matches!(flags, Flags::Degraded | Flags::Stalled), "AsExpected"),
            (Type::Stalled, flags == Flags::Stalled, "AsExpected"),
        ] {
            match row.filter(|_| raised) {
                Some(row) => self.set(name, true, row.reason.into(), &row.message),
                None => self.set(name, false, otherwise, ""),
            }
        }
        let undisturbed = !self.lease.is_deleted() && self.status.latest_job().is_none_or(|job| !job.is_active());
        let available = self.status.is_true(Type::Ready) || (self.status.is_true(Type::Available) && undisturbed);
        self.set(Type::Available, available, if available { "Provisioned" } else { "NotProvisioned" }, "");
    }
}
