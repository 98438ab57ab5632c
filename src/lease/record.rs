//! What is remembered outside the leases: who holds each host, and the guard's count.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Kind, Lease, LeaseKey, Version};
use crate::host::Identity;

/// Serializes to the stored body, to which the store adds the format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostRecord {
    pub host: String,
    pub holder: Holder,
    /// What the BMC showed at the first preflight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The `templateID` last put on the host, until a wipe succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dirty: Option<String>,
    /// Absent once the holder's time is in the usage log, and in a record from before there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenancy: Option<Tenancy>,
    /// `None` until it is stored.
    #[serde(skip)]
    pub version: Option<Version>,
    /// The stored body is damaged or from a later release. Only `host` and `version` mean anything, and the host is
    /// given to no one.
    #[serde(skip)]
    pub unreadable: bool,
}

/// How long the holder has had the host. It is set where a record is written, and no decision depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tenancy {
    #[serde(rename = "type")]
    pub host_type: String,
    pub since: Timestamp,
    /// When the holder let go. A lease that was removed by force has not said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A shard's allocator chose the host, and the lease has not been seen to take it up. The time does not count yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tentative: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub host_class: String,
}

impl Holder {
    pub fn new(lease: &Lease, host_class: &str) -> Self {
        Self {
            kind: lease.kind,
            namespace: lease.key.namespace.to_string(),
            name: lease.key.name.to_string(),
            uid: lease.meta.uid.clone(),
            host_class: host_class.to_owned(),
        }
    }

    pub fn key(&self) -> LeaseKey {
        LeaseKey::new(&self.namespace, &self.name)
    }

    /// Whether `lease`, the one now stored under the holder's name, is the holder and has not let go.
    pub fn is_alive_as(&self, lease: Option<&Lease>) -> bool {
        lease.is_some_and(|lease| lease.meta.uid == self.uid && !lease.is_released())
    }
}

/// The guard against mass disruption, one for each host class and shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Guard {
    pub tripped: bool,
    /// When each host last began a disruption.
    pub recent: BTreeMap<String, Timestamp>,
    /// With `guard.scope = "namespace"`: the namespace that each of `recent` counts against.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces: BTreeMap<String, String>,
    /// With that scope: the namespaces for which it is `tripped`. If there are none, it is for all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tripped_namespaces: BTreeSet<String>,
    /// `None` until it is stored.
    #[serde(skip)]
    pub version: Option<Version>,
}
