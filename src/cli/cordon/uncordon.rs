//! `uncordon`: returns hosts to service, with the parts that they have now.

use std::{process::ExitCode, sync::Arc};

use anyhow::{Context, bail};

use super::{Targets, cordons_of, described, warn_if_no_daemon};
use crate::{
    activity::ActivityKind,
    cli::{
        ConfigArg, conflict, fleet,
        hosts::outcome::{self, Outcome},
        output::{self, Format},
    },
    config::{Config, Host},
    host::{Cordon, HostState, HostStatus},
    store::{self, LeaseStore, StoreError},
};

/// End a cordon or maintenance, and accept the hosts' present hardware
///
/// A missing part or a new serial no longer makes the host Faulty. For a leased host that was not in maintenance, only the
/// changes that `hosts` shows are accepted. If a lease has the host, the daemon may switch it on at once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased uncordon r4-u21
  hostleased uncordon -l rack=r9")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let retired = take_retired(&config, &*store, &mut args.targets.hosts).await?;
    let mut hosts = args.targets.find(&config)?;
    let index = fleet::index(&config, &*store, store.list().await?);
    let listed = config.hosts_by_any_id();
    for host in &mut hosts {
        // The index also knows of renames that the host list does not declare. Another entry keeps its own cordon.
        let stored_as = index.host(&host.id).and_then(|summary| Some(summary.cordon?.host.clone()));
        if let Some(id) = stored_as.filter(|id| !listed.contains_key(id.as_str())) {
            Arc::make_mut(host).previous_ids.push(id);
        }
    }
    hosts.extend(retired);
    let restore = async |host: &Arc<Host>| {
        let is_leased = index.host(&host.id).is_some_and(|summary| summary.lease.is_some());
        restore(&*store, host, is_leased).await.context("cannot uncordon it")
    };
    let mut outcomes = outcome::for_each("Uncordoning", &hosts, |host| &host.id, restore).await;
    let changed: Vec<_> = outcomes.iter().filter(|it| it.changed).map(|it| it.id.clone()).collect();
    outcome::record(&*store, &changed, ActivityKind::Uncordoned).await;
    warn_if_no_daemon(&config, &*store).await;

    match store.list().await.map(|snapshot| fleet::index(&config, &*store, snapshot)) {
        Ok(index) => {
            for outcome in outcomes.iter_mut().filter(|outcome| outcome.ok) {
                match index.host(&outcome.id) {
                    Some(host) if host.state == HostState::Free => outcome.message += "; it is Free",
                    Some(host) if host.state == HostState::Leased => {
                        outcome.message += &format!("; it is Leased: {}", host.why);
                    }
                    Some(host) => outcome.message += &format!("; it is not Free but {}: {}", host.state, host.why),
                    None => outcome.message += "; it is not in the host list",
                }
            }
        }
        Err(error) => output::note(format_args!("warning: cannot tell whether the hosts are now Free: {error}")),
    }
    outcome::print(args.output, &outcomes)
}

/// Takes from `ids` those that have left the host list and still have a cordon, which nothing else could remove.
async fn take_retired(
    config: &Config,
    store: &dyn LeaseStore,
    ids: &mut Vec<String>,
) -> anyhow::Result<Vec<Arc<Host>>> {
    let (listed, mut retired) = (config.hosts_by_any_id(), Vec::<Arc<Host>>::new());
    for id in ids.iter().filter(|id| !listed.contains_key(id.trim())) {
        if !retired.iter().any(|host| host.id == *id) && store.load::<Cordon>(id).await?.is_some() {
            retired.push(Arc::new(Host { id: id.clone(), ..Host::default() }));
        }
    }
    ids.retain(|id| !retired.iter().any(|host| host.id == *id));
    Ok(retired)
}

async fn restore(store: &dyn LeaseStore, host: &Host, is_leased: bool) -> anyhow::Result<Outcome> {
    let cordons = cordons_of(store, host).await?;
    let was_opened = cordons.iter().any(|cordon| cordon.maintenance);
    let mut accepted = Vec::new();
    for id in host.ids() {
        accepted.extend(conflict::retry(async || accept_hardware(store, id, is_leased, was_opened).await).await?);
    }
    let changed = !cordons.is_empty() || !accepted.is_empty();
    for cordon in &cordons {
        match store.remove(cordon).await {
            // Trying again would end a cordon that this person has never seen.
            Err(StoreError::Conflict) => {
                bail!("someone has just cordoned it again; see `hostleased hosts {}`", host.id)
            }
            removed => removed?,
        }
    }
    let mut message = match cordons.iter().max_by_key(|cordon| cordon.withdrawal()) {
        Some(cordon) if cordon.maintenance => format!("out of maintenance (the reason was {})", described(cordon)),
        Some(cordon) => format!("uncordoned (the reason was {})", described(cordon)),
        None => "had no cordon".into(),
    };
    accepted.iter().for_each(|clause| message += &format!("; {clause}"));
    Ok(Outcome { changed, ..Outcome::unchanged(message) })
}

/// Returns a clause for each thing that is accepted.
async fn accept_hardware(
    store: &dyn LeaseStore,
    id: &str,
    is_leased: bool,
    was_opened: bool,
) -> anyhow::Result<Vec<String>> {
    let Some(stored) = store.load::<HostStatus>(id).await? else { return Ok(Vec::new()) };
    let mut status = stored.clone();
    // What a tenant has taken may come to light only when the host is compared after the lease.
    if (is_leased || stored.awaits_comparison) && !was_opened {
        status.accept_seen_changes();
    } else {
        status.accept_hardware();
    }
    if status == stored {
        return Ok(Vec::new());
    }
    store.save(&status).await?;
    let missing = Vec::from_iter(stored.missing.iter().map(ToString::to_string));
    let clauses = [
        (!missing.is_empty()).then(|| format!("accepted without {}", missing.join(", "))),
        stored.other_machine.and_then(|shown| shown.serial).map(|serial| format!("accepted the new serial {serial}")),
        status.accepted.then(|| "the parts that its next reading shows are accepted".into()),
    ];
    Ok(clauses.into_iter().flatten().collect())
}
