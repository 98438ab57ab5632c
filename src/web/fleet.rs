//! The whole fleet in one compact reply, which all dashboards share.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use crate::{
    fault::Reason,
    host::{self, HostState},
    lease::{LeaseKey, Phase},
    report::{Health, Summary},
    telemetry::{FleetView, Role, SharedFleetView},
};

const RACK_LABEL: &str = "rack";
/// A reply is reused for this many times as long as it took to make, which leaves the thread to the leases.
const REUSE_FACTOR: u32 = 50;
const MAX_REUSE: Duration = Duration::from_secs(5);

/// Key, host, phase, reason, health and power. Without field names the reply is half the size.
type LeaseRow<'a> = (String, &'a str, Option<Phase>, Option<Reason>, Health, Option<bool>);

/// State, type, whether its health is Critical, power, and the index of the lease or wipe that has it.
type HostRow<'a> = (Option<HostState>, Option<&'a str>, bool, Option<bool>, Option<usize>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FleetReply<'a> {
    role: Role,
    host_class: &'a str,
    shard: Option<&'a str>,
    paused: bool,
    guard_tripped: bool,
    reload_refused: bool,
    config_option: &'a str,
    /// Id and rack.
    hosts: Vec<(&'a str, Option<&'a String>)>,
    /// One for each of `hosts`.
    host_states: Vec<HostRow<'a>>,
    leases: Vec<LeaseRow<'a>>,
}

impl<'a> FleetReply<'a> {
    fn of(fleet: &'a FleetView, config_option: &'a str) -> Self {
        let keys: Vec<&LeaseKey> = fleet.leases.keys().collect();
        let host_states = fleet.hosts.values().map(|entry| {
            let summary = fleet.host_summaries.get(&entry.id);
            let status = summary.and_then(|summary| summary.status.as_deref());
            let user = summary.and_then(|summary| summary.wipe.as_ref().or(summary.lease.as_ref()));
            (
                summary.map(|summary| summary.state),
                entry.host_type.as_deref(),
                status.is_some_and(|status| status.health == Some(host::Health::Critical)),
                status.and_then(|status| status.powered_on),
                user.and_then(|key| keys.binary_search(&key).ok()),
            )
        });
        let leases = fleet.leases.iter().map(|(key, lease)| {
            let Summary { host, phase, reason, health, powered_on, .. } = Summary::of(lease);
            (key.to_string(), host, phase, reason, health, powered_on)
        });
        Self {
            role: fleet.role,
            host_class: &fleet.policy.host_class,
            shard: fleet.policy.shard.as_deref(),
            paused: fleet.policy.paused,
            guard_tripped: fleet.guard_tripped,
            reload_refused: fleet.reload_refused,
            config_option,
            hosts: fleet.hosts.values().map(|host| (host.id.as_str(), host.labels.get(RACK_LABEL))).collect(),
            host_states: host_states.collect(),
            leases: leases.collect(),
        }
    }
}

#[derive(Clone)]
struct Encoded {
    revision: u64,
    reuse_until: Instant,
    /// Of the content, since revisions start again with each run of the daemon.
    tag: String,
    body: Bytes,
}

impl Encoded {
    fn of(fleet: &FleetView, config_option: &str) -> Self {
        let started = Instant::now();
        let body = serde_json::to_vec(&FleetReply::of(fleet, config_option)).expect("plain data with string keys");
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        Self {
            revision: fleet.revision,
            reuse_until: started + MAX_REUSE.min(started.elapsed() * REUSE_FACTOR),
            tag: format!("\"{:x}\"", hasher.finish()),
            body: body.into(),
        }
    }
}

#[derive(Clone)]
pub(super) struct FleetCache {
    view: SharedFleetView,
    config_option: Arc<str>,
    latest: Arc<Mutex<Option<Encoded>>>,
}

impl FleetCache {
    pub(super) fn new(view: SharedFleetView, config_option: String) -> Self {
        Self { view, config_option: config_option.into(), latest: Arc::default() }
    }

    fn get(&self) -> Encoded {
        let fleet = self.view.read();
        let mut latest = self.latest.lock();
        latest.take_if(|latest| latest.revision != fleet.revision && latest.reuse_until <= Instant::now());
        latest.get_or_insert_with(|| Encoded::of(&fleet, &self.config_option)).clone()
    }
}

pub(super) async fn reply(State(cache): State<FleetCache>, headers: HeaderMap) -> Response {
    let Encoded { tag, body, .. } = cache.get();
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
    }
    ([(header::CONTENT_TYPE, "application/json")], [(header::ETAG, tag)], body).into_response()
}
