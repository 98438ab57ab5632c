//! L28 and L29: what a lease asks of the limiter, and what it shows meanwhile.

use std::time::Duration;

use serde_json::json;

use super::rig::Rig;
use crate::{
    config::{GuardPolicy, Stagger},
    job::JobProgress,
    plan::{Admission, AdmissionRequest, Work},
};

pub const GUARD: Option<GuardPolicy> = Some(GuardPolicy { max_disruptions: 2, window: Duration::from_mins(10) });
const HELD: &str = "Progressing D S Held";

pub fn stagger() -> Option<Stagger> {
    Some(Stagger { label: "rack".into(), interval: Duration::from_secs(2) })
}

fn behind_a_shut_guard() -> Rig {
    let mut rig = Rig::ready();
    (rig.policy.guard, rig.admission) = (GUARD, Admission::Held);
    rig.needs.clear();
    rig
}

#[test]
fn l28_a_launch_keeps_its_place_in_the_queue_and_records_no_intent() {
    let mut rig = Rig::new(json!({}));
    rig.admission = Admission::Queued;
    rig.wait(600).expect("Progressing P Queued", &[]);
    assert_eq!(rig.needs, [AdmissionRequest { work: Work::Launch, disrupts: false }]);
    assert!(rig.lease.status.jobs.is_empty() && rig.dirty("h1").is_none());
    rig.admission = Admission::Granted;
    rig.expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn l28_only_power_on_is_staggered() {
    let mut rig = Rig::ready();
    (rig.policy.power.stagger, rig.admission) = (stagger(), Admission::Queued);
    rig.edit(json!({"poweredOn": false})).expect("Ready Ready", &["GracefulShutdown"]);
    rig.edit(json!({"poweredOn": true})).wait(100).expect("Progressing P Queued", &[]).admission = Admission::Granted;
    assert_eq!(rig.expect("Ready Ready", &["On"]).driver.seen.admission, None);
}

#[test]
fn l29_each_disruption_is_held_until_the_guard_reopens() {
    type Disrupt = fn(&mut Rig) -> &mut Rig;
    let cases: [(Disrupt, &str, &str, &[&str]); 5] = [
        (|rig| rig.edit(json!({"templateID": "bsd"})), HELD, "Progressing P Provisioning", &["provision"]),
        (|rig| rig.request("reprovision"), HELD, "Progressing P Provisioning", &["provision"]),
        (Rig::delete, "Deleting D S Held", "Deleting P Deprovisioning", &["deprovision"]),
        (|rig| rig.edit(json!({"poweredOn": false})), HELD, "Ready Ready", &["GracefulShutdown"]),
        (|rig| rig.request("restart"), HELD, "Ready Ready", &["GracefulShutdown", "On"]),
    ];
    for (disrupt, held, row, actions) in cases {
        let mut rig = behind_a_shut_guard();
        disrupt(&mut rig).wait(100).crash().expect(held, &[]);
        assert!(rig.needs.iter().all(|need| need.disrupts));
        rig.admission = Admission::Granted;
        rig.expect(row, actions);
    }
}

#[test]
fn l29_an_approved_launch_skips_the_guard_but_not_the_queue() {
    let mut rig = behind_a_shut_guard();
    rig.edit(json!({"templateID": "bsd"})).expect(HELD, &[]).admission = Admission::Queued;
    rig.request("approve").expect("Progressing P Queued", &[]);
    assert_eq!(rig.needs.last(), Some(&AdmissionRequest { work: Work::Launch, disrupts: false }));
}

#[test]
fn l29_an_approval_is_good_for_one_disruption() {
    let mut rig = behind_a_shut_guard();
    rig.edit(json!({"poweredOn": false})).expect(HELD, &[]);
    rig.request("approve").expect("Ready Ready", &["GracefulShutdown"]);
    rig.edit(json!({"poweredOn": true})).expect("Ready Ready", &["On"]).request("restart").expect(HELD, &[]);
}

#[test]
fn l29_a_first_installation_and_its_retries_disrupt_nobody_but_the_wipe_does() {
    let mut rig = Rig::new(json!({}));
    rig.policy.guard = GUARD;
    rig.wait(1).end_job(JobProgress::Failed).wait(120).end_job(JobProgress::Failed).run();
    rig.template = None;
    rig.crash().request("retry").run();
    assert!(rig.sent.len() == 2 && rig.needs.iter().all(|need| !need.disrupts));
    rig.template = Some(Ok(super::fixtures::TEMPLATE));
    rig.delete().run();
    assert_eq!(rig.needs.last(), Some(&AdmissionRequest { work: Work::Launch, disrupts: true }));
}
