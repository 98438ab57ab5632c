//! The state of the fleet as gauges. They are counted afresh for each scrape, so they cannot stray from the leases.

use std::collections::BTreeMap;

use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use strum::IntoEnumIterator;

use super::{
    FleetView, Role,
    metrics::{Labels, PREFIX},
};
use crate::{
    fault::Reason,
    host::HostState,
    lease::{ConditionType, Headline, Lease, Phase},
    plan::HostSummary,
};

pub(super) fn of(fleet: &FleetView) -> Registry {
    let leases = fleet.leases.values().filter(|lease| !lease.is_host_wipe());
    let headlines: Vec<Headline> = leases.map(|lease| lease.status.headline()).collect();
    let troubles: Vec<Headline> =
        fleet.leases.values().filter(|lease| !waits_by_design(lease)).map(|lease| lease.status.headline()).collect();
    let phases = tally("phase", Phase::iter(), headlines.iter().filter_map(|headline| headline.phase));
    let of_leases = Reason::iter().filter(|reason| reason.heads_a_status());
    let reasons = tally("reason", of_leases, headlines.iter().filter_map(|headline| headline.reason));

    let mut registry = Registry::with_prefix(PREFIX);
    registry.register("leases", "Leases in each phase", phases);
    registry.register("leases_by_reason", "Leases with each reason", reasons);
    registry.register("hosts_by_state", "Hosts in each state", hosts_by_state(fleet));
    let tripped = Family::<_, Gauge>::default();
    for namespace in &fleet.tripped_namespaces {
        tripped.get_or_create(&[("namespace", namespace.clone())]).set(1);
    }
    registry.register("guard_tripped_for", "1 for each namespace whose disruptions the guard holds back", tripped);
    let returning = fleet.host_summaries.values().filter(|host| is_returning(host));
    for (name, help, value) in [
        ("leases_degraded", "Leases with something wrong", troubles.iter().filter(|h| h.degraded).count()),
        ("leases_stalled", "Leases that wait for a person", troubles.iter().filter(|h| h.stalled).count()),
        ("hosts", "Hosts in the host list", fleet.hosts.len()),
        ("hosts_returning", "Dirty hosts that are being wiped or compared", returning.count()),
        ("leader", "1 while this daemon leads", (fleet.role == Role::Leader).into()),
        ("store_connected", "1 while the store answers", (fleet.role != Role::Connecting).into()),
        ("paused", "1 while the setting stops every action", fleet.policy.paused.into()),
        ("guard_tripped", "1 while the guard holds back disruptions", fleet.guard_tripped.into()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry
}

/// It waits for what someone has chosen: a cordon, maintenance, a quota or a lock. That needs no alert.
fn waits_by_design(lease: &Lease) -> bool {
    let (reason, paused) = (lease.status.headline().reason, lease.status.condition(ConditionType::Paused));
    matches!(reason, Some(Reason::HostUnavailable | Reason::QuotaExceeded | Reason::Locked))
        || paused.is_some_and(|paused| paused.reason == <&str>::from(Reason::HostMaintenance))
}

/// It is dirty, and needs nobody to do anything about that.
fn is_returning(host: &HostSummary) -> bool {
    let is_compared = host.status.as_ref().is_some_and(|status| status.awaits_comparison && !status.is_faulty());
    host.state == HostState::Dirty && (host.wipe.is_some() || is_compared)
}

/// Every state of every type gets a series.
fn hosts_by_state(fleet: &FleetView) -> Family<[(&'static str, String); 2], Gauge> {
    let mut counts = BTreeMap::<&str, BTreeMap<HostState, i64>>::new();
    for host in fleet.host_summaries.values() {
        let of_type = counts.entry(host.entry.host_type.as_deref().unwrap_or_default()).or_default();
        *of_type.entry(host.state).or_default() += 1;
    }
    let family = Family::<_, Gauge>::default();
    for (host_type, counts) in counts {
        for state in HostState::iter() {
            let labels = [("state", state.to_string()), ("type", host_type.to_owned())];
            family.get_or_create(&labels).set(counts.get(&state).copied().unwrap_or_default());
        }
    }
    family
}

/// Every one of `all` gets a series, so that an alert sees a zero rather than a gap.
fn tally<T: Into<&'static str>>(
    label: &'static str,
    all: impl Iterator<Item = T>,
    seen: impl Iterator<Item = T>,
) -> Family<Labels<1>, Gauge> {
    let family = Family::<_, Gauge>::default();
    for (value, count) in all.map(|value| (value, 0)).chain(seen.map(|value| (value, 1))) {
        family.get_or_create(&[(label, value.into())]).inc_by(count);
    }
    family
}
