//! `status`: the fleet as a table.

mod overview;
mod watch;

use std::process::ExitCode;

use kube::core::{Selector, SelectorExt};

use self::overview::{Contents, Overview};
use super::{
    ConfigArg, fleet, is_daemon_running, names,
    output::{self, Format},
    selector,
};
use crate::{
    lease::Lease,
    report::{Health, Summary},
    store,
};

/// Show every lease, with its phase, reason and deadline
///
/// It reads the store, so it needs no running daemon. It also says if none is running, if the guard has tripped, which
/// hosts were left dirty by a lease that is gone, and whose records cannot be read.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased status --problems
  hostleased status --watch
  hostleased status -o json | jq -r '.leases[] | select(.phase == \"Ready\") | .host'")]
pub struct Args {
    /// Only leases that are degraded or stalled
    #[arg(short, long)]
    problems: bool,
    /// Only leases with these labels
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Only leases in this namespace
    #[arg(short, long, value_parser = names::namespace)]
    namespace: Option<String>,
    /// Keep the table up to date. In a pipe, print each lease again when it changes
    #[arg(short, long)]
    watch: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

impl Args {
    fn picks(&self, lease: &Lease) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&lease.meta.labels))
            && self.namespace.as_ref().is_none_or(|namespace| **namespace == *lease.key.namespace)
            && (!self.problems || Summary::of(lease).health != Health::Fine)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    if args.watch {
        return watch::run(&args, &config, &*store).await;
    }
    let (snapshot, view) =
        fleet::visible(store.list(), store.list_leases(args.namespace.as_deref().as_slice())).await?;
    let mut contents = Contents::new(&config, &*store, snapshot, view);
    contents.daemon_running = is_daemon_running(&*store).await;
    let overview = Overview::of(&contents, &config, |lease| args.picks(lease));
    if args.output == Format::Json {
        output::print_json(&overview)?;
    } else {
        if !overview.leases.is_empty() {
            output::print(overview.table())?;
        }
        overview.remarks(&args.config).iter().for_each(output::note);
    }
    Ok(ExitCode::SUCCESS)
}
