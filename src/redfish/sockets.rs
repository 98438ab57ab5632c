//! The fleet's budget of connections, so that neither descriptors nor memory run out.

use std::{pin::pin, sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Descriptors left to Kubernetes, AAP, the store, the dashboard and sockets that are still closing.
const RESERVED: usize = 512;
/// A stream takes about 10 KiB.
const MAX_STREAMS: usize = 16_384;
/// Streams leave this many sockets to calls, or three quarters of them if that is fewer.
const FOR_CALLS: usize = 8192;
const MAX_IDLE: usize = 256;
/// These take as much memory as a stream, and a poll on one takes a quarter of the CPU.
const MAX_RESTING: usize = 5120;
const MAX_SILENT: usize = 2048;
/// Even if every BMC is slow, this many calls start each second.
const MAX_STARTING: usize = 512;

/// How long a call counts as starting. Past it, a slow BMC no longer keeps another waiting.
const START_TIME: Duration = Duration::from_secs(1);
/// The second half of `START_TIME` passes in steps, each of a round of the scheduler or more. So when it is we who are
/// slow, not the BMCs, that time stretches, and calls do not pile up.
const START_STEPS: u32 = 20;

pub struct Sockets {
    /// Every connection.
    pub open: Pool,
    /// Event streams. A BMC that gets none is only polled.
    pub streams: Pool,
    /// Connections between two calls. A BMC that gets none is connected to for each.
    pub idle: Pool,
    /// Connections between two polls. They get only sockets that calls can do without.
    resting: Pool,
    /// Calls to BMCs that did not answer last time, which must not crowd out the others.
    pub silent: Pool,
    /// Other calls that have to connect, so that a burst of them does not hold thousands of buffers at once.
    pub starting: Pool,
    /// The same for calls on a kept connection. A host that is being worked on thus overtakes a fleet's first reads.
    pub reusing: Pool,
}

impl Sockets {
    pub fn for_this_process() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize;
        Self::new(descriptors - RESERVED.min(descriptors / 4))
    }

    pub fn new(max_open: usize) -> Self {
        Self {
            open: Pool::new(max_open),
            streams: Pool::new(MAX_STREAMS.min(max_open.saturating_sub(FOR_CALLS).max(max_open / 4))),
            idle: Pool::new(MAX_IDLE.min(max_open / 8)),
            resting: Pool::new(MAX_RESTING),
            silent: Pool::new(MAX_SILENT.min(max_open.div_ceil(4))),
            starting: Pool::new(MAX_STARTING),
            reusing: Pool::new(MAX_STARTING),
        }
    }

    pub fn try_rest(&self) -> Option<PoolSlot> {
        self.resting.try_take().filter(|_| self.open.0.available_permits() > MAX_SILENT + MAX_STARTING)
    }
}

/// Holds `slot` until the work is done, or no longer counts as starting.
pub async fn holding_at_first<T>(slot: impl Send, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let half = START_TIME / 2;
    for step in 0..=START_STEPS {
        if let Ok(outcome) = timeout(if step == 0 { half } else { half / START_STEPS }, &mut work).await {
            return outcome;
        }
    }
    drop(slot);
    work.await
}

pub struct Pool(Arc<Semaphore>);

/// Returns to its pool when dropped.
pub type PoolSlot = OwnedSemaphorePermit;

impl Pool {
    fn new(slots: usize) -> Self {
        Self(Arc::new(Semaphore::new(slots)))
    }

    pub async fn take(&self) -> PoolSlot {
        self.0.clone().acquire_owned().await.expect("a pool is never closed")
    }

    /// Never goes ahead of those who wait in `take`.
    pub fn try_take(&self) -> Option<PoolSlot> {
        self.0.clone().try_acquire_owned().ok()
    }
}
