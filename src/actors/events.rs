//! Kubernetes Events. They wait whenever a status does, until more have piled up than a rollout makes.

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    services::Services,
    write_limiter::{MAX_CONCURRENT_WRITES, Priority, WriteLimiter},
};
use crate::{store::Event, telemetry::Service};

/// Room for every Event of a rollout, in a fleet of up to 10,000 hosts.
const WAITING_PER_HOST: usize = 6;
const MIN_WAITING: usize = 256;
const MAX_QUEUED: usize = 65_536;
const IN_FLIGHT: usize = 4;

type Queued = (Event, TaskTrackerToken);

pub struct Events {
    patient: mpsc::Sender<Queued>,
    overflow: mpsc::Sender<Queued>,
}

pub struct Outbox {
    patient: mpsc::Receiver<Queued>,
    overflow: mpsc::Receiver<Queued>,
}

fn length(queue: &mpsc::Sender<Queued>) -> usize {
    MAX_QUEUED - queue.capacity()
}

impl Events {
    pub fn new() -> (Self, Outbox) {
        let (patient, overflow) = (mpsc::channel(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        (Self { patient: patient.0, overflow: overflow.0 }, Outbox { patient: patient.1, overflow: overflow.1 })
    }

    pub fn waiting(&self) -> usize {
        length(&self.patient) + length(&self.overflow)
    }

    /// Returns false if the queue is full.
    pub fn push(&self, event: Event, in_flight: TaskTrackerToken, hosts: usize) -> bool {
        let may_wait = length(&self.patient) < (hosts * WAITING_PER_HOST).max(MIN_WAITING);
        let queue = if may_wait { &self.patient } else { &self.overflow };
        self.waiting() < MAX_QUEUED && queue.try_send((event, in_flight)).is_ok()
    }
}

impl Outbox {
    pub async fn publish(self, services: &Services, write_limiter: &WriteLimiter) {
        self.drain(write_limiter, async |event| publish(services, event).await).await;
    }

    pub(super) async fn drain(mut self, write_limiter: &WriteLimiter, publish: impl AsyncFn(Event)) {
        let patient = futures::stream::poll_fn(|context| self.patient.poll_recv(context));
        let patient = patient.for_each_concurrent(IN_FLIGHT, async |(event, _in_flight)| {
            // A slow Event must not hold a permit, so it only waits until one is to spare.
            drop(write_limiter.take(Priority::Event).await);
            publish(event).await;
        });
        // As many at once as there can be statuses that cause them, so that this queue keeps up.
        let overflow = futures::stream::poll_fn(|context| self.overflow.poll_recv(context));
        let overflow = overflow.for_each_concurrent(MAX_CONCURRENT_WRITES, async |(event, _in_flight)| {
            publish(event).await;
        });
        futures::future::join(patient, overflow).await;
    }
}

/// Each Event is tried once: the status says the same, and the log has it too.
async fn publish(services: &Services, event: Event) {
    if let Err(error) = services.call(Service::Store, "event", services.store.publish(&event)).await {
        services.metrics.event_dropped();
        tracing::debug!(lease = %event.key, %error, "cannot record an Event");
    }
}
