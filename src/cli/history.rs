//! `history`: what was done to the hosts, why, and by whom.

use std::process::ExitCode;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    ConfigArg,
    listing::{self, Format},
    output::{self, Table, Tone},
    when,
};
use crate::{
    lease::JobState,
    store::{
        self,
        history::{self, Entry, Gaps, History},
        schema,
    },
    text::sanitize,
};

const COLUMNS: [&str; 8] = ["at", "host", "lease", "action", "cause", "by", "job", "result"];

/// Show what was done to the hosts, oldest first
///
/// The history outlives the leases, and needs no running daemon.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased history --host r4-u21
  hostleased history --lease tenant-a/web-1
  hostleased history --since 7d -o csv > week.csv")]
pub struct Args {
    /// Only this host
    #[arg(long)]
    host: Option<String>,
    /// Only this lease: NAME in any namespace, or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", value_parser = lease_name)]
    lease: Option<String>,
    /// Only the recent past, such as 7d, or from a date or a time on
    #[arg(long, value_name = "DURATION", value_parser = since)]
    since: Option<Timestamp>,
    /// The form of the output
    #[arg(long, short, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

fn lease_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.splitn(2, '/').all(schema::is_name);
    is_name.then(|| text.to_owned()).ok_or("expected a lease's name, such as web-1 or tenant-a/web-1")
}

fn since(text: &str) -> Result<Timestamp, String> {
    let ago = |length| Timestamp::now().checked_sub(length).unwrap_or(Timestamp::MIN);
    when::time_or_date(text).or_else(|_| when::duration(text).map(ago)).map_err(|problem| {
        format!("{problem}; or a day that exists, such as 2030-01-31; or a time such as 2030-01-31T17:00:00Z")
    })
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    // A host that has been renamed has entries under its former ids, and one that was retired is in no list.
    let listed = args.host.as_deref().and_then(|id| config.hosts_by_any_id().remove(id));
    let ids: Vec<&str> = listed.map_or_else(|| args.host.as_deref().into_iter().collect(), |host| host.ids().collect());
    let since = args.since.unwrap_or(Timestamp::MIN);
    let wanted = |entry: &Entry| {
        entry.at >= since
            && (ids.is_empty() || ids.contains(&&*entry.host))
            && args.lease.as_deref().is_none_or(|name| is_of_lease(entry, name))
    };
    let History { entries, gaps } = history::read(&*store, wanted).await.context("cannot read the history")?;
    if let Some(host) = args.host.as_deref().filter(|_| listed.is_none() && entries.is_empty()) {
        anyhow::bail!(
            "{} is not in the host list, and has no such history; `hostleased hosts` lists the hosts",
            sanitize(host)
        );
    }
    let dropped_until = warn_of(gaps, since);
    let rows = entries.iter().map(row);
    match args.output {
        Format::Json => output::print_json(&json!({"history": Value::from_iter(rows), "droppedUntil": dropped_until}))?,
        Format::Csv => listing::print_csv(&COLUMNS, rows)?,
        Format::Text if entries.is_empty() => output::note("No entries."),
        Format::Text => output::print(table(&entries))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_of_lease(entry: &Entry, name: &str) -> bool {
    entry.lease.as_deref().is_some_and(|key| key == name || key.split_once('/').is_some_and(|(_, bare)| bare == name))
}

/// Says what is missing from `start` on. Returns the time up to which entries were dropped, if that is within it.
pub fn warn_of(Gaps { dropped_until, unreadable }: Gaps, start: Timestamp) -> Option<Timestamp> {
    if unreadable > 0 {
        let lines = output::counted(unreadable, "line");
        output::note(format_args!("warning: {lines} of the log cannot be read, so this may be incomplete"));
    }
    dropped_until.filter(|until| *until >= start).inspect(|until| {
        output::note(format_args!("warning: some entries up to {until:.0} were dropped, so this may be incomplete"));
    })
}

fn row(Entry { at, host, lease, action, cause, by, job, result }: &Entry) -> Value {
    json!({
        "at": format!("{at:.3}"), "host": host, "lease": lease, "action": action, "cause": cause, "by": by,
        "job": job, "result": result,
    })
}

fn table(entries: &[Entry]) -> Table {
    let mut table = Table::new(&["TIME", "HOST", "LEASE", "ACTION", "CAUSE", "BY", "JOB"]).unwrapped();
    for Entry { at, host, lease, action, cause, by, job, result } in entries {
        let job = match (job, result) {
            (Some(id), Some(result)) => Some(format!("{id} {result}")),
            _ => job.map(|id| id.to_string()).or(result.map(|result| result.to_string())),
        };
        let tone = if result.is_some_and(|result| result != JobState::Succeeded) { Tone::Bad } else { Tone::Plain };
        let [lease, by] = [lease, by].map(|text| text.clone().unwrap_or_default());
        let cells = [format!("{at:.0}"), host.clone(), lease, action.to_string(), cause.to_string(), by];
        table.row(cells.map(|cell| (cell, Tone::Plain)).into_iter().chain([(job.unwrap_or_default(), tone)]));
    }
    table
}
