use std::time::Duration;

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::{
    config::Policy,
    fault::Reason,
    lease::*,
    plan::{HostBinding, ownership},
    report::*,
};
use jiff::Timestamp;

const NOON: &str = "2026-03-01T12:00:00Z";

fn noon() -> Timestamp {
    NOON.parse().unwrap()
}

fn lease(reason: Reason, flags: &[&str], mut operation: Value) -> Lease {
    let condition = |name: &str, status: &str| json!({"type": name, "status": status, "reason": reason, "message": "The\ncause.", "observedGeneration": 3});
    operation["v"] = 1.into();
    let mut conditions = vec![condition("Ready", "False")];
    conditions.extend(flags.iter().map(|flag| condition(flag, "True")));
    conditions.push(json!({"type": "Operation", "status": "True", "message": operation.to_string()}));
    let document = json!({
        "kind": "HostLease",
        "metadata": {"namespace": "osac", "name": "web", "generation": 3, "resourceVersion": "1"},
        "spec": {"hostClass": "redfish", "externalHostID": "node-1"},
        "status": {"phase": "Progressing", "conditions": conditions},
    });
    serde_json::from_str(&document.to_string()).unwrap()
}

fn explained(lease: &Lease) -> Explanation {
    let policy = Policy::default();
    let ownership = ownership(lease, &HostBinding::default(), &policy);
    Explanation::of_unmanaged(lease, ownership, &policy).unwrap_or_else(|| explain(lease, &policy, noon()))
}

#[test]
fn every_reason_has_an_explanation_and_an_entry_in_the_runbook() {
    let runbook = include_str!("../../../docs/runbook.md");
    for reason in Reason::iter() {
        let Explanation { cause, next, .. } = explained(&lease(reason, &[], json!({})));
        assert!(cause == "The cause." && next.ends_with('.'), "{reason}: {cause} {next}");
        let (heading, row) = (format!("\n### {reason}\n"), format!("\n| `{reason}` |"));
        assert!(runbook.contains(&heading) || runbook.contains(&row), "{reason} is not in docs/runbook.md");
    }
}

#[test]
fn each_wait_ends_when_the_policy_says() {
    let reset = |kind| json!({"reset": {"type": kind, "send": 1, "at": NOON, "since": NOON}});
    let launch = json!({"token": "t", "send": 1, "template": 1, "floor": 0, "configVersion": "v", "at": NOON});
    for (reason, operation, minutes) in [
        (Reason::TemplateFailed, json!({"attempts": 1, "failedAt": NOON}), 2),
        (Reason::TemplateFailed, json!({"attempts": 3, "failedAt": NOON}), 8),
        (Reason::LaunchUnconfirmed, json!({"launch": launch}), 3),
        (Reason::PoweringOff, reset("GracefulShutdown"), 3),
        (Reason::PoweringOff, reset("ForceOff"), 5),
        (Reason::Restarting, reset("On"), 5),
        (Reason::PowerFlapping, json!({"flappingUntil": "2026-03-01T12:15:00Z"}), 15),
    ] {
        let lease = lease(reason, &[], operation);
        let end = noon() + Duration::from_mins(minutes);
        assert_eq!(explained(&lease).at, Some(end), "{reason}");
        assert_eq!(explain(&lease, &Policy::default(), end).at, None, "{reason}");
    }
}

#[test]
fn a_stalled_failure_promises_no_further_attempt() {
    let lease = lease(Reason::TemplateFailed, &["Degraded", "Stalled"], json!({"attempts": 5, "failedAt": NOON}));
    let Explanation { at, command, .. } = explained(&lease);
    assert_eq!((at, command.as_deref()), (None, Some("hostleased request retry osac/web")));
}

#[test]
fn times_and_counts_at_their_limits_do_not_panic() {
    let operation = json!({"attempts": u32::MAX, "failedAt": Timestamp::MAX});
    assert_eq!(explained(&lease(Reason::TemplateFailed, &[], operation)).at, None);
}

#[test]
fn a_status_that_does_not_speak_for_the_lease_is_not_taken_at_its_word() {
    type Change = fn(&mut Lease);
    let cases: [(Change, &str); 7] = [
        (|lease| lease.meta.generation += 1, "has changed"),
        (
            |lease| _ = lease.meta.annotations.insert("hostleased.io/request".into(), "retry".into()),
            "request \"retry\"",
        ),
        (|lease| lease.status.conditions.clear(), "No daemon has written"),
        (|lease| lease.spec.host_class = "ironic".into(), "class \"ironic\""),
        (|lease| lease.spec.host_class.clear(), "no host class"),
        (|lease| lease.spec.host_id.clear(), "names no host"),
        (|lease| lease.unreadable = Some("status.phase is unknown".into()), "status.phase is unknown"),
    ];
    for (change, expected) in cases {
        let mut lease = lease(Reason::Ready, &[], json!({}));
        change(&mut lease);
        let Explanation { cause, next, .. } = explained(&lease);
        assert!(cause.contains(expected) || next.contains(expected), "{expected}: {cause} {next}");
    }
}

#[test]
fn a_rejected_password_is_never_answered_with_another_login() {
    for reason in [Reason::BmcAuthFailed, Reason::BmcUnreachable] {
        let advice = format!("{:?}", explained(&lease(reason, &["Degraded"], json!({}))));
        assert!(!advice.contains("hostleased check") && !advice.contains("hostleased plan"), "{advice}");
    }
}

#[test]
fn every_stalled_deletion_is_offered_a_way_out_that_keeps_the_data() {
    for reason in Reason::iter() {
        let mut lease = lease(reason, &["Degraded", "Stalled"], json!({}));
        lease.meta.deleted = Some(noon());
        let Explanation { next, command, .. } = explained(&lease);
        assert!(next.contains("`abandon`"), "{reason}: {next}");
        if reason == Reason::Held {
            assert!(next.contains("apply --adopt") && !command.unwrap().contains("approve"), "{next}");
        }
    }
}

#[test]
fn an_expired_lease_is_told_when_it_goes_and_how_to_keep_it() {
    let (mut policy, grace) = (Policy::default(), Duration::from_hours(72));
    let expired = |operation: Value| {
        let mut memory = json!({"deadline": NOON, "expired": true, "offSince": NOON});
        json_patch::merge(&mut memory, &operation);
        let mut lease = lease(Reason::Expired, &[], memory);
        lease.meta.finalizers.push(lease.kind.finalizer().into());
        lease
    };
    // The reader's configuration plays no part, either way.
    let off = expired(json!({"graceSeconds": grace.as_secs()}));
    let report = Report::of(&off, &policy, noon());
    assert_eq!([report.explanation.at, report.terms.deletes_at], [Some(noon() + grace); 2]);
    let late = Report::of(&off, &policy, noon() + grace);
    assert!(late.terms.grace.contains("at any moment") && late.explanation.next.contains("has run out"), "{late:?}");
    let overdue = expired(json!({"graceSeconds": 1, "graceOver": true}));
    assert!(explain(&overdue, &policy, noon()).next.contains("config/rbac-expiry.yaml"));

    policy.expiry.delete_after = Some(grace);
    let Explanation { at, command, .. } = explain(&expired(json!({})), &policy, noon());
    assert_eq!((at, command.as_deref()), (None, Some("hostleased extend osac/web --by 7d")));
    assert!(Terms::of(&lease(Reason::Ready, &[], json!({})), noon()).grace.contains("not known"));
}

#[test]
fn a_deadline_that_has_passed_unheeded_points_to_the_clock() {
    let Explanation { next, .. } = explained(&lease(Reason::Ready, &[], json!({"deadline": NOON})));
    assert!(next.contains("clock"), "{next}");
}
