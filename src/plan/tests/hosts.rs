//! How the host's side bears on a lease: cordons, maintenance, health, and a host's own wipe.

use serde_json::json;

use super::{fixtures::*, rig::Rig};
use crate::{
    config::InventoryPolicy,
    host::{Hardware, Health, HostStatus, PowerState, Reading, Reset, ResetKind, Withdrawal::*},
    job::JobProgress,
    lease::{ConditionType as Type, HostRecord, Kind},
    plan::Write,
};

fn status() -> HostStatus {
    HostStatus { host: "h1".into(), version: Some(1), ..HostStatus::default() }
}

#[test]
fn a_withdrawn_host_stops_a_new_lease_whatever_it_asks() {
    for (how, request) in
        [(Cordoned, "adopt"), (Cordoned, "reprovision"), (Maintenance, "adopt"), (Maintenance, "reprovision")]
    {
        let mut rig = Rig::new(json!({"poweredOn": true}));
        rig.records.insert("h1".into(), record("h1", &lease("z", json!({})), Some("bsd")));
        rig.withdraw(Some(how)).run();
        rig.request(request).expect("Progressing D HostUnavailable", &[]);
        assert!(rig.records["h1"].holder.name == "z" && !format!("{:?}", rig.writes).contains("secret"));
    }
}

#[test]
fn a_cordon_leaves_the_holder_alone() {
    Rig::inherited().withdraw(Some(Cordoned)).expect("Ready Ready", &[]);
    let mut rig = Rig::ready();
    rig.withdraw(Some(Cordoned))
        .edit(json!({"templateID": "bsd"}))
        .expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn maintenance_stops_launches_and_resets_and_hides_no_power_change() {
    let mut rig = Rig::ready();
    rig.withdraw(Some(Maintenance)).expect("Ready HostMaintenance", &[]).power = PowerState::Off;
    rig.wait(60).expect("Progressing HostMaintenance", &[]).withdraw(None).expect("Ready Ready", &["On"]);
    rig.withdraw(Some(Maintenance)).edit(json!({"templateID": "bsd"})).expect("Progressing HostMaintenance", &[]);
    rig.delete()
        .expect("Deleting HostMaintenance", &[])
        .withdraw(None)
        .expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn a_job_is_followed_to_its_end_during_maintenance() {
    let mut rig = Rig::provisioning();
    rig.withdraw(Some(Maintenance)).end_job(JobProgress::Succeeded).expect("Progressing HostMaintenance", &[]);
    rig.shows(Type::ProvisionTemplateComplete, "True/Succeeded");
}

#[test]
fn a_lease_waits_for_the_power_off_of_a_host_that_was_free() {
    let (mut rig, mut status) = (Rig::new(json!({})), status());
    status.power.reset =
        Some(Reset { kind: ResetKind::GracefulShutdown, send: 1, at: START, since: START, repeat: false });
    rig.statuses.push(status);
    rig.expect("Progressing P Preflight", &[]).statuses.clear();
    rig.expect("Progressing P Provisioning", &["provision"]);
}

#[test]
fn critical_health_names_the_part_and_does_not_end_ready() {
    let mut rig = Rig::ready();
    rig.bmc = |reading| Some(Ok(Reading { health: Some(Health::Critical), ..reading }));
    assert!(rig.wait(60).writes.is_empty(), "nothing new without [inventory]");
    rig.policy.inventory = Some(InventoryPolicy::default());
    rig.statuses.push(HostStatus { faults: vec!["Drive 3 has failed".into()], ..status() });
    rig.expect("Ready Ready", &[]).shows(Type::HostHealthy, "False/Critical");
    assert_eq!(rig.lease.status.condition(Type::HostHealthy).unwrap().message, "Drive 3 has failed");
}

#[test]
fn an_instance_gets_the_nics_unless_another_controller_has_set_them() {
    let with_mac = |mac: &str| {
        vec![HostStatus {
            hardware: Some(Hardware { macs: Some(vec![mac.into()]), ..Hardware::default() }),
            ..status()
        }]
    };
    let mut rig = Rig::of(lease_of(Kind::BareMetalInstance, "a", json!({"templateID": "noop"})));
    for mac in ["02:00:00:00:00:01", "02:00:00:00:00:02"] {
        rig.crash().statuses = with_mac(mac);
        assert_eq!(rig.wait(1).lease.status.foreign["hardware"], json!({"nics": [{"mac": mac}]}));
    }
    rig.lease.status.foreign["hardware"] = json!({"nics": [{"mac": "02:00:00:00:00:09"}]});
    rig.writes.clear();
    assert!(!rig.crash().wait(1).writes.iter().any(|write| matches!(write, Write::Nics(_))));
}

#[test]
fn a_hosts_own_wipe_marks_it_dirty_first_and_clean_at_the_end() {
    let mut rig = Rig::of(host_wipe());
    rig.expect("Deleting P Deprovisioning", &["deprovision"]).crash().expect("Deleting P Deprovisioning", &[]);
    assert_eq!(rig.dirty("h1"), Some("linux"));
    rig.end_job(JobProgress::Succeeded).expect("Deleting P Releasing", &[]);
    assert!(rig.dirty("h1").is_none() && rig.lease.is_released());
    assert_eq!(rig.history, ["wipe operator", "wipe operator Succeeded"]);
}

#[test]
fn a_hosts_own_wipe_waits_for_the_job_of_a_lease_that_is_gone() {
    let mut rig = Rig::provisioning();
    rig.crash().lease = host_wipe();
    rig.expect("Deleting P Deprovisioning", &[]).says("still active").end_job(JobProgress::Succeeded);
    rig.wait(5).expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn a_hosts_own_wipe_is_called_off_for_a_host_that_is_not_free() {
    let obstacles: [fn(&mut Rig); 4] = [
        |rig| _ = rig.withdraw(Some(Maintenance)),
        |rig| rig.hosts.clear(),
        |rig| _ = rig.records.insert("h1".into(), HostRecord { unreadable: true, ..record("h1", &host_wipe(), None) }),
        |rig| rig.others.push(Rig::inherited().lease),
    ];
    for obstacle in obstacles {
        let mut rig = Rig::of(host_wipe());
        obstacle(&mut rig);
        rig.expect("Deleting P Releasing", &[]);
        assert!(rig.lease.is_released() && rig.dirty("h1").is_none());
    }
}

#[test]
fn the_history_gives_each_action_its_cause() {
    let mut rig = Rig::provisioning();
    rig.end_job(JobProgress::Failed).wait(200).end_job(JobProgress::Succeeded).run();
    rig.power = PowerState::Off;
    rig.wait(60).request("restart").run();
    rig.request("reprovision").run();
    rig.crash().end_job(JobProgress::Succeeded).run();
    rig.delete().run();
    let expected = "provision spec, provision spec Failed, power-on spec, provision retry, provision retry Succeeded, \
        drift drift, power-on drift, restart request, power-on request, provision request, provision request Succeeded, \
        wipe deletion";
    assert_eq!(rig.history.join(", "), expected);
}
