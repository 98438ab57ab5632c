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
        bmc::{self, Bmc, Certificate, Hardware, Part},
    },
};

pub const HOST_TYPE: &str = "fc830";
pub const GPU_TYPE: &str = "gpu";
/// The hosts of [`GPU_TYPE`] that a namespace may hold: one fewer than there are.
pub const GPU_QUOTA: usize = 2;
pub const MAX_ATTEMPTS: usize = 2;
/// A listener, and both ends of a connection and of an event stream.
const FILES_PER_HOST: usize = 5;
const OTHER_FILES: usize = 200;
/// Small racks while the dashboard has room for names, and full ones above that.
const MAX_HOSTS_IN_SMALL_RACKS: usize = 200;

/// What a server is there to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A lease names it.
    Named,
    Free,
    Maintenance,
    Cordoned,
    Faulty,
    Dirty,
    Gpu,
}

/// The first servers that no lease names. The rest of them are free.
const SPARES: [Role; 8] =
    [Role::Free, Role::Gpu, Role::Maintenance, Role::Gpu, Role::Faulty, Role::Dirty, Role::Gpu, Role::Cordoned];
/// A smaller site has too few servers to spare, and gets the short story.
pub const FULL_CAST: usize = 2 * SPARES.len();

/// No lease names every sixth server, or more of them if the story needs that.
fn role(index: usize, hosts: usize) -> Role {
    let stride = if hosts < FULL_CAST { 6 } else { 6.min(hosts / SPARES.len()) };
    match SPARES.get(index / stride).filter(|_| hosts >= FULL_CAST) {
        _ if index % stride != stride - 1 => Role::Named,
        Some(role) => *role,
        None => Role::Free,
    }
}

pub struct Server {
    pub id: String,
    pub role: Role,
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
        let aap = Aap::start(aap::Options {
            job_duration: Some(Duration::from_millis(1500)),
            receipts: true,
            login: Some("cloud-user".into()),
            ..Default::default()
        })
        .await?;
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
            let role = role(index, hosts);
            bmc.set_hardware(match role {
                Role::Gpu => Hardware::default().with_processors(2, 64).with_dimms(16, 64).with_gpus(8),
                _ => Hardware::default(),
            });
            if role == Role::Faulty {
                bmc.fail(Part::Disk(1));
            }
            servers.push(Server { id, role, rack, bmc });
        }
        Ok(Self { aap, servers, authority })
    }

    pub fn playing(&self, role: Role) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(move |server| server.role == role)
    }

    /// Writes the configuration to `file`, with what it names beside it, for the other commands to use too.
    pub fn configure(&self, file: &Path, listen: SocketAddr, scratch: Option<&Scratch>) -> anyhow::Result<Config> {
        let (aap, bmc) = (aap::Options::default(), bmc::Options::default());
        // Waits of minutes are cut to seconds. A large fleet is polled less often, to spare a small machine.
        let drift_interval = format!("{}s", 3.max(self.servers.len() / 30));
        let mut settings = json!({
            "host_class": "demo",
            "listen": listen,
            "allocate": true,
            "expiry": {"warn": "1h", "delete_after": "3d"},
            "quota": [{"namespace": "*", "type": GPU_TYPE, "hosts": GPU_QUOTA}],
            "state_dir": "state",
            "hosts_file": "hosts.csv",
            "aap": {
                "url": self.aap.url(),
                "token_file": "aap-token",
                "poll_interval": "250ms",
                "retry_delay": "2s",
                "max_attempts": MAX_ATTEMPTS,
            },
            "bmc": {"username": bmc.username, "password_file": "bmc-password", "ca_file": "bmc-ca.pem"},
            "power": {"drift_interval": drift_interval},
        });
        // Reading every part of a large fleet would take longer than the story.
        if self.servers.len() <= MAX_HOSTS_IN_SMALL_RACKS {
            settings["inventory"] = json!({"interval": "10s"});
        }
        if let Some(Scratch { kubeconfig, namespace, .. }) = scratch {
            // A class of its own, which no real daemon on that cluster acts on.
            settings["host_class"] = json!(namespace);
            settings["kubernetes"] = json!({"kubeconfig": kubeconfig.to_string_lossy(), "namespaces": [namespace], "home_namespace": namespace});
        }
        let rows = self.servers.iter().map(|Server { id, role, rack, bmc }| {
            let host_type = if *role == Role::Gpu { GPU_TYPE } else { HOST_TYPE };
            format!("{id},{},{host_type},{},{rack}\n", bmc.url(), bmc.options().serial)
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
