//! Counts and timings of what the daemon does. Labels are `&'static str`, so none can name a lease or a host.

use std::{fmt, sync::Arc, time::Duration};

use prometheus_client::{
    encoding::{prometheus_text, text},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram, info::Info},
    registry::Registry,
};

use super::{FleetView, gauges};

pub(super) const PREFIX: &str = "hostleased";

/// From a local store to a BMC that runs into the request timeout.
const CALL_BUCKETS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
/// From a power change to an installation that runs into the job timeout.
const READY_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0, 7200.0];

pub(super) type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Service {
    Bmc,
    Aap,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsFormat {
    OpenMetrics,
    /// Prometheus's older format.
    Text,
}

impl MetricsFormat {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Text => prometheus_text::CONTENT_TYPE,
        }
    }
}

/// Clones count together.
#[derive(Clone, Debug)]
pub struct Metrics(Arc<Series>);

#[derive(Debug)]
struct Series {
    registry: Registry,
    calls: Family<Labels<2>, Histogram>,
    call_errors: Family<Labels<3>, Counter>,
    actions: Family<Labels<1>, Counter>,
    time_to_ready: Histogram,
    drifts: Counter,
    actor_panics: Counter,
    events_dropped: Counter,
    reloads: Family<Labels<1>, Counter>,
    reload_failed: Gauge,
    clock_skew: Gauge,
    queues: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        r.register("build", "The running release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let calls: Family<_, _> = Family::new_with_constructor(|| Histogram::new(CALL_BUCKETS));
        Self(Arc::new(Series {
            calls: add(r, "call_duration_seconds", "Time taken by calls to BMCs, AAP and the store", calls),
            call_errors: add(r, "call_errors", "Calls that failed", Family::default()),
            actions: add(r, "actions", "Launches, cancels and resets sent", Family::default()),
            time_to_ready: add(r, "time_to_ready_seconds", "Time taken to become Ready", Histogram::new(READY_BUCKETS)),
            drifts: add(r, "drifts", "Power changes that no lease asked for", Counter::default()),
            actor_panics: add(r, "actor_panics", "Actors that panicked and were rebuilt", Counter::default()),
            events_dropped: add(r, "events_dropped", "Kubernetes Events that were not recorded", Counter::default()),
            reloads: add(r, "reloads", "Reloads of the configuration", Family::default()),
            reload_failed: add(r, "reload_failed", "1 if the latest reload was refused", Gauge::default()),
            clock_skew: add(
                r,
                "clock_skew_seconds",
                "How far the leader's clock is from the API server's",
                Gauge::default(),
            ),
            queues: add(r, "queue_depth", "Items waiting in a queue", Family::default()),
            registry,
        }))
    }

    pub fn call(&self, service: Service, operation: &'static str, took: Duration, error: Option<&'static str>) {
        let (service, operation) = (("service", service.into()), ("operation", operation));
        self.0.calls.get_or_create(&[service, operation]).observe(took.as_secs_f64());
        if let Some(error) = error {
            self.0.call_errors.get_or_create(&[service, operation, ("error", error)]).inc();
        }
    }

    pub fn action(&self, name: &'static str) {
        self.0.actions.get_or_create(&[("action", name)]).inc();
    }

    pub fn became_ready(&self, took: Duration) {
        self.0.time_to_ready.observe(took.as_secs_f64());
    }

    pub fn drift(&self) {
        self.0.drifts.inc();
    }

    pub fn actor_panicked(&self) {
        self.0.actor_panics.inc();
    }

    pub fn event_dropped(&self) {
        self.0.events_dropped.inc();
    }

    pub fn reloaded(&self, ok: bool) {
        self.0.reloads.get_or_create(&[("result", if ok { "applied" } else { "refused" })]).inc();
        self.0.reload_failed.set((!ok).into());
    }

    pub fn clock_skew(&self, skew: Duration) {
        self.0.clock_skew.set(skew.as_secs().try_into().unwrap_or(i64::MAX));
    }

    pub fn queue(&self, name: &'static str, depth: usize) {
        self.0.queues.get_or_create(&[("queue", name)]).set(depth.try_into().unwrap_or(i64::MAX));
    }

    /// These metrics and the gauges of `fleet`.
    pub fn render(&self, fleet: &FleetView, format: MetricsFormat) -> Result<String, fmt::Error> {
        let (mut page, gauges) = (String::new(), gauges::of(fleet));
        match format {
            MetricsFormat::OpenMetrics => {
                text::encode_registry(&mut page, &gauges)?;
                text::encode(&mut page, &self.0.registry)?;
            }
            MetricsFormat::Text => {
                prometheus_text::encode(&mut page, &gauges)?;
                prometheus_text::encode(&mut page, &self.0.registry)?;
            }
        }
        Ok(page)
    }
}

fn add<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}
