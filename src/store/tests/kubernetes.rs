//! What only a cluster has: outages, other controllers, permissions and CRDs.

use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    PATIENCE, Site, Store, assert_refused, in_phase, open_cluster, record, settings,
    support::{
        cluster::{Cluster, GROUP, Method, eventually},
        proxy::{Moment, Proxy},
    },
    until_lease,
};
use crate::{
    config,
    lease::{Edit, HostRecord, Kind, LeaseKey, Phase, Request, Status},
    store::{ObjectKind, StoreError, format::Scope},
};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_watch_resumes_after_an_outage_and_misses_nothing() {
    let (site, proxy) = (Site::kubernetes().await, Proxy::start(Cluster::shared().await).await);
    let store = site.through(&proxy.kubeconfig).await;
    let (_, mut changes) = store.follow().await.unwrap();
    until_lease(&mut changes, &site.create("before").await).await;

    proxy.set_down(true);
    let during = site.create("during").await;
    assert!(matches!(store.get(&during.key).await, Err(StoreError::Unavailable(_))));
    assert!(matches!(store.list().await, Err(StoreError::Unavailable(_))));
    proxy.set_down(false);
    until_lease(&mut changes, &during).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let (site, proxy) = (Site::kubernetes().await, Proxy::start(Cluster::shared().await).await);
    proxy.on_write(async |moment| moment == Moment::Before);
    let store = site.through(&proxy.kubeconfig).await;
    let outcome = store.write_status(&site.create("a").await, &in_phase(Phase::Ready)).await;
    assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outcome:?}");
    assert_eq!((proxy.writes().len(), site.get("a").await.unwrap().status.phase), (1, Some(Phase::Ready)));
}

/// The API server forgets a resource's history when its CRD changes.
async fn an_expired_watch_ends_and_a_new_list_catches_up(cluster: &Cluster, change_crd: impl Future) {
    let (site, proxy) = (Site::within(cluster, Kind::HostLease).await, Proxy::start(cluster).await);
    let (store, leaving) = (site.through(&proxy.kubeconfig).await, site.create("leaving").await);
    let (_, changes) = store.follow().await.unwrap();

    proxy.set_down(true);
    site.person.delete(&leaving.key).await.unwrap();
    let arrived = site.create("arrived").await;
    change_crd.await;
    proxy.set_down(false);
    assert_eq!(timeout(PATIENCE, changes.count()).await.expect("the stream must end"), 0);

    let (snapshot, mut changes) = eventually("a new list", async || store.follow().await.ok()).await;
    assert_eq!(snapshot.leases.iter().map(|lease| &lease.key).collect::<Vec<_>>(), [&arrived.key]);
    until_lease(&mut changes, &store.write_status(&arrived, &in_phase(Phase::Ready)).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn only_the_listed_namespaces_are_followed() {
    let [first, second, other] = [Site::kubernetes().await, Site::kubernetes().await, Site::kubernetes().await];
    let namespaces = [&first, &second, &first].map(|site| site.namespace.clone()).into();
    let store = open_cluster(&config::Kubernetes { namespaces, ..first.settings() }, None).await;
    let listed = first.create("a").await;
    other.create("a").await;
    let (snapshot, mut changes) = store.follow().await.unwrap();
    assert_eq!(snapshot.leases, [listed]);
    until_lease(&mut changes, &second.create("b").await).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn what_other_controllers_put_in_an_instance_survives_every_write() {
    let cluster = Cluster::shared().await;
    let site = Site::within(cluster, Kind::BareMetalInstance).await;
    let path = format!("{GROUP}/namespaces/{}/baremetalinstances/a", site.namespace);
    let at = "2026-01-31T12:00:00Z";
    let theirs = json!({
        "metadata": {
            "labels": {"pool": "a"},
            "annotations": {"example.com/note": "kept"},
            "finalizers": ["osac.openshift.io/inventory"],
            "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Pool", "name": "a", "uid": "1"}],
        },
        "spec": {"networkAttachments": [{"subnetRef": "blue", "securityGroupRefs": ["web"]}], "inventorylabels": {"a": "b"}},
        "status": {
            "hardware": {"nics": [{"mac": "02:00:00:00:00:01"}]},
            "networkAttachmentStatuses": [{"subnetRef": "blue", "ipAddress": "192.0.2.9"}],
            "conditions": [{"type": "Attached", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": at}],
            "provisioningJobs": [
                {"jobID": "7", "type": "provision", "state": "Failed", "timestamp": at, "target": "x", "blockDeletionOnFailure": true},
            ],
        },
    });
    site.apply("a", json!({"metadata": theirs["metadata"], "spec": theirs["spec"]})).await.unwrap();
    cluster.call(Method::PATCH, &format!("{path}/status"), &json!({"status": theirs["status"]})).await;
    let survivor = async || {
        let stored = cluster.call(Method::GET, &path, &Value::Null).await;
        let mut restored = stored.clone();
        json_patch::merge(&mut restored, &theirs);
        assert_eq!(stored["metadata"]["finalizers"][0], "osac.openshift.io/inventory");
        restored["metadata"]["finalizers"] = stored["metadata"]["finalizers"].clone();
        assert_eq!(stored, restored);
        stored
    };

    let lease = site.get("a").await.unwrap();
    let (phase, powered_on, restart_trigger) = (Some(Phase::Ready), Some(true), Some(3));
    let status = Status { phase, powered_on, restart_trigger, ..lease.status.clone() };
    let mut lease = site.daemon.write_status(&lease, &status).await.unwrap();
    let stored = survivor().await;
    assert_eq!((&stored["status"]["runStrategy"], &lease.status), (&json!("Always"), &status));
    assert_eq!(lease.to_document()["status"], stored["status"]);

    let assign = Edit::Assign { host_id: "node-1".into(), host_class: "redfish".into() };
    let release = Edit::Release { host_id: "node-1".into() };
    for edit in [Edit::AddFinalizer, Edit::SetRequest(Request::Retry), Edit::RemoveRequest, assign, release] {
        lease = site.daemon.edit(&lease, &edit).await.unwrap();
        survivor().await;
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn damage_to_a_record_or_the_guard_frees_nothing() {
    let (site, cluster) = (Site::kubernetes().await, Cluster::shared().await);
    site.daemon.put_record(&record("node-0", "a")).await.unwrap();
    site.daemon.put_guard(&Default::default()).await.unwrap();
    for name in [ObjectKind::Host.name("node-0"), Scope::new("redfish", None).guard_name()] {
        let path = format!("/api/v1/namespaces/{}/configmaps/{name}", site.settings().home_namespace);
        cluster.call(Method::PATCH, &path, &json!({"data": null})).await;
    }
    let snapshot = site.daemon.list().await.unwrap();
    assert!(snapshot.guard.tripped && snapshot.records[0].unreadable && snapshot.records[0].host == "node-0");
    assert_eq!(site.daemon.get_record("node-0").await.unwrap().as_ref(), snapshot.records.first());
    site.daemon.delete_record(&snapshot.records[0]).await.unwrap();
    assert_eq!(site.daemon.get_record("node-0").await, Ok(None));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn large_objects_after_small_ones_are_listed_in_smaller_pages() {
    let site = Site::kubernetes().await;
    // Together, the large ones are more than one reply may be.
    for (prefix, count, bytes) in [("a", 16, 1), ("b", 35, 1_000_000)] {
        for n in 0..count {
            let large = HostRecord { dirty: Some("x".repeat(bytes)), ..record(&format!("{prefix}{n}"), "a") };
            site.daemon.put_record(&large).await.unwrap();
        }
    }
    assert_eq!(site.daemon.list().await.unwrap().records.len(), 51);
}

/// Access reviews lag behind the roles that they read.
async fn until_problems(store: &Store, wanted: &[&str]) {
    let matches = |found: &[String]| {
        found.len() == wanted.len() && found.iter().zip(wanted).all(|(problem, words)| problem.contains(words))
    };
    let mut found = Vec::new();
    let poll = async {
        found = store.problems().await;
        while !matches(&found) {
            sleep(Duration::from_millis(100)).await;
            found = store.problems().await;
        }
    };
    assert!(timeout(PATIENCE, poll).await.is_ok(), "expected {wanted:#?}, found {found:#?}");
}

async fn a_crd_that_does_not_fit_is_named(cluster: &Cluster, daemon: &Store) {
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hostleases.osac.openshift.io";
    let sound = crate::store::crd::definition(Kind::HostLease)["spec"]["versions"][0].take();
    let status =
        |properties| json!({"schema": {"openAPIV3Schema": {"properties": {"status": {"properties": properties}}}}});
    let jobs = json!({"items": {"properties": {"configVersion": null, "by": {"type": "string"}}, "required": ["by"]}});
    for (change, words) in [
        (status(json!({"jobs": null, "phase": {"enum": ["Ready", "Failed"]}})), "drops status.jobs, refuses"),
        (status(json!({"jobs": jobs})), "requires status.jobs[].by, drops status.jobs[].configVersion:"),
        (status(json!({"poweredOn": {"type": "string"}})), "gives status.poweredOn another type"),
        (json!({"subresources": null}), "has no status subresource"),
    ] {
        let mut version = sound.clone();
        json_patch::merge(&mut version, &change);
        cluster.call(Method::PATCH, crd, &json!({"spec": {"versions": [version]}})).await;
        until_problems(daemon, &[words]).await;
    }
    let mut open = sound.clone();
    open["schema"]["openAPIV3Schema"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    cluster.call(Method::PATCH, crd, &json!({"spec": {"versions": [open]}})).await;
    until_problems(daemon, &[]).await;
}

async fn an_instance_is_applied_and_checked_with_and_without_host_type(cluster: &Cluster) {
    let site = Site::within(cluster, Kind::BareMetalInstance).await;
    let untyped = json!({"spec": {"hostType": null, "selector": {"hostSelector": {"a": "b"}}}});
    site.create("typed").await;
    site.apply("untyped", untyped.clone()).await.unwrap();

    let mut newest = crate::store::crd::definition(Kind::BareMetalInstance)["spec"]["versions"][0].take();
    let spec = json!({"properties": {"hostType": null}, "required": ["externalHostID", "selector", "templateID"]});
    json_patch::merge(&mut newest["schema"]["openAPIV3Schema"]["properties"]["spec"], &spec);
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/baremetalinstances.osac.openshift.io";
    cluster.call(Method::PATCH, crd, &json!({"spec": {"versions": [newest]}})).await;
    let refusal = eventually("the new CRD", async || site.apply("typed", json!({})).await.err()).await;
    assert_refused(Err::<(), _>(refusal), "hostType: field not declared in schema): take it out");
    site.apply("later", untyped).await.unwrap();
    until_problems(&site.daemon, &[]).await;
}

/// It also runs the other cases that spoil a cluster, since each new one takes seconds to start.
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn each_thing_that_a_new_cluster_lacks_is_named_with_its_remedy() {
    const GRANT: &str = "`kubectl apply -f config/rbac.yaml`";
    const INSTALL: &str = "`hostleased crd --kind HostLease | kubectl apply -f -`";
    let cluster = Cluster::start().await;
    let as_user = async |token: &str| open_cluster(&settings(&cluster.kubeconfig(&cluster.url, token)), None).await;
    let key = LeaseKey::new("default", "a");
    assert_refused(as_user("expired").await.list().await, "rejected our credentials");

    let admin = as_user(&cluster.admin_token).await;
    until_problems(&admin, &["`kubectl create namespace hostleased`", INSTALL]).await;
    assert_refused(admin.put_record(&record("h", "a")).await, "`kubectl create namespace hostleased`");

    cluster.install(&["config/rbac.yaml"]).await;
    let daemon = as_user(&cluster.daemon_token().await).await;
    until_problems(&daemon, &[INSTALL]).await;
    assert_refused(daemon.follow().await, INSTALL);
    // A missing CRD must not pass for a lease that is gone.
    assert_refused(daemon.get(&key).await, INSTALL);

    cluster.install_crds().await;
    until_problems(&daemon, &[]).await;
    assert_eq!(daemon.get(&key).await, Ok(None));
    assert_refused(daemon.delete(&key).await, "an operator's kubeconfig");

    an_expired_watch_ends_and_a_new_list_catches_up(&cluster, a_crd_that_does_not_fit_is_named(&cluster, &daemon))
        .await;
    an_instance_is_applied_and_checked_with_and_without_host_type(&cluster).await;

    cluster.kubectl(&["delete", "clusterrolebinding", "hostleased"]).await;
    let status = format!("no permission to patch hostleases/status in all namespaces: grant it with {GRANT}");
    until_problems(&daemon, &["get, list, watch, patch hostleases in", &status, "create events"]).await;
    assert_refused(daemon.follow().await, GRANT);

    let narrowing =
        "create rolebinding hostleased -n default --clusterrole hostleased --serviceaccount hostleased:hostleased";
    cluster.kubectl(&narrowing.split(' ').collect::<Vec<_>>()).await;
    let kubeconfig = cluster.kubeconfig(&cluster.url, &cluster.daemon_token().await);
    let narrow = config::Kubernetes { namespaces: vec!["default".into()], ..settings(&kubeconfig) };
    let daemon = open_cluster(&narrow, None).await;
    until_problems(&daemon, &[]).await;
    assert!(daemon.follow().await.is_ok());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_crd_that_cannot_be_looked_at_is_no_problem() {
    let cluster = Cluster::shared().await;
    let (site, proxy) = (Site::within(cluster, Kind::BareMetalInstance).await, Proxy::start(cluster).await);
    until_problems(&site.daemon, &[]).await;
    proxy.refuse(Some(("/openapi", 403)));
    until_problems(&site.through(&proxy.kubeconfig).await, &[]).await;
}
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_throttled_call_waits_and_is_no_outage() {
    let (site, proxy) = (Site::kubernetes().await, Proxy::start(Cluster::shared().await).await);
    let store = site.through(&proxy.kubeconfig).await;
    proxy.refuse(Some(("/configmaps", 429)));
    let began = tokio::time::Instant::now();
    let skip_the_wait = async {
        eventually("a try", async || (proxy.refused() > 0).then_some(())).await;
        // A call that began later has been answered, so the refusal has arrived too.
        store.get(&site.key("a")).await.unwrap();
        tokio::time::pause();
    };
    let wanted = record("h", "a");
    let (outcome, ()) = tokio::join!(store.put_record(&wanted), skip_the_wait);
    assert_eq!((outcome, proxy.refused()), (Err(StoreError::Throttled), 1));
    assert!(began.elapsed() >= Duration::from_mins(2));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_full_quota_is_named() {
    let (site, cluster) = (Site::kubernetes().await, Cluster::shared().await);
    let (quotas, none) =
        (format!("/api/v1/namespaces/{}/resourcequotas", site.settings().home_namespace), json!({"configmaps": "0"}));
    cluster.call(Method::POST, &quotas, &json!({"metadata": {"name": "q"}, "spec": {"hard": none}})).await;
    cluster.call(Method::PATCH, &format!("{quotas}/q/status"), &json!({"status": {"hard": none, "used": none}})).await;
    let put = async || site.daemon.put_record(&record(&fastrand::u64(..).to_string(), "a")).await.err();
    let error = eventually("the quota to take effect", put).await.to_string();
    assert!(error.starts_with("a ResourceQuota allows no more") && !error.contains("rbac"), "{error}");
}
