use futures::FutureExt;

use crate::actors::write_limiter::*;

/// The indices of `priorities` in the order in which one permit serves them.
fn served(priorities: &[Priority]) -> Vec<usize> {
    let write_limiter = WriteLimiter::new(1);
    let first = write_limiter.try_take();
    let mut waiting: Vec<_> = priorities.iter().map(|priority| write_limiter.take(*priority).boxed().fuse()).collect();
    drop(first);
    priorities.iter().map(|_| waiting.iter_mut().position(|wait| wait.now_or_never().is_some()).unwrap()).collect()
}

#[test]
fn begun_work_goes_first_and_events_last() {
    let priorities = [
        Priority::Event,
        Priority::Routine(9),
        Priority::Routine(2),
        Priority::New,
        Priority::Changed,
        Priority::Begun,
    ];
    assert_eq!(served(&priorities), [5, 4, 3, 2, 1, 0]);
}

#[test]
fn the_latest_change_overtakes_a_mass_edit() {
    assert_eq!(served(&[Priority::Changed; 100])[..5], [0, 1, 2, 99, 3]);
}

#[test]
fn nothing_overtakes_a_relist() {
    assert_eq!(served(&[[Priority::Relist; 5].as_slice(), &[Priority::Changed]].concat()), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_slot_that_nobody_collects_is_not_lost() {
    let write_limiter = WriteLimiter::new(1);
    let held = write_limiter.try_take();
    drop(write_limiter.take(Priority::Begun));
    let granted = write_limiter.take(Priority::New);
    drop(held);
    assert!(write_limiter.try_take().is_none());
    drop(granted);
    assert!(write_limiter.try_take().is_some());
}
