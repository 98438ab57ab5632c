//! Which host a lease gets, how it leaves a bad one, and what it says when there is none.

use serde_json::json;

use super::site::*;
use crate::{
    config::{Host, InventoryPolicy},
    host::{Hardware, HostState, PowerState},
    lease::{EXPIRES_ANNOTATION, HostRecord, Phase},
    plan::{
        fleet::allocator::{Requirements, pool::Pool},
        tests::fixtures::*,
    },
};

fn sized(cores: u32, memory: u32, gpus: u32) -> Hardware {
    Hardware { cores: Some(cores), memory_gib: Some(memory), gpus: Some(gpus), ..Hardware::default() }
}

fn has_claimed(site: &Site) -> bool {
    site.records.contains_key("h1")
}

fn is_assigned(site: &Site) -> bool {
    site.leases[&key("a")].has_finalizer()
}

#[test]
fn a_lease_leaves_each_host_that_fails_its_check_and_takes_the_first_that_recovers() {
    let mut site = Site::new(plain(3));
    site.break_bmc("h1").break_bmc("h2").add("a", json!({})).expect("a=h3");
    site.shows("h1", HostState::Faulty, "The BMC is silent").add("b", json!({})).says("b", "1 leased, 2 faulty");
    site.mend_bmc("h2").expect("b=h2");

    let mut site = Site::new(plain(1));
    assert!(site.break_bmc("h1").add("a", json!({})).expect("a=NoFreeHost").records.is_empty());
    site.mend_bmc("h1").expect("a=h1");
}

#[test]
fn a_host_that_shows_the_wrong_serial_is_not_assigned() {
    let mut site = Site::new([Host { serial: Some("another".into()), ..host("h1", &[]) }]);
    site.add("a", json!({})).says("a", "different machine");
    assert_eq!(site.leases[&key("a")].spec.host_id, "");
}

#[test]
fn a_claim_is_given_up_if_the_host_would_no_longer_be_offered() {
    let changes: [fn(&mut Site) -> &mut Site; 4] = [
        |site| site.cordon("h1", false),
        |site| site.cordon("h1", true).crash(),
        |site| site.edit_status("h1", |status| status.bmc_fault = Some("Silent".into())),
        |site| site.edit("a", |lease| edit_spec(lease, &selecting(json!({"rack": "r2"})))),
    ];
    for change in changes {
        let mut site = Site::new([host("h1", &[]), host("h2", &[("rack", "r2")])]);
        change(site.add("a", json!({})).step_until("a", has_claimed)).expect("a=h2");
        assert_eq!(Vec::from_iter(site.records.keys()), ["h2"]);
    }
}

#[test]
fn a_host_that_turns_out_to_be_another_leases_machine_is_given_up_for_good() {
    let mut site = Site::new(plain(3));
    let identity = reading("twin", PowerState::On).identity;
    let holder = site.add("holder", naming("h3")).leases[&key("holder")].clone();
    site.put_record(HostRecord { identity: Some(identity.clone()), ..record("h3", &holder, None) });
    site.add("a", json!({})).step_until("a", has_claimed).fleet.sight("h1", &identity);
    site.review().expect("a=h2").shows("h1", HostState::Leased, "The lease lab/holder holds it, under the id h3");
}

#[test]
fn a_host_that_fails_before_its_first_preflight_is_left_but_not_one_that_has_passed() {
    let mut site = Site::new(plain(3));
    site.add("a", json!({})).step_until("a", is_assigned).break_bmc("h1").expect("a=h2");
    assert_eq!(Vec::from_iter(site.records.keys()), ["h2"]);
    assert_eq!(site.break_bmc("h2").crash().run().leases[&key("a")].spec.host_id, "h2");
}

#[test]
fn a_lease_that_has_left_its_host_and_found_no_other_can_be_deleted() {
    let mut site = Site::new(plain(1));
    site.add("a", json!({})).step_until("a", is_assigned).break_bmc("h1").expect("a=NoFreeHost").crash();
    assert!(site.expect("a=NoFreeHost").delete("a").run().leases.is_empty());
}

#[test]
fn a_host_that_a_person_named_for_a_waiting_lease_is_not_left() {
    let mut site = Site::new(plain(2));
    site.break_bmc("h1").add("a", json!({"hostType": "gpu"})).run().edit("a", |lease| edit_spec(lease, &naming("h1")));
    assert_eq!(site.expect("a=BmcAuthFailed").leases[&key("a")].spec.host_id, "h1");
}

#[test]
fn an_expired_lease_that_has_no_host_holds_nobody_up() {
    for spec in [json!({}), naming("h1")] {
        let mut site = Site::new(plain(1));
        site.add_with("late", spec, |lease| {
            lease.meta.annotations.insert(EXPIRES_ANNOTATION.into(), "2020-01-01T00:00:00Z".into());
        });
        site.add("next", json!({})).expect("late=Expired next=h1");
    }
}

#[test]
fn a_lease_says_why_there_is_no_host() {
    let hosts = (1..=6).map(|n| host(&format!("h{n}"), &[("rack", "r1")]));
    let mut site = Site::new(hosts.chain([typed("g1", "gpu")]));
    site.add("holder", naming("h1"))
        .add("other", naming("h2"))
        .leave_dirty("h3")
        .cordon("h4", false)
        .cordon("h5", true);
    site.edit_status("h6", |status| status.bmc_fault = Some("Silent".into()));
    for (spec, words) in [
        (json!({}), "No host of type \"compute\" is free: 2 leased, 1 dirty, 2 cordoned, 1 faulty."),
        (json!({"hostType": "Comptue"}), "No host has the type \"Comptue\". The nearest spelling is \"compute\"."),
        (selecting(json!({"rack": "r9"})), "matches the selector rack=r9. No host has the label rack=r9."),
        (selecting(json!({"hostleased.io/gpu": "8"})), "The nearest key for hardware is hostleased.io/gpus."),
        (selecting(json!({"hostleased.io/gpus": "8"})), "adds [inventory]"),
    ] {
        site.add("a", spec).expect("a=NoFreeHost").says("a", words);
        assert!(!format!("{:?}", site.leases[&key("a")]).contains("INC-42"));
        site.delete("a");
    }
    site.configure(|policy| policy.inventory = Some(InventoryPolicy::default()));
    site.add("a", selecting(json!({"hostleased.io/gpus": "8"}))).says("a", "has not been read yet");
    site.add("b", json!({})).run().cordon("h6", false).says("b", "3 cordoned.");
}

#[test]
fn a_long_queue_learns_of_new_counts_a_few_leases_at_a_time() {
    let mut site = Site::new(plain(2));
    site.cordon("h1", false).cordon("h2", false);
    (0..100).for_each(|n| _ = site.add(&format!("l{n}"), json!({})));
    site.run().status_writes = 0;
    for _ in 0..3 {
        site.leave_dirty("h1").run().clear("h1").run();
    }
    assert_eq!(site.leave_dirty("h1").run().status_writes, 0);
    for round in 1..=7 {
        site.fleet.refresh_waiting();
        assert_eq!(site.review().run().status_writes, 100.min(16 * round));
    }
    site.says("l99", "1 dirty, 1 cordoned");
}

#[test]
fn a_lease_can_ask_by_hardware() {
    let names = |name: &str| Some(name.to_owned());
    let hardware = Hardware {
        manufacturer: names("Dell Inc."),
        model: names("PowerEdge XE9680"),
        gpu_model: names("NVIDIA H100 80GB"),
        ..sized(64, 244, 8)
    };
    for (key, suiting, others) in [
        ("cores", &["64", ">=64", " >= 8"][..], &["63", ">=65"][..]),
        ("gpus", &["8", ">=0"], &["0", ">=9"]),
        ("memory-gib", &["244", "256", ">=256", ">=128"], &["128", "260", ">=260", ">=4294967295"]),
        ("manufacturer", &["dell"], &["HPE"]),
        ("model", &["xe96"], &["Dell"]),
        ("gpu-model", &["H100"], &["A100"]),
    ] {
        for value in suiting.iter().chain(others) {
            let lease = lease("a", selecting(json!({format!("hostleased.io/{key}"): value})));
            let (requirements, host) = (Requirements::of(&lease.spec).unwrap(), host("h1", &[]));
            assert_eq!(requirements.are_met_by(&host, Some(&hardware)), suiting.contains(value), "{key} {value}");
            assert!(
                !requirements.are_met_by(&host, Some(&Hardware::default())) && !requirements.are_met_by(&host, None)
            );
        }
    }
}

#[test]
fn a_bad_hardware_value_is_named_beside_a_good_one() {
    for value in ["", "eight", ">8", "<=8", "-1", "1.5", "512GiB", "99999999999"] {
        let mut site = Site::new(plain(1));
        site.add("a", selecting(json!({"hostleased.io/memory-gib": value}))).expect("a=InvalidSpec");
        site.says("a", &format!("memory-gib is \"{value}\", and must be a whole number such as \"8\" or \">=8\"."));
        assert_eq!(site.leases[&key("a")].status.phase, Some(Phase::Failed));
        site.edit("a", |lease| edit_spec(lease, &json!({"selector": null}))).expect("a=h1");
    }
}

#[test]
fn the_smallest_host_goes_first_and_an_unread_one_before_one_with_gpus() {
    let mut site = Site::new((1..=5).map(|n| typed(&format!("h{n}"), &format!("t{n}"))));
    site.fit("h1", sized(8, 64, 1)).fit("h3", sized(8, 512, 0)).fit("h4", sized(32, 64, 0)).fit("h5", sized(16, 64, 0));
    for (name, host_type) in
        [("a", json!("*")), ("b", json!(null)), ("c", json!("")), ("d", json!("*")), ("e", json!("*"))]
    {
        site.add(name, json!({"hostType": host_type}));
    }
    site.expect("a=h5 b=h4 c=h3 d=h2 e=h1");
}

#[test]
fn a_waiting_lease_gets_a_host_once_its_hardware_is_known() {
    let mut site = Site::new(plain(2));
    site.add("a", selecting(json!({"hostleased.io/gpus": ">=4"}))).fit("h1", sized(8, 64, 0)).expect("a=NoFreeHost");
    site.fit("h2", sized(8, 64, 4)).expect("a=h2");
}

#[test]
fn only_the_hosts_with_the_rarest_label_are_looked_at() {
    let hosts = (0..1000).map(|n| host(&format!("h{n:03}"), &[("rack", &format!("r{}", n / 10)), ("disk", "ssd")]));
    let requirements = Requirements::of(&lease("a", selecting(json!({"disk": "ssd", "rack": "r7"}))).spec).unwrap();
    assert_eq!(Pool::new(&host_list(hosts)).shortlist(&requirements), Vec::from_iter(70..80));
}
