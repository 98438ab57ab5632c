//! Leases, hosts and replies for the table and the model.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    config::{Host, HostList, Policy, RetryPolicy},
    fault::{Fault, Reason},
    host::{Identity, PowerState, Reading},
    job::{JobProgress, JobReport, Template},
    lease::{Holder, HostRecord, Job, JobState, JobType, Kind, Lease},
};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const CLASS: &str = "redfish";
pub const TEMPLATE: Template = Template { id: 7, workflow: false, floor: 0 };

pub fn policy() -> Policy {
    Policy { aap_configured: true, ..Policy::default() }
}

/// A backoff without jitter.
pub fn backoff(retry: &RetryPolicy, failures: u32) -> Duration {
    retry.initial.saturating_mul(1 << failures.min(16)).min(retry.max)
}

pub fn host(id: &str, labels: &[(&str, &str)]) -> Host {
    let labels = labels.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    Host { id: id.into(), host_type: Some("compute".into()), labels, ..Host::default() }
}

pub fn host_list(hosts: impl IntoIterator<Item = Host>) -> HostList {
    hosts.into_iter().map(|host| (host.id.clone(), Arc::new(host))).collect()
}

/// A new lease of our class that names `h1` and has a template, with `spec` merged in.
pub fn lease_of(kind: Kind, name: &str, spec: Value) -> Lease {
    let mut document = json!({
        "kind": kind,
        "metadata": {
            "namespace": "lab", "name": name, "uid": format!("uid-{name}"),
            "resourceVersion": "1", "generation": 1, "creationTimestamp": START,
        },
        "spec": {"hostType": "compute", "hostClass": CLASS, "externalHostID": "h1", "templateID": "linux"},
    });
    json_patch::merge(&mut document["spec"], &spec);
    serde_json::from_str(&document.to_string()).unwrap()
}

pub fn lease(name: &str, spec: Value) -> Lease {
    lease_of(Kind::HostLease, name, spec)
}

pub fn unplaced() -> Value {
    json!({"hostClass": null, "externalHostID": ""})
}

/// Merges `patch` into the spec, as the store would.
pub fn edit_spec(lease: &mut Lease, patch: &Value) {
    let mut spec: Value = serde_json::from_str(&lease.spec_json).unwrap();
    json_patch::merge(&mut spec, patch);
    let edited: Lease =
        serde_json::from_str(&json!({"kind": lease.kind, "metadata": {}, "spec": spec}).to_string()).unwrap();
    lease.meta.generation += i64::from(edited.spec != lease.spec);
    (lease.spec, lease.spec_json) = (edited.spec, edited.spec_json);
}

pub fn add_finalizer(lease: &mut Lease) {
    lease.meta.finalizers.push(lease.kind.finalizer().into());
}

pub fn delete(lease: &mut Lease) {
    lease.meta.deleted = Some(START);
    lease.meta.generation += 1;
}

/// An entry of the history that another controller wrote.
pub fn job(id: u64, kind: JobType, state: JobState, config_version: &str) -> Job {
    Job {
        id: id.to_string(),
        kind,
        state,
        timestamp: START.to_string(),
        config_version: config_version.into(),
        message: String::new(),
        foreign: serde_json::Map::new(),
    }
}

/// Leaves the lease as OSAC's operator does once it is provisioned and on.
pub fn provision_elsewhere(lease: &mut Lease) {
    add_finalizer(lease);
    lease.status.phase = Some(crate::lease::Phase::Ready);
    lease.status.powered_on = Some(true);
    lease.status.jobs = vec![job(900, JobType::Provision, JobState::Succeeded, &lease.spec.config_version)];
}

pub fn record(host: &str, holder: &Lease, dirty: Option<&str>) -> HostRecord {
    HostRecord {
        host: host.into(),
        holder: Holder::new(holder, CLASS),
        dirty: dirty.map(Into::into),
        version: Some(1),
        ..HostRecord::default()
    }
}

pub fn reading(host: &str, power: PowerState) -> Reading {
    Reading {
        power,
        identity: Identity { serial: Some(format!("SN-{host}")), ..Identity::default() },
        graceful: true,
        health: None,
    }
}

pub fn report(id: u64, progress: JobProgress) -> JobReport {
    let link = format!("https://aap.test/{id}");
    JobReport {
        id,
        progress,
        started: None,
        finished: None,
        link,
        explanation: String::new(),
        token: None,
        queued_step: None,
        receipts: Vec::new(),
    }
}

pub fn fault(reason: Reason) -> Fault {
    Fault::new(reason, "It went wrong.")
}

/// What `hostleased wipe h1` stores.
pub fn host_wipe() -> Lease {
    let mut wipe = Lease::host_wipe(Kind::HostLease, &host("h1", &[]), "h1", CLASS, "linux", START);
    (wipe.meta.uid, wipe.meta.version) = ("uid-b".into(), 1);
    wipe
}
