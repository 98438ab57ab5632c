//! Allocation by several shards, which see the same leases and records, and each only its own hosts.
//!
//! One shard at a time writes a waiting lease's status, and is named in it. Another takes over only if it has more to
//! offer, and never while the status shows a host in hand, unless the named shard is down. The write is conditional, so
//! one of them wins.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    mem::{replace, take},
};

use super::{FleetIndex, allocation::claim_memory};
use crate::{
    lease::{ClaimMemory, HostRecord, Lease, LeaseKey, Version},
    plan::{
        Previous,
        fleet::{
            Wait,
            allocator::{Home, Membership},
        },
    },
};

#[derive(Clone, Debug, Default)]
pub struct Shards {
    /// Waiting leases that name a shard which is down. It counts for one version, since a write may show it to be back.
    deserted: BTreeMap<LeaseKey, Version>,
    /// The key under which each host of another shard is charged.
    charges: BTreeMap<String, LeaseKey>,
    records_watched: Option<Version>,
    /// The holders of records that we know only from a write's reply, by the record's version.
    unwatched: BTreeMap<Version, LeaseKey>,
    /// Leases whose claim waits for `records_watched` to reach it.
    unconfirmed: BTreeSet<LeaseKey>,
}

impl FleetIndex {
    /// The watch, or the list, has shown every change to a record up to this version. A write's reply does not say that.
    pub fn records_watched_to(&mut self, version: Option<Version>) {
        if version > self.shards.records_watched {
            self.shards.records_watched = version;
            self.changed.append(&mut take(&mut self.shards.unconfirmed));
            let watched = self.shards.unwatched.extract_if(..=version.unwrap_or_default(), |_, _| true);
            self.changed.extend(watched.map(|(_, holder)| holder));
        }
    }

    pub(super) fn await_watch_of(&mut self, record: &HostRecord) {
        let version = record.version.filter(|_| self.is_unwatched(record));
        self.shards.unwatched.extend(version.map(|version| (version, record.holder.key())));
    }

    fn is_unwatched(&self, record: &HostRecord) -> bool {
        self.policy.shard.is_some() && record.version > self.shards.records_watched
    }

    /// The other shards that write the status of a waiting lease.
    pub fn shards_relied_on(&self) -> BTreeSet<String> {
        self.leases().filter_map(|lease| Some(self.memory_of_other_shard(lease)?.shard)).collect()
    }

    /// Opens the waiting leases of these shards to all the others.
    pub fn set_absent_shards(&mut self, absent: &BTreeSet<String>) {
        let is_deserted =
            |lease: &Lease| self.memory_of_other_shard(lease).is_some_and(|it| absent.contains(&it.shard));
        let deserted = self.leases().filter(|lease| is_deserted(lease));
        let deserted = deserted.map(|lease| (lease.key.clone(), lease.meta.version)).collect();
        let earlier = replace(&mut self.shards.deserted, deserted);
        let keys = Vec::from_iter(earlier.into_keys().chain(self.shards.deserted.keys().cloned()));
        keys.iter().for_each(|key| self.review_lease(key));
    }

    pub(super) fn is_other_shards(&self, host: &str) -> bool {
        self.policy.shard.is_some() && !host.is_empty() && self.aliases.entry(host).is_none()
    }

    /// What another shard has stored in a lease that has no host.
    fn memory_of_other_shard(&self, lease: &Lease) -> Option<ClaimMemory> {
        let ours = self.policy.shard.as_ref().filter(|_| lease.spec.host_id.is_empty() && !lease.is_deleted())?;
        Some(claim_memory(lease)).filter(|memory| !memory.shard.is_empty() && memory.shard != *ours)
    }

    fn memory_of_running_shard(&self, lease: &Lease) -> Option<ClaimMemory> {
        self.memory_of_other_shard(lease).filter(|_| self.shards.deserted.get(&lease.key) != Some(&lease.meta.version))
    }

    /// The host that another shard is claiming for the lease.
    pub(super) fn host_in_other_hands(&self, lease: &Lease) -> Option<String> {
        Some(self.memory_of_running_shard(lease)?.host).filter(|host| !host.is_empty())
    }

    pub(super) fn is_about_to_claim_elsewhere(&self, lease: &Lease) -> bool {
        self.host_in_other_hands(lease).is_some()
            && self.holdings_of(&lease.meta.uid).next().is_none()
            && !lease.is_paused()
            && !Previous::of(lease).is_expired()
    }

    /// `host` is the one that we have for the lease, if any.
    pub(super) fn is_left_to_other_shards(&self, lease: &Lease, host: &str) -> bool {
        if self.policy.shard.is_none() {
            return false;
        }
        let (allocating, theirs) = (self.is_allocating(lease), self.memory_of_running_shard(lease));
        let can_tell_more = |theirs: &ClaimMemory| match self.allocator.wait(&lease.key).as_deref() {
            Some(Wait::NoHost(_) | Wait::Quota(_)) => {
                theirs.unsuited || self.allocator.home(&lease.key) == Some(Home::Here)
            }
            _ => false,
        };
        match theirs {
            _ if allocating && self.policy.paused => true,
            None => false,
            Some(_) if !allocating => host.is_empty(),
            Some(theirs) => lease.is_paused() || host.is_empty() && !can_tell_more(&theirs),
        }
    }

    /// Another shard may have used the same room, or the same machine, at the same time. The later of two claims is sure
    /// to see the earlier once the watch has come as far as its own record, so a claim goes no further until then.
    pub(super) fn awaits_confirmation(&self, lease: &Lease) -> bool {
        let may_pass_quota = || {
            !self.allocator.quotas.is_empty()
                && !self.allocator.quotas.is_confirmed(&lease.key)
                && self.has_only_claimed(lease)
        };
        let may_be_twin = |record: &HostRecord| {
            self.is_unwatched(record) && record.identity.is_some() && !lease.is_deleted() && !self.is_in_use(record)
        };
        self.policy.shard.is_some() && (may_pass_quota() || self.holdings_of(&lease.meta.uid).any(may_be_twin))
    }

    /// Another shard's id for the host's machine, if that shard came to it first. By a mistake, both may list it.
    pub(super) fn alias_in_other_shard(&self, host: &str) -> Option<&String> {
        let own = self.records.get(host).filter(|_| self.policy.shard.is_some() && !self.is_other_shards(host))?;
        let is_first = |theirs: &HostRecord| theirs.version < own.version || self.is_in_use(theirs);
        let mut others = self.aliases.with_its_machine(host).filter(|other| self.is_other_shards(other));
        others.find(|other| self.records.get(*other).is_some_and(|it| is_first(it))).filter(|_| !self.is_in_use(own))
    }

    fn is_in_use(&self, record: &HostRecord) -> bool {
        let has_passed_preflight = |lease: &Lease| !claim_memory(lease).checked_entry.is_empty();
        record.dirty.is_some() || self.lease(&record.holder.key()).is_some_and(|lease| has_passed_preflight(lease))
    }

    /// Returns false if the claim passes a quota.
    pub(super) fn confirm(&mut self, key: &LeaseKey, host: &str, host_type: &str) -> bool {
        if self.policy.shard.is_none() || self.allocator.quotas.is_confirmed(key) {
            return true;
        }
        let claimed = self.records.get(host).and_then(|record| record.version);
        if claimed > self.shards.records_watched {
            self.shards.unconfirmed.insert(key.clone());
            return true;
        }
        let is_within = !self.passes_quota(&key.namespace, host_type, claimed);
        if is_within {
            self.allocator.quotas.set_confirmed(key, true);
            self.review_lease(key);
        }
        is_within
    }

    /// Leaves out what other shards have claimed since, or have yet to. Were both to give way, they might do so for ever.
    fn passes_quota(&self, namespace: &str, host_type: &str, claimed: Option<Version>) -> bool {
        // Once a record has been written again, its version no longer says when the host was claimed.
        let is_later =
            |record: &HostRecord| record.version > claimed && record.identity.is_none() && record.dirty.is_none();
        let group_of = |key: &LeaseKey| Some(Membership::of(self.lease(key)?)?.group);
        let groups_ahead = LazyCell::new(|| {
            let records = self.shards.charges.keys().filter_map(|host| self.records.get(host));
            let ahead = records.filter(|record| record.holder.namespace == namespace && !is_later(record));
            BTreeSet::from_iter(ahead.filter_map(|record| group_of(&record.holder.key())))
        });
        self.allocator.quotas.is_passed(namespace, host_type, |key, host| match host {
            "" => group_of(key).is_some_and(|group| groups_ahead.contains(&group)),
            _ => !(self.is_other_shards(host) && self.records.get(host).is_some_and(|record| is_later(record))),
        })
    }

    /// Another shard's host is charged by its record alone, since the watch of leases may be behind that of records.
    pub(super) fn charge_other_shards_host(&mut self, host: &str) {
        let record = self.records.get(host).filter(|record| {
            !self.allocator.quotas.is_empty()
                && self.is_other_shards(host)
                && record.holder.host_class == self.policy.host_class
                && !record.holder.key().is_host_wipe()
                && (record.dirty.is_none() || self.is_held(record))
        });
        if let Some(earlier) = self.shards.charges.remove(host) {
            self.allocator.quotas.release(&earlier);
        }
        let Some(record) = record else { return };
        // A record from before types were recorded leaves only the lease's word.
        let asked_for = || self.leases.get(&record.holder.key())?.lease.spec.host_type.as_ref();
        let host_type = record.tenancy.as_ref().map(|tenancy| &tenancy.host_type).or_else(asked_for);
        // No lease can have this name.
        let key = LeaseKey::new(&record.holder.namespace, &format!("host/{host}"));
        self.allocator.quotas.charge(&key, host, host_type.map_or("", String::as_str));
        self.shards.charges.insert(host.to_owned(), key);
    }
}
