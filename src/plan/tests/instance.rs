//! Where a `BareMetalInstance` differs from a `HostLease`.

use serde_json::{Value, json};

use super::{
    deletion::{RELEASED, assert_released},
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    host::PowerState,
    job::JobProgress,
    lease::{ConditionType as Type, Kind},
};

const READY: &str = "Ready Ready";

fn ready(spec: Value) -> Rig {
    let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", spec));
    rig.edit(json!({"runStrategy": "Always"})).run();
    rig.end_job(JobProgress::Succeeded).expect(READY, &["provision", "On"]);
    rig
}

#[test]
fn it_has_its_own_finalizer_and_field_names() {
    let mut rig = ready(json!({}));
    assert_eq!(rig.lease.meta.finalizers, ["osac.openshift.io/baremetalinstance"]);
    rig.edit(json!({"runStrategy": "Halted"})).expect(READY, &["GracefulShutdown"]);
    let status = &rig.lease.to_document()["status"];
    assert_eq!((&status["runStrategy"], &status["provisioningJobs"][0]["jobID"]), (&json!("Halted"), &json!("1")));
    assert!(status.get("poweredOn").is_none() && status.get("jobs").is_none());
    rig.delete().run();
    assert_released(rig.end_job(JobProgress::Succeeded).expect(RELEASED, &["deprovision"]), "h1");
}

#[test]
fn a_changed_trigger_restarts_and_is_echoed_once_the_host_is_on_again() {
    let mut rig = ready(json!({}));
    rig.on_reset = ServerBehaviour::Ignores;
    rig.edit(json!({"restartTrigger": 7})).expect("Progressing P Restarting", &["GracefulShutdown"]);
    rig.power = PowerState::Off;
    assert_eq!(rig.crash().expect("Progressing P Restarting", &["On"]).lease.status.restart_trigger, None);
    rig.power = PowerState::On;
    assert_eq!(rig.wait(600).expect(READY, &[]).lease.status.restart_trigger, Some(7));
}

#[test]
fn a_trigger_is_only_echoed_when_first_seen_when_halted_and_when_removed() {
    let mut rig = ready(json!({"restartTrigger": 3}));
    assert_eq!(rig.lease.status.restart_trigger, Some(3));
    assert_eq!(rig.edit(json!({"restartTrigger": null})).expect(READY, &[]).lease.status.restart_trigger, None);
    rig.edit(json!({"runStrategy": "Halted", "restartTrigger": 4})).expect(READY, &["GracefulShutdown"]);
    assert_eq!(rig.lease.status.restart_trigger, Some(4));
    rig.edit(json!({"runStrategy": "Always"})).expect(READY, &["On"]);
}

#[test]
fn a_takeover_restarts_nothing() {
    let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", json!({"restartTrigger": 5})));
    provision_elsewhere(&mut rig.lease);
    (rig.power, rig.lease.status.restart_trigger) = (PowerState::On, Some(4));
    assert_eq!(rig.expect(READY, &[]).lease.status.restart_trigger, Some(5));
}

#[test]
fn a_trigger_waits_out_a_pause() {
    let mut rig = ready(json!({}));
    rig.pause(true).edit(json!({"restartTrigger": 1})).expect("Progressing Paused", &[]);
    rig.pause(false).expect(READY, &["GracefulShutdown", "On"]);
}

#[test]
fn a_host_lease_has_no_trigger() {
    Rig::ready().edit(json!({"restartTrigger": 1})).expect(READY, &[]);
}

#[test]
fn it_shows_the_values_that_osacs_api_expects() {
    let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", unplaced()));
    rig.policy.allocate = true;
    let hosts = std::mem::take(&mut rig.hosts);
    rig.expect("Failed D NoFreeHost", &[]).shows(Type::Allocated, "False/NoMatchingHosts").hosts = hosts;
    rig.step();
    rig.shows(Type::Allocated, "False/Progressing");
    rig.expect("Progressing P Provisioning", &["provision"]).shows(Type::PowerSynced, "Unknown/Progressing");
    rig.end_job(JobProgress::Succeeded).expect(READY, &[]).shows(Type::PowerSynced, "True/PowerOff");
}

#[test]
fn a_job_of_either_generation_of_osac_is_taken_over_under_either_crd() {
    let (typed, untyped) = (json!({}), json!({"hostType": null}));
    for (then, now) in [(&typed, &untyped), (&untyped, &typed), (&untyped, &untyped)] {
        let mut earlier = lease_of(Kind::BareMetalInstance, "a", then.clone());
        provision_elsewhere(&mut earlier);
        let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", now.clone()));
        (rig.lease.status, rig.lease.meta) = (earlier.status, earlier.meta);
        rig.expect(READY, &[]);
        assert_eq!(rig.lease.status.jobs[0].config_version, rig.lease.spec.config_version);
    }
}
