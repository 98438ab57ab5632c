//! The names and bodies under which host records and guards are stored. docs/storage.md gives the formats.

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{
    config::Config,
    lease::{Guard, HostRecord, Version},
};

const FORMAT: u32 = 1;

/// The daemons that share one election and one guard: those of a host class and shard.
#[derive(Clone, Debug)]
pub struct Scope(String);

impl Scope {
    pub fn new(host_class: &str, shard: Option<&str>) -> Self {
        Self(shard.map_or_else(|| host_class.to_owned(), |shard| format!("{host_class}\0{shard}")))
    }

    pub fn of(config: &Config) -> Self {
        Self::new(&config.policy.host_class, config.policy.shard.as_deref())
    }

    pub fn guard_name(&self) -> String {
        object_name("guard", &self.0)
    }

    pub fn election_name(&self) -> String {
        object_name("leader", &self.0)
    }
}

pub fn record_name(host: &str) -> String {
    object_name("host", host)
}

/// A valid Kubernetes name for any text: a part for people to read, and a digest that keeps different texts apart.
fn object_name(prefix: &str, text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = [prefix].into_iter().chain(words).collect::<Vec<_>>().join("-").to_ascii_lowercase();
    readable.truncate(60);
    let digest = digest::digest(&digest::SHA256, text.as_bytes());
    format!("{}-{}", readable.trim_end_matches('-'), hex::encode(&digest.as_ref()[..12]))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    body: T,
}

pub fn encode(body: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { v: FORMAT, body }).expect("plain data with string keys")
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str::<Versioned<T>>(text).ok().filter(|stored| stored.v == FORMAT).map(|stored| stored.body)
}

pub fn decode_record(host: &str, text: &str, version: Version) -> HostRecord {
    let record = decode::<HostRecord>(text).filter(|record| record.host == host).unwrap_or_else(|| HostRecord {
        host: host.to_owned(),
        holder: Default::default(),
        identity: None,
        dirty: None,
        version: None,
        unreadable: true,
    });
    HostRecord { version: Some(version), ..record }
}

/// A guard is open only if it says so in full.
pub fn decode_guard(text: &str, version: Version) -> Guard {
    let fields = decode::<BTreeMap<String, IgnoredAny>>(text).unwrap_or_default();
    let guard = decode(text).filter(|_| fields.contains_key("tripped") && fields.contains_key("recent"));
    Guard { version: Some(version), ..guard.unwrap_or(Guard { tripped: true, ..Guard::default() }) }
}
