use std::collections::BTreeSet;

use crate::plan::fleet::allocator::matching::{Candidate, Shortlist, assign};

/// The most leases that can be served, by trying every way.
fn best(lists: &[Shortlist], leases: &[usize], room: &mut [usize; 2], taken: &mut BTreeSet<usize>) -> usize {
    let Some((list, rest)) = leases.split_first() else { return 0 };
    let mut most = best(lists, rest, room, taken);
    for candidate in &lists[*list] {
        if room[candidate.host_type] > 0 && taken.insert(candidate.host) {
            room[candidate.host_type] -= 1;
            most = most.max(1 + best(lists, rest, room, taken));
            room[candidate.host_type] += 1;
            taken.remove(&candidate.host);
        }
    }
    most
}

#[test]
fn as_many_leases_are_served_as_any_way_would_serve() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let list = |_| (0..6).filter(|_| random.bool()).map(|host| Candidate { host, host_type: host % 2 }).collect();
        let lists: Vec<Shortlist> = (0..4).map(list).collect();
        let leases = Vec::from_iter((0..5).map(|_| random.usize(..4)));
        let (mut room, most) = ([random.usize(..4), random.usize(..4)], random.usize(2..7));

        let hosts = assign(&lists, &leases, most, |host_type| room[host_type]);
        let given = BTreeSet::from_iter(hosts.iter().flatten().copied());
        assert_eq!(given.len(), hosts.iter().flatten().count());
        assert_eq!(given.len(), best(&lists, &leases, &mut room, &mut BTreeSet::new()).min(most));
        for (list, host) in leases.iter().zip(hosts) {
            assert!(host.is_none_or(|host| lists[*list].iter().any(|candidate| candidate.host == host)));
        }
        for (host_type, room) in room.iter().enumerate() {
            assert!(given.iter().filter(|host| *host % 2 == host_type).count() <= *room);
        }
    }
}
