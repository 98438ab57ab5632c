//! What the demo does to the daemon. Every figure that it prints is read from the simulators.

mod hosts;
mod terms;

use std::{env, path::Path};

use console::style;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::{
    narrator::Narrator,
    site::{FULL_CAST, HOST_TYPE, MAX_ATTEMPTS, Role, Server, Site},
};
use crate::{
    cli::output::{self, counted, hanging, shell_word},
    config::Config,
    lease::{API_GROUP, API_VERSION, ConditionType, Lease, LeaseKey, Phase},
    sim::{aap::Failure, bmc::Power},
    store::LeaseStore,
    telemetry::{FleetView, SharedFleetView},
};

const WORKLOADS: [&str; 4] = ["web", "db", "cache", "ci"];
const MAX_CONCURRENT_WRITES: usize = 16;

/// A lease, and the server that it asks for.
#[derive(Clone)]
struct Tenant<'a> {
    key: LeaseKey,
    server: &'a Server,
}

pub struct Story<'a> {
    site: &'a Site,
    config: &'a Config,
    config_file: &'a Path,
    store: &'a dyn LeaseStore,
    narrator: Narrator,
    tenants: Vec<Tenant<'a>>,
    chapters_told: usize,
}

fn holds(lease: &Lease, condition: ConditionType) -> bool {
    lease.status.holds(condition, lease.meta.generation)
}

/// Whether the daemon has caught up with `applied`, and finds that the condition holds.
fn has_reached(fleet: &FleetView, applied: &Lease, condition: ConditionType) -> bool {
    let same = |lease: &Lease| lease.meta.uid == applied.meta.uid && lease.meta.generation >= applied.meta.generation;
    fleet.leases.get(&applied.key).is_some_and(|lease| same(lease) && holds(lease, condition))
}

impl<'a> Story<'a> {
    pub fn new(
        site: &'a Site,
        config: &'a Config,
        config_file: &'a Path,
        store: &'a dyn LeaseStore,
        view: SharedFleetView,
    ) -> Self {
        let namespace = store.namespaces().first().map_or("demo", String::as_str);
        let tenants = site.playing(Role::Named).enumerate().map(|(index, server)| {
            let name = format!("{}-{}", WORKLOADS[index % WORKLOADS.len()], index / WORKLOADS.len() + 1);
            Tenant { key: LeaseKey::new(namespace, &name), server }
        });
        Self {
            site,
            config,
            config_file,
            store,
            narrator: Narrator::new(view),
            tenants: tenants.collect(),
            chapters_told: 0,
        }
    }

    pub async fn tell(mut self, once: bool) -> anyhow::Result<()> {
        self.introduce()?;
        self.give_the_site_a_past().await?;
        self.provision().await?;
        // It runs out during the next chapters, so that its own has no time to wait.
        let expiring = self.has_full_cast().then(|| self.tenant(4));
        if let Some(tenant) = &expiring {
            self.set_deadline(&tenant.key, terms::SHORT_TERM).await?;
        }
        self.retry(self.tenant(1)).await?;
        self.correct_drift(self.tenant(2)).await?;
        self.wipe(self.tenant(3)).await?;
        if let Some(tenant) = expiring {
            self.expire(tenant).await?;
            self.share_out().await?;
            self.show_hosts().await?;
        }
        if once {
            return output::print("\nThat is the story. Without --once, the daemon stays up for you to try.");
        }
        self.hand_over(self.tenant(3)).await
    }

    fn has_full_cast(&self) -> bool {
        self.site.servers.len() >= FULL_CAST
    }

    async fn chapter(&mut self, title: &str, text: &str) -> anyhow::Result<()> {
        self.chapters_told += 1;
        let number = format!("{}/{}", self.chapters_told, if self.has_full_cast() { 7 } else { 4 });
        self.narrator.chapter(&number, title, text).await
    }

    /// In a tiny fleet, one tenant plays several parts.
    fn tenant(&self, part: usize) -> Tenant<'a> {
        self.tenants[part % self.tenants.len()].clone()
    }

    fn manifest(&self, name: &str, server: &Server, image: &str) -> Value {
        let parameters = json!({"imageURL": format!("https://images.example.com/{image}.iso")});
        json!({
            "apiVersion": format!("{API_GROUP}/{API_VERSION}"),
            "kind": self.store.kind(),
            "metadata": {"namespace": &*self.tenants[0].key.namespace, "name": name},
            "spec": {
                "hostType": HOST_TYPE,
                "hostClass": self.config.policy.host_class,
                "externalHostID": server.id,
                "templateID": image,
                "templateParameters": parameters.to_string(),
                "poweredOn": true,
            },
        })
    }

    async fn apply(&self, tenant: &Tenant<'_>, image: &str) -> anyhow::Result<Lease> {
        Ok(self.store.apply(&self.manifest(&tenant.key.name, tenant.server, image)).await?)
    }

    fn jobs_on(&self, server: &Server) -> usize {
        self.site.aap.jobs().iter().filter(|job| job.host.as_ref() == Some(&server.id)).count()
    }

    fn dashboard(&self) -> String {
        format!("Dashboard: {}", style(format!("http://{}/", self.config.listen)).cyan().underlined())
    }

    fn introduce(&self) -> anyhow::Result<()> {
        let store = match self.store.namespaces() {
            [] => "its embedded store".into(),
            names => format!("your cluster, in the namespace {}", names.join(", ")),
        };
        let text = format!(
            "This is the real daemon, talking HTTP to {} and a simulated Ansible Automation Platform (AAP). It keeps \
             its leases in {store}.",
            counted(self.site.servers.len(), "simulated Redfish server"),
        );
        output::print(format_args!(
            "{}\n{}\n\n{}",
            style("hostleased demo").bold(),
            hanging("", &text),
            self.dashboard()
        ))
    }

    async fn provision(&mut self) -> anyhow::Result<()> {
        let group = self.group()?;
        let (total, first) = (self.tenants.len() + group.len(), self.tenant(0).key);
        let text = format!(
            "Tenants lease {}. Each is checked, installed by a job in AAP and powered on, and only then is it Ready. \
             We follow {}.",
            counted(total, "server"),
            first.name
        );
        self.chapter("Leases become Ready", &text).await?;
        let manifests: Vec<_> =
            self.tenants.iter().map(|each| self.manifest(&each.key.name, each.server, "rhel9")).chain(group).collect();
        let applying =
            stream::iter(&manifests).map(|manifest| self.store.apply(manifest)).buffered(MAX_CONCURRENT_WRITES);
        let bar = output::progress("     Ready", total);
        let waiting = self.narrator.follow(&first, &bar, |fleet| {
            let ready = fleet.leases.values().filter(|lease| lease.status.phase == Some(Phase::Ready)).count();
            bar.set_position(ready as u64);
            ready >= total
        });
        tokio::try_join!(applying.err_into::<anyhow::Error>().try_for_each(async |_| Ok(())), waiting)?;
        drop(bar);
        let resets = self.site.servers.iter().map(|server| server.bmc.resets().len()).sum();
        let (jobs, resets) = (counted(self.site.aap.jobs().len(), "job"), counted(resets, "power command"));
        self.narrator.conclude(format_args!("{} Ready, after {jobs} and {resets}", counted(total, "lease")))
    }

    async fn retry(&mut self, tenant: Tenant<'_>) -> anyhow::Result<()> {
        let Tenant { key, server } = &tenant;
        let text =
            format!("{} asks for a newer image, and its first job fails. The lease says where and why.", key.name);
        self.chapter("A failed job is retried", &text).await?;
        let before = self.jobs_on(server);
        self.site.aap.fail_next(&server.id, 1, Failure::task("Mount the image", "The image server timed out."));
        let applied = self.apply(&tenant, "rhel10").await?;
        let done = |fleet: &FleetView| has_reached(fleet, &applied, ConditionType::Ready);
        self.narrator.follow(key, &ProgressBar::hidden(), done).await?;
        self.narrator.conclude(format_args!(
            "{} is Ready again, on attempt {}",
            key.name,
            self.jobs_on(server) - before
        ))
    }

    async fn correct_drift(&mut self, Tenant { key, server }: Tenant<'_>) -> anyhow::Result<()> {
        let text = format!("Someone presses the power button of {}, which {} wants on.", server.id, key.name);
        self.chapter("A drift is corrected", &text).await?;
        let (jobs, resets) = (self.jobs_on(server), server.bmc.resets().len());
        server.bmc.set_power(Power::Off);
        let ready = |fleet: &FleetView| fleet.leases.get(&key).is_some_and(|lease| holds(lease, ConditionType::Ready));
        let done = |fleet: &FleetView| server.bmc.power() == Power::On && ready(fleet);
        self.narrator.follow(&key, &ProgressBar::hidden(), done).await?;
        let jobs = counted(self.jobs_on(server) - jobs, "job");
        let resets = counted(server.bmc.resets().len() - resets, "power command");
        self.narrator.conclude(format_args!("{} is on again, after {jobs} and {resets}", server.id))
    }

    async fn wipe(&mut self, Tenant { key, server }: Tenant<'_>) -> anyhow::Result<()> {
        let text = format!("{} is deleted. It holds on to {} until a job has wiped the disks.", key.name, server.id);
        self.chapter("A lease is wiped", &text).await?;
        self.store.delete(&key).await?;
        self.narrator.follow(&key, &ProgressBar::hidden(), |fleet| !fleet.leases.contains_key(&key)).await?;
        let last = self.site.aap.jobs().pop().map(|job| job.template).unwrap_or_default();
        self.narrator.conclude(format_args!("{} is wiped by {last}, and free for its next tenant", server.id))
    }

    /// Leaves something to diagnose and mend, on the host that `former` has left.
    async fn hand_over(&mut self, former: Tenant<'_>) -> anyhow::Result<()> {
        let stuck = Tenant { key: LeaseKey::new(&former.key.namespace, "train-1"), server: former.server };
        let failure = Failure::task("Partition the disks", "No disk is larger than 2 TB.");
        self.site.aap.fail_next(&stuck.server.id, MAX_ATTEMPTS, failure);
        self.apply(&stuck, "rhelai").await?;

        let mut tries = Vec::from(["status", "hosts", "explain train-1", "request retry train-1"].map(String::from));
        if self.site.playing(Role::Free).next().is_some() {
            tries.push(format!("lease mine --type {HOST_TYPE} --template rhel9 --for 2d --wait"));
        }
        tries.push(format!("history --host {}", former.server.id));
        let program = shell_word(env::args_os().next().unwrap_or("hostleased".into()).as_ref());
        let config = shell_word(self.config_file);
        let commands =
            tries.iter().map(|command| format!("     {}\n", style(format!("{program} {command} -c {config}")).cyan()));
        let text = "A new lease, train-1, is about to use up its attempts and wait for a person. Look at the dashboard, \
                    or try these in another terminal. Ctrl-C ends the demo and removes all that it made.";
        self.narrator.chapter("", "Your turn", text).await?;
        output::print(format_args!("{}\n     {}\n", commands.collect::<String>(), self.dashboard()))?;
        self.narrator.follow_all().await
    }
}
