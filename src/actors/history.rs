//! Takes the history from the actors to the store.

use crate::{activity::Activity, lease::Lease};

#[derive(Default)]
pub struct Recorder;

impl Recorder {
    /// Never waits. `lease` is `None` for what is done to a free host.
    pub fn record(&self, _host: &str, _lease: Option<&Lease>, _activity: Activity) {}
}
