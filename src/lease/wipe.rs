//! The wipe of a host that has no lease. It takes the shape of a deleted lease, so that it is as safe as one's wipe.

use jiff::Timestamp;
use serde_json::json;

use super::{Kind, Lease, LeaseKey};
use crate::config::Host;

/// No tenant can use it, since a namespace's name has no dot.
pub const WIPE_NAMESPACE: &str = "hostleased.io";

impl LeaseKey {
    pub fn of_wipe(host: &str) -> Self {
        Self::new(WIPE_NAMESPACE, host)
    }

    pub fn is_host_wipe(&self) -> bool {
        *self.namespace == *WIPE_NAMESPACE
    }
}

impl Lease {
    /// `host_id` is the id that the host's record has, which after a rename is not the entry's.
    pub fn host_wipe(kind: Kind, host: &Host, host_id: &str, class: &str, template_id: &str, now: Timestamp) -> Self {
        let now = format!("{now:.0}");
        let document = json!({
            "kind": kind,
            "metadata": {
                "namespace": WIPE_NAMESPACE,
                "name": host_id,
                "uid": uuid::Uuid::new_v4().to_string(),
                "generation": 1,
                "creationTimestamp": now,
                "deletionTimestamp": now,
                "finalizers": [kind.finalizer()],
            },
            "spec": {
                "hostType": host.host_type.as_deref().unwrap_or_default(),
                "externalHostID": host_id,
                "hostClass": class,
                "templateID": template_id,
            },
        });
        serde_json::from_str(&document.to_string()).expect("our own document")
    }

    pub fn is_host_wipe(&self) -> bool {
        self.key.is_host_wipe()
    }
}
