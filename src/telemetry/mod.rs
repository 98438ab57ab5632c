//! What the daemon shows of itself: logs, metrics and the view of the fleet that the dashboard reads.

mod fleet_view;
mod gauges;
pub mod logs;
mod metrics;
#[cfg(test)]
mod tests;

pub use fleet_view::{FleetView, Role, SharedFleetView};
pub use logs::LogFormat;
pub use metrics::{Metrics, MetricsFormat, Service};
