//! The runbook's procedures, step by step.

use rusqlite::Connection;
use serde_json::json;

use crate::support::{
    binary::Output,
    cluster::eventually,
    rig::{Rig, Store},
};

const STORES: [Store; 2] = [Store::Embedded, Store::HostLease];

async fn adopt(rig: &Rig, name: &str, host: usize, template: &str) -> Output {
    let mut manifest = rig.manifest(name, host);
    manifest["spec"]["templateID"] = template.into();
    rig.write("adopt.json", &manifest.to_string());
    rig.cli(&["apply", "-f", "adopt.json", "--adopt", "--wait"]).await
}

async fn create_for_any_host(rig: &Rig, name: &str) {
    rig.create(name, 0, json!({"spec": {"hostClass": null, "externalHostID": ""}})).await;
}

#[tokio::test]
async fn a_running_server_is_brought_under_management_with_no_job() {
    for store in STORES {
        let rig = Rig::start(store, 1).await;
        let _daemon = rig.daemon();
        adopt(&rig, "a", 0, "rhel9").await.success();
        assert!(adopt(&rig, "a", 0, "rhel9").await.success().contains("/a unchanged"));
        adopt(&rig, "a", 0, "rhel10").await.failure(2, "would image its host");
        let mut any_host = rig.manifest("b", 0);
        any_host["spec"]["externalHostID"] = "".into();
        rig.write("any.json", &any_host.to_string());
        rig.cli(&["apply", "-f", "any.json", "--adopt"]).await.failure(2, "needs spec.externalHostID");
        assert!(rig.launched().is_empty());

        rig.cli(&["delete", "a", "--wait"]).await.success();
        assert_eq!(rig.launched(), ["osac-delete-host-lease"]);
    }
}

#[tokio::test]
async fn a_held_deletion_is_undone_though_others_wait_for_a_host() {
    for store in STORES {
        let mut rig = Rig::start(store, 2).await;
        rig.configure(json!({"allocate": true, "guard": {"max_disruptions": 1}}));
        let _daemon = rig.daemon();
        rig.create("first", 0, json!({})).await;
        rig.ready("first").await;
        create_for_any_host(&rig, "a").await;
        rig.ready("a").await;
        rig.patch("first", rig.power(false)).await;
        rig.ready("first").await;
        create_for_any_host(&rig, "waiting").await;

        rig.delete("a").await;
        rig.reason("a", "Held").await;
        assert!(rig.cli(&["explain", "a"]).await.success().contains("apply --adopt"));
        rig.cli(&["request", "abandon", "a"]).await.success();
        rig.gone("a").await;
        adopt(&rig, "a", 1, "rhel9").await.success();
        rig.cli(&["clear", "--guard"]).await.success();
        rig.reason("waiting", "NoFreeHost").await;
        assert_eq!((rig.launched().len(), rig.bmcs[1].resets().len()), (2, 1));
    }
}

#[tokio::test]
async fn a_renamed_host_keeps_its_lease() {
    for store in STORES {
        let mut rig = Rig::start(store, 1).await;
        let mut daemon = rig.daemon();
        rig.create("a", 0, json!({})).await;
        rig.ready("a").await;
        daemon.stop().await;

        let mut host = json!({"id": "r4-u21", "address": rig.bmcs[0].url(), "type": "fc830"});
        rig.configure(json!({"allocate": true, "hosts": [host]}));
        assert!(rig.cli(&["check"]).await.success().contains("or it may pass for free: node-0"));
        host["previous_ids"] = json!(["node-0"]);
        rig.configure(json!({"hosts": [host]}));
        assert!(!rig.cli(&["check"]).await.success().contains("previous_ids"));

        let _daemon = rig.daemon();
        create_for_any_host(&rig, "b").await;
        rig.reason("b", "NoFreeHost").await;
        assert!(rig.cli(&["explain", "a"]).await.success().contains("host r4-u21, renamed from node-0"));
        assert!(rig.cli(&["status"]).await.success().contains("renamed-host"));
        rig.cli(&["clear", "r4-u21"]).await.failure(1, "/a still holds it");
        assert_eq!(rig.launched().len(), 1);

        rig.delete("a").await;
        assert_eq!(rig.ready("b").await["spec"]["externalHostID"], "r4-u21");
        assert_eq!(rig.aap.jobs()[1].host.as_deref(), Some("r4-u21"));
    }
}

#[tokio::test]
async fn clearing_an_unreadable_record_skips_no_wipe_unsaid() {
    let rig = Rig::start(Store::Embedded, 3).await;
    let mut daemon = rig.daemon();
    for (host, name) in ["alive", "moved", "gone"].into_iter().enumerate() {
        rig.create(name, host, json!({})).await;
        rig.ready(name).await;
    }
    daemon.stop().await;
    rig.patch("moved", json!({"spec": {"externalHostID": "node-9"}})).await;
    let damage = "UPDATE objects SET body = '{' WHERE collection = 'hosts'; DELETE FROM objects WHERE name = 'gone'";
    Connection::open(rig.path("state/store.db")).unwrap().execute_batch(damage).unwrap();
    rig.cli(&["status"]).await.failure(0, "3 unreadable host records (node-0, node-1, node-2)");

    let checked = rig.cli(&["check"]).await;
    assert!(checked.code == Some(1) && checked.stdout.contains("host records: these cannot be read"), "{checked:#?}");

    let _daemon = rig.daemon();
    rig.delete("alive").await;
    rig.reason("alive", "RecordUnreadable").await;
    assert!(rig.cli(&["explain", "alive"]).await.success().contains("hostleased clear node-0"));
    assert!(rig.cli(&["clear", "node-0"]).await.success().contains("default/alive claims the host again"));
    rig.gone("alive").await;
    assert_eq!(rig.launched()[3..], ["osac-delete-host-lease"]);

    rig.cli(&["clear", "node-1"]).await.failure(1, "put that externalHostID back first");
    assert!(rig.cli(&["clear", "node-2"]).await.success().contains("Nothing was wiped"));
}

#[tokio::test]
async fn a_request_that_does_not_apply_is_warned_of_and_explained() {
    let rig = Rig::start(Store::Embedded, 1).await;
    let _daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    rig.cli(&["request", "abandon", "a"]).await.failure(0, "the lease is not being deleted");
    let explained = async || rig.cli(&["explain", "a"]).await.success().contains("is not being deleted").then_some(());
    eventually("explain to tell of the request", explained).await;
    assert_eq!(rig.cli(&["request", "restart", "a"]).await.stderr, "");
}

#[tokio::test]
async fn a_pending_adoption_is_not_lost_to_a_later_command() {
    let rig = Rig::start(Store::Embedded, 1).await;
    let mut manifest = rig.manifest("a", 0);
    rig.write("a.json", &json!([manifest, rig.manifest("unlisted", 7)]).to_string());
    rig.cli(&["apply", "-f", "a.json", "--adopt"]).await.success();
    rig.cli(&["request", "abandon", "a"]).await.failure(0, "does not apply");
    rig.cli(&["delete", "a"]).await.failure(1, "without a wipe");
    manifest["metadata"]["annotations"] = json!({"hostleased.io/request": "restart"});
    rig.write("a.json", &manifest.to_string());
    rig.cli(&["apply", "-f", "a.json"]).await.failure(2, "adopt is still pending");

    let mut daemon = rig.daemon();
    rig.ready("a").await;
    rig.reason("unlisted", "UnknownHost").await;
    assert!(rig.cli(&["explain", "unlisted"]).await.success().contains("`adopt` waits for that"));
    rig.delete("unlisted").await;
    daemon.stop().await;
    assert!(rig.launched().is_empty());

    rig.cli(&["request", "restart", "a"]).await.success();
    rig.cli(&["request", "reprovision", "a"]).await.failure(1, "restart is still pending");
}

#[tokio::test]
async fn a_damaged_lease_does_not_pass_for_a_new_one() {
    let rig = Rig::start(Store::Embedded, 1).await;
    rig.create("a", 0, json!({})).await;
    Connection::open(rig.path("state/store.db")).unwrap().execute_batch("UPDATE objects SET body = '{'").unwrap();
    let status = rig.cli(&["status"]).await;
    status.failure(0, "1 lease: 1 unreadable.");
    assert!(
        status
            .stdout
            .split_whitespace()
            .eq("NAMESPACE NAME HOST PHASE REASON POWER AGE NOTE default a - - - - - unreadable".split(' ')),
        "{status:#?}"
    );
    assert!(rig.cli(&["check"]).await.stdout.contains("problem: leases: these cannot be read"));
}
