//! Waits a moment for what the daemon makes of new deadlines. Its limits count, and the caller's may differ.

use std::{collections::VecDeque, time::Duration};

use super::{
    is_daemon_running,
    output::{self, counted},
};
use crate::{lease::Lease, report::Verdict, store::LeaseStore};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Answer {
    /// The latest that was seen of it.
    pub lease: Lease,
    pub verdict: Option<Verdict>,
}

/// One answer for each lease that asks for a deadline, in order. It warns if any has no verdict.
pub async fn await_all(store: &dyn LeaseStore, leases: impl IntoIterator<Item = Lease>) -> Vec<Answer> {
    let asking = leases.into_iter().filter(|lease| lease.asked_deadline().is_some());
    let mut answers = Vec::from_iter(asking.map(|lease| Answer { verdict: Verdict::of(&lease), lease }));
    let missing = |answers: &[Answer]| answers.iter().filter(|answer| answer.verdict.is_none()).count();
    if missing(&answers) == 0 {
        return answers;
    }
    let why = if is_daemon_running(store).await == Some(false) {
        "no daemon is running"
    } else {
        // Whatever has no verdict by then is told of below.
        let _ = tokio::time::timeout(PATIENCE, poll(store, &mut answers)).await;
        "no daemon has answered"
    };
    if let count @ 1.. = missing(&answers) {
        output::note(format_args!(
            "warning: {why}, so the deadline of {} is not confirmed. A daemon ignores one that is beyond its \
             expiry.max, and `hostleased status` then shows bad-deadline.",
            counted(count, "lease")
        ));
    }
    answers
}

async fn poll(store: &dyn LeaseStore, answers: &mut [Answer]) {
    let mut waiting = VecDeque::from_iter(answers.iter_mut().filter(|answer| answer.verdict.is_none()));
    while let Some(answer) = waiting.pop_front() {
        let ours = (&answer.lease.meta.uid, answer.lease.asked_deadline());
        match store.get(&answer.lease.key).await {
            Ok(Some(lease)) if (&lease.meta.uid, lease.asked_deadline()) == ours && !lease.is_deleted() => {
                *answer = Answer { verdict: Verdict::of(&lease), lease };
            }
            // It has gone, or someone else has moved the deadline since.
            Ok(_) => continue,
            Err(_) => {}
        }
        if answer.verdict.is_none() {
            waiting.push_back(answer);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
