//! The store in an SQLite file, for a site without Kubernetes. It behaves as the API server does.

mod database;
mod file;
mod leases;
mod objects;
mod worker;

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
    Change, Event, LeaderState, LeaseStore, Object, ObjectKind, Presence, Snapshot, StoreResult, format::Scope,
    state_dir, wipes,
};
use crate::lease::{Edit, Kind, Lease, LeaseKey, Status, Version, author::sign_edit};

/// How often to look for other processes' writes.
const POLL: Duration = Duration::from_millis(200);
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Clone)]
pub struct EmbeddedStore {
    database: Database,
    kind: Kind,

    state_dir: PathBuf,
    scope: Scope,
    user: Option<String>,
}

impl EmbeddedStore {
    pub async fn open(state_dir: &Path, scope: Scope, if_absent: IfAbsent) -> StoreResult<Self> {
        let database = Database::open(state_dir, if_absent).await?;
        Ok(Self { database, kind: Kind::default(), state_dir: state_dir.into(), scope, user: None })
    }

    pub fn signing_as(self, user: Option<String>) -> Self {
        Self { user, ..self }
    }

    /// `None` for the other kind's leases and other shards' guards.
    fn change(&self, row: Row) -> Option<Change> {
        if row.key.collection == self.kind.plural() {
            let Row { key, uid, body, .. } = &row;
            return Some(match body {
                Some(_) => Change::Lease(Arc::new(leases::read(self.kind, &row))),
                None => Change::LeaseGone { key: LeaseKey::new(&key.namespace, &key.name), uid: uid.clone() },
            });
        }
        let (id, is_gone) = (row.key.name.clone(), row.body.is_none());
        let kind = objects::kind(&row.key).filter(|kind| kind.is_of_a_host() || id == self.guard_id())?;
        if is_gone { kind.gone(&id, row.into()) } else { kind.stored(&id, &row.into(), self.kind) }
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

    async fn delete_lease(&self, key: &LeaseKey, version: Option<Version>) -> StoreResult<()> {
        let (kind, key, user) = (self.kind, leases::key(self.kind, key), self.user.clone());
        self.database.write(move |tables| leases::delete(tables, kind, &key, version, user.as_deref())).await
    }

    async fn patch(&self, lease: &Lease, patch: Value) -> StoreResult<Lease> {
        if lease.is_host_wipe() {
            return wipes::patch(self, lease, &patch).await;
        }
        let (kind, key) = (self.kind, leases::key(self.kind, &lease.key));
        self.database.write(move |tables| leases::patch(tables, kind, &key, &patch)).await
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
        if key.is_host_wipe() {
            return wipes::get(self, key).await;
        }
        Ok(self.row(leases::key(self.kind, key)).await?.map(|row| leases::read(self.kind, &row)))
    }

    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease> {
        self.patch(lease, lease.status_patch(status)).await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        self.patch(lease, sign_edit(lease.edit_patch(edit), self.user.as_deref())).await
    }

    async fn apply(&self, manifest: &Value) -> StoreResult<Lease> {
        let (kind, manifest, user) = (self.kind, manifest.clone(), self.user.clone());
        self.database.write(move |tables| leases::apply(tables, kind, &manifest, user.as_deref())).await
    }

    async fn preview(&self, manifest: &Value) -> StoreResult<Lease> {
        let (kind, manifest) = (self.kind, manifest.clone());
        self.database.rehearse(move |tables| leases::apply(tables, kind, &manifest, None)).await
    }

    async fn delete(&self, key: &LeaseKey) -> StoreResult<()> {
        self.delete_lease(key, None).await
    }

    async fn delete_unchanged(&self, lease: &Lease) -> StoreResult<()> {
        if lease.is_host_wipe() {
            return wipes::remove(self, lease).await;
        }
        self.delete_lease(&lease.key, Some(lease.meta.version)).await
    }

    async fn write_nics(&self, lease: &Lease, macs: &[String]) -> StoreResult<Lease> {
        self.patch(lease, lease.nics_patch(macs)).await
    }

    async fn create_wipe(&self, wipe: &Lease) -> StoreResult<Lease> {
        wipes::create(self, wipe, self.user.as_deref()).await
    }

    fn guard_id(&self) -> String {
        self.scope.guard_name()
    }

    async fn get_object(&self, kind: ObjectKind, id: &str) -> StoreResult<Option<Object>> {
        let id = id.to_owned();
        self.database.read(move |tables| objects::get(tables, kind, &id)).await
    }

    async fn put_object(
        &self,
        kind: ObjectKind,
        id: &str,
        body: String,
        version: Option<Version>,
    ) -> StoreResult<Object> {
        let id = id.to_owned();
        self.database.write(move |tables| objects::put(tables, kind, &id, body, version)).await
    }

    async fn delete_object(&self, kind: ObjectKind, id: &str, version: Version) -> StoreResult<()> {
        let id = id.to_owned();
        self.database.write(move |tables| objects::delete(tables, kind, &id, version)).await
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
