//! What the stored leases and host records say about the host list.

use std::collections::{HashMap, HashSet};

use super::report::ServiceReport;
use crate::{
    cli::hosts::stray_cordons,
    config::Config,
    fault::Reason,
    host::Identity,
    store::{self, Presence, Snapshot, UNNAMED_DAEMON},
};

#[derive(Default)]
pub struct Stored<'a> {
    /// The origins of the BMCs at which a running daemon has used up the logins that are safe.
    pub rejecting: HashSet<&'a str>,
    /// Whether the store answered.
    pub is_read: bool,
    /// The machine behind each host that is leased or dirty.
    pub identities: HashMap<String, Identity>,
    /// With shards: the machine behind each id that only the store has.
    pub of_other_shards: Vec<(String, Identity)>,
    pub warnings: Vec<String>,
    pub problems: Vec<ServiceReport>,
}

/// Finds nothing in a store that cannot be read, which the check of the store reports.
pub async fn read(config: &Config) -> Stored<'_> {
    let Ok(store) = store::open(config).await else { return Stored::default() };
    let Ok(Snapshot { leases, records, cordons, statuses, .. }) = store.list().await else { return Stored::default() };
    let (hosts, policy) = (config.hosts_by_any_id(), &config.policy);

    let rejected = leases.iter().filter(|lease| lease.status.headline().reason == Some(Reason::BmcAuthFailed));
    let mut rejecting: HashSet<_> =
        rejected.filter_map(|lease| Some(hosts.get(&*lease.spec.host_id)?.address.origin.as_str())).collect();
    if !rejecting.is_empty() && store.daemon_presence().await == Presence::Absent {
        rejecting.clear();
    }

    // A shard cannot tell a host that it has lost from one of another shard.
    let ours = records.iter().filter(|record| {
        policy.shard.is_none() && (record.unreadable || record.holder.host_class == policy.host_class)
    });
    let unlisted: Vec<_> = ours.map(|record| record.host.as_str()).filter(|id| !hosts.contains_key(id)).collect();
    let warning = format!(
        "these hosts are leased or dirty, but not in the host list; if one has a new id, put the old one in its \
         previous_ids, or it may pass for free: {}",
        unlisted.join(", ")
    );
    let bad_leases = leases.iter().filter(|lease| lease.unreadable.is_some()).map(|lease| lease.key.to_string());
    let bad_records = records.iter().filter(|record| record.unreadable).map(|record| record.host.clone());
    let problems = [
        unreadable("leases", None, bad_leases),
        unreadable("host records", Some(Reason::RecordUnreadable), bad_records),
    ];
    let leased = records.iter().filter_map(|record| Some((&record.host, record.identity.as_ref()?)));
    let read = statuses.iter().filter_map(|status| Some((&status.host, status.latest_identity()?)));
    let of_other_shards =
        leased.chain(read).filter(|(id, _)| policy.shard.is_some() && !hosts.contains_key(id.as_str()));
    let has_unnamed_daemon = policy.shard.is_some() && store.shard_presence(None).await == Presence::Running;
    Stored {
        of_other_shards: of_other_shards.map(|(id, identity)| (id.clone(), identity.clone())).collect(),
        rejecting,
        is_read: true,
        identities: records.iter().filter_map(|record| Some((record.host.clone(), record.identity.clone()?))).collect(),
        warnings: (!unlisted.is_empty())
            .then_some(warning)
            .into_iter()
            .chain(stray_cordons(config, &cordons))
            .chain(has_unnamed_daemon.then(|| UNNAMED_DAEMON.to_owned()))
            .collect(),
        problems: problems.into_iter().flatten().collect(),
    }
}

fn unreadable(what: &str, problem: Option<Reason>, names: impl Iterator<Item = String>) -> Option<ServiceReport> {
    let names = names.collect::<Vec<_>>().join(", ");
    let message = format!("these cannot be read, and `hostleased status` says what to do: {names}");
    (!names.is_empty()).then(|| ServiceReport { name: what.into(), ok: false, problem, message })
}
