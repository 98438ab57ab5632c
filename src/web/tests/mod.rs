use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::extract::connect_info::MockConnectInfo;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::{
    activity::{Activity, ActivityKind, Cause},
    config::{self, Host},
    host::{Cordon, HostState, HostStatus},
    lease::{GROUP_LABEL, Lease, LeaseKey},
    plan::HostSummary,
    store,
    telemetry::Service,
};

/// With an embedded store, which lasts as long as the folder.
async fn installation() -> (Installation, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.toml");
    std::fs::write(&file, "state_dir = \"state\"\n").unwrap();
    let store = store::open(&config::load_without_environment(&file).unwrap()).await.unwrap();
    (Installation { store, config_file: Some("/etc/row a.toml".into()) }, folder)
}

struct Site {
    address: SocketAddr,
    view: SharedFleetView,
    metrics: Metrics,
    store: Arc<dyn LeaseStore>,
    _folder: tempfile::TempDir,
}

impl Site {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ((installation, _folder), address) = (installation().await, listener.local_addr().unwrap());
        let store = installation.store.clone();
        let site = Self { address, store, view: SharedFleetView::default(), metrics: Metrics::new(), _folder };
        tokio::spawn(serve(listener, site.view.clone(), site.metrics.clone(), installation));
        site
    }

    fn add_lease(&self, name: &str, phase: &str, reason: &str, flags: &[&str]) {
        let condition =
            |name: &str, status| json!({"type": name, "status": status, "reason": reason, "observedGeneration": 1});
        let mut conditions = vec![condition("Ready", if phase == "Ready" { "True" } else { "False" })];
        conditions.extend(flags.iter().map(|flag| condition(flag, "True")));
        let document = json!({
            "kind": "HostLease",
            "metadata": {"namespace": "osac", "name": name, "generation": 1, "resourceVersion": "1"},
            "spec": {"externalHostID": "node-1", "hostClass": "redfish", "templateParameters": r#"{"key": "hunter2"}"#},
            "status": {"phase": phase, "conditions": conditions},
        });
        let lease: Lease = serde_json::from_str(&document.to_string()).unwrap();
        self.view.edit().leases.insert(lease.key.clone(), Arc::new(lease));
    }

    /// A failing host in maintenance, once known as `old-1`, that `osac/web` holds.
    fn add_host(&self) {
        let (id, host_type) = (String::from("node-1"), Some("gpu".into()));
        let entry = Arc::new(Host { id: id.clone(), previous_ids: vec!["old-1".into()], host_type, ..Host::default() });
        let cordon =
            Cordon { maintenance: true, note: "suspected miner".into(), by: Some("root".into()), ..Cordon::default() };
        let status = json!({"health": "Critical", "faults": ["Fan 2 has failed"], "hardware": {"cores": 64}});
        let summary = HostSummary {
            entry: entry.clone(),
            state: HostState::Maintenance,
            why: "It is in maintenance.".into(),
            lease: Some(LeaseKey::new("osac", "web")),
            wipe: None,
            offered: false,
            cordon: Some(Arc::new(cordon)),
            status: Some(Arc::new(serde_json::from_value::<HostStatus>(status).unwrap())),
        };
        let mut fleet = self.view.edit();
        (fleet.hosts, fleet.host_summaries) = (Arc::new([(id.clone(), entry)].into()), [(id, summary)].into());
    }

    async fn json(&self, path: &str) -> Value {
        self.get(path, &[]).await.json().await.unwrap()
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> reqwest::Response {
        get_from(self.address, path, headers).await
    }
}

async fn get_from(address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> reqwest::Response {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.get(format!("http://{address}{path}"));
    headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap()
}

#[tokio::test]
async fn a_daemon_is_healthy_at_once_and_ready_when_it_leads_or_stands_by() {
    let site = Site::start().await;
    for (role, readiness) in [(Role::Connecting, 503), (Role::Standby, 200), (Role::Leader, 200)] {
        site.view.edit().role = role;
        assert_eq!(site.get("/healthz", &[]).await.status(), 200);
        assert_eq!(site.get("/readyz", &[]).await.status(), readiness, "{role}");
    }
}

/// A scrape after every kind of thing has happened once.
async fn full_scrape() -> String {
    let site = Site::start().await;
    site.view.edit().role = Role::Leader;
    site.view.edit().tripped_namespaces.insert("ml".into());
    site.add_host();
    site.add_lease("tenant-web", "Ready", "Ready", &[]);
    site.add_lease("tenant-db", "Ready", "BmcUnreachable", &["Degraded"]);
    site.add_lease("tenant-ci", "Failed", "TemplateFailed", &["Degraded", "Stalled"]);
    site.metrics.call(Service::Bmc, "read", Duration::from_millis(200), None);
    site.metrics.call(Service::Bmc, "read", Duration::from_secs(30), Some("BmcUnreachable"));
    site.metrics.action("launch");
    site.metrics.became_ready(Duration::from_secs(7));
    site.metrics.drift();
    site.metrics.actor_panicked();
    site.metrics.event_dropped();
    site.metrics.reloaded(false);
    site.metrics.queue("writes", 4);
    site.get("/metrics", &[]).await.text().await.unwrap()
}

#[tokio::test]
async fn metrics_count_the_fleet_and_name_no_lease_or_host() {
    let page = full_scrape().await;
    for line in [
        r#"hostleased_leases{phase="Ready"} 2"#,
        r#"hostleased_leases{phase="Deleting"} 0"#,
        r#"hostleased_leases_by_reason{reason="BmcUnreachable"} 1"#,
        r#"hostleased_leases_by_reason{reason="Held"} 0"#,
        "hostleased_leases_degraded 2",
        "hostleased_leases_stalled 1",
        "hostleased_leader 1",
        r#"hostleased_call_duration_seconds_count{service="bmc",operation="read"} 2"#,
        r#"hostleased_call_errors_total{service="bmc",operation="read",error="BmcUnreachable"} 1"#,
        "hostleased_time_to_ready_seconds_sum 7.0",
        "hostleased_reload_failed 1",
        r#"hostleased_queue_depth{queue="writes"} 4"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} is not in\n{page}");
    }
    assert!(!page.contains("tenant") && !page.contains("node-1") && page.ends_with("# EOF\n"));
}

#[tokio::test]
async fn only_a_scraper_that_names_text_and_not_open_metrics_gets_text() {
    let site = Site::start().await;
    for (accept, is_text) in [
        ("text/plain;version=0.0.4", true),
        ("application/vnd.google.protobuf;q=0.7, Text/Plain; q=0.3, */*", true),
        ("application/openmetrics-text;q=0,text/plain", true),
        ("text/plain,application/openmetrics-text;version=1.0.0;q=0.5", false),
        ("text/plain;q=0.0", false),
        ("*/*", false),
        ("", false),
    ] {
        let reply = site.get("/metrics", &[("accept", accept)]).await;
        assert_eq!(reply.headers()["content-type"].to_str().unwrap().starts_with("text/plain"), is_text, "{accept}");
        let page = reply.text().await.unwrap();
        assert_eq!(page.contains("# TYPE hostleased_build_info gauge\n"), is_text, "{page}");
        assert!(page.contains("\nhostleased_leader 0\n") && page.ends_with("# EOF\n") != is_text, "{page}");
    }
}

#[tokio::test]
async fn every_metric_is_documented_and_every_alert_uses_real_ones() {
    let page = full_scrape().await;
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let documented = |suffix| include_str!("../../../docs/monitoring.md").contains(&format!("`{name}{suffix}`"));
        assert!(["", "_total", "_info"].into_iter().any(documented), "{name} is not in docs/monitoring.md");
    }
    let words = include_str!("../../../config/alerts.yaml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("hostleased_")) {
        assert!(page.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not a metric");
    }
}

#[tokio::test]
async fn the_dashboard_needs_a_loopback_name() {
    let site = Site::start().await;
    for host in ["localhost", "LOCALHOST:8000", "127.0.0.1:9464", "[::1]:9464"] {
        let reply = site.get("/", &[("host", host)]).await;
        assert_eq!(reply.status(), 200, "{host}");
        assert!(reply.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    }
    for host in ["", "node.example", "localhost.example", "127.0.0.1.example", "a.example@localhost", "192.0.2.1"] {
        let private = ["/", "/api/fleet", "/api/lease", "/api/host", "/api/history"].map(|path| (path, 403));
        for (path, status) in private.into_iter().chain([("/metrics", 200)]) {
            assert_eq!(site.get(path, &[("host", host)]).await.status(), status, "{host}{path}");
        }
    }
}

#[tokio::test]
async fn the_dashboard_needs_a_loopback_client() {
    for (peer, status) in [("192.0.2.1:4000", 403), ("[::ffff:127.0.0.1]:4000", 200)] {
        let seen_from = MockConnectInfo(peer.parse::<SocketAddr>().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = routes(SharedFleetView::default(), Metrics::new(), installation().await.0);
        tokio::spawn(axum::serve(listener, routes.layer(seen_from)).into_future());
        assert_eq!(get_from(address, "/api/fleet", &[]).await.status(), status, "{peer}");
        assert_eq!(get_from(address, "/healthz", &[]).await.status(), 200);
    }
}

#[tokio::test]
async fn a_daemon_that_is_stopping_does_not_say_that_the_fleet_is_empty() {
    let site = Site::start().await;
    site.view.edit().is_stopping = true;
    for path in ["/api/fleet", "/api/lease?namespace=osac&name=web", "/api/host?id=node-1"] {
        assert_eq!(site.get(path, &[]).await.status(), 503, "{path}");
    }
}

#[tokio::test]
async fn the_fleet_is_sent_again_only_when_it_looks_different() {
    let site = Site::start().await;
    let host = Host { id: "node-1".into(), labels: [("rack".into(), "r4".into())].into(), ..Host::default() };
    site.view.edit().hosts = Arc::new([(host.id.clone(), Arc::new(host))].into());
    let tag = site.get("/api/fleet", &[]).await.headers()["etag"].to_str().unwrap().to_owned();
    drop(site.view.edit());
    assert_eq!(site.get("/api/fleet", &[("if-none-match", &tag)]).await.status(), 304);

    site.add_lease("web", "Failed", "TemplateFailed", &["Degraded"]);
    let changed = async {
        loop {
            let reply = site.get("/api/fleet", &[("if-none-match", &tag)]).await;
            if reply.status() == 200 {
                return reply.json::<Value>().await.unwrap();
            }
        }
    };
    let fleet = tokio::time::timeout(Duration::from_mins(1), changed).await.unwrap();
    assert_eq!(fleet["hosts"], json!([["node-1", "r4"]]));
    assert_eq!(fleet["leases"], json!([["osac/web", "node-1", "Failed", "TemplateFailed", "Degraded", null]]));
}

#[tokio::test]
async fn a_lease_comes_on_demand_and_without_its_parameters() {
    let site = Site::start().await;
    site.add_lease("web", "Failed", "TemplateFailed", &["Degraded", "Stalled"]);
    let report = site.get("/api/lease?namespace=osac&name=web", &[]).await.text().await.unwrap();
    assert!(report.contains("hostleased request retry osac/web") && !report.contains("hunter2"), "{report}");
    assert_eq!(site.get("/api/lease?namespace=osac&name=other", &[]).await.status(), 404);
    assert_eq!(site.get("/api/lease?name=web", &[]).await.status(), 400);
}

#[tokio::test]
async fn a_host_comes_with_its_state_and_holder_and_without_its_cordons_note() {
    let site = Site::start().await;
    site.add_host();
    site.add_lease("rival", "Failed", "HostConflict", &[]);
    site.add_lease("web", "Ready", "Ready", &[]);
    let (fleet, host) = (site.json("/api/fleet").await, site.json("/api/host?id=old-1").await);
    assert_eq!(fleet["hostStates"], json!([["Maintenance", "gpu", true, null, 1]]));
    assert_eq!(fleet["configOption"], "-c '/etc/row a.toml'");
    assert_eq!((&host["faults"], &host["hardware"]["cores"]), (&json!(["Fan 2 has failed"]), &json!(64)));
    let cordoned = Activity::new(ActivityKind::Cordoned, Cause::Operator);
    store::history::append(&*site.store, &["node-1".into(), "node-2".into()], cordoned).await.unwrap();
    let history = site.json("/api/history?id=node-1").await;
    let at = &history["history"][0]["at"];
    assert_eq!(history["history"], json!([{"at": at, "host": "node-1", "action": "cordoned", "cause": "operator"}]));
    let all = format!("{fleet}{host}");
    assert!(!all.contains("miner") && !all.contains("root"), "{all}");
    assert_eq!(site.get("/api/host?id=other", &[]).await.status(), 404);
}

#[tokio::test]
async fn only_a_dirty_host_that_nothing_is_returning_needs_a_wipe() {
    let site = Site::start().await;
    site.add_host();
    for (state, wiping, awaits_comparison, needs_wipe) in [
        (HostState::Dirty, false, false, true),
        (HostState::Dirty, true, false, false),
        (HostState::Dirty, false, true, false),
        (HostState::Leased, false, false, false),
    ] {
        if let Some(host) = site.view.edit().host_summaries.get_mut("node-1") {
            (host.state, host.wipe) = (state, wiping.then(|| LeaseKey::new("hostleased.io", "node-1")));
            Arc::make_mut(host.status.as_mut().unwrap()).awaits_comparison = awaits_comparison;
        }
        let host = site.json("/api/host?id=node-1").await;
        assert_eq!((&host["needsWipe"], &host["cordoned"]), (&json!(needs_wipe), &json!(true)), "{host}");
    }
}

#[tokio::test]
async fn a_lease_names_the_members_of_its_group() {
    let site = Site::start().await;
    for (name, group) in [("a-1", Some("a")), ("a-2", Some("a")), ("b-1", Some("b")), ("alone", None)] {
        site.add_lease(name, "Ready", "Ready", &[]);
        let mut fleet = site.view.edit();
        let lease = Arc::make_mut(fleet.leases.get_mut(&LeaseKey::new("osac", name)).unwrap());
        lease.meta.labels.extend(group.map(|group| (GROUP_LABEL.to_owned(), group.to_owned())));
    }
    for (name, members) in [("a-2", json!(["a-1", "a-2"])), ("alone", json!([]))] {
        assert_eq!(site.json(&format!("/api/lease?namespace=osac&name={name}")).await["terms"]["members"], members);
    }
}

#[tokio::test]
async fn clients_that_ask_nothing_make_way_for_one_that_does() {
    let site = Site::start().await;
    // While this task runs, the paused clock cannot reach the time limit that would end them anyway.
    tokio::time::pause();
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv_timeout(Duration::from_mins(2)));
    let began = tokio::time::Instant::now();
    let mut idle = Vec::new();
    for sent in [&b""[..], b"GET /healthz HT"].into_iter().cycle().take(connections::MAX_CONNECTIONS + 10) {
        let mut client = TcpStream::connect(site.address).await.unwrap();
        client.write_all(sent).await.unwrap();
        idle.push(client);
    }
    assert_eq!(site.get("/healthz", &[]).await.status(), 200);
    assert_eq!((idle[0].read(&mut [0]).await.unwrap(), began.elapsed()), (0, Duration::ZERO));

    tokio::time::advance(Duration::from_secs(6)).await;
    assert_eq!(idle[connections::MAX_CONNECTIONS].read(&mut [0]).await.unwrap(), 0);
}
