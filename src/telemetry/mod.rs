//! What the daemon shows of itself: logs, metrics and the board that the dashboard reads.

mod board;
mod gauges;
pub mod logs;
mod metrics;

pub use board::{Board, Fleet, Role};
pub use logs::LogFormat;
pub use metrics::{Metrics, Service};
