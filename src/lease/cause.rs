//! Why something was done to a host.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Spec,
    Request,
    Drift,
    Expiry,
    Deletion,
    Retry,
    Operator,
}
