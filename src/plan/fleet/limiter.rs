//! The fleet's brakes: the guard, the cap on running jobs and the stagger of power-on. First come, first served.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::HostBinding;
use crate::{
    config::{GuardScope, Policy},
    lease::{Guard, Lease, LeaseKey},
    plan::{Admission, AdmissionRequest, Previous, Work, admission::stagger_group, schedule::later},
};

type Seq = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Launch,
    /// One for each value of the stagger label.
    PowerOn(String),
}

#[derive(Clone, Debug, Default)]
struct Queue {
    waiting: BTreeMap<Seq, LeaseKey>,
    /// Those in `waiting` that have not been told that they are queued.
    untold: BTreeSet<LeaseKey>,
    granted: BTreeSet<LeaseKey>,
    /// When the last power-on was done with.
    last_used: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct Applicant {
    request: AdmissionRequest,
    admission: Admission,
    seq: Seq,
    asked_at: Timestamp,
    host: String,
    lane: Option<Lane>,
}

#[derive(Clone, Debug, Default)]
pub struct Limiter {
    policy: Arc<Policy>,
    guard: Guard,
    last_seq: Seq,
    applicants: BTreeMap<LeaseKey, Applicant>,
    at_guard: BTreeMap<Seq, LeaseKey>,
    /// Those at the guard that it does not hold, and has yet to count.
    uncounted: BTreeSet<Seq>,
    lanes: BTreeMap<Lane, Queue>,
    /// The lanes to look at again, and from when.
    reviews: BTreeSet<(Timestamp, Lane)>,
    running: BTreeSet<LeaseKey>,
    answers: BTreeMap<LeaseKey, (AdmissionRequest, Admission)>,
}

impl Limiter {
    pub fn new(policy: Arc<Policy>, guard: Guard) -> Self {
        Self { policy, guard, ..Self::default() }
    }

    pub fn reconfigure(&mut self, policy: Arc<Policy>) {
        self.policy = policy;
        self.reviews.extend(self.lanes.keys().map(|lane| (Timestamp::MIN, lane.clone())));
        self.judge_all_at_guard();
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// Counts the lease towards `aap.max_running` while we follow a job of it. `None` is a lease that is not ours.
    pub fn track(&mut self, key: &LeaseKey, lease: Option<&Lease>) {
        if lease.is_some_and(|lease| Previous::of(lease).holds_job_slot()) {
            self.running.insert(key.clone());
        } else if self.running.remove(key) {
            self.reviews.insert((Timestamp::MIN, Lane::Launch));
        }
    }

    /// Replaces whatever the lease asked for before. A granted turn is its own until it withdraws.
    pub fn ask(&mut self, key: &LeaseKey, request: AdmissionRequest, binding: &HostBinding, now: Timestamp) {
        self.withdraw(key, now);
        self.last_seq += 1;
        let lane = match request.work {
            Work::Launch => Some(Lane::Launch),
            Work::PowerOn => stagger_group(&self.policy, binding.entry.as_deref()).cloned().map(Lane::PowerOn),
            Work::PowerOff => None,
        };
        let (seq, host) = (self.last_seq, binding.host_id.clone());
        self.applicants
            .insert(key.clone(), Applicant { request, admission: Admission::Asked, seq, asked_at: now, host, lane });
        if request.disrupts {
            self.at_guard.insert(seq, key.clone());
            self.judge_at_guard(key);
        } else {
            self.join_lane(key);
        }
    }

    pub fn withdraw(&mut self, key: &LeaseKey, now: Timestamp) {
        let Some(applicant) = self.applicants.remove(key) else { return };
        self.answers.remove(key);
        self.at_guard.remove(&applicant.seq);
        self.uncounted.remove(&applicant.seq);
        let Some((queue, lane)) = applicant.lane.and_then(|lane| Some((self.lanes.get_mut(&lane)?, lane))) else {
            return;
        };
        queue.waiting.remove(&applicant.seq);
        queue.untold.remove(key);
        if queue.granted.remove(key) {
            queue.last_used = Some(now);
            self.reviews.insert((Timestamp::MIN, lane));
        }
    }

    /// The guard that has to be stored before those who wait at it can be answered.
    pub fn guard_to_store(&self, now: Timestamp) -> Option<Guard> {
        let limit = self.policy.guard.filter(|_| !self.uncounted.is_empty())?;
        let (mut guard, scope) = (self.guard.clone(), self.policy.guard_scope);
        guard.forget_old_disruptions(limit, now);
        for key in self.uncounted.iter().filter_map(|seq| self.at_guard.get(seq)) {
            if let Some(applicant) = self.applicants.get(key).filter(|_| !guard.holds(scope, &key.namespace)) {
                let namespace = (scope == GuardScope::Namespace).then_some(&*key.namespace);
                guard.count(limit, namespace, &applicant.host, now.max(applicant.asked_at));
            }
        }
        Some(guard)
    }

    /// Takes in the stored guard, unless we have a newer one.
    pub fn put_guard(&mut self, guard: Guard) {
        if guard.version.is_none() || guard.version > self.guard.version {
            self.guard = guard;
        }
        self.judge_all_at_guard();
    }

    /// The turns that have changed.
    pub fn take_answers(&mut self, now: Timestamp) -> BTreeMap<LeaseKey, (AdmissionRequest, Admission)> {
        while self.next_review().is_some_and(|time| time <= now)
            && let Some((_, lane)) = self.reviews.pop_first()
        {
            self.review(lane, now);
        }
        std::mem::take(&mut self.answers)
    }

    /// When `take_answers` may have something new, if nothing else happens.
    pub fn next_review(&self) -> Option<Timestamp> {
        self.reviews.first().map(|(time, _)| *time)
    }

    fn judge_all_at_guard(&mut self) {
        for key in self.at_guard.values().cloned().collect::<Vec<_>>() {
            self.judge_at_guard(&key);
        }
    }

    /// A disruption passes once the stored guard has counted it.
    fn judge_at_guard(&mut self, key: &LeaseKey) {
        let Some(applicant) = self.applicants.get(key) else { return };
        self.uncounted.remove(&applicant.seq);
        if self.guard.recent.get(&applicant.host).is_some_and(|counted| *counted >= applicant.asked_at) {
            self.at_guard.remove(&applicant.seq);
            self.join_lane(key);
        } else if self.guard.holds(self.policy.guard_scope, &key.namespace) {
            self.answer(key, Admission::Held);
        } else {
            self.uncounted.insert(applicant.seq);
        }
    }

    fn join_lane(&mut self, key: &LeaseKey) {
        let Some(applicant) = self.applicants.get(key) else { return };
        let Some(lane) = applicant.lane.clone() else { return self.answer(key, Admission::Granted) };
        let queue = self.lanes.entry(lane.clone()).or_default();
        queue.waiting.insert(applicant.seq, key.clone());
        queue.untold.insert(key.clone());
        self.reviews.insert((Timestamp::MIN, lane));
    }

    fn review(&mut self, lane: Lane, now: Timestamp) {
        let Some(mut queue) = self.lanes.remove(&lane) else { return };
        let interval = self.policy.power.stagger.as_ref().map(|stagger| stagger.interval).unwrap_or_default();
        let open_at = queue.last_used.map_or(now, |time| later(time, interval));
        while !queue.waiting.is_empty() {
            let full =
                match lane {
                    Lane::Launch => self.policy.jobs.max_running.is_some_and(|most| {
                        self.running.len() + queue.granted.difference(&self.running).count() >= most
                    }),
                    Lane::PowerOn(_) => !queue.granted.is_empty() || now < open_at,
                };
            if full {
                std::mem::take(&mut queue.untold).iter().for_each(|key| self.answer(key, Admission::Queued));
            }
            // The rest wait before they record an intent, so a crash leaves few to search for.
            if full || queue.granted.len() >= self.policy.jobs.max_concurrent_launches {
                break;
            }
            let Some((_, key)) = queue.waiting.pop_first() else { break };
            self.answer(&key, Admission::Granted);
            queue.untold.remove(&key);
            queue.granted.insert(key);
        }
        if lane != Lane::Launch && now < open_at && !queue.waiting.is_empty() {
            self.reviews.insert((open_at, lane.clone()));
        }
        self.lanes.insert(lane, queue);
    }

    fn answer(&mut self, key: &LeaseKey, admission: Admission) {
        if let Some(applicant) = self.applicants.get_mut(key).filter(|applicant| applicant.admission != admission) {
            applicant.admission = admission;
            self.answers.insert(key.clone(), (applicant.request, admission));
        }
    }
}
