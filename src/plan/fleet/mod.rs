//! What spans leases: who holds which host, which host is free, and whose turn it is.

mod aliases;
mod allocator;
mod guard;
mod index;
mod limiter;
mod quotas;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::{
    aliases::entry_digest,
    allocator::{MAX_GROUP_SIZE, check_selector, group_size},
    index::FleetIndex,
    limiter::Limiter,
};
use crate::{
    config::Host,
    host::{Cordon, HostState, HostStatus, Withdrawal},
    lease::{HostRecord, LeaseKey},
};

/// How a lease relates to its host, as the [`FleetIndex`] finds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostBinding {
    /// The dirty host that it holds, else the one that it names, else the one that allocation offers.
    pub host_id: String,
    pub entry: Option<Arc<Host>>,
    pub claim: Claim,
    /// The record of a clean host that it holds and has to give up.
    pub stale_claim: Option<Box<HostRecord>>,
    /// It is ours to find a host for.
    pub allocating: bool,
    /// Its spec has lost the host that it holds, as a second `kubectl apply` of an "any host" file does.
    pub blanked: bool,
    /// Another id under which the same machine is held, or is dirty.
    pub alias: Option<String>,
    pub withdrawal: Option<Withdrawal>,
    /// The host's own wipe has been asked for, and has not ended. False for that wipe.
    pub awaits_wipe: bool,
    /// For a host's own wipe: who else has the machine, as a clause.
    pub other_user: Option<String>,
    pub host_status: Option<Arc<HostStatus>>,
    /// What to tell a lease that may not take the host, because its namespace would pass a quota.
    pub quota_exceeded: Option<String>,
    /// Why the allocator offers it no host. `None` if it is about to.
    pub wait: Option<Arc<Wait>>,
    /// It has no host yet, and this shard is not to write its status.
    pub left_to_other_shards: bool,
    /// It has claimed the host, and must go no further until it is clear that no other shard took the same room
    /// or the same machine.
    pub awaits_confirmation: bool,
}

/// What to tell a lease that gets no host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Its selector or its group's size cannot be understood.
    Invalid(String),
    Quota(String),
    /// Hosts would suit it, but none is to be had.
    NoHost(String),
    /// No listed host would suit it.
    NoMatch(String),
    /// Its group is placed in another shard.
    Elsewhere(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Claim {
    /// No record, and no lease with a better right.
    #[default]
    Free,
    Ours(Arc<HostRecord>),
    /// Recorded for a lease that is gone, and no lease has a better right.
    Orphaned(Arc<HostRecord>),
    HeldByOther,
    /// The record is damaged or from a later release, so its holder is unknown.
    Unreadable,
}

/// Where a listed host stands, as the [`FleetIndex`] finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostSummary {
    pub entry: Arc<Host>,
    pub state: HostState,
    /// For operators. Empty for a free host.
    pub why: String,
    /// The lease that holds it, or else names it.
    pub lease: Option<LeaseKey>,
    /// Its own wipe, if one is under way.
    pub wipe: Option<LeaseKey>,
    /// The allocator has offered it to a lease, which has yet to claim it.
    pub offered: bool,
    pub cordon: Option<Arc<Cordon>>,
    pub status: Option<Arc<HostStatus>>,
}
