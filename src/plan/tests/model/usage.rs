//! The leases' time, in the worlds that count it: what `actors/commit` stores of it, and what `usage` then says.
//!
//! It has a clock of its own. A second passes at each crash, user action and successful job.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::state::{State, host_index, remember};
use crate::{
    config::HostList,
    lease::{Edit, HostRecord, Lease},
    plan::{Write, tests::fixtures::START},
    store::{
        Snapshot,
        history::{
            Line,
            usage::{self, Tally, Tenure},
        },
    },
};

#[derive(Clone, Default, Hash)]
pub struct Usage {
    /// For each second so far, the fewest and the most hosts that it may count for.
    seconds: Vec<(i64, i64)>,
    log: BTreeSet<String>,
    /// The time of a lease that was removed by force, or before it had a finalizer, runs until a daemon notices.
    pub purged: [bool; 2],
}

fn time(second: usize) -> Timestamp {
    START + Duration::from_secs(second as u64)
}

impl State {
    fn usage_time(&self) -> Option<Timestamp> {
        self.usage.as_ref().map(|usage| time(usage.seconds.len()))
    }

    pub fn pass_a_second(&mut self) {
        let (Some(usage), store) = (&mut self.usage, &self.store) else { return };
        let (mut fewest, mut most) = (0, 0);
        for (host, holder) in (0..2).filter_map(|host| Some((host, store.holder(host)?))) {
            let lease = store.alive(holder);
            let is_wiping = store.is_dirty(host) && !self.asked[holder].abandoned;
            let names_it = |lease: &Lease| host_index(&lease.spec.host_id) == Some(host) && !lease.is_deleted();
            fewest += i64::from(lease.is_some_and(|lease| lease.has_finalizer() && (is_wiping || names_it(lease))));
            let is_unnoticed = store.records[host].as_ref().is_some_and(|record| record.tenancy.is_some());
            most += i64::from(lease.is_some() || usage.purged[holder] && is_unnoticed);
        }
        // The time also runs on in a record whose deletion the daemon has yet to hear of.
        let known = &self.view.known;
        let is_open = |record: &HostRecord| record.tenancy.as_ref().is_some_and(|tenancy| tenancy.until.is_none());
        let lingers = |host: &usize| {
            known.holder(*host) != store.holder(*host) && known.records[*host].as_deref().is_some_and(is_open)
        };
        most += (0..2).filter(lingers).count() as i64;
        usage.change(|usage| usage.seconds.push((fewest, most)));
    }

    /// Whether every second so far counts as often as it should.
    pub fn counts_time_once(&self) -> bool {
        let Some(usage) = &self.usage else { return true };
        remember(("usage", usage, &self.store), || {
            usage.seconds.iter().enumerate().all(|(second, (fewest, most))| {
                let stored = Snapshot {
                    leases: self.store.leases.iter().flatten().map(|lease| Lease::clone(lease)).collect(),
                    records: self.store.records.iter().flatten().map(|record| HostRecord::clone(record)).collect(),
                    ..Snapshot::default()
                };
                let (period, now) = (time(second)..time(second + 1), time(usage.seconds.len()));
                let mut tally = Tally::of_records(stored, &HostList::new(), period, now);
                usage.log.iter().for_each(|line| tally.add(serde_json::from_str(line).unwrap()));
                (*fewest..=*most).contains(&tally.totals().iter().map(|total| total.host_seconds).sum())
            })
        })
    }

    /// Logs the time in a record whose holder is gone.
    pub fn settle(&mut self, record: &HostRecord) {
        if let Some(tenure) = self.usage_time().and_then(|now| Tenure::of(record, now)) {
            self.usage.as_mut().unwrap().change(|usage| _ = usage.log.insert(tenure.encode()));
        }
    }

    /// Whether a store's call comes before this write, so that a crash can come between the two.
    pub fn needs_preparing(&self, write: &Write) -> bool {
        self.usage.is_some()
            && matches!(write, Write::TakeRecord { .. } | Write::DeleteRecord(_) | Write::Edit(Edit::Release { .. }))
    }

    /// Makes that call.
    pub fn prepare(&mut self, index: usize, lease: &Lease, write: &Write) {
        let Some(now) = self.usage_time() else { return };
        match write {
            Write::TakeRecord { record, from } if self.is_gone(from) => {
                self.settle(&HostRecord { holder: from.clone(), ..record.clone() });
            }
            Write::DeleteRecord(record) if lease.has_finalizer() => {
                self.settle(&usage::completed(record.clone(), lease, &HostList::new()));
            }
            Write::Edit(Edit::Release { host_id }) => {
                let host = host_index(host_id).filter(|host| self.store.holder(*host) == Some(index));
                let Some(record) = host.and_then(|host| self.store.records[host].clone()) else { return };
                let ended = usage::updated(&record, lease, &HostList::new(), Some(now));
                if ended != *record {
                    self.write_record(Some(index), &ended, false);
                    self.see_record(host_index(host_id).unwrap());
                }
            }
            _ => {}
        }
    }

    /// A record of the planner's as it is stored.
    pub fn stamped(&self, record: &HostRecord, lease: &Lease, takes: bool, releases: bool) -> HostRecord {
        match self.usage_time() {
            None => record.clone(),
            Some(now) if takes || record.version.is_none() => {
                usage::claimed(record, lease, &HostList::new(), false, now)
            }
            Some(now) => usage::updated(record, lease, &HostList::new(), releases.then_some(now)),
        }
    }
}
