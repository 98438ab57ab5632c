//! Where a host stands.

use std::{collections::BTreeSet, sync::Arc};

use kube::core::{Expression, Selector};
use serde_json::json;

use super::site::*;
use crate::{
    config::{Host, InventoryPolicy},
    host::{Health, HostState::*, Part, PartKind, Withdrawal},
    lease::{HostRecord, Kind, Lease, LeaseKey},
    plan::{Claim, FleetIndex, tests::fixtures::*},
};

fn wipe_of(id: &str) -> Lease {
    Lease::host_wipe(Kind::HostLease, &host(id, &[]), id, CLASS, "linux", START)
}

#[test]
fn a_host_shows_the_first_state_that_applies_and_only_a_free_one_is_given_out() {
    let mut site = Site::new(plain(1));
    site.shows("h1", Free, "").edit_status("h1", |status| status.health = Some(Health::Critical));
    site.shows("h1", Faulty, "The BMC gives its health as Critical")
        .add("waiting", json!({}))
        .expect("waiting=NoFreeHost");
    site.cordon("h1", false).shows("h1", Cordoned, "An operator has cordoned it");
    site.leave_dirty("h1").shows("h1", Dirty, "The lease lab/gone left it unwiped");
    site.add("a", naming("h1")).shows("h1", Leased, "The lease lab/a names it");
    site.cordon("h1", true).shows("h1", Maintenance, "An operator has it in maintenance");
    assert_eq!(site.fleet.host("h1").unwrap().lease, Some(key("a")));

    site.delete("a").expect("waiting=NoFreeHost").uncordon("h1").expect("waiting=NoFreeHost");
    site.clear("h1").expect("waiting=NoFreeHost").edit_status("h1", |status| status.health = Some(Health::Warning));
    assert!(site.shows("h1", Free, "").fleet.host("h1").unwrap().offered);
    site.expect("waiting=h1").shows("h1", Leased, "The lease lab/waiting holds it");
}

#[test]
fn each_other_cause_is_named() {
    let mut site = Site::new((1..=4).map(|n| host(&format!("h{n}"), &[("rack", &format!("r{n}"))])));
    let not_r1 = Selector::from(Expression::NotEqual("rack".into(), "r1".into()));
    site.configure(|policy| policy.allocate_selector = Some(not_r1));
    site.shows("h1", Cordoned, "It does not match allocate_selector");
    site.put_record(HostRecord { host: "h2".into(), unreadable: true, ..HostRecord::default() });
    site.shows("h2", Dirty, "Its record is damaged, or was written by a later release");
    site.edit_status("h3", |status| status.missing.push(Part { kind: PartKind::Dimm, id: "A1".into() }));
    site.shows("h3", Faulty, "DIMM A1 is missing");
    site.edit_status("h4", |status| status.awaits_comparison = true).shows("h4", Free, "");
    site.configure(|policy| policy.inventory = Some(InventoryPolicy::default()));
    site.shows("h4", Dirty, "Its parts are being compared with those that it had before its last lease");
    site.add("any", json!({})).add("named", naming("h1")).expect("any=NoFreeHost named=h1");
}

#[test]
fn what_is_stored_under_a_previous_id_still_counts() {
    let mut site = Site::new([Host { previous_ids: vec!["old".into()], ..host("h1", &[]) }]);
    site.edit_status("old", |status| status.bmc_fault = Some("Silent".into())).shows("h1", Faulty, "Silent");
    site.fleet.take_changed_hosts();
    site.cordon("old", false).shows("h1", Cordoned, "An operator has cordoned it, under the id old");
    assert_eq!(site.fleet.take_changed_hosts(), BTreeSet::from(["h1".to_owned()]));
    site.leave_dirty("old").shows("h1", Dirty, "The lease lab/gone left it unwiped, under the id old");

    site.add("a", naming("h1")).cordon("h1", false).cordon("old", true);
    let binding = &site.bindings[&key("a")];
    assert_eq!(binding.withdrawal, Some(Withdrawal::Maintenance));
    assert!(binding.host_status.as_ref().is_some_and(|status| status.is_faulty()));
}

#[test]
fn a_late_watch_undoes_no_cordon_and_no_status() {
    let mut site = Site::new(plain(1));
    let (cordon, ended) = (site.cordon("h1", true).cordons["h1"].clone(), site.uncordon("h1").version);
    site.fleet.put_cordon(cordon.clone());
    site.shows("h1", Free, "").cordon("h1", false);
    site.fleet.put_cordon(cordon);
    site.fleet.remove_cordon("h1", ended);
    site.shows("h1", Cordoned, "An operator has cordoned it").uncordon("h1");

    let sound = site.edit_status("h1", |_| {}).statuses["h1"].clone();
    site.edit_status("h1", |status| status.bmc_fault = Some("Silent".into()));
    site.fleet.remove_status("h1", sound.version.unwrap());
    site.fleet.put_status(sound);
    site.shows("h1", Faulty, "Silent");
}

#[test]
fn a_wipe_yields_to_a_lease_that_is_on_the_host_but_not_to_one_that_waits() {
    for (prepare, wipe_wins) in
        [((|_| {}) as fn(&mut Lease), true), (add_finalizer, false), (provision_elsewhere, false)]
    {
        let mut site = Site::new(plain(1));
        site.add_with("a", naming("h1"), prepare).put(wipe_of("h1"));
        let is_outranked = |key: &LeaseKey| site.bindings[key].claim == Claim::HeldByOther;
        assert_eq!((is_outranked(&key("a")), is_outranked(&LeaseKey::of_wipe("h1"))), (wipe_wins, !wipe_wins));
    }
}

#[test]
fn a_host_under_its_own_wipe_is_dirty_whichever_namespaces_are_watched() {
    let (wipe, hosts) = (Arc::new(wipe_of("h1")), Arc::new(host_list(plain(1))));
    let mut fleet = FleetIndex::new(Arc::new(policy()), hosts, Kind::HostLease, &["lab".into()]);
    fleet.put_lease(wipe.clone());
    fleet.put_record(record("h1", &wipe, None));
    let summary = fleet.host("h1").unwrap();
    assert_eq!((summary.state, summary.lease, summary.wipe), (Dirty, None, Some(wipe.key.clone())));
    fleet.remove_lease(&wipe.key, &wipe.meta.uid);
    assert_eq!(fleet.orphaned_records().count(), 1);
}

#[test]
fn a_lease_whose_host_is_withdrawn_before_it_has_the_finalizer_gets_another() {
    for maintenance in [false, true] {
        let mut site = Site::new(plain(2));
        site.add("a", json!({})).step_until("a", |site| site.leases[&key("a")].spec.host_id == "h1");
        site.cordon("h1", maintenance).expect("a=h2");
        assert!(!site.records.contains_key("h1"));
    }
}
