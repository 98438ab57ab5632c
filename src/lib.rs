//! A daemon that provisions and powers leased bare-metal hosts. The interface is the command line, not this crate.
//!
//! A module uses only those above it in this list.

mod text;

mod fault;

mod config;

mod retry;

mod host;

mod job;

mod lease;

mod activity;

mod plan;

mod report;

mod permit;

mod bmc;

mod redfish;

mod aap;

mod store;

mod telemetry;

mod actors;

mod web;

#[doc(hidden)]
pub mod sim;

mod cli;

#[cfg(test)]
mod tests;

pub use cli::main;
