//! Short stories that try a crash or a race at every moment, where a storm would seldom hit the worst.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    HOSTS, MINUTE, Site,
    clock::clock,
    link::Link,
    promises::judge_usage,
    scenes::{SETTLING, play},
};
use crate::{
    config::{ExpiryPolicy, InventoryPolicy, Policy},
    fault::Reason,
    lease::{EXPIRES_ANNOTATION, LeaseKey},
};

/// Less than a call takes.
const MOMENT: Duration = Duration::from_millis(100);

impl Site {
    /// Both daemons stay down for a while. Returns false if they came to rest in fewer writes and actions.
    async fn crash_after(&mut self, deeds: u64) -> bool {
        let (began, due) = (Instant::now(), self.world.get().deeds + deeds);
        while self.world.get().deeds < due {
            if began.elapsed() > MINUTE {
                return false;
            }
            self.world.get().finish_jobs();
            sleep(MOMENT).await;
        }
        self.engines = [None, None];
        sleep(MINUTE * 10).await;
        true
    }

    async fn recover(&mut self) {
        self.start_daemons();
        sleep(SETTLING).await;
    }

    fn delete(&self, key: &LeaseKey) {
        self.patch(key, &json!({"metadata": {"deletionTimestamp": clock()}}));
    }
}

/// Plays the story with a crash after one write or action, then after two, and so on until it needs no more.
fn at_every_step(policy: &Policy, story: impl AsyncFn(&mut Site, u64) -> bool) {
    let crashes = (1..).take_while(|deeds| {
        let mut crashed = false;
        play(policy.clone(), async |site| crashed = story(site, *deeds).await);
        crashed
    });
    assert!(crashes.count() > 4, "the story was over too soon");
}

#[test]
fn a_hosts_own_wipe_is_launched_once_whenever_the_daemon_crashes() {
    at_every_step(&Policy::default(), async |site, deeds| {
        site.world.get().ask_for_wipe("host-0");
        let crashed = site.crash_after(deeds).await;
        site.recover().await;
        let world = site.world.get();
        assert_eq!((world.jobs.len(), world.store.leases.len(), world.store.records.len()), (1, 0, 0), "{deeds}");
        crashed
    });
}

#[test]
fn a_leases_time_counts_once_whenever_the_daemon_crashes_in_its_release() {
    at_every_step(&Policy::default(), async |site, deeds| {
        let key = site.world.get().create_lease(Some("host-0"));
        sleep(SETTLING).await;
        site.delete(&key);
        let crashed = site.crash_after(deeds).await;
        site.recover().await;
        assert!(site.world.get().store.records.is_empty(), "{deeds}");
        judge_usage(&Link { world: site.world.clone(), daemon: 0 }).await;
        crashed
    });
}

#[test]
fn a_group_that_a_crash_leaves_half_placed_goes_before_an_older_lease() {
    let mut halves = 0;
    for deeds in 1..12 {
        play(Policy { allocate: true, ..Policy::default() }, async |site| {
            (3..HOSTS).for_each(|n| site.world.get().cordon(&format!("host-{n}"), false));
            let older = site.world.get().create_lease(None);
            site.world.get().pause(&older, true);
            sleep(MINUTE).await;
            let group = site.world.get().create_group("tenant", 3, 3);
            site.crash_after(deeds).await;
            let placed = site.world.get().store.records.len();
            halves += usize::from((1..3).contains(&placed));
            site.world.get().pause(&older, false);
            site.recover().await;
            assert_eq!(site.with_reason(Reason::Ready), if placed > 0 { group } else { vec![older] }, "{deeds}");
        });
    }
    assert!(halves > 0, "no crash came between two claims");
}

#[test]
fn a_lease_that_comes_as_its_host_is_being_switched_off_ends_up_with_it_on() {
    let inventory = Some(InventoryPolicy { interval: MINUTE, power_off_free: true, ..InventoryPolicy::default() });
    play(Policy { inventory, ..Policy::default() }, async |site| {
        sleep(MINUTE * 10).await;
        let names: Vec<_> = (0..HOSTS).map(|n| format!("host-{n}")).collect();
        for (host, moments) in names.iter().zip(0..) {
            site.world.get().host(host).press_button(true);
            let began = Instant::now();
            while site.world.get().stored_status(host).is_none_or(|status| status.power.reset.is_none()) {
                assert!(began.elapsed() < MINUTE * 5, "{host} is left on");
                sleep(MOMENT / 2).await;
            }
            sleep(MOMENT * moments / 2).await;
            let key = site.world.get().create_lease(Some(host));
            if moments % 2 == 0 {
                site.patch(&key, &json!({"spec": {"templateID": "noop"}}));
            }
        }
        sleep(SETTLING).await;
        assert_eq!(site.with_reason(Reason::Ready).len(), HOSTS);
        assert!(names.iter().all(|host| site.world.get().host(host).rests_at(true)));
    });
}

#[test]
fn a_clock_that_leaps_past_the_grace_deletes_nothing_for_an_hour() {
    let expiry = ExpiryPolicy { delete_after: Some(MINUTE * 70), ..ExpiryPolicy::default() };
    for (server_time, reboots) in [(true, false), (true, true), (false, false), (false, true)] {
        play(Policy { expiry, ..Policy::default() }, async |site| {
            let key = site.world.get().create_lease(Some("host-0"));
            site.world.get().variant.server_time = server_time;
            site.patch(&key, &json!({"metadata": {"annotations": {EXPIRES_ANNOTATION: clock() + SETTLING}}}));
            sleep(SETTLING + MINUTE * 10).await;
            assert_eq!(site.with_reason(Reason::Expired), std::slice::from_ref(&key));
            if reboots {
                site.engines = [None, None];
            }
            assert!(site.world.get().set_clock_error(SignedDuration::from_hours(365 * 24)));
            site.start_daemons();
            sleep(MINUTE * 59).await;
            assert!(!site.world.get().store.leases[&key].is_deleted());
            sleep(MINUTE * 25).await;
            // Its wipe may not get through, since each job now looks a year overdue.
            let is_kept = site.world.get().store.leases.get(&key).is_some_and(|lease| !lease.is_deleted());
            assert_eq!(is_kept, server_time, "{server_time} {reboots}");
        });
    }
}
