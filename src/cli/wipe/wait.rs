//! `wipe --wait`. A wipe that is called off goes away too, so its end alone proves nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::time::{sleep, timeout};

use crate::{
    cli::{hosts::outcome::Outcome, output},
    config::Host,
    fault::Reason,
    lease::{ConditionType, HostRecord, JobState, Lease, LeaseKey, Operation, Request},
    plan::has_request_under_way,
    store::{Change, LeaseStore, StoreError, StoreResult},
    text::sanitize,
};

const RETRY_DELAY: Duration = Duration::from_secs(2);

pub struct Followed {
    pub host: Arc<Host>,
    /// The latest that we have seen. A watch may skip the last versions.
    pub wipe: Lease,
    pub was_dirty: bool,
}

impl Followed {
    /// Judges a wipe that has gone, by the host's records as they are now.
    pub fn verdict(&self, records: &[HostRecord]) -> Result<(), String> {
        let job = self.wipe.status.latest_job();
        let is_next_tenants = |record: &HostRecord| {
            job.is_some() && record.host == self.wipe.spec.host_id && record.holder.uid != self.wipe.meta.uid
        };
        let is_dirty =
            records.iter().any(|record| record.unreadable || record.dirty.is_some() && !is_next_tenants(record));
        let succeeded = job.is_some_and(|job| job.state == JobState::Succeeded);
        let is_leases = |record: &HostRecord| !record.unreadable && !record.holder.key().is_host_wipe();
        if is_called_off(&self.wipe) && !succeeded {
            Err("the wipe was called off".into())
        } else if let Some(record) = records.iter().find(|it| job.is_none() && !self.was_dirty && is_leases(it)) {
            Err(format!("no job of the wipe was seen, and the lease {} has taken the host", record.holder.key()))
        } else if is_dirty {
            Err(format!("the wipe has ended, and the host is not clean; see `hostleased hosts {}`", self.host.id))
        } else if job.is_none() && !self.was_dirty {
            Err(format!("the wipe ended before any job was seen; see `hostleased history --host {}`", self.host.id))
        } else {
            Ok(())
        }
    }
}

pub fn is_called_off(wipe: &Lease) -> bool {
    let requests = Operation::of(&wipe.status).ok().flatten().unwrap_or_default().requests;
    wipe.request() == Some("abandon") || requests.abandoned || requests.received == Some(Request::Abandon)
}

/// Replaces the outcome of each host in `wipes` with how its wipe ended.
pub async fn until_wiped(store: &dyn LeaseStore, wipes: Vec<Followed>, limit: Duration, outcomes: &mut [Outcome]) {
    let pending = wipes.into_iter().map(|followed| (followed.wipe.key.clone(), followed)).collect();
    let mut waiting = Waiting { store, pending, verdicts: BTreeMap::new() };
    let why = match timeout(limit, waiting.follow()).await {
        Ok(Ok(())) => String::new(),
        Ok(Err(error)) => format!("cannot follow the wipe, which goes on: {error}"),
        Err(_) => format!("gave up after {}, though the wipe goes on", humantime::format_duration(limit)),
    };
    for Followed { host, wipe, .. } in waiting.pending.into_values() {
        waiting.verdicts.insert(host.id.clone(), Err(format!("{why}: {}", headline(&wipe))));
    }
    for outcome in outcomes {
        match waiting.verdicts.remove(&outcome.id) {
            Some(Ok(())) => outcome.message = "wiped and clean".into(),
            Some(Err(problem)) => (outcome.ok, outcome.message) = (false, problem),
            None => {}
        }
    }
}

struct Waiting<'a> {
    store: &'a dyn LeaseStore,
    pending: BTreeMap<LeaseKey, Followed>,
    /// By host.
    verdicts: BTreeMap<String, Result<(), String>>,
}

impl Waiting<'_> {
    async fn follow(&mut self) -> StoreResult<()> {
        while !self.pending.is_empty() {
            match self.follow_one_watch().await {
                Ok(()) if self.pending.is_empty() => break,
                Ok(()) => {}
                Err(cause @ (StoreError::Unavailable(_) | StoreError::Throttled)) => {
                    output::note(format_args!("{cause}; trying again"));
                }
                Err(error) => return Err(error),
            }
            sleep(RETRY_DELAY).await;
        }
        Ok(())
    }

    async fn follow_one_watch(&mut self) -> StoreResult<()> {
        let (snapshot, mut changes) = self.store.follow().await?;
        let stored: BTreeMap<_, _> = snapshot.leases.iter().map(|lease| (&lease.key, lease)).collect();
        for key in self.pending.keys().cloned().collect::<Vec<_>>() {
            self.see(&key, stored.get(&key).copied()).await?;
        }
        while !self.pending.is_empty() {
            match changes.next().await {
                Some(Change::Lease(lease)) => self.see(&lease.key, Some(&lease)).await?,
                Some(Change::LeaseGone { key, .. }) => self.see(&key, None).await?,
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    async fn see(&mut self, key: &LeaseKey, stored: Option<&Lease>) -> StoreResult<()> {
        let Some(followed) = self.pending.get_mut(key) else { return Ok(()) };
        let id = followed.host.id.clone();
        let verdict = match stored.filter(|wipe| wipe.meta.uid == followed.wipe.meta.uid) {
            Some(wipe) if is_refused(wipe) => Err(headline(wipe)),
            Some(wipe) if is_stuck(wipe) => Err(match wipe.status.headline().reason {
                Some(Reason::Held) => {
                    format!(
                        "Held: the guard has shut; run `hostleased wipe {id} --approve`, or call it off with --cancel"
                    )
                }
                Some(Reason::UnknownHost) => headline(wipe),
                _ => format!("{}; to go on, run `hostleased wipe {id}`", headline(wipe)),
            }),
            Some(wipe) => {
                if wipe.status.headline() != followed.wipe.status.headline() {
                    output::note(format_args!("{}: {}", sanitize(&id), headline(wipe)));
                }
                followed.wipe = wipe.clone();
                return Ok(());
            }
            None => {
                let mut records = Vec::new();
                for id in followed.host.ids() {
                    records.extend(self.store.get_record(id).await?);
                }
                followed.verdict(&records)
            }
        };
        self.pending.remove(key);
        self.verdicts.insert(id, verdict);
        Ok(())
    }
}

/// Whether the daemon has called it off, and says why.
fn is_refused(wipe: &Lease) -> bool {
    let has_obstacle = matches!(wipe.status.headline().reason, Some(Reason::HostConflict | Reason::RecordUnreadable));
    has_obstacle && wipe.request().is_none() && is_called_off(wipe)
}

fn is_stuck(wipe: &Lease) -> bool {
    wipe.status.holds(ConditionType::Stalled, wipe.meta.generation) && !has_request_under_way(wipe)
}

fn headline(wipe: &Lease) -> String {
    let headline = wipe.status.headline();
    match headline.reason {
        Some(reason) => format!("{reason}: {}", sanitize(headline.message).trim_end_matches('.')),
        None => "no daemon has taken it up".into(),
    }
}
