//! Short stories in which the store or the host list is wrong in a way that only a person can put right.

use std::sync::Arc;

use serde_json::json;
use tokio::time::sleep;

use super::{
    Site,
    clock::clock,
    hosts,
    scenes::{SETTLING, play},
};
use crate::{
    config::{Host, HostList, Policy},
    fault::Reason,
    lease::{HostRecord, Request},
};

impl Site {
    fn restart_with(&mut self, hosts: HostList) {
        (self.settings.hosts, self.engines) = (Arc::new(hosts), [None, None]);
        self.start_daemons();
    }

    fn jobs(&self) -> usize {
        self.world.get().jobs.len()
    }
}

#[test]
fn a_store_that_drops_the_job_history_gets_no_launch_until_it_is_mended() {
    play(Policy::default(), async |site| {
        site.world.get().store.prunes_jobs = true;
        site.world.get().create_lease(Some("host-0"));
        sleep(SETTLING).await;
        assert_eq!(site.jobs(), 0);
        assert!(site.world.get().history.iter().any(|line| line.contains("must correct the CRD")));
        site.world.get().store.prunes_jobs = false;
        sleep(SETTLING).await;
        assert_eq!((site.jobs(), site.with_reason(Reason::Ready).len()), (1, 1));
    });
}

#[test]
fn a_lease_that_cannot_be_written_keeps_no_job_slot() {
    let mut policy = Policy::default();
    policy.jobs.max_running = Some(1);
    play(policy, async |site| {
        let stuck = site.world.get().create_lease(Some("host-0"));
        while site.with_reason(Reason::Provisioning).is_empty() || site.jobs() == 0 {
            sleep(SETTLING / 10_000).await;
        }
        site.world.get().store.refuses = Some(stuck);
        let other = site.world.get().create_lease(Some("host-1"));
        sleep(SETTLING * 2).await;
        assert_eq!(site.with_reason(Reason::Ready), [other]);
    });
}

#[test]
fn a_machine_that_is_listed_twice_or_renamed_has_one_holder() {
    for keeps_its_first_id in [true, false] {
        play(Policy::default(), async |site| {
            site.world.get().create_lease(Some("host-0"));
            sleep(SETTLING).await;
            let mut list = HostList::clone(&hosts());
            list.retain(|id, _| keeps_its_first_id || id != "host-0");
            let alias = Host { id: "alias-of-host-0".into(), ..Host::default() };
            list.insert(alias.id.clone(), Arc::new(alias));
            site.restart_with(list);
            let second = site.world.get().create_lease(Some("alias-of-host-0"));
            sleep(SETTLING).await;
            assert_eq!((site.jobs(), site.with_reason(Reason::HostConflict)), (1, vec![second]));
        });
    }
}

#[test]
fn a_request_made_in_advance_does_not_claim_anothers_data() {
    play(Policy::default(), async |site| {
        let first = site.world.get().create_lease(Some("host-0"));
        sleep(SETTLING).await;
        site.patch(&first, &json!({"metadata": {"deletionTimestamp": clock(), "finalizers": null}}));
        let second = site.world.get().create_lease(Some("host-0"));
        let lease = site.world.get().store.leases[&second].clone();
        site.world.get().request(&lease, Request::Reprovision);
        sleep(SETTLING).await;
        assert_eq!((site.jobs(), site.with_reason(Reason::NeedsDecision)), (1, vec![second]));
        assert!(matches!(site.world.get().store.records["host-0"], HostRecord { dirty: Some(_), .. }));
    });
}
