use std::{cell::Cell, pin::pin};

use futures::FutureExt;
use tokio_util::task::TaskTracker;

use crate::{
    actors::{events::Events, write_limiter::WriteLimiter},
    fault::Reason,
    store::Event,
};

#[test]
fn events_yield_to_statuses_only_until_they_outgrow_a_rollout() {
    let ((events, outbox), limiter, published) = (Events::new(), WriteLimiter::new(1), Cell::new(0));
    let status = limiter.try_take();
    let mut draining = pin!(outbox.drain(&limiter, async |_| published.update(|count| count + 1)));
    let (key, uid, message, at) = Default::default();
    let event = Event { key, uid, reason: Reason::Ready, message, warning: false, at };
    let mut settle = || (0..1000).for_each(|_| assert!(draining.as_mut().now_or_never().is_none()));

    assert!((0..1000).all(|_| events.push(event.clone(), TaskTracker::new().token(), 100)));
    settle();
    assert_eq!(published.get(), 400);
    drop(status);
    settle();
    assert_eq!((published.get(), events.waiting()), (1000, 0));
}
