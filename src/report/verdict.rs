//! What the daemon has made of a lease's deadline.

use crate::{
    lease::{ConditionType, Lease, Operation, Truth},
    text::sanitize,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    /// With the daemon's reason, which is safe to print.
    Ignored(String),
}

impl Verdict {
    /// `None` if the lease asks for no deadline, or its status is still about an earlier one.
    pub fn of(lease: &Lease) -> Option<Self> {
        let (asked, shown) = (lease.asked_deadline()?, lease.status.condition(ConditionType::Expiring)?);
        let memory = Operation::of(&lease.status).ok()??.expiry;
        let is_ignored = match asked {
            Ok(asked) if memory.deadline == Some(asked) => return Some(Self::Taken),
            Ok(asked) => memory.refused_deadline.is_some_and(|refused| refused.deadline == asked),
            Err(_) => shown.status == Truth::Unknown,
        };
        is_ignored.then(|| Self::Ignored(sanitize(&shown.message)))
    }
}
