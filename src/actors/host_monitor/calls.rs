//! The monitor's calls to the BMCs and the store, and the bounds on them.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{
    activity::{Activity, ActivityKind, Cause},
    actors::{commit::Writer, context::LeaderContext, write_limiter::Priority},
    config::Host,
    fault::{Delivery, Fault, Permit},
    host::{Cordon, HostStatus, Inventory, Reading, ResetKind},
    plan::{CommitError, WriteError, may_switch_off},
    store::{Change, StoreError, StoreResult},
    telemetry::{Role, Service},
    text::sanitize,
};

const MAX_READS: usize = 1024;
/// A read counts as starting until it has taken `START_TIME`, so one that hangs soon stops holding up the next.
const MAX_STARTING_READS: usize = 32;
const START_TIME: Duration = Duration::from_millis(500);
const MAX_READS_OF_FAILING: usize = 256;
const MAX_WALKS: usize = 96;
const MAX_URGENT_WALKS: usize = 32;
/// As for a lease, it runs from before the write was sent.
const PERMIT_TIME: Duration = Duration::from_secs(5);

/// Behind every lease's write.
pub const ROUTINE: Priority = Priority::Routine(u64::MAX);

/// Each kind of call waits only behind its own kind.
pub struct Lanes {
    reads: Semaphore,
    starting_reads: Semaphore,
    reads_of_failing: Semaphore,
    walks: Semaphore,
    urgent_walks: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            reads: Semaphore::new(MAX_READS),
            starting_reads: Semaphore::new(MAX_STARTING_READS),
            reads_of_failing: Semaphore::new(MAX_READS_OF_FAILING),
            walks: Semaphore::new(MAX_WALKS),
            urgent_walks: Semaphore::new(MAX_URGENT_WALKS),
        }
    }
}

impl Lanes {
    pub async fn read(&self, leader: &LeaderContext, host: &Host, is_failing: bool) -> Result<Reading, Fault> {
        let _slot = if is_failing { &self.reads_of_failing } else { &self.reads }.acquire().await;
        let starting = if is_failing { None } else { Some(self.starting_reads.acquire().await) };
        let mut reading = pin!(leader.services.call(Service::Bmc, "monitor", leader.services.bmcs.read(host)));
        if let Ok(result) = timeout(START_TIME, &mut reading).await {
            return result;
        }
        drop(starting);
        reading.await
    }

    pub async fn walk(&self, leader: &LeaderContext, host: &Host, is_urgent: bool) -> Result<Box<Inventory>, Fault> {
        let _slot = if is_urgent { &self.urgent_walks } else { &self.walks }.acquire().await;
        let walked = leader.services.call(Service::Bmc, "inventory", leader.services.bmcs.inventory(host)).await;
        let warn = |fault: &Fault| tracing::warn!(host = %sanitize(&host.id), "Cannot read the hardware: {fault}");
        walked.inspect_err(warn).map(Box::new)
    }
}

/// Stores the status, or deletes an empty one. `to_reset` is the host, if a reset is to follow.
pub async fn store(
    writer: &mut Writer<'_>,
    leader: &LeaderContext,
    status: &HostStatus,
    to_reset: Option<&Host>,
) -> Result<(), CommitError> {
    let mut outcome =
        if status.is_empty() { delete(writer, leader, status).await } else { writer.put_host_status(status).await };
    if let Some(host) = to_reset.filter(|_| outcome.is_ok()) {
        outcome = confirm_free(writer, leader, host).await;
    }
    outcome.map_err(|error| {
        let error =
            if error == StoreError::Conflict { WriteError::Conflict } else { WriteError::Other(error.to_string()) };
        CommitError { error, of_status: true }
    })
}

async fn delete(writer: &mut Writer<'_>, leader: &LeaderContext, status: &HostStatus) -> StoreResult<()> {
    writer.call("host", leader.services.store.remove(status)).await?;
    writer.changes.extend(status.version.map(|version| Change::HostStatusGone { host: status.host.clone(), version }));
    Ok(())
}

/// The watch may be late with a cordon, or with the record of another daemon's lease.
async fn confirm_free(writer: &mut Writer<'_>, leader: &LeaderContext, host: &Host) -> StoreResult<()> {
    let store = &leader.services.store;
    for id in host.ids() {
        let record = writer.call("get", store.get_record(id)).await?.map(Change::Record);
        let cordon = writer.call("get", store.load::<Cordon>(id)).await?.map(Change::Cordon);
        if let Some(change) = record.or(cordon) {
            writer.changes.push(change);
            return Err(StoreError::Conflict);
        }
    }
    Ok(())
}

/// Stops at the first that fails. The watch shows what is gone.
pub async fn delete_all(leader: Rc<LeaderContext>, statuses: Vec<Arc<HostStatus>>) {
    for status in statuses {
        let (_permit, host) = (leader.write_limiter.take(ROUTINE).await, sanitize(&status.host));
        if leader.services.policy().paused {
            return;
        }
        match delete(&mut Writer::new(&leader), &leader, &status).await {
            Ok(()) => tracing::info!(%host, "The id has left the host list, so its status is deleted."),
            Err(error) => return tracing::warn!(%host, "Cannot delete the status of an unlisted host: {error}"),
        }
    }
}

/// It holds for as long as the host is free, by a view that is up to date.
pub fn permit(leader: &LeaderContext, entry: Arc<Host>, decided: Instant) -> Permit {
    let (leadership, view) = (leader.leadership.clone(), leader.services.view.clone());
    let settings = leader.services.settings.subscribe();
    Arc::new(move || {
        let (view, policy) = (view.read(), settings.borrow().policy.clone());
        let host = view.host_summaries.get(&entry.id).filter(|host| host.entry == entry);
        let is_free = view.role == Role::Leader && host.is_some_and(|host| may_switch_off(host, &policy));
        is_free && decided.elapsed() < PERMIT_TIME && leadership.holds()
    })
}

/// `is_told` says that the history already has this power-off, from an earlier reset.
pub async fn reset(leader: &LeaderContext, host: &Host, kind: ResetKind, permit: Permit, is_told: bool) -> Delivery {
    let (services, id, cause) = (&leader.services, sanitize(&host.id), Cause::Operator);
    let delivery = services.call(Service::Bmc, "reset", services.bmcs.reset(host, kind, permit)).await;
    let what = format!("The reset {kind} of a free host");
    match &delivery {
        Delivery::Accepted(()) => tracing::info!(host = %id, %cause, "{what} was accepted."),
        Delivery::Refused(fault) => tracing::warn!(host = %id, %cause, "{what} had no effect: {fault}"),
        Delivery::Unknown(fault) => tracing::warn!(host = %id, %cause, "{what} may or may not have arrived: {fault}"),
        Delivery::Unsent => tracing::info!(host = %id, %cause, "{what} was held back, to be decided again."),
    }
    if delivery != Delivery::Unsent {
        services.metrics.action("reset");
    }
    if may_have_arrived(&delivery) && !is_told {
        leader.history.record(&host.id, None, Activity::new(ActivityKind::PowerOff, cause));
    }
    delivery
}

pub fn may_have_arrived(delivery: &Delivery) -> bool {
    matches!(delivery, Delivery::Accepted(()) | Delivery::Unknown(_))
}
