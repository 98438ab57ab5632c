//! A simulated rack and AAP, and daemons that are configured for them.

use std::{
    fs::{self, File},
    net::SocketAddr,
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use hostleased::sim::{
    aap::{self, Aap},
    bmc::{self, Bmc, Certificate, Rack},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api::{self, HOST_TYPE, host_name},
    support::{
        cluster::free_address,
        process::{Process, Signal},
        tools,
    },
};

pub const JOB_TIME: Duration = Duration::from_secs(5);
pub const POWER_TIME: Duration = Duration::from_secs(2);
/// The default of `power.drift_interval`.
pub const POLL_TIME: Duration = Duration::from_secs(30);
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
    rack_with(Certificate::factory().unwrap().with_tickets().unwrap(), hosts, speed).await
}

pub async fn rack_with(certificate: Certificate, hosts: usize, speed: u32) -> Vec<Bmc> {
    let (rack, tls) = (Rack::start().await.unwrap(), Some(certificate));
    let options =
        bmc::Options { tls, latency: BMC_LATENCY / speed, power_delay: POWER_TIME / speed, ..Default::default() };
    (0..hosts).map(|index| rack.add(bmc::Options { serial: format!("SIM-{index}"), ..options.clone() })).collect()
}

pub struct Lab {
    pub aap: Aap,
    pub bmcs: Vec<Bmc>,
    folder: tempfile::TempDir,
    config: Value,
}

impl Lab {
    /// `settings` are added to the defaults. Without `kubernetes` among them, the store is the embedded one.
    pub async fn start(bmcs: Vec<Bmc>, speed: u32, settings: &Value) -> Self {
        let aap_options = aap::Options { job_duration: Some(JOB_TIME / speed), ..Default::default() };
        let aap = Aap::start(aap_options.clone()).await.unwrap();
        let mut config = json!({
            "state_dir": "state",
            "hosts_file": "hosts.csv",
            "aap": {"url": aap.url(), "token_file": "token"},
            "bmc": {"username": bmcs[0].options().username, "password_file": "password"},
        });
        json_patch::merge(&mut config, settings);
        let lab = Self { aap, bmcs, folder: tempfile::tempdir().unwrap(), config };
        lab.write("config.toml", &toml::to_string(&lab.config).unwrap());
        lab.write("token", &aap_options.token);
        lab.write("password", &lab.bmcs[0].options().password);
        lab.list_hosts("hosts.csv", 0..lab.bmcs.len());
        lab
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    pub fn list_hosts(&self, file: &str, indices: Range<usize>) {
        let row = |index: usize| {
            let (id, bmc) = (host_name(index), &self.bmcs[index]);
            format!("{id},{HOST_TYPE},{},{},{}\n", bmc.url(), bmc.options().serial, bmc.fingerprint().unwrap())
        };
        self.write(file, &format!("id,type,address,serial,fingerprint\n{}", indices.map(row).collect::<String>()));
    }

    pub fn command(&self, binary: &Path, name: &str) -> Command {
        let mut command = Command::new(binary);
        command.arg(name).arg("--config").arg(self.folder.path().join("config.toml"));
        command
    }

    /// A lease for each host, through the command line.
    pub async fn apply_leases(&self, binary: &Path) {
        let leases = (0..self.bmcs.len()).map(|index| format!("---\n{}\n", api::lease(&host_name(index), "linux")));
        let mut command = self.command(binary, "apply");
        command.arg("-f").arg(self.write("leases.yaml", &leases.collect::<String>())).stdout(Stdio::null());
        assert!(tokio::process::Command::from(command).status().await.unwrap().success());
    }

    pub fn daemon(&self, binary: &Path) -> Daemon {
        self.daemon_with(binary, &json!({}))
    }

    /// With `settings` added for this daemon alone. Its log is target/benchmark.log.
    pub fn daemon_with(&self, binary: &Path, settings: &Value) -> Daemon {
        let (listen, mut config) = (free_address(), self.config.clone());
        json_patch::merge(&mut config, settings);
        config["listen"] = json!(listen);
        let file = self.write(&format!("{}.toml", listen.port()), &toml::to_string(&config).unwrap());
        let log = File::options().create(true).append(true).open(tools::repository("target/benchmark.log")).unwrap();
        let process = Process::spawn(Command::new(binary).args(["run", "--config"]).arg(file).stderr(log), None);
        Daemon { process, listen, http: reqwest::Client::builder().no_proxy().build().unwrap() }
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

    pub async fn all_ready(&self, leases: usize) {
        until("every lease to be Ready", async || {
            sleep(Duration::from_secs(2)).await;
            self.metric(r#"hostleased_leases{phase="Ready"}"#).await == leases as f64
        })
        .await;
    }

    /// Waits until it has written every Event and has no other write queued.
    pub async fn drained(&self) {
        until("the daemon's queues to empty", async || {
            // The gauges are set every five seconds.
            sleep(Duration::from_secs(5)).await;
            let page = self.metrics().await.unwrap();
            let is_of_writes = |line: &&str| line.starts_with("hostleased_queue_depth{") && !line.contains("jobs");
            page.lines().filter(is_of_writes).all(|line| line.ends_with(" 0"))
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
