//! One answer, fetched once for all who want it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::fault::Fault;

/// A good answer is kept for a while. A failure goes only to those who were waiting for it.
pub struct SharedAnswer<T> {
    lifetime: Duration,
    /// Held while fetching. If that caller is dropped, the next in line fetches.
    fetching: tokio::sync::Mutex<()>,
    latest: Mutex<Latest<T>>,
}

struct Latest<T> {
    fetches: u64,
    answer: Option<(Instant, Result<T, Fault>)>,
}

impl<T: Clone> SharedAnswer<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, fetching: Default::default(), latest: Mutex::new(Latest { fetches: 0, answer: None }) }
    }

    pub async fn get<F: Future<Output = Result<T, Fault>>>(&self, fetch: impl FnOnce() -> F) -> Result<T, Fault> {
        let fetches_before = self.latest.lock().fetches;
        let _fetching = self.fetching.lock().await;
        if let Some(answer) = self.usable(fetches_before) {
            return answer;
        }
        // Boxed, so that each of thousands of waiting callers does not carry room for it.
        let answer = Box::pin(fetch()).await;
        let mut latest = self.latest.lock();
        *latest = Latest { fetches: latest.fetches + 1, answer: Some((Instant::now(), answer.clone())) };
        answer
    }

    /// Drops a good answer of which `is_stale` holds.
    pub fn forget_if(&self, is_stale: impl FnOnce(&T) -> bool) {
        self.latest.lock().answer.take_if(|(_, answer)| answer.as_ref().is_ok_and(is_stale));
    }

    fn usable(&self, fetches_before: u64) -> Option<Result<T, Fault>> {
        let latest = self.latest.lock();
        let (at, answer) = latest.answer.as_ref()?;
        (latest.fetches > fetches_before || (answer.is_ok() && at.elapsed() < self.lifetime)).then(|| answer.clone())
    }
}
