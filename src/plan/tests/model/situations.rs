//! The moments at which a promise is put to the test. A world names those that it must reach.

use super::{
    daemon::DaemonStep::{Crash, CrashInSweep, CrashInWrite, Write as Writes},
    servers::ServerStep::{Arrive, ClockJumps},
    state::{State, Step},
    users::is_past_its_deadline,
};
use crate::{
    fault::Reason,
    lease::{Edit, Lease, Operation},
    plan::{Action, Write},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    LaunchRecordedInMaintenance,
    ResetRecordedInMaintenance,
    AllocatedPastACordon,
    AllocatedPastAFault,
    ClaimGivenUp,
    WaitBesideADirtyHost,
    CrashInAWipesLaunch,
    WipeLaunched,
    WipeMeetsALease,
    DeletedAfterItsGrace,
    ExtensionOvertakesDeletion,
    CrashInTheGrace,
    JumpForwardInTheGrace,
    JumpBackInTheGrace,
    CrashWithOneOfTwoPlaced,
    CrashAfterTimeIsLogged,
    CrashInARelease,
    RecordTakenOver,
}

impl Situation {
    pub fn is_met(self, before: &State, step: Step, after: &State) -> bool {
        let (store, marks) = (&before.store, before.view.known.marks[0]);
        let next = match step {
            Step::Daemon(Writes(lease, _) | CrashInWrite(lease)) => before.next_write(lease),
            _ => None,
        };
        let (write, action) = (next.map(|(write, _)| write), next.and_then(|(_, commit)| commit.action.as_ref()));
        let (stored, crashes) = (before.store != after.store, step == Step::Daemon(Crash));
        let assigns = stored && matches!(write, Some(Write::Edit(Edit::Assign { .. })));
        let any_lease = |test: &dyn Fn(&Lease) -> bool| (0..2).filter_map(|index| store.alive(index)).any(test);
        let shows = |reason| any_lease(&|lease| lease.status.headline().reason == Some(reason));
        let in_grace =
            || any_lease(&|it| Operation::of(&it.status).unwrap().is_some_and(|op| op.expiry.off_since.is_some()));
        let wipe = store.alive(1).filter(|lease| lease.is_host_wipe());
        let crashes_within = matches!(step, Step::Daemon(CrashInWrite(_) | CrashInSweep(_)));
        match self {
            Self::LaunchRecordedInMaintenance => {
                stored && before.in_maintenance(0) && matches!(action, Some(Action::Launch { .. }))
            }
            Self::ResetRecordedInMaintenance => {
                stored && before.in_maintenance(0) && matches!(action, Some(Action::Reset { .. }))
            }
            Self::AllocatedPastACordon => assigns && marks.withdrawal.is_some(),
            Self::AllocatedPastAFault => assigns && marks.faulty,
            Self::ClaimGivenUp => stored && matches!(write, Some(Write::DeleteRecord(_))),
            Self::WaitBesideADirtyHost => {
                step == Step::TICK && store.is_dirty(0) && store.live_holder(0).is_none() && shows(Reason::NoFreeHost)
            }
            Self::CrashInAWipesLaunch => {
                crashes && wipe.and_then(|wipe| wipe.status.latest_job()).is_some_and(|job| job.is_intent())
            }
            Self::WipeLaunched => {
                wipe.is_some()
                    && matches!(step, Step::Server(Arrive(_)))
                    && after.jobs.get(before.jobs.len()).is_some_and(|job| job.lease == 1)
            }
            Self::WipeMeetsALease => stored && wipe.is_some() && store.live_holder(0) == Some(0),
            Self::DeletedAfterItsGrace => stored && write == Some(&Write::DeleteLease),
            Self::ExtensionOvertakesDeletion => write == Some(&Write::DeleteLease) && !any_lease(&is_past_its_deadline),
            Self::CrashInTheGrace => crashes && in_grace(),
            Self::JumpForwardInTheGrace => step == Step::Server(ClockJumps { forward: true }) && in_grace(),
            Self::JumpBackInTheGrace => step == Step::Server(ClockJumps { forward: false }) && in_grace(),
            Self::CrashWithOneOfTwoPlaced => crashes && (0..2).filter_map(|host| store.live_holder(host)).count() == 1,
            Self::CrashAfterTimeIsLogged => crashes_within && !matches!(write, Some(Write::Edit(_))),
            Self::CrashInARelease => crashes_within && matches!(write, Some(Write::Edit(_))),
            Self::RecordTakenOver => stored && matches!(write, Some(Write::TakeRecord { .. })),
        }
    }
}
