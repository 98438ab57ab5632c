use serde_json::{Value, json};

use super::fixtures::*;
use crate::cli::apply::slips::{in_groups, in_keys};

#[test]
fn a_key_that_is_nearly_ours_is_pointed_out() {
    for (place, key, words) in [
        ("annotations", "hostleased.io/lock", Some("the annotation hostleased.io/locked?")),
        ("annotations", "hostleased.io/expires", Some("the annotation hostleased.io/expires-at?")),
        ("annotations", "hostlease.io/paused", Some("the annotation hostleased.io/paused?")),
        ("annotations", "hostleased.io/group", Some("the label hostleased.io/group?")),
        ("labels", "hostleased.io/locked", Some("the annotation hostleased.io/locked?")),
        ("annotations", "hostleased.io/deadline", Some("has no effect")),
        ("annotations", "hostleased.io/locked", None),
        ("annotations", "hostleased.io/spec-by", None),
        ("annotations", "example.com/locked", None),
        ("labels", "hostleased.io/group", None),
    ] {
        let slips = in_keys(&lease(json!({"metadata": {place: {key: "true"}}})));
        assert!(words.map_or(slips.is_empty(), |words| slips.concat().ends_with(words)), "{key}: {slips:?}");
    }
}

#[test]
fn a_member_that_will_not_be_placed_with_its_group_is_pointed_out() {
    let member = |name: &str, group: Option<&str>, size: Option<&str>| {
        let metadata = json!({"name": name, "labels": {"hostleased.io/group": group}, "annotations": {"hostleased.io/group-size": size}});
        lease(json!({"metadata": metadata, "spec": {"hostClass": Value::Null, "externalHostID": ""}}))
    };
    let stored = [member("a", Some("g"), Some("3"))];
    for (applied, words) in [
        (member("b", Some("g"), None), Some("placed alone")),
        (member("b", Some("g"), Some("4")), Some("(3, 4)")),
        (member("b", None, Some("3")), Some("no label")),
        (member("b", Some("g"), Some("3")), None),
        (member("a", Some("g"), Some("4")), None),
        (member("b", Some("other"), None), None),
    ] {
        let slips = in_groups(&[applied], &stored);
        assert!(words.map_or(slips.is_empty(), |words| slips.concat().contains(words)), "{words:?}: {slips:?}");
    }
}
