//! The guard's count, for the whole fleet or for each namespace.
//!
//! While it holds any namespace it is stored as `tripped`, so a release that knows no namespaces holds them all.

use jiff::Timestamp;

use crate::{
    config::{GuardPolicy, GuardScope},
    lease::Guard,
    plan::schedule::later,
};

impl Guard {
    /// Whether disruptions in this namespace have to wait.
    pub fn holds(&self, scope: GuardScope, namespace: &str) -> bool {
        let for_all = scope == GuardScope::Fleet || self.tripped_namespaces.is_empty();
        self.tripped && (for_all || self.tripped_namespaces.contains(namespace))
    }

    pub(super) fn forget_old_disruptions(&mut self, limit: GuardPolicy, now: Timestamp) {
        self.recent.retain(|_, began| later(*began, limit.window) > now);
        self.namespaces.retain(|host, _| self.recent.contains_key(host));
        if !self.tripped {
            self.tripped_namespaces.clear();
        }
    }

    /// Counts a disruption, or trips if it would be one too many. `namespace` is `None` for the whole fleet.
    pub(super) fn count(&mut self, limit: GuardPolicy, namespace: Option<&str>, host: &str, at: Timestamp) {
        let (counted, has_host) = match namespace {
            None => (self.recent.len(), self.recent.contains_key(host)),
            Some(namespace) => (
                self.namespaces.values().filter(|other| *other == namespace).count(),
                self.namespaces.get(host).is_some_and(|other| other == namespace),
            ),
        };
        if counted >= limit.max_disruptions && !has_host {
            self.tripped = true;
            self.tripped_namespaces.extend(namespace.map(str::to_owned));
        } else {
            self.recent.insert(host.to_owned(), at);
            self.namespaces.extend(namespace.map(|namespace| (host.to_owned(), namespace.to_owned())));
        }
    }
}
