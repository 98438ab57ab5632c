use std::{fs::File, path::Path, time::Duration};

use super::{AAP, Site, assert_refused};
use crate::config::{Config, Policy, load};

#[test]
fn what_is_left_out_has_its_default() {
    let site = Site::new();
    let config = site.load("# defaults").unwrap();
    assert_eq!(*config.policy, Policy::default());
    assert_eq!(
        (config.listen.to_string().as_str(), &*config.state_dir),
        ("127.0.0.1:9464", Path::new("/var/lib/hostleased"))
    );
    assert!(config.kubernetes.is_none() && config.aap.is_none());
    assert_eq!(*site.load(AAP).unwrap().policy, Policy { aap_configured: true, ..Policy::default() });
}

#[test]
fn an_empty_kubernetes_table_selects_the_cluster() {
    for (name, contents) in
        [("c.toml", "hosts = []\n[kubernetes]"), ("c.yaml", "kubernetes:"), ("c.yml", "kubernetes: {}")]
    {
        let kubernetes = Site::new().load_with(name, contents, &[]).unwrap().kubernetes.unwrap();
        assert_eq!((kubernetes.home_namespace.as_str(), kubernetes.lease_duration.as_secs()), ("hostleased", 15));
    }
}

#[test]
fn values_stay_text_and_label_keys_keep_case_and_dots() {
    let yaml = "shard: 1.10\nhosts:\n- {id: 007, address: a, serial: 1e3, labels: {example.io/Zone: no}}";
    let toml = "shard = 1.10\n[[hosts]]\nid = '007'\naddress = 'a'\nserial = 1e3\nlabels = {'example.io/Zone' = 'no'}";
    for (name, contents) in [("c.yaml", yaml), ("c.toml", toml)] {
        let config = Site::new().load_with(name, contents, &[]).unwrap();
        let host = &config.hosts["007"];
        assert_eq!((config.policy.shard.as_deref(), host.serial.as_deref()), (Some("1.10"), Some("1e3")));
        assert_eq!(host.labels["example.io/Zone"], "no");
    }
}

#[test]
fn the_environment_overrides_the_file_key_by_key() {
    let variables = [
        ("HOSTLEASED__POWER__TIMEOUT", "9s"),
        ("HOSTLEASED__POWER__DRIFT_INTERVAL_WITH_EVENTS", "5m"),
        ("HOSTLEASED__SHARD", "01"),
        ("HOSTLEASED__KUBERNETES__NAMESPACES", "b, a"),
        ("HOSTLEASED_PORT", "set by Kubernetes for a Service of this name"),
        ("STATE_DIRECTORY", "/state:/other"),
    ];
    let config = Site::new().load_with("c.toml", "[power]\ntimeout = '1s'\ndrift_interval = '2s'", &variables).unwrap();
    assert_eq!((config.policy.power.timeout.as_secs(), config.policy.power.drift_interval.as_secs()), (9, 2));
    assert_eq!(config.policy.power.drift_interval_with_events.map(|it| it.as_secs()), Some(300));
    assert_eq!((config.policy.shard.as_deref(), &*config.state_dir), (Some("01"), Path::new("/state")));
    assert_eq!(config.kubernetes.unwrap().namespaces, ["a", "b"]);
}

#[test]
fn a_bad_variable_is_named() {
    for name in
        ["POWER__TIMEOUT", "POWER__TIMEOTU", "POWR__TIMEOUT", "BMC__PASSWORD", "HOSTS", "HOSTS[9999999999]", "AAP"]
    {
        let name = format!("HOSTLEASED__{name}");
        let section = name.trim_end_matches("__TIMEOUT");
        assert_refused(Site::new().load_with("c.toml", "# defaults", &[(&name, "hunter2")]), &[section]);
    }
}

#[test]
fn paths_start_at_the_config_file() {
    let site = Site::new();
    let config =
        site.load_with("etc/c.toml", "state_dir = 's'\nkubernetes.kubeconfig = 'k'", &[("STATE_DIRECTORY", "/x")]);
    let config = config.unwrap();
    assert_eq!(
        (config.state_dir, config.kubernetes.unwrap().kubeconfig),
        (site.path("etc/s"), Some(site.path("etc/k")))
    );
}

#[test]
fn template_names_follow_the_prefix_and_the_kind() {
    let toml =
        format!("kubernetes.kind = 'BareMetalInstance'\n{AAP}template_prefix = 'x'\ndeprovision_template = 'Wipe it'");
    let jobs = Site::new().load(&toml).unwrap().policy.jobs.clone();
    assert_eq!([jobs.provision_template, jobs.deprovision_template], ["x-create-bare-metal-instance", "Wipe it"]);
}

#[test]
fn a_mistake_is_refused_with_its_place_key_and_remedy() {
    let site = Site::new();
    let cases: &[(&str, &[&str])] = &[
        (
            "[power]\n drift_intervall = '1s'",
            &["config.toml, line 2, column 2: power.drift_intervall", "drift_interval?"],
        ),
        ("[power]\ndrift_interval_with_events = 'seldom'", &["line 2", "power.drift_interval_with_events"]),
        ("\n[powr]\ntimeout = '1s'", &["line 2", "did you mean power?"]),
        ("[retry]\nlisten = 'x'", &["retry.listen", "initial, max, stalled"]),
        ("[bmc]\npassword = 'hunter2'", &["line 2", "bmc.password", "password_file"]),
        ("[bmc]\npassword = hunter2", &["line 2, column 12", "not valid TOML"]),
        ("# hunter2\nlisten = 'a'\nlisten = 'hunter2'", &["line 3", "duplicate"]),
        ("\n", &["the file is empty"]),
        ("shard =\u{a0}'a'", &["line 1", "no-break space"]),
        ("shard = “a”", &["line 1", "curly quotes"]),
        ("power = 'hunter2'", &["power: must be a table"]),
        ("power.timeout = 'hunter2'", &["power.timeout", "\"30s\""]),
        ("power.timeout = 30", &["power.timeout", "with a unit"]),
        ("power.timeout = '0s'", &["from \"1ms\""]),
        ("power.timeout = '99999999999999999999s'", &["to \"365d\""]),
        ("power.timeout = '5M'", &["five minutes"]),
        ("power.timeout = ['5m']", &["not a list"]),
        ("power.stagger.label = 'rack'", &["power.stagger.interval: is missing"]),
        ("guard.max_disruptions = 1.6", &["guard.max_disruptions", "whole number"]),
        ("guard.max_disruptions = 0", &["from 1"]),
        ("[guard]", &["guard.max_disruptions: is missing"]),
        ("retry.initial = '2m'", &["retry.initial", "retry.max"]),
        ("paused = 'maybe'", &["true or false"]),
        ("shard = ''", &["shard: is empty"]),
        ("shard = 'row a'", &["shard", "Kubernetes"]),
        ("listen = ':80'", &["listen", "127.0.0.1:9464"]),
        ("state_dir = '~/state'", &["not expanded"]),
        ("kubernetes.namespaces = ['Osac']", &["kubernetes.namespaces", "lower-case"]),
        ("kubernetes.kind = 'Pod'", &["HostLease"]),
        ("kubernetes.lease_duration = '1500ms'", &["whole number of seconds"]),
        ("[aap]", &["aap.url: is missing"]),
        ("aap.url = 'aap.example.com'", &["aap.url", "https://"]),
        ("aap.url = 'https://admin:hunter2@aap'", &["aap.url", "token_file"]),
        ("[hosts]\nid = 'a'", &["[[hosts]]"]),
        ("hosts_file = 'none.csv'", &["none.csv: cannot read it"]),
    ];
    for (toml, parts) in cases {
        assert_refused(site.load(toml), parts);
    }
}

#[test]
fn bad_yaml_is_refused_with_its_place() {
    let bomb: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let cases: &[(&str, &[&str])] = &[
        ("bmc:\n  password: hunter2\n username: [", &["c.yaml, line 3", "bad syntax"]),
        ("shard:\u{a0}a\npaused: true", &["no-break space"]),
        ("shard: a\nshard: hunter2", &["line 2", "already set at line 1"]),
        ("shard: a\n---\npaused: true", &["line 3", "second document"]),
        ("shard: !vault hunter2", &["line 1", "tag"]),
        ("shard:", &["shard: is empty"]),
        ("hunter2", &["must be a table"]),
        ("a: &a [*a]", &["its own anchor"]),
        (&"[".repeat(100), &["c.yaml"]),
        (&format!("k0: &a0 {}\n{bomb}", "x".repeat(1000)), &["limit of 3000000 values"]),
    ];
    for (yaml, parts) in cases {
        assert_refused(Site::new().load_with("c.yaml", yaml, &[]), parts);
    }
}

#[test]
fn a_file_past_the_size_limit_is_refused() {
    let site = Site::new();
    File::create(site.path("big.toml")).unwrap().set_len((64 << 20) + 1).unwrap();
    assert_refused(load(&site.path("big.toml")), &["big.toml", "64 MiB"]);
}

#[test]
fn a_reload_names_and_keeps_what_needs_a_restart() {
    let site = Site::new();
    site.write("other", "another AAP's token");
    let running = site.load(&format!("shard = 'a'\n[kubernetes]\n{AAP}")).unwrap();
    let new = "listen = '[::1]:1'\nallocate = true\npaused = true\nhosts = [{id = 'a', address = 'a'}]
        kubernetes.namespaces = ['x']\naap = {url = 'https://other', token_file = 'other', template_prefix = 'x'}";
    let new = site.load(new).unwrap();
    assert_eq!(running.needs_restart(&new), ["listen", "shard", "kubernetes.namespaces", "aap.url"]);
    assert_eq!(running.needs_restart(&site.load("shard = 'a'").unwrap()), ["kubernetes", "aap"]);

    let applied = new.keeping_fixed_settings_of(&running);
    assert_eq!(running.needs_restart(&applied), [""; 0]);
    assert_eq!(*applied.policy, Policy { allocate: true, paused: true, ..(*running.policy).clone() });
    assert_eq!((&applied.aap, applied.hosts.len()), (&running.aap, 1));
}

#[test]
fn a_reload_applies_the_other_aap_settings() {
    let site = Site::new();
    let running = site.load(AAP).unwrap();
    let new = site.load(&format!("{AAP}request_timeout = '1s'\nmax_running = 3")).unwrap();
    assert_eq!(running.needs_restart(&new), [""; 0]);
    let applied = new.keeping_fixed_settings_of(&running);
    assert_eq!(
        (applied.aap.unwrap().request_timeout, applied.policy.jobs.max_running),
        (Duration::from_secs(1), Some(3))
    );
}

#[test]
fn warnings_are_summarised() {
    let site = Site::new();
    let safe = format!("hosts_file = 'hosts.csv'\nbmc = {{username = 'root', password_file = 'secret'}}\n{AAP}");
    site.write("hosts.csv", "id,address,serial\na,a,7XK2M13");
    assert_eq!(site.load(&safe).unwrap().warnings(), [""; 0]);

    let insecure: String = (0..10).map(|n| format!("n{n},n{n},yes,\n")).collect();
    site.write("hosts.csv", format!("id,address,insecure,serial\n{insecure}plain,http://plain,,N/A"));
    let warnings = site.load(&format!("{safe}insecure = true")).unwrap().warnings();
    let starts = ["plain: plain HTTP", "n0, n1, n2 and 7 more: insecure", "plain: the serial", "aap.insecure"];
    assert!(
        warnings.len() == 4 && warnings.iter().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{warnings:?}"
    );
}

#[test]
fn the_safety_windows_follow_retry_stalled_until_they_are_set() {
    let site = Site::new();
    let load = |rest: &str| site.load(&format!("retry.stalled = '1m'\n{AAP}{rest}")).unwrap();
    let warned = |config: &Config| {
        ["bmc.lockout_window", "aap.duplicate_watch"].map(|key| config.warnings().iter().any(|line| line.contains(key)))
    };
    let minutes = |config: &Config| {
        [config.policy.retry.lockout_window, config.policy.retry.duplicate_watch].map(|window| window.as_secs() / 60)
    };
    let following = load("");
    assert_eq!((minutes(&following), warned(&following)), ([1, 1], [true, true]));
    let set = load("duplicate_watch = '5m'\nmax_launches_per_hour = 3\n[bmc]\nlockout_window = '1h'");
    assert_eq!((minutes(&set), warned(&set), set.policy.jobs.max_launches_per_hour), ([60, 5], [false, false], 3));
    assert_refused(site.load("hosts = [{id = 'a', address = 'a', lockout_window = '1h'}]"), &["unknown key"]);
}

#[test]
fn receipts_are_required_only_on_request() {
    let required = |rest: &str| Site::new().load(&format!("{AAP}{rest}")).unwrap().policy.jobs.require_receipt;
    assert_eq!([required(""), required("require_receipt = true")], [false, true]);
}
