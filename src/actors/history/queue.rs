//! The lines that wait for one log, and the writing of them.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    marker::PhantomData,
    time::Duration,
};

use futures::future::join;
use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    actors::services::Services,
    store::history::{Line, Log},
    telemetry::Service,
};

/// Room for a whole rollout to 10,000 hosts.
const MAX_QUEUED: u64 = 65_536;
/// After this many failures in a row the log counts as out of order, and nobody waits for it.
const QUICK_TRIES: u32 = 3;
const QUICK_RETRY: Duration = Duration::from_millis(100);
/// How long a log that is out of order gets to show that it is back.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub struct Queue<T> {
    /// The least time between two writes, unless someone is waiting. What comes meanwhile shares the next.
    spacing: Duration,
    lines: RefCell<VecDeque<String>>,
    /// The time of the latest line for which there was no room.
    overflow: Cell<Option<Timestamp>>,
    progress: watch::Sender<Progress>,
    grown: Notify,
    line: PhantomData<T>,
}

/// Counts of lines since the start.
#[derive(Default)]
struct Progress {
    queued: u64,
    /// Someone is waiting for this many.
    awaited: u64,
    tried: u64,
    stored: u64,
    /// Of writes, in a row.
    failures: u32,
}

impl<T: Line> Queue<T> {
    pub fn new(spacing: Duration) -> Self {
        let (lines, overflow, progress, grown) = Default::default();
        Self { spacing, lines, overflow, progress, grown, line: PhantomData }
    }

    pub fn waiting(&self) -> u64 {
        let progress = self.progress.borrow();
        progress.queued - progress.stored
    }

    pub fn push(&self, line: &T) {
        if self.waiting() < MAX_QUEUED {
            self.lines.borrow_mut().push_back(line.encode());
            self.progress.send_modify(|progress| progress.queued += 1);
        } else if self.overflow.replace(Some(line.time())).is_none() {
            tracing::error!(log = %T::LOG, "too many entries are waiting to be recorded, so new ones are lost");
        }
    }

    /// Waits until all that is queued is stored, unless the log is out of order. The lines then stay queued.
    ///
    /// Returns whether they are stored.
    pub async fn flush(&self) -> bool {
        let wanted = self.progress.borrow().queued;
        self.progress.send_modify(|progress| progress.awaited = wanted);
        self.until(|progress| progress.stored >= wanted || progress.failures >= QUICK_TRIES).await;
        let _ = timeout(LAST_CHANCE, self.until(|progress| progress.tried >= wanted)).await;
        self.progress.borrow().stored >= wanted
    }

    /// For a daemon that stops: it does not wait out the delay after a failure.
    pub async fn drain(&self) {
        while !self.flush().await {
            sleep(QUICK_RETRY).await;
            self.progress.send_modify(|progress| progress.tried = progress.stored);
        }
    }

    async fn until(&self, reached: impl FnMut(&Progress) -> bool) {
        let mut progress = self.progress.subscribe();
        let _ = progress.wait_for(reached).await;
    }

    /// Never ends.
    pub async fn run(&self, services: &Services) {
        let log = Log::<T>::of(&*services.store);
        let trimming = async {
            loop {
                self.grown.notified().await;
                if let Err(error) = log.trim().await {
                    tracing::warn!(log = %T::LOG, %error, "cannot drop the oldest entries");
                }
            }
        };
        join(self.write(&log, services), trimming).await;
    }

    async fn write(&self, log: &Log<'_, T>, services: &Services) {
        let (mut batch, name): (_, &'static str) = (VecDeque::new(), T::LOG.into());
        loop {
            self.until(|progress| progress.stored < progress.queued).await;
            batch.append(&mut self.lines.take());
            let tried = self.progress.borrow().queued;
            let outcome = services.call(Service::Store, name, log.append(&mut batch)).await;
            let failures = if outcome.is_ok() { 0 } else { self.progress.borrow().failures.saturating_add(1) };
            let stored = tried - batch.len() as u64;
            self.progress.send_modify(|progress| *progress = Progress { tried, stored, failures, ..*progress });
            services.metrics.queue(name, self.waiting() as usize);
            batch.shrink_to_fit();
            match outcome {
                Ok(grown) => {
                    if grown {
                        self.grown.notify_one();
                    }
                    if log.note_drop(self.overflow.get()).await.is_ok() {
                        self.overflow.set(None);
                    }
                }
                Err(error) if failures == QUICK_TRIES || failures > QUICK_TRIES && failures.is_power_of_two() => {
                    tracing::warn!(log = name, %error, "cannot record entries; trying again");
                }
                Err(_) => {}
            }
            let pause = match failures {
                0 => self.spacing,
                1..QUICK_TRIES => QUICK_RETRY,
                _ => services.backoff(failures),
            };
            let _ = timeout(pause, self.until(|progress| progress.awaited > progress.tried)).await;
        }
    }
}
