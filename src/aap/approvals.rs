//! Remembers which running workflows wait for a person. Only a workflow's nodes show that, and each look is costly.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Each running workflow adds this to the time between two looks at any one, so that many cost no more than a few.
const INTERVAL_PER_WORKFLOW: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_secs(3);
/// A workflow that has not been listed as running for this long is forgotten.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Approvals(Mutex<HashMap<u64, Watched>>);

struct Watched {
    listed: Instant,
    looked: Instant,
    explanation: String,
}

impl Approvals {
    /// What a running workflow waited for at the last look, which may be empty. `None` if another look is due.
    pub fn recall(&self, id: u64) -> Option<String> {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let interval = INTERVAL_PER_WORKFLOW.saturating_mul(all.len() as u32).max(MIN_INTERVAL);
        let watched = all.entry(id).or_insert_with(|| Watched { listed: now, looked: now, explanation: String::new() });
        watched.listed = now;
        if now - watched.looked < interval {
            return Some(watched.explanation.clone());
        }
        watched.looked = now;
        None
    }

    pub fn remember(&self, id: u64, explanation: &str) {
        self.0.lock().entry(id).and_modify(|watched| watched.explanation = explanation.to_owned());
    }

    pub fn forget(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    pub fn forget_stale(&self) {
        self.0.lock().retain(|_, watched| watched.listed.elapsed() < MEMORY);
    }
}
