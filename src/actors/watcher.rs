//! Lists the store for the supervisor, follows it, and lists again whenever the watch loses its place.

use std::{rc::Rc, time::Duration};

use actix::{MailboxError, Recipient};
use futures::{StreamExt, future::join_all, stream::BoxStream};
use tokio::time::{Instant, sleep};

use super::{
    context::LeaderContext,
    messages::{Changed, Listed},
    write_limiter::{MAX_CONCURRENT_WRITES, Priority},
};
use crate::{
    store::{Change, Snapshot, StoreError},
    telemetry::{Role, Service},
};

const BATCH: usize = 256;
/// Nothing is written until the list is in, so it is tried more often than other calls.
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Ends with the supervisor.
pub async fn run(
    leader: Rc<LeaderContext>,
    listed: Recipient<Listed>,
    changed: Recipient<Changed>,
) -> Result<(), MailboxError> {
    let mut short_watches: u32 = 0;
    loop {
        // The list replaces all that we know, so the reply to an earlier write must not arrive after it.
        let every_permit =
            join_all((0..MAX_CONCURRENT_WRITES).map(|_| leader.write_limiter.take(Priority::Relist))).await;
        let (snapshot, changes) = list(&leader).await;
        listed.send(Listed(snapshot)).await?;
        drop(every_permit);

        let began = Instant::now();
        let mut batches = changes.ready_chunks(BATCH);
        let mut broken = leader.services.store.broken_watches();
        broken.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = broken.changed() => show_connected(&leader, *broken.borrow() == 0),
                batch = batches.next() => match batch {
                    Some(batch) => changed.send(Changed(batch)).await?,
                    None => break,
                },
            }
        }
        tracing::info!("the watch has lost its place; listing again");
        short_watches = if began.elapsed() < MAX_PAUSE { short_watches.saturating_add(1) } else { 0 };
        if short_watches > 1 {
            sleep(leader.services.backoff(short_watches).min(MAX_PAUSE)).await;
        }
    }
}

/// A leader that cannot see changes to the leases must not look ready.
fn show_connected(leader: &LeaderContext, connected: bool) {
    leader.services.view.edit().role = if connected { Role::Leader } else { Role::Connecting };
}

async fn list(leader: &LeaderContext) -> (Snapshot, BoxStream<'static, Change>) {
    let services = &leader.services;
    let (mut failures, mut reported): (u32, _) = (0, None);
    loop {
        let error = match services.call(Service::Store, "list", services.store.follow()).await {
            Ok(listed) => return listed,
            Err(error) => error,
        };
        show_connected(leader, false);
        match &error {
            _ if reported.as_ref() == Some(&error) => {}
            StoreError::Refused(_) => tracing::error!(%error, "cannot list the leases"),
            _ => tracing::warn!(%error, "cannot list the leases; trying again"),
        }
        (failures, reported) = (failures.saturating_add(1), Some(error));
        sleep(services.backoff(failures).min(MAX_PAUSE)).await;
    }
}
