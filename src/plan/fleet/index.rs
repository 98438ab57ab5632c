//! Who holds which host: the leases and host records, indexed so that no change costs a scan of the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Claim, HostBinding, HostSummary,
    aliases::{Aliases, Unlisted},
    allocator::Allocator,
};
use crate::{
    config::{HostList, Policy},
    host::{Cordon, HostState, HostStatus, Identity},
    lease::{HostRecord, Kind, Lease, LeaseKey, Version},
    plan::Previous,
};

/// The uid under which unreadable records are indexed. No lease can have it.
const UNKNOWN_HOLDER: &str = "?";

fn holder_uid(record: &HostRecord) -> &str {
    if record.unreadable { UNKNOWN_HOLDER } else { &record.holder.uid }
}

/// The right that a lease has to a host without a record, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    History,
    Finalizer,
    Age,
    None,
}

/// Sorts the leases that name one host together, the one with the best right first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Claimant {
    host: String,
    precedence: Precedence,
    created: Timestamp,
    key: LeaseKey,
}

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
    claimants: BTreeSet<Claimant>,
    records: BTreeMap<String, HostRecord>,
    /// The hosts recorded for each uid, sorted so that a restart picks the same one.
    holdings: BTreeMap<String, Vec<String>>,
    /// The last version of each deleted record, so that a late watch cannot bring it back.
    tombstones: BTreeMap<String, Version>,
    /// Hosts whose record is clean and has no holder any more.
    orphaned_records: BTreeSet<String>,
    allocator: Allocator,
    aliases: Aliases,
    /// Hosts that have a record and no entry, and have not been compared with the host list yet.
    unlisted: BTreeSet<String>,
    /// An unreadable record has come or gone. It names no holder, so any lease may be affected.
    review_all: bool,
    changed: BTreeSet<LeaseKey>,
    cordons: BTreeMap<String, Arc<Cordon>>,
    statuses: BTreeMap<String, Arc<HostStatus>>,
    changed_hosts: BTreeSet<String>,
}

impl FleetIndex {
    /// `kind` and `namespaces` (empty for all) are what we can see. A holder outside them is never taken to be gone.
    pub fn new(policy: Arc<Policy>, hosts: Arc<HostList>, kind: Kind, namespaces: &[String]) -> Self {
        let mut fleet = Self { kind, namespaces: namespaces.to_vec(), ..Self::default() };
        fleet.reconfigure(policy, hosts);
        fleet
    }

    pub fn reconfigure(&mut self, policy: Arc<Policy>, hosts: Arc<HostList>) {
        (self.policy, self.hosts, self.allocator) = (policy, hosts, Allocator::default());
        self.aliases.reconfigure(self.hosts.clone());
        self.unlisted = self.records.keys().filter(|host| self.aliases.entry(host).is_none()).cloned().collect();
        let allocatable = self.hosts.keys().filter(|_| self.policy.allocate);
        for host in allocatable.chain(self.records.keys()).cloned().collect::<Vec<_>>() {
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
        self.records.values()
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

    /// Ignores a version that is not newer than the one we have, or had.
    pub fn put_record(&mut self, record: HostRecord) {
        let known =
            self.records.get(&record.host).map_or(self.tombstones.get(&record.host).copied(), |old| old.version);
        if known.is_none() || record.version > known {
            self.tombstones.remove(&record.host);
            self.replace_record(&record.host.clone(), Some(record));
        }
    }

    /// `version` is the deleted record's, or later.
    pub fn remove_record(&mut self, host: &str, version: Version) {
        if self.records.get(host).is_none_or(|record| record.version <= Some(version)) {
            let tombstones = self.tombstones.entry(host.to_owned()).or_default();
            *tombstones = version.max(*tombstones);
            self.replace_record(host, None);
        }
    }

    pub fn put_cordon(&mut self, cordon: Cordon) {
        let host = cordon.host.clone();
        self.cordons.insert(host.clone(), Arc::new(cordon));
        self.review_host(&host);
    }

    pub fn remove_cordon(&mut self, host: &str, _version: Version) {
        self.cordons.remove(host);
        self.review_host(host);
    }

    pub fn put_status(&mut self, status: HostStatus) {
        let host = status.host.clone();
        self.statuses.insert(host.clone(), Arc::new(status));
        self.review_host(&host);
    }

    pub fn remove_status(&mut self, host: &str, _version: Version) {
        self.statuses.remove(host);
        self.review_host(host);
    }

    /// The hosts whose summary may have changed since the last call. Call `take_changed` first.
    pub fn take_changed_hosts(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed_hosts)
    }

    /// `None` for a host that is not listed. Up to date once `take_changed` has been called.
    pub fn host(&self, id: &str) -> Option<HostSummary> {
        let (cordon, status) = (self.cordons.get(id).cloned(), self.statuses.get(id).cloned());
        let (entry, why, lease, wipe) = (self.hosts.get(id)?.clone(), String::new(), None, None);
        Some(HostSummary { entry, state: HostState::Free, why, lease, wipe, offered: false, cordon, status })
    }

    /// Takes in the machine that the holder of `host` has just read, before its record says so.
    pub fn sight(&mut self, host: &str, identity: &Identity) {
        if self.records.get(host).is_some_and(|record| record.identity.is_none()) {
            let earlier = self.aliases.dependents(host);
            self.aliases.sight(host, identity, false);
            earlier.iter().for_each(|host| self.review_one_host(host));
            self.review_host(host);
        }
    }

    /// Carries over what `earlier` knew and the store does not.
    pub fn keep_sightings_of(&mut self, earlier: &Self) {
        earlier.aliases.unrecorded().for_each(|(host, identity)| self.sight(host, identity));
    }

    /// The leases that have changed, or whose binding may have, since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<LeaseKey> {
        if std::mem::take(&mut self.review_all) {
            self.leases.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.review_lease(key));
        }
        self.look_for_renames();
        self.changed.extend(self.allocator.make_offers());
        std::mem::take(&mut self.changed)
    }

    /// A host that has left the list while it is held or dirty may be back under another id.
    fn look_for_renames(&mut self) {
        let hosts = std::mem::take(&mut self.unlisted);
        // To a shard, every other shard's host is unlisted.
        if hosts.is_empty() || self.policy.shard.is_some() {
            return;
        }
        let records = hosts.iter().filter_map(|host| self.records.get(host));
        let ours = records.filter(|record| record.unreadable || record.holder.host_class == self.policy.host_class);
        let unlisted = ours.map(|record| {
            // An unreadable record names no holder, but its lease still names the host.
            let holder = self.claimants_of(&record.host).next().filter(|_| record.unreadable);
            let holder = self.leases.get(&holder.map_or_else(|| record.holder.key(), |claimant| claimant.key.clone()));
            let entry =
                holder.and_then(|held| Previous::of(&held.lease).operation().ok()?).map(|op| op.claim.checked_entry);
            Unlisted { id: &record.host, identity: record.identity.as_ref().filter(|_| !record.unreadable), entry }
        });
        self.aliases.find_successors(&unlisted.collect::<Vec<_>>(), self.hosts.values());
        hosts.iter().for_each(|host| self.review_host(host));
    }

    /// Clean records of leases that are gone, which are ours to delete.
    pub fn orphaned_records(&self) -> impl Iterator<Item = &HostRecord> {
        self.orphaned_records.iter().filter_map(|host| self.records.get(host))
    }

    /// Up to date once `take_changed` has been called.
    pub fn binding(&self, lease: &Lease) -> HostBinding {
        let allocating = self.is_allocating(lease);
        let host_id = match self.bound_host(lease) {
            Some(host) => host,
            None if allocating => {
                self.allocated_holding(lease).or(self.allocator.offer(&lease.key)).unwrap_or_default()
            }
            None => self.blanked_holding(lease).unwrap_or(&lease.spec.host_id),
        };
        let alias = self.alias(host_id).cloned();
        let outranked = || {
            let best = self.claimants_of(host_id).next();
            best.is_some_and(|best| best.key != lease.key && best.precedence != Precedence::None)
        };
        let claim = match self.records.get(host_id) {
            Some(record) if record.unreadable => Claim::Unreadable,
            Some(record) if record.holder.uid == lease.meta.uid => Claim::Ours(record.clone()),
            Some(record) if self.is_held(record) => Claim::HeldByOther,
            _ if outranked() || alias.is_some() => Claim::HeldByOther,
            Some(record) => Claim::Orphaned(record.clone()),
            None => Claim::Free,
        };
        let stale_claim = self.holdings_of(&lease.meta.uid).find(|record| {
            record.host != host_id
                && record.dirty.is_none()
                && record.holder.host_class == self.policy.host_class
                && (self.policy.shard.is_none() || self.aliases.entry(&record.host).is_some())
        });
        // A previous id serves only the leases and records that already have it.
        let known = claim != Claim::Free || lease.has_finalizer() || self.hosts.contains_key(host_id);
        let entry = self.aliases.entry(host_id).filter(|_| known).cloned();
        let blanked = !allocating && self.blanked_holding(lease).is_some();
        HostBinding {
            host_id: host_id.to_owned(),
            entry,
            claim,
            stale_claim: stale_claim.cloned(),
            allocating,
            blanked,
            alias,
            withdrawal: self.cordons.get(host_id).map(|cordon| cordon.withdrawal()),
            host_status: self.statuses.get(host_id).cloned(),
            quota_exceeded: None,
        }
    }

    /// Another id under which the host's machine is taken. A host that is already in use never yields.
    fn alias<'a>(&'a self, host: &'a str) -> Option<&'a String> {
        let in_use = self.records.get(host).is_some_and(|record| record.identity.is_some() || record.dirty.is_some());
        let taken = |other: &&String| {
            self.records.contains_key(*other)
                || self.claimants_of(other).any(|claimant| claimant.precedence < Precedence::Age)
        };
        self.aliases.other_ids(host).find(taken).filter(|_| !in_use).or(self.aliases.seen_first_as(host))
    }

    /// The host that a live lease holds, if its spec has lost it. Only a lease that we placed gets its class back too.
    fn blanked_holding(&self, lease: &Lease) -> Option<&str> {
        let (spec, class) = (&lease.spec, &self.policy.host_class);
        let ours = spec.host_class == *class || spec.host_class.is_empty() && Previous::of(lease).was_allocated_by_us();
        let held = self.holdings_of(&lease.meta.uid).filter(|record| record.holder.host_class == *class);
        let blanked = ours && spec.host_id.is_empty() && !lease.is_deleted();
        held.min_by_key(|record| record.dirty.is_none()).filter(|_| blanked).map(|record| record.host.as_str())
    }

    /// An unreadable record names no holder, but the lease remembers which host its jobs ran on.
    fn unreadable_holding(&self, lease: &Lease) -> Option<&str> {
        if !self.holdings.contains_key(UNKNOWN_HOLDER) || Previous::of(lease).latest_job().is_none() {
            return None;
        }
        let record = self.records.get(&Previous::of(lease).operation().ok()??.claim.host)?;
        record.unreadable.then_some(&record.host)
    }

    /// Whether the holder is alive, or cannot be seen to be gone.
    pub fn is_held(&self, record: &HostRecord) -> bool {
        let holder = &record.holder;
        let visible =
            holder.kind == self.kind && (self.namespaces.is_empty() || self.namespaces.contains(&holder.namespace));
        record.unreadable || !visible || holder.is_alive_as(self.lease(&holder.key()).map(Arc::as_ref))
    }

    fn holdings_of(&self, uid: &str) -> impl Iterator<Item = &HostRecord> {
        self.holdings.get(uid).into_iter().flatten().filter_map(|host| self.records.get(host))
    }

    fn dirty_holding(&self, lease: &Lease) -> Option<&str> {
        self.holdings_of(&lease.meta.uid).find(|record| record.dirty.is_some()).map(|record| record.host.as_str())
    }

    /// The host that the lease has whatever its spec names. A deleted one keeps it past the wipe, to name it at release.
    fn bound_host(&self, lease: &Lease) -> Option<&str> {
        let ours = self
            .holdings_of(&lease.meta.uid)
            .filter(|record| lease.is_deleted() && record.holder.host_class == self.policy.host_class);
        let kept = ours.map(|record| record.host.as_str()).min_by_key(|host| *host != lease.spec.host_id);
        self.dirty_holding(lease).or_else(|| self.unreadable_holding(lease)).or(kept)
    }

    /// A host that was claimed for the lease and is not yet in its spec.
    fn allocated_holding(&self, lease: &Lease) -> Option<&str> {
        self.holdings_of(&lease.meta.uid)
            .map(|record| record.host.as_str())
            .find(|host| self.aliases.entry(host).is_some())
    }

    /// A lease that has had a host is not given another just because someone blanked its fields.
    fn is_allocating(&self, lease: &Lease) -> bool {
        self.policy.allocate
            && lease.is_unplaced()
            && !lease.has_finalizer()
            && Previous::of(lease).latest_job().is_none()
            && self.dirty_holding(lease).is_none()
    }

    fn claimants_of<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Claimant> {
        let first = Claimant {
            host: host.to_owned(),
            precedence: Precedence::History,
            created: Timestamp::MIN,
            key: LeaseKey::default(),
        };
        self.claimants.range(first..).take_while(move |claimant| claimant.host == host)
    }

    fn claimant(&self, lease: &Lease) -> Option<Claimant> {
        let host = Some(&lease.spec.host_id).filter(|host| !host.is_empty() && !lease.is_released())?;
        let precedence = if self.bound_host(lease).is_some_and(|held| held != host) {
            Precedence::None
        } else if Previous::of(lease).latest_job().is_some() {
            Precedence::History
        } else if lease.has_finalizer() {
            Precedence::Finalizer
        } else if lease.spec.host_class == self.policy.host_class && !lease.is_deleted() {
            Precedence::Age
        } else {
            Precedence::None
        };
        Some(Claimant { host: host.clone(), precedence, created: lease.meta.created, key: lease.key.clone() })
    }

    fn replace_record(&mut self, host: &str, record: Option<HostRecord>) {
        let earlier = match record.clone() {
            Some(record) => self.records.insert(host.to_owned(), record),
            None => self.records.remove(host),
        };
        if let Some(uid) = earlier.as_ref().map(holder_uid)
            && let Some(hosts) = self.holdings.get_mut(uid)
        {
            hosts.retain(|held| held != host);
            if hosts.is_empty() {
                self.holdings.remove(uid);
            }
        }
        if let Some(record) = &record {
            let hosts = self.holdings.entry(holder_uid(record).to_owned()).or_insert_with(|| Vec::with_capacity(1));
            hosts.push(host.to_owned());
            hosts.sort();
        }
        self.review_all |= [&earlier, &record].into_iter().flatten().any(|record| record.unreadable);
        if earlier.is_none() && self.aliases.entry(host).is_none() {
            self.unlisted.insert(host.to_owned());
        }
        let dependents = self.aliases.dependents(host);
        let same_holder = earlier.as_ref().map(holder_uid) == record.as_ref().map(holder_uid);
        match record.as_ref().and_then(|record| record.identity.as_ref()) {
            Some(identity) => self.aliases.sight(host, identity, true),
            None if same_holder => {}
            None => self.aliases.forget(host),
        }
        dependents.iter().for_each(|host| self.review_one_host(host));
        self.review_host(host);
        for holder in [earlier, record].into_iter().flatten().map(|record| record.holder.key()) {
            self.review_lease(&holder);
        }
    }

    fn review_lease(&mut self, key: &LeaseKey) {
        self.changed.insert(key.clone());
        let lease = self.lease(key).cloned();
        self.set_claimant(key, lease.as_ref().and_then(|lease| self.claimant(lease)));
        let waiting = lease
            .filter(|lease| self.is_allocating(lease) && !lease.is_paused() && self.allocated_holding(lease).is_none());
        self.allocator.set_waiting(key, waiting.as_deref());
    }

    fn set_claimant(&mut self, key: &LeaseKey, claimant: Option<Claimant>) {
        let Some(entry) = self.leases.get_mut(key).filter(|entry| entry.claimant != claimant) else { return };
        let earlier = std::mem::replace(&mut entry.claimant, claimant.clone());
        // Only the best right to a host matters to the other leases that name it.
        let is_best = |fleet: &Self, claimant: &Claimant| fleet.claimants_of(&claimant.host).next() == Some(claimant);
        let was_best = earlier.as_ref().filter(|earlier| is_best(self, earlier));
        earlier.as_ref().map(|earlier| self.claimants.remove(earlier));
        self.claimants.extend(claimant.clone());
        for best in was_best.into_iter().chain(claimant.as_ref().filter(|claimant| is_best(self, claimant))) {
            self.review_host(&best.host);
        }
    }

    fn review_holdings(&mut self, uid: &str) {
        for host in self.holdings.get(uid).cloned().unwrap_or_default() {
            self.review_host(&host);
        }
    }

    fn review_host(&mut self, host: &str) {
        self.review_one_host(host);
        self.aliases.dependents(host).iter().for_each(|host| self.review_one_host(host));
    }

    fn review_one_host(&mut self, host: &str) {
        self.changed_hosts.insert(host.to_owned());
        let claimant: Vec<LeaseKey> = self.claimants_of(host).map(|claimant| claimant.key.clone()).collect();
        let (record, entry) = (self.records.get(host), self.hosts.get(host));
        let orphaned = record.is_some_and(|record| {
            let ours = self.aliases.entry(host).is_some()
                || (self.policy.shard.is_none() && record.holder.host_class == self.policy.host_class);
            ours && record.dirty.is_none() && !self.is_held(record)
        });
        if orphaned {
            self.orphaned_records.insert(host.to_owned());
        } else {
            self.orphaned_records.remove(host);
        }
        if let Some(entry) = entry.filter(|_| self.policy.allocate) {
            let unused = |id: &String| !self.records.contains_key(id) && self.claimants_of(id).next().is_none();
            let free = unused(&entry.id) && self.aliases.other_ids(host).all(unused);
            self.changed.extend(self.allocator.set_free(entry, free));
        }
        self.changed.extend(claimant);
        self.changed.extend(
            record
                .filter(|record| !record.unreadable)
                .map(|record| record.holder.key())
                .filter(|key| self.leases.contains_key(key)),
        );
    }
}
