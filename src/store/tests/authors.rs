//! Who is credited with each part of a lease.

use std::sync::Arc;

use serde_json::json;

use super::{
    Cluster, Place, Site, Store,
    support::cluster::{GROUP, Method},
};
use crate::{
    config,
    lease::{Edit, Lease, Request, author::Topic},
    store::{IfAbsent, embedded::EmbeddedStore, format::Scope, kubernetes::KubernetesStore},
};

in_both_stores![each_user_is_credited_with_only_what_they_changed];

async fn signed_in(site: &Site, user: &str) -> Store {
    let (scope, user) = (Scope::new("redfish", None), Some(user.to_owned()));
    match &site.place {
        Place::Folder(folder) => {
            Arc::new(EmbeddedStore::open(folder.path(), scope, IfAbsent::Leave).await.unwrap().signing_as(user))
        }
        Place::Cluster(settings) => {
            let kubeconfig = Some(Cluster::shared().await.admin_kubeconfig());
            let settings = config::Kubernetes { kubeconfig, ..settings.clone() };
            Arc::new(KubernetesStore::open(&settings, scope).await.unwrap().signing_as(user))
        }
    }
}

fn authors(lease: &Lease) -> [&str; 4] {
    [Topic::Spec, Topic::Power, Topic::Request, Topic::Deletion]
        .map(|topic| lease.meta.authors.of(topic).unwrap_or("-"))
}

async fn each_user_is_credited_with_only_what_they_changed(site: Site) {
    let (dev, ops) = (signed_in(&site, "dev").await, signed_in(&site, "ops").await);
    let powered = |on: bool| site.manifest("a", &json!({"spec": {"poweredOn": on}}));
    let created = dev.apply(&powered(true)).await.unwrap();
    assert_eq!((authors(&created), created.meta.annotations.len()), (["dev", "dev", "-", "-"], 0));
    assert_eq!(ops.apply(&powered(true)).await.unwrap(), created);
    let lease = ops.apply(&powered(false)).await.unwrap();
    let lease = ops.edit(&lease, &Edit::SetRequest(Request::Retry)).await.unwrap();
    assert_eq!(authors(&lease), ["dev", "ops", "ops", "-"]);

    let lease = site.daemon.edit(&lease, &Edit::RemoveRequest).await.unwrap();
    let assign = Edit::Assign { host_id: "node-1".into(), host_class: "redfish".into() };
    let lease = site.daemon.edit(&lease, &assign).await.unwrap();
    site.daemon.edit(&lease, &Edit::AddFinalizer).await.unwrap();
    dev.delete(&lease.key).await.unwrap();
    ops.delete(&lease.key).await.unwrap();
    assert_eq!(authors(&site.get("a").await.unwrap()), ["dev", "ops", "-", "dev"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_signature_does_not_cover_anothers_later_change() {
    let (site, cluster) = (Site::kubernetes().await, Cluster::shared().await);
    let dev = signed_in(&site, "dev").await;
    let manifest = site.manifest("a", &json!({"spec": {"poweredOn": true}}));
    dev.apply(&manifest).await.unwrap();
    let path = format!("{GROUP}/namespaces/{}/hostleases/a?fieldManager=portal", site.namespace);
    for on in [false, true] {
        cluster.call(Method::PATCH, &path, &json!({"spec": {"poweredOn": on}})).await;
        assert_eq!(authors(&site.get("a").await.unwrap()), ["dev", "portal", "-", "-"]);
    }
    assert_ne!(authors(&dev.apply(&manifest).await.unwrap())[1], "dev");
}

#[test]
fn the_signature_of_a_deletion_that_failed_does_not_cover_a_later_one() {
    for (deleted, author) in [("2026-12-01T08:00:01Z", "dev"), ("2026-12-01T08:05:00Z", "-")] {
        let fields = json!({"f:metadata": {"f:annotations": {"f:hostleased.io/deleted-by": {}}}});
        let metadata = json!({
            "deletionTimestamp": deleted,
            "annotations": {"hostleased.io/deleted-by": "dev"},
            "managedFields": [{"manager": "hostleased-delete", "time": "2026-12-01T08:00:00Z", "fieldsV1": fields}],
        });
        let lease = serde_json::from_str(&json!({"kind": "HostLease", "metadata": metadata}).to_string()).unwrap();
        assert_eq!(authors(&lease)[3], author);
    }
}
