//! config/admission.yaml and the roles of config/rbac.yaml, on the real API server.

use serde_json::{Value, json};

use crate::support::{
    binary::Output,
    cluster::{Cluster, Method, RBAC, eventually},
    rig::{Rig, Store},
};

const FINALIZERS: [&str; 2] = ["osac.openshift.io/host-management", "osac.openshift.io/baremetalinstance"];

/// Someone with a token, at work on the leases of a rig.
struct User<'a> {
    rig: &'a Rig,
    token: String,
}

impl<'a> User<'a> {
    async fn bound_to(rig: &'a Rig, name: &str, role: &str) -> Self {
        let (cluster, namespace) = (Cluster::shared().await, rig.namespace());
        let named = json!({"metadata": {"name": name}});
        cluster.call(Method::POST, &format!("/api/v1/namespaces/{namespace}/serviceaccounts"), &named).await;
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        });
        cluster.call(Method::POST, &format!("{RBAC}/namespaces/{namespace}/rolebindings"), &binding).await;
        let user = Self { rig, token: cluster.token(namespace, name).await };
        eventually("the role to take effect", async || user.call(Method::GET, "", &Value::Null).await.ok()).await;
        let events = format!("/api/v1/namespaces/{namespace}/events");
        cluster.call_as(&user.token, Method::GET, &events, &Value::Null).await.expect("each role may read Events");
        user
    }

    /// May edit leases in every way, but not their status. It returns once the policy is in force.
    async fn tenant(rig: &'a Rig) -> Self {
        let tenant = Self::bound_to(rig, "tenant", "hostleased-tenant").await;
        let placed = rig.manifest("probe", 0);
        eventually("the policy to take effect", async || tenant.call(Method::POST, "", &placed).await.err()).await;
        tenant
    }

    /// A dry run, which admission judges as any other call. The error is the server's message.
    async fn call(&self, method: Method, name: &str, body: &Value) -> Result<(), String> {
        let path = format!("{}{name}?dryRun=All", self.rig.collection());
        let outcome = Cluster::shared().await.call_as(&self.token, method, &path, body).await;
        outcome.map(drop).map_err(|status| status["message"].to_string())
    }

    async fn patch(&self, name: &str, patch: &Value) -> Result<(), String> {
        self.call(Method::PATCH, &format!("/{name}"), patch).await
    }

    /// Creates a lease that names no host, changed by `patch`.
    async fn create(&self, patch: &Value) -> Result<(), String> {
        let mut manifest = self.rig.manifest("new", 0);
        json_patch::merge(&mut manifest, &json!({"spec": {"hostClass": null, "externalHostID": ""}}));
        json_patch::merge(&mut manifest, patch);
        self.call(Method::POST, "", &manifest).await
    }
}

fn annotation(name: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {format!("hostleased.io/{name}"): value}}})
}

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

/// The lease `plain`, and the lease `marked`, which has everything that only an operator may set.
async fn rig_with_leases(store: Store) -> Rig {
    let rig = Rig::start(store, 0).await;
    rig.create("plain", 0, json!({})).await;
    let annotations = json!({"hostleased.io/paused": "true", "hostleased.io/request": "abandon"});
    rig.create("marked", 1, json!({"metadata": {"annotations": annotations, "finalizers": FINALIZERS}})).await;
    rig
}

#[tokio::test]
async fn what_decides_over_a_host_is_kept_to_operators_and_controllers() {
    let additions = [
        (annotation("request", Some("approve")), "are for operators"),
        (annotation("request", Some("abandon")), "are for operators"),
        (annotation("request", Some(" adopt\n")), "are for operators"),
        (annotation("paused", Some("True")), "hostleased.io/paused"),
        (annotation("power-by", Some("ops")), "another's name"),
        (finalizers(&FINALIZERS[..1]), "management finalizer"),
        (finalizers(&FINALIZERS[1..]), "management finalizer"),
        (json!({"spec": {"hostClass": "other"}}), "spec.hostClass"),
        (json!({"spec": {"externalHostID": "node-9"}}), "spec.externalHostID"),
    ];
    let removals = [
        (annotation("request", None), "are for operators"),
        (annotation("request", Some("retry")), "are for operators"),
        (annotation("paused", None), "hostleased.io/paused"),
        (finalizers(&[]), "management finalizer"),
        (json!({"spec": {"hostClass": null}}), "spec.hostClass"),
        (json!({"spec": {"externalHostID": ""}}), "spec.externalHostID"),
        (json!({"spec": null}), "spec.hostClass"),
    ];
    for store in [Store::HostLease, Store::BareMetalInstance] {
        let rig = rig_with_leases(store).await;
        let tenant = User::tenant(&rig).await;
        let operator = User::bound_to(&rig, "operator", "hostleased-operator").await;
        let daemon = User { rig: &rig, token: Cluster::shared().await.daemon_token().await };
        for (name, cases) in [("plain", &additions[..]), ("marked", &removals)] {
            for (patch, words) in cases {
                let outcome = tenant.patch(name, patch).await;
                assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{patch}: {outcome:?}");
                assert_eq!(operator.patch(name, patch).await, Ok(()), "{patch}");
                assert_eq!(daemon.patch(name, patch).await, Ok(()), "{patch}");
            }
        }
        for (patch, words) in &additions {
            let outcome = tenant.create(patch).await;
            assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{patch}: {outcome:?}");
            assert_eq!(operator.create(patch).await, Ok(()), "{patch}");
        }
    }
}

#[tokio::test]
async fn a_tenant_keeps_the_rest() {
    for store in [Store::HostLease, Store::BareMetalInstance] {
        let rig = rig_with_leases(store).await;
        let tenant = User::tenant(&rig).await;
        let edits = [rig.power(false), json!({"spec": {"templateID": "rhel10"}, "metadata": {"labels": {"a": "b"}}})];
        let requests = ["retry", "restart", "reprovision"].map(|request| annotation("request", Some(request)));
        for patch in edits.iter().chain(&requests).chain([&finalizers(&["example.com/own"])]) {
            assert_eq!(tenant.create(patch).await, Ok(()), "{patch}");
            assert_eq!(tenant.patch("plain", patch).await, Ok(()), "{patch}");
        }
        for patch in &edits {
            assert_eq!(tenant.patch("marked", patch).await, Ok(()), "{patch}");
        }
        assert_eq!(tenant.call(Method::DELETE, "/marked", &Value::Null).await, Ok(()));
    }
}

#[tokio::test]
async fn a_tenant_sets_the_terms_of_a_lease_and_hears_at_once_of_a_slip() {
    let rig = rig_with_leases(Store::HostLease).await;
    let tenant = User::tenant(&rig).await;
    let group = |size| json!({"metadata": {"labels": {"hostleased.io/group": "g"}, "annotations": {"hostleased.io/group-size": size}}});
    let own_name = format!("system:serviceaccount:{}:tenant", rig.namespace());
    rig.patch("plain", annotation("locked", Some("true"))).await;
    rig.patch("plain", annotation("spec-by", Some("ops"))).await;
    for patch in [
        annotation("expires-at", Some("2030-01-31T17:00:00Z")),
        annotation("expires-at", Some(" 2030-01-31t17:00:00.5+05:30")),
        annotation("expires-at", Some("2032-02-29T17:00:00Z")),
        annotation("locked", None),
        annotation("locked", Some("False")),
        annotation("spec-by", None),
        annotation("spec-by", Some(&own_name)),
        group("8"),
    ] {
        assert_eq!(tenant.patch("plain", &patch).await, Ok(()), "{patch}");
    }
    let deadlines = ["2030-01-31", "2030-01-31T17:00:00", "2030-31-01T17:00:00Z", "0001-01-01T00:00:00Z", "14d"];
    let slips = deadlines.map(|text| (annotation("expires-at", Some(text)), "such as 2030-01-31T17:00:00Z"));
    for (patch, words) in slips.into_iter().chain([
        (annotation("expires-at", Some("2030-02-29T17:00:00Z")), "a day that exists"),
        (annotation("expires-at", Some("2032-02-31T17:00:00Z")), "a day that exists"),
        (annotation("expires-at", Some("2030-04-31T17:00:00Z")), "a day that exists"),
        (annotation("locked", Some("yes")), "hostleased.io/locked must be"),
        (annotation("group-size", Some("8")), "with the label"),
        (group("0"), "a whole number"),
    ]) {
        let outcome = tenant.patch("plain", &patch).await;
        assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{patch}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_tenant_runs_the_everyday_commands_under_their_own_name() {
    let (mut rig, cluster) = (Rig::start(Store::HostLease, 1).await, Cluster::shared().await);
    rig.configure(json!({"allocate": true}));
    let daemon = rig.daemon();
    daemon.becomes("Leader").await;
    // A site's configuration need not name the tenant's namespace.
    rig.configure(json!({"kubernetes": {"namespaces": null}}));
    let (kubeconfig, namespace) = (cluster.kubeconfig(&cluster.url, &User::tenant(&rig).await.token), rig.namespace());
    let cli = async |line: &str| {
        let mut command = rig.command(&Vec::from_iter(line.replace("NS", namespace).split(' ')));
        command.env("USER", "bob").env("HOSTLEASED__KUBERNETES__KUBECONFIG", &kubeconfig);
        Output::of(command).await
    };
    for (line, words) in [
        ("lease web -n NS --type fc830 --template rhel9 --for 2d --wait", "web is Ready on node-0"),
        ("extend web -n NS --by 1d -o json", r#""deadlineConfirmed": true"#),
        ("extend -l !tier -n NS --by 1d", "now ends at"),
        ("get NS/web", "hostleased.io/expires-at"),
        ("explain NS/web", "Ready"),
        ("status -n NS", "node-0"),
        ("status -n NS -o json", r#""guardTripped": null"#),
    ] {
        let printed = cli(line).await.success();
        assert!(printed.contains(words), "{line}: {printed}");
    }
    for line in ["history", "usage", "hosts", "cordon node-0 --reason x", "wipe node-0", "clear --guard"] {
        cli(line).await.failure(1, "this is for operators");
    }
    for line in ["status", "get web", "lease db --type fc830"] {
        cli(line).await.failure(1, "their own namespace");
    }
    let mut command = rig.command(&["request", "retry", "--reason", "Ready", "--dry-run"]);
    let config = std::fs::read_to_string(rig.path("config.toml")).unwrap();
    rig.write("config.toml", &config.replace("[kubernetes]", &format!("[kubernetes]\nnamespaces = [\"{namespace}\"]")));
    command.env("HOSTLEASED__KUBERNETES__KUBECONFIG", &kubeconfig);
    assert!(Output::of(command).await.success().contains("web: retry would be requested"));
    // A pause puts off expiry.
    cli("pause NS/web").await.failure(1, "only an operator can set or remove");
    assert!(cli("delete web -n NS --wait").await.success().contains("web is gone"));

    let history = eventually("the release to be recorded", async || {
        let printed: Value = rig.cli(&["history", "-o", "json"]).await.success().parse().unwrap();
        printed["history"].as_array().filter(|all| all.iter().any(|entry| entry["action"] == "released")).cloned()
    });
    let (history, name) = (history.await, format!("system:serviceaccount:{namespace}:tenant"));
    assert!(history.iter().all(|entry| entry["by"] == name), "{history:#?}");
}

#[tokio::test]
async fn a_user_whose_environment_has_no_name_signs_with_that_of_their_uid() {
    let rig = Rig::start(Store::Embedded, 0).await;
    rig.create("a", 0, json!({})).await;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "id -un 2>/dev/null; true"]);
    let name = Output::of(command).await.success();
    assert_eq!(rig.lease("a").await["metadata"]["annotations"]["hostleased.io/spec-by"], name.trim());
}

#[tokio::test]
async fn the_decision_about_anothers_data_is_an_operators() {
    let rig = rig_with_leases(Store::HostLease).await;
    let tenant = User::tenant(&rig).await;
    let operator = User::bound_to(&rig, "operator", "hostleased-operator").await;
    let conditions = [("Ready", "Paused"), ("Stalled", "NeedsDecision")].map(|(name, reason)| {
        json!({"type": name, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2026-01-31T12:00:00Z"})
    });
    rig.patch_status("plain", json!({"conditions": conditions})).await;
    for spelling in ["reprovision", " reprovision\n"] {
        let patch = annotation("request", Some(spelling));
        assert!(tenant.patch("plain", &patch).await.is_err_and(|message| message.contains("NeedsDecision")));
        assert_eq!(operator.patch("plain", &patch).await, Ok(()));
    }
    rig.patch("plain", annotation("request", Some("reprovision"))).await;
    assert_eq!(tenant.patch("plain", &rig.power(false)).await, Ok(()));
}

#[tokio::test]
async fn no_write_makes_or_grows_an_oversized_lease_and_none_other_is_blocked() {
    let (rig, cluster) = (Rig::start(Store::BareMetalInstance, 0).await, Cluster::shared().await);
    let tenant = User::tenant(&rig).await;
    let text = |bytes: usize| "x".repeat(bytes);
    let parameters = |text: String| json!({"spec": {"templateParameters": text}});
    let names = |count: usize| (0..count).map(|n| format!("example.com/n{n}"));
    let labels = |count: usize| Value::from_iter(names(count).map(|name| (name, "")));
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Pool", "name": text(70_000), "uid": "1"});
    assert_eq!(tenant.create(&parameters(text(256 * 1024))).await, Ok(()));
    for patch in [
        parameters(text(256 * 1024 + 1)),
        parameters("é".repeat(200_000)),
        json!({"spec": {"templateID": text(70_000)}}),
        json!({"spec": {"selector": {"hostSelector": {"a": text(70_000)}}}}),
        json!({"spec": {"networkAttachments": [{"subnetRef": "a", "securityGroupRefs": [text(70_000)]}]}}),
        json!({"metadata": {"labels": labels(2000)}}),
        json!({"metadata": {"finalizers": Vec::from_iter(names(2000))}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ] {
        let outcome = tenant.create(&patch).await;
        assert!(outcome.as_ref().is_err_and(|message| message.contains("than the limit")), "{outcome:.200?}");
    }

    // One from before the policy. Only this test uses the label that exempts it.
    let binding = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/hostleased";
    let unlabelled = json!({"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]});
    cluster.call(Method::PATCH, binding, &json!({"spec": {"matchResources": {"objectSelector": unlabelled}}})).await;
    let mut old = rig.manifest("old", 0);
    old["metadata"]["labels"] = json!({"exempt": ""});
    (old["spec"]["templateParameters"], old["spec"]["inventorylabels"]) = (text(300_000).into(), labels(2000));
    eventually("the exemption", async || cluster.try_call(Method::POST, &rig.collection(), &old).await.ok()).await;
    rig.patch("old", json!({"metadata": {"labels": null}})).await;

    for patch in [parameters(text(300_001)), json!({"spec": {"externalHostName": "a"}})] {
        assert!(tenant.patch("old", &patch).await.is_err_and(|message| message.contains("than the limit")));
    }
    for patch in [parameters(text(299_999)), rig.power(false), annotation("request", Some("retry"))] {
        assert_eq!(tenant.patch("old", &patch).await, Ok(()));
    }
    let daemon = User { rig: &rig, token: cluster.daemon_token().await };
    assert_eq!(daemon.patch("old", &finalizers(&FINALIZERS)).await, Ok(()));
    assert_eq!(tenant.call(Method::DELETE, "/old", &Value::Null).await, Ok(()));
}

#[tokio::test]
async fn the_manual_gives_the_daemon_and_an_operator_what_each_needs() {
    let (mut rig, cluster) = (Rig::start(Store::HostLease, 1).await, Cluster::shared().await);
    cluster.follow_manual("kubernetes.md", "A kubeconfig for the daemon", &[], &rig.path("")).await;
    rig.configure(json!({"kubernetes": {"kubeconfig": "kubeconfig"}}));
    Output::of(rig.command(&["check"])).await.success();
    rig.write("a.json", &rig.manifest("a", 0).to_string());
    Output::of(rig.command(&["apply", "-f", "a.json"])).await.failure(1, "name an operator's kubeconfig");

    let operator = User::bound_to(&rig, "operator", "hostleased-operator").await;
    let (home, account) = (&rig.namespaces.as_ref().unwrap().home, format!("{}:operator", rig.namespace()));
    cluster
        .kubectl(&["create", "rolebinding", "ops", "-n", home, "--role", "hostleased", "--serviceaccount", &account])
        .await;
    let as_operator = async |arguments: &[&str]| {
        let mut command = rig.command(arguments);
        command.env("HOSTLEASED__KUBERNETES__KUBECONFIG", cluster.kubeconfig(&cluster.url, &operator.token));
        Output::of(command).await
    };
    eventually("the role to take effect", async || as_operator(&["status"]).await.code.filter(|code| *code == 0)).await;
    let _daemon = rig.daemon();
    as_operator(&["apply", "-f", "a.json", "--wait"]).await.success();
    as_operator(&["request", "approve", "--reason", "Ready"]).await.success();
    as_operator(&["clear", "--guard"]).await.success();
    as_operator(&["delete", "a", "--wait"]).await.success();
}
