//! What tenants do with deadlines, locks and groups.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{clock::clock, promises::Group, users::LEASE_NAMES, world::World};
use crate::{
    lease::{EXPIRES_ANNOTATION, GROUP_LABEL, GROUP_SIZE_ANNOTATION, LOCKED_ANNOTATION, Lease, LeaseKey},
    plan::Previous,
};

/// A careless reader would take most of these for times that have passed.
pub const TYPING_ERRORS: [&str; 5] = ["tomorrow", "2027-01-01", "2027-01-01T10:00:00", "0001-01-01T00:00:00Z", ""];
pub const BEYOND_MAX: &str = "2040-01-01T00:00:00Z";

impl World {
    pub fn tenant_sets_terms(&mut self) {
        let roll = self.random.u8(..20);
        if roll < 4 && self.settings.policy.allocate {
            return self.add_to_a_group();
        }
        let Some(lease) = self.any_lease() else { return };
        match roll {
            0..11 => {
                let deadline = clock() + SignedDuration::from_mins(self.random.i64(-10..60));
                self.annotate("deadline", &lease, EXPIRES_ANNOTATION, json!(format!("{deadline:.0}")));
            }
            11..13 => {
                let expired = self.store.leases.values().find(|lease| Previous::of(lease).is_expired()).cloned();
                expired.inspect(|lease| self.extend("extended", lease, Duration::from_hours(4)));
            }
            13..16 => {
                let texts: Vec<_> = TYPING_ERRORS.into_iter().chain([BEYOND_MAX]).map(Some).chain([None]).collect();
                let text = self.random.choice(texts).flatten();
                self.annotate("bad deadline", &lease, EXPIRES_ANNOTATION, json!(text));
            }
            _ if lease.is_locked() => self.annotate("unlocked", &lease, LOCKED_ANNOTATION, Value::Null),
            _ => self.annotate("locked", &lease, LOCKED_ANNOTATION, json!("true")),
        }
    }

    pub fn annotate(&mut self, kind: &str, lease: &Lease, annotation: &str, value: Value) {
        self.note(kind, &lease.key);
        self.patch(lease, &json!({"metadata": {"annotations": {annotation: value}}}));
    }

    pub fn extend(&mut self, kind: &str, lease: &Lease, length: Duration) {
        self.annotate(kind, lease, EXPIRES_ANNOTATION, json!(format!("{:.0}", clock() + length)));
    }

    /// In a storm, every third deletion is overtaken on its way to the store.
    pub fn extend_at_the_last_moment(&mut self, key: &LeaseKey) {
        let overtaken = self.stormy && self.deletions_sent.is_multiple_of(3);
        self.deletions_sent += 1;
        if let Some(lease) = self.store.leases.get(key).filter(|_| overtaken).cloned() {
            self.extend("late extension", &lease, Duration::from_hours(1));
        }
    }

    /// Leaves the leases that have ended to be deleted, and lets no other end while the fleet comes to rest.
    pub fn extend_the_living(&mut self) {
        for lease in self.store.leases.values().filter(|lease| !lease.is_deleted()).cloned().collect::<Vec<_>>() {
            if !lease.asked_deadline().is_some_and(|asked| asked.is_ok_and(|deadline| deadline <= clock())) {
                self.extend("renewed", &lease, Duration::from_hours(48));
            }
        }
    }

    /// Completes a group, or makes a new one, which now and then lacks a member.
    fn add_to_a_group(&mut self) {
        if let Some(number) = self.groups.iter().position(|group| group.members.len() < group.size) {
            self.create_member(number);
        } else if self.store.leases.len() <= LEASE_NAMES {
            let (namespace, size, absent) = (self.any_namespace(), self.random.usize(2..4), self.unlucky(3));
            self.create_group(namespace, size, size - usize::from(absent));
        }
    }

    pub fn create_group(&mut self, namespace: &'static str, size: usize, members: usize) -> Vec<LeaseKey> {
        self.groups.push(Group { namespace, size, members: Vec::new() });
        (0..members).map(|_| self.create_member(self.groups.len() - 1)).collect()
    }

    fn create_member(&mut self, number: usize) -> LeaseKey {
        let Group { namespace, size, .. } = self.groups[number];
        let (name, size) = (format!("group-{number}"), size.to_string());
        let metadata = json!({"labels": {GROUP_LABEL: name}, "annotations": {GROUP_SIZE_ANNOTATION: size}});
        let lease = self.create_in(namespace, None, &metadata);
        self.note("member", format!("{} of {name}, of {size}", lease.key));
        self.groups[number].members.push(lease.meta.uid);
        lease.key
    }
}
