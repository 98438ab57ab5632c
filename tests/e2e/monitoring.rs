//! The daemon's watch over the hosts, the dashboard in a real browser, and the files in config/ that other programs read.

use std::{fs, process::Command};

use hostleased::sim::{
    aap::Failure,
    bmc::{Hardware, Part, Power},
};
use serde_json::json;

use crate::support::{
    binary::{Daemon, Output},
    cluster::eventually,
    rig::{Rig, Store},
    tools,
};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"><b id=injected>"#;

fn python(script: &str) -> Command {
    let mut command = Command::new(tools::python());
    command.arg("-B").arg(tools::repository("tests/e2e").join(script));
    command
}

async fn until_counted(daemon: &Daemon, state: &str, count: usize) {
    let series = format!("hostleased_hosts_by_state{{state=\"{state}\",type=\"fc830\"}} {count}\n");
    eventually(&series, async || daemon.page("/metrics").await.filter(|page| page.contains(&series))).await;
}

async fn until_read(rig: &Rig, host: &str) {
    let is_read = async || rig.cli(&["hosts", host, "-o", "json"]).await.stdout.contains("\"cores\": 64").then_some(());
    eventually("its hardware to be read", is_read).await;
}

#[tokio::test]
async fn a_host_that_comes_back_without_a_part_is_faulty_until_that_is_accepted() {
    let mut rig = Rig::start(Store::Embedded, 1).await;
    rig.configure(json!({"inventory": {}}));
    rig.bmcs[0].set_hardware(Hardware::default());
    let daemon = rig.daemon();
    until_read(&rig, "node-0").await;
    rig.create("web", 0, json!({})).await;
    rig.ready("web").await;
    rig.bmcs[0].remove(Part::Dimm(3));
    rig.delete("web").await;
    until_counted(&daemon, "Faulty", 1).await;
    daemon.logged("DIMM A3 is missing").await;
    rig.cli(&["uncordon", "node-0"]).await.success();
    until_counted(&daemon, "Free", 1).await;
}

#[tokio::test]
async fn free_hosts_are_switched_off_as_far_as_the_guard_allows() {
    let mut rig = Rig::start(Store::Embedded, 3).await;
    let inventory = json!({"interval": "1s", "power_off_free": true});
    rig.configure(json!({"inventory": inventory, "guard": {"max_disruptions": 1, "window": "1h"}}));
    rig.bmcs.iter().for_each(|bmc| bmc.set_power(Power::On));
    rig.cli(&["cordon", "node-2", "--reason", "In use by hand"]).await.success();
    let daemon = rig.daemon();
    let are_off = async |count| {
        let off = || rig.bmcs.iter().filter(|bmc| bmc.power() == Power::Off).count();
        eventually("hosts to be off", async || (off() == count).then_some(())).await;
    };
    daemon.logged("the guard has").await;
    are_off(1).await;
    rig.cli(&["clear", "--guard"]).await.success();
    are_off(2).await;
    let resets: Vec<_> = rig.bmcs.iter().map(|bmc| bmc.reset_kinds().join(" ")).collect();
    assert_eq!(resets, ["GracefulShutdown", "GracefulShutdown", ""]);
    let history =
        async || Some(rig.cli(&["history"]).await.success()).filter(|it| it.matches("power-off").count() == 2);
    eventually("both in the history", history).await;
}

#[tokio::test]
async fn the_dashboard_works_in_chromium() {
    let mut rig = Rig::start(Store::Embedded, 3).await;
    rig.aap.fail_next("node-2", 1, Failure::task("Mount the image", MARKUP));
    rig.create("web", 0, json!({})).await;
    rig.create("idle", 1, rig.power(false)).await;
    rig.create("broken", 2, json!({})).await;
    rig.create("lost", 0, json!({"spec": {"externalHostID": MARKUP}})).await;
    // Only now, since each command above would read the long list.
    let mut hosts = format!("id,address,rack\nnode-0,{},r1\nnode-1,{},r1\n", rig.bmcs[0].url(), rig.bmcs[1].url());
    hosts += &format!("node-2,{},\"{}\"\n", rig.bmcs[2].url(), MARKUP.replace('"', "\"\""));
    // No lease names these, so none is ever contacted.
    hosts.extend((3..10_000).map(|n| format!("spare-{n},127.9.{}.{}:9,row-{}\n", n / 250, n % 250 + 1, n / 40)));
    let hosts_file = rig.write("hosts.csv", &hosts);
    rig.configure(json!({"hosts": null, "hosts_file": hosts_file, "aap": {"max_attempts": 1}}));
    let daemon = rig.daemon();
    for (name, reason) in [("web", "Ready"), ("idle", "Ready"), ("broken", "TemplateFailed"), ("lost", "UnknownHost")] {
        rig.reason(name, reason).await;
    }

    let mut command = python("dashboard.py");
    command.env("DASHBOARD", format!("http://{}/", daemon.address)).env("CHROMIUM", tools::chromium());
    command.env("MARKUP", MARKUP).env("AAP", rig.aap.url());
    Output::of(command).await.success();
}

#[tokio::test]
async fn promtool_accepts_the_alert_rules_and_their_tests_pass() {
    for arguments in ["check rules --lint-fatal alerts.yaml", "test rules alerts.test.yaml"] {
        let mut command = tools::command("promtool");
        command.args(arguments.split(' ')).current_dir(tools::repository("config"));
        Output::of(command).await.success();
    }
}

#[test]
fn every_alert_is_tested_and_documented() {
    let read = |path| fs::read_to_string(tools::repository(path)).unwrap();
    let (rules, tests, manual) =
        (read("config/alerts.yaml"), read("config/alerts.test.yaml"), read("docs/monitoring.md"));
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(tests.contains(alert) && manual.contains(alert), "{alert}");
    }
}

#[tokio::test]
async fn the_health_checks_for_flux_and_argo_cd_respect_the_generation() {
    Output::of(python("health_checks.py")).await.success();
}
