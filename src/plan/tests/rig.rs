//! Drives the real driver for one lease, against a store, a BMC and an AAP that a case sets by hand.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{
    activity::ActivityKind,
    config::{HostList, Policy},
    fault::{Delivery, Fault, Reason},
    host::{Cordon, HostStatus, PowerState, Reading, Withdrawal},
    job::{FoundJob, JobProgress, JobReport, Launched, Template},
    lease::{
        ConditionType as Type, EXPIRES_ANNOTATION, HostRecord, Lease, Operation, PAUSED_ANNOTATION, Phase,
        REQUEST_ANNOTATION, Status, Truth,
    },
    plan::{
        Action, Admission, AdmissionRequest, AfterCommit, Backoff, CommitError, Driver, Fact, FleetIndex, Observation,
        Probes, Write, WriteError, observations::Check,
    },
};

/// How a server takes a launch, a cancel or a reset.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerBehaviour {
    Obeys,
    /// Accepts, and does nothing; for a launch, drops the variables.
    Ignores,
    Refuses(Reason),
    LosesRequest,
    LosesReply,
}

pub struct Rig {
    pub policy: Policy,
    pub hosts: HostList,
    pub lease: Lease,
    pub others: Vec<Lease>,
    pub records: BTreeMap<String, HostRecord>,
    pub cordons: Vec<Cordon>,
    pub statuses: Vec<HostStatus>,
    pub store_refuses: fn(&Write) -> bool,
    /// The request gets no answer, and has no effect.
    pub store_loses: fn(&Write) -> bool,
    pub power: PowerState,
    /// Makes the BMC's answer from the true reading. `None` is no answer yet.
    pub bmc: fn(Reading) -> Option<Result<Reading, Fault>>,
    pub template: Option<Result<Template, Fault>>,
    pub jobs: Vec<FoundJob>,
    pub jobs_fault: Option<Fault>,
    pub on_launch: ServerBehaviour,
    pub on_cancel: ServerBehaviour,
    pub on_reset: ServerBehaviour,
    pub admission: Admission,
    pub now: Timestamp,
    pub driver: Driver,

    pub writes: Vec<Write>,
    pub sent: Vec<Action>,
    pub needs: Vec<AdmissionRequest>,
    pub notices: Vec<String>,
    /// As "action cause", with a job's result once it has one.
    pub history: Vec<String>,
    pub reads: usize,
    actions_checked: usize,
    last_listed: Option<Timestamp>,
    nonce: u64,
}

impl Rig {
    /// A lease that the daemon has not yet looked at, on a host that is off.
    pub fn new(spec: Value) -> Self {
        Self::of(lease("a", spec))
    }

    pub fn of(lease: Lease) -> Self {
        Self {
            policy: policy(),
            hosts: host_list([host("h1", &[("rack", "r1")]), host("h2", &[])]),
            lease,
            others: Vec::new(),
            records: BTreeMap::new(),
            cordons: Vec::new(),
            statuses: Vec::new(),
            store_refuses: |_| false,
            store_loses: |_| false,
            power: PowerState::Off,
            bmc: |reading| Some(Ok(reading)),
            template: Some(Ok(TEMPLATE)),
            jobs: Vec::new(),
            jobs_fault: None,
            on_launch: ServerBehaviour::Obeys,
            on_cancel: ServerBehaviour::Obeys,
            on_reset: ServerBehaviour::Obeys,
            admission: Admission::Granted,
            now: START,
            driver: Driver::default(),
            writes: Vec::new(),
            sent: Vec::new(),
            needs: Vec::new(),
            notices: Vec::new(),
            history: Vec::new(),
            reads: 0,
            actions_checked: 0,
            last_listed: None,
            nonce: 0,
        }
    }

    /// Wanted on, with its first provision job running.
    pub fn provisioning() -> Self {
        let mut rig = Self::new(json!({"poweredOn": true}));
        rig.expect("Progressing P Provisioning", &["provision"]);
        rig
    }

    /// Provisioned and on.
    pub fn ready() -> Self {
        let mut rig = Self::provisioning();
        rig.end_job(JobProgress::Succeeded).expect("Ready Ready", &["On"]);
        rig.writes.clear();
        rig
    }

    /// As OSAC's operator leaves a settled lease.
    pub fn inherited() -> Self {
        let mut rig = Self::new(json!({"poweredOn": true}));
        provision_elsewhere(&mut rig.lease);
        rig.power = PowerState::On;
        rig
    }

    pub fn edit(&mut self, patch: Value) -> &mut Self {
        edit_spec(&mut self.lease, &patch);
        self
    }

    pub fn delete(&mut self) -> &mut Self {
        delete(&mut self.lease);
        self
    }

    pub fn request(&mut self, text: &str) -> &mut Self {
        self.lease.meta.annotations.insert(REQUEST_ANNOTATION.into(), text.into());
        self
    }

    pub fn pause(&mut self, paused: bool) -> &mut Self {
        self.lease.meta.annotations.insert(PAUSED_ANNOTATION.into(), paused.to_string());
        self
    }

    pub fn annotate(&mut self, name: &str, value: Option<&str>) -> &mut Self {
        self.lease.meta.annotations.remove(name);
        self.lease.meta.annotations.extend(value.map(|value| (name.into(), value.into())));
        self
    }

    pub fn expire_in(&mut self, seconds: i64) -> &mut Self {
        let deadline = self.now + SignedDuration::from_secs(seconds);
        self.annotate(EXPIRES_ANNOTATION, Some(&deadline.to_string()))
    }

    pub fn withdraw(&mut self, how: Option<Withdrawal>) -> &mut Self {
        let cordon = |how| Cordon {
            host: "h1".into(),
            maintenance: how == Withdrawal::Maintenance,
            note: "secret".into(),
            version: Some(1),
            ..Cordon::default()
        };
        self.cordons = Vec::from_iter(how.map(cordon));
        self
    }

    pub fn crash(&mut self) -> &mut Self {
        (self.driver, self.last_listed) = (Driver::default(), None);
        self
    }

    pub fn latest_job(&mut self) -> &mut JobReport {
        &mut self.jobs.last_mut().expect("a job").job
    }

    pub fn end_job(&mut self, progress: JobProgress) -> &mut Self {
        self.latest_job().progress = progress;
        self
    }

    /// Makes a job for the latest launch, as if its request had only now reached AAP.
    pub fn land_launch(&mut self) -> JobReport {
        let mut launches = self.sent.iter().rev();
        let token = launches.find_map(|sent| if let Action::Launch { token, .. } = sent { Some(token) } else { None });
        let job = JobReport {
            started: Some(self.now),
            token: token.cloned(),
            ..report(self.jobs.len() as u64 + 1, JobProgress::Running)
        };
        self.jobs.push(FoundJob { token: token.expect("a launch").clone(), job: job.clone() });
        job
    }

    pub fn note(&mut self, observation: Observation) -> &mut Self {
        self.driver.observe(observation, &Backoff { now: self.now, retry: &self.policy.retry, delay: backoff });
        self
    }

    /// Lets time pass, deciding whenever the lease asks to be woken and whenever the job watcher would report.
    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            let wake = self.run().unwrap_or(end);
            self.now = wake.min(end).min(self.now + Duration::from_secs(30));
        }
        self.run();
        self
    }

    /// Decides until there is nothing more to do at this instant. Returns when to wake.
    pub fn run(&mut self) -> Option<Timestamp> {
        (0..100).find_map(|_| self.step()).expect("the lease never comes to rest")
    }

    /// Carries out one decision. If it was to do nothing, returns when to wake.
    pub fn step(&mut self) -> Option<Option<Timestamp>> {
        let (lease, policy) = (&self.lease, &self.policy);
        let mut fleet = FleetIndex::new(Arc::new(policy.clone()), Arc::new(self.hosts.clone()), lease.kind, &[]);
        self.others.iter().chain([lease]).for_each(|lease| fleet.put_lease(Arc::new(lease.clone())));
        self.records.values().for_each(|record| fleet.put_record(record.clone()));
        self.cordons.iter().for_each(|cordon| fleet.put_cordon(cordon.clone()));
        self.statuses.iter().for_each(|status| fleet.put_status(status.clone()));
        if let Some(Check { result: Ok(reading), .. }) = &self.driver.seen.bmc {
            fleet.sight(&lease.spec.host_id, &reading.identity);
        }
        fleet.take_changed();
        let binding = fleet.binding(lease);
        self.nonce += 1;
        let step = self.driver.step(lease, &binding, policy, self.now, self.nonce);
        assert!(step.wake.is_none_or(|wake| wake > self.now));
        if let Some((read, wake)) = step.routine_read.zip(step.wake) {
            let skipped = self.driver.step(lease, &binding, policy, wake, self.nonce);
            assert_eq!((skipped.commit, skipped.probes.read_bmc, skipped.wake), (None, Some(read.key), read.then));
        }
        let (before, idle, mut facts) = (self.driver.clone(), step.commit.is_none(), step.facts);
        if let Some(commit) = step.commit {
            assert!(commit.has_status() || !commit.has_action(), "an action without its write");
            let result = commit.writes.iter().try_for_each(|write| self.write(write.clone()));
            let backoff = Backoff { now: self.now, retry: &self.policy.retry, delay: backoff };
            if let AfterCommit::Stored { action, facts: stored } = self.driver.committed(commit, result, &backoff) {
                facts = stored;
                action.into_iter().for_each(|action| self.send(action));
            }
        }
        self.history.extend(facts.iter().filter_map(|fact| match fact {
            Fact::Acting(it) if matches!(it.kind, ActivityKind::Provision | ActivityKind::Wipe) => None,
            Fact::Acting(it) | Fact::Activity(it) => {
                let result = it.job.and_then(|job| job.result).map(|result| format!(" {result}"));
                Some(format!("{} {}{}", it.kind, it.cause, result.unwrap_or_default()))
            }
            _ => None,
        }));
        self.notices.extend(facts.into_iter().filter_map(|fact| match fact {
            Fact::Warning { message, .. } | Fact::Erased(message) => Some(message),
            _ => None,
        }));
        self.answer(step.probes, &binding.host_id);
        (idle && self.driver == before).then_some(step.wake)
    }

    fn write(&mut self, write: Write) -> Result<(), CommitError> {
        let of_status = matches!(write, Write::Status(_));
        if (self.store_refuses)(&write) {
            return Err(CommitError { error: WriteError::Refused("Forbidden.".into()), of_status });
        } else if (self.store_loses)(&write) {
            return Err(CommitError { error: WriteError::Unanswered("No reply.".into()), of_status });
        }
        match write.clone() {
            Write::Status(status) => {
                check_form(&self.lease, &status);
                self.lease.status = status;
            }
            Write::Edit(edit) => self.lease = self.lease.edited(&edit),
            Write::PutRecord(record) | Write::TakeRecord { record, .. } => {
                self.records.insert(record.host.clone(), HostRecord { version: Some(1), ..record });
            }
            Write::DeleteRecord(record) => drop(self.records.remove(&record.host)),
            Write::DeleteLease => delete(&mut self.lease),
            Write::Nics(macs) => {
                let nics = Vec::from_iter(macs.iter().map(|mac| json!({"mac": mac})));
                self.lease.status.foreign.insert("hardware".into(), json!({"nics": nics}));
            }
            Write::PutHostStatus(_) => panic!("a lease wrote a host's status"),
        }
        self.writes.push(write);
        Ok(())
    }

    fn send(&mut self, action: Action) {
        self.sent.push(action.clone());

        let takes_effect = |behaviour| matches!(behaviour, ServerBehaviour::Obeys | ServerBehaviour::LosesReply);
        let reply = match action {
            Action::Launch { .. } => {
                let variables_ignored = self.on_launch == ServerBehaviour::Ignores;
                let job = (takes_effect(self.on_launch) || variables_ignored).then(|| self.land_launch());
                let launched = || Launched { job: job.unwrap(), variables_ignored };
                Observation::Launched(delivery(self.on_launch, Reason::AapUnreachable, launched))
            }
            Action::Cancel { job, .. } => {
                if takes_effect(self.on_cancel) {
                    self.jobs.iter_mut().find(|found| found.job.id == job).unwrap().job.progress =
                        JobProgress::Canceled;
                }
                Observation::Canceled(delivery(self.on_cancel, Reason::AapUnreachable, || ()))
            }
            Action::Reset { kind, .. } => {
                if takes_effect(self.on_reset) {
                    self.power = kind.target();
                }
                Observation::Reset(delivery(self.on_reset, Reason::BmcUnreachable, || ()))
            }
        };
        self.note(reply);
    }

    fn answer(&mut self, probes: Probes, host: &str) {
        if probes.read_bmc.is_some() && self.driver.seen.read_begun.is_none() {
            self.note(Observation::ReadBegun);
        }
        if let Some((key, result)) = probes.read_bmc.zip((self.bmc)(reading(host, self.power))) {
            self.reads += 1;
            self.note(Observation::ReadBegun).note(Observation::Read(key, result));
        }
        if let Some(((key, _), result)) = probes.check_template.zip(self.template.clone()) {
            self.note(Observation::Template(key, result));
        }
        self.needs
            .extend(probes.admission.filter(|need| self.driver.seen.admission.is_none_or(|(asked, _)| asked != *need)));
        self.note(Observation::Admission(probes.admission.map(|need| (need, self.admission))));
        if let Some(fault) = self.jobs_fault.clone() {
            if self.driver.seen.aap_failures.is_none() && (probes.poll.is_some() || !probes.searches.is_empty()) {
                self.note(Observation::JobsUnavailable(fault));
            }
            return;
        }
        if let Some((key, uid)) = probes.jobs_left_by {
            let left = self.jobs.iter().filter(|found| found.token.starts_with(&uid) && found.job.progress.is_active());
            self.note(Observation::JobsLeft(key, Ok(left.map(|found| found.job.id).collect())));
        }
        if let Some(found) = self.jobs.iter().find(|found| Some(found.job.id) == probes.poll) {
            if found.job.progress.is_active() {
                self.last_listed = Some(self.now);
            }
            self.note(Observation::Job { report: found.job.clone(), last_listed: self.last_listed });
        }
        for search in probes.searches {
            let found = self.jobs.iter().filter(|found| found.token == search.token);
            let jobs = found.map(|found| found.job.clone()).collect();
            self.note(Observation::Searched { token: search.token, begun: self.now, jobs });
        }
    }

    /// Runs, then checks the row, as "phase flags reason", and the actions since the last check.
    #[track_caller]
    pub fn expect(&mut self, row: &str, actions: &[&str]) -> &mut Self {
        self.run();
        let checked = mem::replace(&mut self.actions_checked, self.sent.len());
        let sent = self.sent[checked..].iter().map(|action| match action {
            Action::Launch { kind, .. } => kind.to_string(),
            Action::Cancel { job, .. } => format!("cancel {job}"),
            Action::Reset { kind, .. } => kind.to_string(),
        });
        let expected = (row.to_owned(), actions.join(", "));
        assert_eq!((summary(&self.lease.status), Vec::from_iter(sent).join(", ")), expected, "{}", self.message());
        self
    }

    /// Checks a condition, as "status/reason", for the current generation.
    #[track_caller]
    pub fn shows(&mut self, name: Type, expected: &str) -> &mut Self {
        let condition = self.lease.status.condition(name).unwrap_or_else(|| panic!("no condition {name}"));
        assert_eq!(format!("{}/{}", condition.status, condition.reason), expected, "{name}");
        assert_eq!(condition.observed_generation, Some(self.lease.meta.generation), "{name}");
        self
    }

    #[track_caller]
    pub fn says(&mut self, words: &str) -> &mut Self {
        assert!(self.message().contains(words), "{:?} lacks {words:?}", self.message());
        self
    }

    pub fn message(&self) -> &str {
        self.lease.status.headline().message
    }

    pub fn dirty(&self, host: &str) -> Option<&str> {
        self.records.get(host)?.dirty.as_deref()
    }

    /// The phases written, without repeats.
    pub fn phases(&self) -> Vec<Phase> {
        let phase = |write: &Write| if let Write::Status(status) = write { status.phase } else { None };
        let mut phases: Vec<Phase> = self.writes.iter().filter_map(phase).collect();
        phases.dedup();
        phases
    }
}

fn delivery<T>(behaviour: ServerBehaviour, outage: Reason, accepted: impl FnOnce() -> T) -> Delivery<T> {
    match behaviour {
        ServerBehaviour::Obeys | ServerBehaviour::Ignores => Delivery::Accepted(accepted()),
        ServerBehaviour::Refuses(reason) => Delivery::Refused(fault(reason)),
        ServerBehaviour::LosesRequest | ServerBehaviour::LosesReply => Delivery::Unknown(fault(outage)),
    }
}

pub fn summary(status: &Status) -> String {
    let flags = [(Type::Progressing, "P"), (Type::Degraded, "D"), (Type::Stalled, "S")];
    let flags = flags.into_iter().filter(|(name, _)| status.is_true(*name)).map(|(_, flag)| flag.to_owned());
    let phase = status.phase.map(|phase| phase.to_string());
    let reason = status.headline().reason.map(|reason| reason.to_string());
    Vec::from_iter(phase.into_iter().chain(flags).chain(reason)).join(" ")
}

/// What holds for every status that we write, in every case.
fn check_form(lease: &Lease, status: &Status) {
    let generation = lease.meta.generation;
    if status.holds(Type::Ready, generation) {
        assert_eq!(status.phase, Some(Phase::Ready));
        for name in [Type::PreflightPassed, Type::ProvisionTemplateComplete, Type::PowerSynced] {
            assert!(status.holds(name, generation), "Ready without {name}");
        }
    }
    assert!(!(status.is_true(Type::Progressing) && status.is_true(Type::Degraded)));
    assert!(status.is_true(Type::Degraded) || !status.is_true(Type::Stalled));
    if status.condition(Type::Ready).is_some_and(|ready| ready.status != Truth::Unknown) {
        for name in [Type::Progressing, Type::Degraded, Type::Stalled, Type::Available, Type::Paused] {
            assert!(status.condition(name).is_some(), "no {name}");
        }
    }
    for condition in &status.conditions {
        assert!(!condition.reason.is_empty() && condition.last_transition_time.parse::<Timestamp>().is_ok());
        let stored = lease.status.conditions.iter().find(|stored| stored.name == condition.name);
        if let Some(stored) = stored.filter(|stored| stored.status == condition.status) {
            assert_eq!(condition.last_transition_time, stored.last_transition_time, "{}", condition.name);
        }
    }
    assert!(status.jobs.len() <= 10);
    assert!(Operation::of(status).is_ok() || Operation::of(&lease.status).is_err());
}
