//! Where a host stands.

use serde::Serialize;
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// A host shows the first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Display, EnumIter, EnumString, IntoStaticStr)]
#[strum(ascii_case_insensitive)]
pub enum HostState {
    Maintenance,
    Leased,
    Dirty,
    Cordoned,
    Faulty,
    Free,
}
