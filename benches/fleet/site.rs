//! A fresh cluster, a simulated rack and AAP, and the daemon's configuration for them.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::Path,
    process::Command,
    time::Duration,
};

use hostleased::sim::{
    aap::{self, Aap},
    bmc::{self, Bmc, Certificate, Rack},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api::{Api, host_name},
    support::{
        cluster::{Cluster, Namespaces, free_address},
        process::{Process, Signal},
        tools,
    },
    usage,
};

pub const JOB_TIME: Duration = Duration::from_secs(5);
pub const POWER_TIME: Duration = Duration::from_secs(2);
const BMC_LATENCY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_mins(30);

/// Returns the seconds waited.
pub async fn until(what: &str, mut done: impl AsyncFnMut() -> bool) -> f64 {
    let began = Instant::now();
    while !done().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(20)).await;
    }
    began.elapsed().as_secs_f64()
}

/// Switched off, and behind TLS. `speed` shortens every delay.
pub async fn rack(hosts: usize, speed: u32) -> Vec<Bmc> {
    let (rack, tls) = (Rack::start().await.unwrap(), Some(Certificate::factory().unwrap()));
    let options =
        bmc::Options { tls, latency: BMC_LATENCY / speed, power_delay: POWER_TIME / speed, ..Default::default() };
    (0..hosts).map(|index| rack.add(bmc::Options { serial: format!("SIM-{index}"), ..options.clone() })).collect()
}

pub struct Site {
    pub cluster: Cluster,
    pub namespaces: Namespaces,
    /// As the administrator, in the leases' namespace.
    pub api: Api,
    pub aap: Aap,
    pub bmcs: Vec<Bmc>,
    listen: SocketAddr,
    folder: tempfile::TempDir,
    config: Value,
}

impl Site {
    /// `settings` are added to the defaults.
    pub async fn start(hosts: usize, speed: u32, settings: Value) -> Self {
        let cluster = Cluster::start().await;
        cluster.install_crds().await;
        cluster.install(&["config/rbac.yaml", "config/admission.yaml"]).await;
        let namespaces = cluster.namespaces().await;
        let aap_options = aap::Options { job_duration: Some(JOB_TIME / speed), ..Default::default() };
        let (aap, bmcs) = (Aap::start(aap_options.clone()).await.unwrap(), rack(hosts, speed).await);
        let (listen, folder) = (free_address(), tempfile::tempdir().unwrap());

        let mut config = json!({
            "listen": listen,
            "state_dir": "state",
            "hosts_file": "hosts.csv",
            "kubernetes": {"kubeconfig": namespaces.kubeconfig, "namespaces": [namespaces.leases], "home_namespace": namespaces.home},
            "aap": {"url": aap.url(), "token_file": "token"},
            "bmc": {"username": bmcs[0].options().username, "password_file": "password"},
        });
        json_patch::merge(&mut config, &settings);
        let row = |(index, bmc): (usize, &Bmc)| {
            format!("{},{},{},{}\n", host_name(index), bmc.url(), bmc.options().serial, bmc.fingerprint().unwrap())
        };
        for (name, text) in [
            ("config.toml", toml::to_string(&config).unwrap()),
            (
                "hosts.csv",
                format!("id,address,serial,fingerprint\n{}", bmcs.iter().enumerate().map(row).collect::<String>()),
            ),
            ("token", aap_options.token),
            ("password", bmcs[0].options().password.clone()),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let api = Api::new(&cluster, &cluster.admin_token, &namespaces.leases);
        Self { cluster, namespaces, api, aap, bmcs, listen, folder, config }
    }

    /// Adds `settings`, for the next daemon.
    pub fn configure(&mut self, settings: &Value) {
        json_patch::merge(&mut self.config, settings);
        fs::write(self.folder.path().join("config.toml"), toml::to_string(&self.config).unwrap()).unwrap();
    }

    /// The path of the daemon's own objects.
    pub fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespaces.home)
    }

    pub fn command(&self, binary: &Path, name: &str) -> Command {
        let mut command = Command::new(binary);
        command.arg(name).arg("--config").arg(self.folder.path().join("config.toml"));
        command
    }

    /// Its log is target/benchmark.log.
    pub fn daemon(&self, binary: &Path) -> Daemon {
        let log = File::options().create(true).append(true).open(tools::repository("target/benchmark.log")).unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Daemon { process: Process::spawn(self.command(binary, "run").stderr(log), None), listen: self.listen, http }
    }

    /// Of kube-apiserver and etcd together.
    pub fn server_cpu_seconds(&self) -> f64 {
        self.cluster.pids().map(usage::cpu_seconds).iter().sum()
    }

    pub fn count(&self, of: impl Fn(&Bmc) -> usize) -> usize {
        self.bmcs.iter().map(of).sum()
    }
}

pub struct Daemon {
    process: Process,
    listen: SocketAddr,
    http: reqwest::Client,
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    async fn metrics(&self) -> reqwest::Result<String> {
        self.http.get(format!("http://{}/metrics", self.listen)).send().await?.text().await
    }

    /// Zero until the daemon shows that series.
    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.metrics().await.unwrap_or_default();
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or_default()
    }

    /// Waits until it has written every Event and has nothing else queued.
    pub async fn drained(&self) {
        until("the daemon's queues to empty", async || {
            // The gauges are set every five seconds.
            sleep(Duration::from_secs(5)).await;
            let page = self.metrics().await.unwrap();
            page.lines().filter(|line| line.starts_with("hostleased_queue_depth{")).all(|line| line.ends_with(" 0"))
        })
        .await;
    }

    pub async fn stop(mut self) {
        self.process.signal(Signal::TERM);
        until("the daemon to stop", async || {
            self.process.exit_status().inspect(|status| assert!(status.success())).is_some()
        })
        .await;
    }
}
