//! What goes into a decision, and what comes out.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{AdmissionRequest, CheckKey, HostBinding, observations::Observations, schedule::Schedule};
use crate::{
    activity::Activity,
    config::{Host, Policy, Trust},
    fault::Reason,
    host::{HostStatus, ResetKind},
    job::Template,
    lease::{CancelCause, Edit, Holder, HostRecord, JobType, Lease, Status},
};

/// Everything that a decision depends on.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub lease: &'a Lease,
    pub binding: &'a HostBinding,
    pub seen: &'a Observations,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub nonce: u64,
}

pub struct Decision {
    pub writes: Vec<Write>,
    /// It goes out only once every write is stored.
    pub action: Option<Action>,
    pub schedule: Schedule,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    Status(Status),
    Edit(Edit),
    PutRecord(HostRecord),
    /// As `PutRecord`, after a live read has shown that the former holder is gone.
    TakeRecord {
        record: HostRecord,
        from: Holder,
    },
    DeleteRecord(HostRecord),
    /// On condition that it has not changed.
    DeleteLease,
    /// `status.hardware.nics` of an instance.
    Nics(Vec<String>),
    PutHostStatus(Box<HostStatus>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Launch { send: u64, kind: JobType, template: Template, token: String, host_id: String, template_id: String },
    Cancel { job: u64, cause: CancelCause },
    Reset { send: u64, kind: ResetKind },
}

impl Action {
    /// The launch variable `hostleased_host`, which spares a site a second host list in AAP. It never holds a password.
    pub fn host_variable(host: &Host) -> Value {
        let Host { id, address, serial, uuid, labels, access, .. } = host;
        let fingerprint = if let Trust::Pinned(digest) = access.trust {
            Some(format!("sha256:{}", hex::encode(digest)))
        } else {
            None
        };
        json!({"id": id, "address": address.to_string(), "serial": serial, "uuid": uuid, "fingerprint": fingerprint, "labels": labels})
    }

    /// The lease that a launch's playbook receives. It names the held host and its role, whatever the spec says now.
    pub fn payload(lease: &Lease, host_id: &str, template_id: &str) -> Value {
        let mut document = lease.to_document();
        if lease.is_deleted() {
            trim_for_wipe(lease, &mut document);
        }
        if lease.is_host_wipe() {
            // Playbooks expect names that Kubernetes would take.
            document["metadata"]["namespace"] = "hostleased".into();
            document["metadata"]["name"] = format!("wipe-{}", lease.meta.uid).into();
        }
        document["spec"]["externalHostID"] = host_id.into();
        document["spec"]["templateID"] = template_id.into();
        document
    }
}

/// Nothing that a tenant puts in a lease may make AAP refuse its wipe, or the playbook trip over it.
fn trim_for_wipe(lease: &Lease, document: &mut Value) {
    const MAX_BYTES: usize = 512 * 1024;
    const MAX_KEPT_FIELD_BYTES: usize = 4096;
    let oversized = document.to_string().len() > MAX_BYTES;
    for part in ["metadata", "spec", "status"] {
        let Some(fields) = document[part].as_object_mut() else { continue };
        fields.retain(|name, field| {
            !(oversized && field.to_string().len() > MAX_KEPT_FIELD_BYTES
                || lease.spec.invalid.is_some() && name == "templateParameters")
        });
    }
}

/// The observations that the next decision needs. Getting them changes nothing outside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Probes {
    pub read_bmc: Option<CheckKey>,
    /// Whether the BMC's events are of interest.
    pub power_events: bool,
    pub check_template: Option<(CheckKey, String)>,
    pub poll: Option<u64>,
    pub searches: Vec<Search>,
    /// The uid of a lease that is gone, whose jobs may still be running.
    pub jobs_left_by: Option<(CheckKey, String)>,
    pub admission: Option<AdmissionRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    pub token: String,
    pub template: u64,
    pub floor: u64,
    /// The lease is waiting for the answer, rather than keeping watch for a duplicate.
    pub urgent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    /// Worth an Event, though neither phase nor reason changes.
    Warning {
        reason: Reason,
        message: String,
    },
    /// The disks that a wipe says it erased, and how.
    Erased(String),
    /// For the history.
    Activity(Activity),
    /// What the commit's action is for. A reset goes into the history once it has been sent.
    Acting(Activity),
    Drifted,
    RetryRequested,
}
