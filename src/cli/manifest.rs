//! Reads the leases in a person's YAML or JSON file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::{Value, json};

use crate::{config, text::sanitize};

const LIMIT: u64 = 64 << 20;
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
    let documents = parse(&text(path).map_err(|error| format!("cannot read it: {error}"))?)?;
    let manifests: Vec<_> = documents.into_iter().flat_map(unlist).map(tidy).collect::<Result<_, _>>()?;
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
    // An excerpt could show a secret among a lease's parameters. The budget has room for 100,000 leases.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 10_000_000, max_events: 20_000_000 },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).or_else(|error| {
        // YAML covers JSON, apart from one object after another as `jq` prints them.
        let objects = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<_>, _>>();
        objects.ok().filter(|objects| objects.len() > 1).ok_or_else(|| {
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

fn tidy(document: Value) -> Result<Value, String> {
    if !document["metadata"].is_object() {
        return Err("a document is not a lease: it needs apiVersion, kind, metadata and spec".into());
    }
    // Merging leaves out the keys that have no value.
    let mut manifest = json!({});
    json_patch::merge(&mut manifest, &document);
    let unwanted = Value::from_iter(SET_BY_THE_STORE.map(|name| (name, Value::Null)));
    json_patch::merge(&mut manifest, &json!({"metadata": unwanted, "status": null}));
    let mut fields = manifest["metadata"].as_object().into_iter().flat_map(|fields| fields.keys());
    match fields.find(|name| !SET_BY_PEOPLE.contains(&name.as_str())) {
        Some(name) => Err(format!("metadata.{}: is not one of {}", sanitize(name), SET_BY_PEOPLE.join(", "))),
        None => Ok(manifest),
    }
}
