//! Sending one reset, and finding out what became of it.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    faults,
    line::{Credential, Failure, Progress, Request},
    reply::Reply,
    schema::{Cause, Task},
    turn::{Priority, Route, Turn},
};
use crate::{
    config::Host,
    fault::{Delivery, Fault, Permit, Reason},
    host::{PowerState, ResetKind},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Most servers show a power change within eight seconds.
const TIME_TO_SHOW: Duration = Duration::from_secs(10);

enum Answer {
    Final(Delivery),
    /// The path of a task monitor.
    Task(String),
    /// The BMC itself says that the reset failed, which it sometimes does after carrying it out.
    Failed(Fault),
}

impl Route {
    pub async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery {
        // A turn outlives a caller who stops waiting, but that caller's reset must not.
        let caller = Arc::new(());
        let waiting = Arc::downgrade(&caller);
        let permit: Permit = Arc::new(move || waiting.strong_count() > 0 && permit());
        let target = host.clone();
        let sent = self.take_turn(Priority::Reset, move |turn| turn.reset(target, kind, permit).boxed()).await;

        let failure = match sent.unwrap_or_else(|fault| Answer::Final(Delivery::Refused(fault))) {
            Answer::Final(delivery) => return delivery,
            Answer::Failed(fault) => fault,
            Answer::Task(monitor) => {
                match timeout(self.access.request_timeout, self.task_failure(host, kind, monitor)).await {
                    Ok(Some(fault)) => fault,
                    Ok(None) | Err(_) => return Delivery::Accepted(()),
                }
            }
        };
        self.judge_by_power(host, kind, failure).await
    }

    async fn task_failure(&self, host: &Host, kind: ResetKind, monitor: String) -> Option<Fault> {
        let mut pause = FIRST_PAUSE;
        loop {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let monitor = monitor.clone();
            let progress = self.take_turn(Priority::Read, move |turn| turn.task_progress(monitor).boxed()).await;
            match progress.ok()? {
                TaskProgress::Failed(fault) => return Some(fault),
                TaskProgress::Running if self.read(host).await.ok()?.power != kind.target() => {}
                TaskProgress::Running | TaskProgress::Over => return None,
            }
        }
    }

    /// A failed reset counts as refused only once the host has visibly stayed as it was.
    async fn judge_by_power(&self, host: &Host, kind: ResetKind, failure: Fault) -> Delivery {
        let (end, mut pause) = (Instant::now() + TIME_TO_SHOW.min(self.access.request_timeout), FIRST_PAUSE);
        loop {
            match timeout(self.access.request_timeout, self.read(host)).await {
                Ok(Ok(reading)) if reading.power == kind.target() => return Delivery::Accepted(()),
                Ok(Ok(reading)) if reading.power != PowerState::Unsettled => {}
                _ => return Delivery::Unknown(failure),
            }
            if Instant::now() >= end {
                return Delivery::Refused(failure);
            }
            sleep(pause.min(end - Instant::now())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

enum TaskProgress {
    Running,
    Failed(Fault),
    /// It succeeded, or nothing more can be learnt.
    Over,
}

impl Turn {
    async fn reset(&mut self, host: Host, kind: ResetKind, permit: Permit) -> Answer {
        if !permit() {
            return Answer::Final(Delivery::Unsent);
        }
        let reply = match self.post_reset(&host, kind, permit).await {
            Ok(reply) => reply,
            Err(Failure { fault, progress }) => {
                return Answer::Final(match progress {
                    Progress::NotSent => Delivery::Refused(fault),
                    Progress::Withheld => Delivery::Unsent,
                    Progress::Sent => Delivery::Unknown(fault),
                });
            }
        };
        if kind == ResetKind::GracefulShutdown && reply.problem.is(Cause::BadParameter) {
            // It was a guess, where the BMC has no list. A list that offers it still wins.
            self.bmc.with_entry(&host, |entry| entry.system.iter_mut().for_each(|known| known.graceful = Some(false)));
        }
        let monitor = reply.header("Location").and_then(|location| self.line.path_in(location));
        match (reply.status.as_u16(), monitor) {
            (202, Some(monitor)) => Answer::Task(monitor),
            (200..=299, _) => Answer::Final(Delivery::Accepted(())),
            (400..=499 | 501, _) => Answer::Final(Delivery::Refused(refusal(&reply))),
            _ if reply.is_busy() => Answer::Final(Delivery::Refused(refusal(&reply))),
            (500, _) => Answer::Failed(refusal(&reply)),
            _ => Answer::Final(Delivery::Unknown(reply.fault())),
        }
    }

    async fn post_reset(&mut self, host: &Host, kind: ResetKind, permit: Permit) -> Result<Reply, Failure> {
        self.tidy_accounts().await?;
        self.check_sole_claim(host)?;
        let target = self.known_system(host).and_then(|system| system.reset_target).ok_or_else(|| {
            faults::transient("The BMC has not shown a reset action for this system. If that lasts, restart the BMC.")
        })?;
        self.send(&Request::post(&target, &json!({ "ResetType": kind }), Some(permit))).await
    }

    async fn task_progress(&mut self, monitor: String) -> TaskProgress {
        let Ok(mut reply) = self.get(&monitor).await else { return TaskProgress::Over };
        let task: Task = reply.document().unwrap_or_default();
        if task.has_failed() {
            reply.problem = self.line.problem_in(&reply.body, &Credential::None);
        }
        // When a task is over, its monitor gives the reply that the reset itself would have got.
        if task.has_failed() || (matches!(reply.status.as_u16(), 400 | 409 | 500) && !reply.is_busy()) {
            TaskProgress::Failed(refusal(&reply))
        } else if task.is_running() || reply.status == StatusCode::ACCEPTED || reply.is_busy() {
            TaskProgress::Running
        } else {
            TaskProgress::Over
        }
    }
}

fn refusal(reply: &Reply) -> Fault {
    if reply.status == StatusCode::FORBIDDEN {
        return reply.fault();
    }
    reply.explain(Reason::BmcUnreachable, "refused the power change", "If that lasts, look at the BMC's log")
}
