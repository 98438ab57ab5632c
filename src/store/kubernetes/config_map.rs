//! The daemon's own objects as ConfigMaps.

use serde::Deserialize;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::watcher::{Metadata, Update, Watched};
use crate::{
    lease::{Kind, Version},
    store::{Change, Object, ObjectKind},
};

const TYPE_LABEL: &str = "hostleased.io/type";
/// Matches every type, so that one watch covers them.
pub const SELECTOR: &str = TYPE_LABEL;
/// A log has this label instead, which keeps it out of that watch.
const LOG_LABEL: &str = "hostleased.io/log";
/// Names the host even when the body is damaged.
const HOST_ANNOTATION: &str = "hostleased.io/host";

#[derive(Deserialize)]
pub struct ConfigMap {
    metadata: Metadata,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    body: String,
}

impl Watched for ConfigMap {
    fn version(&self) -> Version {
        self.metadata.version()
    }
}

impl From<ConfigMap> for Object {
    fn from(map: ConfigMap) -> Self {
        Self { version: map.version(), body: map.data.body, uid: map.metadata.uid }
    }
}

impl ConfigMap {
    /// The name settles what it is, so that a copy under another name speaks for no host.
    fn identify(&self, guard_id: &str) -> Option<(ObjectKind, String)> {
        #[derive(Deserialize)]
        struct Body {
            host: String,
        }
        let name = &self.metadata.name;
        if name == guard_id {
            return Some((ObjectKind::Guard, name.clone()));
        }
        let kind = ObjectKind::iter().find(|kind| kind.is_of_a_host() && name.starts_with(&kind.to_string()))?;
        let is_named = |host: &String| kind.name(host) == *name;
        let annotated = self.metadata.annotations.get(HOST_ANNOTATION).cloned().filter(is_named);
        let in_body = || serde_json::from_str::<Body>(&self.data.body).ok().map(|body| body.host).filter(is_named);
        Some((kind, annotated.or_else(in_body)?))
    }
}

/// `None` for another shard's guard, and for what a later release keeps.
pub fn change(update: Update<ConfigMap>, guard_id: &str, lease_kind: Kind) -> Option<Change> {
    match update {
        Update::Stored(map) => map.identify(guard_id).and_then(|(kind, id)| kind.stored(&id, &map.into(), lease_kind)),
        Update::Deleted(map) => map.identify(guard_id).and_then(|(kind, id)| kind.gone(&id, map.into())),
    }
}

pub fn of(kind: ObjectKind, id: &str, body: &str) -> Value {
    let label = if kind.is_log() { LOG_LABEL } else { TYPE_LABEL };
    let mut metadata = json!({"name": kind.name(id), "labels": {label: kind.to_string()}});
    if kind.is_of_a_host() {
        metadata["annotations"] = json!({HOST_ANNOTATION: id});
    }
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"body": body}})
}
