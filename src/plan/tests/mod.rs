//! A case for every row, request and difference in docs/lifecycle.md, and tests of what spans leases.

mod aliases;
mod allocation;
mod authority;
mod deletion;
mod distrust;
mod expiry;
pub mod fixtures;
mod fleet;
mod hosts;
mod instance;
mod lifecycle;
mod limiter;
mod limits;
mod model;
mod power;
mod preflight;
mod provisioning;
mod receipts;
mod requests;
mod rig;
