//! The actor that knows the whole fleet: who holds which host, whose turn it is, and every write to the store.

mod chores;
mod member;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, ResponseActFuture, WrapFuture};
use jiff::Timestamp;

use self::{chores::Chores, member::Member};
use super::{
    commit::{Failure, Writer},
    engine::Seat,
    feed,
    services::Settings,
    slots::Slot,
    tasks::{Errand, Task},
    term::{Term, Ticket},
};
use crate::{
    host::Identity,
    lease::Job,
    lease::{Guard, Lease, LeaseKey},
    plan::{self, Gates, Ledger, Need, Observations, Situation, Tenure, Write},
    store::{Change, Snapshot, StoreError},
    telemetry::Role,
};

/// After a start, settled leases read their BMCs this far apart, within one `power.drift_interval`.
const FIRST_READ_SPACING: Duration = Duration::from_millis(10);
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);

/// Everything in the store. It replaces all that was known.
pub struct Listed(pub Snapshot);

impl Message for Listed {
    type Result = ();
}

pub struct Changed(pub Vec<Change>);

impl Message for Changed {
    type Result = ();
}

/// "Write this, then tell me." By the time of the answer, the lease's brief shows what the store now holds.
pub struct Commit {
    pub lease: Arc<Lease>,
    pub writes: Vec<Write>,
    pub slot: Slot,
}

impl Message for Commit {
    type Result = Result<(), Failure>;
}

/// Asks for a turn, or gives it up. The answer comes in the lease's brief, under `number`.
pub struct Ask {
    pub key: LeaseKey,
    pub ticket: Ticket,
    pub number: Ticket,
    pub need: Option<Need>,
}

impl Message for Ask {
    type Result = ();
}

/// What a host's BMC shows. By the time of the answer, the holder's brief says whether that machine is taken.
pub struct Sighted {
    pub host: String,
    pub identity: Identity,
}

impl Message for Sighted {
    type Result = ();
}

pub struct Ping;

impl Message for Ping {
    type Result = ();
}

pub struct Supervisor {
    term: Rc<Term>,
    seat: Seat,
    settings: Settings,
    ledger: Ledger,
    gates: Gates,
    members: BTreeMap<LeaseKey, Member>,
    chores: Chores,
    gate_timer: Option<(Timestamp, Errand)>,
    feed: Option<Errand>,
    reloads: Option<Errand>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.seat.replace(Some(context.address()));
        let feed = Task::spawn(feed::run(self.term.clone(), context.address()));
        self.feed = Some(Errand::new(context, self, feed, |_, ended, _| {
            assert!(ended.is_some(), "the supervisor cannot go on without its feed");
        }));
        self.reload(context);
        context.run_interval(GAUGE_INTERVAL, |Self { term, .. }, _| {
            term.services.metrics.queue("writes", term.slots.waiting());
            term.services.metrics.queue("events", term.events.waiting());
        });
    }
}

impl Supervisor {
    pub fn new(term: Rc<Term>, seat: Seat) -> Self {
        let settings = term.services.settings.borrow().clone();
        Self {
            term,
            seat,
            ledger: Ledger::default(),
            gates: Gates::new(settings.policy.clone(), Guard::default()),
            settings,
            members: BTreeMap::new(),
            chores: Chores::default(),
            gate_timer: None,
            feed: None,
            reloads: None,
        }
    }

    /// Takes up the current settings, and waits for the next.
    fn reload(&mut self, context: &mut Context<Self>) {
        let mut settings = self.term.services.settings.subscribe();
        self.settings = settings.borrow().clone();
        self.ledger.reconfigure(self.settings.policy.clone(), self.settings.hosts.clone());
        self.gates.reconfigure(self.settings.policy.clone());
        self.settle(context);
        let changed = async move { settings.changed().await };
        self.reloads = Some(Errand::new(context, self, changed, |supervisor, _, context| supervisor.reload(context)));
    }

    fn take_in(&mut self, change: Change) {
        match change {
            Change::Lease(lease) => {
                let known = self.ledger.lease(&lease.key);
                if known.is_some_and(|known| known.meta.version >= lease.meta.version) {
                    return;
                }
                if let Some(problem) = &lease.unreadable
                    && known.is_none_or(|known| known.unreadable.is_none())
                {
                    tracing::warn!(lease = %lease.key, problem, "cannot read a lease, so it is left alone");
                }
                if let Some(member) = self.members.get_mut(&lease.key) {
                    member.announce(&self.term, &lease);
                }
                self.ledger.put_lease(lease);
            }
            Change::LeaseGone { key, uid } => self.ledger.remove_lease(&key, &uid),
            Change::Record(record) => self.ledger.put_record(record),
            Change::RecordGone { host, version } => self.ledger.remove_record(&host, version),
            Change::Guard(guard) => {
                self.gates.put_guard(guard);
                self.show_guard();
            }
        }
    }

    /// A reply may arrive after the watch has shown the lease's end, and must not bring it back.
    fn take_in_replies(&mut self, changes: Vec<Change>) {
        for change in changes {
            let outlived = matches!(&change, Change::Lease(lease)
                if self.ledger.lease(&lease.key).is_none_or(|known| known.meta.uid != lease.meta.uid));
            if !outlived {
                self.take_in(change);
            }
        }
    }

    fn show_guard(&self) {
        let tripped = self.gates.guard().tripped;
        match (std::mem::replace(&mut self.term.services.board.edit().guard_tripped, tripped), tripped) {
            (false, true) => tracing::error!("the guard has shut; `hostleased clear --guard` reopens it"),
            (true, false) => tracing::info!("the guard is open again"),
            _ => {}
        }
    }

    /// Passes on whatever has changed.
    fn settle(&mut self, context: &mut Context<Self>) {
        let changed = self.ledger.take_changed();
        self.review(changed, Duration::ZERO, context);
        self.answer_turns(context);
        self.start_chores(context);
    }

    /// Briefs, starts or dismisses the actors of `keys`. New ones spread their first reads over `spread`.
    fn review(&mut self, keys: BTreeSet<LeaseKey>, spread: Duration, context: &mut Context<Self>) {
        let now = self.term.services.now();
        let mut leases: Vec<_> = keys.into_iter().map(|key| (self.ledger.lease(&key).cloned(), key)).collect();
        leases.sort_by_key(|(lease, _)| lease.as_ref().map(|lease| lease.meta.created));
        let spacing = spread.div_f64(leases.len().max(1) as f64);
        let mut first_read = now;
        for (lease, key) in leases {
            let standing = lease.map(|lease| (self.ledger.tenure(&lease), lease));
            let managed =
                standing.as_ref().filter(|(tenure, lease)| plan::is_managed(lease, tenure, &self.settings.policy));
            let managed = managed.map(|(_, lease)| lease.clone());
            let standing = standing.filter(|(tenure, lease)| managed.is_some() || self.has_last_word(lease, tenure));
            self.gates.track(&key, managed.as_deref());
            self.show(&key, managed);

            if self
                .members
                .get(&key)
                .is_some_and(|member| standing.as_ref().is_none_or(|(_, lease)| !member.serves(lease)))
            {
                self.gates.withdraw(&key, now);
                self.members.remove(&key).inspect(Member::log_dismissal);
            }
            let Some((tenure, lease)) = standing else { continue };
            if let Some(member) = self.members.get(&key) {
                member.brief(lease, tenure, &self.settings);
            } else {
                let member = Member::start(&self.term, context.address(), lease, tenure, &self.settings, first_read);
                self.members.insert(key, member);
                first_read = first_read.checked_add(spacing).unwrap_or(now);
            }
        }
    }

    /// Whether a lease that is no longer ours still needs a write, as when we stand down from it.
    fn has_last_word(&self, lease: &Lease, tenure: &Tenure) -> bool {
        let (seen, policy, now) = (&Observations::default(), &*self.settings.policy, self.term.services.now());
        !plan::decide(Situation { lease, tenure, seen, policy, now, nonce: 0 }).writes.is_empty()
    }

    fn show(&self, key: &LeaseKey, managed: Option<Arc<Lease>>) {
        let board = &self.term.services.board;
        match managed {
            Some(lease) => drop(board.edit().leases.insert(key.clone(), lease)),
            None if board.read().leases.contains_key(key) => drop(board.edit().leases.remove(key)),
            None => {}
        }
    }

    fn answer_turns(&mut self, context: &mut Context<Self>) {
        for (key, (_, turn)) in self.gates.take_answers(self.term.services.now()) {
            self.members.get(&key).inspect(|member| member.answer(turn));
        }
        let due = self.gates.next_review();
        if due != self.gate_timer.as_ref().map(|(time, _)| *time) {
            self.gate_timer = due.map(|time| {
                let timer =
                    Errand::new(context, self, self.term.services.sleep_until(time), |supervisor, (), context| {
                        supervisor.gate_timer = None;
                        supervisor.answer_turns(context);
                    });
                (time, timer)
            });
        }
    }
}

impl Handler<Listed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Listed(snapshot): Listed, context: &mut Context<Self>) {
        let (store, Settings { policy, hosts, .. }) = (&self.term.services.store, self.settings.clone());
        let count = u32::try_from(snapshot.leases.len()).unwrap_or(u32::MAX);
        let spread = policy.power.drift_interval.min(FIRST_READ_SPACING * count);
        let earlier = std::mem::replace(&mut self.ledger, Ledger::new(policy, hosts, store.kind(), store.namespaces()));
        // A restored store may have an older guard than ours.
        self.gates.put_guard(Guard::default());
        self.take_in(Change::Guard(snapshot.guard));
        snapshot.leases.into_iter().for_each(|lease| self.take_in(Change::Lease(Arc::new(lease))));
        snapshot.records.into_iter().for_each(|record| self.ledger.put_record(record));
        self.ledger.keep_sightings_of(&earlier);

        let mut keys = self.ledger.take_changed();
        keys.extend(self.term.services.board.read().leases.keys().chain(self.members.keys()).cloned());
        self.review(keys, spread, context);
        self.settle(context);
        self.term.services.board.edit().role = Role::Leader;
        tracing::info!(leases = self.members.len(), hosts = self.settings.hosts.len(), "listed the store");
    }
}

impl Handler<Changed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Changed(changes): Changed, context: &mut Context<Self>) {
        changes.into_iter().for_each(|change| self.take_in(change));
        self.settle(context);
    }
}

impl Handler<Commit> for Supervisor {
    type Result = ResponseActFuture<Self, Result<(), Failure>>;

    fn handle(&mut self, Commit { lease, writes, slot }: Commit, _: &mut Context<Self>) -> Self::Result {
        let (term, key) = (self.term.clone(), lease.key.clone());
        let idle =
            matches!(writes.first(), Some(Write::Status(status)) if !status.latest_job().is_some_and(Job::is_active));
        // As a task, because an actor polls all of its own futures whenever one of them wakes.
        let writing = Task::spawn(async move {
            let mut writer = Writer::new(&term);
            (writer.commit(lease, writes).await, writer.changes)
        });
        Box::pin(writing.into_actor(self).map(move |written, supervisor, context| {
            let panicked = || Failure {
                error: StoreError::Unavailable("the write panicked".into()),
                of_status: true,
                pruned: false,
            };
            let (outcome, changes) = written.unwrap_or_else(|| (Err(panicked()), Vec::new()));
            supervisor.take_in_replies(changes);
            if idle && outcome.is_err() {
                // Its job is over, though the store will not say so.
                supervisor.gates.track(&key, None);
            }
            supervisor.settle(context);
            drop(slot);
            outcome
        }))
    }
}

impl Handler<Ask> for Supervisor {
    type Result = ();

    fn handle(&mut self, Ask { key, ticket, number, need }: Ask, context: &mut Context<Self>) {
        let Some(member) = self.members.get_mut(&key).filter(|member| member.ticket == ticket) else { return };
        let now = self.term.services.now();
        member.ask = number;
        match need {
            Some(need) => self.gates.ask(&key, need, &member.tenure(), now),
            None => self.gates.withdraw(&key, now),
        }
        self.settle(context);
    }
}

impl Handler<Sighted> for Supervisor {
    type Result = ();

    fn handle(&mut self, Sighted { host, identity }: Sighted, context: &mut Context<Self>) {
        self.ledger.sight(&host, &identity);
        self.settle(context);
    }
}

impl Handler<Ping> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
