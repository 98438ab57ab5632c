//! One actor for each lease. It calls `decide` after everything that it learns, and does what that says.

mod actions;
mod probes;
mod writes;

use std::{rc::Rc, sync::Arc};

use actix::{Actor, ActorContext, Addr, Context, Handler};
use jiff::Timestamp;
use tokio::sync::watch;

use self::{probes::Probes, writes::Writes};
use super::{
    interests::Observed,
    slots::Slot,
    supervisor::{Ask, Supervisor},
    tasks::Errand,
    term::{Busy, Term, Ticket},
};
use crate::{
    config::Policy,
    fault::Fault,
    lease::Lease,
    plan::{self, Need, Notice, Observation, Observations, Situation, Tenure, Turn},
    retry,
    text::sanitize,
};

/// What the supervisor tells a lease actor. Only the newest counts, so a burst of changes costs one decision.
#[derive(Clone)]
pub struct Brief {
    pub lease: Arc<Lease>,
    pub tenure: Tenure,
    pub policy: Arc<Policy>,
    pub rechecks: u64,
    /// The answer to the request for a turn with this number.
    pub turn: Option<(Ticket, Turn)>,
}

pub struct LeaseActor {
    term: Rc<Term>,
    supervisor: Addr<Supervisor>,
    ticket: Ticket,
    briefs: watch::Receiver<Brief>,
    brief: Brief,
    seen: Observations,
    writes: Writes,
    probes: Probes,
    action: Option<Errand>,
    asked: Option<(Ticket, Need)>,
    last_notice: Option<Notice>,
    timer: Option<(Timestamp, Errand)>,
    listening: Option<Errand>,
    busy: Option<Busy>,
}

impl Actor for LeaseActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.listen(self.briefs.clone(), context);
    }
}

impl Handler<Observed> for LeaseActor {
    type Result = ();

    fn handle(&mut self, Observed(observation): Observed, context: &mut Context<Self>) {
        self.observe(observation, context);
    }
}

impl Drop for LeaseActor {
    fn drop(&mut self) {
        self.want_turn(None);
        self.term.interests.borrow_mut().remove(self.ticket);
    }
}

impl LeaseActor {
    pub fn new(
        term: Rc<Term>,
        supervisor: Addr<Supervisor>,
        ticket: Ticket,
        mut briefs: watch::Receiver<Brief>,
        first_read: Timestamp,
    ) -> Self {
        let brief = briefs.borrow_and_update().clone();
        Self {
            term,
            supervisor,
            ticket,
            briefs,
            brief,
            seen: Observations::first_reading_at(first_read),
            writes: Writes::default(),
            probes: Probes::default(),
            action: None,
            asked: None,
            last_notice: None,
            timer: None,
            listening: None,
            busy: None,
        }
    }

    fn listen(&mut self, mut briefs: watch::Receiver<Brief>, context: &mut Context<Self>) {
        let changed = async move { briefs.changed().await.map(|()| briefs) };
        self.listening = Some(Errand::new(context, self, changed, |actor, briefs, context| match briefs {
            Ok(briefs) => actor.listen(briefs, context),
            Err(_) => context.stop(),
        }));
        self.step(None, context);
    }

    fn note(&mut self, observation: Observation) {
        self.seen.note(observation, self.term.services.now(), &self.brief.policy.retry, retry::delay);
    }

    fn observe(&mut self, observation: Observation, context: &mut Context<Self>) {
        self.note(observation);
        self.step(None, context);
    }

    /// Decides, unless a commit is in flight. `slot` is one that the lease has been waiting for.
    fn step(&mut self, slot: Option<Slot>, context: &mut Context<Self>) {
        if self.writes.in_flight() || !self.take_brief() {
            return;
        }
        let Brief { lease, tenure, policy, .. } = &self.brief;
        let (seen, now, nonce) = (&self.seen, self.term.services.now(), fastrand::u64(..));
        let mut decision = plan::decide(Situation { lease, tenure, seen, policy, now, nonce });

        let (wants, final_word) = (std::mem::take(&mut decision.wants), decision.writes.is_empty());
        if !self.seen.is_acting() {
            // A lease that cannot write cannot use a turn.
            self.want_turn(wants.turn.filter(|_| !self.writes.is_paused()));
        }
        self.probe(wants, final_word, context);
        self.wake_at(decision.wake, context);
        if final_word {
            self.writes.want_none();
            self.give_notice(decision.notice);
        } else {
            self.write(decision, slot, context);
        }
        let busy = self.seen.is_acting() || self.writes.is_busy();
        self.busy = busy.then(|| self.term.busy());
    }

    /// Returns false once the supervisor has dismissed this actor.
    fn take_brief(&mut self) -> bool {
        match self.briefs.has_changed() {
            Ok(true) => {}
            unchanged => return unchanged.is_ok(),
        }
        let earlier = std::mem::replace(&mut self.brief, self.briefs.borrow_and_update().clone());
        let (was, is) = (&earlier.lease.meta, &self.brief.lease.meta);
        if (was.generation, was.deleted, &was.annotations) != (is.generation, is.deleted, &is.annotations) {
            self.writes.note_edit();
        }
        if earlier.tenure.entry != self.brief.tenure.entry {
            self.probes.leave_bmc();
        }
        if earlier.rechecks != self.brief.rechecks {
            self.writes.end_pause();
            self.note(Observation::Recheck);
        }
        if let Some(((asked, need), (answered, turn))) = self.asked.zip(self.brief.turn)
            && asked == answered
        {
            if turn == Turn::Granted && earlier.turn != self.brief.turn {
                // The watcher reports only changes, and a launch needs a fresh word on the last job.
                self.term.interests.borrow_mut().remove(self.ticket);
            }
            self.note(Observation::Turn(Some((need, turn))));
        }
        true
    }

    fn want_turn(&mut self, need: Option<Need>) {
        if need != self.asked.map(|(_, need)| need) {
            let number = self.term.ticket();
            self.asked = need.map(|need| (number, need));
            self.note(Observation::Turn(need.map(|need| (need, Turn::Asked))));
            self.supervisor.do_send(Ask { key: self.brief.lease.key.clone(), ticket: self.ticket, number, need });
        }
    }

    fn wake_at(&mut self, time: Option<Timestamp>, context: &mut Context<Self>) {
        if time != self.timer.as_ref().map(|(time, _)| *time) {
            self.timer = time.map(|time| {
                let timer = Errand::new(context, self, self.term.services.sleep_until(time), |actor, (), context| {
                    actor.timer = None;
                    actor.step(None, context);
                });
                (time, timer)
            });
        }
    }

    /// Decisions repeat a notice for as long as it applies. It is given once.
    fn give_notice(&mut self, notice: Option<Notice>) {
        if let Some(Notice { reason, message }) = notice.as_ref().filter(|_| notice != self.last_notice) {
            tracing::warn!(lease = %self.brief.lease.key, host = %self.host_name(), %reason, "{message}");
            self.term.record_event(&self.brief.lease, *reason, message, true);
        }
        self.last_notice = notice;
    }

    fn host_name(&self) -> String {
        sanitize(&self.brief.tenure.host_id)
    }

    /// The log has the cause that a status must keep from tenants.
    fn log_fault(&self, what: impl std::fmt::Display, fault: &Fault) {
        tracing::warn!(lease = %self.brief.lease.key, host = %self.host_name(), reason = %fault.reason, "{what}: {fault}");
    }
}
