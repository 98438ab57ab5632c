//! `pause` and `resume`: keep the daemon's hands off leases, and let it go on.

use std::process::ExitCode;

use super::{
    ConfigArg, conflict,
    outcomes::Outcomes,
    output::{self, Format},
    selection::Selection,
};
use crate::{
    lease::{Edit, Job, Lease},
    store,
};

/// Have the daemon do nothing to leases, not even a deletion
///
/// It sets the annotation hostleased.io/paused, which the admission policy keeps to operators. A job that is already running goes on in AAP.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased pause web-1 tenant-a/db-1
  hostleased pause -l hostleased.io/group=web")]
pub struct PauseArgs {
    #[command(flatten)]
    common: Common,
}

/// End the pause of leases
///
/// The daemon then catches up with all that has happened meanwhile, such as a change, a deadline or a deletion.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased resume web-1")]
pub struct ResumeArgs {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("leases").required(true))]
struct Common {
    #[command(flatten)]
    selection: Selection,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn pause(args: PauseArgs) -> anyhow::Result<ExitCode> {
    set(args.common, true).await
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    set(args.common, false).await
}

async fn set(args: Common, paused: bool) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let (verb, done, already) =
        if paused { ("pause", "paused", "was already paused") } else { ("resume", "resumed", "was not paused") };
    let mut outcomes = Outcomes::new(args.output, false);
    for lease in args.selection.find(&*store, &config.policy).await? {
        let (key, edit) = (&lease.key, Edit::SetPaused(paused));
        match conflict::edit(&*store, &lease, |lease| Ok((lease.is_paused() != paused).then(|| edit.clone()))).await {
            Ok(_) if lease.is_paused() == paused => _ = outcomes.add(&lease, "unchanged", format!("{key} {already}")),
            Ok(edited) => {
                outcomes.add(&edited, done, format!("{key} {done}"));
                remark(&edited).into_iter().for_each(|remark| output::note(format_args!("{key}: {remark}")));
            }
            Err(error) => outcomes.fail(key, format!("error: cannot {verb} {key}: {error:#}")),
        }
    }
    if config.policy.paused && !paused {
        output::note("Nothing is done to any lease until the setting `paused` is off too.");
    }
    outcomes.finish()
}

fn remark(lease: &Lease) -> Option<String> {
    if lease.is_paused() {
        let job = lease.status.latest_job().filter(|job| Job::is_active(job))?;
        Some(format!("its {} job has been launched, and goes on unless you cancel it in AAP", job.kind))
    } else {
        lease.is_deleted().then(|| "it has been deleted, so its wipe now goes ahead".into())
    }
}
