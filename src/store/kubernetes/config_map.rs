//! Host records and guards as ConfigMaps.

use serde::Deserialize;
use serde_json::{Value, json};

use super::watcher::{Metadata, Update, Watched};
use crate::{
    lease::{Guard, HostRecord, Version},
    store::{Change, format},
};

const TYPE_LABEL: &str = "hostleased.io/type";
/// Matches both types, so that one watch covers them.
pub const SELECTOR: &str = TYPE_LABEL;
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

impl ConfigMap {
    pub fn record(&self, host: &str) -> HostRecord {
        format::decode_record(host, &self.data.body, self.version())
    }

    pub fn guard(&self) -> Guard {
        format::decode_guard(&self.data.body, self.version())
    }

    /// The name settles whose record it is, so that a copy under another name speaks for no host.
    fn host(&self) -> Option<String> {
        let is_named = |host: &String| format::record_name(host) == self.metadata.name;
        let annotated = self.metadata.annotations.get(HOST_ANNOTATION).cloned().filter(is_named);
        annotated.or_else(|| format::decode::<HostRecord>(&self.data.body).map(|record| record.host).filter(is_named))
    }
}

/// `None` for another shard's guard.
pub fn change(update: Update<ConfigMap>, guard_name: &str) -> Option<Change> {
    Some(match update {
        Update::Stored(map) if map.metadata.name == guard_name => Change::Guard(map.guard()),
        Update::Deleted(map) if map.metadata.name == guard_name => Change::Guard(Guard::default()),
        Update::Stored(map) => Change::Record(map.record(&map.host()?)),
        Update::Deleted(map) => Change::RecordGone { host: map.host()?, version: map.version() },
    })
}

pub fn of_record(record: &HostRecord) -> Value {
    let mut map = config_map(&format::record_name(&record.host), "host", &format::encode(record));
    map["metadata"]["annotations"] = json!({HOST_ANNOTATION: record.host});
    map
}

pub fn of_guard(name: &str, guard: &Guard) -> Value {
    config_map(name, "guard", &format::encode(guard))
}

fn config_map(name: &str, label: &str, body: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {TYPE_LABEL: label}}, "data": {"body": body}})
}
