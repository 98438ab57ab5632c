//! AAP, the machines, the network between them and the daemon, and time.

use std::{hash::Hash, time::Duration};

use jiff::Timestamp;

use super::{
    rules::Warrant,
    state::{Shared, State, Step},
};
use crate::{
    fault::{Delivery, Reason},
    host::ResetKind,
    job::{JobProgress, JobReport, Launched},
    lease::{JobType, Lease, Operation},
    plan::{
        Action, Driver, Observation,
        observations::FailureStreak,
        tests::fixtures::{START, fault, report},
    },
};

/// Longer than every default timer but `retry.stalled` and `aap.job_timeout`.
const TICK: Duration = Duration::from_mins(10);

#[derive(Clone, PartialEq, Hash)]
pub struct Call {
    pub lease: usize,
    pub host: usize,
    /// A digest of the config version that it was sent for.
    pub version: u64,
    pub warrant: Option<Warrant>,
    pub action: Shared<Action>,
    /// Whether the sender is still waiting for the reply.
    pub awaited: bool,
}

impl Call {
    pub fn failure(&self, of_launch: fn() -> Delivery<Launched>, of_other: fn() -> Delivery) -> Observation {
        match *self.action {
            Action::Launch { .. } => Observation::Launched(of_launch()),
            Action::Cancel { .. } => Observation::Canceled(of_other()),
            Action::Reset { .. } => Observation::Reset(of_other()),
        }
    }
}

/// Its id is its place in the list, from 1.
#[derive(Clone, Debug, Hash)]
pub struct AapJob {
    pub lease: usize,
    pub host: usize,
    pub kind: JobType,
    pub token: String,
    pub version: u64,
    pub progress: JobProgress,
    pub cancelled: bool,
    /// It has run for longer than `aap.job_timeout`.
    pub hung: bool,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Machine {
    pub on: bool,
    /// A reset that the BMC has accepted, and that does not show yet.
    pub heading: Option<Heading>,
    /// Its power has changed in a way that its lease could not know of.
    pub disturbed: bool,
    /// The lease whose data is on it.
    pub tenant: Option<usize>,
    /// A digest of the config version that is fully installed.
    pub image: Option<u64>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Heading {
    pub lease: usize,
    pub on: bool,
    pub warrant: Option<Warrant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerStep {
    Arrive(usize),
    Refuse(usize),
    /// The sender gives up. The call then arrives, which makes a lost reply, or vanishes, which makes a lost request.
    TimeOut(usize),
    Vanish(usize),
    Land(usize),
    IgnoreReset(usize),
    Drift(usize),
    JobStops(usize),
    JobSucceeds(usize),
    JobFails(usize),
    JobHangs(usize),
    Tick,
    /// The wall clock moves, and no time passes.
    ClockJumps {
        forward: bool,
    },
}

impl ServerStep {
    pub fn is_fault(self) -> bool {
        use ServerStep::*;
        matches!(
            self,
            Refuse(_) | TimeOut(_) | IgnoreReset(_) | Drift(_) | JobFails(_) | JobHangs(_) | ClockJumps { .. }
        )
    }
}

impl State {
    pub fn server_steps(&self, steps: &mut Vec<Step>) {
        use ServerStep::*;
        let mut offer = |enabled: bool, more: &[ServerStep]| {
            if enabled {
                steps.extend(more.iter().map(|step| Step::Server(*step)));
            }
        };
        for (index, call) in self.wire.iter().enumerate() {
            offer(true, &[Arrive(index)]);
            offer(call.awaited, &[Refuse(index), TimeOut(index)]);
            offer(!call.awaited, &[Vanish(index)]);
        }
        for (host, machine) in self.machines.iter().enumerate() {
            offer(machine.heading.is_some(), &[Land(host), IgnoreReset(host)]);
            offer(self.store.records[host].is_some(), &[Drift(host)]);
        }
        for (index, job) in self.jobs.iter().enumerate().filter(|(_, job)| job.progress.is_active()) {
            offer(job.cancelled, &[JobStops(index)]);
            offer(true, &[JobSucceeds(index), JobFails(index)]);
            offer(!job.hung, &[JobHangs(index)]);
        }
    }

    pub fn has_nothing_in_flight(&self) -> bool {
        self.wire.is_empty() && self.machines.iter().all(|machine| machine.heading.is_none())
    }

    pub fn take_server_step(&mut self, step: ServerStep) {
        match step {
            ServerStep::Arrive(index) => self.arrive(index),
            ServerStep::Refuse(index) => {
                let call = self.wire.remove(index);
                self.note(call.lease, call.failure(refused, refused));
            }
            ServerStep::TimeOut(index) => {
                self.wire[index].awaited = false;
                self.note(self.wire[index].lease, self.wire[index].failure(unanswered, unanswered));
            }
            ServerStep::Vanish(index) => drop(self.wire.remove(index)),
            ServerStep::Land(host) => {
                let heading = self.machines[host].heading.unwrap();
                self.judge_landing(host, heading);
                let orphaned = self.store.alive(heading.lease).is_none();
                self.change_machine(host, |machine| {
                    (machine.on, machine.heading) = (heading.on, None);
                    machine.disturbed |= orphaned;
                });
            }
            ServerStep::IgnoreReset(host) => self.change_machine(host, |machine| machine.heading = None),
            ServerStep::Drift(host) => {
                self.change_machine(host, |machine| (machine.on, machine.disturbed) = (!machine.on, true));
            }
            ServerStep::JobStops(index) => self.jobs.change(|jobs| jobs[index].progress = JobProgress::Canceled),
            ServerStep::JobSucceeds(index) => self.succeed(index),
            ServerStep::JobFails(index) => self.jobs.change(|jobs| jobs[index].progress = JobProgress::Failed),
            ServerStep::JobHangs(index) => self.jobs.change(|jobs| jobs[index].hung = true),
            ServerStep::Tick => self.tick(),
            ServerStep::ClockJumps { forward } => self.jump(if forward { START - TICK } else { START + TICK }),
        }
    }

    pub fn change_machine(&mut self, host: usize, change: impl FnOnce(&mut Machine)) {
        self.machines.change(|machines| change(&mut machines[host]));
    }

    pub fn job_report(&self, id: u64) -> JobReport {
        let job = &self.jobs[id as usize - 1];
        JobReport {
            started: job.hung.then(|| START - Duration::from_hours(3)),
            token: Some(job.token.clone()),
            ..report(id, job.progress)
        }
    }

    pub fn jobs_with(&self, token: &str) -> Vec<JobReport> {
        (1..).zip(self.jobs.iter()).filter(|(_, job)| job.token == token).map(|(id, _)| self.job_report(id)).collect()
    }

    fn arrive(&mut self, index: usize) {
        let Call { lease, host, version, warrant, action, awaited } = self.wire.remove(index);
        let reply = match &*action {
            Action::Launch { kind, token, .. } => {
                let (token, progress) = (token.clone(), JobProgress::Running);
                let job = AapJob { lease, host, kind: *kind, token, version, progress, cancelled: false, hung: false };
                self.judge_job(&job);
                self.jobs.change(|jobs| jobs.push(job));
                if self.store.alive(lease).is_some() || self.machines[host].tenant.is_none() {
                    self.change_machine(host, |machine| (machine.tenant, machine.image) = (Some(lease), None));
                }
                let job = self.job_report(self.jobs.len() as u64);
                Observation::Launched(Delivery::Accepted(Launched { job, variables_ignored: false }))
            }
            Action::Cancel { job, .. } => {
                self.jobs.change(|jobs| jobs[*job as usize - 1].cancelled = true);
                Observation::Canceled(Delivery::Accepted(()))
            }
            Action::Reset { kind, .. } => {
                let heading = Heading { lease, on: *kind == ResetKind::On, warrant };
                self.change_machine(host, |machine| machine.heading = Some(heading));
                Observation::Reset(Delivery::Accepted(()))
            }
        };
        if awaited {
            self.note(lease, reply);
        }
    }

    /// The playbooks leave a provisioned host on and a wiped one off.
    fn succeed(&mut self, index: usize) {
        self.jobs.change(|jobs| jobs[index].progress = JobProgress::Succeeded);
        let job = self.jobs[index].clone();
        let (installs, orphaned) = (job.kind == JobType::Provision, self.store.alive(job.lease).is_none());
        self.change_machine(job.host, |machine| {
            machine.on = installs;
            machine.disturbed |= orphaned;
            if machine.tenant == Some(job.lease) {
                (machine.tenant, machine.image) = (installs.then_some(job.lease), installs.then_some(job.version));
            }
        });
    }

    /// `seen_as` is how the start of a grace period looks afterwards.
    fn jump(&mut self, seen_as: Timestamp) {
        for index in 0..2 {
            self.shift(index, ("jump", seen_as), |op| {
                op.expiry.off_since.iter_mut().for_each(|since| *since = seen_as)
            });
            if self.store.leases[index].is_some() {
                self.note(index, Observation::ClockJumped);
            }
        }
    }

    /// Changes the stored times in the store and in the daemon's view alike.
    fn shift(&mut self, index: usize, cause: impl Hash + Copy, change: impl Fn(&mut Operation)) {
        let shifted = |lease: &Option<Shared<Lease>>| {
            let mut lease = lease.clone()?;
            lease.change_for(cause, |lease| {
                let conditions = lease.status.conditions.iter_mut();
                for condition in conditions.filter(|condition| condition.name == "Operation") {
                    let mut op = Operation::parse(&condition.message).unwrap();
                    change(&mut op);
                    condition.message = op.to_json();
                }
            });
            Some(lease)
        };
        self.store.change(|store| store.leases[index] = shifted(&store.leases[index]));
        self.show_lease(index, shifted(&self.view.known.leases[index]));
    }

    fn tick(&mut self) {
        for index in 0..2 {
            self.note_rest(index);
            self.shift(index, "tick", age_operation);
            self.actors[index].driver.change_for("tick", age_observations);
        }
    }
}

fn refused<T>() -> Delivery<T> {
    Delivery::Refused(fault(Reason::AapUnreachable))
}

fn unanswered<T>() -> Delivery<T> {
    Delivery::Unknown(fault(Reason::AapUnreachable))
}

fn age<'a>(times: impl IntoIterator<Item = &'a mut Timestamp>) {
    times.into_iter().for_each(|time| *time = START - TICK);
}

fn age_operation(op: &mut Operation) {
    age(&mut op.expiry.off_since);
    age(op.jobs.launch.iter_mut().chain(&mut op.jobs.unconfirmed).map(|launch| &mut launch.at));
    age(op.power.reset.iter_mut().flat_map(|reset| [&mut reset.at, &mut reset.since]));
    age(op
        .jobs
        .cancel
        .iter_mut()
        .map(|cancel| &mut cancel.at)
        .chain(&mut op.jobs.failed_at)
        .chain(&mut op.power.drifts));
}

fn age_observations(Driver { seen, .. }: &mut Driver) {
    age(seen
        .off_since
        .iter_mut()
        .chain(&mut seen.clock_jumped_at)
        .chain(seen.jobs_left.iter_mut().map(|check| &mut check.at)));
    let streaks: [Option<&mut FailureStreak>; 8] = [
        seen.delete_failures.as_deref_mut(),
        seen.write_failures.as_deref_mut(),
        seen.bmc.as_mut().and_then(|check| check.result.as_mut().err()),
        seen.template.as_mut().and_then(|check| check.result.as_mut().err()),
        seen.aap_failures.as_deref_mut(),
        seen.launch.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
        seen.cancel.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
        seen.reset.as_mut().and_then(|attempt| attempt.failures.as_deref_mut()),
    ];
    age(streaks.into_iter().flatten().flat_map(|failures| [&mut failures.since, &mut failures.again_at]));
    age(seen.bmc.iter_mut().map(|check| &mut check.at).chain(seen.template.iter_mut().map(|check| &mut check.at)));
    age(seen.job.iter_mut().map(|job| &mut job.at).chain(seen.searches.iter_mut().map(|search| &mut search.begun)));
}
