//! L28 and L29: waiting for a turn from the [`super::Gates`].

use super::{
    pass::{Pass, Step, Verdict, show},
    row::Row,
};
use crate::{
    config::{Host, Policy},
    fault::Reason,
    lease::Phase,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Need {
    pub work: Work,
    /// It begins a re-image, a wipe, a power-off or a restart, and so counts towards the guard.
    pub disrupts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Launch,
    PowerOn,
    PowerOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Turn {
    /// No answer yet, or a wait that is too short to be worth a write.
    Asked,
    Queued,
    Held,
    Granted,
}

/// The group within which a host's power-on is staggered.
pub(super) fn stagger_group<'a>(policy: &Policy, host: Option<&'a Host>) -> Option<&'a String> {
    host?.labels.get(&policy.power.stagger.as_ref()?.label)
}

impl Pass<'_> {
    /// `meanwhile` is the row to show until the gates answer.
    pub fn await_turn(&mut self, mut need: Need, meanwhile: Row) -> Step {
        need.disrupts &= self.policy.guard.is_some() && !self.op.approved;
        let staggered =
            need.work == Work::PowerOn && stagger_group(self.policy, self.tenure.entry.as_deref()).is_some();
        if !(need.disrupts || staggered || need.work == Work::Launch) {
            return Ok(());
        }
        self.out.wants.turn = Some(need);
        match self.seen.turn.filter(|(asked, _)| *asked == need).map_or(Turn::Asked, |(_, turn)| turn) {
            Turn::Granted => Ok(()),
            Turn::Asked => Err(Verdict::Await(meanwhile)),
            Turn::Queued if meanwhile.phase == Phase::Failed => show(meanwhile),
            Turn::Queued if staggered => show(Row::working(Reason::Queued, "Waiting for its turn to power on.")),
            Turn::Queued => show(Row::working(Reason::Queued, "Waiting for a free place among the running jobs.")),
            Turn::Held => {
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
        self.out.wants.turn = self.out.wants.turn.or(self.seen.turn.map(|(need, _)| need));
    }
}
