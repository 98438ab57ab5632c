//! Cordons, host statuses and wipes, and the calls that expiry makes.

use jiff::Timestamp;
use serde_json::json;

use super::{Cluster, Site, assert_fails, assert_refused, in_phase, until, until_lease};
use crate::{
    config::Host,
    host::{Cordon, HostStatus},
    lease::{Edit, Kind, Lease, Phase},
    store::{Change, ObjectKind, StoreError::Conflict},
};

in_both_stores![
    cordons_and_statuses_are_listed_and_followed,
    what_cannot_be_read_keeps_hands_off_a_host,
    a_wipe_lives_as_a_deleted_lease_does,
    a_lease_that_has_changed_is_not_deleted,
    a_preview_stores_nothing,
];

/// No lease could have this name.
const HOST: &str = "Rack 4/U21";

fn wipe() -> Lease {
    Lease::host_wipe(Kind::HostLease, &Host::default(), HOST, "redfish", "rhel9", Timestamp::now())
}

async fn cordons_and_statuses_are_listed_and_followed(site: Site) {
    let (store, (_, mut changes)) = (&site.daemon, site.daemon.follow().await.unwrap());
    let wanted = Cordon { host: HOST.into(), note: "fan".into(), ..Cordon::default() };
    let cordon = store.save(&wanted).await.unwrap();
    assert_fails(store.save(&wanted).await, Conflict);
    let status =
        store.save(&HostStatus { host: HOST.into(), powered_on: Some(true), ..HostStatus::default() }).await.unwrap();
    let snapshot = store.list().await.unwrap();
    assert_eq!(
        (snapshot.cordons, snapshot.statuses, snapshot.records),
        (vec![cordon.clone()], vec![status.clone()], vec![])
    );
    until(&mut changes, |change| matches!(change, Change::HostStatus(seen) if *seen == status).then_some(())).await;

    store.remove(&cordon).await.unwrap();
    until(&mut changes, |change| matches!(change, Change::CordonGone { host, .. } if host == HOST).then_some(())).await;
    assert_eq!((store.load::<Cordon>(HOST).await, store.load(HOST).await), (Ok(None), Ok(Some(status))));
}

async fn what_cannot_be_read_keeps_hands_off_a_host(site: Site) {
    for kind in [ObjectKind::Cordon, ObjectKind::Status, ObjectKind::Wipe] {
        site.daemon.put_object(kind, HOST, "{".into(), None).await.unwrap();
    }
    let snapshot = site.daemon.list().await.unwrap();
    assert!(snapshot.cordons[0].maintenance && snapshot.cordons[0].host == HOST);
    assert!(snapshot.leases[0].is_host_wipe() && snapshot.leases[0].unreadable.is_some());
    site.daemon.save(&snapshot.statuses[0]).await.unwrap();
    site.daemon.delete_unchanged(&snapshot.leases[0]).await.unwrap();
    assert_eq!(site.daemon.get(&snapshot.leases[0].key).await, Ok(None));
}

async fn a_wipe_lives_as_a_deleted_lease_does(site: Site) {
    let (store, (_, mut changes)) = (&site.daemon, site.daemon.follow().await.unwrap());
    let created = store.create_wipe(&wipe()).await.unwrap();
    assert!(created.is_deleted() && created.has_finalizer() && created.spec == wipe().spec);
    assert_fails(store.create_wipe(&wipe()).await, Conflict);
    let deleting = store.write_status(&created, &in_phase(Phase::Deleting)).await.unwrap();
    assert_eq!((deleting.status.phase, &deleting.meta.uid), (Some(Phase::Deleting), &created.meta.uid));
    assert_eq!(store.write_status(&deleting, &deleting.status).await.as_ref(), Ok(&deleting));
    assert_eq!(store.get(&created.key).await.unwrap().as_ref(), Some(&deleting));
    until_lease(&mut changes, &deleting).await;

    let release = Edit::Release { host_id: HOST.into() };
    assert_fails(store.edit(&created, &release).await, Conflict);
    assert!(store.edit(&deleting, &release).await.unwrap().is_released());
    let is_gone =
        |change| matches!(change, Change::LeaseGone { key, uid } if key == created.key && uid == created.meta.uid);
    until(&mut changes, |change| is_gone(change).then_some(())).await;
    assert_ne!(store.create_wipe(&wipe()).await.unwrap().meta.uid, created.meta.uid);
}

async fn a_lease_that_has_changed_is_not_deleted(site: Site) {
    let first = site.create("a").await;
    let extended = site.person.edit(&first, &Edit::SetDeadline(Timestamp::now())).await.unwrap();
    assert_fails(site.person.delete_unchanged(&first).await, Conflict);
    site.person.delete_unchanged(&extended).await.unwrap();
    let second = site.create("a").await;
    assert_fails(site.person.delete_unchanged(&extended).await, Conflict);
    assert_eq!(site.get("a").await, Some(second));
}

async fn a_preview_stores_nothing(site: Site) {
    let stored = site.create("a").await;
    let preview = site.person.preview(&site.manifest("a", &json!({"spec": {"templateID": "rhel10"}}))).await.unwrap();
    assert_eq!((&*preview.spec.template_id, site.get("a").await), ("rhel10", Some(stored)));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn the_daemons_role_writes_ports_and_tells_the_time_but_deletes_nothing() {
    let site = Site::within(Cluster::shared().await, Kind::BareMetalInstance).await;
    let lease = site.create("a").await;
    let written = site.daemon.write_nics(&lease, &["02:00:00:00:00:01".into()]).await.unwrap();
    assert_eq!(written.status.foreign["hardware"], json!({"nics": [{"mac": "02:00:00:00:00:01"}]}));
    assert!((lease.meta.created..=Timestamp::now()).contains(&site.daemon.server_time().unwrap()));
    assert_refused(site.daemon.delete_unchanged(&written).await, "config/rbac-expiry.yaml");
    assert!(site.daemon.deletion_problems().await[0].contains("config/rbac-expiry.yaml"));
    assert_eq!(site.person.deletion_problems().await, [""; 0]);
}
