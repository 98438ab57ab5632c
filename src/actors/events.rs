//! Kubernetes Events, which wait whenever a status does.

use futures::StreamExt;
use tokio::sync::mpsc;

use super::{
    slots::Rank,
    term::{Busy, Term},
};
use crate::{fault::Reason, lease::Lease, store::Event, telemetry::Service};

/// Room for every Event of a rollout to 10,000 hosts.
const QUEUE_LIMIT: usize = 65_536;
const IN_FLIGHT: usize = 4;

pub struct Events(mpsc::Sender<(Event, Busy)>);
pub struct Outbox(mpsc::Receiver<(Event, Busy)>);

impl Events {
    pub fn new() -> (Self, Outbox) {
        let (sender, receiver) = mpsc::channel(QUEUE_LIMIT);
        (Self(sender), Outbox(receiver))
    }

    pub fn waiting(&self) -> usize {
        QUEUE_LIMIT - self.0.capacity()
    }
}

impl Term {
    pub fn record_event(&self, lease: &Lease, reason: Reason, message: &str, warning: bool) {
        let (key, uid, message) = (lease.key.clone(), lease.meta.uid.clone(), message.to_owned());
        let event = Event { key, uid, reason, message, warning, at: self.services.now() };
        if self.events.0.try_send((event, self.busy())).is_err() {
            self.services.metrics.event_dropped();
        }
    }
}

impl Outbox {
    /// Each Event is tried once: the status says the same, and the log has it too.
    pub async fn publish(mut self, term: &Term) {
        let services = &term.services;
        let events = futures::stream::poll_fn(|context| self.0.poll_recv(context));
        let publishing = events.for_each_concurrent(IN_FLIGHT, async |(event, _busy)| {
            // A slow Event must not hold a slot, so it only waits until one is to spare.
            drop(term.slots.take(Rank::Event).await);
            if let Err(error) = services.call(Service::Store, "event", services.store.publish(&event)).await {
                services.metrics.event_dropped();
                tracing::debug!(lease = %event.key, %error, "cannot record an Event");
            }
        });
        publishing.await;
    }
}
