//! What stands in for the actors: it feeds the real `Ledger` and `decide`, and carries out a decision step by step.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{
    World,
    servers::Call,
    state::{HOSTS, Shared, State, Step, Store, digest, fingerprint, host_index, remember},
};
use crate::{
    fault::{Delivery, Reason},
    host::PowerState,
    job::JobReport,
    lease::{HostRecord, Kind, Lease, Version},
    plan::{
        self, Action, Decision, Ledger, Observation, Observations, Situation, Tenure, Turn, Write,
        tests::fixtures::{START, TEMPLATE, backoff, fault, reading},
    },
};

/// The store as far as the daemon has seen it.
#[derive(Clone, Default)]
pub struct View {
    pub known: Store,
    ledger: Ledger,
    tenures: [Tenure; 2],
    /// Of each lease and its tenure.
    digests: [u64; 2],
    lease_version: Version,
    world: u64,
}

/// The ledger counts by what it answers.
impl Hash for View {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.known, self.digests, self.world).hash(hasher);
    }
}

impl View {
    pub fn listed(store: &Store, world: &World) -> Shared<Self> {
        let settings = digest(&(world.policy.allocate, world.hosts.len()));
        remember((store, settings), || {
            let kind = store.leases.iter().flatten().next().map_or(Kind::default(), |lease| lease.kind);
            let ledger = Ledger::new(world.policy.clone(), world.hosts.clone(), kind, &[]);
            let mut view = Self { ledger, world: settings, ..Self::default() };
            for index in 0..2 {
                view.take_lease(index, store.leases[index].clone());
                view.take_record(index, store);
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
            self.ledger.put_lease(Arc::new(lease));
        } else if let Some(gone) = &self.known.leases[index] {
            self.ledger.remove_lease(&gone.key, &gone.meta.uid);
        }
        self.known.leases[index] = lease;
    }

    fn take_record(&mut self, host: usize, store: &Store) {
        match &store.records[host] {
            Some(record) => self.ledger.put_record(HostRecord::clone(record)),
            None => self.ledger.remove_record(HOSTS[host], store.record_versions[host]),
        }
        self.known.records[host].clone_from(&store.records[host]);
        self.known.record_versions[host] = store.record_versions[host];
    }

    /// As in the supervisor, a lease learns of a new tenure only if the ledger says that it may have one.
    fn review(&mut self) {
        let changed = self.ledger.take_changed();
        for (index, lease) in self.known.leases.iter().enumerate() {
            match lease {
                Some(lease) if changed.contains(&lease.key) => {
                    let tenure = self.ledger.tenure(lease);
                    self.digests[index] = digest(&(
                        lease,
                        &tenure.host_id,
                        &tenure.claim,
                        &tenure.stray,
                        tenure.allocating,
                        tenure.blanked,
                    ));
                    self.tenures[index] = tenure;
                }
                Some(_) => {}
                None => self.digests[index] = 0,
            }
        }
    }
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Actor {
    pub seen: Shared<Observations>,
    sends: u64,
    decision: Option<Shared<Decision>>,
    /// What `decision` was made from.
    situation: u64,
    pub commit: Option<Commit>,
}

/// A decision that is being carried out.
#[derive(Clone, PartialEq, Hash)]
pub struct Commit {
    decision: Shared<Decision>,
    /// The version of the lease that the next write is conditional on.
    lease: Shared<Lease>,
    written: usize,
    pub host: Option<usize>,
    /// Set by a write that gives the right to send the action.
    pub warrant: Option<super::rules::Warrant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answered,
    RequestLost,
    ReplyLost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DaemonStep {
    WatchLease(usize),
    WatchRecord(usize),
    Write(usize, Outcome),
    Send(usize),
    PermitExpires(usize),
    Sweep(usize),
    Read(usize),
    ReadFails(usize),
    CheckTemplate(usize),
    Poll(usize),
    Search(usize),
    AapFails(usize),
    Crash,
}

impl DaemonStep {
    pub fn is_fault(self) -> bool {
        match self {
            Self::Write(_, outcome) => outcome != Outcome::Answered,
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
        }
        for (lease, actor) in self.actors.iter().enumerate() {
            let under_way = actor.commit.as_ref().map(|commit| (&commit.decision, commit.written));
            let Some((decision, written)) = under_way.or(actor.decision.as_ref().map(|decision| (decision, 0))) else {
                continue;
            };
            let outcomes = [Outcome::Answered, Outcome::RequestLost, Outcome::ReplyLost];
            offer(written < decision.writes.len(), &outcomes.map(|outcome| Write(lease, outcome)));
            offer(written == decision.writes.len() && decision.action.is_some(), &[Send(lease), PermitExpires(lease)]);
            if actor.commit.is_none() {
                let (wants, recovers) = (&decision.wants, actor.seen.jobs_trouble.is_some());
                let follows_jobs = wants.poll.is_some() || !wants.searches.is_empty();
                let seen_job = actor.seen.job.as_ref().filter(|seen| !seen.outdated).map(|seen| &seen.report);
                let job_is_news = wants.poll.is_some_and(|id| recovers || seen_job != Some(&self.job_report(id)));
                let search_is_news = wants.searches.iter().any(|search| {
                    let result = actor.seen.search(&search.token).filter(|result| result.begun == START);
                    recovers || result.is_none_or(|result| result.jobs != self.jobs_with(&search.token))
                });
                offer(wants.read_bmc.is_some(), &[Read(lease), ReadFails(lease)]);
                offer(wants.check_template.is_some(), &[CheckTemplate(lease)]);
                offer(job_is_news, &[Poll(lease)]);
                offer(search_is_news, &[Search(lease)]);
                offer(wants.check_template.is_some() || follows_jobs, &[AapFails(lease)]);
            }
        }
        for record in self.view.ledger.leftovers() {
            offer(true, &[Sweep(host_index(&record.host).unwrap())]);
        }
        offer(true, &[Crash]);
    }

    pub fn take_daemon_step(&mut self, step: DaemonStep, world: &World) {
        match step {
            DaemonStep::WatchLease(lease) => self.see_lease(lease),
            DaemonStep::WatchRecord(host) => self.see_record(host),
            DaemonStep::Write(lease, outcome) => self.write(lease, outcome),
            DaemonStep::Send(lease) | DaemonStep::PermitExpires(lease) => {
                let commit = self.take_commit(lease);
                let action = commit.decision.action.clone().unwrap();
                self.note(lease, Observation::Sending(action.clone()));
                let call = Call::new(lease, &commit, action);
                if step.is_fault() {
                    return self.note(lease, call.failure(|| Delivery::Unsent, || Delivery::Unsent));
                }
                self.judge_send(&call);
                self.wire.push(call);
            }
            DaemonStep::Sweep(host) => {
                let record = self.view.known.records[host].as_deref().cloned().unwrap();
                if self.is_gone(&record.holder) {
                    self.write_record(None, &record, true);
                    self.see_record(host);
                }
            }
            DaemonStep::Crash => {
                (0..2).for_each(|lease| self.dismiss(lease));
                self.view = View::listed(&self.store, world);
            }
            DaemonStep::Read(lease)
            | DaemonStep::ReadFails(lease)
            | DaemonStep::CheckTemplate(lease)
            | DaemonStep::Poll(lease)
            | DaemonStep::Search(lease)
            | DaemonStep::AapFails(lease) => self.probe(lease, step),
        }
    }

    fn probe(&mut self, lease: usize, step: DaemonStep) {
        let decision = self.actors[lease].decision.clone().unwrap();
        let (wants, silence) = (&decision.wants, || fault(Reason::AapUnreachable));
        let observation = match (step, wants.read_bmc, &wants.check_template, wants.poll) {
            (DaemonStep::Read(_), Some(epoch), ..) => {
                let host = &self.view.tenures[lease].host_id;
                let on = self.machines[host_index(host).unwrap()].on;
                Observation::Read(epoch, Ok(reading(host, if on { PowerState::On } else { PowerState::Off })))
            }
            (DaemonStep::ReadFails(_), Some(epoch), ..) => Observation::Read(epoch, Err(fault(Reason::BmcUnreachable))),
            (DaemonStep::CheckTemplate(_), _, Some((epoch, _)), _) => Observation::Template(*epoch, Ok(TEMPLATE)),
            (DaemonStep::AapFails(_), _, Some((epoch, _)), _) => Observation::Template(*epoch, Err(silence())),
            (DaemonStep::AapFails(_), ..) => Observation::JobsUnavailable(silence()),
            (DaemonStep::Poll(_), .., Some(id)) => Observation::Job { report: self.job_report(id), last_listed: None },
            _ => {
                for token in wants.searches.iter().map(|search| search.token.clone()) {
                    let jobs: Vec<JobReport> = self.jobs_with(&token);
                    self.note(lease, Observation::Searched { token, begun: START, jobs });
                }
                return;
            }
        };
        self.note(lease, observation);
    }

    pub fn note(&mut self, lease: usize, observation: Observation) {
        let note = |seen: &mut Observations| {
            if matches!(observation, Observation::Read(..)) {
                seen.note(Observation::ReadBegun, START, &Default::default(), backoff);
            }
            seen.note(observation.clone(), START, &Default::default(), backoff);
        };
        self.actors[lease].seen.change_for(&observation, note);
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
        let situation = fingerprint(&(view.digests[index], view.world, &actor.seen, actor.sends));
        if situation == actor.situation {
            return false;
        }
        let decision = remember(situation, || {
            let (lease, tenure, policy) = (view.known.leases[index].as_ref()?, &view.tenures[index], &*world.policy);
            world.reasons.lock().unwrap().extend(lease.status.headline().reason);
            let (seen, nonce) = (&*actor.seen, actor.sends + 1);
            let decision = plan::decide(Situation { lease, tenure, seen, policy, now: START, nonce });
            (plan::is_managed(lease, tenure, policy) || !decision.writes.is_empty()).then(|| Shared::new(decision))
        });
        let turn = decision.as_ref().and_then(|decision| Some((decision.wants.turn?, Turn::Granted)));
        if turn != actor.seen.turn {
            self.note(index, Observation::Turn(turn));
            return true;
        }
        if decision.is_none() && *actor.seen != Observations::default() {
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

    fn see_record(&mut self, host: usize) {
        self.view.change_for(("record", host, &self.store.records[host], self.store.record_versions[host]), |view| {
            view.take_record(host, &self.store);
            view.review();
        });
    }

    /// The commit that is under way, or else a new one.
    fn take_commit(&mut self, lease: usize) -> Commit {
        let (actor, view) = (&mut self.actors[lease], &self.view);
        actor.commit.take().unwrap_or_else(|| {
            let (decision, host) = (actor.decision.take().unwrap(), host_index(&view.tenures[lease].host_id));
            actor.situation = 0;
            actor.sends += u64::from(decision.action.is_some());
            Commit { decision, lease: view.known.leases[lease].clone().unwrap(), written: 0, host, warrant: None }
        })
    }

    fn write(&mut self, lease: usize, outcome: Outcome) {
        let mut commit = self.take_commit(lease);
        let decision = commit.decision.clone();
        let write = &decision.writes[commit.written];
        let stored = outcome != Outcome::RequestLost && self.apply(lease, write, &mut commit);
        if outcome == Outcome::Answered {
            match write {
                Write::Status(_) | Write::Edit(_) => self.see_lease(lease),
                Write::PutRecord(record) | Write::TakeRecord { record, .. } | Write::DeleteRecord(record) => {
                    self.see_record(host_index(&record.host).unwrap());
                }
            }
        }
        commit.written += 1;
        if !stored || outcome != Outcome::Answered {
            decision.action.iter().for_each(|action| self.note(lease, Observation::Withheld(action.clone())));
        } else if commit.written < decision.writes.len() || decision.action.is_some() {
            self.actors[lease].commit = Some(commit);
        } else if decision.recheck {
            self.note(lease, Observation::Recheck);
        }
    }

    /// Makes the write, unless it conflicts.
    fn apply(&mut self, index: usize, write: &Write, commit: &mut Commit) -> bool {
        let current = self.store.leases[index].as_ref() == Some(&commit.lease);
        if current && commit.written == 0 {
            self.judge_commit(index, &commit.decision);
        }
        let cause = (commit.decision.clone(), commit.written);
        match write {
            Write::PutRecord(record) => return self.write_record(Some(index), record, false),
            Write::TakeRecord { record, from } => {
                return self.is_gone(from) && self.write_record(Some(index), record, false);
            }
            Write::DeleteRecord(record) => return self.write_record(Some(index), record, true),
            _ if !current => return false,
            Write::Status(status) => {
                commit.warrant = self.judge_status(index, status, commit.decision.action.as_ref());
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

    fn is_gone(&self, holder: &crate::lease::Holder) -> bool {
        !self.store.leases.iter().any(|lease| holder.is_alive_as(lease.as_deref()))
    }

    fn write_record(&mut self, writer: Option<usize>, record: &HostRecord, delete: bool) -> bool {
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
