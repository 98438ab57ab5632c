//! An entry of the host list.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::core::{Selector, SelectorExt};
use rustls::pki_types::CertificateDer;

use super::Secret;

/// By id.
pub type HostList = BTreeMap<String, Arc<Host>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub id: String,
    /// What it was called before a rename. A lease that names one of these keeps the machine.
    pub previous_ids: Vec<String>,
    pub address: Address,
    pub host_type: Option<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Shared by the hosts that override nothing.
    pub access: Arc<BmcAccess>,
}

impl Host {
    /// Every id by which a lease or a record may know it, the present one first.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        [&self.id].into_iter().chain(&self.previous_ids).map(String::as_str)
    }

    /// Its type counts as the label `type`, unless it has a label of that name.
    pub fn matches(&self, selector: &Selector) -> bool {
        let mut labels = self.labels.clone();
        if let Some(host_type) = &self.host_type {
            labels.entry("type".into()).or_insert_with(|| host_type.clone());
        }
        selector.matches(&labels)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// Normalised `scheme://host[:port]`, without a final slash. Hosts with one origin share a BMC.
    pub origin: String,
    /// The system's path as it was written. `None` leaves it to discovery.
    pub system: Option<String>,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.origin, self.system.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BmcAccess {
    /// With no username or no password, requests carry no credentials.
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Tried after `password`, while a fleet is part of the way through a change.
    pub previous_password: Option<Secret>,
    pub trust: Trust,
    pub auth: Auth,
    pub request_timeout: Duration,
    pub events: bool,
}

impl Default for BmcAccess {
    fn default() -> Self {
        Self {
            username: None,
            password: None,
            previous_password: None,
            trust: Trust::SystemRoots,
            auth: Auth::Auto,
            request_timeout: Duration::from_secs(30),
            events: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    Auto,
    Session,
    Basic,
}

/// How a server's certificate is judged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    SystemRoots,
    /// The contents of a CA file, read once and shared by all who name it.
    Roots(Arc<[CertificateDer<'static>]>),
    /// The SHA-256 of the server's own certificate.
    Pinned([u8; 32]),
    Insecure,
}
