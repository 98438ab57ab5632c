//! The hosts, and for each set of requirements that a lease is waiting with, the hosts that meet it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::BuildHasher,
    sync::Arc,
};

use super::{
    matching::Candidate,
    requirements::{IMPLIED_LABELS, Requirements, label, type_of},
};
use crate::{
    config::{Host, HostList},
    host::{Hardware, HostState, HostStatus},
};

/// Supplies that no lease is waiting for are kept up to this many, since the next lease tends to ask for the same.
const IDLE_SUPPLIES: usize = 16;

/// A host's place in the host list, which is sorted by id.
pub type HostNumber = usize;

/// GPUs, memory and cores. A host that has not been read may be a large one, so it follows those with no GPU.
type Size = (u32, u32, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Availability {
    pub state: HostState,
    /// It is in use, and will be free afterwards without an operator's help.
    pub returns: bool,
}

#[derive(Clone, Debug)]
struct Slot {
    host: Arc<Host>,
    type_number: usize,
    availability: Availability,
    offered: bool,
    status: Option<Arc<HostStatus>>,
}

impl Slot {
    fn hardware(&self) -> Option<&Hardware> {
        self.status.as_ref()?.hardware.as_ref()
    }

    fn size(&self) -> Size {
        let known = |count: fn(&Hardware) -> Option<u32>| self.hardware().and_then(count);
        let (gpus, memory, cores) = (known(|it| it.gpus), known(|it| it.memory_gib), known(|it| it.cores));
        (gpus.unwrap_or(0), memory.unwrap_or(u32::MAX), cores.unwrap_or(u32::MAX))
    }
}

/// The suitable hosts of one type that can be had, now or later.
#[derive(Clone, Debug, Default)]
pub struct Stock {
    pub free: BTreeSet<(Size, HostNumber)>,
    pub returning: BTreeSet<HostNumber>,
}

/// The hosts that meet one set of requirements.
#[derive(Clone, Debug, Default)]
pub struct Supply {
    waiters: usize,
    /// By the number of the type.
    pub stocks: BTreeMap<usize, Stock>,
    /// A host on offer counts as leased. No count is zero.
    pub counts: BTreeMap<HostState, usize>,
}

impl Supply {
    fn add(&mut self, number: HostNumber, slot: &Slot) {
        let (stock, state) = (self.stocks.entry(slot.type_number).or_default(), Self::state_of(slot));
        if state == HostState::Free {
            stock.free.insert((slot.size(), number));
        } else if slot.offered || slot.availability.returns {
            stock.returning.insert(number);
        }
        *self.counts.entry(state).or_default() += 1;
    }

    fn remove(&mut self, number: HostNumber, slot: &Slot) {
        let stock = self.stocks.entry(slot.type_number).or_default();
        stock.free.remove(&(slot.size(), number));
        stock.returning.remove(&number);
        self.counts.entry(Self::state_of(slot)).and_modify(|count| *count -= 1);
        self.counts.retain(|_, count| *count > 0);
    }

    fn state_of(slot: &Slot) -> HostState {
        match slot.availability.state {
            _ if slot.offered => HostState::Leased,
            HostState::Maintenance => HostState::Cordoned,
            state => state,
        }
    }

    pub fn has_free_host(&self) -> bool {
        self.counts.contains_key(&HostState::Free)
    }

    /// Up to `most` free hosts of each type, the smallest first.
    pub fn free(&self, most: usize, except: &BTreeSet<HostNumber>) -> Vec<Candidate> {
        let mut hosts = Vec::new();
        for (&host_type, stock) in &self.stocks {
            let free = stock.free.iter().filter(|(_, host)| !except.contains(host)).take(most);
            hosts.extend(free.map(|&(size, host)| (size, host, host_type)));
        }
        hosts.sort_unstable();
        hosts.into_iter().map(|(_, host, host_type)| Candidate { host, host_type }).collect()
    }

    /// Up to `most` hosts of each type that are free or will be.
    pub fn obtainable(&self, most: usize, except: &BTreeSet<HostNumber>) -> Vec<Candidate> {
        let mut hosts = Vec::new();
        for (&host_type, stock) in &self.stocks {
            let all = stock.free.iter().map(|(_, host)| host).chain(&stock.returning);
            hosts.extend(
                all.filter(|host| !except.contains(host)).take(most).map(|&host| Candidate { host, host_type }),
            );
        }
        hosts
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    slots: Vec<Slot>,
    /// Sorted. A host that has no type has the empty one.
    pub types: Arc<[String]>,
    /// The digest of each label and type that each host has, sorted.
    features: Arc<[(u64, HostNumber)]>,
    supplies: BTreeMap<Arc<Requirements>, Supply>,
    idle: VecDeque<Arc<Requirements>>,
    /// How many hosts have hardware that is not known.
    pub unread: usize,
}

/// `None` is the type.
fn feature(name: Option<&str>, value: &str) -> u64 {
    fnv::FnvBuildHasher::default().hash_one((name, value))
}

impl Pool {
    /// No host is free until it is said to be.
    pub fn new(hosts: &HostList) -> Self {
        let types: BTreeSet<&str> = hosts.values().map(|host| type_of(host)).collect();
        let types: Arc<[String]> = types.into_iter().map(str::to_owned).collect();
        let (mut slots, mut features) = (Vec::with_capacity(hosts.len()), Vec::new());
        for (number, host) in hosts.values().enumerate() {
            let names = host.labels.keys().map(String::as_str).chain(IMPLIED_LABELS);
            features.extend(names.filter_map(|name| Some((feature(Some(name), label(host, name)?), number))));
            features.push((feature(None, type_of(host)), number));
            let type_number = types.partition_point(|name| name.as_str() < type_of(host));
            let availability = Availability { state: HostState::Leased, returns: false };
            slots.push(Slot { host: host.clone(), type_number, availability, offered: false, status: None });
        }
        features.sort_unstable();
        features.dedup();
        Self { slots, types, features: features.into(), unread: hosts.len(), ..Self::default() }
    }

    pub fn number(&self, id: &str) -> Option<HostNumber> {
        self.slots.binary_search_by(|slot| slot.host.id.as_str().cmp(id)).ok()
    }

    pub fn host(&self, number: HostNumber) -> &Arc<Host> {
        &self.slots[number].host
    }

    /// The requirements must have been acquired.
    pub fn supply(&self, requirements: &Requirements) -> &Supply {
        &self.supplies[requirements]
    }

    pub fn has_label(&self, name: &str, value: &str) -> bool {
        !self.having(feature(Some(name), value)).is_empty()
    }

    /// Returns whether it makes a difference to allocation.
    pub fn update(&mut self, number: HostNumber, availability: Availability, status: Option<Arc<HostStatus>>) -> bool {
        let earlier = &self.slots[number];
        let slot = Slot { availability, status, ..earlier.clone() };
        if earlier.availability == availability && earlier.hardware() == slot.hardware() {
            // So that the earlier status can be freed.
            self.slots[number] = slot;
            return false;
        }
        self.unread = self.unread + usize::from(slot.hardware().is_none()) - usize::from(earlier.hardware().is_none());
        self.replace(number, slot);
        true
    }

    pub fn set_offered(&mut self, number: HostNumber, offered: bool) {
        self.replace(number, Slot { offered, ..self.slots[number].clone() });
    }

    /// Keeps the supply for these requirements up to date, until it is released as often as it was acquired.
    pub fn acquire(&mut self, requirements: &Arc<Requirements>) {
        self.idle.retain(|idle| idle != requirements);
        if !self.supplies.contains_key(requirements) {
            let mut supply = Supply::default();
            for number in self.shortlist(requirements) {
                let slot = &self.slots[number];
                if requirements.are_met_by(&slot.host, slot.hardware()) {
                    supply.add(number, slot);
                }
            }
            self.supplies.insert(requirements.clone(), supply);
        }
        self.supplies.entry(requirements.clone()).and_modify(|supply| supply.waiters += 1);
    }

    pub fn release(&mut self, requirements: &Arc<Requirements>) {
        let Some(supply) = self.supplies.get_mut(requirements) else { return };
        supply.waiters -= 1;
        if supply.waiters == 0 {
            self.idle.push_back(requirements.clone());
        }
        if self.idle.len() > IDLE_SUPPLIES
            && let Some(oldest) = self.idle.pop_front()
        {
            self.supplies.remove(&oldest);
        }
    }

    /// The hosts that have the rarest of the labels, or the type if that is rarer.
    pub fn shortlist(&self, requirements: &Requirements) -> Vec<HostNumber> {
        let labels = requirements.labels.iter().map(|(name, value)| feature(Some(name.as_str()), value));
        let features = labels.chain(requirements.host_type.as_ref().map(|name| feature(None, name)));
        match features.map(|feature| self.having(feature)).min_by_key(|hosts| hosts.len()) {
            Some(hosts) => hosts.iter().map(|(_, number)| *number).collect(),
            None => (0..self.slots.len()).collect(),
        }
    }

    fn having(&self, feature: u64) -> &[(u64, HostNumber)] {
        let rest = &self.features[self.features.partition_point(|(other, _)| *other < feature)..];
        &rest[..rest.partition_point(|(other, _)| *other == feature)]
    }

    fn replace(&mut self, number: HostNumber, slot: Slot) {
        let earlier = std::mem::replace(&mut self.slots[number], slot);
        let slot = &self.slots[number];
        for (requirements, supply) in &mut self.supplies {
            if requirements.are_met_by(&earlier.host, earlier.hardware()) {
                supply.remove(number, &earlier);
            }
            if requirements.are_met_by(&slot.host, slot.hardware()) {
                supply.add(number, slot);
            }
        }
    }
}
