//! The supervisor's hold on one lease actor: its input, and the log lines and Events of its progress.

use std::{rc::Rc, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    actors::{
        context::LeaderContext,
        lease::LeaseActor,
        messages::{ActorId, LeaseInput, Mailbox, RequestId},
        services::Settings,
        tasks::{spawn, supervise},
    },
    fault::Reason,
    lease::{Lease, Phase},
    plan::{Admission, HostBinding},
    text::sanitize,
};

/// Dropping it ends the actor.
pub struct LeaseHandle {
    pub id: ActorId,
    /// The actor's latest request to the limiter.
    pub request: RequestId,
    input: watch::Sender<LeaseInput>,
    announced: (Option<Phase>, Option<Reason>),
    unready_since: Timestamp,
    _actor: AbortOnDropHandle<()>,
}

impl LeaseHandle {
    pub fn start(
        leader: &Rc<LeaderContext>,
        supervisor: Rc<Mailbox>,
        lease: Arc<Lease>,
        binding: HostBinding,
        settings: &Settings,
        first_read: Timestamp,
    ) -> Self {
        let (key, headline) = (lease.key.clone(), lease.status.headline());
        let announced = (headline.phase, headline.reason);
        let (policy, rechecks) = (settings.policy.clone(), settings.rechecks);
        let (input, inputs) = watch::channel(LeaseInput { lease, binding, policy, rechecks, admission: None });
        let (id, unready_since, leader) = (leader.next_id(), leader.services.now(), leader.clone());
        let actor = spawn(async move {
            let build = || LeaseActor::new(leader.clone(), supervisor.clone(), id, inputs.clone(), first_read);
            supervise(&leader.services, key, build).await;
        });
        Self { id, request: 0, input, announced, unready_since, _actor: actor }
    }

    /// A lease that is made again under the same name gets a new actor.
    pub fn serves(&self, lease: &Lease) -> bool {
        self.input.borrow().lease.meta.uid == lease.meta.uid
    }

    pub fn binding(&self) -> HostBinding {
        self.input.borrow().binding.clone()
    }

    pub fn update(&self, lease: Arc<Lease>, binding: HostBinding, settings: &Settings) {
        let (policy, rechecks) = (settings.policy.clone(), settings.rechecks);
        self.input
            .send_modify(|input| *input = LeaseInput { lease, binding, policy, rechecks, admission: input.admission });
    }

    pub fn answer(&self, admission: Admission) {
        self.input.send_modify(|input| input.admission = Some((self.request, admission)));
    }

    /// Reports a change of phase or reason. It goes by the stored status, so a write whose reply was lost counts too.
    pub fn announce(&mut self, leader: &LeaderContext, lease: &Lease) {
        let (headline, now) = (lease.status.headline(), leader.services.now());
        let shown = (headline.phase, headline.reason);
        let Some(reason) = headline.reason.filter(|_| shown != self.announced && self.serves(lease)) else { return };
        let earlier = std::mem::replace(&mut self.announced, shown).0;
        match (earlier == Some(Phase::Ready), headline.phase == Some(Phase::Ready)) {
            (true, false) => self.unready_since = now,
            (false, true) => {
                let took = Duration::try_from(now.duration_since(self.unready_since)).unwrap_or_default();
                leader.services.metrics.became_ready(took);
            }
            _ => {}
        }
        let (host, message) = (sanitize(&self.input.borrow().binding.host_id), sanitize(headline.message));
        let phase = headline.phase.map_or("", <&str>::from);
        if headline.degraded {
            tracing::warn!(lease = %lease.key, %host, %phase, %reason, "{message}");
        } else {
            tracing::info!(lease = %lease.key, %host, %phase, %reason, "{message}");
        }
        leader.record_event(lease, reason, &message, headline.degraded);
    }

    pub fn log_dismissal(&self) {
        let LeaseInput { lease, binding, .. } = &*self.input.borrow();
        let what = if lease.is_deleted() { "The lease is released." } else { "The lease is no longer managed here." };
        tracing::info!(lease = %lease.key, host = %sanitize(&binding.host_id), "{what}");
    }
}
