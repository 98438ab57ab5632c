//! One state of a world, and the steps that lead out of it.
//!
//! The clock always reads `START`: a tick moves every stored time into the past instead. So states that differ only in
//! when they happened are one state, and there are finitely many.

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    collections::HashMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use super::{
    daemon::{Actor, DaemonStep, View},
    rules::Rule,
    servers::{AapJob, Call, Machine, ServerStep},
    usage::Usage,
    users::{Asked, UserAction},
};
use crate::{
    host::Withdrawal,
    lease::{ConditionType, HostRecord, Lease, Version},
};

pub const HOSTS: [&str; 2] = ["h1", "h2"];
pub const LEASES: [&str; 2] = ["a", "b"];

pub fn host_index(id: &str) -> Option<usize> {
    HOSTS.iter().position(|host| *host == id)
}

/// Quick without optimisation, and good enough for the few distinct parts that states are made of.
pub fn digest(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Computes a pure function once for each `inputs`. Most states are new combinations of parts that are not new.
pub fn remember<T: Clone + 'static>(inputs: impl Hash, compute: impl FnOnce() -> T) -> T {
    thread_local!(static RESULTS: RefCell<HashMap<(TypeId, u64), Box<dyn Any>>> = RefCell::default());
    let key = (TypeId::of::<T>(), fingerprint(&inputs));
    RESULTS.with_borrow(|results| results.get(&key)?.downcast_ref().cloned()).unwrap_or_else(|| {
        let result = compute();
        RESULTS.with_borrow_mut(|results| results.insert(key, Box::new(result.clone())));
        result
    })
}

/// A large part of a state, which is copied and hashed only when it changes.
pub struct Shared<T>(Arc<T>, u64);

impl<T: Hash + Clone> Shared<T> {
    pub fn new(value: T) -> Self {
        let digest = digest(&value);
        Self(Arc::new(value), digest)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut T)) {
        change(Arc::make_mut(&mut self.0));
        self.1 = digest(&self.0);
    }

    /// For a costly change that depends on nothing but `cause`.
    pub fn change_for(&mut self, cause: impl Hash, change: impl FnOnce(&mut T))
    where
        T: 'static,
    {
        *self = remember((self.1, cause), || {
            let mut changed = self.clone();
            changed.change(change);
            changed
        });
    }
}

impl<T: Hash + Clone + Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.1);
    }
}

#[derive(Clone, Default, Hash)]
pub struct Store {
    pub leases: [Option<Shared<Lease>>; 2],
    pub records: [Option<Shared<HostRecord>>; 2],
    pub record_versions: [Version; 2],
    pub marks: [Marks; 2],
}

/// A host's cordon and status, which the model watches as one object.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct Marks {
    pub withdrawal: Option<Withdrawal>,
    pub faulty: bool,
    pub version: Version,
}

impl Store {
    /// The lease, unless it is gone or has let go.
    pub fn alive(&self, lease: usize) -> Option<&Lease> {
        self.leases[lease].as_deref().filter(|lease| !lease.is_released())
    }

    pub fn holder(&self, host: usize) -> Option<usize> {
        let record = self.records[host].as_ref()?;
        LEASES.iter().position(|name| record.holder.uid.ends_with(name))
    }

    pub fn live_holder(&self, host: usize) -> Option<usize> {
        self.holder(host).filter(|holder| self.alive(*holder).is_some())
    }

    pub fn is_dirty(&self, host: usize) -> bool {
        self.records[host].as_ref().is_some_and(|record| record.dirty.is_some())
    }
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct State {
    pub store: Shared<Store>,
    pub view: Shared<View>,
    pub actors: [Actor; 2],
    /// Launches, cancels and resets that have been sent and have not yet arrived.
    pub wire: Vec<Call>,
    pub jobs: Shared<Vec<AapJob>>,
    pub machines: Shared<[Machine; 2]>,
    pub asked: Shared<[Asked; 2]>,
    pub user_actions_left: u8,
    pub faults_left: u8,
    /// The most hosts that the leases may hold.
    pub quota: Option<usize>,
    /// Only some worlds count it, since it tells many states apart.
    pub usage: Option<Shared<Usage>>,
    pub broken: Option<Rule>,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for lease in self.store.leases.iter().flatten() {
            let operation = lease.status.condition(ConditionType::Operation).map(|condition| &condition.message);
            writeln!(f, "{}: {} {:?}\n  {operation:?}", lease.key, lease.spec_json, lease.status.headline())?;
        }
        for record in self.store.records.iter().flatten() {
            writeln!(f, "{}: held by {}, dirty {:?}", record.host, record.holder.name, record.dirty)?;
        }
        write!(f, "{:?}\n{:?}", *self.machines, *self.jobs)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Daemon(DaemonStep),
    Server(ServerStep),
    Person(usize, UserAction),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    Free,
    Fault,
    UserAction,
}

impl Step {
    pub const TICK: Self = Self::Server(ServerStep::Tick);

    pub fn cost(self) -> Cost {
        match self {
            Self::Daemon(step) if step.is_fault() => Cost::Fault,
            Self::Server(step) if step.is_fault() => Cost::Fault,
            Self::Person(..) => Cost::UserAction,
            _ => Cost::Free,
        }
    }

    /// Whether time may pass before it is taken.
    pub fn may_be_late(self) -> bool {
        matches!(
            self,
            Self::Daemon(
                DaemonStep::WatchLease(_)
                    | DaemonStep::WatchRecord(_)
                    | DaemonStep::WatchMarks(_)
                    | DaemonStep::Sweep(_)
            )
        )
    }

    /// Whether the daemon writes or acts.
    pub fn is_output(self) -> bool {
        matches!(self, Self::Daemon(DaemonStep::Write(..) | DaemonStep::Send(_) | DaemonStep::Sweep(_)))
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Daemon(step) => step.fmt(f),
            Self::Server(step) => step.fmt(f),
            Self::Person(lease, user_action) => write!(f, "{user_action:?}({lease})"),
        }
    }
}
