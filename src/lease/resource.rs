//! A lease as the daemon sees it, whichever kind it is stored as.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use super::{InvalidDeadline, Kind, Status, author::Authors, parse_deadline};

pub const PAUSED_ANNOTATION: &str = "hostleased.io/paused";
pub const REQUEST_ANNOTATION: &str = "hostleased.io/request";
pub const EXPIRES_ANNOTATION: &str = "hostleased.io/expires-at";
pub const LOCKED_ANNOTATION: &str = "hostleased.io/locked";
pub const GROUP_LABEL: &str = "hostleased.io/group";
pub const GROUP_SIZE_ANNOTATION: &str = "hostleased.io/group-size";

/// A `resourceVersion`. Within one collection of one store, a later write has a higher one.
pub type Version = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LeaseKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl LeaseKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for LeaseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Deserializes from the stored document of either kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lease {
    pub kind: Kind,
    pub key: LeaseKey,
    pub meta: Meta,
    pub spec: Spec,
    pub status: Status,
    /// The spec as stored, for the playbooks: they may read fields that we do not know. It leaves out any that is over
    /// the size limit.
    pub spec_json: Arc<str>,
    /// Why the spec or the status could not be read. Such a lease is never written or acted on.
    pub unreadable: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Meta {
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Option<serde_json::Value>,
    pub authors: Authors,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    /// `None` under a CRD that has no such field.
    pub host_type: Option<String>,
    /// `externalHostID`.
    pub host_id: String,
    pub host_class: String,
    pub host_selector: BTreeMap<String, String>,
    pub template_id: String,
    /// Why the spec cannot be sent to a playbook, starting with the field at fault.
    pub invalid: Option<String>,
    pub powered_on: Option<bool>,
    pub restart_trigger: Option<i64>,
    /// OSAC's hash of the fields whose change calls for a new provision job.
    pub config_version: String,
}

impl Spec {
    pub fn has_template(&self) -> bool {
        !matches!(self.template_id.as_str(), "" | "noop")
    }
}

/// What a person can ask for through the request annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Request {
    Retry,
    Restart,
    Reprovision,
    Adopt,
    Approve,
    Abandon,
}

/// A change to a lease's metadata or spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edit {
    AddFinalizer,
    SetRequest(Request),
    RemoveRequest,
    SetPaused(bool),
    SetDeadline(Timestamp),
    RemoveDeadline,
    Assign {
        host_id: String,
        host_class: String,
    },
    /// Drops our finalizer and empties `hostClass`. OSAC's allocator then frees `host_id`.
    Release {
        host_id: String,
    },
}

impl Lease {
    pub fn is_deleted(&self) -> bool {
        self.meta.deleted.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.meta.finalizers.iter().any(|name| name == self.kind.finalizer())
    }

    /// Deleted and handed back, so it has no more claim on a host than a lease that is gone.
    pub fn is_released(&self) -> bool {
        self.is_deleted() && self.unreadable.is_none() && !self.has_finalizer() && self.spec.host_class.is_empty()
    }

    /// Alive, and waiting for an allocator to give it a host.
    pub fn is_unplaced(&self) -> bool {
        !self.is_deleted()
            && self.unreadable.is_none()
            && self.spec.host_class.is_empty()
            && self.spec.host_id.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.is_marked(PAUSED_ANNOTATION)
    }

    pub fn is_locked(&self) -> bool {
        self.is_marked(LOCKED_ANNOTATION)
    }

    fn is_marked(&self, annotation: &str) -> bool {
        self.meta.annotations.get(annotation).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// The deadline that the annotation asks for, which need not be the one in force.
    pub fn asked_deadline(&self) -> Option<Result<Timestamp, InvalidDeadline>> {
        self.meta.annotations.get(EXPIRES_ANNOTATION).map(|text| parse_deadline(text))
    }

    /// The request annotation's text, which need not be a known request.
    pub fn request(&self) -> Option<&str> {
        self.meta.annotations.get(REQUEST_ANNOTATION).map(|value| value.trim())
    }
}
