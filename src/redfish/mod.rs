//! A Redfish client for reading a host's hardware, and for reading and changing its power state.
//!
//! Each layer uses only those after it: `client` takes the daemon's calls; `inventory`, `reset`, `events`, `system` and
//! `discovery` know the resources; `session` and `login` authenticate; `exchange` gives one call the BMC to itself;
//! `transport` speaks HTTP; `connection` and `tls` are one socket.

mod account;
mod client;
mod connection;
mod discovery;
mod events;
mod exchange;
mod faults;
mod framing;
mod inventory;
mod login;
mod reply;
mod reset;
mod resources;
mod resumption;
mod schema;
mod session;
mod sockets;
mod sse;
mod state;
mod stream_health;
mod system;
#[cfg(test)]
mod tests;
mod tls;
mod transport;

pub use self::client::Client;
