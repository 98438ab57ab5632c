//! One unbroken spell of leadership, and what its actors share.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    events::Events,
    history::Recorder,
    services::Services,
    subscriptions::JobSubscriptions,
    write_limiter::{MAX_CONCURRENT_WRITES, WriteLimiter},
};
use crate::{
    fault::Reason,
    lease::Lease,
    store::{Event, LeaderState},
};

/// How long a stop waits for the writes and actions in flight.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct LeaderContext {
    pub services: Rc<Services>,
    pub leadership: Leadership,
    pub write_limiter: WriteLimiter,
    pub events: Events,
    pub history: Rc<Recorder>,
    pub subscriptions: RefCell<JobSubscriptions>,
    last_id: Cell<u64>,
    stopping: Cell<bool>,
    in_flight: TaskTracker,
}

impl LeaderContext {
    pub fn new(services: Rc<Services>, leadership: Leadership, events: Events, history: Rc<Recorder>) -> Self {
        Self {
            services,
            leadership,
            write_limiter: WriteLimiter::new(MAX_CONCURRENT_WRITES),
            events,
            history,
            subscriptions: RefCell::default(),
            last_id: Cell::new(0),
            stopping: Cell::new(false),
            in_flight: TaskTracker::new(),
        }
    }

    /// A number that is higher than any given before.
    pub fn next_id(&self) -> u64 {
        self.last_id.update(|last| last + 1);
        self.last_id.get()
    }

    /// A stop waits while any of these exists.
    pub fn in_flight(&self) -> TaskTrackerToken {
        self.in_flight.token()
    }

    pub fn record_event(&self, lease: &Lease, reason: Reason, message: &str, warning: bool) {
        let (key, uid, message) = (lease.key.clone(), lease.meta.uid.clone(), message.to_owned());
        let event = Event { key, uid, reason, message, warning, at: self.services.now() };
        if !self.events.push(event, self.in_flight(), self.services.settings.borrow().hosts.len()) {
            self.services.metrics.event_dropped();
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    /// Lets nothing new begin, and waits for what has.
    pub async fn drain(&self) {
        self.stopping.set(true);
        self.in_flight.close();
        if timeout(DRAIN_TIME, self.in_flight.wait()).await.is_err() {
            tracing::warn!("stopping with calls in flight; the next leader settles them");
        }
    }
}

/// The right to write and to act. It runs out by the monotonic clock, whether or not anyone says so.
#[derive(Clone)]
pub struct Leadership {
    state: watch::Receiver<LeaderState>,
    term: u64,
}

impl Leadership {
    pub fn of(state: &watch::Receiver<LeaderState>) -> Option<Self> {
        let LeaderState::Leader { term, .. } = *state.borrow() else { return None };
        Some(Self { state: state.clone(), term }).filter(Self::holds)
    }

    pub fn holds(&self) -> bool {
        self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Instant> {
        match *self.state.borrow() {
            LeaderState::Leader { until, term } if term == self.term && Instant::now() < until => Some(until),
            _ => None,
        }
    }

    pub async fn lapse(mut self) {
        while let Some(deadline) = self.deadline() {
            if let Ok(Err(_)) = timeout_at(deadline, self.state.changed()).await {
                return;
            }
        }
    }
}
