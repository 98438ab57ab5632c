//! Matches waiting leases with free hosts, oldest lease first. An offer lives in memory; the host record makes it real.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    config::Host,
    lease::{Lease, LeaseKey},
};

type QueuePosition = (Timestamp, LeaseKey);

/// Something that a host has and a lease can ask for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// Every host has it, so that a lease which asks for nothing has a list to choose from.
    Any,
    Type(String),
    Label(String, String),
}

type Requirements = Vec<Feature>;

pub fn features(host_type: Option<&str>, labels: &BTreeMap<String, String>) -> Vec<Feature> {
    let labels = labels.iter().map(|(name, value)| Feature::Label(name.clone(), value.clone()));
    labels.chain(host_type.map(|name| Feature::Type(name.to_owned()))).chain([Feature::Any]).collect()
}

fn features_of(host: &Host) -> Vec<Feature> {
    let host_type = host.host_type.as_deref().unwrap_or_default();
    // OSAC's selectors use these as if every free host had them.
    let implied =
        [("managedBy", "baremetal"), ("provisionState", "available"), ("hostType", host_type), ("type", host_type)];
    let mut labels = BTreeMap::from(implied.map(|(name, value)| (name.to_owned(), value.to_owned())));
    labels.extend(host.labels.clone());
    features(Some(host_type), &labels)
}

#[derive(Clone, Debug)]
struct Waiter {
    place: QueuePosition,
    requirements: Requirements,
    offer: Option<Arc<Host>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Allocator {
    /// Free hosts that are on offer to no one.
    available: BTreeMap<String, Arc<Host>>,
    available_with: BTreeMap<Feature, BTreeSet<String>>,
    offered_to: BTreeMap<String, LeaseKey>,
    waiters: BTreeMap<LeaseKey, Waiter>,
    /// Waiters without an offer.
    queues: BTreeMap<Requirements, BTreeSet<QueuePosition>>,
    /// Waiters for which a host may have come free.
    to_retry: BTreeSet<QueuePosition>,
    /// The host that last met each set of requirements. No available host before it does, so the next search starts there.
    bookmarks: BTreeMap<Requirements, String>,
}

impl Allocator {
    pub fn offer(&self, key: &LeaseKey) -> Option<&str> {
        self.waiters.get(key)?.offer.as_ref().map(|host| host.id.as_str())
    }

    /// Returns the lease that loses its offer, if any.
    pub fn set_free(&mut self, host: &Arc<Host>, free: bool) -> Option<LeaseKey> {
        if free {
            if !self.offered_to.contains_key(&host.id) {
                self.mark_available(host.clone());
            }
            return None;
        }
        self.mark_taken(&host.id);
        let key = self.offered_to.remove(&host.id)?;
        let waiter = self.waiters.remove(&key)?;
        self.enqueue(Waiter { offer: None, ..waiter });
        Some(key)
    }

    /// `None` says that the lease wants no host, or no longer does.
    pub fn set_waiting(&mut self, key: &LeaseKey, lease: Option<&Lease>) {
        let wanted = lease.map(|lease| {
            let requirements = features(lease.spec.host_type.as_deref(), &lease.spec.host_selector);
            Waiter { place: (lease.meta.created, key.clone()), requirements, offer: None }
        });
        let unchanged = self.waiters.get(key).zip(wanted.as_ref());
        if unchanged.is_some_and(|(earlier, wanted)| {
            (&earlier.place, &earlier.requirements) == (&wanted.place, &wanted.requirements)
        }) {
            return;
        }
        if let Some(earlier) = self.waiters.remove(key) {
            self.dequeue(&earlier.requirements, &earlier.place);
            if let Some(host) = earlier.offer {
                self.offered_to.remove(&host.id);
                self.mark_available(host);
            }
        }
        if let Some(wanted) = wanted {
            self.enqueue(wanted);
        }
    }

    /// Returns the leases that got an offer.
    pub fn make_offers(&mut self) -> Vec<LeaseKey> {
        let mut served = Vec::new();
        while let Some(place) = self.to_retry.pop_first() {
            let Some(requirements) = self.waiters.get(&place.1).map(|waiter| waiter.requirements.clone()) else {
                continue;
            };
            // Leases with the same requirements are served in order. Serving one puts the next up for a retry.
            if self.queues.get(&requirements).and_then(BTreeSet::first) != Some(&place) {
                continue;
            }
            let Some(host) = self.find(&requirements).and_then(|id| self.mark_taken(&id)) else { continue };
            self.bookmarks.insert(requirements.clone(), host.id.clone());
            self.dequeue(&requirements, &place);
            self.offered_to.insert(host.id.clone(), place.1.clone());
            self.waiters.entry(place.1.clone()).and_modify(|waiter| waiter.offer = Some(host));
            served.push(place.1);
        }
        served
    }

    fn find(&self, requirements: &Requirements) -> Option<String> {
        let has = |id: &String, feature| self.available_with.get(feature).is_some_and(|hosts| hosts.contains(id));
        self.candidates(requirements).find(|id| requirements.iter().all(|feature| has(id, feature))).cloned()
    }

    /// The hosts that have the rarest of the features, and that no earlier search has ruled out.
    pub fn candidates(&self, requirements: &Requirements) -> impl Iterator<Item = &String> {
        let sets = requirements.iter().map(|feature| self.available_with.get(feature));
        let rarest = sets.min_by_key(|hosts| hosts.map(BTreeSet::len)).flatten();
        let start = self.bookmarks.get(requirements).cloned().unwrap_or_default();
        rarest.map(|hosts| hosts.range(start..)).unwrap_or_default()
    }

    fn enqueue(&mut self, waiter: Waiter) {
        self.queues.entry(waiter.requirements.clone()).or_default().insert(waiter.place.clone());
        self.to_retry.insert(waiter.place.clone());
        self.waiters.insert(waiter.place.1.clone(), waiter);
    }

    fn dequeue(&mut self, requirements: &Requirements, place: &QueuePosition) {
        self.to_retry.remove(place);
        let Some(queue) = self.queues.get_mut(requirements) else { return };
        queue.remove(place);
        match queue.first() {
            Some(next) => drop(self.to_retry.insert(next.clone())),
            None => drop(self.queues.remove(requirements)),
        }
    }

    fn mark_available(&mut self, host: Arc<Host>) {
        if self.available.insert(host.id.clone(), host.clone()).is_some() {
            return;
        }
        let features = features_of(&host);
        let suits = |requirements: &Requirements| requirements.iter().all(|feature| features.contains(feature));
        self.bookmarks.retain(|requirements, _| !suits(requirements));
        let suited = self.queues.iter().filter(|(requirements, _)| suits(requirements));
        self.to_retry.extend(suited.filter_map(|(_, queue)| queue.first().cloned()));
        for feature in features {
            self.available_with.entry(feature).or_default().insert(host.id.clone());
        }
    }

    fn mark_taken(&mut self, id: &str) -> Option<Arc<Host>> {
        let host = self.available.remove(id)?;
        for feature in features_of(&host) {
            self.available_with.entry(feature).or_default().remove(id);
        }
        Some(host)
    }
}
