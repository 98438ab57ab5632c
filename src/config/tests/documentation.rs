use super::{SECRET, Site};
use crate::config::{ExpiryPolicy, Policy, access::BMC_KEYS, inventory::HOST_KEYS, load::*, terms::*};

const EXAMPLE: &str = include_str!("../../../config/config.toml");
const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn example_site() -> Site {
    let site = Site::new();
    site.write("hosts.csv", include_str!("../../../config/hosts.csv"));
    site.write("bmc-password", SECRET);
    site
}

#[test]
fn every_setting_has_a_row_under_its_table() {
    let tables = ["hosts", "kubernetes", "aap", "bmc", "power", "guard", "retry", "inventory", "expiry", "quota"];
    for (heading, prefix, keys) in [
        ("Top level", "", ROOT_KEYS),
        ("`[kubernetes]`", "", KUBERNETES_KEYS),
        ("`[aap]`", "", AAP_KEYS),
        ("`[bmc]`", "", BMC_KEYS),
        ("`[power]`", "", POWER_KEYS),
        ("`[power]`", "stagger.", STAGGER_KEYS),
        ("`[guard]`", "", GUARD_KEYS),
        ("`[inventory]`", "", INVENTORY_KEYS),
        ("`[expiry]`", "", EXPIRY_KEYS),
        ("`[[quota]]`", "", QUOTA_KEYS),
        ("`[retry]`", "", RETRY_KEYS),
        ("`[[hosts]]`", "", HOST_KEYS),
    ] {
        let section = MANUAL.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
        let first_cells: String = section.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next()).collect();
        for key in keys.iter().filter(|key| keys != ROOT_KEYS || !tables.contains(key)) {
            assert!(first_cells.contains(&format!("`{prefix}{key}`")), "{key} has no row under {heading}");
        }
    }
}

#[test]
fn the_shipped_example_turns_on_the_guard_and_nothing_else() {
    let config = example_site().load(EXAMPLE).unwrap();
    assert_eq!(config.policy.guard.unwrap().max_disruptions, 50);
    assert_eq!(
        (&*config.policy, &config.pins_file),
        (&Policy { guard: config.policy.guard, ..Policy::default() }, &None)
    );
    assert_eq!(config.hosts["r4-u21"].labels["rack"], "r4");
}

#[test]
fn the_examples_comments_are_valid_settings_and_true_defaults() {
    let site = example_site();
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    for (name, contents) in [
        ("aap-token", SECRET),
        ("old-bmc-password", SECRET),
        ("aap-ca.pem", &certificate),
        ("bmc-ca.pem", &certificate),
    ] {
        site.write(name, contents);
    }
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let lines: Vec<_> = EXAMPLE.lines().map(|line| line.trim_start_matches("# ")).filter(is_setting).collect();
    let config = site.load(&lines.join("\n")).unwrap();

    let mut expected = Policy { shard: Some("row-a".into()), aap_configured: true, ..Policy::default() };
    expected.jobs.max_running = Some(50);
    expected.power.drift_interval_with_events = Some(std::time::Duration::from_mins(5));
    (expected.guard, expected.power.stagger) = (config.policy.guard, config.policy.power.stagger.clone());
    (expected.allocate_selector, expected.quotas) =
        (config.policy.allocate_selector.clone(), config.policy.quotas.clone());
    expected.inventory = Some(Default::default());
    expected.expiry = ExpiryPolicy { warn: expected.expiry.warn, ..config.policy.expiry };
    assert_eq!((&*config.policy, config.hosts.len()), (&expected, 4));
}
