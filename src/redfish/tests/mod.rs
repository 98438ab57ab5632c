//! The client against the simulator, over real HTTP and TLS.

mod discovery;
mod events;
mod fallback;
mod fleet;
mod inventory;
mod lockout;
mod parsers;
mod replies;
mod resets;
mod rotation;
mod sessions;
mod tls;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Client;
use crate::{
    bmc::Bmcs,
    config::{Auth, BmcAccess, Host, HostList, RetryPolicy, Secret, Trust},
    fault::{Delivery, Fault, Permit, Reason},
    host::{PowerState, Reading, ResetKind},
    sim::bmc::{self as sim, Certificate, Family, Options, Power, Quirk, Reply, Request},
};

/// Paths of the standard family.
const ROOT: &str = "/redfish/v1";
const SYSTEMS: &str = "/redfish/v1/Systems";
const SYSTEM: &str = "/redfish/v1/Systems/1";
const RESET: &str = "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset";

const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: RetryPolicy = RetryPolicy {
    initial: Duration::from_millis(10),
    max: Duration::from_mins(1),
    stalled: Duration::from_mins(15),
    // Long enough that a budget which followed `stalled` would be renewed halfway through it.
    lockout_window: Duration::from_mins(40),
    duplicate_watch: Duration::from_mins(15),
};

struct Rig {
    bmc: sim::Bmc,
    client: Client,
    host: Arc<Host>,
}

impl Rig {
    async fn new() -> Self {
        Self::with(Options::default()).await
    }

    async fn with_quirks(quirks: &[Quirk]) -> Self {
        Self::with(Options { quirks: quirks.into(), ..Options::default() }).await
    }

    async fn of(family: Family) -> Self {
        Self::with(Options { family, ..Options::default() }).await
    }

    async fn with(mut options: Options) -> Self {
        options.quirks.push(Quirk::StrictHeaders);
        let bmc = sim::Bmc::start(options).await.unwrap();
        Self { host: host_of(&bmc, "h1", ""), client: Client::new(RETRY), bmc }
    }

    fn at(mut self, path: &str) -> Self {
        self.host = host_of(&self.bmc, "h1", path);
        self
    }

    fn accessed(mut self, change: impl FnOnce(&mut BmcAccess)) -> Self {
        change(Arc::make_mut(&mut Arc::make_mut(&mut self.host).access));
        self
    }

    fn write_password(&self, password: &str) {
        self.host.access.password.as_ref().unwrap().replace(password);
    }

    async fn read(&self) -> Result<Reading, Fault> {
        self.client.read(&self.host).await
    }

    async fn power(&self) -> PowerState {
        self.read().await.unwrap().power
    }

    async fn fault(&self) -> Fault {
        self.read().await.unwrap_err()
    }

    /// Reads first, as the daemon does.
    async fn reset(&self, kind: ResetKind) -> Delivery {
        self.read().await.unwrap();
        self.client.reset(&self.host, kind, permitted()).await
    }

    /// Switches the host on and off, and asserts that this took two resets and left nothing behind.
    async fn cycle(&self) {
        assert_eq!(self.reset(ResetKind::On).await, Delivery::Accepted(()));
        let on = self.read().await.unwrap();
        assert_eq!(on.power, PowerState::On);
        let off = if on.graceful { ResetKind::GracefulShutdown } else { ResetKind::ForceOff };
        assert_eq!(self.reset(off).await, Delivery::Accepted(()));
        assert_eq!(self.power().await, PowerState::Off);
        self.client.log_out().await;
        let counts = self.bmc.counts();
        assert_eq!(self.bmc.reset_kinds(), ["On".into(), off.to_string()]);
        assert_eq!((counts.open_sessions, counts.rejected_logins, counts.most_in_flight), (0, 0, 1));
    }

    fn answer(&self, path: &'static str, reply: impl Fn() -> Reply + Send + Sync + 'static) {
        self.answer_times(usize::MAX, path, reply);
    }

    fn answer_times(&self, times: usize, path: &'static str, reply: impl Fn() -> Reply + Send + Sync + 'static) {
        let given = AtomicUsize::new(0);
        let is_due = move || given.fetch_add(1, Ordering::Relaxed) < times;
        self.bmc.intercept(move |request| (request.resource() == path && is_due()).then(&reply));
    }

    fn serve(&self, path: &'static str, document: &Value) {
        let text = document.to_string();
        self.answer(path, move || Reply::new(200, text.clone()));
    }

    fn behave(&self) {
        self.bmc.intercept(|_| None);
    }

    /// The method and path of each request that `call` makes.
    async fn requests<T>(&self, call: impl Future<Output = T>) -> Vec<String> {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let log = seen.clone();
        self.bmc.intercept(move |Request { method, path, .. }| {
            log.lock().unwrap().push(format!("{method} {path}"));
            None
        });
        call.await;
        seen.lock().unwrap().clone()
    }
}

/// With the BMC's own credentials, and its certificate pinned.
fn host_of(bmc: &sim::Bmc, id: &str, path: &str) -> Arc<Host> {
    let Options { username, password, tls, .. } = bmc.options();
    let access = BmcAccess {
        username: Some(username.clone()),
        password: Some(Secret::new("password", password)),
        trust: tls.as_ref().map_or(Trust::SystemRoots, pinned),
        request_timeout: PATIENCE,
        ..BmcAccess::default()
    };
    let address = format!("{}{path}", bmc.url()).parse().unwrap();
    Arc::new(Host { id: id.into(), address, access: access.into(), ..Host::default() })
}

fn list(hosts: &[&Arc<Host>]) -> HostList {
    hosts.iter().map(|&host| (host.id.clone(), host.clone())).collect()
}

fn pinned(certificate: &Certificate) -> Trust {
    Trust::Pinned(hex::decode(&certificate.fingerprint()["sha256:".len()..]).unwrap().try_into().unwrap())
}

/// A small document for [`SYSTEM`], changed by a JSON merge patch.
fn system(patch: Value) -> Value {
    let mut document = json!({
        "@odata.type": "#ComputerSystem.v1_17_0.ComputerSystem",
        "PowerState": "On",
        "Actions": {"#ComputerSystem.Reset": {"target": RESET}},
    });
    json_patch::merge(&mut document, &patch);
    document
}

fn permitted() -> Permit {
    Arc::new(|| true)
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("waited in vain for {what}"));
}

/// Moves the clock on without waiting. It must not stay paused, or it would run out every deadline.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// Also asserts that the message suits a tenant, and that nothing holds the password.
#[track_caller]
fn assert_fault(fault: &Fault, reason: Reason, says: &str) {
    assert!(fault.reason == reason && fault.message.contains(says), "wanted {reason} with {says:?}, got {fault:?}");
    assert!(
        !fault.message.contains("127.0.0.1") && !fault.to_string().contains(&Options::default().password),
        "{fault}"
    );
}
