//! Leases in a person's YAML or JSON file.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::{Value, json};

use super::UsageError;
use crate::{
    config,
    lease::{Lease, LeaseKey},
    store::{DEFAULT_NAMESPACE, LeaseStore, schema},
    text::sanitize,
};

const LIMIT: u64 = 64 << 20;
const MAX_DOCUMENTS: usize = 100_000;
/// Forty for each of 100,000 leases.
const MAX_VALUES: usize = 4_000_000;
const MAX_EXPANDED_MIB: usize = 256;
/// What `kubectl get -o yaml` adds, and no one can apply.
const SET_BY_THE_STORE: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];
const SET_BY_PEOPLE: [&str; 6] = ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"];

/// One lease of a file.
pub struct Document {
    pub key: LeaseKey,
    pub manifest: Value,
    /// That of the lease which it is a copy of, if the file says.
    pub uid: Option<String>,
}

/// Every lease of a file, checked and in its namespace, which must be `namespace` if one is given. `-` is the standard
/// input.
pub fn load(path: &Path, store: &dyn LeaseStore, namespace: Option<&str>) -> Result<Vec<Document>, UsageError> {
    let mistake = |problem: String| UsageError(format!("{}: {problem}", path.display()));
    let (mut keys, mut placed) = (BTreeSet::new(), Vec::new());
    for (index, document) in read(path).map_err(mistake)?.into_iter().enumerate() {
        let uid = document["metadata"]["uid"].as_str().map(str::to_owned);
        let mut manifest = tidy(document).map_err(mistake)?;
        if namespace.is_some() && manifest["metadata"]["namespace"].is_null() {
            manifest["metadata"]["namespace"] = json!(namespace);
        }
        let key = place(store, &mut manifest).map_err(|problem| mistake(format!("lease {}: {problem}", index + 1)))?;
        if let Some(namespace) = namespace.filter(|namespace| **namespace != *key.namespace) {
            return Err(mistake(format!("{key} is not in the namespace {namespace}")));
        } else if !keys.insert(key.clone()) {
            return Err(mistake(format!("{key} is there twice")));
        }
        placed.push(Document { key, manifest, uid });
    }
    Ok(placed)
}

/// Gives the manifest its namespace, and checks it.
pub fn place(store: &dyn LeaseStore, manifest: &mut Value) -> Result<LeaseKey, String> {
    let watched = store.namespaces();
    if manifest["metadata"]["namespace"].is_null() {
        manifest["metadata"]["namespace"] = json!(if let [only] = watched { only } else { DEFAULT_NAMESPACE });
    }
    schema::validate(store.kind(), manifest, None)?;
    if manifest["spec"].is_null() {
        return Err("spec: is required".into());
    }
    // OSAC's own CRD has no default for it.
    if manifest["spec"]["externalHostID"].is_null() {
        manifest["spec"]["externalHostID"] = json!("");
    }
    let [namespace, name] = ["namespace", "name"].map(|field| manifest["metadata"][field].as_str().unwrap_or_default());
    if !watched.is_empty() && !watched.iter().any(|watched| watched == namespace) {
        return Err(format!(
            "metadata.namespace: must be one of kubernetes.namespaces ({})",
            sanitize(&watched.join(", "))
        ));
    }
    Ok(LeaseKey::new(namespace, name))
}

pub fn as_lease(manifest: &Value) -> Result<Lease, String> {
    serde_json::from_str(&manifest.to_string()).map_err(|error| error.to_string())
}

/// Without the last line end, which printing adds.
pub fn to_yaml(manifests: &[Value]) -> anyhow::Result<String> {
    let documents = manifests.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n");
    Ok(documents.strip_suffix('\n').unwrap_or(&documents).into())
}

pub fn to_list(manifests: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": manifests})
}

/// Every document, with lists flattened.
fn read(path: &Path) -> Result<Vec<Value>, String> {
    let text = text(path).map_err(|error| format!("cannot read it: {error}"))?;
    let documents: Vec<_> = parse(&text)?.into_iter().flat_map(unlist).collect();
    if !documents.iter().any(|document| document["spec"].get("templateID").is_some())
        && let Some(advice) = config::foreign_format(&text)
    {
        return Err(format!("it holds no lease: {advice}"));
    }
    if documents.is_empty() { Err("it holds no lease".into()) } else { Ok(documents) }
}

/// It may come from a pipe.
pub fn text(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
        return Err(io::Error::other("it is larger than the limit of 64 MiB"));
    }
    config::decode(&bytes)
}

pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    // An excerpt could show a secret among a lease's parameters. Any number of leases may share one anchor, since each
    // use of it counts towards the limits.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_anchors: MAX_DOCUMENTS,
            max_merge_keys: MAX_VALUES,
            max_total_scalar_bytes: MAX_EXPANDED_MIB << 20,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 3 * MAX_VALUES },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).or_else(|error| {
        if error.budget_breach().is_some() || text.matches([',', ':', '[', '{']).count() > MAX_VALUES {
            return Err(format!(
                "{}; one file has a limit of {MAX_DOCUMENTS} documents, {MAX_VALUES} values and {MAX_EXPANDED_MIB} MiB of text with \
                 its aliases written out",
                sanitize(&error.to_string())
            ));
        }
        // YAML covers JSON, apart from one object after another as `jq` prints them.
        let objects = serde_json::Deserializer::from_str(text).into_iter().take(MAX_VALUES).collect::<Result<Vec<_>, _>>();
        objects.ok().filter(|objects| (2..MAX_VALUES).contains(&objects.len())).ok_or_else(|| {
            let line = error.location().map_or(0, |place| place.line() as usize);
            format!("{}; {}", sanitize(&error.to_string()), config::syntax_hint(text, line))
        })
    })
}

fn unlist(mut document: Value) -> Vec<Value> {
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) {
        document = document["items"].take();
    }
    match document {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        single => vec![single],
    }
}

/// Leaves only what a person may set.
pub fn tidy(mut manifest: Value) -> Result<Value, String> {
    if !manifest["metadata"].is_object() {
        return Err("a document is not a lease: it needs apiVersion, kind, metadata and spec".into());
    }
    remove_nulls(&mut manifest);
    let unwanted = Value::from_iter(SET_BY_THE_STORE.map(|name| (name, Value::Null)));
    json_patch::merge(&mut manifest, &json!({"metadata": unwanted, "status": null}));
    let mut fields = manifest["metadata"].as_object().into_iter().flat_map(|fields| fields.keys());
    match fields.find(|name| !SET_BY_PEOPLE.contains(&name.as_str())) {
        Some(name) => Err(format!("metadata.{}: is not one of {}", sanitize(name), SET_BY_PEOPLE.join(", "))),
        None => Ok(manifest),
    }
}

fn remove_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(remove_nulls);
    }
}
