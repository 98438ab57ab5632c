//! Taking the host that the allocator offers.

use super::{
    claim,
    draft::{Allocation, Draft},
    outcome::{End, State, report},
};
use crate::{
    fault::Reason,
    lease::{Edit, Phase},
    plan::decision::{Input, Write},
    text::sanitize,
};

/// The record comes before the spec: creating it is what keeps two leases from one host.
pub fn step(cx: &Input, draft: &mut Draft) -> End {
    draft.claim.self_allocated = true;
    if cx.binding.host_id.is_empty() {
        let of_type = cx.lease.spec.host_type.as_ref().map(|name| format!(" of type \"{}\"", sanitize(name)));
        let message = format!(
            "No clean host{} that matches the selector is free. Leases are served oldest first as hosts come free.",
            of_type.unwrap_or_default()
        );
        draft.findings.allocation = Some(Allocation::NoFreeHost(message.clone()));
        return report(State::failed(Reason::NoFreeHost, message));
    }
    if !matches!(cx.previous().reason(), Some(Reason::Allocating | Reason::FinalizerFailed)) {
        draft.findings.allocation = Some(Allocation::Claiming);
        return report(State::working(Reason::Allocating, "Claiming a free host.").in_phase(Phase::Allocating));
    }
    claim::ensure_record(cx, claim::record_for_us(cx), &mut draft.schedule)?;
    assign(cx, draft)
}

pub fn assign(cx: &Input, draft: &mut Draft) -> End {
    let (host_id, host_class) = (cx.binding.host_id.clone(), cx.policy.host_class.clone());
    claim::write_only(cx, Write::Edit(Edit::Assign { host_id, host_class }), &mut draft.schedule)
}
