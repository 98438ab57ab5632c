//! What is known about one BMC. All the hosts behind it share this.

use std::{
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    account::Account, connection::Connection, schema::ServiceRoot, sockets::PoolSlot, stream_health::StreamHealth,
    tls::Peer,
};
use crate::{
    config::{BmcAccess, Host, RetryPolicy},
    host::PowerState,
};

/// Calls this close together mean that a host is being worked on.
pub const BUSY_TIME: Duration = Duration::from_secs(8);
/// How long a connection waits for the next poll. It covers the default `power.drift_interval`.
pub const REST_TIME: Duration = Duration::from_secs(45);

pub struct Bmc {
    pub origin: Arc<str>,
    /// Whoever holds this may talk to the BMC.
    pub state: Arc<tokio::sync::Mutex<BmcState>>,
    /// Reads hold this first, so a reset finds at most one of them ahead of it.
    pub read_queue: Arc<tokio::sync::Mutex<()>>,
    /// Readings of hardware hold this before that, so a read finds at most one of their requests ahead of it.
    pub walk_queue: tokio::sync::Mutex<()>,
    /// Another call has come since the last of those requests.
    pub is_wanted: AtomicBool,
    pub entries: Mutex<Vec<HostEntry>>,
    pub peer: Mutex<Option<Arc<Peer>>>,
    idle: Mutex<Option<Box<Idle>>>,
    /// Its last request timed out.
    pub is_silent: AtomicBool,
    /// Shared by the inspections under way, so that only the last of them logs out.
    pub inspections: Arc<()>,

    pub listener: Mutex<Weak<Listener>>,
    way_in: Mutex<WayIn>,
    pub has_no_stream: AtomicBool,
    pub stream_health: Mutex<StreamHealth>,
    /// Until when it asked not to be read. Power events wait for that.
    pub away_until: Mutex<Instant>,
}

#[derive(Default)]
pub struct BmcState {
    /// Only a complete one is kept.
    pub root: Option<ServiceRoot>,
    pub accounts: Vec<Account>,
    /// The path of the event stream.
    pub stream: Option<String>,
    pub last_call: Option<Instant>,
    /// When a connection that we had kept last turned out to be dead.
    pub lost_connection_at: Option<Instant>,
}

/// A host behind this BMC.
pub struct HostEntry {
    pub id: String,
    pub access: Arc<BmcAccess>,
    pub configured_path: Option<String>,
    /// Whether it is in the host list that `reconfigure` last gave.
    pub is_listed: bool,
    pub system: Option<System>,
}

/// A host's system as it was last read.
#[derive(Clone)]
pub struct System {
    pub path: String,
    /// The path that it gives for itself, where that is another.
    pub alias: Option<String>,
    pub is_provisional: bool,
    pub power: PowerState,
    pub reset_target: Option<String>,
    /// Whether it takes a graceful shutdown, if that has been found out since it was last seen off.
    pub graceful: Option<bool>,
}

/// Listens to the BMC's events for as long as any of its hosts holds this.
pub struct Listener {
    pub events: watch::Sender<()>,
    pub _task: AbortOnDropHandle<()>,
}

/// How a read last got through. Clearing it closes the event stream until another does.
enum WayIn {
    /// A channel takes more memory than the rest of a `Bmc`, and a host with no lease has no listener.
    Unwatched(Option<Arc<BmcAccess>>),
    Watched(watch::Sender<Option<Arc<BmcAccess>>>),
}

struct Idle {
    connection: Connection,
    _slot: Option<PoolSlot>,
    _expiry: AbortOnDropHandle<()>,
}

impl Bmc {
    pub fn new(origin: Arc<str>) -> Self {
        Self {
            origin,
            state: Arc::default(),
            read_queue: Arc::default(),
            walk_queue: tokio::sync::Mutex::default(),
            is_wanted: AtomicBool::default(),
            entries: Mutex::new(Vec::with_capacity(1)),
            peer: Mutex::default(),
            idle: Mutex::default(),
            is_silent: AtomicBool::default(),
            inspections: Arc::default(),
            listener: Mutex::default(),
            way_in: Mutex::new(WayIn::Unwatched(None)),
            has_no_stream: AtomicBool::default(),
            stream_health: Mutex::default(),
            away_until: Mutex::new(Instant::now()),
        }
    }

    /// Takes up the host's entry as it is now. Returns whether its way in has changed.
    pub fn register(&self, host: &Host) -> bool {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.iter_mut().find(|entry| entry.id == host.id) else {
            let (id, access, configured_path) = (host.id.clone(), host.access.clone(), host.address.system.clone());
            entries.push(HostEntry { id, access, configured_path, is_listed: false, system: None });
            return false;
        };
        if entry.configured_path != host.address.system {
            entry.configured_path = host.address.system.clone();
            entry.system = None;
        }
        let has_changed = std::mem::replace(&mut entry.access, host.access.clone()) != host.access;
        if has_changed {
            self.stop_listening();
        }
        has_changed
    }

    /// Keeps exactly these hosts. Returns whether a session may have lost its use.
    pub fn relist(&self, hosts: &[&Host]) -> bool {
        let changed = hosts.iter().filter(|host| self.register(host)).count();
        let mut entries = self.entries.lock();
        let removed = entries.extract_if(.., |entry| hosts.iter().all(|host| host.id != entry.id)).count();
        if removed > 0 {
            self.stop_listening();
        }
        entries.iter_mut().for_each(|entry| entry.is_listed = true);
        changed + removed > 0 || hosts.is_empty()
    }

    pub fn is_worth_keeping(&self, policy: &RetryPolicy) -> bool {
        let matters = |account: &Account| account.session.is_some() || account.budget.was_rejected_lately(policy);
        !self.entries.lock().is_empty()
            || self.state.try_lock().ok().is_none_or(|state| state.accounts.iter().any(matters))
    }

    /// Does nothing, and gives `None`, if the host's entry has gone or names another system by now.
    pub fn with_entry<T>(&self, host: &Host, visit: impl FnOnce(&mut HostEntry) -> T) -> Option<T> {
        let mut entries = self.entries.lock();
        entries.iter_mut().find(|entry| entry.id == host.id && entry.configured_path == host.address.system).map(visit)
    }

    pub fn known_system(&self, host: &Host) -> Option<System> {
        self.with_entry(host, |entry| entry.system.clone()).flatten()
    }

    pub fn may_listen_with(&self, access: &Arc<BmcAccess>) {
        self.change_way_in(|now| now.is_none() && now.replace(access.clone()).is_none());
    }

    /// Returns whether there was a way in.
    pub fn stop_listening(&self) -> bool {
        self.change_way_in(|access| access.take().is_some())
    }

    fn change_way_in(&self, change: impl FnOnce(&mut Option<Arc<BmcAccess>>) -> bool) -> bool {
        match &mut *self.way_in.lock() {
            WayIn::Unwatched(access) => change(access),
            WayIn::Watched(sender) => sender.send_if_modified(change),
        }
    }

    pub fn watch_way_in(&self) -> watch::Receiver<Option<Arc<BmcAccess>>> {
        let mut way_in = self.way_in.lock();
        let (sender, receiver) = match &mut *way_in {
            WayIn::Watched(sender) => return sender.subscribe(),
            WayIn::Unwatched(access) => watch::channel(access.take()),
        };
        *way_in = WayIn::Watched(sender);
        receiver
    }

    /// Has the next connection show its certificate.
    pub fn forget_tls_session(&self) {
        self.peer.lock().iter().for_each(|peer| peer.forget_session());
    }

    pub fn has_idle_connection(&self) -> bool {
        self.idle.lock().is_some()
    }

    pub fn take_idle_connection(&self) -> Option<Connection> {
        self.idle.lock().take().map(|idle| idle.connection)
    }

    /// Keeps the connection for the next call, if that comes within `time`.
    pub fn keep(self: &Arc<Self>, connection: Connection, slot: Option<PoolSlot>, time: Duration) {
        let bmc = Arc::downgrade(self);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(time).await;
            bmc.upgrade().and_then(|bmc| bmc.take_idle_connection());
        });
        *self.idle.lock() = Some(Box::new(Idle { connection, _slot: slot, _expiry: AbortOnDropHandle::new(expiry) }));
    }
}
