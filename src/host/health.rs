//! How well a machine says that it is.

use serde::{Deserialize, Serialize};
use strum::Display;

/// Named as Redfish names them, the worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Health {
    #[serde(rename = "OK")]
    #[strum(serialize = "OK")]
    Ok,
    Warning,
    Critical,
}
