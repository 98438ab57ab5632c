//! Remembers what each running workflow waits for. Only its nodes show that, and each look is costly.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::workflow::Holdup;

/// Each running workflow adds this to the time between two looks at any one, so that many cost no more than a few.
const INTERVAL_PER_WORKFLOW: Duration = Duration::from_secs(2);
const MIN_INTERVAL: Duration = Duration::from_secs(3);
/// Workflows that start together are due together. They are looked at this far apart, after the first few.
const SPACING: Duration = Duration::from_secs(1);
const MAX_BURST: u32 = 10;
/// A workflow that has not been listed as running for this long is forgotten.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Holdups(Mutex<State>);

#[derive(Default)]
struct State {
    workflows: HashMap<u64, Watched>,
    /// When the looks so far would end, had each taken `SPACING`.
    busy_until: Option<Instant>,
}

struct Watched {
    listed: Instant,
    looked: Instant,
    holdup: Holdup,
}

impl Holdups {
    /// What a running workflow waited for at the last look. `None` if another look is due.
    pub fn recall(&self, id: u64) -> Option<Holdup> {
        let (State { workflows, busy_until }, now) = (&mut *self.0.lock(), Instant::now());
        let interval = INTERVAL_PER_WORKFLOW.saturating_mul(workflows.len() as u32).max(MIN_INTERVAL);
        let watched =
            workflows.entry(id).or_insert_with(|| Watched { listed: now, looked: now, holdup: Holdup::default() });
        watched.listed = now;
        let turn = busy_until.unwrap_or(now).max(now);
        if now - watched.looked < interval || turn - now >= SPACING * MAX_BURST {
            return Some(watched.holdup.clone());
        }
        (watched.looked, *busy_until) = (now, Some(turn + SPACING));
        None
    }

    pub fn remember(&self, id: u64, holdup: &Holdup) {
        self.0.lock().workflows.entry(id).and_modify(|watched| watched.holdup = holdup.clone());
    }

    pub fn forget(&self, id: u64) {
        self.0.lock().workflows.remove(&id);
    }

    pub fn forget_stale(&self) {
        self.0.lock().workflows.retain(|_, watched| watched.listed.elapsed() < MEMORY);
    }
}
