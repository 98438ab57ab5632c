//! Every release must still read the samples in fixtures/formats. A new format gets new samples beside the old.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::open_folder;
use crate::{
    host::ResetKind,
    lease::{HostRecord, Operation, Phase, Status, versioned::encode},
    store::{HostObject, Object, ObjectKind, format::Scope, objects::read_guard},
};

const OPERATION: &str = include_str!("../../../fixtures/formats/operation-v1.json");
const RECORD: &str = include_str!("../../../fixtures/formats/host-record-v1.json");
const GUARD: &str = include_str!("../../../fixtures/formats/guard-v1.json");
const STORE: &str = include_str!("../../../fixtures/formats/store-v1.sql");

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A sample as it is stored. Stored text is compared as text, so a new order of fields would rewrite every object.
fn compact(sample: &str) -> String {
    sample.split_whitespace().collect()
}

fn stored(body: &str) -> Object {
    Object { body: body.into(), version: 1, uid: "u".into() }
}

fn as_format(number: u32, sample: &str) -> String {
    let mut body = parsed(sample);
    body["v"] = json!(number);
    body.to_string()
}

#[test]
fn an_operation_is_read_and_written_back_byte_for_byte() {
    let operation = Operation::parse(OPERATION).unwrap();
    assert_eq!(operation.to_json(), compact(OPERATION));
    assert_eq!(
        (operation.jobs.launch.unwrap().floor, operation.power.reset.unwrap().kind),
        (1040, ResetKind::GracefulShutdown)
    );
}

#[test]
fn a_host_record_is_read_and_written_back_byte_for_byte() {
    let record = HostRecord::read("r4-u21", &stored(RECORD));
    assert_eq!(encode(&record), compact(RECORD));
    assert_eq!((record.dirty.as_deref(), &*record.holder.name, record.unreadable), (Some("rhel9"), "web-1", false));
}

#[test]
fn a_guard_is_read_and_written_back_byte_for_byte() {
    let guard = read_guard(&stored(GUARD));
    assert_eq!(encode(&guard), compact(GUARD));
    assert_eq!((guard.tripped, guard.recent.len()), (false, 2));
}

#[tokio::test]
async fn a_database_opens_with_all_that_it_held_and_takes_writes() {
    let folder = tempfile::tempdir().unwrap();
    Connection::open(folder.path().join("store.db")).unwrap().execute_batch(STORE).unwrap();
    let store = open_folder(folder.path(), None).await.unwrap();
    let snapshot = store.list().await.unwrap();
    let ([lease], [record]) = (&snapshot.leases[..], &snapshot.records[..]) else { panic!("{snapshot:#?}") };
    assert_eq!((&*lease.key.name, lease.status.phase, lease.has_finalizer()), ("web-1", Some(Phase::Ready), true));
    assert_eq!(Operation::of(&lease.status).unwrap().unwrap().claim.accepted_version, lease.spec.config_version);
    assert!(record.holder.is_alive_as(Some(lease)) && record.dirty.as_deref() == Some("rhel9"));
    assert!(!snapshot.guard.tripped && snapshot.guard.recent.contains_key("node-1"));

    let status = Status { powered_on: Some(false), ..lease.status.clone() };
    assert_eq!(store.write_status(lease, &status).await.unwrap().meta.version, 33);
}

#[test]
fn a_later_format_is_not_guessed_at() {
    assert!(Operation::parse(&as_format(2, OPERATION)).is_err());
    assert!(HostRecord::read("r4-u21", &stored(&as_format(2, RECORD))).unreadable);
    assert!(read_guard(&stored(&as_format(2, GUARD))).tripped);
}

#[test]
fn a_guard_that_lacks_a_part_is_not_open() {
    for body in [r#"{"v":1}"#, r#"{"v":1,"trippe":true,"recent":{}}"#, r#"{"v":1,"tripped":false}"#, "", "null"] {
        assert!(read_guard(&stored(body)).tripped, "{body}");
    }
    assert!(!read_guard(&stored(&encode(&crate::lease::Guard::default()))).tripped);
}

/// Under another name, a dirty host would pass for a clean one, and two releases would each elect a leader.
#[test]
fn objects_keep_their_names() {
    assert_eq!(ObjectKind::Host.name("r4-u21"), "host-r4-u21-d9fdbd1329d1941b9d358e96");
    assert_eq!(Scope::new("redfish", None).guard_name(), "guard-redfish-95f33aca87239c2179260855");
    assert_eq!(Scope::new("redfish", Some("row-a")).election_name(), "leader-redfish-row-a-9fed502cbae1d17da2131350");
}
