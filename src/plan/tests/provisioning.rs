//! L13 to L18.

use std::time::Duration;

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
    plan::{Action, Write},
};

const RUNNING: &str = "Progressing P Provisioning";
const UNCONFIRMED: &str = "Progressing P LaunchUnconfirmed";
const RETRYING: &str = "Failed D TemplateFailed";
const STALLED: &str = "Failed D S TemplateFailed";

fn launching(behaviour: ServerBehaviour) -> Rig {
    let mut rig = Rig::new(json!({}));
    rig.on_launch = behaviour;
    rig.run();
    rig.on_launch = ServerBehaviour::Obeys;
    rig
}

fn history(rig: &Rig) -> Vec<(&str, JobState)> {
    rig.lease.status.jobs.iter().map(|job| (job.id.as_str(), job.state)).collect()
}

#[test]
fn l13_the_record_the_finalizer_the_intent_and_the_dirty_mark_precede_the_launch() {
    let mut rig = Rig::new(json!({}));
    while rig.sent.is_empty() {
        assert_eq!(rig.step(), None);
    }
    let [_, Write::PutRecord(clean), Write::Edit(Edit::AddFinalizer), Write::Status(status), Write::PutRecord(dirty)] =
        &rig.writes[..]
    else {
        panic!("{:?}", rig.writes)
    };
    assert!(clean.dirty.is_none() && status.jobs[0].is_intent() && dirty.dirty.as_deref() == Some("linux"));
    rig.expect(RUNNING, &["provision"]).shows(Type::ProvisionTemplateComplete, "False/Progressing");
    assert_eq!(history(&rig), [("1", JobState::Running)]);
}

#[test]
fn l13_a_new_config_version_is_provisioned_again() {
    let mut rig = Rig::ready();
    rig.edit(json!({"templateID": "bsd"}))
        .expect(RUNNING, &["provision"])
        .shows(Type::Available, "False/NotProvisioned");
    assert_eq!(rig.dirty("h1"), Some("bsd"));
    rig.end_job(JobProgress::Succeeded).expect("Ready Ready", &[]).shows(Type::Available, "True/Provisioned");
}

#[test]
fn l13_only_the_latest_job_counts() {
    let mut rig = Rig::ready();
    rig.edit(json!({"templateID": "bsd"})).expect(RUNNING, &["provision"]).end_job(JobProgress::Succeeded).run();
    rig.edit(json!({"templateID": "linux"})).expect(RUNNING, &["provision"]);
}

#[test]
fn l13_noop_needs_no_job_and_no_aap() {
    let mut rig = Rig::new(json!({"templateID": "noop"}));
    rig.policy.aap_configured = false;
    rig.expect("Ready Ready", &[]).shows(Type::ProvisionTemplateComplete, "True/NoTemplate");
    assert_eq!(rig.dirty("h1"), None);
}

#[test]
fn l13_the_history_keeps_the_last_ten_jobs() {
    let mut rig = Rig::ready();
    for _ in 0..11 {
        rig.request("reprovision").expect(RUNNING, &["provision"]).end_job(JobProgress::Succeeded).run();
    }
    assert_eq!((history(&rig).len(), history(&rig)[0].0, history(&rig)[9].0), (10, "3", "12"));
}

#[test]
fn l14_a_lost_reply_is_found_again() {
    let mut rig = launching(ServerBehaviour::LosesReply);
    rig.wait(600).expect(RUNNING, &["provision"]);
    assert_eq!(history(&rig), [("1", JobState::Running)]);
}

#[test]
fn l14_a_crash_after_the_launch_repeats_nothing() {
    let mut rig = Rig::new(json!({}));
    while rig.sent.is_empty() {
        assert_eq!(rig.step(), None);
    }
    rig.crash().wait(600).expect(RUNNING, &["provision"]);
}

#[test]
fn l14_a_lost_request_is_repeated_with_its_token_once_aap_has_settled() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.wait(179).crash().expect(UNCONFIRMED, &["provision"]).wait(1).expect(RUNNING, &["provision"]);
    let [Action::Launch { token: first, .. }, Action::Launch { token: second, .. }] = &rig.sent[..] else { panic!() };
    assert!(first == second && history(&rig).len() == 1);
}

#[test]
fn l14_a_slow_launch_is_awaited() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.wait(150).land_launch();
    rig.wait(600).expect(RUNNING, &["provision"]);
}

#[test]
fn l14_a_search_that_fails_proves_nothing() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.jobs_fault = Some(fault(Reason::AapUnreachable));
    rig.wait(1200).expect("Progressing D AapUnreachable", &["provision"]);
}

#[test]
fn l14_a_late_twin_is_cancelled() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.wait(180).expect(RUNNING, &["provision", "provision"]).wait(60).land_launch();
    rig.crash().expect(RUNNING, &["cancel 2"]);
    assert_eq!(history(&rig), [("1", JobState::Running)]);
}

#[test]
fn l14_a_cancelled_twin_is_not_taken_for_the_repeat() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.template = None;
    rig.wait(180).land_launch();
    rig.expect("Progressing P Preflight", &["provision", "cancel 1"]);
    (rig.template, rig.on_launch) = (Some(Ok(TEMPLATE)), ServerBehaviour::LosesRequest);
    rig.expect(UNCONFIRMED, &["provision"]).land_launch();
    assert_eq!(history(rig.expect(RUNNING, &[])), [("2", JobState::Running)]);
}

#[test]
fn l14_an_intent_so_old_that_its_job_may_be_purged_needs_a_decision() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.now += Duration::from_hours(3);
    rig.crash().expect("Failed D S NeedsDecision", &["provision"]);
    rig.request("reprovision").expect(RUNNING, &["provision"]);
}

#[test]
fn l15_an_active_job_is_awaited_and_power_is_left_alone() {
    let mut rig = Rig::provisioning();
    rig.writes.clear();
    rig.wait(3600).crash().expect(RUNNING, &[]).shows(Type::PowerSynced, "False/Progressing").says("aap.test/1");
    assert_eq!(rig.writes, []);
}

#[test]
fn l15_a_job_that_has_not_started_does_not_time_out() {
    let mut rig = launching(ServerBehaviour::LosesRequest);
    rig.land_launch();
    rig.end_job(JobProgress::Pending).wait(3 * 3600).expect("Progressing D AapBacklog", &["provision"]);
    assert_eq!(history(&rig), [("1", JobState::Pending)]);
}

#[test]
fn l15_a_workflow_whose_step_does_not_start_shows_the_backlog_until_it_does() {
    let mut rig = Rig::provisioning();
    rig.wait(1200).latest_job().queued_step = Some(7);
    rig.expect(RUNNING, &[]).wait(599).expect(RUNNING, &[]);
    rig.wait(1).expect("Progressing D AapBacklog", &[]).says("a step of the provision job");
    rig.crash().expect("Progressing D AapBacklog", &[]);
    rig.latest_job().queued_step = None;
    rig.expect(RUNNING, &[]);
}

#[test]
fn l15_a_hung_job_is_cancelled_and_counts_as_failed() {
    let mut rig = Rig::provisioning();
    rig.wait(7199).expect(RUNNING, &[]).wait(1).expect(RETRYING, &["cancel 1", "On"]).says("aap.job_timeout");
    rig.wait(120).expect(RUNNING, &["provision"]);
}

#[test]
fn l15_a_job_that_ended_in_time_behind_an_outage_has_not_timed_out() {
    let mut rig = Rig::provisioning();
    (rig.jobs_fault, rig.on_cancel) =
        (Some(fault(Reason::AapUnreachable)), ServerBehaviour::Refuses(Reason::AapUnreachable));
    rig.wait(60).end_job(JobProgress::Succeeded).latest_job().finished = Some(START + Duration::from_mins(1));
    rig.wait(7140).jobs_fault = None;
    rig.expect("Ready Ready", &["cancel 1", "On"]);
}

#[test]
fn l15_an_ignored_cancel_stalls_and_nothing_overlaps() {
    let mut rig = Rig::provisioning();
    rig.on_cancel = ServerBehaviour::Ignores;
    rig.wait(7200 + 899).expect(RUNNING, &["cancel 1"]).wait(1).expect("Progressing D S CancelIgnored", &[]);
    rig.end_job(JobProgress::Canceled).crash().expect(RETRYING, &["On"]);
}

#[test]
fn l15_a_job_without_our_variables_is_cancelled() {
    launching(ServerBehaviour::Ignores)
        .expect(RETRYING, &["provision", "cancel 1"])
        .says("ignored the launch variables");
}

#[test]
fn l15_another_controllers_running_job_is_followed() {
    let mut rig = Rig::provisioning();
    rig.records.clear();
    rig.lease.status.conditions.clear();
    rig.crash().expect(RUNNING, &[]).end_job(JobProgress::Succeeded).expect("Ready Ready", &["On"]);
}

#[test]
fn l16_a_job_for_an_earlier_spec_ends_first_and_does_not_count() {
    for end in [JobProgress::Succeeded, JobProgress::Failed] {
        let mut rig = Rig::provisioning();
        rig.edit(json!({"templateID": "bsd"})).wait(600).expect(RUNNING, &[]);
        assert_eq!(rig.end_job(end).expect(RUNNING, &["provision"]).phases(), [Phase::Progressing]);
    }
}

#[test]
fn l16_even_noop_waits_for_the_job() {
    let mut rig = Rig::provisioning();
    rig.edit(json!({"templateID": "noop"})).expect(RUNNING, &[]);
    rig.end_job(JobProgress::Failed).expect("Ready Ready", &["On"]);
    assert_eq!(rig.dirty("h1"), Some("linux"));
}

#[test]
fn l17_a_failure_is_explained_and_stays_through_a_power_change() {
    let mut rig = Rig::provisioning();
    rig.latest_job().explanation = "Task \"write image\" failed: no such disk.".into();
    rig.end_job(JobProgress::Failed).expect(RETRYING, &["On"]).says("no such disk. https://aap.test/1");
    rig.edit(json!({"poweredOn": false})).expect(RETRYING, &["GracefulShutdown"]);
    rig.shows(Type::PowerSynced, "True/PowerOff").shows(Type::ProvisionTemplateComplete, "False/TemplateFailed");
    assert_eq!(rig.phases(), [Phase::Progressing, Phase::Failed]);
}

#[test]
fn l17_the_delay_doubles_up_to_half_an_hour_and_survives_a_crash() {
    let mut rig = launching(ServerBehaviour::Obeys);
    rig.policy.jobs.max_attempts = 9;
    for minutes in [2, 4, 8, 16, 30, 30] {
        rig.expect(RUNNING, &["provision"]).end_job(JobProgress::Failed);
        rig.wait(minutes * 60 - 1).crash().expect(RETRYING, &[]).wait(1);
    }
}

#[test]
fn l17_a_job_that_is_purged_before_our_eyes_has_failed() {
    Rig::provisioning().end_job(JobProgress::Purged).expect(RETRYING, &["On"]).says("deleted from AAP");
}

#[test]
fn l17_a_job_that_is_hidden_or_long_missed_may_have_succeeded() {
    for (progress, hours) in [(JobProgress::Hidden, 0), (JobProgress::Purged, 3)] {
        let mut rig = Rig::provisioning();
        rig.now += Duration::from_hours(hours);
        rig.crash().end_job(progress).wait(3600).crash().expect("Failed D S NeedsDecision", &[]);
        rig.request("adopt").expect("Ready Ready", &["On"]);
    }
}

#[test]
fn l18_the_last_attempt_stalls_until_the_spec_changes() {
    let mut rig = launching(ServerBehaviour::Obeys);
    rig.policy.jobs.max_attempts = 2;
    for template in ["bsd", "linux"] {
        rig.end_job(JobProgress::Failed).wait(120).expect(RUNNING, &["provision", "provision"]);
        rig.end_job(JobProgress::Failed).wait(3600).crash().expect(STALLED, &[]);
        rig.edit(json!({"templateID": template})).run();
    }
}

#[test]
fn l18_a_job_that_a_person_cancelled_stalls_and_power_is_still_managed() {
    let mut rig = Rig::provisioning();
    rig.end_job(JobProgress::Canceled).wait(3600).expect(STALLED, &["On"]).power = PowerState::Off;
    rig.wait(30).expect(STALLED, &["On"]);
}

#[test]
fn l18_another_controllers_attempts_count() {
    let mut rig = Rig::inherited();
    let failed = |id| job(id, JobType::Provision, JobState::Failed, &rig.lease.spec.config_version);
    rig.lease.status.jobs = (1..=5).map(failed).collect();
    rig.wait(3600).expect(STALLED, &[]);
}
