//! What the daemon needs of a BMC, whatever its protocol.

mod login_budget;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::login_budget::{LoginBudget, Patience};
use crate::{
    config::{Config, Host, HostList, RetryPolicy},
    fault::{Delivery, Fault, Permit},
    host::{Inventory, Reading, ResetKind},
    redfish,
};

/// Every BMC of the fleet. Each call has a deadline, and its future may be dropped at any point.
#[async_trait]
pub trait Bmcs: Send + Sync {
    /// Reads the system afresh, discovering it and logging in as needed.
    async fn read(&self, host: &Host) -> Result<Reading, Fault>;

    /// Reads the system and all of its parts. Other calls to the BMC go first between its requests. It can take
    /// minutes and holds a connection, so the caller bounds how many run at once.
    async fn inventory(&self, host: &Host) -> Result<Inventory, Fault> {
        let (hardware, parts, incomplete, gaps, faults, has_critical_part) = Default::default();
        Ok(Inventory { reading: self.read(host).await?, hardware, parts, incomplete, gaps, faults, has_critical_part })
    }

    /// Sends one reset to the system that `read` last saw, and never repeats one that may have arrived.
    async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery;

    /// Yields whenever the power state may have changed. The BMC's event stream is open while anyone holds this.
    fn power_events(&self, host: &Arc<Host>) -> BoxStream<'static, ()>;

    /// Whether `power_events` can stand in for polls: the stream has been open for `trial`, and has missed no change.
    /// After a yes, it also yields when the stream ends.
    fn rely_on_events(&self, _host: &Host, _trial: Duration) -> bool {
        false
    }

    /// Reads the host and logs out. Hosts of one BMC that are inspected side by side share one login, and a password
    /// that it has rejected is not tried again.
    async fn inspect(&self, host: &Host) -> Inspection {
        Inspection::of(self.read(host).await)
    }

    /// Takes up reloaded settings, and logs out of the BMCs that no host uses any more.
    async fn reconfigure(&self, hosts: &HostList, retry: RetryPolicy);

    /// Logs out of every BMC, without waiting long for a silent one. A later call logs in again.
    async fn log_out(&self);
}

/// What `hostleased check` shows for a host.
#[derive(Debug)]
pub struct Inspection {
    pub reading: Result<Reading, Fault>,
    /// `sha256:…` of the BMC's certificate, trusted or not.
    pub fingerprint: Option<String>,
    /// The path of the system.
    pub system: Option<String>,
    /// The BMC rejected the current password, and took the previous one.
    pub uses_previous_password: bool,
}

impl Inspection {
    pub fn of(reading: Result<Reading, Fault>) -> Self {
        Self { reading, fingerprint: None, system: None, uses_previous_password: false }
    }
}

/// Contacts no BMC yet. It sizes its budget of connections by the limit on open files, so raise that first.
pub fn connect(config: &Config) -> Arc<dyn Bmcs> {
    Arc::new(redfish::Client::new(config.policy.retry))
}
