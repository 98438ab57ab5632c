//! A Redfish client for reading and changing a host's power state.

mod account;
mod bmc;
mod client;
mod discovery;
mod events;
mod faults;
mod line;
mod reply;
mod reset;
mod schema;
mod session;
mod sockets;
mod sse;
mod system;
#[cfg(test)]
mod tests;
mod tls;
mod turn;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::client::{Client, Inspection};
use crate::{
    config::{Host, HostList, RetryPolicy},
    fault::{Delivery, Fault, Permit},
    host::{Reading, ResetKind},
};

/// Every BMC of the fleet. Each call has a deadline, and its future may be dropped at any point.
#[async_trait]
pub trait Bmcs: Send + Sync {
    /// Reads the system afresh, discovering it and logging in as needed.
    async fn read(&self, host: &Host) -> Result<Reading, Fault>;

    /// Sends one reset to the system that `read` last saw, and never repeats one that may have arrived.
    async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery;

    /// Yields whenever the power state may have changed. The BMC's event stream is open while anyone holds this.
    fn cues(&self, host: &Arc<Host>) -> BoxStream<'static, ()>;

    /// Takes up reloaded settings, and logs out of the BMCs that no host uses any more.
    async fn reconfigure(&self, hosts: &HostList, retry: RetryPolicy);

    /// Logs out of every BMC, without waiting long for a silent one. A later call logs in again.
    async fn log_out(&self);
}
