//! The guard, the cap on running jobs and the stagger.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use super::{
    fixtures::*,
    limits::{GUARD, stagger},
};
use crate::{
    config::{GuardScope, Policy},
    lease::{Guard, JobState, JobType, LeaseKey},
    plan::{AdmissionRequest, HostBinding, Limiter, Work},
};

const LAUNCH: AdmissionRequest = AdmissionRequest { work: Work::Launch, disrupts: false };
const POWER_ON: AdmissionRequest = AdmissionRequest { work: Work::PowerOn, disrupts: false };
const POWER_OFF: AdmissionRequest = AdmissionRequest { work: Work::PowerOff, disrupts: true };

struct Bench {
    limiter: Limiter,
    now: Timestamp,
}

fn key(name: &str) -> LeaseKey {
    LeaseKey::new(&name[..1], name)
}

fn capped(most: Option<usize>) -> Policy {
    let mut policy = policy();
    policy.jobs.max_running = most;
    policy
}

impl Bench {
    fn new(policy: Policy) -> Self {
        Self { limiter: Limiter::new(Arc::new(policy), Guard::default()), now: START }
    }

    /// Each lease has a host of its own name, in the rack and the namespace that are the name's first letter.
    fn ask(&mut self, names: &[&str], need: AdmissionRequest) -> &mut Self {
        for name in names {
            let entry = Some(Arc::new(host(name, &[("rack", &name[..1])])));
            self.limiter.ask(
                &key(name),
                need,
                &HostBinding { host_id: (*name).into(), entry, ..HostBinding::default() },
                self.now,
            );
        }
        self
    }

    fn withdraw(&mut self, name: &str) -> &mut Self {
        self.limiter.withdraw(&key(name), self.now);
        self
    }

    fn track(&mut self, name: &str, state: JobState) -> &mut Self {
        let mut lease = lease(name, json!({}));
        lease.status.jobs.push(job(1, JobType::Provision, state, ""));
        self.limiter.track(&key(name), Some(&lease));
        self
    }

    fn store(&mut self, guard: Guard) -> &mut Self {
        let version = Some(self.limiter.guard().version.unwrap_or_default() + 1);
        self.limiter.put_guard(Guard { version, ..guard });
        self
    }

    fn store_guard(&mut self) -> &mut Self {
        self.store(self.limiter.guard_to_store(self.now).expect("a guard to store"))
    }

    fn after(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    #[track_caller]
    fn answers(&mut self, expected: &str) -> &mut Self {
        let answers = self.limiter.take_answers(self.now);
        let answers = answers.iter().map(|(key, (_, admission))| format!("{} {admission:?}", key.name));
        assert_eq!(Vec::from_iter(answers).join(", "), expected);
        self
    }
}

#[test]
fn the_cap_counts_turns_and_running_jobs_and_serves_in_order() {
    let mut bench = Bench::new(capped(Some(2)));
    bench.track("old", JobState::Running).ask(&["z", "y", "x"], LAUNCH).answers("x Queued, y Queued, z Granted");
    bench.track("z", JobState::Pending).answers("").withdraw("z").answers("");
    bench.track("old", JobState::Failed).answers("y Granted").withdraw("y").answers("x Granted");
}

#[test]
fn a_higher_cap_takes_effect_on_reload() {
    let mut bench = Bench::new(capped(Some(1)));
    bench.ask(&["a", "b"], LAUNCH).answers("a Granted, b Queued").limiter.reconfigure(Arc::new(capped(None)));
    bench.answers("b Granted");
}

#[test]
fn launches_in_flight_are_bounded_without_calling_the_rest_queued() {
    let mut bench = Bench::new(policy());
    (0..100).for_each(|n| _ = bench.ask(&[&format!("l{n:02}")], LAUNCH));
    assert_eq!(bench.limiter.take_answers(START).len(), policy().jobs.max_concurrent_launches);
    bench.withdraw("l03").answers("l08 Granted");
}

#[test]
fn power_on_is_staggered_within_a_rack_only() {
    let mut policy = policy();
    policy.power.stagger = stagger();
    let mut bench = Bench::new(policy);
    bench.ask(&["a1", "a2", "a3", "b1"], POWER_ON).answers("a1 Granted, a2 Queued, a3 Queued, b1 Granted");
    bench.after(10).answers("").withdraw("a1").answers("");
    assert_eq!(bench.limiter.next_review(), Some(START + Duration::from_secs(12)));
    bench.after(1).withdraw("a2").answers("").after(1).answers("a3 Granted");
}

#[test]
fn a_disruption_passes_only_once_it_is_stored_and_one_too_many_shuts_the_guard() {
    let mut bench = Bench::new(Policy { guard: GUARD, ..policy() });
    bench.ask(&["c", "b", "a"], POWER_OFF).answers("").store_guard().answers("a Held, b Granted, c Granted");
    bench.after(86_400).ask(&["b"], POWER_OFF).ask(&["d"], LAUNCH).answers("b Held, d Granted");
    assert_eq!(bench.limiter.guard_to_store(bench.now), None);
    bench.store(Guard::default()).answers("").store_guard().answers("a Granted, b Granted");
}

#[test]
fn the_guard_counts_distinct_hosts_within_its_window() {
    let mut bench = Bench::new(Policy { guard: GUARD, ..policy() });
    for name in ["a", "b", "a", "b"] {
        bench.after(1).ask(&[name], POWER_OFF).answers("").store_guard().answers(&format!("{name} Granted"));
    }
    bench.after(599).ask(&["c"], POWER_OFF).store_guard().answers("c Granted");
    bench.ask(&["d"], POWER_OFF).store_guard().answers("d Held");
}

#[test]
fn a_late_watch_does_not_reopen_the_guard() {
    let shut = Guard { tripped: true, version: Some(5), ..Guard::default() };
    let mut bench = Bench { limiter: Limiter::new(Arc::new(Policy { guard: GUARD, ..policy() }), shut), now: START };
    bench.limiter.put_guard(Guard { version: Some(4), ..Guard::default() });
    bench.ask(&["a"], POWER_OFF).answers("a Held");
}

#[test]
fn a_reimage_passes_the_guard_and_then_the_cap() {
    let mut bench = Bench::new(Policy { guard: GUARD, ..capped(Some(1)) });
    bench.ask(&["a", "b"], AdmissionRequest { disrupts: true, ..LAUNCH }).store_guard().answers("a Granted, b Queued");
}

#[test]
fn a_guard_for_each_namespace_holds_only_the_one_that_trips_it() {
    let mut bench = Bench::new(Policy { guard: GUARD, guard_scope: GuardScope::Namespace, ..policy() });
    bench.ask(&["a1", "b1", "a2", "a3", "b2"], POWER_OFF).store_guard();
    bench.answers("a1 Granted, a2 Granted, a3 Held, b1 Granted, b2 Granted");
    assert_eq!(bench.limiter.guard_to_store(bench.now), None);
    bench.after(600).ask(&["a4", "b3"], POWER_OFF).store_guard().answers("a4 Held, b3 Granted");

    // That is all that a release without namespaces reads, and a daemon with the other scope goes by it too.
    assert!(bench.limiter.guard().tripped);
    bench.ask(&["c1"], POWER_OFF).limiter.reconfigure(Arc::new(Policy { guard: GUARD, ..policy() }));
    bench.answers("c1 Held");
}

#[test]
fn a_guard_that_tripped_for_the_fleet_holds_every_namespace() {
    let mut bench = Bench::new(Policy { guard: GUARD, guard_scope: GuardScope::Namespace, ..policy() });
    bench.store(Guard { tripped: true, ..Guard::default() }).ask(&["a", "b"], POWER_OFF).answers("a Held, b Held");
}
