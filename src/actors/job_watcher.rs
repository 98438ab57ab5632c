//! The one actor that follows jobs in AAP, so that a thousand leases cost little more than one.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use actix::{Actor, Context};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{interests::Interest, services::Services, tasks::Errand, term::Term};
use crate::{
    fault::Fault,
    job::{FoundJob, JobReport},
    telemetry::Service,
};

/// One failed call is not worth a status write to every lease with a job.
const FAILURES_TOLERATED: u32 = 1;
/// A search reads every launch above its floor, so AAP gets this many times as long to rest.
const SEARCH_REST: u32 = 4;
/// Watching for a twin is this many times slower than polling.
const TWIN_WATCH_SLOWDOWN: u32 = 5;
const TEXTS_AT_ONCE: usize = 8;
const TEXTS_PER_ROUND: usize = 64;
/// How long a failure is held back while AAP stores its events, and at most.
const TEXT_PATIENCE: Duration = Duration::from_secs(10);
const TEXT_LIMIT: Duration = Duration::from_mins(1);

pub struct JobWatcher {
    term: Rc<Term>,
    rechecks: u64,
    polls: Round,
    searches: Round,
    texts: Option<Errand>,
    timer: Option<Errand>,
}

/// Calls of one kind, made one at a time.
#[derive(Default)]
struct Round {
    running: Option<Errand>,
    failures: u32,
    last_ended: Option<Instant>,
    rest: Duration,
}

impl Round {
    fn is_due(&self, least_rest: Duration) -> bool {
        self.running.is_none() && self.last_ended.is_none_or(|ended| ended.elapsed() >= self.rest.max(least_rest))
    }

    /// Returns the fault if the leases should hear of it.
    fn end(&mut self, services: &Services, what: &str, rest: Duration, fault: Option<Fault>) -> Option<Fault> {
        (self.running, self.last_ended, self.rest) = (None, Some(Instant::now()), rest);
        let Some(fault) = fault else {
            self.failures = 0;
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        let asked = fault.retry_after.unwrap_or_default().min(services.policy().retry.stalled);
        self.rest = services.backoff(self.failures).max(asked);
        if self.failures.is_power_of_two() {
            tracing::warn!(%fault, "cannot {what}; trying again");
        }
        (self.failures > FAILURES_TOLERATED).then_some(fault)
    }
}

impl Actor for JobWatcher {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.tick(context);
    }
}

impl JobWatcher {
    pub fn new(term: Rc<Term>) -> Self {
        Self { term, rechecks: 0, polls: Round::default(), searches: Round::default(), texts: None, timer: None }
    }

    fn for_each_interest(&self, visit: impl FnMut(&mut Interest)) {
        self.term.interests.borrow_mut().0.values_mut().for_each(visit);
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let settings = self.term.services.settings.borrow().clone();
        if std::mem::replace(&mut self.rechecks, settings.rechecks) != settings.rechecks {
            (self.polls.last_ended, self.searches.last_ended) = (None, None);
        }
        let interval = settings.policy.jobs.poll_interval;
        self.poll(context);
        self.search(interval, context);
        self.explain(context);
        self.timer = Some(Errand::new(context, self, sleep(interval), |watcher, (), context| watcher.tick(context)));
    }

    fn poll(&mut self, context: &mut Context<Self>) {
        let mut ids = Vec::new();
        self.for_each_interest(|interest| ids.extend(interest.job_to_poll()));
        self.term.services.metrics.queue("jobs", ids.len());
        if ids.is_empty() || !self.polls.is_due(Duration::ZERO) {
            return;
        }
        let services = self.term.services.clone();
        let polling = async move { services.call(Service::Aap, "poll", services.aap()?.poll(&ids)).await };
        self.polls.running = Some(Errand::new(context, self, polling, Self::polled));
    }

    fn polled(&mut self, result: Result<Vec<JobReport>, Fault>, context: &mut Context<Self>) {
        let (services, fault) = (&self.term.services, result.as_ref().err().cloned());
        let fault = self.polls.end(services, "poll AAP", Duration::ZERO, fault);
        let reports: BTreeMap<u64, JobReport> = result.into_iter().flatten().map(|job| (job.id, job)).collect();
        let now = services.now();
        self.for_each_interest(|interest| match (interest.job_to_poll(), &fault) {
            (Some(_), Some(fault)) => interest.troubled(fault),
            (Some(id), None) => reports.get(&id).into_iter().for_each(|report| interest.polled(report, now)),
            (None, _) => {}
        });
        self.explain(context);
    }

    /// One search for each template serves every lease, from the lowest of their floors.
    fn search(&mut self, interval: Duration, context: &mut Context<Self>) {
        let (mut floors, mut urgent) = (BTreeMap::<u64, u64>::new(), false);
        self.for_each_interest(|interest| {
            for search in &interest.searches {
                let floor = floors.entry(search.template).or_insert(search.floor);
                *floor = search.floor.min(*floor);
                urgent |= search.urgent;
            }
        });
        let least_rest = if urgent { Duration::ZERO } else { interval.saturating_mul(TWIN_WATCH_SLOWDOWN) };
        if floors.is_empty() || !self.searches.is_due(least_rest) {
            return;
        }
        let (term, began) = (self.term.clone(), Instant::now());
        let searching = async move {
            let (services, mut fault) = (&term.services, None);
            for (template, floor) in floors {
                let begun = services.now();
                let search = async { services.aap()?.search(template, floor).await };
                match services.call(Service::Aap, "search", search).await {
                    Ok(found) => hand_out(&term, (template, floor), begun, found),
                    Err(failure) => fault = Some((template, failure)),
                }
            }
            fault
        };
        self.searches.running = Some(Errand::new(context, self, searching, move |watcher, failure, _| {
            let (template, fault) = failure.unzip();
            let rest = began.elapsed().saturating_mul(SEARCH_REST);
            let Some(fault) = watcher.searches.end(&watcher.term.services, "search AAP", rest, fault) else { return };
            watcher.for_each_interest(|interest| {
                if interest.searches.iter().any(|search| search.urgent && Some(search.template) == template) {
                    interest.troubled(&fault);
                }
            });
        }));
    }

    /// Fetches the failed task of each failed job, so that the first status to show the failure also explains it.
    fn explain(&mut self, context: &mut Context<Self>) {
        let (services, now) = (self.term.services.clone(), self.term.services.now());
        let mut ids = Vec::new();
        self.for_each_interest(|interest| match &interest.unexplained {
            Some((_, since)) if has_waited(*since, now, TEXT_LIMIT) => interest.explained(None),
            Some((report, _)) if ids.len() < TEXTS_PER_ROUND => ids.push(report.id),
            _ => {}
        });
        if ids.is_empty() || self.texts.is_some() {
            return;
        }
        let fetching = stream::iter(ids).map(move |id| {
            let services = services.clone();
            async move {
                let text = services.call(Service::Aap, "failure", async { services.aap()?.failure(id).await }).await;
                (id, text.ok().flatten())
            }
        });
        self.texts =
            Some(Errand::new(context, self, fetching.buffer_unordered(TEXTS_AT_ONCE).collect(), Self::explained));
    }

    fn explained(&mut self, texts: BTreeMap<u64, Option<String>>, context: &mut Context<Self>) {
        self.texts = None;
        let now = self.term.services.now();
        self.for_each_interest(|interest| {
            if let Some((report, since)) = &interest.unexplained
                && let Some(text) = texts.get(&report.id)
                && (text.is_some() || has_waited(*since, now, TEXT_PATIENCE))
            {
                interest.explained(text.clone());
            }
        });
        if texts.values().all(Option::is_some) {
            self.explain(context);
        }
    }
}

fn has_waited(since: Timestamp, now: Timestamp, time: Duration) -> bool {
    now.duration_since(since).unsigned_abs() >= time
}

/// Answers every search that this one covers.
fn hand_out(term: &Term, (template, floor): (u64, u64), begun: Timestamp, found: Vec<FoundJob>) {
    let mut by_token = BTreeMap::<String, Vec<JobReport>>::new();
    for FoundJob { token, job } in found {
        by_token.entry(token).or_default().push(job);
    }
    for interest in term.interests.borrow_mut().0.values_mut() {
        for search in interest.searches.clone() {
            if search.template == template && search.floor >= floor {
                let jobs = by_token.get(&search.token).cloned().unwrap_or_default();
                interest.searched(search.token, begun, jobs);
            }
        }
    }
}
