//! One line of the history.

use std::collections::{HashMap, HashSet, hash_map};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Line;
use crate::{
    activity::{Activity, ActivityKind, Cause},
    lease::{HostRecord, JobState, LeaseKey},
    store::ObjectKind,
};

/// A job's own time is in whole seconds, which would put it before what led to it.
const JUST_LAUNCHED: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub host: String,
    /// `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    pub action: ActivityKind,
    pub cause: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<JobState>,
}

impl Entry {
    pub fn new(now: Timestamp, host: &str, lease: Option<&LeaseKey>, Activity { kind, cause, job }: Activity) -> Self {
        let launched = job.map(|job| job.launched_at).filter(|at| now.duration_since(*at) > JUST_LAUNCHED);
        let at = launched.unwrap_or(now);
        let (action, result) = match kind {
            ActivityKind::WipeCalledOff => (ActivityKind::Wipe, Some(JobState::Canceled)),
            kind => (kind, job.and_then(|job| job.result)),
        };
        Self {
            at: Timestamp::from_millisecond(at.as_millisecond()).unwrap_or(at),
            host: host.to_owned(),
            lease: lease.filter(|key| !key.is_host_wipe()).map(ToString::to_string),
            action,
            cause,
            by: None,
            job: job.map(|job| job.id),
            result,
        }
    }

    /// The release of a holder that is gone without having let go.
    pub fn of_forced_release(record: &HostRecord, now: Timestamp) -> Option<Self> {
        record.tenancy.as_ref().filter(|tenancy| tenancy.until.is_none() && !tenancy.tentative)?;
        let activity = Activity::new(ActivityKind::Released, Cause::Deletion);
        Some(Self::new(now, &record.host, Some(&record.holder.key()), activity))
    }
}

impl Line for Entry {
    const LOG: ObjectKind = ObjectKind::History;
    const MAX_PAGES: u64 = 2048;

    fn time(&self) -> Timestamp {
        self.at
    }

    fn namespace(&self) -> &str {
        self.lease.as_deref().and_then(|key| key.split('/').next()).unwrap_or_default()
    }
}

/// Oldest first and each once. A job's launch and its end become one entry.
pub fn in_order(mut lines: Vec<Entry>) -> Vec<Entry> {
    // A launch goes before its end, whichever has the earlier time.
    lines.sort_by_key(|line| (line.result.is_some(), line.at));
    let (mut entries, mut jobs, mut same_time) = (Vec::<Entry>::new(), HashMap::<_, usize>::new(), HashSet::new());
    for line in lines {
        if entries.last().is_some_and(|last| last.at != line.at) {
            same_time.clear();
        }
        match line.job.map(|id| jobs.entry((id, line.host.clone(), line.lease.clone()))) {
            Some(hash_map::Entry::Occupied(place)) => {
                let launch = &mut entries[*place.get()];
                launch.result = line.result.or(launch.result);
            }
            Some(hash_map::Entry::Vacant(place)) => {
                place.insert(entries.len());
                entries.push(line);
            }
            None if same_time.insert(line.clone()) => entries.push(line),
            None => {}
        }
    }
    entries.sort_by_key(|entry| entry.at);
    entries
}
