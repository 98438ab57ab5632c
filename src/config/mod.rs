//! Settings, the host list and secrets.

mod access;
mod address;
mod error;
mod filter;
mod host;
mod inventory;
mod load;
mod pins;
mod pins_writer;
mod policy;
mod reload;
mod secret;
mod section;
pub mod selector;
mod settings;
mod syntax;
mod terms;
mod text;
mod values;
mod warnings;

pub use error::ConfigError;
pub use host::{Address, Auth, BmcAccess, Host, HostList, Trust};
pub use load::{load, load_without_environment, load_without_secrets};
pub use pins::{Pin, Pins};
pub use pins_writer::PinsWriter;
pub use policy::{
    ExpiryPolicy, GuardPolicy, GuardScope, InventoryPolicy, JobPolicy, Policy, PowerPolicy, Quota, RetryPolicy, Stagger,
};
pub use secret::Secret;
pub use settings::{AapAccess, Config, Kubernetes};
pub use syntax::{foreign_format, syntax_hint};
pub use text::decode;

#[cfg(test)]
mod tests;
