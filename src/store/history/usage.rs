//! Who held each host for how long. A holder's time is in the host's record until it is in the log.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Gaps, Line, Log};
use crate::{
    config::HostList,
    lease::{HostRecord, Lease, Tenancy},
    store::{LeaseStore, ObjectKind, Snapshot, StoreResult},
};

/// One lease's time on one host. It may be recorded again with a later end, and then that one counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenure {
    pub namespace: String,
    pub uid: String,
    pub host: String,
    #[serde(rename = "type")]
    pub host_type: String,
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Tenure {
    /// The holder's time, up to `now` if it has not let go.
    pub fn of(record: &HostRecord, now: Timestamp) -> Option<Self> {
        let Tenancy { host_type, since, until, .. } = record.tenancy.clone().filter(|it| !it.tentative)?;
        let (namespace, uid, host) = (record.holder.namespace.clone(), record.holder.uid.clone(), record.host.clone());
        Some(Self { namespace, uid, host, host_type, from: since, to: until.unwrap_or(now) })
    }
}

impl Line for Tenure {
    const LOG: ObjectKind = ObjectKind::Usage;
    const MAX_PAGES: u64 = 1024;

    fn time(&self) -> Timestamp {
        self.to
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }
}

/// A tenancy of the host with this id, which may be a former one.
fn begin(hosts: &HostList, id: &str, since: Timestamp) -> Tenancy {
    let host = hosts.get(id).or_else(|| hosts.values().find(|host| host.ids().any(|its_id| its_id == id)));
    let host_type = host.and_then(|host| host.host_type.clone()).unwrap_or_default();
    Tenancy { host_type, since, until: None, tentative: false }
}

/// The record of `lease`'s host with a tenancy. One from before there were any counts from the lease's creation.
pub fn completed(mut record: HostRecord, lease: &Lease, hosts: &HostList) -> HostRecord {
    if record.tenancy.is_none() && !lease.is_host_wipe() {
        record.tenancy = Some(begin(hosts, &record.host, lease.meta.created));
    }
    let is_taken_up = record.dirty.is_some() || lease.has_finalizer() && lease.spec.host_id == record.host;
    record.tenancy.iter_mut().for_each(|tenancy| tenancy.tentative &= !is_taken_up);
    record
}

/// The record as `lease` stores it to claim the host.
///
/// If a shard stops after an allocator's claim, another serves the lease, and that claim must not run up a bill.
pub fn claimed(record: &HostRecord, lease: &Lease, hosts: &HostList, is_shard: bool, now: Timestamp) -> HostRecord {
    let tentative = is_shard && lease.spec.host_id.is_empty() && record.dirty.is_none();
    let tenancy = (!lease.is_host_wipe()).then(|| Tenancy { tentative, ..begin(hosts, &record.host, now) });
    HostRecord { tenancy, ..record.clone() }
}

/// The record as its holder stores it again. `released` is the time, if the lease is letting go.
pub fn updated(record: &HostRecord, lease: &Lease, hosts: &HostList, released: Option<Timestamp>) -> HostRecord {
    let mut record = completed(record.clone(), lease, hosts);
    if let Some(tenancy) = &mut record.tenancy {
        tenancy.until = released.map(|now| tenancy.until.unwrap_or(now));
    }
    record
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    pub namespace: String,
    #[serde(rename = "type")]
    pub host_type: Option<String>,
    pub leases: usize,
    pub host_seconds: i64,
}

/// The time held within `period`, by namespace and host type.
pub async fn read(
    store: &dyn LeaseStore,
    hosts: &HostList,
    period: Range<Timestamp>,
    now: Timestamp,
) -> StoreResult<(Vec<Total>, Gaps)> {
    // The records come first, so that a release between the two reads is seen twice rather than never.
    let mut tally = Tally::of_records(store.list().await?, hosts, period, now);
    let gaps = Log::<Tenure>::of(store).read(|tenure, _| tally.add(tenure)).await?;
    Ok((tally.totals(), gaps))
}

/// Adds up tenures, and counts one that comes twice once.
pub struct Tally {
    period: Range<Timestamp>,
    /// The end of each tenure, by its namespace and type, and its uid, host and start.
    ends: HashMap<([String; 2], [String; 2], Timestamp), Timestamp>,
}

impl Tally {
    /// Begins with the time that the host records still have.
    pub fn of_records(stored: Snapshot, hosts: &HostList, period: Range<Timestamp>, now: Timestamp) -> Self {
        let mut tally = Self { period, ends: HashMap::new() };
        let leases: HashMap<_, _> = stored.leases.iter().map(|lease| (&lease.key, lease)).collect();
        for record in stored.records {
            let holder = leases.get(&record.holder.key()).filter(|lease| record.holder.is_alive_as(Some(**lease)));
            let record = match holder {
                Some(lease) => completed(record, lease, hosts),
                None => record,
            };
            Tenure::of(&record, now).into_iter().for_each(|tenure| tally.add(tenure));
        }
        tally
    }

    pub fn add(&mut self, Tenure { namespace, uid, host, host_type, from, to }: Tenure) {
        if from.max(self.period.start) < to.min(self.period.end) {
            let end = self.ends.entry(([namespace, host_type], [uid, host], from)).or_insert(to);
            *end = to.max(*end);
        }
    }

    pub fn totals(self) -> Vec<Total> {
        let mut groups = BTreeMap::<_, (HashSet<String>, SignedDuration)>::new();
        for ((group, [uid, _], from), to) in self.ends {
            let (leases, held) = groups.entry(group).or_default();
            leases.insert(uid);
            *held = held.saturating_add(to.min(self.period.end).duration_since(from.max(self.period.start)));
        }
        let totals = groups.into_iter().map(|([namespace, host_type], (leases, held))| Total {
            namespace,
            host_type: Some(host_type).filter(|name| !name.is_empty()),
            leases: leases.len(),
            host_seconds: held.as_secs(),
        });
        totals.collect()
    }
}
