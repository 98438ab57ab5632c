//! L19 to L24.

use serde_json::json;

use super::{
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    fault::Reason,
    host::{PowerState, Reading},
    job::JobProgress,
    lease::{ConditionType as Type, Phase},
    plan::{Admission, Observation},
};

const READY: &str = "Ready Ready";
const POWERING_ON: &str = "Progressing P PoweringOn";
const POWERING_OFF: &str = "Progressing P PoweringOff";
const RESTARTING: &str = "Progressing P Restarting";

fn shutting_down(behaviour: ServerBehaviour) -> Rig {
    let mut rig = Rig::ready();
    rig.on_reset = behaviour;
    rig.edit(json!({"poweredOn": false})).expect(POWERING_OFF, &["GracefulShutdown"]).on_reset = ServerBehaviour::Obeys;
    rig
}

fn drift(rig: &mut Rig) -> &mut Rig {
    rig.power = PowerState::Off;
    rig.wait(30)
}

#[test]
fn l19_off_is_graceful_and_leaves_the_lease_available() {
    let mut rig = shutting_down(ServerBehaviour::Ignores);
    rig.shows(Type::PowerSynced, "False/Progressing").shows(Type::Available, "True/Provisioned");
    rig.power = PowerState::Off;
    rig.wait(1).expect(READY, &[]).shows(Type::PowerSynced, "True/PowerOff");
    assert_eq!((rig.phases(), rig.lease.status.powered_on), (vec![Phase::Progressing, Phase::Ready], Some(false)));
}

#[test]
fn l19_off_is_forced_where_nothing_else_is_offered() {
    let mut rig = Rig::ready();
    rig.bmc = |reading| Some(Ok(Reading { graceful: false, ..reading }));
    rig.edit(json!({"poweredOn": false})).expect(READY, &["ForceOff"]);
}

#[test]
fn l19_a_shutdown_that_is_ignored_or_lost_is_forced_after_its_time() {
    for behaviour in [ServerBehaviour::Ignores, ServerBehaviour::LosesRequest] {
        shutting_down(behaviour).wait(179).expect(POWERING_OFF, &[]).wait(1).expect(READY, &["ForceOff"]);
    }
}

#[test]
fn l19_a_refused_reset_is_retried() {
    shutting_down(ServerBehaviour::Refuses(Reason::BmcUnreachable)).wait(2).expect(READY, &["GracefulShutdown"]);
}

#[test]
fn l19_a_reset_that_is_refused_for_good_stalls() {
    let mut rig = Rig::ready();
    rig.on_reset = ServerBehaviour::Refuses(Reason::BmcAuthFailed);
    rig.edit(json!({"poweredOn": false})).wait(600);
    rig.expect("Failed D S BmcAuthFailed", &["GracefulShutdown", "GracefulShutdown"]).on_reset = ServerBehaviour::Obeys;
    rig.request("retry").expect(READY, &["GracefulShutdown"]);
}

#[test]
fn l19_a_reset_from_before_a_crash_is_sent_once_more_before_any_force() {
    let mut rig = shutting_down(ServerBehaviour::LosesRequest);
    rig.on_reset = ServerBehaviour::Ignores;
    rig.now += jiff::SignedDuration::from_hours(1);
    rig.crash().expect(POWERING_OFF, &["GracefulShutdown"]);
    rig.crash().wait(179).expect(POWERING_OFF, &[]).wait(1).expect(POWERING_OFF, &["ForceOff"]);
}

#[test]
fn l19_drift_is_corrected() {
    let mut rig = Rig::ready();
    rig.on_reset = ServerBehaviour::Ignores;
    drift(&mut rig).expect(POWERING_ON, &["On"]).power = PowerState::On;
    rig.wait(4).expect(READY, &[]);
}

#[test]
fn l19_a_reset_needs_a_fresh_reading() {
    let mut rig = Rig::ready();
    (rig.policy.guard, rig.admission) = (super::limits::GUARD, Admission::Held);
    rig.edit(json!({"poweredOn": false})).wait(20);
    (rig.admission, rig.bmc) = (Admission::Granted, |_| Some(Ok(reading("other", PowerState::On))));
    rig.expect("Failed D S IdentityMismatch", &[]);
}

#[test]
fn l19_a_host_in_transition_is_neither_reset_nor_ready() {
    let mut rig = Rig::new(json!({"templateID": "noop", "poweredOn": false}));
    rig.power = PowerState::Unsettled;
    rig.wait(299).expect("Progressing P Preflight", &[]).wait(1).expect("Failed D PowerTimeout", &[]);
}

#[test]
fn l20_a_reset_in_flight_lands_before_the_new_spec_counts() {
    let mut rig = shutting_down(ServerBehaviour::Ignores);
    rig.edit(json!({"poweredOn": true})).wait(20).crash().expect(POWERING_ON, &[]).power = PowerState::Off;
    rig.wait(4).expect(READY, &["On"]);
}

#[test]
fn l20_a_shutdown_that_is_no_longer_wanted_is_not_forced() {
    let mut rig = shutting_down(ServerBehaviour::Ignores);
    rig.edit(json!({"poweredOn": true})).wait(179).expect(POWERING_ON, &[]).wait(1).expect(READY, &[]);
}

#[test]
fn l20_a_job_waits_for_a_reset_in_flight() {
    let mut rig = shutting_down(ServerBehaviour::Ignores);
    rig.edit(json!({"templateID": "bsd"})).wait(20).expect(POWERING_OFF, &[]).power = PowerState::Off;
    rig.wait(4).expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn l21_power_that_never_comes_fails_and_is_retried() {
    let mut rig = Rig::new(json!({"templateID": "noop", "poweredOn": true}));
    rig.on_reset = ServerBehaviour::Ignores;
    rig.wait(299).expect(POWERING_ON, &["On"]).wait(1).expect("Failed D PowerTimeout", &[]);
    rig.shows(Type::PowerSynced, "False/PowerTimeout").wait(2).expect("Failed D PowerTimeout", &["On"]);
    rig.on_reset = ServerBehaviour::Obeys;
    rig.wait(304).expect(READY, &["On"]);
}

#[test]
fn l21_a_sixth_drift_within_an_hour_is_left_alone_for_a_while() {
    let mut rig = Rig::ready();
    for _ in 0..5 {
        drift(rig.crash()).expect(READY, &["On"]);
    }
    drift(&mut rig).wait(860).crash().expect("Failed D PowerFlapping", &[]).wait(40).expect(READY, &["On"]);
}

#[test]
fn l21_drifts_far_apart_and_changes_of_spec_are_not_flapping() {
    let mut rig = Rig::ready();
    for _ in 0..7 {
        drift(rig.wait(720)).expect(READY, &["On"]);
        rig.edit(json!({"poweredOn": false})).run();
        rig.edit(json!({"poweredOn": true})).expect(READY, &["GracefulShutdown", "On"]);
    }
}

#[test]
fn l22_the_bmc_is_read_every_interval_and_on_each_event() {
    let mut rig = Rig::ready();
    rig.reads = 0;
    assert_eq!(rig.wait(300).reads, 10);
    rig.power = PowerState::Off;
    rig.note(Observation::BmcEvent).expect(READY, &["On"]);
}

#[test]
fn l22_power_that_is_not_managed_is_only_reported() {
    let mut rig = Rig::ready();
    rig.edit(json!({"poweredOn": null})).expect(READY, &[]).shows(Type::PowerSynced, "True/PowerOn");
    drift(&mut rig).expect(READY, &[]).shows(Type::PowerSynced, "True/PowerOff");
    assert_eq!(rig.phases(), [Phase::Ready]);
}

#[test]
fn l23_a_failing_bmc_degrades_a_ready_lease_and_no_more() {
    let mut rig = Rig::ready();
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    assert_eq!(rig.wait(30).expect(READY, &[]).writes, []);
    rig.wait(3600).crash().expect("Ready D BmcUnreachable", &[]).shows(Type::PowerSynced, "True/PowerOn");
    rig.bmc = |_| Some(Err(fault(Reason::BmcAuthFailed)));
    rig.wait(60).expect("Ready D BmcAuthFailed", &[]).bmc = |reading| Some(Ok(reading));
    assert_eq!(rig.wait(60).expect(READY, &[]).phases(), [Phase::Ready]);
}

#[test]
fn l23_does_not_cover_a_spec_that_needs_work() {
    let mut rig = Rig::ready();
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    rig.wait(60).edit(json!({"poweredOn": false})).expect("Progressing D BmcUnreachable", &[]);
    rig.shows(Type::PowerSynced, "False/Progressing");
}

#[test]
fn l24_a_restart_is_off_confirm_on_confirm() {
    let mut rig = Rig::ready();
    rig.on_reset = ServerBehaviour::Ignores;
    rig.request("restart").wait(10).expect(RESTARTING, &["GracefulShutdown"]).power = PowerState::Off;
    rig.wait(10).expect(RESTARTING, &["On"]).power = PowerState::On;
    assert_eq!(rig.wait(600).expect(READY, &[]).lease.request(), None);
}

#[test]
fn l24_a_restart_happens_once_wherever_a_crash_falls() {
    for steps in 0..12 {
        let mut rig = Rig::ready();
        rig.edit(json!({"poweredOn": null})).request("restart");
        (0..steps).for_each(|_| _ = rig.step());
        rig.crash().wait(600).expect(READY, &["GracefulShutdown", "On"]);
    }
}

#[test]
fn l24_a_host_that_is_off_or_wanted_off_is_not_restarted() {
    Rig::ready().edit(json!({"poweredOn": false})).request("restart").expect(READY, &["GracefulShutdown"]);
    let mut rig = Rig::ready();
    rig.edit(json!({"poweredOn": null})).power = PowerState::Off;
    rig.request("restart").expect(READY, &[]);
}

#[test]
fn l24_a_new_image_stands_in_for_a_restart_that_was_under_way() {
    let mut rig = Rig::ready();
    rig.on_reset = ServerBehaviour::Ignores;
    rig.request("restart").expect(RESTARTING, &["GracefulShutdown"]).power = PowerState::Off;
    rig.edit(json!({"templateID": "bsd"})).expect("Progressing P Provisioning", &["provision"]).power = PowerState::On;
    rig.end_job(JobProgress::Succeeded).expect(READY, &[]);
}

#[test]
fn a_paused_host_can_be_switched_off_and_never_counts_as_on() {
    let paused = |wanted: bool| {
        let mut rig = Rig::new(json!({"templateID": "noop", "poweredOn": wanted}));
        (rig.power, rig.bmc) = (PowerState::Paused, |shown| Some(Ok(Reading { graceful: false, ..shown })));
        rig
    };
    paused(false).expect(READY, &["ForceOff"]);
    paused(true).wait(301).expect("Failed D PowerTimeout", &[]);
}

#[test]
fn l22_only_a_healthy_stream_and_the_setting_together_slow_the_polls() {
    for (slow, is_healthy, due) in
        [(None, true, 30), (Some(300), false, 30), (Some(5), true, 30), (Some(300), true, 300)]
    {
        let mut rig = Rig::ready();
        rig.policy.power.drift_interval_with_events = slow.map(std::time::Duration::from_secs);
        rig.note(Observation::HealthyStream(is_healthy)).power = PowerState::Off;
        rig.wait(due - 1).expect(READY, &[]).wait(1).expect(READY, &["On"]);
    }
}

#[test]
fn l22_the_loss_of_a_stream_brings_a_read_and_leaves_the_status_alone() {
    let mut rig = Rig::ready();
    rig.policy.power.drift_interval_with_events = Some(std::time::Duration::from_mins(5));
    let version = rig.lease.meta.version;
    rig.note(Observation::HealthyStream(true)).wait(200).note(Observation::HealthyStream(false)).expect(READY, &[]);
    assert_eq!(rig.lease.meta.version, version);
    drift(&mut rig).expect(READY, &["On"]);
}
