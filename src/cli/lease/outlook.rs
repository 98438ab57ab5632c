//! What `lease` can tell before it writes. The daemon has the last word on all of it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::order::{ANY_TYPE, NO_TEMPLATE, Order};
use crate::{
    cli::fleet,
    config::Config,
    host::HostState,
    lease::{GROUP_LABEL, Lease},
    plan::Wait,
    store::{LeaseStore, Snapshot},
    text::sanitize,
};

/// Fails for a host or a type that does not exist.
pub fn check_hosts(order: &Order, config: &Config) -> Result<(), String> {
    // A tenant's configuration need list no host, and a shard's lists only some.
    if config.hosts.is_empty() || config.policy.shard.is_some() {
        return Ok(());
    }
    let wanted = order.host_type.as_deref().filter(|wanted| *wanted != ANY_TYPE);
    if let Some(id) = &order.host {
        let Some(host) = config.hosts.get(id) else {
            let hint = nearest(id, config.hosts.keys().map(String::as_str));
            return Err(format!("--host: there is no host {}{hint}; `hostleased hosts` lists them", sanitize(id)));
        };
        return match host.host_type.as_deref().zip(wanted).filter(|(listed, wanted)| listed != wanted) {
            Some((listed, wanted)) => Err(sanitize(&format!("--host: {id} is of type {listed}, not {wanted}"))),
            None => Ok(()),
        };
    }
    let types = BTreeSet::from_iter(config.hosts.values().filter_map(|host| host.host_type.as_deref()));
    match wanted.filter(|wanted| !types.contains(wanted)) {
        // Another allocator has types of its own.
        Some(wanted) if config.policy.allocate || config.kubernetes.is_none() => {
            let hint = nearest(wanted, types.iter().copied());
            let types = Vec::from_iter(types.into_iter().chain(["'*' for any"])).join(", ");
            Err(sanitize(&format!("--type: no host is of type {wanted}{hint}. The types are: {types}")))
        }
        _ => Ok(()),
    }
}

fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    let distances = known.map(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &typed.to_lowercase()), name));
    let nearest = distances.min().filter(|(distance, _)| *distance <= 2);
    nearest.map(|(_, name)| format!(" (did you mean {}?)", sanitize(name))).unwrap_or_default()
}

/// Why these leases cannot be new. Joining a group that exists would upset its count.
pub fn taken(wanted: &[Lease], stored: &[Lease]) -> Option<String> {
    let (keys, first) = (BTreeSet::from_iter(wanted.iter().map(|lease| &lease.key)), wanted.first()?);
    if let Some(lease) = stored.iter().find(|lease| keys.contains(&lease.key)) {
        let remedy = match lease.is_deleted() {
            true => "it is being deleted, so wait for that or choose another name",
            false => "choose another name, or change it with `extend` or `apply`",
        };
        return Some(format!("{} exists already, and `lease` changes no lease: {remedy}", lease.key));
    }
    let group = first.meta.labels.get(GROUP_LABEL)?;
    let member = stored.iter().find(|lease| {
        lease.key.namespace == first.key.namespace && lease.meta.labels.get(GROUP_LABEL) == Some(group)
    })?;
    Some(format!("the group {group} exists already, with {} in it: choose another name", member.key))
}

/// Only in a cluster can another allocator give the lease a host.
pub fn without_allocator(order: &Order, config: &Config) -> Option<String> {
    (order.host.is_none() && !config.policy.allocate && config.kubernetes.is_none()).then(|| {
        "allocation is off, so the lease would never get a host: name one with --host, or set `allocate = true`".into()
    })
}

/// Why the leases will wait, or may not be what was meant.
pub fn warnings(
    order: &Order,
    wanted: &[Lease],
    config: &Config,
    store: &dyn LeaseStore,
    snapshot: Option<Snapshot>,
) -> Vec<String> {
    let has_parameters = !order.ssh_key.is_empty() || !order.set.is_empty() || order.image.is_some();
    let remarks = [
        (
            order.template() == Ok(NO_TEMPLATE) && has_parameters,
            "nothing is installed without a --template, so keys and parameters have no effect",
        ),
        (
            order.template() != Ok(NO_TEMPLATE) && !config.policy.aap_configured && config.kubernetes.is_none(),
            "the configuration has no [aap] table, so the template cannot run",
        ),
        (
            order.host.is_none() && !config.policy.allocate && config.kubernetes.is_some(),
            "allocation is off in this configuration, so the lease waits for another allocator; --host names a host",
        ),
        (config.policy.paused, "the setting `paused` is on, so nothing is done to any lease"),
    ];
    let remarks = remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark.to_owned());
    let snapshot = snapshot.filter(|_| !config.hosts.is_empty());
    remarks.chain(snapshot.and_then(|snapshot| wait(order, wanted, config, store, snapshot))).collect()
}

/// Asks the daemon's own index, as if the leases were there.
fn wait(
    order: &Order,
    wanted: &[Lease],
    config: &Config,
    store: &dyn LeaseStore,
    snapshot: Snapshot,
) -> Option<String> {
    let mut index = fleet::index(config, store, snapshot);
    let named = order.host.as_ref().and_then(|id| index.host(id)).filter(|host| host.state != HostState::Free);
    // `allocate_selector` binds only the allocator.
    let named = named.filter(|host| host.state != HostState::Cordoned || host.cordon.is_some());
    let mut wanted = wanted.to_vec();
    for (number, lease) in wanted.iter_mut().enumerate() {
        (lease.meta.uid, lease.meta.created) = (format!("new-{number}"), Timestamp::now());
        index.put_lease(lease.clone().into());
    }
    index.take_changed();
    let bindings = Vec::from_iter(wanted.iter().map(|lease| index.binding(lease)));
    if let Some(why) = bindings.iter().find_map(|binding| binding.quota_exceeded.as_ref()) {
        return Some(format!("it will have to wait. {why}"));
    }
    if let Some(host) = named {
        let id = sanitize(&host.entry.id);
        return Some(format!(
            "{id} is {}, so the lease may have to wait; `hostleased hosts {id}` says why",
            host.state
        ));
    }
    let why = bindings.iter().find_map(|binding| match binding.wait.as_deref()? {
        Wait::Invalid(why) | Wait::Quota(why) => Some(why),
        // Another shard may have a host.
        Wait::NoHost(why) | Wait::NoMatch(why) | Wait::Elsewhere(why) => config.policy.shard.is_none().then_some(why),
    })?;
    Some(format!("it will have to wait. {why}"))
}
