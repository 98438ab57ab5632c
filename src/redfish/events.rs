//! A BMC's event stream, used only as a cue to read the power state. What an event says is never looked at.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    account::Patience,
    bmc::{AbortOnDrop, Bmc, Memory, locked},
    client::Shared,
    discovery::ROOT,
    line::{Credential, Request, SIZE_LIMIT},
    reply::Reply,
    schema::EventService,
    sockets::Slot,
    sse::Scanner,
    turn::{Priority, Route, Turn},
};
use crate::{
    config::{Auth, BmcAccess},
    fault::{Fault, Reason},
    retry,
};

/// Between two cues. With the read that follows, drift still shows within a second.
const CUE_GAP: Duration = Duration::from_millis(600);
/// Between two reads of a stream, so that a flood cannot take over the daemon's thread.
const CHUNK_GAP: Duration = Duration::from_millis(10);

/// Listens to one BMC for as long as any of its hosts holds this.
pub struct Listener {
    bmc: Arc<Bmc>,
    cue: watch::Sender<()>,
    _task: AbortOnDrop,
}

pub fn cues(shared: &Arc<Shared>, bmc: &Arc<Bmc>) -> BoxStream<'static, ()> {
    if bmc.has_no_stream.load(Ordering::Relaxed) {
        return stream::pending().boxed();
    }
    let mut current = locked(&bmc.listener);
    let (listener, cued) = match current.upgrade() {
        Some(listener) => (listener.clone(), listener.cue.subscribe()),
        None => {
            let (cue, cued) = watch::channel(());
            let task = tokio::spawn(listen(shared.clone(), bmc.clone(), cue.clone()));
            (Arc::new(Listener { bmc: bmc.clone(), cue, _task: AbortOnDrop(task.abort_handle()) }), cued)
        }
    };
    *current = Arc::downgrade(&listener);
    stream::unfold((listener, cued, Instant::now()), |(listener, mut cued, earliest)| async move {
        sleep_until(earliest).await;
        cued.changed().await.ok()?;
        let away_until = *locked(&listener.bmc.away_until);
        sleep_until(away_until).await;
        Some(((), (listener, cued, Instant::now() + CUE_GAP)))
    })
    .boxed()
}

/// Why the BMC is not being listened to.
enum Break {
    NoStream,
    /// Only a read may log in, or find out that the password is still right.
    NeedsRead,
    /// The BMC advertises a stream and will not open it.
    Refused,
    Lost,
}

impl From<Fault> for Break {
    fn from(fault: Fault) -> Self {
        tracing::debug!(%fault, "cannot listen to a BMC's events");
        Self::Lost
    }
}

async fn listen(shared: Arc<Shared>, bmc: Arc<Bmc>, cue: watch::Sender<()>) {
    let mut way_in = bmc.listen_with.subscribe();
    let mut failures = 0_u32;
    loop {
        let Ok(Some(access)) = way_in.wait_for(Option::is_some).await.map(|access| access.clone()) else { return };
        let (route, began) = (Route { shared: shared.clone(), bmc: bmc.clone(), access }, Instant::now());
        let ending = tokio::select! {
            outcome = route.relay_events(&cue) => outcome.err().unwrap_or(Break::Lost),
            _ = way_in.changed() => Break::Lost,
        };
        let policy = shared.retry();
        failures = if began.elapsed() > policy.max { 1 } else { failures.saturating_add(1) };
        match ending {
            Break::NoStream => return bmc.has_no_stream.store(true, Ordering::Relaxed),
            Break::Refused => sleep(policy.stalled).await,
            Break::Lost => sleep(retry::delay(&policy, failures)).await,
            Break::NeedsRead => {
                // The pause comes first, so that the stream is opened straight after the read.
                sleep(retry::delay(&policy, failures)).await;
                if bmc.listen_with.send_if_modified(|access| access.take().is_some()) {
                    cue.send_replace(());
                }
            }
        }
    }
}

impl Route {
    async fn relay_events(&self, cue: &watch::Sender<()>) -> Result<(), Break> {
        // These steps are boxed, so that thousands of listeners do not carry room for them while they wait.
        let path = Box::pin(self.take_turn(Priority::Read, |turn| turn.stream_path().boxed())).await??;
        let _place = self.shared.sockets.streams.take().await;
        let (mut chunks, _socket) = Box::pin(self.open_stream(path)).await?;
        // Anything may have happened while nobody listened.
        cue.send_replace(());
        let mut scanner = Scanner::default();
        while scanner.event_size <= SIZE_LIMIT
            && let Some(Ok(chunk)) = chunks.next().await
        {
            if scanner.completes_event(&chunk) {
                cue.send_replace(());
            }
            // Held any longer, it would make the connection take a second buffer.
            drop(chunk);
            sleep(CHUNK_GAP).await;
        }
        Ok(())
    }

    /// Keeps only the body. The headers would hold on to a buffer of their own.
    async fn open_stream(
        &self,
        path: String,
    ) -> Result<(BoxStream<'static, reqwest::Result<Bytes>>, Option<Slot>), Break> {
        let mut line = self.line();
        let credential = self.take_turn(Priority::Read, |turn| async { turn.safe_credential() }.boxed()).await??;
        let (_, response) = line.open(&Request::events(&path), &credential).await.map_err(Fault::from)?;
        if !response.status().is_success() {
            let mut memory = self.bmc.memory.lock().await;
            memory.stream = None;
            return Err(turned_down(&mut memory, &self.access, &credential, response.status()));
        }
        Ok((response.bytes_stream().boxed(), line.connection.map(|connection| connection.slot)))
    }
}

fn turned_down(memory: &mut Memory, access: &BmcAccess, credential: &Credential, status: StatusCode) -> Break {
    match (status.as_u16(), credential) {
        (401, Credential::Basic(_)) => {
            for account in memory.accounts.iter_mut().filter(|account| account.is_used_by(access)) {
                let message = "The BMC rejected the credentials (HTTP 401). Check the username and the password file.";
                account.rejected(Fault::new(Reason::BmcAuthFailed, message), Patience::TwoTries);
                account.basic_fails_for_events = true;
            }
            Break::Refused
        }
        (401, Credential::Token(_)) => Break::NeedsRead,
        (408 | 429 | 500 | 502.., _) => Break::Lost,
        _ => Break::Refused,
    }
}

impl Turn {
    /// A credential that cannot cost a rejected login, short of a password change in the last few seconds.
    fn safe_credential(&self) -> Result<Credential, Break> {
        let access = &self.line.access;
        if access.username.is_none() || access.password.is_none() {
            return Ok(Credential::None);
        }
        let account = self.memory.accounts.iter().find(|account| account.is_used_by(access)).ok_or(Break::NeedsRead)?;
        let uses_basic = access.auth == Auth::Basic || (access.auth == Auth::Auto && account.basic_until.is_some());
        match account.token(access.auth) {
            Some(token) => Ok(token),
            None if !uses_basic => Err(Break::NeedsRead),
            None if account.basic_fails_for_events || account.was_rejected_lately(&self.shared.retry()) => {
                Err(Break::Refused)
            }
            None if account.was_just_accepted() => Ok(account.basic()),
            None => Err(Break::NeedsRead),
        }
    }

    async fn stream_path(&mut self) -> Result<String, Break> {
        if let Some(path) = &self.memory.stream {
            return Ok(path.clone());
        }
        let root = match self.memory.root.clone() {
            Some(root) => root,
            None => {
                let reply = self.get_safely(ROOT).await?;
                self.take_root(&reply)?
            }
        };
        let is_complete = self.memory.root.is_some();
        let service = root.event_service.id.get().ok_or(if is_complete { Break::NoStream } else { Break::Lost })?;
        let service: EventService = self.get_safely(&self.line.follow(service)?).await?.document()?;
        let path = service.server_sent_event_uri.get().and_then(|link| self.line.path_in(link));
        self.memory.stream.clone_from(&path);
        path.ok_or(Break::NoStream)
    }

    async fn get_safely(&mut self, path: &str) -> Result<Reply, Break> {
        let credential = self.safe_credential()?;
        let reply = self.line.send(&Request::get(path), &credential).await.map_err(Fault::from)?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        Err(if reply.is_busy() {
            Break::Lost
        } else {
            turned_down(&mut self.memory, &self.line.access, &credential, reply.status)
        })
    }
}
