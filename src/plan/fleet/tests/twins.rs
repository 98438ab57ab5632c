//! One machine under ids that the host list does not connect.

use serde_json::json;

use super::site::*;
use crate::{
    config::{Address, Host},
    host::{Cordon, HostState::*, Identity},
    lease::{HostRecord, Kind, Lease},
    plan::tests::fixtures::*,
};

const MAINTENANCE: &str = "An operator has it in maintenance, under the id";

fn at(id: &str, origin: &str) -> Host {
    Host { address: Address { origin: format!("https://{origin}"), system: None }, ..host(id, &[]) }
}

fn shown(serial: &str) -> Option<Identity> {
    Some(Identity::shown(Some(serial), None, None))
}

fn read_as(serials: &[&str]) -> Site {
    let ids = Vec::from_iter((1..=serials.len()).map(|number| format!("h{number}")));
    let mut site = Site::new(ids.iter().map(|id| at(id, id)));
    ids.iter().zip(serials).for_each(|(id, serial)| _ = site.edit_status(id, |status| status.identity = shown(serial)));
    site
}

#[test]
fn of_two_entries_for_one_machine_only_one_is_ever_free() {
    let (mut site, twice) =
        (read_as(&["SN-h1", "sn-H1"]), "It shows the same machine as h1, and only one entry may have that");
    site.shows("h1", Free, "").shows("h2", Faulty, twice).crash().shows("h2", Faulty, twice);
    site.add("a", json!({})).add("b", json!({})).expect("a=h1 b=NoFreeHost");
    site.shows("h2", Leased, "The lease lab/a holds it, under the id h1");
    site.edit_status("h2", |status| status.identity = shown("S2")).expect("a=h1 b=h2");
}

#[test]
fn a_serial_is_not_enough_if_the_uuids_differ_or_many_hosts_show_it() {
    let mut site = read_as(&["S1", "S1"]);
    for id in ["h1", "h2"] {
        let uuid = format!("4c4c4544-0000-4000-8000-00000000000{}", &id[1..]);
        site.edit_status(id, |status| status.identity = Some(Identity::shown(Some("S1"), None, Some(&uuid))));
    }
    site.cordon("h1", true).shows("h2", Free, "");
    read_as(&["Chassis serial"; 17]).cordon("h1", true).shows("h2", Free, "");
}

#[test]
fn a_cordon_holds_for_every_entry_of_the_machine() {
    let listed = Site::new(["h1", "h2"].map(|id| Host { serial: Some("S1".into()), ..at(id, id) }));
    for mut site in [read_as(&["S1", "S1"]), listed] {
        site.cordon("h2", true).shows("h1", Maintenance, &format!("{MAINTENANCE} h2"));
        site.add("any", json!({})).add("named", naming("h1")).expect("any=NoFreeHost named=HostUnavailable");
        site.delete("named").uncordon("h2").run().shows("h1", Leased, "The lease lab/any holds it");
    }
}

#[test]
fn a_cordon_follows_a_renamed_host_by_its_address_or_its_serial() {
    let cordon = Cordon { host: "old".into(), maintenance: true, version: Some(1), ..Cordon::default() };
    let by_address = Cordon { address: Some("https://h1".into()), ..cordon.clone() };
    for cordon in [by_address, Cordon { serial: Some("S1".into()), ..cordon }] {
        let mut site = read_as(&["S1", "S2"]);
        site.cordons.insert("old".into(), cordon);
        site.crash().configure(|_| {}).shows("h1", Maintenance, &format!("{MAINTENANCE} old")).shows("h2", Free, "");
        site.add("named", naming("h1")).expect("named=HostUnavailable").uncordon("old").expect("named=h1");
    }
}

#[test]
fn a_twin_that_only_the_allocator_s_check_has_found_is_not_offered_again() {
    let mut site = Site::new([at("h1", "h1"), Host { serial: Some("S1".into()), ..at("h2", "h2") }]);
    site.cordon("h2", false).add("a", json!({})).step_until("a", |site| site.records.contains_key("h1"));
    site.fleet.sight("h1", &shown("S1").unwrap());
    site.review().expect("a=NoFreeHost").uncordon("h2").expect("a=h1");
}

#[test]
fn what_a_lease_left_under_an_old_id_makes_the_new_one_dirty_and_stops_its_wipe() {
    let mut site = read_as(&["S1"]);
    site.put_record(HostRecord { identity: shown("S1"), ..record("old", &lease("gone", json!({})), Some("linux")) });
    site.shows("h1", Dirty, "The lease lab/gone left it unwiped, under the id old");
    let wipe = Lease::host_wipe(Kind::HostLease, &site.hosts[0], "h1", CLASS, "linux", START);
    let user = site.fleet.binding(&wipe).other_user;
    assert_eq!(user.as_deref(), Some("the host has been left unwiped, under the id old"));
}
