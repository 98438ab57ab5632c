//! Sending one reset, and finding out what became of it.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    exchange::{CallKind, Endpoint, Exchange},
    faults,
    reply::Reply,
    schema::{Cause, Task},
    session, system,
    transport::{Credential, HttpRequest, SendError},
};
use crate::{
    config::Host,
    fault::{Delivery, Fault, Permit, Reason},
    host::{PowerState, ResetKind},
    permit::BodyState,
    retry,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// Most servers show a power change within eight seconds.
const TIME_TO_SHOW: Duration = Duration::from_secs(10);

enum Answer {
    Final(Delivery),
    /// The path of a task monitor.
    Task(String),
    /// The BMC itself says that the reset failed, which it sometimes does after carrying it out.
    Failed(Fault),
}

pub async fn reset(endpoint: &Endpoint, host: &Host, kind: ResetKind, permit: Permit) -> Delivery {
    // An exchange outlives a caller who stops waiting, but that caller's reset must not.
    let caller = Arc::new(());
    let waiting = Arc::downgrade(&caller);
    let permit: Permit = Arc::new(move || waiting.strong_count() > 0 && permit());
    let target = host.clone();
    let sent =
        endpoint.exchange(CallKind::Reset, move |exchange| deliver(exchange, target, kind, permit).boxed()).await;

    let failure = match sent.unwrap_or_else(|fault| Answer::Final(Delivery::Refused(fault))) {
        Answer::Final(delivery) => return delivery,
        Answer::Failed(fault) => fault,
        Answer::Task(monitor) => {
            match timeout(endpoint.access.request_timeout, task_failure(endpoint, host, kind, monitor)).await {
                Ok(Some(fault)) => fault,
                Ok(None) | Err(_) => return Delivery::Accepted(()),
            }
        }
    };
    judge_by_power(endpoint, host, kind, failure).await
}

async fn task_failure(endpoint: &Endpoint, host: &Host, kind: ResetKind, monitor: String) -> Option<Fault> {
    for polls in 0..u32::MAX {
        sleep(retry::doubled(FIRST_PAUSE, MAX_PAUSE, polls)).await;
        let monitor = monitor.clone();
        let progress =
            endpoint.exchange(CallKind::Read, move |exchange| task_progress(exchange, monitor).boxed()).await;
        match progress.ok()? {
            TaskProgress::Failed(fault) => return Some(fault),
            TaskProgress::Running if system::read(endpoint, host).await.ok()?.power != kind.target() => {}
            TaskProgress::Running | TaskProgress::Over => break,
        }
    }
    None
}

/// A failed reset counts as refused only once the host has visibly stayed as it was.
async fn judge_by_power(endpoint: &Endpoint, host: &Host, kind: ResetKind, failure: Fault) -> Delivery {
    let end = Instant::now() + TIME_TO_SHOW.min(endpoint.access.request_timeout);
    for polls in 0..u32::MAX {
        match timeout(endpoint.access.request_timeout, system::read(endpoint, host)).await {
            Ok(Ok(reading)) if reading.power == kind.target() => return Delivery::Accepted(()),
            Ok(Ok(reading)) if reading.power != PowerState::Unsettled => {}
            _ => return Delivery::Unknown(failure),
        }
        if Instant::now() >= end {
            break;
        }
        sleep(retry::doubled(FIRST_PAUSE, MAX_PAUSE, polls).min(end - Instant::now())).await;
    }
    Delivery::Refused(failure)
}

enum TaskProgress {
    Running,
    Failed(Fault),
    /// It succeeded, or nothing more can be learnt.
    Over,
}

async fn deliver(exchange: &mut Exchange, host: Host, kind: ResetKind, permit: Permit) -> Answer {
    if !permit() {
        return Answer::Final(Delivery::Unsent);
    }
    let reply = match post_reset(exchange, &host, kind, permit).await {
        Ok(reply) => reply,
        Err(SendError { fault, body }) => {
            return Answer::Final(match body {
                BodyState::NotSent => Delivery::Refused(fault),
                BodyState::Withheld => Delivery::Unsent,
                BodyState::Sent => Delivery::Unknown(fault),
            });
        }
    };
    if kind == ResetKind::GracefulShutdown && reply.problem.is(Cause::BadParameter) {
        // It was a guess, where the BMC has no list. A list that offers it still wins.
        exchange.bmc.with_entry(&host, |entry| entry.system.iter_mut().for_each(|known| known.graceful = Some(false)));
    }
    let monitor = reply.header("Location").and_then(|location| exchange.transport.path_in(location));
    match (reply.status.as_u16(), monitor) {
        (202, Some(monitor)) => Answer::Task(monitor),
        (200..=299, _) => Answer::Final(Delivery::Accepted(())),
        (400..=499 | 501, _) => Answer::Final(Delivery::Refused(refusal(&reply))),
        _ if reply.is_busy() => Answer::Final(Delivery::Refused(refusal(&reply))),
        (500, _) => Answer::Failed(refusal(&reply)),
        _ => Answer::Final(Delivery::Unknown(reply.fault())),
    }
}

async fn post_reset(exchange: &mut Exchange, host: &Host, kind: ResetKind, permit: Permit) -> Result<Reply, SendError> {
    session::tidy_accounts(exchange).await?;
    system::check_sole_claim(&exchange.bmc, host)?;
    let target = exchange.bmc.known_system(host).and_then(|system| system.reset_target).ok_or_else(|| {
        faults::transient("The BMC has not shown a reset action for this system. If that lasts, restart the BMC.")
    })?;
    session::send(exchange, &HttpRequest::post(&target, &json!({ "ResetType": kind }), Some(permit))).await
}

async fn task_progress(exchange: &mut Exchange, monitor: String) -> TaskProgress {
    let Ok(mut reply) = session::get(exchange, &monitor).await else { return TaskProgress::Over };
    let task: Task = reply.document().unwrap_or_default();
    if task.has_failed() {
        reply.problem = exchange.transport.problem_in(&reply.body, &Credential::None);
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

fn refusal(reply: &Reply) -> Fault {
    if reply.status == StatusCode::FORBIDDEN {
        return reply.fault();
    }
    reply.explain(Reason::BmcUnreachable, "refused the power change", "If that lasts, look at the BMC's log")
}
