//! The store in an SQLite file, for a site without Kubernetes. It behaves as the API server does.

mod database;
mod file;
mod leases;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::Value;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout},
};

use self::database::{Database, Key, Row};
pub use self::file::{IfAbsent, NAME as FILE_NAME};
use super::{
    Change, Event, LeaderState, LeaseStore, Presence, Snapshot, StoreError, StoreResult,
    format::{self, Scope},
    state_dir,
};
use crate::lease::{Edit, Guard, HostRecord, Kind, Lease, LeaseKey, Status, Version};

const HOSTS: &str = "hosts";
/// How often to look for other processes' writes.
const POLL: Duration = Duration::from_millis(200);
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Clone)]
pub struct EmbeddedStore {
    database: Database,
    kind: Kind,
    guard_key: Key,
    state_dir: PathBuf,
    scope: Scope,
}

fn record_key(host: &str) -> Key {
    Key { collection: HOSTS.into(), namespace: String::new(), name: host.into() }
}

impl EmbeddedStore {
    pub async fn open(state_dir: &Path, scope: Scope, if_absent: IfAbsent) -> StoreResult<Self> {
        let guard_key = Key { collection: "guards".into(), namespace: String::new(), name: scope.guard_name() };
        let database = Database::open(state_dir, if_absent).await?;
        Ok(Self { database, kind: Kind::default(), guard_key, state_dir: state_dir.into(), scope })
    }

    /// `None` for the other kind's leases and other shards' guards.
    fn change(&self, row: Row) -> Option<Change> {
        let Row { key, uid, version, body } = &row;
        Some(match (key.collection.as_str(), body) {
            (HOSTS, Some(body)) => Change::Record(format::decode_record(&key.name, body, *version)),
            (HOSTS, None) => Change::RecordGone { host: key.name.clone(), version: *version },
            _ if *key == self.guard_key => {
                Change::Guard(body.as_ref().map(|body| format::decode_guard(body, *version)).unwrap_or_default())
            }
            (collection, _) if collection != self.kind.plural() => return None,
            (_, Some(_)) => Change::Lease(Arc::new(leases::read(self.kind, &row))),
            (_, None) => Change::LeaseGone { key: LeaseKey::new(&key.namespace, &key.name), uid: uid.clone() },
        })
    }

    async fn snapshot(&self) -> StoreResult<(Snapshot, Version)> {
        let store = self.clone();
        self.database
            .read(move |tables| {
                let mut snapshot = Snapshot::default();
                tables.for_each(|row| snapshot.extend(store.change(row)))?;
                Ok((snapshot, *tables.history()?.end()))
            })
            .await
    }

    /// Waits for changes after `version`. `None` if they are no longer all on record, or cannot be read.
    async fn rows_after(&self, version: Version) -> Option<Vec<Row>> {
        loop {
            let mut written = self.database.written.subscribe();
            let rows = self
                .database
                .read(move |tables| tables.history()?.contains(&version).then(|| tables.after(version)).transpose());
            match rows.await.ok().flatten() {
                Some(rows) if rows.is_empty() => drop(timeout(POLL, written.changed()).await),
                rows => return rows,
            }
        }
    }

    async fn row(&self, key: Key) -> StoreResult<Option<Row>> {
        self.database.read(move |tables| tables.get(&key)).await
    }

    async fn patch(&self, lease: &Lease, patch: Value) -> StoreResult<Lease> {
        let (kind, key) = (self.kind, leases::key(self.kind, &lease.key));
        self.database.write(move |tables| leases::patch(tables, kind, &key, &patch)).await
    }

    async fn put(&self, key: Key, expected: Option<Version>, body: String) -> StoreResult<Version> {
        self.database
            .write(move |tables| match tables.get(&key)? {
                stored if stored.as_ref().map(|row| row.version) != expected => Err(StoreError::Conflict.into()),
                Some(row) if row.body.as_ref() == Some(&body) => Ok(row.version),
                _ => {
                    let version = tables.next_version()?;
                    tables.put(&key, "", version, &body)?;
                    Ok(version)
                }
            })
            .await
    }
}

#[async_trait]
impl LeaseStore for EmbeddedStore {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn namespaces(&self) -> &[String] {
        &[]
    }

    async fn list(&self) -> StoreResult<Snapshot> {
        Ok(self.snapshot().await?.0)
    }

    async fn follow(&self) -> StoreResult<(Snapshot, BoxStream<'static, Change>)> {
        let (snapshot, version) = self.snapshot().await?;
        let batches = stream::unfold((self.clone(), version), |(store, version)| async move {
            let rows = store.rows_after(version).await?;
            let version = rows.last()?.version;
            let changes: Vec<_> = rows.into_iter().filter_map(|row| store.change(row)).collect();
            Some((stream::iter(changes), (store, version)))
        });
        Ok((snapshot, batches.flatten().boxed()))
    }

    async fn get(&self, key: &LeaseKey) -> StoreResult<Option<Lease>> {
        Ok(self.row(leases::key(self.kind, key)).await?.map(|row| leases::read(self.kind, &row)))
    }

    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease> {
        self.patch(lease, lease.status_patch(status)).await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        self.patch(lease, lease.edit_patch(edit)).await
    }

    async fn apply(&self, manifest: &Value) -> StoreResult<Lease> {
        let (kind, manifest) = (self.kind, manifest.clone());
        self.database.write(move |tables| leases::apply(tables, kind, &manifest)).await
    }

    async fn delete(&self, key: &LeaseKey) -> StoreResult<()> {
        let (kind, key) = (self.kind, leases::key(self.kind, key));
        self.database.write(move |tables| leases::delete(tables, kind, &key)).await
    }

    async fn get_record(&self, host: &str) -> StoreResult<Option<HostRecord>> {
        let row = self.row(record_key(host)).await?;
        Ok(row.map(|row| format::decode_record(host, &row.body.unwrap_or_default(), row.version)))
    }

    async fn put_record(&self, record: &HostRecord) -> StoreResult<HostRecord> {
        let body = format::encode(record);
        let version = self.put(record_key(&record.host), record.version, body.clone()).await?;
        Ok(format::decode_record(&record.host, &body, version))
    }

    async fn delete_record(&self, record: &HostRecord) -> StoreResult<()> {
        let (key, expected) = (record_key(&record.host), record.version);
        self.database
            .write(move |tables| match tables.get(&key)? {
                Some(row) if Some(row.version) == expected => tables.remove(&row),
                Some(_) => Err(StoreError::Conflict.into()),
                None => Ok(()),
            })
            .await
    }

    async fn get_guard(&self) -> StoreResult<Guard> {
        let row = self.row(self.guard_key.clone()).await?;
        Ok(row.map(|row| format::decode_guard(&row.body.unwrap_or_default(), row.version)).unwrap_or_default())
    }

    async fn put_guard(&self, guard: &Guard) -> StoreResult<Guard> {
        let version = self.put(self.guard_key.clone(), guard.version, format::encode(guard)).await?;
        Ok(Guard { version: Some(version), ..guard.clone() })
    }

    async fn publish(&self, event: &Event) -> StoreResult<()> {
        self.database.add_event(event.clone()).await
    }

    /// The lock on the state folder has already decided.
    async fn run_election(&self, _identity: &str, state: watch::Sender<LeaderState>, stop: oneshot::Receiver<()>) {
        state.send_replace(LeaderState::Leader { until: Instant::now() + FOREVER, term: 1 });
        let _ = stop.await;
        state.send_replace(LeaderState::Standby);
    }

    async fn daemon_presence(&self) -> Presence {
        state_dir::presence(&self.state_dir, &self.scope)
    }

    async fn problems(&self) -> Vec<String> {
        self.snapshot().await.err().iter().map(ToString::to_string).collect()
    }
}
