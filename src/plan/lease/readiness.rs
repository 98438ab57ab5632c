//! Whether what the status says may stand without new evidence.

use super::{
    claim,
    draft::{Draft, PowerFinding},
    jobs::{self, JobStage},
    outcome::State,
};
use crate::{fault::Reason, lease::Phase, plan::decision::Input};

/// Whether the stored phase is `Ready`, the history bears that out, and the spec calls for no work that we know of.
pub fn stands_ready(cx: &Input, draft: &Draft) -> bool {
    let (previous, spec, power) = (cx.previous(), &cx.lease.spec, &draft.power.memory);
    // An allocator writes `Ready` on a lease that nobody has managed yet.
    let was_managed =
        previous.passed_preflight() == Some(true) || previous.latest_job().is_some() || cx.lease.has_finalizer();
    previous.claims_ready(spec.powered_on)
        && was_managed
        && !draft.expiry.expired
        && cx.binding.host_id == spec.host_id
        && (power.reset.is_none() && power.restart.is_none())
        && jobs::stage(cx, draft) == JobStage::Done
        && claim::unknown_history(cx, draft).is_none()
}

/// Whether a standing `Ready` is our own finding for this config version, and so holds for this generation too.
pub fn is_still_ready(cx: &Input, draft: &Draft) -> bool {
    stands_ready(cx, draft) && draft.jobs.desired_version == cx.version() && cx.previous().has_all_evidence()
}

/// What to report while an observation is on its way. `None` leaves the status unwritten.
pub fn state_while_pending(cx: &Input, draft: &Draft, fallback: State) -> Option<State> {
    let stored = cx.previous().state();
    let contradicted = !matches!(draft.findings.power, None | Some(PowerFinding::Synced(_)));
    if !cx.lease.is_deleted() && !contradicted && stands_ready(cx, draft) {
        return stored.map(|state| {
            if matches!(state.reason, Reason::Paused | Reason::HostMaintenance) { State::ready() } else { state }
        });
    }
    let may_still_be_true = |state: &State| match state.reason {
        Reason::TemplateFailed => jobs::stage(cx, draft) == JobStage::Failed,
        reason => reason.rules().persists_while_pending && state.phase != Phase::Ready,
    };
    Some(stored.filter(may_still_be_true).unwrap_or(fallback))
}
