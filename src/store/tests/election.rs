//! At most one daemon leads, and one does lead, on a real API server.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    PATIENCE, Site, open_cluster,
    support::{
        cluster::{Cluster, Method, eventually},
        proxy::Proxy,
    },
};
use crate::{
    config,
    store::{LeaderState, Presence, format::Scope},
};

const SHORT: Duration = Duration::from_secs(3);
/// Far beyond a test's patience: whoever leads did not wait for the Lease to expire.
const LONG: Duration = Duration::from_hours(1);

struct Candidate {
    state: watch::Receiver<LeaderState>,
    proxy: Proxy,
    stop: oneshot::Sender<()>,
    election: JoinHandle<()>,
}

impl Candidate {
    async fn start(site: &Site, identity: &'static str, lease_duration: Duration) -> Self {
        Self::of_shard(site, identity, lease_duration, None).await
    }

    async fn of_shard(site: &Site, identity: &'static str, lease_duration: Duration, shard: Option<&str>) -> Self {
        let proxy = Proxy::start(Cluster::shared().await).await;
        let kubeconfig = Some(proxy.kubeconfig.clone());
        let store = open_cluster(&config::Kubernetes { kubeconfig, lease_duration, ..site.settings() }, shard).await;
        let ((sender, state), (stop, stopped)) = (watch::channel(LeaderState::Connecting), oneshot::channel());
        let election = tokio::spawn(async move { store.run_election(identity, sender, stopped).await });
        Self { state, proxy, stop, election }
    }

    async fn until(&mut self, wanted: impl FnMut(&LeaderState) -> bool) -> LeaderState {
        *timeout(PATIENCE, self.state.wait_for(wanted)).await.expect("it never came to that").unwrap()
    }

    async fn is(&mut self, wanted: LeaderState) {
        self.until(|state| *state == wanted).await;
    }

    /// Its deadline and its term, once it leads with a deadline later than `after`.
    async fn leads_beyond(&mut self, after: Instant) -> (Instant, u64) {
        match self.until(|state| matches!(state, LeaderState::Leader { until, .. } if *until > after)).await {
            LeaderState::Leader { until, term } => (until, term),
            other => unreachable!("{other:?}"),
        }
    }

    async fn leads(&mut self) -> (Instant, u64) {
        self.leads_beyond(Instant::now()).await
    }

    fn may_act(&self) -> bool {
        matches!(*self.state.borrow(), LeaderState::Leader { until, .. } if Instant::now() < until)
    }

    async fn resign(self) {
        self.stop.send(()).unwrap();
        self.election.await.unwrap();
    }

    async fn crash(self) {
        self.election.abort();
        assert!(self.election.await.unwrap_err().is_cancelled());
    }
}

async fn on_the_lease(site: &Site, method: Method, body: Value) -> Value {
    let (home, name) = (site.settings().home_namespace, Scope::new("redfish", None).election_name());
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{home}/leases/{name}");
    Cluster::shared().await.call(method, &path, &body).await
}

async fn cut_off_leader_and_standby(site: &Site) -> (Candidate, Candidate) {
    let mut first = Candidate::start(site, "a", SHORT * 2).await;
    first.leads().await;
    // It must go by the duration that the leader claimed, not by its own.
    let mut second = Candidate::start(site, "b", SHORT).await;
    second.is(LeaderState::Standby).await;
    first.proxy.set_down(true);
    (first, second)
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn renewals_move_the_deadline_and_keep_the_term() {
    let site = Site::kubernetes().await;
    let mut leader = Candidate::start(&site, "a", SHORT).await;
    // A busy machine may let any one renewal come too late.
    eventually("a renewal within a term", async || {
        let (until, term) = leader.leads().await;
        assert!(until < Instant::now() + SHORT);
        (leader.leads_beyond(until).await.1 == term).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_leader_that_is_cut_off_lapses_and_comes_back_in_a_new_term() {
    let site = Site::kubernetes().await;
    let mut leader = Candidate::start(&site, "a", SHORT).await;
    let (_, term) = leader.leads().await;
    leader.proxy.set_down(true);
    leader.is(LeaderState::Connecting).await;
    leader.proxy.set_down(false);
    assert!(leader.leads().await.1 > term);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_standby_takes_over_only_after_the_leader_has_lapsed() {
    let site = Site::kubernetes().await;
    let (first, mut second) = cut_off_leader_and_standby(&site).await;
    second.leads().await;
    assert!(!first.may_act());
    assert_eq!(on_the_lease(&site, Method::GET, Value::Null).await["spec"]["holderIdentity"], "b");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_restarted_leader_leads_at_once() {
    let site = Site::kubernetes().await;
    let mut leader = Candidate::start(&site, "a", LONG).await;
    leader.leads().await;
    leader.crash().await;
    let mut standby = Candidate::start(&site, "b", LONG).await;
    standby.is(LeaderState::Standby).await;
    Candidate::start(&site, "a", LONG).await.leads().await;
    assert!(!standby.may_act());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_leader_that_resigns_hands_over_at_once_and_a_standby_has_nothing_to_give_up() {
    let site = Site::kubernetes().await;
    let mut leader = Candidate::start(&site, "a", LONG).await;
    leader.leads().await;
    let (mut heir, mut other) = (Candidate::start(&site, "b", LONG).await, Candidate::start(&site, "c", LONG).await);
    heir.is(LeaderState::Standby).await;
    other.is(LeaderState::Standby).await;
    other.resign().await;
    assert_eq!(on_the_lease(&site, Method::GET, Value::Null).await["spec"]["holderIdentity"], "a");
    leader.resign().await;
    heir.leads().await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_leader_steps_down_when_the_lease_names_another() {
    let site = Site::kubernetes().await;
    let mut leader = Candidate::start(&site, "a", SHORT).await;
    leader.leads().await;
    on_the_lease(&site, Method::PATCH, json!({"spec": {"holderIdentity": "b", "leaseDurationSeconds": 3600}})).await;
    leader.is(LeaderState::Standby).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn deleting_the_lease_does_not_make_two_leaders() {
    let site = Site::kubernetes().await;
    let (first, mut second) = cut_off_leader_and_standby(&site).await;
    on_the_lease(&site, Method::DELETE, Value::Null).await;
    second.leads().await;
    assert!(!first.may_act());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn of_two_daemons_with_one_identity_the_older_gives_way() {
    let site = Site::kubernetes().await;
    let mut original = Candidate::start(&site, "a", SHORT).await;
    original.leads().await;
    let mut copy = Candidate::start(&site, "a", LONG).await;
    copy.leads().await;
    original.is(LeaderState::Standby).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn each_shard_has_its_own_leader() {
    let site = Site::kubernetes().await;
    let mut first = Candidate::of_shard(&site, "a", LONG, Some("row-a")).await;
    first.leads().await;
    Candidate::of_shard(&site, "b", LONG, Some("row-b")).await.leads().await;
    assert!(first.may_act());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_daemon_is_present_from_its_claim_until_it_resigns_or_its_claim_runs_out() {
    let site = Site::kubernetes().await;
    assert_eq!(site.person.daemon_presence().await, Presence::Absent);
    let mut leader = Candidate::start(&site, "a", LONG).await;
    leader.leads().await;
    // As from a leader whose clock is far behind.
    on_the_lease(&site, Method::PATCH, json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}})).await;
    assert_eq!(site.person.daemon_presence().await, Presence::Running);
    assert_eq!(site.place.open(Some("row-b")).await.daemon_presence().await, Presence::Absent);
    let cluster = Cluster::shared().await;
    let stranger = cluster.kubeconfig(&cluster.url, "unknown");
    assert_eq!(site.through(&stranger).await.daemon_presence().await, Presence::Unknown);
    leader.resign().await;
    assert_eq!(site.person.daemon_presence().await, Presence::Absent);

    let mut next = Candidate::start(&site, "b", SHORT).await;
    next.leads().await;
    next.crash().await;
    let absent = async || (site.person.daemon_presence().await == Presence::Absent).then_some(());
    eventually("the claim to run out", absent).await;
}
