//! How many hosts a namespace may have.

use serde_json::json;

use super::site::*;
use crate::{
    config::Quota,
    lease::{Kind, Lease},
    plan::tests::fixtures::*,
};

/// Three plain hosts, and two with GPUs.
fn site(quotas: &[Quota]) -> Site {
    let mut site = Site::new(plain(3).into_iter().chain([typed("g1", "gpu"), typed("g2", "gpu")]));
    site.configure(|policy| policy.quotas = quotas.to_vec());
    site
}

#[test]
fn a_lease_past_the_quota_waits_however_it_asks_and_holds_nobody_up() {
    for (first, second) in [(json!({}), json!({})), (naming("h1"), json!({})), (json!({}), naming("h2"))] {
        let mut site = site(&[quota("*", None, 1)]);
        site.add("a", first).add("b", second).expect("a=h1 b=QuotaExceeded");
        site.says("b", "The namespace \"lab\" would pass its quota of 1 host.").crash().expect("b=QuotaExceeded");
        site.add("other/c", json!({})).expect("other/c=h2").delete("other/c").expect("b=QuotaExceeded");
        site.delete("a").run();
        assert!(site.outcome(&key("b")).starts_with('h'));
    }
}

#[test]
fn of_two_that_name_their_hosts_at_once_the_older_goes_ahead() {
    let mut site = site(&[quota("lab", None, 1)]);
    site.add("z", naming("h2")).add("a", naming("h1")).crash().expect("z=h2 a=QuotaExceeded");
    site.add("other/b", naming("h1")).expect("other/b=h1 a=HostConflict").delete("z").expect("a=HostConflict");
}

#[test]
fn a_lease_that_waits_for_its_host_takes_no_room() {
    let mut site = site(&[quota("lab", None, 1)]);
    site.add("other/holder", naming("h1")).leave_dirty("h2").cordon("h3", false).run();
    site.add("a", naming("h1")).add("b", naming("h2")).add("c", naming("h3")).add("d", naming("g1"));
    site.expect("a=HostConflict b=NeedsDecision d=g1").delete("other/holder").expect("a=QuotaExceeded");
}

#[test]
fn the_type_is_the_hosts_and_an_entry_replaces_only_that_of_its_type() {
    let mut site = site(&[quota("*", Some("gpu"), 1), quota("*", None, 1), quota("lab", None, 3)]);
    site.add("a", naming("g1")).add("b", json!({"hostType": "*"})).add("c", naming("g2"));
    site.expect("a=g1 b=h1 c=QuotaExceeded").says("c", "1 host of type \"gpu\"");
    site.add("d", json!({})).add("e", json!({})).expect("d=h2 e=QuotaExceeded").says("e", "quota of 3 hosts.");
    site.configure(|policy| policy.quotas.push(quota("lab", Some("gpu"), 2))).delete("d").expect("c=g2");
}

#[test]
fn a_lease_that_has_its_host_keeps_it() {
    let mut site = site(&[]);
    site.add("a", json!({})).add("b", naming("h2")).run().configure(|policy| policy.quotas = vec![quota("*", None, 0)]);
    site.add_with("inherited", naming("h3"), add_finalizer).add("new", naming("g1"));
    site.expect("a=h1 b=h2 inherited=h3 new=QuotaExceeded").says("new", "An operator must raise the quota.");
    site.crash().expect("a=h1 b=h2 inherited=h3").clear("h2").expect("b=h2");
}

#[test]
fn moving_to_another_host_is_no_way_past_a_quota() {
    let mut site = site(&[quota("*", Some("gpu"), 0)]);
    site.add("a", naming("h1")).expect("a=h1").edit("a", |lease| edit_spec(lease, &naming("g1"))).run();
    assert!(site.expect("a=QuotaExceeded").records.is_empty());
}

#[test]
fn a_claim_that_lands_after_its_offer_was_withdrawn_needs_room_again() {
    let mut site = site(&[quota("*", None, 1)]);
    site.add("a", json!({})).step_until("a", |site| site.leases[&key("a")].status.phase.is_some());
    site.step_until("a", |site| !site.in_flight.is_empty()).cordon("h1", false).cordon("h2", false).cordon("h3", false);
    site.add("b", naming("g1")).uncordon("h1").expect("a=QuotaExceeded b=g1");
    assert_eq!(site.records.len(), 1);
}

#[test]
fn a_group_needs_room_for_all_its_members() {
    let mut site = site(&[quota("*", None, 2)]);
    site.add("a", json!({})).add_group("g", 2, json!({})).expect("a=h1 g1=QuotaExceeded g2=QuotaExceeded");
    site.says("g1", "needs 2 hosts at once. The namespace").delete("a");
    // The room comes free before the record of h1 is swept.
    site.expect("g1=h2 g2=h3");
}

#[test]
fn a_group_that_takes_any_type_is_spread_over_those_that_have_room() {
    let mut site = site(&[quota("*", Some("gpu"), 1)]);
    site.add_with("m1", json!({"hostType": "*"}), |lease| join(lease, "m", "2"));
    site.add_with("m2", json!({"hostType": "gpu"}), |lease| join(lease, "m", "2")).expect("m1=h1 m2=g1");
}

#[test]
fn a_hosts_own_wipe_counts_for_no_quota() {
    let (mut site, wipe) = (site(&[quota("*", None, 0)]), host("h1", &[]));
    let wipe = Lease::host_wipe(Kind::HostLease, &wipe, "h1", CLASS, "linux", START);
    assert_eq!(site.put(wipe.clone()).bindings[&wipe.key].quota_exceeded, None);
}
