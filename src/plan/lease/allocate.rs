//! Taking the host that the allocator offers, and leaving one that fails before anything has been done to it.

use std::{ops::ControlFlow::Continue, time::Duration};

use super::{
    claim,
    draft::{Allocation, Draft, StoredMemory},
    outcome::{End, Flow, State, StatusUpdate, end, report},
};
use crate::{
    fault::Reason,
    host::{Health, Reading},
    lease::{Edit, Phase},
    plan::{
        decision::{Input, Write},
        fleet::{Wait, entry_digest, group_size},
        observations::{Check, CheckKey},
        schedule::later,
    },
};

const CLAIMING: &str = "Claiming a free host.";
/// How long a shard that has no host for a new lease leaves it to the others, so that it does not fail only to succeed.
const TIME_FOR_OTHER_SHARDS: Duration = Duration::from_secs(3);

/// The record comes before the spec: creating it is what keeps two leases from one host.
pub fn step(cx: &Input, draft: &mut Draft) -> End {
    draft.claim.self_allocated = true;
    if cx.binding.host_id.is_empty() {
        return wait(cx, draft);
    }
    draft.claim.group_size = group_size(cx.lease);
    let earlier_host = std::mem::replace(&mut draft.claim.host, cx.binding.host_id.clone());
    let announced = matches!(cx.previous().reason(), Some(Reason::Allocating | Reason::FinalizerFailed));
    if !announced || earlier_host != cx.binding.host_id && draft.stored != StoredMemory::Unreadable {
        draft.claim.wrong_machine = false;
        return claiming(draft, CLAIMING);
    }
    claim::ensure_record(cx, claim::record_for_us(cx), &mut draft.schedule)?;
    check_host(cx, draft)?;
    if cx.binding.awaits_confirmation {
        return claiming(draft, CLAIMING);
    }
    assign(cx, draft)
}

fn wait(cx: &Input, draft: &mut Draft) -> End {
    // The store refuses to take back the record of a host that the lease has given up.
    if cx.binding.stale_claim.is_some() {
        claim::write_backoff(cx, &mut draft.schedule)?;
    }
    draft.claim.host.clear();
    let state = match cx.binding.wait.as_deref() {
        None => return claiming(draft, CLAIMING),
        Some(Wait::Elsewhere(message)) => return claiming(draft, message),
        Some(Wait::Invalid(problem)) => State::stalled(Reason::InvalidSpec, format!("{problem}.")),
        Some(Wait::Quota(message)) => State::failed(Reason::QuotaExceeded, message),
        Some(Wait::NoHost(message) | Wait::NoMatch(message)) => State::failed(Reason::NoFreeHost, message),
    };
    leave_to_other_shards(cx, draft)?;
    draft.findings.allocation = Some(Allocation::NoFreeHost(state.message.clone()));
    report(state)
}

fn leave_to_other_shards(cx: &Input, draft: &mut Draft) -> Flow {
    let until = later(cx.lease.meta.created, TIME_FOR_OTHER_SHARDS);
    // The creation time is by the API server's clock, which may be far ahead.
    let is_young = cx.now < until && until <= later(cx.now, 2 * TIME_FOR_OTHER_SHARDS);
    match draft.stored {
        _ if cx.policy.shard.is_none() => Continue(()),
        // No shard's name can be stored, so they would take turns at the status for ever.
        StoredMemory::Unreadable => end(StatusUpdate::NoWrite),
        StoredMemory::Absent if is_young => {
            draft.schedule.wake_at(until);
            end(StatusUpdate::NoWrite)
        }
        StoredMemory::Absent | StoredMemory::Read => Continue(()),
    }
}

fn claiming<T>(draft: &mut Draft, message: &str) -> Flow<T> {
    draft.findings.allocation = Some(Allocation::Claiming);
    report(State::working(Reason::Allocating, message).in_phase(Phase::Allocating))
}

/// Goes on once the BMC has shown the machine that the host list gives.
///
/// After a failure the lease keeps the record until the host's status has the fault, so that no other lease is offered
/// the host in between. The index then has it give the record up.
fn check_host(cx: &Input, draft: &mut Draft) -> Flow {
    let Some((entry, record)) = cx.binding.entry.as_deref().zip(cx.record()) else { return claiming(draft, CLAIMING) };
    // A host that has recovered may be offered again, and its earlier failure says nothing about this claim.
    let key = CheckKey::of((cx.lease.meta.generation, entry_digest(&record.host, entry), record.version));
    let (problem, again_at) = match cx.seen.bmc.as_ref().filter(|check| check.key == key) {
        None => {
            draft.schedule.read_bmc_at(key, cx.now);
            return claiming(draft, CLAIMING);
        }
        Some(Check { result: Err(failures), .. }) => (failures.fault.message.as_str(), failures.again_at),
        Some(Check { result: Ok(reading), at, .. }) if makes_faulty(cx, reading) => {
            ("Its health is Critical, or it is another machine than before.", later(*at, cx.policy.retry.max))
        }
        Some(Check { result: Ok(reading), at, .. }) => {
            if reading.identity.matches_configured(entry.serial.as_deref(), entry.uuid.as_deref()) {
                return Continue(());
            }
            (
                "The BMC shows a different machine from the one that the host list gives.",
                later(*at, cx.policy.retry.max),
            )
        }
    };
    draft.schedule.read_bmc_at(key, again_at);
    claiming(draft, &format!("The chosen host has failed its check, so another is being sought. {problem}"))
}

/// Only with `[inventory]` does the host's status take it in, and later show that the host has recovered.
fn makes_faulty(cx: &Input, reading: &Reading) -> bool {
    let is_another = cx.binding.host_status.as_ref().is_some_and(|status| status.is_of_another(&reading.identity));
    cx.policy.inventory.is_some() && (reading.health == Some(Health::Critical) || is_another)
}

pub fn assign(cx: &Input, draft: &mut Draft) -> End {
    write_host(cx, draft, cx.binding.host_id.clone())
}

/// A lease that names its host waits between its record and its finalizer.
pub fn await_confirmation(cx: &Input) -> Flow {
    if cx.binding.awaits_confirmation { end(StatusUpdate::Pending(State::preflight())) } else { Continue(()) }
}

/// Takes the host that we chose out of the spec again, if its BMC fails before the first preflight has passed, or it
/// is withdrawn before the lease has our finalizer. The lease is then back at the check of that host.
pub fn leave_failed_host(cx: &Input, draft: &mut Draft) -> Flow {
    let is_untried = draft.claim.checked_entry.is_empty() && draft.jobs.latest().is_none() && !cx.holds_dirty_host();
    if !(cx.policy.allocate && draft.claim.self_allocated && is_untried) || cx.lease.is_deleted() {
        return Continue(());
    }
    // A person has named a host since, and gets no other.
    draft.claim.self_allocated = draft.claim.host == cx.binding.host_id;
    let failures = cx.seen.bmc.as_ref().and_then(|check| check.result.as_ref().err());
    // One lost reply must not make the spec go back and forth.
    let has_failed = failures.is_some_and(|failures| failures.count > 1 || !failures.fault.is_transient())
        || claim::must_hand_back(cx, draft);
    if draft.claim.self_allocated && has_failed { write_host(cx, draft, String::new()) } else { Continue(()) }
}

fn write_host<T>(cx: &Input, draft: &mut Draft, host_id: String) -> Flow<T> {
    let host_class = cx.policy.host_class.clone();
    claim::write_only(cx, Write::Edit(Edit::Assign { host_id, host_class }), &mut draft.schedule)
}
