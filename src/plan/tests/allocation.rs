//! L30 and L31, and the allocator behind them.

use std::sync::Arc;

use serde_json::json;

use super::{fixtures::*, rig::Rig};
use crate::{
    config::{Host, Policy, Quota},
    host::Withdrawal,
    lease::{ConditionType as Type, Edit, Kind, Lease, PAUSED_ANNOTATION, Phase},
    plan::{FleetIndex, Write},
};

const RUNNING: &str = "Progressing P Provisioning";

fn allocating(selector: serde_json::Value) -> Rig {
    let mut rig = Rig::new(unplaced());
    rig.edit(json!({"selector": {"hostSelector": selector}})).policy.allocate = true;
    rig
}

fn fleet(hosts: impl IntoIterator<Item = Host>) -> FleetIndex {
    FleetIndex::new(Arc::new(Policy { allocate: true, ..policy() }), Arc::new(host_list(hosts)), Kind::HostLease, &[])
}

fn waiter(name: &str, born: i64, selector: serde_json::Value) -> Arc<Lease> {
    let mut lease =
        lease(name, json!({"hostClass": null, "externalHostID": "", "selector": {"hostSelector": selector}}));
    lease.meta.created = jiff::Timestamp::from_second(born).unwrap();
    Arc::new(lease)
}

fn offers<const N: usize>(fleet: &mut FleetIndex, leases: [&Arc<Lease>; N]) -> [String; N] {
    fleet.take_changed();
    leases.map(|lease| fleet.binding(lease).host_id)
}

#[test]
fn l30_the_record_is_made_before_the_spec_is_written() {
    let mut rig = allocating(json!({"rack": "r1"}));
    rig.step();
    rig.shows(Type::Progressing, "True/Allocating")
        .expect(RUNNING, &["provision"])
        .shows(Type::Allocated, "True/Allocated");
    let assign = Write::Edit(Edit::Assign { host_id: "h1".into(), host_class: CLASS.into() });
    assert!(matches!(&rig.writes[1], Write::PutRecord(record) if record.host == "h1") && rig.writes[2] == assign);
    assert_eq!(rig.phases(), [Phase::Allocating, Phase::Progressing]);
}

#[test]
fn l30_a_host_that_was_claimed_before_a_crash_is_kept() {
    let mut rig = allocating(json!({}));
    rig.records.insert("h2".into(), record("h2", &rig.lease, None));
    assert_eq!(rig.expect(RUNNING, &["provision"]).lease.spec.host_id, "h2");
    assert_eq!(rig.records.len(), 1);
}

#[test]
fn l30_blanking_a_placed_lease_does_not_get_it_a_second_host() {
    let mut rig = allocating(json!({}));
    rig.expect(RUNNING, &["provision"]).edit(unplaced()).expect(RUNNING, &[]);
    assert_eq!((rig.lease.spec.host_id.as_str(), rig.lease.spec.host_class.as_str()), ("h1", CLASS));
    assert_eq!(rig.records.len(), 1);
}

/// With the record of `h1`, which is not yet in its spec, and which an operator has just cordoned.
fn claim_to_hand_back() -> Rig {
    let mut rig = allocating(json!({"rack": "r1"}));
    while rig.records.is_empty() {
        rig.step();
    }
    rig.withdraw(Some(Withdrawal::Cordoned)).writes.clear();
    rig
}

#[test]
fn a_claim_is_handed_back_only_with_proof_that_the_lease_has_not_changed() {
    let mut rig = claim_to_hand_back();
    rig.step();
    assert!(matches!(rig.writes[..], [Write::Status(_), Write::DeleteRecord(_)]), "{:?}", rig.writes);
}

#[test]
fn a_record_whose_deletion_got_no_answer_is_not_relied_on_again() {
    let mut rig = claim_to_hand_back();
    rig.store_loses = |write| matches!(write, Write::DeleteRecord(_));
    rig.step();
    rig.withdraw(None).store_loses = |_| false;
    rig.expect(RUNNING, &["provision"]);
    let first = rig.writes.iter().find(|write| !matches!(write, Write::Status(_)));
    assert!(matches!(first, Some(Write::DeleteRecord(_))), "{first:?}");
}

#[test]
fn a_lease_that_is_paused_as_it_claims_keeps_its_room_under_the_quota() {
    let (mut fleet, quotas) = (fleet([]), vec![Quota { namespace: None, host_type: None, hosts: 1 }]);
    let hosts = host_list([host("h1", &[]), host("h2", &[])]);
    fleet.reconfigure(Arc::new(Policy { allocate: true, quotas, ..policy() }), Arc::new(hosts));
    let (mut claiming, next) = (lease("a", json!({})), waiter("b", 2, json!({})));
    fleet.put_lease(Arc::new(claiming.clone()));
    fleet.take_changed();
    claiming.meta.annotations.insert(PAUSED_ANNOTATION.into(), "true".into());
    claiming.meta.version += 1;
    [Arc::new(claiming), next.clone()].into_iter().for_each(|lease| fleet.put_lease(lease));
    assert_eq!(offers(&mut fleet, [&next]), [""]);
}

#[test]
fn a_lease_whose_record_is_damaged_still_counts_towards_the_quota() {
    for is_deleted in [false, true] {
        let (mut fleet, quotas) = (fleet([]), vec![Quota { namespace: None, host_type: None, hosts: 1 }]);
        let hosts = host_list([host("h1", &[]), host("h2", &[])]);
        fleet.reconfigure(Arc::new(Policy { allocate: true, quotas, ..policy() }), Arc::new(hosts));
        let (mut rig, next) = (Rig::new(json!({})), waiter("b", 2, json!({})));
        rig.bmc = |_| None;
        rig.run();
        if is_deleted {
            rig.delete();
        }
        let record = rig.records["h1"].clone();
        fleet.put_record(record.clone());
        [Arc::new(rig.lease), next.clone()].into_iter().for_each(|lease| fleet.put_lease(lease));
        fleet.take_changed();
        fleet.put_record(crate::lease::HostRecord { unreadable: true, version: Some(2), ..record });
        assert_eq!(offers(&mut fleet, [&next]), [""], "{is_deleted}");
    }
}

#[test]
fn l31_no_match_and_no_free_host_both_wait() {
    allocating(json!({"rack": "r9"})).expect("Failed D NoFreeHost", &[]).shows(Type::Allocated, "False/NoFreeHost");
    allocating(json!({})).edit(json!({"hostType": "gpu"})).expect("Failed D NoFreeHost", &[]);
    let mut rig = allocating(json!({"rack": "r1"}));
    rig.records.insert("h1".into(), record("h1", &lease("gone", json!({})), Some("linux")));
    rig.expect("Failed D NoFreeHost", &[]).records.clear();
    rig.expect(RUNNING, &["provision"]);
}

#[test]
fn a_selector_as_osac_writes_it_gets_a_host() {
    for selector in
        [json!({}), json!({"managedBy": "baremetal", "provisionState": "available"}), json!({"hostType": "compute"})]
    {
        allocating(selector).edit(json!({"hostType": null})).expect(RUNNING, &["provision"]);
    }
    let mut rig = allocating(json!({"managedBy": "baremetal"}));
    rig.hosts = host_list([host("h1", &[("managedBy", "agent")])]);
    rig.expect("Failed D NoFreeHost", &[]);
}

#[test]
fn the_oldest_lease_is_served_first_whatever_it_asks_for() {
    let mut fleet = fleet([host("h1", &[("rack", "r1")])]);
    fleet.put_record(record("h1", &lease("gone", json!({})), Some("linux")));
    let (young, old) = (waiter("a", 30, json!({})), waiter("b", 20, json!({"rack": "r1"})));
    let hopeless = waiter("c", 10, json!({"rack": "r2"}));
    [&young, &old, &hopeless].into_iter().for_each(|lease| fleet.put_lease(lease.clone()));
    assert_eq!(offers(&mut fleet, [&young, &old, &hopeless]), ["", "", ""]);
    fleet.remove_record("h1", 1);
    assert_eq!(offers(&mut fleet, [&young, &old, &hopeless]), ["", "h1", ""]);
    fleet.remove_lease(&old.key, &old.meta.uid);
    assert_eq!(offers(&mut fleet, [&young, &hopeless]), ["h1", ""]);
}

#[test]
fn a_host_that_is_held_named_dirty_or_unreadable_is_offered_to_no_one() {
    let mut fleet = fleet(["h1", "h2", "h3", "h4", "h5"].map(|id| host(id, &[])));
    let (holder, gone) = (lease("holder", json!({})), lease("gone", json!({})));
    fleet.put_record(record("h1", &holder, None));
    fleet.put_lease(Arc::new(holder));
    fleet.put_lease(Arc::new(lease("foreign", json!({"externalHostID": "h2", "hostClass": "other"}))));
    fleet.put_record(record("h3", &gone, Some("linux")));
    fleet.put_record(crate::lease::HostRecord { unreadable: true, ..record("h4", &gone, None) });
    let (first, second) = (waiter("a", 1, json!({})), waiter("b", 2, json!({})));
    [&first, &second].into_iter().for_each(|lease| fleet.put_lease(lease.clone()));
    assert_eq!(offers(&mut fleet, [&first, &second]), ["h5", ""]);
    fleet.put_lease(Arc::new(lease("late", json!({"externalHostID": "h5"}))));
    assert!(fleet.take_changed().contains(&first.key));
    assert_eq!(offers(&mut fleet, [&first, &second]), ["", ""]);
}

#[test]
fn a_paused_lease_keeps_no_host_from_the_others() {
    let mut fleet = fleet([host("h1", &[])]);
    let (mut paused, next) = (waiter("a", 1, json!({})), waiter("b", 2, json!({})));
    Arc::make_mut(&mut paused).meta.annotations.insert(PAUSED_ANNOTATION.into(), "true".into());
    [&paused, &next].into_iter().for_each(|lease| fleet.put_lease(lease.clone()));
    assert_eq!(offers(&mut fleet, [&paused, &next]), ["", "h1"]);
}

#[test]
fn a_freed_host_wakes_one_lease_of_a_long_queue() {
    let mut fleet = fleet((0..200).map(|n| host(&format!("h{n:03}"), &[])));
    let leases = Vec::from_iter((0..400).map(|n| waiter(&format!("l{n}"), n, json!({}))));
    leases.iter().rev().for_each(|lease| fleet.put_lease(lease.clone()));
    fleet.take_changed();
    for (n, lease) in leases.iter().enumerate() {
        assert_eq!(fleet.binding(lease).host_id, if n < 200 { format!("h{n:03}") } else { String::new() });
    }
    fleet.remove_lease(&leases[7].key, &leases[7].meta.uid);
    assert_eq!(Vec::from_iter(fleet.take_changed()), [leases[200].key.clone(), leases[7].key.clone()]);
    assert_eq!(fleet.binding(&leases[200]).host_id, "h007");
}
