//! Where leases and the daemon's own objects are kept: Kubernetes, or SQLite in the state folder.

pub mod crd;
mod embedded;
mod format;
pub mod history;
mod kubernetes;
mod objects;
pub mod schema;
mod state_dir;
#[cfg(test)]
mod tests;
mod wipes;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use self::format::Scope;
#[cfg(test)]
pub use self::objects::HostObject;
pub use self::{
    embedded::{FILE_NAME, IfAbsent},
    kubernetes::client_settings,
    objects::{Object, ObjectKind},
    state_dir::StateDir,
};
use crate::{
    config::Config,
    fault::Reason,
    host::{Cordon, HostStatus},
    lease::{Edit, Guard, HostRecord, Kind, Lease, LeaseKey, Status, Version},
    text::sanitize,
};

/// Where a manifest that names no namespace goes.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Opens the store that `config` selects, for a command, whose changes it signs with the name of the [`user`]. It does not
/// need the API server to be up, and it creates nothing: an embedded store reads as empty until its first write.
pub async fn open(config: &Config) -> StoreResult<Arc<dyn LeaseStore>> {
    open_as(config, IfAbsent::Leave, Some(user())).await
}

/// For the daemon, which signs nothing, and should learn at its start whether it can make its file.
pub async fn open_with(config: &Config, if_absent: IfAbsent) -> StoreResult<Arc<dyn LeaseStore>> {
    open_as(config, if_absent, None).await
}

async fn open_as(config: &Config, if_absent: IfAbsent, user: Option<String>) -> StoreResult<Arc<dyn LeaseStore>> {
    let scope = Scope::of(config);
    Ok(match &config.kubernetes {
        Some(settings) => Arc::new(kubernetes::KubernetesStore::open(settings, scope).await?.signing_as(user)),
        None => Arc::new(embedded::EmbeddedStore::open(&config.state_dir, scope, if_absent).await?.signing_as(user)),
    })
}

/// The login name of whoever runs this command, even through `sudo`. A uid that has no name stands for itself.
pub fn user() -> String {
    let names = ["SUDO_USER", "USER", "LOGNAME"].into_iter().filter_map(|variable| std::env::var(variable).ok());
    names.map(|name| sanitize(&name)).find(|name| !name.is_empty()).unwrap_or_else(|| {
        let uid = rustix::process::getuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
        account.and_then(|line| line.split(':').next()).map_or(uid, sanitize)
    })
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The object has changed since it was read, or already exists.
    #[error("it was changed by someone else")]
    Conflict,
    #[error("it does not exist")]
    NotFound,
    /// The store said no. The text names the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    /// No usable answer. A write may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// The store is sound but busy, and did nothing. The wait that it asked for is already over.
    #[error("the API server is too busy (HTTP 429); try again")]
    Throttled,
}

pub type StoreResult<T> = Result<T, StoreError>;

/// Everything in the store, at least as new as any write that finished before it was asked for.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub leases: Vec<Lease>,
    pub records: Vec<HostRecord>,
    pub guard: Guard,
    pub cordons: Vec<Cordon>,
    pub statuses: Vec<HostStatus>,
}

/// Builds a snapshot from the objects of a list.
impl Extend<Change> for Snapshot {
    fn extend<I: IntoIterator<Item = Change>>(&mut self, objects: I) {
        for object in objects {
            match object {
                Change::Lease(lease) => self.leases.push(Arc::unwrap_or_clone(lease)),
                Change::Record(record) => self.records.push(record),
                Change::Guard(guard) => self.guard = guard,
                Change::Cordon(cordon) => self.cordons.push(cordon),
                Change::HostStatus(status) => self.statuses.push(*status),
                Change::LeaseGone { .. }
                | Change::RecordGone { .. }
                | Change::CordonGone { .. }
                | Change::HostStatusGone { .. } => {}
            }
        }
    }
}

/// Changes to one object come in order, but may be late or skip to a newer version, and include our own writes.
#[derive(Clone, Debug)]
pub enum Change {
    Lease(Arc<Lease>),
    LeaseGone {
        key: LeaseKey,
        uid: String,
    },
    Record(HostRecord),
    /// `version` is at least that of the deleted record, and below that of any successor.
    RecordGone {
        host: String,
        version: Version,
    },
    Cordon(Cordon),
    CordonGone {
        host: String,
        version: Version,
    },
    HostStatus(Box<HostStatus>),
    HostStatusGone {
        host: String,
        version: Version,
    },
    /// A deleted guard comes as the default one.
    Guard(Guard),
}

/// A Kubernetes Event about a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub key: LeaseKey,
    pub uid: String,
    pub reason: Reason,
    pub message: String,
    pub warning: bool,
    pub at: Timestamp,
}

impl Event {
    fn severity(&self) -> &'static str {
        if self.warning { "Warning" } else { "Normal" }
    }
}

/// Where this daemon stands in the election for its host class and shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LeaderState {
    /// The store has not answered yet, or has stopped answering.
    #[default]
    Connecting,
    Standby,
    Leader {
        /// It may act until then. The time passes without notice: compare it with the clock.
        until: Instant,
        /// Changes whenever leadership lapsed, or anyone else may have led in between.
        term: u64,
    },
}

/// What a shard says when [`LeaseStore::shard_presence`] finds one.
pub const UNNAMED_DAEMON: &str = "a daemon of this host class is running that has no shard name, so it fails this \
                                  shard's leases as UnknownHost; give it a shard, and restart it";

/// Whether a daemon is at work for one host class and shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Running,
    Absent,
    /// The store does not answer, or does not let this user look.
    Unknown,
}

/// Each call has a deadline and takes effect at most once. Writes are conditional on the version of the object passed in.
#[async_trait]
pub trait LeaseStore: Send + Sync {
    fn kind(&self) -> Kind;

    /// The namespaces that `list` and `follow` cover. Empty means all.
    fn namespaces(&self) -> &[String];

    async fn list(&self) -> StoreResult<Snapshot>;

    /// Lists, then streams what changes. The stream rides out outages, and ends when only a new list can catch up.
    async fn follow(&self) -> StoreResult<(Snapshot, BoxStream<'static, Change>)>;

    /// As `list`, for a user who may read no more than the leases of `namespaces`. It may give more than those. With no
    /// namespace, it covers the same as `list`.
    async fn list_leases(&self, _namespaces: &[&str]) -> StoreResult<Snapshot> {
        self.list().await
    }

    /// The same for `follow`.
    async fn follow_leases(&self, _namespaces: &[&str]) -> StoreResult<(Snapshot, BoxStream<'static, Change>)> {
        self.follow().await
    }

    /// How many of the watches behind `follow` are failing. Changes go unseen while any is.
    fn broken_watches(&self) -> watch::Receiver<usize> {
        watch::channel(0).1
    }

    /// Reads from the store itself, never from a cache.
    async fn get(&self, key: &LeaseKey) -> StoreResult<Option<Lease>>;

    /// Checks the version even when `status` changes nothing.
    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease>;

    /// Returns the lease as edited, even if the edit dropped its last finalizer and so removed it.
    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease>;

    /// Creates or updates a lease from a person's manifest, as `kubectl apply` would. A `resourceVersion` in it
    /// makes an update conditional.
    async fn apply(&self, manifest: &Value) -> StoreResult<Lease>;

    /// What `apply` would return. Nothing is stored.
    async fn preview(&self, manifest: &Value) -> StoreResult<Lease>;

    async fn delete(&self, key: &LeaseKey) -> StoreResult<()>;

    /// Deletes the lease, on condition that its uid and version are still these. A host's wipe is removed outright.
    async fn delete_unchanged(&self, lease: &Lease) -> StoreResult<()>;

    /// Sets `status.hardware.nics` of an instance.
    async fn write_nics(&self, lease: &Lease, macs: &[String]) -> StoreResult<Lease>;

    /// Stores a [`Lease::host_wipe`] under a uid of the store's choosing. A host that already has one is a conflict.
    async fn create_wipe(&self, wipe: &Lease) -> StoreResult<Lease>;

    /// The time by the API server's clock. `None` if the store has no clock of its own, or has not answered yet.
    fn server_time(&self) -> Option<Timestamp> {
        None
    }

    /// The id of the guard of this host class and shard.
    fn guard_id(&self) -> String;

    async fn get_object(&self, kind: ObjectKind, id: &str) -> StoreResult<Option<Object>>;

    /// Creates the object, or with `version` replaces that version. One that is gone is a conflict.
    async fn put_object(
        &self,
        kind: ObjectKind,
        id: &str,
        body: String,
        version: Option<Version>,
    ) -> StoreResult<Object>;

    /// Succeeds if the object is already gone.
    async fn delete_object(&self, kind: ObjectKind, id: &str, version: Version) -> StoreResult<()>;

    async fn publish(&self, event: &Event) -> StoreResult<()>;

    /// Stands for election, and again after every loss. Once `stop` fires or is dropped, it resigns and returns.
    async fn run_election(&self, identity: &str, state: watch::Sender<LeaderState>, stop: oneshot::Receiver<()>);

    async fn daemon_presence(&self) -> Presence {
        Presence::Unknown
    }

    /// The same for another shard of this host class, or with `None` for its daemons that have no shard.
    async fn shard_presence(&self, _shard: Option<&str>) -> Presence {
        Presence::Unknown
    }

    /// What would keep a daemon from working with this store, each with its remedy. Changes nothing.
    async fn problems(&self) -> Vec<String>;

    /// The same for deleting expired leases, which takes a permission of its own.
    async fn deletion_problems(&self) -> Vec<String> {
        Vec::new()
    }
}
