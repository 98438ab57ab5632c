//! A whole, validated configuration.

use std::{collections::HashMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use super::{Host, HostList, Policy, Secret, Trust, pins::Unpinnable};
use crate::lease::Kind;

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    /// `None` selects the embedded store.
    pub kubernetes: Option<Kubernetes>,
    pub aap: Option<AapAccess>,
    pub policy: Arc<Policy>,
    /// With the values of `pins_file`.
    pub hosts: Arc<HostList>,
    /// Those of `hosts`.
    pub(super) passwords: Arc<[Secret]>,
    pub pins_file: Option<PathBuf>,
    /// Empty without `pins_file`.
    pub unpinnable: Arc<Unpinnable>,
    /// What reading the host file and the pins gave cause to warn of.
    pub(super) file_warnings: Vec<String>,
}

impl Config {
    /// Each host, under its id and under each of its previous ones.
    pub fn hosts_by_any_id(&self) -> HashMap<&str, &Host> {
        self.hosts.values().flat_map(|host| host.ids().map(move |id| (id, &**host))).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub kind: Kind,
    pub home_namespace: String,
    pub lease_duration: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AapAccess {
    pub url: url::Url,
    pub token: Secret,
    pub trust: Trust,
    pub organization: Option<String>,
    pub request_timeout: Duration,
}
