//! `check`: whether the daemon would work with this configuration.

mod aap;
mod bmcs;
mod duplicates;
mod pin;
mod report;
mod store;
mod stored;

use std::process::ExitCode;

use self::{
    pin::Pinning,
    report::{CheckReport, HostReport},
};
use super::{
    ConfigArg,
    output::{self, Format},
};
use crate::config::Host;

/// Validate the configuration, and try every BMC, AAP and the store
///
/// Each BMC gets one login at most with each password, and only --pin changes anything. Exits with 0 if all is well, 1 if
/// there is a problem, and 2 if the configuration is wrong.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased check
  hostleased check --offline --config new.toml
  hostleased check --pin
  hostleased check --pin r4-u21
  hostleased check -o json | jq -r '.hosts[] | select(.problem) | .id'")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Only read the files; contact nothing
    #[arg(long)]
    offline: bool,
    /// Trust each BMC that has no pin yet, and save its fingerprint and serial in pins_file. With hosts, check only
    /// those, and replace their pins
    #[arg(long, value_name = "HOST", num_args = 0.., conflicts_with = "offline")]
    pin: Option<Vec<String>>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let pinning = args.pin.as_deref().map(|ids| Pinning::new(&config, ids)).transpose()?;
    let trusting = match &pinning {
        Some(pinning) => pinning.trusting(&config).await,
        None => config.clone(),
    };
    let (mut warnings, mut pinned) = (config.warnings(), None);
    let (hosts, services) = if args.offline {
        (config.hosts.values().map(|host| HostReport::configured(host)).collect(), Vec::new())
    } else {
        let hosts = async {
            let stored = stored::read(&config).await;
            let wanted = |host: &Host| pinning.as_ref().is_none_or(|pinning| pinning.covers(host));
            (bmcs::check(&trusting, &stored.rejecting, wanted, "Trying BMCs").await, stored)
        };
        let ((mut hosts, stored), store, (aap, aap_warning)) =
            futures::future::join3(hosts, store::check(&config), aap::check(&config)).await;
        let duplicates = duplicates::mark(&mut hosts);
        pin::explain_changed_pins(&config, &mut hosts);
        if let Some(pinning) = &pinning {
            pinned = Some(pinning.save(&config, &stored, &mut hosts)?);
            warnings.extend((!stored.is_read).then(|| pin::SERIALS_WAIT.into()));
        }
        warnings.extend(aap_warning.into_iter().chain(duplicates::in_other_shards(&hosts, &stored.of_other_shards)));
        warnings.extend(stored.warnings.into_iter().chain(duplicates).chain(bmcs::previous_password_warning(&hosts)));
        (hosts, store.into_iter().chain(stored.problems).chain(aap).collect())
    };
    let pins_file = config.pins_file.as_deref();
    let report = CheckReport { offline: args.offline, hosts, services, warnings, pinned, pins_file };
    match args.output {
        Format::Text => output::print(&report)?,
        Format::Json => output::print_json(&report)?,
    }
    Ok(if report.problems() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
