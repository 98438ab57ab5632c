//! The daemon as a service: reloads, what it tells systemd, and its log.

use std::{cell::RefCell, fs};

use hostleased::sim::bmc::Power;
use serde_json::{Value, json};
use tokio::net::UnixDatagram;

use crate::support::{
    binary::{Daemon, Output},
    cluster::eventually,
    process::Signal,
    rig::{Rig, Store},
};

#[tokio::test]
async fn a_reload_swaps_the_hosts_and_a_bad_one_changes_nothing() {
    let mut rig = Rig::start(Store::Embedded, 2).await;
    let [first, second] = [0, 1].map(|n| json!({"id": format!("node-{n}"), "address": rig.bmcs[n].url()}));
    rig.configure(json!({"hosts": [first]}));
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.create("b", 1, json!({})).await;
    rig.ready("a").await;
    rig.reason("b", "UnknownHost").await;

    rig.configure(json!({"hosts": [second], "power": {"drift_intervall": "1s"}}));
    daemon.process.signal(Signal::HUP);
    daemon.logged("the old configuration stays").await;
    assert!(daemon.log().contains("drift_intervall"));
    assert!(daemon.page("/metrics").await.unwrap().contains("hostleased_reload_failed 1"));
    assert!(daemon.page("/api/fleet").await.unwrap().contains("\"reloadRefused\":true"));
    rig.bmcs[0].set_power(Power::Off);
    eventually("the drift to be corrected", async || (rig.bmcs[0].boots() == 2).then_some(())).await;
    rig.ready("a").await;

    rig.configure(json!({"host_class": "other", "power": {"drift_intervall": null}}));
    daemon.process.signal(Signal::HUP);
    daemon.logged("needs a restart: host_class").await;
    rig.ready("b").await;
    rig.reason("a", "UnknownHost").await;
    eventually("a logout", async || (rig.bmcs[0].counts().open_sessions == 0).then_some(())).await;
    assert_eq!(rig.bmcs[0].reset_kinds(), ["On", "On"], "a removed host is left as it is");
    assert_eq!(rig.launched().len(), 2);
}

#[tokio::test]
async fn a_reload_that_loses_every_leased_host_is_refused_by_leader_and_standby() {
    let mut rig = Rig::start(Store::HostLease, 3).await;
    let [first, _, free] = [0, 1, 2].map(|n| json!({"id": format!("node-{n}"), "address": rig.bmcs[n].url()}));
    let leader = rig.daemon();
    for (host, name) in ["a", "b"].into_iter().enumerate() {
        rig.create(name, host, json!({"spec": {"templateID": "noop"}})).await;
        rig.ready(name).await;
    }
    let mut daemons = [leader, rig.daemon_in("standby")];
    daemons[1].becomes("Standby").await;
    for (hosts, count, failed) in [
        (json!([]), r#"{result="refused"} 1"#, 1),
        (json!([free]), r#"{result="refused"} 2"#, 1),
        (json!([first]), r#"{result="applied"} 1"#, 0),
        (json!([]), r#"{result="refused"} 3"#, 1),
    ] {
        rig.configure(json!({"hosts": hosts}));
        for daemon in &mut daemons {
            daemon.process.signal(Signal::HUP);
            let page = eventually(count, async || daemon.page("/metrics").await.filter(|page| page.contains(count)));
            assert!(page.await.contains(&format!("hostleased_reload_failed {failed}")));
        }
    }
    assert!(daemons[0].log().contains("lost every leased host (2, such as node-0)"));
    rig.reason("b", "UnknownHost").await;
    rig.ready("a").await;
}

#[tokio::test]
async fn a_proxy_in_the_environment_is_not_for_the_api_server() {
    let rig = Rig::start(Store::HostLease, 0).await;
    let mut command = rig.command(&["status"]);
    command.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "example.com,");
    Output::of(command).await.success();
}

#[tokio::test]
async fn a_rotated_password_and_token_are_used_without_a_signal() {
    let rig = Rig::start(Store::Embedded, 1).await;
    rig.bmcs[0].set_password("second-password");
    rig.aap.configure(|options| options.token = "second-token".into());
    let daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.reason("a", "AapAuthFailed").await;
    rig.write("aap-token", "second-token\n");
    rig.reason("a", "BmcAuthFailed").await;
    rig.write("bmc-password", "second-password\n");
    rig.ready("a").await;
    assert!(!daemon.log().contains("second-"));
}

#[tokio::test]
async fn systemd_hears_of_each_stage_and_the_log_has_a_json_line_for_each_step() {
    let rig = Rig::start(Store::Embedded, 1).await;
    let systemd = UnixDatagram::bind(rig.path("notify")).unwrap();
    let mut command = rig.command(&["run", "--log-format", "json"]);
    command.env("NOTIFY_SOCKET", rig.path("notify")).env("WATCHDOG_USEC", "1000000");
    let mut daemon = Daemon::spawn(command, &rig.path("log"));

    // The socket holds few messages, so it is read all the while.
    let heard = RefCell::new(String::new());
    let listen = async {
        let mut message = [0; 1024];
        while let Ok(length) = systemd.recv(&mut message).await {
            heard.borrow_mut().push_str(std::str::from_utf8(&message[..length]).unwrap());
        }
    };
    let hear = async |words: &str| eventually(words, async || heard.borrow().contains(words).then_some(())).await;
    let story = async {
        hear("READY=1").await;
        rig.create("a", 0, json!({})).await;
        hear("STATUS=Leading: 1 of 1 leases Ready, 0 Failed\nWATCHDOG=1").await;
        daemon.process.signal(Signal::HUP);
        hear("RELOADING=1").await;
        daemon.stop().await;
        hear("STOPPING=1").await;
    };
    tokio::select! {
        () = story => {}
        () = listen => panic!("the socket failed"),
    }

    let lines: Vec<Value> = daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let about_lease = lines.iter().filter(|line| line["lease"] == "default/a" && line["host"] == "node-0");
    let steps: Vec<_> = about_lease.filter_map(|line| line["reason"].as_str().or(line["message"].as_str())).collect();
    let (launched, reset) = ("The launch of the provision job was accepted.", "The reset On was accepted.");
    assert_eq!(steps, ["Preflight", "Provisioning", launched, "PoweringOn", reset, "Ready"]);
}

#[tokio::test]
async fn plan_names_the_first_action_of_each_lease_and_changes_nothing() {
    let rig = Rig::start(Store::Embedded, 4).await;
    for command in ["plan", "status", "check"] {
        rig.cli(&[command]).await.success();
        assert!(!rig.path("state").exists(), "{command}");
    }
    rig.create("install", 0, json!({})).await;
    rig.create("switch", 1, json!({"spec": {"templateID": "noop"}})).await;
    rig.create("content", 2, json!({"spec": {"templateID": "noop", "poweredOn": false}})).await;
    rig.create("locked", 3, json!({})).await;
    rig.create("foreign", 9, json!({"spec": {"hostClass": "other"}})).await;
    rig.bmcs[3].set_password("another");

    let stored = || fs::read(rig.path("state/store.db")).unwrap();
    let before = stored();
    let plan = rig.cli(&["plan"]).await.success();
    assert!(stored() == before && !rig.path("state/store.db-wal").exists());
    for (name, words) in [
        ("install", "launch the provision job"),
        ("switch", "reset On"),
        ("content", "nothing"),
        ("locked", "BmcAuthFailed"),
    ] {
        assert!(plan.lines().any(|line| line.contains(name) && line.contains(words)), "{plan}");
    }
    assert!(plan.ends_with("Leases: 4. Launches: 1. Cancels: 0. Resets: 1. Degraded: 1. Not ours: 1.\n"), "{plan}");
    assert!(rig.bmcs.iter().all(|bmc| bmc.resets().is_empty() && bmc.counts().open_sessions == 0));
    assert!(
        rig.launched().is_empty() && rig.records().await.is_empty() && rig.lease("install").await["status"].is_null()
    );
}
