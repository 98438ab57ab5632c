//! `clear`: a person's word that a host is clean, or that the guard may open.

use std::process::ExitCode;

use anyhow::{Context, bail};
use serde_json::json;

use super::{
    ConfigArg, conflict, fleet,
    hosts::{names, outcome},
    output::{self, Format},
};
use crate::{
    activity::ActivityKind,
    config::Config,
    lease::{Guard, Holder, JobState, JobType, Lease},
    store::{self, LeaseStore},
    text::sanitize,
};

/// Mark a host whose lease is gone as clean, or reopen the guard
///
/// Clearing a host wipes nothing: the next lease gets whatever is on its disks. It also removes a host record that
/// cannot be read, and a lease that has run a job on that host then claims it again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased clear r4-u21
  hostleased clear --guard
  hostleased clear --guard -n tenant-a")]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// The host's id
    #[arg(group = "what")]
    host: Option<String>,
    /// Let held leases go on, with a fresh count of disruptions
    #[arg(long, group = "what")]
    guard: bool,
    /// With guard.scope = "namespace": reopen the guard for this namespace alone
    #[arg(short, long, requires = "guard", conflicts_with = "host")]
    namespace: Option<String>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let (changed, message) = match &args.host {
        Some(host) => {
            clear_host(&config, &*store, host).await.with_context(|| format!("cannot clear {}", sanitize(host)))?
        }
        None => {
            let reopen = async || clear_guard(&*store, args.namespace.as_deref()).await;
            let message = conflict::retry(reopen).await.context("cannot reopen the guard")?;
            let whose = |shard| format!(". This is the guard of the shard {shard}; each shard has its own");
            (true, message + &config.policy.shard.as_ref().map(whose).unwrap_or_default())
        }
    };
    match args.output {
        Format::Text => output::print(message)?,
        Format::Json => output::print_json(
            &json!({"host": args.host, "namespace": args.namespace, "changed": changed, "message": message}),
        )?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether a record was removed, and what to say.
async fn clear_host(config: &Config, store: &dyn LeaseStore, id: &str) -> anyhow::Result<(bool, String)> {
    let entry = config.hosts_by_any_id().remove(id);
    let ids: Vec<_> = entry.map_or_else(|| vec![id], |host| host.ids().collect());
    let (host, mut records) = (sanitize(ids[0]), Vec::new());
    for id in &ids {
        records.extend(store.get_record(id).await?);
    }
    for record in records.iter().filter(|record| !record.unreadable) {
        if record.holder.is_alive_as(read_holder(config, store, &record.holder).await?.as_ref()) {
            if record.holder.key().is_host_wipe() {
                bail!("it is being wiped; let that end, or call it off with `hostleased wipe {host} --cancel`");
            }
            let key = sanitize(&record.holder.key().to_string());
            bail!(
                "the lease {key} still holds it; deleting that lease wipes the host, and `hostleased explain {key}` shows its state"
            );
        }
    }
    let message = if records.iter().any(|record| record.unreadable) {
        format!("the unreadable record of {host} is removed. {}", without_a_record(config, store, &ids).await?)
    } else if !records.is_empty() {
        format!("{host} is marked clean")
    } else if entry.is_some() {
        format!("{host} is already clean")
    } else {
        let hint = names::suggestion(id, config.hosts.keys()).unwrap_or_default();
        bail!("it has no record, and is not in the host list{hint}");
    };
    for record in &records {
        if let Err(error) = store::history::settle(store, record).await {
            output::note(format_args!("warning: the time of its last lease is missing from the usage: {error}"));
        }
        store.delete_record(record).await?;
    }
    if !records.is_empty() {
        outcome::record(store, &[ids[0].to_owned()], ActivityKind::Cleared).await;
    }
    Ok((!records.is_empty(), message))
}

/// What becomes of a host when its record goes. The record cannot say who holds the host, so the leases must.
async fn without_a_record(config: &Config, store: &dyn LeaseStore, ids: &[&str]) -> anyhow::Result<String> {
    let mut holder = None;
    let index = fleet::index(config, store, store.list().await?);
    for lease in index.leases().filter(|lease| !lease.is_released()) {
        let (key, names_it) = (sanitize(&lease.key.to_string()), ids.contains(&&*lease.spec.host_id));
        match lease.status.latest_job() {
            None => {}
            Some(job) if (job.kind, job.state) == (JobType::Deprovision, JobState::Succeeded) => {}
            Some(_) if names_it => holder = Some(key),
            Some(_) if ids.contains(&&*index.binding(lease).host_id) => {
                bail!(
                    "it has the data of the lease {key}, which no longer names it; put that externalHostID back first"
                );
            }
            Some(_) => {}
        }
    }
    Ok(match holder {
        Some(key) => format!("The lease {key} claims the host again, and its deletion still wipes it."),
        None => {
            "No lease here has run a job on the host, so it now counts as clean. Nothing was wiped: the next lease \
                 gets whatever is on its disks."
                .into()
        }
    })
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

async fn clear_guard(store: &dyn LeaseStore, namespace: Option<&str>) -> anyhow::Result<String> {
    let guard = store.get_guard().await?;
    let (reopened, was_tripped) = match namespace {
        Some(name) => (reopened_for(&guard, name)?, guard.tripped_namespaces.contains(name)),
        None => (Guard { version: guard.version, ..Guard::default() }, guard.tripped),
    };
    let names =
        namespace.map_or_else(|| guard.tripped_namespaces.iter().map(String::as_str).collect(), |name| vec![name]);
    let scope = if names.is_empty() { String::new() } else { format!(" for {}", sanitize(&names.join(", "))) };
    store.put_guard(&reopened).await?;
    Ok(match was_tripped {
        true => format!("the guard is open again{scope}, with a fresh count"),
        false => format!("the guard was open{scope}; its count starts afresh"),
    })
}

fn reopened_for(guard: &Guard, namespace: &str) -> anyhow::Result<Guard> {
    if guard.tripped && guard.tripped_namespaces.is_empty() {
        bail!("it has tripped for the whole fleet; leave out --namespace to reopen it for all");
    }
    let mut guard = guard.clone();
    if !guard.tripped_namespaces.remove(namespace) && !guard.namespaces.values().any(|name| name == namespace) {
        let hint = names::suggestion(namespace, &guard.tripped_namespaces).unwrap_or_default();
        bail!("it has counted nothing for the namespace \"{}\"{hint}", sanitize(namespace));
    }
    guard.tripped = !guard.tripped_namespaces.is_empty();
    guard.recent.retain(|host, _| guard.namespaces.get(host).is_none_or(|name| name != namespace));
    guard.namespaces.retain(|_, name| name != namespace);
    Ok(guard)
}
