//! Who gets which free host: first the rest of any group that is partly placed, then groups and single leases by age.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Allocator, QueueKey, Requirements,
    groups::{Cohort, GroupKey, Stage},
    matching::{self, Shortlist},
    pool::{HostNumber, Supply},
};
use crate::lease::LeaseKey;

type Leases = [(LeaseKey, Arc<Requirements>)];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Queue(QueueKey),
    Group(GroupKey),
}

impl Allocator {
    /// They are matched together, so that after a crash they find the hosts that the group was to have.
    pub fn serve_stragglers(&mut self) {
        self.judge_groups();
        self.unsettled |= self.quotas.take_changed();
        if !self.unsettled {
            return;
        }
        let mut by_namespace: Vec<(Arc<str>, Vec<_>)> = Vec::new();
        for (_, key) in &self.stragglers {
            let requirements = self.applicants.get(key).and_then(|applicant| applicant.requirements());
            let Some(requirements) = requirements.filter(|it| self.pool.supply(it).has_free_host()) else { continue };
            let lease = (key.clone(), requirements.clone());
            match by_namespace.iter_mut().find(|(namespace, _)| *namespace == key.namespace) {
                Some((_, leases)) => leases.push(lease),
                None => by_namespace.push((key.namespace.clone(), vec![lease])),
            }
        }
        for (namespace, leases) in by_namespace {
            let hosts = self.find_free(&namespace, &leases, &BTreeSet::new());
            self.make_offers_to(&leases, &hosts);
        }
    }

    /// Serves all who can be served, and tells the others why not.
    pub fn make_offers(&mut self) {
        self.serve_stragglers();
        if std::mem::take(&mut self.unsettled) {
            self.serve_in_turn();
            self.notices.outdate();
        }
        self.quotas.take_changed();
        self.tell_waiting();
    }

    fn serve_in_turn(&mut self) {
        let has_free_host = |requirements: &Arc<Requirements>| self.pool.supply(requirements).has_free_host();
        let queues = self.queues.iter().filter(|((requirements, _), _)| has_free_host(requirements));
        let mut turns: BTreeSet<_> =
            queues.filter_map(|(queue, places)| Some((places.first()?.clone(), Turn::Queue(queue.clone())))).collect();
        for (name, group) in &self.groups {
            if let Stage::Complete(cohort) = &group.stage
                && cohort.distinct.iter().any(has_free_host)
            {
                turns.insert((cohort.place.clone(), Turn::Group(name.clone())));
            }
        }
        // Reservations are worked out afresh each time, so none can outlive its reason.
        let mut reserved = BTreeSet::new();
        self.notices.imminent.clear();
        while let Some(((_, key), turn)) = turns.pop_first() {
            match turn {
                Turn::Group(name) => self.serve_group(name, &mut reserved),
                Turn::Queue(queue) => {
                    let lease = [(key, queue.0.clone())];
                    let [Some(host)] = self.find_free(&queue.1, &lease, &reserved)[..] else { continue };
                    self.make_offer(&lease[0].0, host);
                    let next = self.queues.get(&queue).and_then(BTreeSet::first).cloned();
                    turns.extend(next.map(|place| (place, Turn::Queue(queue))));
                }
            }
        }
    }

    fn serve_group(&mut self, name: GroupKey, reserved: &mut BTreeSet<HostNumber>) {
        let Some(Stage::Complete(cohort)) = self.groups.get(&name).map(|group| &group.stage) else { return };
        let hosts = self.find_free(&name.0, &cohort.leases, reserved);
        let fits_now = hosts.iter().all(Option::is_some);
        if fits_now && cohort.vetted {
            let leases = cohort.leases.clone();
            self.make_offers_to(&leases, &hosts);
            self.groups.entry(name).and_modify(|group| group.stage = Stage::Offered { first: leases[0].0.clone() });
        } else if fits_now || hosts.iter().any(Option::is_some) && self.could_fit(cohort, Some(&name.0)) {
            reserved.extend(hosts.into_iter().flatten());
            self.notices.imminent.extend(fits_now.then_some(name));
        }
    }

    /// Whether the cohort can be placed once leases have ended, and if a namespace is given, within its quota.
    pub(super) fn could_fit(&self, cohort: &Cohort, namespace: Option<&str>) -> bool {
        let named = cohort.named.iter().filter_map(|host| self.pool.number(host)).collect();
        let shortlist = |supply: &Supply| supply.obtainable(cohort.leases.len(), &named);
        self.find(namespace, &cohort.leases, shortlist).iter().all(Option::is_some)
    }

    fn find_free(&self, namespace: &str, leases: &Leases, reserved: &BTreeSet<HostNumber>) -> Vec<Option<HostNumber>> {
        self.find(Some(namespace), leases, |supply| supply.free(leases.len(), reserved))
    }

    fn find(
        &self,
        namespace: Option<&str>,
        leases: &Leases,
        shortlist: impl Fn(&Supply) -> Shortlist,
    ) -> Vec<Option<HostNumber>> {
        let (mut lists, mut known, mut wanted) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (_, requirements) in leases {
            wanted.push(*known.entry(requirements).or_insert_with(|| {
                lists.push(shortlist(self.pool.supply(requirements)));
                lists.len() - 1
            }));
        }
        let room = |host_type: Option<&str>| namespace.map_or(usize::MAX, |it| self.quotas.room(it, host_type));
        matching::assign(&lists, &wanted, room(None), |host_type| room(Some(&self.pool.types[host_type])))
    }

    fn make_offers_to(&mut self, leases: &Leases, hosts: &[Option<HostNumber>]) {
        for ((key, _), host) in leases.iter().zip(hosts) {
            host.inspect(|host| self.make_offer(key, *host));
        }
    }
}
