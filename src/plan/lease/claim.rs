//! Taking hold of the host, unless another lease has it or its past is unclear.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    draft::{Draft, StoredMemory},
    outcome::{Flow, Outcome, State, StatusUpdate, report},
    withdrawal,
};
use crate::{
    fault::Reason,
    host::Withdrawal,
    lease::{Edit, Holder, HostRecord, JobState, JobType, Phase, Request},
    plan::{
        decision::{Input, Write},
        fleet::Claim,
        schedule::Schedule,
    },
    text::sanitize,
};

/// Why only a person can say what is on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownHistory {
    UnreadableMemory,
    LostJob,
    DirtyFromAnother,
    NoLaunchShown,
    OtherVersion,
    Wiped,
    NoHistory,
}

impl UnknownHistory {
    pub fn state(self, cx: &Input) -> State {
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
            _ if cx.lease.is_deleted() => {
                "Once no job is running on the host, an operator must request `retry` or `abandon`."
            }
            _ if !cx.lease.spec.has_template() => {
                "An operator must request `adopt` to keep the host as it is, or set a templateID and request `reprovision`."
            }
            Self::DirtyFromAnother => {
                "An operator must request `adopt` to keep it, request `reprovision` to overwrite it, or run \
                 `hostleased wipe`."
            }
            _ => "An operator must request `adopt` to keep the host as it is, or `reprovision` to image it again.",
        };
        State::stalled(Reason::NeedsDecision, format!("{cause} {choices}"))
    }
}

/// Goes on once the host's record names the lease, and the lease has our finalizer.
pub fn step(cx: &Input, draft: &mut Draft) -> Flow {
    let spec = &cx.lease.spec;
    draft.claim.wrong_machine |= cx.binding.alias.is_some() && cx.record().is_some();
    if let Some(record) = cx.record().filter(|_| must_hand_back(cx, draft)) {
        return write_only(cx, Write::DeleteRecord(record.clone()), &mut draft.schedule);
    }
    let newcomer = draft.is_newcomer(cx);
    // Naming another host is no way to keep this one past its deadline.
    let stands = |state: &State| !(draft.expiry.expired && state.reason == Reason::HostChanged);
    obstacle(cx, newcomer).filter(stands).map_or(Continue(()), report)?;
    require_known_history(cx, draft)?;
    if newcomer && cx.binding.withdrawal.is_some() {
        return report(withdrawal::unavailable(cx));
    }
    if let Some(message) = cx.binding.quota_exceeded.as_ref().filter(|_| newcomer) {
        return report(State::failed(Reason::QuotaExceeded, message));
    }
    let mut record = record_for_us(cx);
    if draft.requests.pending() == Some(Request::Adopt) && spec.has_template() {
        record.dirty = Some(spec.template_id.clone());
    } else if draft.requests.is_decided() || history_leaves_dirty(cx, draft) {
        record.dirty.get_or_insert_with(|| spec.template_id.clone());
    }
    ensure_record(cx, record, &mut draft.schedule)?;
    if !cx.lease.has_finalizer() {
        return write_only(cx, Write::Edit(Edit::AddFinalizer), &mut draft.schedule);
    }
    if draft.jobs.latest().is_some_and(|job| !job.is_intent() && job.config_version == cx.version()) {
        cx.version().clone_into(&mut draft.claim.accepted_version);
    }
    draft.power.note_trigger(spec.restart_trigger, draft.wanted_power(cx));
    Continue(())
}

/// Whether a new lease has begun to claim a host that turns out to be withdrawn, or to await its wipe.
pub fn must_hand_back(cx: &Input, draft: &Draft) -> bool {
    let is_unused = draft.claim.known_from_birth && !cx.lease.has_finalizer() && !cx.holds_dirty_host();
    is_unused && (cx.binding.withdrawal.is_some() || cx.binding.awaits_wipe)
}

/// Why the lease cannot have the host that it names.
pub fn obstacle(cx: &Input, newcomer: bool) -> Option<State> {
    let (binding, host) = (cx.binding, sanitize(&cx.binding.host_id));
    if binding.entry.is_none() {
        let message = format!(
            "The host \"{host}\" is not in the host list. Correct externalHostID, or have an operator add the host."
        );
        Some(State::stalled(Reason::UnknownHost, message))
    } else if newcomer && binding.withdrawal == Some(Withdrawal::Maintenance) {
        Some(withdrawal::unavailable(cx))
    } else if let Some(state) = unreadable_record(cx).or_else(|| alias_conflict(cx)) {
        Some(state)
    } else if newcomer && binding.awaits_wipe {
        let message = format!("An operator is having the host \"{host}\" wiped. The lease goes ahead after that.");
        Some(State::failed(Reason::HostConflict, message).in_phase(Phase::Progressing))
    } else if binding.claim == Claim::HeldByOther {
        let message = format!("Another lease holds the host \"{host}\". This one goes ahead when that one is gone.");
        Some(State::failed(Reason::HostConflict, message).in_phase(Phase::Progressing))
    } else if binding.host_id != cx.lease.spec.host_id {
        let message = format!(
            "externalHostID was changed after the host \"{host}\" was provisioned. Change it back, or delete the lease \
             to have that host wiped."
        );
        Some(State::stalled(Reason::HostChanged, message))
    } else {
        None
    }
}

pub fn unreadable_record(cx: &Input) -> Option<State> {
    let host = (cx.binding.claim == Claim::Unreadable).then(|| sanitize(&cx.binding.host_id))?;
    let message = format!(
        "The record of the host \"{host}\" is damaged, or was written by a later release, so nothing is done to the \
         host. An operator must restore the record, or remove it with `hostleased clear`."
    );
    Some(State::stalled(Reason::RecordUnreadable, message))
}

pub fn alias_conflict(cx: &Input) -> Option<State> {
    let (alias, host) = (sanitize(cx.binding.alias.as_ref()?), sanitize(&cx.binding.host_id));
    let message = format!(
        "The host \"{host}\" is the same machine as \"{alias}\", which another lease holds or has left unwiped. An \
         operator should check the host list. To adopt what a lease has left, name \"{alias}\" in externalHostID."
    );
    Some(State::failed(Reason::HostConflict, message).in_phase(Phase::Progressing))
}

pub fn require_known_history(cx: &Input, draft: &Draft) -> Flow {
    unknown_history(cx, draft).map_or(Continue(()), |unknown| report(unknown.state(cx)))
}

pub fn unknown_history(cx: &Input, draft: &Draft) -> Option<UnknownHistory> {
    let (jobs, accepted, dirty) = (&draft.jobs, &draft.claim.accepted_version, cx.holds_dirty_host());
    if jobs.memory.outcome_unknown {
        let unreadable = draft.stored == StoredMemory::Unreadable;
        return Some(if unreadable { UnknownHistory::UnreadableMemory } else { UnknownHistory::LostJob });
    }
    if draft.requests.is_decided() {
        return None;
    }
    let never_overwritten = jobs.memory.foreign_data && dirty && !jobs.is_active() && !cx.lease.spec.has_template();
    if never_overwritten || matches!(&cx.binding.claim, Claim::Orphaned(record) if record.dirty.is_some()) {
        return Some(UnknownHistory::DirtyFromAnother);
    }
    let Some(job) = jobs.latest() else {
        let came_to_nothing = jobs.memory.launch.as_ref().is_some_and(|launch| launch.no_effect) && accepted.is_empty();
        return if dirty && !came_to_nothing {
            Some(UnknownHistory::NoLaunchShown)
        } else {
            lacks_history(cx, draft).then_some(UnknownHistory::NoHistory)
        };
    };
    let ours = !is_new_to_us(cx, draft) && (job.is_intent() || job.config_version == *accepted);
    if job.kind == JobType::Deprovision {
        Some(UnknownHistory::Wiped)
    } else {
        let unexplained = job.config_version != cx.version() && (!ours || job.config_version.is_empty());
        unexplained.then_some(UnknownHistory::OtherVersion)
    }
}

/// Someone managed the lease before us and had a template to run, and nothing says whether it did.
pub fn lacks_history(cx: &Input, draft: &Draft) -> bool {
    is_new_to_us(cx, draft)
        && cx.lease.has_finalizer()
        && cx.lease.spec.has_template()
        && draft.jobs.latest().is_none()
        && draft.jobs.memory.launch.is_none()
}

/// Whether a job has run on the host since its last successful wipe. An intent of ours is judged by the record.
pub fn history_leaves_dirty(cx: &Input, draft: &Draft) -> bool {
    let mut counted = draft.jobs.history.iter().filter(|job| is_new_to_us(cx, draft) || !job.id.is_empty());
    let latest = counted.rfind(|job| job.touches_host());
    latest.is_some_and(|job| (job.kind, job.state) != (JobType::Deprovision, JobState::Succeeded))
}

fn is_new_to_us(cx: &Input, draft: &Draft) -> bool {
    !draft.claim.known_from_birth && cx.record().is_none_or(|record| record.holder.host_class != cx.policy.host_class)
}

/// The host's record as it would be with this lease as its holder.
pub fn record_for_us(cx: &Input) -> HostRecord {
    let (holder, host) = (Holder::new(cx.lease, &cx.policy.host_class), cx.binding.host_id.clone());
    match &cx.binding.claim {
        Claim::Ours(record) => HostRecord { holder, ..(**record).clone() },
        Claim::Orphaned(record) => {
            // A clean host may have been replaced between two leases.
            let identity = record.identity.clone().filter(|_| record.dirty.is_some());
            HostRecord { holder, identity, ..(**record).clone() }
        }
        Claim::Free | Claim::HeldByOther | Claim::Unreadable => HostRecord { host, holder, ..HostRecord::default() },
    }
}

/// Goes on only if this is what the store has.
pub fn ensure_record(cx: &Input, record: HostRecord, schedule: &mut Schedule) -> Flow {
    match &cx.binding.claim {
        Claim::Ours(stored) if **stored == record => Continue(()),
        Claim::Orphaned(stored) => write_only(cx, Write::TakeRecord { record, from: stored.holder.clone() }, schedule),
        _ => write_only(cx, Write::PutRecord(record), schedule),
    }
}

/// Ends the decision with one write that is not a status.
pub fn write_only<T>(cx: &Input, write: Write, schedule: &mut Schedule) -> Flow<T> {
    write_backoff(cx, schedule)?;
    Break(Outcome::from(StatusUpdate::NoWrite).then([write]))
}

/// Waits out the store's last refusal of a record, the finalizer or the spec.
pub fn write_backoff(cx: &Input, schedule: &mut Schedule) -> Flow {
    let Some(failures) = cx.seen.write_failures.as_ref().filter(|it| cx.now < it.again_at) else { return Continue(()) };
    schedule.wake_at(failures.again_at);
    let message =
        format!("The lease or its host record could not be updated; trying again. {}", failures.fault.message);
    report(State::failed(Reason::FinalizerFailed, message))
}
