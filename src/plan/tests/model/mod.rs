//! An exhaustive check of the real `Driver` and `FleetIndex` in small worlds of two leases and two hosts.
//!
//! Every interleaving is tried of the daemon's writes, probes and actions, of late watches, and of the servers' own
//! steps, with a bounded number of *user actions* (what people and other controllers do) and *faults* (a crash, a request or
//! reply that is lost or refused, a job that fails or hangs, a reset that is ignored, drift). A late watch costs nothing.
//! The rules are judged by what really happened on the hosts, not by what the daemon believes.
//!
//! It assumes that:
//! - A launch reaches AAP within `aap.launch_settle` of its intent or never, and AAP lists every job that it has made.
//!   A job that AAP shows as ended has stopped.
//! - A reset takes effect within its timeout or never, and no reading is delayed past that time.
//! - The store honours conditional writes, and only the daemon and `hostleased clear` write host records.
//! - One daemon acts at a time. A failover is a crash, with the old leader's launches and resets still on their way.
//! - `daemon.rs` does as the supervisor does: writes in order, stopping at the first that fails, and a live
//!   read before a record is taken from a holder. The fleet limits grant every turn at once.
//! - A person who abandons a lease, or removes it by force, answers for any job that it leaves running. A host's own
//!   wipe waits for such a job, once its launch has reached AAP.
//! - The usage log takes every line, and a record the time of its release. The simulation loses those writes too, and
//!   has the usage's clock jump.
//! - A new lease takes its host without reading the cordon afresh, which only adds ways to go wrong.
//! - A host's fault is stored from outside: the host monitor has its own tests, and is in the simulation.
//! - A lease that leaves a clean host does not wait for a reset in flight there. To the next lease, that is drift.
//! - Time passes in steps that outlast every short timer, and only when the daemon has nothing in hand, though its
//!   watch may still be behind. `retry.stalled` never runs out.
//!
//! Settling is checked from every reachable state, under one fair schedule without further user actions or faults.

mod daemon;
mod rules;
mod servers;
mod situations;
mod state;
mod usage;
mod users;
mod worlds;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Mutex},
};

use stateright::{Checker, HasDiscoveries, Model, Property};

use self::{
    rules::Rule,
    servers::ServerStep,
    situations::Situation,
    state::{Cost, State, Step, fingerprint},
};
use crate::{
    config::{HostList, Policy},
    fault::Reason,
};

/// Far more steps than the longest way to rest.
const SETTLING_STEPS: usize = 500;

/// What stays the same throughout one check.
struct World {
    policy: Arc<Policy>,
    hosts: Arc<HostList>,
    /// A digest of both.
    settings: u64,
    user_actions: &'static [users::UserAction],
    start: State,
    settling: Mutex<HashSet<u64>>,
    reasons: Mutex<BTreeSet<Reason>>,
    /// Those that it must reach, and how many steps have met each.
    situations: Mutex<BTreeMap<Situation, usize>>,
}

impl World {
    /// The free steps come first, in the order of a fair schedule that lets time pass only when nothing else can.
    fn steps(&self, state: &State) -> Vec<Step> {
        let mut steps = Vec::new();
        if state.broken.is_none() {
            state.daemon_steps(&mut steps);
            let idle = steps.iter().all(|step| step.cost() == Cost::Fault || step.may_be_late());
            state.server_steps(&mut steps);
            if idle && state.has_nothing_in_flight() {
                steps.push(Step::TICK);
                let jumps = [true, false].map(|forward| Step::Server(ServerStep::ClockJumps { forward }));
                steps.extend(jumps.into_iter().filter(|_| self.policy.expiry.delete_after.is_some()));
            }
            if state.user_actions_left > 0 {
                state.user_steps(self.user_actions, &mut steps);
            }
        }
        if state.faults_left == 0 {
            steps.retain(|step| step.cost() != Cost::Fault);
        }
        steps
    }

    fn after(&self, state: &State, step: Step) -> State {
        let mut next = state.clone();
        match step.cost() {
            Cost::Free => {}
            Cost::Fault => next.faults_left -= 1,
            Cost::UserAction => next.user_actions_left -= 1,
        }
        if matches!(step, Step::Person(..) | Step::Server(ServerStep::JobSucceeds(_))) {
            next.pass_a_second();
        }
        match step {
            Step::Daemon(step) => next.take_daemon_step(step, self),
            Step::Server(step) => next.take_server_step(step),
            Step::Person(lease, user_action) => next.take_user_action(lease, user_action),
        }
        next.think(self);
        next.judge_ready();
        next.judge_usage();
        next
    }

    /// Follows the fair schedule until time passes without a write or an action. `visit` may end that early.
    fn come_to_rest(&self, state: &State, mut visit: impl FnMut(u64) -> bool) -> Result<Option<State>, Vec<Step>> {
        let mut state = State { user_actions_left: 0, faults_left: 0, ..state.clone() };
        let (mut taken, mut last_idle) = (Vec::new(), None);
        while taken.len() < SETTLING_STEPS {
            let print = fingerprint(&state);
            if !visit(print) {
                return Ok(None);
            }
            let Some(&step) = self.steps(&state).first() else { return Ok(None) };
            if step.is_output() {
                last_idle = None;
            } else if step == Step::TICK && last_idle.replace(print) == Some(print) {
                return if state.is_settled() { Ok(Some(state)) } else { Err(taken) };
            }
            state = self.after(&state, step);
            taken.push(step);
        }
        Err(taken)
    }

    fn settles(&self, state: &State) -> bool {
        let mut passed = Vec::new();
        let outcome = self.come_to_rest(state, |print| {
            passed.push(print);
            !self.settling.lock().unwrap().contains(&print)
        });
        outcome.inspect(|_| self.settling.lock().unwrap().extend(passed)).is_ok()
    }

    /// Panics with the shortest way to break a rule. Returns the number of states, and what was reached.
    fn check(self, threads: usize) -> (usize, BTreeSet<Reason>, BTreeMap<Situation, usize>) {
        let checker = self.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        let world = checker.model();
        if let Some((rule, path)) = checker.discoveries().into_iter().min_by_key(|(rule, _)| *rule) {
            let end = path.last_state().clone();
            let then = world.come_to_rest(&end, |_| true).err().unwrap_or_default();
            let then = &then[..then.len().min(60)];
            let rest = then.iter().fold(end, |state, step| world.after(&state, *step));
            panic!("broken: {rule}\nsteps: {:?}\nthen: {then:?}\n{rest}", path.into_actions());
        }
        (checker.unique_state_count(), world.reasons.lock().unwrap().clone(), world.situations.lock().unwrap().clone())
    }
}

impl Model for World {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Step>) {
        actions.extend(self.steps(state));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let next = self.after(state, step);
        for (situation, count) in self.situations.lock().unwrap().iter_mut() {
            *count += usize::from(situation.is_met(state, step, &next));
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("Ready means ready", |_, state| state.keeps(Rule::ReadyMeansReady)),
            Property::<Self>::always("no second job for one intent", |_, state| state.keeps(Rule::OneJobPerIntent)),
            Property::<Self>::always("no two jobs on a host", |_, state| state.keeps(Rule::OneJobPerHost)),
            Property::<Self>::always("no action without authority", |_, state| state.keeps(Rule::Authority)),
            Property::<Self>::always("no job or reset without a cause", |_, state| state.keeps(Rule::Cause)),
            Property::<Self>::always("no dirty host passed on unasked", |_, state| state.keeps(Rule::DirtyStays)),
            Property::<Self>::always("never one host to two leases", |_, state| state.keeps(Rule::OneHolder)),
            Property::<Self>::always("nothing is done in maintenance", |_, state| state.keeps(Rule::Maintenance)),
            Property::<Self>::always("a group waits until it fits", |_, state| state.keeps(Rule::WholeGroup)),
            Property::<Self>::always("a lease's time counts once", |_, state| state.keeps(Rule::TimeCountsOnce)),
            Property::<Self>::always("only a free host is allocated", |_, state| state.keeps(Rule::OnlyFreeHosts)),
            Property::<Self>::always("no quota is passed", |_, state| state.keeps(Rule::Quota)),
            Property::<Self>::always("no deletion before the grace has passed", |_, state| state.keeps(Rule::Grace)),
            Property::<Self>::always("every lease settles and goes quiet", Self::settles),
        ]
    }
}
