//! Leases that are placed together.

use serde_json::json;

use super::site::*;
use crate::{
    lease::{EXPIRES_ANNOTATION, GROUP_LABEL, GROUP_SIZE_ANNOTATION, Lease, PAUSED_ANNOTATION},
    plan::tests::fixtures::*,
};

fn annotate(name: &'static str, value: &'static str) -> impl Fn(&mut Lease) {
    move |lease| _ = lease.meta.annotations.insert(name.into(), value.into())
}

fn pair(lease: &mut Lease) {
    join(lease, "g", "2");
}

/// Takes a new group as far as its first claim.
fn claim_once<'a>(site: &'a mut Site, members: &[&str]) -> &'a mut Site {
    let claims = site.records.len();
    for name in members {
        site.step_until(name, |site| site.leases[&key(name)].status.phase.is_some());
    }
    site.step_until(members[0], |site| site.records.len() > claims)
}

#[test]
fn a_group_holds_nothing_until_it_is_complete_and_all_its_hosts_are_free() {
    let mut site = Site::new(plain(2));
    site.add_with("g1", json!({}), pair).says("g1", "has 1 of its 2 leases").add("single", json!({}));
    site.add_with("other/g2", json!({}), pair).expect("g1=NoFreeHost single=h1 other/g2=NoFreeHost");
    site.add_with("g2", json!({}), pair).says("g1", "needs 2 hosts at once").says("g2", "1 leased, 1 free");
    assert_eq!(site.records.len(), 1);
    site.delete("single").expect("g1=h1 g2=h2");
}

#[test]
fn two_groups_whose_members_arrive_in_turn_do_not_deadlock() {
    let mut site = Site::new(plain(4));
    for name in ["a1", "b1", "a2", "b2", "b3", "a3"] {
        site.add_with(name, json!({}), |lease| join(lease, &name[..1], "3"));
    }
    site.expect("b1=h1 b2=h2 b3=h3 a1=NoFreeHost a2=NoFreeHost a3=NoFreeHost");
    site.delete("b1").delete("b2").expect("a1=h1 a2=h2 a3=h4");
}

#[test]
fn a_waiting_group_reserves_only_as_many_hosts_as_it_needs_and_only_those_that_suit_it() {
    let mut site = Site::new(plain(2).into_iter().chain([typed("g1", "gpu"), typed("s1", "storage")]));
    site.add("holder", json!({"hostType": "gpu"})).run();
    site.add_with("m1", json!({}), pair).add_with("m2", json!({"hostType": "gpu"}), pair);
    site.add("a", json!({})).add("b", json!({})).add("c", json!({"hostType": "storage"}));
    site.expect("m1=NoFreeHost a=h2 b=NoFreeHost c=s1").says("b", "1 leased, 1 reserved for a group");
    site.crash().expect("b=NoFreeHost").delete("holder").expect("m1=h1 m2=g1 b=NoFreeHost");
}

#[test]
fn a_group_that_cannot_fit_holds_nobody_up() {
    let obstacles: [fn(&mut Site) -> &mut Site; 4] = [
        |site| site.cordon("h3", false),
        |site| site.leave_dirty("h3"),
        |site| site.add("holder", naming("h3")).run().cordon("h3", false),
        |site| site.configure(|policy| policy.quotas = vec![quota("lab", None, 2)]),
    ];
    for obstacle in obstacles {
        obstacle(&mut Site::new(plain(3))).add_group("g", 3, json!({})).add("other/a", json!({})).expect("other/a=h1");
    }
    let mut site = Site::new(plain(3));
    site.add_group("g", 4, json!({})).add("a", json!({})).expect("a=h1").says("g1", "too few that suit it");
}

#[test]
fn a_member_leaves_the_only_host_that_suits_another() {
    let mut site = Site::new([host("h1", &[("rack", "r1")]), host("h2", &[])]);
    site.add_with("g1", json!({}), pair).add_with("g2", selecting(json!({"rack": "r1"})), pair).expect("g1=h2 g2=h1");
}

#[test]
fn after_a_crash_between_two_claims_the_rest_of_the_group_goes_first() {
    let mut site = Site::new(plain(3));
    claim_once(site.add_group("g", 3, json!({})), &["g1", "g2", "g3"]);
    site.add_with("older", json!({}), |lease| lease.meta.created = jiff::Timestamp::UNIX_EPOCH);
    site.crash().expect("g1=h1 g2=h2 g3=h3 older=NoFreeHost");
}

#[test]
fn offers_are_withdrawn_together_until_a_member_has_claimed() {
    let mut site = Site::new(plain(2));
    site.add_group("g", 2, json!({}));
    for name in ["g1", "g2"] {
        site.step_until(name, |site| site.leases[&key(name)].status.phase.is_some());
    }
    assert_eq!(site.bindings[&key("g1")].host_id, "h1");
    assert!(site.cordon("h2", false).expect("g1=NoFreeHost g2=NoFreeHost").records.is_empty());
}

#[test]
fn a_member_that_cannot_take_a_host_keeps_the_group_waiting_and_nobody_else() {
    for (change, words) in [
        (annotate(PAUSED_ANNOTATION, "true"), "has 1 of its 2 leases, not counting 1 paused or invalid"),
        (annotate(GROUP_SIZE_ANNOTATION, "two"), "has 1 of its 2 leases, not counting 1 paused or invalid"),
        (annotate(EXPIRES_ANNOTATION, "2020-01-01T00:00:00Z"), "has 1 of its 2 leases."),
        (annotate(GROUP_SIZE_ANNOTATION, "3"), "disagree on its size, from 2 to 3"),
    ] {
        let mut site = Site::new(plain(2));
        site.add_with("g1", json!({}), pair).run().add_with("g2", json!({}), pair).edit("g2", change);
        site.add("a", json!({})).expect("g1=NoFreeHost a=h1").says("g1", words);
    }
    let mut site = Site::new(plain(2));
    site.add_group("g", 2, json!({})).delete("g2").add("a", json!({})).expect("g1=NoFreeHost a=h1");
}

#[test]
fn a_bad_size_is_named_and_the_label_alone_makes_no_group() {
    let mut site = Site::new(plain(1));
    for size in ["", "0", "-1", "two", "2.0", "1001"] {
        site.add_with("a", json!({}), |lease| join(lease, "g", size)).expect("a=InvalidSpec");
        site.says("a", &format!("group-size is \"{size}\", and must be a whole number from 1 to 1000")).delete("a");
    }
    site.add_with("a", json!({}), annotate(GROUP_SIZE_ANNOTATION, "2")).says("a", "no label hostleased.io/group");
    site.add_with("b", json!({}), |lease| _ = lease.meta.labels.insert(GROUP_LABEL.into(), "g".into())).expect("b=h1");
}

#[test]
fn after_the_first_placement_members_keep_their_hosts_and_are_placed_singly() {
    let mut site = Site::new(plain(3));
    site.break_bmc("h2").add_group("g", 3, json!({})).expect("g1=h1 g2=NoFreeHost g3=h3");
    site.crash().delete("g1").expect("g2=h1 g3=h3").delete("g2").expect("g3=h3");
    site.add_with("g4", json!({}), |lease| join(lease, "g", "3")).expect("g4=h1");
}

#[test]
fn a_new_group_is_not_a_replacement_for_namesakes_that_are_being_deleted() {
    let mut site = Site::new(plain(3));
    site.add_group("g", 2, json!({})).run().edit("g1", annotate(PAUSED_ANNOTATION, "true")).delete("g1").delete("g2");
    site.add_with("g3", json!({}), pair).expect("g3=NoFreeHost");
}

#[test]
fn a_member_that_names_its_host_counts_towards_the_size_only() {
    let mut site = Site::new(plain(3));
    site.cordon("h3", false).add_group("g", 3, json!({})).edit("g1", |lease| edit_spec(lease, &naming("h1")));
    site.expect("g1=h1 g2=NoFreeHost g3=NoFreeHost").uncordon("h3").expect("g2=h2 g3=h3");
}

#[test]
fn leases_beyond_the_size_follow_singly() {
    let mut site = Site::new(plain(3));
    for name in ["g1", "g2", "g3", "g4"] {
        site.add_with(name, json!({}), pair);
    }
    site.expect("g1=h1 g2=h2 g3=h3 g4=NoFreeHost");
}

#[test]
fn a_group_that_grows_waits_its_turn_and_gets_its_new_hosts_together() {
    let mut site = Site::new(plain(4));
    site.add("single", json!({})).add_group("g", 1, json!({})).run().add_group("other/big", 3, json!({})).run();
    site.edit("g1", |lease| join(lease, "g", "3"));
    site.add_with("g2", json!({}), |lease| join(lease, "g", "3"))
        .add_with("g3", json!({}), |lease| join(lease, "g", "3"));
    site.expect("g2=NoFreeHost g3=NoFreeHost other/big1=NoFreeHost").crash().delete("single");
    site.expect("g2=NoFreeHost g3=NoFreeHost other/big1=h1 other/big2=h3 other/big3=h4");
}
