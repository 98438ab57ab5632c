//! Leader election on a `coordination.k8s.io` Lease. No two machines' wall clocks are compared.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{
    KubernetesStore,
    api::{self, Api, Collection},
    watcher::Metadata,
};
use crate::{
    store::{LeaderState, Presence, StoreError, StoreResult},
    text::sanitize,
};

/// Tells two processes apart that share an identity, as after a state folder was copied.
const PROCESS_ANNOTATION: &str = "hostleased.io/process";
/// As shares of the lease duration. One call may hang and the next still be in time; the last quarter is for an action
/// that is already on its way, and for clocks that run at different rates.
const RENEW_EVERY: f64 = 0.2;
const GIVE_UP_CALL_AFTER: f64 = 0.4;
const LEAD_FOR: f64 = 0.75;
const STANDBY_POLL: Duration = Duration::from_secs(1);
const RESIGN_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Deserialize)]
struct LeaderRecord {
    metadata: Metadata,
    #[serde(default)]
    spec: LeaderSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaderSpec {
    holder_identity: String,
    lease_duration_seconds: u32,
    lease_transitions: i32,
}

/// Another daemon's claim, which runs from when we first saw this version of it.
struct OtherLeader {
    version: String,
    expires: Instant,
}

/// Whether the Lease has a holder that renewed it in time. Both times come from the API server's clock.
pub async fn presence(api: &Api, leases: Collection<'_>, name: &str) -> Option<Presence> {
    let reply = match api.fetch(leases.get(name)).await.map_err(StoreError::from) {
        Err(StoreError::NotFound) => return Some(Presence::Absent),
        reply => reply.ok()?,
    };
    let LeaderRecord { metadata, spec } = api::parse(reply.body()).ok()?;
    if spec.holder_identity.is_empty() {
        return Some(Presence::Absent);
    }
    let now = jiff::fmt::rfc2822::parse(reply.headers().get(http::header::DATE)?.to_str().ok()?).ok()?.timestamp();
    let renewed = metadata.managed_fields.iter().filter_map(|manager| manager.time).max()?;
    let expired = now.duration_since(renewed).as_secs() > spec.lease_duration_seconds.into();
    Some(if expired { Presence::Absent } else { Presence::Running })
}

pub struct Election<'a> {
    api: &'a Api,
    leases: Collection<'a>,
    name: String,
    duration: Duration,
    identity: &'a str,
    process: String,
    state: watch::Sender<LeaderState>,
    term: u64,
    /// The Lease as our last write left it, while that is the last we know of it.
    held: Option<LeaderRecord>,
    other_leader: Option<OtherLeader>,
    last_error: Option<StoreError>,
}

impl<'a> Election<'a> {
    pub fn new(store: &'a KubernetesStore, identity: &'a str, state: watch::Sender<LeaderState>) -> Self {
        Self {
            api: &store.election_api,
            leases: store.elections(),
            name: store.scope.election_name(),
            duration: store.settings.lease_duration,
            identity,
            process: uuid::Uuid::new_v4().to_string(),
            state,
            term: 0,
            held: None,
            other_leader: None,
            last_error: None,
        }
    }

    pub async fn run(mut self, stop: oneshot::Receiver<()>) {
        tokio::select! {
            _ = stop => {}
            () = self.compete() => {}
        }
        self.state.send_replace(LeaderState::Standby);
        if let Err(error) = api::within(RESIGN_LIMIT, self.resign()).await {
            tracing::warn!(%error, "could not give up the election Lease; it will expire");
        }
    }

    async fn compete(&mut self) {
        loop {
            let began = Instant::now();
            let outcome = match self.round().await {
                // Someone wrote first, or a write of ours landed unseen. Find out at once which.
                Err(StoreError::Conflict | StoreError::NotFound) => self.round().await,
                outcome => outcome,
            };
            match outcome {
                Ok(()) => self.last_error = None,
                Err(error) => self.report(error),
            }
            let pause = self.duration.mul_f64(RENEW_EVERY);
            sleep_until(began + if self.held.is_some() { pause } else { pause.min(STANDBY_POLL) }).await;
        }
    }

    async fn round(&mut self) -> StoreResult<()> {
        let limit = self.duration.mul_f64(GIVE_UP_CALL_AFTER);
        let record = match self.held.take() {
            Some(record) => Some(record),
            None => api::within(limit, self.read()).await?,
        };
        if self.must_wait(record.as_ref()) {
            if self.announce(LeaderState::Standby) {
                let leader = record.map(|record| sanitize(&record.spec.holder_identity));
                tracing::info!(leader, "standing by");
            }
            return Ok(());
        }
        let renewing = record.as_ref().is_some_and(|record| self.is_from_this_process(record));
        let sent = Instant::now();
        self.held = Some(api::within(limit, self.claim(record, renewing)).await?);
        self.other_leader = None;
        if !(renewing && self.leads()) {
            self.term += 1;
            tracing::info!(identity = self.identity, term = self.term, "leading");
        }
        self.announce(LeaderState::Leader { until: sent + self.duration.mul_f64(LEAD_FOR), term: self.term });
        Ok(())
    }

    async fn read(&self) -> StoreResult<Option<LeaderRecord>> {
        self.api.find(self.leases.get(&self.name)).await
    }

    fn is_from_this_process(&self, record: &LeaderRecord) -> bool {
        record.spec.holder_identity == self.identity
            && record.metadata.annotations.get(PROCESS_ANNOTATION) == Some(&self.process)
    }

    fn must_wait(&mut self, record: Option<&LeaderRecord>) -> bool {
        // Deleting the Lease does not stop its holder, so a claim that we have seen still runs its course.
        if let Some(record) = record {
            let same_identity = record.spec.holder_identity == self.identity;
            let left_by_our_last_run = same_identity && self.term == 0;
            if record.spec.holder_identity.is_empty() || left_by_our_last_run || self.is_from_this_process(record) {
                return false;
            }
            if same_identity && self.other_leader.is_none() {
                tracing::error!("another daemon has our identity: delete the file `identity` in one's state_dir");
            }
            if self.other_leader.as_ref().is_none_or(|other| other.version != record.metadata.resource_version) {
                let claimed = Duration::from_secs(record.spec.lease_duration_seconds.into());
                let expires = Instant::now() + if claimed.is_zero() { self.duration } else { claimed };
                self.other_leader = Some(OtherLeader { version: record.metadata.resource_version.clone(), expires });
            }
        }
        self.other_leader.as_ref().is_some_and(|other| Instant::now() < other.expires)
    }

    async fn claim(&self, record: Option<LeaderRecord>, renewing: bool) -> StoreResult<LeaderRecord> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut lease = json!({
            "metadata": {"name": self.name, "annotations": {PROCESS_ANNOTATION: self.process}},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as i32,
                "renewTime": now,
            },
        });
        if !renewing {
            lease["spec"]["acquireTime"] = json!(now);
            lease["spec"]["leaseTransitions"] =
                json!(record.as_ref().map_or(0, |record| record.spec.lease_transitions.saturating_add(1)));
        }
        let Some(record) = record else { return self.api.send(self.leases.create(&lease)).await };
        lease["metadata"]["resourceVersion"] = json!(record.metadata.resource_version);
        self.api.send(self.leases.merge(&self.name, &lease)).await
    }

    /// A renewal that was cut short may still land in between, hence the loop.
    async fn resign(&self) -> StoreResult<()> {
        while let Some(record) = self.read().await?.filter(|record| self.is_from_this_process(record)) {
            let patch = json!({"metadata": {"resourceVersion": record.metadata.resource_version}, "spec": {"holderIdentity": null}});
            match self.api.send::<LeaderRecord>(self.leases.merge(&self.name, &patch)).await {
                Err(StoreError::Conflict) => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    fn leads(&self) -> bool {
        matches!(*self.state.borrow(), LeaderState::Leader { until, .. } if Instant::now() < until)
    }

    /// Returns whether that is news.
    fn announce(&self, state: LeaderState) -> bool {
        self.state.send_if_modified(|shown| std::mem::replace(shown, state) != state)
    }

    fn report(&mut self, error: StoreError) {
        if !self.leads() {
            self.announce(LeaderState::Connecting);
        }
        if self.last_error.as_ref() != Some(&error) {
            match error {
                StoreError::Refused(_) => tracing::error!(%error, "cannot stand for election"),
                _ => tracing::warn!(%error, "cannot read or renew the election Lease; trying again"),
            }
        }
        self.last_error = Some(error);
    }
}
