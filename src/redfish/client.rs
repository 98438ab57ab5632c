//! The fleet's BMCs behind one client.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};

use super::{
    events,
    exchange::{CallKind, Endpoint, Exchange},
    inventory, reset,
    resources::Resources,
    session,
    sockets::Sockets,
    state::Bmc,
    system,
    tls::Tls,
};
use crate::{
    bmc::{Bmcs, Inspection, Patience},
    config::{Host, HostList, RetryPolicy},
    fault::{Delivery, Fault, Permit},
    host::{Inventory, Reading, ResetKind},
};

/// How long a stop or a reload waits for sessions to close: some seconds, and more for a large fleet, up to a limit.
const LOGOUT_TIME: Duration = Duration::from_secs(5);
const LOGOUT_TIME_PER_BMC: Duration = Duration::from_millis(3);
const MAX_LOGOUT_TIME: Duration = Duration::from_secs(20);

pub struct Client {
    pub(super) resources: Arc<Resources>,
    /// By origin, from first use.
    bmcs: Mutex<HashMap<Arc<str>, Arc<Bmc>>>,
}

impl Client {
    pub fn new(retry: RetryPolicy) -> Self {
        Self::with_sockets(retry, Sockets::for_this_process())
    }

    pub(super) fn with_sockets(retry: RetryPolicy, sockets: Sockets) -> Self {
        Self {
            resources: Arc::new(Resources { sockets, tls: Tls::new(), retry: Mutex::new(retry) }),
            bmcs: Mutex::default(),
        }
    }

    fn bmc(&self, origin: &str) -> Arc<Bmc> {
        let mut bmcs = self.bmcs.lock();
        bmcs.get(origin).cloned().unwrap_or_else(|| {
            let bmc = Arc::new(Bmc::new(origin.into()));
            bmcs.insert(bmc.origin.clone(), bmc.clone());
            bmc
        })
    }

    fn endpoint(&self, host: &Host) -> Endpoint {
        let bmc = self.bmc(&host.address.origin);
        bmc.register(host);
        Endpoint { resources: self.resources.clone(), bmc, access: host.access.clone() }
    }

    fn known_bmcs(&self) -> Vec<Arc<Bmc>> {
        self.bmcs.lock().values().cloned().collect()
    }

    /// Logouts that take too long go on in the background.
    async fn close_sessions(&self, bmcs: impl IntoIterator<Item = Arc<Bmc>>, which: Sessions) {
        let mut closing: JoinSet<_> = bmcs.into_iter().map(|bmc| which.close(self.resources.clone(), bmc)).collect();
        let limit = MAX_LOGOUT_TIME.min(LOGOUT_TIME + LOGOUT_TIME_PER_BMC * closing.len() as u32);
        if timeout(limit, async { while closing.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!(bmcs = closing.len(), "some BMCs were too slow to log out of");
            closing.detach_all();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sessions {
    All,
    Unneeded,
}

impl Sessions {
    async fn close(self, resources: Arc<Resources>, bmc: Arc<Bmc>) {
        // Waits for the call in flight, which may be logging in.
        let opened_with = {
            let state = bmc.state.lock().await;
            state.accounts.iter().find_map(|account| Some(account.session.as_ref()?.access.clone()))
        };
        if self == Self::All {
            bmc.stop_listening();
        }
        let Some(opened_with) = opened_with else {
            bmc.take_idle_connection();
            return;
        };
        let access = bmc.entries.lock().first().map_or(opened_with, |entry| entry.access.clone());
        let endpoint = Endpoint { resources, bmc, access };
        let closing = endpoint.exchange(CallKind::Logout, move |exchange| match self {
            Self::All => session::close_all_sessions(exchange).boxed(),
            Self::Unneeded => session::tidy_accounts(exchange).boxed(),
        });
        if let Err(fault) = closing.await.flatten() {
            tracing::debug!(bmc = &*endpoint.bmc.origin, %fault, "cannot log out");
        }
    }
}

async fn read_and_log_out(exchange: &mut Exchange, host: Host, under_way: Arc<()>) -> Inspection {
    exchange.patience = Patience::OneTry;
    let reading = system::read_within(exchange, &host).await;
    drop(under_way);
    if Arc::strong_count(&exchange.bmc.inspections) == 1
        && let Err(fault) = session::close_all_sessions(exchange).await
    {
        tracing::warn!(host = host.id, %fault, "cannot log out");
    }
    let shown = exchange.bmc.peer.lock().as_ref().and_then(|peer| peer.fingerprint());
    let fingerprint = shown.map(|digest| format!("sha256:{}", hex::encode(digest)));
    let system = exchange.bmc.known_system(&host).map(|system| system.path);
    let mut accounts = exchange.state.accounts.iter().filter(|account| account.is_used_by(&host.access));
    let uses_previous_password = reading.is_ok() && accounts.any(|account| account.uses_previous_password());
    Inspection { reading, fingerprint, system, uses_previous_password }
}

#[async_trait]
impl Bmcs for Client {
    async fn read(&self, host: &Host) -> Result<Reading, Fault> {
        system::read(&self.endpoint(host), host).await
    }

    async fn inventory(&self, host: &Host) -> Result<Inventory, Fault> {
        inventory::read(&self.endpoint(host), host).await
    }

    async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery {
        reset::reset(&self.endpoint(host), host, kind, permit).await
    }

    fn power_events(&self, host: &Arc<Host>) -> BoxStream<'static, ()> {
        let endpoint = self.endpoint(host);
        if host.access.events {
            events::power_events(&self.resources, &endpoint.bmc)
        } else {
            stream::pending().boxed()
        }
    }

    fn rely_on_events(&self, host: &Host, trial: Duration) -> bool {
        host.access.events && self.bmc(&host.address.origin).stream_health.lock().rely_on(trial)
    }

    async fn inspect(&self, host: &Host) -> Inspection {
        let (endpoint, host) = (self.endpoint(host), host.clone());
        let under_way = endpoint.bmc.inspections.clone();
        let inspecting =
            endpoint.exchange(CallKind::Read, move |exchange| read_and_log_out(exchange, host, under_way).boxed());
        inspecting.await.unwrap_or_else(|fault| Inspection::of(Err(fault)))
    }

    async fn reconfigure(&self, hosts: &HostList, retry: RetryPolicy) {
        *self.resources.retry.lock() = retry;
        self.resources.tls.forget_ca_files();
        let mut by_origin = HashMap::<&str, Vec<&Host>>::new();
        for host in hosts.values() {
            by_origin.entry(&host.address.origin).or_default().push(host);
        }
        // Hosts that share a BMC have to know of each other before the first of them is read.
        for (origin, _) in by_origin.iter().filter(|(_, hosts)| hosts.len() > 1) {
            self.bmc(origin);
        }
        let mut changed = self.known_bmcs();
        changed.iter().for_each(|bmc| bmc.forget_tls_session());
        changed.retain(|bmc| bmc.relist(by_origin.get(&*bmc.origin).map_or(&[], Vec::as_slice)));
        self.close_sessions(changed, Sessions::Unneeded).await;
        self.bmcs.lock().retain(|_, bmc| Arc::strong_count(bmc) > 1 || bmc.is_worth_keeping(&retry));
    }

    async fn log_out(&self) {
        self.close_sessions(self.known_bmcs(), Sessions::All).await;
    }
}
