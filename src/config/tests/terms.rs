//! The settings for the hosts' states, for expiry and for quotas.

use std::time::Duration;

use super::{AAP, Site, assert_refused};
use crate::config::{ExpiryPolicy, GuardScope, InventoryPolicy, Quota};

const HOSTS: &str = "bmc = {username = 'root', password_file = 'secret'}
hosts = [{id = 'a', address = 'a', type = 'gpu', labels = {rack = 'r4', status = 'In use'}}, {id = 'b', address = 'b'}]
";

fn quota(namespace: Option<&str>, host_type: Option<&str>, hosts: usize) -> Quota {
    Quota { namespace: namespace.map(Into::into), host_type: host_type.map(Into::into), hosts }
}

#[test]
fn an_empty_inventory_table_turns_it_on() {
    for (name, contents) in [("c.toml", "[inventory]"), ("c.yaml", "inventory:"), ("c.json", "{\"inventory\": {}}")] {
        let config = Site::new().load_with(name, contents, &[]).unwrap();
        assert_eq!(config.policy.inventory, Some(InventoryPolicy::default()), "{name}");
    }
}

#[test]
fn each_setting_is_read_and_applied_by_a_reload() {
    let site = Site::new();
    let toml = format!(
        "pins_file = 'pins.toml'
        inventory = {{interval = '1m', refresh = '2h', power_off_free = true}}
        expiry = {{default = '14d', max = '2w', warn = '1h', delete_after = '3d'}}
        guard = {{max_disruptions = 3, scope = 'namespace'}}
        quota = [{{namespace = 'ml', type = 'gpu', hosts = 8}}, {{namespace = '*', type = '*', hosts = 0}}]
        {AAP}queue_warning = '3s'\nmax_concurrent_launches = 2"
    );
    let config = site.load(&toml).unwrap().keeping_fixed_settings_of(&site.load(AAP).unwrap());
    let (policy, hours) = (&config.policy, Duration::from_hours);
    let inventory = InventoryPolicy { interval: Duration::from_mins(1), refresh: hours(2), power_off_free: true };
    let fortnight = Some(hours(14 * 24));
    let expiry = ExpiryPolicy { default: fortnight, max: fortnight, warn: hours(1), delete_after: Some(hours(72)) };
    assert_eq!((policy.inventory, policy.expiry, policy.guard_scope), (Some(inventory), expiry, GuardScope::Namespace));
    assert_eq!(policy.quotas, [quota(Some("ml"), Some("gpu"), 8), quota(None, None, 0)]);
    assert_eq!((policy.jobs.queue_warning.as_secs(), policy.jobs.max_concurrent_launches), (3, 2));
    assert_eq!(config.pins_file, Some(site.path("pins.toml")));
}

#[test]
fn the_environment_replaces_a_quota_and_keeps_the_others() {
    let variables = [
        ("HOSTLEASED__QUOTA__1__NAMESPACE", "ml"),
        ("HOSTLEASED__QUOTA__1__HOSTS", "2"),
        ("HOSTLEASED__INVENTORY__INTERVAL", "5m"),
        ("HOSTLEASED__EXPIRY__MAX", "1d"),
    ];
    let toml = "quota = [{namespace = 'ml', hosts = 8}, {namespace = '*', hosts = 1}]";
    let policy = Site::new().load_with("c.toml", toml, &variables).unwrap().policy;
    assert_eq!(policy.quotas, [quota(None, None, 1), quota(Some("ml"), None, 2)]);
    assert_eq!((policy.inventory, policy.expiry.max), (Some(Default::default()), Some(Duration::from_hours(24))));
    for name in ["HOSTLEASED__QUOTA", "HOSTLEASED__QUOTA__HOSTS", "HOSTLEASED__QUOTA__1__HOTS"] {
        assert_refused(Site::new().load_with("c.toml", toml, &[(name, "2")]), &[name]);
    }
}

#[test]
fn the_selector_sees_labels_and_the_type() {
    for (selector, expected) in
        [("status=In use", "a"), ("rack != r4", "b"), ("type in (gpu, h100)", "a"), ("!type", "b"), ("rack=R4", "")]
    {
        let config = Site::new().load(&format!("allocate_selector = '{selector}'\n{HOSTS}")).unwrap();
        let parsed = config.policy.allocate_selector.as_ref().unwrap();
        let matching: String =
            config.hosts.values().filter(|host| host.matches(parsed)).map(|host| &*host.id).collect();
        assert_eq!(matching, expected, "{selector}");
    }
}

#[test]
fn a_bad_value_is_shown_a_good_one() {
    let twice = "[[quota]]\nnamespace = 'ml'\nhosts = 1\n[[quota]]\nnamespace = 'ml'\ntype = '*'\nhosts = 2";
    let cases: &[(&str, &[&str])] = &[
        ("expiry = {default = '91d', max = '90d'}", &["expiry.default", "expiry.max", "\"14d\""]),
        ("expiry.delete_after = '0s'", &["expiry.delete_after", "above zero", "\"14d\""]),
        ("expiry.default = 14", &["expiry.default", "\"14d\""]),
        ("expiry.max = '3M'", &["expiry.max", "\"14d\""]),
        ("inventory.interval = 300", &["inventory.interval", "\"5m\""]),
        ("inventory = true", &["inventory: must be a table"]),
        ("guard = {max_disruptions = 1, scope = 'tenant'}", &["guard.scope", "\"namespace\""]),
        ("allocate_selector = 'rack=r4,'", &["allocate_selector", "rack=r4"]),
        ("allocate_selector = 'rack=r4 status=Active'", &["allocate_selector", "commas"]),
        (twice, &["line 5", "same namespace and type"]),
        ("[quota]\nnamespace = 'ml'\nhosts = 1", &["line 1", "[[quota]]"]),
        ("[[quota]]\nhosts = 1", &["quota.namespace: is missing", "\"*\""]),
        ("[[quota]]\nnamespace = 'ml-*'\nhosts = 1", &["quota.namespace", "\"ml\""]),
        ("[[quota]]\nnamespace = 'ml'\nhosts = -1", &["quota.hosts", "from 0"]),
    ];
    for (toml, parts) in cases {
        assert_refused(Site::new().load(toml), parts);
    }
}

#[test]
fn what_is_unlikely_to_be_meant_gets_one_warning() {
    for (toml, expected) in [
        ("quota = [{namespace = '*', type = 'gpu', hosts = 1}]\nallocate_selector = 'rack!=r9'", None),
        ("quota = [{namespace = '*', type = 'GPU', hosts = 1}]", Some("no host has the type")),
        ("quota = [{namespace = 'ml', hosts = 1}]\nkubernetes.namespaces = ['lab']", Some("kubernetes.namespaces")),
        ("allocate_selector = 'rack=r9'", Some("matches no host")),
        ("allocate_selector = 'rakc!=r9'", Some("\"rakc\"")),
        ("inventory.power_off_free = true", Some("no [guard]")),
        ("inventory.power_off_free = true\nguard.max_disruptions = 5", None),
        ("expiry.default = '3m'", Some("minutes")),
        ("power.drift_interval_with_events = '5s'", Some("has no effect")),
    ] {
        let warnings = Site::new().load(&format!("{toml}\n{HOSTS}{AAP}")).unwrap().warnings();
        let found: Vec<_> = warnings.iter().map(|line| expected.is_some_and(|words| line.contains(words))).collect();
        assert_eq!(found, Vec::from_iter(expected.map(|_| true)), "{toml}: {warnings:?}");
    }
}
