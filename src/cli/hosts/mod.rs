//! `hosts`: every host with its state, or one in full.

mod detail;
pub mod names;
pub mod outcome;
mod table;

use std::{process::ExitCode, sync::Arc};

use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use kube::core::Selector;
use serde_json::json;
use strum::IntoEnumIterator;

use super::{
    ConfigArg, fleet,
    listing::Format,
    output::{self, Tone},
};
use crate::{
    config::{Config, Host, selector},
    host::{Cordon, HostState},
    lease::HostRecord,
    store,
    text::sanitize,
};

/// List the hosts and their states, or show one in full
///
/// A host is in the first of these states that applies: Maintenance, Leased, Dirty, Cordoned, Faulty, Free. Power,
/// health and hardware are what the daemon last stored, which needs the table [inventory]. No BMC is contacted.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased hosts
  hostleased hosts --state free --type gpu
  hostleased hosts r4-u21
  hostleased hosts -l rack=r4 -o csv > r4.csv")]
pub struct Args {
    /// Show this host in full
    #[arg(conflicts_with_all = ["state", "host_type", "selector"])]
    host: Option<String>,
    /// Only hosts in this state, or in any of several with commas between
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = states())]
    state: Vec<HostState>,
    /// Only hosts of this type
    #[arg(long = "type", value_name = "TYPE")]
    host_type: Option<String>,
    /// Only hosts with these labels
    #[arg(short = 'l', long, value_parser = selector::parse_for_hosts)]
    selector: Option<Selector>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

fn states() -> impl TypedValueParser<Value = HostState> {
    PossibleValuesParser::new(HostState::iter().map(<&str>::from)).try_map(|name| name.parse::<HostState>())
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let entries = args.entries(&config)?;
    let store = store::open(&config).await?;
    let snapshot = store.list().await?;
    let strays = [stray_cordons(&config, &snapshot.cordons), stray_records(&config, &snapshot.records)];
    let index = fleet::index(&config, &*store, snapshot);
    let mut hosts: Vec<_> = entries.iter().filter_map(|entry| index.host(&entry.id)).collect();
    hosts.retain(|host| args.state.is_empty() || args.state.contains(&host.state));

    match (args.output, &hosts[..]) {
        (Format::Json, _) => output::print_json(&json!({"hosts": Vec::from_iter(hosts.iter().map(table::json))}))?,
        (Format::Csv, _) => table::print_csv(&hosts)?,
        (Format::Text, [host]) if args.host.is_some() => output::print(detail::text(host, &config, Timestamp::now()))?,
        (Format::Text, []) if config.hosts.is_empty() => output::note("The host list is empty."),
        (Format::Text, []) => output::note("No host is in that state."),
        (Format::Text, _) => output::print(format_args!("{}\n\n{}", table::list(&hosts), table::totals(&hosts)))?,
    }
    strays.iter().flatten().for_each(|warning| output::note(format_args!("warning: {warning}")));
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn entries(&self, config: &Config) -> anyhow::Result<Vec<Arc<Host>>> {
        let mut entries = match (&self.host, &self.selector) {
            (Some(id), _) => names::find_all(config, std::slice::from_ref(id))?,
            (None, Some(selector)) => names::matching(config, selector)?,
            (None, None) => config.hosts.values().cloned().collect(),
        };
        if let Some(wanted) = &self.host_type {
            let types = || config.hosts.values().filter_map(|host| host.host_type.as_ref());
            if !types().any(|name| name == wanted) {
                let hint = names::suggestion(wanted, types()).unwrap_or_default();
                bail!("no host has the type \"{}\"{hint}", sanitize(wanted));
            }
            entries.retain(|host| host.host_type.as_ref() == Some(wanted));
            if entries.is_empty() {
                bail!("no host of the type \"{}\" has those labels", sanitize(wanted));
            }
        }
        Ok(entries)
    }
}

/// A host that is renamed without `previous_ids` leaves its cordon behind. To a shard, other shards' hosts look the same.
pub fn stray_cordons(config: &Config, cordons: &[Cordon]) -> Option<String> {
    let listed = config.hosts_by_any_id();
    let stray: Vec<_> = cordons.iter().map(|cordon| &*cordon.host).filter(|id| !listed.contains_key(id)).collect();
    (!stray.is_empty() && config.policy.shard.is_none()).then(|| {
        sanitize(&format!(
            "these hosts are cordoned, but not in the host list; if one has a new id, cordon that, and then uncordon \
             the old one: {}",
            stray.join(", ")
        ))
    })
}

/// Until its BMC has been read, such a host shows as `Free` under its new id.
fn stray_records(config: &Config, records: &[HostRecord]) -> Option<String> {
    let listed = config.hosts_by_any_id();
    let dirty = records.iter().filter(|it| it.dirty.is_some() && it.holder.host_class == config.policy.host_class);
    let stray: Vec<_> = dirty.map(|record| &*record.host).filter(|id| !listed.contains_key(id)).collect();
    (!stray.is_empty() && config.policy.shard.is_none()).then(|| {
        sanitize(&format!(
            "these hosts may hold a tenant's data, but are not in the host list; if one has a new id, put the old one \
             in its previous_ids: {}",
            stray.join(", ")
        ))
    })
}

fn tone(state: HostState) -> Tone {
    match state {
        HostState::Free => Tone::Good,
        HostState::Leased => Tone::Plain,
        HostState::Maintenance | HostState::Cordoned | HostState::Dirty => Tone::Busy,
        HostState::Faulty => Tone::Bad,
    }
}

fn on_or_off(powered_on: bool) -> &'static str {
    if powered_on { "on" } else { "off" }
}
