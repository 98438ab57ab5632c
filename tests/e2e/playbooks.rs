//! The shipped playbooks, run by ansible-core with the variables that the daemon sent to AAP.

use std::{
    fs,
    process::{Command, Stdio},
};

use axum::{Router, routing::get};
use hostleased::sim::{aap::Job, bmc::Power};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{
    binary::Output,
    cluster::eventually,
    emulator::{self, Emulator},
    rig::{Rig, Store},
    tools,
};

/// What an operator sets up in AAP.
struct Template {
    credential: (String, String),
    /// The inventory's variables for `node-0`.
    host: Value,
    variables: Value,
}

impl Template {
    async fn run(&self, rig: &Rig, playbook: &str, launch_variables: &Value) -> Output {
        let inventory = rig.write("inventory.json", &json!({"all": {"hosts": {"node-0": self.host}}}).to_string());
        // AAP marks the variables of a launch in this way, so that they are never taken for Jinja.
        let launch = launch_variables.as_object().unwrap().iter().map(|(name, value)| match value {
            Value::Object(_) => format!("{name}: !unsafe {value}\n"),
            _ => format!("{name}: {value}\n"),
        });
        let launch = rig.write("launch.yml", &launch.collect::<String>());
        let mut command = tools::command("ansible-playbook");
        command.arg(tools::repository(&format!("config/playbooks/{playbook}.yml"))).arg("-i").arg(inventory);
        command.args(["-e", &self.variables.to_string(), "-e", &format!("@{}", launch.display())]);
        command.envs([("BMC_USERNAME", &self.credential.0), ("BMC_PASSWORD", &self.credential.1)]);
        command.env("ANSIBLE_HOME", rig.path("ansible")).env("ANSIBLE_REMOTE_TMP", rig.path("ansible"));
        command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
        let output = Output::of(command).await;
        assert!(!format!("{output:?}").contains(&self.credential.1), "{output:#?}");
        output
    }
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    assert!(output.code == Some(2) && output.stdout.contains(words), "expected {words:?}: {output:#?}");
}

fn image(url: &str) -> Value {
    json!({"spec": {"templateParameters": json!({"imageURL": url}).to_string()}})
}

async fn image_folder() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = format!("http://{}/images", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/images/rhel9.iso", get("an image"))).into_future());
    folder
}

async fn virtual_cd(emulator: &Emulator) -> Value {
    let trusted = reqwest::Certificate::from_pem(&fs::read(emulator.certificate()).unwrap()).unwrap();
    let http = reqwest::Client::builder().tls_certs_only([trusted]).no_proxy().build().unwrap();
    let request = http.get(format!("{}/redfish/v1/Systems/{}/VirtualMedia/Cd", emulator.url, emulator::UUID));
    request.basic_auth(emulator::USERNAME, Some(emulator::PASSWORD)).send().await.unwrap().json().await.unwrap()
}

async fn launched(rig: &Rig, index: usize) -> Job {
    eventually("a launch", async || rig.aap.jobs().into_iter().nth(index)).await
}

#[tokio::test]
async fn the_released_variables_boot_an_installer_and_run_the_sites_wipe() {
    let (mut rig, emulator, folder) =
        (Rig::start(Store::Embedded, 0).await, Emulator::start().await, image_folder().await);
    let password_file = rig.write("emulator-password", emulator::PASSWORD);
    rig.configure(json!({
        "bmc": {"username": emulator::USERNAME, "password_file": password_file, "ca_file": emulator.certificate()},
        "hosts": [{"id": "node-0", "address": emulator.url}],
    }));
    let mut template = Template {
        credential: (emulator::USERNAME.into(), emulator::PASSWORD.into()),
        host: json!({"bmc_address": emulator.url, "bmc_ca_file": emulator.certificate(), "bmc_uuid": emulator::UUID}),
        variables: json!({"image_folders": [folder]}),
    };
    rig.hold_jobs();
    let _daemon = rig.daemon();

    rig.create("web", 0, image(&format!("{folder}/rhel9.iso"))).await;
    let job = launched(&rig, 0).await;
    template.run(&rig, "create", &job.variables()).await.success();
    let (system, cd) = (emulator.system().await, virtual_cd(&emulator).await);
    assert_eq!([&system["PowerState"], &system["Boot"]["BootSourceOverrideTarget"]], ["On", "Cd"]);
    assert_eq!([&cd["Image"], &cd["Inserted"]], [&json!(format!("{folder}/rhel9.iso")), &json!(true)]);
    rig.aap.finish(job.id);
    rig.ready("web").await;

    rig.delete("web").await;
    let job = launched(&rig, 1).await;
    assert_refused(&template.run(&rig, "delete", &job.variables()).await, "The disks still hold the tenant's data");
    assert_eq!(emulator.system().await["PowerState"], "Off");
    assert_eq!(virtual_cd(&emulator).await["Inserted"], false);

    template.variables = json!({"wipe_tasks": "missing.yml"});
    assert_refused(&template.run(&rig, "delete", &job.variables()).await, "wipe_tasks names does not exist");

    let wipe =
        json!([{"ansible.builtin.copy": {"content": "{{ lease.spec.externalHostID }}", "dest": rig.path("wiped")}}]);
    template.variables = json!({"wipe_tasks": rig.write("wipe.yml", &wipe.to_string())});
    template.run(&rig, "delete", &job.variables()).await.success();
    assert_eq!(fs::read_to_string(rig.path("wiped")).unwrap(), "node-0");
}

#[tokio::test]
async fn the_playbooks_touch_no_host_until_the_request_and_the_machine_are_right() {
    let rig = Rig::start(Store::BareMetalInstance, 1).await;
    let (bmc, folder) = (&rig.bmcs[0], image_folder().await);
    let mut template = Template {
        credential: (bmc.options().username.clone(), bmc.options().password.clone()),
        host: json!({"bmc_address": bmc.url(), "bmc_fingerprint": bmc.fingerprint(), "bmc_serial": "SIM-0"}),
        variables: json!({"image_folders": [folder], "skip_wipe": true}),
    };
    rig.hold_jobs();
    let mut daemon = rig.daemon();
    rig.create("web", 0, image(&format!("{folder}/rhel9.iso"))).await;
    let sent = launched(&rig, 0).await.variables();
    daemon.stop().await;
    bmc.set_power(Power::On);

    for (patch, refusal) in [
        (image(&format!("{folder}/../rhel9.iso")), "image_folders"),
        (image("{{ image_folders[0] }}/rhel9.iso"), "image_folders"),
        (json!({"spec": {"externalHostID": "all"}}), "Add the lease's host"),
        (json!({"spec": {"networkAttachments": [{"subnetRef": "a"}]}}), "no network_tasks"),
    ] {
        let mut variables = sent.clone();
        json_patch::merge(&mut variables["osac_job_vars"]["resource"], &patch);
        assert_refused(&template.run(&rig, "create", &variables).await, refusal);
    }
    let launch_host = json!({"id": "node-0", "address": bmc.url(), "serial": "SIM-9"});
    let slice = json!({"awx_workflow_job_name": "wipe", "awx_job_template_name": "wipe"});
    for (patch, refusal) in [(slice, "cannot be sliced"), (json!({}), "disagree on the host's bmc_serial")] {
        let mut variables = sent.clone();
        json_patch::merge(&mut variables, &json!({"trust_launch_host": true, "hostleased_host": launch_host}));
        json_patch::merge(&mut variables, &patch);
        assert_refused(&template.run(&rig, "delete", &variables).await, refusal);
    }
    for (name, wrong, refusal) in [("bmc_serial", "SIM-9", "another machine"), ("bmc_fingerprint", "00", "certificate")]
    {
        let right = std::mem::replace(&mut template.host[name], wrong.into());
        assert_refused(&template.run(&rig, "delete", &sent).await, refusal);
        template.host[name] = right;
    }
    assert_eq!(bmc.resets(), []);

    template.run(&rig, "delete", &sent).await.success();
    assert_eq!((bmc.reset_kinds(), bmc.counts().open_sessions), (vec!["ForceOff".to_owned()], 0));
}

#[tokio::test]
async fn the_playbooks_module_copes_with_demanding_firmware() {
    let mut command = Command::new(tools::python());
    command.arg("-B").arg(tools::repository("tests/e2e/virtual_media.py"));
    Output::of(command).await.success();
}
