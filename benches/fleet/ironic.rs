//! The race with OpenStack Ironic: powering on the same simulated hosts, until each side reports them all on.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    time::Duration,
};

use futures::{StreamExt, stream};
use hostleased::sim::bmc::{Bmc, Power};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api::host_name,
    chart::Bar,
    lab::{rack, until},
    report::{Figures, Table, spread},
    rollout::Rollout,
    site::Site,
    support::{cluster::free_address, process::Process, tools},
    usage,
};

const REQUESTS_AT_ONCE: usize = 8;

/// As released, Ironic spends most of its time on a password hash for each Redfish call. This cuts it to one round.
const ONE_ROUND: &str = "import hashlib
slow = hashlib.pbkdf2_hmac
hashlib.pbkdf2_hmac = lambda name, password, salt, *_, **__: slow(name, password, salt, 1)
";

struct Outcome {
    seconds: f64,
    cpu: f64,
    server_cpu: Option<f64>,
    peak: f64,
}

pub async fn race(binary: &Path, sizes: &[usize], bars: &mut Vec<Bar>) -> Table {
    let mut table = Table::default();
    for &hosts in sizes {
        let mut outcomes = vec![("hostleased", ours(binary, hosts).await)];
        outcomes.push(("Ironic, hash cut", Ironic::start(Some(ONE_ROUND)).await.power_on(hosts).await));
        if hosts == sizes[0] {
            outcomes.push(("Ironic as released", Ironic::start(None).await.power_on(hosts).await));
        }
        for (label, Outcome { seconds, cpu, server_cpu, peak }) in outcomes {
            let figures: Figures = vec![
                ("All on, s", format!("{seconds:.1}")),
                ("Its own CPU, s", format!("{cpu:.1}")),
                ("API server and etcd CPU, s", server_cpu.map_or("none".into(), |cpu| format!("{cpu:.1}"))),
                ("Its own peak memory, MiB", format!("{peak:.0}")),
            ];
            table.add(format!("{label}, {hosts} hosts"), figures);
            bars.push(Bar { panel: format!("{hosts} hosts powered on"), label, seconds });
        }
    }
    table
}

async fn ours(binary: &Path, hosts: usize) -> Outcome {
    let site = Site::start(hosts, 1, json!({})).await;
    let rollout = Rollout::start(&site, binary, hosts, "noop").await;
    let [.., seconds] = spread(rollout.ready(0..hosts).await);
    assert!(site.bmcs.iter().all(|bmc| bmc.power() == Power::On));
    // The CPU includes the Events, which are written last.
    rollout.daemon.drained().await;
    let (pid, server_cpu) = (rollout.daemon.pid(), Some(site.server_cpu_seconds() - rollout.server_cpu_before));
    Outcome { seconds, cpu: usage::cpu_seconds(pid), server_cpu, peak: usage::peak_mebibytes(pid) }
}

struct Ironic {
    process: Process,
    http: reqwest::Client,
    url: String,
    _folder: tempfile::TempDir,
}

impl Ironic {
    /// `patch` is Python to run first.
    async fn start(patch: Option<&str>) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
        let (state, port) = (folder.path().display(), address.port());
        let config = format!(
            "[DEFAULT]\nauth_strategy=noauth\nrpc_transport=none\nmy_ip=127.0.0.1\nstate_path={state}\n\
             enabled_hardware_types=redfish\nenabled_boot_interfaces=redfish-virtual-media\n\
             enabled_network_interfaces=noop\nenabled_vendor_interfaces=no-vendor\n\
             [api]\nhost_ip=127.0.0.1\nport={port}\n[database]\nconnection=sqlite:///{state}/ironic.db\n\
             [dhcp]\ndhcp_provider=none\n"
        );
        fs::write(folder.path().join("ironic.conf"), config).unwrap();
        fs::write(folder.path().join("sitecustomize.py"), patch.unwrap_or_default()).unwrap();
        let command = |program: &str| {
            let log = File::create(tools::repository("target/ironic.log")).unwrap();
            let mut command = Command::new(tools::repository("target/ironic/bin").join(program));
            command
                .args(["--config-file", "ironic.conf"])
                .current_dir(&folder)
                .env_clear()
                .env("PYTHONPATH", folder.path());
            command.stdout(log.try_clone().unwrap()).stderr(log);
            command
        };
        let created = command("ironic-dbsync").arg("create_schema").status();
        assert!(created.expect("scripts/benchmark installs Ironic").success(), "see target/ironic.log");
        let process = Process::spawn(&mut command("ironic"), None);
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let ironic = Self { process, http, url: format!("http://{address}/v1"), _folder: folder };
        until("Ironic to start", async || {
            sleep(Duration::from_millis(500)).await;
            ironic
                .try_call(Method::GET, "drivers", &Value::Null)
                .await
                .is_some_and(|list| list["drivers"][0].is_object())
        })
        .await;
        ironic
    }

    /// `None` while it is starting or busy.
    async fn try_call(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        // In this version of the API, a new node can be powered at once.
        let request =
            self.http.request(method, format!("{}/{path}", self.url)).header("X-OpenStack-Ironic-API-Version", "1.10");
        let reply = if body.is_null() { request } else { request.json(body) }.send().await.ok()?;
        let (status, text) = (reply.status(), reply.text().await.ok()?);
        assert!(!status.is_client_error() || status == StatusCode::CONFLICT, "{path}: {text}");
        status.is_success().then(|| serde_json::from_str(&text).unwrap_or_default())
    }

    async fn call(&self, method: Method, path: &str, body: Value) {
        until(path, async || {
            let done = self.try_call(method.clone(), path, &body).await.is_some();
            if !done {
                sleep(Duration::from_millis(500)).await;
            }
            done
        })
        .await;
    }

    async fn enrol(&self, index: usize, bmc: &Bmc) {
        let access = json!({
            "redfish_address": bmc.url(),
            "redfish_system_id": bmc.systems()[0],
            "redfish_username": bmc.options().username,
            "redfish_password": bmc.options().password,
            "redfish_verify_ca": false,
        });
        self.call(Method::POST, "nodes", json!({"name": host_name(index), "driver": "redfish", "driver_info": access}))
            .await;
    }

    /// The clock starts when every node is enrolled.
    async fn power_on(mut self, hosts: usize) -> Outcome {
        let (bmcs, pid) = (rack(hosts, 1).await, self.process.id());
        stream::iter(0..hosts).for_each_concurrent(REQUESTS_AT_ONCE, |index| self.enrol(index, &bmcs[index])).await;
        let (began, cpu_before) = (Instant::now(), usage::cpu_seconds(pid));
        let switch = async |index: usize| {
            self.call(Method::PUT, &format!("nodes/{}/states/power", host_name(index)), json!({"target": "power on"}))
                .await;
        };
        stream::iter(0..hosts).for_each_concurrent(REQUESTS_AT_ONCE, switch).await;
        // Asking Ironic costs it CPU, so we ask the BMCs first.
        until("every host to be on", async || bmcs.iter().all(|bmc| bmc.power() == Power::On)).await;
        until("Ironic to show every host on", async || {
            let list = self.try_call(Method::GET, "nodes?fields=power_state", &Value::Null).await.unwrap_or_default();
            let done = list["nodes"]
                .as_array()
                .is_some_and(|nodes| nodes.iter().all(|node| node["power_state"] == "power on"));
            if !done {
                sleep(Duration::from_millis(500)).await;
            }
            done
        })
        .await;
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), usage::cpu_seconds(pid) - cpu_before);
        let outcome = Outcome { seconds, cpu, server_cpu: None, peak: usage::peak_mebibytes(pid) };
        // SIGKILL would leave its worker processes behind.
        self.process.signal(crate::support::process::Signal::TERM);
        until("Ironic to stop", async || self.process.exit_status().is_some()).await;
        outcome
    }
}
