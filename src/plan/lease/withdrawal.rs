//! What keeps a lease off its host from the host's side: a cordon, maintenance, or a power-off that is under way.

use std::ops::ControlFlow::Continue;

use super::{
    bmc, deadline,
    draft::{Draft, PowerFinding},
    jobs,
    outcome::{Flow, State, StatusUpdate, end},
};
use crate::{fault::Reason, lease::Phase, plan::decision::Input, text::sanitize};

/// It says no more, since an operator's note is not for tenants.
pub fn unavailable(cx: &Input) -> State {
    let host = sanitize(&cx.binding.host_id);
    let message = format!("An operator has withdrawn the host \"{host}\". The lease goes ahead when it is back.");
    State::failed(Reason::HostUnavailable, message).in_phase(Phase::Progressing)
}

/// Goes on when the lease may launch a job on the host that it holds, or reset it.
pub fn step(cx: &Input, draft: &mut Draft) -> Flow {
    if cx.in_maintenance() {
        if !cx.lease.is_deleted() {
            deadline::restart_grace(&mut draft.expiry);
            watch_power(cx, draft);
        }
        return end(StatusUpdate::Paused);
    }
    let switching_off = cx.binding.host_status.as_ref().is_some_and(|status| status.power.reset.is_some());
    if switching_off { end(StatusUpdate::Pending(jobs::state_before_launch(cx))) } else { Continue(()) }
}

/// A host that a technician has switched off must not go on showing `Ready`.
fn watch_power(cx: &Input, draft: &mut Draft) {
    let Continue(sample) = bmc::read(cx, draft) else { return };
    let shown = sample.reading.power;
    if shown.is_settled() {
        draft.power.powered_on = Some(shown == true.into());
        if draft.wanted_power(cx).is_some_and(|wanted| wanted != shown) {
            draft.findings.power = Some(PowerFinding::Changing);
        }
    }
}
