//! L25 to L27, and the release.

use serde_json::json;

use super::{
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    fault::Reason,
    job::JobProgress,
    lease::{ConditionType as Type, Edit, JobState, JobType, Phase},
    plan::{Action, Write},
};

const WIPING: &str = "Deleting P Deprovisioning";
pub const RELEASED: &str = "Deleting P Releasing";

#[track_caller]
pub fn assert_released(rig: &Rig, host: &str) {
    assert!(rig.lease.is_released());
    assert_eq!(rig.writes.last(), Some(&Write::Edit(Edit::Release { host_id: host.into() })));
    assert_eq!(rig.lease.spec.host_id, host);
}

#[test]
fn l25_a_dirty_host_is_wiped_then_marked_clean_then_released() {
    let mut rig = Rig::ready();
    rig.lease.meta.finalizers.push("osac.openshift.io/inventory".into());
    rig.bmc = |_| None;
    rig.delete()
        .wait(4)
        .expect(WIPING, &[])
        .wait(1)
        .expect(WIPING, &["deprovision"])
        .shows(Type::DeprovisionTemplateComplete, "False/Progressing");
    assert!(rig.shows(Type::Available, "False/NotProvisioned").lease.has_finalizer());
    rig.end_job(JobProgress::Succeeded).expect(RELEASED, &[]);
    assert_eq!(rig.lease.status.condition(Type::DeprovisionTemplateComplete).unwrap().reason, "Succeeded");
    assert_released(&rig, "h1");
    assert_eq!((rig.dirty("h1"), rig.phases()), (None, vec![Phase::Deleting]));
    assert_eq!(rig.lease.meta.finalizers, ["osac.openshift.io/inventory"]);
}

#[test]
fn l25_an_active_job_is_cancelled_and_awaited_first() {
    let mut rig = Rig::provisioning();
    rig.on_cancel = ServerBehaviour::Ignores;
    rig.delete().wait(899).expect(WIPING, &["cancel 1"]).wait(1).expect("Deleting D S CancelIgnored", &[]);
    rig.end_job(JobProgress::Canceled).expect(WIPING, &["deprovision"]);
}

#[test]
fn l25_a_refused_cancel_is_repeated() {
    let mut rig = Rig::provisioning();
    rig.on_cancel = ServerBehaviour::Refuses(Reason::AapUnreachable);
    rig.delete().expect(WIPING, &["cancel 1"]).on_cancel = ServerBehaviour::Obeys;
    rig.wait(2).expect(WIPING, &["cancel 1", "deprovision"]);
}

#[test]
fn l25_an_unconfirmed_launch_is_settled_first() {
    let mut rig = Rig::new(json!({}));
    rig.on_launch = ServerBehaviour::LosesRequest;
    rig.wait(10).delete().wait(100).expect("Deleting P LaunchUnconfirmed", &["provision"]).land_launch();
    rig.on_launch = ServerBehaviour::Obeys;
    rig.expect(WIPING, &["cancel 1", "deprovision"]);
}

#[test]
fn l25_the_wipe_is_for_the_held_host_and_its_template_whatever_the_spec_says() {
    let mut rig = Rig::ready();
    rig.edit(json!({"externalHostID": "h2", "templateID": "noop", "templateParameters": "{"}));
    rig.delete().expect(WIPING, &["deprovision"]);
    let Some(Action::Launch { host_id, template_id, .. }) = rig.sent.last() else { panic!() };
    let spec = &Action::payload(&rig.lease, host_id, template_id)["spec"];
    assert_eq!((&spec["externalHostID"], &spec["templateID"]), (&json!("h1"), &json!("linux")));
    assert_released(rig.end_job(JobProgress::Succeeded).expect(RELEASED, &[]), "h1");
}

#[test]
fn l25_the_release_names_the_wiped_host_even_at_a_second_try() {
    let mut rig = Rig::ready();
    rig.edit(json!({"externalHostID": "h2"})).delete().expect(WIPING, &["deprovision"]);
    rig.store_refuses = |write| matches!(write, Write::Edit(_));
    rig.end_job(JobProgress::Succeeded).expect("Deleting D FinalizerFailed", &[]).store_refuses = |_| false;
    assert_released(rig.crash().expect(RELEASED, &[]), "h1");
}

#[test]
fn l25_a_lease_that_is_new_to_us_is_wiped_unless_its_history_ends_in_a_wipe() {
    Rig::inherited().delete().expect(WIPING, &["deprovision"]);
    let mut rig = Rig::inherited();
    rig.lease.status = Default::default();
    rig.delete().expect(WIPING, &["deprovision"]);
    let mut rig = Rig::inherited();
    rig.lease.status.jobs.push(job(901, JobType::Deprovision, JobState::Succeeded, ""));
    assert_released(rig.delete().expect(RELEASED, &[]), "h1");
}

#[test]
fn l25_the_phase_stays_deleting_whatever_goes_wrong() {
    let mut rig = Rig::ready();
    rig.template = Some(Err(fault(Reason::AapUnreachable)));
    rig.delete().wait(1000).expect("Deleting D AapUnreachable", &[]);
    rig.template = Some(Err(fault(Reason::TemplateNotFound)));
    assert_eq!(rig.wait(60).expect("Deleting D S TemplateNotFound", &[]).phases(), [Phase::Deleting]);
}

#[test]
fn l25_a_hidden_job_holds_the_wipe_until_a_person_says_so() {
    let mut rig = Rig::provisioning();
    rig.end_job(JobProgress::Hidden).run();
    rig.delete().expect("Deleting D S NeedsDecision", &[]).request("retry").expect(WIPING, &["deprovision"]);
}

#[test]
fn l26_a_failed_wipe_is_retried_then_stalls_and_the_finalizer_stays() {
    let mut rig = Rig::ready();
    rig.policy.jobs.max_attempts = 2;
    rig.delete().expect(WIPING, &["deprovision"]).end_job(JobProgress::Failed).expect("Deleting D TemplateFailed", &[]);
    rig.shows(Type::DeprovisionTemplateComplete, "False/TemplateFailed").wait(120).expect(WIPING, &["deprovision"]);
    rig.end_job(JobProgress::Failed).wait(3600).expect("Deleting D S TemplateFailed", &[]);
    assert!(rig.lease.has_finalizer() && rig.dirty("h1").is_some());
    rig.request("retry").expect(WIPING, &["deprovision"]);
}

#[test]
fn l27_a_lease_that_ran_no_job_is_released_at_once() {
    assert_released(Rig::new(json!({})).delete().expect(RELEASED, &[]), "h1");
    let mut rig = Rig::new(json!({"templateID": "noop"}));
    assert_released(rig.expect("Ready Ready", &[]).delete().expect(RELEASED, &[]), "h1");
    rig.writes.clear();
    assert_eq!(rig.crash().request("abandon").wait(60).writes, []);
}

#[test]
fn l27_a_host_that_was_only_named_is_not_wiped() {
    let mut rig = Rig::new(json!({}));
    rig.template = None;
    rig.run();
    rig.edit(json!({"externalHostID": "h2"})).step();
    rig.template = Some(Ok(TEMPLATE));
    assert_released(rig.delete().expect(RELEASED, &[]), "h2");
}

#[test]
fn l27_the_release_never_names_another_leases_host() {
    let mut rig = Rig::inherited();
    rig.others.push(lease("z", json!({})));
    rig.records.insert("h1".into(), record("h1", &rig.others[0], Some("bsd")));
    assert_released(rig.delete().expect(RELEASED, &[]), "");
    assert_eq!(rig.dirty("h1"), Some("bsd"));
}
