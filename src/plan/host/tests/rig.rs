//! Does for one host what the monitor does.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    config::{Host, InventoryPolicy, Policy},
    fault::{Delivery, Fault, Reason},
    host::{
        Hardware, Health, HostState, HostStatus, Identity, Inventory, Part, PartKind, PowerState, Reading, ResetKind,
    },
    lease::LeaseKey,
    plan::{
        Action, Admission, AfterCommit, Backoff, Commit, CommitError, HostDriver, HostInput, HostObservation, HostStep,
        HostSummary, Observation, Write, WriteError,
    },
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

pub struct Machine {
    pub power: PowerState,
    pub health: Option<Health>,
    pub serial: &'static str,
    pub dimms: u32,
    pub faults: Vec<String>,
    pub has_critical_part: bool,
    pub incomplete: Vec<PartKind>,
    pub failure: Option<Fault>,
    pub ignores: Vec<ResetKind>,
}

/// What happens between the write of the next reset and its sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    Crash,
    LostReply,
    /// So the permit lapses.
    LeaseComes,
}

pub struct Rig {
    pub policy: Policy,
    pub entry: Host,
    pub machine: Machine,
    pub status: Option<HostStatus>,
    pub lease: Option<LeaseKey>,
    /// What the index would say of it, if not `Free`.
    pub state: Option<HostState>,
    pub offered: bool,
    pub is_watching: bool,
    pub is_recorded: bool,
    pub admission: Admission,
    pub mishap: Option<Mishap>,
    /// Runs after each walk.
    pub after_walk: fn(&mut Machine),
    pub now: Timestamp,
    pub reads: usize,
    pub walks: usize,
    pub writes: usize,
    pub resets: Vec<ResetKind>,
    driver: Option<HostDriver>,
    steps: u64,
}

pub fn silence() -> Fault {
    Fault::new(Reason::BmcUnreachable, "The BMC does not answer.")
}

impl Rig {
    pub fn without_inventory() -> Self {
        let machine = Machine {
            power: PowerState::On,
            health: Some(Health::Ok),
            serial: "SN-1",
            dimms: 4,
            faults: Vec::new(),
            has_critical_part: false,
            incomplete: Vec::new(),
            failure: None,
            ignores: Vec::new(),
        };
        Self {
            policy: Policy::default(),
            entry: Host { id: "h1".into(), ..Host::default() },
            machine,
            status: None,
            lease: None,
            state: None,
            offered: false,
            is_watching: true,
            is_recorded: false,
            admission: Admission::Granted,
            mishap: None,
            after_walk: |_| {},
            now: Timestamp::constant(1_800_000_000, 0),
            reads: 0,
            walks: 0,
            writes: 0,
            resets: Vec::new(),
            driver: None,
            steps: 0,
        }
    }

    /// With the default `[inventory]`, and its hardware read.
    pub fn inventoried() -> Self {
        let mut rig = Self::without_inventory();
        rig.policy.inventory = Some(InventoryPolicy::default());
        rig.run(SECOND);
        assert_eq!(rig.take_counts(), [1, 1, 1], "a new host costs a read, a walk and one write");
        rig
    }

    /// Reads, walks and writes since the last call.
    pub fn take_counts(&mut self) -> [usize; 3] {
        [&mut self.reads, &mut self.walks, &mut self.writes].map(std::mem::take)
    }

    pub fn stored(&self) -> &HostStatus {
        self.status.as_ref().expect("a status")
    }

    pub fn problems(&self) -> Vec<String> {
        self.status.iter().flat_map(HostStatus::problems).collect()
    }

    pub fn crash(&mut self) {
        self.driver = None;
    }

    pub fn lease_comes(&mut self) {
        self.lease = Some(LeaseKey::new("lab", "web"));
    }

    pub fn lease_reads(&mut self, is_allocating: bool) {
        self.observe(HostObservation::LeaseRead { result: self.reading(), is_allocating });
        self.run(Duration::ZERO);
    }

    pub fn host_state(&self) -> HostState {
        match &self.status {
            _ if self.lease.is_some() => HostState::Leased,
            Some(status) if status.is_faulty() => HostState::Faulty,
            Some(status) if status.awaits_comparison => HostState::Dirty,
            _ => self.state.unwrap_or(HostState::Free),
        }
    }

    fn reading(&self) -> Result<Reading, Fault> {
        let Machine { power, health, serial, ref failure, .. } = self.machine;
        let identity = Identity::shown(Some(serial), None, None);
        failure.clone().map_or(Ok(Reading { power, identity, graceful: true, health }), Err)
    }

    fn inventory(&self) -> Result<Box<Inventory>, Fault> {
        let Machine { serial, dimms, faults, incomplete, .. } = &self.machine;
        let memory_gib = Some(32 * dimms).filter(|size| *size > 0);
        Ok(Box::new(Inventory {
            reading: self.reading()?,
            hardware: Hardware { serial: Some((*serial).into()), memory_gib, ..Hardware::default() },
            parts: (0..*dimms).map(|slot| Part { kind: PartKind::Dimm, id: format!("A{slot}").into() }).collect(),
            incomplete: incomplete.clone(),
            gaps: Vec::new(),
            faults: faults.clone(),
            has_critical_part: self.machine.has_critical_part,
        }))
    }

    fn with_driver<T>(&mut self, work: impl FnOnce(&mut HostDriver, &HostInput, &Backoff) -> T) -> T {
        self.steps += 1;
        let host = HostSummary {
            entry: Arc::new(self.entry.clone()),
            state: self.host_state(),
            why: String::new(),
            lease: self.lease.clone(),
            wipe: None,
            offered: self.offered,
            cordon: None,
            status: self.status.clone().map(Arc::new),
        };
        let Self { is_watching, is_recorded, now, steps: nonce, .. } = *self;
        let cx =
            HostInput { host: &host, policy: &self.policy, is_watching, is_recorded: &|_| is_recorded, now, nonce };
        let driver = self.driver.get_or_insert_with(|| HostDriver::new(&cx, now));
        driver.follow(&cx, now);
        let backoff =
            Backoff { now, retry: &self.policy.retry, delay: |retry, count| retry.max.min(retry.initial * count) };
        work(driver, &cx, &backoff)
    }

    fn observe(&mut self, observation: HostObservation) {
        self.with_driver(|driver, cx, backoff| driver.observe(observation, cx, backoff));
    }

    pub fn run(&mut self, time: Duration) {
        let (end, mut answered, mut steps_now) = (self.now + time, None, 0);
        loop {
            steps_now += 1;
            assert!(steps_now < 50, "it never comes to rest");
            let HostStep { step, walk } = self.with_driver(|driver, cx, _| driver.step(cx));
            let answer = step.probes.admission.map(|request| (request, self.admission));
            if std::mem::replace(&mut answered, answer) != answer {
                self.observe(HostObservation::Progress(Observation::Admission(answer)));
            } else if let Some(commit) = step.commit {
                self.commit(commit);
            } else if let Some(key) = step.probes.read_bmc {
                self.reads += 1;
                self.observe(HostObservation::Progress(Observation::ReadBegun));
                self.observe(HostObservation::Read(key, self.reading()));
            } else if let Some(request) = walk {
                self.walks += 1;
                self.observe(HostObservation::Walked(request, self.inventory()));
                (self.after_walk)(&mut self.machine);
            } else if let Some(wake) = step.wake.filter(|wake| *wake <= end) {
                (self.now, steps_now) = (wake, 0);
            } else {
                self.now = end;
                return;
            }
        }
    }

    fn commit(&mut self, commit: Commit) {
        let [Write::PutHostStatus(status)] = &commit.writes[..] else { panic!("{commit:?}") };
        self.writes += 1;
        self.status = Some(HostStatus { version: Some(self.steps), ..*status.clone() }).filter(|it| !it.is_empty());
        let result = match self.mishap.take_if(|_| commit.has_action()) {
            Some(Mishap::Crash) => return self.crash(),
            Some(Mishap::LostReply) => {
                Err(CommitError { error: WriteError::Unanswered(String::new()), of_status: true })
            }
            Some(Mishap::LeaseComes) => {
                self.lease_comes();
                Ok(())
            }
            None => Ok(()),
        };
        let after = self.with_driver(|driver, _, backoff| driver.committed(commit, result, backoff));
        let AfterCommit::Stored { action: Some(Action::Reset { kind, send }), .. } = after else { return };
        assert_eq!(self.stored().power.reset.map(|reset| reset.send), Some(send), "a reset is recorded first");
        let mut delivery = Delivery::Unsent;
        if self.lease.is_none() {
            self.resets.push(kind);
            if !self.machine.ignores.contains(&kind) {
                self.machine.power = kind.target();
            }
            delivery = Delivery::Accepted(());
        }
        self.observe(HostObservation::Progress(Observation::Reset(delivery)));
    }
}
