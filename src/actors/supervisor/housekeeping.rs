//! The writes that no lease asks for: the guard's count, and tidying the records of leases that are gone.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use crate::{
    actors::{
        commit::Writer,
        context::LeaderContext,
        services::Services,
        tasks::ScopedFuture,
        write_limiter::{Priority, WritePermit},
    },
    lease::{Guard, HostRecord},
    plan::FleetIndex,
    store::{Change, StoreError, StoreResult},
};

const MAX_CONCURRENT_SWEEPS: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Guard,
    Sweep(String),
}

#[derive(Default)]
pub struct Housekeeping {
    /// A task that failed keeps its place until it may be tried again.
    pub running: BTreeMap<Task, ScopedFuture>,
    failures: u32,
}

pub type Done = (StoreResult<()>, Vec<Change>, WritePermit);

impl Housekeeping {
    pub fn records_to_sweep(&self, fleet: &FleetIndex) -> Vec<HostRecord> {
        let idle =
            fleet.orphaned_records().filter(|record| !self.running.contains_key(&Task::Sweep(record.host.clone())));
        idle.take(MAX_CONCURRENT_SWEEPS.saturating_sub(self.running.len())).cloned().collect()
    }

    /// Returns how long a task that failed has to wait.
    pub fn end(&mut self, task: &Task, outcome: StoreResult<()>, services: &Services) -> Option<Duration> {
        let Err(error) = outcome else {
            self.failures = 0;
            self.running.remove(task);
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        match task {
            _ if error == StoreError::Conflict => return Some(Duration::from_millis(250)),
            Task::Guard => tracing::warn!(%error, "cannot store the guard's count, so disruptions wait"),
            Task::Sweep(host) => tracing::warn!(host, %error, "cannot tidy the record of a host whose lease is gone"),
        }
        Some(services.backoff(self.failures))
    }
}

pub async fn store_guard(leader: Rc<LeaderContext>, guard: Guard) -> Done {
    let permit = leader.write_limiter.take(Priority::Begun).await;
    let (writer, store) = (Writer::new(&leader), &leader.services.store);
    let (outcome, stored) = match writer.call("guard", store.put_guard(&guard)).await {
        Ok(stored) => (Ok(()), Some(stored)),
        Err(StoreError::Conflict) => (Err(StoreError::Conflict), writer.call("get", store.get_guard()).await.ok()),
        Err(error) => (Err(error), None),
    };
    (outcome, stored.map(Change::Guard).into_iter().collect(), permit)
}

pub async fn sweep(leader: Rc<LeaderContext>, record: HostRecord) -> Done {
    let _in_flight = leader.in_flight();
    let permit = leader.write_limiter.take(Priority::Routine(0)).await;
    let mut writer = Writer::new(&leader);
    (writer.sweep(&record).await, writer.changes, permit)
}
