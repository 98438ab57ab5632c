//! Finds the leases that a person names: `namespace/name`, or a name that only one lease has.

use super::UsageError;
use crate::{
    lease::{Lease, LeaseKey},
    store::{LeaseStore, schema},
    text::sanitize,
};

pub async fn find(store: &dyn LeaseStore, name: &str) -> anyhow::Result<Lease> {
    Ok(find_all(store, &[name]).await?.remove(0))
}

/// One lease for each name, in order. It fails unless every one is found.
pub async fn find_all(store: &dyn LeaseStore, names: &[impl AsRef<str>]) -> anyhow::Result<Vec<Lease>> {
    let mut everything = None;
    let mut found = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        if !name.splitn(2, '/').all(schema::is_name) {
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
                the_only(everything.iter().flatten().filter(|lease| *lease.key.name == *name).collect())?
            }
        };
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
