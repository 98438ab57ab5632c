//! `power_off_free`.

use super::rig::{HOUR, MINUTE, Mishap, Rig, SECOND, silence};
use crate::{
    config::GuardPolicy,
    host::{
        Health, HostState, PowerState,
        ResetKind::{ForceOff, GracefulShutdown},
    },
    plan::Admission,
};

fn running() -> Rig {
    let mut rig = Rig::inventoried();
    rig.policy.inventory.as_mut().unwrap().power_off_free = true;
    rig.policy.guard = Some(GuardPolicy { max_disruptions: 1, window: HOUR });
    rig
}

/// A graceful shutdown has been sent, and the host is still on.
fn shutting_down() -> Rig {
    let mut rig = running();
    rig.machine.ignores = vec![GracefulShutdown];
    rig.run(5 * MINUTE + SECOND);
    assert_eq!(rig.resets, [GracefulShutdown]);
    rig
}

fn is_recorded(rig: &Rig) -> bool {
    rig.stored().power.reset.is_some()
}

#[test]
fn a_host_that_has_been_free_for_an_interval_is_shut_down_once() {
    let mut rig = running();
    rig.run(5 * MINUTE - SECOND);
    assert_eq!(rig.resets, []);
    rig.run(HOUR);
    assert_eq!(
        (&rig.resets[..], rig.stored().powered_on, is_recorded(&rig)),
        (&[GracefulShutdown][..], Some(false), false)
    );
}

#[test]
fn no_other_host_is_touched() {
    type Change = fn(&mut Rig);
    let cases: [(&str, Change); 12] = [
        ("the setting is off", |rig| rig.policy.inventory.as_mut().unwrap().power_off_free = false),
        ("paused", |rig| rig.policy.paused = true),
        ("leased", Rig::lease_comes),
        ("on offer", |rig| rig.offered = true),
        ("cordoned", |rig| rig.state = Some(HostState::Cordoned)),
        ("in maintenance", |rig| rig.state = Some(HostState::Maintenance)),
        ("dirty", |rig| rig.state = Some(HostState::Dirty)),
        ("faulty", |rig| rig.machine.health = Some(Health::Critical)),
        ("not the listed machine", |rig| rig.entry.serial = Some("SN-2".into())),
        ("not the machine that was read", |rig| rig.machine.serial = "SN-2"),
        ("held under another id", |rig| rig.is_recorded = true),
        ("the store cannot be watched", |rig| rig.is_watching = false),
    ];
    for (case, arrange) in cases {
        let mut rig = running();
        arrange(&mut rig);
        rig.run(20 * MINUTE);
        assert!(rig.resets.is_empty() && !is_recorded(&rig), "{case}");
    }
}

#[test]
fn the_guard_holds_it_back() {
    let mut rig = running();
    rig.admission = Admission::Held;
    rig.run(HOUR);
    assert_eq!((rig.resets.len(), rig.writes), (0, 0));
    rig.admission = Admission::Granted;
    rig.run(SECOND);
    assert_eq!(rig.resets, [GracefulShutdown]);
}

#[test]
fn a_host_that_ignores_the_shutdown_is_forced_off_while_it_is_free() {
    let mut rig = shutting_down();
    rig.run(HOUR);
    assert_eq!((&rig.resets[..], is_recorded(&rig)), (&[GracefulShutdown, ForceOff][..], false));
}

#[test]
fn a_recorded_reset_stays_while_it_may_land_and_is_not_followed_up_once_unwanted() {
    let changes: [fn(&mut Rig); 4] = [
        Rig::lease_comes,
        |rig| rig.state = Some(HostState::Maintenance),
        |rig| rig.policy.inventory = None,
        |rig| {
            rig.lease_comes();
            rig.machine.failure = Some(silence());
        },
    ];
    for (change, crashes) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let mut rig = shutting_down();
        change(&mut rig);
        if crashes {
            rig.crash();
        }
        rig.run(2 * MINUTE);
        assert!(is_recorded(&rig));
        rig.run(4 * MINUTE);
        assert_eq!((&rig.resets[..], is_recorded(&rig)), (&[GracefulShutdown][..], false));
    }
}

#[test]
fn a_lease_waits_no_longer_than_the_reset_takes_to_land() {
    let mut rig = shutting_down();
    rig.lease_comes();
    rig.machine.power = PowerState::Off;
    rig.run(5 * SECOND);
    assert!(!is_recorded(&rig));
}

#[test]
fn a_reset_whose_permit_lapsed_is_cleared_at_once() {
    let mut rig = running();
    rig.mishap = Some(Mishap::LeaseComes);
    rig.run(5 * MINUTE);
    assert!(rig.lease.is_some() && rig.resets.is_empty() && !is_recorded(&rig));
}

#[test]
fn a_reset_that_was_recorded_and_never_sent_goes_out_later_and_gracefully() {
    let cases = [(Mishap::Crash, 3 * MINUTE), (Mishap::Crash, HOUR), (Mishap::LostReply, 3 * MINUTE)];
    for (mishap, graceful_timeout) in cases {
        let mut rig = running();
        (rig.mishap, rig.policy.power.graceful_timeout) = (Some(mishap), graceful_timeout);
        rig.run(2 * HOUR);
        assert_eq!((&rig.resets[..], rig.mishap.is_none(), is_recorded(&rig)), (&[GracefulShutdown][..], true, false));
    }
}

#[test]
fn a_host_that_someone_keeps_switching_on_is_left_alone_for_a_while() {
    let mut rig = running();
    for _ in 0..9 {
        rig.machine.power = PowerState::On;
        rig.run(5 * MINUTE + SECOND);
    }
    assert_eq!((rig.resets.len(), rig.machine.power), (6, PowerState::On));
}
