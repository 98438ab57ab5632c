//! `status` and `explain`.

use std::fs::{self, File};

use hostleased::sim::aap::Failure;
use serde_json::{Value, json};

use crate::support::{
    binary::{Output, hostleased},
    cluster::eventually,
    process::Process,
    rig::{Rig, Store},
};

async fn json_of(rig: &Rig, arguments: &[&str]) -> Value {
    serde_json::from_str(&rig.cli(&[arguments, &["-o", "json"]].concat()).await.success()).unwrap()
}

/// Each row's name, host, phase, reason, power and note.
fn rows(table: &str) -> Vec<String> {
    let cells = table.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>());
    cells.map(|cells| [&cells[1..6], &cells[7..]].concat().join(" ")).collect()
}

/// `good` is Ready, `bad` awaits its second attempt, and the daemon has stopped.
async fn with_a_failure(store: Store) -> Rig {
    let mut rig = Rig::start(store, 2).await;
    rig.configure(json!({"aap": {"retry_delay": "20m"}}));
    rig.aap.fail_next("node-1", 1, Failure::task("Mount the image", "No such \u{1b}[2J image"));
    let mut daemon = rig.daemon();
    rig.create("good", 0, json!({"metadata": {"labels": {"tier": "web"}}})).await;
    rig.create("bad", 1, rig.power(false)).await;
    rig.ready("good").await;
    rig.reason("bad", "TemplateFailed").await;
    rig.until("bad", "seen to be off", |lease| lease["status"]["poweredOn"] == false).await;
    daemon.stop().await;
    rig
}

#[tokio::test]
async fn status_shows_each_lease_and_never_vouches_for_a_spec_that_no_daemon_has_seen() {
    let rig = with_a_failure(Store::HostLease).await;
    rig.create("other", 7, json!({"spec": {"hostClass": "ironic"}})).await;
    let output = rig.cli(&["status"]).await;
    assert!(output.stderr.starts_with("3 leases: 1 Ready, 1 Failed, 1 new.\nNo daemon is running"), "{output:#?}");
    output.failure(0, "\n1 degraded or stalled");
    let expected = [
        "bad node-1 Failed TemplateFailed off degraded",
        "good node-0 Ready Ready on -",
        "other node-7 - - - other-class",
    ];
    assert_eq!(rows(&output.success()), expected);
    assert_eq!(rows(&rig.cli(&["status", "--problems"]).await.success()), expected[..1]);

    rig.patch("good", rig.power(false)).await;
    assert_eq!(rows(&rig.cli(&["status", "-l", "tier=web"]).await.success()), ["good node-0 Ready Ready on outdated"]);
    let good = &json_of(&rig, &["status"]).await["leases"][1];
    assert_eq!(
        [&good["namespace"], &good["name"], &good["host"], &good["phase"]],
        [rig.namespace(), "good", "node-0", "Ready"]
    );
    assert_eq!(good["current"], false);
}

#[tokio::test]
async fn status_of_an_empty_store_says_how_to_begin() {
    let rig = Rig::start(Store::Embedded, 0).await;
    let output = rig.cli(&["status"]).await;
    assert!(output.stderr.contains("hostleased apply") && output.success().is_empty());
    let empty =
        json!({"leases": [], "guardTripped": false, "dirtyHosts": [], "unreadableRecords": [], "daemonRunning": false});
    assert_eq!(json_of(&rig, &["status"]).await, empty);
    for command in [&["explain", "a"][..], &["delete", "a"], &["request", "retry", "a"]] {
        rig.cli(command).await.failure(1, "there is no HostLease named a");
    }
    assert!(!rig.path("state").exists());
}

#[tokio::test]
async fn status_names_a_host_that_was_left_dirty() {
    let rig = with_a_failure(Store::Embedded).await;
    assert_eq!(json_of(&rig, &["status"]).await["dirtyHosts"], json!([]));
    rig.delete("good").await;
    rig.cli(&["request", "abandon", "good"]).await.success();
    let _daemon = rig.daemon();
    rig.gone("good").await;
    assert_eq!(json_of(&rig, &["status"]).await["dirtyHosts"], json!(["node-0"]));
    assert!(rig.cli(&["status"]).await.stderr.contains("1 host left dirty (node-0)"));
}

#[tokio::test]
async fn a_watch_in_a_pipe_prints_only_what_changes() {
    let rig = Rig::start(Store::Embedded, 0).await;
    rig.create("first", 0, json!({})).await;
    let _watches = ["text", "json"].map(|format| {
        let mut command = rig.command(&["status", "--watch", "-o", format]);
        Process::spawn(command.stdout(File::create(rig.path(format)).unwrap()), None)
    });
    let printed = async |format: &str, count: usize| {
        let complete =
            async || fs::read_to_string(rig.path(format)).ok().filter(|text| text.matches('\n').count() >= count);
        eventually("the watch to print", complete).await.lines().map(str::to_owned).collect::<Vec<_>>()
    };
    tokio::join!(printed("text", 2), printed("json", 1));
    rig.create("second", 1, json!({})).await;
    tokio::join!(printed("text", 3), printed("json", 2));
    rig.delete("first").await;

    let text = printed("text", 4).await;
    assert_eq!(rows(&text[..3].join("\n")), ["first node-0 - - - -", "second node-1 - - - -"]);
    assert_eq!(text[3..], ["default/first is no longer listed"]);
    let updates = printed("json", 3).await.into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    let updates: Vec<_> = updates.map(|update| json!([update["leases"][0]["name"], update["gone"]])).collect();
    assert_eq!(updates, [json!(["first", null]), json!(["second", null]), json!([null, ["default/first"]])]);
}

#[tokio::test]
async fn explain_gives_the_cause_the_outlook_and_a_command_that_works() {
    let rig = with_a_failure(Store::Embedded).await;
    let job = rig.aap.jobs().into_iter().find(|job| job.host.as_deref() == Some("node-1")).unwrap();
    let report = json_of(&rig, &["explain", "bad"]).await;
    let link = report["jobs"][0]["link"].as_str().unwrap();
    assert!(link.starts_with(rig.aap.url()) && link.contains(&format!("/{}", job.id)), "{link}");

    let page = rig.cli(&["explain", "bad"]).await.success();
    for words in [
        "Failed: TemplateFailed (degraded)",
        "Mount the image",
        "Attempt 2 of 5",
        "Due in 1",
        "No daemon is running",
        link,
    ] {
        assert!(page.contains(words), "{words} is not in\n{page}");
    }
    assert!(!page.contains('\u{1b}'), "{page}");

    let command = page.lines().find_map(|line| line.strip_prefix("Try   hostleased ")).unwrap();
    let pasted = hostleased(&command.split(' ').collect::<Vec<_>>());
    Output::of(pasted).await.success();
    let _daemon = rig.daemon();
    rig.ready("bad").await;
    let page = rig.cli(&["explain", "bad"]).await.success();
    assert!(page.contains("The host is ready") && page.contains(&format!("Job {}: ", job.id)), "{page}");
    assert!(!page.contains("No daemon"), "{page}");
    rig.cli(&["explain", "missing"]).await.failure(1, "there is no HostLease named missing");
}

#[tokio::test]
async fn a_lease_of_another_shard_is_not_said_to_await_this_one() {
    let mut rig = Rig::start(Store::Embedded, 1).await;
    rig.configure(json!({"shard": "row-a"}));
    rig.create("a", 7, json!({})).await;
    let page = rig.cli(&["explain", "a"]).await.success();
    assert!(page.contains("not in the host list of the shard row-a") && !page.contains("daemon"), "{page}");
    assert_eq!(rows(&rig.cli(&["status"]).await.success()), ["a node-7 - - - other-shard"]);
}

#[tokio::test]
async fn how_to_log_in_is_shown_as_plain_text() {
    let rig = Rig::start(Store::HostLease, 0).await;
    rig.create("a", 0, json!({})).await;
    assert!(!rig.cli(&["status"]).await.success().contains("ACCESS"));
    let condition = |name: &str, message: &str| json!({"type": name, "status": "True", "reason": "Ready", "message": message, "observedGeneration": 1, "lastTransitionTime": "2026-03-01T12:00:00Z"});
    let conditions = [condition("Ready", ""), condition("Access", "ssh debian@198.51.100.7\u{1b}[2J")];
    rig.patch_status("a", json!({"phase": "Ready", "conditions": conditions})).await;
    rig.write("a.json", &rig.manifest("a", 0).to_string());
    for command in [&["status"][..], &["explain", "a"], &["apply", "-f", "a.json", "--wait"]] {
        let printed = rig.cli(command).await.success();
        assert!(printed.contains("ssh debian@198.51.100.7") && !printed.contains('\u{1b}'), "{printed}");
    }
}
