//! The store's contents, indexed as the daemon has them, so that a command sees a lease as the daemon does.

use std::sync::Arc;

use crate::{
    config::Config,
    plan::FleetIndex,
    store::{LeaseStore, Snapshot, StoreError, StoreResult},
};

pub fn index(config: &Config, store: &dyn LeaseStore, snapshot: Snapshot) -> FleetIndex {
    let mut index = FleetIndex::new(config.policy.clone(), config.hosts.clone(), store.kind(), store.namespaces());
    snapshot.leases.into_iter().for_each(|lease| index.put_lease(Arc::new(lease)));
    index.records_watched_to(snapshot.records.iter().filter_map(|record| record.version).max());
    snapshot.records.into_iter().for_each(|record| index.put_record(record));
    snapshot.cordons.into_iter().for_each(|cordon| index.put_cordon(cordon));
    snapshot.statuses.into_iter().for_each(|status| index.put_status(status));
    index.take_changed();
    index
}

/// How much of the store a user has been let see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Whole,
    /// A tenant may not read the daemon's own objects.
    LeasesOnly,
}

/// The whole store, or else the leases alone.
pub async fn visible<T>(
    whole: impl Future<Output = StoreResult<T>>,
    leases: impl Future<Output = StoreResult<T>>,
) -> StoreResult<(T, View)> {
    match whole.await {
        Err(StoreError::Refused(_)) => Ok((leases.await?, View::LeasesOnly)),
        outcome => Ok((outcome?, View::Whole)),
    }
}
