//! One actor for each lease. It gives its [`Driver`] all that it learns, and supplies the timers, writes and calls.

mod calls;

use std::{rc::Rc, time::Duration};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    context::LeaderContext,
    messages::{ActorId, Ask, LeaseInput, Mailbox, RequestId, Store},
    subscriptions::Observed,
    tasks::ScopedFuture,
    write_limiter::{Priority, WritePermit},
};
use crate::{
    activity::Activity,
    fault::{Fault, Reason},
    plan::{
        Action, Admission, AdmissionRequest, AfterCommit, Backoff, CheckKey, Commit, CommitError, Driver, Fact,
        MAX_CLOCK_SKEW, Observation, Previous, Probes, RoutineRead, Step, WriteError,
    },
    retry,
    telemetry::Service,
    text::sanitize,
};

type Ctx = Context<LeaseActor>;

/// More than a busy machine puts between reading one clock and the other.
const CLOCK_JUMP: Duration = Duration::from_secs(5);

pub struct LeaseActor {
    leader: Rc<LeaderContext>,
    supervisor: Rc<Mailbox>,
    id: ActorId,
    inputs: watch::Receiver<LeaseInput>,
    input: LeaseInput,
    driver: Driver,
    pending: Pending,
    notes: Notes,
}

/// What the actor remembers for its own sake. The planner sees none of it.
#[derive(Default)]
struct Notes {
    /// An action has gone out since the last commit.
    acted: bool,
    /// A person has changed the lease since its last status.
    edited: bool,
    asked: Option<(RequestId, AdmissionRequest)>,
    routine_read: Option<RoutineRead>,
    /// Decisions repeat a fact for as long as it applies. It is told once.
    told: Vec<Fact>,
    /// How the latest check of each kind ended, so that a failure is logged once.
    last_read: Option<Result<(), Reason>>,
    last_template: Option<Result<(), Reason>>,
    in_flight: Option<TaskTrackerToken>,
    /// The time of the last decision, by both clocks.
    last_step: Option<(Timestamp, Instant)>,
}

/// All that the actor is waiting for. Dropping one cancels it.
#[derive(Default)]
struct Pending {
    input: Option<ScopedFuture>,
    timer: Option<(Timestamp, ScopedFuture)>,
    write_permit: Option<(Priority, ScopedFuture)>,
    commit: Option<ScopedFuture>,
    /// The backoff after a commit that failed.
    pause: Option<ScopedFuture>,
    action: Option<ScopedFuture>,
    read: Option<ScopedFuture>,
    power_event: Option<ScopedFuture>,
    template: Option<(CheckKey, ScopedFuture)>,
    jobs_left: Option<ScopedFuture>,
}

impl Actor for LeaseActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Ctx) {
        self.listen(self.inputs.clone(), context);
    }
}

impl Handler<Observed> for LeaseActor {
    type Result = ();

    fn handle(&mut self, Observed(observation): Observed, context: &mut Ctx) {
        self.observe(observation, context);
    }
}

impl Drop for LeaseActor {
    fn drop(&mut self) {
        self.ask(None);
        self.leader.subscriptions.borrow_mut().remove(self.id);
    }
}

/// Deciding.
impl LeaseActor {
    pub fn new(
        leader: Rc<LeaderContext>,
        supervisor: Rc<Mailbox>,
        id: ActorId,
        mut inputs: watch::Receiver<LeaseInput>,
        first_read: Timestamp,
    ) -> Self {
        let (input, driver) = (inputs.borrow_and_update().clone(), Driver::first_reading_at(first_read));
        Self { leader, supervisor, id, inputs, input, driver, pending: Pending::default(), notes: Notes::default() }
    }

    fn listen(&mut self, mut inputs: watch::Receiver<LeaseInput>, context: &mut Ctx) {
        let changed = async move { inputs.changed().await.map(|()| inputs) };
        self.pending.input = Some(ScopedFuture::new(context, self, changed, |actor, inputs, context| match inputs {
            Ok(inputs) => actor.listen(inputs, context),
            Err(_) => context.stop(),
        }));
        self.step(None, context);
    }

    fn note(&mut self, observation: Observation) {
        let backoff = Backoff { now: self.leader.services.now(), retry: &self.input.policy.retry, delay: retry::delay };
        self.driver.observe(observation, &backoff);
    }

    fn observe(&mut self, observation: Observation, context: &mut Ctx) {
        self.note(observation);
        self.step(None, context);
    }

    /// Decides, unless a commit is in flight. `permit` is one that the lease has been waiting for.
    fn step(&mut self, permit: Option<WritePermit>, context: &mut Ctx) {
        if self.pending.commit.is_some() || !self.take_input() {
            return;
        }
        let now = self.read_clock();
        self.note(Observation::HealthyStream(self.has_healthy_stream()));
        let LeaseInput { lease, binding, policy, .. } = &self.input;
        let Step { probes, wake, routine_read, commit, facts } =
            self.driver.step(lease, binding, policy, now, fastrand::u64(..));
        if !self.driver.is_acting() {
            // A lease that cannot write must not hold a place that another could use.
            self.ask(probes.admission.filter(|_| self.pending.pause.is_none()));
        }
        self.probe(probes, commit.is_none(), context);
        self.notes.routine_read = routine_read;
        self.wake_at(wake, context);
        if let Some(commit) = commit {
            self.write(commit, permit, context);
        } else {
            self.pending.write_permit = None;
            self.tell(facts);
        }
        let owes_a_write =
            self.pending.commit.is_some() || matches!(self.pending.write_permit, Some((Priority::Begun, _)));
        self.notes.in_flight = (self.driver.is_acting() || owes_a_write).then(|| self.leader.in_flight());
    }

    /// Tells the driver how far the time can be trusted.
    fn read_clock(&mut self) -> Timestamp {
        let (now, instant) = (self.leader.services.now(), Instant::now());
        if let Some((then, earlier)) = self.notes.last_step.replace((now, instant))
            && (now.duration_since(then).as_secs_f64() - (instant - earlier).as_secs_f64()).abs()
                > CLOCK_JUMP.as_secs_f64()
        {
            self.note(Observation::ClockJumped);
        }
        let skew = self.leader.services.store.server_time().map(|theirs| theirs.duration_since(now));
        self.note(Observation::ClockSkew(skew.filter(|skew| skew.unsigned_abs() > MAX_CLOCK_SKEW)));
        now
    }

    fn has_healthy_stream(&self) -> bool {
        let (power, host) = (&self.input.policy.power, self.input.binding.entry.as_ref());
        let is_wanted = power.drift_interval_with_events.is_some() && self.pending.power_event.is_some();
        is_wanted && host.is_some_and(|host| self.leader.services.bmcs.rely_on_events(host, power.drift_interval))
    }

    /// Returns false once the supervisor has dismissed this actor.
    fn take_input(&mut self) -> bool {
        match self.inputs.has_changed() {
            Ok(true) => {}
            unchanged => return unchanged.is_ok(),
        }
        let earlier = std::mem::replace(&mut self.input, self.inputs.borrow_and_update().clone());
        let (was, is) = (&earlier.lease.meta, &self.input.lease.meta);
        if (was.generation, was.deleted, &was.annotations) != (is.generation, is.deleted, &is.annotations) {
            (self.notes.edited, self.pending.pause) = (true, None);
        }
        if earlier.binding.entry != self.input.binding.entry {
            // What is under way may concern another BMC.
            (self.pending.read, self.pending.power_event) = (None, None);
        }
        if earlier.rechecks != self.input.rechecks {
            self.pending.pause = None;
            self.note(Observation::Recheck);
        }
        if let Some(((asked, request), (answered, admission))) = self.notes.asked.zip(self.input.admission)
            && asked == answered
        {
            if admission == Admission::Granted && earlier.admission != self.input.admission {
                // The job watcher reports only changes, and a launch needs a fresh word on the last job.
                self.leader.subscriptions.borrow_mut().remove(self.id);
            }
            self.note(Observation::Admission(Some((request, admission))));
        }
        true
    }

    fn ask(&mut self, request: Option<AdmissionRequest>) {
        if request != self.notes.asked.map(|(_, request)| request) {
            let id = self.leader.next_id();
            self.notes.asked = request.map(|request| (id, request));
            self.note(Observation::Admission(request.map(|request| (request, Admission::Asked))));
            self.supervisor.ask.do_send(Ask { key: self.input.lease.key.clone(), actor: self.id, id, request });
        }
    }

    fn wake_at(&mut self, time: Option<Timestamp>, context: &mut Ctx) {
        if time != self.pending.timer.as_ref().map(|(time, _)| *time) {
            let timer = |time| {
                let sleep = self.leader.services.sleep_until(time);
                ScopedFuture::new(context, self, sleep, move |actor, (), context| actor.wake(time, context))
            };
            self.pending.timer = time.zip(time.map(timer));
        }
    }

    fn wake(&mut self, time: Timestamp, context: &mut Ctx) {
        self.pending.timer = None;
        let may_read = time <= self.leader.services.now() && self.pending.read.is_none() && !self.leader.is_stopping();
        let is_unchanged = matches!(self.inputs.has_changed(), Ok(false));
        match self.notes.routine_read.take().filter(|_| may_read && is_unchanged) {
            Some(RoutineRead { key, then }) => {
                self.read_bmc(key, context);
                self.wake_at(then, context);
            }
            None => self.step(None, context),
        }
    }

    fn tell(&mut self, facts: Vec<Fact>) {
        let LeaseInput { lease, binding, .. } = &self.input;
        for fact in facts.iter().filter(|fact| !self.notes.told.contains(fact)) {
            let host = sanitize(&binding.host_id);
            match fact {
                Fact::Warning { reason, message } => {
                    tracing::warn!(lease = %lease.key, %host, %reason, "{message}");
                    self.leader.record_event(lease, *reason, message, true);
                }
                Fact::Erased(message) => {
                    tracing::info!(lease = %lease.key, %host, "{message}");
                    self.leader.record_event(lease, Reason::Deprovisioning, message, false);
                }
                Fact::Activity(activity) => self.leader.history.record(&binding.host_id, Some(lease), *activity),
                Fact::Acting(_) | Fact::Drifted | Fact::RetryRequested => {}
            }
        }
        self.notes.told = facts;
    }
}

/// Writing, and then acting.
impl LeaseActor {
    fn write(&mut self, commit: Commit, permit: Option<WritePermit>, context: &mut Ctx) {
        let priority = match () {
            () if self.notes.acted => Priority::Begun,
            () if self.notes.edited || commit.records_a_drift() => Priority::Changed,
            () if Previous::of(&self.input.lease).reason().is_none() => Priority::New,
            () => Priority::Routine(self.id),
        };
        let new_work = priority != Priority::Begun || commit.has_action();
        if self.pending.pause.is_some() || (self.leader.is_stopping() && new_work) {
            self.pending.write_permit = None;
        } else if let Some(permit) = permit.or_else(|| self.leader.write_limiter.try_take()) {
            self.pending.write_permit = None;
            self.commit(commit, permit, context);
        } else if self.pending.write_permit.as_ref().is_none_or(|(waiting, _)| priority < *waiting) {
            // The commit is dropped, and the lease decided again when its turn comes, so nothing goes stale in a queue.
            let waiting =
                ScopedFuture::new(context, self, self.leader.write_limiter.take(priority), |actor, permit, context| {
                    actor.pending.write_permit = None;
                    actor.step(Some(permit), context);
                });
            self.pending.write_permit = Some((priority, waiting));
        }
    }

    fn commit(&mut self, commit: Commit, permit: WritePermit, context: &mut Ctx) {
        let (lease, writes, decided) = (self.input.lease.clone(), commit.writes.clone(), Instant::now());
        let (binding, touches_host) = (self.input.binding.clone(), commit.touches_host());
        let answer = self.supervisor.store.send(Store { lease, writes, binding, touches_host, permit });
        self.pending.commit = Some(ScopedFuture::new(context, self, answer, move |actor, answer, context| {
            // With the supervisor gone, this actor is about to end too.
            let Ok(result) = answer else { return };
            actor.pending.commit = None;
            actor.committed(commit, result, decided, context);
            actor.step(None, context);
        }));
    }

    /// `self.input` is still the one on which the commit was decided.
    fn committed(&mut self, commit: Commit, mut result: Result<(), CommitError>, decided: Instant, context: &mut Ctx) {
        if result.is_ok() {
            (self.notes.acted, self.notes.edited) = (commit.has_action(), self.notes.edited && !commit.has_status());
            let unchanged = self.inputs.borrow().lease.meta.version == self.input.lease.meta.version;
            if unchanged && commit.is_only_a_status() && !commit.has_action() {
                // Deciding again would write the same for ever.
                let cause = "the store accepts the status but does not keep it; check the CRD";
                result = Err(CommitError { error: WriteError::Other(cause.into()), of_status: true });
            }
        }
        if result.as_ref().is_err_and(|failure| failure.error != WriteError::Conflict) {
            self.ask(None);
        }
        let (services, LeaseInput { lease, binding, policy, .. }) = (&self.leader.services, &self.input);
        let backoff = Backoff { now: services.now(), retry: &policy.retry, delay: retry::delay };
        match self.driver.committed(commit, result, &backoff) {
            AfterCommit::Stored { action, facts } => {
                if facts.contains(&Fact::Drifted) {
                    services.metrics.drift();
                }
                let purpose = facts.iter().find_map(|fact| if let Fact::Acting(it) = fact { Some(*it) } else { None });
                self.notes.told.clear();
                self.tell(facts);
                self.pending.action =
                    action.map(|action| self.act(action, purpose, decided, context)).or(self.pending.action.take());
            }
            AfterCommit::DecideAgain => {}
            AfterCommit::Pause { failures, error } => {
                if failures.is_power_of_two() {
                    tracing::warn!(lease = %lease.key, host = %sanitize(&binding.host_id), "Cannot write the lease: {error}");
                }
                let pause = sleep(services.backoff(failures));
                self.pending.pause = Some(ScopedFuture::new(context, self, pause, |actor, (), context| {
                    actor.pending.pause = None;
                    actor.step(None, context);
                }));
            }
        }
    }

    fn act(&self, action: Action, purpose: Option<Activity>, decided: Instant, context: &mut Ctx) -> ScopedFuture {
        let permit = calls::permit(&self.leader, self.inputs.clone(), &self.input, decided);
        let sending = calls::send(self.leader.clone(), self.input.clone(), action, purpose, permit);
        ScopedFuture::new(context, self, sending, |actor, observation, context| {
            actor.pending.action = None;
            if !observation.is_unsent() {
                // An admission is good for one action.
                actor.ask(None);
            }
            actor.observe(observation, context);
        })
    }
}

/// Observing.
impl LeaseActor {
    /// A step that is not `settled` is one of several, and what it leaves out may be wanted again.
    fn probe(&mut self, probes: Probes, settled: bool, context: &mut Ctx) {
        if let Some(key) = probes.read_bmc.filter(|_| self.pending.read.is_none() && !self.leader.is_stopping()) {
            self.read_bmc(key, context);
        }
        if let Some((key, name)) = probes.check_template
            && self.pending.template.as_ref().is_none_or(|(checking, _)| *checking != key)
        {
            self.check_template(key, name, context);
        }
        if let Some((key, uid)) = probes.jobs_left_by.filter(|_| self.pending.jobs_left.is_none()) {
            self.find_jobs_left(key, uid, context);
        }
        match &self.input.binding.entry {
            Some(host)
                if probes.power_events
                    && self.pending.power_event.is_none()
                    && self.notes.last_read == Some(Ok(())) =>
            {
                self.await_event(self.leader.services.bmcs.power_events(host), context);
            }
            _ if !probes.power_events && settled => self.pending.power_event = None,
            _ => {}
        }
        if settled || probes.poll.is_some() || !probes.searches.is_empty() {
            let recipient = || context.address().recipient();
            self.leader.subscriptions.borrow_mut().set(self.id, probes.poll, probes.searches, recipient);
        }
    }

    fn read_bmc(&mut self, key: CheckKey, context: &mut Ctx) {
        let Some(host) = self.input.binding.entry.clone() else { return };
        let reading = calls::read(self.leader.clone(), self.supervisor.clone(), host, self.input.binding.clone());
        self.note(Observation::ReadBegun);
        self.pending.read = Some(ScopedFuture::new(context, self, reading, move |actor, result, context| {
            actor.pending.read = None;
            log_new_fault(&actor.input, "Cannot read the BMC", &mut actor.notes.last_read, &result);
            actor.observe(Observation::Read(key, result), context);
        }));
    }

    fn await_event(&mut self, events: BoxStream<'static, ()>, context: &mut Ctx) {
        self.pending.power_event =
            Some(ScopedFuture::new(context, self, events.into_future(), |actor, (event, events), context| {
                if event.is_some() {
                    actor.await_event(events, context);
                    actor.observe(Observation::BmcEvent, context);
                }
            }));
    }

    fn find_jobs_left(&mut self, key: CheckKey, uid: String, context: &mut Ctx) {
        let services = self.leader.services.clone();
        let finding = async move { services.call(Service::Aap, "search", services.aap()?.active_jobs_of(&uid)).await };
        self.pending.jobs_left = Some(ScopedFuture::new(context, self, finding, move |actor, result, context| {
            actor.pending.jobs_left = None;
            actor.observe(Observation::JobsLeft(key, result), context);
        }));
    }

    fn check_template(&mut self, key: CheckKey, name: String, context: &mut Ctx) {
        let services = self.leader.services.clone();
        let checking = async move { services.call(Service::Aap, "template", services.aap()?.template(&name)).await };
        let checking = ScopedFuture::new(context, self, checking, move |actor, result, context| {
            actor.pending.template = None;
            log_new_fault(&actor.input, "Cannot use the template", &mut actor.notes.last_template, &result);
            actor.observe(Observation::Template(key, result), context);
        });
        self.pending.template = Some((key, checking));
    }
}

fn log_new_fault<T>(input: &LeaseInput, what: &str, last: &mut Option<Result<(), Reason>>, result: &Result<T, Fault>) {
    let earlier = last.replace(result.as_ref().map(drop).map_err(|fault| fault.reason));
    if let Some(fault) = result.as_ref().err().filter(|_| earlier != *last) {
        calls::log_fault(input, what, fault);
    }
}
