//! Carries out a decision's writes, and reports what the store now holds.

mod confirm;
mod records;

use std::sync::Arc;

pub use self::confirm::takes_host;
use super::context::LeaderContext;
use crate::{
    host::HostStatus,
    lease::{Edit, Lease},
    plan::{CommitError, Write, WriteError},
    store::{Change, StoreError, StoreResult},
    telemetry::Service,
};

pub struct Writer<'a> {
    leader: &'a LeaderContext,
    /// What the replies showed, so that nobody has to wait for the watch.
    pub changes: Vec<Change>,
}

impl<'a> Writer<'a> {
    pub fn new(leader: &'a LeaderContext) -> Self {
        Self { leader, changes: Vec::new() }
    }

    pub async fn commit(&mut self, mut lease: Arc<Lease>, writes: Vec<Write>) -> Result<(), CommitError> {
        let store = &self.leader.services.store;
        let releases = writes.iter().any(|write| matches!(write, Write::Edit(Edit::Release { .. })));
        for write in writes {
            let written = match &write {
                Write::Status(status) => {
                    tracing::debug!(lease = %lease.key, status = status.headline().message, "Writing a status.");
                    let reply = self.call("status", store.write_status(&lease, status)).await;
                    self.note_lease(&mut lease, reply).await
                }
                Write::Edit(edit @ Edit::Release { host_id }) => self.release(&mut lease, edit, host_id).await,
                Write::Edit(edit) => self.edit(&mut lease, edit).await,
                Write::PutRecord(record) => self.update_record(&lease, record, releases).await,
                Write::TakeRecord { record, from } => self.take_record(&lease, record, from).await,
                Write::DeleteRecord(record) => self.give_up_record(&lease, record).await,
                Write::DeleteLease => {
                    let reply = self.call("delete", store.delete_unchanged(&lease)).await;
                    self.reread(&mut lease, reply).await
                }
                Write::Nics(macs) => {
                    let reply = self.call("status", store.write_nics(&lease, macs)).await;
                    self.note_lease(&mut lease, reply).await
                }
                Write::PutHostStatus(status) => self.put_host_status(status).await,
            };
            let of_status = matches!(write, Write::Status(_));
            written.map_err(|error| CommitError { error: write_error(error), of_status })?;
            if matches!(&write, Write::Status(status) if !lease.status.keeps_record_of(status)) {
                return Err(CommitError { error: WriteError::Pruned, of_status });
            }
        }
        Ok(())
    }

    pub async fn put_host_status(&mut self, status: &HostStatus) -> StoreResult<()> {
        let store = &self.leader.services.store;
        let reply = self.call("host", store.save(status)).await;
        let outcome = reply.as_ref().map(drop).map_err(Clone::clone);
        let stored = match reply {
            Err(StoreError::Conflict) => self.call("get", store.load(&status.host)).await,
            reply => reply.map(Some),
        };
        self.changes.extend(stored.ok().and_then(|stored| match stored {
            Some(stored) => Some(Change::HostStatus(Box::new(stored))),
            None => Some(Change::HostStatusGone { host: status.host.clone(), version: status.version? }),
        }));
        outcome
    }

    async fn edit(&mut self, lease: &mut Arc<Lease>, edit: &Edit) -> StoreResult<()> {
        if *edit == Edit::RemoveRequest {
            self.leader.history.note_request(lease);
        }
        let reply = self.call("edit", self.leader.services.store.edit(lease, edit)).await;
        self.note_lease(lease, reply).await
    }

    /// A deletion's reply is no lease, and the next decision must not be made on the old one.
    async fn reread(&mut self, lease: &mut Arc<Lease>, reply: StoreResult<()>) -> StoreResult<()> {
        let fresh = match reply {
            Ok(()) => self.call("get", self.leader.services.store.get(&lease.key)).await.transpose(),
            Err(error) => Some(Err(error)),
        };
        let Some(fresh) = fresh else {
            self.changes.push(Change::LeaseGone { key: lease.key.clone(), uid: lease.meta.uid.clone() });
            return Ok(());
        };
        self.note_lease(lease, fresh).await
    }

    pub async fn call<T>(&self, operation: &'static str, call: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        if !self.leader.leadership.holds() {
            return Err(StoreError::Unavailable("this daemon no longer leads".into()));
        }
        self.leader.services.call(Service::Store, operation, call).await
    }

    async fn note_lease(&mut self, lease: &mut Arc<Lease>, reply: StoreResult<Lease>) -> StoreResult<()> {
        match reply {
            Ok(mut stored) => {
                // The write that removes a lease leaves it no version of its own.
                if stored.is_released() {
                    stored.meta.version = stored.meta.version.max(lease.meta.version + 1);
                }
                *lease = Arc::new(stored);
                self.changes.push(Change::Lease(lease.clone()));
                Ok(())
            }
            Err(error) => {
                if error == StoreError::Conflict
                    && let Ok(Some(fresh)) = self.call("get", self.leader.services.store.get(&lease.key)).await
                {
                    self.changes.push(Change::Lease(Arc::new(fresh)));
                }
                Err(error)
            }
        }
    }
}

fn write_error(error: StoreError) -> WriteError {
    match error {
        StoreError::Conflict => WriteError::Conflict,
        StoreError::Refused(cause) => WriteError::Refused(cause),
        StoreError::Unavailable(cause) => WriteError::Unanswered(cause),
        other => WriteError::Other(other.to_string()),
    }
}
