//! `--wait`: follows leases until each has arrived or is stuck.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::StreamExt;

use super::output::{self, Format};
use crate::{
    fault::Reason,
    lease::{ConditionType, Lease, LeaseKey},
    plan::{Previous, has_request_under_way},
    report::{Summary, Verdict},
    store::{Change, LeaseStore, StoreError},
    text::sanitize,
};

// For `#[command(flatten)]`.
#[derive(clap::Args)]
pub struct WaitArgs {
    /// Wait for the outcome, and exit with 1 if a lease stalls, expires or is locked
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, and exit with 1
    #[arg(long, value_name = "DURATION", default_value = "3h", requires = "wait", value_parser = timeout)]
    timeout: Duration,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "expected a whole number and a unit, such as 90s, 20m or 3h")
}

/// How the wait for one lease ended.
pub struct Arrival {
    /// The latest that was seen of it.
    pub lease: Lease,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Ready,
    Gone,
}

impl WaitArgs {
    /// Gives nothing without `--wait`. Only [`Format::Text`] prints on stdout.
    pub async fn follow(
        &self,
        goal: Goal,
        store: &dyn LeaseStore,
        leases: Vec<Lease>,
        format: Format,
    ) -> anyhow::Result<Vec<Arrival>> {
        if !self.wait || leases.is_empty() {
            return Ok(Vec::new());
        }
        let pending = leases.into_iter().map(|lease| (lease.key.clone(), lease)).collect();
        let mut waiting = Waiting { goal, format, pending, told: BTreeMap::new(), ended: Vec::new() };
        if let Ok(outcome) = tokio::time::timeout(self.timeout, waiting.follow(store)).await {
            outcome?;
        }
        for lease in std::mem::take(&mut waiting.pending).into_values() {
            let problem = format!("gave up after {}: {}", humantime::format_duration(self.timeout), summary(&lease));
            waiting.fail(lease, problem);
        }
        waiting.ended.sort_by(|a, b| a.lease.key.cmp(&b.lease.key));
        Ok(waiting.ended)
    }
}

struct Waiting {
    goal: Goal,
    format: Format,
    /// The latest that we have seen of each.
    pending: BTreeMap<LeaseKey, Lease>,
    /// What was last said about each.
    told: BTreeMap<LeaseKey, String>,
    ended: Vec<Arrival>,
}

impl Waiting {
    async fn follow(&mut self, store: &dyn LeaseStore) -> anyhow::Result<()> {
        let namespaces = BTreeSet::from_iter(self.pending.keys().map(|key| key.namespace.clone()));
        let namespaces = Vec::from_iter(namespaces.iter().map(|name| &**name));
        loop {
            match store.follow_leases(&namespaces).await {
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
        let stored = stored.filter(|lease| lease.meta.uid == before.meta.uid);
        let lease = stored.cloned().unwrap_or(before);
        match (stored, self.goal) {
            (None, Goal::Gone) => return self.arrive(lease, format!("{key} is gone")),
            (_, Goal::Ready) if stored.is_none_or(Lease::is_deleted) => self.fail(lease, "it has been deleted".into()),
            (_, Goal::Ready) if lease.status.holds(ConditionType::Ready, lease.meta.generation) => {
                let access = Summary::of(&lease).access.map(|access| format!("\n{key}: {}", sanitize(access)));
                return self.arrive(lease, format!("{key} is Ready{}", access.unwrap_or_default()));
            }
            _ => match dead_end(&lease) {
                Some(problem) => self.fail(lease, problem),
                None => {
                    let news = summary(&lease);
                    let is_new = self.told.insert(key.clone(), news.clone()).as_ref() != Some(&news);
                    if is_new && lease.status.headline().reason.is_some_and(|reason| reason != Reason::Ready) {
                        output::note(format_args!("{key}: {news}"));
                    }
                    self.pending.insert(key.clone(), lease);
                }
            },
        }
        Ok(())
    }

    fn arrive(&mut self, lease: Lease, text: String) -> anyhow::Result<()> {
        self.ended.push(Arrival { lease, problem: None });
        if self.format == Format::Text { output::print(text) } else { Ok(()) }
    }

    fn fail(&mut self, lease: Lease, problem: String) {
        output::note(format_args!("{}: {problem}", lease.key));
        self.ended.push(Arrival { lease, problem: Some(problem) });
    }
}

/// Why waiting is of no use. A change of an annotation leaves the generation as it is, so the status may be out of date.
pub fn dead_end(lease: &Lease) -> Option<String> {
    let (key, status) = (&lease.key, &lease.status);
    let ready = status.condition(ConditionType::Ready);
    let is_current = ready.is_some_and(|ready| ready.observed_generation == Some(lease.meta.generation));
    let in_force = Previous::of(lease).deadline().filter(|_| Previous::of(lease).is_expired() && !lease.is_deleted());
    if let Some(deadline) = in_force {
        let may_be_lifted = Verdict::of(lease).is_none();
        return (!may_be_lifted)
            .then(|| format!("it expired at {deadline}; `hostleased extend {key} --by 7d` brings it back"));
    }
    match status.headline().reason? {
        Reason::Locked => (is_current && lease.is_locked()).then(|| summary(lease)),
        // These end with no word from whoever is waiting.
        Reason::HostUnavailable | Reason::HostMaintenance | Reason::QuotaExceeded => None,
        _ => (status.holds(ConditionType::Stalled, lease.meta.generation) && !has_request_under_way(lease))
            .then(|| format!("stalled: {}; see `hostleased explain {key}`", summary(lease))),
    }
}

fn summary(lease: &Lease) -> String {
    let headline = lease.status.headline();
    match headline.reason {
        Some(Reason::Ready) if lease.is_deleted() => {
            "no daemon has taken up the deletion; is the one that lists its host running?".into()
        }
        Some(reason) => format!("{reason}: {}", sanitize(headline.message).trim_end_matches('.')),
        None => "no daemon has taken it up; is `hostleased run` running, with the lease's host class?".into(),
    }
}
