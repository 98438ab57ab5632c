//! The running daemon: a supervisor that does all the writing, an actor for each lease, and one job watcher.
//!
//! Everything here runs on one thread and lives for one term of leadership. None of it chooses a phase or an action:
//! that is the job of [`crate::plan`].

mod commit;
mod context;
mod daemon;
mod engine;
mod events;
mod history;
mod host_monitor;
mod job_watcher;
mod lease;
mod messages;
mod services;
mod subscriptions;
mod supervisor;
mod tasks;
#[cfg(test)]
mod tests;
mod watcher;
mod write_limiter;

pub use daemon::Daemon;
