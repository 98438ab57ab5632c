//! The simulated store, whose watches run late and lose their place, and its election.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use serde_json::Value;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    MINUTE,
    link::Link,
    world::{Part, World},
};
use crate::{
    lease::{Edit, Guard, HostRecord, Kind, Lease, LeaseKey, Status, Version},
    store::{Change, Event, LeaderState, LeaseStore, Snapshot, StoreError, StoreResult},
};

const SEAT_TIME: Duration = Duration::from_mins(4);

type Watch = mpsc::UnboundedSender<(Instant, Change)>;

#[derive(Default)]
pub struct Store {
    pub leases: BTreeMap<LeaseKey, Arc<Lease>>,
    pub records: BTreeMap<String, HostRecord>,
    pub guard: Guard,
    /// The CRD has lost `status.jobs`.
    pub prunes_jobs: bool,
    /// No write of this lease is taken.
    pub refuses: Option<LeaseKey>,
    /// Leases and records come through separate watches, so either may be behind the other.
    pub watches: Vec<[Watch; 2]>,
    version: Version,
    seat: Option<(usize, Instant)>,
}

impl Store {
    pub fn leader(&self) -> Option<usize> {
        self.seat.filter(|(_, until)| Instant::now() < *until).map(|(daemon, _)| daemon)
    }
}

impl World {
    fn next_version(&mut self) -> Version {
        self.deeds += 1;
        self.store.version += 1;
        self.store.version
    }

    fn broadcast(&mut self, change: &Change) {
        let lag = if self.unlucky(30) { 90_000 } else { 100 };
        let due = Instant::now() + Duration::from_millis(self.random.u64(..lag));
        let feed = usize::from(matches!(change, Change::Lease(_) | Change::LeaseGone { .. }));
        self.store.watches.retain(|watch| watch[feed].unbounded_send((due, change.clone())).is_ok());
    }

    pub fn put_lease(&mut self, mut lease: Lease) -> Lease {
        let (key, uid) = (lease.key.clone(), lease.meta.uid.clone());
        let version = self.next_version();
        if lease.is_deleted() && lease.meta.finalizers.is_empty() {
            self.note("gone", &key);
            self.store.leases.remove(&key);
            self.broadcast(&Change::LeaseGone { key, uid });
        } else {
            lease.meta.version = version;
            self.store.leases.insert(key, Arc::new(lease.clone()));
            self.broadcast(&Change::Lease(Arc::new(lease.clone())));
        }
        lease
    }

    pub fn put_record(&mut self, record: HostRecord) -> HostRecord {
        let record = HostRecord { version: Some(self.next_version()), ..record };
        self.store.records.insert(record.host.clone(), record.clone());
        self.broadcast(&Change::Record(record.clone()));
        record
    }

    pub fn delete_record(&mut self, host: String) {
        self.note("freed", &host);
        self.store.records.remove(&host);
        let version = self.next_version();
        self.broadcast(&Change::RecordGone { host, version });
    }

    pub fn put_guard(&mut self, guard: Guard) -> Guard {
        self.store.guard = Guard { version: Some(self.next_version()), ..guard };
        self.broadcast(&Change::Guard(self.store.guard.clone()));
        self.store.guard.clone()
    }

    fn check_version(&self, lease: &Lease) -> StoreResult<()> {
        if self.store.refuses.as_ref() == Some(&lease.key) {
            return Err(StoreError::Refused("It is too large.".into()));
        }
        let stored = self.store.leases.get(&lease.key).ok_or(StoreError::NotFound)?;
        if stored.meta.version == lease.meta.version { Ok(()) } else { Err(StoreError::Conflict) }
    }

    fn snapshot(&self) -> Snapshot {
        let Store { leases, records, guard, .. } = &self.store;
        let leases = leases.values().map(|lease| Lease::clone(lease)).collect();
        Snapshot { leases, records: records.values().cloned().collect(), guard: guard.clone(), ..Snapshot::default() }
    }
}

impl Link {
    async fn ask<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&mut World) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let reply = self.call(Part::Store(self.daemon), 40, serve).await;
        reply.unwrap_or_else(|| Err(StoreError::Unavailable("no reply".into())))
    }

    async fn stand(&self, standing: &watch::Sender<LeaderState>) {
        let (daemon, mut term) = (self.daemon, 0);
        loop {
            let sent = Instant::now();
            let claim = self.ask(move |world| {
                let open = world.store.leader().is_none_or(|leader| leader == daemon);
                Ok(open.then(|| world.store.seat = Some((daemon, Instant::now() + SEAT_TIME))).is_some())
            });
            let claim = claim.await;
            let leads = matches!(*standing.borrow(), LeaderState::Leader { until, .. } if Instant::now() < until);
            match claim {
                Ok(true) => {
                    term += u64::from(!leads);
                    standing.send_replace(LeaderState::Leader { until: sent + SEAT_TIME * 3 / 4, term });
                }
                Ok(false) => drop(standing.send_replace(LeaderState::Standby)),
                Err(_) => {}
            }
            sleep(MINUTE).await;
        }
    }
}

#[async_trait]
impl LeaseStore for Link {
    fn kind(&self) -> Kind {
        Kind::HostLease
    }

    fn namespaces(&self) -> &[String] {
        &[]
    }

    async fn list(&self) -> StoreResult<Snapshot> {
        self.ask(|world| Ok(world.snapshot())).await
    }

    async fn follow(&self) -> StoreResult<(Snapshot, BoxStream<'static, Change>)> {
        self.ask(|world| {
            world.note("relist", world.store.version);
            let [(records, late_records), (leases, late_leases)] = [mpsc::unbounded(), mpsc::unbounded()];
            world.store.watches.push([records, leases]);
            let [records, leases] = [late_records, late_leases].map(|changes| {
                changes.then(|(due, change)| async move {
                    sleep_until(due).await;
                    change
                })
            });
            Ok((world.snapshot(), futures::stream::select(records, leases).boxed()))
        })
        .await
    }

    async fn get(&self, key: &LeaseKey) -> StoreResult<Option<Lease>> {
        let key = key.clone();
        self.ask(move |world| Ok(world.store.leases.get(&key).map(|lease| Lease::clone(lease)))).await
    }

    async fn write_status(&self, lease: &Lease, status: &Status) -> StoreResult<Lease> {
        let (earlier, mut lease) = (lease.clone(), Lease { status: status.clone(), ..lease.clone() });
        self.ask(move |world| {
            world.check_version(&lease)?;
            lease.status.jobs.retain(|_| !world.store.prunes_jobs);
            let headline = lease.status.headline();
            let reason = headline.reason.map_or("status", <&str>::from);
            world.note(reason, format!("{} on {}: {}", lease.key, lease.spec.host_id, headline.message));
            world.judge_status(&earlier, &lease);
            Ok(if lease == earlier { lease } else { world.put_lease(lease) })
        })
        .await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        let (lease, edit) = (lease.edited(edit), format!("{} {edit:?}", lease.key));
        self.ask(move |world| {
            world.check_version(&lease)?;
            world.note("edit", edit);
            Ok(world.put_lease(lease))
        })
        .await
    }

    async fn apply(&self, _: &Value) -> StoreResult<Lease> {
        unreachable!("a daemon never creates a lease")
    }

    async fn delete(&self, _: &LeaseKey) -> StoreResult<()> {
        unreachable!("a daemon never deletes a lease")
    }

    async fn get_record(&self, host: &str) -> StoreResult<Option<HostRecord>> {
        let host = host.to_owned();
        self.ask(move |world| Ok(world.store.records.get(&host).cloned())).await
    }

    async fn put_record(&self, record: &HostRecord) -> StoreResult<HostRecord> {
        let record = record.clone();
        self.ask(move |world| {
            if world.store.records.get(&record.host).and_then(|stored| stored.version) != record.version {
                return Err(StoreError::Conflict);
            }
            let displaced = world.holder(&record.host).is_some_and(|holder| holder.meta.uid != record.holder.uid);
            world.note("record", format!("{} for {}, dirty: {:?}", record.host, record.holder.key(), record.dirty));
            world.require(!displaced, "a holder is never displaced");
            Ok(world.put_record(record))
        })
        .await
    }

    async fn delete_record(&self, record: &HostRecord) -> StoreResult<()> {
        let (host, version) = (record.host.clone(), record.version);
        self.ask(move |world| match world.store.records.get(&host) {
            Some(stored) if stored.version != version => Err(StoreError::Conflict),
            Some(_) => {
                world.delete_record(host);
                Ok(())
            }
            None => Ok(()),
        })
        .await
    }

    async fn get_guard(&self) -> StoreResult<Guard> {
        self.ask(|world| Ok(world.store.guard.clone())).await
    }

    async fn put_guard(&self, guard: &Guard) -> StoreResult<Guard> {
        let guard = guard.clone();
        self.ask(move |world| {
            (world.store.guard.version == guard.version).then(|| world.put_guard(guard)).ok_or(StoreError::Conflict)
        })
        .await
    }

    async fn publish(&self, _: &Event) -> StoreResult<()> {
        self.ask(|_| Ok(())).await
    }

    async fn run_election(&self, _: &str, standing: watch::Sender<LeaderState>, stop: oneshot::Receiver<()>) {
        tokio::select! {
            biased;
            _ = stop => {}
            () = self.stand(&standing) => {}
        }
        standing.send_replace(LeaderState::Standby);
        self.world.get().store.seat.take_if(|(daemon, _)| *daemon == self.daemon);
    }

    async fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}
