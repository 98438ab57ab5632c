//! Why a host may not be wiped. The daemon checks again, so this only gives the answer sooner.

use std::collections::HashMap;

use crate::{
    config::{Address, Config, Host},
    host::{Identity, is_same_machine},
    lease::{HostRecord, Lease, Operation, Request},
    plan::FleetIndex,
};

pub struct Obstacles<'a> {
    config: &'a Config,
    index: &'a FleetIndex,
    records: HashMap<&'a str, &'a HostRecord>,
    /// The records that are held, by their machine's serial in lower case.
    held: HashMap<String, Vec<&'a HostRecord>>,
    /// The leases that name each host.
    claimants: HashMap<&'a str, Vec<&'a Lease>>,
}

impl<'a> Obstacles<'a> {
    pub fn new(config: &'a Config, index: &'a FleetIndex) -> Self {
        let (mut held, mut claimants) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for record in index.records().filter(|record| index.is_held(record)) {
            if let Some(serial) = record.identity.as_ref().and_then(|identity| identity.serial.as_ref()) {
                held.entry(serial.to_ascii_lowercase()).or_default().push(record);
            }
        }
        for lease in index.leases().filter(|lease| !lease.is_released() && !lease.is_host_wipe()) {
            claimants.entry(lease.spec.host_id.as_str()).or_default().push(&**lease);
        }
        let records = index.records().map(|record| (record.host.as_str(), record)).collect();
        Self { config, index, records, held, claimants }
    }

    /// Under any of its ids.
    pub fn records_of(&self, host: &Host) -> impl Iterator<Item = &'a HostRecord> {
        host.ids().filter_map(|id| self.records.get(id).copied())
    }

    pub fn to_wiping(&self, host: &Host, wipe: &Lease) -> Option<String> {
        if self.records_of(host).any(|record| record.unreadable) {
            return Some(
                "its record cannot be read, so a lease may hold it; see RecordUnreadable in the runbook".into(),
            );
        }
        let is_dirty = self.records_of(host).any(|record| record.dirty.is_some());
        let mut claimants = host.ids().filter_map(|id| self.claimants.get(id)).flatten();
        if let Some(record) = self.records_of(host).find(|record| self.index.is_held(record)) {
            Some(format!("the lease {} holds it; deleting that lease wipes the host", record.holder.key()))
        } else if let Some(lease) = claimants.find(|lease| !is_dirty || !self.only_waits(lease)) {
            Some(format!("the lease {} names it, and may be using it; see `hostleased explain {0}`", lease.key))
        } else if self.index.host(&host.id)?.status.is_some_and(|status| status.other_machine.is_some()) {
            Some(format!("its BMC shows another machine than before; see `hostleased hosts {}`", host.id))
        } else {
            let binding = self.index.binding(wipe);
            let Some(other) = binding.alias.or_else(|| self.held_as(host)) else { return binding.other_user };
            Some(format!(
                "it is the same machine as \"{other}\", which is leased or dirty; if it was renamed, put that id in its \
                 previous_ids"
            ))
        }
    }

    /// Whether a lease that names a dirty host has no stake in what is on it.
    fn only_waits(&self, lease: &Lease) -> bool {
        let Ok(operation) = Operation::of(&lease.status) else { return false };
        let requests = operation.unwrap_or_default().requests;
        let adopts =
            lease.request() == Some("adopt") || [requests.received, requests.pending()].contains(&Some(Request::Adopt));
        lease.unreadable.is_none()
            && lease.spec.host_class == self.config.policy.host_class
            && !lease.has_finalizer()
            && lease.status.latest_job().is_none()
            && !adopts
    }

    /// Another id whose holder's BMC has shown the serial that we know this host by.
    fn held_as(&self, host: &Host) -> Option<String> {
        let read = self.index.host(&host.id)?.status.and_then(|status| status.hardware.as_ref()?.serial.clone());
        let recorded = self.records_of(host).find_map(|record| record.identity.clone());
        let configured = || Identity::shown(read.as_deref().or(host.serial.as_deref()), None, host.uuid.as_deref());
        let (identity, unlisted) = (recorded.unwrap_or_else(configured), Address::default());
        let same = self.held.get(&identity.serial.as_ref()?.to_ascii_lowercase())?.iter().find(|other| {
            let address = self.config.hosts.get(&other.host).map_or(&unlisted, |entry| &entry.address);
            other.identity.as_ref().is_some_and(|theirs| is_same_machine((&identity, &host.address), (theirs, address)))
        });
        same.map(|record| record.host.clone())
    }
}
