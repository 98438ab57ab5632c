//! Deadlines, the grace period and the lock.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::json;

use super::{fixtures::*, rig::Rig};
use crate::{
    config::GuardPolicy,
    fault::Reason,
    host::{PowerState, Withdrawal},
    job::JobProgress,
    lease::{ConditionType as Type, EXPIRES_ANNOTATION, LOCKED_ANNOTATION, parse_deadline},
    plan::{Admission, Observation, Previous, Write},
};

const HOUR: u64 = 3600;
const DAY: Duration = Duration::from_hours(24);

/// Off since just now, with a grace period of two hours.
fn expired() -> Rig {
    let mut rig = Rig::ready();
    rig.policy.expiry.delete_after = Some(Duration::from_hours(2));
    rig.expire_in(0).expect("Failed Expired", &["GracefulShutdown"]);
    rig
}

/// Checks that the deletion comes no sooner and hardly later.
#[track_caller]
fn deleted_after(rig: &mut Rig, seconds: u64) {
    assert!(!rig.wait(seconds - 1).lease.is_deleted(), "too soon");
    assert!(rig.wait(61).lease.is_deleted(), "too late");
}

#[test]
fn each_deadline_gets_one_warning_across_restarts() {
    let mut rig = Rig::ready();
    rig.policy.expiry.warn = Duration::from_mins(10);
    rig.expire_in(900).expect("Ready Ready", &[]).shows(Type::Expiring, "False/DeadlineSet");
    rig.wait(301).shows(Type::Expiring, "True/Expiring").crash().wait(60).expect("Ready Ready", &[]);
    assert_eq!(rig.notices.len(), 1);
    rig.expire_in(590).wait(60);
    assert_eq!(rig.notices.len(), 2);
}

#[test]
fn an_extension_brings_the_power_back_and_runs_no_job() {
    for spec in [json!({}), json!({"poweredOn": null})] {
        let mut rig = Rig::ready();
        rig.edit(spec).expire_in(0).expect("Failed Expired", &["GracefulShutdown"]).shows(Type::Ready, "False/Expired");
        rig.wait(48 * HOUR).crash().expire_in(200_000).expect("Ready Ready", &["On"]);
        assert_eq!(rig.history[rig.history.len() - 2..], ["power-off expiry", "power-on expiry"]);
    }
}

#[test]
fn a_running_job_ends_first_and_no_other_follows() {
    let mut rig = Rig::provisioning();
    rig.power = PowerState::On;
    rig.expire_in(0).expect("Failed Expired", &[]).edit(json!({"templateID": "bsd"}));
    rig.end_job(JobProgress::Failed).wait(HOUR).expect("Failed Expired", &["GracefulShutdown"]);
}

#[test]
fn the_guard_holds_the_power_off_and_so_the_grace() {
    let mut rig = Rig::ready();
    rig.policy.guard = Some(GuardPolicy { max_disruptions: 1, window: DAY });
    (rig.policy.expiry.delete_after, rig.admission) = (Some(Duration::from_mins(1)), Admission::Held);
    rig.expire_in(0).wait(HOUR).expect("Failed D S Held", &[]).shows(Type::Ready, "False/Expired");
    rig.request("approve").expect("Failed Expired", &["GracefulShutdown"]);
}

#[test]
fn the_guard_holds_the_deletion_while_an_extension_can_still_undo_it() {
    let held = || {
        let mut rig = expired();
        (rig.policy.guard, rig.admission) = (Some(GuardPolicy { max_disruptions: 1, window: DAY }), Admission::Held);
        rig.wait(5 * HOUR).expect("Failed D S Held", &[]);
        assert!(!rig.lease.is_deleted());
        rig
    };
    held().expire_in(200_000).expect("Ready Ready", &["On"]);
    let mut rig = held();
    assert!(rig.request("approve").wait(60).lease.is_deleted());
    assert!(Previous::of(&rig.lease).operation().unwrap().unwrap().requests.guard_waived, "the wipe is approved too");
}

#[test]
fn each_ignored_deadline_gets_one_warning() {
    let mut rig = Rig::ready();
    rig.policy.expiry.max = Some(90 * DAY);
    rig.annotate(EXPIRES_ANNOTATION, Some("soon")).wait(60).crash().wait(60);
    rig.expire_in(9_000_000).wait(60).crash().wait(60);
    assert!(rig.notices.len() == 2 && rig.notices[1].contains("at most 90d ahead"), "{:?}", rig.notices);
}

#[test]
fn a_deadline_that_a_slow_clock_refused_is_judged_again() {
    let mut rig = Rig::ready();
    rig.policy.expiry.max = Some(DAY);
    rig.expire_in(200 * 86_400).expect("Ready Ready", &[]).shows(Type::Expiring, "Unknown/InvalidDeadline");
    rig.now += 199 * DAY + DAY / 2;
    rig.note(Observation::ClockJumped).expect("Ready Ready", &[]).shows(Type::Expiring, "True/Expiring");
}

#[test]
fn a_lease_that_adopts_takes_its_host_although_it_has_expired() {
    let mut rig = Rig::new(json!({"poweredOn": true}));
    rig.power = PowerState::On;
    rig.request("adopt").expire_in(-1).expect("Failed Expired", &["GracefulShutdown"]);
    assert_eq!(rig.dirty("h1"), Some("linux"));
    rig.expire_in(200_000).expect("Ready Ready", &["On"]);
}

#[test]
fn naming_another_host_does_not_put_expiry_off() {
    let mut rig = Rig::ready();
    rig.edit(json!({"externalHostID": "h2"})).expire_in(0).expect("Failed Expired", &["GracefulShutdown"]);
}

#[test]
fn the_grace_ends_in_the_usual_wipe() {
    let mut rig = expired();
    deleted_after(&mut rig, 2 * HOUR);
    rig.expect("Deleting P Deprovisioning", &["deprovision"]);
    assert_eq!(rig.history.last().unwrap(), "wipe expiry");
}

#[test]
fn the_grace_starts_again_after_anything_that_breaks_the_watch() {
    let breaks: [fn(&mut Rig); 7] = [
        |rig| _ = rig.annotate(EXPIRES_ANNOTATION, Some("2099-01-20T00:00:00")),
        |rig| rig.power = PowerState::On,
        |rig| _ = rig.pause(true).wait(1).pause(false),
        |rig| _ = rig.withdraw(Some(Withdrawal::Maintenance)).wait(1).withdraw(None),
        |rig| {
            _ = rig
                .note(Observation::ClockSkew(Some(SignedDuration::from_hours(1))))
                .wait(1)
                .note(Observation::ClockSkew(None))
        },
        |rig| {
            rig.now += 30 * DAY;
            rig.note(Observation::ClockJumped);
        },
        |rig| {
            rig.now -= Duration::from_mins(10);
            rig.note(Observation::ClockJumped);
        },
    ];
    for disturb in breaks {
        let mut rig = expired();
        disturb(rig.wait(2 * HOUR - 100));
        deleted_after(&mut rig, 2 * HOUR);
    }
}

#[test]
fn a_new_daemon_watches_for_an_hour_before_it_deletes() {
    let mut rig = expired();
    rig.crash().now += 30 * DAY;
    deleted_after(&mut rig, HOUR);
}

#[test]
fn a_damaged_record_does_not_make_a_lease_look_hostless() {
    let mut rig = Rig::new(json!({"templateID": "noop", "poweredOn": true}));
    rig.policy.expiry.delete_after = Some(Duration::from_hours(2));
    rig.expect("Ready Ready", &["On"]).expire_in(0).expect("Failed Expired", &["GracefulShutdown"]);
    rig.records.get_mut("h1").unwrap().unreadable = true;
    assert!(!rig.wait(3 * HOUR).lease.is_deleted());
    rig.records.get_mut("h1").unwrap().unreadable = false;
    deleted_after(&mut rig, 2 * HOUR);
}

#[test]
fn a_host_that_cannot_be_read_is_not_taken_to_be_off() {
    let mut rig = expired();
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    rig.wait(3 * HOUR).expect("Failed D BmcUnreachable", &[]).bmc = |reading| Some(Ok(reading));
    deleted_after(&mut rig, HOUR);
}

#[test]
fn a_grace_period_that_is_configured_later_runs_in_full() {
    let mut rig = Rig::ready();
    rig.expire_in(0).wait(3 * HOUR).policy.expiry.delete_after = Some(Duration::from_hours(2));
    deleted_after(&mut rig, 2 * HOUR);
}

#[test]
fn a_refused_deletion_names_the_remedy_and_holds_nothing_else_up() {
    let mut rig = expired();
    rig.store_refuses = |write| *write == Write::DeleteLease;
    rig.wait(3 * HOUR).expect("Failed Expired", &[]).says("rbac-expiry.yaml");
    rig.delete().expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn clocks_that_disagree_expire_nothing() {
    let mut rig = Rig::ready();
    rig.note(Observation::ClockSkew(Some(SignedDuration::from_hours(-1)))).expire_in(0).expect("Ready Ready", &[]);
    rig.note(Observation::ClockSkew(None)).expect("Failed Expired", &["GracefulShutdown"]);
}

#[test]
fn an_expired_lease_keeps_looking_at_the_clock_with_no_host_to_read() {
    for skew in [None, Some(SignedDuration::from_hours(-1))] {
        for delete_after in [None, Some(DAY)] {
            let mut rig = Rig::new(json!({}));
            rig.policy.expiry.delete_after = delete_after;
            let wake = rig.expire_in(-1).expect("Failed Expired", &[]).note(Observation::ClockSkew(skew)).run();
            assert!(wake.is_some_and(|wake| wake <= rig.now + Duration::from_mins(10)), "{skew:?} {delete_after:?}");
        }
    }
}

#[test]
fn only_a_full_time_with_a_zone_is_a_deadline() {
    for text in ["2027-01-01T10:00:00Z", " 2027-01-01t12:00:00.5+02:00\n", "2027-01-01 10:00:00Z"] {
        assert!(parse_deadline(text).is_ok(), "{text}");
    }
    for text in [
        "",
        "7d",
        "2027-01-01",
        "2027-01-01T10:00:00",
        "2027-01-01T10Z",
        "0001-01-01T00:00:00Z",
        "1970-01-01T00:00:00Z",
    ] {
        assert!(parse_deadline(text).is_err(), "{text}");
    }
}

#[test]
fn a_bad_deadline_leaves_the_last_good_one() {
    let mut rig = Rig::ready();
    rig.policy.expiry.max = Some(Duration::from_hours(2));
    rig.expire_in(5400).run();
    let good = Previous::of(&rig.lease).deadline();
    rig.annotate(EXPIRES_ANNOTATION, Some("soon"))
        .expect("Ready Ready", &[])
        .shows(Type::Expiring, "Unknown/InvalidDeadline");
    rig.annotate(EXPIRES_ANNOTATION, None).expect("Ready Ready", &[]).shows(Type::Expiring, "True/Expiring");
    // An hour later it is within `max`, but it was not when it was first read.
    rig.expire_in(9000).wait(HOUR).crash().expect("Ready Ready", &[]).shows(Type::Expiring, "Unknown/InvalidDeadline");
    assert_eq!(Previous::of(&rig.lease).deadline(), good);
    rig.policy.expiry.max = Some(DAY);
    rig.expect("Ready Ready", &[]).shows(Type::Expiring, "True/Expiring");
    rig.policy.expiry.max = Some(Duration::from_secs(1));
    rig.expect("Ready Ready", &[]).shows(Type::Expiring, "True/Expiring").policy.expiry.max = None;
    rig.annotate(EXPIRES_ANNOTATION, None).run();
    assert!(rig.lease.status.condition(Type::Expiring).is_none());
}

#[test]
fn only_a_new_lease_gets_the_default() {
    let deadline = |mut rig: Rig| {
        rig.policy.expiry.max = Some(DAY);
        rig.run();
        rig.pause(false).run();
        Previous::of(&rig.lease).deadline()
    };
    let new = |change: fn(&mut Rig) -> &mut Rig| {
        let mut rig = Rig::new(json!({}));
        change(&mut rig);
        deadline(rig)
    };
    assert_eq!(new(|rig| rig), Some(START + DAY));
    assert_eq!(new(|rig| rig.pause(true)), Some(START + DAY));
    assert_eq!(new(|rig| rig.expire_in(9_000_000)), Some(START + DAY));
    assert_eq!(new(|rig| rig.request("adopt")), None);
    assert_eq!((deadline(Rig::ready()), deadline(Rig::inherited())), (None, None));
}

#[test]
fn a_lease_that_is_born_expired_takes_no_host() {
    for spec in [json!({}), unplaced()] {
        let mut rig = Rig::new(spec);
        rig.policy.allocate = true;
        rig.expire_in(-1).expect("Failed Expired", &[]);
        assert!(rig.records.is_empty() && rig.reads == 0 && !rig.lease.has_finalizer());
        rig.expire_in(200_000).expect("Progressing P Provisioning", &["provision"]);
    }
}

#[test]
fn a_lock_holds_back_imaging_and_nothing_else() {
    let mut rig = Rig::new(json!({"poweredOn": true}));
    rig.annotate(LOCKED_ANNOTATION, Some("true")).expect("Progressing P Provisioning", &["provision"]);
    rig.end_job(JobProgress::Succeeded)
        .expect("Ready Ready", &["On"])
        .request("reprovision")
        .expect("Ready Ready", &[]);
    assert!(rig.notices[0].contains("locked"));
    rig.edit(json!({"templateID": "bsd", "poweredOn": false})).expect("Progressing D Locked", &["GracefulShutdown"]);
    rig.edit(json!({"templateID": "linux"})).expect("Ready Ready", &[]);
    rig.edit(json!({"templateID": "bsd"})).expect("Progressing D Locked", &[]);
    rig.annotate(LOCKED_ANNOTATION, None).expect("Progressing P Provisioning", &["provision"]);
    rig.annotate(LOCKED_ANNOTATION, Some("true"))
        .delete()
        .expect("Deleting P Deprovisioning", &["cancel 2", "deprovision"]);
}
