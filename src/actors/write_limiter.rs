//! The bound on writes in flight, and who goes next when it is reached.
//!
//! A lease waits for a permit and only then decides what to write, so no status ever goes stale in a queue.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Enough to keep an API server busy, and few enough that each write stays quick.
pub const MAX_CONCURRENT_WRITES: usize = 32;
/// One grant in this many goes to the latest change, so that it need not wait for a mass edit made just before it.
const NEWEST_EVERY: u64 = 4;

/// Most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A new list must not race with any write.
    Relist,
    /// It belongs to an action that has gone out.
    Begun,
    /// The first answer to an edit or a drift.
    Changed,
    /// A lease's first status.
    New,
    /// By seniority, so that leases finish one after another rather than all at the end.
    Routine(u64),
    Event,
}

#[derive(Clone)]
pub struct WriteLimiter(Arc<Mutex<State>>);

struct State {
    free: usize,
    waiting: BTreeMap<(Priority, u64), oneshot::Sender<WritePermit>>,
    requests: u64,
    grants: u64,
}

/// Goes to the next in line when dropped.
pub struct WritePermit(Option<WriteLimiter>);

impl WriteLimiter {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new(State { free: count, waiting: BTreeMap::new(), requests: 0, grants: 0 })))
    }

    pub fn try_take(&self) -> Option<WritePermit> {
        let mut state = self.0.lock();
        state.free = state.free.checked_sub(1)?;
        Some(WritePermit(Some(self.clone())))
    }

    /// Takes its place in line at once, and gives it up when the future is dropped.
    pub fn take(&self, priority: Priority) -> impl Future<Output = WritePermit> + use<> {
        let (grant, granted) = oneshot::channel();
        match self.try_take() {
            Some(permit) => drop(grant.send(permit)),
            None => {
                let mut state = self.0.lock();
                state.requests += 1;
                let place = (priority, state.requests);
                state.waiting.insert(place, grant);
            }
        }
        async {
            match granted.await {
                Ok(permit) => permit,
                Err(_) => std::future::pending().await,
            }
        }
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.len()
    }
}

impl State {
    fn next_in_line(&mut self) -> Option<oneshot::Sender<WritePermit>> {
        self.grants += 1;
        let first = *self.waiting.first_key_value()?.0;
        let newest = |priority: Priority| {
            self.waiting.range((priority, 0)..=(priority, u64::MAX)).next_back().map(|(place, _)| *place)
        };
        let overtaking = first.0 != Priority::Relist && self.grants.is_multiple_of(NEWEST_EVERY);
        let place = overtaking.then(|| newest(Priority::Changed).or_else(|| newest(Priority::New))).flatten();
        self.waiting.remove(&place.unwrap_or(first))
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        let Some(write_limiter) = self.0.take() else { return };
        let mut state = write_limiter.0.lock();
        while let Some(grant) = state.next_in_line() {
            match grant.send(Self(Some(write_limiter.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
        state.free += 1;
    }
}
