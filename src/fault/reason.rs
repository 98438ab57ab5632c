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
    HostMaintenance,
    HostUnavailable,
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
    AapBacklog,
    Locked,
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
    QuotaExceeded,

    Expired,

    /// On Events only: the deadline is near.
    Expiring,
    /// On Events and on the condition `Expiring` only.
    InvalidDeadline,
    /// On Events only: a request that did not apply.
    RequestIgnored,
}

/// What follows from a reason.
pub struct Rules {
    /// A fault with this reason may pass without anyone acting, so it is retried with a backoff.
    pub transient: bool,
    /// A lease that shows it still follows its active job, which so counts towards `aap.max_running`.
    pub follows_jobs: bool,
    /// It stays on show while the checks behind it are made again.
    pub persists_while_pending: bool,
}

impl Reason {
    /// Whether it can head a lease's status, and not only an Event.
    pub fn heads_a_status(self) -> bool {
        !matches!(self, Self::RequestIgnored | Self::Expiring | Self::InvalidDeadline)
    }

    /// It has no default, so that a new reason has to answer for itself.
    pub fn rules(self) -> Rules {
        use Reason::*;
        let rules = Rules { transient: false, follows_jobs: true, persists_while_pending: false };
        match self {
            Paused | HostUnavailable | UnknownHost | HostConflict | HostChanged | NeedsDecision | RecordUnreadable => {
                Rules { follows_jobs: false, ..rules }
            }
            BmcUnreachable | AapUnreachable => Rules { transient: true, persists_while_pending: true, ..rules },
            BmcAuthFailed | BmcUntrusted | BmcUnsupported | IdentityMismatch | AapAuthFailed | TemplateNotFound
            | TemplateUnusable | TemplateFailed | PoweringOn | PoweringOff | PowerTimeout | PowerFlapping
            | Restarting | Queued | Held | TooManyLaunches => Rules { persists_while_pending: true, ..rules },
            Ready | NotAuthoritative | FinalizerFailed | Preflight | AapNotConfigured | InvalidSpec | Provisioning
            | LaunchUnconfirmed | CancelIgnored | Deprovisioning | Releasing | Allocating | NoFreeHost
            | RequestIgnored | HostMaintenance | AapBacklog | Locked | Expired | QuotaExceeded | Expiring
            | InvalidDeadline => rules,
        }
    }
}
