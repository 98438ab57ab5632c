use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Context, Handler};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    aap::{Aap, Answer, Answers},
    actors::{
        job_watcher::{Environment, JobWatcher},
        services::Settings,
        subscriptions::{JobSubscriptions, Observed},
    },
    config::Policy,
    fault::{Delivery, Fault, Permit, Reason},
    job::{FoundJob, JobProgress, JobReport, Launched, Template},
    plan::{Observation, Search},
    telemetry::Metrics,
};

/// What becomes of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Answers,
    /// It says after ten seconds how things stood when it began.
    Slow,
    NotYet,
    Fails,
    /// It fails after 100 seconds.
    Hangs,
}

pub fn failure() -> Fault {
    Fault::new(Reason::AapUnreachable, "AAP does not answer.")
}

pub fn search(template: u64) -> Search {
    Search { token: format!("token-{template}"), template, floor: 0, urgent: true }
}

#[derive(Default)]
struct ScriptedAap {
    /// Any other job is running.
    jobs: Mutex<BTreeMap<u64, JobProgress>>,
    /// By operation, and by the job or template that it is about.
    fates: Mutex<BTreeMap<(&'static str, u64), Fate>>,
    calls: Mutex<Vec<&'static str>>,
}

impl ScriptedAap {
    fn report(&self, id: u64) -> JobReport {
        let progress = *self.jobs.lock().get(&id).unwrap_or(&JobProgress::Running);
        let (started, finished, link, explanation, queued_step, token, receipts) = Default::default();
        JobReport { id, progress, started, finished, link, explanation, queued_step, token, receipts }
    }

    async fn serve<T>(&self, operation: &'static str, subject: u64, reply: T) -> Result<Option<T>, Fault> {
        self.calls.lock().push(operation);
        let fate = *self.fates.lock().get(&(operation, subject)).unwrap_or(&Fate::Answers);
        match fate {
            Fate::Slow => sleep(Duration::from_secs(10)).await,
            Fate::Hangs => sleep(Duration::from_secs(100)).await,
            _ => sleep(Duration::from_millis(10)).await,
        }
        if matches!(fate, Fate::Fails | Fate::Hangs) {
            Err(failure())
        } else {
            Ok((fate != Fate::NotYet).then_some(reply))
        }
    }
}

#[async_trait]
impl Aap for ScriptedAap {
    async fn list(&self, ids: &[u64]) -> Result<Answers, Fault> {
        let listed = |id: &u64| (*id, Ok(Some(self.report(*id)).filter(|job| job.progress != JobProgress::Succeeded)));
        Ok(self.serve("list", 0, ids.iter().map(listed).collect()).await?.unwrap())
    }

    async fn examine(&self, id: u64) -> Answer {
        self.serve("examine", id, self.report(id)).await
    }

    async fn failure(&self, id: u64) -> Result<Option<String>, Fault> {
        self.serve("failure", id, "no disk".into()).await
    }

    async fn search(&self, template: u64, _: u64) -> Result<Vec<FoundJob>, Fault> {
        Ok(self.serve("search", template, Vec::new()).await?.unwrap())
    }

    async fn poll(&self, _: &[u64]) -> Result<Vec<JobReport>, Fault> {
        unreachable!("the watcher would wait for the slowest job")
    }

    async fn active_jobs_of(&self, _: &str) -> Result<Vec<u64>, Fault> {
        unreachable!("the watcher knows its jobs by id")
    }

    async fn template(&self, _: &str) -> Result<Template, Fault> {
        unreachable!("the watcher only reads jobs")
    }

    async fn launch(&self, _: Template, _: Value, _: Permit) -> Delivery<Launched> {
        unreachable!("the watcher only reads jobs")
    }

    async fn cancel(&self, _: u64, _: Permit) -> Delivery {
        unreachable!("the watcher only reads jobs")
    }
}

struct World {
    began: Instant,
    aap: Arc<ScriptedAap>,
    metrics: Metrics,
    subscriptions: RefCell<JobSubscriptions>,
    heard: RefCell<BTreeMap<u64, Vec<String>>>,
}

impl Environment for World {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.began.elapsed()
    }

    fn aap(&self) -> Result<Arc<dyn Aap>, Fault> {
        Ok(self.aap.clone())
    }

    fn settings(&self) -> Settings {
        let mut policy = Policy::default();
        policy.jobs.poll_interval = Duration::from_secs(1);
        Settings { policy: Arc::new(policy), hosts: Arc::default(), rechecks: 0 }
    }

    fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    fn subscriptions(&self) -> RefMut<'_, JobSubscriptions> {
        self.subscriptions.borrow_mut()
    }
}

struct Listener(u64, Rc<World>);

impl Actor for Listener {
    type Context = Context<Self>;
}

impl Handler<Observed> for Listener {
    type Result = ();

    fn handle(&mut self, Observed(observation): Observed, _: &mut Context<Self>) {
        let line = match observation {
            Observation::Job { report, .. } if report.explanation.is_empty() => format!("{:?}", report.progress),
            Observation::Job { report, .. } => format!("{:?}: {}", report.progress, report.explanation),
            Observation::Searched { jobs, .. } => format!("found {}", jobs.len()),
            Observation::JobsUnavailable(fault) => fault.reason.to_string(),
            other => unreachable!("{other:?}"),
        };
        self.1.heard.borrow_mut().entry(self.0).or_default().push(line);
    }
}

pub struct Rig(Rc<World>);

pub fn on_paused_clock(story: impl AsyncFnOnce(Rig)) {
    fastrand::seed(1);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    actix::System::with_tokio_rt(runtime).block_on(async {
        let (aap, subscriptions, heard) = Default::default();
        let world = Rc::new(World { began: Instant::now(), aap, metrics: Metrics::new(), subscriptions, heard });
        let _watcher = JobWatcher::new(world.clone()).start();
        story(Rig(world)).await;
    });
}

impl Rig {
    pub fn subscribe(&self, actor: u64, job: Option<u64>, searches: Vec<Search>) {
        self.0.subscriptions().set(actor, job, searches, || Listener(actor, self.0.clone()).start().recipient());
    }

    pub fn follow(&self, actor: u64, job: u64) {
        self.subscribe(actor, Some(job), Vec::new());
    }

    pub fn set_job(&self, job: u64, progress: JobProgress) {
        self.0.aap.jobs.lock().insert(job, progress);
    }

    pub fn set_fate(&self, operation: &'static str, subject: u64, fate: Fate) {
        self.0.aap.fates.lock().insert((operation, subject), fate);
    }

    pub async fn wait(&self, time: Duration) {
        sleep(time).await;
    }

    pub fn calls(&self, operation: &str) -> usize {
        self.0.aap.calls.lock().iter().filter(|call| **call == operation).count()
    }

    pub fn heard(&self, actor: u64) -> Vec<String> {
        self.0.heard.borrow().get(&actor).cloned().unwrap_or_default()
    }
}
