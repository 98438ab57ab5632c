//! The supervisor's hold on one lease actor: its brief, and the log lines and Events of its progress.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use jiff::Timestamp;
use tokio::sync::watch;

use super::Supervisor;
use crate::{
    actors::{
        lease_actor::{Brief, LeaseActor},
        services::Settings,
        tasks::{Task, supervise},
        term::{Term, Ticket},
    },
    fault::Reason,
    lease::{Lease, Phase},
    plan::{Tenure, Turn},
    text::sanitize,
};

/// Dropping it ends the actor.
pub struct Member {
    pub ticket: Ticket,
    /// The number of the actor's latest request for a turn.
    pub ask: Ticket,
    brief: watch::Sender<Brief>,
    announced: (Option<Phase>, Option<Reason>),
    unready_since: Timestamp,
    _actor: Task,
}

impl Member {
    pub fn start(
        term: &Rc<Term>,
        supervisor: Addr<Supervisor>,
        lease: Arc<Lease>,
        tenure: Tenure,
        settings: &Settings,
        first_read: Timestamp,
    ) -> Self {
        let (key, headline) = (lease.key.clone(), lease.status.headline());
        let announced = (headline.phase, headline.reason);
        let (policy, rechecks) = (settings.policy.clone(), settings.rechecks);
        let (brief, briefs) = watch::channel(Brief { lease, tenure, policy, rechecks, turn: None });
        let (ticket, unready_since, term) = (term.ticket(), term.services.now(), term.clone());
        let actor = Task::spawn(async move {
            let build = || LeaseActor::new(term.clone(), supervisor.clone(), ticket, briefs.clone(), first_read);
            supervise(&term.services, key, build).await;
        });
        Self { ticket, ask: 0, brief, announced, unready_since, _actor: actor }
    }

    /// A lease that is made again under the same name gets a new actor.
    pub fn serves(&self, lease: &Lease) -> bool {
        self.brief.borrow().lease.meta.uid == lease.meta.uid
    }

    pub fn tenure(&self) -> Tenure {
        self.brief.borrow().tenure.clone()
    }

    pub fn brief(&self, lease: Arc<Lease>, tenure: Tenure, settings: &Settings) {
        let (policy, rechecks) = (settings.policy.clone(), settings.rechecks);
        self.brief.send_modify(|brief| *brief = Brief { lease, tenure, policy, rechecks, turn: brief.turn });
    }

    pub fn answer(&self, turn: Turn) {
        self.brief.send_modify(|brief| brief.turn = Some((self.ask, turn)));
    }

    /// Reports a change of phase or reason. It goes by the stored status, so a write whose reply was lost counts too.
    pub fn announce(&mut self, term: &Term, lease: &Lease) {
        let (headline, now) = (lease.status.headline(), term.services.now());
        let shown = (headline.phase, headline.reason);
        let Some(reason) = headline.reason.filter(|_| shown != self.announced && self.serves(lease)) else { return };
        let earlier = std::mem::replace(&mut self.announced, shown).0;
        match (earlier == Some(Phase::Ready), headline.phase == Some(Phase::Ready)) {
            (true, false) => self.unready_since = now,
            (false, true) => {
                let took = Duration::try_from(now.duration_since(self.unready_since)).unwrap_or_default();
                term.services.metrics.became_ready(took);
            }
            _ => {}
        }
        let (host, message) = (sanitize(&self.brief.borrow().tenure.host_id), sanitize(headline.message));
        let phase = headline.phase.map_or("", <&str>::from);
        if headline.degraded {
            tracing::warn!(lease = %lease.key, %host, %phase, %reason, "{message}");
        } else {
            tracing::info!(lease = %lease.key, %host, %phase, %reason, "{message}");
        }
        term.record_event(lease, reason, &message, headline.degraded);
    }

    pub fn log_dismissal(&self) {
        let Brief { lease, tenure, .. } = &*self.brief.borrow();
        let what = if lease.is_deleted() { "The lease is released." } else { "The lease is no longer managed here." };
        tracing::info!(lease = %lease.key, host = %sanitize(&tenure.host_id), "{what}");
    }
}
