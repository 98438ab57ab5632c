//! The store in a Kubernetes cluster.

mod api;
mod client;
mod config_map;
mod crd_check;
mod election;
mod kubeconfig;
mod readiness;
mod signing;
mod watcher;

use std::{future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, oneshot, watch};

pub use self::kubeconfig::settings as client_settings;
use self::{
    api::{Api, Collection, EXPIRY_REMEDY, PERSON_REMEDY, Resource, ServerClock},
    config_map::ConfigMap,
    election::Election,
    watcher::{Update, Watched, Watcher},
};
use super::{
    Change, DEFAULT_NAMESPACE, Event, LeaderState, LeaseStore, Object, ObjectKind, Presence, Snapshot, StoreError,
    StoreResult, format::Scope, wipes,
};
use crate::{
    config,
    lease::{API_GROUP, API_VERSION, Edit, Kind, Lease, LeaseKey, Status, Version},
};

/// Whoever asks for more namespaces than this is no tenant, and is better served by one list.
const MAX_SEPARATE_LISTS: usize = 16;

pub struct KubernetesStore {
    api: Api,
    /// Has its own connections, so that a renewal never waits behind other writes.
    election_api: Api,
    clock: ServerClock,
    settings: config::Kubernetes,
    scope: Scope,
    broken_watches: watch::Sender<usize>,
    user: Option<String>,
    /// The name that the cluster knows the user by, once a signature has been refused.
    cluster_user: OnceCell<Option<String>>,
}

impl Watched for Lease {
    fn version(&self) -> Version {
        self.meta.version
    }
}

impl KubernetesStore {
    pub async fn open(settings: &config::Kubernetes, scope: Scope) -> StoreResult<Self> {
        let clock = ServerClock::default();
        let connect = || Api::new(settings.kubeconfig.as_deref(), clock.clone());
        let (api, election_api) = (connect().await?, connect().await?);
        let mut settings = settings.clone();
        settings.namespaces.sort();
        settings.namespaces.dedup();
        let (broken_watches, cluster_user) = (watch::Sender::new(0), OnceCell::new());
        Ok(Self { api, election_api, clock, settings, scope, broken_watches, user: None, cluster_user })
    }

    pub fn signing_as(mut self, user: Option<String>) -> Self {
        self.api.for_person = user.is_some();
        Self { user, ..self }
    }

    fn leases<'a>(&self, namespace: &'a str) -> Collection<'a> {
        Resource::Leases(self.kind()).within(namespace)
    }

    fn watched(&self) -> impl Iterator<Item = Collection<'_>> {
        let namespaces = &self.settings.namespaces;
        let everywhere = Collection { resource: Resource::Leases(self.kind()), namespace: None };
        namespaces.iter().map(|name| self.leases(name)).chain(namespaces.is_empty().then_some(everywhere))
    }

    fn config_maps(&self) -> Collection<'_> {
        Resource::ConfigMaps.within(&self.settings.home_namespace)
    }

    fn elections(&self) -> Collection<'_> {
        Resource::Elections.within(&self.settings.home_namespace)
    }

    /// Records come first, so a holder that is missing from the leases is really gone.
    async fn list_all(&self) -> StoreResult<(Snapshot, Watcher, Vec<Watcher>)> {
        let mut snapshot = Snapshot::default();
        let (guard_id, kind) = (self.guard_id(), self.kind());
        let mut config_maps = Watcher::new(self, self.config_maps(), Some(config_map::SELECTOR));
        config_maps.list(|map| snapshot.extend(config_map::change(Update::Stored(map), &guard_id, kind))).await?;
        let leases = self.list_into(&mut snapshot, &[]).await?;
        Ok((snapshot, config_maps, leases))
    }

    async fn list_into(&self, snapshot: &mut Snapshot, namespaces: &[&str]) -> StoreResult<Vec<Watcher>> {
        let collections: Vec<_> = match namespaces.len() {
            1..=MAX_SEPARATE_LISTS => namespaces.iter().map(|name| self.leases(name)).collect(),
            _ => self.watched().collect(),
        };
        let mut watchers = Vec::from_iter(collections.into_iter().map(|leases| Watcher::new(self, leases, None)));
        for watcher in &mut watchers {
            watcher.list(|lease| snapshot.leases.push(lease)).await?;
        }
        Ok(watchers)
    }

    /// Our own words name a misspelt field better than the server's.
    fn checked_key(&self, manifest: &Value) -> StoreResult<LeaseKey> {
        let mut checked = manifest.clone();
        json_patch::merge(&mut checked, &json!({"metadata": {"namespace": DEFAULT_NAMESPACE}}));
        super::schema::validate(self.kind(), &checked, None).map_err(StoreError::Refused)?;
        let part = |name: &str| manifest["metadata"][name].as_str();
        Ok(LeaseKey::new(part("namespace").unwrap_or(DEFAULT_NAMESPACE), part("name").unwrap_or_default()))
    }

    async fn patch_status(&self, lease: &Lease, patch: Value) -> StoreResult<Lease> {
        if lease.is_host_wipe() {
            return wipes::patch(self, lease, &patch).await;
        }
        let LeaseKey { namespace, name } = &lease.key;
        let (options, patch) = (PatchParams::default(), Patch::Merge(patch));
        let call = self.leases(namespace).call(|request| request.patch_subresource("status", name, &options, &patch));
        self.api.send(call).await
    }
}

fn lease_change(update: Update<Lease>) -> Change {
    match update {
        Update::Stored(lease) => Change::Lease(Arc::new(lease)),
        Update::Deleted(lease) => Change::LeaseGone { key: lease.key, uid: lease.meta.uid },
    }
}

/// Adds the changes of `leases` to `streams`. The first watcher to lose its place ends them all.
async fn merge(
    mut streams: Vec<BoxStream<'static, Option<Change>>>,
    leases: Vec<Watcher>,
) -> StoreResult<BoxStream<'static, Change>> {
    for watcher in leases {
        streams.push(watcher.follow().await?.map(|update| update.map(lease_change)).boxed());
    }
    Ok(futures::stream::select_all(streams).scan((), |(), change| ready(change)).boxed())
}

#[async_trait]
impl LeaseStore for KubernetesStore {
    fn kind(&self) -> Kind {
        self.settings.kind
    }

    fn namespaces(&self) -> &[String] {
        &self.settings.namespaces
    }

    async fn list(&self) -> StoreResult<Snapshot> {
        Ok(self.list_all().await?.0)
    }

    async fn follow(&self) -> StoreResult<(Snapshot, BoxStream<'static, Change>)> {
        let (snapshot, config_maps, leases) = self.list_all().await?;
        let (guard_id, kind) = (self.guard_id(), self.kind());
        let ours = config_maps.follow().await?.filter_map(move |update| {
            ready(update.map_or(Some(None), |update| config_map::change(update, &guard_id, kind).map(Some)))
        });
        Ok((snapshot, merge(vec![ours.boxed()], leases).await?))
    }

    async fn list_leases(&self, namespaces: &[&str]) -> StoreResult<Snapshot> {
        let mut snapshot = Snapshot::default();
        self.list_into(&mut snapshot, namespaces).await?;
        Ok(snapshot)
    }

    async fn follow_leases(&self, namespaces: &[&str]) -> StoreResult<(Snapshot, BoxStream<'static, Change>)> {
        let mut snapshot = Snapshot::default();
        let leases = self.list_into(&mut snapshot, namespaces).await?;
        Ok((snapshot, merge(Vec::new(), leases).await?))
    }

    fn broken_watches(&self) -> watch::Receiver<usize> {
        self.broken_watches.subscribe()
    }

    async fn get(&self, key: &LeaseKey) -> StoreResult<Option<Lease>> {
        if key.is_host_wipe() {
            return wipes::get(self, key).await;
        }
        self.api.find(self.leases(&key.namespace).get(&key.name)).await
    }

    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease> {
        self.patch_status(lease, lease.status_patch(status)).await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        if lease.is_host_wipe() {
            return wipes::patch(self, lease, &lease.edit_patch(edit)).await;
        }
        self.edit_signed(&lease.key, lease.edit_patch(edit)).await
    }

    async fn apply(&self, manifest: &Value) -> StoreResult<Lease> {
        self.apply_signed(&self.checked_key(manifest)?, manifest).await
    }

    async fn preview(&self, manifest: &Value) -> StoreResult<Lease> {
        self.send_apply(&self.checked_key(manifest)?, &signing::unsigned(manifest), true).await
    }

    async fn delete(&self, key: &LeaseKey) -> StoreResult<()> {
        if let Ok(Some(lease)) = self.get(key).await {
            self.sign_deletion(&lease).await;
        }
        let call = self.leases(&key.namespace).delete(&key.name, None, None);
        self.api.send::<IgnoredAny>(call.remedy(PERSON_REMEDY)).await.map(drop)
    }

    async fn delete_unchanged(&self, lease: &Lease) -> StoreResult<()> {
        if lease.is_host_wipe() {
            return wipes::remove(self, lease).await;
        }
        let LeaseKey { namespace, name } = &lease.key;
        let call = self.leases(namespace).delete(name, Some(self.sign_deletion(lease).await), Some(&lease.meta.uid));
        let remedy = if self.user.is_some() { PERSON_REMEDY } else { EXPIRY_REMEDY };
        self.api.send::<IgnoredAny>(call.remedy(remedy)).await.map(drop)
    }

    async fn write_nics(&self, lease: &Lease, macs: &[String]) -> StoreResult<Lease> {
        self.patch_status(lease, lease.nics_patch(macs)).await
    }

    async fn create_wipe(&self, wipe: &Lease) -> StoreResult<Lease> {
        wipes::create(self, wipe, self.user.as_deref()).await
    }

    fn server_time(&self) -> Option<Timestamp> {
        self.clock.now()
    }

    fn guard_id(&self) -> String {
        self.scope.guard_name()
    }

    async fn get_object(&self, kind: ObjectKind, id: &str) -> StoreResult<Option<Object>> {
        Ok(self.api.find::<ConfigMap>(self.config_maps().get(&kind.name(id))).await?.map(Object::from))
    }

    async fn put_object(
        &self,
        kind: ObjectKind,
        id: &str,
        body: String,
        version: Option<Version>,
    ) -> StoreResult<Object> {
        let mut map = config_map::of(kind, id, &body);
        let stored: ConfigMap = if let Some(version) = version {
            map["metadata"]["resourceVersion"] = json!(version.to_string());
            self.api.find(self.config_maps().merge(&kind.name(id), &map)).await?.ok_or(StoreError::Conflict)?
        } else {
            self.api.send(self.config_maps().create(&map)).await?
        };
        Ok(stored.into())
    }

    async fn delete_object(&self, kind: ObjectKind, id: &str, version: Version) -> StoreResult<()> {
        self.api.find::<IgnoredAny>(self.config_maps().delete(&kind.name(id), Some(version), None)).await.map(drop)
    }

    async fn publish(&self, event: &Event) -> StoreResult<()> {
        let LeaseKey { namespace, name } = &event.key;
        let at = format!("{:.0}", event.at);
        let object = json!({
            // A lease's own name may leave no room for a suffix. This one sorts a second's Events in order.
            "metadata": {"name": format!("{}.{:x}.{}", event.uid, event.at.as_nanosecond(), event.reason).to_lowercase()},
            "involvedObject": {
                "apiVersion": format!("{API_GROUP}/{API_VERSION}"),
                "kind": self.kind(),
                "namespace": namespace,
                "name": name,
                "uid": event.uid,
            },
            "type": event.severity(),
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "hostleased"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        self.api.send::<IgnoredAny>(Resource::Events.within(namespace).create(&object)).await.map(drop)
    }

    async fn run_election(&self, identity: &str, state: watch::Sender<LeaderState>, stop: oneshot::Receiver<()>) {
        Election::new(self, identity, state).run(stop).await;
    }

    async fn daemon_presence(&self) -> Presence {
        election::presence(&self.api, self.elections(), &self.scope.election_name()).await.unwrap_or(Presence::Unknown)
    }

    async fn shard_presence(&self, shard: Option<&str>) -> Presence {
        let name = self.scope.sibling(shard).election_name();
        election::presence(&self.api, self.elections(), &name).await.unwrap_or(Presence::Unknown)
    }

    async fn problems(&self) -> Vec<String> {
        self.find_problems().await.unwrap_or_else(|error| vec![error.to_string()])
    }

    async fn deletion_problems(&self) -> Vec<String> {
        self.find_deletion_problems().await.unwrap_or_else(|error| vec![error.to_string()])
    }
}
