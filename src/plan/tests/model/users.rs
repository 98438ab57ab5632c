//! What tenants, operators and other controllers do to a lease, at any moment.

use std::time::Duration;

use serde_json::json;

use super::state::{HOSTS, Marks, Shared, State, Step, host_index};
use crate::{
    host::Withdrawal,
    lease::{
        EXPIRES_ANNOTATION, Kind, LOCKED_ANNOTATION, Lease, PAUSED_ANNOTATION, Phase, REQUEST_ANNOTATION, Request,
        Status,
    },
    plan::tests::fixtures::{CLASS, START, delete, edit_spec, host_wipe},
};

const DAY: Duration = Duration::from_hours(24);

/// Those that toggle something can be done again to undo them.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum UserAction {
    ToggleImage,
    ToggleNoop,
    TogglePower,
    ToggleHost,
    ToggleClass,
    TogglePause,
    BumpTrigger,
    Ask(Request),
    Delete,
    /// Deletes the lease and strips its finalizers.
    Purge,
    /// `hostleased clear`, for the host that the lease left dirty.
    Clear,
    FalseReady,
    LoseStatus,
    /// Moves the deadline into the past, or back into the future.
    ToggleDeadline,
    ToggleLock,
    /// These three are for the host with the lease's number.
    ToggleCordon,
    ToggleMaintenance,
    ToggleFault,
    /// `hostleased wipe` of the first host, in the second lease's place. The command's own checks may be out of date.
    Wipe,
}

/// What people have asked for and allowed, for the rules to compare with what the daemon does.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Asked {
    pub moves: u8,
    pub reruns: u8,
    pub restarts: u8,
    pub restarted: u8,
    /// `adopt` or `reprovision`.
    pub decided: bool,
    pub abandoned: bool,
    /// The daemon has cause to doubt the lease's past.
    pub obscured: bool,
    /// The hosts that the lease has had a launch recorded for.
    pub touched: [bool; 2],
    /// Time has truly passed while the lease showed that it had expired, with its host off.
    pub rested: bool,
    /// The reply to its claim was lost.
    pub claimed_unseen: bool,
}

impl State {
    pub fn user_steps(&self, user_actions: &[UserAction], steps: &mut Vec<Step>) {
        for lease in 0..2 {
            steps.extend(
                user_actions
                    .iter()
                    .filter(|user_action| self.allows(lease, **user_action))
                    .map(|user_action| Step::Person(lease, *user_action)),
            );
        }
    }

    fn allows(&self, index: usize, user_action: UserAction) -> bool {
        match user_action {
            UserAction::ToggleCordon | UserAction::ToggleMaintenance | UserAction::ToggleFault => return index == 0,
            UserAction::Wipe => return index == 1 && !self.asked[index].decided,
            _ => {}
        }
        let Some(lease) = self.store.alive(index) else {
            return user_action == UserAction::Clear && self.left_dirty(index).is_some() && self.is_idle(index);
        };
        match user_action {
            UserAction::Clear => false,
            UserAction::Ask(Request::Abandon) => lease.is_deleted(),
            UserAction::Ask(Request::Retry) | UserAction::TogglePause | UserAction::Purge => true,
            UserAction::ToggleHost | UserAction::ToggleClass => !lease.is_unplaced(),
            UserAction::ToggleImage => true,
            _ if lease.is_deleted() => false,
            UserAction::FalseReady => lease.status.phase != Some(Phase::Ready),
            // Nothing else remembers a job or a reset that is under way.
            UserAction::LoseStatus => self.is_idle(index),
            _ => true,
        }
    }

    fn left_dirty(&self, lease: usize) -> Option<usize> {
        (0..2).find(|host| self.store.holder(*host) == Some(lease) && self.store.is_dirty(*host))
    }

    fn is_idle(&self, lease: usize) -> bool {
        self.actors[lease].commit.is_none()
            && !self.has_job_under_way(lease)
            && self.wire.iter().all(|call| call.lease != lease)
            && self.machines.iter().all(|machine| machine.heading.is_none())
    }

    pub fn take_user_action(&mut self, index: usize, user_action: UserAction) {
        let toggled = |marks: Marks, how| Marks { withdrawal: marks.withdrawal.xor(Some(how)), ..marks };
        let marks = Marks { version: self.store.marks[index].version + 1, ..self.store.marks[index] };
        let marks = match user_action {
            UserAction::ToggleCordon => toggled(marks, Withdrawal::Cordoned),
            UserAction::ToggleMaintenance => toggled(marks, Withdrawal::Maintenance),
            UserAction::ToggleFault => Marks { faulty: !marks.faulty, ..marks },
            UserAction::Wipe => {
                self.asked.change(|asked| asked[index].decided = true);
                return self.put_lease(index, Shared::new(host_wipe()));
            }
            _ => return self.change_lease(index, user_action),
        };
        self.store.change(|store| store.marks[index] = marks);
    }

    fn change_lease(&mut self, index: usize, user_action: UserAction) {
        let Some(lease) = self.store.alive(index) else {
            let host = self.left_dirty(index).unwrap();
            self.store.change(|store| store.records[host] = None);
            return self.change_machine(host, |machine| (machine.tenant, machine.image) = (None, None));
        };
        let mut asked = self.asked[index];
        asked.moves += u8::from(user_action == UserAction::ToggleHost);
        asked.reruns += u8::from(user_action == UserAction::Ask(Request::Reprovision));
        asked.restarts += u8::from(matches!(user_action, UserAction::Ask(Request::Restart) | UserAction::BumpTrigger));
        asked.decided |= matches!(user_action, UserAction::Ask(Request::Adopt | Request::Reprovision));
        asked.abandoned |= user_action == UserAction::Ask(Request::Abandon);
        asked.obscured |= user_action == UserAction::LoseStatus;
        let named = host_index(&lease.spec.host_id);
        let vanishes =
            user_action == UserAction::Purge || user_action == UserAction::Delete && lease.meta.finalizers.is_empty();
        if let Some(usage) = self.usage.as_mut().filter(|_| vanishes) {
            usage.change(|usage| usage.purged[index] = true);
        }
        if let Some(host) = named.filter(|_| user_action == UserAction::ToggleHost) {
            // A reset may yet land on the host that it leaves.
            self.change_machine(host, |machine| machine.disturbed = true);
        }
        self.asked.change(|all| all[index] = asked);
        let mut lease = self.store.leases[index].clone().unwrap();
        lease.change_for(user_action, |lease| change(lease, user_action));
        self.put_lease(index, lease);
    }
}

fn change(lease: &mut Lease, user_action: UserAction) {
    let (spec, on) = (&lease.spec, lease.spec.powered_on == Some(false));
    let patch = match user_action {
        UserAction::ToggleImage => json!({"templateID": if spec.template_id == "linux" { "bsd" } else { "linux" }}),
        UserAction::ToggleNoop => json!({"templateID": if spec.has_template() { "noop" } else { "linux" }}),
        UserAction::TogglePower if lease.kind == Kind::HostLease => json!({"poweredOn": on}),
        UserAction::TogglePower => json!({"runStrategy": if on { "Always" } else { "Halted" }}),
        UserAction::ToggleHost => json!({"externalHostID": HOSTS[usize::from(spec.host_id == HOSTS[0])]}),
        UserAction::ToggleClass => json!({"hostClass": if spec.host_class == CLASS { "other" } else { CLASS }}),
        UserAction::BumpTrigger => json!({"restartTrigger": spec.restart_trigger.unwrap_or_default() + 1}),
        _ => json!({}),
    };
    edit_spec(lease, &patch);
    match user_action {
        UserAction::Ask(request) => drop(lease.meta.annotations.insert(REQUEST_ANNOTATION.into(), request.to_string())),
        UserAction::TogglePause if lease.is_paused() => drop(lease.meta.annotations.remove(PAUSED_ANNOTATION)),
        UserAction::TogglePause => drop(lease.meta.annotations.insert(PAUSED_ANNOTATION.into(), "true".into())),
        UserAction::ToggleDeadline => {
            let deadline = if is_past_its_deadline(lease) { START + 100 * DAY } else { START - DAY };
            lease.meta.annotations.insert(EXPIRES_ANNOTATION.into(), deadline.to_string());
        }
        UserAction::ToggleLock => {
            drop(lease.meta.annotations.insert(LOCKED_ANNOTATION.into(), (!lease.is_locked()).to_string()))
        }
        UserAction::Delete => delete(lease),
        UserAction::Purge => {
            delete(lease);
            lease.meta.finalizers.clear();
        }
        UserAction::FalseReady => lease.status.phase = Some(Phase::Ready),
        UserAction::LoseStatus => lease.status = Status::default(),
        _ => {}
    }
}

pub fn is_past_its_deadline(lease: &Lease) -> bool {
    lease.asked_deadline().is_some_and(|deadline| deadline.unwrap() < START)
}
