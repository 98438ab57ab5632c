//! What stands in for the actors: it feeds the real `FleetIndex` and `Driver`, and makes a commit one write at a time.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{
    World,
    servers::Call,
    state::{HOSTS, Marks, Shared, State, Step, Store, digest, fingerprint, host_index, remember},
};
use crate::{
    fault::{Delivery, Reason},
    host::{Cordon, Health, HostStatus, PowerState, Withdrawal},
    job::JobReport,
    lease::{Edit, HostRecord, Kind, Lease, Version},
    plan::{
        self, Action, Admission, AfterCommit, Backoff, CommitError, Driver, FleetIndex, HostBinding, Observation,
        Write, WriteError,
        tests::fixtures::{START, TEMPLATE, backoff, delete, fault, reading},
    },
};

/// The store as far as the daemon has seen it.
#[derive(Clone, Default)]
pub struct View {
    pub known: Store,
    fleet: FleetIndex,
    bindings: [HostBinding; 2],
    /// Of each lease and its binding.
    digests: [u64; 2],
    lease_version: Version,
    world: u64,
}

/// The index counts by what it answers.
impl Hash for View {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.known, self.digests, self.world).hash(hasher);
    }
}

impl View {
    pub fn listed(store: &Store, world: &World) -> Shared<Self> {
        let settings = world.settings;
        remember((store, settings), || {
            let kind = store.leases.iter().flatten().next().map_or(Kind::default(), |lease| lease.kind);
            let fleet = FleetIndex::new(world.policy.clone(), world.hosts.clone(), kind, &[]);
            let mut view = Self { fleet, world: settings, ..Self::default() };
            for index in 0..2 {
                view.take_lease(index, store.leases[index].clone());
                view.take_record(index, store);
                view.take_marks(index, store.marks[index]);
            }
            view.review();
            Shared::new(view)
        })
    }

    fn take_lease(&mut self, index: usize, lease: Option<Shared<Lease>>) {
        if let Some(lease) = &lease {
            self.lease_version += 1;
            let mut lease = Lease::clone(lease);
            lease.meta.version = self.lease_version;
            self.fleet.put_lease(Arc::new(lease));
        } else if let Some(gone) = &self.known.leases[index] {
            self.fleet.remove_lease(&gone.key, &gone.meta.uid);
        }
        self.known.leases[index] = lease;
    }

    fn take_record(&mut self, host: usize, store: &Store) {
        match &store.records[host] {
            Some(record) => self.fleet.put_record(HostRecord::clone(record)),
            None => self.fleet.remove_record(HOSTS[host], store.record_versions[host]),
        }
        self.known.records[host].clone_from(&store.records[host]);
        self.known.record_versions[host] = store.record_versions[host];
    }

    fn take_marks(&mut self, index: usize, marks: Marks) {
        let (host, version) = (HOSTS[index].to_owned(), Some(marks.version));
        self.known.marks[index] = marks;
        if marks.version == 0 {
            return;
        }
        match marks.withdrawal.map(|how| how == Withdrawal::Maintenance) {
            Some(maintenance) => {
                self.fleet.put_cordon(Cordon { host: host.clone(), maintenance, version, ..Cordon::default() })
            }
            None => self.fleet.remove_cordon(&host, marks.version),
        }
        self.fleet.put_status(HostStatus {
            host,
            health: marks.faulty.then_some(Health::Critical),
            version,
            ..HostStatus::default()
        });
    }

    /// As in the supervisor, a lease learns of a new binding only if the index says that it may have one.
    fn review(&mut self) {
        let changed = self.fleet.take_changed();
        for (index, lease) in self.known.leases.iter().enumerate() {
            match lease {
                Some(lease) if changed.contains(&lease.key) => {
                    let binding = self.fleet.binding(lease);
                    self.digests[index] =
                        digest(&(lease, format!("{:?}", HostBinding { entry: None, ..binding.clone() })));
                    self.bindings[index] = binding;
                }
                Some(_) => {}
                None => self.digests[index] = 0,
            }
        }
    }
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Actor {
    pub driver: Shared<Driver>,
    sends: u64,
    decision: Option<Shared<plan::Step>>,
    /// What `decision` was made from.
    situation: u64,
    pub commit: Option<Commit>,
}

/// A step that is being carried out.
#[derive(Clone, PartialEq, Hash)]
pub struct Commit {
    decision: Shared<plan::Step>,
    /// The version of the lease that the next write is conditional on.
    lease: Shared<Lease>,
    written: usize,
    /// What the driver has let out, once every write is stored.
    action: Option<Action>,
    pub host: Option<usize>,
    /// Set by a write that gives the right to send the action.
    pub warrant: Option<super::rules::Warrant>,
    /// The maintenance that the host was in when the action was recorded.
    maintenance: Option<Marks>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answered,
    RequestLost,
    ReplyLost,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DaemonStep {
    WatchLease(usize),
    WatchRecord(usize),
    WatchMarks(usize),
    Write(usize, Outcome),
    Send(usize),
    PermitExpires(usize),
    Sweep(usize),
    Read(usize),
    ReadFails(usize),
    CheckTemplate(usize),
    Poll(usize),
    Search(usize),
    FindJobsLeft(usize),
    AapFails(usize),
    Crash,
    /// After the call that comes first in a write or a sweep, for the sake of the usage.
    CrashInWrite(usize),
    CrashInSweep(usize),
}

impl DaemonStep {
    pub fn is_fault(self) -> bool {
        match self {
            Self::Write(_, outcome) => outcome != Outcome::Answered,
            Self::CrashInWrite(_) | Self::CrashInSweep(_) => true,
            _ => matches!(self, Self::PermitExpires(_) | Self::ReadFails(_) | Self::AapFails(_) | Self::Crash),
        }
    }
}

impl State {
    pub fn daemon_steps(&self, steps: &mut Vec<Step>) {
        use DaemonStep::*;
        let mut offer = |enabled: bool, more: &[DaemonStep]| {
            if enabled {
                steps.extend(more.iter().map(|step| Step::Daemon(*step)));
            }
        };
        for index in 0..2 {
            offer(self.view.known.leases[index] != self.store.leases[index], &[WatchLease(index)]);
            offer(self.view.known.records[index] != self.store.records[index], &[WatchRecord(index)]);
            offer(self.view.known.marks[index] != self.store.marks[index], &[WatchMarks(index)]);
        }
        for (lease, actor) in self.actors.iter().enumerate() {
            let write = self.next_write(lease).map(|(write, _)| write);
            offer(write.is_some_and(|write| self.needs_preparing(write)), &[CrashInWrite(lease)]);
            let outcomes = [Outcome::Answered, Outcome::RequestLost, Outcome::ReplyLost];
            offer(write.is_some(), &outcomes.map(|outcome| Write(lease, outcome)));
            offer(
                write.is_some_and(|write| !matches!(write, plan::Write::Status(_))),
                &[Write(lease, Outcome::Refused)],
            );
            offer(
                actor.commit.as_ref().is_some_and(|commit| commit.action.is_some()),
                &[Send(lease), PermitExpires(lease)],
            );
            if let (None, Some(decision)) = (&actor.commit, &actor.decision) {
                let (probes, recovers) = (&decision.probes, actor.driver.seen.aap_failures.is_some());
                let follows_jobs = probes.poll.is_some() || !probes.searches.is_empty();
                let seen_job = actor.driver.seen.job.as_ref().filter(|seen| !seen.outdated).map(|seen| &seen.report);
                let job_is_news = probes.poll.is_some_and(|id| recovers || seen_job != Some(&self.job_report(id)));
                let search_is_news = probes.searches.iter().any(|search| {
                    let result = actor.driver.seen.search(&search.token).filter(|result| result.begun == START);
                    recovers || result.is_none_or(|result| result.jobs != self.jobs_with(&search.token))
                });
                offer(probes.read_bmc.is_some(), &[Read(lease), ReadFails(lease)]);
                offer(probes.check_template.is_some(), &[CheckTemplate(lease)]);
                offer(job_is_news, &[Poll(lease)]);
                offer(search_is_news, &[Search(lease)]);
                let launching = self.actors[1 - lease].commit.is_some() || !self.wire.is_empty();
                offer(probes.jobs_left_by.is_some() && !launching, &[FindJobsLeft(lease)]);
                offer(probes.check_template.is_some() || follows_jobs, &[AapFails(lease)]);
            }
        }
        for record in self.view.fleet.orphaned_records() {
            let host = host_index(&record.host).unwrap();
            offer(true, &[Sweep(host)]);
            offer(self.usage.is_some(), &[CrashInSweep(host)]);
        }
        offer(true, &[Crash]);
    }

    /// The write that the lease's actor would make next, and the commit that it is from.
    pub fn next_write(&self, lease: usize) -> Option<(&Write, &plan::Commit)> {
        let actor = &self.actors[lease];
        let under_way = actor.commit.as_ref().map(|commit| (&commit.decision, commit.written));
        let (decision, written) = under_way.or(actor.decision.as_ref().map(|decision| (decision, 0)))?;
        let commit = decision.commit.as_ref()?;
        Some((commit.writes.get(written)?, commit))
    }

    pub fn take_daemon_step(&mut self, step: DaemonStep, world: &World) {
        match step {
            DaemonStep::WatchLease(lease) => self.see_lease(lease),
            DaemonStep::WatchRecord(host) => self.see_record(host),
            DaemonStep::WatchMarks(host) => self.see_marks(host),
            DaemonStep::Write(lease, outcome) => self.write(lease, outcome),
            DaemonStep::Send(lease) | DaemonStep::PermitExpires(lease) => {
                let commit = self.take_commit(lease);
                let action = commit.action.clone().unwrap();
                let call = Call::new(lease, &commit, action);
                if step.is_fault() {
                    return self.note(lease, call.failure(|| Delivery::Unsent, || Delivery::Unsent));
                }
                self.judge_send(&call, commit.maintenance);
                self.wire.push(call);
            }
            DaemonStep::Sweep(host) => {
                if let Some(record) = self.begin_sweep(host) {
                    let is_clean = record.dirty.is_none();
                    self.write_record(None, &HostRecord { tenancy: None, ..record }, is_clean);
                    self.see_record(host);
                }
            }
            DaemonStep::Crash => self.crash(world),
            DaemonStep::CrashInSweep(host) => {
                self.begin_sweep(host);
                self.crash(world);
            }
            DaemonStep::CrashInWrite(lease) => {
                let write = self.next_write(lease).unwrap().0.clone();
                let commit = self.take_commit(lease);
                self.prepare(lease, &commit.lease, &write);
                self.crash(world);
            }
            DaemonStep::Read(lease)
            | DaemonStep::ReadFails(lease)
            | DaemonStep::CheckTemplate(lease)
            | DaemonStep::Poll(lease)
            | DaemonStep::Search(lease)
            | DaemonStep::FindJobsLeft(lease)
            | DaemonStep::AapFails(lease) => self.probe(lease, step),
        }
    }

    fn begin_sweep(&mut self, host: usize) -> Option<HostRecord> {
        let record = self.view.known.records[host].as_deref().cloned().filter(|record| self.is_gone(&record.holder))?;
        self.settle(&record);
        Some(record)
    }

    fn crash(&mut self, world: &World) {
        (0..2).for_each(|lease| self.dismiss(lease));
        self.view = View::listed(&self.store, world);
        self.pass_a_second();
    }

    fn probe(&mut self, lease: usize, step: DaemonStep) {
        let decision = self.actors[lease].decision.clone().unwrap();
        let (probes, silence) = (&decision.probes, || fault(Reason::AapUnreachable));
        let observation = match (step, probes.read_bmc, &probes.check_template, probes.poll) {
            (DaemonStep::Read(_), Some(key), ..) => {
                let host = &self.view.bindings[lease].host_id;
                let on = self.machines[host_index(host).unwrap()].on;
                Observation::Read(key, Ok(reading(host, if on { PowerState::On } else { PowerState::Off })))
            }
            (DaemonStep::ReadFails(_), Some(key), ..) => Observation::Read(key, Err(fault(Reason::BmcUnreachable))),
            (DaemonStep::CheckTemplate(_), _, Some((key, _)), _) => Observation::Template(*key, Ok(TEMPLATE)),
            (DaemonStep::AapFails(_), _, Some((key, _)), _) => Observation::Template(*key, Err(silence())),
            (DaemonStep::AapFails(_), ..) => Observation::JobsUnavailable(silence()),
            (DaemonStep::FindJobsLeft(_), ..) => {
                let (key, uid) = probes.jobs_left_by.clone().unwrap();
                let left = (1..)
                    .zip(self.jobs.iter())
                    .filter(|(_, job)| job.token.starts_with(&uid) && job.progress.is_active());
                Observation::JobsLeft(key, Ok(left.map(|(id, _)| id).collect()))
            }
            (DaemonStep::Poll(_), .., Some(id)) => Observation::Job { report: self.job_report(id), last_listed: None },
            _ => {
                for token in probes.searches.iter().map(|search| search.token.clone()) {
                    let jobs: Vec<JobReport> = self.jobs_with(&token);
                    self.note(lease, Observation::Searched { token, begun: START, jobs });
                }
                return;
            }
        };
        self.note(lease, observation);
    }

    pub fn note(&mut self, lease: usize, observation: Observation) {
        let note = |driver: &mut Driver| {
            if matches!(observation, Observation::Read(..)) {
                driver.observe(Observation::ReadBegun, &at_start(&Default::default()));
            }
            driver.observe(observation.clone(), &at_start(&Default::default()));
        };
        self.actors[lease].driver.change_for(&observation, note);
    }

    /// Has each idle actor decide again, if what it knows has changed.
    pub fn think(&mut self, world: &World) {
        for lease in 0..2 {
            while self.actors[lease].commit.is_none() && self.decide(lease, world) {}
        }
    }

    /// Returns whether that changed what the actor knows.
    fn decide(&mut self, index: usize, world: &World) -> bool {
        let (actor, view) = (&self.actors[index], &self.view);
        let situation = fingerprint(&(view.digests[index], view.world, &actor.driver, actor.sends));
        if situation == actor.situation {
            return false;
        }
        let decision = remember(situation, || {
            let (lease, binding, policy) = (view.known.leases[index].as_ref()?, &view.bindings[index], &*world.policy);
            world.reasons.lock().unwrap().extend(lease.status.headline().reason);
            let step = actor.driver.step(lease, binding, policy, START, actor.sends + 1);
            (plan::ownership(lease, binding, policy).is_ours() || step.commit.is_some()).then(|| Shared::new(step))
        });
        let admission = decision.as_ref().and_then(|decision| Some((decision.probes.admission?, Admission::Granted)));
        if admission != actor.driver.seen.admission {
            self.note(index, Observation::Admission(admission));
            return true;
        }
        if decision.is_none() && *actor.driver != Driver::default() {
            self.dismiss(index);
            return true;
        }
        (self.actors[index].decision, self.actors[index].situation) = (decision, situation);
        false
    }

    fn dismiss(&mut self, lease: usize) {
        self.actors[lease] = Actor { sends: self.actors[lease].sends, ..Actor::default() };
        self.wire.iter_mut().filter(|call| call.lease == lease).for_each(|call| call.awaited = false);
    }

    fn see_lease(&mut self, index: usize) {
        self.show_lease(index, self.store.leases[index].clone());
    }

    pub fn show_lease(&mut self, index: usize, lease: Option<Shared<Lease>>) {
        self.view.change_for(("lease", index, &lease), |view| {
            view.take_lease(index, lease.clone());
            view.review();
        });
    }

    pub fn see_record(&mut self, host: usize) {
        self.view.change_for(("record", host, &self.store.records[host], self.store.record_versions[host]), |view| {
            view.take_record(host, &self.store);
            view.review();
        });
    }

    fn see_marks(&mut self, host: usize) {
        let marks = self.store.marks[host];
        self.view.change_for(("marks", host, marks), |view| {
            view.take_marks(host, marks);
            view.review();
        });
    }

    /// The commit that is under way, or else a new one.
    fn take_commit(&mut self, lease: usize) -> Commit {
        let (actor, view) = (&mut self.actors[lease], &self.view);
        actor.commit.take().unwrap_or_else(|| {
            let (decision, host) = (actor.decision.take().unwrap(), host_index(&view.bindings[lease].host_id));
            actor.situation = 0;
            actor.sends += u64::from(decision.commit.as_ref().unwrap().has_action());
            Commit {
                decision,
                lease: view.known.leases[lease].clone().unwrap(),
                written: 0,
                action: None,
                host,
                warrant: None,
                maintenance: None,
            }
        })
    }

    fn write(&mut self, lease: usize, outcome: Outcome) {
        let mut commit = self.take_commit(lease);
        let decision = commit.decision.clone();
        let sealed = decision.commit.as_ref().unwrap();
        let write = &sealed.writes[commit.written];
        self.prepare(lease, &commit.lease, write);
        let stored =
            matches!(outcome, Outcome::Answered | Outcome::ReplyLost) && self.apply(lease, sealed, &mut commit);
        if self.quota.is_some() && stored && outcome == Outcome::ReplyLost && matches!(write, Write::PutRecord(_)) {
            self.asked.change(|asked| asked[lease].claimed_unseen = true);
        }
        if outcome == Outcome::Answered {
            match write {
                Write::PutRecord(record) | Write::TakeRecord { record, .. } | Write::DeleteRecord(record) => {
                    self.see_record(host_index(&record.host).unwrap());
                }
                _ => self.see_lease(lease),
            }
        }
        commit.written += 1;
        // The cordon is read afresh after the last write.
        let acts =
            stored && outcome == Outcome::Answered && sealed.touches_host() && commit.written == sealed.writes.len();
        let forbidden = commit.host.filter(|host| acts && self.in_maintenance(*host));
        forbidden.inspect(|host| self.see_marks(*host));
        let error = match outcome {
            Outcome::Answered => (!stored || forbidden.is_some()).then_some(WriteError::Conflict),
            Outcome::Refused => Some(WriteError::Refused(String::new())),
            Outcome::RequestLost | Outcome::ReplyLost => Some(WriteError::Unanswered(String::new())),
        };
        let unfinished = error.is_none() && commit.written < sealed.writes.len();
        if !unfinished {
            let of_status = matches!(write, Write::Status(_)) && forbidden.is_none();
            let result = error.map_or(Ok(()), |error| Err(CommitError { error, of_status }));
            (self.actors[lease].driver, commit.action) =
                remember((&self.actors[lease].driver, &decision, &result), || {
                    let mut driver = Driver::clone(&self.actors[lease].driver);
                    let after = driver.committed(sealed.clone(), result.clone(), &at_start(&Default::default()));
                    // A pause only takes interleavings away, so the count that sets it is left out of the state.
                    driver.failures = 0;
                    (Shared::new(driver), if let AfterCommit::Stored { action, .. } = after { action } else { None })
                });
        }
        self.actors[lease].commit = (unfinished || commit.action.is_some()).then_some(commit);
    }

    /// Makes the write, unless it conflicts.
    fn apply(&mut self, index: usize, sealed: &plan::Commit, commit: &mut Commit) -> bool {
        let current = self.store.leases[index].as_ref() == Some(&commit.lease);
        if current && commit.written == 0 {
            self.judge_commit(index, &sealed.writes);
        }
        let cause = (commit.decision.clone(), commit.written);
        let releases = matches!(sealed.writes.last(), Some(Write::Edit(Edit::Release { .. })));
        match &sealed.writes[commit.written] {
            Write::PutRecord(record) => {
                return self.write_record(Some(index), &self.stamped(record, &commit.lease, false, releases), false);
            }
            Write::TakeRecord { record, from } => {
                let record = self.stamped(record, &commit.lease, true, releases);
                return self.is_gone(from) && self.write_record(Some(index), &record, false);
            }
            Write::DeleteRecord(record) => return self.write_record(Some(index), record, true),
            _ if !current => return false,
            Write::Nics(_) | Write::PutHostStatus(_) => unreachable!("no host has hardware, and there is no monitor"),
            Write::DeleteLease => {
                self.judge_deletion(index);
                commit.lease.change_for(cause, delete);
            }
            Write::Status(status) => {
                let host = commit.host.filter(|host| sealed.has_action() && self.in_maintenance(*host));
                commit.maintenance = host.map(|host| self.store.marks[host]);
                commit.warrant = self.judge_status(index, status, sealed.action.as_ref());
                commit.lease.change_for(cause, |lease| lease.status = status.clone());
            }
            Write::Edit(edit) => {
                self.judge_edit(index, edit);
                commit.lease.change_for(cause, |lease| {
                    let status = std::mem::take(&mut lease.status);
                    *lease = Lease { status, ..lease.edited(edit) };
                });
            }
        }
        self.put_lease(index, commit.lease.clone());
        true
    }

    pub fn put_lease(&mut self, index: usize, lease: Shared<Lease>) {
        let removed = lease.is_deleted() && lease.meta.finalizers.is_empty();
        self.store.change(|store| store.leases[index] = (!removed).then_some(lease));
    }

    pub fn is_gone(&self, holder: &crate::lease::Holder) -> bool {
        !self.store.leases.iter().any(|lease| holder.is_alive_as(lease.as_deref()))
    }

    pub fn write_record(&mut self, writer: Option<usize>, record: &HostRecord, delete: bool) -> bool {
        let host = host_index(&record.host).unwrap();
        let stored = self.store.records[host].as_ref().and_then(|stored| stored.version);
        if stored != record.version {
            return delete && stored.is_none();
        }
        self.judge_record(writer, host, (!delete).then_some(record));
        self.store.change(|store| {
            store.record_versions[host] += 1;
            let version = Some(store.record_versions[host]);
            store.records[host] = (!delete).then(|| Shared::new(HostRecord { version, ..record.clone() }));
        });
        true
    }
}

impl Call {
    fn new(lease: usize, commit: &Commit, action: Action) -> Self {
        let version = digest(&commit.lease.spec.config_version);
        let (host, warrant) = (commit.host.unwrap(), commit.warrant);
        Self { lease, host, version, warrant, action: Shared::new(action), awaited: true }
    }
}

fn at_start(retry: &crate::config::RetryPolicy) -> Backoff<'_> {
    Backoff { now: START, retry, delay: backoff }
}
