//! What each lease actor wants to hear from AAP. It is kept outside the job watcher, so that it survives a panic there.

use std::collections::BTreeMap;

use actix::{Message, Recipient};
use jiff::Timestamp;

use super::term::Ticket;
use crate::{
    fault::{Fault, Reason},
    job::{JobProgress, JobReport},
    plan::{Observation, Search},
};

pub struct Observed(pub Observation);

impl Message for Observed {
    type Result = ();
}

#[derive(Default)]
pub struct Interests(pub BTreeMap<Ticket, Interest>);

pub struct Interest {
    pub job: Option<u64>,
    pub searches: Vec<Search>,
    /// A failure that waits for its text, and since when.
    pub unexplained: Option<(JobReport, Timestamp)>,
    actor: Recipient<Observed>,
    last_listed: Option<Timestamp>,
    told: Option<JobReport>,
    told_of_trouble: Option<Reason>,
}

impl Interests {
    pub fn set(
        &mut self,
        ticket: Ticket,
        job: Option<u64>,
        searches: Vec<Search>,
        actor: impl FnOnce() -> Recipient<Observed>,
    ) {
        if job.is_none() && searches.is_empty() {
            return self.remove(ticket);
        }
        match self.0.get_mut(&ticket).filter(|interest| interest.job == job) {
            Some(interest) => interest.searches = searches,
            None => {
                let (unexplained, last_listed, told, told_of_trouble) = Default::default();
                let actor = actor();
                self.0
                    .insert(ticket, Interest { job, searches, unexplained, actor, last_listed, told, told_of_trouble });
            }
        }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.0.remove(&ticket);
    }
}

impl Interest {
    /// The job to poll. One that has failed has nothing more to show.
    pub fn job_to_poll(&self) -> Option<u64> {
        self.job.filter(|_| self.unexplained.is_none())
    }

    pub fn polled(&mut self, report: &JobReport, now: Timestamp) {
        if !matches!(report.progress, JobProgress::Purged | JobProgress::Hidden) {
            self.last_listed = Some(now);
        }
        let told_failed = self.told.as_ref().is_some_and(|told| told.progress == JobProgress::Failed);
        match report.progress {
            JobProgress::Failed if told_failed => {}
            JobProgress::Failed => self.unexplained = Some((report.clone(), now)),
            _ if self.told.as_ref() == Some(report) => {}
            _ => self.tell_of_job(report.clone()),
        }
    }

    /// Passes on the failure, with the failed task's text if there is any.
    pub fn explained(&mut self, text: Option<String>) {
        if let Some((report, _)) = self.unexplained.take() {
            let explanation = text.filter(|text| !text.is_empty()).unwrap_or(report.explanation);
            self.tell_of_job(JobReport { explanation, ..report });
        }
    }

    pub fn searched(&mut self, token: String, begun: Timestamp, jobs: Vec<JobReport>) {
        self.told_of_trouble = None;
        self.actor.do_send(Observed(Observation::Searched { token, begun, jobs }));
    }

    pub fn troubled(&mut self, fault: &Fault) {
        if self.told_of_trouble.replace(fault.reason) != Some(fault.reason) {
            // The next report has to go out even if it is the same: it says that the trouble is over.
            self.told = None;
            self.actor.do_send(Observed(Observation::JobsUnavailable(fault.clone())));
        }
    }

    fn tell_of_job(&mut self, report: JobReport) {
        (self.told, self.told_of_trouble) = (Some(report.clone()), None);
        self.actor.do_send(Observed(Observation::Job { report, last_listed: self.last_listed }));
    }
}
