//! The Redfish schemas, each with only the fields that we use. A field that is absent or malformed reads as empty.

mod action_info;
mod collection;
mod computer_system;
mod event_service;
mod lenient;
mod message;
mod resource;
mod service_root;
mod status;
mod task;

use serde::Deserialize;

pub use action_info::ActionInfo;
pub use collection::Collection;
pub use computer_system::{ComputerSystem, ResetAction};
pub use event_service::EventService;
pub use lenient::parse;
use lenient::{Few, Text, lenient};
pub use message::{Cause, Problem};
pub use resource::{Resource, shortened};
pub use service_root::ServiceRoot;
pub use status::{Status, health_named};
pub use task::Task;

/// A reference to a resource. Every resource is also a link to itself.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Link {
    #[serde(rename = "@odata.id")]
    pub id: Text,
}
