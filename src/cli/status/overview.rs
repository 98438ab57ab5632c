//! What `status` says about the contents of a store. The JSON is part of the interface.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use strum::IntoEnumIterator;

use crate::{
    cli::{
        ConfigArg,
        output::{Table, Tone, counted, span},
    },
    config::Config,
    lease::{HostRecord, Lease, LeaseKey, Phase},
    report::{Health, Summary},
    store::{Change, Snapshot},
    text::sanitize,
};

const DIRTY_HOSTS_NAMED: usize = 10;

/// A copy of the store, which changes keep up to date.
pub struct Contents {
    leases: BTreeMap<LeaseKey, Arc<Lease>>,
    records: BTreeMap<String, HostRecord>,
    guard_tripped: bool,
}

impl From<Snapshot> for Contents {
    fn from(Snapshot { leases, records, guard }: Snapshot) -> Self {
        Self {
            leases: leases.into_iter().map(|lease| (lease.key.clone(), Arc::new(lease))).collect(),
            records: records.into_iter().map(|record| (record.host.clone(), record)).collect(),
            guard_tripped: guard.tripped,
        }
    }
}

impl Contents {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Lease(lease) => _ = self.leases.insert(lease.key.clone(), lease),
            Change::LeaseGone { key, .. } => _ = self.leases.remove(&key),
            Change::Record(record) => _ = self.records.insert(record.host.clone(), record),
            Change::RecordGone { host, .. } => _ = self.records.remove(&host),
            Change::Guard(guard) => self.guard_tripped = guard.tripped,
        }
    }

    /// A holder of another kind, or in a namespace that we do not list, may well be alive.
    fn is_left_dirty(&self, record: &HostRecord, config: &Config) -> bool {
        let holder = &record.holder;
        let listed = config.kubernetes.as_ref().is_none_or(|cluster| {
            cluster.kind == holder.kind
                && (cluster.namespaces.is_empty() || cluster.namespaces.contains(&holder.namespace))
        });
        record.dirty.is_some() && listed && !holder.is_alive_as(self.leases.get(&holder.key()).map(Arc::as_ref))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    pub leases: Vec<Summary<'a>>,
    /// Only while watching: the leases that are no longer listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<String>,
    guard_tripped: bool,
    /// Left unwiped by a lease that is gone.
    dirty_hosts: Vec<&'a str>,
    #[serde(skip)]
    stored: usize,
    #[serde(skip)]
    host_class: &'a str,
}

impl<'a> Overview<'a> {
    pub fn of(contents: &'a Contents, config: &'a Config, picks: impl Fn(&Lease) -> bool) -> Self {
        let dirty = contents.records.values().filter(|record| contents.is_left_dirty(record, config));
        Self {
            leases: contents.leases.values().filter(|lease| picks(lease)).map(|lease| Summary::of(lease)).collect(),
            gone: Vec::new(),
            guard_tripped: contents.guard_tripped,
            dirty_hosts: dirty.map(|record| record.host.as_str()).collect(),
            stored: contents.leases.len(),
            host_class: &config.policy.host_class,
        }
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new(&["NAMESPACE", "NAME", "HOST", "PHASE", "REASON", "POWER", "AGE", "NOTE"]);
        let now = Timestamp::now();
        for lease in &self.leases {
            let tone = Tone::of(lease);
            table.row([
                (lease.namespace, Tone::Plain),
                (lease.name, Tone::Plain),
                (lease.host, Tone::Plain),
                (lease.phase.map_or("", Into::into), tone),
                (lease.reason.map_or("", Into::into), tone),
                (lease.power().unwrap_or_default(), Tone::Plain),
                (&span(lease.created, now), Tone::Plain),
                (self.note(lease), tone),
            ]);
        }
        table.unwrapped()
    }

    /// Why the phase is not the whole story.
    fn note(&self, lease: &Summary<'_>) -> &'static str {
        match lease.health {
            _ if lease.host_class != self.host_class && !lease.host_class.is_empty() => "other-class",
            _ if lease.reason.is_some() && !lease.current => "outdated",
            Health::Stalled => "stalled",
            Health::Degraded => "degraded",
            Health::Fine => "",
        }
    }

    /// The totals, and whatever needs a person.
    pub fn remarks(&self, config: &ConfigArg) -> Vec<String> {
        let mut lines = vec![self.totals()];
        let mut advise = |text: &str, command: &str| {
            lines.push(format!("{text}: {}", config.added_to(format!("hostleased {}", sanitize(command)))));
        };
        if self.stored == 0 {
            advise("To create one", "apply -f FILE");
        }
        let mut troubled = self.leases.iter().filter(|lease| lease.health != Health::Fine);
        if let Some(Summary { namespace, name, .. }) = troubled.next() {
            let count = troubled.count() + 1;
            advise(&format!("{count} degraded or stalled. To see why"), &format!("explain {namespace}/{name}"));
        }
        if self.guard_tripped {
            advise("The guard has tripped, and disruptions are held. To reopen it", "clear --guard");
        }
        if !self.dirty_hosts.is_empty() {
            let named = &self.dirty_hosts[..self.dirty_hosts.len().min(DIRTY_HOSTS_NAMED)];
            let more = if named.len() < self.dirty_hosts.len() { ", …" } else { "" };
            let (count, named) = (counted(self.dirty_hosts.len(), "host"), sanitize(&named.join(", ")));
            advise(&format!("{count} left dirty ({named}{more}). After a wipe"), "clear HOST");
        }
        lines
    }

    fn totals(&self) -> String {
        let by_phase = Phase::iter().map(Some).chain([None]).filter_map(|phase| {
            let count = self.leases.iter().filter(|lease| lease.phase == phase).count();
            (count > 0).then(|| format!("{count} {}", phase.map_or("new", Into::into)))
        });
        let (by_phase, stored) = (by_phase.collect::<Vec<_>>().join(", "), counted(self.stored, "lease"));
        match self.leases.len() {
            _ if self.stored == 0 => "There are no leases.".into(),
            0 => format!("No match among {stored}."),
            shown if shown < self.stored => format!("{shown} of {stored}: {by_phase}."),
            _ => format!("{stored}: {by_phase}."),
        }
    }
}
