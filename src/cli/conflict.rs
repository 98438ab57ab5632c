//! A command's write can collide with the daemon's.

use crate::store::StoreError;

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
