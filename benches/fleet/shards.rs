//! Several daemons that divide the hosts, and allocate from them to one namespace of leases.

use std::{path::Path, time::Duration};

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    api::{self, SIDE_BY_SIDE, host_name},
    lab::{POLL_TIME, until},
    report::Table,
    rest,
    site::Site,
    usage,
};

const SHARDS: usize = 3;

pub async fn measure(binary: &Path, hosts_each: usize) -> Table {
    let hosts = SHARDS * hosts_each;
    let site = Site::start(hosts, 1, json!({"allocate": true})).await;
    let create = async |index: usize| {
        let mut lease = api::lease(&host_name(index), "linux");
        json_patch::merge(&mut lease, &json!({"spec": {"hostClass": null, "externalHostID": ""}}));
        site.api.call(Method::POST, &site.api.leases(), &lease).await;
    };
    stream::iter(0..hosts).for_each_concurrent(SIDE_BY_SIDE, create).await;

    let (watch, server_cpu, began) = (site.api.watch().await, site.server_cpu_seconds(), Instant::now());
    let daemons: [_; SHARDS] = std::array::from_fn(|shard| {
        let (name, file) = (format!("shard-{shard}"), format!("shard-{shard}.csv"));
        site.list_hosts(&file, shard * hosts_each..(shard + 1) * hosts_each);
        site.daemon_with(binary, &json!({"shard": name, "hosts_file": file, "state_dir": name}))
    });
    let each = |of: fn(u32) -> f64| daemons.each_ref().map(|daemon| of(daemon.pid()));
    until("every lease to be Ready", async || {
        sleep(Duration::from_millis(200)).await;
        watch.seen().ready == hosts
    })
    .await;
    let (ready, server_cpu, cpu) = (began.elapsed(), site.server_cpu_seconds() - server_cpu, each(usage::cpu_seconds));
    assert!(site.aap.jobs().len() == hosts && site.bmcs.iter().all(|bmc| bmc.reset_kinds() == ["On"]));
    for daemon in &daemons {
        daemon.drained().await;
    }

    let (writes, before) = (watch.seen().writes, each(usage::cpu_seconds));
    sleep(POLL_TIME).await;
    let (writes_at_rest, after) = (watch.seen().writes - writes, each(usage::cpu_seconds));
    let shares = std::array::from_fn(|shard| (after[shard] - before[shard]) / POLL_TIME.as_secs_f64() * 100.0);
    let list = |values: [f64; SHARDS], digits: usize| values.map(|value| format!("{value:.digits$}")).join(" / ");
    let figures = vec![
        ("All Ready, s", format!("{:.0}", ready.as_secs_f64())),
        ("Each daemon's CPU, s", list(cpu, 0)),
        ("API server and etcd CPU, s", format!("{server_cpu:.0}")),
        ("Writes per lease", format!("{:.1}", writes as f64 / hosts as f64)),
        ("At rest: each daemon's share of one core, %", list(shares, 1)),
        ("At rest: writes", writes_at_rest.to_string()),
        rest::drift(&site, hosts).await,
        ("Each daemon's peak memory, MiB", list(each(usage::peak_mebibytes), 0)),
    ];
    let mut table = Table::default();
    table.add(format!("{SHARDS} shards of {hosts_each} hosts"), figures);
    table
}
