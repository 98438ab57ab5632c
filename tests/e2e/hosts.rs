//! `hosts`, `cordon`, `uncordon`, `wipe`, `check --pin` and the runbook's procedures that use them.

use std::fs;

use hostleased::sim::bmc::{self, Certificate, Hardware, Part};
use serde_json::{Value, json};

use crate::support::{
    cluster::eventually,
    rig::{Rig, Store},
};

const STORES: [Store; 2] = [Store::Embedded, Store::HostLease];

async fn json_of(rig: &Rig, arguments: &[&str]) -> Value {
    serde_json::from_str(&rig.cli(&[arguments, &["-o", "json"]].concat()).await.success()).unwrap()
}

async fn column(rig: &Rig, key: &str) -> Value {
    json_of(rig, &["hosts"]).await["hosts"].as_array().unwrap().iter().map(|host| host[key].clone()).collect()
}

async fn until_states(rig: &Rig, states: Value) {
    eventually(&format!("the states {states}"), async || (column(rig, "state").await == states).then_some(())).await;
}

#[tokio::test]
async fn cordons_need_no_daemon_and_are_not_lost() {
    for store in STORES {
        let mut rig = Rig::start(store, 0).await;
        let host = |id: &str, port: u16, rack: &str| json!({"id": id, "address": format!("127.0.0.1:{port}"), "labels": {"rack": rack}});
        let mut hosts = json!([host("alpha", 1, "r1"), host("beta", 2, "r1"), host("gamma", 3, "r2")]);
        rig.configure(json!({"hosts": hosts}));

        rig.cli(&["cordon", "beta", "alhpa", "--reason", "x"]).await.failure(1, "did you mean \"alpha\"?");
        rig.cli(&["cordon", "-l", "rakc!=r2", "--reason", "x"]).await.failure(1, "did you mean \"rack\"?");
        rig.cli(&["cordon", "-l", "rack=r9", "--reason", "x"]).await.failure(1, "no host matches");
        assert_eq!(column(&rig, "state").await, json!(["Free", "Free", "Free"]));

        let (maintenance, plain) = tokio::join!(
            rig.cli(&["cordon", "alpha", "--reason", "Lid", "--maintenance"]),
            rig.cli(&["cordon", "-l", "rack=r1", "--reason", "Move"]),
        );
        assert_eq!((maintenance.code, plain.code), (Some(0), Some(0)));
        rig.cli(&["cordon", "alpha", "--reason", "=1+1\u{1b}[2J"]).await.failure(0, "stays in maintenance");
        assert_eq!(column(&rig, "state").await, json!(["Maintenance", "Cordoned", "Free"]));
        let csv = rig.cli(&["hosts", "--state", "MAINTENANCE", "-o", "csv"]).await.success();
        assert!(csv.lines().count() == 2 && csv.contains(",'=1+1 [2J,"), "{csv}");

        (hosts[0]["id"], hosts[0]["previous_ids"], hosts[1]["id"]) = (json!("a"), json!(["alpha"]), json!("b"));
        rig.configure(json!({"hosts": hosts}));
        rig.cli(&["hosts"]).await.failure(0, "uncordon the old one: beta");
        assert_eq!(column(&rig, "state").await, json!(["Maintenance", "Cordoned", "Free"]));
        rig.cli(&["cordon", "b", "--reason", "Move"]).await.failure(0, "no daemon is using the store");
        let outcome = json_of(&rig, &["uncordon", "a", "b", "beta", "gamma"]).await;
        assert!(outcome["hosts"][0]["message"].as_str().unwrap().ends_with("it is Free"), "{outcome}");
        assert_eq!(rig.cli(&["hosts"]).await.stderr, "");

        let history = json_of(&rig, &["history", "--host", "beta"]).await;
        assert_eq!([0, 1].map(|entry| &history["history"][entry]["action"]), ["cordoned", "uncordoned"]);
    }
}

#[tokio::test]
async fn a_wipe_is_refused_held_called_off_approved_and_followed() {
    for store in STORES {
        let mut rig = Rig::start(store, 3).await;
        rig.configure(json!({"guard": {"max_disruptions": 1}}));
        rig.cli(&["wipe", "node-0"]).await.failure(0, "no daemon is running");
        let _daemon = rig.daemon();
        eventually("the first wipe", async || (column(&rig, "wiping").await[0] == false).then_some(())).await;
        rig.create("a", 1, json!({})).await;
        rig.ready("a").await;
        rig.cli(&["wipe", "node-1"]).await.failure(1, "/a holds it");
        rig.cli(&["cordon", "node-0", "--reason", "Lid", "--maintenance"]).await.success();
        rig.cli(&["wipe", "node-0"]).await.failure(1, "in maintenance");

        rig.cli(&["wipe", "node-2", "--wait"]).await.failure(1, "wipe node-2 --approve");
        rig.cli(&["clear", "node-2"]).await.failure(1, "--cancel");
        rig.cli(&["wipe", "node-2", "--cancel"]).await.success();
        eventually("the wipe to go", async || (column(&rig, "wiping").await[2] == false).then_some(())).await;
        assert_eq!(column(&rig, "state").await, json!(["Maintenance", "Leased", "Dirty"]));

        // A lease that only waits is no obstacle, and gets the host once it is clean.
        rig.create("b", 2, json!({})).await;
        rig.reason("b", "NeedsDecision").await;
        rig.cli(&["wipe", "node-2", "--wait"]).await.failure(1, "Held");
        assert!(rig.cli(&["wipe", "node-2", "--approve", "--wait"]).await.success().contains("wiped and clean"));
        rig.ready("b").await;
        let (wipe, create) = ("osac-delete-host-lease", "osac-create-host-lease");
        assert_eq!(rig.launched(), [wipe, create, wipe, create]);
    }
}

#[tokio::test]
async fn a_late_watch_gives_away_no_host_that_is_withdrawn_or_to_be_wiped() {
    let mut rig = Rig::start(Store::HostLease, 5).await;
    rig.configure(json!({"allocate": true}));
    let proxy = rig.proxy().await;
    let _daemon = rig.daemon();
    rig.create("first", 4, json!({"spec": {"templateID": "noop"}})).await;
    rig.ready("first").await;
    proxy.hold_configmap_watches(true);
    rig.cli(&["cordon", "node-0", "--reason", "Lid", "--maintenance"]).await.success();
    rig.cli(&["cordon", "node-1", "--reason", "Move"]).await.success();
    rig.cli(&["wipe", "node-3"]).await.success();

    rig.create("to-be-wiped", 3, json!({})).await;
    rig.create("named", 1, json!({})).await;
    rig.reason("named", "HostUnavailable").await;
    rig.create("any", 0, json!({"spec": {"hostClass": null, "externalHostID": ""}})).await;
    assert_eq!(rig.ready("any").await["spec"]["externalHostID"], "node-2");

    proxy.hold_configmap_watches(false);
    rig.ready("to-be-wiped").await;
    let (wipe, create) = ("osac-delete-host-lease", "osac-create-host-lease");
    assert_eq!(rig.launched(), [create, wipe, create]);
}

#[tokio::test]
async fn a_wipe_waits_until_the_daemon_lists_the_host() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    let hosts = [0, 1].map(|number| json!({"id": format!("node-{number}"), "address": rig.bmcs[number].url()}));
    rig.configure(json!({"hosts": hosts[..1]}));
    let mut daemon = rig.daemon();
    rig.cli(&["wipe", "node-0", "--wait"]).await.success();
    rig.configure(json!({"hosts": hosts}));
    rig.cli(&["wipe", "node-1", "--wait"]).await.failure(1, "waits until the daemon is reloaded");
    assert_eq!((column(&rig, "state").await, rig.launched().len()), (json!(["Free", "Dirty"]), 1));
    daemon.stop().await;
    let _daemon = rig.daemon();
    until_states(&rig, json!(["Free", "Free"])).await;
    assert_eq!(rig.launched().len(), 2);
}

#[tokio::test]
async fn uncordon_hides_no_loss_of_a_tenant_s_and_accepts_a_new_serial() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    let at = |rig: &Rig, bmc: usize| json!({"hosts": [{"id": "node-0", "address": rig.bmcs[bmc].url()}]});
    rig.configure(at(&rig, 0));
    rig.configure(json!({"inventory": {"interval": "200ms"}}));
    rig.bmcs[0].set_hardware(Hardware::default());
    let mut daemon = rig.daemon();
    eventually("a reading", async || (column(&rig, "hardware").await[0]["memoryGiB"] == 512).then_some(())).await;
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    rig.cli(&["cordon", "node-0", "--reason", "Move"]).await.success();
    rig.bmcs[0].remove(Part::Dimm(3));
    rig.cli(&["uncordon", "node-0"]).await.success();
    rig.delete("a").await;
    until_states(&rig, json!(["Faulty"])).await;
    assert!(rig.cli(&["uncordon", "node-0"]).await.success().contains("accepted without DIMM A3"));
    eventually("the loss", async || (column(&rig, "hardware").await[0]["memoryGiB"] != 512).then_some(())).await;
    rig.create("b", 0, json!({})).await;
    rig.ready("b").await;
    rig.delete("b").await;
    rig.gone("b").await;
    until_states(&rig, json!(["Free"])).await;

    daemon.stop().await;
    rig.configure(at(&rig, 1));
    let _daemon = rig.daemon();
    until_states(&rig, json!(["Faulty"])).await;
    rig.cli(&["wipe", "node-0"]).await.failure(1, "another machine");
    assert!(rig.cli(&["uncordon", "node-0"]).await.success().contains("accepted the new serial"));
    let serial = &rig.bmcs[1].options().serial;
    eventually("its reading", async || (column(&rig, "hardware").await[0]["serial"] == *serial).then_some(())).await;
    assert_eq!(column(&rig, "state").await, json!(["Free"]));
}

#[tokio::test]
async fn a_repair_is_warned_of_a_running_job_and_may_remove_a_part() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    rig.configure(json!({"inventory": {"interval": "200ms", "refresh": "500ms"}}));
    rig.bmcs[0].set_hardware(Hardware::default());
    rig.hold_jobs();
    let _daemon = rig.daemon();
    rig.create("a", 1, json!({})).await;
    let job = eventually("the job", async || rig.aap.jobs().first().map(|job| job.id)).await;
    rig.until_job("a", job).await;
    rig.cli(&["cordon", "node-1", "--reason", "Lid", "--maintenance"])
        .await
        .failure(0, &format!("provision job {job}"));

    eventually("a reading", async || (column(&rig, "hardware").await[0]["memoryGiB"] == 512).then_some(())).await;
    rig.bmcs[0].remove(Part::Dimm(3));
    until_states(&rig, json!(["Faulty", "Maintenance"])).await;
    let shown = rig.cli(&["hosts", "node-0"]).await.success();
    assert!(shown.contains("A3 is missing") && shown.contains("64 cores"), "{shown}");
    let said = rig.cli(&["uncordon", "node-0", "node-1"]).await.success();
    assert!(said.contains("accepted without DIMM") && said.contains("it is Leased"), "{said}");
    until_states(&rig, json!(["Free", "Leased"])).await;
}

#[tokio::test]
async fn a_changed_pin_gets_no_password_until_its_host_is_named() {
    let mut rig = Rig::start(Store::Embedded, 0).await;
    let start = async |serial: &str, certificate: &Certificate| {
        let options = bmc::Options { serial: serial.into(), tls: Some(certificate.clone()), ..Default::default() };
        bmc::Bmc::start(options).await.unwrap()
    };
    let (first, second) = (Certificate::factory().unwrap(), Certificate::factory().unwrap());
    let (old, new_board, new_bmc) =
        (start("OLD-1", &first).await, start("NEW-1", &first).await, start("NEW-2", &second).await);
    rig.configure(json!({"hosts": [{"id": "n1", "address": old.url()}]}));
    rig.cli(&["check", "--pin"]).await.failure(2, "set pins_file");
    rig.configure(json!({"pins_file": "pins.toml"}));
    assert_eq!(json_of(&rig, &["check", "--pin"]).await["pinned"], json!(["n1"]));
    assert_eq!((json_of(&rig, &["check", "--pin"]).await["pinned"].clone(), old.counts().logins), (json!([]), 2));

    for (bmc, logins_unnamed) in [(&new_board, 1), (&new_bmc, 0)] {
        rig.configure(json!({"hosts": [{"id": "n1", "address": bmc.url()}]}));
        let pins = || fs::read_to_string(rig.path("pins.toml")).unwrap();
        let (before, refused) = (pins(), rig.cli(&["check", "--pin"]).await);
        assert!(refused.code == Some(1) && refused.stdout.contains("check --pin HOST"), "{refused:#?}");
        assert_eq!((pins(), bmc.counts().logins), (before, logins_unnamed));

        rig.cli(&["check", "--pin", "n1"]).await.success();
        assert!(pins().contains(&bmc.fingerprint().unwrap()) && pins().contains(&bmc.options().serial));
        rig.cli(&["check"]).await.success();
    }
}

#[tokio::test]
async fn a_first_pin_does_not_vouch_for_a_swapped_machine() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    daemon.stop().await;
    rig.configure(json!({"pins_file": "pins.toml", "hosts": [{"id": "node-0", "address": rig.bmcs[1].url()}]}));
    let refused = rig.cli(&["check", "--pin"]).await;
    assert!(refused.code == Some(1) && refused.stdout.contains("IdentityMismatch"), "{refused:#?}");
    assert!(!rig.path("pins.toml").exists());
}

#[tokio::test]
async fn check_names_the_hosts_that_still_have_the_old_password() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    rig.bmcs[1].set_password("old");
    rig.configure(json!({"bmc": {"previous_password_file": rig.write("old-bmc-password", "old")}}));
    assert!(rig.cli(&["check"]).await.success().contains("previous_password_file on 1 host: node-1"));
}
