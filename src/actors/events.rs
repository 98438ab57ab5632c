//! Kubernetes Events, which wait whenever a status does.

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    services::Services,
    write_limiter::{Priority, WriteLimiter},
};
use crate::{store::Event, telemetry::Service};

/// Room for every Event of a rollout to 10,000 hosts.
const MAX_QUEUED: usize = 65_536;
const IN_FLIGHT: usize = 4;

pub struct Events(mpsc::Sender<(Event, TaskTrackerToken)>);
pub struct Outbox(mpsc::Receiver<(Event, TaskTrackerToken)>);

impl Events {
    pub fn new() -> (Self, Outbox) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        (Self(sender), Outbox(receiver))
    }

    pub fn waiting(&self) -> usize {
        MAX_QUEUED - self.0.capacity()
    }

    /// Returns false if the queue is full.
    pub fn push(&self, event: Event, in_flight: TaskTrackerToken) -> bool {
        self.0.try_send((event, in_flight)).is_ok()
    }
}

impl Outbox {
    /// Each Event is tried once: the status says the same, and the log has it too.
    pub async fn publish(mut self, services: &Services, write_limiter: &WriteLimiter) {
        let events = futures::stream::poll_fn(|context| self.0.poll_recv(context));
        let publishing = events.for_each_concurrent(IN_FLIGHT, async |(event, _in_flight)| {
            // A slow Event must not hold a permit, so it only waits until one is to spare.
            drop(write_limiter.take(Priority::Event).await);
            if let Err(error) = services.call(Service::Store, "event", services.store.publish(&event)).await {
                services.metrics.event_dropped();
                tracing::debug!(lease = %event.key, %error, "cannot record an Event");
            }
        });
        publishing.await;
    }
}
