//! `demo`.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::{
    binary::{Daemon, Output, hostleased},
    cluster::{Cluster, GROUP, Method, eventually},
};

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[tokio::test]
async fn the_demo_tells_its_story_whatever_settings_the_environment_holds() {
    let temporary = tempfile::tempdir().unwrap();
    let mut command = hostleased(&["demo", "--once", "--hosts", "16"]);
    command.env("TMPDIR", temporary.path()).env("HOSTLEASED__PAUSED", "true");
    command.env("HOSTLEASED__STATE_DIR", temporary.path().join("real"));
    let output = Output::of(command).await;
    assert_eq!(output.stderr, "");
    let story = output.success();
    let mut rest = story.as_str();
    for words in [
        "Dashboard: http://127.0.0.1:",
        "10 leases Ready, after 10 jobs and 10 power commands",
        "The image server timed out",
        "Ready again, on attempt 2",
        "is on again, after 0 jobs and 1 power command",
        "is wiped by osac-delete-host-lease",
        "Expired",
        "is back for another week, after 0 jobs",
        "QuotaExceeded",
        "1  Maintenance",
        "9  Leased",
        "1  Dirty",
        "1  Cordoned",
        "1  Faulty",
        "predicts a failure",
        "3  Free",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("{words} is missing or out of order in\n{story}")).1;
    }
    assert!(is_empty(temporary.path()));
}

#[tokio::test]
async fn on_a_cluster_the_commands_that_it_offers_work_and_nothing_is_left_behind() {
    let (cluster, temporary, logs) =
        (Cluster::shared().await, tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut command = hostleased(&["demo", "--hosts", "6", "--kubeconfig"]);
    command.arg(cluster.admin_kubeconfig()).env("TMPDIR", temporary.path());
    let mut demo = Daemon::spawn(command, &logs.path().join("demo"));
    demo.logged("failed on its last attempt").await;

    let story = demo.log();
    let offered = story.lines().filter_map(|line| line.trim().strip_prefix(env!("CARGO_BIN_EXE_hostleased")));
    let mut results = String::new();
    for arguments in offered {
        results += &Output::of(hostleased(&arguments.split_whitespace().collect::<Vec<_>>())).await.success();
    }
    for words in
        ["stalled", "No disk is larger than 2 TB", "retry requested", "mine is Ready", "  ssh cloud-user@192.0.2."]
    {
        assert!(results.contains(words), "{words} is not in\n{results}");
    }
    let dashboard = story.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    demo.address = dashboard.trim_start_matches("http://").trim_end_matches('/').parse().unwrap();
    eventually("the dashboard", async || demo.page("/api/fleet").await.filter(|page| page.contains("/mine"))).await;

    demo.stop().await;
    assert!(is_empty(temporary.path()));
    let name = story.split([' ', '.', '\n']).find(|word| word.starts_with("hostleased-demo-")).unwrap();
    // This cluster has no controller to finish the deletion.
    let namespace = cluster.call(Method::GET, &format!("/api/v1/namespaces/{name}"), &Value::Null).await;
    assert_eq!(namespace["status"]["phase"], "Terminating");
    let leases = cluster.call(Method::GET, &format!("{GROUP}/namespaces/{name}/hostleases"), &Value::Null).await;
    let leases = leases["items"].as_array().unwrap();
    assert!(!leases.is_empty() && leases.iter().all(|lease| lease["metadata"]["finalizers"].is_null()));
}

#[tokio::test]
async fn a_demo_that_cannot_start_says_why() {
    Output::of(hostleased(&["demo", "--hosts", "0"])).await.failure(2, "1..=10000");
    Output::of(hostleased(&["demo", "--kubeconfig", "/nonexistent"])).await.failure(1, "/nonexistent");
}

#[tokio::test]
async fn a_cluster_without_the_crd_gets_the_remedy_and_keeps_no_namespace() {
    let cluster = Cluster::start().await;
    let mut command = hostleased(&["demo", "--hosts", "1", "--kubeconfig"]);
    command.arg(cluster.admin_kubeconfig());
    Output::of(command).await.failure(1, "hostleased crd");
    let active =
        cluster.call(Method::GET, "/api/v1/namespaces?fieldSelector=status.phase%3DActive", &Value::Null).await;
    assert!(!active.to_string().contains("hostleased-demo"), "{active:#}");
}
