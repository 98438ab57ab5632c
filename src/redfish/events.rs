//! A BMC's event stream, used only as a hint to read the power state. What an event says is never looked at.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    account::Fallback,
    connection::{Connection, MAX_REPLY_BYTES},
    exchange::{CallKind, Endpoint, Exchange, ROOT},
    framing::Framing,
    reply::Reply,
    resources::Resources,
    schema::EventService,
    sockets::holding_at_first,
    sse::Scanner,
    state::{Bmc, BmcState, Listener},
    transport::{Credential, HttpRequest},
};
use crate::{
    bmc::Patience,
    config::{Auth, BmcAccess},
    fault::{Fault, Reason},
    retry,
};

/// Between two power events. With the read that follows, drift still shows within a second.
const EVENT_GAP: Duration = Duration::from_millis(600);
/// Between two reads of a stream, so that a flood cannot take over the daemon's thread.
const CHUNK_GAP: Duration = Duration::from_millis(10);

pub fn power_events(resources: &Arc<Resources>, bmc: &Arc<Bmc>) -> BoxStream<'static, ()> {
    if bmc.has_no_stream.load(Ordering::Relaxed) {
        return stream::pending().boxed();
    }
    let mut current = bmc.listener.lock();
    let (listener, received) = match current.upgrade() {
        Some(listener) => (listener.clone(), listener.events.subscribe()),
        None => {
            let (events, received) = watch::channel(());
            let task = tokio::spawn(listen(resources.clone(), bmc.clone(), events.clone()));
            (Arc::new(Listener { events, _task: AbortOnDropHandle::new(task) }), received)
        }
    };
    *current = Arc::downgrade(&listener);
    stream::unfold(
        (bmc.clone(), listener, received, Instant::now()),
        |(bmc, listener, mut received, earliest)| async move {
            sleep_until(earliest).await;
            received.changed().await.ok()?;
            let away_until = *bmc.away_until.lock();
            sleep_until(away_until).await;
            Some(((), (bmc, listener, received, Instant::now() + EVENT_GAP)))
        },
    )
    .boxed()
}

/// Why the BMC is not being listened to.
enum Interruption {
    NoStream,
    /// Only a read may log in, or find out that the password is still right.
    NeedsRead,
    /// The BMC advertises a stream and will not open it.
    Refused,
    /// Either that, or the session has ended. If so, a read will replace it.
    Forbidden,
    Lost,
}

impl From<Fault> for Interruption {
    fn from(fault: Fault) -> Self {
        tracing::debug!(%fault, "cannot listen to a BMC's events");
        Self::Lost
    }
}

async fn listen(resources: Arc<Resources>, bmc: Arc<Bmc>, events: watch::Sender<()>) {
    let mut way_in = bmc.watch_way_in();
    let mut failures = 0_u32;
    loop {
        let Ok(Some(access)) = way_in.wait_for(Option::is_some).await.map(|access| access.clone()) else { return };
        let (endpoint, began) = (Endpoint { resources: resources.clone(), bmc: bmc.clone(), access }, Instant::now());
        let ending = tokio::select! {
            outcome = relay_events(&endpoint, &events) => outcome.err().unwrap_or(Interruption::Lost),
            _ = way_in.changed() => Interruption::Lost,
        };
        let policy = resources.retry();
        failures = if began.elapsed() > policy.max { 1 } else { failures.saturating_add(1) };
        match ending {
            Interruption::NoStream => return bmc.has_no_stream.store(true, Ordering::Relaxed),
            Interruption::Refused => sleep(policy.stalled).await,
            Interruption::Forbidden => _ = timeout(policy.stalled, way_in.changed()).await,
            Interruption::Lost => sleep(retry::delay(&policy, failures)).await,
            Interruption::NeedsRead => {
                // The pause comes first, so that the stream is opened straight after the read.
                sleep(retry::delay(&policy, failures)).await;
                if bmc.stop_listening() {
                    events.send_replace(());
                }
            }
        }
    }
}

async fn relay_events(endpoint: &Endpoint, events: &watch::Sender<()>) -> Result<(), Interruption> {
    // These steps are boxed, so that thousands of listeners do not carry room for them while they wait.
    let path = Box::pin(endpoint.exchange(CallKind::Read, |exchange| stream_path(exchange).boxed())).await??;
    let _place = endpoint.resources.sockets.streams.take().await;
    // After a fault in the network, every stream comes back at once.
    let starting = endpoint.resources.sockets.starting.take().await;
    let (mut connection, mut framing) =
        Box::pin(holding_at_first(starting, Box::pin(open_stream(endpoint, path)))).await?;
    let _open = OpenStream::new(&endpoint.bmc, events);
    let (mut scanner, mut is_open) = (Scanner::default(), true);
    while is_open && !framing.has_ended() && scanner.event_size <= MAX_REPLY_BYTES {
        let mut has_event = false;
        let scan = |bytes: &[u8]| {
            has_event |= scanner.completes_event(bytes.iter().copied().filter(|byte| framing.is_content(*byte)));
        };
        is_open = connection.read_some(scan).await;
        if has_event {
            endpoint.bmc.stream_health.lock().heard_event();
            events.send_replace(());
        }
        sleep(CHUNK_GAP).await;
    }
    Ok(())
}

/// Tells of a stream's start, and of its end however that comes.
struct OpenStream<'a>(&'a Bmc, &'a watch::Sender<()>);

impl<'a> OpenStream<'a> {
    fn new(bmc: &'a Bmc, events: &'a watch::Sender<()>) -> Self {
        bmc.stream_health.lock().opened();
        // Anything may have happened while nobody listened.
        events.send_replace(());
        Self(bmc, events)
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        if self.0.stream_health.lock().closed() {
            self.1.send_replace(());
        }
    }
}

async fn open_stream(endpoint: &Endpoint, path: String) -> Result<(Connection, Framing), Interruption> {
    let mut transport = endpoint.transport();
    let credential = safe_credential(&*endpoint.bmc.state.lock().await, &endpoint.access, &endpoint.resources)?;
    let (_, response) = transport.open(&HttpRequest::events(&path), &credential).await.map_err(Fault::from)?;
    if !response.head.status.is_success() {
        let mut state = endpoint.bmc.state.lock().await;
        state.stream = None;
        return Err(turned_down(&mut state, &endpoint.access, &credential, response.head.status));
    }
    Ok((transport.connection.ok_or(Interruption::Lost)?, Framing::of(&response.head)))
}

fn turned_down(state: &mut BmcState, access: &BmcAccess, credential: &Credential, status: StatusCode) -> Interruption {
    match (status.as_u16(), credential) {
        (401, Credential::Basic(_)) => {
            for account in state.accounts.iter_mut().filter(|account| account.is_used_by(access)) {
                let message = "The BMC rejected the credentials (HTTP 401). Check the username and the password file.";
                account.budget.rejected(Fault::new(Reason::BmcAuthFailed, message), Patience::TwoTries);
                account.basic_fails_for_events = true;
            }
            Interruption::Refused
        }
        (401, Credential::Token(_)) => Interruption::NeedsRead,
        (403, Credential::Token(_)) => Interruption::Forbidden,
        (408 | 429 | 500 | 502.., _) => Interruption::Lost,
        _ => Interruption::Refused,
    }
}

/// A credential that cannot cost a rejected login, short of a password change in the last few seconds.
fn safe_credential(state: &BmcState, access: &BmcAccess, resources: &Resources) -> Result<Credential, Interruption> {
    if access.username.is_none() || access.password.is_none() {
        return Ok(Credential::None);
    }
    let account = state.accounts.iter().find(|account| account.is_used_by(access)).ok_or(Interruption::NeedsRead)?;
    let uses_basic = access.auth == Auth::Basic || (access.auth == Auth::Auto && account.fallback != Fallback::Off);
    match account.token(access.auth) {
        Some(token) => Ok(token),
        None if !uses_basic => Err(Interruption::NeedsRead),
        None if account.basic_fails_for_events || account.budget.was_rejected_lately(&resources.retry()) => {
            Err(Interruption::Refused)
        }
        None if account.budget.was_just_accepted() => Ok(account.basic()),
        None => Err(Interruption::NeedsRead),
    }
}

async fn stream_path(exchange: &mut Exchange) -> Result<String, Interruption> {
    if let Some(path) = &exchange.state.stream {
        return Ok(path.clone());
    }
    let root = match exchange.state.root.clone() {
        Some(root) => root,
        None => {
            let reply = get_safely(exchange, ROOT).await?;
            exchange.take_root(&reply)?
        }
    };
    let is_complete = exchange.state.root.is_some();
    let service =
        root.event_service.id.get().ok_or(if is_complete { Interruption::NoStream } else { Interruption::Lost })?;
    let service = exchange.transport.follow(service)?;
    let service: EventService = get_safely(exchange, &service).await?.document()?;
    let path = service.server_sent_event_uri.get().and_then(|link| exchange.transport.path_in(link));
    exchange.state.stream.clone_from(&path);
    path.ok_or(Interruption::NoStream)
}

async fn get_safely(exchange: &mut Exchange, path: &str) -> Result<Reply, Interruption> {
    let credential = safe_credential(&exchange.state, &exchange.transport.access, &exchange.resources)?;
    let reply = exchange.transport.send(&HttpRequest::get(path), &credential).await.map_err(Fault::from)?;
    if reply.status.is_success() {
        return Ok(reply);
    }
    Err(if reply.is_busy() {
        Interruption::Lost
    } else {
        turned_down(&mut exchange.state, &exchange.transport.access, &credential, reply.status)
    })
}
