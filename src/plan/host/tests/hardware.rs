//! A host comes back as it left.

use std::time::Duration;

use super::rig::{DAY, HOUR, MINUTE, Rig, SECOND, silence};
use crate::host::{Health, HostState, PartKind, PowerState};

fn memory(rig: &Rig) -> Option<u32> {
    rig.stored().hardware.as_ref()?.memory_gib
}

fn leased() -> Rig {
    let mut rig = Rig::inventoried();
    rig.lease_comes();
    rig.run(SECOND);
    rig.take_counts();
    rig
}

#[test]
fn a_part_that_two_walks_lack_is_a_fault_until_it_is_back() {
    let mut rig = leased();
    (rig.machine.dimms, rig.lease) = (3, None);
    rig.run(Duration::ZERO);
    assert_eq!((rig.walks, rig.problems(), memory(&rig)), (2, vec!["DIMM A3 is missing".to_owned()], Some(96)));
    rig.machine.dimms = 4;
    rig.run(5 * MINUTE);
    assert_eq!((rig.host_state(), memory(&rig)), (HostState::Free, Some(128)));
}

#[test]
fn a_part_that_one_walk_lacks_is_not_even_written() {
    let mut rig = Rig::inventoried();
    rig.machine.dimms = 3;
    rig.after_walk = |machine| machine.dimms = 4;
    rig.run(DAY);
    assert_eq!(rig.take_counts()[1..], [2, 0]);
}

#[test]
fn a_host_with_a_missing_part_is_walked_ever_more_seldom() {
    let mut rig = leased();
    (rig.machine.dimms, rig.lease) = (3, None);
    rig.run(SECOND);
    rig.take_counts();
    rig.run(3 * DAY);
    assert!((3..16).contains(&rig.walks) && rig.writes == 0, "{} {}", rig.walks, rig.writes);
}

#[test]
fn a_blank_or_incomplete_walk_keeps_the_last_good_one() {
    for (power, incomplete) in [(PowerState::Off, vec![]), (PowerState::On, vec![PartKind::Dimm])] {
        let mut rig = Rig::inventoried();
        (rig.machine.power, rig.machine.dimms, rig.machine.incomplete) = (power, 0, incomplete);
        rig.run(2 * DAY);
        assert_eq!((rig.host_state(), memory(&rig), rig.stored().parts.len()), (HostState::Free, Some(128), 4));
    }
}

#[test]
fn a_host_that_showed_nothing_while_off_is_walked_once_it_runs() {
    let mut rig = leased();
    (rig.machine.power, rig.machine.dimms, rig.lease) = (PowerState::Off, 0, None);
    rig.run(SECOND);
    (rig.machine.power, rig.machine.dimms) = (PowerState::On, 3);
    rig.run(10 * MINUTE);
    assert_eq!(rig.problems(), ["DIMM A3 is missing"]);
}

#[test]
fn a_host_is_not_free_after_a_lease_until_it_has_been_compared_even_across_a_crash() {
    let mut rig = leased();
    rig.crash();
    (rig.machine.failure, rig.lease) = (Some(silence()), None);
    assert_eq!(rig.host_state(), HostState::Dirty);
    rig.run(HOUR);
    assert!(rig.stored().awaits_comparison && rig.walks == 0);
    rig.machine.failure = None;
    rig.run(MINUTE);
    assert_eq!((rig.walks, rig.host_state()), (1, HostState::Free));
}

#[test]
fn a_host_that_is_still_starting_is_compared_later_but_not_held_for_ever() {
    let mut rig = leased();
    (rig.machine.incomplete, rig.lease) = (vec![PartKind::Dimm], None);
    rig.run(MINUTE);
    assert_eq!((rig.walks, rig.host_state()), (1, HostState::Dirty));
    rig.run(HOUR);
    assert_eq!(rig.host_state(), HostState::Free);
}

#[test]
fn accepted_hardware_raises_no_fault_whether_or_not_its_loss_had_been_noticed() {
    for (wait, crashes) in [(DAY, false), (DAY, true), (Duration::ZERO, false), (Duration::ZERO, true)] {
        let mut rig = Rig::inventoried();
        rig.machine.dimms = 3;
        rig.run(wait);
        rig.status.as_mut().unwrap().accept_hardware();
        if crashes {
            rig.crash();
        }
        rig.run(SECOND);
        assert_eq!(memory(&rig), Some(96));
        rig.run(2 * DAY);
        assert_eq!(rig.host_state(), HostState::Free);

        rig.machine.dimms = 2;
        rig.run(DAY);
        assert_eq!(rig.problems(), ["DIMM A2 is missing"]);
    }
}

#[test]
fn another_machine_s_parts_are_not_taken_for_the_host_s() {
    let mut rig = leased();
    (rig.entry.serial, rig.machine.serial, rig.machine.dimms) = (Some("SN-1".into()), "SN-2", 1);
    rig.run(HOUR);
    assert!((1..20).contains(&rig.walks) && rig.stored().missing.is_empty() && memory(&rig) == Some(128));
}

#[test]
fn a_new_serial_is_a_fault_until_it_is_accepted_or_the_old_one_is_back() {
    for is_accepted in [true, false] {
        let mut rig = Rig::inventoried();
        rig.policy.inventory.as_mut().unwrap().power_off_free = true;
        (rig.entry.address.origin, rig.machine.serial, rig.machine.dimms) = ("https://typo".into(), "SN-2", 2);
        rig.run(HOUR);
        rig.crash();
        rig.run(DAY);
        assert!(rig.problems()[0].contains("from SN-1 to SN-2") && rig.resets.is_empty() && rig.writes == 1);
        assert_eq!((rig.host_state(), memory(&rig)), (HostState::Faulty, Some(128)));
        if is_accepted {
            rig.status.as_mut().unwrap().accept_seen_changes();
        } else {
            (rig.machine.serial, rig.machine.dimms) = ("SN-1", 4);
        }
        rig.run(DAY);
        assert_eq!((rig.host_state(), memory(&rig)), (HostState::Free, Some(if is_accepted { 64 } else { 128 })));
    }
}

#[test]
fn a_critical_part_that_the_system_s_health_leaves_out_is_a_fault_until_a_running_host_lacks_it() {
    let mut rig = Rig::inventoried();
    (rig.machine.has_critical_part, rig.machine.faults) = (true, vec!["DIMM A1 is in a critical state".into()]);
    rig.run(DAY);
    rig.crash();
    (rig.machine.has_critical_part, rig.machine.faults, rig.machine.power) = (false, Vec::new(), PowerState::Off);
    rig.run(DAY);
    assert_eq!(rig.problems(), ["DIMM A1 is in a critical state"]);
    assert_eq!((rig.stored().health, rig.writes), (Some(Health::Critical), 2));
    rig.machine.power = PowerState::On;
    rig.run(10 * MINUTE);
    assert_eq!((rig.host_state(), rig.stored().health, rig.problems()), (HostState::Free, Some(Health::Ok), vec![]));
}
