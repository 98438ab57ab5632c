//! What `status` says about the contents of a store. The JSON is part of the interface.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use strum::IntoEnumIterator;

use crate::{
    cli::{
        ConfigArg,
        fleet::{self, View},
        output::{Table, Tone, counted, span},
        when,
    },
    config::Config,
    fault::Reason,
    lease::{ConditionType, Guard, HostRecord, Lease, LeaseKey, Phase, Truth, WIPE_NAMESPACE},
    plan::{self, FleetIndex, Ownership},
    report::{Health, NO_DAEMON, Summary},
    store::{Change, LeaseStore, Snapshot},
    text::sanitize,
};

const HOSTS_NAMED: usize = 10;

/// A copy of the store, which changes keep up to date.
pub struct Contents {
    index: FleetIndex,
    guard: Guard,
    view: View,
    /// What to add to this machine's clock.
    clock_error: SignedDuration,
    /// `None` if the store does not tell us.
    pub daemon_running: Option<bool>,
}

impl Contents {
    pub fn new(config: &Config, store: &dyn LeaseStore, snapshot: Snapshot, view: View) -> Self {
        let (guard, clock_error) = (snapshot.guard.clone(), when::now(store).duration_since(Timestamp::now()));
        Self { guard, view, clock_error, index: fleet::index(config, store, snapshot), daemon_running: None }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Cordon(cordon) => self.index.put_cordon(cordon),
            Change::CordonGone { host, version } => self.index.remove_cordon(&host, version),
            Change::HostStatus(status) => self.index.put_status(*status),
            Change::HostStatusGone { host, version } => self.index.remove_status(&host, version),
            Change::Lease(lease) => self.index.put_lease(lease),
            Change::LeaseGone { key, uid } => self.index.remove_lease(&key, &uid),
            Change::Record(record) => self.index.put_record(record),
            Change::RecordGone { host, version } => self.index.remove_record(&host, version),
            Change::Guard(guard) => self.guard = guard,
        }
        self.index.take_changed();
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    pub leases: Vec<Summary<'a>>,
    /// Only while watching: the leases that are no longer listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<String>,
    /// `None`, as the hosts below, for a user who may not know.
    guard_tripped: Option<bool>,
    /// With a guard for each namespace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    guard_tripped_for: &'a BTreeSet<String>,
    /// Left unwiped by a lease that is gone, under the id that it used. A lease that adopts the host needs that id.
    dirty_hosts: Option<Vec<&'a str>>,
    unreadable_records: Option<Vec<&'a str>>,
    daemon_running: Option<bool>,
    #[serde(skip)]
    stored: usize,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    index: &'a FleetIndex,
    #[serde(skip)]
    config: &'a Config,
}

impl<'a> Overview<'a> {
    pub fn of(contents: &'a Contents, config: &'a Config, picks: impl Fn(&Lease) -> bool) -> Self {
        let (index, hosts) = (&contents.index, config.hosts_by_any_id());
        let id = |record: &'a HostRecord| hosts.get(&*record.host).map_or(&*record.host, |&host| &host.id);
        let summary = |lease: &'a Lease| Summary::of(lease).on(hosts.get(&*lease.spec.host_id).copied());
        let dirty = index.records().filter(|record| record.dirty.is_some() && !index.is_held(record));
        let (is_whole, now) = (contents.view == View::Whole, Timestamp::now());
        Self {
            now: now.checked_add(contents.clock_error).unwrap_or(now),
            leases: index.leases().filter(|lease| picks(lease)).map(|lease| summary(lease)).collect(),
            gone: Vec::new(),
            guard_tripped: is_whole.then_some(contents.guard.tripped),
            guard_tripped_for: &contents.guard.tripped_namespaces,
            dirty_hosts: is_whole.then(|| dirty.map(|record| record.host.as_str()).collect()),
            unreadable_records: is_whole.then(|| index.records().filter(|record| record.unreadable).map(id).collect()),
            daemon_running: contents.daemon_running,
            stored: index.leases().count(),
            index,
            config,
        }
    }

    /// A deadline and a way in get a column only if some lease has one.
    pub fn table(&self) -> Table {
        let has_deadline = self.index.leases().any(|lease| lease.asked_deadline().is_some())
            || self.leases.iter().any(|lease| lease.expires_at.is_some());
        let has_access = self.leases.iter().any(|lease| lease.access.is_some());
        let mut headings = vec!["NAMESPACE", "NAME", "HOST", "PHASE", "REASON", "POWER", "AGE", "NOTE"];
        headings.extend(has_deadline.then_some("EXPIRES").into_iter().chain(has_access.then_some("ACCESS")));
        let (mut table, now) = (Table::new(&headings), self.now);
        for lease in &self.leases {
            let tone = Tone::of(lease);
            let age = if lease.unreadable { String::new() } else { span(lease.created, now) };
            let deadline = lease.expires_at.map(|end| format!("{end:.0}")).unwrap_or_default();
            let urgency = if self.ends_soon(lease, now) { Tone::Busy } else { Tone::Plain };
            let cells = [
                (lease.namespace, Tone::Plain),
                (lease.name, Tone::Plain),
                (lease.host, Tone::Plain),
                (lease.phase.map_or("", Into::into), tone),
                (lease.reason.map_or("", Into::into), tone),
                (lease.power().unwrap_or_default(), Tone::Plain),
                (age.as_str(), Tone::Plain),
                (self.note(lease, now), tone),
            ];
            let access = has_access.then_some((lease.access.unwrap_or_default(), Tone::Plain));
            table.row(cells.into_iter().chain(has_deadline.then_some((deadline.as_str(), urgency))).chain(access));
        }
        table.unwrapped()
    }

    /// Within `expiry.warn` of its deadline, or past it.
    fn ends_soon(&self, lease: &Summary<'_>, now: Timestamp) -> bool {
        let horizon = now.checked_add(self.config.policy.expiry.warn).unwrap_or(now);
        lease.phase != Some(Phase::Deleting) && lease.expires_at.is_some_and(|end| end <= horizon)
    }

    /// Why the phase is not the whole story.
    fn note(&self, lease: &Summary<'_>, now: Timestamp) -> &'static str {
        let (policy, stored) = (&self.config.policy, self.index.lease(&LeaseKey::new(lease.namespace, lease.name)));
        let ownership = stored.map(|lease| plan::ownership(lease, &self.index.binding(lease), policy));
        let expiring = stored.and_then(|lease| lease.status.condition(ConditionType::Expiring)).map(|it| it.status);
        match lease.health {
            _ if lease.unreadable => "unreadable",
            _ if lease.host_class != policy.host_class && !lease.host_class.is_empty() => "other-class",
            _ if ownership == Some(Ownership::OtherShard) => "other-shard",
            _ if lease.reason.is_some() && !lease.current => "outdated",
            Health::Stalled => "stalled",
            Health::Degraded => "degraded",
            Health::Fine if lease.previous_host_id.is_some() => "renamed-host",
            Health::Fine if lease.namespace == WIPE_NAMESPACE => "host-wipe",
            Health::Fine if expiring == Some(Truth::Unknown) => "bad-deadline",
            Health::Fine if self.ends_soon(lease, now) && lease.expires_at > Some(now) => "expiring",
            Health::Fine if lease.locked => "locked",
            Health::Fine => "",
        }
    }

    /// The totals, and whatever needs a person.
    pub fn remarks(&self, config: &ConfigArg) -> Vec<String> {
        let mut lines = vec![self.totals()];
        lines.extend((self.daemon_running == Some(false)).then(|| NO_DAEMON.to_owned()));
        let mut advise = |text: &str, command: &str| {
            lines.push(format!("{text}: {}", config.added_to(format!("hostleased {}", sanitize(command)))));
        };
        if self.stored == 0 {
            advise("To create one", "lease NAME --type TYPE");
            advise("Or from a file", "apply -f FILE");
        }
        let mut troubled = self.leases.iter().filter(|lease| lease.health != Health::Fine);
        if let Some(Summary { namespace, name, .. }) = troubled.next() {
            let count = troubled.count() + 1;
            advise(&format!("{count} degraded or stalled. To see why"), &format!("explain {namespace}/{name}"));
        }
        let (now, guard_tripped) = (self.now, self.guard_tripped == Some(true));
        let ending = Vec::from_iter(self.leases.iter().filter(|lease| self.ends_soon(lease, now)));
        if let Some(Summary { namespace, name, .. }) = ending.iter().min_by_key(|lease| lease.expires_at) {
            let text = format!("{} expired or about to. To keep one", ending.len());
            advise(&text, &format!("extend {namespace}/{name} --by 7d"));
        }
        if let Some(first) = self.guard_tripped_for.first().filter(|_| guard_tripped) {
            let named = some_of(&Vec::from_iter(self.guard_tripped_for.iter().map(String::as_str)));
            let text = format!("The guard has tripped for {named}, and disruptions there are held. To reopen it");
            advise(&text, &format!("clear --guard -n {first}"));
        } else if guard_tripped {
            advise("The guard has tripped, and disruptions are held. To reopen it", "clear --guard");
        }
        if self.leases.iter().any(|lease| (lease.phase, lease.reason) == (Some(Phase::Deleting), Some(Reason::Held))) {
            advise("Held deletions then wipe their hosts. To end one and keep its data", "request abandon NAME");
        }
        if let Some(dirty @ [_, ..]) = self.dirty_hosts.as_deref() {
            let (count, named) = (counted(dirty.len(), "host"), some_of(dirty));
            advise(&format!("{count} left dirty ({named}). To erase one"), "wipe HOST");
            advise("Or after a wipe by other means", "clear HOST");
        }
        if let Some(records @ [_, ..]) = self.unreadable_records.as_deref() {
            let count = counted(records.len(), "unreadable host record");
            let cause = format!("{count} ({}), damaged or from a later release", some_of(records));
            advise(&format!("{cause}. If the host's lease is alive, or after a wipe"), "clear HOST");
        }
        lines.extend(
            self.guard_tripped.is_none().then(|| "Only operators see the guard and the hosts' records.".into()),
        );
        lines
    }

    fn totals(&self) -> String {
        let by_phase = Phase::iter().map(Some).chain([None]).filter_map(|phase| {
            let count = self.leases.iter().filter(|lease| lease.phase == phase && !lease.unreadable).count();
            (count > 0).then(|| format!("{count} {}", phase.map_or("new", Into::into)))
        });
        let unreadable = self.leases.iter().filter(|lease| lease.unreadable).count();
        let by_phase = by_phase.chain((unreadable > 0).then(|| format!("{unreadable} unreadable")));
        let (by_phase, stored) = (by_phase.collect::<Vec<_>>().join(", "), counted(self.stored, "lease"));
        match self.leases.len() {
            _ if self.stored == 0 => "There are no leases.".into(),
            0 => format!("No match among {stored}."),
            shown if shown < self.stored => format!("{shown} of {stored}: {by_phase}."),
            _ => format!("{stored}: {by_phase}."),
        }
    }
}

fn some_of(hosts: &[&str]) -> String {
    let more = if hosts.len() > HOSTS_NAMED { ", …" } else { "" };
    format!("{}{more}", sanitize(&hosts[..hosts.len().min(HOSTS_NAMED)].join(", ")))
}
