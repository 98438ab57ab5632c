//! `extend`: moves deadlines.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use jiff::Timestamp;

use super::{
    ConfigArg, UsageError, conflict,
    outcomes::Outcomes,
    output::{self, Format, span},
    selection::{self, Selection},
    verdicts, when,
};
use crate::{
    config::ExpiryPolicy,
    lease::{Edit, Lease},
    report::Verdict,
    store,
};

/// Move the deadlines of leases
///
/// An expired lease comes back as it was, with no job. Nothing is changed unless every lease can be, and no lease is
/// shortened without --shorten. A selector passes over leases that have nothing to extend. It exits with 1 if
/// the daemon ignores a new deadline.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased extend web-1 --by 7d
  hostleased extend -l hostleased.io/group=web --until 2030-01-31T17:00:00Z")]
#[command(group = clap::ArgGroup::new("leases").required(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    change: Change,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("deadline").required(true))]
pub struct Change {
    /// Add this much to the deadline, or to now if that has passed
    #[arg(long, value_name = "DURATION", group = "deadline", allow_hyphen_values = true, value_parser = when::duration)]
    pub by: Option<Duration>,
    /// The new deadline, with a zone
    #[arg(long, value_name = "TIME", group = "deadline", value_parser = when::time)]
    pub until: Option<Timestamp>,
    /// Let --until bring a deadline nearer
    #[arg(long, conflicts_with = "by")]
    pub shorten: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// A selector passes over such a lease, so that it keeps no other from being extended.
    #[error("{0}")]
    NothingToExtend(String),
    #[error("{0}")]
    Refused(String),
}

impl Change {
    /// The deadline that the lease is to have.
    pub fn deadline(
        &self,
        lease: &Lease,
        by_label: bool,
        policy: &ExpiryPolicy,
        now: Timestamp,
    ) -> Result<Timestamp, Obstacle> {
        let nothing = |why: &str| Err(Obstacle::NothingToExtend(why.into()));
        if lease.is_host_wipe() {
            return nothing("it is the wipe of a host, and has no deadline");
        } else if lease.unreadable.is_some() {
            return Err(Obstacle::Refused("it cannot be read; `hostleased explain` says why".into()));
        } else if lease.is_deleted() {
            return nothing(
                "it is being deleted, which cannot be undone. If its wipe has not begun, `hostleased request abandon` \
                 keeps the disks, and `hostleased apply --adopt` puts a new lease on them",
            );
        }
        let wanted = match (when::in_force(lease, policy, now), self.until) {
            (Some(current), None) => when::after(current.max(now), self.by.unwrap_or_default()),
            (None, None) => return nothing("it has no deadline, so it never expires; --until TIME gives it one"),
            (Some(current), Some(until)) if until == current => return Ok(current),
            (_, Some(until)) if self.shorten => until,
            (Some(current), Some(until)) if until < current => {
                return nothing(&format!("it already lasts until {current}; to end it sooner, add --shorten"));
            }
            (None, Some(_)) if by_label => {
                return nothing("it has no deadline; to give it one, name it or add --shorten");
            }
            (_, Some(until)) => until,
        };
        when::check_max(wanted, policy, now).map_err(Obstacle::Refused)?;
        Ok(wanted)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let leases = args.selection.find(&*store, &config.policy).await;
    let now = when::now(&*store);
    if let Some(until) = args.change.until.filter(|until| *until <= now) {
        let good = when::after(now, Duration::from_hours(7 * 24));
        return Err(UsageError(format!("--until: {until} has passed; give a time to come, such as {good}")).into());
    }
    when::note_minutes(args.change.by);
    let (policy, by_label) = (&config.policy.expiry, args.selection.is_by_label());
    let deadline = |lease: &Lease| args.change.deadline(lease, by_label, policy, now);

    let (mut movable, mut problems) = (Vec::new(), Vec::new());
    for lease in leases? {
        match deadline(&lease) {
            Ok(wanted) => movable.push((lease, wanted)),
            Err(Obstacle::NothingToExtend(why)) if by_label => {
                output::note(format_args!("{} is left out: {why}", lease.key));
            }
            Err(obstacle) => problems.push(format!("cannot extend {}: {obstacle}", lease.key)),
        }
    }
    selection::require_none(&problems)?;
    anyhow::ensure!(!movable.is_empty(), "none of the leases can be extended");

    let (mut outcomes, mut moved) = (Outcomes::new(args.output, args.dry_run), Vec::new());
    for (lease, wanted) in movable {
        let edited = match args.dry_run {
            true => Ok(lease.edited(&Edit::SetDeadline(wanted))),
            false => conflict::edit(&*store, &lease, |lease| Ok(Some(Edit::SetDeadline(deadline(lease)?)))).await,
        };
        match edited {
            Ok(edited) => {
                let end = edited.asked_deadline().and_then(Result::ok).unwrap_or(wanted);
                moved.push((edited, when::in_force(&lease, policy, now), end));
            }
            Err(error) => outcomes.fail(&lease.key, format!("error: cannot extend {}: {error:#}", lease.key)),
        }
    }

    let written = moved.iter().filter(|_| !args.dry_run).map(|(lease, ..)| lease.clone());
    let answers = verdicts::await_all(&*store, written).await;
    let ignored = answers.iter().filter(|answer| matches!(answer.verdict, Some(Verdict::Ignored(_))));
    let ignored = BTreeSet::from_iter(ignored.map(|answer| &answer.lease.key));
    for (lease, before, end) in moved {
        if ignored.contains(&lease.key) {
            outcomes.add_failed(&lease.key);
            continue;
        }
        let result = match before {
            Some(before) if before == end => "unchanged",
            Some(before) if before < end => "extended",
            _ => "shortened",
        };
        let ends = if args.dry_run { "would end" } else { "now ends" };
        let line = format!("{} {ends} at {end}, in {}", lease.key, span(now, end));
        outcomes.add(&lease, result, line).expires_at = Some(end);
    }
    outcomes.confirm(&answers);
    outcomes.finish()
}
