use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{obstacles::Obstacles, wait::Followed};
use crate::{
    config::{self, Config},
    host::Identity,
    lease::{Holder, HostRecord, Kind, Lease, REQUEST_ANNOTATION},
    plan::FleetIndex,
};

fn config() -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hosts = "hosts = [{id = 'a', previous_ids = ['old'], address = 'a', serial = 'S1'}, {id = 'b', address = 'b'}]";
    std::fs::write(&file, hosts).unwrap();
    config::load_without_environment(file.path()).unwrap()
}

fn wipe(config: &Config) -> Lease {
    Lease::host_wipe(Kind::default(), &config.hosts["a"], "a", "redfish", "rhel9", Timestamp::UNIX_EPOCH)
}

fn lease(host: &str, patch: Value) -> Lease {
    let mut document = json!({
        "kind": "HostLease",
        "metadata": {"namespace": "ml", "name": "web", "uid": "web", "resourceVersion": "1"},
        "spec": {"hostClass": "redfish", "externalHostID": host, "templateID": "rhel9"},
    });
    json_patch::merge(&mut document, &patch);
    serde_json::from_str(&document.to_string()).unwrap()
}

fn dirty(host: &str, uid: &str) -> HostRecord {
    let holder = Holder { uid: uid.into(), ..Holder::new(&lease(host, json!({})), "redfish") };
    let identity = Some(Identity::shown(Some("S1"), None, None));
    HostRecord { host: host.into(), holder, identity, dirty: Some("rhel9".into()), ..HostRecord::default() }
}

#[test]
fn only_a_lease_with_a_stake_in_the_host_prevents_a_wipe() {
    let config = config();
    let (left, plain) = (|| Some(dirty("a", "gone")), || json!({}));
    let with_finalizer = json!({"metadata": {"finalizers": [Kind::default().finalizer()]}});
    let adopting = json!({"metadata": {"annotations": {REQUEST_ANNOTATION: "adopt"}}});
    for (record, lease, expected) in [
        (None, None, None),
        (left(), None, None),
        (left(), Some(lease("a", plain())), None),
        (None, Some(lease("a", plain())), Some("ml/web names it")),
        (left(), Some(lease("a", with_finalizer)), Some("ml/web names it")),
        (left(), Some(lease("a", adopting)), Some("ml/web names it")),
        (left(), Some(lease("a", json!({"spec": {"hostClass": "ironic"}}))), Some("ml/web names it")),
        (Some(dirty("a", "web")), Some(lease("a", plain())), Some("ml/web holds it")),
        (Some(dirty("old", "web")), Some(lease("old", plain())), Some("ml/web holds it")),
        (Some(dirty("b", "web")), Some(lease("b", plain())), Some("same machine as \"b\"")),
        (Some(dirty("unlisted", "gone")), None, Some("same machine as \"unlisted\"")),
        (Some(HostRecord { unreadable: true, ..dirty("a", "") }), None, Some("cannot be read")),
    ] {
        let mut index = FleetIndex::new(config.policy.clone(), config.hosts.clone(), Kind::default(), &[]);
        lease.into_iter().for_each(|lease| index.put_lease(Arc::new(lease)));
        record.into_iter().for_each(|record| index.put_record(record));
        index.take_changed();
        let found = Obstacles::new(&config, &index).to_wiping(&config.hosts["a"], &wipe(&config));
        let agrees = found.as_ref().map(|found| expected.is_some_and(|words| found.contains(words)));
        assert_eq!(agrees, expected.map(|_| true), "{expected:?}: {found:?}");
    }
}

#[test]
fn a_wipe_that_has_gone_counts_only_with_evidence_and_a_clean_host() {
    let config = config();
    let wiped = |job: Option<&str>, request: Option<&str>, was_dirty: bool, record: Option<(&str, &str)>| {
        let mut wipe = wipe(&config);
        let job = job.map(|state| json!({"jobID": "1", "type": "deprovision", "state": state, "timestamp": ""}));
        wipe.meta.uid = "wipe".into();
        wipe.meta.annotations.extend(request.map(|request| (REQUEST_ANNOTATION.into(), request.into())));
        wipe.status.jobs.extend(job.map(|job| serde_json::from_value(job).unwrap()));
        let records = Vec::from_iter(record.map(|(host, uid)| dirty(host, uid)));
        Followed { host: config.hosts["a"].clone(), wipe, was_dirty }.verdict(&records).is_ok()
    };
    assert!(wiped(Some("Succeeded"), None, false, None));
    assert!(wiped(Some("Running"), None, false, None), "the watch skipped the job's end");
    assert!(wiped(None, None, true, None), "the watch skipped the whole job");
    assert!(wiped(Some("Running"), None, true, Some(("a", "next tenant"))));

    assert!(!wiped(None, None, false, None));
    assert!(!wiped(None, None, true, Some(("a", "gone"))));
    assert!(!wiped(Some("Running"), None, true, Some(("a", "wipe"))));
    assert!(!wiped(Some("Running"), Some("abandon"), true, None), "called off, and then cleared by hand");
    assert!(!wiped(Some("Succeeded"), None, true, Some(("old", "gone"))));
}
