//! `delete`: ends a lease.

use std::process::ExitCode;

use anyhow::{Context, bail};

use super::{
    ConfigArg, fleet, names, output, request,
    wait::{Goal, WaitArgs},
};
use crate::{lease::Request, plan::Claim, store};

/// Delete a lease, which wipes its host
///
/// The lease stays, in the phase Deleting, until the daemon has run the deprovision job. With --wait, it exits with 0
/// once the lease is gone.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased delete web-1 --wait
  hostleased delete tenant-a/web-1")]
pub struct Args {
    /// NAME, or NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let lease = names::find(&*store, &args.name).await?;
    if lease.request() == Some("adopt") && !lease.has_finalizer() {
        let binding = fleet::index(&config, &*store, store.list().await?).binding(&lease);
        if binding.entry.is_some() && !matches!(binding.claim, Claim::HeldByOther | Claim::Unreadable) {
            bail!(
                "deleting {} now would free its running host without a wipe: {}",
                lease.key,
                request::still_pending(Request::Adopt)
            );
        }
    }
    store.delete(&lease.key).await.with_context(|| format!("cannot delete {}", lease.key))?;
    let outcome = if lease.meta.finalizers.is_empty() { "deleted" } else { "marked for deletion" };
    output::print(format_args!("{} {outcome}", lease.key))?;
    args.wait.until(Goal::Gone, &*store, vec![lease]).await
}
