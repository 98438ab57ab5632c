//! What tenants, operators and other controllers do to a lease, at any moment.

use serde_json::json;

use super::state::{HOSTS, State, Step, host_index};
use crate::{
    lease::{Kind, Lease, PAUSED_ANNOTATION, Phase, REQUEST_ANNOTATION, Request, Status},
    plan::tests::fixtures::{CLASS, delete, edit_spec},
};

/// Those that toggle something can be done again to undo them.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Deed {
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
}

impl State {
    pub fn people_steps(&self, deeds: &[Deed], steps: &mut Vec<Step>) {
        for lease in 0..2 {
            steps.extend(deeds.iter().filter(|deed| self.allows(lease, **deed)).map(|deed| Step::Person(lease, *deed)));
        }
    }

    fn allows(&self, index: usize, deed: Deed) -> bool {
        let Some(lease) = self.store.alive(index) else {
            return deed == Deed::Clear && self.left_dirty(index).is_some() && self.is_idle(index);
        };
        match deed {
            Deed::Clear => false,
            Deed::Ask(Request::Abandon) => lease.is_deleted(),
            Deed::Ask(Request::Retry) | Deed::TogglePause | Deed::Purge => true,
            Deed::ToggleHost | Deed::ToggleClass => !lease.is_unplaced(),
            Deed::ToggleImage => true,
            _ if lease.is_deleted() => false,
            Deed::FalseReady => lease.status.phase != Some(Phase::Ready),
            // Nothing else remembers a job or a reset that is under way.
            Deed::LoseStatus => self.is_idle(index),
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

    pub fn take_deed(&mut self, index: usize, deed: Deed) {
        let Some(lease) = self.store.alive(index) else {
            let host = self.left_dirty(index).unwrap();
            self.store.change(|store| store.records[host] = None);
            return self.change_machine(host, |machine| (machine.tenant, machine.image) = (None, None));
        };
        let mut asked = self.asked[index];
        asked.moves += u8::from(deed == Deed::ToggleHost);
        asked.reruns += u8::from(deed == Deed::Ask(Request::Reprovision));
        asked.restarts += u8::from(matches!(deed, Deed::Ask(Request::Restart) | Deed::BumpTrigger));
        asked.decided |= matches!(deed, Deed::Ask(Request::Adopt | Request::Reprovision));
        asked.abandoned |= deed == Deed::Ask(Request::Abandon);
        asked.obscured |= deed == Deed::LoseStatus;
        if let Some(host) = host_index(&lease.spec.host_id).filter(|_| deed == Deed::ToggleHost) {
            // A reset may yet land on the host that it leaves.
            self.change_machine(host, |machine| machine.disturbed = true);
        }
        self.asked.change(|all| all[index] = asked);
        let mut lease = self.store.leases[index].clone().unwrap();
        lease.change_for(deed, |lease| change(lease, deed));
        self.put_lease(index, lease);
    }
}

fn change(lease: &mut Lease, deed: Deed) {
    let (spec, on) = (&lease.spec, lease.spec.powered_on == Some(false));
    let patch = match deed {
        Deed::ToggleImage => json!({"templateID": if spec.template_id == "linux" { "bsd" } else { "linux" }}),
        Deed::ToggleNoop => json!({"templateID": if spec.has_template() { "noop" } else { "linux" }}),
        Deed::TogglePower if lease.kind == Kind::HostLease => json!({"poweredOn": on}),
        Deed::TogglePower => json!({"runStrategy": if on { "Always" } else { "Halted" }}),
        Deed::ToggleHost => json!({"externalHostID": HOSTS[usize::from(spec.host_id == HOSTS[0])]}),
        Deed::ToggleClass => json!({"hostClass": if spec.host_class == CLASS { "other" } else { CLASS }}),
        Deed::BumpTrigger => json!({"restartTrigger": spec.restart_trigger.unwrap_or_default() + 1}),
        _ => json!({}),
    };
    edit_spec(lease, &patch);
    match deed {
        Deed::Ask(request) => drop(lease.meta.annotations.insert(REQUEST_ANNOTATION.into(), request.to_string())),
        Deed::TogglePause if lease.is_paused() => drop(lease.meta.annotations.remove(PAUSED_ANNOTATION)),
        Deed::TogglePause => drop(lease.meta.annotations.insert(PAUSED_ANNOTATION.into(), "true".into())),
        Deed::Delete => delete(lease),
        Deed::Purge => {
            delete(lease);
            lease.meta.finalizers.clear();
        }
        Deed::FalseReady => lease.status.phase = Some(Phase::Ready),
        Deed::LoseStatus => lease.status = Status::default(),
        _ => {}
    }
}
