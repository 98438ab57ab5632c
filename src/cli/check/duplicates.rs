//! Finds one machine that is listed twice, which only what its BMC shows can give away.

use std::collections::BTreeMap;

use super::report::HostReport;
use crate::{
    config::Address,
    fault::Reason,
    host::{Identity, is_same_machine},
    text::sanitize,
};

const LISTED_TWICE: &str = "One machine is listed twice, so two leases could get it. Keep one entry. If a lease names \
                            the other, put that id in previous_ids.";

/// Gives a problem to each entry whose machine has another, and returns a warning for each other shared UUID.
pub fn mark(hosts: &mut [HostReport<'_>]) -> Vec<String> {
    for group in sharing(hosts, |identity| identity.serial.as_deref()) {
        let addresses: Vec<_> = group.iter().map(|index| system_address(&hosts[*index])).collect();
        let entries = || group.iter().copied().zip(&addresses);
        for (this, here) in entries() {
            let duplicate = entries().find(|&(other, there)| {
                other != this && is_same_machine((&hosts[this].identity, here), (&hosts[other].identity, there))
            });
            if let Some((other, _)) = duplicate.filter(|_| hosts[this].problem.is_none()) {
                hosts[this].detail = Some(format!("it shows the same serial as {}", hosts[other].host.id));
                (hosts[this].problem, hosts[this].message) = (Some(Reason::HostConflict), Some(LISTED_TWICE.into()));
            }
        }
    }
    let unexplained =
        |group: &Vec<usize>| group.iter().any(|index| hosts[*index].problem != Some(Reason::HostConflict));
    let warning = |group: Vec<usize>| {
        let ids: Vec<_> = group.iter().map(|index| hosts[*index].host.id.as_str()).collect();
        format!(
            "these hosts show one UUID, as some boards do; make sure that they are different machines: {}",
            ids.join(", ")
        )
    };
    sharing(hosts, |identity| identity.uuid.as_deref()).into_iter().filter(unexplained).map(warning).collect()
}

/// A warning, since the id may also be one that the machine has had before.
pub fn in_other_shards(hosts: &[HostReport<'_>], others: &[(String, Identity)]) -> Option<String> {
    let serial = |identity: &Identity| identity.serial.as_deref().map(str::to_ascii_lowercase);
    let by_serial = BTreeMap::from_iter(others.iter().filter_map(|other| Some((serial(&other.1)?, other))));
    let twins = hosts.iter().filter_map(|host| {
        let (id, identity) = by_serial.get(&serial(&host.identity)?)?;
        host.identity.matches_recorded(identity).then(|| format!("{} is also {}", host.host.id, sanitize(id)))
    });
    let twins = Vec::from_iter(twins).join(", ");
    (!twins.is_empty()).then(|| format!("another shard seems to list the same machine; keep one entry: {twins}"))
}

/// The positions of the hosts that have a value in common, for each such value.
fn sharing(hosts: &[HostReport<'_>], value: fn(&Identity) -> Option<&str>) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, host) in hosts.iter().enumerate() {
        if let Some(value) = value(&host.identity) {
            groups.entry(value.to_ascii_lowercase()).or_default().push(index);
        }
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// With the system that was read, since the host list may leave that to discovery or spell it in two ways.
fn system_address(host: &HostReport<'_>) -> Address {
    let system = host.system.as_ref().map(|path| path.trim_end_matches('/').to_ascii_lowercase());
    Address { system, ..host.host.address.clone() }
}
