//! `status --watch`: a table that is redrawn on a terminal, and a log of changes anywhere else.

use std::{collections::BTreeMap, mem, process::ExitCode, time::Duration};

use console::{Term, truncate_str};
use futures::StreamExt;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::Level;

use super::{
    Args,
    overview::{Contents, Overview},
};
use crate::{
    cli::{
        fleet, is_daemon_running,
        output::{self, Format, Tone},
    },
    config::Config,
    report::NO_DAEMON,
    store::{LeaseStore, StoreError},
    telemetry::{LogFormat, logs},
};

const REFRESH: Duration = Duration::from_millis(500);
const DAEMON_POLL: Duration = Duration::from_secs(5);
const RELIST_DELAY: Duration = Duration::from_secs(2);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Ends only with an error or a signal.
pub async fn run(args: &Args, config: &Config, store: &dyn LeaseStore) -> anyhow::Result<ExitCode> {
    // The store reports there when it has lost its server.
    logs::init(LogFormat::Text, Level::WARN);
    let mut log = ChangeLog::default();
    let mut show = |contents: &Contents| {
        let overview = Overview::of(contents, config, |lease| args.picks(lease));
        match Term::stdout().size_checked().filter(|_| args.output == Format::Text) {
            Some((rows, columns)) => output::print(screen(overview, args, rows.into(), columns.into())),
            None => log.print(overview, args.output),
        }
    };
    loop {
        match fleet::visible(store.follow(), store.follow_leases(args.namespace.as_deref().as_slice())).await {
            Ok(((snapshot, mut changes), view)) => {
                let mut contents = Contents::new(config, store, snapshot, view);
                note_daemon(&mut contents, store).await;
                let (mut refresh, mut daemon_poll) = (interval(REFRESH), interval(DAEMON_POLL));
                daemon_poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
                refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
                loop {
                    tokio::select! {
                        _ = daemon_poll.tick() => note_daemon(&mut contents, store).await,
                        _ = refresh.tick() => show(&contents)?,
                        change = changes.next() => match change {
                            Some(change) => contents.apply(change),
                            None => break,
                        },
                    }
                }
            }
            Err(cause @ (StoreError::Unavailable(_) | StoreError::Throttled)) => {
                output::note(format_args!("{cause}; trying again"))
            }
            Err(error) => return Err(error.into()),
        }
        sleep(RELIST_DELAY).await;
    }
}

async fn note_daemon(contents: &mut Contents, store: &dyn LeaseStore) {
    let before = mem::replace(&mut contents.daemon_running, is_daemon_running(store).await);
    if contents.daemon_running == Some(false) && before != Some(false) {
        output::note(NO_DAEMON);
    }
}

/// As many leases as fit, with trouble first and then work under way. It overwrites in place, which does not flicker.
fn screen(mut overview: Overview<'_>, args: &Args, rows: usize, columns: usize) -> String {
    let mut lines = overview.remarks(&args.config);
    lines.push(String::new());
    let room = rows.saturating_sub(lines.len() + 3);
    overview.leases.sort_by_key(|lease| (Tone::of(lease) != Tone::Bad, Tone::of(lease) == Tone::Good));
    let hidden = overview.leases.len().saturating_sub(room);
    overview.leases.truncate(room);
    lines.extend(overview.table().to_string().lines().map(str::to_owned));
    lines.extend((hidden > 0).then(|| format!("and {hidden} more")));
    let lines: Vec<_> = lines.iter().map(|line| format!("{CLEAR_LINE}{}", truncate_str(line, columns, "…"))).collect();
    format!("{HOME}{}{CLEAR_BELOW}", lines.join("\n"))
}

/// Prints everything once, and then only what differs.
#[derive(Default)]
struct ChangeLog {
    begun: bool,
    /// Each lease as JSON, by its key.
    leases: BTreeMap<String, String>,
    /// The JSON of an overview without leases.
    rest: String,
}

impl ChangeLog {
    fn print(&mut self, mut overview: Overview<'_>, format: Format) -> anyhow::Result<()> {
        let (leases, mut before) = (mem::take(&mut overview.leases), mem::take(&mut self.leases));
        let rest_before = mem::replace(&mut self.rest, serde_json::to_string(&overview)?);
        for lease in leases {
            let (key, json) = (format!("{}/{}", lease.namespace, lease.name), serde_json::to_string(&lease)?);
            if before.remove(&key).as_ref() != Some(&json) {
                overview.leases.push(lease);
            }
            self.leases.insert(key, json);
        }
        overview.gone = before.into_keys().collect();
        if overview.leases.is_empty() && overview.gone.is_empty() && rest_before == self.rest {
            return Ok(());
        }
        if format == Format::Json {
            return output::print(serde_json::to_string(&overview)?);
        }
        let headings = usize::from(mem::replace(&mut self.begun, true));
        overview.table().to_string().lines().skip(headings).try_for_each(output::print)?;
        overview.gone.iter().try_for_each(|key| output::print(format_args!("{key} is no longer listed")))
    }
}
