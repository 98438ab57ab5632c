//! Reads the leases in a person's YAML or JSON file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::{Value, json};

use crate::{config, text::sanitize};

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

/// Every document, with lists flattened. `-` is the standard input.
pub fn read(path: &Path) -> Result<Vec<Value>, String> {
    let text = text(path).map_err(|error| format!("cannot read it: {error}"))?;
    let documents: Vec<_> = parse(&text)?.into_iter().flat_map(unlist).collect();
    if !documents.iter().any(|document| document["spec"].get("templateID").is_some())
        && let Some(advice) = config::foreign_format(&text)
    {
        return Err(format!("it holds no lease: {advice}"));
    }
    let manifests: Vec<_> = documents.into_iter().map(tidy).collect::<Result<_, _>>()?;
    if manifests.is_empty() { Err("it holds no lease".into()) } else { Ok(manifests) }
}

fn text(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
        return Err(io::Error::other("it is larger than the limit of 64 MiB"));
    }
    config::decode(&bytes)
}

fn parse(text: &str) -> Result<Vec<Value>, String> {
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

fn tidy(mut manifest: Value) -> Result<Value, String> {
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
