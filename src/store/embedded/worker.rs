//! The one thread on which the database is used.
//!
//! The async runtime's own pool would start a thread for each call that waits, and each thread keeps its own heap.

use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

/// `None` only while it is dropped.
pub struct Worker(Option<Runtime>);

impl Worker {
    pub fn new() -> std::io::Result<Self> {
        Builder::new_current_thread().max_blocking_threads(1).build().map(|runtime| Self(Some(runtime)))
    }

    /// Work runs in order of arrival, and back to back however busy the caller's thread is.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.0.as_ref().expect("it has not been dropped").spawn_blocking(work)
    }
}

impl Drop for Worker {
    /// A runtime's own drop waits for its threads, which async code may not do.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
