//! Work that ends with its owner, and actors that outlive their panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::services::Services;

/// Starts a task on this thread.
pub fn spawn<T: 'static>(work: impl Future<Output = T> + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(actix::spawn(work))
}

/// A future that an actor awaits while it goes on handling messages. Once this is dropped, its result never arrives,
/// which actix's own `cancel_future` does not promise.
pub struct ScopedFuture(AbortHandle);

impl ScopedFuture {
    pub fn new<A: Actor<Context = Context<A>>, T>(
        context: &mut Context<A>,
        actor: &A,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut A, T, &mut Context<A>) + 'static,
    ) -> Self {
        let (work, handle) = abortable(work);
        context.spawn(work.into_actor(actor).map(|result, actor, context| {
            if let Ok(result) = result {
                then(actor, result, context);
            }
        }));
        Self(handle)
    }
}

impl Drop for ScopedFuture {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs an actor until it stops, and builds it afresh after each panic. actix's `Supervisor` restarts only an actor
/// that stops of its own accord.
pub async fn supervise<A: Actor<Context = Context<A>>>(
    services: &Services,
    name: impl std::fmt::Display,
    mut build: impl FnMut() -> A,
) {
    let mut panics: u32 = 0;
    loop {
        let began = Instant::now();
        let mut running = Box::pin(Context::new().into_future(build()));
        if AssertUnwindSafe(&mut running).catch_unwind().await.is_ok() {
            return;
        }
        // Dropping a context runs its actor once more, which may panic again.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(running)));
        panics = if began.elapsed() > services.policy().retry.stalled { 1 } else { panics.saturating_add(1) };
        let delay = services.backoff(panics);
        services.metrics.actor_panicked();
        tracing::error!(actor = %name, ?delay, "an actor panicked, and will be rebuilt");
        // Boxed, so that each actor need not carry room for it.
        Box::pin(sleep(delay)).await;
    }
}
