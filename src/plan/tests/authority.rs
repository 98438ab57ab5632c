//! L1 to L9, and the rules that hold for every row.

use serde_json::json;

use super::{
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    fault::Reason,
    host::PowerState,
    job::JobProgress,
    lease::{ConditionType as Type, Edit, JobState, JobType, Phase},
    plan::Write,
};

const DECIDE: &str = "Failed D S NeedsDecision";

#[test]
fn a_whole_life_takes_seven_writes_to_the_lease() {
    let mut rig = Rig::provisioning();
    rig.end_job(JobProgress::Succeeded).expect("Ready Ready", &["On"]);
    assert_eq!(rig.writes.iter().filter(|write| matches!(write, Write::Status(_) | Write::Edit(_))).count(), 7);
    assert_eq!(rig.phases(), [Phase::Progressing, Phase::Ready]);
}

#[test]
fn nothing_is_written_at_rest_or_after_a_crash() {
    let mut rig = Rig::ready();
    rig.wait(600).crash().wait(600).expect("Ready Ready", &[]);
    assert_eq!(rig.writes, []);
}

#[test]
fn foreign_conditions_and_fields_survive_a_whole_life() {
    let condition = json!({
        "type": "Networked", "status": "True", "reason": "Up", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00+02:00", "severity": "low",
    });
    let mut rig = Rig::provisioning();
    rig.lease.status.conditions.insert(0, serde_json::from_value(condition.clone()).unwrap());
    rig.lease.status.jobs[0].foreign.insert("target".into(), json!("h1"));
    rig.end_job(JobProgress::Succeeded).expect("Ready Ready", &["On"]);
    rig.delete().expect("Deleting P Deprovisioning", &["deprovision"]);
    let status = &rig.lease.to_document()["status"];
    assert_eq!((&status["conditions"][0], &status["jobs"][0]["target"]), (&condition, &json!("h1")));
}

#[test]
fn an_unreadable_lease_is_never_written() {
    let mut rig = Rig::new(json!({}));
    rig.lease.unreadable = Some("status: unknown variant".into());
    assert_eq!(rig.expect("", &[]).writes, []);
}

#[test]
fn l01_a_lease_that_waits_for_an_owner_is_not_written() {
    for spec in [json!({"hostClass": null}), json!({"hostClass": "other"}), json!({"externalHostID": ""})] {
        assert_eq!(Rig::new(spec).pause(true).request("retry").expect("", &[]).writes, []);
    }
}

#[test]
fn l02_a_change_of_class_costs_one_write_and_stops_everything() {
    let mut rig = Rig::ready();
    rig.power = PowerState::Off;
    rig.edit(json!({"hostClass": "other"})).expect("Ready NotAuthoritative", &[]);
    rig.shows(Type::Paused, "True/NotAuthoritative").shows(Type::Ready, "Unknown/NotAuthoritative");
    rig.edit(json!({"poweredOn": false})).crash().wait(60).delete().expect("Ready NotAuthoritative", &[]);
    assert!(rig.writes.len() == 1 && rig.lease.has_finalizer());
}

#[test]
fn l02_a_lease_that_comes_back_is_not_imaged_again() {
    let mut rig = Rig::ready();
    rig.edit(json!({"hostClass": "other"})).run();
    rig.edit(json!({"hostClass": CLASS})).expect("Ready Ready", &[]).shows(Type::Paused, "False/Active");
}

#[test]
fn l03_a_pause_keeps_the_phase_and_stops_actions() {
    let pauses: [fn(&mut Rig, bool); 2] = [|rig, on| _ = rig.pause(on), |rig, on| rig.policy.paused = on];
    for pause in pauses {
        let mut rig = Rig::ready();
        pause(&mut rig, true);
        rig.power = PowerState::Off;
        rig.wait(120).expect("Ready Paused", &[]).shows(Type::Paused, "True/Paused");
        pause(&mut rig, false);
        rig.expect("Ready Ready", &["On"]);
    }
}

#[test]
fn l03_a_new_spec_that_needs_work_ends_ready() {
    for patch in [json!({"poweredOn": false}), json!({"templateID": "bsd"})] {
        Rig::ready().pause(true).expect("Ready Paused", &[]).edit(patch).expect("Progressing Paused", &[]);
    }
    Rig::ready().pause(true).edit(json!({"poweredOn": null})).expect("Ready Paused", &[]);
}

#[test]
fn l03_deletion_waits() {
    let mut rig = Rig::ready();
    rig.pause(true).delete().expect("Deleting Paused", &[]);
    rig.pause(false).expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn l04_the_first_write_is_a_status_and_waits_for_nothing() {
    let mut rig = Rig::new(json!({}));
    rig.step();
    assert!(matches!(rig.writes[..], [Write::Status(_)]) && rig.reads == 0);
    rig.shows(Type::Ready, "False/Preflight").shows(Type::Progressing, "True/Preflight");
}

#[test]
fn l04_an_allocators_ready_is_corrected() {
    for template in ["linux", "noop"] {
        let mut rig = Rig::new(json!({"templateID": template}));
        (rig.lease.status.phase, rig.bmc) = (Some(Phase::Ready), |_| None);
        rig.expect("Progressing P Preflight", &[]);
    }
    let mut rig = Rig::provisioning();
    rig.lease.status.phase = Some(Phase::Ready);
    rig.expect("Progressing P Provisioning", &[]);
}

#[test]
fn l04_a_settled_lease_is_taken_over_without_leaving_ready() {
    let mut rig = Rig::inherited();
    rig.bmc = |_| None;
    assert_eq!(rig.expect("Ready", &[]).phases(), []);
    assert_eq!(rig.dirty("h1"), Some("linux"));
    rig.bmc = |reading| Some(Ok(reading));
    assert_eq!(rig.expect("Ready Ready", &[]).phases(), [Phase::Ready]);
    rig.edit(json!({"templateID": "bsd"})).expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn l04_a_takeover_stamps_a_job_that_has_no_version() {
    let mut rig = Rig::inherited();
    rig.lease.status.jobs[0].config_version.clear();
    rig.expect("Ready Ready", &[]);
    assert_eq!(rig.lease.status.jobs[0].config_version, rig.lease.spec.config_version);
}

#[test]
fn l04_a_takeover_hides_a_silent_bmc_only_for_a_while() {
    let mut rig = Rig::inherited();
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    assert!(!rig.wait(800).expect("Ready", &[]).notices.is_empty());
    rig.wait(200).expect("Failed D BmcUnreachable", &[]);
}

#[test]
fn l05_an_unknown_host_stalls_until_it_is_listed() {
    let mut rig = Rig::new(json!({"externalHostID": "h9"}));
    rig.expect("Failed D S UnknownHost", &[]).says("\"h9\"");
    assert!(rig.records.is_empty() && !rig.lease.has_finalizer());
    rig.hosts = host_list([host("h9", &[])]);
    rig.expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn l05_a_shard_leaves_an_unknown_host_to_the_others() {
    let mut rig = Rig::new(json!({"externalHostID": "h9"}));
    rig.policy.shard = Some("row-a".into());
    assert_eq!(rig.pause(true).expect("", &[]).pause(false).delete().expect("", &[]).writes, []);
}

#[test]
fn l06_a_held_host_is_waited_for() {
    let mut rig = Rig::new(json!({"poweredOn": true}));
    rig.others.push(lease("z", json!({})));
    rig.records.insert("h1".into(), record("h1", &rig.others[0], None));
    rig.expect("Progressing D HostConflict", &[]);
    assert!(!rig.lease.has_finalizer() && rig.reads == 0);
    rig.others.clear();
    rig.expect("Progressing P Provisioning", &["provision"]);
    assert!(rig.writes.iter().any(|write| matches!(write, Write::TakeRecord { from, .. } if from.name == "z")));
}

#[test]
fn l07_a_changed_host_touches_neither() {
    for host in ["h2", "h9"] {
        let mut rig = Rig::ready();
        rig.power = PowerState::Off;
        rig.edit(json!({"externalHostID": host})).wait(60).expect("Failed D S HostChanged", &[]);
        assert_eq!(Vec::from_iter(rig.records.keys()), ["h1"]);
        rig.edit(json!({"externalHostID": "h1"})).expect("Ready Ready", &["On"]);
    }
}

#[test]
fn l07_a_lease_may_move_off_a_clean_host() {
    let mut rig = Rig::new(json!({}));
    rig.bmc = |_| None;
    assert!(rig.expect("Progressing P Preflight", &[]).lease.has_finalizer());
    rig.bmc = |reading| Some(Ok(reading));
    rig.edit(json!({"externalHostID": "h2"})).expect("Progressing P Provisioning", &["provision"]);
    assert_eq!(Vec::from_iter(rig.records.keys()), ["h2"]);
}

#[test]
fn l07_a_reset_does_not_follow_a_lease_to_its_next_host() {
    let mut rig = Rig::new(json!({"templateID": "noop", "poweredOn": true}));
    rig.expect("Ready Ready", &["On"]).on_reset = ServerBehaviour::Ignores;
    rig.request("restart").expect("Progressing P Restarting", &["GracefulShutdown"]);
    rig.edit(json!({"externalHostID": "h2"})).wait(600).expect("Ready Ready", &[]);
}

#[test]
fn l08_a_host_that_is_dirty_from_a_lease_that_is_gone() {
    let mut rig = Rig::new(json!({}));
    rig.records.insert("h1".into(), record("h1", &lease("gone", json!({})), Some("bsd")));
    rig.expect(DECIDE, &[]).says("a lease that is gone").edit(json!({"templateID": "noop"})).expect(DECIDE, &[]);
    rig.records.clear();
    rig.expect("Ready Ready", &[]);
}

#[test]
fn l08_a_lost_status() {
    let mut rig = Rig::ready();
    rig.lease.status = Default::default();
    rig.crash().expect(DECIDE, &[]).says("shows no launch").crash().wait(3600).expect(DECIDE, &[]);
}

#[test]
fn l08_a_takeover_with_a_job_for_another_version() {
    let mut rig = Rig::inherited();
    rig.lease.status.jobs[0].config_version = "0123456789abcdef".into();
    rig.expect(DECIDE, &[]).says("a different spec").crash().edit(json!({"templateID": "bsd"})).expect(DECIDE, &[]);
}

#[test]
fn l08_a_finalizer_and_no_history() {
    let mut rig = Rig::new(json!({}));
    add_finalizer(&mut rig.lease);
    rig.expect(DECIDE, &[]).says("history is missing").crash().expect(DECIDE, &[]);
}

#[test]
fn l08_a_live_lease_that_was_wiped() {
    let mut rig = Rig::inherited();
    rig.lease.status.jobs.push(job(901, JobType::Deprovision, JobState::Succeeded, &rig.lease.spec.config_version));
    rig.expect(DECIDE, &[]).says("deprovision job");
}

#[test]
fn l08_an_operation_from_a_later_release_is_kept() {
    let mut rig = Rig::ready();
    let operation = rig.lease.status.conditions.iter_mut().find(|condition| condition.name == "Operation");
    operation.unwrap().message = r#"{"v":2}"#.into();
    rig.expect(DECIDE, &[]).says("a later release");
    assert_eq!(rig.lease.status.condition(Type::Operation).unwrap().message, r#"{"v":2}"#);
    rig.request("adopt").expect("Ready Ready", &[]);
}

#[test]
fn l08_a_restored_copy_does_not_carry_out_the_originals_request() {
    let mut rig = Rig::ready();
    rig.template = None;
    rig.crash().request("reprovision").expect("Progressing P Preflight", &[]);
    (rig.lease.meta.uid, rig.template) = ("restored".into(), Some(Ok(TEMPLATE)));
    rig.crash().expect(DECIDE, &[]);
}

#[test]
fn l08_a_copy_from_before_the_first_job_is_not_taken_for_new() {
    let mut rig = Rig::new(json!({}));
    rig.template = None;
    rig.expect("Progressing P Preflight", &[]).records.clear();
    (rig.lease.meta.uid, rig.template) = ("restored".into(), Some(Ok(TEMPLATE)));
    rig.crash().expect(DECIDE, &[]);
}

#[test]
fn l09_nothing_happens_without_the_record_and_the_finalizer() {
    let refusals: [fn(&Write) -> bool; 3] = [
        |write| matches!(write, Write::PutRecord(_)),
        |write| *write == Write::Edit(Edit::AddFinalizer),
        |write| matches!(write, Write::PutRecord(record) if record.dirty.is_some()),
    ];
    for refusal in refusals {
        let mut rig = Rig::new(json!({"poweredOn": true}));
        rig.store_refuses = refusal;
        rig.wait(100).expect("Failed D FinalizerFailed", &[]).says("Forbidden");
        rig.store_refuses = |_| false;
        rig.wait(60).expect("Progressing P Provisioning", &["provision"]);
    }
}
