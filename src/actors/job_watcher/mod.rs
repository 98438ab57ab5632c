//! The one actor that follows jobs in AAP, so that a thousand leases cost little more than one.
//!
//! The list of all jobs, each template's search and each job's own reads run apart, so that none waits for another.

#[cfg(test)]
mod tests;

use std::{
    cell::RefMut,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Context};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    context::LeaderContext,
    services::{Outcome, Settings},
    subscriptions::{JobSubscriptions, Stage, Subscription, SubscriptionId},
    tasks::ScopedFuture,
};
use crate::{
    aap::{Aap, Answer, Answers},
    config::RetryPolicy,
    fault::Fault,
    job::{FoundJob, JobReport},
    retry,
    telemetry::{Metrics, Service},
};

/// One failed call is not worth a status write to every lease with a job.
const FAILURES_TOLERATED: u32 = 1;
/// A search reads every launch above its floor, so AAP gets this many times as long to rest.
const SEARCH_REST: u32 = 4;
/// Watching for a duplicate job is this many times slower than polling.
const DUPLICATE_WATCH_SLOWDOWN: u32 = 5;
const MAX_CONCURRENT_READS: usize = 12;
/// A job that could not be read before starts only below this, which keeps room for those that can.
const MAX_CONCURRENT_RETRIES: usize = 4;
/// How long a failure is held back while AAP stores its events, and at most.
const TEXT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_TEXT_WAIT: Duration = Duration::from_mins(1);

/// The part of the daemon that the watcher uses.
pub trait Environment {
    fn now(&self) -> Timestamp;
    fn aap(&self) -> Result<Arc<dyn Aap>, Fault>;
    fn settings(&self) -> Settings;
    fn metrics(&self) -> &Metrics;
    fn subscriptions(&self) -> RefMut<'_, JobSubscriptions>;
}

impl Environment for LeaderContext {
    fn now(&self) -> Timestamp {
        self.services.now()
    }

    fn aap(&self) -> Result<Arc<dyn Aap>, Fault> {
        self.services.aap()
    }

    fn settings(&self) -> Settings {
        self.services.settings.borrow().clone()
    }

    fn metrics(&self) -> &Metrics {
        &self.services.metrics
    }

    fn subscriptions(&self) -> RefMut<'_, JobSubscriptions> {
        self.subscriptions.borrow_mut()
    }
}

pub struct JobWatcher {
    env: Rc<dyn Environment>,
    rechecks: u64,
    list: Series,
    /// By template.
    searches: BTreeMap<u64, Series>,
    /// The jobs that are being read on their own, and those that wait for that.
    reads: BTreeMap<SubscriptionId, ScopedFuture>,
    queue: VecDeque<SubscriptionId>,
    timer: Option<ScopedFuture>,
}

/// Calls of one kind, made one at a time.
#[derive(Default)]
struct Series {
    running: Option<ScopedFuture>,
    failures: u32,
    last_ended: Option<Instant>,
    rest: Duration,
}

impl Series {
    fn is_due(&self, least_rest: Duration) -> bool {
        self.running.is_none() && self.last_ended.is_none_or(|ended| ended.elapsed() >= self.rest.max(least_rest))
    }

    /// Returns the fault if the leases should hear of it.
    fn end(&mut self, retry: &RetryPolicy, what: &str, rest: Duration, fault: Option<Fault>) -> Option<Fault> {
        (self.running, self.last_ended, self.rest) = (None, Some(Instant::now()), rest);
        let Some(fault) = fault else {
            self.failures = 0;
            return None;
        };
        self.rest = count_failure(&mut self.failures, retry, what, &fault);
        (self.failures > FAILURES_TOLERATED).then_some(fault)
    }
}

/// Returns how long to wait before the next try.
fn count_failure(failures: &mut u32, retry: &RetryPolicy, what: &str, fault: &Fault) -> Duration {
    *failures = failures.saturating_add(1);
    if failures.is_power_of_two() {
        tracing::warn!(%fault, "cannot {what}; trying again");
    }
    retry::delay(retry, *failures).max(fault.retry_after.unwrap_or_default().min(retry.stalled))
}

impl Actor for JobWatcher {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.tick(context);
    }
}

impl JobWatcher {
    pub fn new(env: Rc<dyn Environment>) -> Self {
        let (rechecks, list, searches, reads, queue, timer) = Default::default();
        Self { env, rechecks, list, searches, reads, queue, timer }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let settings = self.env.settings();
        if std::mem::replace(&mut self.rechecks, settings.rechecks) != settings.rechecks {
            self.searches.values_mut().chain([&mut self.list]).for_each(|series| series.last_ended = None);
            self.env.subscriptions().all.values_mut().for_each(|subscription| subscription.rests_until = None);
        }
        let interval = settings.policy.jobs.poll_interval;
        self.list(context);
        self.search(interval, context);
        self.queue_reads(context);
        self.timer =
            Some(ScopedFuture::new(context, self, sleep(interval), |watcher, (), context| watcher.tick(context)));
    }

    /// Makes a call in the background, and counts it in the metrics.
    fn call<T: 'static>(
        &self,
        context: &mut Context<Self>,
        operation: &'static str,
        call: impl AsyncFnOnce(Arc<dyn Aap>) -> Result<T, Fault> + 'static,
        then: impl FnOnce(&mut Self, Result<T, Fault>, &mut Context<Self>) + 'static,
    ) -> ScopedFuture {
        let (aap, began) = (self.env.aap(), Instant::now());
        ScopedFuture::new(context, self, async move { call(aap?).await }, move |watcher, result, context| {
            watcher.env.metrics().call(Service::Aap, operation, began.elapsed(), result.error());
            then(watcher, result, context);
        })
    }

    fn list(&mut self, context: &mut Context<Self>) {
        let wanted = |(id, subscription): (&SubscriptionId, &Subscription)| Some((*id, subscription.job_to_list()?));
        let asked: Vec<_> = self.env.subscriptions().all.iter().filter_map(wanted).collect();
        self.env.metrics().queue("jobs", asked.len());
        if asked.is_empty() || !self.list.is_due(Duration::ZERO) {
            return;
        }
        let jobs: Vec<_> = asked.iter().map(|(_, job)| *job).collect();
        let listing = async move |aap: Arc<dyn Aap>| aap.list(&jobs).await;
        self.list.running = Some(self.call(context, "poll", listing, move |watcher, result, context| {
            watcher.listed(&asked, result);
            watcher.queue_reads(context);
        }));
    }

    fn listed(&mut self, asked: &[(SubscriptionId, u64)], result: Result<Answers, Fault>) {
        let retry = &self.env.settings().policy.retry;
        let fault = self.list.end(retry, "poll AAP", Duration::ZERO, result.as_ref().err().cloned());
        let (answers, mut subscriptions) = (result.unwrap_or_default(), self.env.subscriptions());
        for (id, job) in asked {
            let Some(subscription) = subscriptions.all.get_mut(id) else { continue };
            match (&fault, answers.get(job)) {
                (Some(fault), _) => subscription.troubled(fault),
                (None, Some(Ok(None))) => subscription.stage = Stage::Examine,
                (None, Some(answer)) => self.answer(subscription, answer.clone()),
                (None, None) => {}
            }
        }
    }

    fn answer(&self, subscription: &mut Subscription, answer: Answer) {
        subscription.stage = Stage::List;
        match answer {
            Ok(Some(report)) => subscription.polled(report, self.env.now()),
            Ok(None) => {}
            Err(fault) => {
                let what = format!("read job {}", subscription.job.unwrap_or_default());
                let rest = count_failure(&mut subscription.failures, &self.env.settings().policy.retry, &what, &fault);
                subscription.rests_until = Instant::now().checked_add(rest);
                if subscription.failures > FAILURES_TOLERATED {
                    subscription.troubled(&fault);
                }
            }
        }
    }

    fn queue_reads(&mut self, context: &mut Context<Self>) {
        let (now, mut subscriptions) = (self.env.now(), self.env.subscriptions());
        let mut waiting = Vec::new();
        for (id, subscription) in &mut subscriptions.all {
            match subscription.stage {
                Stage::Explain { since, .. } if has_waited(since, now, MAX_TEXT_WAIT) => subscription.explained(None),
                Stage::List | Stage::Done => {}
                _ if self.reads.contains_key(id) => {}
                // An examination goes before a text, which only words what is already known.
                _ => waiting.push((subscription.failures, !matches!(subscription.stage, Stage::Examine), *id)),
            }
        }
        let is_wanted = |subscription: &Subscription| !matches!(subscription.stage, Stage::List | Stage::Done);
        self.reads.retain(|id, _| subscriptions.all.get(id).is_some_and(is_wanted));
        drop(subscriptions);
        waiting.sort_unstable();
        self.queue = waiting.into_iter().map(|(_, _, id)| id).collect();
        self.start_reads(context);
    }

    fn start_reads(&mut self, context: &mut Context<Self>) {
        let subscriptions = self.env.subscriptions();
        while let Some(&id) = self.queue.front() {
            let subscription = subscriptions.all.get(&id);
            let is_retry = subscription.is_some_and(|subscription| subscription.failures > 0);
            if self.reads.len() >= if is_retry { MAX_CONCURRENT_RETRIES } else { MAX_CONCURRENT_READS } {
                return;
            }
            self.queue.pop_front();
            let read = match subscription.map(|subscription| (subscription.job, &subscription.stage)) {
                Some((Some(job), Stage::Examine)) => self.examine(id, job, context),
                Some((Some(job), Stage::Explain { .. })) => self.explain(id, job, context),
                _ => continue,
            };
            self.reads.insert(id, read);
        }
    }

    fn examine(&self, id: SubscriptionId, job: u64, context: &mut Context<Self>) -> ScopedFuture {
        let examining = async move |aap: Arc<dyn Aap>| aap.examine(job).await;
        self.call(context, "poll", examining, move |watcher, answer, context| {
            watcher.reads.remove(&id);
            if let Some(subscription) = watcher.env.subscriptions().all.get_mut(&id) {
                watcher.answer(subscription, answer);
                if matches!(subscription.stage, Stage::Explain { .. }) {
                    watcher.queue.push_front(id);
                }
            }
            watcher.start_reads(context);
        })
    }

    fn explain(&self, id: SubscriptionId, job: u64, context: &mut Context<Self>) -> ScopedFuture {
        let fetching = async move |aap: Arc<dyn Aap>| aap.failure(job).await;
        self.call(context, "failure", fetching, move |watcher, text, context| {
            watcher.reads.remove(&id);
            let text = text.ok().flatten();
            if let Some(subscription) = watcher.env.subscriptions().all.get_mut(&id)
                && let Stage::Explain { since, .. } = subscription.stage
                && (text.is_some() || has_waited(since, watcher.env.now(), TEXT_PATIENCE))
            {
                subscription.explained(text);
            }
            watcher.start_reads(context);
        })
    }

    /// One search of a template serves every lease, from the lowest of their floors.
    fn search(&mut self, interval: Duration, context: &mut Context<Self>) {
        let mut wanted = BTreeMap::<u64, (u64, bool)>::new();
        for search in self.env.subscriptions().all.values().flat_map(|subscription| &subscription.searches) {
            let (floor, urgent) = wanted.entry(search.template).or_insert((search.floor, false));
            (*floor, *urgent) = (search.floor.min(*floor), *urgent || search.urgent);
        }
        self.searches.retain(|template, _| wanted.contains_key(template));
        for (template, (floor, urgent)) in wanted {
            let least_rest = if urgent { Duration::ZERO } else { interval.saturating_mul(DUPLICATE_WATCH_SLOWDOWN) };
            if self.searches.get(&template).is_some_and(|series| !series.is_due(least_rest)) {
                continue;
            }
            let (begun, began) = (self.env.now(), Instant::now());
            let searching = async move |aap: Arc<dyn Aap>| aap.search(template, floor).await;
            let running = self.call(context, "search", searching, move |watcher, result, _| {
                watcher.search_ended(template, began.elapsed(), result.as_ref().err().cloned());
                if let Ok(found) = result {
                    hand_out(&mut watcher.env.subscriptions(), (template, floor), begun, found);
                }
            });
            self.searches.entry(template).or_default().running = Some(running);
        }
    }

    fn search_ended(&mut self, template: u64, took: Duration, fault: Option<Fault>) {
        let (series, retry) = (self.searches.entry(template).or_default(), &self.env.settings().policy.retry);
        let Some(fault) = series.end(retry, "search AAP", took.saturating_mul(SEARCH_REST), fault) else { return };
        for subscription in self.env.subscriptions().all.values_mut() {
            if subscription.searches.iter().any(|search| search.urgent && search.template == template) {
                subscription.troubled(&fault);
            }
        }
    }
}

fn has_waited(since: Timestamp, now: Timestamp, time: Duration) -> bool {
    now.duration_since(since).unsigned_abs() >= time
}

/// Answers every search that this one covers.
fn hand_out(
    subscriptions: &mut JobSubscriptions,
    (template, floor): (u64, u64),
    begun: Timestamp,
    found: Vec<FoundJob>,
) {
    let mut by_token = BTreeMap::<String, Vec<JobReport>>::new();
    for FoundJob { token, job } in found {
        by_token.entry(token).or_default().push(job);
    }
    for subscription in subscriptions.all.values_mut() {
        for search in subscription.searches.clone() {
            if search.template == template && search.floor >= floor {
                let jobs = by_token.get(&search.token).cloned().unwrap_or_default();
                subscription.searched(search, begun, jobs);
            }
        }
    }
}
