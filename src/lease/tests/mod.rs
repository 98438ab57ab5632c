use jiff::Timestamp;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{operation::UnreadableOperation, *};
use crate::host::{PowerMemory, Reset, ResetKind, Restart, RestartStep};

const KINDS: [Kind; 2] = [Kind::HostLease, Kind::BareMetalInstance];

fn parse(document: &Value) -> Lease {
    serde_json::from_str(&document.to_string()).unwrap()
}

fn with_spec(kind: Kind, spec: &Value) -> Lease {
    parse(&json!({"kind": kind, "metadata": {}, "spec": spec}))
}

/// A lease full of what other controllers wrote.
fn shared_document(kind: Kind) -> Value {
    let jobs = if kind == Kind::HostLease { "jobs" } else { "provisioningJobs" };
    json!({
        "apiVersion": "osac.openshift.io/v1alpha1",
        "kind": kind,
        "metadata": {
            "namespace": "lab", "name": "a", "uid": "u", "resourceVersion": "41", "generation": 2,
            "creationTimestamp": "2026-03-01T08:00:00Z",
            "annotations": {"team": "db", REQUEST_ANNOTATION: " retry\n"},
            "finalizers": ["osac.openshift.io/inventory", kind.finalizer()],
            "ownerReferences": [{"kind": "BareMetalPool", "name": "p"}],
        },
        "spec": {"hostClass": "redfish", "externalHostID": "h1", "networkAttachments": [{"subnetRef": "s"}]},
        "status": {
            "phase": "Progressing",
            "hardware": {"nics": [{"mac": "02:00:00:00:00:01"}]},
            "conditions": [{
                "type": "Networked", "status": "Unknown", "reason": "Waiting", "message": "",
                "lastTransitionTime": "2026-03-01T10:00:00.5+02:00", "severity": "low",
            }],
            jobs: [{
                "jobID": "12", "type": "provision", "state": "Waiting", "timestamp": "2026-03-01T08:01:00Z",
                "blockDeletionOnFailure": true,
            }],
        },
    })
}

/// The expected values come from a separate implementation of OSAC's rule.
#[test]
fn config_versions_follow_osacs_rule() {
    let vectors: Vec<Value> = serde_json::from_str(include_str!("../../../fixtures/config-versions.json")).unwrap();
    for (vector, kind) in vectors.iter().flat_map(|vector| KINDS.map(|kind| (vector, kind))) {
        assert_eq!(with_spec(kind, &vector["spec"]).spec.config_version, vector[kind.to_string()], "{vector}");
    }
}

#[test]
fn power_attachments_and_empty_maps_leave_the_config_version_alone() {
    let spec = json!({
        "poweredOn": true, "runStrategy": "Halted", "restartTrigger": 3, "networkAttachments": [{"subnetRef": "s"}],
        "selector": {"hostSelector": {}}, "inventorylabels": {}, "inventorypersistentlabels": {},
    });
    for kind in KINDS {
        assert_eq!(with_spec(kind, &spec).spec.config_version, with_spec(kind, &json!({})).spec.config_version);
    }
}

#[test]
fn each_kind_reads_only_its_own_power_fields() {
    let spec = json!({"poweredOn": true, "runStrategy": "Halted", "restartTrigger": 3});
    let read = KINDS.map(|kind| with_spec(kind, &spec).spec).map(|spec| (spec.powered_on, spec.restart_trigger));
    assert_eq!(read, [(Some(true), None), (Some(false), Some(3))]);
}

#[test]
fn a_playbook_gets_the_whole_object_where_its_kind_puts_it() {
    for (kind, place) in KINDS.into_iter().zip(["/ansible_eda/event/payload", "/osac_job_vars/resource"]) {
        let document = shared_document(kind);
        assert_eq!(kind.launch_variables(parse(&document).to_document()).pointer(place), Some(&document));
    }
}

#[test]
fn a_status_write_is_conditional_and_keeps_what_is_not_ours() {
    for kind in KINDS {
        let (mut stored, mut expected) = (shared_document(kind), shared_document(kind));
        let lease = parse(&stored);
        let patch = lease.status_patch(&Status { phase: Some(Phase::Failed), ..lease.status.clone() });
        assert!(patch["metadata"] == json!({"resourceVersion": "41"}) && patch["status"].get("hardware").is_none());
        json_patch::merge(&mut stored, &patch);
        expected["status"]["phase"] = json!("Failed");
        assert_eq!(stored, expected);
    }
}

#[test]
fn an_edit_is_conditional_and_keeps_what_is_not_ours() {
    let lease = parse(&shared_document(Kind::HostLease));
    assert_eq!(lease.edit_patch(&Edit::RemoveRequest)["metadata"]["resourceVersion"], "41");
    assert_eq!(lease.edited(&Edit::AddFinalizer).meta, lease.meta);
    assert_eq!(lease.request(), Some("retry"));
    assert_eq!(Vec::from_iter(lease.edited(&Edit::RemoveRequest).meta.annotations.into_keys()), ["team"]);
    let released = lease.edited(&Edit::Release { host_id: "h2".into() }).to_document();
    assert_eq!(released["metadata"]["finalizers"], json!(["osac.openshift.io/inventory"]));
    assert_eq!(released["spec"], json!({"externalHostID": "h2", "networkAttachments": [{"subnetRef": "s"}]}));
}

#[test]
fn a_bad_spec_or_status_makes_a_lease_unreadable_but_not_gone() {
    for (part, bad) in [("spec", json!({"poweredOn": "yes"})), ("status", json!({"phase": "Melting"}))] {
        let mut document = json!({"kind": "HostLease", "metadata": {"deletionTimestamp": "2026-03-01T08:00:00Z"}});
        document[part] = bad;
        let lease = parse(&document);
        assert!(lease.unreadable.as_ref().is_some_and(|why| why.starts_with(part)) && !lease.is_released());
    }
}

#[test]
fn parameters_must_be_a_json_object_within_the_limit_and_are_never_quoted() {
    let problem = |text: &str| with_spec(Kind::HostLease, &json!({"templateParameters": text})).spec.invalid;
    let sized = |bytes: usize| format!(r#"{{"k":"{}"}}"#, "x".repeat(bytes - 8));
    for text in ["", "{}", r#" {"a": [1, {"b": null}]} "#, &sized(256 * 1024)] {
        assert_eq!(problem(text), None);
    }
    for text in [" ", "null", "[]", r#""hunter2""#, "{password: hunter2}", "{} hunter2"] {
        assert!(problem(text).is_some_and(|why| why.contains("not a JSON object") && !why.contains("hunter2")));
    }
    assert!(problem(&sized(256 * 1024 + 1)).is_some_and(|why| why.contains("256 KiB")));
}

#[test]
fn an_operation_needs_a_format_that_we_know() {
    assert_eq!(Operation::parse(r#"{"v":1,"addedLater":true}"#), Ok(Operation::default()));
    assert_eq!(Operation::parse(r#"{"v":2,"launch":7}"#), Err(UnreadableOperation::Newer(2)));
    for text in ["", "{}", "[1]", r#"{"v":0}"#, r#"{"v":"1"}"#, r#"{"v":1,"launch":7}"#] {
        assert_eq!(Operation::parse(text), Err(UnreadableOperation::Damaged), "{text}");
    }
}

fn time() -> impl Strategy<Value = Timestamp> {
    (0..Timestamp::MAX.as_second(), 0..1_000_000_000).prop_map(|(second, nano)| Timestamp::new(second, nano).unwrap())
}

prop_compose! {
    fn launch()(token in ".{0,20}", [send, template, floor] in any::<[u64; 3]>(), at in time(), no_effect: bool) -> Launch {
        Launch { config_version: token.to_uppercase(), token, send, template, floor, at, no_effect }
    }
}

prop_compose! {
    fn operation()(
        owner in ".{0,20}",
        launch in prop::option::of(launch()),
        doubtful in prop::collection::vec(launch(), 0..3),
        drifts in prop::collection::vec(time(), 0..5),
        (at, number, trigger) in (prop::option::of(time()), any::<u64>(), any::<Option<i64>>()),
        request in prop::option::of(prop::sample::select(Vec::from_iter(<Request as strum::IntoEnumIterator>::iter()))),
        [attempts, timeouts] in any::<[u32; 2]>(),
        [allocated, fresh, lost, approved, abandoned, repeat] in any::<[bool; 6]>(),
    ) -> Operation {
        Operation { expiry: Default::default(), causes: Default::default(),
            claim: ClaimMemory { nics: String::new(), shard: owner.clone(), unsuited: lost, group_size: None,
                lease_uid: owner.clone(), host: owner.clone(), checked_entry: owner.clone(),
                accepted_version: owner.clone(), owner_class: owner.clone(),
                self_allocated: allocated, known_from_birth: fresh, wrong_machine: fresh, untyped: repeat,
            },
            jobs: JobMemory {
                cancel: at.map(|at| Cancel { job: number, cause: CancelCause::VariablesIgnored, at }),
                provisions: Vec::from_iter(at), wipes: Vec::from_iter(at), failed_at: at,
                launch, attempts, unconfirmed: doubtful, outcome_unknown: lost, foreign_data: lost,
            },
            power: PowerMemory {
                reset: at.map(|at| Reset { kind: ResetKind::ForceOff, send: number, at, since: at, repeat }),
                restart: repeat.then_some(Restart { step: RestartStep::Stopping, trigger }),
                flapping_until: at, drifts, timeouts, trigger,
            },
            requests: RequestMemory {
                pending_job: request.map(|request| PendingJob { request, config_version: owner }),
                ignored: at.map(|at| IgnoredRequest { message: number.to_string(), at }),
                received: request, guard_waived: approved, abandoned,
            },
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_operation_reads_back_as_it_was_written(operation in operation()) {
        prop_assert_eq!(Operation::parse(&operation.to_json()), Ok(operation));
    }

    #[test]
    fn a_truncated_operation_is_damaged(operation in operation(), cut: prop::sample::Index) {
        let text = operation.to_json();
        let kept = &text[..text.floor_char_boundary(cut.index(text.len()))];
        prop_assert_eq!(Operation::parse(kept), Err(UnreadableOperation::Damaged));
    }

    #[test]
    fn a_garbled_operation_is_refused_or_reads_as_something_stable(
        operation in operation(),
        place: prop::sample::Index,
        noise in r#"[-0-9a-z"{}\[\],:\\]{1,3}"#,
    ) {
        let mut text = operation.to_json();
        text.insert_str(text.floor_char_boundary(place.index(text.len())), &noise);
        if let Ok(read) = Operation::parse(&text) {
            prop_assert_eq!(Operation::parse(&read.to_json()), Ok(read));
        }
    }
}
