//! How a simulated BMC starts out.

use std::time::Duration;

use super::{Certificate, Family, Power};

#[derive(Clone)]
pub struct Options {
    /// The system's UUID is derived from it.
    pub serial: String,
    pub username: String,
    pub password: String,
    /// Clones of a certificate share everything, so one serves a fleet.
    pub tls: Option<Certificate>,
    /// Added to each request.
    pub latency: Duration,
    /// From a reset until the power has changed.
    pub power_delay: Duration,
    pub power: Power,
    pub family: Family,
    pub quirks: Vec<Quirk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            serial: "SIM-0001".into(),
            username: "root".into(),
            password: "simulated".into(),
            tls: None,
            latency: Duration::ZERO,
            power_delay: Duration::ZERO,
            power: Power::Off,
            family: Family::Standard,
            quirks: Vec::new(),
        }
    }
}

/// A way in which real firmware behaves. [`super::Bmc::intercept`] covers those that are a single odd reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Refuses a request with a wrong `Accept`, `OData-Version` or `Content-Type`, or with any `Accept-Encoding`.
    StrictHeaders,
    NoSessions,
    /// The root mentions no sessions, and every other path asks for Basic authentication, even that of a login.
    OnlyBasic,
    NoBasic,
    /// After three wrong passwords, the right one is rejected too.
    LocksAccount,
    NoFreeSession,
    /// A login's `Location` is a full URL, under a name that the client does not know.
    SessionAtFullUrl,
    /// A login gives 200 without a `Location`.
    SessionOnlyInBody,
    /// Logins succeed, and everything else is forbidden.
    PasswordChangeRequired,
    /// Even the service root needs credentials.
    PrivateRoot,
    RedirectsToFinalSlash,
    /// Drops a connection when a second request arrives on it.
    DropsReusedConnections,
    /// Ends each body by closing the connection, without TLS's closing alert.
    NoContentLength,
    /// Hangs up on a TLS handshake whose first message is long, as one with a ticket is.
    NeedsShortHello,
    NoEventStream,
    /// Its event stream says nothing of power changes.
    HidesPowerEvents,
    /// Systems that cannot be reset answer 503 while the host is off.
    BaseboardNeedsPower,
    /// Shows the old state until a change lands, instead of `PoweringOn` or `PoweringOff`.
    HidesTransitions,
    /// Lists only `On` while off.
    ResetTypesFollowPower,
    /// Accepts a graceful shutdown and stays on.
    IgnoresShutdown,
    /// Accepts every reset and does nothing.
    IgnoresResets,
    /// Answers a reset with 202 and a task monitor.
    ResetIsTask,
    /// Answers a reset with 200 and a success message under the key `error`.
    SuccessLooksLikeError,
}
