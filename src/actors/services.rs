//! The world outside the actors, behind the traits that let a simulation stand in for it.

use std::{cell::RefCell, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

use crate::{
    aap::Aap,
    bmc::Bmcs,
    config::{HostList, Policy},
    fault::{Delivery, Fault, Reason},
    plan::MAX_CLOCK_SKEW,
    retry,
    store::{LeaseStore, StoreError},
    telemetry::{Metrics, Service, SharedFleetView},
};

/// A step of the wall clock delays a timer by no more than this.
const MAX_SLEEP: Duration = Duration::from_mins(10);
/// Timers that are at least this far off fire together, since work done in batches takes less CPU.
const LONG_SLEEP: Duration = Duration::from_secs(5);
const BATCH_MILLISECONDS: i64 = 250;

pub struct Services {
    pub store: Arc<dyn LeaseStore>,
    pub bmcs: Arc<dyn Bmcs>,
    /// Replaced by a reload.
    pub aap: RefCell<Option<Arc<dyn Aap>>>,
    pub clock: fn() -> Timestamp,
    pub settings: watch::Sender<Settings>,
    pub metrics: Metrics,
    pub view: SharedFleetView,
}

#[derive(Clone)]
pub struct Settings {
    pub policy: Arc<Policy>,
    pub hosts: Arc<HostList>,
    /// Rises with each reload and each changed secret.
    pub rechecks: u64,
}

impl Services {
    /// In whole milliseconds, which is all that timers keep and all that a status needs.
    pub fn now(&self) -> Timestamp {
        let now = (self.clock)();
        Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
    }

    /// It may end early, so the caller looks at the clock again.
    pub fn sleep_until(&self, time: Timestamp) -> tokio::time::Sleep {
        let mut left = Duration::try_from(time.duration_since(self.now())).unwrap_or_default();
        if left >= LONG_SLEEP {
            left += Duration::from_millis((-time.as_millisecond()).rem_euclid(BATCH_MILLISECONDS).unsigned_abs());
        }
        tokio::time::sleep(left.clamp(Duration::from_millis(1), MAX_SLEEP))
    }

    /// The time to keep in the history and the usage. The API server's overrules a clock that is far from it.
    pub fn time_of_record(&self) -> Timestamp {
        self.store.server_time().filter(|_| self.clock_skew() > MAX_CLOCK_SKEW).unwrap_or_else(|| self.now())
    }

    /// How far our clock is from the API server's.
    pub fn clock_skew(&self) -> Duration {
        self.store.server_time().map_or(Duration::ZERO, |theirs| self.now().duration_since(theirs).unsigned_abs())
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.settings.borrow().policy.clone()
    }

    pub fn backoff(&self, failures: u32) -> Duration {
        retry::delay(&self.policy().retry, failures)
    }

    pub fn aap(&self) -> Result<Arc<dyn Aap>, Fault> {
        let missing = || Fault::new(Reason::AapNotConfigured, "No AAP is configured. An operator must add it.");
        self.aap.borrow().clone().ok_or_else(missing)
    }

    /// Makes a call, and counts it in the metrics.
    pub async fn call<T: Outcome>(
        &self,
        service: Service,
        operation: &'static str,
        call: impl Future<Output = T>,
    ) -> T {
        let began = Instant::now();
        let outcome = call.await;
        self.metrics.call(service, operation, began.elapsed(), outcome.error());
        outcome
    }
}

pub trait Outcome {
    /// A label for what went wrong, if anything did.
    fn error(&self) -> Option<&'static str>;
}

impl<T> Outcome for Result<T, Fault> {
    fn error(&self) -> Option<&'static str> {
        self.as_ref().err().map(|fault| fault.reason.into())
    }
}

impl<T> Outcome for Delivery<T> {
    fn error(&self) -> Option<&'static str> {
        match self {
            Self::Accepted(_) | Self::Unsent => None,
            Self::Refused(fault) | Self::Unknown(fault) => Some(fault.reason.into()),
        }
    }
}

impl<T> Outcome for Result<T, StoreError> {
    fn error(&self) -> Option<&'static str> {
        self.as_ref().err().map(|error| match error {
            StoreError::Conflict => "Conflict",
            StoreError::NotFound => "NotFound",
            StoreError::Refused(_) => "Refused",
            StoreError::Unavailable(_) => "Unavailable",
            StoreError::Throttled => "Throttled",
        })
    }
}
