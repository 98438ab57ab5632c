//! Checks a document as the API server would, against our own CRD: for the embedded store, and for manifests before
//! any of them is written.

use std::{collections::HashMap, sync::LazyLock};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;
use strum::IntoEnumIterator;

use super::crd;
use crate::{
    lease::{API_GROUP, API_VERSION, Kind},
    text::sanitize,
};

/// What etcd takes by default.
const SIZE_LIMIT: usize = 1536 * 1024;
const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const LABEL_WORD: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

static SCHEMAS: LazyLock<HashMap<Kind, Value>> =
    LazyLock::new(|| Kind::iter().map(|kind| (kind, crd::schema(kind))).collect());

/// Says what is wrong with `document`, which is to replace `old`. It names fields but repeats no values.
pub fn validate(kind: Kind, document: &Value, old: Option<&Value>) -> Result<(), String> {
    if document["kind"] != kind.to_string() {
        return Err(format!("kind: must be {kind}, the kind that this store holds"));
    }
    if document["apiVersion"] != format!("{API_GROUP}/{API_VERSION}") {
        return Err(format!("apiVersion: must be {API_GROUP}/{API_VERSION}"));
    }
    if document.to_string().len() > SIZE_LIMIT {
        return Err("it is larger than the limit of 1.5 MiB".into());
    }
    validate_metadata(&document["metadata"]).map_err(|problem| format!("metadata.{problem}"))?;
    validate_value(&SCHEMAS[&kind], document, old.unwrap_or(&Value::Null), "")
}

pub fn is_name(text: &str) -> bool {
    text.len() <= 253 && matches(DNS_NAME, text)
}

pub fn is_label_key(text: &str) -> bool {
    text.split_once('/')
        .map_or_else(|| matches(LABEL_WORD, text), |(prefix, word)| is_name(prefix) && matches(LABEL_WORD, word))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || matches(LABEL_WORD, text)
}

fn matches(pattern: &'static str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<&str, Regex>>> = LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock();
    compiled.entry(pattern).or_insert_with(|| Regex::new(pattern).expect("our own pattern")).is_match(text)
}

fn validate_metadata(metadata: &Value) -> Result<(), String> {
    if !metadata["name"].as_str().is_some_and(is_name) {
        return Err("name: must be text of up to 253 lower-case letters, digits, '-' and '.'".into());
    }
    if !metadata["namespace"].as_str().is_some_and(|name| matches(DNS_LABEL, name)) {
        return Err("namespace: must be text of up to 63 lower-case letters, digits and '-'".into());
    }
    for field in ["labels", "annotations"].into_iter().filter(|field| !metadata[field].is_null()) {
        for (key, value) in metadata[field].as_object().ok_or_else(|| format!("{field}: must be a map"))? {
            let problem = match value.as_str() {
                _ if !is_label_key(key) => "is not a valid key",
                None => "must be text; put it in quotes",
                Some(text) if field == "labels" && !is_label_value(text) => {
                    "must be up to 63 letters, digits, '-', '_' and '.'"
                }
                Some(_) => continue,
            };
            return Err(format!("{field}.{}: {problem}", sanitize(key)));
        }
    }
    match &metadata["finalizers"] {
        Value::Null => Ok(()),
        Value::Array(names) if names.iter().all(|name| name.as_str().is_some_and(is_label_key)) => Ok(()),
        _ => Err("finalizers: must be a list of names".into()),
    }
}

fn validate_value(schema: &'static Value, value: &Value, old: &Value, path: &str) -> Result<(), String> {
    if let Some(problem) = type_problem(schema, value).or_else(|| broken_rule(schema, value, old)) {
        return Err(format!("{path}: {problem}"));
    }
    match value {
        Value::Object(fields) if path != "metadata" => {
            let inner =
                |name: &str| if path.is_empty() { sanitize(name) } else { format!("{path}.{}", sanitize(name)) };
            for (name, field) in fields {
                let known = schema["properties"].get(name).or(schema.get("additionalProperties"));
                let known =
                    known.ok_or_else(|| format!("{}: is not a known field{}", inner(name), hint(schema, name)))?;
                validate_value(known, field, &old[name], &inner(name))?;
            }
            let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
            required
                .find(|name| !fields.contains_key(*name))
                .map_or(Ok(()), |name| Err(format!("{}: is required", inner(name))))
        }
        Value::Array(list) => list.iter().enumerate().try_for_each(|(index, item)| {
            let key = schema["x-kubernetes-list-map-keys"][0].as_str();
            let twin = |other: &&Value| key.is_some_and(|key| other[key] == item[key]);
            if list[..index].iter().any(|other| twin(&other)) {
                return Err(format!("{path}[{index}]: repeats an earlier entry"));
            }
            let before = items(old).iter().find(twin).unwrap_or(&Value::Null);
            validate_value(&schema["items"], item, before, &format!("{path}[{index}]"))
        }),
        _ => Ok(()),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn hint(schema: &Value, name: &str) -> String {
    let known = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let nearest =
        known.map(|field| (strsim::damerau_levenshtein(&field.to_lowercase(), &name.to_lowercase()), field)).min();
    nearest
        .filter(|(distance, _)| *distance <= 2)
        .map(|(_, field)| format!("; did you mean {field}?"))
        .unwrap_or_default()
}

fn type_problem(schema: &'static Value, value: &Value) -> Option<String> {
    let outside = |size: usize, least: &str, most: &str| {
        let (least, most) = (schema[least].as_u64().unwrap_or(0), schema[most].as_u64()?);
        (!(least..=most).contains(&(size as u64))).then(|| format!("must have a length of {least} to {most}"))
    };
    match (schema["type"].as_str()?, value) {
        ("string", Value::String(text)) => {
            if let Some(allowed) = schema.get("enum").filter(|allowed| !items(allowed).contains(value)) {
                Some(format!("must be one of {allowed}"))
            } else if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| !matches(pattern, text)) {
                Some(format!("must match {pattern}"))
            } else if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
                Some("must be a time such as 2026-01-31T12:00:00Z".into())
            } else {
                outside(text.chars().count(), "minLength", "maxLength")
            }
        }
        ("string", Value::Object(_) | Value::Array(_)) => Some("must be text; write JSON inside single quotes".into()),
        ("string", _) => Some("must be text; put it in quotes".into()),
        ("integer", _) => match (value.as_i64(), schema["minimum"].as_i64()) {
            (None, _) => Some("must be a whole number".into()),
            (Some(number), least) => {
                least.filter(|least| number < *least).map(|least| format!("must be at least {least}"))
            }
        },
        ("array", Value::Array(list)) => outside(list.len(), "minItems", "maxItems"),
        ("array", _) => Some("must be a list".into()),
        ("boolean", _) => (!value.is_boolean()).then(|| "must be true or false, without quotes".into()),
        _ => (!value.is_object()).then(|| "must be a map".into()),
    }
}

/// The CRD's few CEL rules, said again in Rust. Those that compare apply only where there is an old value.
fn broken_rule(schema: &Value, value: &Value, old: &Value) -> Option<String> {
    let (now, before) = (items(value), items(old));
    let still_there = |was: &Value| now.iter().any(|is| is["subnetRef"] == was["subnetRef"]);
    let broken = items(&schema["x-kubernetes-validations"]).iter().find(|rule| match rule["rule"].as_str() {
        Some(crd::IMMUTABLE) => !old.is_null() && value != old,
        Some(crd::SAME_SUBNETS) => !before.is_empty() && (now.len() != before.len() || !before.iter().all(still_there)),
        Some(crd::ONE_PRIMARY) => now.len() > 1 && now.iter().filter(|item| item["primary"] == true).count() != 1,
        _ => false,
    })?;
    broken["message"].as_str().map(str::to_owned)
}
