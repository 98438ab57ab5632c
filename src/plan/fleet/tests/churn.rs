//! Seeded runs of leases, groups and quotas, with writes in flight, crashes and late events.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::site::*;
use crate::{
    host::{Cordon, HostState, HostStatus},
    lease::{Edit, GROUP_LABEL, HostRecord, Lease, LeaseKey, PAUSED_ANNOTATION},
    plan::{Claim, HostSummary, Write},
};

const HOSTS: [(&str, &str); 6] =
    [("g1", "gpu"), ("g2", "gpu"), ("h1", "compute"), ("h2", "compute"), ("h3", "compute"), ("h4", "compute")];
const MAX_HOSTS: usize = 3;
const MAX_GPU_HOSTS: usize = 1;

struct Churn {
    site: Site,
    random: Rng,
    seed: u64,
    /// Hosts fail and are withdrawn, and members are paused and deleted one by one. Any of that can split a group.
    rough: bool,
    past: Vec<(Option<HostRecord>, Option<Cordon>, Option<HostStatus>)>,
    summaries: BTreeMap<String, Option<HostSummary>>,
}

fn group_of(lease: &Lease) -> Option<&String> {
    lease.meta.labels.get(GROUP_LABEL)
}

impl Churn {
    fn new(seed: u64, rough: bool) -> Self {
        let mut site = Site::new(HOSTS.map(|(id, host_type)| typed(id, host_type)));
        site.configure(|it| it.quotas = vec![quota("*", None, MAX_HOSTS), quota("*", Some("gpu"), MAX_GPU_HOSTS)]);
        Self { site, random: Rng::with_seed(seed), seed, rough, past: Vec::new(), summaries: BTreeMap::new() }
    }

    fn new_name(&mut self) -> String {
        format!("{}/l{}-", self.random.choice(["a", "b", "c"]).unwrap(), self.site.version)
    }

    fn wish(&mut self) -> Value {
        json!({"hostType": self.random.choice(["compute", "compute", "*", "gpu"])})
    }

    fn act(&mut self) {
        let (host, _) = self.random.choice(HOSTS).unwrap();
        let (name, wish) = (self.new_name(), self.wish());
        let live = self.site.leases.values().filter(|lease| !lease.is_deleted());
        let lease = self.random.choice(Vec::from_iter(live.cloned()));
        let has_room = self.site.leases.len() < 9;
        match (self.random.usize(..if self.rough { 16 } else { 8 }), lease) {
            (0 | 1, _) if has_room => _ = self.site.add(&name, wish),
            (2 | 3, _) if has_room => {
                let size = self.random.usize(2..=3);
                for n in 0..size {
                    let wish = self.wish();
                    self.site.add_with(&format!("{name}{n}"), wish, |lease| join(lease, &name, &size.to_string()));
                }
            }
            (4, Some(lease)) => {
                let doomed = |it: &&std::sync::Arc<Lease>| {
                    it.key == lease.key || group_of(it).is_some() && group_of(it) == group_of(&lease)
                };
                for key in Vec::from_iter(self.site.leases.values().filter(doomed).map(|it| it.key.to_string())) {
                    self.site.delete(&key);
                }
            }
            (5, _) => _ = self.site.crash(),
            (6, _) => _ = self.site.configure(|_| {}),
            (7, _) => self.replay(),
            (8, _) if has_room => _ = self.site.add(&name, naming(host)),
            (9, _) => _ = self.site.cordon(host, self.random.bool()),
            (10, _) => _ = self.site.uncordon(host).mend_bmc(host),
            (11, _) => _ = self.site.break_bmc(host),
            (12, _) if !self.site.records.contains_key(host) => _ = self.site.leave_dirty(host),
            (13, _) if self.site.records.get(host).is_some_and(|it| it.dirty.is_some()) => _ = self.site.clear(host),
            (14, Some(lease)) => _ = self.site.put(lease.edited(&Edit::SetPaused(!lease.is_paused()))),
            (15, Some(lease)) => _ = self.site.delete(&lease.key.to_string()),
            _ => {}
        }
        let Site { records, cordons, statuses, .. } = &self.site;
        self.past.push((records.get(host).cloned(), cordons.get(host).cloned(), statuses.get(host).cloned()));
    }

    /// The watch shows what a reply has long since shown. A fresh list ends the watch, so only what it has is replayed.
    fn replay(&mut self) {
        let (site, past) = (&mut self.site, self.random.choice(&self.past).cloned());
        let Some((record, cordon, status)) = past else { return };
        record.filter(|it| site.records.contains_key(&it.host)).into_iter().for_each(|it| site.fleet.put_record(it));
        cordon.filter(|it| site.cordons.contains_key(&it.host)).into_iter().for_each(|it| site.fleet.put_cordon(it));
        status.into_iter().for_each(|status| site.fleet.put_status(status));
        site.review();
    }

    fn step_any(&mut self) {
        let keys = BTreeSet::from_iter(self.site.leases.keys().chain(self.site.in_flight.keys()).cloned());
        let Some(key) = self.random.choice(keys) else { return };
        self.site.step(&key);
        if let Some((commit, _)) = self.site.in_flight.get(&key)
            && let [Write::Edit(Edit::Assign { host_id, .. })] = &commit.writes[..]
        {
            assert!(self.is_usable(host_id), "seed {}: {key} is assigned {host_id}", self.seed);
        }
    }

    fn is_usable(&self, host: &str) -> bool {
        !self.site.cordons.contains_key(host)
            && !self.site.statuses.get(host).is_some_and(HostStatus::is_faulty)
            && self.site.records.get(host).is_none_or(|record| record.dirty.is_none())
    }

    fn check(&mut self) {
        let (changed, seed) = (self.site.fleet.take_changed_hosts(), self.seed);
        for (host, _) in HOSTS {
            let summary = self.site.fleet.host(host);
            let unchanged = self.summaries.insert(host.into(), summary.clone()) == Some(summary);
            assert!(unchanged || changed.contains(host), "seed {seed}: {host} changed unannounced");
        }
        let (site, mut offered, mut held) = (&self.site, BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (key, lease) in &site.leases {
            let binding = site.fleet.binding(lease);
            assert_eq!(site.bindings[key], binding, "seed {seed}: {key} was not told");
            let host = binding.host_id;
            if binding.allocating && binding.claim == Claim::Free && !host.is_empty() {
                assert!(self.is_usable(&host), "seed {seed}: {key} is offered {host}");
                assert_eq!(site.fleet.host(&host).unwrap().state, HostState::Free, "seed {seed}");
                assert!(offered.insert(host), "seed {seed}: a host is offered twice");
            } else if matches!(binding.claim, Claim::Ours(_)) && lease.has_finalizer() && !binding.allocating {
                held.entry(&key.namespace).or_default().push(host);
            }
        }
        for hosts in held.values() {
            let gpus = hosts.iter().filter(|host| host.starts_with('g')).count();
            assert!(hosts.len() <= MAX_HOSTS && gpus <= MAX_GPU_HOSTS, "seed {seed}: a quota is passed by {hosts:?}");
        }
    }

    fn groups(&self) -> BTreeMap<String, Vec<LeaseKey>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for lease in self.site.leases.values().filter(|lease| !lease.is_deleted()) {
            group_of(lease).inspect(|name| groups.entry(String::clone(name)).or_default().push(lease.key.clone()));
        }
        groups
    }

    fn is_placed(&self, key: &LeaseKey) -> bool {
        self.site.leases.get(key).is_some_and(|lease| !lease.spec.host_id.is_empty())
    }

    fn churn(&mut self) {
        for _ in 0..25 {
            self.act();
            self.check();
            for _ in 0..self.random.usize(..20) {
                self.step_any();
                self.check();
            }
            self.site.sweep();
        }
        self.site.run();
        self.check();
    }
}

#[test]
fn no_unusable_host_is_given_out_and_no_quota_is_passed() {
    for seed in 0..seeds() {
        let mut churn = Churn::new(seed, true);
        churn.churn();
        // At rest, a lease that could have a free host is waiting only behind a group.
        let site = &churn.site;
        let has_free_host =
            HOSTS.iter().any(|(id, it)| *it == "compute" && site.fleet.host(id).unwrap().why.is_empty());
        let waits = |lease: &Lease| {
            lease.spec.host_type.as_deref() != Some("gpu")
                && site.outcome(&lease.key) == "NoFreeHost"
                && !lease.meta.annotations.contains_key(PAUSED_ANNOTATION)
        };
        assert!(
            !(has_free_host && churn.groups().is_empty() && site.leases.values().any(|it| waits(it))),
            "seed {seed}"
        );
    }
}

#[test]
fn no_group_stays_half_placed_and_none_starves() {
    for seed in 0..seeds() {
        let mut churn = Churn::new(seed, false);
        churn.churn();
        let mut unserved = churn.groups();
        let wants_gpu = |key: &&LeaseKey| churn.site.leases[*key].spec.host_type.as_deref() == Some("gpu");
        unserved.retain(|_, members| members.iter().filter(wants_gpu).count() <= MAX_GPU_HOSTS);
        // The oldest holder leaves, and a single lease from a namespace of its own is always there to take its host.
        for round in 0..40 {
            for members in churn.groups().values() {
                let placed = members.iter().filter(|key| churn.is_placed(key)).count();
                assert!(placed == 0 || placed == members.len(), "seed {seed}: {members:?} is half placed");
            }
            unserved.retain(|_, members| !churn.is_placed(&members[0]));
            if unserved.is_empty() {
                break;
            }
            churn.site.add(&format!("n{round}/single"), json!({"hostType": "*"})).run();
            let holders = churn.site.leases.values().filter(|lease| churn.is_placed(&lease.key));
            let oldest = holders.min_by_key(|lease| lease.meta.created).map(|lease| lease.key.to_string());
            churn.site.delete(&oldest.unwrap()).run();
        }
        assert!(unserved.is_empty(), "seed {seed}: {unserved:?} starve");
    }
}
