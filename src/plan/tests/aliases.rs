//! One machine under several ids.

use std::sync::Arc;

use serde_json::json;

use super::{fixtures::*, rig::Rig};
use crate::{
    config::{Address, Host, Policy},
    host::PowerState,
    lease::{HostRecord, Kind, Lease},
    plan::{Action, Claim, FleetIndex},
};

fn elsewhere(id: &str) -> Host {
    Host { address: Address { origin: format!("https://{id}"), system: None }, ..host(id, &[]) }
}

fn renamed() -> Host {
    Host { previous_ids: vec!["h1".into()], ..host("r4", &[]) }
}

/// As a daemon finds the store that `rig` leaves, with another host list and one more lease.
fn fleet_after(rig: &Rig, hosts: impl IntoIterator<Item = Host>, next: &Lease) -> FleetIndex {
    let policy = Arc::new(Policy { allocate: true, ..policy() });
    let mut fleet = FleetIndex::new(policy, Arc::new(host_list(hosts)), Kind::HostLease, &[]);
    [&rig.lease, next].into_iter().for_each(|lease| fleet.put_lease(Arc::new(lease.clone())));
    rig.records.values().for_each(|record| fleet.put_record(record.clone()));
    fleet.take_changed();
    fleet
}

#[test]
fn a_lease_keeps_a_host_that_lists_its_previous_id() {
    let mut rig = Rig::ready();
    rig.hosts = host_list([renamed()]);
    assert_eq!(rig.wait(60).expect("Ready Ready", &[]).writes, []);
    rig.delete().expect("Deleting P Deprovisioning", &["deprovision"]);
    assert!(matches!(rig.sent.last(), Some(Action::Launch { host_id, .. }) if host_id == "r4"));
}

#[test]
fn a_new_lease_cannot_take_a_previous_id() {
    let mut rig = Rig::new(json!({}));
    rig.hosts = host_list([renamed()]);
    rig.expect("Failed D S UnknownHost", &[]);
}

#[test]
fn a_renamed_host_goes_to_no_other_lease_until_its_record_is_gone() {
    let by_serial = Host { serial: Some("sn-h1".into()), ..elsewhere("r4") };
    for entry in [renamed(), host("r4", &[]), by_serial] {
        let (rig, claimant, waiting) =
            (Rig::ready(), lease("b", json!({"externalHostID": "r4"})), lease("b", unplaced()));
        let binding = fleet_after(&rig, [entry.clone()], &claimant).binding(&claimant);
        assert_eq!((binding.claim, binding.alias.as_deref()), (Claim::HeldByOther, Some("h1")));

        let mut fleet = fleet_after(&rig, [entry], &waiting);
        assert_eq!(fleet.binding(&waiting).host_id, "");
        fleet.remove_lease(&rig.lease.key, &rig.lease.meta.uid);
        fleet.remove_record("h1", 1);
        assert!(fleet.take_changed().contains(&waiting.key));
        assert_eq!(fleet.binding(&waiting).host_id, "r4");
    }
}

#[test]
fn a_rename_is_noticed_even_if_the_record_is_unreadable() {
    let (mut rig, waiting) = (Rig::ready(), lease("b", unplaced()));
    let damaged = HostRecord { holder: Default::default(), unreadable: true, ..record("h1", &rig.lease, None) };
    rig.records.insert("h1".into(), damaged);
    assert_eq!(fleet_after(&rig, [host("r4", &[])], &waiting).binding(&waiting).host_id, "");
}

#[test]
fn a_host_that_only_left_the_list_holds_up_no_other() {
    let waiting = lease("b", unplaced());
    assert_eq!(fleet_after(&Rig::ready(), [elsewhere("h2")], &waiting).binding(&waiting).host_id, "h2");
}

#[test]
fn a_bmc_that_shows_another_leases_machine_is_not_touched() {
    let holder = lease("z", json!({"externalHostID": "h2"}));
    let identity = Some(reading("h1", PowerState::On).identity);
    let mut rig = Rig::new(json!({"poweredOn": true}));
    rig.records.insert("h2".into(), HostRecord { identity, ..record("h2", &holder, Some("linux")) });
    rig.others.push(holder);
    rig.expect("Progressing D HostConflict", &[]).says("same machine as \"h2\"").records.remove("h2");
    rig.expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn of_two_leases_that_read_one_machine_at_once_the_first_goes_ahead() {
    let leases = ["h1", "h2"].map(|id| lease(id, json!({"externalHostID": id})));
    let mut fleet =
        FleetIndex::new(Arc::new(policy()), Arc::new(host_list(["h1", "h2"].map(elsewhere))), Kind::HostLease, &[]);
    for lease in leases.iter().rev() {
        fleet.put_lease(Arc::new(lease.clone()));
        fleet.put_record(record(&lease.spec.host_id, lease, None));
        fleet.sight(&lease.spec.host_id, &reading("one", PowerState::On).identity);
    }
    assert_eq!(leases.map(|lease| fleet.binding(&lease).alias), [Some("h2".into()), None]);
}
