//! Finding hosts for several leases at once, where the best host for one may be the only host for another.
//!
//! It is a maximum flow by augmenting paths: from the leases, through the hosts, to each type's quota.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub host: usize,
    pub host_type: usize,
}

/// The hosts that would do for a lease, the best first. Leases that ask for the same share one list.
pub type Shortlist = Vec<Candidate>;

/// Gives a host to as many of `leases` as can have one, up to `most`, and to the earlier ones first.
///
/// Each lease is the index of its list. `room` says how many hosts of a type may be given out.
pub fn assign(lists: &[Shortlist], leases: &[usize], most: usize, room: impl Fn(usize) -> usize) -> Vec<Option<usize>> {
    let types: BTreeSet<usize> = lists.iter().flatten().map(|candidate| candidate.host_type).collect();
    let room = types.into_iter().map(|host_type| (host_type, room(host_type))).collect();
    let mut matching = Matching { lists, room, taken: BTreeMap::new(), passed: vec![0; lists.len()] };
    let mut exhausted = BTreeSet::new();
    let mut serve = |list: usize| {
        let served =
            matching.taken.len() < most && !exhausted.contains(&list) && matching.extend(list, &mut Visited::default());
        exhausted.extend((!served).then_some(list));
        served
    };
    let served: Vec<bool> = leases.iter().map(|list| serve(*list)).collect();

    let hosts_of = |list: usize| {
        let (taken, hosts) = (&matching.taken, lists[list].iter().map(|candidate| candidate.host));
        hosts.filter(move |host| taken.get(host).is_some_and(|(owner, _)| *owner == list))
    };
    let mut hosts: Vec<_> = (0..lists.len()).map(hosts_of).collect();
    leases.iter().zip(served).map(|(list, served)| if served { hosts[*list].next() } else { None }).collect()
}

struct Matching<'a> {
    lists: &'a [Shortlist],
    /// By type. It never grows.
    room: BTreeMap<usize, usize>,
    /// The list that has each host, and the host's type.
    taken: BTreeMap<usize, (usize, usize)>,
    /// How many hosts at the head of each list are taken, or of a type that has no room.
    passed: Vec<usize>,
}

#[derive(Default)]
struct Visited {
    lists: BTreeSet<usize>,
    types: BTreeSet<usize>,
}

impl Matching<'_> {
    /// Gets the list one more host, if need be by moving another list to a different one.
    fn extend(&mut self, list: usize, visited: &mut Visited) -> bool {
        if !visited.lists.insert(list) {
            return false;
        }
        let lists = self.lists;
        while let Some(&Candidate { host, host_type }) = lists[list].get(self.passed[list]) {
            self.passed[list] += 1;
            if let Some(room) = self.room.get_mut(&host_type).filter(|room| **room > 0)
                && !self.taken.contains_key(&host)
            {
                *room -= 1;
                self.taken.insert(host, (list, host_type));
                return true;
            }
        }
        for &Candidate { host, host_type } in &lists[list] {
            // A host that is taken must be given up. One that is not needs the room that another of its type takes.
            let in_the_way: Vec<(usize, usize)> = match self.taken.get(&host) {
                Some((owner, _)) => vec![(host, *owner)],
                None if visited.types.insert(host_type) => {
                    let of_its_type = self.taken.iter().filter(|(_, (_, other))| *other == host_type);
                    of_its_type.map(|(other, (owner, _))| (*other, *owner)).collect()
                }
                None => continue,
            };
            if let Some((given_up, _)) = in_the_way.into_iter().find(|(_, owner)| self.extend(*owner, visited)) {
                self.taken.remove(&given_up);
                self.taken.insert(host, (list, host_type));
                return true;
            }
        }
        false
    }
}
