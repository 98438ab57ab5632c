//! A physical machine: which one it is, and its power. No I/O.

mod identity;
mod memory;
mod power;
#[cfg(test)]
mod tests;

pub use identity::{Identity, is_same_machine};
pub use memory::{PowerMemory, Reset, Restart, RestartStep, is_default};
pub use power::{PowerState, Reading, ResetKind};
