//! The supervisor's view of the fleet, for readers outside the actors.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::{
    config::{HostList, Policy},
    lease::{Lease, LeaseKey},
    plan::HostSummary,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::Display)]
pub enum Role {
    /// The store has not answered yet, or no longer does.
    #[default]
    Connecting,
    Standby,
    /// Leading, with every lease listed.
    Leader,
}

#[derive(Debug, Default)]
pub struct FleetView {
    pub role: Role,
    /// The daemon is on its way out, and the rest is being emptied.
    pub is_stopping: bool,
    pub guard_tripped: bool,
    /// With `guard.scope = "namespace"`: those for which it has tripped.
    pub tripped_namespaces: BTreeSet<String>,
    /// The latest reload was refused.
    pub reload_refused: bool,
    pub policy: Arc<Policy>,
    pub hosts: Arc<HostList>,
    /// The leases that this daemon manages. Empty unless it leads.
    pub leases: BTreeMap<LeaseKey, Arc<Lease>>,
    /// By host id. Empty unless it leads.
    pub host_summaries: BTreeMap<String, HostSummary>,
    /// Rises with every change.
    pub revision: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SharedFleetView(Arc<RwLock<FleetView>>);

impl SharedFleetView {
    pub fn read(&self) -> RwLockReadGuard<'_, FleetView> {
        self.0.read()
    }

    pub fn edit(&self) -> RwLockWriteGuard<'_, FleetView> {
        let mut fleet = self.0.write();
        fleet.revision += 1;
        fleet
    }
}
