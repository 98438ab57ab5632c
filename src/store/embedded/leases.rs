//! What the API server does with a write to a lease: versions, generations, finalizers and validation.

use serde_json::{Map, Value, json};

use super::database::{DatabaseError, Key, Row, Tables};
use crate::{
    lease::{
        Kind, Lease, LeaseKey, Meta, Version,
        author::{sign_deletion, signatures},
    },
    store::{DEFAULT_NAMESPACE, StoreError, schema},
};

pub fn key(kind: Kind, lease: &LeaseKey) -> Key {
    Key { collection: kind.plural().into(), namespace: lease.namespace.to_string(), name: lease.name.to_string() }
}

/// A damaged row gives an unreadable lease, so that it cannot pass for one that is gone.
pub fn read(kind: Kind, row: &Row) -> Lease {
    let stored = serde_json::from_str(row.body.as_deref().unwrap_or_default());
    let lease = stored.unwrap_or_else(|_| Lease { unreadable: Some("its row is damaged".into()), ..Lease::default() });
    let meta = Meta { uid: row.uid.clone(), version: row.version, ..lease.meta };
    Lease { kind, key: LeaseKey::new(&row.key.namespace, &row.key.name), meta, ..lease }
}

fn document(row: &Row) -> Result<Value, StoreError> {
    let stored = serde_json::from_str::<Value>(row.body.as_deref().unwrap_or_default()).ok();
    stored.filter(|document| document["metadata"].is_object()).ok_or_else(|| {
        StoreError::Refused(format!("the row of {} is damaged: restore the store from a backup", row.key.name))
    })
}

fn now() -> Value {
    json!(format!("{:.0}", jiff::Timestamp::now()))
}

fn finalizers(document: &Value) -> &[Value] {
    document["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

fn is_deleted(document: &Value) -> bool {
    !document["metadata"]["deletionTimestamp"].is_null()
}

/// Applies a JSON merge patch that names the version it is meant for.
pub fn patch(tables: Tables, kind: Kind, key: &Key, patch: &Value) -> Result<Lease, DatabaseError> {
    let row = tables.get(key)?.ok_or(StoreError::NotFound)?;
    if patch["metadata"]["resourceVersion"].as_str() != Some(&row.version.to_string()) {
        return Err(StoreError::Conflict.into());
    }
    update(tables, kind, row, |document| json_patch::merge(document, patch))
}

/// No two leases ever have the same `version`, so it vouches for the uid too.
pub fn delete(
    tables: Tables,
    kind: Kind,
    key: &Key,
    version: Option<Version>,
    user: Option<&str>,
) -> Result<(), DatabaseError> {
    let row = tables.get(key)?.ok_or(StoreError::NotFound)?;
    if version.is_some_and(|version| version != row.version) {
        return Err(StoreError::Conflict.into());
    }
    let mark = |document: &mut Value| {
        if !is_deleted(document) {
            document["metadata"]["deletionTimestamp"] = now();
            json_patch::merge(document, &sign_deletion(user));
        }
    };
    update(tables, kind, row, mark).map(drop)
}

/// Sets what `manifest` has, removes what only the last manifest had, and leaves alone what others have set.
pub fn apply(tables: Tables, kind: Kind, manifest: &Value, user: Option<&str>) -> Result<Lease, DatabaseError> {
    let given = &manifest["metadata"];
    let namespace = given["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE);
    let mut wanted = json!({});
    json_patch::merge(&mut wanted, manifest);
    json_patch::merge(&mut wanted, &json!({"status": null, "metadata": null}));
    let kept =
        ["name", "labels", "annotations", "finalizers", "ownerReferences"].map(|name| (name, given[name].clone()));
    json_patch::merge(&mut wanted, &json!({"metadata": Value::from_iter(kept)}));
    wanted["metadata"]["namespace"] = json!(namespace);
    schema::validate(kind, &wanted, None).map_err(StoreError::Refused)?;

    let key = key(kind, &LeaseKey::new(namespace, given["name"].as_str().unwrap_or_default()));
    let lease = if let Some(row) = tables.get(&key)? {
        if given["resourceVersion"].as_str().is_some_and(|version| version != row.version.to_string()) {
            return Err(StoreError::Conflict.into());
        }
        let last = tables.applied(&key)?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        update(tables, kind, row, |document| {
            // The daemon's finalizer is its own to remove, even if an earlier manifest repeated it.
            let dropped = |name: &&Value| {
                **name != kind.finalizer() && finalizers(&last).contains(name) && !finalizers(&wanted).contains(name)
            };
            let kept = finalizers(document).iter().filter(|name| !dropped(name));
            let added = finalizers(&wanted).iter().filter(|name| !finalizers(document).contains(name));
            let merged: Value = kept.chain(added).cloned().collect();
            let old = document.clone();
            remove_dropped(document, &last, &wanted);
            json_patch::merge(document, &wanted);
            let signed = signatures(&old, document, user);
            json_patch::merge(document, &signed);
            document["metadata"]["finalizers"] = merged;
        })?
    } else {
        let uid = uuid::Uuid::new_v4().to_string();
        let mut document = wanted.clone();
        let born = json!({"metadata": {"uid": uid, "generation": 1, "creationTimestamp": now()}});
        json_patch::merge(&mut document, &born);
        json_patch::merge(&mut document, &signatures(&Value::Null, &wanted, user));
        store(tables, kind, Row { key: key.clone(), uid, version: 0, body: None }, document)?
    };
    tables.set_applied(&key, &wanted.to_string())?;
    Ok(lease)
}

fn remove_dropped(document: &mut Value, last: &Value, wanted: &Value) {
    let (Value::Object(fields), Value::Object(last)) = (document, last) else { return };
    for (name, before) in last {
        let Some(field) = fields.get_mut(name) else { continue };
        remove_dropped(field, before, &wanted[name]);
        if wanted[name].is_null() && field.as_object().is_none_or(Map::is_empty) {
            fields.remove(name);
        }
    }
}

fn update(tables: Tables, kind: Kind, row: Row, change: impl FnOnce(&mut Value)) -> Result<Lease, DatabaseError> {
    let old = document(&row)?;
    let mut new = old.clone();
    change(&mut new);
    tidy(&mut new);
    if new == old {
        return Ok(read(kind, &row));
    }
    schema::validate(kind, &new, Some(&old)).map_err(StoreError::Refused)?;
    if is_deleted(&old) && finalizers(&new).iter().any(|name| !finalizers(&old).contains(name)) {
        return Err(StoreError::Refused("metadata.finalizers: none can be added to a deleted lease".into()).into());
    }
    if new["spec"] != old["spec"] || is_deleted(&new) != is_deleted(&old) {
        new["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().unwrap_or(0).saturating_add(1));
    }
    if is_deleted(&new) && finalizers(&new).is_empty() {
        tables.remove(&row)?;
        return Ok(read(kind, &Row { body: Some(new.to_string()), ..row }));
    }
    store(tables, kind, row, new)
}

/// Fills in the CRD's default. In metadata, empty and absent are the same.
fn tidy(document: &mut Value) {
    if let Some(Value::Object(spec)) = document.get_mut("spec") {
        spec.entry("externalHostID").or_insert(json!(""));
    }
    if let Value::Object(metadata) = &mut document["metadata"] {
        metadata.retain(|_, field| *field != json!([]) && *field != json!({}));
    }
}

fn store(tables: Tables, kind: Kind, row: Row, mut document: Value) -> Result<Lease, DatabaseError> {
    let version = tables.next_version()?;
    tidy(&mut document);
    document["metadata"]["resourceVersion"] = json!(version.to_string());
    let body = document.to_string();
    tables.put(&row.key, &row.uid, version, &body)?;
    Ok(read(kind, &Row { version, body: Some(body), ..row }))
}
