//! Hosts chosen from the host list, in every store.

use hostleased::sim::aap::Failure;
use serde_json::{Value, json};

use crate::support::{
    binary::Daemon,
    cluster::eventually,
    leases::condition,
    rig::{Rig, Store},
};

fn any_host_in(zone: &str) -> Value {
    json!({"spec": {"hostClass": null, "externalHostID": "", "selector": {"hostSelector": {"zone": zone}}}})
}

async fn host_of(rig: &Rig, name: &str) -> String {
    let lease = rig.ready(name).await;
    assert_eq!([&condition(&lease, "Allocated")["status"], &lease["spec"]["hostClass"]], ["True", "redfish"]);
    lease["spec"]["externalHostID"].as_str().unwrap().to_owned()
}

async fn hosts_go_to_one_lease_at_a_time_and_only_when_clean(store: Store) {
    let mut rig = Rig::start(store, 4).await;
    let kinds = [("h100", "a"), ("fc830", "b"), ("fc830", "a"), ("fc830", "a")].iter().zip(&rig.bmcs).enumerate();
    let hosts = kinds.map(|(index, ((model, zone), bmc))| {
        json!({"id": format!("node-{index}"), "address": bmc.url(), "type": model, "labels": {"zone": zone}})
    });
    rig.configure(json!({"allocate": true, "aap": {"max_attempts": 1}, "hosts": hosts.collect::<Value>()}));
    for name in ["a", "b", "c", "d"] {
        rig.create(name, 0, any_host_in("a")).await;
    }
    let mut daemon = rig.daemon();
    let (first, second) = (host_of(&rig, "a").await, host_of(&rig, "b").await);
    assert!(
        [[&first, &second], [&second, &first]].iter().any(|pair| *pair == ["node-2", "node-3"]),
        "{first} {second}"
    );

    // Applying the same file again must not give the host back.
    let mut manifest = rig.manifest("a", 0);
    json_patch::merge(&mut manifest, &any_host_in("a"));
    rig.write("again.json", &manifest.to_string());
    assert!(rig.cli(&["apply", "-f", "again.json"]).await.success().ends_with("/a unchanged\n"));

    rig.aap.fail_next(&first, 1, Failure::task("Wipe the disks", "device busy"));
    rig.delete("a").await;
    rig.reason("a", "TemplateFailed").await;
    rig.cli(&["request", "abandon", "a"]).await.success();
    rig.gone("a").await;
    daemon.process.kill();
    let _daemon = rig.daemon();
    rig.delete("b").await;
    assert_eq!(host_of(&rig, "c").await, second);
    rig.reason("d", "NoFreeHost").await;

    rig.cli(&["clear", &first]).await.success();
    assert_eq!(host_of(&rig, "d").await, first);
    assert_eq!((rig.launched().len(), rig.aap.overlaps()), (6, vec![]));
}

#[tokio::test]
async fn in_the_embedded_store() {
    hosts_go_to_one_lease_at_a_time_and_only_when_clean(Store::Embedded).await;
}

#[tokio::test]
async fn for_host_leases() {
    hosts_go_to_one_lease_at_a_time_and_only_when_clean(Store::HostLease).await;
}

#[tokio::test]
async fn for_bare_metal_instances() {
    hosts_go_to_one_lease_at_a_time_and_only_when_clean(Store::BareMetalInstance).await;
}

/// Starts a shard that lists these of the rig's hosts, each with the shard's name as its zone. Commands get its settings.
async fn shard(rig: &mut Rig, name: &str, hosts: std::ops::Range<usize>) -> Daemon {
    let hosts = Value::from_iter(hosts.map(|index| {
        json!({"id": format!("node-{index}"), "address": rig.bmcs[index].url(), "type": "fc830", "labels": {"zone": name}})
    }));
    rig.configure(json!({"allocate": true, "shard": name, "hosts": hosts}));
    let daemon = rig.daemon_in(name);
    daemon.becomes("Leader").await;
    daemon
}

async fn until_it_says(rig: &Rig, name: &str, words: &str) {
    let says = |lease: &Value| condition(lease, "Ready")["message"].as_str().is_some_and(|text| text.contains(words));
    rig.until(name, words, says).await;
}

#[tokio::test]
async fn shards_keep_a_group_together_and_share_a_quota() {
    let mut rig = Rig::start(Store::HostLease, 6).await;
    rig.configure(json!({"quota": [{"namespace": "*", "hosts": 3}]}));
    let _daemons = [shard(&mut rig, "a", 0..3).await, shard(&mut rig, "b", 3..6).await];
    let member = json!({
        "metadata": {"labels": {"hostleased.io/group": "g"}, "annotations": {"hostleased.io/group-size": "2"}},
        "spec": {"hostClass": null, "externalHostID": ""},
    });
    tokio::join!(rig.create("g1", 0, member.clone()), rig.create("g2", 0, member));
    let group = [host_of(&rig, "g1").await, host_of(&rig, "g2").await];
    assert_eq!(group[0].as_str() < "node-3", group[1].as_str() < "node-3", "{group:?}");

    // Each shard has a host for one of them, and there is room for one.
    tokio::join!(rig.create("a", 0, any_host_in("a")), rig.create("b", 0, any_host_in("b")));
    let reason = async |name| condition(&rig.lease(name).await, "Ready")["reason"].clone();
    let (placed, waiting) = eventually("one lease to get the room", async || {
        match [reason("a").await.as_str()?, reason("b").await.as_str()?] {
            ["Ready", "QuotaExceeded"] => Some(("a", "b")),
            ["QuotaExceeded", "Ready"] => Some(("b", "a")),
            _ => None,
        }
    })
    .await;
    assert_eq!(rig.launched().len(), 3);
    rig.delete(placed).await;
    rig.ready(waiting).await;

    // Both shards write to the one history.
    eventually("the history of both shards", async || {
        let history = rig.cli(&["history"]).await.success();
        ["/a ", "/b "].iter().all(|lease| history.contains(lease)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_machine_that_two_shards_list_is_imaged_for_one_lease_and_check_warns() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    let _first = shard(&mut rig, "a", 0..1).await;
    rig.configure(json!({"shard": "b", "hosts": [{"id": "node-1", "address": rig.bmcs[0].url(), "type": "fc830"}]}));
    let second = rig.daemon_in("b");
    second.becomes("Leader").await;
    tokio::join!(rig.create("a", 0, json!({})), rig.create("b", 1, json!({})));
    let reason = async |name| condition(&rig.lease(name).await, "Ready")["reason"].clone();
    let (holder, waiter) = eventually("one lease to get the machine", async || {
        match [reason("a").await.as_str()?, reason("b").await.as_str()?] {
            ["Ready", "HostConflict"] => Some(("a", "b")),
            ["HostConflict", "Ready"] => Some(("b", "a")),
            _ => None,
        }
    })
    .await;
    assert_eq!(rig.launched().len(), 1);
    rig.delete(holder).await;
    rig.ready(waiter).await;

    let other = if waiter == "a" { "b" } else { "a" };
    let id = if other == "a" { "node-0" } else { "node-1" };
    rig.configure(json!({"shard": other, "hosts": [{"id": id, "address": rig.bmcs[0].url(), "type": "fc830"}]}));
    let report = rig.cli(&["check"]).await.success();
    assert!(report.contains("another shard seems to list the same machine"), "{report}");
}

#[tokio::test]
async fn a_shard_warns_of_a_daemon_of_its_class_that_has_no_shard() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    let mut unnamed = rig.daemon_in("unnamed");
    unnamed.becomes("Leader").await;
    rig.configure(json!({"shard": "b"}));
    assert!(rig.cli(&["check"]).await.success().contains("has no shard name"));
    unnamed.stop().await;
    assert!(!rig.cli(&["check"]).await.success().contains("has no shard name"));
    assert!(rig.cli(&["clear", "--guard"]).await.success().contains("This is the guard of the shard b"));
}

#[tokio::test]
async fn a_waiting_lease_outlives_the_shard_that_it_was_left_to() {
    let mut rig = Rig::start(Store::HostLease, 2).await;
    let (mut first, _second) = (shard(&mut rig, "a", 0..1).await, shard(&mut rig, "b", 1..2).await);
    rig.create("holder", 0, any_host_in("a")).await;
    assert_eq!(host_of(&rig, "holder").await, "node-0");
    rig.create("waiter", 0, any_host_in("a")).await;
    until_it_says(&rig, "waiter", "1 leased. This counts only the hosts of the shard a.").await;

    // With the other shard's settings, the commands still take it for a lease of their class.
    assert!(rig.cli(&["explain", "waiter"]).await.success().contains("1 leased"));
    assert!(rig.cli(&["request", "retry", "--reason", "NoFreeHost", "--dry-run"]).await.success().contains("waiter"));
    let preview = rig.cli(&["lease", "another", "--type", "gpu", "--dry-run"]).await;
    assert!(preview.code == Some(0) && !preview.stderr.contains("wait"), "{}", preview.stderr);
    rig.cli(&["hosts", "node-0"]).await.failure(1, "not in the host list of the shard b");

    first.stop().await;
    until_it_says(&rig, "waiter", "the shard b").await;
    let _first = shard(&mut rig, "a", 0..1).await;
    rig.delete("holder").await;
    assert_eq!(host_of(&rig, "waiter").await, "node-0");
}
