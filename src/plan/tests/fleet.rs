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
    plan::{Claim, FleetIndex, HostBinding},
};

const HOSTS: [&str; 3] = ["h1", "h2", "h3"];

fn empty(policy: Policy, namespaces: &[String]) -> FleetIndex {
    FleetIndex::new(Arc::new(policy), Arc::new(host_list(HOSTS.map(|id| host(id, &[])))), Kind::HostLease, namespaces)
}

fn fleet(leases: &[&Lease], records: &[HostRecord]) -> FleetIndex {
    let mut fleet = empty(policy(), &[]);
    leases.iter().for_each(|lease| fleet.put_lease(Arc::new((*lease).clone())));
    records.iter().for_each(|record| fleet.put_record(record.clone()));
    fleet.take_changed();
    fleet
}

fn orphaned_records(fleet: &FleetIndex) -> Vec<&str> {
    fleet.orphaned_records().map(|record| record.host.as_str()).collect()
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
        let fleet = fleet(&ranked[..=best], &records);
        for (priority, lease) in ranked[..=best].iter().enumerate() {
            assert_eq!(
                fleet.binding(lease).claim == Claim::HeldByOther,
                priority != best,
                "{} among {best}",
                lease.key
            );
        }
    }
}

#[test]
fn a_lease_that_is_stuck_on_a_dirty_host_keeps_no_one_from_the_host_that_it_names() {
    let (mut moved, next) = (lease("a", json!({"externalHostID": "h2"})), lease("b", json!({"externalHostID": "h2"})));
    provision_elsewhere(&mut moved);
    let fleet = fleet(&[&moved, &next], &[record("h1", &moved, Some("linux"))]);
    assert_eq!((fleet.binding(&moved).host_id.as_str(), fleet.binding(&next).claim), ("h1", Claim::Free));
}

#[test]
fn a_holder_is_gone_once_it_is_released_removed_or_replaced() {
    let (holder, next) = (lease("a", json!({})), lease("b", json!({})));
    let mut released = holder.edited(&Edit::Release { host_id: "h1".into() });
    delete(&mut released);
    let mut namesake = lease("a", json!({"externalHostID": "h2"}));
    (released.meta.version, namesake.meta.version, namesake.meta.uid) = (2, 2, "another".into());
    for successor in [Some(released), Some(namesake), None] {
        let mut fleet = fleet(&[&holder, &next], &[record("h1", &holder, None)]);
        assert!(fleet.binding(&next).claim == Claim::HeldByOther && orphaned_records(&fleet).is_empty());
        match successor {
            Some(lease) => fleet.put_lease(Arc::new(lease)),
            None => fleet.remove_lease(&holder.key, &holder.meta.uid),
        }
        assert!(fleet.take_changed().contains(&next.key) && matches!(fleet.binding(&next).claim, Claim::Orphaned(_)));
        assert_eq!(orphaned_records(&fleet), ["h1"]);
    }
}

#[test]
fn a_record_is_kept_if_it_is_dirty_or_unreadable_or_its_holder_is_out_of_sight() {
    let (gone, next) = (lease("gone", json!({})), lease("b", json!({})));
    assert!(orphaned_records(&fleet(&[], &[record("h1", &gone, Some("linux"))])).is_empty());
    let mut elsewhere = record("h1", &gone, None);
    elsewhere.holder.namespace = "unwatched".into();
    let of_another_kind = record("h1", &lease_of(Kind::BareMetalInstance, "gone", json!({})), None);
    for record in [elsewhere, of_another_kind, HostRecord { unreadable: true, ..record("h1", &next, None) }] {
        let mut fleet = empty(policy(), &["lab".into()]);
        let claim = if record.unreadable { Claim::Unreadable } else { Claim::HeldByOther };
        fleet.put_record(record);
        assert!(orphaned_records(&fleet).is_empty() && fleet.binding(&next).claim == claim);
    }
}

#[test]
fn a_shard_leaves_the_records_of_other_hosts_alone() {
    let mut fleet = empty(Policy { shard: Some("row-a".into()), ..policy() }, &[]);
    let moved = lease("a", json!({}));
    fleet.put_lease(Arc::new(moved.clone()));
    fleet.put_record(record("h8", &moved, None));
    fleet.put_record(record("h9", &lease("gone", json!({})), None));
    assert!(orphaned_records(&fleet).is_empty() && fleet.binding(&moved).stale_claim.is_none());
}

#[test]
fn a_late_watch_undoes_nothing() {
    let (early, mut late) = (lease("a", json!({})), lease("a", json!({"poweredOn": true})));
    late.meta.version = 2;
    let (clean, dirty) = (record("h1", &late, None), HostRecord { version: Some(5), ..record("h1", &late, Some("x")) });
    let mut fleet = fleet(&[&late, &early], &[dirty.clone(), clean]);
    fleet.remove_lease(&late.key, "a-namesake");
    fleet.remove_record("h1", 4);
    assert_eq!(
        (&**fleet.lease(&late.key).unwrap(), fleet.binding(&late).claim),
        (&late, Claim::Ours(dirty.clone().into()))
    );
    fleet.remove_record("h1", 5);
    fleet.put_record(dirty);
    assert_eq!(fleet.binding(&late).claim, Claim::Free);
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
    let (mut fleet, mut told) = (empty(policy.clone(), &[]), BTreeMap::<usize, HostBinding>::new());
    for (version, change) in (1..).zip(changes) {
        match *change {
            Change::Put { lease: index, reborn, host, class, finalizer, deleted } => {
                let mut lease = originals[index].clone();
                (lease.spec.host_id, lease.spec.host_class) = (host.map_or("", |n| HOSTS[n]).into(), class.into());
                lease.meta.uid.extend(reborn.then_some('2'));
                lease.meta.finalizers.extend(finalizer.then(|| lease.kind.finalizer().into()));
                (lease.meta.version, lease.meta.deleted) = (version, deleted.then_some(START));
                leases.insert(index, Arc::new(lease));
                fleet.put_lease(leases[&index].clone());
            }
            Change::Remove(index) => leases.remove(&index).iter().for_each(|l| fleet.remove_lease(&l.key, &l.meta.uid)),
            Change::Record { host, holder, dirty } => {
                let record = record(HOSTS[host], &originals[holder], dirty.then_some("linux"));
                records.insert(host, HostRecord { version: Some(version), ..record });
                fleet.put_record(records[&host].clone());
            }
            Change::Erase(host) => {
                records.remove(&host);
                fleet.remove_record(HOSTS[host], version);
            }
        }
        let mut fresh = empty(policy.clone(), &[]);
        records.values().for_each(|record| fresh.put_record(record.clone()));
        leases.values().for_each(|lease| fresh.put_lease(lease.clone()));
        let (changed, _) = (fleet.take_changed(), fresh.take_changed());
        assert_eq!(orphaned_records(&fleet), orphaned_records(&fresh));
        let mut offered = Vec::new();
        for (index, lease) in &leases {
            let binding = fleet.binding(lease);
            if binding.allocating && binding.claim == Claim::Free {
                // Which free host a lease is offered depends on the order of events.
                assert!(leases.values().all(|other| {
                    binding.host_id.is_empty() || other.is_released() || other.spec.host_id != binding.host_id
                }));
                assert!(binding.host_id.is_empty() || !offered.contains(&binding.host_id));
                offered.push(binding.host_id.clone());
            } else {
                assert_eq!(binding, fresh.binding(lease));
            }
            let unchanged = told.insert(*index, binding.clone()) == Some(binding);
            assert!(unchanged || changed.contains(&lease.key) || lease.is_released());
        }
    }
}
