//! Reads of a host's cordon and wipe. They are other objects than the lease, so the watch may be late with them.

use super::{Writer, write_error};
use crate::{
    host::{Cordon, Withdrawal},
    lease::{Edit, Lease, LeaseKey, Operation},
    plan::{CommitError, HostBinding, Write},
    store::{Change, StoreError, StoreResult},
};

/// Whether the writes give a new lease its host for good. Until then it has a clean record at most, which it can give up.
pub fn takes_host(lease: &Lease, writes: &[Write]) -> bool {
    let is_new = || Operation::of(&lease.status).ok().flatten().is_some_and(|it| it.claim.known_from_birth);
    let takes = |write: &Write| match write {
        Write::Edit(Edit::Assign { host_id, .. }) => !host_id.is_empty(),
        Write::Edit(Edit::AddFinalizer) => true,
        Write::PutRecord(record) if record.version.is_some() => false,
        Write::PutRecord(record) | Write::TakeRecord { record, .. } => record.dirty.is_some() || lease.has_finalizer(),
        _ => false,
    };
    !lease.is_deleted() && writes.iter().any(takes) && is_new()
}

impl Writer<'_> {
    /// Fails if the machine has a cordon or a wipe that `known` lacks. `ids` are all of the machine's.
    pub async fn confirm_available(&mut self, ids: &[String], known: &HostBinding) -> Result<(), CommitError> {
        self.confirm_withdrawn_at_most(ids, known.withdrawal).await.map_err(failed)?;
        for id in ids.iter().filter(|_| !known.awaits_wipe) {
            let wipe = self.call("get", self.leader.services.store.get(&LeaseKey::of_wipe(id))).await;
            if wipe.map_err(failed)?.is_some_and(|wipe| !wipe.is_released()) {
                // Only the watch may bring the index a lease, so this one waits for that.
                return Err(failed(StoreError::Conflict));
            }
        }
        Ok(())
    }

    /// The last step before a launch or a reset.
    pub async fn confirm_no_maintenance(&mut self, ids: &[String]) -> Result<(), CommitError> {
        self.confirm_withdrawn_at_most(ids, Some(Withdrawal::Cordoned)).await.map_err(failed)
    }

    async fn confirm_withdrawn_at_most(&mut self, ids: &[String], most: Option<Withdrawal>) -> StoreResult<()> {
        for id in ids {
            let cordon = self.call("get", self.leader.services.store.load::<Cordon>(id)).await?;
            if let Some(cordon) = cordon.filter(|cordon| Some(cordon.withdrawal()) > most) {
                self.changes.push(Change::Cordon(cordon));
                return Err(StoreError::Conflict);
            }
        }
        Ok(())
    }
}

fn failed(error: StoreError) -> CommitError {
    CommitError { error: write_error(error), of_status: false }
}
