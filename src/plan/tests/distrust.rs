//! Cases where AAP, the store or a changed spec says something that is not so.

use serde_json::json;

use super::{
    deletion::{RELEASED, assert_released},
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    fault::Reason,
    host::PowerState,
    job::JobProgress,
    lease::{HostRecord, JobState, Kind, Operation},
    plan::{Action, Write},
};

const READY: &str = "Ready Ready";
const RUNNING: &str = "Progressing P Provisioning";
const WIPING: &str = "Deleting P Deprovisioning";
const FAILED: &str = "Failed D TemplateFailed";
const IN_DOUBT: &str = "Failed D S NeedsDecision";

#[test]
fn a_job_without_our_token_is_neither_believed_nor_cancelled() {
    for (progress, token) in [(JobProgress::Succeeded, None), (JobProgress::Running, Some("another".to_owned()))] {
        let mut rig = Rig::provisioning();
        rig.crash().end_job(progress).latest_job().token = token.clone();
        rig.expect(IN_DOUBT, &[]);
        let mut rig = Rig::provisioning();
        rig.crash().end_job(progress).latest_job().token = token;
        rig.delete().expect("Deleting D S NeedsDecision", &[]);
    }
}

#[test]
fn a_failure_that_aap_takes_back_is_followed_by_no_launch() {
    let failed = || {
        let mut rig = Rig::provisioning();
        rig.end_job(JobProgress::Failed).expect(FAILED, &["On"]);
        rig
    };
    failed().end_job(JobProgress::Succeeded).wait(120).expect(READY, &[]);
    failed().end_job(JobProgress::Succeeded).request("retry").expect(READY, &[]);
    failed().end_job(JobProgress::Running).edit(json!({"templateID": "bsd"})).expect(RUNNING, &[]);
    failed().end_job(JobProgress::Running).delete().expect(WIPING, &["cancel 1", "deprovision"]);
    let mut rig = failed();
    rig.jobs_fault = Some(fault(Reason::AapUnreachable));
    rig.wait(120).expect("Progressing D AapUnreachable", &[]).jobs_fault = None;
    rig.expect(RUNNING, &["provision"]);
}

#[test]
fn abandon_does_not_wait_to_see_a_job_that_aap_cannot_show() {
    let mut rig = Rig::provisioning();
    rig.crash().jobs_fault = Some(fault(Reason::AapUnreachable));
    rig.delete().request("abandon").expect(RELEASED, &[]);
}

fn typed_instance() -> Rig {
    let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", json!({"runStrategy": "Always"})));
    rig.run();
    rig.end_job(JobProgress::Succeeded).expect(READY, &["provision", "On"]);
    rig
}

fn drop_host_type(rig: &mut Rig) -> &mut Rig {
    rig.edit(json!({"hostType": null})).lease.meta.generation -= 1;
    rig
}

#[test]
fn a_crd_that_drops_the_host_type_causes_no_job() {
    let untyped_hosts = || host_list([crate::config::Host { host_type: None, ..host("h1", &[]) }]);
    let mut rig = typed_instance();
    rig.hosts = untyped_hosts();
    drop_host_type(&mut rig).crash().expect(READY, &[]);
    assert_eq!(rig.lease.status.jobs[0].config_version, rig.lease.spec.config_version);
    rig.edit(json!({"templateID": "bsd"})).expect(RUNNING, &["provision"]);

    let halted = json!({"runStrategy": "Halted"});
    drop_host_type(&mut typed_instance()).edit(halted.clone()).expect(READY, &["GracefulShutdown"]);
    let mut rig = typed_instance();
    rig.hosts = untyped_hosts();
    drop_host_type(&mut rig).edit(halted).expect(IN_DOUBT, &[]);
}

#[test]
fn a_lost_job_history_causes_no_job() {
    let mut rig = Rig::ready();
    rig.lease.status.jobs.clear();
    rig.expect(IN_DOUBT, &[]).request("adopt").expect(READY, &[]);
}

#[test]
fn a_trigger_of_zero_or_one_that_the_status_lost_restarts_nothing() {
    let mut rig = typed_instance();
    rig.edit(json!({"restartTrigger": 0})).expect(READY, &[]);
    rig.edit(json!({"restartTrigger": 1})).expect(READY, &["GracefulShutdown", "On"]).lease.status.restart_trigger =
        None;
    assert_eq!(rig.expect(READY, &[]).lease.status.restart_trigger, Some(1));
}

#[test]
fn l32_launches_are_limited_by_the_hour_and_wipes_counted_apart() {
    let limited = || {
        let mut rig = Rig::ready();
        rig.policy.jobs.max_launches_per_hour = 2;
        rig.request("reprovision").expect(RUNNING, &["provision"]).end_job(JobProgress::Succeeded).expect(READY, &[]);
        rig.edit(json!({"templateID": "bsd"})).crash().expect("Failed D S TooManyLaunches", &[]);
        rig
    };
    limited().request("retry").expect(RUNNING, &["provision"]);
    limited().wait(3600).expect(RUNNING, &["provision"]);
    limited().delete().expect(WIPING, &["deprovision"]);
}

#[test]
fn a_blanked_host_is_put_back_with_no_job() {
    let mut noop = Rig::new(json!({"templateID": "noop"}));
    noop.run();
    for mut rig in [Rig::ready(), noop] {
        assert_eq!(rig.edit(json!({"externalHostID": ""})).expect(READY, &[]).lease.spec.host_id, "h1");
        assert!(!rig.writes.iter().any(|write| matches!(write, Write::DeleteRecord(_))));
    }
}

#[test]
fn adopt_on_a_new_lease_images_nothing_even_if_it_has_to_wait() {
    let mut rig = Rig::new(json!({"poweredOn": true}));
    rig.power = PowerState::On;
    let hosts = std::mem::take(&mut rig.hosts);
    rig.request("adopt").expect("Failed D S UnknownHost", &[]).hosts = hosts;
    rig.expect(READY, &[]).delete().expect(WIPING, &["deprovision"]);
}

#[test]
fn l33_an_unreadable_record_holds_up_its_lease_and_skips_no_wipe() {
    let damaged = || {
        let mut rig = Rig::ready();
        rig.records.insert("h1".into(), HostRecord { unreadable: true, ..record("h1", &lease("x", json!({})), None) });
        rig
    };
    damaged().expect("Failed D S RecordUnreadable", &[]);
    assert_released(damaged().delete().request("abandon").expect(RELEASED, &[]), "");
    let mut rig = damaged();
    rig.edit(json!({"externalHostID": "h2"})).delete().expect("Deleting D S RecordUnreadable", &[]);
    rig.edit(json!({"externalHostID": "h1"})).records.clear();
    rig.expect(WIPING, &["deprovision"]);
}

#[test]
fn a_wipe_waits_while_the_bmc_was_last_seen_to_be_another_machines() {
    const WAITING: &str = "Deleting D S IdentityMismatch";
    let mut rig = Rig::ready();
    rig.bmc = |shown| Some(Ok(reading("other", shown.power)));
    rig.delete().expect(WAITING, &[]).bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    rig.crash().wait(600).expect(WAITING, &[]).bmc = |shown| Some(Ok(shown));
    rig.wait(60).expect(WIPING, &["deprovision"]);

    let mut rig = Rig::ready();
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    rig.delete().expect(WIPING, &["deprovision"]);
}

#[test]
fn nothing_in_a_lease_makes_its_wipe_too_large() {
    let large = "x".repeat(250_000);
    for spec in [json!({"templateParameters": "x".repeat(1_200_000)}), json!({"a": large, "b": large, "c": large})] {
        let mut rig = Rig::ready();
        rig.edit(spec).delete().expect(WIPING, &["deprovision"]);
        let payload = Action::payload(&rig.lease, "h1", "linux");
        assert!(payload.to_string().len() < 10_000 && payload["spec"]["hostClass"] == CLASS);
    }
}

#[test]
fn a_lease_whose_record_is_refused_asks_for_no_turn() {
    let mut rig = Rig::new(json!({}));
    rig.store_refuses = |write| matches!(write, Write::PutRecord(record) if record.dirty.is_some());
    assert_eq!(rig.expect("Failed D FinalizerFailed", &[]).driver.seen.admission, None);
}

fn on_anothers_data() -> Rig {
    let mut rig = Rig::new(json!({}));
    rig.records.insert("h1".into(), record("h1", &lease("gone", json!({})), Some("bsd")));
    rig
}

#[test]
fn reprovision_claims_anothers_data_only_once_the_doubt_is_on_show() {
    let mut rig = on_anothers_data();
    rig.request("reprovision").expect(IN_DOUBT, &[]);
    let ignored = Operation::of(&rig.lease.status).unwrap().unwrap().requests.ignored;
    assert!(ignored.unwrap().message.contains("another lease's data"));
    rig.request("reprovision").expect(RUNNING, &["provision"]);
    assert_eq!(Operation::of(&rig.lease.status).unwrap().unwrap().requests.ignored, None);
}

#[test]
fn dropping_the_template_does_not_hand_over_data_that_was_never_overwritten() {
    for (behaviour, end, row) in [
        (ServerBehaviour::Refuses(Reason::AapUnreachable), None, IN_DOUBT),
        (ServerBehaviour::Obeys, Some(JobProgress::Failed), IN_DOUBT),
        (ServerBehaviour::Obeys, Some(JobProgress::Succeeded), READY),
    ] {
        let mut rig = on_anothers_data();
        rig.on_launch = behaviour;
        rig.expect(IN_DOUBT, &[]).request("reprovision").run();
        rig.edit(json!({"templateID": "noop"}));
        end.map(|end| rig.end_job(end));
        assert!(rig.expect(row, &["provision"]).lease.status.jobs.iter().all(|job| job.state != JobState::Running));
        assert!(!rig.phases().contains(&crate::lease::Phase::Ready) || row == READY);
    }
}

#[test]
fn adopt_does_not_linger_on_a_lease_that_has_lost_its_status_and_names_another_host() {
    let mut rig = Rig::ready();
    rig.edit(json!({"externalHostID": "h2"})).request("adopt").lease.status = Default::default();
    assert_eq!(rig.expect("Failed D S HostChanged", &[]).lease.request(), None);
}
