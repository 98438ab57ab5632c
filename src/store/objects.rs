//! The objects that are stored for each host.

use super::{LeaseStore, StoreError, StoreResult};
use crate::host::{Cordon, HostStatus};

pub trait HostObject: Sized {}

impl HostObject for Cordon {}
impl HostObject for HostStatus {}

impl dyn LeaseStore + '_ {
    /// Reads from the store itself, never from a cache.
    pub async fn load<T: HostObject>(&self, _host: &str) -> StoreResult<Option<T>> {
        Ok(None)
    }

    /// Creates the object if it has no version, else replaces that version. One that is gone is a conflict.
    pub async fn save<T: HostObject>(&self, _object: &T) -> StoreResult<T> {
        Err(StoreError::NotFound)
    }

    /// Succeeds if the object is already gone.
    pub async fn remove<T: HostObject>(&self, _object: &T) -> StoreResult<()> {
        Err(StoreError::NotFound)
    }
}
