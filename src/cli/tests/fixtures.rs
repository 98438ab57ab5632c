use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{cli::manifest::as_lease, lease::Lease};

/// The deadline that the daemon of [`showing`] has refused.
pub const BEYOND_MAX: &str = "2999-01-01T00:00:00Z";

pub fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub fn now() -> Timestamp {
    time("2030-03-01T12:00:00Z")
}

/// A lease that is installed and on, changed by a JSON merge patch.
pub fn lease(patch: Value) -> Lease {
    let mut document = json!({
        "apiVersion": "osac.openshift.io/v1alpha1",
        "kind": "HostLease",
        "metadata": {"namespace": "osac", "name": "web", "generation": 1},
        "spec": {"hostType": "fc830", "hostClass": "redfish", "externalHostID": "node-0", "templateID": "rhel9", "poweredOn": true},
    });
    let version = as_lease(&document).unwrap().spec.config_version;
    let job =
        json!({"jobID": "1", "type": "provision", "state": "Succeeded", "timestamp": now(), "configVersion": version});
    document["status"] = json!({"phase": "Ready", "poweredOn": true, "jobs": [job]});
    json_patch::merge(&mut document, &patch);
    as_lease(&document).unwrap()
}

pub fn annotated(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("hostleased.io/{name}"): value}}})
}

pub fn both(mut first: Value, second: Value) -> Value {
    json_patch::merge(&mut first, &second);
    first
}

/// A status with these conditions, each `Type=Status/Reason`, and this deadline in force.
pub fn showing(conditions: &[&str], deadline: Option<&str>) -> Value {
    let parsed = conditions.iter().map(|text| {
        let parts: Vec<_> = text.split(['=', '/']).collect();
        json!({"type": parts[0], "status": parts[1], "reason": parts[2], "observedGeneration": 1})
    });
    let memory = json!({"v": 1, "deadline": deadline, "refusedDeadline": {"deadline": BEYOND_MAX, "readAt": now()},
        "expired": deadline.is_some_and(|end| time(end) <= now())});
    let operation = json!({"type": "Operation", "status": "True", "message": memory.to_string()});
    json!({"status": {"conditions": parsed.chain([operation]).collect::<Value>()}})
}
