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

type Change = fn(&mut Rig);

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
fn a_hosts_own_wipe_is_called_off_for_a_host_that_a_lease_may_be_using() {
    let obstacles: [(Change, &str); 3] = [
        (
            |rig| {
                _ = rig.records.insert("h1".into(), HostRecord { unreadable: true, ..record("h1", &host_wipe(), None) })
            },
            "record cannot be read",
        ),
        (|rig| rig.others.push(Rig::inherited().lease), "lab/a names the host, and may be using it"),
        (
            |rig| {
                let tenant = Rig::ready();
                (rig.records, rig.others) = (tenant.records, vec![tenant.lease]);
            },
            "lab/a has taken the host",
        ),
    ];
    for (obstacle, why) in obstacles {
        let mut rig = Rig::of(host_wipe());
        obstacle(&mut rig);
        let records = rig.records.clone();
        rig.expect("Deleting P Releasing", &[]);
        assert!(
            rig.lease.is_released() && rig.records == records && format!("{:?}", rig.writes).contains(why),
            "{why}"
        );
        assert_eq!(rig.history, ["wipe-called-off operator"]);
    }
}

#[test]
fn a_hosts_own_wipe_waits_out_maintenance_a_late_reload_and_a_claim_that_has_only_begun() {
    let mut rig = Rig::of(host_wipe());
    rig.withdraw(Some(Maintenance)).expect("Deleting HostMaintenance", &[]);
    assert_eq!(rig.dirty("h1"), Some("linux"));
    rig.crash().withdraw(None).expect("Deleting P Deprovisioning", &["deprovision"]);

    let mut rig = Rig::of(host_wipe());
    let hosts = std::mem::take(&mut rig.hosts);
    rig.expect("Deleting D S UnknownHost", &[]).crash().hosts = hosts;
    rig.expect("Deleting P Deprovisioning", &["deprovision"]);

    let (mut rig, new) = (Rig::of(host_wipe()), lease("a", json!({})));
    rig.records.insert("h1".into(), record("h1", &new, None));
    rig.others.push(new);
    rig.expect("Deleting P Deprovisioning", &[]).records.clear();
    rig.expect("Deleting P Deprovisioning", &["deprovision"]);
}

#[test]
fn a_new_lease_hands_back_a_host_that_turns_out_to_be_withdrawn_or_to_await_a_wipe() {
    let obstacles: [(Change, &str); 3] = [
        (|rig| _ = rig.withdraw(Some(Cordoned)), "Progressing D HostUnavailable"),
        (|rig| _ = rig.withdraw(Some(Maintenance)), "Progressing D HostUnavailable"),
        (|rig| rig.others.push(host_wipe()), "Progressing D HostConflict"),
    ];
    for (obstacle, state) in obstacles {
        let mut rig = Rig::new(json!({}));
        while rig.records.is_empty() {
            assert!(rig.step().is_none());
        }
        obstacle(&mut rig);
        assert!(rig.expect(state, &[]).records.is_empty() && !rig.lease.has_finalizer());
    }
}

#[test]
fn an_allocating_lease_does_not_take_a_host_that_it_finds_critical() {
    for has_inventory in [true, false] {
        let mut rig = Rig::new(unplaced());
        (rig.policy.allocate, rig.policy.inventory) = (true, has_inventory.then(InventoryPolicy::default));
        rig.bmc = |reading| {
            let is_h1 = reading.identity.serial.as_deref() == Some("SN-h1");
            Some(Ok(Reading { health: is_h1.then_some(Health::Critical), ..reading }))
        };
        rig.run();
        rig.statuses.extend(has_inventory.then(|| HostStatus { health: Some(Health::Critical), ..status() }));
        rig.expect("Progressing P Provisioning", &["provision"]);
        assert_eq!(rig.lease.spec.host_id, if has_inventory { "h2" } else { "h1" });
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
