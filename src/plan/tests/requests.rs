//! The request annotation. `restart` and `approve` have rows of their own.

use serde_json::json;

use super::{
    deletion::{RELEASED, assert_released},
    fixtures::*,
    limits::GUARD,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    fault::Reason,
    host::PowerState,
    job::JobProgress,
    lease::{Edit, JobState, Phase},
    plan::{Write, has_request_under_way},
};

const RUNNING: &str = "Progressing P Provisioning";

fn stalled() -> Rig {
    let mut rig = Rig::provisioning();
    rig.end_job(JobProgress::Canceled).expect("Failed D S TemplateFailed", &["On"]);
    rig
}

fn in_doubt() -> Rig {
    let mut rig = Rig::new(json!({}));
    rig.records.insert("h1".into(), record("h1", &lease("gone", json!({})), Some("bsd")));
    rig.expect("Failed D S NeedsDecision", &[]);
    rig
}

#[test]
fn a_request_is_recorded_then_removed_then_acted_on() {
    let mut rig = Rig::ready();
    rig.request("reprovision").expect(RUNNING, &["provision"]);
    let [Write::Status(recorded), Write::Edit(Edit::RemoveRequest), ..] = &rig.writes[..] else { panic!() };
    assert!(recorded.jobs.len() == 1 && format!("{recorded:?}").contains("reprovision"));
}

#[test]
fn a_request_takes_effect_once_wherever_a_crash_falls() {
    for steps in 0..10 {
        let mut rig = Rig::ready();
        rig.request("reprovision");
        (0..steps).for_each(|_| _ = rig.step());
        rig.crash().expect(RUNNING, &["provision"]).end_job(JobProgress::Succeeded).expect("Ready Ready", &[]);
    }
}

#[test]
fn one_that_does_not_apply_is_removed_with_its_reason() {
    type Start = fn() -> Rig;
    let noop: Start = || Rig::new(json!({"templateID": "noop"}));
    let deleted: Start = || {
        let mut rig = Rig::ready();
        rig.delete();
        rig
    };
    let cases: [(Start, &str, &str); 13] = [
        (Rig::ready, "reboot\u{1b}[2J", "\"reboot [2J\" was ignored: it is not one of"),
        (Rig::ready, "retry", "nothing has failed"),
        (Rig::ready, "adopt", "not waiting for a decision"),
        (Rig::ready, "approve", "no guard"),
        (Rig::ready, "abandon", "not being deleted"),
        (Rig::provisioning, "reprovision", "already running"),
        (Rig::provisioning, "restart", "being provisioned"),
        (noop, "reprovision", "no template"),
        (noop, "restart", "is off"),
        (in_doubt, "retry", "`adopt` or `reprovision`"),
        (in_doubt, "restart", "`adopt` or `reprovision`"),
        (deleted, "reprovision", "being deleted"),
        (|| Rig::new(json!({"externalHostID": "h9"})), "restart", "does not hold"),
    ];
    for (start, request, why) in cases {
        let mut rig = start();
        rig.run();
        rig.writes.clear();
        rig.request(request).run();
        assert!(matches!(rig.writes[..], [Write::Status(_), Write::Edit(Edit::RemoveRequest)]), "{request}");
        assert!(matches!(&rig.notices[..], [notice] if notice.contains(why)), "{:?}", rig.notices);
    }
}

#[test]
fn recording_a_request_does_not_repeat_an_outdated_ready() {
    let changes: [fn(&mut Rig) -> &mut Rig; 3] = [
        |rig| rig.edit(json!({"templateID": "bsd"})).request("approve"),
        |rig| rig.edit(json!({"poweredOn": false})).request("reprovision"),
        |rig| rig.delete().request("abandon"),
    ];
    for change in changes {
        let mut rig = Rig::ready();
        rig.policy.guard = GUARD;
        change(&mut rig).run();
        assert!(rig.notices.is_empty() && !rig.phases().contains(&Phase::Ready), "{:?}", rig.phases());
    }
}

#[test]
fn dropping_a_request_does_not_repeat_ready_for_another_host() {
    let mut rig = Rig::ready();
    rig.edit(json!({"templateID": "noop"})).expect("Ready Ready", &[]).request("restart").step();
    rig.step();
    rig.writes.clear();
    rig.edit(json!({"externalHostID": "h2"})).expect("Failed D S HostChanged", &[]);
    assert!(rig.notices.len() == 1 && !rig.phases().contains(&Phase::Ready));
}

#[test]
fn retry_ends_a_stall_with_a_fresh_count() {
    let mut rig = stalled();
    rig.policy.jobs.max_attempts = 2;
    for _ in 0..2 {
        rig.request("retry").expect(RUNNING, &["provision"]);
        rig.end_job(JobProgress::Failed).expect("Failed D TemplateFailed", &[]).says("attempt 1 of 2");
    }
}

#[test]
fn retry_made_during_a_pause_counts_afterwards() {
    let mut rig = stalled();
    rig.pause(true).request("retry").expect("Failed Paused", &[]).pause(false).expect(RUNNING, &["provision"]);
}

#[test]
fn retry_ends_the_wait_after_flapping() {
    let mut rig = Rig::ready();
    for _ in 0..6 {
        rig.power = PowerState::Off;
        rig.wait(30);
    }
    rig.expect("Failed D PowerFlapping", &["On"; 5]).request("retry").expect("Ready Ready", &["On"]);
}

#[test]
fn reprovision_overwrites_a_host_in_doubt() {
    let mut rig = in_doubt();
    rig.request("reprovision").expect(RUNNING, &["provision"]);
    assert_eq!((rig.dirty("h1"), rig.records["h1"].holder.name.as_str()), (Some("linux"), "a"));
}

#[test]
fn a_decision_lapses_if_the_spec_changes_first() {
    let mut rig = in_doubt();
    rig.template = None;
    rig.request("reprovision").expect("Progressing P Preflight", &[]).template = Some(Ok(TEMPLATE));
    rig.edit(json!({"templateID": "other"})).expect("Failed D S NeedsDecision", &[]);
}

#[test]
fn adopt_accepts_the_host_as_provisioned_and_it_is_wiped_in_the_end() {
    let mut rig = in_doubt();
    rig.request("adopt").expect("Ready Ready", &[]).crash().expect("Ready Ready", &[]);
    let [job] = &rig.lease.status.jobs[..] else { panic!() };
    assert_eq!((job.number(), job.state), (None, JobState::Succeeded));
    assert_eq!((&job.config_version, rig.dirty("h1")), (&rig.lease.spec.config_version, Some("linux")));
    rig.delete().expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn approve_cannot_be_stored_up() {
    let mut rig = Rig::ready();
    rig.policy.guard = GUARD;
    rig.request("approve").run();
    assert!(rig.notices[0].contains("not waiting"));
}

#[test]
fn abandon_cancels_the_job_and_releases_a_dirty_host() {
    let mut rig = Rig::ready();
    rig.on_cancel = ServerBehaviour::Ignores;
    rig.delete().run();
    assert_released(rig.request("abandon").expect(RELEASED, &["deprovision", "cancel 2"]), "h1");
    assert_eq!(rig.dirty("h1"), Some("linux"));
}

#[test]
fn abandon_needs_no_aap() {
    for behaviour in [ServerBehaviour::Obeys, ServerBehaviour::LosesRequest] {
        let mut rig = Rig::new(json!({}));
        rig.on_launch = behaviour;
        rig.run();
        rig.jobs_fault = Some(fault(Reason::AapUnreachable));
        rig.on_cancel = ServerBehaviour::Refuses(Reason::AapUnreachable);
        rig.crash().delete().request("abandon").run();
        assert_released(&rig, "h1");
        assert_eq!(rig.dirty("h1"), Some("linux"));
    }
}

#[test]
fn a_stall_is_not_final_while_a_request_that_ends_it_is_being_carried_out() {
    let order = json!({"request": "retry", "configVersion": "1"});
    for (reason, mut operation, under_way) in [
        ("TemplateFailed", json!({}), false),
        ("TemplateFailed", json!({"request": "retry"}), true),
        ("TemplateFailed", json!({"order": order}), true),
        ("TemplateFailed", json!({"abandoned": true}), true),
        ("TemplateNotFound", json!({"order": order}), false),
        ("NeedsDecision", json!({"order": order, "lost": true}), false),
        ("Held", json!({"approved": true}), true),
    ] {
        operation["v"] = json!(1);
        let conditions = json!([
            {"type": "Ready", "status": "False", "reason": reason},
            {"type": "Operation", "status": "True", "message": operation.to_string()},
        ]);
        let document = json!({"kind": "HostLease", "metadata": {}, "status": {"conditions": conditions}});
        let lease = serde_json::from_str(&document.to_string()).unwrap();
        assert_eq!(has_request_under_way(&lease), under_way, "{reason} with {operation}");
    }
}

#[test]
fn adopt_is_not_for_a_spec_that_the_operator_has_not_seen() {
    let mut rig = Rig::ready();
    rig.lease.status.jobs.clear();
    rig.expect("Failed D S NeedsDecision", &[]).request("adopt").edit(json!({"templateID": "bsd"}));
    rig.expect("Failed D S NeedsDecision", &[]).request("adopt").expect("Ready Ready", &[]);
}

#[test]
fn a_lease_that_waits_under_its_lock_can_be_restarted() {
    let mut rig = Rig::ready();
    rig.annotate(crate::lease::LOCKED_ANNOTATION, Some("true")).expect("Ready Ready", &[]);
    rig.edit(json!({"templateID": "bsd"})).expect("Progressing D Locked", &[]);
    rig.request("restart").expect("Progressing D Locked", &["GracefulShutdown", "On"]);
}
