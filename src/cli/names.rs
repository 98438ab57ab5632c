//! Finds the leases that a person names: `namespace/name`, or a name that only one lease has.

use super::UsageError;
use crate::{
    lease::{Lease, LeaseKey, WIPE_NAMESPACE},
    store::{LeaseStore, schema},
    text::sanitize,
};

/// The value of `-n`.
pub fn namespace(text: &str) -> Result<String, String> {
    let is_good = text == WIPE_NAMESPACE || schema::is_name(text) && text.len() <= 63 && !text.contains('.');
    is_good.then(|| text.into()).ok_or_else(|| "expected lower-case letters, digits and -, such as tenant-a".into())
}

pub async fn find(store: &dyn LeaseStore, name: &str) -> anyhow::Result<Lease> {
    Ok(find_all(store, &[name]).await?.remove(0))
}

/// One lease for each name, in order. It fails unless every one is found.
pub async fn find_all(store: &dyn LeaseStore, names: &[impl AsRef<str>]) -> anyhow::Result<Vec<Lease>> {
    let mut everything = None;
    let mut found = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        // A wipe is named after its host, whose id may be any text.
        let is_wipe = name.split_once('/').is_some_and(|(namespace, _)| namespace == WIPE_NAMESPACE);
        if !is_wipe && !name.splitn(2, '/').all(schema::is_name) {
            return Err(
                UsageError(format!("`{}` is not a lease's name: give NAME or NAMESPACE/NAME", sanitize(name))).into()
            );
        }
        let lease = match (name.split_once('/'), store.namespaces()) {
            (Some((namespace, name)), _) => store.get(&LeaseKey::new(namespace, name)).await?,
            (None, [only]) => store.get(&LeaseKey::new(only, name)).await?,
            (None, _) => {
                if everything.is_none() {
                    everything = Some(store.list().await?.leases);
                }
                let is_it = |lease: &&Lease| *lease.key.name == *name && !lease.is_host_wipe();
                the_only(everything.iter().flatten().filter(is_it).collect())?
            }
        };
        let lease = match lease {
            // Not every user may read the wipes.
            None if !name.contains('/') => store.get(&LeaseKey::of_wipe(name)).await.ok().flatten(),
            lease => lease,
        };
        let name = sanitize(name);
        let missing = || anyhow::anyhow!("there is no {} named {name}; `hostleased status` lists them", store.kind());
        found.push(lease.ok_or_else(missing)?);
    }
    Ok(found)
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
