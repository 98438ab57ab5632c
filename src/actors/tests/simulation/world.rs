//! The state of the simulated site, and the promises that it holds the daemons to.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    MINUTE,
    aap::Job,
    bmcs::Machine,
    clock::{Jump, clock},
    promises::{Group, Holding, Recorded, Term},
    store::Store,
    variant::Variant,
};
use crate::{
    actors::services::Settings,
    lease::{Lease, Operation, Phase},
};

/// How long an action may take from the write that allowed it until it arrives.
pub const GRACE: Duration = Duration::from_secs(45);
/// How long a leader that can still write may take to learn of a change: a late watch, or an outage and a new list.
pub const LATE: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// As one daemon sees it.
    Store(usize),
    Aap,
    Bmc(String),
}

/// What a lease's tenant and the operator have asked for so far, and what the daemons have written on it.
#[derive(Default)]
pub struct Wishes {
    pub images: usize,
    pub restarts: usize,
    /// An operator has vouched for what is on its host.
    pub may_adopt: bool,
    /// When it last stopped wanting to be off.
    pub off_until: Option<Instant>,
    pub paused_since: Option<Instant>,
    pub was_unfollowed: bool,
    pub deleted: Option<Instant>,
    /// When a status last left a daemon.
    pub written: Option<Instant>,
    pub recorded: Recorded,
    pub term: Term,
}

pub struct World {
    pub random: fastrand::Rng,
    pub settings: Settings,
    pub variant: Variant,
    pub stormy: bool,
    pub down_until: BTreeMap<Part, Instant>,
    pub store: Store,
    pub machines: BTreeMap<String, Machine>,
    /// A job's id is its place here, from 1.
    pub jobs: Vec<Job>,
    /// By uid.
    pub wishes: BTreeMap<String, Wishes>,
    pub groups: Vec<Group>,
    pub holdings: Vec<Holding>,
    pub jumps: Vec<Jump>,
    /// Until when a launch or a reset may be on its way.
    pub acting_until: Option<Instant>,
    /// When an actor last began afresh, in a new term or after a panic.
    pub forgot: Option<Instant>,
    pub deletions_sent: u32,
    /// Writes and actions.
    pub deeds: u64,
    pub history: Vec<String>,
    /// The length of the history when a promise was first broken.
    broken_at: Option<usize>,
}

#[derive(Clone)]
pub struct SharedWorld(Arc<Mutex<World>>);

impl SharedWorld {
    pub fn new(seed: u64, settings: &Settings) -> Self {
        Self(Arc::new(Mutex::new(World {
            random: fastrand::Rng::with_seed(!seed),
            settings: settings.clone(),
            variant: Variant::of(seed),
            stormy: false,
            down_until: BTreeMap::new(),
            store: Store::default(),
            machines: settings.hosts.keys().map(|id| (id.clone(), Machine::default())).collect(),
            jobs: Vec::new(),
            wishes: BTreeMap::new(),
            groups: Vec::new(),
            holdings: Vec::new(),
            jumps: Vec::new(),
            acting_until: None,
            forgot: None,
            deletions_sent: 0,
            deeds: 0,
            history: Vec::new(),
            broken_at: None,
        })))
    }

    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    /// True one time in `times` during a storm, and never otherwise.
    pub fn unlucky(&mut self, times: u32) -> bool {
        self.stormy && self.random.u32(..times) == 0
    }

    pub fn note(&mut self, kind: impl Display, detail: impl Display) {
        self.history.push(format!("[{}] {kind}: {detail}", clock()));
    }

    pub fn note_crash(&mut self, daemon: usize) {
        self.note("crash", daemon);
        if self.store.leader() == Some(daemon) {
            if self.store.leases.values().any(|lease| lease.is_host_wipe() && !lease.status.jobs.is_empty()) {
                self.note("crash in a wipe", daemon);
            }
            self.note_in_a_grace("crash");
        }
    }

    pub fn note_in_a_grace(&mut self, what: &str) {
        let has_begun =
            |lease: &Lease| Operation::of(&lease.status).unwrap().is_some_and(|op| op.expiry.off_since.is_some());
        if let Some(lease) = self.store.leases.values().find(|lease| !lease.is_deleted() && has_begun(lease)).cloned() {
            self.note(format!("{what} in a grace"), &lease.key);
        }
    }

    pub fn require(&mut self, kept: bool, promise: impl Display) {
        if !kept {
            self.note("BROKEN", promise);
            self.broken_at.get_or_insert(self.history.len());
        }
    }

    pub fn report(&self, seed: u64) {
        if let Some(length) = self.broken_at {
            println!("{}", self.history[..length].join("\n"));
            panic!("{}\nReplay it with SEEDS={seed}..{}", self.history[length - 1], seed + 1);
        }
    }

    pub fn holder(&self, host: &str) -> Option<Arc<Lease>> {
        let holder = &self.store.records.get(host)?.holder;
        self.store.leases.get(&holder.key()).filter(|lease| lease.meta.uid == holder.uid).cloned()
    }

    pub fn held_by(&self, lease: &Lease) -> Option<String> {
        self.store.records.values().find(|record| record.holder.uid == lease.meta.uid).map(|record| record.host.clone())
    }

    pub fn is_down(&self, part: &Part) -> bool {
        matches!(part, Part::Bmc(host) if self.machines[host].dead_since.is_some())
            || self.down_until.get(part).is_some_and(|until| Instant::now() < *until)
    }

    /// Judges an action as it leaves a daemon. Returns the lease that it is for.
    pub fn judge_authority(&mut self, daemon: usize, host: &str) -> Option<Arc<Lease>> {
        self.deeds += 1;
        self.require(self.store.leader() == Some(daemon), "only the leader acts");
        let lease = self.holder(host);
        self.require(lease.is_some(), format!("{host} is acted on only for a lease that holds it"));
        let paused_since = self.wishes[&lease.as_ref()?.meta.uid].paused_since;
        self.require(paused_since.is_none_or(|since| since.elapsed() < GRACE), "a paused lease is left alone");
        lease
    }

    /// Judges a status as it is stored.
    pub fn judge_status(&mut self, earlier: &Lease, lease: &Lease) {
        self.judge_expiry(earlier, lease);
        if lease.status.phase != Some(Phase::Ready) {
            return;
        }
        let (key, host) = (&lease.key, &lease.spec.host_id);
        self.require(self.holder(host).is_some_and(|holder| holder.key == *key), "a Ready lease holds its host");
        self.require(self.is_installed(lease), format!("{key} is Ready only once its job has succeeded"));
        self.judge_no_reset_is_left(host);
        let machine = self.host(host);
        let unseen = machine.tampered.is_some_and(|time| time.elapsed() < MINUTE * 12);
        let synced = lease.spec.powered_on.is_none_or(|wanted| machine.rests_at(wanted));
        let newly = earlier.status.phase != Some(Phase::Ready);
        self.require(synced || unseen || !newly, format!("{key} becomes Ready only with its power as wanted"));
    }
}
