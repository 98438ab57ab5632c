//! Two shards that allocate from one store, each with watches that are late.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::site::*;
use crate::{config::Quota, lease::LeaseKey, plan::tests::fixtures::START};

struct Shards {
    sites: [Site; 2],
    random: Rng,
    seed: u64,
}

impl Shards {
    /// The shard `a` has the hosts `a1` and so on.
    fn new(seed: u64, types: [&[&str]; 2], quotas: &[Quota]) -> Self {
        let sites = [("a", types[0]), ("b", types[1])].map(|(name, types)| {
            let mut site = Site::new((1..).zip(types).map(|(n, it)| typed(&format!("{name}{n}"), it)));
            site.configure(|policy| (policy.shard, policy.quotas) = (Some(name.into()), quotas.to_vec()));
            site
        });
        Self { sites, random: Rng::with_seed(seed), seed }
    }

    /// What one shard writes is in the other's store at once, and in its index only once it has been watched.
    fn with<T>(&mut self, index: usize, act: impl FnOnce(&mut Site) -> T) -> T {
        let result = act(&mut self.sites[index]);
        let (Site { leases, records, version, .. }, other) = (&self.sites[index], 1 - index);
        let store = (leases.clone(), records.clone(), *version);
        (self.sites[other].leases, self.sites[other].records, self.sites[other].version) = store;
        result
    }

    fn watch_leases(site: &mut Site) {
        let gone = site.fleet.leases().filter(|lease| !site.leases.contains_key(&lease.key));
        Vec::from_iter(gone.cloned()).iter().for_each(|lease| site.fleet.remove_lease(&lease.key, &lease.meta.uid));
        site.leases.values().for_each(|lease| site.fleet.put_lease(lease.clone()));
        site.review();
    }

    fn watch_records(site: &mut Site) {
        let gone = site.fleet.records().map(|record| record.host.clone()).filter(|it| !site.records.contains_key(it));
        Vec::from_iter(gone).iter().for_each(|host| site.fleet.remove_record(host, site.version));
        site.records.values().for_each(|record| site.fleet.put_record(record.clone()));
        site.fleet.records_watched_to(Some(site.version));
        site.review();
    }

    /// Lets one shard work alone until `done`.
    fn run_one(&mut self, index: usize, done: impl Fn(&Site) -> bool) {
        self.with(index, |site| {
            for _ in 0..100 {
                Self::watch_leases(site);
                Self::watch_records(site);
                for key in Vec::from_iter(site.leases.keys().cloned()) {
                    if done(site) {
                        return;
                    }
                    site.step(&key);
                }
            }
            assert!(done(site));
        });
    }

    /// Lets one shard do all that it would.
    fn rest(&mut self, index: usize) -> &mut Site {
        for _ in 0..10 {
            self.with(index, |site| {
                Self::watch_leases(site);
                Self::watch_records(site);
                site.run();
            });
        }
        &mut self.sites[index]
    }

    /// Takes steps in any order, and then until neither shard has anything to write.
    fn run(&mut self, most_hosts: usize) {
        let keys = Vec::from_iter(self.sites[0].leases.keys().cloned());
        for _ in 0..300 {
            let (index, key) = (self.random.usize(..2), self.random.choice(&keys).unwrap());
            match self.random.usize(..100) {
                0 => Self::watch_records(self.sites[index].crash()),
                1..10 => Self::watch_leases(&mut self.sites[index]),
                10..20 => Self::watch_records(&mut self.sites[index]),
                _ => _ = self.with(index, |site| site.step(key)),
            }
            let holders = self.sites[0].leases.values().filter(|lease| lease.has_finalizer());
            assert!(holders.count() <= most_hosts, "seed {}", self.seed);
        }
        for _ in 0..100 {
            let mut busy = false;
            for index in 0..2 {
                busy |= self.with(index, |site| {
                    Self::watch_leases(site);
                    Self::watch_records(site);
                    site.sweep() | (keys.iter().filter(|key| site.step(key)).count() > 0)
                });
            }
            if !busy {
                return;
            }
        }
        panic!("seed {}: the shards argue", self.seed);
    }

    /// Each lease's shard, or else its reason.
    fn outcomes(&self, prefix: &str) -> Vec<String> {
        let site = &self.sites[0];
        let outcome = |key: &LeaseKey| site.outcome(key).trim_end_matches(char::is_numeric).to_owned();
        let mut outcomes = Vec::from_iter(site.leases.keys().filter(|key| key.name.starts_with(prefix)).map(outcome));
        outcomes.sort();
        outcomes
    }
}

#[test]
fn each_host_goes_to_one_lease_and_the_shards_leave_a_waiting_one_at_rest() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"], &["compute"; 2]], &[]);
        (0..4).for_each(|n| shards.with(0, |site| _ = site.add(&format!("l{n}"), json!({}))));
        shards.run(3);
        assert_eq!(shards.outcomes(""), ["NoFreeHost", "a", "b", "b"], "seed {seed}");
        assert_eq!(shards.sites[0].records.len(), 3, "seed {seed}");
    }
}

#[test]
fn a_group_is_placed_within_one_shard() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"; 3], &["compute"; 3]], &[]);
        shards.with(0, |site| {
            _ = site.add_group("g", 2, json!({})).add_group("h", 2, json!({})).add_group("i", 2, json!({}))
        });
        shards.run(4);
        let groups = BTreeSet::from_iter(["g", "h", "i"].map(|group| shards.outcomes(group).join(" ")));
        assert_eq!(Vec::from_iter(groups), ["NoFreeHost NoFreeHost", "a a", "b b"], "seed {seed}");
    }
}

#[test]
fn a_quota_holds_across_shards() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"; 3], &["compute"; 3]], &[quota("*", None, 2)]);
        shards.with(0, |site| {
            _ = site.add("l1", json!({})).add("l2", json!({})).add("l3", naming("a3")).add("l4", naming("b3"))
        });
        shards.run(2);
        assert_eq!(shards.outcomes("").iter().filter(|it| *it == "QuotaExceeded").count(), 2, "seed {seed}");
        assert_eq!(shards.sites[0].records.len(), 2, "seed {seed}");
    }
}

#[test]
fn two_groups_in_two_shards_do_not_split_a_quota_between_them() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"; 2], &["gpu"; 2]], &[quota("*", None, 2)]);
        shards.with(0, |site| _ = site.add_group("g", 2, json!({})).add_group("h", 2, json!({"hostType": "gpu"})));
        shards.run(2);
        let placed = ["g", "h"].map(|group| shards.outcomes(group).iter().filter(|it| it.len() == 1).count());
        assert!(matches!(placed, [0, 2] | [2, 0]), "seed {seed}: {placed:?}");
    }
}

#[test]
fn a_waiting_lease_is_told_by_a_shard_whose_hosts_would_suit_it() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"], &["gpu"]], &[]);
        let gpu = json!({"hostType": "gpu"});
        shards.with(0, |site| _ = site.add("l1", gpu.clone()).add("l2", gpu).add("l3", json!({"hostType": "arm"})));
        shards.rest(0).says("l2", "No host has the type");
        shards.run(1);
        assert_eq!(shards.outcomes(""), ["NoFreeHost", "NoFreeHost", "b"], "seed {seed}");
        shards.rest(0).says("l2", "1 leased. This counts only the hosts of the shard b.");
    }
}

#[test]
fn a_new_lease_is_not_failed_before_the_other_shards_have_had_their_time() {
    let mut shards = Shards::new(0, [&["compute"], &["gpu"]], &[]);
    shards.with(0, |site| _ = site.add_with("l", json!({"hostType": "gpu"}), |lease| lease.meta.created = START));
    assert_eq!(shards.rest(0).status_writes, 0);
    shards.rest(1).expect("l=b1");
}

#[test]
fn a_lease_is_taken_from_a_shard_that_went_down_in_mid_claim() {
    let mut shards = Shards::new(0, [&["compute"], &["compute"]], &[]);
    shards.with(0, |site| _ = site.add("l", json!({})));
    shards.run_one(0, |site| site.records.contains_key("a1"));
    let other = shards.rest(1).expect("l=Allocating");
    let absent = other.fleet.shards_relied_on();
    assert_eq!(Vec::from_iter(&absent), ["a"]);
    other.fleet.set_absent_shards(&absent);
    shards.rest(1).expect("l=b1");

    shards.sites[0].crash();
    assert_eq!(Vec::from_iter(shards.rest(0).expect("l=b1").records.keys()), ["b1"]);
}

#[test]
fn a_shard_that_is_paused_or_stops_allocating_lets_go_of_its_waiting_leases() {
    for (paused, allocate) in [(true, true), (false, false)] {
        let mut shards = Shards::new(0, [&["compute"; 2], &["compute"; 2]], &[]);
        shards.with(0, |site| _ = site.add_group("g", 2, json!({})));
        shards.run_one(0, |site| site.records.contains_key("a1"));
        shards.sites[0].configure(|policy| (policy.paused, policy.allocate) = (paused, allocate));
        shards.run(2);
        assert_eq!(shards.outcomes(""), ["b", "b"], "paused: {paused}");
    }
}

#[test]
fn a_replaced_member_waits_for_its_own_shard_which_says_why() {
    let mut shards = Shards::new(0, [&["compute"; 2], &["compute"; 2]], &[]);
    shards.with(0, |site| _ = site.add_group("g", 2, json!({})));
    shards.rest(0).expect("g1=a1 g2=a2");
    shards.with(0, |site| _ = site.cordon("a2", false).delete("g2").run());
    shards.with(0, |site| _ = site.add_with("g3", json!({}), |lease| join(lease, "g", "2")));
    shards.rest(1).expect("g3=Allocating").says("g3", "the shard that has the rest of its group");
    shards.run(1);
    shards.rest(0).expect("g3=NoFreeHost").says("g3", "1 leased, 1 cordoned");
    shards.with(0, |site| _ = site.uncordon("a2"));
    shards.rest(0).expect("g3=a2");
}

#[test]
fn a_host_that_two_shards_list_goes_to_one_lease() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"], &[]], &[]);
        shards.sites[1].hosts = shards.sites[0].hosts.clone();
        shards.sites[1].configure(|_| {});
        shards.with(0, |site| _ = site.add("l1", json!({})).add("l2", json!({})));
        shards.run(1);
        assert_eq!(shards.outcomes(""), ["NoFreeHost", "a"], "seed {seed}");
    }
}

#[test]
fn a_machine_that_two_shards_list_under_two_ids_serves_one_lease_at_a_time() {
    for seed in 0..seeds() {
        let mut shards = Shards::new(seed, [&["compute"], &["compute"]], &[]);
        shards.sites[1].cabled_to.insert("b1".into(), "a1".into());
        shards.with(0, |site| _ = site.add("la", naming("a1")).add("lb", naming("b1")));
        shards.run(2);
        let (first, second) = match [shards.outcomes("la"), shards.outcomes("lb")].concat().join(" ").as_str() {
            "a HostConflict" => ("la", "lb"),
            "HostConflict b" => ("lb", "la"),
            other => panic!("seed {seed}: {other}"),
        };
        shards.with(0, |site| _ = site.delete(first));
        shards.run(2);
        assert_eq!(shards.outcomes(""), [&second[1..]], "seed {seed}");
    }
}

#[test]
fn in_a_burst_no_lease_is_told_of_a_shortage_while_many_offers_are_open() {
    let mut shards = Shards::new(0, [&["compute"; 20], &[]], &[]);
    (10..32).for_each(|n| shards.with(0, |site| _ = site.add(&format!("l{n}"), json!({}))));
    let wait = |site: &Site| site.fleet.binding(&site.leases[&key("l31")]).wait;
    assert_eq!(wait(shards.sites[0].review()), None);
    assert!(wait(shards.rest(0)).is_some());
}
