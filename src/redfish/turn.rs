//! Taking turns: one call at a time talks to a BMC, and a call that has begun runs to its end.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering},
};

use futures::future::BoxFuture;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};

use super::{
    account::Patience,
    bmc::{BUSY_TIME, Bmc, Memory},
    client::Shared,
    faults,
    line::Line,
    sockets::START_TIME,
};
use crate::{config::BmcAccess, fault::Fault};

/// A turn, and the wait for one, may each last this many request timeouts. A first read takes about six requests.
const TIMEOUTS_PER_TURN: u32 = 10;
/// Each step of `START_TIME` lasts a round of the scheduler or more. So when it is we who are slow, not the BMCs, that
/// time stretches, and calls do not pile up.
const START_STEPS: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Read,
    /// Goes ahead of this BMC's reads, but is paced with the rest of the fleet.
    Logout,
    /// Waits for nothing but the call in flight, because its permit is running out.
    Reset,
}

/// A way to one BMC with one host's settings.
#[derive(Clone)]
pub struct Route {
    pub shared: Arc<Shared>,
    pub bmc: Arc<Bmc>,
    pub access: Arc<BmcAccess>,
}

pub struct Turn {
    pub shared: Arc<Shared>,
    pub bmc: Arc<Bmc>,
    pub memory: OwnedMutexGuard<Memory>,
    pub line: Line,
    pub deadline: Instant,
    pub patience: Patience,
    /// A turn logs in once at most.
    pub has_logged_in: bool,
}

impl Route {
    pub fn line(&self) -> Line {
        Line::new(self.shared.clone(), self.bmc.origin.clone(), self.access.clone())
    }

    /// Dropping the future gives up the wait. Work that has begun goes on, so that no session or rejection is missed.
    pub async fn take_turn<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce(&mut Turn) -> BoxFuture<'_, T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (bmc, sockets) = (&self.bmc, &self.shared.sockets);
        let waiting = async {
            let place = match priority {
                Priority::Read => Some(bmc.read_queue.clone().lock_owned().await),
                Priority::Logout | Priority::Reset => None,
            };
            let (starting, silent) = if priority == Priority::Reset || bmc.has_idle_connection() {
                (None, None)
            } else if bmc.is_silent.load(Ordering::Relaxed) {
                (None, Some(sockets.silent.take().await))
            } else {
                (Some(sockets.starting.take().await), None)
            };
            (bmc.memory.clone().lock_owned().await, starting, (place, silent))
        };
        let limit = self.access.request_timeout * TIMEOUTS_PER_TURN;
        let (memory, starting, held) = timeout(limit, waiting)
            .await
            .map_err(|_| faults::no_answer().with_detail("timed out behind earlier requests"))?;

        let mut turn = Turn {
            shared: self.shared.clone(),
            bmc: bmc.clone(),
            memory,
            line: self.line(),
            deadline: Instant::now() + limit,
            patience: Patience::TwoTries,
            has_logged_in: false,
        };
        turn.line.connection = bmc.take_idle_connection().filter(|idle| idle.trust == self.access.trust);
        let running = tokio::spawn(async move {
            let outcome = holding_at_first(starting, work(&mut turn)).await;
            turn.finish(priority);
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

async fn holding_at_first<T>(slot: impl Send, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    for _ in 0..START_STEPS {
        if let Ok(outcome) = timeout(START_TIME / START_STEPS, &mut work).await {
            return outcome;
        }
    }
    drop(slot);
    work.await
}

impl Turn {
    pub fn certificate(&self) -> Option<[u8; 32]> {
        self.line.certificate.get().copied().or(self.memory.certificate)
    }

    fn finish(mut self, priority: Priority) {
        self.memory.certificate = self.certificate();
        self.bmc.is_silent.store(self.line.timed_out, Ordering::Relaxed);
        let is_busy = self.memory.last_call.replace(Instant::now()).is_none_or(|at| at.elapsed() < BUSY_TIME);
        if let Some(connection) = self.line.connection.filter(|_| is_busy || priority == Priority::Reset) {
            self.bmc.keep(connection, &self.shared.sockets.idle);
        }
    }
}
