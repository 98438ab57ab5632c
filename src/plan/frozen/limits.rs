//! L28 and L29: waiting for a turn from the [`super::Limiter`].

use super::{
    Admission, AdmissionRequest, Work,
    pass::{Pass, Step, Verdict, show},
    row::Row,
};
use crate::{
    config::{Host, Policy},
    fault::Reason,
    lease::Phase,
};

/// The group within which a host's power-on is staggered.
pub(super) fn stagger_group<'a>(policy: &Policy, host: Option<&'a Host>) -> Option<&'a String> {
    host?.labels.get(&policy.power.stagger.as_ref()?.label)
}

impl Pass<'_> {
    /// `meanwhile` is the row to show until the gates answer.
    pub fn await_turn(&mut self, mut need: AdmissionRequest, meanwhile: Row) -> Step {
        need.disrupts &= self.policy.guard.is_some() && !self.op.approved;
        let staggered =
            need.work == Work::PowerOn && stagger_group(self.policy, self.binding.entry.as_deref()).is_some();
        if !(need.disrupts || staggered || need.work == Work::Launch) {
            return Ok(());
        }
        self.out.probes.admission = Some(need);
        match self
            .seen
            .admission
            .filter(|(asked, _)| *asked == need)
            .map_or(Admission::Asked, |(_, admission)| admission)
        {
            Admission::Granted => Ok(()),
            Admission::Asked => Err(Verdict::Await(meanwhile)),
            Admission::Queued if meanwhile.phase == Phase::Failed => show(meanwhile),
            Admission::Queued if staggered => show(Row::working(Reason::Queued, "Waiting for its turn to power on.")),
            Admission::Queued => show(Row::working(Reason::Queued, "Waiting for a free place among the running jobs.")),
            Admission::Held => {
                let keep = if self.lease.is_deleted() { " Both wipe the host; `abandon` keeps its data." } else { "" };
                let message = format!(
                    "Too many hosts were disrupted at once, so the guard has shut. An operator must request \
                     `approve` for this lease, or run `hostleased clear --guard`.{keep}"
                );
                show(Row::stalled(Reason::Held, message).in_phase(Phase::Progressing))
            }
        }
    }

    /// A check that has to be made again does not cost the lease its place in a queue.
    pub fn keep_turn(&mut self) {
        self.out.probes.admission = self.out.probes.admission.or(self.seen.admission.map(|(need, _)| need));
    }
}
