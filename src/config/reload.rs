//! What may change while the daemon runs: secrets at any time, and most settings on a reload.

use std::{collections::HashSet, sync::Arc};

use super::{Config, HostList, Kubernetes, Policy, Secret};

/// Each file once, however many hosts share it.
pub(super) fn passwords_of(hosts: &HostList) -> Arc<[Secret]> {
    let all = hosts.values().flat_map(|host| host.access.password.iter().chain(&host.access.previous_password));
    let mut seen = HashSet::new();
    all.filter(|secret| seen.insert(secret.path())).cloned().collect()
}

impl Config {
    /// Reads each secret's file again, and returns whether any value changed. It blocks.
    pub fn refresh_secrets(&self) -> bool {
        let secrets = self.passwords.iter().chain(self.aap.as_ref().map(|aap| &aap.token));
        secrets.filter(|secret| secret.refresh()).count() > 0
    }

    /// The settings that differ in `new` and that only a restart can apply.
    pub fn needs_restart(&self, new: &Self) -> Vec<&'static str> {
        let clusters = self.kubernetes.as_ref().zip(new.kubernetes.as_ref());
        let in_cluster = |differs: fn(&Kubernetes, &Kubernetes) -> bool| clusters.is_some_and(|(a, b)| differs(a, b));
        let differences = [
            ("listen", self.listen != new.listen),
            ("state_dir", self.state_dir != new.state_dir),
            ("host_class", self.policy.host_class != new.policy.host_class),
            ("shard", self.policy.shard != new.policy.shard),
            ("kubernetes", self.kubernetes.is_some() != new.kubernetes.is_some()),
            ("kubernetes.kubeconfig", in_cluster(|a, b| a.kubeconfig != b.kubeconfig)),
            ("kubernetes.namespaces", in_cluster(|a, b| a.namespaces != b.namespaces)),
            ("kubernetes.kind", in_cluster(|a, b| a.kind != b.kind)),
            ("kubernetes.home_namespace", in_cluster(|a, b| a.home_namespace != b.home_namespace)),
            ("kubernetes.lease_duration", in_cluster(|a, b| a.lease_duration != b.lease_duration)),
            ("aap", self.aap.is_some() != new.aap.is_some()),
            ("aap.url", self.aap.as_ref().zip(new.aap.as_ref()).is_some_and(|(a, b)| a.url != b.url)),
        ];
        differences.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }

    /// This configuration as far as a daemon that started with `running` can apply it.
    pub fn keeping_fixed_settings_of(self, running: &Self) -> Self {
        let url = |config: &Self| config.aap.as_ref().map(|aap| aap.url.clone());
        let kind = |config: &Self| config.kubernetes.as_ref().map(|cluster| cluster.kind).unwrap_or_default();
        let same_aap = url(&self) == url(running);
        let same_kind = kind(&self) == kind(running);
        let mut policy = Policy {
            host_class: running.policy.host_class.clone(),
            shard: running.policy.shard.clone(),
            aap_configured: running.policy.aap_configured,
            ..Arc::unwrap_or_clone(self.policy)
        };
        // Another AAP's token and templates, or another kind's templates, must not meet the running ones.
        if !same_aap || !same_kind {
            policy.jobs = running.policy.jobs.clone();
        }
        Self {
            aap: if same_aap { self.aap } else { running.aap.clone() },
            policy: Arc::new(policy),
            hosts: self.hosts,
            passwords: self.passwords,
            pins_file: self.pins_file,
            unpinnable: self.unpinnable,
            file_warnings: self.file_warnings,
            ..running.clone()
        }
    }
}
