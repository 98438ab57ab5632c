use serde_json::json;

use super::fixtures::*;
use crate::cli::{lease::way_in, wait::dead_end};

#[test]
fn a_wait_ends_only_when_the_lease_itself_must_change() {
    let past = "2030-02-01T00:00:00Z";
    let expired = |truth: &str| showing(&["Ready=False/Expired", &format!("Expiring={truth}/Expired")], Some(past));
    let degraded = |why: &str| showing(&[&format!("Ready=False/{why}"), &format!("Degraded=True/{why}")], None);
    for (status, metadata, ends) in [
        (expired("True"), annotated("expires-at", past), true),
        (expired("True"), annotated("expires-at", "2030-04-01T00:00:00Z"), false),
        (expired("Unknown"), annotated("expires-at", BEYOND_MAX), true),
        (expired("Unknown"), annotated("expires-at", "soon"), true),
        (expired("Unknown"), annotated("expires-at", "2030-04-01T00:00:00Z"), false),
        (degraded("Locked"), annotated("locked", "true"), true),
        (degraded("Locked"), annotated("locked", "false"), false),
        (degraded("Locked"), both(annotated("locked", "true"), json!({"metadata": {"generation": 2}})), false),
        (degraded("QuotaExceeded"), json!({}), false),
        (degraded("HostUnavailable"), json!({}), false),
        (degraded("NoFreeHost"), json!({}), false),
        (showing(&["Ready=False/HostMaintenance", "Paused=True/HostMaintenance"], None), json!({}), false),
        (showing(&["Ready=False/UnknownHost", "Stalled=True/UnknownHost"], None), json!({}), true),
    ] {
        let patch = both(status, metadata);
        assert_eq!(dead_end(&lease(patch.clone())).is_some(), ends, "{patch}");
    }
}

#[test]
fn a_login_is_offered_only_if_it_is_safe_to_paste() {
    for (access, command) in [
        ("Address: 198.51.100.7; Hostname: web; User: debian", Some("  ssh debian@198.51.100.7")),
        ("Address: 198.51.100.7; User: -v", None),
        ("Address: $(date); User: debian", None),
    ] {
        let status = json!({"status": {"conditions": [{"type": "Access", "status": "True", "message": access}]}});
        let text = way_in(&lease(status), &Default::default());
        assert!(text.contains(access) && text.lines().nth(1) == command, "{text}");
    }
}
