//! A command's write can collide with the daemon's.

use anyhow::Context;

use crate::{
    lease::{Edit, Lease},
    store::{LeaseStore, StoreError},
};

const MAX_ATTEMPTS: usize = 10;

/// Runs `read_and_write` again for as long as someone else changes the object between its two steps.
pub async fn retry<T>(mut read_and_write: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    for _ in 0..MAX_ATTEMPTS {
        match read_and_write().await {
            Err(error) if error.downcast_ref() == Some(&StoreError::Conflict) => {}
            outcome => return outcome,
        }
    }
    anyhow::bail!("it keeps changing; try again")
}

/// Makes the edit that `decide` finds for the latest version of `picked`, and never for a successor of the same name.
pub async fn edit(
    store: &dyn LeaseStore,
    picked: &Lease,
    decide: impl Fn(&Lease) -> anyhow::Result<Option<Edit>>,
) -> anyhow::Result<Lease> {
    let mut known = Some(picked.clone());
    retry(async || {
        let lease = if known.is_some() { known.take() } else { store.get(&picked.key).await? };
        let lease = lease.filter(|lease| lease.meta.uid == picked.meta.uid).context("it is gone")?;
        Ok(match decide(&lease)? {
            Some(edit) => store.edit(&lease, &edit).await?,
            None => lease,
        })
    })
    .await
}
