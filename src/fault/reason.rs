//! Why a lease is where it is.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// The reason on `Ready`, on the flagged conditions and on Events. Each has an entry in the runbook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, Display, EnumString, EnumIter, IntoStaticStr)]
pub enum Reason {
    Ready,

    NotAuthoritative,
    Paused,
    UnknownHost,
    HostConflict,
    HostChanged,
    NeedsDecision,
    RecordUnreadable,
    FinalizerFailed,

    Preflight,
    BmcUnreachable,
    BmcAuthFailed,
    BmcUntrusted,
    BmcUnsupported,
    IdentityMismatch,
    AapUnreachable,
    AapNotConfigured,
    AapAuthFailed,
    TemplateNotFound,
    TemplateUnusable,
    InvalidSpec,

    Provisioning,
    LaunchUnconfirmed,
    CancelIgnored,
    TemplateFailed,

    PoweringOn,
    PoweringOff,
    PowerTimeout,
    PowerFlapping,
    Restarting,

    Deprovisioning,
    Releasing,

    Queued,
    Held,
    TooManyLaunches,

    Allocating,
    NoFreeHost,

    /// On Events only: a request that did not apply.
    RequestIgnored,
}
