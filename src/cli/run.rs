//! `run`: the daemon, with its signals and what it tells systemd.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::sleep,
};

use super::ConfigArg;
use crate::{
    actors::Daemon,
    lease::Phase,
    telemetry::{LogFormat, Metrics, Role, SharedFleetView, logs},
    web,
};

const STATUS_INTERVAL: Duration = Duration::from_secs(5);

/// Run the daemon
///
/// SIGHUP reloads the configuration. SIGTERM finishes the calls in flight and stops. RUST_LOG sets the log level.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased run
  hostleased run --config config.toml --log-format json")]
pub struct Args {
    /// How log lines are written
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: LogFormat,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // First of all, since each of these would otherwise kill the process.
    let hangups = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    logs::init(args.log_format, tracing::Level::INFO);

    let config = args.config.load()?;
    let (listen, view, metrics) = (config.listen, SharedFleetView::default(), Metrics::new());
    let listener = TcpListener::bind(listen).await.with_context(|| {
        format!("cannot listen on {listen}: is hostleased running already? Otherwise change the setting `listen`")
    })?;
    let listen = listener.local_addr()?;
    let daemon = Daemon::start(config.clone(), view.clone(), metrics.clone()).await?;
    let config_file = Some(args.config.path.clone()).filter(|file| *file != *super::DEFAULT_CONFIG);
    let installation = web::Installation { store: crate::store::open(&config).await?, config_file };
    drop(config);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %listen, "started");
    actix::spawn(web::serve(listener, view.clone(), metrics.clone(), installation));
    notify(&[NotifyState::Ready]);

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = reload_on(hangups, &args.config, &daemon, &metrics, &view) => {}
        () = report_to_systemd(&daemon, &view) => {}
    }
    tracing::info!("stopping");
    notify(&[NotifyState::Stopping]);
    daemon.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// Without systemd there is nobody to tell, which is no error.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!(%error, "cannot notify systemd");
    }
}

async fn reload_on(mut hangups: Signal, file: &ConfigArg, daemon: &Daemon, metrics: &Metrics, view: &SharedFleetView) {
    while hangups.recv().await.is_some() {
        notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
        let file = file.clone();
        // A large host list takes seconds to read.
        let reloaded = async { daemon.reload(spawn_blocking(move || file.load()).await??).await }.await;
        view.edit().reload_refused = reloaded.is_err();
        metrics.reloaded(reloaded.is_ok());
        match reloaded {
            Ok(unapplied) if unapplied.is_empty() => tracing::info!("reloaded the configuration"),
            Ok(unapplied) => {
                tracing::warn!("reloaded the configuration, but for what needs a restart: {}", unapplied.join(", "));
            }
            Err(error) => tracing::error!("the reload was refused, and the old configuration stays: {error:#}"),
        }
        notify(&[NotifyState::Ready]);
    }
}

async fn report_to_systemd(daemon: &Daemon, view: &SharedFleetView) {
    let watchdog = sd_notify::watchdog_enabled();
    loop {
        if daemon.answers().await {
            let line = status_line(view);
            notify(
                &[NotifyState::Status(&line)]
                    .into_iter()
                    .chain(watchdog.map(|_| NotifyState::Watchdog))
                    .collect::<Vec<_>>(),
            );
        } else {
            tracing::error!("the supervisor does not answer");
        }
        sleep(watchdog.map_or(STATUS_INTERVAL, |limit| (limit / 3).min(STATUS_INTERVAL))).await;
    }
}

fn status_line(view: &SharedFleetView) -> String {
    let fleet = view.read();
    let count = |phase: Phase| fleet.leases.values().filter(|lease| lease.status.phase == Some(phase)).count();
    match fleet.role {
        Role::Connecting => "Waiting for the store".into(),
        Role::Standby => "Standing by".into(),
        Role::Leader => format!(
            "Leading: {} of {} leases Ready, {} Failed{}{}",
            count(Phase::Ready),
            fleet.leases.len(),
            count(Phase::Failed),
            if fleet.policy.paused { "; paused" } else { "" },
            if fleet.guard_tripped { "; the guard is shut" } else { "" },
        ),
    }
}
