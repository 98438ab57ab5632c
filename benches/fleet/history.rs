//! What keeping a history costs: the API server in a rollout, `usage` in time, and the daemon in memory.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Contender,
    api::host_name,
    report::{Table, summary, take_turns},
    rollout::Rollout,
    site::Site,
    usage,
};

const PAGE_BYTES: usize = 64 << 10;
const LIVE_LEASES: usize = 20;
const SPEED: u32 = 10;
const YEAR: Duration = Duration::from_hours(365 * 24);

/// The same rollout with each binary in turn, until it has nothing left to write.
pub async fn compare_rollouts(contenders: &[Contender], hosts: usize, runs: usize) -> Table {
    let results = take_turns(contenders, runs, async |binary| {
        let site = Site::start(hosts, 1, json!({})).await;
        let rollout = Rollout::start(&site, binary, hosts, "linux").await;
        let ready = rollout.ready(0..hosts).await.into_iter().fold(0.0, f64::max);
        rollout.daemon.drained().await;
        [ready, usage::cpu_seconds(rollout.daemon.pid()), site.server_cpu_seconds() - rollout.server_cpu_before]
    });
    let (results, mut table) = (results.await, Table::default());
    for (contender, runs) in contenders.iter().zip(&results) {
        let figures = runs.iter().zip(&results[0]).map(|([ready, own, server], [.., base])| {
            vec![
                ("All Ready, s", format!("{ready:.1}")),
                ("Daemon CPU, s", format!("{own:.1}")),
                ("API server and etcd CPU, s", format!("{server:.1}")),
                ("The same ÷ the other binary's", format!("{:.2}", server / base)),
            ]
        });
        table.add(format!("{}, {hosts} leases", contender.name), summary(&figures.collect::<Vec<_>>()));
    }
    table
}

pub async fn measure_usage(binary: &Path, past_leases: usize) -> Table {
    let mut table = Table::default();
    for past in [0, past_leases] {
        let (site, from) = (Site::start(LIVE_LEASES, SPEED, json!({})).await, Timestamp::now() - YEAR);
        store_past(&site, past, from).await;
        let rollout = Rollout::start(&site, binary, LIVE_LEASES, "linux").await;
        rollout.ready(0..LIVE_LEASES).await;
        rollout.daemon.drained().await;

        let (mut command, began) = (site.command(binary, "usage"), Instant::now());
        command.args(["--from", &from.to_string(), "-o", "json"]);
        let output = tokio::process::Command::from(command).output().await.unwrap();
        let took = began.elapsed().as_secs_f64();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let counted: u64 = answer["usage"].as_array().unwrap().iter().map(|row| row["leases"].as_u64().unwrap()).sum();
        assert_eq!(counted as usize, past + LIVE_LEASES);
        let figures = vec![
            ("`usage` over a year, s", format!("{took:.2}")),
            ("The daemon's peak memory, MiB", format!("{:.1}", usage::peak_mebibytes(rollout.daemon.pid()))),
        ];
        table.add(format!("{past} past leases"), figures);
    }
    table
}

/// Leases of an hour each, spread over most of a year, in the formats of docs/storage.md.
async fn store_past(site: &Site, count: usize, start: Timestamp) {
    let (mut usage, mut history) = (Vec::new(), Vec::new());
    for index in 0..count {
        let from = start + YEAR.mul_f64(0.99 * index as f64 / count as f64);
        let (to, host) = (from + Duration::from_hours(1), host_name(index % 10_000));
        let (namespace, uid) = (format!("team-{}", index % 50), uuid::Uuid::new_v4().to_string());
        let lease = format!("{namespace}/lease-{index}");
        usage.push(json!({"namespace": namespace, "uid": uid, "host": host, "type": "fc830", "from": from, "to": to}));
        for (at, action, cause) in [(from, "claimed", "spec"), (to, "released", "deletion")] {
            history.push(json!({"at": at, "host": host, "lease": lease, "action": action, "cause": cause}));
        }
    }
    store_log(site, "usage", &usage).await;
    store_log(site, "history", &history).await;
}

async fn store_log(site: &Site, log: &str, lines: &[Value]) {
    let mut pages = vec![String::new()];
    for line in lines.iter().map(|line| format!("{line}\n")) {
        match pages.last_mut().filter(|page| page.len() + line.len() <= PAGE_BYTES) {
            Some(page) => page.push_str(&line),
            None => pages.push(line),
        }
    }
    let index = ("index".to_owned(), json!({"v": 1, "first": 0, "last": pages.len() - 1}).to_string());
    for (id, body) in pages.into_iter().enumerate().map(|(number, page)| (number.to_string(), page)).chain([index]) {
        let metadata = json!({"name": format!("{log}-{id}"), "labels": {"hostleased.io/log": log}});
        site.api.call(Method::POST, &site.config_maps(), &json!({"metadata": metadata, "data": {"body": body}})).await;
    }
}
