//! Finds the leases that a person names: `namespace/name`, or a name that only one lease has.

use anyhow::{anyhow, bail};

use super::UsageError;
use crate::{
    lease::{GROUP_LABEL, Lease, LeaseKey, WIPE_NAMESPACE},
    store::{LeaseStore, StoreResult, schema},
    text::sanitize,
};

/// The value of `-n`.
pub fn namespace(text: &str) -> Result<String, String> {
    let is_good = text == WIPE_NAMESPACE || schema::is_name(text) && text.len() <= 63 && !text.contains('.');
    is_good.then(|| text.into()).ok_or_else(|| "expected lower-case letters, digits and -, such as tenant-a".into())
}

/// For a command that only reads, and so need not fear that a group was meant.
pub async fn find(store: &dyn LeaseStore, name: &str) -> anyhow::Result<Lease> {
    Search { store, namespace: None, listed: None }.find(name).await
}

pub async fn find_all(store: &dyn LeaseStore, names: &[impl AsRef<str>]) -> anyhow::Result<Vec<Lease>> {
    find_within(store, names, None).await
}

/// One lease for each name, in order. It fails unless every one is found, and none may mean a group.
pub async fn find_within(
    store: &dyn LeaseStore,
    names: &[impl AsRef<str>],
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Lease>> {
    let (mut search, mut found) = (Search { store, namespace, listed: None }, Vec::new());
    for name in names.iter().map(AsRef::as_ref) {
        let lease = search.find(name).await?;
        if !name.contains('/')
            && let Some(group) = search.group(name, Some(&lease.key)).await
        {
            bail!(UsageError(format!(
                "{name} is both a lease and a group: give {} for the lease, or {group}",
                lease.key
            )));
        }
        found.push(lease);
    }
    Ok(found)
}

struct Search<'a> {
    store: &'a dyn LeaseStore,
    /// The value of `-n`.
    namespace: Option<&'a str>,
    listed: Option<StoreResult<Vec<Lease>>>,
}

impl Search<'_> {
    /// Lists at most once.
    async fn leases(&mut self) -> StoreResult<&[Lease]> {
        let listed = match self.listed.take() {
            Some(listed) => listed,
            None => self.store.list_leases(self.namespace.as_slice()).await.map(|snapshot| snapshot.leases),
        };
        self.listed.insert(listed).as_deref().map_err(Clone::clone)
    }

    async fn find(&mut self, text: &str) -> anyhow::Result<Lease> {
        let (store, shown) = (self.store, sanitize(text));
        let (namespace, name) =
            text.split_once('/').map_or((self.namespace, text), |(first, rest)| (Some(first), rest));
        if let Some(given) = self.namespace.filter(|given| namespace != Some(given)) {
            bail!(UsageError(format!("{shown} is not in the namespace {given}")));
        }
        // A wipe is named after its host, whose id may be any text.
        if namespace != Some(WIPE_NAMESPACE) && !text.splitn(2, '/').all(schema::is_name) {
            bail!(UsageError(format!("`{shown}` is not a lease's name: give NAME or NAMESPACE/NAME")));
        }
        let lease = match (namespace, store.namespaces()) {
            (Some(namespace), _) => store.get(&LeaseKey::new(namespace, name)).await?,
            (None, [only]) => store.get(&LeaseKey::new(only, name)).await?,
            (None, _) => {
                let is_it = |lease: &&Lease| *lease.key.name == *name && !lease.is_host_wipe();
                the_only(self.leases().await?.iter().filter(is_it).collect())?
            }
        };
        let lease = match lease {
            // Not every user may read the wipes.
            None if namespace.is_none() => store.get(&LeaseKey::of_wipe(name)).await.ok().flatten(),
            lease => lease,
        };
        if let Some(lease) = lease {
            return Ok(lease);
        }
        let hint = match self.group(text, None).await {
            Some(group) => format!(", only a group: name a member, or give {group}"),
            None => "; `hostleased status` lists them".into(),
        };
        let place = self.namespace.filter(|_| name == text).map(|given| format!("{given}/")).unwrap_or_default();
        Err(anyhow!("there is no {} named {place}{shown}{hint}", store.kind()))
    }

    /// How to pick a group that `text` may mean, unless that is just `found`. A user who may not list goes without.
    async fn group(&mut self, text: &str, found: Option<&LeaseKey>) -> Option<String> {
        let (namespace, name) =
            text.split_once('/').map_or((self.namespace, text), |(first, rest)| (Some(first), rest));
        let member = self.leases().await.ok()?.iter().find(|lease| {
            lease.meta.labels.get(GROUP_LABEL).is_some_and(|group| group == name)
                && namespace.is_none_or(|namespace| *lease.key.namespace == *namespace)
                && Some(&lease.key) != found
        })?;
        Some(sanitize(&format!("`-n {} -l {GROUP_LABEL}={name}` for the group", member.key.namespace)))
    }
}

fn the_only(leases: Vec<&Lease>) -> Result<Option<Lease>, UsageError> {
    if let [first, _, ..] = leases[..] {
        let keys: Vec<_> = leases.iter().map(|lease| lease.key.to_string()).collect();
        return Err(UsageError(format!(
            "several leases are named {}: give one of {}",
            first.key.name,
            sanitize(&keys.join(", "))
        )));
    }
    Ok(leases.first().copied().cloned())
}
