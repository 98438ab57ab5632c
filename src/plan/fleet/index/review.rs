//! Keeping the indexes in step, and noting whom a change concerns.

use super::{FleetIndex, UNKNOWN_HOLDER};
use crate::{
    lease::{HostRecord, LeaseKey},
    plan::{Previous, fleet::aliases::Unlisted},
};

fn holder_uid(record: &HostRecord) -> &str {
    if record.unreadable { UNKNOWN_HOLDER } else { &record.holder.uid }
}

impl FleetIndex {
    pub(super) fn replace_record(&mut self, host: &str, record: Option<HostRecord>) {
        let record = record.map(std::sync::Arc::new);
        let earlier = match record.clone() {
            Some(record) => self.records.insert(host.to_owned(), record),
            None => self.records.remove(host),
        };
        if let Some(uid) = earlier.as_deref().map(holder_uid)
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
            self.await_watch_of(record);
        }
        self.review_all |= [&earlier, &record].into_iter().flatten().any(|record| record.unreadable);
        if earlier.is_none() && self.aliases.entry(host).is_none() {
            self.unlisted.insert(host.to_owned());
        }
        let dependents = self.aliases.dependents(host);
        let same_holder = earlier.as_deref().map(holder_uid) == record.as_deref().map(holder_uid);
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

    pub(super) fn review_lease(&mut self, key: &LeaseKey) {
        self.changed.insert(key.clone());
        let lease = self.lease(key).cloned();
        self.set_claimant(key, lease.as_ref().and_then(|lease| self.claimant(lease)));
        let applicant = lease.and_then(|lease| self.applicant(&lease));
        self.allocator.set_lease(key, applicant);
        if key.is_host_wipe() {
            self.review_host(&key.name);
        }
    }

    pub(super) fn review_holdings(&mut self, uid: &str) {
        for host in self.holdings.get(uid).cloned().unwrap_or_default() {
            self.review_host(&host);
        }
    }

    pub(super) fn review_host(&mut self, host: &str) {
        self.review_twins(host);
        self.review_one_host(host);
        self.aliases.dependents(host).iter().for_each(|host| self.review_one_host(host));
    }

    pub(super) fn review_one_host(&mut self, host: &str) {
        self.charge_other_shards_host(host);
        let claimants: Vec<LeaseKey> = self.claimants_of(host).map(|claimant| claimant.key.clone()).collect();
        let record = self.records.get(host);
        let orphaned = record.is_some_and(|record| {
            let ours = self.aliases.entry(host).is_some()
                || (self.policy.shard.is_none() && record.holder.host_class == self.policy.host_class);
            ours && (record.dirty.is_none() || record.tenancy.is_some()) && !self.is_held(record)
        });
        if orphaned {
            self.orphaned_records.insert(host.to_owned());
        } else {
            self.orphaned_records.remove(host);
        }
        if self.hosts.contains_key(host) {
            self.changed_hosts.insert(host.to_owned());
            self.to_restock.extend(self.policy.allocate.then(|| host.to_owned()));
        }
        let holder = record.filter(|record| !record.unreadable).map(|record| record.holder.key());
        self.changed.extend(holder.filter(|key| self.leases.contains_key(key)).into_iter().chain(claimants));
    }

    /// A host that has left the list while it is held or dirty may be back under another id.
    pub(super) fn look_for_renames(&mut self) {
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
}
