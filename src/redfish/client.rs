//! The fleet's BMCs behind one client.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::{
    Bmcs,
    account::Patience,
    bmc::{Bmc, locked},
    events,
    sockets::Sockets,
    tls::Tls,
    turn::{Priority, Route, Turn},
};
use crate::{
    config::{Host, HostList, RetryPolicy},
    fault::{Delivery, Fault, Permit},
    host::{Reading, ResetKind},
};

/// How long a stop or a reload waits for sessions to close: some seconds, and more for a large fleet, up to a limit.
const LOGOUT_TIME: Duration = Duration::from_secs(5);
const LOGOUT_TIME_PER_BMC: Duration = Duration::from_millis(3);
const LONGEST_LOGOUT: Duration = Duration::from_secs(20);

pub struct Client {
    shared: Arc<Shared>,
    /// By origin, from first use.
    bmcs: Mutex<HashMap<Arc<str>, Arc<Bmc>>>,
}

/// What every call needs.
pub struct Shared {
    pub sockets: Sockets,
    pub tls: Tls,
    retry: Mutex<RetryPolicy>,
}

impl Shared {
    pub fn retry(&self) -> RetryPolicy {
        *locked(&self.retry)
    }
}

/// What `hostleased check` shows for a host.
#[derive(Debug)]
pub struct Inspection {
    pub reading: Result<Reading, Fault>,
    /// `sha256:…` of the BMC's certificate, trusted or not.
    pub fingerprint: Option<String>,
    /// The path of the system.
    pub system: Option<String>,
}

impl Client {
    /// Sizes its budget of connections by the limit on open files, so raise that first.
    pub fn new(retry: RetryPolicy) -> Self {
        Self::with_sockets(retry, Sockets::for_this_process())
    }

    pub(super) fn with_sockets(retry: RetryPolicy, sockets: Sockets) -> Self {
        Self { shared: Arc::new(Shared { sockets, tls: Tls::new(), retry: Mutex::new(retry) }), bmcs: Mutex::default() }
    }

    /// Reads the host and logs out. Hosts of one BMC that are inspected side by side share one login, and a password
    /// that it has rejected is not tried again.
    pub async fn inspect(&self, host: &Host) -> Inspection {
        let (route, host) = (self.route(host), host.clone());
        let under_way = route.bmc.inspections.clone();
        let inspecting = route.take_turn(Priority::Read, move |turn| turn.inspect(host, under_way).boxed());
        inspecting.await.unwrap_or_else(|fault| Inspection { reading: Err(fault), fingerprint: None, system: None })
    }

    fn bmc(&self, origin: &str) -> Arc<Bmc> {
        let mut bmcs = locked(&self.bmcs);
        bmcs.get(origin).cloned().unwrap_or_else(|| {
            let bmc = Arc::new(Bmc::new(origin.into()));
            bmcs.insert(bmc.origin.clone(), bmc.clone());
            bmc
        })
    }

    fn route(&self, host: &Host) -> Route {
        let bmc = self.bmc(&host.address.origin);
        bmc.register(host);
        Route { shared: self.shared.clone(), bmc, access: host.access.clone() }
    }

    fn known_bmcs(&self) -> Vec<Arc<Bmc>> {
        locked(&self.bmcs).values().cloned().collect()
    }

    /// Logouts that take too long go on in the background.
    async fn close_sessions(&self, bmcs: impl IntoIterator<Item = Arc<Bmc>>, which: Sessions) {
        let mut closing: JoinSet<_> = bmcs.into_iter().map(|bmc| which.close(self.shared.clone(), bmc)).collect();
        let limit = LONGEST_LOGOUT.min(LOGOUT_TIME + LOGOUT_TIME_PER_BMC * closing.len() as u32);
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
    async fn close(self, shared: Arc<Shared>, bmc: Arc<Bmc>) {
        // Waits for the call in flight, which may be logging in.
        let opened_with = {
            let memory = bmc.memory.lock().await;
            memory.accounts.iter().find_map(|account| Some(account.session.as_ref()?.access.clone()))
        };
        if self == Self::All {
            bmc.stop_listening();
        }
        let Some(opened_with) = opened_with else {
            bmc.take_idle_connection();
            return;
        };
        let access = locked(&bmc.entries).first().map_or(opened_with, |entry| entry.access.clone());
        let route = Route { shared, bmc, access };
        let closing = route.take_turn(Priority::Logout, move |turn| match self {
            Self::All => turn.close_all_sessions().boxed(),
            Self::Unneeded => turn.tidy_accounts().boxed(),
        });
        if let Err(fault) = closing.await.flatten() {
            tracing::debug!(bmc = &*route.bmc.origin, %fault, "cannot log out");
        }
    }
}

impl Route {
    pub async fn read(&self, host: &Host) -> Result<Reading, Fault> {
        // Labels can be large, and are not needed.
        let host =
            Host { id: host.id.clone(), address: host.address.clone(), access: host.access.clone(), ..Host::default() };
        let reading = self.take_turn(Priority::Read, move |turn| async move { turn.read(&host).await }.boxed()).await?;
        let asked_for = reading.as_ref().err().and_then(|fault| fault.retry_after);
        *locked(&self.bmc.away_until) = Instant::now() + asked_for.unwrap_or_default();
        reading
    }
}

impl Turn {
    async fn inspect(&mut self, host: Host, under_way: Arc<()>) -> Inspection {
        self.patience = Patience::OneTry;
        let reading = self.read(&host).await;
        drop(under_way);
        if Arc::strong_count(&self.bmc.inspections) == 1
            && let Err(fault) = self.close_all_sessions().await
        {
            tracing::warn!(host = host.id, %fault, "cannot log out");
        }
        let fingerprint = self.certificate().map(|digest| format!("sha256:{}", hex::encode(digest)));
        Inspection { reading, fingerprint, system: self.known_system(&host).map(|system| system.path) }
    }
}

#[async_trait]
impl Bmcs for Client {
    async fn read(&self, host: &Host) -> Result<Reading, Fault> {
        self.route(host).read(host).await
    }

    async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery {
        self.route(host).reset(host, kind, permit).await
    }

    fn cues(&self, host: &Arc<Host>) -> BoxStream<'static, ()> {
        let route = self.route(host);
        if host.access.events { events::cues(&self.shared, &route.bmc) } else { stream::pending().boxed() }
    }

    async fn reconfigure(&self, hosts: &HostList, retry: RetryPolicy) {
        *locked(&self.shared.retry) = retry;
        self.shared.tls.forget_ca_files();
        let mut by_origin = HashMap::<&str, Vec<&Host>>::new();
        for host in hosts.values() {
            by_origin.entry(&host.address.origin).or_default().push(host);
        }
        // Hosts that share a BMC have to know of each other before the first of them is read.
        for (origin, _) in by_origin.iter().filter(|(_, hosts)| hosts.len() > 1) {
            self.bmc(origin);
        }
        let mut changed = self.known_bmcs();
        changed.retain(|bmc| bmc.relist(by_origin.get(&*bmc.origin).map_or(&[], Vec::as_slice)));
        self.close_sessions(changed, Sessions::Unneeded).await;
        locked(&self.bmcs).retain(|_, bmc| Arc::strong_count(bmc) > 1 || bmc.is_worth_keeping(&retry));
    }

    async fn log_out(&self) {
        self.close_sessions(self.known_bmcs(), Sessions::All).await;
    }
}
