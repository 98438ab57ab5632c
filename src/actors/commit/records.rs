//! The writes of host records, which also begin and end each lease's time on its host.
//!
//! The time begins in the record, and is in the usage log before the record goes or passes to another lease. A crash in
//! between records it again, which a reader counts once.

use std::sync::Arc;

use super::Writer;
use crate::{
    activity::{Activity, ActivityKind, Cause},
    lease::{Edit, Holder, HostRecord, Lease, Operation},
    store::{Change, StoreError, StoreResult, history::usage},
};

impl Writer<'_> {
    /// Ends the time of a holder that is gone. A clean record goes with it, and a dirty one stays.
    pub async fn sweep(&mut self, record: &HostRecord) -> StoreResult<()> {
        self.confirm_gone(&record.holder).await?;
        self.leader.history.settle(record).await;
        match record.dirty {
            Some(_) => self.put_record(&HostRecord { tenancy: None, ..record.clone() }).await?,
            None => self.delete_record(record).await?,
        }
        self.leader.history.note_gone(record);
        Ok(())
    }

    /// `releases` says that the lease lets go in the same commit.
    pub(super) async fn update_record(
        &mut self,
        lease: &Lease,
        record: &HostRecord,
        releases: bool,
    ) -> StoreResult<()> {
        if record.version.is_none() {
            return self.claim(lease, record).await;
        }
        let services = &self.leader.services;
        let record = usage::updated(
            record,
            lease,
            &services.settings.borrow().hosts,
            releases.then(|| services.time_of_record()),
        );
        self.put_record(&record).await
    }

    /// `record` still has the tenancy of the former holder.
    pub(super) async fn take_record(&mut self, lease: &Lease, record: &HostRecord, from: &Holder) -> StoreResult<()> {
        self.confirm_gone(from).await?;
        let former = HostRecord { holder: from.clone(), ..record.clone() };
        self.leader.history.settle(&former).await;
        self.leader.history.note_gone(&former);
        self.claim(lease, record).await
    }

    async fn claim(&mut self, lease: &Lease, record: &HostRecord) -> StoreResult<()> {
        let services = &self.leader.services;
        let (is_shard, now) = (services.policy().shard.is_some(), services.time_of_record());
        let record = usage::claimed(record, lease, &services.settings.borrow().hosts, is_shard, now);
        self.put_record(&record).await?;
        self.tell(lease, &record.host, ActivityKind::Claimed);
        Ok(())
    }

    /// Lets go of a clean host that the lease no longer names.
    pub(super) async fn give_up_record(&mut self, lease: &Lease, record: &HostRecord) -> StoreResult<()> {
        // Until it has our finalizer, a lease has had no use of a host.
        if lease.has_finalizer() {
            let record = usage::completed(record.clone(), lease, &self.leader.services.settings.borrow().hosts);
            self.leader.history.settle(&record).await;
        }
        self.delete_record(record).await?;
        self.tell(lease, &record.host, ActivityKind::Released);
        Ok(())
    }

    /// The record first gets the time of the release, since it may be long before a sweep can end the lease's time.
    pub(super) async fn release(&mut self, lease: &mut Arc<Lease>, edit: &Edit, host: &str) -> StoreResult<()> {
        let written = self.changes.iter().rev().find_map(|change| match change {
            Change::Record(record) if record.host == host => Some(record.clone()),
            _ => None,
        });
        let record = match written {
            None if !host.is_empty() && !lease.is_host_wipe() => {
                self.call("get", self.leader.services.store.get_record(host)).await.ok().flatten()
            }
            written => written,
        };
        let has_ended = |record: &HostRecord| record.tenancy.as_ref().is_some_and(|tenancy| tenancy.until.is_some());
        let ended = match record.filter(|record| record.holder.uid == lease.meta.uid) {
            // If this fails, the sweep tells of the release.
            Some(record) => has_ended(&record) || self.update_record(lease, &record, true).await.is_ok(),
            None => false,
        };
        let holder = lease.clone();
        self.edit(lease, edit).await?;
        if ended {
            self.tell(&holder, host, ActivityKind::Released);
        }
        Ok(())
    }

    fn tell(&self, lease: &Lease, host: &str, kind: ActivityKind) {
        if !lease.is_host_wipe() {
            let expiry = Operation::of(&lease.status).ok().flatten().unwrap_or_default().expiry;
            let cause = match lease.is_deleted() {
                true if !expiry.grace_over => Cause::Deletion,
                _ if expiry.grace_over || expiry.expired => Cause::Expiry,
                _ => Cause::Spec,
            };
            self.leader.history.record(host, Some(lease), Activity::new(kind, cause));
        }
    }

    /// The watch of leases may be behind that of records, so only a live read can say that a holder is gone.
    async fn confirm_gone(&self, holder: &Holder) -> StoreResult<()> {
        let lease = self.call("get", self.leader.services.store.get(&holder.key())).await?;
        if holder.is_alive_as(lease.as_ref()) { Err(StoreError::Conflict) } else { Ok(()) }
    }

    async fn put_record(&mut self, record: &HostRecord) -> StoreResult<()> {
        let reply = self.call("record", self.leader.services.store.put_record(record)).await;
        self.note_record(record, reply.map(Some)).await
    }

    async fn delete_record(&mut self, record: &HostRecord) -> StoreResult<()> {
        let reply = self.call("record", self.leader.services.store.delete_record(record)).await;
        self.note_record(record, reply.map(|()| None)).await
    }

    async fn note_record(&mut self, record: &HostRecord, reply: StoreResult<Option<HostRecord>>) -> StoreResult<()> {
        let outcome = reply.as_ref().map(drop).map_err(Clone::clone);
        let stored = match reply {
            Err(StoreError::Conflict) => self.call("get", self.leader.services.store.get_record(&record.host)).await,
            reply => reply,
        };
        self.changes.extend(stored.ok().and_then(|stored| match stored {
            Some(stored) => Some(Change::Record(stored)),
            None => Some(Change::RecordGone { host: record.host.clone(), version: record.version? }),
        }));
        outcome
    }
}
