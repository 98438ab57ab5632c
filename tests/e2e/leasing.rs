//! `lease`, `extend`, `pause`, `resume`, `get`, `delete` for many, and what `apply` foretells.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    binary::{Daemon, Output, hostleased},
    cluster::{Cluster, Method, eventually},
    rig::{Rig, Store},
    tools::repository,
};

const STORES: [Store; 2] = [Store::Embedded, Store::HostLease];
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPFf1woZ94YJnrcZ+kvoeJwMNjrDeS1m59ynuWD7hihl you@example.com";

async fn cli(rig: &Rig, line: &str) -> Output {
    rig.cli(&line.split(' ').collect::<Vec<_>>()).await
}

async fn json_of(rig: &Rig, line: &str) -> Value {
    serde_json::from_str(&cli(rig, &format!("{line} -o json")).await.success()).unwrap()
}

/// One field of each lease that a command reports.
async fn each(rig: &Rig, line: &str, field: &str) -> Value {
    json_of(rig, line).await["leases"].as_array().unwrap().iter().map(|lease| lease[field].clone()).collect()
}

async fn annotation(rig: &Rig, lease: &str, name: &str) -> Value {
    rig.lease(lease).await["metadata"]["annotations"][format!("hostleased.io/{name}")].clone()
}

async fn allocating(store: Store, hosts: usize) -> Rig {
    let mut rig = Rig::start(store, hosts).await;
    rig.configure(json!({"allocate": true}));
    rig
}

#[tokio::test]
async fn a_group_is_leased_exported_and_returned() {
    for store in [Store::Embedded, Store::BareMetalInstance] {
        let rig = allocating(store, 2).await;
        let (_daemon, namespace) = (rig.daemon(), rig.namespace());
        rig.write("key.pub", &format!("{KEY}\r\n"));
        let order = "lease web --type fc830 --count 2 --template rhel9 --ssh-key key.pub --set hostname=a=b --for 14d";
        let printed = cli(&rig, &format!("{order} --wait")).await.success();
        assert!(
            printed.lines().last().unwrap().starts_with(&format!("{namespace}/web-2 is Ready on node-")),
            "{printed}"
        );
        let parameters = rig.lease("web-1").await["spec"]["templateParameters"].as_str().unwrap().parse::<Value>();
        assert_eq!(parameters.unwrap(), json!({"sshPublicKeys": [KEY], "hostname": "a=b"}));
        let page = cli(&rig, "explain web-1").await.success();
        assert!(page.contains("group: web, of 2 leases") && page.contains("in 13d23h"), "{page}");
        assert!(cli(&rig, "status").await.success().contains("EXPIRES"));

        cli(&rig, order).await.failure(1, "web-1 exists already");
        rig.write("web.yaml", &cli(&rig, "get web-1 web-2 -o yaml").await.success());
        assert_eq!(each(&rig, "apply -f web.yaml --wait", "result").await, json!(["unchanged", "unchanged"]));

        let printed = cli(&rig, "delete -l hostleased.io/group=web --wait").await.success();
        assert!(printed.contains("node-0 will be wiped") && printed.contains("node-1 will be wiped"), "{printed}");
        assert_eq!(
            rig.launched().iter().map(|name| name.contains("delete")).collect::<Vec<_>>(),
            [false, false, true, true]
        );
    }
}

#[tokio::test]
async fn lease_says_early_what_cannot_work_and_makes_nothing() {
    let mut rig = allocating(Store::Embedded, 2).await;
    rig.configure(json!({"expiry": {"max": "30d"}, "quota": [{"namespace": "*", "hosts": 1}]}));
    rig.write("key", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n");
    for (arguments, words) in [
        ("web --type fc803", "did you mean fc830?"),
        ("web --host node-7", "there is no host node-7"),
        ("web --host node-0 --type gpu", "is of type fc830"),
        ("web --type fc830 --for 31d", "expiry.max, which is 30d"),
        ("web --type fc830 --count 2 --template rhel9 --ssh-key key", "private key"),
        ("web --type fc830 --set hunter2", "hostname=web-1"),
        ("web --type fc830 --template rhel-9", "such as debian12"),
        ("web -l rack=r1,rack=r2", "given twice"),
        ("Web --type fc830", "lower-case"),
    ] {
        let output = cli(&rig, &format!("lease {arguments}")).await;
        output.failure(2, words);
        assert!(!output.stderr.contains("hunter2"), "{output:#?}");
    }
    cli(&rig, "lease web --type fc830 --count 2 --dry-run").await.failure(0, "quota");
    let printed =
        json_of(&rig, "lease ml/web -l hostleased.io/gpus>=8 --image https://a.example/x.iso --dry-run").await;
    let spec = json!({
        "hostType": "*",
        "externalHostID": "",
        "selector": {"hostSelector": {"hostleased.io/gpus": ">=8"}},
        "templateID": "iso",
        "templateParameters": r#"{"imageURL":"https://a.example/x.iso"}"#,
        "poweredOn": true,
    });
    assert_eq!((&printed["items"][0]["metadata"]["namespace"], &printed["items"][0]["spec"]), (&json!("ml"), &spec));
    rig.configure(json!({"allocate": false}));
    cli(&rig, "lease web --type fc830").await.failure(1, "allocation is off");
    assert!(!rig.path("state").exists());
}

#[tokio::test]
async fn a_name_that_is_taken_meanwhile_is_left_alone_and_no_half_group_remains() {
    let mut rig = allocating(Store::HostLease, 0).await;
    let (proxy, cluster) = (rig.proxy().await, Cluster::shared().await);
    // The proxy leads in as the daemon, which may neither create nor delete a lease.
    let (role, account) = ("--clusterrole=hostleased-tenant", "--serviceaccount=hostleased:hostleased");
    cluster.kubectl(&["create", "rolebinding", "person", "-n", rig.namespace(), role, account]).await;
    let (token, trial) = (cluster.daemon_token().await, format!("{}?dryRun=All", rig.collection()));
    let is_let_in = async || cluster.call_as(&token, Method::POST, &trial, &rig.manifest("a", 0)).await.ok();
    eventually("the role to take effect", is_let_in).await;
    let rival = std::sync::Mutex::new(Some((rig.collection(), rig.manifest("web-2", 5))));
    proxy.on_write(move |_| {
        let rival = rival.lock().unwrap().take();
        async move {
            if let Some((path, manifest)) = rival {
                cluster.call(Method::POST, &path, &manifest).await;
            }
            true
        }
    });
    let output = Output::of(rig.command(&["lease", "web", "--type", "fc830", "--count", "3"])).await;
    output.failure(1, "web-2: it exists already. The rest of the group has been removed");
    assert_eq!(each(&rig, "status", "template").await, json!(["rhel9"]));
}

#[tokio::test]
async fn apply_keeps_the_terms_that_its_file_does_not_mention() {
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        let apply = async |terms: Value| {
            let mut manifest = rig.manifest("a", 0);
            manifest["metadata"]["annotations"] = terms;
            rig.write("a.json", &manifest.to_string());
            cli(&rig, "apply -f a.json").await
        };
        apply(json!({"hostleased.io/expires-at": "2100-01-01T00:00:00Z", "hostleased.io/locked": "true"}))
            .await
            .success();
        cli(&rig, "extend a --by 1d").await.success();
        assert_eq!(each(&rig, "pause a", "result").await, json!(["paused"]));
        for _ in 0..2 {
            assert!(apply(Value::Null).await.success().ends_with("/a unchanged\n"));
        }
        apply(json!({"hostleased.io/expires-at": "tomorrow"})).await.failure(2, "such as 2030-01-31T17:00:00Z");
        apply(json!({"hostleased.io/locked": "yes"})).await.failure(2, "must be \"true\" or \"false\"");
        let terms = async || {
            json!([
                annotation(&rig, "a", "expires-at").await,
                annotation(&rig, "a", "locked").await,
                annotation(&rig, "a", "paused").await
            ])
        };
        assert_eq!(terms().await, json!(["2100-01-02T00:00:00Z", "true", "true"]));

        cli(&rig, "resume a").await.success();
        apply(json!({"hostleased.io/expires-at": ""})).await.failure(0, "removes its deadline");
        assert_eq!(terms().await, json!([null, "true", null]));
    }
}

#[tokio::test]
async fn apply_foretells_imaging_and_a_lock_or_an_expiry_ends_its_wait() {
    let rig = Rig::start(Store::HostLease, 1).await;
    let _daemon = rig.daemon();
    // Another manager owns this field, so it stays although the file lacks it.
    rig.create("a", 0, json!({"spec": {"networkClass": "vlan"}})).await;
    rig.ready("a").await;
    let apply = async |patch: Value, options: &str| {
        let mut manifest = rig.manifest("a", 0);
        json_patch::merge(&mut manifest, &patch);
        rig.write("a.json", &manifest.to_string());
        cli(&rig, &format!("apply -f a.json {options}")).await
    };
    let other = json!({"spec": {"templateID": "rhel10"}});
    for (patch, words) in [
        (json!({}), "would be left alone"),
        (other.clone(), "would be imaged again"),
        (rig.power(false), "would be powered off"),
        (json!({"metadata": {"name": "b"}}), "would be created"),
    ] {
        let printed = apply(patch, "--dry-run").await.success();
        assert!(printed.contains(words), "{printed}");
    }
    assert_eq!((&rig.lease("a").await["metadata"]["generation"], rig.lease("b").await), (&json!(1), Value::Null));

    rig.patch("a", json!({"metadata": {"annotations": {"hostleased.io/locked": "true"}}})).await;
    let output = apply(other, "--wait").await;
    output.failure(1, "Locked");
    assert!(output.stdout.contains("it will wait, locked"), "{output:#?}");
    let ended = json!({"metadata": {"annotations": {"hostleased.io/expires-at": "2020-01-01T00:00:00Z"}}});
    rig.patch("a", ended).await;
    rig.reason("a", "Expired").await;
    apply(json!({}), "--wait").await.failure(1, "hostleased extend");
    cli(&rig, "extend a --by 1h").await.success();
    apply(json!({}), "--wait").await.success();
    assert_eq!(rig.launched().len(), 1);
}

#[tokio::test]
async fn extend_and_delete_check_every_lease_before_they_change_any() {
    let mut rig = Rig::start(Store::Embedded, 1).await;
    let member = |namespace: &str| json!({"metadata": {"namespace": namespace, "labels": {"tier": "web"}}});
    for (name, namespace) in [("a", "blue"), ("b", "blue"), ("c", "green")] {
        rig.create(name, 7, member(namespace)).await;
    }
    cli(&rig, "extend a --until 2100-01-01T00:00:00+02:00").await.success();
    cli(&rig, "extend a b --by 1d").await.failure(1, "blue/b: it has no deadline");
    cli(&rig, "extend a --until 2020-01-01T00:00:00Z").await.failure(2, "has passed");
    assert_eq!(each(&rig, "extend -l tier=web --by 1d", "expiresAt").await, json!(["2100-01-01T22:00:00Z"]));
    rig.configure(json!({"expiry": {"max": "30d"}}));
    cli(&rig, "extend b --until 2100-01-01T00:00:00Z").await.failure(1, "expiry.max");

    cli(&rig, "wipe node-0").await.success();
    for (line, code, words) in [
        ("delete a missing", 1, "there is no HostLease named missing"),
        ("delete -l tier=web", 2, "several namespaces (blue, green)"),
        ("delete -l !tier -A", 1, "no lease matches"),
        ("delete a hostleased.io/node-0", 1, "is the wipe of a host"),
        ("get node-0", 1, "is the wipe of a host"),
        ("extend node-0 --by 1d", 1, "is the wipe of a host"),
        ("explain node-0", 0, ""),
        ("request abandon hostleased.io/node-0 -o json", 0, ""),
    ] {
        cli(&rig, line).await.failure(code, words);
    }
    assert_eq!(each(&rig, "delete -l tier=web -A --dry-run", "name").await, json!(["a", "b", "c"]));
    assert_eq!(each(&rig, "status -n blue", "name").await, json!(["a", "b"]));
    cli(&rig, "delete -f c.json").await.success();
    let config = rig.path("config.toml");
    Output::of(hostleased(&["-c", config.to_str().unwrap(), "delete", "-n", "blue", "-l", "tier=web"])).await.success();
    assert_eq!(each(&rig, "status", "name").await, json!(["node-0"]));
}

#[tokio::test]
async fn on_a_terminal_delete_asks_before_it_ends_more_than_one() {
    let rig = Rig::start(Store::Embedded, 0).await;
    for name in ["a", "b"] {
        rig.create(name, 0, json!({})).await;
    }
    let line = format!("'{}' delete a b -c config.toml", env!("CARGO_BIN_EXE_hostleased"));
    for (answer, code, left) in [("\n", 1, json!(["a", "b"])), ("y\n", 0, json!([]))] {
        // util-linux's `script` gives the command a terminal.
        let mut command = Command::new("script");
        command.args(["-qec", &line, "/dev/null"]).current_dir(rig.path(""));
        command.stdin(fs::File::open(rig.write("answer", answer)).unwrap());
        let output = Output::of(command).await;
        assert!(output.code == Some(code) && output.stdout.contains("Delete 2 leases"), "{output:#?}");
        assert_eq!(each(&rig, "status", "name").await, left);
    }
}

#[tokio::test]
async fn the_readmes_lease_command_works() {
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    let line = readme.lines().find_map(|line| line.strip_prefix("$ hostleased ")).unwrap();
    let rig = allocating(Store::Embedded, 1).await;
    let _daemon = rig.daemon();
    rig.write("key.pub", KEY);
    let printed = cli(&rig, &line.replace("~/.ssh/id_ed25519.pub", "key.pub")).await.success();
    assert!(printed.starts_with("default/web created\ndefault/web is Ready on node-0. "), "{printed}");
}

#[tokio::test]
async fn the_daemons_limits_count_and_not_those_of_the_caller() {
    for store in STORES {
        let mut rig = allocating(store, 2).await;
        cli(&rig, "lease a --type fc830 --for 3m").await.failure(0, "no daemon is running, so the deadline of 1 lease");
        cli(&rig, "extend a --by 3m").await.failure(0, "that is 3 minutes");
        assert_eq!(each(&rig, "extend a --by 1d", "deadlineConfirmed").await, json!([false]));
        assert!(cli(&rig, "explain a").await.success().contains("grace: not known"));

        let mut command = rig.command(&["run"]);
        command.envs([("HOSTLEASED__EXPIRY__MAX", "30d"), ("HOSTLEASED__EXPIRY__DELETE_AFTER", "3d")]);
        let _daemon = Daemon::spawn(command, &rig.path("daemon.log"));
        rig.ready("a").await;
        let page = cli(&rig, "explain a").await.success();
        assert!(page.contains("off for 3d, it is deleted and wiped"), "{page}");
        let output = cli(&rig, "extend a --by 60d").await;
        output.failure(1, "it may be at most 30d");
        assert_eq!(output.stdout, "");
        // It counts from the deadline in force, and not from the one that was ignored.
        assert_eq!(each(&rig, "extend a --by 1d", "deadlineConfirmed").await, json!([true]));
        cli(&rig, "lease b --type fc830 --for 60d --wait").await.failure(1, "it may be at most 30d");
        let far = json!({"metadata": {"annotations": {"hostleased.io/expires-at": "2100-01-01T00:00:00Z"}}});
        let mut manifest = json_of(&rig, "get a").await;
        json_patch::merge(&mut manifest, &far);
        rig.write("a.json", &manifest.to_string());
        cli(&rig, "apply -f a.json").await.failure(1, "it may be at most 30d");
        rig.configure(json!({"expiry": {"delete_after": "300d"}}));
        assert!(cli(&rig, "explain a").await.success().contains("off for 3d"));
    }
}

#[tokio::test]
async fn apply_ends_no_lease_sooner_unless_it_is_told_to() {
    let (past, near, far) = ("2020-01-01T00:00:00Z", "2100-01-01T00:00:00Z", "2100-02-01T00:00:00Z");
    for store in STORES {
        let rig = Rig::start(store, 0).await;
        for (deadline, options, code, words, stored) in [
            (Some(past), " --adopt", 2, "add --shorten", None),
            (None, "", 0, "", None),
            (Some(past), "", 0, "it stays without a deadline", None),
            (Some(far), "", 0, "", Some(far)),
            (Some(near), "", 0, "it keeps its later deadline", Some(far)),
            (Some(past), " --dry-run", 0, "it keeps its later deadline", Some(far)),
            (Some(near), " --shorten", 0, "brings its deadline forward", Some(near)),
            (Some(past), " --shorten", 0, "brings its deadline forward", Some(past)),
        ] {
            let mut manifest = rig.manifest("a", 0);
            manifest["metadata"]["annotations"] = json!({"hostleased.io/expires-at": deadline});
            rig.write("a.json", &manifest.to_string());
            cli(&rig, &format!("apply -f a.json{options}")).await.failure(code, words);
            assert_eq!(annotation(&rig, "a", "expires-at").await, json!(stored), "{deadline:?}{options}");
        }
    }
}

#[tokio::test]
async fn delete_refuses_a_lease_that_may_not_be_the_one_meant() {
    let rig = allocating(Store::Embedded, 2).await;
    cli(&rig, "lease web --type fc830 --count 2").await.success();
    for line in ["extend web --by 1d", "delete web", "pause web -n default", "get default/web"] {
        cli(&rig, line).await.failure(1, "`-n default -l hostleased.io/group=web`");
    }
    rig.create("web", 1, json!({"metadata": {"namespace": "ml"}})).await;
    cli(&rig, "delete web").await.failure(2, "both a lease and a group: give ml/web");
    cli(&rig, "delete web -n ml --dry-run").await.success();

    for (host, metadata, options, code, words) in [
        (0, json!({}), "-n ml", 1, "the file has it on node-0, and it is on node-1"),
        (1, json!({"uid": "earlier"}), "-n ml", 1, "another uid"),
        (1, json!({"namespace": "ml"}), "-n default", 2, "is not in the namespace default"),
        (1, json!({"uid": rig.lease("web").await["metadata"]["uid"]}), "-n ml", 0, ""),
    ] {
        let mut manifest = rig.manifest("web", host);
        json_patch::merge(&mut manifest, &json!({"metadata": metadata}));
        rig.write("old.json", &manifest.to_string());
        cli(&rig, &format!("delete -f old.json {options}")).await.failure(code, words);
        assert_eq!(rig.lease("web").await.is_null(), code == 0);
    }

    let mut manifest = rig.manifest("web-3", 0);
    let metadata = json!({"labels": {"hostleased.io/group": "web"}, "annotations": {"hostleased.io/lock": "true"}});
    json_patch::merge(&mut manifest, &json!({"metadata": metadata, "spec": {"hostClass": null, "externalHostID": ""}}));
    rig.write("slips.json", &manifest.to_string());
    let output = cli(&rig, "apply -f slips.json --dry-run").await;
    output.failure(0, "hostleased.io/lock has no effect");
    output.failure(0, "placed alone");
}
