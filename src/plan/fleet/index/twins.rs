//! Twins: ids that the host list does not connect, and that are known to lead to one machine.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use fnv::FnvBuildHasher;

use super::FleetIndex;
use crate::{
    config::Address,
    host::{Identity, is_same_machine},
};

/// A serial that more hosts show is a factory's default.
const MAX_SHARING: usize = 16;

/// The digests of a host's serial and of its address.
type Marks = [Option<u64>; 2];

/// Finds the ids that are worth comparing. Each host is here under its present id.
#[derive(Clone, Debug, Default)]
pub struct Twins {
    marks: BTreeMap<Arc<str>, Marks>,
    by_mark: BTreeSet<(u64, Arc<str>)>,
    /// What an allocating lease has read of a twin. Were it forgotten with the record, the host would be offered again.
    tried: BTreeMap<String, Identity>,
}

impl Twins {
    /// It gives one more than [`MAX_SHARING`] at most.
    fn sharing(&self, mark: u64) -> impl Iterator<Item = &Arc<str>> {
        let sharing = self.by_mark.range((mark, Arc::default())..).take_while(move |(other, _)| *other == mark);
        sharing.map(|(_, id)| id).take(MAX_SHARING + 1)
    }

    fn marks_of(&self, id: &str) -> impl Iterator<Item = u64> + use<> {
        self.marks.get(id).copied().unwrap_or_default().into_iter().flatten()
    }

    /// Returns the ids that shared a mark with it before, or do now.
    fn set(&mut self, id: &str, marks: Marks) -> BTreeSet<Arc<str>> {
        let mut earlier = Vec::new();
        if self.marks.get(id).copied().unwrap_or_default() != marks {
            let id = Arc::<str>::from(id);
            earlier.extend(self.marks.remove(&id).into_iter().flatten().flatten());
            earlier.iter().for_each(|mark| _ = self.by_mark.remove(&(*mark, id.clone())));
            self.by_mark.extend(marks.into_iter().flatten().map(|mark| (mark, id.clone())));
            self.marks.extend((marks != Marks::default()).then_some((id, marks)));
        }
        let sharing = earlier.into_iter().chain(self.marks_of(id)).flat_map(|mark| self.sharing(mark));
        sharing.filter(|other| ***other != *id).cloned().collect()
    }
}

impl FleetIndex {
    /// Every id under which something may be stored about the host's machine, `id` first.
    pub fn machine_ids<'a>(&'a self, id: &'a str) -> Vec<&'a str> {
        let mut ids = vec![id];
        let known = self.aliases.other_ids(id).map(String::as_str);
        for other in known.chain(self.twins_of(id).flat_map(|twin| self.declared_ids(twin))) {
            if !ids.contains(&other) {
                ids.push(other);
            }
        }
        ids
    }

    /// Whether the host list has another entry for the same machine.
    pub fn is_listed_twice(&self, id: &str) -> bool {
        self.twins_of(id).any(|twin| self.hosts.contains_key(twin))
    }

    /// The machine behind the host, by the latest evidence.
    pub fn known_identity(&self, id: &str) -> Option<Cow<'_, Identity>> {
        let ids = || self.declared_ids(id);
        let shown = (ids().find_map(|id| self.aliases.sighting(id)))
            .or_else(|| ids().find_map(|id| self.statuses.get(id)?.latest_identity()))
            .or_else(|| ids().find_map(|id| self.twins.tried.get(id)));
        shown.filter(|shown| shown.serial.is_some()).map(Cow::Borrowed).or_else(|| {
            let entry = self.aliases.entry(id);
            let serial = (entry.and_then(|entry| entry.serial.as_deref()))
                .or_else(|| ids().find_map(|id| self.cordons.get(id)?.serial.as_deref()))?;
            Some(Cow::Owned(Identity::shown(Some(serial), None, entry.and_then(|entry| entry.uuid.as_deref()))))
        })
    }

    /// Of the entries whose stored readings show one machine, only the first is in service. Returns that one, for another.
    pub(super) fn first_listed_as<'a>(&'a self, id: &'a str) -> Option<&'a str> {
        let is_read =
            |id: &str| self.status_of(id).is_some_and(|it| it.identity.is_some() && it.other_machine.is_none());
        self.twins_of(id).filter(|twin| *twin < id && is_read(twin) && is_read(id)).min()
    }

    pub(super) fn remember_tried_twin(&mut self, id: &str, identity: &Identity) {
        if self.twins_of(id).next().is_some() {
            self.twins.tried.insert(id.to_owned(), identity.clone());
        }
    }

    /// Takes in what is now known of the host, and notes the change for those that are or were its twins.
    pub(super) fn review_twins(&mut self, id: &str) {
        let id = self.present_id(id).to_owned();
        let serial = self.known_identity(&id).and_then(|it| it.serial.as_deref().map(str::to_ascii_lowercase));
        let marks = [serial, self.known_address(&id)].map(|text| Some(FnvBuildHasher::default().hash_one(text?)));
        for twin in self.twins.set(&id, marks) {
            for id in Vec::from_iter(self.declared_ids(&twin).map(str::to_owned)) {
                self.review_one_host(&id);
            }
        }
    }

    fn twins_of<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        let id = self.present_id(id);
        let telling = self.twins.marks_of(id).filter(|mark| self.twins.sharing(*mark).count() <= MAX_SHARING);
        let sharing = telling.flat_map(|mark| self.twins.sharing(mark)).map(Arc::as_ref);
        sharing.filter(move |other| *other != id && self.is_one_machine(id, other))
    }

    fn is_one_machine(&self, a: &str, b: &str) -> bool {
        let (at_a, at_b) = (self.hosts.get(a).map(|it| &it.address), self.hosts.get(b).map(|it| &it.address));
        let is_renamed = at_a.is_some() != at_b.is_some() && self.known_address(a) == self.known_address(b);
        let unlisted = Address::default();
        is_renamed
            || (self.known_identity(a).zip(self.known_identity(b)))
                .is_some_and(|(a, b)| is_same_machine((&a, at_a.unwrap_or(&unlisted)), (&b, at_b.unwrap_or(&unlisted))))
    }

    fn known_address(&self, id: &str) -> Option<String> {
        self.hosts.get(id).map(|entry| entry.address.to_string()).or_else(|| self.cordons.get(id)?.address.clone())
    }

    fn present_id<'a>(&'a self, id: &'a str) -> &'a str {
        self.aliases.entry(id).map_or(id, |entry| &entry.id)
    }

    fn declared_ids<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        let entry = self.aliases.entry(id);
        entry.into_iter().flat_map(|entry| entry.ids()).chain(entry.is_none().then_some(id))
    }
}
