//! One lease or one host in full, on demand.
//!
//! Anyone who can log in to this machine can read these, so they hold no cordon's note and no person's name.

use std::{borrow::Cow, collections::BTreeMap};

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    host::{Hardware, Health, HostState},
    lease::{GROUP_LABEL, Lease, LeaseKey},
    plan::HostSummary,
    report::{Report, Summary},
    telemetry::{FleetView, SharedFleetView},
};

const MAX_GROUP_MEMBERS: usize = 256;

#[derive(Deserialize)]
pub(super) struct WantedLease {
    namespace: String,
    name: String,
}

#[derive(Serialize)]
struct LeaseReply<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    terms: Terms<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Terms<'a> {
    host_type: Option<&'a str>,
    deadline: Option<Timestamp>,
    group: Option<&'a String>,
    /// The names of the group's leases.
    members: Vec<&'a str>,
}

impl<'a> Terms<'a> {
    fn of(lease: &'a Lease, fleet: &'a FleetView) -> Self {
        let group = lease.meta.labels.get(GROUP_LABEL);
        let candidates = group.into_iter().flat_map(|_| fleet.leases.values());
        let members = candidates
            .filter(|other| other.key.namespace == lease.key.namespace && other.meta.labels.get(GROUP_LABEL) == group)
            .map(|member| &*member.key.name);
        Self {
            host_type: lease.spec.host_type.as_deref(),
            deadline: Summary::of(lease).expires_at,
            group,
            members: members.take(MAX_GROUP_MEMBERS).collect(),
        }
    }
}

pub(super) async fn lease(State(view): State<SharedFleetView>, Query(wanted): Query<WantedLease>) -> Response {
    let fleet = view.read();
    let Some(lease) = fleet.leases.get(&LeaseKey::new(&wanted.namespace, &wanted.name)) else {
        return (StatusCode::NOT_FOUND, "This daemon has no such lease.\n").into_response();
    };
    let report = Report::of(lease, &fleet.policy, Timestamp::now());
    Json(LeaseReply { report, terms: Terms::of(lease, &fleet) }).into_response()
}

#[derive(Deserialize)]
pub(super) struct WantedHost {
    id: String,
}

impl WantedHost {
    /// A lease may know its host by an earlier id.
    pub fn find<'a>(&self, fleet: &'a FleetView) -> Option<&'a HostSummary> {
        let was_it = |host: &&HostSummary| host.entry.previous_ids.contains(&self.id);
        fleet.host_summaries.get(&self.id).or_else(|| fleet.host_summaries.values().find(was_it))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostReply<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    host_type: Option<&'a str>,
    labels: &'a BTreeMap<String, String>,
    state: HostState,
    why: &'a str,
    /// By an operator, which `state` hides if the host is also leased or dirty.
    cordoned: bool,
    /// It is dirty, and the daemon will not end that by itself.
    needs_wipe: bool,
    powered_on: Option<bool>,
    health: Option<Health>,
    faults: Vec<String>,
    hardware: Option<&'a Hardware>,
    changed: Option<Timestamp>,
    /// The id as a shell must be given it.
    quoted_id: Cow<'a, str>,
}

pub(super) async fn host(State(view): State<SharedFleetView>, Query(wanted): Query<WantedHost>) -> Response {
    let fleet = view.read();
    let Some(host) = wanted.find(&fleet) else { return no_such_host() };
    let (entry, status) = (&*host.entry, host.status.as_deref());
    // A host that has a lease is read by that lease.
    let holder = host.lease.as_ref().and_then(|key| fleet.leases.get(key));
    let awaits_comparison = status.is_some_and(|status| status.awaits_comparison);
    Json(HostReply {
        id: &entry.id,
        host_type: entry.host_type.as_deref(),
        labels: &entry.labels,
        state: host.state,
        why: &host.why,
        cordoned: host.cordon.is_some(),
        needs_wipe: host.state == HostState::Dirty && host.wipe.is_none() && !awaits_comparison,
        powered_on: holder.and_then(|lease| lease.status.powered_on).or_else(|| status?.powered_on),
        health: status.and_then(|status| status.health),
        faults: status.map(|status| status.problems()).unwrap_or_default(),
        hardware: status.and_then(|status| status.hardware.as_ref()),
        changed: status.and_then(|status| status.changed_at),
        quoted_id: shlex::try_quote(&entry.id).unwrap_or("HOST".into()),
    })
    .into_response()
}

pub(super) fn no_such_host() -> Response {
    (StatusCode::NOT_FOUND, "This daemon has no such host.\n").into_response()
}
