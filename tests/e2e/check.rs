//! `hostleased check`, against everything that it tries.

use std::net::TcpListener;

use hostleased::sim::{
    aap::Flaw,
    bmc::{self, Certificate, Rack},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::{
    binary::Output,
    cluster::{Cluster, eventually},
    rig::{Rig, Store},
};

/// With the daemon's own rights.
async fn check(rig: &Rig, code: i32) -> Value {
    let output = Output::of(rig.command(&["check", "-o", "json"])).await;
    assert_eq!(output.code, Some(code), "{output:#?}");
    serde_json::from_str(&output.stdout).unwrap()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[tokio::test]
async fn a_sound_site_passes_and_is_left_as_it_was() {
    for store in [Store::Embedded, Store::HostLease] {
        let rig = Rig::start(store, 2).await;
        let report = check(&rig, 0).await;
        assert_eq!(column(&report["hosts"], "serial"), json!(["SIM-0", "SIM-1"]));
        assert_eq!(column(&report["services"], "ok"), json!([true, true, true, true]));
        for bmc in &rig.bmcs {
            assert_eq!((bmc.counts().logins, bmc.counts().open_sessions, bmc.resets().len()), (1, 0, 0));
        }
        assert!(rig.launched().is_empty() && !rig.path("state").exists());
    }
}

#[tokio::test]
async fn each_fault_of_a_bmc_is_named_with_its_remedy_after_one_login_at_most() {
    let mut rig = Rig::start(Store::Embedded, 5).await;
    let mut hosts: Vec<_> = (rig.bmcs.iter().enumerate())
        .map(|(index, bmc)| json!({"id": format!("node-{index}"), "address": bmc.url()}))
        .collect();
    rig.bmcs[1].set_password("rotated");
    rig.bmcs[2].set_down(true);
    hosts[3]["serial"] = "ANOTHER".into();
    hosts[4]["fingerprint"] = format!("sha256:{}", "0".repeat(64)).into();
    rig.configure(json!({"hosts": hosts}));

    let problems = json!([null, "BmcAuthFailed", "BmcUnreachable", "IdentityMismatch", "BmcUntrusted"]);
    assert_eq!(column(&check(&rig, 1).await["hosts"], "problem"), problems);
    assert_eq!((rig.bmcs[1].counts().rejected_logins, rig.bmcs[4].counts().requests), (1, 0));

    let text = rig.cli(&["check"]).await.stdout;
    for words in ["the password file", "serial ANOTHER, and the BMC shows SIM-3", "pin the fingerprint", "4 problems"] {
        assert!(text.contains(words), "{words:?} is not in {text}");
    }
    assert!(!text.contains(&rig.bmcs[0].options().password));
}

#[tokio::test]
async fn a_bmc_that_rejects_the_running_daemon_gets_no_further_login() {
    let rig = Rig::start(Store::Embedded, 2).await;
    rig.bmcs[0].set_password("rotated");
    let mut daemon = rig.daemon();
    rig.create("a", 0, json!({})).await;
    rig.reason("a", "BmcAuthFailed").await;
    assert_eq!(column(&check(&rig, 1).await["hosts"], "problem"), json!(["BmcAuthFailed", null]));
    assert_eq!(rig.bmcs[0].counts().rejected_logins, 2);

    daemon.stop().await;
    rig.bmcs[0].set_password(&bmc::Options::default().password);
    check(&rig, 0).await;
}

#[tokio::test]
async fn one_machine_under_two_addresses_is_a_problem() {
    let mut rig = Rig::start(Store::Embedded, 0).await;
    let start = async |serial: &str| {
        bmc::Bmc::start(bmc::Options { serial: serial.into(), ..Default::default() }).await.unwrap()
    };
    let bmcs = [start("7XK2M13").await, start("0123456789").await, start("0123456789").await];
    let by_name = format!("{}/redfish/v1/Systems/", bmcs[0].url().replace("127.0.0.1", "localhost"));
    let rows = format!("id,address\na,{}\nb,{by_name}\nc,{}\nd,{}", bmcs[0].url(), bmcs[1].url(), bmcs[2].url());
    rig.configure(json!({"hosts": null, "hosts_file": rig.write("hosts.csv", &rows)}));
    let report = check(&rig, 1).await;
    assert_eq!(column(&report["hosts"], "problem"), json!(["HostConflict", "HostConflict", null, null]));
    assert_eq!(report["hosts"][0]["detail"], "it shows the same serial as b");
    let warnings = report["warnings"].to_string();
    assert!(warnings.matches("one UUID").count() == 1 && warnings.contains("machines: c, d"), "{warnings}");
}

#[tokio::test]
async fn what_it_prints_can_be_pasted_to_pin_a_factory_certificate() {
    let mut rig = Rig::start(Store::Embedded, 0).await;
    let options = bmc::Options { tls: Some(Certificate::factory().unwrap()), ..Default::default() };
    let bmc = bmc::Bmc::start(options).await.unwrap();
    rig.configure(
        json!({"hosts": null, "hosts_file": rig.write("hosts.csv", &format!("id,address\nn1,{}", bmc.url()))}),
    );

    // The serial shows only once the certificate is trusted.
    for code in [1, 0] {
        let output = rig.cli(&["check"]).await;
        assert_eq!(output.code, Some(code), "{output:#?}");
        let mut offered = output.stdout.lines().skip_while(|line| !line.starts_with("id,"));
        let (header, row) = (offered.next().unwrap(), offered.next().unwrap());
        rig.write("hosts.csv", &format!("{header},address\n{row},{}", bmc.url()));
    }
    assert!(!rig.cli(&["check"]).await.success().contains("paste"));
    assert!(rig.cli(&["check", "--offline"]).await.success().contains("SIM-0001"));
}

#[tokio::test]
async fn faults_of_aap_and_the_cluster_are_named() {
    let mut rig = Rig::start(Store::HostLease, 1).await;
    rig.aap.configure(|options| options.templates[0].flaw = Some(Flaw::NoVariablePrompt));
    rig.configure(json!({"aap": {"deprovision_template": "missing"}}));
    let problems = json!([null, null, "TemplateUnusable", "TemplateNotFound"]);
    assert_eq!(column(&check(&rig, 1).await["services"], "problem"), problems);

    rig.write("aap-token", "revoked");
    rig.configure(json!({"kubernetes": {"home_namespace": Cluster::shared().await.new_namespace().await}}));
    let messages = column(&check(&rig, 1).await["services"], "message").to_string();
    assert!(messages.contains("no permission to") && messages.contains("aap.token_file"), "{messages}");
}

#[tokio::test]
async fn a_thousand_bmcs_are_tried_side_by_side() {
    let (mut rig, rack) = (Rig::start(Store::Embedded, 0).await, Rack::start().await.unwrap());
    let bmcs: Vec<_> =
        (0..1000).map(|n| rack.add(bmc::Options { serial: format!("SIM-{n}"), ..Default::default() })).collect();
    let hosts = bmcs.iter().enumerate().map(|(index, bmc)| json!({"id": format!("n{index}"), "address": bmc.url()}));
    rig.configure(json!({"hosts": Value::from_iter(hosts), "bmc": {"request_timeout": "2m"}}));
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();

    bmcs.iter().for_each(|bmc| bmc.set_hung(true));
    let (report, ()) = tokio::join!(check(&rig, 0), async {
        let all_asked = async || bmcs.iter().all(|bmc| bmc.counts().requests > 0).then_some(());
        eventually("every BMC to be asked", all_asked).await;
        bmcs.iter().for_each(|bmc| bmc.set_hung(false));
    });
    assert_eq!(column(&report["hosts"], "power"), json!(vec!["Off"; 1000]));
    assert!(bmcs.iter().all(|bmc| bmc.counts().open_sessions == 0));
}

#[tokio::test]
async fn proxy_variables_do_not_apply_to_bmcs() {
    let (rig, proxy) = (Rig::start(Store::Embedded, 1).await, TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = rig.command(&["check"]);
    for name in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"] {
        command.env(name, format!("http://{}", proxy.local_addr().unwrap()));
    }
    Output::of(command).await.success();
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}
