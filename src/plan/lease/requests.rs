//! What a person asks for through the request annotation. This is the one concern that changes the others' memory.

use std::ops::ControlFlow::{Break, Continue};

use jiff::Timestamp;

use super::{
    bmc,
    claim::{self, UnknownHistory},
    draft::Draft,
    jobs::{self, JobStage},
    outcome::{Flow, Outcome, StatusUpdate, end},
    previous::Previous,
    provision,
    readiness::stands_ready,
};
use crate::{
    config::Policy,
    fault::Reason,
    lease::{Edit, IgnoredRequest, Lease, PendingJob, Phase, REQUEST_ANNOTATION, Request},
    plan::{
        decision::{Fact, Input, Write},
        fleet::HostBinding,
        observations::Observations,
    },
    text::sanitize,
};

/// A request takes several writes to carry out, and the status shows the stall until after the last of them.
pub fn has_request_under_way(lease: &Lease) -> bool {
    let previous = Previous::of(lease);
    let operation = previous.operation().ok().flatten().unwrap_or_default();
    let requests = operation.requests;
    let ends_the_stall = match previous.reason() {
        Some(Reason::TemplateFailed | Reason::NeedsDecision) => {
            requests.pending_job.is_some() && !operation.jobs.outcome_unknown
        }
        Some(Reason::Held) => requests.guard_waived,
        // `adopt` on a new lease waits these out.
        Some(Reason::UnknownHost | Reason::HostConflict | Reason::RecordUnreadable | Reason::HostUnavailable)
            if lease.request() == Some("adopt") =>
        {
            return false;
        }
        _ => false,
    };
    lease.request().is_some() || requests.received.is_some() || requests.abandoned || ends_the_stall
}

/// Why the daemon would ignore `request`, if it were made now.
pub fn objection(lease: &Lease, binding: &HostBinding, policy: &Policy, request: Request) -> Option<&'static str> {
    let cx = Input { lease, binding, policy, seen: &Observations::default(), now: Timestamp::UNIX_EPOCH, nonce: 0 };
    find_objection(&cx, &Draft::recall(&cx), request)
}

/// A request is recorded, then its annotation removed, then applied: so a crash neither loses nor repeats it.
pub fn step(cx: &Input, draft: &mut Draft) -> Flow {
    let asked = cx.lease.request();
    let parsed = asked.and_then(|text| text.parse::<Request>().ok());
    if draft.requests.received.or(parsed) == Some(Request::Adopt)
        && is_new(cx, draft)
        && claim::obstacle(cx, draft.is_newcomer(cx)).is_some()
    {
        // Dropping it would have the running server imaged as soon as the obstacle is gone.
        return Continue(());
    }
    if let Some(received) = draft.requests.received {
        if parsed == Some(received) {
            return claim::write_only(cx, Write::Edit(Edit::RemoveRequest), &mut draft.schedule);
        }
        draft.requests.received = None;
        match find_objection(cx, draft, received) {
            None => apply(cx, draft, received),
            Some(why) => ignore(cx, draft, &received.to_string(), why),
        }
        return end(save(cx, draft));
    }
    let Some(text) = asked else { return Continue(()) };
    let unknown = Some("it is not one of retry, restart, reprovision, adopt, approve and abandon");
    let Some(why) = parsed.map_or(unknown, |request| find_objection(cx, draft, request)) else {
        (draft.requests.received, draft.requests.ignored) = (parsed, None);
        return end(save(cx, draft));
    };
    claim::write_backoff(cx, &mut draft.schedule)?;
    ignore(cx, draft, text, why);
    Break(Outcome::from(save(cx, draft)).then([Write::Edit(Edit::RemoveRequest)]))
}

fn is_new(cx: &Input, draft: &Draft) -> bool {
    !cx.lease.is_deleted() && draft.is_untouched() && !cx.holds_dirty_host()
}

/// The write must not repeat a `Ready` that a new spec, or the request itself, has outdated.
fn save(cx: &Input, draft: &mut Draft) -> StatusUpdate {
    match cx.previous().phase() {
        Some(Phase::Ready) if cx.lease.is_deleted() => StatusUpdate::Report(jobs::state_before_launch(cx)),
        Some(Phase::Ready) if !stands_ready(cx, draft) => bmc::await_reading(cx, draft),
        _ => StatusUpdate::SaveMemoryOnly,
    }
}

fn ignore(cx: &Input, draft: &mut Draft, request: &str, why: &str) {
    let message = format!("{REQUEST_ANNOTATION} \"{}\" was ignored: {why}.", sanitize(request));
    draft.requests.ignored = Some(IgnoredRequest { message: message.clone(), at: cx.now });
    draft.facts.push(Fact::Warning { reason: Reason::RequestIgnored, message });
}

fn find_objection(cx: &Input, draft: &Draft, request: Request) -> Option<&'static str> {
    let (deleted, previous, power) = (cx.lease.is_deleted(), cx.previous(), &draft.power.memory);
    let (unknown, stage) = (claim::unknown_history(cx, draft), jobs::stage(cx, draft));
    let in_doubt = !deleted && unknown.is_some();
    let busy = !in_doubt && stage == JobStage::Active;
    // A pause takes `Degraded` down, so that alone does not tell.
    let failed = previous.is_degraded()
        || stage == JobStage::Failed
        || draft.jobs.memory.outcome_unknown
        || power.timeouts > 0
        || power.flapping_until.is_some();
    let objections: &[(bool, &'static str)] = match request {
        Request::Abandon => return (!deleted).then_some("the lease is not being deleted"),
        Request::Adopt if is_new(cx, draft) => return None,
        Request::Approve if draft.expiry.expired && cx.policy.guard.is_some() => return None,
        _ if !deleted && claim::obstacle(cx, draft.is_newcomer(cx)).is_some() => {
            return Some("the lease does not hold the host that it names");
        }
        Request::Retry => &[
            (in_doubt, "the lease needs `adopt` or `reprovision`"),
            (previous.reason() == Some(Reason::Held), "the lease is held by the guard, and needs `approve`"),
            (!failed, "nothing has failed"),
        ],
        Request::Approve => &[
            (cx.policy.guard.is_none(), "no guard is configured"),
            (!deleted && stands_ready(cx, draft), "the lease is not waiting for anything"),
        ],
        _ if deleted => return Some("the lease is being deleted"),
        Request::Restart | Request::Reprovision if draft.expiry.expired => return Some("the lease has expired"),
        Request::Restart | Request::Reprovision if cx.in_maintenance() => return Some("the host is in maintenance"),
        Request::Restart => &[
            (in_doubt, "the lease needs `adopt` or `reprovision` first"),
            (busy || stage == JobStage::Due && provision::locked(cx, draft).is_none(), "the host is being provisioned"),
            (!draft.power.can_restart(draft.wanted_power(cx)), "the host is off, or is wanted off"),
            (power.restart.is_some(), "a restart is already under way"),
        ],
        Request::Reprovision => &[
            (!cx.lease.spec.has_template(), "the lease has no template"),
            // Left to wait, it would erase the disks whenever the lock came off.
            (provision::locked(cx, draft).is_some(), "the lease is locked"),
            // The admission policy tells an operator's request from a tenant's only once the status shows the doubt.
            (
                unknown == Some(UnknownHistory::DirtyFromAnother)
                    && previous.state().is_none_or(|state| state.reason != Reason::NeedsDecision),
                "the host has another lease's data, so an operator must ask once the lease shows NeedsDecision",
            ),
            (busy, "a job is already running"),
            (!in_doubt && stage == JobStage::Due, "a job is about to run anyway"),
        ],
        Request::Adopt => &[
            (!in_doubt, "the lease is not waiting for a decision"),
            // Whoever asked has not seen this spec, and it may never have been installed.
            (
                previous.reason() == Some(Reason::NeedsDecision) && draft.jobs.desired_version != cx.version(),
                "the spec has changed since the lease asked for a decision, so look at it again",
            ),
        ],
    };
    objections.iter().find(|(applies, _)| *applies).map(|(_, why)| *why)
}

fn apply(cx: &Input, draft: &mut Draft, request: Request) {
    let pending = Some(PendingJob { request, config_version: cx.version().to_owned() });
    match request {
        Request::Retry => {
            draft.facts.push(Fact::RetryRequested);
            draft.jobs.memory.provisions.clear();
            draft.jobs.memory.wipes.clear();
            draft.jobs.forget_lost_job();
            draft.power.clear_failures(cx.policy, cx.now);
            if jobs::stage(cx, draft) == JobStage::Failed {
                draft.requests.pending_job = pending;
            }
        }
        Request::Adopt | Request::Reprovision => {
            draft.jobs.memory.foreign_data |=
                claim::unknown_history(cx, draft) == Some(UnknownHistory::DirtyFromAnother);
            draft.jobs.forget_lost_job();
            draft.requests.pending_job = pending;
        }
        Request::Restart => draft.power.ask_restart(None),
        Request::Approve => draft.requests.guard_waived = true,
        Request::Abandon => draft.requests.abandoned = true,
    }
}
