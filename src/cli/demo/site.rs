//! The simulated servers and AAP, and a configuration that names them.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use actix::Arbiter;
use anyhow::{Context, ensure};
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use tokio::sync::oneshot;

use super::Scratch;
use crate::{
    config::{self, Config},
    sim::{
        aap::{self, Aap, Reply},
        bmc::{self, Bmc, Certificate},
    },
};

pub const HOST_TYPE: &str = "fc830";
pub const MAX_ATTEMPTS: usize = 2;
/// A listener, and both ends of a connection and of an event stream.
const FILES_PER_HOST: usize = 5;
const OTHER_FILES: usize = 200;
/// Small racks while the dashboard has room for names, and full ones above that.
const MAX_HOSTS_IN_SMALL_RACKS: usize = 200;

pub struct Server {
    pub id: String,
    rack: String,
    pub bmc: Bmc,
}

pub struct Site {
    pub aap: Aap,
    pub servers: Vec<Server>,
    authority: String,
}

impl Site {
    /// The simulators get a thread of their own, as real servers would take no time from the daemon.
    pub async fn start(hosts: usize) -> anyhow::Result<Self> {
        let needed = hosts * FILES_PER_HOST + OTHER_FILES;
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        ensure!(
            needed as u64 <= limit,
            "{hosts} hosts take {needed} open files, and the limit is {limit}: lower --hosts, or raise `ulimit -Hn`"
        );
        let (started, site) = oneshot::channel();
        Arbiter::new().spawn(async move { drop(started.send(Self::listen(hosts).await)) });
        site.await?.context("cannot start the simulators")
    }

    async fn listen(hosts: usize) -> anyhow::Result<Self> {
        let aap = Aap::start(aap::Options { job_duration: Some(Duration::from_secs(2)), ..Default::default() }).await?;
        let page = "In a real AAP, this link opens the job's output. The demo simulates only AAP's API.";
        aap.intercept(move |_, path| (path == "/").then(|| Reply::new(200, page)));

        let (certificate, authority) = Certificate::issued()?;
        let options = bmc::Options {
            tls: Some(certificate),
            latency: Duration::from_millis(20),
            power_delay: Duration::from_secs(1),
            ..Default::default()
        };
        let rack_size = if hosts <= MAX_HOSTS_IN_SMALL_RACKS { 8 } else { 40 };
        let mut servers = Vec::new();
        for index in 0..hosts {
            let rack = format!("r{}", index / rack_size + 1);
            let id = format!("{rack}-u{:02}", index % rack_size + 1);
            let bmc = Bmc::start(bmc::Options { serial: format!("SIM{index:05}"), ..options.clone() }).await?;
            servers.push(Server { id, rack, bmc });
        }
        Ok(Self { aap, servers, authority })
    }

    /// Writes the configuration to `file`, with what it names beside it, for the other commands to use too.
    pub fn configure(&self, file: &Path, listen: SocketAddr, scratch: Option<&Scratch>) -> anyhow::Result<Config> {
        let (aap, bmc) = (aap::Options::default(), bmc::Options::default());
        // Waits of minutes are cut to seconds. A large fleet is polled less often, to spare a small machine.
        let drift_interval = format!("{}s", 3.max(self.servers.len() / 30));
        let mut settings = json!({
            "host_class": "demo",
            "listen": listen,
            "state_dir": "state",
            "hosts_file": "hosts.csv",
            "aap": {
                "url": self.aap.url(),
                "token_file": "aap-token",
                "poll_interval": "250ms",
                "retry_delay": "3s",
                "max_attempts": MAX_ATTEMPTS,
            },
            "bmc": {"username": bmc.username, "password_file": "bmc-password", "ca_file": "bmc-ca.pem"},
            "power": {"drift_interval": drift_interval},
        });
        if let Some(Scratch { kubeconfig, namespace, .. }) = scratch {
            // A class of its own, which no real daemon on that cluster acts on.
            settings["host_class"] = json!(namespace);
            settings["kubernetes"] = json!({"kubeconfig": kubeconfig.to_string_lossy(), "namespaces": [namespace], "home_namespace": namespace});
        }
        let rows = self.servers.iter().map(|Server { id, rack, bmc }| {
            format!("{id},{},{HOST_TYPE},{},{rack}\n", bmc.url(), bmc.options().serial)
        });
        for (path, text) in [
            (file.to_owned(), toml::to_string(&settings)?),
            (file.with_file_name("hosts.csv"), format!("id,address,type,serial,rack\n{}", rows.collect::<String>())),
            (file.with_file_name("aap-token"), aap.token),
            (file.with_file_name("bmc-password"), bmc.password),
            (file.with_file_name("bmc-ca.pem"), self.authority.clone()),
        ] {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(config::load_without_environment(file)?)
    }
}
