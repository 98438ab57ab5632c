//! The resource in both of its kinds, and what is stored about it. No I/O.

mod document;
mod kind;
mod operation;
mod record;
mod resource;
mod status;
mod version;

pub use kind::{API_GROUP, API_VERSION, Kind};
pub use operation::{
    Cancel, CancelCause, ClaimMemory, IgnoredRequest, JobMemory, Launch, Operation, PendingJob, RequestMemory,
    UnreadableOperation,
};
pub use record::{Guard, Holder, HostRecord};
pub use resource::{Edit, Lease, LeaseKey, Meta, PAUSED_ANNOTATION, REQUEST_ANNOTATION, Request, Spec, Version};
pub use status::{Condition, ConditionType, Headline, Job, JobState, JobType, Phase, Status, Truth};

#[cfg(test)]
mod tests;
