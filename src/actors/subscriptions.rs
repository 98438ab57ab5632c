//! What each lease actor wants to hear from AAP. It is kept outside the job watcher, so that it survives a panic there.

use std::collections::BTreeMap;

use actix::{Message, Recipient};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    fault::{Fault, Reason},
    job::{JobProgress, JobReport},
    plan::{Observation, Search},
};

pub struct Observed(pub Observation);

impl Message for Observed {
    type Result = ();
}

/// Rises with each new subscription. A call answers only those that were made before it, so that an actor which
/// subscribes again gets a fresh report.
pub type SubscriptionId = u64;

#[derive(Default)]
pub struct JobSubscriptions {
    pub all: BTreeMap<SubscriptionId, Subscription>,
    by_actor: BTreeMap<u64, SubscriptionId>,
    latest: SubscriptionId,
}

pub struct Subscription {
    pub job: Option<u64>,
    pub searches: Vec<Search>,
    pub stage: Stage,
    /// How often in a row this job alone could not be read.
    pub failures: u32,
    pub rests_until: Option<Instant>,
    actor: Recipient<Observed>,
    last_listed: Option<Timestamp>,
    told: Option<JobReport>,
    told_of_trouble: Option<Reason>,
}

/// What the watcher does next about a subscription's job.
pub enum Stage {
    /// Look for it in the next list.
    List,
    /// Read it on its own, since the list could not tell.
    Examine,
    /// Fetch the failed task, so that the first status to show the failure also explains it.
    Explain { report: JobReport, since: Timestamp },
    /// Nothing: its success is proved, and has been told.
    Done,
}

impl JobSubscriptions {
    pub fn set(
        &mut self,
        actor: u64,
        job: Option<u64>,
        searches: Vec<Search>,
        recipient: impl FnOnce() -> Recipient<Observed>,
    ) {
        if job.is_none() && searches.is_empty() {
            return self.remove(actor);
        }
        let current = self.by_actor.get(&actor).and_then(|id| self.all.get_mut(id));
        if let Some(subscription) = current.filter(|subscription| subscription.job == job) {
            subscription.searches = searches;
            return;
        }
        self.remove(actor);
        self.latest += 1;
        self.by_actor.insert(actor, self.latest);
        self.all.insert(self.latest, Subscription::new(job, searches, recipient()));
    }

    pub fn remove(&mut self, actor: u64) {
        if let Some(id) = self.by_actor.remove(&actor) {
            self.all.remove(&id);
        }
    }
}

impl Subscription {
    fn new(job: Option<u64>, searches: Vec<Search>, actor: Recipient<Observed>) -> Self {
        let (failures, rests_until, last_listed, told, told_of_trouble) = Default::default();
        Self { job, searches, stage: Stage::List, failures, rests_until, actor, last_listed, told, told_of_trouble }
    }

    pub fn job_to_list(&self) -> Option<u64> {
        self.job
            .filter(|_| matches!(self.stage, Stage::List) && self.rests_until.is_none_or(|end| end <= Instant::now()))
    }

    pub fn polled(&mut self, report: JobReport, now: Timestamp) {
        (self.stage, self.failures, self.rests_until) = (Stage::List, 0, None);
        if !matches!(report.progress, JobProgress::Purged | JobProgress::Hidden) {
            self.last_listed = Some(now);
        }
        let told_failed = self.told.as_ref().is_some_and(|told| told.progress == JobProgress::Failed);
        match report.progress {
            JobProgress::Failed if told_failed => {}
            JobProgress::Failed => self.stage = Stage::Explain { report, since: now },
            _ if self.told.as_ref() == Some(&report) => {}
            _ => self.tell_of_job(report),
        }
    }

    /// Passes on the failure, with the failed task's text if there is any.
    pub fn explained(&mut self, text: Option<String>) {
        if let Stage::Explain { report, .. } = &self.stage {
            let explanation = text.filter(|text| !text.is_empty()).unwrap_or_else(|| report.explanation.clone());
            self.tell_of_job(JobReport { explanation, ..report.clone() });
        }
    }

    pub fn searched(&mut self, search: Search, begun: Timestamp, jobs: Vec<JobReport>) {
        // Any result says that the trouble is over, which a mere watch that found nothing does not show.
        let is_news = search.urgent || jobs.iter().any(|job| job.progress.is_active());
        let awaits_more = self.job.is_some() || self.searches.iter().any(|search| search.urgent);
        if is_news || !awaits_more || self.told_of_trouble.is_none() {
            self.told_of_trouble = None;
            self.actor.do_send(Observed(Observation::Searched { token: search.token, begun, jobs }));
        }
    }

    pub fn troubled(&mut self, fault: &Fault) {
        if self.told_of_trouble.replace(fault.reason) != Some(fault.reason) {
            // The next report has to go out even if it is the same: it says that the trouble is over.
            self.told = None;
            self.actor.do_send(Observed(Observation::JobsUnavailable(fault.clone())));
        }
    }

    fn tell_of_job(&mut self, report: JobReport) {
        self.stage = if report.progress == JobProgress::Succeeded { Stage::Done } else { Stage::List };
        (self.told, self.told_of_trouble) = (Some(report.clone()), None);
        self.actor.do_send(Observed(Observation::Job { report, last_listed: self.last_listed }));
    }
}
