//! The store in a Kubernetes cluster.

mod api;
mod client;
mod config_map;
mod crd_check;
mod election;
mod kubeconfig;
mod readiness;
mod watcher;

use std::{future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

pub use self::kubeconfig::settings as client_settings;
use self::{
    api::{Api, Collection, PERSON_REMEDY, Resource},
    config_map::ConfigMap,
    election::Election,
    watcher::{Update, Watched, Watcher},
};
use super::{
    Change, DEFAULT_NAMESPACE, Event, LeaderState, LeaseStore, Presence, Snapshot, StoreError, StoreResult,
    format::{self, Scope},
};
use crate::{
    config,
    lease::{API_GROUP, API_VERSION, Edit, Guard, HostRecord, Kind, Lease, LeaseKey, Status, Version},
};

pub struct KubernetesStore {
    api: Api,
    /// Has its own connections, so that a renewal never waits behind other writes.
    election_api: Api,
    settings: config::Kubernetes,
    scope: Scope,
    broken_watches: watch::Sender<usize>,
}

impl Watched for Lease {
    fn version(&self) -> Version {
        self.meta.version
    }
}

impl KubernetesStore {
    pub async fn open(settings: &config::Kubernetes, scope: Scope) -> StoreResult<Self> {
        let kubeconfig = settings.kubeconfig.as_deref();
        let (api, election_api) = (Api::new(kubeconfig).await?, Api::new(kubeconfig).await?);
        let mut settings = settings.clone();
        settings.namespaces.sort();
        settings.namespaces.dedup();
        Ok(Self { api, election_api, settings, scope, broken_watches: watch::Sender::new(0) })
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
        let guard_name = self.scope.guard_name();
        let mut config_maps = Watcher::new(self, self.config_maps(), Some(config_map::SELECTOR));
        config_maps.list(|map| snapshot.extend(config_map::change(Update::Stored(map), &guard_name))).await?;
        let mut leases: Vec<_> = self.watched().map(|collection| Watcher::new(self, collection, None)).collect();
        for watcher in &mut leases {
            watcher.list(|lease| snapshot.leases.push(lease)).await?;
        }
        Ok((snapshot, config_maps, leases))
    }

    async fn put(&self, name: &str, mut map: Value, version: Option<Version>) -> StoreResult<ConfigMap> {
        let Some(version) = version else { return self.api.send(self.config_maps().create(&map)).await };
        map["metadata"]["resourceVersion"] = json!(version.to_string());
        self.api.find(self.config_maps().merge(name, &map)).await?.ok_or(StoreError::Conflict)
    }
}

fn lease_change(update: Update<Lease>) -> Change {
    match update {
        Update::Stored(lease) => Change::Lease(Arc::new(lease)),
        Update::Deleted(lease) => Change::LeaseGone { key: lease.key, uid: lease.meta.uid },
    }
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
        let guard_name = self.scope.guard_name();
        let ours = config_maps.follow().await?.filter_map(move |update| {
            ready(update.map_or(Some(None), |update| config_map::change(update, &guard_name).map(Some)))
        });
        let mut watchers = vec![ours.boxed()];
        for watcher in leases {
            watchers.push(watcher.follow().await?.map(|update| update.map(lease_change)).boxed());
        }
        // The first watcher to lose its place ends them all.
        Ok((snapshot, futures::stream::select_all(watchers).scan((), |(), change| ready(change)).boxed()))
    }

    fn broken_watches(&self) -> watch::Receiver<usize> {
        self.broken_watches.subscribe()
    }

    async fn get(&self, key: &LeaseKey) -> StoreResult<Option<Lease>> {
        self.api.find(self.leases(&key.namespace).get(&key.name)).await
    }

    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease> {
        let LeaseKey { namespace, name } = &lease.key;
        let (options, patch) = (PatchParams::default(), Patch::Merge(lease.status_patch(status)));
        let call = self.leases(namespace).call(|request| request.patch_subresource("status", name, &options, &patch));
        self.api.send(call).await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        let LeaseKey { namespace, name } = &lease.key;
        self.api.send(self.leases(namespace).merge(name, &lease.edit_patch(edit))).await
    }

    async fn apply(&self, manifest: &Value) -> StoreResult<Lease> {
        let metadata = &manifest["metadata"];
        let name = metadata["name"].as_str().unwrap_or_default();
        let leases = self.leases(metadata["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE));
        let options = PatchParams::apply("hostleased-apply").force();
        let call = leases.call(|request| request.patch(name, &options, &Patch::Apply(manifest))).remedy(PERSON_REMEDY);
        // Our own words name a misspelt field better than the server's.
        let mut checked = manifest.clone();
        json_patch::merge(&mut checked, &json!({"metadata": {"namespace": DEFAULT_NAMESPACE}}));
        super::schema::validate(self.kind(), &checked, None).map_err(StoreError::Refused)?;
        self.api.send(call).await
    }

    async fn delete(&self, key: &LeaseKey) -> StoreResult<()> {
        let call = self.leases(&key.namespace).call(|request| request.delete(&key.name, &DeleteParams::default()));
        self.api.send::<IgnoredAny>(call.remedy(PERSON_REMEDY)).await.map(drop)
    }

    async fn get_record(&self, host: &str) -> StoreResult<Option<HostRecord>> {
        let map: Option<ConfigMap> = self.api.find(self.config_maps().get(&format::record_name(host))).await?;
        Ok(map.map(|map| map.record(host)))
    }

    async fn put_record(&self, record: &HostRecord) -> StoreResult<HostRecord> {
        let name = format::record_name(&record.host);
        Ok(self.put(&name, config_map::of_record(record), record.version).await?.record(&record.host))
    }

    async fn delete_record(&self, record: &HostRecord) -> StoreResult<()> {
        let resource_version = Some(record.version.unwrap_or_default().to_string());
        let options = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        let call = self.config_maps().call(|request| request.delete(&format::record_name(&record.host), &options));
        self.api.find::<IgnoredAny>(call).await.map(drop)
    }

    async fn get_guard(&self) -> StoreResult<Guard> {
        let map: Option<ConfigMap> = self.api.find(self.config_maps().get(&self.scope.guard_name())).await?;
        Ok(map.map(|map| map.guard()).unwrap_or_default())
    }

    async fn put_guard(&self, guard: &Guard) -> StoreResult<Guard> {
        let name = self.scope.guard_name();
        Ok(self.put(&name, config_map::of_guard(&name, guard), guard.version).await?.guard())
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

    async fn problems(&self) -> Vec<String> {
        self.find_problems().await.unwrap_or_else(|error| vec![error.to_string()])
    }
}
