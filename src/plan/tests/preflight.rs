//! L10 to L12.

use std::sync::Arc;

use serde_json::json;

use super::{
    fixtures::*,
    rig::{Rig, ServerBehaviour},
};
use crate::{
    config::Host, fault::Reason, host::PowerState, job::JobProgress, lease::ConditionType as Type, plan::Observation,
};

const RUNNING: &str = "Progressing P Provisioning";

fn list_serial(rig: &mut Rig, serial: &str) {
    rig.hosts.insert("h1".into(), Arc::new(Host { serial: Some(serial.into()), ..host("h1", &[]) }));
}

#[test]
fn l10_a_launch_waits_for_both_checks() {
    let mut rig = Rig::new(json!({}));
    rig.bmc = |_| None;
    rig.expect("Progressing P Preflight", &[]);
    let mut rig = Rig::new(json!({}));
    rig.template = None;
    rig.expect("Progressing P Preflight", &[]).template = Some(Ok(TEMPLATE));
    rig.expect(RUNNING, &["provision"]).shows(Type::PreflightPassed, "True/Passed");
}

#[test]
fn l10_a_result_counts_only_for_what_it_checked() {
    let changes: [fn(&mut Rig); 2] =
        [|rig| _ = rig.edit(json!({"templateID": "bsd"})), |rig| list_serial(rig, "SN-h1")];
    for change in changes {
        let mut rig = Rig::new(json!({}));
        rig.template = None;
        rig.run();
        change(&mut rig);
        (rig.template, rig.bmc) = (Some(Ok(TEMPLATE)), |_| None);
        rig.expect("Progressing P Preflight", &[]);
    }
}

#[test]
fn l10_a_provisioned_host_needs_only_its_bmc() {
    let mut rig = Rig::inherited();
    (rig.policy.aap_configured, rig.template) = (false, None);
    rig.expect("Ready Ready", &[]);
}

#[test]
fn l11_a_silent_bmc_fails_the_lease_in_the_end_and_is_still_retried() {
    let mut rig = Rig::new(json!({}));
    rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
    rig.wait(899).expect("Progressing D BmcUnreachable", &[]);
    assert!((15..25).contains(&rig.reads), "{} reads", rig.reads);
    rig.wait(1).expect("Failed D BmcUnreachable", &[]).writes.clear();
    assert_eq!(rig.crash().wait(100).writes, []);
    rig.bmc = |reading| Some(Ok(reading));
    rig.wait(60).expect(RUNNING, &["provision"]);
}

#[test]
fn l11_a_silent_aap_likewise() {
    let mut rig = Rig::new(json!({}));
    rig.template = Some(Err(fault(Reason::AapUnreachable)));
    rig.expect("Progressing D AapUnreachable", &[]).wait(900).expect("Failed D AapUnreachable", &[]);
    rig.template = Some(Ok(TEMPLATE));
    rig.wait(60).expect(RUNNING, &["provision"]);
}

#[test]
fn l11_an_outage_never_fails_a_lease_whose_job_is_active() {
    let mut rig = Rig::provisioning();
    rig.jobs_fault = Some(fault(Reason::AapUnreachable));
    rig.wait(1800).expect("Progressing D AapUnreachable", &[]).jobs_fault = None;
    rig.end_job(JobProgress::Succeeded).expect("Ready Ready", &["On"]);
}

#[test]
fn l12_each_failed_check_stalls_with_its_reason() {
    type Spoil = fn(&mut Rig);
    let cases: [(&str, Spoil); 9] = [
        ("BmcAuthFailed", |rig| rig.bmc = |_| Some(Err(fault(Reason::BmcAuthFailed)))),
        ("BmcUntrusted", |rig| rig.bmc = |_| Some(Err(fault(Reason::BmcUntrusted)))),
        ("BmcUnsupported", |rig| rig.bmc = |_| Some(Err(fault(Reason::BmcUnsupported)))),
        ("IdentityMismatch", |rig| list_serial(rig, "another")),
        ("AapNotConfigured", |rig| rig.policy.aap_configured = false),
        ("AapAuthFailed", |rig| rig.template = Some(Err(fault(Reason::AapAuthFailed)))),
        ("TemplateNotFound", |rig| rig.template = Some(Err(fault(Reason::TemplateNotFound)))),
        ("TemplateUnusable", |rig| rig.template = Some(Err(fault(Reason::TemplateUnusable)))),
        ("InvalidSpec", |rig| _ = rig.edit(json!({"templateParameters": "[1]"}))),
    ];
    for (reason, spoil) in cases {
        let mut rig = Rig::new(json!({"poweredOn": true}));
        spoil(&mut rig);
        rig.expect(&format!("Failed D S {reason}"), &[]).shows(Type::PreflightPassed, &format!("False/{reason}"));
        rig.writes.clear();
        assert_eq!(rig.wait(1000).crash().wait(10).writes, [], "{reason}");
        assert!(rig.delete().expect("Deleting P Releasing", &[]).lease.is_released());
    }
}

#[test]
fn l12_is_checked_again_on_each_occasion() {
    let occasions: [fn(&mut Rig) -> &mut Rig; 5] = [
        |rig| rig.edit(json!({"poweredOn": true})),
        |rig| rig.note(Observation::Recheck),
        Rig::crash,
        |rig| rig.request("retry"),
        |rig| rig.wait(900),
    ];
    let spoilers: [fn(&mut Rig); 2] = [
        |rig| rig.bmc = |_| Some(Err(fault(Reason::BmcUntrusted))),
        |rig| rig.template = Some(Err(fault(Reason::TemplateNotFound))),
    ];
    for (occasion, spoil) in occasions.into_iter().flat_map(|occasion| spoilers.map(|spoil| (occasion, spoil))) {
        let mut rig = Rig::new(json!({}));
        spoil(&mut rig);
        rig.wait(100);
        (rig.bmc, rig.template) = (|reading| Some(Ok(reading)), Some(Ok(TEMPLATE)));
        assert_eq!(rig.wait(100).sent, []);
        occasion(&mut rig).expect(RUNNING, &["provision"]);
    }
}

#[test]
fn l12_a_refused_launch_leaves_no_intent_and_is_not_hammered() {
    let mut rig = Rig::new(json!({}));
    rig.on_launch = ServerBehaviour::Refuses(Reason::TemplateUnusable);
    rig.wait(600).expect("Failed D S TemplateUnusable", &["provision", "provision"]);
    assert_eq!(rig.lease.status.jobs, []);
    rig.on_launch = ServerBehaviour::Obeys;
    rig.crash().expect(RUNNING, &["provision"]);
}

#[test]
fn l12_another_machine_behind_the_address_is_not_reset() {
    let mut rig = Rig::ready();
    rig.bmc = |_| Some(Ok(reading("other", PowerState::Off)));
    rig.wait(60).expect("Failed D S IdentityMismatch", &[]);
    rig.bmc = |shown| Some(Ok(reading("other", shown.power)));
    list_serial(&mut rig, "SN-other");
    rig.expect("Ready Ready", &[]);
    assert_eq!(rig.records["h1"].identity, Some(reading("other", PowerState::On).identity));
}
