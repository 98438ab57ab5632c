//! L30 and L31: giving a lease the host that the allocator offers it.

use super::{
    Write,
    pass::{Pass, Step, show},
    row::Row,
};
use crate::{
    fault::Reason,
    lease::{ConditionType as Type, Edit, Phase},
    text::sanitize,
};

impl Pass<'_> {
    /// The record comes before the spec: creating it is what keeps two leases from one host.
    pub fn allocation(&mut self) -> Step {
        self.op.allocated = true;
        if self.binding.host_id.is_empty() {
            let message = format!(
                "No clean host of type \"{}\" that matches the selector is free. Leases are served oldest first as \
                 hosts come free.",
                sanitize(self.lease.spec.host_type.as_deref().unwrap_or_default())
            );
            self.set(Type::Allocated, false, Reason::NoFreeHost.into(), &message);
            return show(Row::failed(Reason::NoFreeHost, message));
        }
        let announced =
            matches!(self.lease.status.headline().reason, Some(Reason::Allocating | Reason::FinalizerFailed));
        if !announced {
            self.set(Type::Allocated, false, Reason::Allocating.into(), "");
            return show(Row::working(Reason::Allocating, "Claiming a free host.").in_phase(Phase::Allocating));
        }
        self.ensure_record(self.record_for_us())?;
        let (host_id, host_class) = (self.binding.host_id.clone(), self.policy.host_class.clone());
        self.write_only(Write::Edit(Edit::Assign { host_id, host_class }))
    }
}
