//! `--wait`: follows leases until each has arrived or is stuck.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use futures::StreamExt;

use super::output;
use crate::{
    lease::{ConditionType, Lease, LeaseKey},
    plan::has_request_under_way,
    report::Summary,
    store::{Change, LeaseStore, StoreError},
    text::sanitize,
};

// For `#[command(flatten)]`.
#[derive(clap::Args)]
pub struct WaitArgs {
    /// Wait for the outcome, and exit with 1 if a lease stalls
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, and exit with 1
    #[arg(long, value_name = "DURATION", default_value = "3h", requires = "wait", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Ready,
    Gone,
}

impl WaitArgs {
    pub async fn until(&self, goal: Goal, store: &dyn LeaseStore, leases: Vec<Lease>) -> anyhow::Result<ExitCode> {
        if !self.wait {
            return Ok(ExitCode::SUCCESS);
        }
        let pending = leases.into_iter().map(|lease| (lease.key.clone(), lease)).collect();
        let mut waiting = Waiting { goal, pending, failed: false };
        if let Ok(outcome) = tokio::time::timeout(self.timeout, waiting.follow(store)).await {
            outcome?;
        }
        for (key, lease) in &waiting.pending {
            let waited = humantime::format_duration(self.timeout);
            output::note(format_args!("{key}: gave up after {waited}: {}", summary(lease)));
        }
        Ok(if waiting.failed || !waiting.pending.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

struct Waiting {
    goal: Goal,
    /// The latest that we have seen of each.
    pending: BTreeMap<LeaseKey, Lease>,
    failed: bool,
}

impl Waiting {
    async fn follow(&mut self, store: &dyn LeaseStore) -> anyhow::Result<()> {
        loop {
            match store.follow().await {
                Ok((snapshot, mut changes)) => {
                    let stored: BTreeMap<_, _> = snapshot.leases.iter().map(|lease| (&lease.key, lease)).collect();
                    for key in self.pending.keys().cloned().collect::<Vec<_>>() {
                        self.see(&key, stored.get(&key).copied())?;
                    }
                    while !self.pending.is_empty() {
                        match changes.next().await {
                            Some(Change::Lease(lease)) => self.see(&lease.key, Some(&lease))?,
                            Some(Change::LeaseGone { key, .. }) => self.see(&key, None)?,
                            Some(_) => {}
                            None => break,
                        }
                    }
                }
                Err(cause @ (StoreError::Unavailable(_) | StoreError::Throttled)) => {
                    output::note(format_args!("{cause}; trying again"))
                }
                Err(error) => return Err(error.into()),
            }
            if self.pending.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    fn see(&mut self, key: &LeaseKey, stored: Option<&Lease>) -> anyhow::Result<()> {
        let Some(before) = self.pending.remove(key) else { return Ok(()) };
        let holds = |lease: &Lease, condition| lease.status.holds(condition, lease.meta.generation);
        let problem = match (stored.filter(|lease| lease.meta.uid == before.meta.uid), self.goal) {
            (None, Goal::Gone) => return output::print(format_args!("{key} is gone")),
            (Some(lease), Goal::Ready) if holds(lease, ConditionType::Ready) => {
                output::print(format_args!("{key} is Ready"))?;
                return Summary::of(lease)
                    .access
                    .map_or(Ok(()), |access| output::print(format_args!("{key}: {}", sanitize(access))));
            }
            (lease, Goal::Ready) if lease.is_none_or(Lease::is_deleted) => "it has been deleted".to_owned(),
            (Some(lease), _) if holds(lease, ConditionType::Stalled) && !has_request_under_way(lease) => {
                format!("stalled: {}; see `hostleased explain {key}`", summary(lease))
            }
            (lease, _) => {
                let lease = lease.unwrap_or(&before);
                if lease.status.headline() != before.status.headline() {
                    output::note(format_args!("{key}: {}", summary(lease)));
                }
                self.pending.insert(key.clone(), lease.clone());
                return Ok(());
            }
        };
        self.failed = true;
        output::note(format_args!("{key}: {problem}"));
        Ok(())
    }
}

fn summary(lease: &Lease) -> String {
    let headline = lease.status.headline();
    match headline.reason {
        Some(reason) => format!("{reason}: {}", sanitize(headline.message).trim_end_matches('.')),
        None => "no daemon has taken it up; is `hostleased run` running, with the lease's host class?".into(),
    }
}
