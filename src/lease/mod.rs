//! The resource in both of its kinds, and what is stored about it. No I/O.

pub mod author;
mod cause;
mod deadline;
mod document;
mod kind;
mod operation;
mod record;
mod resource;
mod status;
mod version;
pub mod versioned;
mod wipe;

pub use self::{cause::*, deadline::*, kind::*, operation::*, record::*, resource::*, status::*, wipe::*};

#[cfg(test)]
mod tests;
