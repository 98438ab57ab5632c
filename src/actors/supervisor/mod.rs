//! The actor that knows the whole fleet: who holds which host, whose turn it is, and every write to the store.

mod handle;
mod hosts;
mod housekeeping;
mod shards;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, ResponseActFuture, WrapFuture};
use jiff::Timestamp;

use self::{
    handle::LeaseHandle,
    housekeeping::{Done, Housekeeping, Task},
};
use super::{
    commit::{Writer, takes_host},
    context::LeaderContext,
    host_monitor::HostMonitor,
    messages::{Ask, Changed, Listed, Mailbox, Ping, Sighted, Store},
    services::Settings,
    tasks::{ScopedFuture, spawn},
    watcher,
};
use crate::{
    lease::{Guard, Job, Lease, LeaseKey},
    plan::{self, CommitError, Driver, FleetIndex, HostBinding, Limiter, Write, WriteError},
    store::{Change, StoreError},
    telemetry::Role,
};

/// After a start, settled leases read their BMCs this far apart, within one `power.drift_interval`.
const FIRST_READ_SPACING: Duration = Duration::from_millis(10);
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);

/// The supervisor's address while we lead.
pub type SupervisorAddr = Rc<RefCell<Option<Addr<Supervisor>>>>;

pub struct Supervisor {
    leader: Rc<LeaderContext>,
    supervisor_addr: SupervisorAddr,
    settings: Settings,
    fleet: FleetIndex,
    limiter: Limiter,
    handles: BTreeMap<LeaseKey, LeaseHandle>,
    housekeeping: Housekeeping,
    /// `None` until the store has been listed.
    monitor: Option<HostMonitor>,
    /// The settings or the list are new, so any host may have changed.
    review_all_hosts: bool,
    monitor_timer: Option<(Timestamp, ScopedFuture)>,
    mailbox: Option<Rc<Mailbox>>,
    limiter_timer: Option<(Timestamp, ScopedFuture)>,
    watcher: Option<ScopedFuture>,
    reloads: Option<ScopedFuture>,
    /// The question which other shards are running, until it is answered.
    roll_call: Option<ScopedFuture>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.supervisor_addr.replace(Some(context.address()));
        let watcher =
            spawn(watcher::run(self.leader.clone(), context.address().recipient(), context.address().recipient()));
        self.watcher = Some(ScopedFuture::new(context, self, watcher, |_, ended, _| {
            assert!(ended.is_ok(), "the supervisor cannot go on without its watcher");
        }));
        self.reload(context);
        context.run_interval(GAUGE_INTERVAL, |supervisor, context| {
            let leader = &supervisor.leader;
            leader.services.metrics.queue("writes", leader.write_limiter.waiting());
            leader.services.metrics.queue("events", leader.events.waiting());
            leader.services.metrics.clock_skew(leader.services.clock_skew());
            if supervisor.monitor.is_some() {
                supervisor.fleet.refresh_waiting();
                supervisor.look_for_absent_shards(context);
                supervisor.settle(context);
            }
        });
        context.run_interval(hosts::SWEEP_INTERVAL, |supervisor, _| {
            supervisor.with_monitor(|monitor, fleet| monitor.sweep(fleet));
        });
    }
}

impl Supervisor {
    pub fn new(leader: Rc<LeaderContext>, supervisor_addr: SupervisorAddr) -> Self {
        let settings = leader.services.settings.borrow().clone();
        Self {
            leader,
            supervisor_addr,
            fleet: FleetIndex::default(),
            limiter: Limiter::new(settings.policy.clone(), Guard::default()),
            settings,
            handles: BTreeMap::new(),
            housekeeping: Housekeeping::default(),
            monitor: None,
            review_all_hosts: false,
            monitor_timer: None,
            mailbox: None,
            limiter_timer: None,
            watcher: None,
            reloads: None,
            roll_call: None,
        }
    }

    /// Takes up the current settings, and waits for the next.
    fn reload(&mut self, context: &mut Context<Self>) {
        let mut settings = self.leader.services.settings.subscribe();
        self.settings = settings.borrow().clone();
        self.fleet.reconfigure(self.settings.policy.clone(), self.settings.hosts.clone());
        self.limiter.reconfigure(self.settings.policy.clone());
        self.review_all_hosts = true;
        self.settle(context);
        let changed = async move { settings.changed().await };
        self.reloads =
            Some(ScopedFuture::new(context, self, changed, |supervisor, _, context| supervisor.reload(context)));
    }

    fn take_in(&mut self, change: Change) {
        match change {
            Change::Lease(lease) => {
                let known = self.fleet.lease(&lease.key);
                if known.is_some_and(|known| known.meta.version >= lease.meta.version) {
                    return;
                }
                if let Some(problem) = &lease.unreadable
                    && known.is_none_or(|known| known.unreadable.is_none())
                {
                    tracing::warn!(lease = %lease.key, problem, "cannot read a lease, so it is left alone");
                }
                if let Some(handle) = self.handles.get_mut(&lease.key) {
                    handle.announce(&self.leader, &lease);
                }
                self.fleet.put_lease(lease);
            }
            Change::LeaseGone { key, uid } => self.fleet.remove_lease(&key, &uid),
            Change::Record(record) => self.fleet.put_record(record),
            Change::RecordGone { host, version } => self.fleet.remove_record(&host, version),
            Change::Cordon(cordon) => self.fleet.put_cordon(cordon),
            Change::CordonGone { host, version } => self.fleet.remove_cordon(&host, version),
            Change::HostStatus(status) => self.fleet.put_status(*status),
            Change::HostStatusGone { host, version } => self.fleet.remove_status(&host, version),
            Change::Guard(guard) => {
                self.limiter.put_guard(guard);
                self.show_guard();
            }
        }
    }

    /// A reply may arrive after the watch has shown the lease's end, and must not bring it back.
    fn take_in_replies(&mut self, changes: Vec<Change>) {
        for change in changes {
            let outlived = matches!(&change, Change::Lease(lease)
                if self.fleet.lease(&lease.key).is_none_or(|known| known.meta.uid != lease.meta.uid));
            if !outlived {
                self.take_in(change);
            }
        }
    }

    fn show_guard(&self) {
        let (guard, mut view) = (self.limiter.guard(), self.leader.services.view.edit());
        let namespaces = if guard.tripped { guard.tripped_namespaces.clone() } else { BTreeSet::new() };
        for namespace in namespaces.difference(&view.tripped_namespaces) {
            tracing::error!(%namespace, "the guard has tripped for a namespace; `hostleased clear --guard` reopens it");
        }
        match (view.guard_tripped, guard.tripped) {
            (false, true) if namespaces.is_empty() => {
                tracing::error!("the guard has shut; `hostleased clear --guard` reopens it");
            }
            (true, false) => tracing::info!("the guard is open again"),
            _ => {}
        }
        (view.guard_tripped, view.tripped_namespaces) = (guard.tripped, namespaces);
    }

    /// Passes on whatever has changed.
    fn settle(&mut self, context: &mut Context<Self>) {
        let changed = self.fleet.take_changed();
        self.review(changed, Duration::ZERO, context);
        self.review_hosts();
        self.answer_admissions(context);
        self.set_monitor_timer(context);
        self.keep_house(context);
    }

    fn keep_house(&mut self, context: &mut Context<Self>) {
        if self.settings.policy.paused || self.leader.is_stopping() {
            return;
        }
        if !self.housekeeping.running.contains_key(&Task::Guard)
            && let Some(guard) = self.limiter.guard_to_store(self.leader.services.now())
        {
            self.start_task(Task::Guard, housekeeping::store_guard(self.leader.clone(), guard), context);
        }
        for record in self.housekeeping.records_to_sweep(&self.fleet) {
            self.start_task(
                Task::Sweep(record.host.clone()),
                housekeeping::sweep(self.leader.clone(), record),
                context,
            );
        }
    }

    fn start_task(&mut self, name: Task, work: impl Future<Output = Done> + 'static, context: &mut Context<Self>) {
        let task = name.clone();
        let running = ScopedFuture::new(context, self, spawn(work), |supervisor, done, context| {
            let mut outcome = Err(StoreError::Unavailable("the write panicked".into()));
            if let Ok((result, changes, _permit)) = done {
                supervisor.take_in_replies(changes);
                outcome = result;
            }
            if let Some(pause) = supervisor.housekeeping.end(&task, outcome, &supervisor.leader.services) {
                let name = task.clone();
                let pausing = ScopedFuture::new(
                    context,
                    supervisor,
                    tokio::time::sleep(pause),
                    move |supervisor, (), context| {
                        supervisor.housekeeping.running.remove(&task);
                        supervisor.settle(context);
                    },
                );
                supervisor.housekeeping.running.insert(name, pausing);
            }
            supervisor.settle(context);
        });
        self.housekeeping.running.insert(name, running);
    }

    /// Updates, starts or dismisses the actors of `keys`. New ones spread their first reads over `spread`.
    fn review(&mut self, keys: BTreeSet<LeaseKey>, spread: Duration, context: &mut Context<Self>) {
        let now = self.leader.services.now();
        let mut leases: Vec<_> = keys.into_iter().map(|key| (self.fleet.lease(&key).cloned(), key)).collect();
        leases.sort_by_key(|(lease, _)| lease.as_ref().map(|lease| lease.meta.created));
        let spacing = spread.div_f64(leases.len().max(1) as f64);
        let mut first_read = now;
        for (lease, key) in leases {
            let bound = lease.map(|lease| (self.fleet.binding(&lease), lease));
            let managed = bound
                .as_ref()
                .filter(|(binding, lease)| plan::ownership(lease, binding, &self.settings.policy).is_ours());
            let managed = managed.map(|(_, lease)| lease.clone());
            let bound = bound.filter(|(binding, lease)| managed.is_some() || self.needs_final_write(lease, binding));
            self.limiter.track(&key, managed.as_deref());
            self.show(&key, managed);

            if self
                .handles
                .get(&key)
                .is_some_and(|handle| bound.as_ref().is_none_or(|(_, lease)| !handle.serves(lease)))
            {
                self.limiter.withdraw(&key, now);
                self.handles.remove(&key).inspect(LeaseHandle::log_dismissal);
            }
            let Some((binding, lease)) = bound else { continue };
            if let Some(handle) = self.handles.get(&key) {
                handle.update(lease, binding, &self.settings);
            } else {
                let address = context.address();
                let (store, ask, read, sighted) = (
                    address.clone().recipient(),
                    address.clone().recipient(),
                    address.clone().recipient(),
                    address.recipient(),
                );
                let mailbox =
                    self.mailbox.get_or_insert_with(|| Rc::new(Mailbox { store, ask, sighted, read })).clone();
                let handle = LeaseHandle::start(&self.leader, mailbox, lease, binding, &self.settings, first_read);
                self.handles.insert(key, handle);
                first_read = first_read.checked_add(spacing).unwrap_or(now);
            }
        }
    }

    /// Whether a lease that is no longer ours still needs a write, as when we stand down from it.
    fn needs_final_write(&self, lease: &Lease, binding: &HostBinding) -> bool {
        Driver::default().step(lease, binding, &self.settings.policy, self.leader.services.now(), 0).commit.is_some()
    }

    fn show(&self, key: &LeaseKey, managed: Option<Arc<Lease>>) {
        let view = &self.leader.services.view;
        match managed {
            Some(lease) => drop(view.edit().leases.insert(key.clone(), lease)),
            None if view.read().leases.contains_key(key) => drop(view.edit().leases.remove(key)),
            None => {}
        }
    }

    fn answer_admissions(&mut self, context: &mut Context<Self>) {
        for (key, (request, admission)) in self.limiter.take_answers(self.leader.services.now()) {
            if HostMonitor::has_asked_as(&key) {
                self.with_monitor(|monitor, fleet| monitor.answer(&key, (request, admission), fleet));
            }
            self.handles.get(&key).inspect(|handle| handle.answer(admission));
        }
        let due = self.limiter.next_review();
        if due != self.limiter_timer.as_ref().map(|(time, _)| *time) {
            self.limiter_timer = due.map(|time| {
                let timer = ScopedFuture::new(
                    context,
                    self,
                    self.leader.services.sleep_until(time),
                    |supervisor, (), context| {
                        supervisor.limiter_timer = None;
                        supervisor.settle(context);
                    },
                );
                (time, timer)
            });
        }
    }
}

impl Handler<Listed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Listed(snapshot): Listed, context: &mut Context<Self>) {
        let (store, Settings { policy, hosts, .. }) = (&self.leader.services.store, self.settings.clone());
        let count = u32::try_from(snapshot.leases.len()).unwrap_or(u32::MAX);
        let spread = policy.power.drift_interval.min(FIRST_READ_SPACING * count);
        let earlier =
            std::mem::replace(&mut self.fleet, FleetIndex::new(policy, hosts, store.kind(), store.namespaces()));
        // A restored store may have an older guard than ours.
        self.limiter.put_guard(Guard::default());
        self.take_in(Change::Guard(snapshot.guard));
        snapshot.leases.into_iter().for_each(|lease| self.take_in(Change::Lease(Arc::new(lease))));
        self.fleet.records_watched_to(snapshot.records.iter().filter_map(|record| record.version).max());
        snapshot.records.into_iter().for_each(|record| self.fleet.put_record(record));
        snapshot.cordons.into_iter().for_each(|cordon| self.fleet.put_cordon(cordon));
        snapshot.statuses.into_iter().for_each(|status| self.fleet.put_status(status));
        self.fleet.keep_sightings_of(&earlier);

        let mut keys = self.fleet.take_changed();
        keys.extend(self.leader.services.view.read().leases.keys().chain(self.handles.keys()).cloned());
        self.review(keys, spread, context);
        self.start_monitor(context);
        self.warn_of_unnamed_daemon(context);
        self.settle(context);
        self.leader.services.view.edit().role = Role::Leader;
        tracing::info!(leases = self.handles.len(), hosts = self.settings.hosts.len(), "listed the store");
    }
}

impl Handler<Changed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Changed(changes): Changed, context: &mut Context<Self>) {
        for change in changes {
            if let Change::Record(record) = &change {
                self.fleet.records_watched_to(record.version);
            }
            self.take_in(change);
        }
        self.settle(context);
    }
}

impl Handler<Store> for Supervisor {
    type Result = ResponseActFuture<Self, Result<(), CommitError>>;

    fn handle(&mut self, store: Store, _: &mut Context<Self>) -> Self::Result {
        let Store { lease, writes, binding, touches_host, permit } = store;
        let takes_host = takes_host(&lease, &writes);
        let ids = if takes_host || touches_host { self.fleet.machine_ids(&binding.host_id) } else { Vec::new() };
        let ids = Vec::from_iter(ids.into_iter().map(str::to_owned));
        let (leader, key) = (self.leader.clone(), lease.key.clone());
        let idle =
            matches!(writes.first(), Some(Write::Status(status)) if !status.latest_job().is_some_and(Job::is_active));
        // As a task, because an actor polls all of its own futures whenever one of them wakes.
        let writing = spawn(async move {
            let mut writer = Writer::new(&leader);
            let mut outcome = if takes_host { writer.confirm_available(&ids, &binding).await } else { Ok(()) };
            if outcome.is_ok() {
                outcome = writer.commit(lease, writes).await;
            }
            if outcome.is_ok() && touches_host {
                outcome = writer.confirm_no_maintenance(&ids).await;
            }
            (outcome, writer.changes)
        });
        Box::pin(writing.into_actor(self).map(move |written, supervisor, context| {
            let panicked =
                || CommitError { error: WriteError::Unanswered("the write panicked".into()), of_status: true };
            let (outcome, changes) = written.unwrap_or_else(|_| (Err(panicked()), Vec::new()));
            supervisor.take_in_replies(changes);
            if idle && outcome.is_err() {
                // Its job is over, though the store will not say so.
                supervisor.limiter.track(&key, None);
            }
            supervisor.settle(context);
            drop(permit);
            outcome
        }))
    }
}

impl Handler<Ask> for Supervisor {
    type Result = ();

    fn handle(&mut self, Ask { key, actor, id, request }: Ask, context: &mut Context<Self>) {
        let Some(handle) = self.handles.get_mut(&key).filter(|handle| handle.id == actor) else { return };
        let now = self.leader.services.now();
        handle.request = id;
        match request {
            Some(request) => self.limiter.ask(&key, request, &handle.binding(), now),
            None => self.limiter.withdraw(&key, now),
        }
        self.settle(context);
    }
}

impl Handler<Sighted> for Supervisor {
    type Result = ();

    fn handle(&mut self, Sighted { host, identity }: Sighted, context: &mut Context<Self>) {
        self.fleet.sight(&host, &identity);
        self.settle(context);
    }
}

impl Handler<Ping> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
