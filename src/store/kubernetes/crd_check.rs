//! Compares the cluster's CRD, as its OpenAPI document shows it, with what the daemon writes.

use serde_json::Value;

use crate::{
    lease::{API_GROUP, API_VERSION, Kind},
    store::crd,
    text::sanitize,
};

/// Fields and values that our CRD has only for other controllers.
const NOT_WRITTEN: [&str; 6] =
    ["hardware", "networkAttachmentStatuses", "target", "blockDeletionOnFailure", "attach", "detach"];

/// `None` also if the document does not describe the kind.
pub fn problem(kind: Kind, openapi: &Value) -> Option<String> {
    let is_kind = |schema: &&Value| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind.to_string();
    let installed = openapi["components"]["schemas"].as_object()?.values().find(is_kind)?;
    let mut written = crd::schema(kind)["properties"].take();
    let spec = written["spec"]["properties"].as_object_mut()?;
    spec.retain(|name, _| ["externalHostID", "hostClass"].contains(&name.as_str()));
    // The status echoes this only where the spec can have it.
    if installed.pointer("/properties/spec/properties/restartTrigger").is_none() {
        written["status"]["properties"].as_object_mut()?.remove("restartTrigger");
    }

    let mut faults = Vec::new();
    let status_path =
        format!("/apis/{API_GROUP}/{API_VERSION}/namespaces/{{namespace}}/{}/{{name}}/status", kind.plural());
    if openapi["paths"][status_path].is_null() {
        faults.push("has no status subresource".into());
    }
    for part in ["spec", "status"] {
        compare_field(installed, part, &written[part], part, &mut faults);
    }
    (!faults.is_empty()).then(|| {
        format!(
            "the cluster's CRD for {kind} {}: install OSAC's own, or ours with \
             `hostleased crd --kind {kind} | kubectl apply -f -`",
            faults.join(", ")
        )
    })
}

fn compare_field(parent: &Value, name: &str, written: &Value, path: &str, faults: &mut Vec<String>) {
    match parent["properties"].get(name) {
        Some(installed) => compare(installed, written, path, faults),
        None if parent["x-kubernetes-preserve-unknown-fields"] == true => {}
        None => faults.push(format!("drops {path}")),
    }
}

fn compare(installed: &Value, written: &Value, path: &str, faults: &mut Vec<String>) {
    if installed.get("type").is_some_and(|installed| *installed != written["type"]) {
        return faults.push(format!("gives {path} another type"));
    }
    if installed.get("enum").is_some() {
        let refused = words(&written["enum"]).filter(|ours| !words(&installed["enum"]).any(|known| known == *ours));
        faults
            .extend(refused.filter(|word| !NOT_WRITTEN.contains(word)).map(|word| format!("refuses {word} in {path}")));
    }
    // The rest of the spec is the tenant's to supply.
    if path != "spec" {
        let unwritten = words(&installed["required"]).filter(|name| written["properties"].get(name).is_none());
        let lacking = unwritten.filter(|name| installed["properties"][name].get("default").is_none());
        faults.extend(lacking.map(|name| format!("requires {path}.{}", sanitize(name))));
    }
    if let Some(items) = installed.get("items") {
        compare(items, &written["items"], &format!("{path}[]"), faults);
    }
    for (name, field) in written["properties"].as_object().into_iter().flatten() {
        if !NOT_WRITTEN.contains(&name.as_str()) {
            compare_field(installed, name, field, &format!("{path}.{name}"), faults);
        }
    }
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
