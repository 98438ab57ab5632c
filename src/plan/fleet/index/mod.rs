//! Who holds which host: what the store holds, indexed so that no change costs a scan of the fleet.

mod allocation;
mod binding;
mod charges;
mod claimants;
mod review;
mod shards;
mod states;
mod tombstones;
mod twins;
mod wipes;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use self::{charges::Refusals, claimants::Claimant, shards::Shards, tombstones::Tombstones, twins::Twins};
use super::{aliases::Aliases, allocator::Allocator};
use crate::{
    config::{HostList, Policy},
    host::{Cordon, HostStatus, Identity},
    lease::{HostRecord, Kind, Lease, LeaseKey, Version},
};

/// The uid under which unreadable records are indexed. No lease can have it.
const UNKNOWN_HOLDER: &str = "?";

#[derive(Clone, Debug)]
struct IndexedLease {
    lease: Arc<Lease>,
    claimant: Option<Claimant>,
}

#[derive(Clone, Debug, Default)]
pub struct FleetIndex {
    policy: Arc<Policy>,
    hosts: Arc<HostList>,
    kind: Kind,
    namespaces: Vec<String>,

    leases: BTreeMap<LeaseKey, IndexedLease>,
    records: BTreeMap<String, Arc<HostRecord>>,
    cordons: BTreeMap<String, Arc<Cordon>>,
    statuses: BTreeMap<String, Arc<HostStatus>>,
    deleted_records: Tombstones,
    deleted_cordons: Tombstones,
    deleted_statuses: Tombstones,

    claimants: BTreeSet<Claimant>,
    /// The hosts recorded for each uid, sorted so that a restart picks the same one.
    holdings: BTreeMap<String, Vec<String>>,
    /// See [`Self::orphaned_records`].
    orphaned_records: BTreeSet<String>,
    aliases: Aliases,
    twins: Twins,
    allocator: Allocator,
    refusals: Refusals,
    shards: Shards,

    /// Hosts that have a record and no entry, and have not been compared with the host list yet.
    unlisted: BTreeSet<String>,
    /// An unreadable record has come or gone. It names no holder, so any lease may be affected.
    review_all: bool,
    changed: BTreeSet<LeaseKey>,
    changed_hosts: BTreeSet<String>,
    /// Hosts that have changed since the allocator last heard of them.
    to_restock: BTreeSet<String>,
}

impl FleetIndex {
    /// `kind` and `namespaces` (empty for all) are what we can see. A holder outside them is never taken to be gone.
    pub fn new(policy: Arc<Policy>, hosts: Arc<HostList>, kind: Kind, namespaces: &[String]) -> Self {
        let mut fleet = Self { kind, namespaces: namespaces.to_vec(), ..Self::default() };
        fleet.reconfigure(policy, hosts);
        fleet
    }

    pub fn reconfigure(&mut self, policy: Arc<Policy>, hosts: Arc<HostList>) {
        self.changed_hosts.extend(self.hosts.keys().filter(|host| !hosts.contains_key(*host)).cloned());
        (self.policy, self.hosts, self.refusals) = (policy, hosts, Refusals::default());
        self.allocator.reconfigure(&self.policy, &self.hosts);
        self.aliases.reconfigure(self.hosts.clone());
        self.unlisted = self.records.keys().filter(|host| self.aliases.entry(host).is_none()).cloned().collect();
        self.twins = Twins::default();
        for host in self.hosts.keys().chain(self.records.keys()).chain(self.cordons.keys()).cloned().collect::<Vec<_>>()
        {
            self.review_host(&host);
        }
        self.review_all = true;
    }

    pub fn lease(&self, key: &LeaseKey) -> Option<&Arc<Lease>> {
        self.leases.get(key).map(|entry| &entry.lease)
    }

    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values().map(|entry| &entry.lease)
    }

    pub fn records(&self) -> impl Iterator<Item = &HostRecord> {
        self.records.values().map(Arc::as_ref)
    }

    /// Those of hosts that are not listed, too.
    pub fn statuses(&self) -> impl Iterator<Item = &Arc<HostStatus>> {
        self.statuses.values()
    }

    /// Records of leases that are gone: clean ones, which are ours to delete, and dirty ones whose time is not logged yet.
    pub fn orphaned_records(&self) -> impl Iterator<Item = &HostRecord> {
        self.orphaned_records.iter().filter_map(|host| self.records.get(host)).map(Arc::as_ref)
    }

    /// Ignores a version that is not newer than the one we have.
    pub fn put_lease(&mut self, lease: Arc<Lease>) {
        let key = lease.key.clone();
        match self.leases.get_mut(&key) {
            Some(entry) if entry.lease.meta.version >= lease.meta.version => return,
            Some(entry) => {
                let earlier = std::mem::replace(&mut entry.lease, lease.clone());
                if earlier.meta.uid != lease.meta.uid || earlier.is_released() != lease.is_released() {
                    self.review_holdings(&earlier.meta.uid);
                    self.review_holdings(&lease.meta.uid);
                }
            }
            None => {
                self.leases.insert(key.clone(), IndexedLease { lease: lease.clone(), claimant: None });
                self.review_holdings(&lease.meta.uid);
            }
        }
        self.review_lease(&key);
    }

    pub fn remove_lease(&mut self, key: &LeaseKey, uid: &str) {
        if self.lease(key).is_some_and(|lease| lease.meta.uid == uid) {
            self.set_claimant(key, None);
            self.leases.remove(key);
            self.review_lease(key);
            self.review_holdings(uid);
        }
    }

    /// Ignores a version that is not newer than the one we have, or had. So do `put_cordon` and `put_status`.
    pub fn put_record(&mut self, record: HostRecord) {
        let held = self.records.get(&record.host).and_then(|held| held.version);
        if self.deleted_records.admit(&record.host, held, record.version) {
            self.replace_record(&record.host.clone(), Some(record));
        }
    }

    /// `version` is the deleted record's, or later.
    pub fn remove_record(&mut self, host: &str, version: Version) {
        if self.deleted_records.bury(host, self.records.get(host).and_then(|held| held.version), version) {
            self.replace_record(host, None);
        }
    }

    pub fn put_cordon(&mut self, cordon: Cordon) {
        let (host, held) = (cordon.host.clone(), self.cordons.get(&cordon.host).and_then(|held| held.version));
        if self.deleted_cordons.admit(&host, held, cordon.version) {
            self.cordons.insert(host.clone(), Arc::new(cordon));
            self.review_host(&host);
        }
    }

    pub fn remove_cordon(&mut self, host: &str, version: Version) {
        if self.deleted_cordons.bury(host, self.cordons.get(host).and_then(|held| held.version), version) {
            self.cordons.remove(host);
            self.review_host(host);
        }
    }

    pub fn put_status(&mut self, status: HostStatus) {
        let (host, held) = (status.host.clone(), self.statuses.get(&status.host).and_then(|held| held.version));
        if self.deleted_statuses.admit(&host, held, status.version) {
            self.statuses.insert(host.clone(), Arc::new(status));
            self.review_host(&host);
        }
    }

    pub fn remove_status(&mut self, host: &str, version: Version) {
        if self.deleted_statuses.bury(host, self.statuses.get(host).and_then(|held| held.version), version) {
            self.statuses.remove(host);
            self.review_host(host);
        }
    }

    /// Takes in the machine that the holder of `host` has just read, before its record says so.
    pub fn sight(&mut self, host: &str, identity: &Identity) {
        let Some(record) = self.records.get(host).filter(|record| record.identity.is_none()) else { return };
        let on_trial = self.lease(&record.holder.key()).is_some_and(|lease| self.is_allocating(lease));
        let earlier = self.aliases.dependents(host);
        self.aliases.sight(host, identity, false);
        if on_trial {
            // The lease gives the host up, and must not be offered it again.
            self.aliases.remember_duplicate(host);
            self.review_twins(host);
            self.remember_tried_twin(host, identity);
        }
        earlier.iter().for_each(|host| self.review_one_host(host));
        self.review_host(host);
    }

    /// Carries over what `earlier` knew and the store does not.
    pub fn keep_sightings_of(&mut self, earlier: &Self) {
        earlier.aliases.unrecorded().for_each(|(host, identity)| self.sight(host, identity));
    }

    /// The leases that have changed, or whose binding may have, since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<LeaseKey> {
        if take(&mut self.review_all) {
            self.leases.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.review_lease(key));
        }
        self.look_for_renames();
        self.allocate();
        take(&mut self.changed)
    }

    /// The hosts whose summary may have changed, or that have left the list. Call `take_changed` first.
    pub fn take_changed_hosts(&mut self) -> BTreeSet<String> {
        take(&mut self.changed_hosts)
    }

    /// A long queue is not told at once when a count in its messages changes. Each call tells a few more of it.
    pub fn refresh_waiting(&mut self) {
        self.allocator.retell_waiting();
    }
}
