//! What a job says that it did.

use serde_json::{Value, json};

use super::{deletion::RELEASED, fixtures::*, rig::Rig};
use crate::{
    config::{BmcAccess, Host, Trust},
    host::{Identity, Reading},
    job::{JobProgress, receipt::Receipt},
    lease::ConditionType as Type,
    plan::Action,
};

const READY: &str = "Ready Ready";
const FAILED: &str = "Failed D TemplateFailed";

fn succeed(rig: &mut Rig, fields: Value) -> &mut Rig {
    let mut receipt = json!({"token": rig.latest_job().token, "host": "h1"});
    json_patch::merge(&mut receipt, &fields);
    rig.latest_job().receipts = Vec::from_iter(Receipt::parse(&receipt));
    rig.end_job(JobProgress::Succeeded)
}

fn access(rig: &Rig) -> Option<&str> {
    rig.lease.status.condition(Type::Access).map(|condition| condition.message.as_str())
}

#[test]
fn access_comes_with_an_installation_and_goes_with_it() {
    let endings: [fn(&mut Rig) -> &mut Rig; 2] = [|rig| rig.request("reprovision"), Rig::delete];
    for end in endings {
        let mut rig = Rig::provisioning();
        succeed(&mut rig, json!({"address": "198.51.100.7", "serial": "sn-h1"})).expect(READY, &["On"]);
        rig.crash().edit(json!({"poweredOn": false})).expect(READY, &["GracefulShutdown"]);
        assert_eq!(access(&rig), Some("Address: 198.51.100.7"));
        end(&mut rig).run();
        assert_eq!(access(&rig), None);
    }
}

#[test]
fn a_wrong_or_missing_receipt_fails_the_job_and_it_is_run_again() {
    for fields in [
        json!({"token": "x"}),
        json!({"host": "h2"}),
        json!({"serial": "SN-h2"}),
        json!({"serial": ["SN-h2"]}),
        json!({"token": null}),
    ] {
        let mut rig = Rig::provisioning();
        rig.policy.jobs.require_receipt = true;
        succeed(&mut rig, fields).crash().expect(FAILED, &["On"]).says("receipt");
        rig.wait(120).expect("Progressing P Provisioning", &["provision"]);
    }
}

#[test]
fn a_service_tag_passes_for_the_serial_even_after_a_restart() {
    let mut rig = Rig::provisioning();
    rig.bmc =
        |shown| Some(Ok(Reading { identity: Identity { sku: Some("7XK2M13".into()), ..shown.identity }, ..shown }));
    succeed(rig.crash(), json!({"serial": "7XK2M13"})).expect(READY, &["On"]);
}

#[test]
fn a_wipe_tells_of_its_disks_and_the_lease_stops_showing_power() {
    let mut rig = Rig::ready();
    rig.delete().expect("Deleting P Deprovisioning", &["deprovision"]).shows(Type::PowerSynced, "Unknown/Progressing");
    assert_eq!(rig.lease.status.powered_on, None);
    succeed(&mut rig, json!({"disks": [{"serial": "S1", "method": "zero"}]}));
    while rig.notices.is_empty() {
        assert!(rig.step().is_none(), "it came to rest untold");
    }
    assert!(!rig.lease.is_released(), "a released lease has no actor to tell it");
    assert!(rig.expect(RELEASED, &[]).lease.is_released());
    assert_eq!(rig.notices, ["Erased 1 disk: S1 by zero."]);
}

#[test]
fn the_playbook_is_told_of_the_host_and_of_no_login() {
    let access = BmcAccess { username: Some("root".into()), trust: Trust::Pinned([0xab; 32]), ..BmcAccess::default() };
    let host = Host { serial: Some("S".into()), access: access.into(), ..host("h1", &[("rack", "r1")]) };
    let fingerprint = format!("sha256:{}", "ab".repeat(32));
    assert_eq!(
        Action::host_variable(&host),
        json!({"id": "h1", "address": "", "serial": "S", "uuid": null, "fingerprint": fingerprint, "labels": {"rack": "r1"}})
    );
}
