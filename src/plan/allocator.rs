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

type Place = (Timestamp, LeaseKey);

/// Something that a host has and a lease can ask for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Type(String),
    Label(String, String),
}

type Wish = Vec<Feature>;

fn features(host_type: &str, labels: &BTreeMap<String, String>) -> Vec<Feature> {
    let labels = labels.iter().map(|(name, value)| Feature::Label(name.clone(), value.clone()));
    labels.chain([Feature::Type(host_type.to_owned())]).collect()
}

fn features_of(host: &Host) -> Vec<Feature> {
    features(host.host_type.as_deref().unwrap_or_default(), &host.labels)
}

#[derive(Clone, Debug)]
struct Waiter {
    place: Place,
    wish: Wish,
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
    queues: BTreeMap<Wish, BTreeSet<Place>>,
    /// Waiters whose luck may have changed.
    hopeful: BTreeSet<Place>,
    /// The host that last met each wish. No available host before it does, so the next search starts there.
    bookmarks: BTreeMap<Wish, String>,
}

impl Allocator {
    pub fn offer(&self, key: &LeaseKey) -> Option<&str> {
        self.waiters.get(key)?.offer.as_ref().map(|host| host.id.as_str())
    }

    /// Returns the lease that loses its offer, if any.
    pub fn set_free(&mut self, host: &Arc<Host>, free: bool) -> Option<LeaseKey> {
        if free {
            if !self.offered_to.contains_key(&host.id) {
                self.shelve(host.clone());
            }
            return None;
        }
        self.unshelve(&host.id);
        let key = self.offered_to.remove(&host.id)?;
        let waiter = self.waiters.remove(&key)?;
        self.enqueue(Waiter { offer: None, ..waiter });
        Some(key)
    }

    /// `None` says that the lease wants no host, or no longer does.
    pub fn set_waiting(&mut self, key: &LeaseKey, lease: Option<&Lease>) {
        let wanted = lease.map(|lease| {
            let wish = features(lease.spec.host_type.as_deref().unwrap_or_default(), &lease.spec.host_selector);
            Waiter { place: (lease.meta.created, key.clone()), wish, offer: None }
        });
        let unchanged = self.waiters.get(key).zip(wanted.as_ref());
        if unchanged.is_some_and(|(earlier, wanted)| (&earlier.place, &earlier.wish) == (&wanted.place, &wanted.wish)) {
            return;
        }
        if let Some(earlier) = self.waiters.remove(key) {
            self.dequeue(&earlier.wish, &earlier.place);
            if let Some(host) = earlier.offer {
                self.offered_to.remove(&host.id);
                self.shelve(host);
            }
        }
        if let Some(wanted) = wanted {
            self.enqueue(wanted);
        }
    }

    /// Returns the leases that got an offer.
    pub fn make_offers(&mut self) -> Vec<LeaseKey> {
        let mut served = Vec::new();
        while let Some(place) = self.hopeful.pop_first() {
            let Some(wish) = self.waiters.get(&place.1).map(|waiter| waiter.wish.clone()) else { continue };
            // The others in a queue hope in vain until its first is served.
            if self.queues.get(&wish).and_then(BTreeSet::first) != Some(&place) {
                continue;
            }
            let Some(host) = self.find(&wish).and_then(|id| self.unshelve(&id)) else { continue };
            self.bookmarks.insert(wish.clone(), host.id.clone());
            self.dequeue(&wish, &place);
            self.offered_to.insert(host.id.clone(), place.1.clone());
            self.waiters.entry(place.1.clone()).and_modify(|waiter| waiter.offer = Some(host));
            served.push(place.1);
        }
        served
    }

    fn find(&self, wish: &Wish) -> Option<String> {
        let has = |id: &String, feature| self.available_with.get(feature).is_some_and(|hosts| hosts.contains(id));
        self.candidates(wish).find(|id| wish.iter().all(|feature| has(id, feature))).cloned()
    }

    /// The hosts that have the wish's rarest feature, and that no earlier search has ruled out.
    fn candidates(&self, wish: &Wish) -> impl Iterator<Item = &String> {
        let sets = wish.iter().map(|feature| self.available_with.get(feature));
        let rarest = sets.min_by_key(|hosts| hosts.map(BTreeSet::len)).flatten();
        let start = self.bookmarks.get(wish).cloned().unwrap_or_default();
        rarest.map(|hosts| hosts.range(start..)).unwrap_or_default()
    }

    fn enqueue(&mut self, waiter: Waiter) {
        self.queues.entry(waiter.wish.clone()).or_default().insert(waiter.place.clone());
        self.hopeful.insert(waiter.place.clone());
        self.waiters.insert(waiter.place.1.clone(), waiter);
    }

    fn dequeue(&mut self, wish: &Wish, place: &Place) {
        self.hopeful.remove(place);
        let Some(queue) = self.queues.get_mut(wish) else { return };
        queue.remove(place);
        match queue.first() {
            Some(next) => drop(self.hopeful.insert(next.clone())),
            None => drop(self.queues.remove(wish)),
        }
    }

    fn shelve(&mut self, host: Arc<Host>) {
        if self.available.insert(host.id.clone(), host.clone()).is_some() {
            return;
        }
        let features = features_of(&host);
        let suits = |wish: &Wish| wish.iter().all(|feature| features.contains(feature));
        self.bookmarks.retain(|wish, _| !suits(wish));
        let suited = self.queues.iter().filter(|(wish, _)| suits(wish));
        self.hopeful.extend(suited.filter_map(|(_, queue)| queue.first().cloned()));
        for feature in features {
            self.available_with.entry(feature).or_default().insert(host.id.clone());
        }
    }

    fn unshelve(&mut self, id: &str) -> Option<Arc<Host>> {
        let host = self.available.remove(id)?;
        for feature in features_of(&host) {
            self.available_with.entry(feature).or_default().remove(id);
        }
        Some(host)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::tests::fixtures::{host, lease};

    #[test]
    fn no_host_is_looked_at_twice_for_one_wish() {
        let mut allocator = Allocator::default();
        let hosts = (0..1000).map(|n| {
            let (rack, disk) = [("a", "ssd"), ("a", "hdd"), ("b", "ssd"), ("b", "hdd")][n % 4];
            Arc::new(host(&format!("h{n:03}"), &[("rack", rack), ("disk", disk)]))
        });
        let hosts = Vec::from_iter(hosts);
        hosts.iter().for_each(|host| _ = allocator.set_free(host, true));
        let mut looks = 0;
        for n in 0..250 {
            let lease = lease(&format!("l{n}"), json!({"selector": {"hostSelector": {"rack": "b", "disk": "hdd"}}}));
            let wish = features("compute", &lease.spec.host_selector);
            looks += 1 + allocator.candidates(&wish).position(|id| *id == hosts[4 * n + 3].id).unwrap();
            allocator.set_waiting(&lease.key, Some(&lease));
            allocator.make_offers();
            assert_eq!(allocator.offer(&lease.key), Some(hosts[4 * n + 3].id.as_str()));
        }
        assert!(looks <= hosts.len(), "{looks} looks");
    }
}
