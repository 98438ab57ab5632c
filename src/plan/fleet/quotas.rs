//! How many hosts each namespace has, and how many more it may take.

use std::{collections::BTreeMap, sync::Arc};

use crate::{config::Quota, lease::LeaseKey, text::sanitize};

/// The room of a namespace that has no quota.
const UNLIMITED: usize = usize::MAX;

/// A host that counts against a lease's namespace: one that it has, has been offered, or has leave to claim.
#[derive(Clone, Debug)]
struct Charge {
    host: String,
    host_type: String,
    /// No other shard has taken the same room.
    confirmed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Quotas {
    /// By namespace, or `*`, and then by type.
    limits: BTreeMap<String, Vec<(Option<String>, usize)>>,
    charges: BTreeMap<LeaseKey, Charge>,
    /// By namespace, and then by type.
    used: BTreeMap<Arc<str>, BTreeMap<String, usize>>,
    changed: bool,
}

impl Quotas {
    /// The charges stay, so that a lower quota takes nothing from a lease that is claiming its host.
    pub fn reconfigure(&mut self, quotas: &[Quota]) {
        if quotas.is_empty() {
            *self = Self::default();
        }
        self.limits.clear();
        for Quota { namespace, host_type, hosts } in quotas {
            let namespace = namespace.clone().unwrap_or_else(|| "*".into());
            self.limits.entry(namespace).or_default().push((host_type.clone(), *hosts));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    /// Whether any namespace's room has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn charged_host(&self, key: &LeaseKey) -> Option<&str> {
        self.charges.get(key).map(|charge| charge.host.as_str())
    }

    pub fn is_confirmed(&self, key: &LeaseKey) -> bool {
        self.charges.get(key).is_some_and(|charge| charge.confirmed)
    }

    pub fn set_confirmed(&mut self, key: &LeaseKey, confirmed: bool) {
        self.charges.entry(key.clone()).and_modify(|charge| charge.confirmed = confirmed);
    }

    /// Replaces the lease's charge, whether or not there is room.
    pub fn charge(&mut self, key: &LeaseKey, host: &str, host_type: &str) {
        if self.is_empty() || self.charges.get(key).is_some_and(|it| it.host == host && it.host_type == host_type) {
            return;
        }
        self.release(key);
        self.charges
            .insert(key.clone(), Charge { host: host.to_owned(), host_type: host_type.to_owned(), confirmed: false });
        *self.used.entry(key.namespace.clone()).or_default().entry(host_type.to_owned()).or_default() += 1;
        self.changed = true;
    }

    pub fn release(&mut self, key: &LeaseKey) {
        let Some(charge) = self.charges.remove(key) else { return };
        let used = self.used.entry(key.namespace.clone()).or_default();
        used.entry(charge.host_type).and_modify(|count| *count -= 1);
        if used.values().all(|count| *count == 0) {
            self.used.remove(&key.namespace);
        }
        self.changed = true;
    }

    /// What is left of the quota for one type, or with `None`, of the one for all types together.
    pub fn room(&self, namespace: &str, host_type: Option<&str>) -> usize {
        self.limit(namespace, host_type)
            .map_or(UNLIMITED, |limit| limit.saturating_sub(self.used(namespace, host_type)))
    }

    /// Whether the namespace has more than it may of this type, or of all. `counts` is given each charge's key and host.
    pub fn is_passed(&self, namespace: &str, host_type: &str, counts: impl Fn(&LeaseKey, &str) -> bool) -> bool {
        [None, Some(host_type)].into_iter().any(|quota| {
            let Some(limit) = self.limit(namespace, quota).filter(|limit| self.used(namespace, quota) > *limit) else {
                return false;
            };
            let charges = self.charges.range(LeaseKey::new(namespace, "")..);
            let charges = charges.take_while(|(key, _)| *key.namespace == *namespace);
            let of_type = charges.filter(|(_, charge)| quota.is_none_or(|wanted| wanted == charge.host_type));
            of_type.filter(|(key, charge)| counts(key, &charge.host)).count() > limit
        })
    }

    fn used(&self, namespace: &str, host_type: Option<&str>) -> usize {
        let used = self.used.get(namespace).into_iter().flatten();
        let counted = used.filter(|(name, _)| host_type.is_none_or(|wanted| wanted == name.as_str()));
        counted.map(|(_, count)| count).sum()
    }

    pub fn has_room(&self, namespace: &str, host_type: &str) -> bool {
        self.room(namespace, None) > 0 && self.room(namespace, Some(host_type)) > 0
    }

    /// Names the quota that leaves no room for so many hosts. It gives no count, which would change all the time.
    pub fn objection(&self, namespace: &str, host_type: &str, hosts: usize) -> Option<String> {
        let quota = [None, Some(host_type)].into_iter().find(|quota| self.room(namespace, *quota) < hosts)?;
        let limit = self.limit(namespace, quota)?;
        let of_type = quota.map(|name| format!(" of type \"{}\"", sanitize(name))).unwrap_or_default();
        let remedy = if hosts > limit {
            "An operator must raise the quota."
        } else {
            "This lease goes ahead when others have ended, or an operator raises the quota."
        };
        let (namespace, noun) = (sanitize(namespace), if limit == 1 { "host" } else { "hosts" });
        Some(format!("The namespace \"{namespace}\" would pass its quota of {limit} {noun}{of_type}. {remedy}"))
    }

    fn limit(&self, namespace: &str, host_type: Option<&str>) -> Option<usize> {
        [namespace, "*"].into_iter().find_map(|namespace| {
            let entries = self.limits.get(namespace)?.iter().filter(|(name, _)| name.as_deref() == host_type);
            entries.map(|(_, hosts)| *hosts).min()
        })
    }
}
