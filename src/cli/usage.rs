//! `usage`: how long each namespace has held hosts of each type.

use std::{ops::Range, process::ExitCode};

use anyhow::Context;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde_json::json;

use super::{
    ConfigArg, UsageError,
    history::warn_of,
    listing::{self, Format},
    output::{self, Table, Tone},
    when,
};
use crate::store::{
    self,
    history::usage::{self, Total},
};

/// Show the time held, by namespace and host type
///
/// A host counts from its claim to its release, and a lease that still exists counts up to now. The default period is
/// this month, in UTC.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased usage
  hostleased usage --month 2026-12 -o csv > december.csv
  hostleased usage --from 2026-10-01 --to 2027-01-01")]
pub struct Args {
    /// A month in UTC, such as 2026-12
    #[arg(long, value_parser = month, conflicts_with_all = ["from", "to"])]
    month: Option<Range<Timestamp>>,
    /// The start of the period: a time, or a date for its start in UTC
    #[arg(long, value_name = "TIME", value_parser = when::time_or_date)]
    from: Option<Timestamp>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME", value_parser = when::time_or_date, requires = "from")]
    to: Option<Timestamp>,
    /// The form of the output
    #[arg(long, short, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

pub(super) fn month(text: &str) -> Result<Range<Timestamp>, &'static str> {
    let start = |day: Date| day.to_zoned(TimeZone::UTC).map(|zoned| zoned.timestamp());
    let bounds = |first: Date| Ok::<_, jiff::Error>(start(first)?..start(first.last_of_month().tomorrow()?)?);
    format!("{text}-01").parse().and_then(bounds).map_err(|_| "expected a year and a month, such as 2026-12")
}

impl Args {
    fn period(&self, now: Timestamp) -> Result<Range<Timestamp>, UsageError> {
        match (self.month.clone(), self.from, self.to.unwrap_or(now)) {
            (Some(month), ..) => Ok(month),
            (None, Some(from), to) if from < to => Ok(from..to),
            (None, Some(from), to) => Err(UsageError(format!(
                "the period would end at {to:.0}, which is not after its start at {from:.0}: give a later --to"
            ))),
            (None, None, _) => month(&now.strftime("%Y-%m").to_string()).map_err(|problem| UsageError(problem.into())),
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let now = Timestamp::now();
    let period = args.period(now)?;
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let (totals, gaps) =
        usage::read(&*store, &config.hosts, period.clone(), now).await.context("cannot read the usage")?;
    let Range { start: from, end: to } = period;
    let dropped_until = warn_of(gaps, from);
    match args.output {
        Format::Json => {
            output::print_json(&json!({"usage": totals, "from": from, "to": to, "droppedUntil": dropped_until}))?
        }
        Format::Csv => listing::print_csv(
            &["namespace", "type", "leases", "hostSeconds"],
            totals.iter().map(|total| json!(total)),
        )?,
        Format::Text if totals.is_empty() => {
            output::print(format_args!("No host was held from {from:.0} to {to:.0}."))?
        }
        Format::Text => output::print(format_args!("From {from:.0} to {to:.0}\n\n{}", table(totals)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn table(totals: Vec<Total>) -> Table {
    let mut table = Table::new(&["NAMESPACE", "TYPE", "LEASES", "HOST-HOURS"]);
    for Total { namespace, host_type, leases, host_seconds } in totals {
        let hours = format!("{:.2}", host_seconds as f64 / 3600.0);
        table
            .row([namespace, host_type.unwrap_or_default(), leases.to_string(), hours].map(|cell| (cell, Tone::Plain)));
    }
    table
}
