//! The simulated store, whose watches run late and lose their place, and its election.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    MINUTE,
    clock::clock,
    link::Link,
    world::{Part, World},
};
use crate::{
    host::HostStatus,
    lease::{Edit, Guard, HostRecord, Kind, Lease, LeaseKey, Status, Version, versioned},
    store::{
        Change, Event, HostObject, LeaderState, LeaseStore, Object, ObjectKind, Snapshot, StoreError, StoreResult,
    },
};

const SEAT_TIME: Duration = Duration::from_mins(4);

type Watch = mpsc::UnboundedSender<(Instant, Change)>;

#[derive(Default)]
pub struct Store {
    pub leases: BTreeMap<LeaseKey, Arc<Lease>>,
    pub records: BTreeMap<String, HostRecord>,
    pub guard: Guard,
    /// Cordons, host statuses and the logs. Wipes are among the leases.
    pub objects: BTreeMap<(ObjectKind, String), Object>,
    /// The CRD has lost `status.jobs`.
    pub prunes_jobs: bool,
    /// No write of this lease is taken.
    pub refuses: Option<LeaseKey>,
    /// Leases and records come through separate watches, so either may be behind the other.
    pub watches: Vec<[Watch; 2]>,
    /// When each daemon's latest term began.
    pub led_since: [Option<Instant>; 2],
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
        let rarely = if matches!(change, Change::Cordon(_)) { 2 } else { 30 };
        let lag = if self.unlucky(rarely) { 90_000 } else { 100 };
        let due = Instant::now() + Duration::from_millis(self.random.u64(..lag));
        let feed = usize::from(match change {
            Change::Lease(lease) => !lease.is_host_wipe(),
            Change::LeaseGone { key, .. } => !key.is_host_wipe(),
            _ => false,
        });
        self.store.watches.retain(|watch| watch[feed].unbounded_send((due, change.clone())).is_ok());
    }

    pub fn put_lease(&mut self, mut lease: Lease) -> Lease {
        let (key, uid) = (lease.key.clone(), lease.meta.uid.clone());
        let version = self.next_version();
        self.follow_holding(&lease);
        if lease.is_deleted() {
            self.wishes_of(&lease).deleted.get_or_insert_with(Instant::now);
        }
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
        self.end_holding(&host);
        self.store.records.remove(&host);
        let version = self.next_version();
        self.broadcast(&Change::RecordGone { host, version });
    }

    pub fn put_guard(&mut self, guard: Guard) -> Guard {
        self.store.guard = Guard { version: Some(self.next_version()), ..guard };
        self.broadcast(&Change::Guard(self.store.guard.clone()));
        self.store.guard.clone()
    }

    fn get_object(&self, kind: ObjectKind, id: &str) -> Option<Object> {
        let (body, version) = match kind {
            ObjectKind::Host => {
                let record = self.store.records.get(id)?;
                (if record.unreadable { String::new() } else { versioned::encode(record) }, record.version?)
            }
            ObjectKind::Guard => (versioned::encode(&self.store.guard), self.store.guard.version?),
            _ => return self.store.objects.get(&(kind, id.to_owned())).cloned(),
        };
        Some(Object { body, version, uid: String::new() })
    }

    /// Writes it whatever is stored, as a command does in the end.
    pub fn put_object(&mut self, kind: ObjectKind, id: &str, body: String) -> Object {
        let mut object = Object { body, ..Object::default() };
        match kind {
            ObjectKind::Host => {
                let record = HostRecord::read(id, &object);
                let displaced = self.holder(id).is_some_and(|holder| holder.meta.uid != record.holder.uid);
                self.note("record", format!("{id} for {}, dirty: {:?}", record.holder.key(), record.dirty));
                self.require(!displaced, "a holder is never displaced");
                if self.store.records.get(id).is_none_or(|earlier| earlier.holder.uid != record.holder.uid) {
                    self.judge_claim(&record);
                    self.begin_holding(&record);
                    self.host(id).ledger.claimed = Some(Instant::now());
                } else if self.holder(id).is_none() && record.tenancy.is_none() {
                    self.end_holding(id);
                }
                self.put_record(record);
            }
            ObjectKind::Guard => drop(self.put_guard(versioned::decode(&object.body).unwrap())),
            _ => {
                object.version = self.next_version();
                self.store.objects.insert((kind, id.to_owned()), object.clone());
                if kind == ObjectKind::Status {
                    self.note_host_status(&HostStatus::read(id, &object));
                }
                kind.stored(id, &object, Kind::HostLease).inspect(|change| self.broadcast(change));
            }
        }
        Object { version: self.store.version, ..object }
    }

    pub fn delete_object(&mut self, kind: ObjectKind, id: &str) {
        if kind == ObjectKind::Host {
            return self.delete_record(id.to_owned());
        }
        if kind == ObjectKind::Status {
            self.host(id).ledger.faulty = None;
        }
        self.store.objects.remove(&(kind, id.to_owned()));
        let gone = Object { version: self.next_version(), ..Object::default() };
        kind.gone(id, gone).inspect(|change| self.broadcast(change));
    }

    fn check_version(&self, lease: &Lease) -> StoreResult<()> {
        if self.store.refuses.as_ref() == Some(&lease.key) {
            return Err(StoreError::Refused("It is too large.".into()));
        }
        let stored = self.store.leases.get(&lease.key).ok_or(StoreError::NotFound)?;
        if stored.meta.version == lease.meta.version { Ok(()) } else { Err(StoreError::Conflict) }
    }

    fn snapshot(&self) -> Snapshot {
        let Store { leases, records, guard, objects, .. } = &self.store;
        let (leases, records) = (leases.values().map(|lease| Lease::clone(lease)), records.values().cloned());
        let mut snapshot = Snapshot {
            leases: leases.collect(),
            records: records.collect(),
            guard: guard.clone(),
            ..Snapshot::default()
        };
        snapshot.extend(objects.iter().filter_map(|((kind, id), object)| kind.stored(id, object, Kind::HostLease)));
        snapshot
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
                    if !leads {
                        term += 1;
                        let mut world = self.world.get();
                        (world.store.led_since[daemon], world.forgot) = (Some(Instant::now()), Some(Instant::now()));
                    }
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
        let records_an_action = self.world.get().status_leaves(lease, status);
        let (earlier, mut lease) = (lease.clone(), Lease { status: status.clone(), ..lease.clone() });
        self.ask(move |world| {
            world.check_version(&lease)?;
            lease.status.jobs.retain(|_| !world.store.prunes_jobs);
            let headline = lease.status.headline();
            let reason = headline.reason.map_or("status", <&str>::from);
            world.note(reason, format!("{} on {}: {}", lease.key, lease.spec.host_id, headline.message));
            world.judge_status(&earlier, &lease);
            let stored = if lease == earlier { lease } else { world.put_lease(lease) };
            if records_an_action {
                world.note_recorded(&stored);
            }
            Ok(stored)
        })
        .await
    }

    async fn edit(&self, lease: &Lease, edit: &Edit) -> StoreResult<Lease> {
        let (lease, edit) = (lease.edited(edit), edit.clone());
        self.ask(move |world| {
            world.check_version(&lease)?;
            world.note("edit", format!("{} {edit:?}", lease.key));
            if matches!(&edit, Edit::Assign { host_id, .. } if !host_id.is_empty()) {
                world.judge_assignment(&lease);
            }
            Ok(world.put_lease(lease))
        })
        .await
    }

    async fn apply(&self, _: &Value) -> StoreResult<Lease> {
        unreachable!("a daemon never creates a lease")
    }

    async fn preview(&self, _: &Value) -> StoreResult<Lease> {
        unreachable!("a daemon never creates a lease")
    }

    async fn delete(&self, _: &LeaseKey) -> StoreResult<()> {
        unreachable!("a daemon deletes only what it has seen")
    }

    async fn delete_unchanged(&self, lease: &Lease) -> StoreResult<()> {
        self.world.get().extend_at_the_last_moment(&lease.key);
        let (mut lease, daemon) = (lease.clone(), self.daemon);
        self.ask(move |world| {
            world.check_version(&lease)?;
            world.note("expired", &lease.key);
            world.judge_deletion(daemon, &lease);
            lease.meta.deleted.get_or_insert_with(clock);
            lease.meta.generation += 1;
            world.put_lease(lease);
            Ok(())
        })
        .await
    }

    async fn write_nics(&self, _: &Lease, _: &[String]) -> StoreResult<Lease> {
        unreachable!("only an instance has network ports")
    }

    async fn create_wipe(&self, _: &Lease) -> StoreResult<Lease> {
        unreachable!("a daemon never asks for a wipe")
    }

    fn server_time(&self) -> Option<Timestamp> {
        self.world.get().variant.server_time.then(clock)
    }

    fn guard_id(&self) -> String {
        "guard".into()
    }

    async fn get_object(&self, kind: ObjectKind, id: &str) -> StoreResult<Option<Object>> {
        let id = id.to_owned();
        self.ask(move |world| Ok(world.get_object(kind, &id))).await
    }

    async fn put_object(
        &self,
        kind: ObjectKind,
        id: &str,
        body: String,
        version: Option<Version>,
    ) -> StoreResult<Object> {
        if kind == ObjectKind::Status {
            self.world.get().host_status_leaves(&versioned::decode(&body).unwrap());
        }
        let id = id.to_owned();
        self.ask(move |world| {
            let is_latest = world.get_object(kind, &id).map(|stored| stored.version) == version;
            is_latest.then(|| world.put_object(kind, &id, body)).ok_or(StoreError::Conflict)
        })
        .await
    }

    async fn delete_object(&self, kind: ObjectKind, id: &str, version: Version) -> StoreResult<()> {
        let id = id.to_owned();
        self.ask(move |world| match world.get_object(kind, &id) {
            Some(stored) if stored.version != version => Err(StoreError::Conflict),
            Some(_) => {
                world.delete_object(kind, &id);
                Ok(())
            }
            None => Ok(()),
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
