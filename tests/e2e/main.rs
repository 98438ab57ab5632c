//! Tests of the built binary and the shipped files, against real servers. Run them with `scripts/test`.

// Public, since the benchmark and the crate's own tests use the parts that go unused here.
pub mod support;

mod aap_setup;
mod admission;
mod agent;
mod allocation;
mod check;
mod crashes;
mod demo;
mod editing;
mod failover;
mod history;
mod hosts;
mod leasing;
mod life;
mod migration;
mod monitoring;
mod playbooks;
mod restore;
mod runbook;
mod service;
mod status;
