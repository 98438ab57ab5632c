//! L5 to L9: taking hold of the host, unless another lease has it or its past is in doubt.

use std::sync::Arc;

use super::{
    Claim, Write,
    pass::{Memory, Pass, Step, show},
    row::Row,
};
use crate::{
    config::Host,
    fault::Reason,
    lease::{Edit, Holder, HostRecord, JobState, JobType, Phase, Request},
    text::sanitize,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    UnreadableMemory,
    LostJob,
    DirtyFromAnother,
    NoLaunchShown,
    OtherVersion,
    Wiped,
    NoHistory,
}

impl Doubt {
    pub fn row(self, deleted: bool) -> Row {
        let cause = match self {
            Self::UnreadableMemory => "The Operation condition is damaged, or was written by a later release.",
            Self::LostJob => "AAP no longer shows how the latest job ended, and it may have succeeded.",
            Self::DirtyFromAnother => "The host still has the installation of a lease that is gone.",
            Self::NoLaunchShown => "The host was provisioned for this lease, but the lease's status shows no launch.",
            Self::OtherVersion => {
                "The latest job is for a different spec, and was run by another controller or under another CRD."
            }
            Self::Wiped => "The latest job was a deprovision job, yet the lease is not being deleted.",
            Self::NoHistory => "The lease has been managed before, but its job history is missing.",
        };
        let choices = match self {
            _ if deleted => "Once no job is running on the host, an operator must request `retry` or `abandon`.",
            Self::DirtyFromAnother => {
                "An operator must request `adopt` to keep it, request `reprovision` to overwrite it, or wipe the host \
                 and run `hostleased clear`."
            }
            _ => "An operator must request `adopt` to keep the host as it is, or `reprovision` to image it again.",
        };
        Row::stalled(Reason::NeedsDecision, format!("{cause} {choices}"))
    }
}

impl<'a> Pass<'a> {
    pub fn claim(&mut self) -> Step {
        self.op.wrong_machine |= self.binding.alias.is_some() && self.record().is_some();
        if let Some(row) = self.obstacle().or_else(|| Some(self.doubt()?.row(false))) {
            return show(row);
        }
        let decided = matches!(self.ordered(), Some(Request::Adopt | Request::Reprovision));
        let mut record = self.record_for_us();
        if self.ordered() == Some(Request::Adopt) && self.lease.spec.has_template() {
            record.dirty = Some(self.lease.spec.template_id.clone());
        } else if decided || self.history_leaves_dirty() {
            record.dirty.get_or_insert_with(|| self.lease.spec.template_id.clone());
        }
        self.ensure_record(record)?;
        if !self.lease.has_finalizer() {
            return self.write_only(Write::Edit(Edit::AddFinalizer));
        }
        if self.status.latest_job().is_some_and(|job| !job.is_intent() && job.config_version == self.version()) {
            self.version().clone_into(&mut self.op.vouched);
        }
        self.note_restart_trigger();
        Ok(())
    }

    /// L5 to L7.
    pub fn obstacle(&self) -> Option<Row> {
        let host = sanitize(&self.binding.host_id);
        if self.binding.entry.is_none() {
            let message = format!(
                "The host \"{host}\" is not in the host list. Correct externalHostID, or have an operator add the host."
            );
            Some(Row::stalled(Reason::UnknownHost, message))
        } else if self.binding.claim == Claim::Unreadable {
            Some(self.unreadable_row())
        } else if let Some(row) = self.alias_row() {
            Some(row)
        } else if self.binding.claim == Claim::HeldByOther {
            let message =
                format!("Another lease holds the host \"{host}\". This one goes ahead when that one is gone.");
            Some(Row::failed(Reason::HostConflict, message).in_phase(Phase::Progressing))
        } else if self.binding.host_id != self.lease.spec.host_id {
            let message = format!(
                "externalHostID was changed after the host \"{host}\" was provisioned. Change it back, or delete the \
                 lease to have that host wiped."
            );
            Some(Row::stalled(Reason::HostChanged, message))
        } else {
            None
        }
    }

    pub fn unreadable_row(&self) -> Row {
        let message = format!(
            "The record of the host \"{}\" is damaged, or was written by a later release, so nothing is done to the \
             host. An operator must restore the record, or remove it with `hostleased clear`.",
            sanitize(&self.binding.host_id)
        );
        Row::stalled(Reason::RecordUnreadable, message)
    }

    pub fn alias_row(&self) -> Option<Row> {
        let message = format!(
            "The host \"{}\" is the same machine as \"{}\", which another lease holds or has left unwiped. An \
             operator should check the host list.",
            sanitize(&self.binding.host_id),
            sanitize(self.binding.alias.as_ref()?)
        );
        Some(Row::failed(Reason::HostConflict, message).in_phase(Phase::Progressing))
    }

    /// Whether no job has run for the lease, or can be running.
    pub fn is_untouched(&self) -> bool {
        self.status.latest_job().is_none()
            && self.op.launch.as_ref().is_none_or(|launch| launch.no_effect)
            && self.op.doubtful.is_empty()
            && !self.op.allocated
    }

    /// L8.
    pub fn doubt(&self) -> Option<Doubt> {
        if self.op.lost {
            return Some(if self.memory == Memory::Unreadable { Doubt::UnreadableMemory } else { Doubt::LostJob });
        }
        if matches!(self.ordered(), Some(Request::Adopt | Request::Reprovision)) {
            return None;
        }
        if matches!(&self.binding.claim, Claim::Orphaned(record) if record.dirty.is_some()) {
            return Some(Doubt::DirtyFromAnother);
        }
        let dirty = self.record().is_some_and(|record| record.dirty.is_some());
        let idle = self.status.latest_job().is_none_or(|job| !job.is_active());
        if self.op.foreign_data && dirty && idle && !self.lease.spec.has_template() {
            return Some(Doubt::DirtyFromAnother);
        }
        let Some(job) = self.status.latest_job() else {
            let only_a_void_launch =
                self.op.launch.as_ref().is_some_and(|launch| launch.no_effect) && self.op.vouched.is_empty();
            return if dirty && !only_a_void_launch {
                Some(Doubt::NoLaunchShown)
            } else {
                self.lacks_history().then_some(Doubt::NoHistory)
            };
        };
        let ours = !self.is_new_to_us() && (job.is_intent() || job.config_version == self.op.vouched);
        if job.kind == JobType::Deprovision {
            Some(Doubt::Wiped)
        } else if job.config_version != self.version() && (!ours || job.config_version.is_empty()) {
            Some(Doubt::OtherVersion)
        } else {
            None
        }
    }

    /// Someone managed the lease before us and had a template to run, and nothing says whether it did.
    pub fn lacks_history(&self) -> bool {
        self.is_new_to_us()
            && self.lease.has_finalizer()
            && self.lease.spec.has_template()
            && self.status.latest_job().is_none()
            && self.op.launch.is_none()
    }

    /// Whether a job has run on the host since its last successful wipe. An intent of ours is judged by the record.
    pub fn history_leaves_dirty(&self) -> bool {
        let counted = self.status.jobs.iter().filter(|job| self.is_new_to_us() || !job.id.is_empty());
        let latest = counted.rev().find(|job| job.touches_host());
        latest.is_some_and(|job| (job.kind, job.state) != (JobType::Deprovision, JobState::Succeeded))
    }

    fn is_new_to_us(&self) -> bool {
        !self.op.fresh && self.record().is_none_or(|record| record.holder.host_class != self.policy.host_class)
    }

    /// The record, if it names this lease.
    pub fn record(&self) -> Option<&'a HostRecord> {
        match &self.binding.claim {
            Claim::Ours(record) => Some(record),
            _ => None,
        }
    }

    /// The host's record as it would be with this lease as its holder.
    pub fn record_for_us(&self) -> HostRecord {
        let holder = Holder::new(self.lease, &self.policy.host_class);
        match &self.binding.claim {
            Claim::Ours(record) => HostRecord { holder, ..record.clone() },
            Claim::Orphaned(record) => {
                // A clean host may have been replaced between two leases.
                let identity = record.identity.clone().filter(|_| record.dirty.is_some());
                HostRecord { holder, identity, ..record.clone() }
            }
            Claim::Free | Claim::HeldByOther | Claim::Unreadable => HostRecord {
                host: self.binding.host_id.clone(),
                holder,
                identity: None,
                dirty: None,
                version: None,
                unreadable: false,
            },
        }
    }

    /// Goes on only if this is what the store has.
    pub fn ensure_record(&mut self, record: HostRecord) -> Step {
        match &self.binding.claim {
            Claim::Ours(stored) if *stored == record => Ok(()),
            Claim::Orphaned(stored) => self.write_only(Write::TakeRecord { record, from: stored.holder.clone() }),
            _ => self.write_only(Write::PutRecord(record)),
        }
    }
}
