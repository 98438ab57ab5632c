//! A physical machine: which one it is, what is in it, its power and where it stands. No I/O.

mod cordon;
mod hardware;
mod health;
mod identity;
mod memory;
mod power;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use self::{cordon::*, hardware::*, health::*, identity::*, memory::*, power::*, state::*, status::*};
