//! Every release must still read the samples in fixtures/formats. A new format gets new samples beside the old.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::open_folder;
use crate::{
    host::{Cordon, HostStatus, ResetKind},
    lease::{HostRecord, Kind, Operation, Phase, Status, author::Topic, versioned::encode},
    store::{HostObject, Object, ObjectKind, format::Scope, objects::read_guard, wipes},
};

const OPERATION: &str = include_str!("../../../fixtures/formats/operation-v1.json");
const RECORD: &str = include_str!("../../../fixtures/formats/host-record-v1.json");
const GUARD: &str = include_str!("../../../fixtures/formats/guard-v1.json");
const TENANCY: &str = include_str!("../../../fixtures/formats/host-record-tenancy-v1.json");
const CORDON: &str = include_str!("../../../fixtures/formats/cordon-v1.json");
const STATUS: &str = include_str!("../../../fixtures/formats/host-status-v1.json");
const WIPE: &str = include_str!("../../../fixtures/formats/wipe-v1.json");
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
fn so_are_a_records_tenancy_and_a_cordon() {
    assert_eq!(encode(&HostRecord::read("r4-u21", &stored(TENANCY))), compact(TENANCY));
    assert_eq!(parsed(&encode(&Cordon::read("r4-u21", &stored(CORDON)))), parsed(CORDON));
}

#[test]
fn a_hosts_status_is_read_with_its_hardware_and_what_is_missing() {
    let status = HostStatus::read("r4-u21", &stored(STATUS));
    assert_eq!((status.is_faulty(), status.parts.len(), &*status.missing[0].id), (true, 3, "A2"));
    assert_eq!(json!(status.hardware), parsed(STATUS)["hardware"]);
}

#[test]
fn a_wipe_is_read_as_a_deleted_lease() {
    let wipe = wipes::read(Kind::HostLease, "r4-u21", &stored(WIPE));
    assert!(wipe.is_host_wipe() && wipe.is_deleted() && wipe.has_finalizer() && wipe.unreadable.is_none());
    assert_eq!((&*wipe.spec.template_id, wipe.meta.authors.of(Topic::Deletion)), ("rhel9", Some("ops")));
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
    assert!(Cordon::read("r4-u21", &stored(&as_format(2, CORDON))).maintenance);
    assert!(wipes::read(Kind::HostLease, "r4-u21", &stored(&as_format(2, WIPE))).unreadable.is_some());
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
    assert_eq!(ObjectKind::Cordon.name("r4-u21"), "cordon-r4-u21-d9fdbd1329d1941b9d358e96");
    assert_eq!(ObjectKind::Usage.name("12"), "usage-12");
    assert_eq!(ObjectKind::Host.name("r4-u21"), "host-r4-u21-d9fdbd1329d1941b9d358e96");
    assert_eq!(Scope::new("redfish", None).guard_name(), "guard-redfish-95f33aca87239c2179260855");
    assert_eq!(Scope::new("redfish", Some("row-a")).election_name(), "leader-redfish-row-a-9fed502cbae1d17da2131350");
}
