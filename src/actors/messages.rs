//! What the supervisor and the lease actors tell each other.

use std::sync::Arc;

use actix::{Message, Recipient};

use super::write_limiter::WritePermit;
use crate::{
    config::{Host, Policy},
    fault::Fault,
    host::{Identity, Reading},
    lease::{Lease, LeaseKey},
    plan::{Admission, AdmissionRequest, CommitError, HostBinding, Write},
    store::{Change, Snapshot},
};

/// Tells lease actors apart, and orders them by age.
pub type ActorId = u64;
/// Ties an answer of the limiter to its request.
pub type RequestId = u64;

/// What the supervisor tells a lease actor. Only the newest counts, so a burst of changes costs one decision.
#[derive(Clone)]
pub struct LeaseInput {
    pub lease: Arc<Lease>,
    pub binding: HostBinding,
    pub policy: Arc<Policy>,
    pub rechecks: u64,
    pub admission: Option<(RequestId, Admission)>,
}

/// How a lease actor reaches the supervisor.
pub struct Mailbox {
    pub store: Recipient<Store>,
    pub ask: Recipient<Ask>,
    pub sighted: Recipient<Sighted>,
    pub read: Recipient<HostRead>,
}

/// "Write this, then tell me." By the time of the answer, the lease's input shows what the store now holds.
pub struct Store {
    pub lease: Arc<Lease>,
    pub writes: Vec<Write>,
    /// What the writes were decided on.
    pub binding: HostBinding,
    /// The host is about to be launched on or reset.
    pub touches_host: bool,
    pub permit: WritePermit,
}

impl Message for Store {
    type Result = Result<(), CommitError>;
}

/// Asks the limiter for admission, or with `None` withdraws. The answer comes in the lease's input.
pub struct Ask {
    pub key: LeaseKey,
    pub actor: ActorId,
    pub id: RequestId,
    pub request: Option<AdmissionRequest>,
}

/// What a host's BMC shows. By the time of the answer, the holder's input says whether that machine is taken.
pub struct Sighted {
    pub host: String,
    pub identity: Identity,
}

/// What a lease actor has read from its BMC, for the host's status.
pub struct HostRead {
    pub host: Arc<Host>,
    pub result: Result<Reading, Fault>,
    /// The lease is checking a host that the allocator has just chosen.
    pub allocating: bool,
}

/// Everything in the store. It replaces all that was known.
pub struct Listed(pub Snapshot);

pub struct Changed(pub Vec<Change>);

pub struct Ping;

macro_rules! answered_with_nothing {
    ($($message:ty),*) => { $(impl Message for $message { type Result = (); })* };
}

answered_with_nothing!(Ask, Sighted, HostRead, Listed, Changed, Ping);
