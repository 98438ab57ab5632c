//! `clear`: a person's word that a host is clean, or that the guard may open.

use std::process::ExitCode;

use anyhow::{Context, bail};

use super::{ConfigArg, output};
use crate::{
    config::Config,
    lease::{Guard, Holder, Lease},
    store::{self, LeaseStore, StoreError},
    text::sanitize,
};

/// The daemon may be counting a disruption at the same time.
const ATTEMPTS: usize = 10;

/// Mark a host whose lease is gone as clean, or reopen the guard
///
/// Clearing a host wipes nothing: the next lease gets whatever is on its disks.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased clear r4-u21
  hostleased clear --guard")]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// The host's id
    #[arg(group = "what")]
    host: Option<String>,
    /// Let held leases go on, with a fresh count of disruptions
    #[arg(long, group = "what")]
    guard: bool,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    output::print(match &args.host {
        Some(host) => {
            clear_host(&config, &*store, host).await.with_context(|| format!("cannot clear {}", sanitize(host)))?
        }
        None => clear_guard(&*store).await.context("cannot reopen the guard")?.into(),
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn clear_host(config: &Config, store: &dyn LeaseStore, host: &str) -> anyhow::Result<String> {
    let Some(record) = store.get_record(host).await? else {
        if config.hosts.get(host).is_none() {
            bail!("it has no record, and is not in the host list");
        }
        return Ok(format!("{} is already clean", sanitize(host)));
    };
    if !record.unreadable && record.holder.is_alive_as(read_holder(config, store, &record.holder).await?.as_ref()) {
        let key = sanitize(&record.holder.key().to_string());
        bail!(
            "the lease {key} still holds it; deleting that lease wipes the host, and `hostleased explain {key}` shows its state"
        );
    }
    store.delete_record(&record).await?;
    Ok(format!("{} is marked clean", sanitize(host)))
}

/// After a change of `kubernetes.kind`, the holder may be alive as the other kind.
async fn read_holder(config: &Config, store: &dyn LeaseStore, holder: &Holder) -> anyhow::Result<Option<Lease>> {
    if holder.kind == store.kind() {
        return Ok(store.get(&holder.key()).await?);
    }
    let mut config = config.clone();
    config.kubernetes.iter_mut().for_each(|settings| settings.kind = holder.kind);
    let lease = store::open(&config).await?.get(&holder.key()).await;
    lease.with_context(|| format!("cannot tell whether its holder, a {}, is gone", holder.kind))
}

async fn clear_guard(store: &dyn LeaseStore) -> anyhow::Result<&'static str> {
    for _ in 0..ATTEMPTS {
        let guard = store.get_guard().await?;
        match store.put_guard(&Guard { version: guard.version, ..Guard::default() }).await {
            Ok(_) if guard.tripped => return Ok("the guard is open again, with a fresh count"),
            Ok(_) => return Ok("the guard was open; its count starts afresh"),
            Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("it keeps changing; try again")
}
