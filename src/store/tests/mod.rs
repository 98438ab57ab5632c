//! The stores, against a real SQLite file and a real API server. Run them with `scripts/test`.

/// Runs each case against both stores.
macro_rules! in_both_stores {
    ($($case:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::Site::embedded().await).await;
            })*
        }
        mod kubernetes {
            $(#[tokio::test]
            #[ignore = "needs etcd and kube-apiserver: run scripts/test"]
            async fn $case() {
                super::$case(super::Site::kubernetes().await).await;
            })*
        }
    };
}

mod authors;
mod contract;
mod election;
mod embedded;
mod formats;
mod history;
mod kubeconfig;
mod kubernetes;
mod objects;
mod state_dir;

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../../tests/e2e/support"]
mod support {
    pub mod cluster;
    pub mod process;
    pub mod proxy;
    pub mod tools;
}

use std::{fmt::Debug, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::timeout;

use self::support::cluster::{Cluster, PATIENCE};
use super::{
    Change, LeaseStore, StoreError, StoreResult, embedded::EmbeddedStore, format::Scope, kubernetes::KubernetesStore,
};
use crate::{
    config,
    lease::{Holder, HostRecord, Kind, Lease, LeaseKey, Phase, Status},
};

type Store = Arc<dyn LeaseStore>;

/// One test's store, open twice, as in two processes.
struct Site {
    /// In a cluster, it has only the rights of config/rbac.yaml.
    daemon: Store,
    person: Store,
    namespace: String,
    place: Place,
}

enum Place {
    Folder(TempDir),
    Cluster(config::Kubernetes),
}

impl Place {
    async fn open(&self, shard: Option<&str>) -> Store {
        match self {
            Self::Folder(folder) => open_folder(folder.path(), shard).await.unwrap(),
            Self::Cluster(settings) => open_cluster(settings, shard).await,
        }
    }
}

async fn open_folder(folder: &Path, shard: Option<&str>) -> StoreResult<Store> {
    Ok(Arc::new(EmbeddedStore::open(folder, Scope::new("redfish", shard), super::IfAbsent::Leave).await?))
}

async fn open_cluster(settings: &config::Kubernetes, shard: Option<&str>) -> Store {
    Arc::new(KubernetesStore::open(settings, Scope::new("redfish", shard)).await.unwrap())
}

fn settings(kubeconfig: &Path) -> config::Kubernetes {
    config::Kubernetes {
        kubeconfig: Some(kubeconfig.to_owned()),
        namespaces: Vec::new(),
        kind: Kind::HostLease,
        home_namespace: "hostleased".into(),
        lease_duration: Duration::from_hours(1),
    }
}

impl Site {
    async fn embedded() -> Self {
        let place = Place::Folder(tempfile::tempdir().unwrap());
        Self { daemon: place.open(None).await, person: place.open(None).await, namespace: "tenant".into(), place }
    }

    async fn kubernetes() -> Self {
        Self::within(Cluster::shared().await, Kind::HostLease).await
    }

    async fn within(cluster: &Cluster, kind: Kind) -> Self {
        let names = cluster.namespaces().await;
        let (namespaces, home_namespace) = (vec![names.leases.clone()], names.home);
        let daemons = config::Kubernetes { namespaces, kind, home_namespace, ..settings(&names.kubeconfig) };
        let persons = config::Kubernetes { kubeconfig: Some(cluster.admin_kubeconfig()), ..daemons.clone() };
        Self {
            daemon: open_cluster(&daemons, None).await,
            person: open_cluster(&persons, None).await,
            namespace: names.leases,
            place: Place::Cluster(daemons),
        }
    }

    /// The daemon's.
    fn settings(&self) -> config::Kubernetes {
        let Place::Cluster(settings) = &self.place else { panic!("not in a cluster") };
        settings.clone()
    }

    /// The daemon's store, reached another way.
    async fn through(&self, kubeconfig: &Path) -> Store {
        open_cluster(&config::Kubernetes { kubeconfig: Some(kubeconfig.to_owned()), ..self.settings() }, None).await
    }

    fn key(&self, name: &str) -> LeaseKey {
        LeaseKey::new(&self.namespace, name)
    }

    /// A plain lease, changed by a JSON merge patch.
    fn manifest(&self, name: &str, patch: &Value) -> Value {
        let mut manifest = json!({
            "apiVersion": "osac.openshift.io/v1alpha1",
            "kind": self.daemon.kind(),
            "metadata": {"namespace": self.namespace, "name": name},
            "spec": {"hostType": "fc830", "hostClass": "redfish", "externalHostID": "node-0", "templateID": "rhel9"},
        });
        json_patch::merge(&mut manifest, patch);
        manifest
    }

    async fn apply(&self, name: &str, patch: Value) -> StoreResult<Lease> {
        self.person.apply(&self.manifest(name, &patch)).await
    }

    async fn create(&self, name: &str) -> Lease {
        self.apply(name, json!({})).await.unwrap()
    }

    async fn get(&self, name: &str) -> Option<Lease> {
        self.daemon.get(&self.key(name)).await.unwrap()
    }
}

fn in_phase(phase: Phase) -> Status {
    Status { phase: Some(phase), ..Status::default() }
}

fn record(host: &str, holder: &str) -> HostRecord {
    let holder = Holder { name: holder.into(), ..Holder::default() };
    HostRecord { host: host.into(), holder, ..HostRecord::default() }
}

/// Skips changes until `pick` takes one.
async fn until<T>(changes: &mut BoxStream<'static, Change>, mut pick: impl FnMut(Change) -> Option<T>) -> T {
    loop {
        let change = timeout(PATIENCE, changes.next()).await.expect("no change came").expect("the stream ended");
        if let Some(picked) = pick(change) {
            return picked;
        }
    }
}

async fn until_lease(changes: &mut BoxStream<'static, Change>, wanted: &Lease) {
    until(changes, |change| matches!(change, Change::Lease(lease) if *lease == *wanted).then_some(())).await;
}

#[track_caller]
fn assert_refused<T>(outcome: StoreResult<T>, words: &str) {
    let error = outcome.err();
    assert!(matches!(&error, Some(StoreError::Refused(text)) if text.contains(words)), "expected {words:?}: {error:?}");
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: StoreResult<T>, error: StoreError) {
    assert_eq!(outcome.unwrap_err(), error);
}
