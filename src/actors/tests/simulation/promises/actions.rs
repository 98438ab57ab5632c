//! What maintenance, a lock and a lease keep from being done to a host.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    actors::tests::simulation::{
        MINUTE,
        world::{LATE, World},
    },
    host::{HostStatus, ResetKind},
    lease::{Lease, Operation, Phase, Status, Version},
    plan::Previous,
};

/// What the store has held about a host, and since when.
#[derive(Default)]
pub struct HostLedger {
    pub cordoned: Option<Instant>,
    pub maintenance: Option<(Version, Instant)>,
    pub faulty: Option<Instant>,
    pub claimed: Option<Instant>,
    /// The latest reading of On, or the end of maintenance that no leader could miss.
    pub stirred: Option<Instant>,
    pub was_abandoned: bool,
    /// The write that recorded the latest reset of `power_off_free`, and which send that is.
    free_reset: Option<(Version, u64)>,
}

impl HostLedger {
    pub fn end_maintenance(&mut self) {
        if self.maintenance.take().is_some_and(|(_, since)| since.elapsed() > LATE) {
            self.stirred = Some(Instant::now());
        }
    }
}

/// How things stood when a lease's latest launch or reset was recorded.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    version: Version,
    locked: bool,
    expired: bool,
}

/// The launch and the reset that a status records.
fn sends(status: &Status) -> [Option<u64>; 2] {
    let operation = Operation::of(status).unwrap().unwrap_or_default();
    [operation.jobs.launch.map(|launch| launch.send), operation.power.reset.map(|reset| reset.send)]
}

impl World {
    /// A status leaves a daemon. Returns whether it records an action.
    pub fn status_leaves(&mut self, lease: &Lease, status: &Status) -> bool {
        self.wishes_of(lease).written = Some(Instant::now());
        let (earlier, later) = (sends(&lease.status), sends(status));
        let [launches, resets] = [0, 1].map(|which| later[which].is_some() && later[which] != earlier[which]);
        if launches || resets {
            self.acting_until = self.acting_until.max(Some(Instant::now() + MINUTE * if launches { 4 } else { 2 }));
            self.held_by(lease).inspect(|host| self.cordon_at_the_last_moment(host));
        }
        launches || resets
    }

    pub fn note_recorded(&mut self, lease: &Lease) {
        let (locked, expired) = (lease.is_locked(), Previous::of(lease).is_expired());
        self.wishes_of(lease).recorded = Recorded { version: lease.meta.version, locked, expired };
    }

    fn records_a_reset(&mut self, status: &HostStatus) -> bool {
        let known = self.host(&status.host).ledger.free_reset.map(|(_, send)| send);
        status.power.reset.is_some_and(|reset| Some(reset.send) != known)
    }

    pub fn host_status_leaves(&mut self, status: &HostStatus) {
        if self.records_a_reset(status) {
            self.acting_until = self.acting_until.max(Some(Instant::now() + MINUTE * 2));
            self.cordon_at_the_last_moment(&status.host);
        }
    }

    pub fn note_host_status(&mut self, status: &HostStatus) {
        let (host, kind) = (&status.host, if status.is_faulty() { "faulty" } else { "sound" });
        let reset = status.power.reset.map(|reset| reset.kind);
        self.note(kind, format!("{host} {:?}, on: {:?}, reset: {reset:?}", status.problems(), status.powered_on));
        if self.records_a_reset(status) {
            self.host(host).ledger.free_reset = status.version.zip(status.power.reset.map(|reset| reset.send));
        }
        let ledger = &mut self.host(host).ledger;
        ledger.faulty = status.is_faulty().then(|| ledger.faulty.unwrap_or_else(Instant::now));
    }

    fn judge_maintenance(&mut self, host: &str, recorded: Version) {
        let allowed = self.host(host).ledger.maintenance.is_none_or(|(stored, _)| recorded < stored);
        self.require(allowed, format!("nothing is launched or reset on {host} in maintenance"));
    }

    /// Judges a launch as it leaves a daemon.
    pub fn judge_launch(&mut self, daemon: usize, payload: &Lease, images: bool) {
        let host = &payload.spec.host_id;
        let Some(lease) = self.judge_authority(daemon, host) else { return };
        let Recorded { version, locked, expired } = self.wishes_of(&lease).recorded;
        self.judge_maintenance(host, version);
        self.require(lease.meta.uid == payload.meta.uid, format!("a job on {host} is for its holder alone"));
        self.require(self.store.records[host].dirty.is_some(), format!("{host} is marked dirty before any job"));
        let protected = locked && self.has_working_image(&lease, host);
        self.require(!(images && protected), format!("{} is not imaged again while it is locked", lease.key));
        self.require(!(images && expired), format!("{} is not imaged once it has expired", lease.key));
    }

    /// Judges a reset as it leaves a daemon. Returns the lease that it is for, or none for a free host.
    pub fn judge_reset(&mut self, daemon: usize, host: &str, kind: ResetKind) -> Option<Arc<Lease>> {
        let by_lease = self.holder(host).map(|lease| self.wishes_of(&lease).recorded.version);
        let by_monitor = self.host(host).ledger.free_reset.map(|(version, _)| version);
        self.judge_maintenance(host, by_lease.max(by_monitor).unwrap_or_default());
        if by_monitor <= by_lease {
            return self.judge_authority(daemon, host);
        }
        self.deeds += 1;
        self.note("free off", host);
        self.require(self.store.leader() == Some(daemon), "only the leader acts");
        self.require(by_lease.is_none(), format!("power_off_free never switches off {host} while a lease has it"));
        let is_asked = self.settings.policy.inventory.is_some_and(|inventory| inventory.power_off_free);
        let is_cordoned = self.host(host).ledger.cordoned.is_some_and(|since| since.elapsed() > LATE);
        let is_free = self.data_on(host).is_none() && !is_cordoned;
        self.require(is_asked && is_free && kind != ResetKind::On, format!("{host} is switched off only when free"));
        None
    }

    /// A reset that was sent to a free host must be over before a lease relies on that host.
    pub fn judge_no_reset_is_left(&mut self, host: &str) {
        let is_landing = self.host(host).is_switching_off_free();
        self.require(!is_landing, format!("power_off_free never switches off {host} under a lease"));
    }

    pub fn is_in_use(&self, host: &str) -> bool {
        self.holder(host).is_some_and(|lease| lease.status.phase == Some(Phase::Ready))
    }
}
