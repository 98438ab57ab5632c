//! `crd`, `apply`, `delete`, `request` and `clear`, with no daemon running.

use std::{fs, sync::Mutex};

use serde_json::{Value, json};

use crate::support::{
    binary::{Output, hostleased},
    cluster::{Cluster, Method},
    proxy::Moment,
    rig::{Rig, Store},
    tools::repository,
};

const STORES: [Store; 2] = [Store::Embedded, Store::HostLease];
const LEASE: &str = "\
apiVersion: osac.openshift.io/v1alpha1
kind: HostLease
metadata:
  name: a
spec:
  hostType: fc830
  hostClass: redfish
  externalHostID: node-0
  templateID: rhel9
";

async fn apply(rig: &Rig, text: &str) -> Output {
    rig.write("leases.yaml", text);
    rig.cli(&["apply", "-f", "leases.yaml"]).await
}

fn with_pause(paused: bool) -> String {
    LEASE.replace("name: a", &format!("name: a\n  annotations: {{hostleased.io/paused: '{paused}'}}"))
}

async fn request_on(rig: &Rig, name: &str) -> Value {
    rig.lease(name).await["metadata"]["annotations"]["hostleased.io/request"].clone()
}

#[tokio::test]
async fn the_shipped_crds_are_what_the_command_prints() {
    for kind in ["HostLease", "BareMetalInstance"] {
        let file = format!("config/crd-{}.yaml", kind.to_lowercase());
        let printed = Output::of(hostleased(&["crd", "--kind", kind])).await.success();
        let shipped = fs::read_to_string(repository(&file)).unwrap();
        assert!(printed == shipped, "out of date: cargo run -- crd --kind {kind} > {file}");
    }
}

#[tokio::test]
async fn the_example_lease_is_created_changed_and_deleted() {
    let example = fs::read_to_string(repository("config/lease.yaml")).unwrap();
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        let key = format!("{}/web-1", rig.namespace());
        assert_eq!(apply(&rig, &example).await.success(), format!("{key} created\n"));
        let exported = rig.lease("web-1").await.to_string();
        assert_eq!(apply(&rig, &exported).await.success(), format!("{key} unchanged\n"));
        let changed = example.replace("poweredOn: true", "poweredOn: false");
        assert_eq!(apply(&rig, &changed).await.success(), format!("{key} configured\n"));
        assert_eq!(rig.lease("web-1").await["spec"]["poweredOn"], false);
        let deleted = rig.cli(&["delete", "web-1", "--wait"]).await.success();
        assert_eq!(deleted, format!("{key} deleted\n{key} is gone\n"));
        rig.cli(&["delete", "web-1"]).await.failure(1, "there is no HostLease named web-1");
    }
}

#[tokio::test]
async fn leases_are_read_however_they_were_saved() {
    let rig = Rig::start(Store::Embedded, 0).await;
    let [a, b] = [rig.manifest("a", 0), rig.manifest("b", 1)];
    let yaml = format!("---\n{LEASE}---\n# nothing\n---\n{}", LEASE.replace("name: a", "name: b"));
    let utf16 = format!("\u{feff}{}", yaml.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [json!([a, b]).to_string(), json!({"kind": "List", "items": [a, b]}).to_string(), format!("{a}\n{b}\n")];
    for bytes in texts.map(String::into_bytes).into_iter().chain([yaml.into_bytes(), utf16]) {
        fs::write(rig.path("leases"), bytes).unwrap();
        let mut command = rig.command(&["apply", "-f", "-"]);
        command.stdin(fs::File::open(rig.path("leases")).unwrap());
        assert_eq!(Output::of(command).await.success(), "default/a created\ndefault/b created\n");
        rig.delete("a").await;
        rig.delete("b").await;
    }
}

#[tokio::test]
async fn leases_may_share_an_anchor_but_not_multiply_it_without_end() {
    let rig = Rig::start(Store::Embedded, 0).await;
    let list = |spec: &Value, count: usize| {
        let head = "apiVersion: osac.openshift.io/v1alpha1, kind: HostLease";
        let spec = |n: usize| if n == 0 { format!("&spec {spec}") } else { "*spec".into() };
        String::from_iter((0..count).map(|n| format!("- {{{head}, metadata: {{name: l{n}}}, spec: {}}}\n", spec(n))))
    };
    assert_eq!(apply(&rig, &list(&rig.manifest("a", 0)["spec"], 120)).await.success().lines().count(), 120);
    apply(&rig, &list(&json!({"a": "x".repeat(1 << 20)}), 5000)).await.failure(2, "with its aliases written out");
}

#[tokio::test]
async fn one_bad_lease_keeps_the_whole_file_out() {
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        apply(&rig, LEASE).await.success();
        let stored = rig.lease("a").await;
        let sound = LEASE.replace("name: a", "name: sound");
        for (bad, words) in [
            (format!("{LEASE}  powerdOn: true"), "spec.powerdOn: is not a known field; did you mean poweredOn?"),
            (format!("{LEASE}  poweredOn: 'true'"), "spec.poweredOn: must be true or false"),
            (format!("{LEASE}  templateParameters: {{password: hunter2}}"), "write JSON inside single quotes"),
            (format!("{LEASE}  templateParameters: 'hunter2\n b: ["), "line"),
            (format!("{LEASE}  templateParameters: '{{“a”: hunter2}}'"), "spec.templateParameters"),
            (format!("{LEASE}  templateParameters: '{}'", json!({"a": "x".repeat(300_000)})), "limit of 256 KiB"),
            (format!("{LEASE}  templateID: twice"), "templateID"),
            (LEASE.replace("node-0", "0123"), "spec.externalHostID: must be text; put it in quotes"),
            (LEASE.replace("  templateID: rhel9\n", ""), "spec.templateID: is required"),
            (LEASE.replace("fc830", "h100"), "spec.hostType: cannot be changed"),
            (LEASE.replace("name: a", "name: Web_1"), "metadata.name"),
            (LEASE.replace("name: a", "nam: a"), "metadata.nam"),
            (LEASE.replace("HostLease", "Pod"), "kind: must be HostLease"),
            (format!("```yaml\n{LEASE}```"), "remove the Markdown fence"),
            (sound.clone(), "is there twice"),
            ("just words".into(), "not a lease"),
        ] {
            let output = apply(&rig, &format!("{sound}---\n{bad}\n")).await;
            output.failure(2, words);
            assert!(output.stderr.contains("leases.yaml") && !output.stderr.contains("hunter2"), "{output:#?}");
        }
        apply(&rig, "apiVersion: metal3.io/v1alpha1\nkind: BareMetalHost").await.failure(2, "Metal3's BareMetalHosts");
        apply(&rig, "# nothing\n").await.failure(2, "it holds no lease");
        rig.cli(&["apply", "-f", "missing.yaml"]).await.failure(2, "missing.yaml: cannot read it");
        assert_eq!((rig.lease("sound").await, rig.lease("a").await), (Value::Null, stored));
    }
}

#[tokio::test]
async fn a_lease_that_no_daemon_would_see_is_pointed_out() {
    let rig = Rig::start(Store::HostLease, 0).await;
    apply(&rig, &LEASE.replace("name: a", "name: a\n  namespace: other")).await.failure(2, "kubernetes.namespaces");
    apply(&rig, &LEASE.replace("redfish", "metal3")).await.failure(0, "only once spec.hostClass is redfish");
    let waited = rig.cli(&["apply", "-f", "leases.yaml", "--wait", "--timeout", "10ms"]).await;
    waited.failure(1, "gave up after 10ms: no daemon has taken it up");
}

#[tokio::test]
async fn a_lease_that_is_being_deleted_can_only_be_paused() {
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        rig.create("a", 0, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        assert!(rig.cli(&["delete", "a"]).await.success().ends_with("/a marked for deletion\n"));
        apply(&rig, LEASE).await.failure(2, "it is being deleted");
        for (paused, stored) in [(true, json!("true")), (false, Value::Null)] {
            apply(&rig, &with_pause(paused).replace("rhel9", "other"))
                .await
                .failure(0, "only hostleased.io/paused was applied");
            let lease = rig.lease("a").await;
            assert_eq!(
                (&lease["metadata"]["annotations"]["hostleased.io/paused"], &lease["spec"]["templateID"]),
                (&stored, &json!("rhel9"))
            );
        }
    }
}

#[tokio::test]
async fn a_host_that_is_allocated_in_the_middle_of_an_apply_is_kept() {
    let mut rig = Rig::start(Store::HostLease, 0).await;
    let any_host = LEASE.replace("  hostClass: redfish\n", "").replace("  externalHostID: node-0\n", "");
    apply(&rig, &any_host).await.success();
    let (proxy, lease) = (rig.proxy().await, Mutex::new(Some(format!("{}/a", rig.collection()))));
    let cluster = Cluster::shared().await;
    proxy.on_write(move |moment| {
        let lease = lease.lock().unwrap().take_if(|_| moment == Moment::Before);
        async move {
            if let Some(path) = lease {
                let placed = json!({"spec": {"hostClass": "redfish", "externalHostID": "node-7"}});
                cluster.call(Method::PATCH, &path, &placed).await;
            }
            true
        }
    });
    rig.write("leases.yaml", &any_host.replace("rhel9", "rhel10"));
    Output::of(rig.command(&["apply", "-f", "leases.yaml"])).await.success();
    let spec = &rig.lease("a").await["spec"];
    assert_eq!([&spec["externalHostID"], &spec["hostClass"], &spec["templateID"]], ["node-7", "redfish", "rhel10"]);
}

#[tokio::test]
async fn a_pause_and_a_pending_request_outlast_a_file_that_does_not_mention_them() {
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        rig.write("paused.yaml", &with_pause(true));
        rig.cli(&["apply", "-f", "paused.yaml", "--adopt"]).await.success();
        apply(&rig, LEASE).await.failure(0, "it is paused until");
        assert_eq!(request_on(&rig, "a").await, "adopt");
        assert_eq!(apply(&rig, &with_pause(false)).await.stderr, "");
    }
}

#[tokio::test]
async fn a_name_must_mean_one_lease() {
    let rig = Rig::start(Store::Embedded, 0).await;
    for namespace in ["blue", "green"] {
        rig.create("a", 0, json!({"metadata": {"namespace": namespace}})).await;
    }
    rig.cli(&["delete", "a"]).await.failure(2, "give one of blue/a, green/a");
    for name in ["", "blue/", "a/b/c", "*"] {
        rig.cli(&["delete", name]).await.failure(2, "is not a lease's name");
    }
    assert_eq!(rig.cli(&["delete", "green/a"]).await.success(), "green/a deleted\n");
    assert_eq!(rig.cli(&["delete", "a"]).await.success(), "blue/a deleted\n");
}

#[tokio::test]
async fn a_request_reaches_just_the_leases_that_were_picked() {
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        for (name, rack, class) in [("a", "r4", "redfish"), ("b", "r5", "redfish"), ("c", "r4", "metal3")] {
            rig.create(name, 0, json!({"metadata": {"labels": {"rack": rack}}, "spec": {"hostClass": class}})).await;
        }
        let preview = rig.cli(&["request", "restart", "-l", "rack=r4", "--dry-run"]).await.success();
        assert_eq!(preview, format!("{}/a: restart would be requested\n", rig.namespace()));
        for (arguments, code, words) in [
            (&["restart", "a", "missing"][..], 1, "there is no HostLease named missing"),
            (&["restart", "-l", "rack=r9"], 1, "no lease of the host class redfish matches"),
            (&["restart", "--reason", "Held"], 1, "no lease of the host class redfish matches"),
            (&["restart", "--reason", "Stuck"], 2, "NeedsDecision"),
            (&["restart", "-l", ""], 2, "expected terms"),
            (&["restart", "a", "-l", "rack=r4"], 2, "cannot be used with"),
            (&["restart"], 2, "required"),
            (&["reboot", "a"], 2, "expected one of retry, restart"),
        ] {
            rig.cli(&[&["request"], arguments].concat()).await.failure(code, words);
        }
        assert_eq!(request_on(&rig, "a").await, Value::Null);

        rig.cli(&["request", "restart", "-l", "rack=r4"]).await.success();
        rig.cli(&["request", "retry", "b"]).await.success();
        let requests = [request_on(&rig, "a").await, request_on(&rig, "b").await, request_on(&rig, "c").await];
        assert_eq!(requests, [json!("restart"), json!("retry"), Value::Null]);
    }
}

#[tokio::test]
async fn clear_says_when_there_is_nothing_to_clear() {
    for store in STORES {
        let rig = Rig::start(store, 1).await;
        assert_eq!(rig.cli(&["clear", "node-0"]).await.success(), "node-0 is already clean\n");
        rig.cli(&["clear", "node-9"]).await.failure(1, "is not in the host list");
        assert!(rig.cli(&["clear", "--guard"]).await.success().starts_with("the guard was open"));
        rig.cli(&["clear"]).await.failure(2, "required");
        rig.cli(&["clear", "node-0", "--guard"]).await.failure(2, "cannot be used with");
    }
}
