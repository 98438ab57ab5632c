//! The logs, and what readers make of them.

use std::collections::{BTreeMap, VecDeque};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Site, assert_refused, record};
use crate::{
    activity::{Activity, ActivityKind, Cause},
    config::HostList,
    lease::{Holder, HostRecord, Tenancy},
    store::{
        LeaseStore, ObjectKind,
        history::{
            self, Entry, Gaps, Line, Log,
            usage::{self, Tenure},
        },
    },
};

in_both_stores![writers_at_once_lose_no_line, a_log_is_in_no_list];

const PAGE_BYTES: usize = 1024;

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds)
}

fn tenure(namespace: &str, uid: &str, from: i64, to: i64) -> Tenure {
    let (namespace, uid) = (namespace.into(), uid.into());
    Tenure { namespace, uid, host: "h".into(), host_type: "gpu".into(), from: at(from), to: at(to) }
}

fn small_log(store: &dyn LeaseStore) -> Log<'_, Tenure> {
    let mut log = Log::of(store);
    (log.page_bytes, log.max_pages) = (PAGE_BYTES, 8);
    log
}

async fn append(store: &dyn LeaseStore, tenures: impl IntoIterator<Item = Tenure>) {
    let mut lines: VecDeque<_> = tenures.into_iter().map(|tenure| tenure.encode()).collect();
    small_log(store).append(&mut lines).await.unwrap();
    assert!(lines.is_empty());
}

/// The end of each tenure in seconds, by namespace.
async fn ends(store: &dyn LeaseStore) -> (BTreeMap<String, Vec<i64>>, Gaps) {
    let mut ends = BTreeMap::<_, Vec<_>>::new();
    let log = small_log(store);
    let gaps = log.read(|tenure, _| ends.entry(tenure.namespace).or_default().push(tenure.to.as_second())).await;
    (ends, gaps.unwrap())
}

async fn writers_at_once_lose_no_line(site: Site) {
    let writers = [("a", &site.daemon), ("b", &site.person), ("c", &site.daemon)].map(async |(name, store)| {
        for batch in 0..4 {
            append(&**store, (0..5).map(|n| tenure(name, "u", 0, batch * 5 + n))).await;
        }
    });
    join_all(writers).await;
    let expected = ["a", "b", "c"].map(|name| (name.to_owned(), Vec::from_iter(0..20)));
    assert_eq!(ends(&*site.person).await, (expected.into(), Gaps::default()));
}

async fn a_log_is_in_no_list(site: Site) {
    let (_, mut changes) = site.daemon.follow().await.unwrap();
    let cordoned = Activity::new(ActivityKind::Cordoned, Cause::Operator);
    history::append(&*site.daemon, &["h".into()], cordoned).await.unwrap();
    let stored = site.daemon.put_record(&record("h", "a")).await.unwrap();
    assert!(matches!(super::until(&mut changes, Some).await, crate::store::Change::Record(first) if first == stored));
    assert_eq!(history::latest(&*site.person, "h", 5).await.unwrap()[0].action, ActivityKind::Cordoned);
}

#[tokio::test]
async fn a_full_log_drops_the_oldest_lines_of_the_busiest_namespace_and_says_so() {
    let site = Site::embedded().await;
    let store = &*site.daemon;
    append(store, (0..5).map(|n| tenure("quiet", "u", 0, n))).await;
    for batch in 0..10 {
        append(store, (0..30).map(|n| tenure("busy", "u", 0, 100 + batch * 30 + n))).await;
        small_log(store).trim().await.unwrap();
    }
    let (ends, gaps) = ends(store).await;
    let oldest = ends["busy"][0];
    assert_eq!((&ends["quiet"], &ends["busy"]), (&Vec::from_iter(0..5), &Vec::from_iter(oldest..400)));
    assert_eq!(gaps, Gaps { dropped_until: Some(at(oldest - 1)), unreadable: 0 });
    let bytes = ends["busy"].len() * tenure("busy", "u", 0, 0).encode().len();
    assert!((4 * PAGE_BYTES..8 * PAGE_BYTES).contains(&bytes), "{bytes}");
    assert_eq!(store.get_object(ObjectKind::Usage, "0").await, Ok(None));
}

#[tokio::test]
async fn a_damaged_line_costs_only_itself_and_a_damaged_index_is_not_guessed_at() {
    let site = Site::embedded().await;
    let store = &*site.daemon;
    let cut_short = format!("{}\n{{\"namesp", tenure("a", "u", 0, 1).encode());
    store.put_object(ObjectKind::Usage, "0", cut_short, None).await.unwrap();
    append(store, [tenure("a", "u", 0, 2)]).await;
    assert_eq!(ends(store).await, ([("a".into(), vec![1, 2])].into(), Gaps { dropped_until: None, unreadable: 1 }));

    let mut version = None;
    for body in ["", r#"{"v":1,"first":2,"last":1}"#, r#"{"v":1,"first":0,"last":999999999}"#, r#"{"v":2}"#] {
        version = Some(store.put_object(ObjectKind::Usage, "index", body.into(), version).await.unwrap().version);
        assert_refused(small_log(store).read(|_, _| {}).await, "the index of the usage log");
    }
}

#[tokio::test]
async fn usage_is_clipped_counts_each_tenure_once_and_runs_up_to_now() {
    let site = Site::embedded().await;
    let store = &*site.daemon;
    let moved = Tenure { host: "other".into(), ..tenure("a", "twice", 300, 310) };
    let repeated = [tenure("a", "twice", 200, 250), tenure("a", "twice", 200, 260), moved];
    let clipped = [tenure("b", "early", 0, 100), tenure("b", "across", 50, 130), tenure("b", "late", 990, 2000)];
    append(store, repeated.into_iter().chain(clipped).chain([tenure("c", "unswept", 400, 450)])).await;
    for (host, uid, until) in [("h", "unswept", Some(at(450))), ("h2", "alive", None)] {
        let holder = Holder { namespace: "c".into(), uid: uid.into(), ..Holder::default() };
        let tenancy = Some(Tenancy { host_type: "gpu".into(), since: at(400), until, tentative: false });
        store.put_record(&HostRecord { holder, tenancy, ..record(host, "") }).await.unwrap();
    }
    let (totals, _) = usage::read(store, &HostList::new(), at(100)..at(1000), at(500)).await.unwrap();
    let totals = Vec::from_iter(totals.iter().map(|total| (&*total.namespace, total.leases, total.host_seconds)));
    assert_eq!(totals, [("a", 1, 70), ("b", 2, 40), ("c", 2, 150)]);
}

#[tokio::test]
async fn a_record_from_before_usage_was_kept_counts_from_its_leases_creation() {
    let site = Site::embedded().await;
    let lease = site.create("a").await;
    site.daemon.put_record(&HostRecord { holder: Holder::new(&lease, "redfish"), ..record("h", "") }).await.unwrap();
    site.daemon.put_record(&record("abandoned", "gone")).await.unwrap();
    let now = lease.meta.created + SignedDuration::from_secs(60);
    let (totals, _) = usage::read(&*site.daemon, &HostList::new(), at(0)..Timestamp::MAX, now).await.unwrap();
    assert_eq!(json!(totals), json!([{"namespace": "tenant", "type": null, "leases": 1, "hostSeconds": 60}]));
}

#[test]
fn a_shards_claim_counts_from_its_start_but_only_once_the_lease_has_taken_it_up() {
    let (hosts, mut lease) = (HostList::new(), crate::lease::Lease::default());
    let claims = ["taken", "left"].map(|host| usage::claimed(&record(host, ""), &lease, &hosts, true, at(10)));
    assert!(Tenure::of(&usage::claimed(&record("unsharded", ""), &lease, &hosts, false, at(10)), at(50)).is_some());
    assert_eq!(Tenure::of(&claims[0], at(50)), None);
    (lease.spec.host_id, lease.meta.finalizers) = ("taken".into(), vec![lease.kind.finalizer().into()]);
    let starts = claims.map(|claim| Some(Tenure::of(&usage::completed(claim, &lease, &hosts), at(50))?.from));
    assert_eq!(starts, [Some(at(10)), None]);
}

#[tokio::test]
async fn the_samples_are_read_with_each_job_and_each_repeated_line_once() {
    const HISTORY: &str = include_str!("../../../fixtures/formats/history-v1.jsonl");
    const USAGE: &str = include_str!("../../../fixtures/formats/usage-v1.jsonl");
    const INDEX: &str = include_str!("../../../fixtures/formats/log-index-v1.json");
    let site = Site::embedded().await;
    for (id, body) in [("index", INDEX), ("3", HISTORY), ("4", HISTORY)] {
        site.daemon.put_object(ObjectKind::History, id, body.into(), None).await.unwrap();
    }
    let history = history::read(&*site.daemon, |_| true).await.unwrap();
    let told = Vec::from_iter(history.entries.iter().map(|entry| json!([entry.action, entry.by, entry.result])));
    assert_eq!(
        json!(told),
        json!([["claimed", "dev", null], ["provision", "dev", "Succeeded"], ["cordoned", "ops", null]])
    );
    assert_eq!(history.gaps, Gaps { dropped_until: "2025-10-07T11:20:00Z".parse().ok(), unreadable: 0 });
    for line in HISTORY.lines() {
        assert_eq!(serde_json::from_str::<Entry>(line).unwrap().encode(), line);
    }
    assert_eq!(serde_json::from_str::<Tenure>(USAGE).unwrap().encode(), USAGE.trim_end());
}
