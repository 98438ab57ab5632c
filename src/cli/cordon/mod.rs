//! `cordon`: withdraws hosts, or takes them into maintenance.

mod uncordon;
mod under_way;

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use kube::core::Selector;

use super::{
    ConfigArg, conflict, fleet,
    hosts::{
        names,
        outcome::{self, Outcome},
    },
    is_daemon_running,
    output::{self, Format},
};
use crate::{
    activity::ActivityKind,
    config::{Config, Host, selector},
    host::Cordon,
    store::{self, LeaseStore},
    text::sanitize,
};

pub use self::uncordon::{Args as UncordonArgs, run as uncordon};

const MAX_REASON_BYTES: usize = 1000;

/// Withdraw hosts, so that no new lease gets them
///
/// The lease that has a host keeps it. With --maintenance, nothing is launched or reset for that lease either. It then
/// warns of any job or reset that had begun before, since those go on.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased cordon r4-u21 --reason 'INC-42: retiring'
  hostleased cordon r4-u21 --reason 'Replacing a DIMM' --maintenance
  hostleased cordon -l rack=r9 --reason 'Moving the rack'")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Why, for other operators. No tenant sees it
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// Someone will have their hands on the host: stop every launch and reset
    #[arg(long)]
    maintenance: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

// For `#[command(flatten)]`.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Targets {
    /// The hosts' ids
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// Every host with these labels
    #[arg(short = 'l', long, value_parser = selector::parse_for_hosts)]
    selector: Option<Selector>,
}

impl Targets {
    fn find(&self, config: &Config) -> anyhow::Result<Vec<Arc<Host>>> {
        let found = match &self.selector {
            Some(selector) => names::matching(config, selector),
            None => names::find_all(config, &self.hosts),
        };
        found.context("nothing was changed")
    }
}

fn reason(text: &str) -> Result<String, String> {
    match sanitize(text) {
        note if note.is_empty() => Err("say why, such as \"INC-42: replacing a DIMM\"".into()),
        note if note.len() > MAX_REASON_BYTES => {
            Err(format!("it is longer than the limit of {MAX_REASON_BYTES} bytes"))
        }
        note => Ok(note),
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let hosts = args.targets.find(&config)?;
    let store = store::open(&config).await?;
    let (by, at) = (Some(store::user()), Some(Timestamp::now()));
    let wanted = Cordon { maintenance: args.maintenance, note: args.reason, by, at, ..Cordon::default() };
    // A store that cannot be listed may still take a cordon.
    let index = store.list().await.ok().map(|snapshot| fleet::index(&config, &*store, snapshot));
    let withdraw = async |host: &Arc<Host>| {
        let serial = index.as_ref().and_then(|index| index.known_identity(&host.id)?.serial.clone());
        let wanted = Cordon { address: Some(host.address.to_string()), serial, ..wanted.clone() };
        conflict::retry(async || withdraw(&*store, host, &wanted).await).await.context("cannot cordon it")
    };
    let mut outcomes = outcome::for_each("Cordoning", &hosts, |host| &host.id, withdraw).await;
    let changed: Vec<_> = outcomes.iter().filter(|it| it.changed).map(|it| it.id.clone()).collect();
    if args.maintenance || config.policy.inventory.is_some_and(|inventory| inventory.power_off_free) {
        warn_of_work_under_way(&config, &*store, args.maintenance, &mut outcomes).await;
    }
    warn_if_no_daemon(&config, &*store).await;
    outcome::record(&*store, &changed, ActivityKind::Cordoned).await;
    outcome::print(args.output, &outcomes)
}

/// Under each id of the host, since a daemon that has not reloaded since a rename knows only the old one.
async fn withdraw(store: &dyn LeaseStore, host: &Host, wanted: &Cordon) -> anyhow::Result<Outcome> {
    let stored = cordons_of(store, host).await?;
    let earlier = stored.iter().max_by_key(|cordon| cordon.withdrawal());
    let maintenance = wanted.maintenance || earlier.is_some_and(|earlier| earlier.maintenance);
    let mut changed = false;
    for id in host.ids() {
        let old = stored.iter().find(|cordon| cordon.host == id);
        if old.is_none_or(|old| old.maintenance != maintenance || old.note != wanted.note) {
            let version = old.and_then(|old| old.version);
            store.save(&Cordon { host: id.into(), maintenance, version, ..wanted.clone() }).await?;
            changed = true;
        }
    }
    let mut outcome = match (changed, maintenance) {
        (true, true) => Outcome::changed("in maintenance"),
        (true, false) => Outcome::changed("cordoned"),
        (false, true) => Outcome::unchanged("already in maintenance"),
        (false, false) => Outcome::unchanged("already cordoned"),
    };
    if maintenance && !wanted.maintenance {
        outcome.warnings.push("it stays in maintenance, which only `hostleased uncordon` ends".into());
    }
    let replaced = earlier.filter(|earlier| earlier.note != wanted.note);
    outcome.warnings.extend(replaced.map(|earlier| format!("this replaces the reason {}", described(earlier))));
    Ok(outcome)
}

/// The daemon records an action and then reads the cordon, and we do the opposite. So one of us sees the other.
async fn warn_of_work_under_way(config: &Config, store: &dyn LeaseStore, maintenance: bool, outcomes: &mut [Outcome]) {
    let index = store.list().await.map(|snapshot| fleet::index(config, store, snapshot));
    for outcome in outcomes.iter_mut().filter(|outcome| outcome.ok) {
        match &index {
            Ok(index) if maintenance => outcome.warnings.extend(under_way::warnings(index, &outcome.id)),
            Ok(index) => outcome.warnings.extend(under_way::power_off(index, &outcome.id)),
            Err(error) => {
                outcome.ok = false;
                outcome.message =
                    format!("it is withdrawn, but a job or reset may be under way; run this again: {error}");
            }
        }
    }
}

/// With the wrong configuration, a command changes another store than the daemon's, and may even make a new one.
async fn warn_if_no_daemon(config: &Config, store: &dyn LeaseStore) {
    if is_daemon_running(store).await == Some(false) {
        let place = config.kubernetes.is_none().then(|| format!("in {}", config.state_dir.display()));
        output::note(format_args!(
            "warning: no daemon is using the store {}; if yours is running, it has another store and will not see this",
            sanitize(&place.unwrap_or_else(|| "in this cluster".into()))
        ));
    }
}

async fn cordons_of(store: &dyn LeaseStore, host: &Host) -> anyhow::Result<Vec<Cordon>> {
    let mut cordons = Vec::new();
    for id in host.ids() {
        cordons.extend(store.load::<Cordon>(id).await?);
    }
    Ok(cordons)
}

fn described(cordon: &Cordon) -> String {
    format!("\"{}\"{}", cordon.note, cordon.by.as_ref().map(|user| format!(", given by {user}")).unwrap_or_default())
}
