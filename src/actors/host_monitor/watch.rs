//! One host under the monitor: it gives its [`HostDriver`] all that it learns, and starts the writes and calls.

use std::{panic::AssertUnwindSafe, rc::Rc, sync::Arc};

use actix::{Message, Recipient};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, task_tracker::TaskTrackerToken};

use super::calls::{self, Lanes, ROUTINE};
use crate::{
    actors::{
        commit::Writer,
        context::LeaderContext,
        tasks::spawn,
        write_limiter::{Priority, WritePermit},
    },
    config::Host,
    fault::Delivery,
    host::HostStatus,
    plan::{
        Action, AdmissionRequest, AfterCommit, Backoff, CheckKey, Commit, CommitError, HostDriver, HostInput,
        HostObservation, HostStep, Observation, WalkRequest, Write, WriteError,
    },
    retry,
    store::Change,
    text::sanitize,
};

/// What all the hosts share.
pub struct Shared {
    pub leader: Rc<LeaderContext>,
    pub lanes: Lanes,
    pub supervisor: Recipient<HostTaskEnded>,
}

pub struct HostTaskEnded {
    pub(super) host: Arc<Host>,
    pub(super) task: u64,
    pub(super) outcome: Outcome,
}

impl Message for HostTaskEnded {
    type Result = ();
}

impl HostTaskEnded {
    /// What the store's replies showed. The index must have it before the monitor gets this message.
    pub fn take_changes(&mut self) -> Vec<Change> {
        match &mut self.outcome {
            Outcome::Written(written) => std::mem::take(&mut written.changes),
            _ => Vec::new(),
        }
    }
}

pub enum Outcome {
    Observed(HostObservation),
    TurnToWrite(WritePermit),
    Written(Box<Written>),
    Reset(Delivery),
    Panicked,
}

pub struct Written {
    commit: Commit,
    result: Result<(), CommitError>,
    decided: Instant,
    /// The host's entry as it was then.
    entry: Arc<Host>,
    changes: Vec<Change>,
    _held: (WritePermit, TaskTrackerToken),
}

/// Dropping it cancels the work. Its message may already be on its way, hence the id.
struct Task {
    id: u64,
    _work: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Tasks {
    read: Option<Task>,
    walk: Option<(WalkRequest, Task)>,
    turn: Option<(Priority, Task)>,
    commit: Option<Task>,
    reset: Option<Task>,
}

impl Tasks {
    /// Returns whether the task was still wanted.
    fn end(&mut self, id: u64) -> bool {
        [&mut self.read, &mut self.commit, &mut self.reset]
            .into_iter()
            .any(|slot| slot.take_if(|it| it.id == id).is_some())
            || self.walk.take_if(|(_, task)| task.id == id).is_some()
            || self.turn.take_if(|(_, task)| task.id == id).is_some()
    }
}

pub struct Watch {
    pub driver: HostDriver,
    pub entry: Arc<Host>,
    /// Its place in the monitor's queue of timers.
    pub wake: Option<Timestamp>,
    /// What the limiter has been asked.
    pub asked: Option<AdmissionRequest>,
    /// After a failed write or a panic, nothing is decided until then.
    resume_at: Option<Timestamp>,
    /// The history has the power-off that is under way.
    is_told: bool,
    tasks: Tasks,
}

/// What a host wants of the monitor after a step.
#[derive(Default)]
pub struct Wants {
    pub wake: Option<Timestamp>,
    pub admission: Option<AdmissionRequest>,
}

fn backoff<'a>(cx: &HostInput<'a>) -> Backoff<'a> {
    Backoff { now: cx.now, retry: &cx.policy.retry, delay: retry::delay }
}

impl Watch {
    pub fn new(cx: &HostInput, first_read: Timestamp) -> Self {
        let (driver, entry) = (HostDriver::new(cx, first_read), cx.host.entry.clone());
        Self { driver, entry, wake: None, asked: None, resume_at: None, is_told: false, tasks: Tasks::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.driver.is_blank() && self.tasks.commit.is_none()
    }

    pub fn follow(&mut self, cx: &HostInput, first_read: Timestamp) {
        if std::mem::replace(&mut self.entry, cx.host.entry.clone()) != cx.host.entry {
            // What is under way may concern another BMC.
            (self.tasks.read, self.tasks.walk) = (None, None);
        }
        self.driver.follow(cx, first_read);
    }

    pub fn observe(&mut self, observation: HostObservation, cx: &HostInput) {
        if let HostObservation::Read(_, Err(fault)) = &observation
            && !self.driver.is_failing()
        {
            tracing::warn!(host = %sanitize(&self.entry.id), reason = %fault.reason, "Cannot read the BMC: {fault}");
        }
        self.driver.observe(observation, cx, &backoff(cx));
    }

    /// Returns the permit to write, if that is what the task waited for.
    pub fn end(&mut self, task: u64, outcome: Outcome, cx: &HostInput, shared: &Rc<Shared>) -> Option<WritePermit> {
        match self.tasks.end(task).then_some(outcome)? {
            Outcome::Observed(observation) => self.observe(observation, cx),
            Outcome::TurnToWrite(permit) => return Some(permit),
            Outcome::Written(written) => self.committed(*written, cx, shared),
            Outcome::Reset(delivery) => {
                self.is_told |= calls::may_have_arrived(&delivery);
                self.observe(HostObservation::Progress(Observation::Reset(delivery)), cx);
            }
            Outcome::Panicked => {
                shared.leader.services.metrics.actor_panicked();
                tracing::error!(host = %sanitize(&self.entry.id), "a call for a host panicked; starting afresh");
                self.resume_at = cx.now.checked_add(cx.policy.retry.max).ok();
                (self.driver, self.tasks) = (HostDriver::new(cx, cx.now), Tasks::default());
            }
        }
        None
    }

    /// Decides, unless a commit is in flight.
    pub fn step(&mut self, cx: &HostInput, permit: Option<WritePermit>, shared: &Rc<Shared>) -> Wants {
        if self.tasks.commit.is_some() {
            return Wants { wake: None, admission: self.asked };
        }
        self.resume_at.take_if(|time| *time <= cx.now);
        if cx.policy.paused || shared.leader.is_stopping() {
            (self.tasks.read, self.tasks.walk, self.tasks.turn) = (None, None, None);
            return Wants::default();
        } else if self.resume_at.is_some() {
            return Wants { wake: self.resume_at, admission: None };
        }
        let HostStep { step, walk } = self.driver.step(cx);
        if let Some(key) = step.probes.read_bmc.filter(|_| self.tasks.read.is_none()) {
            self.read(key, cx, shared);
        }
        if walk != self.tasks.walk.as_ref().map(|(request, _)| *request) {
            self.tasks.walk = walk.map(|request| (request, self.walk(request, shared)));
        }
        self.is_told &= cx.host.status.as_ref().is_some_and(|status| status.power.reset.is_some());
        match step.commit {
            Some(commit) => self.write(commit, permit, cx, shared),
            None => self.tasks.turn = None,
        }
        Wants { wake: step.wake, admission: step.probes.admission }
    }

    /// As a task, because an actor polls all of its own futures whenever one of them wakes.
    fn start(&self, shared: &Rc<Shared>, work: impl AsyncFnOnce(&Shared, &Host) -> Outcome + 'static) -> Task {
        let (id, shared, host) = (shared.leader.next_id(), shared.clone(), self.entry.clone());
        let work = spawn(async move {
            let outcome = AssertUnwindSafe(work(&shared, &host)).catch_unwind().await.unwrap_or(Outcome::Panicked);
            shared.supervisor.do_send(HostTaskEnded { host, task: id, outcome });
        });
        Task { id, _work: work }
    }

    fn read(&mut self, key: CheckKey, cx: &HostInput, shared: &Rc<Shared>) {
        let is_failing = self.driver.is_failing();
        self.observe(HostObservation::Progress(Observation::ReadBegun), cx);
        self.tasks.read = Some(self.start(shared, async move |shared: &Shared, host: &Host| {
            Outcome::Observed(HostObservation::Read(key, shared.lanes.read(&shared.leader, host, is_failing).await))
        }));
    }

    fn walk(&self, request: WalkRequest, shared: &Rc<Shared>) -> Task {
        self.start(shared, async move |shared: &Shared, host: &Host| {
            let result = shared.lanes.walk(&shared.leader, host, request.is_urgent).await;
            Outcome::Observed(HostObservation::Walked(request, result))
        })
    }

    fn write(&mut self, commit: Commit, permit: Option<WritePermit>, cx: &HostInput, shared: &Rc<Shared>) {
        let [Write::PutHostStatus(status)] = &commit.writes[..] else { unreachable!("a host has only its status") };
        let priority = if is_awaited(cx.host.status.as_deref(), status) { Priority::Changed } else { ROUTINE };
        if let Some(permit) = permit.or_else(|| shared.leader.write_limiter.try_take()) {
            let (status, decided, held) = (status.clone(), Instant::now(), (permit, shared.leader.in_flight()));
            let entry = self.entry.clone();
            self.tasks.turn = None;
            self.tasks.commit = Some(self.start(shared, async move |shared: &Shared, host: &Host| {
                let (mut writer, to_reset) = (Writer::new(&shared.leader), commit.has_action().then_some(host));
                let result = calls::store(&mut writer, &shared.leader, &status, to_reset).await;
                Outcome::Written(Box::new(Written {
                    commit,
                    result,
                    decided,
                    entry,
                    changes: writer.changes,
                    _held: held,
                }))
            }));
        } else if self.tasks.turn.as_ref().is_none_or(|(waiting, _)| priority < *waiting) {
            // The commit is dropped, and the host decided again when its turn comes.
            let turn = shared.leader.write_limiter.take(priority);
            let task = self.start(shared, async move |_: &Shared, _: &Host| Outcome::TurnToWrite(turn.await));
            self.tasks.turn = Some((priority, task));
        }
    }

    fn committed(&mut self, written: Written, cx: &HostInput, shared: &Rc<Shared>) {
        let Written { commit, mut result, decided, entry, .. } = written;
        if let [Write::PutHostStatus(status)] = &commit.writes[..]
            && result.is_ok()
            && !is_kept(status, cx.host.status.as_deref())
        {
            // Deciding again at once might write the same for ever.
            let error = WriteError::Other("the store shows another status than the one written".into());
            result = Err(CommitError { error, of_status: true });
        }
        match self.driver.committed(commit, result, &backoff(cx)) {
            AfterCommit::Stored { action: Some(Action::Reset { kind, .. }), .. } => {
                let permit = calls::permit(&shared.leader, entry, decided);
                let (is_told, in_flight) = (self.is_told, shared.leader.in_flight());
                self.tasks.reset = Some(self.start(shared, async move |shared: &Shared, host: &Host| {
                    let _in_flight = in_flight;
                    Outcome::Reset(calls::reset(&shared.leader, host, kind, permit, is_told).await)
                }));
            }
            AfterCommit::Stored { .. } | AfterCommit::DecideAgain => {}
            AfterCommit::Pause { failures, error } => {
                if failures.is_power_of_two() {
                    tracing::warn!(host = %sanitize(&self.entry.id), "Cannot write the host's status: {error}");
                }
                self.resume_at = cx.now.checked_add(shared.leader.services.backoff(failures)).ok();
            }
        }
    }
}

/// A lease may be waiting to hear that its host is faulty, or that a reset is over.
fn is_awaited(stored: Option<&HostStatus>, new: &HostStatus) -> bool {
    new.is_faulty() && !stored.is_some_and(HostStatus::is_faulty)
        || new.power.reset.is_none() && stored.is_some_and(|stored| stored.power.reset.is_some())
}

fn is_kept(written: &HostStatus, stored: Option<&HostStatus>) -> bool {
    written.is_empty()
        || stored.is_some_and(|stored| *stored == HostStatus { version: stored.version, ..written.clone() })
}
