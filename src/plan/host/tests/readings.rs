//! Power, health and a BMC's faults, with and without `[inventory]`.

use super::rig::{DAY, HOUR, MINUTE, Rig, SECOND, silence};
use crate::{
    fault::{Fault, Reason},
    host::{Health, HostState, PowerState},
    plan::HostDriver,
};

#[test]
fn a_host_at_rest_is_small() {
    assert!(size_of::<HostDriver>() <= 320, "{}", size_of::<HostDriver>());
}

#[test]
fn without_inventory_nothing_is_read_or_written() {
    let mut rig = Rig::without_inventory();
    rig.run(DAY);
    rig.lease_comes();
    rig.lease_reads(true);
    rig.machine.failure = Some(silence());
    (0..3).for_each(|_| rig.lease_reads(false));
    rig.lease = None;
    rig.run(DAY);
    assert_eq!(rig.take_counts(), [0, 0, 0]);
}

#[test]
fn a_host_that_fails_the_allocator_s_check_is_asked_again_until_it_answers() {
    let breaks: [fn(&mut Rig); 2] = [|rig| rig.machine.failure = Some(silence()), |rig| rig.machine.serial = "SN-2"];
    for break_it in breaks {
        let mut rig = Rig::without_inventory();
        rig.entry.serial = Some("SN-1".into());
        break_it(&mut rig);
        rig.lease_comes();
        rig.lease_reads(true);
        assert!(rig.stored().is_faulty());

        rig.lease = None;
        rig.run(HOUR);
        rig.crash();
        rig.run(HOUR);
        let [reads, walks, writes] = rig.take_counts();
        assert!((4..200).contains(&reads) && (walks, writes) == (0, 1), "{reads} {walks} {writes}");

        (rig.machine.failure, rig.machine.serial) = (None, "SN-1");
        rig.run(HOUR);
        assert_eq!((rig.take_counts(), &rig.status), ([1, 0, 1], &None));
    }
}

#[test]
fn a_day_at_rest_costs_its_reads_one_walk_and_no_write() {
    let mut rig = Rig::inventoried();
    rig.run(DAY);
    assert_eq!(rig.take_counts(), [288, 1, 0]);
}

#[test]
fn restarts_neither_add_walks_nor_put_them_off() {
    let mut rig = Rig::inventoried();
    for _ in 0..24 {
        rig.crash();
        rig.run(HOUR);
    }
    assert_eq!(rig.take_counts()[1..], [1, 0]);
}

#[test]
fn the_walks_of_a_fleet_are_spread_over_the_day() {
    let hour_of_walk = |index: usize| {
        let mut rig = Rig::inventoried();
        rig.entry.id = format!("node-{index:02}");
        (0..24).find(|_| {
            rig.run(HOUR);
            rig.walks > 0
        })
    };
    let hours: std::collections::BTreeSet<_> = (0..24).map(hour_of_walk).collect();
    assert!(hours.len() >= 8, "{hours:?}");
}

#[test]
fn one_failed_read_is_no_fault_and_two_are() {
    let mut rig = Rig::inventoried();
    rig.machine.failure = Some(silence());
    rig.run(5 * MINUTE - SECOND);
    assert_eq!((rig.reads, rig.host_state()), (1, HostState::Free));
    rig.run(SECOND);
    assert_eq!(rig.problems(), [silence().message]);
    rig.machine.failure = None;
    rig.run(MINUTE);
    assert_eq!((rig.host_state(), rig.stored().health), (HostState::Free, Some(Health::Ok)));
}

#[test]
fn a_change_of_health_names_the_part_for_a_free_host_and_a_leased_one() {
    for is_leased in [false, true] {
        let mut rig = Rig::inventoried();
        for (health, faults) in [(Health::Critical, vec!["Drive 7 predicts a failure".into()]), (Health::Ok, vec![])] {
            (rig.machine.health, rig.machine.faults) = (Some(health), faults);
            if is_leased {
                rig.lease_comes();
                rig.lease_reads(false);
            }
            rig.run(5 * MINUTE);
            assert_eq!((rig.stored().health, rig.problems()), (Some(health), rig.machine.faults.clone()));
        }
        assert_eq!(rig.reads == 0, is_leased, "a lease reads its own host");
    }
}

#[test]
fn a_missing_health_is_unknown_and_not_bad() {
    let mut rig = Rig::inventoried();
    (rig.machine.health, rig.machine.power) = (None, PowerState::Off);
    rig.run(5 * MINUTE);
    assert_eq!((rig.stored().health, rig.stored().powered_on, rig.host_state()), (None, Some(false), HostState::Free));
}

#[test]
fn what_flaps_stays_faulty_and_stops_being_written_until_it_is_steady() {
    let swings: [fn(&mut Rig, bool); 2] = [
        |rig, bad| rig.machine.failure = bad.then(silence),
        |rig, bad| rig.machine.health = Some(if bad { Health::Critical } else { Health::Ok }),
    ];
    for swing in swings {
        let mut rig = Rig::inventoried();
        for turn in 0..60 {
            if turn == 20 {
                rig.take_counts();
            }
            swing(&mut rig, turn % 2 == 0);
            rig.run(6 * MINUTE);
        }
        assert_eq!((rig.writes, rig.host_state()), (0, HostState::Faulty));
        rig.run(HOUR);
        assert_eq!(rig.host_state(), HostState::Free);
    }
}

#[test]
fn words_that_keep_changing_stop_being_written() {
    let rewordings: [fn(&mut Rig, String); 3] = [
        |rig, words| rig.machine.failure = Some(Fault::new(Reason::BmcUnreachable, words)),
        |rig, words| rig.machine.failure = Some(Fault::new(Reason::BmcUnsupported, words)),
        |rig, words| rig.machine.faults = vec![words],
    ];
    for reword in rewordings {
        let mut rig = Rig::inventoried();
        rig.policy.inventory.as_mut().unwrap().refresh = 10 * MINUTE;
        for turn in 0..100 {
            reword(&mut rig, format!("Error {turn}"));
            rig.run(15 * MINUTE / 2);
        }
        assert!((1..=7).contains(&rig.writes) && rig.problems().len() == 1, "{}", rig.writes);
    }
}

#[test]
fn nothing_is_read_or_written_while_paused() {
    let mut rig = Rig::inventoried();
    (rig.policy.paused, rig.machine.failure) = (true, Some(silence()));
    rig.lease_reads(true);
    rig.run(2 * DAY);
    assert_eq!(rig.take_counts(), [0, 0, 0]);
}

#[test]
fn taking_inventory_out_ends_the_faults_that_only_it_could_clear() {
    for restarts in [false, true] {
        let mut rig = Rig::inventoried();
        (rig.machine.health, rig.machine.dimms) = (Some(Health::Critical), 3);
        rig.run(5 * MINUTE);
        assert_eq!(rig.problems().len(), 2);
        rig.take_counts();
        rig.policy.inventory = None;
        if restarts {
            rig.crash();
        }
        rig.run(DAY);
        assert_eq!((rig.take_counts(), rig.host_state(), rig.stored().parts.len()), ([0, 0, 1], HostState::Free, 4));
    }
}

#[test]
fn a_status_follows_its_host_to_a_new_id_and_a_new_shard() {
    let mut rig = Rig::inventoried();
    (rig.entry.id, rig.entry.previous_ids, rig.policy.shard) = ("h2".into(), vec!["h1".into()], Some("b".into()));
    rig.crash();
    rig.run(SECOND);
    assert_eq!((&*rig.stored().host, &*rig.stored().owner, rig.stored().parts.len()), ("h2", "redfish/b", 4));
}
