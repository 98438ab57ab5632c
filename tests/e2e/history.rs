//! `history` and `usage`, from a lease's claim to long after its end.

use hostleased::sim::bmc::Power;
use serde_json::{Value, json};

use crate::support::{
    binary::Output,
    cluster::{Cluster, eventually},
    rig::{Rig, Store},
};

async fn rows(rig: &Rig, arguments: &[&str]) -> Vec<Value> {
    let printed = rig.cli(&[arguments, &["-o", "json"]].concat()).await.success();
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()[arguments[0]].take()).unwrap()
}

/// The type and the number of leases of each row, whatever month it is.
pub async fn usage(rig: &Rig) -> Value {
    let totals = rows(rig, &["usage", "--from", "2000-01-01T00:00:00Z"]).await;
    totals.iter().map(|total| json!([total["type"], total["leases"]])).collect()
}

async fn run_as(rig: &Rig, user: &str, arguments: &[&str]) {
    let mut command = rig.command(arguments);
    if rig.store != Store::Embedded {
        command.env("HOSTLEASED__KUBERNETES__KUBECONFIG", Cluster::shared().await.admin_kubeconfig());
    }
    command.env("USER", user);
    Output::of(command).await.success();
}

async fn a_life_is_told_once_it_is_over(store: Store) {
    let rig = Rig::start(store, 1).await;
    let mut daemon = rig.daemon();
    rig.write("a.json", &rig.manifest("a", 0).to_string());
    run_as(&rig, "dev", &["apply", "-f", "a.json", "--wait"]).await;
    assert_eq!(usage(&rig).await, json!([["fc830", 1]]));
    rig.bmcs[0].set_power(Power::Off);
    eventually("the drift to be corrected", async || (rig.bmcs[0].boots() == 2).then_some(())).await;
    rig.ready("a").await;
    daemon.stop().await;

    let mut daemon = rig.daemon();
    run_as(&rig, "=ops", &["delete", "a", "--wait"]).await;
    rig.until_no_records().await;
    daemon.stop().await;
    let history = rows(&rig, &["history", "--lease", "a", "--since", "1d"]).await;
    let told: Value =
        history.iter().map(|entry| json!([entry["action"], entry["cause"], entry["by"], entry["result"]])).collect();
    let expected = json!([
        ["claimed", "spec", "dev", null],
        ["provision", "spec", "dev", "Succeeded"],
        ["power-on", "spec", "dev", null],
        ["drift", "drift", null, null],
        ["power-on", "drift", null, null],
        ["wipe", "deletion", "=ops", "Succeeded"],
        ["released", "deletion", "=ops", null],
    ]);
    assert_eq!(told, expected);
    assert_eq!(usage(&rig).await, json!([["fc830", 1]]));
    assert!(
        rig.cli(&["history", "--host", "node-0", "-o", "csv"]).await.success().contains(",released,deletion,'=ops,")
    );
    assert_eq!(rows(&rig, &["usage", "--month", "2020-02"]).await, [Value::Null; 0]);
}

#[tokio::test]
async fn in_kubernetes() {
    a_life_is_told_once_it_is_over(Store::HostLease).await;
}

#[tokio::test]
async fn in_the_embedded_store() {
    a_life_is_told_once_it_is_over(Store::Embedded).await;
}

#[tokio::test]
async fn a_lease_that_is_removed_by_force_ends_its_time_and_leaves_its_host_dirty() {
    let rig = Rig::start(Store::HostLease, 1).await;
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    daemon.stop().await;
    rig.patch("a", json!({"metadata": {"finalizers": null}})).await;
    rig.delete("a").await;

    let mut daemon = rig.daemon();
    eventually("its time to end", async || rig.records().await[0]["tenancy"].is_null().then_some(())).await;
    daemon.stop().await;
    assert_eq!((&rig.records().await[0]["dirty"], usage(&rig).await), (&json!("rhel9"), json!([["fc830", 1]])));
    assert_eq!(rows(&rig, &["history"]).await.last().unwrap()["action"], "released");
}

#[tokio::test]
async fn a_log_that_is_out_of_order_holds_up_no_lease_and_catches_up() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    let proxy = rig.proxy().await;
    proxy.refuse(Some(("/configmaps/usage-", 500)));
    let _daemon = rig.daemon();
    for name in ["a", "b"] {
        rig.create(name, 0, json!({})).await;
        rig.ready(name).await;
        rig.delete(name).await;
        rig.until_no_records().await;
    }
    assert_eq!(usage(&rig).await, json!([]));
    proxy.refuse(None);
    eventually("the log to catch up", async || (usage(&rig).await == json!([["fc830", 2]])).then_some(())).await;
}

#[tokio::test]
async fn usage_that_waits_for_the_log_is_in_a_warning_and_is_stored_when_the_daemon_stops() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    rig.configure(json!({"retry": {"initial": "1m", "max": "5m"}}));
    let proxy = rig.proxy().await;
    proxy.refuse(Some(("/configmaps/usage-", 500)));
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    rig.delete("a").await;
    rig.until_no_records().await;
    proxy.refuse(None);
    daemon.stop().await;
    assert!(daemon.log().contains("This usage is not recorded yet"));
    assert_eq!(usage(&rig).await, json!([["fc830", 1]]));
}

#[tokio::test]
async fn a_bad_value_gets_an_error_that_shows_a_good_one() {
    let rig = Rig::start(Store::Embedded, 1).await;
    for (arguments, code, words) in [
        (&["usage", "--month", "2026-13"][..], 2, "such as 2026-12"),
        (&["usage", "--month", "2026-12-01"], 2, "such as 2026-12"),
        (&["usage", "--from", "last week"], 2, "such as"),
        (&["usage", "--from", "2026-02-01T00:00:00Z", "--to", "2026-01-01T00:00:00Z"], 2, "a later --to"),
        (&["history", "--since", "7"], 2, "such as"),
        (&["history", "--lease", "a/b/c"], 2, "such as web-1"),
        (&["history", "--host", "node-7"], 1, "node-7 is not in the host list"),
    ] {
        rig.cli(arguments).await.failure(code, words);
    }
}
