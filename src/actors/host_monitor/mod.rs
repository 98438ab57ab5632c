//! Reads the hosts, and keeps their statuses.
//!
//! It is a part of the supervisor, with one queue of timers for the whole fleet. A host at rest has no task.

mod calls;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::Recipient;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

pub use self::watch::HostTaskEnded;
use self::watch::{Shared, Wants, Watch};
use super::{context::LeaderContext, messages::HostRead, tasks::spawn};
use crate::{
    config::{Address, HostList, Policy},
    host::{HostStatus, Identity, is_same_machine},
    lease::LeaseKey,
    plan::{
        Admission, AdmissionRequest, FleetIndex, HostBinding, HostInput, HostObservation, Limiter, Observation,
        status_owner,
    },
    telemetry::Role,
};

/// What free hosts count as at the guard. No tenant can use it, since a namespace's name has no dot.
const FREE_NAMESPACE: &str = "free.hostleased.io";
/// After a start, hosts are first read this far apart, within one `inventory.interval`.
const FIRST_READ_SPACING: Duration = Duration::from_millis(10);
/// Timers that are at least this far off fire on the second, since work done in batches takes less CPU.
const LONG_SLEEP_SECONDS: i64 = 10;

/// The parts of the supervisor that the monitor works with.
pub struct Fleet<'a> {
    pub index: &'a FleetIndex,
    pub limiter: &'a mut Limiter,
    pub policy: &'a Policy,
    pub hosts: &'a HostList,
}

pub struct HostMonitor {
    shared: Rc<Shared>,
    /// Without `[inventory]`, only the hosts that have a status or have just failed.
    /// They are boxed, since the map leaves half of its places empty.
    watches: BTreeMap<Arc<str>, Box<Watch>>,
    timers: BTreeSet<(Timestamp, Arc<str>)>,
    /// The ids whose statuses the last sweep found to be of no listed host.
    unlisted: BTreeSet<String>,
    sweep: Option<AbortOnDropHandle<()>>,
}

/// What a host is to be told before it is decided again.
enum News {
    None,
    Observed(HostObservation),
    TaskEnded(u64, watch::Outcome),
}

impl HostMonitor {
    pub fn new(leader: Rc<LeaderContext>, supervisor: Recipient<HostTaskEnded>) -> Self {
        let shared = Rc::new(Shared { leader, lanes: calls::Lanes::default(), supervisor });
        Self { shared, watches: BTreeMap::new(), timers: BTreeSet::new(), unlisted: BTreeSet::new(), sweep: None }
    }

    /// After a list of the store or new settings: whatever failed is due again, and new hosts spread their reads.
    pub fn review_all(&mut self, fleet: &mut Fleet) {
        let unlisted = self.watches.keys().filter(|id| !fleet.hosts.contains_key(&***id));
        unlisted.cloned().collect::<Vec<_>>().iter().for_each(|id| self.forget(id, fleet));
        let interval = fleet.policy.inventory.map_or(fleet.policy.retry.max, |inventory| inventory.interval);
        let spacing = FIRST_READ_SPACING.min(interval.div_f64(fleet.hosts.len().max(1) as f64));
        let mut delay = Duration::ZERO;
        for id in fleet.hosts.keys() {
            let (known, recheck) = (self.watches.len(), HostObservation::Progress(Observation::Recheck));
            self.visit(id, News::Observed(recheck), delay, fleet);
            if self.watches.len() > known {
                delay += spacing;
            }
        }
    }

    pub fn review(&mut self, id: &str, fleet: &mut Fleet) {
        self.visit(id, News::None, Duration::ZERO, fleet);
    }

    pub fn note_lease_read(&mut self, HostRead { host, result, allocating }: HostRead, fleet: &mut Fleet) {
        if fleet.hosts.get(&host.id) == Some(&host) {
            let reading = HostObservation::LeaseRead { result, is_allocating: allocating };
            self.visit(&host.id, News::Observed(reading), Duration::ZERO, fleet);
        }
    }

    pub fn end_task(&mut self, HostTaskEnded { host, task, outcome }: HostTaskEnded, fleet: &mut Fleet) {
        self.visit(&host.id, News::TaskEnded(task, outcome), Duration::ZERO, fleet);
    }

    /// Whether the limiter's answer under this key is for the monitor.
    pub fn has_asked_as(key: &LeaseKey) -> bool {
        *key.namespace == *FREE_NAMESPACE
    }

    pub fn answer(&mut self, key: &LeaseKey, answer: (AdmissionRequest, Admission), fleet: &mut Fleet) {
        let answer = HostObservation::Progress(Observation::Admission(Some(answer)));
        self.visit(&key.name, News::Observed(answer), Duration::ZERO, fleet);
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn wake(&mut self, fleet: &mut Fleet) {
        let now = self.shared.leader.services.now();
        while self.next_wake().is_some_and(|time| time <= now)
            && let Some((_, id)) = self.timers.pop_first()
        {
            self.watches.get_mut(&id).into_iter().for_each(|watch| watch.wake = None);
            self.review(&id, fleet);
        }
    }

    /// Deletes those of our statuses that two sweeps in a row find to be of no listed host. So a host keeps its own
    /// through a faulty export of the list, or while it moves to another shard.
    pub fn sweep(&mut self, fleet: &Fleet) {
        let in_use: BTreeSet<_> =
            fleet.hosts.keys().filter_map(|id| Some(fleet.index.host(id)?.status?.host.clone())).collect();
        let owner = status_owner(fleet.policy);
        let unlisted = fleet.index.statuses().filter(|status| status.owner == owner && !in_use.contains(&status.host));
        let unlisted: Vec<Arc<HostStatus>> = unlisted.cloned().collect();
        let earlier = std::mem::replace(&mut self.unlisted, unlisted.iter().map(|it| it.host.clone()).collect());
        let due = unlisted.into_iter().filter(|status| earlier.contains(&status.host)).collect();
        self.sweep = Some(spawn(calls::delete_all(self.shared.leader.clone(), due)));
    }

    fn forget(&mut self, id: &str, fleet: &mut Fleet) {
        let Some((id, watch)) = self.watches.remove_entry(id) else { return };
        if watch.asked.is_some() {
            fleet.limiter.withdraw(&LeaseKey::new(FREE_NAMESPACE, &id), self.shared.leader.services.now());
        }
        watch.wake.map(|time| self.timers.remove(&(time, id)));
    }

    /// Tells the host its news and decides it again. One that is new to us is first read after `delay`.
    fn visit(&mut self, id: &str, news: News, delay: Duration, fleet: &mut Fleet) {
        let Some(host) = fleet.index.host(id) else { return self.forget(id, fleet) };
        let is_of_interest = fleet.policy.inventory.is_some() || host.status.is_some();
        let id = match self.watches.get_key_value(id) {
            Some((id, _)) => id.clone(),
            None if is_of_interest || matches!(news, News::Observed(HostObservation::LeaseRead { .. })) => id.into(),
            None => return,
        };
        let (services, index, hosts) = (&self.shared.leader.services, fleet.index, fleet.hosts);
        let cx = HostInput {
            host: &host,
            policy: fleet.policy,
            is_watching: services.view.read().role == Role::Leader,
            is_recorded: &|shown| index.is_listed_twice(&id) || is_recorded(index, hosts, shown, &host.entry.address),
            now: services.now(),
            nonce: fastrand::u64(..),
        };
        let first_read = cx.now.checked_add(delay).unwrap_or(cx.now);
        let watch = self.watches.entry(id.clone()).or_insert_with(|| Watch::new(&cx, first_read).into());
        watch.follow(&cx, first_read);
        let permit = match news {
            News::None => None,
            News::Observed(observation) => {
                watch.observe(observation, &cx);
                None
            }
            News::TaskEnded(task, outcome) => watch.end(task, outcome, &cx, &self.shared),
        };
        let Wants { wake, admission } = watch.step(&cx, permit, &self.shared);
        ask(watch, admission, &cx, fleet.limiter);

        let wake = wake.map(|time| batched(time, cx.now));
        if wake != watch.wake {
            watch.wake.map(|time| self.timers.remove(&(time, id.clone())));
            self.timers.extend(wake.map(|time| (time, id.clone())));
            watch.wake = wake;
        }
        if !is_of_interest && watch.is_blank() {
            self.forget(&id, fleet);
        }
    }
}

fn ask(watch: &mut Watch, request: Option<AdmissionRequest>, cx: &HostInput, limiter: &mut Limiter) {
    if std::mem::replace(&mut watch.asked, request) == request {
        return;
    }
    let (entry, asked) = (&cx.host.entry, request.map(|request| (request, Admission::Asked)));
    watch.observe(HostObservation::Progress(Observation::Admission(asked)), cx);
    let key = LeaseKey::new(FREE_NAMESPACE, &entry.id);
    let binding = HostBinding { host_id: entry.id.clone(), entry: Some(entry.clone()), ..HostBinding::default() };
    match request {
        Some(request) => limiter.ask(&key, request, &binding, cx.now),
        None => limiter.withdraw(&key, cx.now),
    }
}

fn is_recorded(index: &FleetIndex, hosts: &HostList, shown: &Identity, address: &Address) -> bool {
    let unlisted = Address::default();
    let identities = index.records().filter_map(|record| Some((record.identity.as_ref()?, &record.host)));
    identities.filter(|(recorded, _)| shown.matches_recorded(recorded)).any(|(recorded, id)| {
        is_same_machine((shown, address), (recorded, hosts.get(id).map_or(&unlisted, |host| &host.address)))
    })
}

fn batched(time: Timestamp, now: Timestamp) -> Timestamp {
    let is_far = time.duration_since(now).as_secs() >= LONG_SLEEP_SECONDS && time.subsec_nanosecond() != 0;
    Timestamp::from_second(time.as_second() + 1).ok().filter(|_| is_far).unwrap_or(time)
}
