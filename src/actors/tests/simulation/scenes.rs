//! Short stories with no random faults, for what depends on timing between the actors.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{HOSTS, MINUTE, Site, clock::clock, on_paused_clock, world::Part};
use crate::{
    config::{GuardPolicy, Policy, Stagger},
    fault::Reason,
    lease::{ConditionType, Guard, LeaseKey, Request},
};

/// Longer than any job and power change that goes well.
pub const SETTLING: Duration = Duration::from_mins(30);

impl Site {
    fn lease_every_host(&self) -> Vec<LeaseKey> {
        (0..HOSTS).map(|n| self.world.get().create_lease(Some(&format!("host-{n}")))).collect()
    }

    pub fn patch(&self, key: &LeaseKey, patch: &Value) {
        let mut world = self.world.get();
        let lease = world.store.leases[key].clone();
        world.patch(&lease, patch);
    }

    pub fn with_reason(&self, reason: Reason) -> Vec<LeaseKey> {
        let leases = &self.world.get().store.leases;
        leases
            .values()
            .filter(|lease| lease.status.headline().reason == Some(reason))
            .map(|it| it.key.clone())
            .collect()
    }
}

pub fn play(policy: Policy, story: impl AsyncFnOnce(&mut Site)) {
    on_paused_clock(async {
        let mut site = Site::new(0, policy);
        story(&mut site).await;
        site.world.get().report(0);
    });
}

#[test]
fn an_actor_that_panics_is_rebuilt_ever_more_slowly_while_the_others_carry_on() {
    play(Policy::default(), async |site| {
        site.lease_every_host();
        site.world.get().host("host-0").panics = u32::MAX;
        sleep(SETTLING).await;
        let panics = u32::MAX - std::mem::take(&mut site.world.get().host("host-0").panics);
        assert!((30..50).contains(&panics), "{panics} panics in 30 minutes, with up to a minute between two");
        assert_eq!(site.with_reason(Reason::Ready).len(), HOSTS - 1);
        sleep(SETTLING).await;
        assert_eq!(site.with_reason(Reason::Ready).len(), HOSTS);
    });
}

#[test]
fn no_status_is_written_twice_on_the_way_to_ready() {
    play(Policy::default(), async |site| {
        site.world.get().create_lease(Some("host-0"));
        sleep(SETTLING).await;
        let history = site.world.get().history.clone();
        let steps: Vec<_> = history.iter().filter_map(|line| line.split(" on host-0: ").nth(1)).collect();
        assert!(steps.len() <= 6 && steps.is_sorted_by(|a, b| a != b), "{steps:#?}");
    });
}

#[test]
fn an_edit_is_answered_before_the_routine_work_of_older_leases() {
    play(Policy::default(), async |site| {
        let keys: Vec<_> = (0..500).map(|_| site.world.get().create_lease(None)).collect();
        keys.iter().for_each(|key| site.patch(key, &json!({"spec": {"hostClass": "redfish", "externalHostID": "x"}})));
        let urgent = site.world.get().create_lease(Some("host-0"));
        let observed = || {
            let lease = site.world.get().store.leases[&urgent].clone();
            lease.status.condition(ConditionType::Ready).and_then(|ready| ready.observed_generation)
        };
        while observed().is_none() {
            sleep(Duration::from_millis(10)).await;
        }
        site.patch(&urgent, &json!({"spec": {"poweredOn": false}}));
        while observed() != Some(2) {
            sleep(Duration::from_millis(10)).await;
        }
        let finished = site.with_reason(Reason::UnknownHost).len();
        assert!(finished < keys.len() / 2, "{finished} leases went first");
    });
}

#[test]
fn a_deletion_waits_only_seconds_for_a_silent_bmc() {
    play(Policy::default(), async |site| {
        let key = site.world.get().create_lease(Some("host-0"));
        sleep(SETTLING).await;
        site.world.get().down_until.insert(Part::Bmc("host-0".into()), Instant::now() + SETTLING * 10);
        sleep(MINUTE).await;
        site.patch(&key, &json!({"metadata": {"deletionTimestamp": clock()}}));
        sleep(Duration::from_secs(8)).await;
        assert_eq!(site.world.get().jobs.len(), 2, "the wipe has been launched");
        sleep(SETTLING).await;
        assert!(site.world.get().store.leases.is_empty());
    });
}

#[test]
fn power_on_is_staggered_within_each_rack_and_not_between_them() {
    let mut policy = Policy::default();
    policy.power.stagger = Some(Stagger { label: "rack".into(), interval: MINUTE });
    play(policy, async |site| {
        for key in site.lease_every_host() {
            site.patch(&key, &json!({"spec": {"templateID": "noop"}}));
        }
        sleep(MINUTE / 2).await;
        assert_eq!(site.with_reason(Reason::Queued).len(), HOSTS - 2);
        sleep(MINUTE * 5).await;
        for rack in 0..2 {
            let hosts = (rack..HOSTS).step_by(2).map(|n| format!("host-{n}"));
            let mut resets: Vec<_> = hosts.flat_map(|host| site.world.get().host(&host).resets.clone()).collect();
            resets.sort();
            assert!(resets.len() == HOSTS / 2 && resets.is_sorted_by(|a, b| *b - *a >= MINUTE), "{resets:?}");
        }
    });
}

#[test]
fn the_guard_stays_shut_across_a_crash_until_it_is_cleared() {
    let policy = Policy { guard: Some(GuardPolicy { max_disruptions: 3, window: MINUTE }), ..Policy::default() };
    play(policy, async |site| {
        let keys = site.lease_every_host();
        sleep(SETTLING).await;
        keys.iter().for_each(|key| site.patch(key, &json!({"spec": {"poweredOn": false}})));
        sleep(MINUTE).await;
        site.engines = [None, None];
        site.start_daemons();
        sleep(SETTLING).await;
        let held = site.with_reason(Reason::Held);
        assert_eq!(held.len(), HOSTS - 3);

        let approved = site.world.get().store.leases[&held[0]].clone();
        site.world.get().request(&approved, Request::Approve);
        sleep(SETTLING).await;
        assert_eq!(site.with_reason(Reason::Held), held[1..]);

        site.world.get().put_guard(Guard::default());
        sleep(SETTLING).await;
        assert_eq!(site.with_reason(Reason::Held).len(), HOSTS - 7, "three more pass, and it shuts again");
    });
}

#[test]
fn a_restart_over_a_settled_fleet_only_reads_and_not_all_at_once() {
    play(Policy::default(), async |site| {
        site.lease_every_host();
        sleep(SETTLING).await;
        site.engines = [None, None];
        site.world.get().machines.values_mut().for_each(|machine| machine.reads.clear());
        let deeds = site.world.get().deeds;
        site.start_daemons();
        sleep(SETTLING).await;
        let world = site.world.get();
        let mut first_reads: Vec<_> = world.machines.values().map(|machine| machine.reads[0]).collect();
        first_reads.dedup();
        assert_eq!((world.deeds, first_reads.len()), (deeds, HOSTS));
    });
}
