//! One call at a time talks to a BMC, and a call that has begun runs to its end.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::BoxFuture;
use http::StatusCode;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};

use super::{
    faults,
    reply::Reply,
    resources::Resources,
    schema::ServiceRoot,
    sockets::holding_at_first,
    state::{BUSY_TIME, Bmc, BmcState, REST_TIME},
    transport::{Credential, HttpRequest, Transport},
};
use crate::{bmc::Patience, config::BmcAccess, fault::Fault};

pub const ROOT: &str = "/redfish/v1/";
/// An exchange, and the wait for one, may each last this many request timeouts. A first read takes about six requests.
const TIMEOUTS_PER_EXCHANGE: u32 = 10;
/// A BMC that is read more seldom than this, as a free host is, is not worth the memory of a TLS session.
const SELDOM: Duration = Duration::from_mins(2);
/// For this long after a BMC or a firewall has dropped a kept connection, each poll makes its own.
const DROP_MEMORY: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    Read,
    /// One request of a reading of the hardware.
    Walk,
    /// Goes ahead of this BMC's reads, but is paced with the rest of the fleet.
    Logout,
    /// Waits for nothing but the call in flight, because its permit is running out.
    Reset,
}

/// One BMC, with one host's settings.
#[derive(Clone)]
pub struct Endpoint {
    pub resources: Arc<Resources>,
    pub bmc: Arc<Bmc>,
    pub access: Arc<BmcAccess>,
}

/// The requests of one call, which has the BMC to itself.
pub struct Exchange {
    pub resources: Arc<Resources>,
    pub bmc: Arc<Bmc>,
    pub state: OwnedMutexGuard<BmcState>,
    pub transport: Transport,
    pub deadline: Instant,
    pub patience: Patience,
    /// An exchange logs in once at most.
    pub has_logged_in: bool,
}

impl Endpoint {
    pub fn transport(&self) -> Transport {
        Transport::new(self.resources.clone(), self.bmc.clone(), self.access.clone())
    }

    /// Dropping the future gives up the wait. Work that has begun goes on, so that no session or rejection is missed.
    pub async fn exchange<T: Send + 'static>(
        &self,
        kind: CallKind,
        work: impl FnOnce(&mut Exchange) -> BoxFuture<'_, T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (bmc, sockets) = (&self.bmc, &self.resources.sockets);
        if kind != CallKind::Walk {
            bmc.is_wanted.store(true, Ordering::Relaxed);
        }
        let waiting = async {
            let place = match kind {
                CallKind::Read | CallKind::Walk => Some(bmc.read_queue.clone().lock_owned().await),
                CallKind::Logout | CallKind::Reset => None,
            };
            let (starting, silent) = if kind == CallKind::Reset {
                (None, None)
            } else if bmc.has_idle_connection() {
                (Some(sockets.reusing.take().await), None)
            } else if bmc.is_silent.load(Ordering::Relaxed) {
                (None, Some(sockets.silent.take().await))
            } else {
                (Some(sockets.starting.take().await), None)
            };
            (bmc.state.clone().lock_owned().await, starting, (place, silent))
        };
        let limit = self.access.request_timeout * TIMEOUTS_PER_EXCHANGE;
        let (state, starting, held) = timeout(limit, waiting)
            .await
            .map_err(|_| faults::no_answer().with_detail("timed out behind earlier requests"))?;

        let mut exchange = Exchange {
            resources: self.resources.clone(),
            bmc: bmc.clone(),
            state,
            transport: self.transport(),
            deadline: Instant::now() + limit,
            patience: Patience::TwoTries,
            has_logged_in: false,
        };
        exchange.transport.connection = bmc.take_idle_connection().filter(|idle| idle.trust == self.access.trust);
        let running = tokio::spawn(async move {
            let outcome = holding_at_first(starting, work(&mut exchange)).await;
            exchange.finish(kind);
            drop(held);
            outcome
        });
        match running.await {
            Ok(outcome) => Ok(outcome),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and nobody can say what became of the work.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Exchange {
    /// The root as anyone may read it. `None` if it is missing or needs credentials.
    pub async fn public_root(&mut self) -> Result<Option<ServiceRoot>, Fault> {
        if self.state.root.is_some() {
            return Ok(self.state.root.clone());
        }
        let reply = self.transport.send(&HttpRequest::get(ROOT), &Credential::None).await?;
        if reply.is_missing() || matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        self.take_root(&reply).map(Some)
    }

    pub fn take_root(&mut self, reply: &Reply) -> Result<ServiceRoot, Fault> {
        let root: ServiceRoot = reply.document().map_err(|fault| self.with_name_hint(reply, fault))?;
        // A BMC that is starting up shows a root without its links.
        if root.systems.id.get().is_some() {
            self.bmc.has_no_stream.store(root.event_service.id.get().is_none(), Ordering::Relaxed);
            self.state.root = Some(root.clone());
        }
        Ok(root)
    }

    pub fn with_name_hint(&self, reply: &Reply, mut fault: Fault) -> Fault {
        if matches!(reply.status.as_u16(), 400 | 421) && !reply.is_busy() && self.transport.has_host_name() {
            fault.message += " Some BMCs refuse a host name that they do not know: use the IP address, or tell the \
                              BMC its name (on iDRAC, in WebServer.1.ManualDNSEntry).";
        }
        fault
    }

    fn finish(mut self, kind: CallKind) {
        self.bmc.is_silent.store(self.transport.timed_out, Ordering::Relaxed);
        let gap = self.state.last_call.replace(Instant::now()).map(|at| at.elapsed()).unwrap_or_default();
        if kind == CallKind::Walk || gap > SELDOM {
            self.bmc.forget_tls_session();
        }
        if self.transport.lost_connection {
            self.state.lost_connection_at = Some(Instant::now());
        }
        // A BMC that holds an event stream for us can be asked to hold a connection too.
        let may_rest = self.bmc.stream_health.lock().is_open()
            && self.state.lost_connection_at.is_none_or(|at| at.elapsed() > DROP_MEMORY);
        let (Some(connection), sockets) = (self.transport.connection, &self.resources.sockets) else { return };
        if may_rest && let Some(slot) = sockets.try_rest() {
            self.bmc.keep(connection, Some(slot), REST_TIME);
        } else if kind == CallKind::Walk {
            // Few walks run at once, and each would otherwise make dozens of handshakes.
            self.bmc.keep(connection, None, BUSY_TIME);
        } else if (gap < BUSY_TIME || kind == CallKind::Reset)
            && let Some(slot) = sockets.idle.try_take()
        {
            self.bmc.keep(connection, Some(slot), BUSY_TIME);
        }
    }
}
