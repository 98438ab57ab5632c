//! `check`: whether the daemon would work with this configuration.

mod aap;
mod bmcs;
mod duplicates;
mod report;
mod store;
mod stored;

use std::process::ExitCode;

use self::report::{CheckReport, HostReport};
use super::{
    ConfigArg,
    output::{self, Format},
};

/// Validate the configuration, and try every BMC, AAP and the store
///
/// Each BMC gets one login at most, and nothing is changed. Exits with 0 if all is well, 1 if there is a problem, and 2
/// if the configuration is wrong.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased check
  hostleased check --offline --config new.toml
  hostleased check -o json | jq -r '.hosts[] | select(.problem) | .id'")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Only read the files; contact nothing
    #[arg(long)]
    offline: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let mut warnings = config.warnings();
    let (hosts, services) = if args.offline {
        (config.hosts.values().map(|host| HostReport::configured(host)).collect(), Vec::new())
    } else {
        let hosts = async {
            let stored = stored::read(&config).await;
            let mut hosts = bmcs::check(&config, &stored.rejecting).await;
            warnings.extend(stored.warnings.into_iter().chain(duplicates::mark(&mut hosts)));
            (hosts, stored.problems)
        };
        let ((hosts, unreadable), store, aap) =
            futures::future::join3(hosts, store::check(&config), aap::check(&config)).await;
        (hosts, store.into_iter().chain(unreadable).chain(aap).collect())
    };
    let report = CheckReport { offline: args.offline, hosts, services, warnings };
    match args.output {
        Format::Text => output::print(&report)?,
        Format::Json => output::print_json(&report)?,
    }
    Ok(if report.problems() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
