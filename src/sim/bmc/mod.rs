//! A simulated Redfish service: a real HTTP or HTTPS server on loopback, with the faults of real firmware on demand.

mod certificate;
mod family;
mod hardware;
mod message;
mod options;
mod server;
mod service;
mod state;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::Instant;

pub use certificate::Certificate;
pub use family::Family;
pub use hardware::{Hardware, Health, Part};
pub use message::{Reply, Request};
pub use options::{Options, Quirk};
pub use server::Rack;
use server::{Availability, Listening};
use service::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Power {
    On,
    Off,
}

/// A reset that the BMC accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reset {
    /// The `ResetType`.
    pub kind: String,
    /// The path of the system.
    pub system: &'static str,
    pub at: Instant,
}

/// When a reset hook is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

/// Totals since the start, except where a field says "open".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub requests: usize,
    /// The most requests that were ever served at once, event streams aside.
    pub most_in_flight: usize,
    pub logins: usize,
    /// Wrong passwords, in a login or in Basic authentication.
    pub rejected_logins: usize,
    pub open_sessions: usize,
    pub connections: usize,
    /// Connections that resumed an earlier TLS session.
    pub resumed: usize,
    pub open_connections: usize,
    pub open_streams: usize,
}

/// One BMC. It stops serving when dropped. Where it has several hosts, methods without a path mean the first.
pub struct Bmc {
    service: Arc<Service>,
    address: SocketAddr,
    _listening: Arc<Listening>,
}

impl Bmc {
    /// Listens on a free port of 127.0.0.1. A [`Rack`] saves the descriptor that this takes.
    pub async fn start(options: Options) -> io::Result<Self> {
        server::listen_alone(options).await
    }

    /// `scheme://address:port`, without a final slash.
    pub fn url(&self) -> String {
        let scheme = if self.service.options.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    pub fn options(&self) -> &Options {
        &self.service.options
    }

    /// `sha256:…`, as the host list takes it.
    pub fn fingerprint(&self) -> Option<String> {
        self.service.options.tls.as_ref().map(Certificate::fingerprint)
    }

    /// The paths of the systems that can be reset.
    pub fn systems(&self) -> Vec<&'static str> {
        self.service.firmware().hosts.iter().map(|host| host.path.as_str()).collect()
    }

    pub fn power(&self) -> Power {
        self.service.state().machines[0].power
    }

    /// Changes the power at once and behind the daemon's back, as the button would.
    pub fn set_power(&self, power: Power) {
        self.service.state().land(0, power);
    }

    /// How often the host went from off to on.
    pub fn boots(&self) -> usize {
        self.service.state().machines[0].boots
    }

    pub fn resets(&self) -> Vec<Reset> {
        self.service.state().resets.clone()
    }

    /// The `ResetType` of each accepted reset.
    pub fn reset_kinds(&self) -> Vec<String> {
        self.resets().into_iter().map(|reset| reset.kind).collect()
    }

    pub fn counts(&self) -> Counts {
        self.service.state().counts()
    }

    pub fn set_password(&self, password: &str) {
        self.service.state().password = password.into();
    }

    /// As if the BMC's cable now led to another machine.
    pub fn set_serial(&self, serial: &str) {
        self.service.state().serial = serial.into();
    }

    /// Until this is called, the BMC lists no parts.
    pub fn set_hardware(&self, hardware: Hardware) {
        self.service.state().fittings.hardware = Some(hardware);
    }

    /// The system's health while no part is failing.
    pub fn set_health(&self, health: Health) {
        self.service.state().fittings.health = Some(health);
    }

    pub fn remove(&self, part: Part) {
        self.service.state().fittings.removed.push(part);
    }

    /// Makes the part and the system critical. A disk also predicts its failure.
    pub fn fail(&self, part: Part) {
        self.service.state().fittings.failing.push(part);
    }

    /// Undoes `remove` and `fail`.
    pub fn repair(&self, part: Part) {
        let fittings = &mut self.service.state().fittings;
        fittings.removed.retain(|removed| *removed != part);
        fittings.failing.retain(|failing| *failing != part);
    }

    pub fn set_power_delay(&self, delay: Duration) {
        self.service.state().power_delay = delay;
    }

    pub fn set_quirks(&self, quirks: &[Quirk]) {
        self.service.state().quirks = quirks.into();
    }

    /// Forgets every session, as a timeout does.
    pub fn expire_sessions(&self) {
        self.service.state().sessions.clear();
    }

    /// Writes `text` as it is to every event stream.
    pub fn announce(&self, text: impl Into<Bytes>) {
        self.service.state().announce(&text.into());
    }

    /// Ends every event stream.
    pub fn end_streams(&self) {
        self.service.state().streams.clear();
    }

    /// While hung, it takes requests and answers none.
    pub fn set_hung(&self, hung: bool) {
        self.service.availability.send_replace(if hung { Availability::Hung } else { Availability::Up });
    }

    /// While down, it drops every connection, old or new.
    pub fn set_down(&self, down: bool) {
        self.service.availability.send_replace(if down { Availability::Down } else { Availability::Up });
    }

    /// Shows each request to `intercept`, whose reply, if it gives one, replaces the usual handling.
    pub fn intercept(&self, intercept: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        self.service.state().intercept = Some(Arc::new(intercept));
    }

    /// Awaits `hook` around each reset. `false` drops the connection: before, the request is lost; after, the reply.
    pub fn on_reset<F>(&self, hook: impl Fn(Moment) -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.service.state().hook = Some(Arc::new(move |moment| hook(moment).boxed()));
    }
}

impl Drop for Bmc {
    fn drop(&mut self) {
        self.set_down(true);
    }
}
