//! Matches waiting leases with free hosts. An offer lives in memory; the host record makes it real.

mod groups;
pub(super) mod matching;
mod offers;
pub(super) mod pool;
mod requirements;
mod shortage;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use jiff::Timestamp;

use self::{
    groups::{Group, GroupKey, Stage},
    pool::{HostNumber, Pool},
    shortage::Notices,
};
pub use self::{
    groups::{Home, MAX_GROUP_SIZE, Membership, group_size},
    pool::Availability,
    requirements::{Requirements, check_selector, type_of},
};
use super::{Wait, quotas::Quotas};
use crate::{
    config::{HostList, Policy},
    host::{HostState, HostStatus},
    lease::LeaseKey,
};

pub type QueuePosition = (Timestamp, LeaseKey);

/// The leases of one namespace that ask for the same. What holds up the first holds up all of them.
type QueueKey = (Arc<Requirements>, Arc<str>);

/// A lease that wants a host, or belongs to a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applicant {
    pub place: QueuePosition,
    pub membership: Option<Membership>,
    pub need: Need,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Host {
        requirements: Arc<Requirements>,
        /// Its status shows that the planner has found it fit to take one.
        vetted: bool,
    },
    /// What it asks for cannot be understood, for this reason.
    Invalid(String),
    Paused,
    /// A person chose its host.
    Named(String),
    /// It has claimed a host that we chose.
    Claimed,
    /// That host is in its spec.
    Placed,
    /// Another shard has found it a host.
    Elsewhere,
}

impl Applicant {
    fn requirements(&self) -> Option<&Arc<Requirements>> {
        if let Need::Host { requirements, .. } = &self.need { Some(requirements) } else { None }
    }

    fn group(&self) -> Option<&GroupKey> {
        self.membership.as_ref().map(|membership| &membership.group)
    }

    fn queue(&self) -> Option<QueueKey> {
        Some((self.requirements()?.clone(), self.place.1.namespace.clone()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Allocator {
    pub quotas: Quotas,
    pool: Pool,
    reads_hardware: bool,
    shard: Option<String>,
    applicants: BTreeMap<LeaseKey, Applicant>,
    offers: BTreeMap<LeaseKey, HostNumber>,
    offered_to: BTreeMap<HostNumber, LeaseKey>,
    /// The leases that wait for a host on their own.
    queues: BTreeMap<QueueKey, BTreeSet<QueuePosition>>,
    /// The leases that wait to make up a group which is partly placed.
    stragglers: BTreeSet<QueuePosition>,
    /// The same for a group in another shard. They are charged here too, so that their room is not given away.
    stragglers_elsewhere: BTreeSet<LeaseKey>,
    groups: BTreeMap<GroupKey, Group>,
    groups_to_judge: BTreeSet<GroupKey>,
    notices: Notices,
    /// Something has changed since offers were last made.
    unsettled: bool,
    changed_leases: BTreeSet<LeaseKey>,
    changed_hosts: BTreeSet<String>,
}

impl Allocator {
    /// Forgets every host and lease.
    pub fn reconfigure(&mut self, policy: &Policy, hosts: &HostList) {
        let pool = if policy.allocate { Pool::new(hosts) } else { Pool::default() };
        let (quotas, reads_hardware) = (take(&mut self.quotas), policy.inventory.is_some());
        *self = Self { quotas, pool, reads_hardware, shard: policy.shard.clone(), ..Self::default() };
        self.quotas.reconfigure(&policy.quotas);
    }

    /// The offer that the lease may take up. Among shards, a group's first member settles which one places the rest.
    pub fn open_offer(&self, key: &LeaseKey) -> Option<&str> {
        let number = self.offers.get(key)?;
        let is_open = match self.stage_among_shards(key) {
            Some(Stage::Offered { first }) => first == key,
            Some(Stage::Begun { home, .. }) => *home != Home::Unsettled,
            _ => true,
        };
        is_open.then_some(&self.pool.host(*number).id)
    }

    /// `None` without shards, and for a lease that is in no group that has begun.
    pub fn home(&self, key: &LeaseKey) -> Option<Home> {
        self.stage_among_shards(key)?.home()
    }

    fn stage_among_shards(&self, key: &LeaseKey) -> Option<&Stage> {
        self.shard.as_ref()?;
        Some(&self.groups.get(self.applicants.get(key)?.group()?)?.stage)
    }

    /// Whether the lease's charge under the quotas is the allocator's doing.
    pub fn is_charging(&self, key: &LeaseKey) -> bool {
        self.offers.contains_key(key) || self.stragglers_elsewhere.contains(key)
    }

    pub fn is_offered(&self, host: &str) -> bool {
        self.pool.number(host).is_some_and(|number| self.offered_to.contains_key(&number))
    }

    /// Why the lease has no offer. `None` if it has one, wants none, or is about to get one.
    pub fn wait(&self, key: &LeaseKey) -> Option<Arc<Wait>> {
        match &self.applicants.get(key)?.need {
            Need::Invalid(problem) => Some(Arc::new(Wait::Invalid(problem.clone()))),
            _ => self.notices.told(key),
        }
    }

    /// The leases whose offer or wait has changed, and the hosts whose offer has.
    pub fn take_changed(&mut self) -> (BTreeSet<LeaseKey>, BTreeSet<String>) {
        (take(&mut self.changed_leases), take(&mut self.changed_hosts))
    }

    pub fn set_host(&mut self, id: &str, availability: Availability, status: Option<Arc<HostStatus>>) {
        let Some(number) = self.pool.number(id) else { return };
        self.unsettled |= self.pool.update(number, availability, status);
        let Some(key) = self.offered_to.get(&number).cloned() else { return };
        if availability.state != HostState::Free {
            self.revoke_offer(&key);
        }
        self.changed_leases.insert(key);
    }

    /// An offer that ends here keeps its charge, since the lease may have claimed the host.
    pub fn set_lease(&mut self, key: &LeaseKey, applicant: Option<Applicant>) {
        let earlier = self.applicants.get(key);
        if earlier == applicant.as_ref() {
            return;
        }
        let asks_the_same = earlier.zip(applicant.as_ref()).is_some_and(|(was, is)| {
            (&was.place, &was.membership, was.requirements()) == (&is.place, &is.membership, is.requirements())
        });
        self.unsettled = true;
        self.groups_to_judge
            .extend([earlier, applicant.as_ref()].into_iter().flatten().flat_map(Applicant::group).cloned());
        if asks_the_same {
            self.applicants.extend(applicant.map(|applicant| (key.clone(), applicant)));
            return;
        }
        self.remove(key);
        let Some(applicant) = applicant else { return };
        applicant.requirements().inspect(|requirements| self.pool.acquire(requirements));
        if let Some(group) = applicant.group() {
            self.groups.entry(group.clone()).or_default().members.insert(applicant.place.clone());
        }
        self.applicants.insert(key.clone(), applicant);
        self.begin_waiting(key);
    }

    fn remove(&mut self, key: &LeaseKey) {
        self.end_offer(key);
        self.leave_queue(key);
        self.notices.remove(key);
        let Some(applicant) = self.applicants.remove(key) else { return };
        applicant.requirements().inspect(|requirements| self.pool.release(requirements));
        if let Some(group) = applicant.group().and_then(|group| self.groups.get_mut(group)) {
            group.members.remove(&applicant.place);
        }
    }

    fn begin_waiting(&mut self, key: &LeaseKey) {
        let Some(applicant) = self.applicants.get(key).filter(|it| it.requirements().is_some()) else { return };
        self.notices.add(key);
        match applicant.group() {
            Some(group) => drop(self.groups_to_judge.insert(group.clone())),
            None => self.join_queue(key),
        }
    }

    fn join_queue(&mut self, key: &LeaseKey) {
        let Some((queue, applicant)) = self.applicants.get(key).and_then(|it| Some((it.queue()?, it))) else { return };
        self.queues.entry(queue).or_default().insert(applicant.place.clone());
    }

    fn leave_queue(&mut self, key: &LeaseKey) {
        let Some((queue, applicant)) = self.applicants.get(key).and_then(|it| Some((it.queue()?, it))) else { return };
        self.stragglers.remove(&applicant.place);
        if self.stragglers_elsewhere.remove(key) {
            self.quotas.release(key);
        }
        if let Some(places) = self.queues.get_mut(&queue)
            && places.remove(&applicant.place)
            && places.is_empty()
        {
            self.queues.remove(&queue);
        }
    }

    fn make_offer(&mut self, key: &LeaseKey, number: HostNumber) {
        self.leave_queue(key);
        self.notices.remove(key);
        self.pool.set_offered(number, true);
        self.offers.insert(key.clone(), number);
        self.offered_to.insert(number, key.clone());
        let host = self.pool.host(number);
        self.quotas.charge(key, &host.id, type_of(host));
        self.changed_hosts.insert(host.id.clone());
        self.changed_leases.insert(key.clone());
    }

    fn end_offer(&mut self, key: &LeaseKey) {
        let Some(number) = self.offers.remove(key) else { return };
        self.offered_to.remove(&number);
        self.pool.set_offered(number, false);
        self.changed_hosts.insert(self.pool.host(number).id.clone());
        self.changed_leases.insert(key.clone());
        self.unsettled = true;
    }

    fn revoke_offer(&mut self, key: &LeaseKey) {
        self.end_offer(key);
        self.quotas.release(key);
        self.begin_waiting(key);
    }

    /// For a member of a group that another shard is placing.
    fn keep_room_for(&mut self, key: &LeaseKey) {
        let host_type = self.applicants.get(key).and_then(|applicant| applicant.requirements()?.host_type.as_deref());
        self.quotas.charge(key, "", host_type.unwrap_or_default());
        self.stragglers_elsewhere.insert(key.clone());
    }

    /// Puts the members of each changed group where its stage wants them.
    fn judge_groups(&mut self) {
        while let Some(name) = self.groups_to_judge.pop_first() {
            let Some(mut group) = self.groups.remove(&name).filter(|group| !group.members.is_empty()) else { continue };
            let members: Vec<_> = group.members.iter().filter_map(|(_, key)| self.applicants.get(key)).collect();
            let earlier_home = group.stage.home();
            group.stage = groups::judge(&name.1, &members, |key| self.offers.contains_key(key));
            if self.shard.is_some() && group.stage.home() != earlier_home {
                self.changed_leases.extend(group.members.iter().map(|(_, key)| key.clone()));
            }
            let waiting = members.into_iter().filter(|member| member.requirements().is_some());
            let waiting: Vec<_> = waiting.map(|member| member.place.clone()).collect();
            let mut singles = 0;
            for place @ (_, key) in &waiting {
                self.leave_queue(key);
                match (&group.stage, self.offers.contains_key(key)) {
                    (Stage::Incomplete(_) | Stage::Complete(_) | Stage::Begun { home: Home::Elsewhere, .. }, true) => {
                        self.revoke_offer(key);
                    }
                    (Stage::Begun { home: Home::Elsewhere, missing }, false) if singles < *missing => {
                        singles += 1;
                        self.keep_room_for(key);
                    }
                    (Stage::Begun { home: Home::Elsewhere, .. }, false) => {}
                    (Stage::Begun { missing, .. }, false) if singles < *missing => {
                        singles += 1;
                        self.stragglers.insert(place.clone());
                    }
                    (Stage::Begun { .. }, false) => self.join_queue(key),
                    _ => {}
                }
            }
            self.groups.insert(name, group);
        }
    }
}
