//! What the daemon relies on. Each case runs against both stores.

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{oneshot, watch};

use super::{Site, assert_fails, assert_refused, in_phase, record, until, until_lease};
use crate::{
    fault::Reason,
    host::Identity,
    lease::{Edit, Guard, HostRecord, Phase, Request, Status},
    store::{
        Change, Event, LeaderState,
        StoreError::{Conflict, NotFound},
    },
};

in_both_stores![
    a_lease_is_read_as_it_was_written,
    only_the_spec_and_deletion_move_the_generation,
    a_write_that_changes_nothing_keeps_the_version,
    a_stale_write_conflicts_even_if_it_changes_nothing,
    a_write_never_reaches_a_later_lease_of_the_same_name,
    finalizers_hold_a_deletion,
    the_release_of_the_last_finalizer_removes_the_lease,
    a_manifest_changes_only_what_manifests_have_set,
    a_manifest_may_leave_the_host_out,
    what_the_crd_forbids_is_refused,
    one_of_many_claims_on_a_host_wins,
    a_record_is_changed_only_from_its_latest_version,
    hosts_with_similar_ids_have_their_own_records,
    each_shard_has_its_own_guard,
    a_follower_sees_what_others_write,
    nothing_is_lost_between_pages,
    events_are_taken_for_the_longest_name,
    a_lone_candidate_leads_until_it_stops,
    a_sound_store_has_no_problems,
];

async fn a_lease_is_read_as_it_was_written(site: Site) {
    assert_eq!(site.get("a").await, None);
    let lease = site.create("a").await;
    assert_eq!((&lease.key, lease.meta.generation, &*lease.spec.host_id), (&site.key("a"), 1, "node-0"));
    assert!(!lease.meta.uid.is_empty() && lease.meta.created > Timestamp::UNIX_EPOCH);

    let at = "2026-01-31T12:00:00Z";
    let status = Status {
        conditions: serde_json::from_value(json!([
            {"type": "Ready", "status": "True", "reason": "Ready", "message": "<é>\n", "lastTransitionTime": at},
        ]))
        .unwrap(),
        jobs: serde_json::from_value(json!([{"jobID": "", "type": "provision", "state": "Pending", "timestamp": at}]))
            .unwrap(),
        desired_config_version: "0123456789abcdef".into(),
        powered_on: Some(false),
        ..in_phase(Phase::Ready)
    };
    let written = site.daemon.write_status(&lease, &status).await.unwrap();
    assert_eq!(written.status, status);
    assert_eq!(site.get("a").await.as_ref(), Some(&written));
    assert_eq!(site.person.list().await.unwrap().leases, std::slice::from_ref(&written));
    assert_eq!(site.daemon.write_status(&written, &Status::default()).await.unwrap().status, Status::default());
}

async fn only_the_spec_and_deletion_move_the_generation(site: Site) {
    let created = site.create("a").await;
    let with_status = site.daemon.write_status(&created, &in_phase(Phase::Ready)).await.unwrap();
    let held = site.daemon.edit(&with_status, &Edit::AddFinalizer).await.unwrap();
    let asked = site.daemon.edit(&held, &Edit::SetRequest(Request::Retry)).await.unwrap();
    let assign = Edit::Assign { host_id: "node-1".into(), host_class: "redfish".into() };
    let assigned = site.daemon.edit(&asked, &assign).await.unwrap();
    site.person.delete(&created.key).await.unwrap();
    let deleted = site.get("a").await.unwrap();

    let steps = [created, with_status, held, asked, assigned, deleted].map(|lease| lease.meta);
    assert_eq!(steps.each_ref().map(|meta| meta.generation), [1, 1, 1, 1, 2, 3]);
    assert!(steps.is_sorted_by(|earlier, later| earlier.version < later.version));
}

async fn a_write_that_changes_nothing_keeps_the_version(site: Site) {
    let lease = site.daemon.write_status(&site.create("a").await, &in_phase(Phase::Ready)).await.unwrap();
    assert_eq!(site.daemon.write_status(&lease, &lease.status).await.unwrap(), lease);
    assert_eq!(site.daemon.edit(&lease, &Edit::RemoveRequest).await.unwrap(), lease);
    assert_eq!(site.create("a").await, lease);
    let stored = site.daemon.put_record(&record("node-0", "a")).await.unwrap();
    assert_eq!(site.daemon.put_record(&stored).await.unwrap(), stored);
}

async fn a_stale_write_conflicts_even_if_it_changes_nothing(site: Site) {
    let stale = site.daemon.write_status(&site.create("a").await, &in_phase(Phase::Ready)).await.unwrap();
    let fresh = site.apply("a", json!({"metadata": {"annotations": {"hostleased.io/paused": "true"}}})).await.unwrap();
    assert_fails(site.daemon.write_status(&stale, &stale.status).await, Conflict);
    assert_fails(site.daemon.write_status(&stale, &in_phase(Phase::Failed)).await, Conflict);
    assert_fails(site.daemon.edit(&stale, &Edit::AddFinalizer).await, Conflict);
    let pinned = json!({"metadata": {"resourceVersion": stale.meta.version.to_string()}});
    assert_fails(site.apply("a", pinned).await, Conflict);
    assert_eq!(site.get("a").await, Some(fresh));
}

async fn a_write_never_reaches_a_later_lease_of_the_same_name(site: Site) {
    let first = site.create("a").await;
    site.person.delete(&first.key).await.unwrap();
    assert_fails(site.person.delete(&first.key).await, NotFound);
    assert_fails(site.daemon.write_status(&first, &in_phase(Phase::Ready)).await, NotFound);
    assert_fails(site.daemon.edit(&first, &Edit::AddFinalizer).await, NotFound);

    let second = site.create("a").await;
    assert!(second.meta.uid != first.meta.uid && second.meta.version > first.meta.version);
    assert_fails(site.daemon.write_status(&first, &in_phase(Phase::Ready)).await, Conflict);
    assert_fails(site.daemon.edit(&first, &Edit::AddFinalizer).await, Conflict);
}

async fn finalizers_hold_a_deletion(site: Site) {
    let lease = site.apply("a", json!({"metadata": {"finalizers": ["osac.openshift.io/inventory"]}})).await.unwrap();
    site.daemon.edit(&lease, &Edit::AddFinalizer).await.unwrap();
    site.person.delete(&lease.key).await.unwrap();
    let deleted = site.get("a").await.unwrap();
    assert!(deleted.is_deleted() && deleted.has_finalizer());
    site.person.delete(&lease.key).await.unwrap();
    let deleting = site.daemon.write_status(&deleted, &in_phase(Phase::Deleting)).await.unwrap();

    let released = site.daemon.edit(&deleting, &Edit::Release { host_id: String::new() }).await.unwrap();
    assert!(released.is_released() && released.spec.host_id.is_empty());
    assert_eq!(released.meta.finalizers, ["osac.openshift.io/inventory"]);
    assert_refused(site.daemon.edit(&released, &Edit::AddFinalizer).await, "metadata.finalizers");
    assert_eq!(site.get("a").await, Some(released));
}

async fn the_release_of_the_last_finalizer_removes_the_lease(site: Site) {
    let lease = site.daemon.edit(&site.create("a").await, &Edit::AddFinalizer).await.unwrap();
    site.person.delete(&lease.key).await.unwrap();
    let deleted = site.get("a").await.unwrap();
    let released = site.daemon.edit(&deleted, &Edit::Release { host_id: "node-0".into() }).await.unwrap();
    assert!(released.is_released() && released.meta.version >= deleted.meta.version, "{released:#?}");
    assert_eq!(site.get("a").await, None);
}

async fn a_manifest_changes_only_what_manifests_have_set(site: Site) {
    let first = json!({"metadata": {"labels": {"a": "1", "b": "2"}}, "spec": {"poweredOn": true}});
    let mut lease = site.apply("a", first).await.unwrap();
    for edit in [Edit::AddFinalizer, Edit::SetRequest(Request::Retry)] {
        lease = site.daemon.edit(&lease, &edit).await.unwrap();
    }
    site.daemon.write_status(&lease, &in_phase(Phase::Ready)).await.unwrap();

    let lease = site.apply("a", json!({"metadata": {"labels": {"b": "3"}}})).await.unwrap();
    assert_eq!((json!(lease.meta.labels), lease.spec.powered_on), (json!({"b": "3"}), None));
    assert_eq!((lease.has_finalizer(), lease.request(), lease.status.phase), (true, Some("retry"), Some(Phase::Ready)));

    // As when the output of `kubectl get` is applied, and then the original file again.
    site.apply("a", json!({"metadata": {"finalizers": lease.meta.finalizers}})).await.unwrap();
    assert!(site.create("a").await.has_finalizer());
}

async fn a_manifest_may_leave_the_host_out(site: Site) {
    let any_host = json!({"spec": {"externalHostID": null, "hostClass": null}});
    let lease = site.apply("a", any_host.clone()).await.unwrap();
    assert_eq!(lease.to_document()["spec"]["externalHostID"], "");
    let assign = Edit::Assign { host_id: "node-1".into(), host_class: "redfish".into() };
    let assigned = site.daemon.edit(&lease, &assign).await.unwrap();
    assert_eq!(site.apply("a", any_host).await.unwrap().spec, assigned.spec);
}

async fn what_the_crd_forbids_is_refused(site: Site) {
    let lease = site.create("a").await;
    for (spec, field) in [
        (json!({"hostType": "h100"}), "spec.hostType"),
        (json!({"templateID": null}), "spec.templateID"),
        (json!({"templateID": "rhel-9"}), "spec.templateID"),
        (json!({"poweredOn": "yes"}), "spec.poweredOn"),
        (json!({"powerOn": true}), "spec.powerOn"),
    ] {
        assert_refused(site.apply("a", json!({"spec": spec})).await, field);
    }
    let condition =
        json!({"type": "Ready", "status": "True", "reason": "two words", "lastTransitionTime": "2026-01-31T12:00:00Z"});
    let status = Status { conditions: vec![serde_json::from_value(condition).unwrap()], ..Status::default() };
    assert_refused(site.daemon.write_status(&lease, &status).await, "status.conditions[0].reason");
    assert_eq!(site.get("a").await, Some(lease));
}

async fn one_of_many_claims_on_a_host_wins(site: Site) {
    let stores = [&site.daemon, &site.person].repeat(4);
    let claims = stores.iter().enumerate().map(async |(n, store)| store.put_record(&record("h", &n.to_string())).await);
    let (won, lost): (Vec<_>, Vec<_>) = join_all(claims).await.into_iter().partition(Result::is_ok);
    assert_eq!(lost, vec![Err(Conflict); 7]);
    assert_eq!(site.daemon.get_record("h").await.unwrap(), won[0].clone().ok());
}

async fn a_record_is_changed_only_from_its_latest_version(site: Site) {
    let store = &site.daemon;
    let first = store.put_record(&record("h", "a")).await.unwrap();
    let identity = Some(Identity { serial: Some("0123".into()), ..Identity::default() });
    let wanted = HostRecord { dirty: Some("rhel9".into()), identity, ..first.clone() };
    let dirty = store.put_record(&wanted).await.unwrap();
    assert_eq!(dirty, HostRecord { version: dirty.version, ..wanted });
    assert_fails(store.put_record(&first).await, Conflict);
    assert_fails(store.delete_record(&first).await, Conflict);
    assert_fails(store.delete_record(&record("h", "a")).await, Conflict);

    let clean = store.put_record(&HostRecord { dirty: None, ..dirty }).await.unwrap();
    assert_eq!((&clean.dirty, &store.list().await.unwrap().records), (&None, &vec![clean.clone()]));
    store.delete_record(&clean).await.unwrap();
    store.delete_record(&clean).await.unwrap();
    assert_fails(store.put_record(&clean).await, Conflict);
    assert_eq!(store.get_record("h").await.unwrap(), None);
}

async fn hosts_with_similar_ids_have_their_own_records(site: Site) {
    let long = "x".repeat(300);
    let mut hosts = ["r4-u21", "R4-U21", "r4/u21", "r4 u21?", "..", "機", &long, &long[1..]];
    for host in hosts {
        site.daemon.put_record(&record(host, host)).await.unwrap();
        assert_eq!(site.daemon.get_record(host).await.unwrap().unwrap().holder.name, host);
    }
    let mut listed: Vec<_> = site.daemon.list().await.unwrap().records.into_iter().map(|record| record.host).collect();
    listed.sort();
    hosts.sort();
    assert_eq!(listed, hosts);
}

async fn each_shard_has_its_own_guard(site: Site) {
    assert_eq!(site.daemon.get_guard().await.unwrap(), Guard::default());
    let recent = [("node-0".into(), Timestamp::UNIX_EPOCH)].into();
    let tripped = site.daemon.put_guard(&Guard { tripped: true, recent, ..Guard::default() }).await.unwrap();
    assert!(tripped.tripped && site.daemon.list().await.unwrap().guard == tripped);
    assert_fails(site.daemon.put_guard(&Guard::default()).await, Conflict);

    let other = site.place.open(Some("row-b")).await;
    let snapshot = other.list().await.unwrap();
    assert_eq!((snapshot.guard, snapshot.records), (Guard::default(), vec![]));
    other.put_guard(&Guard::default()).await.unwrap();

    let open = site.person.put_guard(&Guard { version: tripped.version, ..Guard::default() }).await.unwrap();
    assert!(open.recent.is_empty() && !open.tripped && site.daemon.get_guard().await.unwrap() == open);
    assert_fails(site.daemon.put_guard(&tripped).await, Conflict);
}

async fn a_follower_sees_what_others_write(site: Site) {
    let before = site.create("before").await;
    let (snapshot, mut changes) = site.daemon.follow().await.unwrap();
    assert_eq!(snapshot.leases, std::slice::from_ref(&before));

    let ready = site.daemon.write_status(&site.create("a").await, &in_phase(Phase::Ready)).await.unwrap();
    until_lease(&mut changes, &ready).await;
    site.person.delete(&before.key).await.unwrap();
    let successor = site.create("before").await;
    let gone = until(&mut changes, |change| match change {
        Change::LeaseGone { key, uid } => Some((key, uid)),
        other => panic!("{other:?} came before the deletion"),
    });
    assert_eq!(gone.await, (before.key, before.meta.uid));
    until_lease(&mut changes, &successor).await;

    let first = site.person.put_record(&record("h", "a")).await.unwrap();
    until(&mut changes, |change| matches!(change, Change::Record(seen) if seen == first).then_some(())).await;
    site.person.delete_record(&first).await.unwrap();
    let second = site.person.put_record(&record("h", "b")).await.unwrap();
    let version = until(&mut changes, |change| match change {
        Change::RecordGone { host, version } if host == "h" => Some(Some(version)),
        other => panic!("{other:?} came before the deletion"),
    });
    assert!((first.version..second.version).contains(&version.await));

    let guard = site.person.put_guard(&Guard { tripped: true, ..Guard::default() }).await.unwrap();
    until(&mut changes, |change| matches!(change, Change::Guard(seen) if seen == guard).then_some(())).await;
}

async fn nothing_is_lost_between_pages(site: Site) {
    const COUNT: usize = 260;
    let (_, mut changes) = site.daemon.follow().await.unwrap();
    let put = async |n: usize| drop(site.person.put_record(&record(&n.to_string(), "a")).await.unwrap());
    stream::iter(0..COUNT).for_each_concurrent(8, put).await;

    let mut unseen = site.daemon.list().await.unwrap().records;
    assert_eq!(unseen.len(), COUNT);
    until(&mut changes, |change| {
        unseen.retain(|record| !matches!(&change, Change::Record(seen) if seen == record));
        unseen.is_empty().then_some(())
    })
    .await;
}

async fn events_are_taken_for_the_longest_name(site: Site) {
    let lease = site.create(&"n".repeat(253)).await;
    let (key, uid, message) = (lease.key, lease.meta.uid, "It failed.".into());
    let event = Event { key, uid, reason: Reason::TemplateFailed, message, warning: true, at: Timestamp::now() };
    assert_eq!(site.daemon.publish(&event).await, Ok(()));
    assert_eq!(site.daemon.publish(&Event { at: Timestamp::now(), ..event }).await, Ok(()));
}

async fn a_lone_candidate_leads_until_it_stops(site: Site) {
    let ((sender, mut state), (stop, stopped)) = (watch::channel(LeaderState::Connecting), oneshot::channel());
    let observe = async {
        state.wait_for(|state| matches!(state, LeaderState::Leader { term: 1, .. })).await.unwrap();
        stop.send(()).unwrap();
    };
    let both = async { tokio::join!(site.daemon.run_election("a", sender, stopped), observe) };
    tokio::time::timeout(super::PATIENCE, both).await.unwrap();
    assert_eq!(*state.borrow(), LeaderState::Standby);
}

async fn a_sound_store_has_no_problems(site: Site) {
    assert_eq!(site.daemon.problems().await, [""; 0]);
}
