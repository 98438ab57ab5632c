//! What was done to each host, and who held it for how long. docs/history.md says what is kept.

mod entry;
mod log;
pub mod usage;

use jiff::Timestamp;

use self::usage::Tenure;
pub use self::{
    entry::Entry,
    log::{Gaps, Line, Log},
};
use super::{LeaseStore, StoreResult, user};
use crate::{activity::Activity, lease::HostRecord};

/// How far back [`latest`] looks.
const RECENT_PAGES: usize = 64;

pub struct History {
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub gaps: Gaps,
}

/// Records what a command has just done to each of `hosts`, in the name of its user.
pub async fn append(store: &dyn LeaseStore, hosts: &[String], activity: Activity) -> StoreResult<()> {
    let (now, by) = (Timestamp::now(), Some(user()));
    let entries = hosts.iter().map(|host| Entry { by: by.clone(), ..Entry::new(now, host, None, activity) });
    Log::<Entry>::of(store).append(&mut entries.map(|entry| entry.encode()).collect()).await.map(drop)
}

/// Records the time of a holder that is gone, for a command that is about to remove its record.
pub async fn settle(store: &dyn LeaseStore, record: &HostRecord) -> StoreResult<()> {
    let now = Timestamp::now();
    Log::<Tenure>::of(store).append(&mut Tenure::of(record, now).iter().map(Line::encode).collect()).await?;
    let released = Entry::of_forced_release(record, now);
    Log::<Entry>::of(store).append(&mut released.iter().map(Line::encode).collect()).await.map(drop)
}

pub async fn read(store: &dyn LeaseStore, wanted: impl Fn(&Entry) -> bool) -> StoreResult<History> {
    let mut entries = Vec::new();
    let gaps = Log::<Entry>::of(store).read(|entry, _| entries.extend(Some(entry).filter(&wanted))).await?;
    Ok(History { entries: entry::in_order(entries), gaps })
}

/// Up to `count` of a host's entries, oldest first. It reads only the end of the log, so a quiet host may show none.
pub async fn latest(store: &dyn LeaseStore, host: &str, count: usize) -> StoreResult<Vec<Entry>> {
    // A job takes two lines.
    let lines = Log::<Entry>::of(store).read_tail(RECENT_PAGES, 2 * count, |entry| entry.host == host).await?;
    let mut entries = entry::in_order(lines);
    Ok(entries.split_off(entries.len().saturating_sub(count)))
}
