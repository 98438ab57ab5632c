//! The store's contents, indexed as the daemon has them, so that a command sees a lease as the daemon does.

use std::sync::Arc;

use crate::{
    config::Config,
    plan::Ledger,
    store::{LeaseStore, Snapshot},
};

pub fn index(config: &Config, store: &dyn LeaseStore, snapshot: Snapshot) -> Ledger {
    let mut index = Ledger::new(config.policy.clone(), config.hosts.clone(), store.kind(), store.namespaces());
    snapshot.leases.into_iter().for_each(|lease| index.put_lease(Arc::new(lease)));
    snapshot.records.into_iter().for_each(|record| index.put_record(record));
    index.take_changed();
    index
}
