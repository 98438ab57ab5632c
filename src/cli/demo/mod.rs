//! `demo`: the real daemon, a simulated site, and a short story told on them.

mod cluster;
mod narrator;
mod site;
mod story;

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, bail};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::Level;

use self::{cluster::Scratch, site::Site, story::Story};
use crate::{
    actors::Daemon,
    config::Config,
    store::{self, LeaseStore},
    telemetry::{LogFormat, Metrics, SharedFleetView, logs},
    web,
};

/// Watch the daemon work on simulated servers and a simulated AAP
///
/// In half a minute, leases become Ready, a failed job is retried, a drift is corrected and a lease is wiped. With 16
/// hosts or more, it also shows a group, a quota, an expiry and hosts in every state. Then the
/// daemon keeps running, for you to try the dashboard and the other commands. It uses a temporary folder and free
/// loopback ports, and reads no configuration. RUST_LOG=info shows the daemon's log too.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased demo
  hostleased demo --hosts 1000 --once
  hostleased demo --kubeconfig ~/.kube/config")]
pub struct Args {
    /// How many servers to simulate
    #[arg(long, value_name = "N", default_value_t = 48, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    hosts: u16,
    /// Exit when the story is over
    #[arg(long)]
    once: bool,
    /// Keep the leases in this cluster, in a namespace that the demo creates and removes
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    logs::init(LogFormat::Text, Level::ERROR);
    let interrupted = interruption()?;
    let folder = tempfile::Builder::new().prefix("hostleased-").tempdir().context("cannot make a temporary folder")?;
    let site = Site::start(args.hosts.into()).await?;
    let scratch = match &args.kubeconfig {
        Some(kubeconfig) => Some(Scratch::create(kubeconfig).await?),
        None => None,
    };
    let outcome = host(&args, &site, folder.path(), scratch.as_ref(), interrupted).await;
    let removed = match scratch {
        Some(scratch) => scratch.remove().await,
        None => Ok(()),
    };
    outcome.and(removed).map(|()| ExitCode::SUCCESS)
}

/// Listens from now on, so that no signal ends the process before it has tidied up.
fn interruption() -> anyhow::Result<impl Future<Output = ()>> {
    let [interrupt, terminate, hangup] = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let (mut interrupt, mut terminate, mut hangup) = (signal(interrupt)?, signal(terminate)?, signal(hangup)?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// Runs the daemon for as long as the story lasts.
async fn host(
    args: &Args,
    site: &Site,
    folder: &Path,
    scratch: Option<&Scratch>,
    interrupted: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    let file = folder.join("config.toml");
    let config = site.configure(&file, listener.local_addr()?, scratch)?;
    let store = open_store(&config).await?;
    let (view, metrics) = (SharedFleetView::default(), Metrics::new());
    let installation = web::Installation { store: store.clone(), config_file: Some(file.clone()) };
    actix::spawn(web::serve(listener, view.clone(), metrics.clone(), installation));
    let daemon = Daemon::start(config.clone(), view.clone(), metrics).await?;

    let story = Story::new(site, &config, &file, &*store, view);
    let outcome = tokio::select! {
        outcome = story.tell(args.once) => outcome,
        () = interrupted => Ok(()),
    };
    daemon.stop().await;
    outcome
}

async fn open_store(config: &Config) -> anyhow::Result<Arc<dyn LeaseStore>> {
    let store = store::open(config).await?;
    let problems = store.problems().await;
    if !problems.is_empty() {
        bail!(problems.join("\n"));
    }
    Ok(store)
}
