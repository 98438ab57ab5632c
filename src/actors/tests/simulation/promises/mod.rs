//! The judge of what is promised about hosts and terms. It goes by what happened, and not by what a daemon believes.

mod actions;
mod expiry;
mod placement;
mod rest;
mod usage;

pub use self::{
    actions::{HostLedger, Recorded},
    expiry::Term,
    placement::Group,
    usage::{Holding, judge_usage},
};
