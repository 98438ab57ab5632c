//! A fleet of free hosts under `[inventory]`: its first full reading, and what it costs at rest.

use std::{collections::BTreeMap, path::Path, time::Duration};

use hostleased::sim::bmc::Hardware;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{lab::until, report::Table, site::Site, usage};

const STATUS_WRITES: &str = r#"hostleased_call_duration_seconds_count{service="store",operation="host"}"#;

/// The rest lasts one `interval`, in which each host is read once.
pub async fn measure(binary: &Path, hosts: usize, interval: Duration) -> Table {
    let site = Site::start(hosts, 1, json!({})).await;
    site.bmcs.iter().for_each(|bmc| bmc.set_hardware(Hardware::default()));
    let plain = site.daemon(binary);
    until("the daemon to lead", async || plain.metric("hostleased_leader").await == 1.0).await;
    plain.drained().await;
    let plain_memory = usage::resident_mebibytes(plain.pid());
    plain.stop().await;
    assert_eq!(site.count(|bmc| bmc.counts().requests), 0);

    let settings = json!({"inventory": {"interval": format!("{}s", interval.as_secs())}});
    let (began, daemon) = (Instant::now(), site.daemon_with(binary, &settings));
    until("every host's hardware", async || {
        sleep(Duration::from_secs(1)).await;
        // Listing the statuses is costly, so that waits until there can be one for each host.
        daemon.metric(STATUS_WRITES).await >= hosts as f64 && with_hardware(&site).await == hosts
    })
    .await;
    let took = began.elapsed().as_secs_f64();
    let (requests, writes) = (site.count(|bmc| bmc.counts().requests), daemon.metric(STATUS_WRITES).await);

    let (before, cpu) = (versions(&site).await, usage::cpu_seconds(daemon.pid()));
    sleep(interval).await;
    let (cpu, memory) = (usage::cpu_seconds(daemon.pid()) - cpu, usage::resident_mebibytes(daemon.pid()));
    let requests_at_rest = site.count(|bmc| bmc.counts().requests) - requests;
    let written = versions(&site).await.iter().filter(|(name, version)| before.get(*name) != Some(version)).count();

    let each = |count: f64| count / hosts as f64;
    let figures = vec![
        ("First full reading, s", format!("{took:.0}")),
        ("Its BMC requests / writes per host", format!("{:.1} / {:.1}", each(requests as f64), each(writes))),
        ("At rest: share of one core", format!("{:.1}%", cpu / interval.as_secs_f64() * 100.0)),
        ("At rest: memory without / with `[inventory]`, MiB", format!("{plain_memory:.0} / {memory:.0}")),
        ("At rest: the difference per host, KiB", format!("{:.1}", each((memory - plain_memory) * 1024.0))),
        ("At rest: BMC requests per host and interval", format!("{:.1}", each(requests_at_rest as f64))),
        ("At rest: objects written", written.to_string()),
    ];
    let mut table = Table::default();
    table.add(format!("{hosts} free hosts, read every {} s", interval.as_secs()), figures);
    table
}

async fn objects(site: &Site) -> Vec<Value> {
    let mut list = site.cluster.call(Method::GET, &site.config_maps(), &Value::Null).await;
    serde_json::from_value(list["items"].take()).unwrap()
}

async fn with_hardware(site: &Site) -> usize {
    let body = |object: &Value| serde_json::from_str::<Value>(object["data"]["body"].as_str()?).ok();
    objects(site).await.iter().filter_map(body).filter(|body| body["hardware"].is_object()).count()
}

async fn versions(site: &Site) -> BTreeMap<String, String> {
    let field = |object: &Value, name: &str| object["metadata"][name].to_string();
    objects(site).await.iter().map(|object| (field(object, "name"), field(object, "resourceVersion"))).collect()
}
