//! The running daemon: a supervisor that does all the writing, an actor for each lease, and one job watcher.
//!
//! Everything here runs on one thread and lives for one term of leadership. None of it chooses a phase or an action:
//! that is [`crate::plan::decide`].

mod commit;
mod daemon;
mod engine;
mod events;
mod feed;
mod interests;
mod job_watcher;
mod lease_actor;
mod services;
mod slots;
mod supervisor;
mod tasks;
mod term;
#[cfg(test)]
mod tests;

pub use daemon::Daemon;
