//! The wipes of hosts that have no lease. Each is stored as an object of the daemon's own, and shown as a lease.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{LeaseStore, Object, ObjectKind, StoreResult};
use crate::lease::{
    Kind, Lease, LeaseKey, Meta,
    author::{Topic, sign_deletion},
    versioned,
};

#[derive(Serialize, Deserialize)]
struct Body {
    host: String,
    lease: Value,
}

/// A damaged one gives an unreadable lease, so that it cannot pass for one that has ended.
pub fn read(kind: Kind, host: &str, object: &Object) -> Lease {
    let body = versioned::decode::<Body>(&object.body).ok().filter(|body| body.host == host);
    let lease = body.and_then(|body| serde_json::from_str(&body.lease.to_string()).ok()).unwrap_or_else(|| {
        let mut lease = Lease { kind, unreadable: Some("the stored wipe is damaged".into()), ..Lease::default() };
        lease.spec.host_id = host.to_owned();
        lease
    });
    let meta = Meta { uid: object.uid.clone(), version: object.version, ..lease.meta };
    Lease { key: LeaseKey::of_wipe(host), meta, ..lease }
}

/// The store gives the uid and the version, so the body has neither.
fn body(wipe: &Lease, patch: &Value) -> String {
    let mut lease = wipe.to_document();
    if let Some(user) = wipe.meta.authors.of(Topic::Deletion) {
        json_patch::merge(&mut lease, &sign_deletion(Some(user)));
    }
    json_patch::merge(&mut lease, patch);
    json_patch::merge(&mut lease, &json!({"metadata": {"uid": null, "resourceVersion": null}}));
    versioned::encode(&Body { host: wipe.key.name.to_string(), lease })
}

pub async fn get(store: &dyn LeaseStore, key: &LeaseKey) -> StoreResult<Option<Lease>> {
    Ok(store.get_object(ObjectKind::Wipe, &key.name).await?.map(|object| read(store.kind(), &key.name, &object)))
}

/// Like any deleted lease, a wipe goes with its finalizer.
pub async fn patch(store: &dyn LeaseStore, wipe: &Lease, patch: &Value) -> StoreResult<Lease> {
    let (host, version, body) = (&wipe.key.name, wipe.meta.version, body(wipe, patch));
    let object = if patch["metadata"]["finalizers"] == json!([]) {
        remove(store, wipe).await?;
        Object { body, version, uid: wipe.meta.uid.clone() }
    } else {
        store.put_object(ObjectKind::Wipe, host, body, Some(version)).await?
    };
    Ok(read(store.kind(), host, &object))
}

pub async fn remove(store: &dyn LeaseStore, wipe: &Lease) -> StoreResult<()> {
    store.delete_object(ObjectKind::Wipe, &wipe.key.name, wipe.meta.version).await
}

pub async fn create(store: &dyn LeaseStore, wipe: &Lease, user: Option<&str>) -> StoreResult<Lease> {
    let object = store.put_object(ObjectKind::Wipe, &wipe.key.name, body(wipe, &sign_deletion(user)), None).await?;
    Ok(read(store.kind(), &wipe.key.name, &object))
}
