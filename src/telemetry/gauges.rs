//! The state of the fleet as gauges. They are counted afresh for each scrape, so they cannot stray from the leases.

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
    lease::{Headline, Phase},
};

pub(super) fn of(fleet: &FleetView) -> Registry {
    let headlines: Vec<Headline> = fleet.leases.values().map(|lease| lease.status.headline()).collect();
    let phases = tally("phase", Phase::iter(), headlines.iter().filter_map(|headline| headline.phase));
    let of_leases = Reason::iter().filter(|reason| reason.heads_a_status());
    let reasons = tally("reason", of_leases, headlines.iter().filter_map(|headline| headline.reason));

    let mut registry = Registry::with_prefix(PREFIX);
    registry.register("leases", "Leases in each phase", phases);
    registry.register("leases_by_reason", "Leases with each reason", reasons);
    for (name, help, value) in [
        ("leases_degraded", "Leases with something wrong", headlines.iter().filter(|h| h.degraded).count()),
        ("leases_stalled", "Leases that wait for a person", headlines.iter().filter(|h| h.stalled).count()),
        ("hosts", "Hosts in the host list", fleet.hosts.len()),
        ("leader", "1 while this daemon leads", (fleet.role == Role::Leader).into()),
        ("store_connected", "1 while the store answers", (fleet.role != Role::Connecting).into()),
        ("paused", "1 while the setting stops every action", fleet.policy.paused.into()),
        ("guard_tripped", "1 while the guard holds back disruptions", fleet.guard_tripped.into()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry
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
