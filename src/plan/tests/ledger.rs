//! Who holds which host.

use std::{collections::BTreeMap, sync::Arc};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::fixtures::*;
use crate::{
    config::Policy,
    lease::{Edit, HostRecord, Kind, Lease},
    plan::{Claim, Ledger, Tenure},
};

const HOSTS: [&str; 3] = ["h1", "h2", "h3"];

fn empty(policy: Policy, namespaces: &[String]) -> Ledger {
    Ledger::new(Arc::new(policy), Arc::new(host_list(HOSTS.map(|id| host(id, &[])))), Kind::HostLease, namespaces)
}

fn ledger(leases: &[&Lease], records: &[HostRecord]) -> Ledger {
    let mut ledger = empty(policy(), &[]);
    leases.iter().for_each(|lease| ledger.put_lease(Arc::new((*lease).clone())));
    records.iter().for_each(|record| ledger.put_record(record.clone()));
    ledger.take_changed();
    ledger
}

fn leftovers(ledger: &Ledger) -> Vec<&str> {
    ledger.leftovers().map(|record| record.host.as_str()).collect()
}

#[test]
fn a_record_outranks_history_which_outranks_a_finalizer_which_outranks_age() {
    let [mut young, mut old, mut finalized, mut historic, recorded] =
        ["a", "b", "c", "d", "e"].map(|name| lease(name, json!({})));
    old.meta.created = jiff::Timestamp::UNIX_EPOCH;
    young.meta.created = START;
    edit_spec(&mut finalized, &json!({"hostClass": "other"}));
    add_finalizer(&mut finalized);
    provision_elsewhere(&mut historic);
    let ranked = [&young, &old, &finalized, &historic, &recorded];
    for best in 0..ranked.len() {
        let records = Vec::from_iter((best == 4).then(|| record("h1", &recorded, None)));
        let ledger = ledger(&ranked[..=best], &records);
        for (rank, lease) in ranked[..=best].iter().enumerate() {
            assert_eq!(ledger.tenure(lease).claim == Claim::Rival, rank != best, "{} among {best}", lease.key);
        }
    }
}

#[test]
fn a_lease_that_is_stuck_on_a_dirty_host_keeps_no_one_from_the_host_that_it_names() {
    let (mut moved, next) = (lease("a", json!({"externalHostID": "h2"})), lease("b", json!({"externalHostID": "h2"})));
    provision_elsewhere(&mut moved);
    let ledger = ledger(&[&moved, &next], &[record("h1", &moved, Some("linux"))]);
    assert_eq!((ledger.tenure(&moved).host_id.as_str(), ledger.tenure(&next).claim), ("h1", Claim::Free));
}

#[test]
fn a_holder_is_gone_once_it_is_released_removed_or_replaced() {
    let (holder, next) = (lease("a", json!({})), lease("b", json!({})));
    let mut released = holder.edited(&Edit::Release { host_id: "h1".into() });
    delete(&mut released);
    let mut namesake = lease("a", json!({"externalHostID": "h2"}));
    (released.meta.version, namesake.meta.version, namesake.meta.uid) = (2, 2, "another".into());
    for successor in [Some(released), Some(namesake), None] {
        let mut ledger = ledger(&[&holder, &next], &[record("h1", &holder, None)]);
        assert!(ledger.tenure(&next).claim == Claim::Rival && leftovers(&ledger).is_empty());
        match successor {
            Some(lease) => ledger.put_lease(Arc::new(lease)),
            None => ledger.remove_lease(&holder.key, &holder.meta.uid),
        }
        assert!(ledger.take_changed().contains(&next.key) && matches!(ledger.tenure(&next).claim, Claim::Left(_)));
        assert_eq!(leftovers(&ledger), ["h1"]);
    }
}

#[test]
fn a_record_is_kept_if_it_is_dirty_or_unreadable_or_its_holder_is_out_of_sight() {
    let (gone, next) = (lease("gone", json!({})), lease("b", json!({})));
    assert!(leftovers(&ledger(&[], &[record("h1", &gone, Some("linux"))])).is_empty());
    let mut elsewhere = record("h1", &gone, None);
    elsewhere.holder.namespace = "unwatched".into();
    let of_another_kind = record("h1", &lease_of(Kind::BareMetalInstance, "gone", json!({})), None);
    for record in [elsewhere, of_another_kind, HostRecord { unreadable: true, ..record("h1", &next, None) }] {
        let mut ledger = empty(policy(), &["lab".into()]);
        let claim = if record.unreadable { Claim::Unreadable } else { Claim::Rival };
        ledger.put_record(record);
        assert!(leftovers(&ledger).is_empty() && ledger.tenure(&next).claim == claim);
    }
}

#[test]
fn a_shard_leaves_the_records_of_other_hosts_alone() {
    let mut ledger = empty(Policy { shard: Some("row-a".into()), ..policy() }, &[]);
    let moved = lease("a", json!({}));
    ledger.put_lease(Arc::new(moved.clone()));
    ledger.put_record(record("h8", &moved, None));
    ledger.put_record(record("h9", &lease("gone", json!({})), None));
    assert!(leftovers(&ledger).is_empty() && ledger.tenure(&moved).stray.is_none());
}

#[test]
fn a_late_watch_undoes_nothing() {
    let (early, mut late) = (lease("a", json!({})), lease("a", json!({"poweredOn": true})));
    late.meta.version = 2;
    let (clean, dirty) = (record("h1", &late, None), HostRecord { version: Some(5), ..record("h1", &late, Some("x")) });
    let mut ledger = ledger(&[&late, &early], &[dirty.clone(), clean]);
    ledger.remove_lease(&late.key, "a-namesake");
    ledger.remove_record("h1", 4);
    assert_eq!((&**ledger.lease(&late.key).unwrap(), ledger.tenure(&late).claim), (&late, Claim::Ours(dirty.clone())));
    ledger.remove_record("h1", 5);
    ledger.put_record(dirty);
    assert_eq!(ledger.tenure(&late).claim, Claim::Free);
}

#[derive(Clone, Debug)]
enum Change {
    Put { lease: usize, reborn: bool, host: Option<usize>, class: &'static str, finalizer: bool, deleted: bool },
    Remove(usize),
    Record { host: usize, holder: usize, dirty: bool },
    Erase(usize),
}

fn change() -> impl Strategy<Value = Change> {
    let class = prop::sample::select(&[CLASS, "", "other"][..]);
    let put = (0..3_usize, prop::option::of(0..3_usize), class, any::<[bool; 3]>());
    prop_oneof![
        4 => put.prop_map(|(lease, host, class, [reborn, finalizer, deleted])| {
            Change::Put { lease, reborn, host, class, finalizer, deleted }
        }),
        1 => (0..3_usize).prop_map(Change::Remove),
        2 => (0..3_usize, 0..3_usize, any::<bool>()).prop_map(|(host, holder, dirty)| Change::Record { host, holder, dirty }),
        1 => (0..3_usize).prop_map(Change::Erase),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_indexes_agree_with_a_fresh_start_and_every_change_is_announced(
        changes in prop::collection::vec(change(), 1..25),
        allocate: bool,
    ) {
        check_changes(&changes, &Policy { allocate, ..policy() });
    }
}

fn check_changes(changes: &[Change], policy: &Policy) {
    let originals = ["a", "b", "c"].map(|name| lease(name, json!({})));
    let (mut leases, mut records) = (BTreeMap::<usize, Arc<Lease>>::new(), BTreeMap::new());
    let (mut ledger, mut told) = (empty(policy.clone(), &[]), BTreeMap::<usize, Tenure>::new());
    for (version, change) in (1..).zip(changes) {
        match *change {
            Change::Put { lease: index, reborn, host, class, finalizer, deleted } => {
                let mut lease = originals[index].clone();
                (lease.spec.host_id, lease.spec.host_class) = (host.map_or("", |n| HOSTS[n]).into(), class.into());
                lease.meta.uid.extend(reborn.then_some('2'));
                lease.meta.finalizers.extend(finalizer.then(|| lease.kind.finalizer().into()));
                (lease.meta.version, lease.meta.deleted) = (version, deleted.then_some(START));
                leases.insert(index, Arc::new(lease));
                ledger.put_lease(leases[&index].clone());
            }
            Change::Remove(index) => {
                leases.remove(&index).iter().for_each(|l| ledger.remove_lease(&l.key, &l.meta.uid))
            }
            Change::Record { host, holder, dirty } => {
                let record = record(HOSTS[host], &originals[holder], dirty.then_some("linux"));
                records.insert(host, HostRecord { version: Some(version), ..record });
                ledger.put_record(records[&host].clone());
            }
            Change::Erase(host) => {
                records.remove(&host);
                ledger.remove_record(HOSTS[host], version);
            }
        }
        let mut fresh = empty(policy.clone(), &[]);
        records.values().for_each(|record| fresh.put_record(record.clone()));
        leases.values().for_each(|lease| fresh.put_lease(lease.clone()));
        let (changed, _) = (ledger.take_changed(), fresh.take_changed());
        assert_eq!(leftovers(&ledger), leftovers(&fresh));
        let mut offered = Vec::new();
        for (index, lease) in &leases {
            let tenure = ledger.tenure(lease);
            if tenure.allocating && tenure.claim == Claim::Free {
                // Which free host a lease is offered depends on the order of events.
                assert!(leases.values().all(|other| {
                    tenure.host_id.is_empty() || other.is_released() || other.spec.host_id != tenure.host_id
                }));
                assert!(tenure.host_id.is_empty() || !offered.contains(&tenure.host_id));
                offered.push(tenure.host_id.clone());
            } else {
                assert_eq!(tenure, fresh.tenure(lease));
            }
            let unchanged = told.insert(*index, tenure.clone()) == Some(tenure);
            assert!(unchanged || changed.contains(&lease.key) || lease.is_released());
        }
    }
}
