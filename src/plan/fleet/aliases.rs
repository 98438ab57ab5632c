//! Which host ids lead to one machine: by a declared rename, an undeclared one, or the serial that a BMC shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
    sync::Arc,
};

use crate::{
    config::{Address, Host, HostList},
    host::{Identity, is_same_machine},
};

/// What says which machine the entry is, under the id that its lease uses. It is stored, so it must never change.
pub fn entry_digest(id: &str, host: &Host) -> String {
    format!("{:016x}", digest(id, &entry_text(host)))
}

fn entry_text(host: &Host) -> String {
    let (serial, uuid) = (host.serial.as_deref().unwrap_or_default(), host.uuid.as_deref().unwrap_or_default());
    format!("\0{}\0{serial}\0{uuid}\0", host.address)
}

fn digest(id: &str, entry_text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(id.as_bytes());
    hasher.write(entry_text.as_bytes());
    hasher.finish()
}

/// The machine behind a host that has a record.
#[derive(Clone, Debug)]
struct Sighting {
    identity: Identity,
    /// Whether it comes from the record. Otherwise a lease has only just read it.
    recorded: bool,
}

/// A host that has a record and is missing from the host list, perhaps because it was renamed.
pub(super) struct Unlisted<'a> {
    pub id: &'a str,
    pub identity: Option<&'a Identity>,
    /// The [`entry_digest`] that its lease last stored.
    pub entry: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Aliases {
    hosts: Arc<HostList>,
    by_previous_id: BTreeMap<String, Arc<Host>>,
    /// Listed hosts that look like an unlisted one, or have shown another's machine, and that one's id.
    successors: BTreeMap<String, String>,
    sightings: BTreeMap<String, Sighting>,
    /// The hosts that have shown each serial, in order of arrival.
    by_serial: BTreeMap<String, Vec<String>>,
}

impl Aliases {
    pub fn reconfigure(&mut self, hosts: Arc<HostList>) {
        let previous = hosts.values().flat_map(|host| host.previous_ids.iter().map(|id| (id.clone(), host.clone())));
        let address = |aliases: &Self, id: &str| aliases.entry(id).map(|host| host.address.clone());
        let unrecorded = self.sightings.iter().filter(|(_, sighting)| !sighting.recorded);
        let unrecorded: Vec<_> = unrecorded.map(|(id, _)| (id.clone(), address(self, id))).collect();
        self.by_previous_id = previous.collect();
        self.hosts = hosts;
        self.successors.clear();
        for (id, earlier) in unrecorded {
            if address(self, &id) != earlier {
                self.forget(&id);
            }
        }
    }

    /// The entry that has this id, or had it.
    pub fn entry(&self, id: &str) -> Option<&Arc<Host>> {
        self.hosts.get(id).or(self.by_previous_id.get(id))
    }

    /// The other ids that the host list gives the machine, or seems to have given it.
    pub fn other_ids<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a String> {
        let entry = self.entry(id);
        let declared = entry.into_iter().flat_map(|host| host.previous_ids.iter().chain([&host.id]));
        declared.chain(entry.and_then(|host| self.successors.get(&host.id))).filter(move |other| *other != id)
    }

    /// The ids whose standing may depend on this one's.
    pub fn dependents(&self, id: &str) -> BTreeSet<String> {
        let successors = self.successors.iter().filter(|(_, earlier)| *earlier == id).map(|(successor, _)| successor);
        self.other_ids(id)
            .chain(successors)
            .chain(self.with_its_serial(id))
            .filter(|other| *other != id)
            .cloned()
            .collect()
    }

    /// Finds the entries among `candidates` that have an unlisted host's serial, or its whole entry but for the id.
    pub fn find_successors<'a>(&mut self, unlisted: &[Unlisted<'_>], candidates: impl Iterator<Item = &'a Arc<Host>>) {
        let digests = unlisted.iter().map(|host| u64::from_str_radix(host.entry.as_ref()?, 16).ok());
        let unlisted: Vec<_> = unlisted.iter().zip(digests).collect();
        for host in candidates {
            let text = entry_text(host);
            let earlier = unlisted.iter().find(|(earlier, stored)| {
                let has_serial =
                    |known: &Identity| known.matches_configured(host.serial.as_deref(), host.uuid.as_deref());
                *stored == Some(digest(earlier.id, &text))
                    || host.serial.is_some() && earlier.identity.is_some_and(has_serial)
            });
            self.successors.extend(earlier.map(|(earlier, _)| (host.id.clone(), earlier.id.to_owned())));
        }
    }

    pub fn sight(&mut self, id: &str, identity: &Identity, recorded: bool) {
        let serial = serial_key(identity);
        if self.sightings.get(id).and_then(|earlier| serial_key(&earlier.identity)) != serial {
            self.forget(id);
            serial.iter().for_each(|serial| self.by_serial.entry(serial.clone()).or_default().push(id.to_owned()));
        }
        if serial.is_some() {
            self.sightings.insert(id.to_owned(), Sighting { identity: identity.clone(), recorded });
        }
    }

    pub fn sighting(&self, id: &str) -> Option<&Identity> {
        self.sightings.get(id).map(|sighting| &sighting.identity)
    }

    /// If the host has shown another's machine, that stays known after its own record is gone.
    pub fn remember_duplicate(&mut self, id: &str) {
        if let Some(other) = self.seen_first_as(id).cloned() {
            self.successors.insert(id.to_owned(), other);
        }
    }

    pub fn forget(&mut self, id: &str) {
        let Some(serial) = self.sightings.remove(id).and_then(|sighting| serial_key(&sighting.identity)) else {
            return;
        };
        let ids = self.by_serial.entry(serial.clone()).or_default();
        ids.retain(|other| other != id);
        if ids.is_empty() {
            self.by_serial.remove(&serial);
        }
    }

    /// What leases have read and not yet recorded, which a new list of the store would not show.
    pub fn unrecorded(&self) -> impl Iterator<Item = (&String, &Identity)> {
        let sightings = self.by_serial.values().flatten().filter_map(|id| self.sightings.get_key_value(id));
        sightings.filter(|(_, sighting)| !sighting.recorded).map(|(id, sighting)| (id, &sighting.identity))
    }

    /// The host that showed this one's machine first. One whose identity is recorded never yields.
    pub fn seen_first_as(&self, id: &str) -> Option<&String> {
        self.sightings.get(id).filter(|own| !own.recorded)?;
        let mut earlier = true;
        self.with_its_serial(id).find(|other| {
            earlier &= *other != id;
            (earlier || self.sightings[*other].recorded) && self.is_one_machine(id, other)
        })
    }

    /// The other hosts that have shown this one's machine.
    pub fn with_its_machine<'a, 'id>(&'a self, id: &'id str) -> impl Iterator<Item = &'a String> + use<'a, 'id> {
        self.with_its_serial(id).filter(move |other| *other != id && self.is_one_machine(id, other))
    }

    /// For two hosts that have been sighted.
    fn is_one_machine(&self, a: &str, b: &str) -> bool {
        let unlisted = Address::default();
        let shown = |id: &str| (&self.sightings[id].identity, self.entry(id).map_or(&unlisted, |host| &host.address));
        is_same_machine(shown(a), shown(b))
    }

    fn with_its_serial(&self, id: &str) -> impl Iterator<Item = &String> + use<'_> {
        let serial = self.sightings.get(id).and_then(|sighting| serial_key(&sighting.identity));
        serial.and_then(|serial| self.by_serial.get(&serial)).into_iter().flatten()
    }
}

fn serial_key(identity: &Identity) -> Option<String> {
    identity.serial.as_ref().map(|serial| serial.to_ascii_lowercase())
}
