//! The names under which the daemon's own objects are stored.

use aws_lc_rs::digest;

use super::ObjectKind;
use crate::config::Config;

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

    /// Another shard of the same host class, or the daemons that have no shard.
    pub fn sibling(&self, shard: Option<&str>) -> Self {
        Self::new(self.0.split('\0').next().unwrap_or_default(), shard)
    }

    pub fn guard_name(&self) -> String {
        object_name("guard", &self.0)
    }

    pub fn election_name(&self) -> String {
        object_name("leader", &self.0)
    }
}

impl ObjectKind {
    /// The name of the ConfigMap that holds the object `id`.
    pub fn name(self, id: &str) -> String {
        match self {
            Self::Guard => id.to_owned(),
            Self::History | Self::Usage => format!("{self}-{id}"),
            Self::Host | Self::Cordon | Self::Status | Self::Wipe => object_name(&self.to_string(), id),
        }
    }
}

/// A valid Kubernetes name for any text: a part for people to read, and a digest that keeps different texts apart.
fn object_name(prefix: &str, text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = [prefix].into_iter().chain(words).collect::<Vec<_>>().join("-").to_ascii_lowercase();
    readable.truncate(60);
    let digest = digest::digest(&digest::SHA256, text.as_bytes());
    format!("{}-{}", readable.trim_end_matches('-'), hex::encode(&digest.as_ref()[..12]))
}
