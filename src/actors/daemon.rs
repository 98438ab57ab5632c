//! The engine wired to the real store, BMCs and AAP, with settings and secrets that can change under it.

use std::{cell::RefCell, collections::HashSet, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    engine::Engine,
    services::{Services, Settings},
    tasks::spawn,
};
use crate::{
    aap::{self, Aap},
    bmc,
    config::{Config, Host},
    store::{self, LeaseStore, StateDir},
    telemetry::{Metrics, SharedFleetView},
};

const SECRETS_POLL: Duration = Duration::from_secs(2);

/// It must be started, and stay, inside an actix `System`.
pub struct Daemon {
    engine: Engine,
    services: Rc<Services>,
    config: Rc<RefCell<Config>>,
    _secrets: AbortOnDropHandle<()>,
    _state_dir: StateDir,
}

impl Daemon {
    /// Returns at once, even if the API server is down. `view` shows when it leads.
    pub async fn start(config: Config, view: SharedFleetView, metrics: Metrics) -> anyhow::Result<Self> {
        let state_dir = StateDir::lock(&config)?;
        let bmcs = bmc::connect(&config);
        bmcs.reconfigure(&config.hosts, config.policy.retry).await;
        let settings = Settings { policy: config.policy.clone(), hosts: config.hosts.clone(), rechecks: 0 };
        let services = Rc::new(Services {
            store: store::open_with(&config, store::IfAbsent::Create).await?,
            bmcs,
            aap: RefCell::new(aap_client(&config)?),
            clock: jiff::Timestamp::now,
            settings: watch::Sender::new(settings),
            metrics,
            view,
        });
        publish(&services, &config);
        let config = Rc::new(RefCell::new(config));
        Ok(Self {
            engine: Engine::start(services.clone(), state_dir.identity().to_owned()),
            _secrets: spawn(follow_secrets(services.clone(), config.clone())),
            services,
            config,
            _state_dir: state_dir,
        })
    }

    /// Swaps settings and hosts in one step, or not at all. Returns the changed settings that need a restart.
    pub async fn reload(&self, new: Config) -> anyhow::Result<Vec<&'static str>> {
        let running = self.config.borrow().clone();
        let unapplied = running.needs_restart(&new);
        let new = new.keeping_fixed_settings_of(&running);
        check_leased_hosts_remain(&*self.services.store, &running, &new).await?;
        // A new client has no remembered answers, so every template is checked again.
        self.services.aap.replace(aap_client(&new)?);
        let (hosts, retry) = (new.hosts.clone(), new.policy.retry);
        publish(&self.services, &new);
        self.config.replace(new);
        self.services.bmcs.reconfigure(&hosts, retry).await;
        Ok(unapplied)
    }

    /// Whether it is alive enough to feed a watchdog.
    pub async fn answers(&self) -> bool {
        self.engine.answers().await
    }

    /// Finishes the calls in flight, logs out of the BMCs and gives up the lead.
    pub async fn stop(self) {
        self.services.view.edit().is_stopping = true;
        self.engine.stop().await;
    }
}

/// A list that is empty, or has lost every one of several leased hosts, is more likely a failed export than a wish.
/// It asks the store, since a standby knows no leases.
async fn check_leased_hosts_remain(store: &dyn LeaseStore, running: &Config, new: &Config) -> anyhow::Result<()> {
    let addresses: HashSet<_> = new.hosts.values().map(|host| &host.address).collect();
    let ids: HashSet<_> = new.hosts.values().flat_map(|host| host.previous_ids.iter().chain([&host.id])).collect();
    let remains = |host: &Arc<Host>| ids.contains(&host.id) || addresses.contains(&host.address);
    if running.hosts.values().all(remains) {
        return Ok(());
    }
    let mut leased: Vec<_> = running.hosts.values().collect();
    // While the store cannot be read, any host may be leased.
    if let Ok(snapshot) = store.list().await {
        let ours = snapshot.leases.iter().filter(|lease| lease.spec.host_class == running.policy.host_class);
        let named: HashSet<_> = ours.map(|lease| &lease.spec.host_id).collect();
        leased.retain(|host| named.contains(&host.id) || host.previous_ids.iter().any(|id| named.contains(id)));
    }
    match leased[..] {
        [first, ..] if (new.hosts.is_empty() || leased.len() > 1) && !leased.iter().copied().any(remains) => bail!(
            "the host list has lost every leased host ({}, such as {}); if that is meant, restart the daemon",
            leased.len(),
            first.id
        ),
        _ => Ok(()),
    }
}

fn aap_client(config: &Config) -> anyhow::Result<Option<Arc<dyn Aap>>> {
    let client = config.aap.as_ref().map(aap::Client::new).transpose();
    let client = client.map_err(|fault| anyhow::anyhow!("{fault}")).context("cannot set up the AAP client")?;
    Ok(client.map(|client| Arc::new(client) as Arc<dyn Aap>))
}

fn publish(services: &Services, config: &Config) {
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    services.settings.send_modify(|settings| {
        (settings.policy, settings.hosts) = (config.policy.clone(), config.hosts.clone());
        settings.rechecks += 1;
    });
    let mut fleet = services.view.edit();
    (fleet.policy, fleet.hosts) = (config.policy.clone(), config.hosts.clone());
}

async fn follow_secrets(services: Rc<Services>, config: Rc<RefCell<Config>>) {
    loop {
        sleep(SECRETS_POLL).await;
        let config = config.borrow().clone();
        if spawn_blocking(move || config.refresh_secrets()).await.unwrap_or(false) {
            tracing::info!("a secret has changed; checking again whatever failed");
            services.settings.send_modify(|settings| settings.rechecks += 1);
        }
    }
}
