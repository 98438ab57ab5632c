//! The worlds that are checked, and how far. `scripts/model-check` chooses larger bounds through `MODEL_CHECK`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    World,
    daemon::View,
    servers::{AapJob, Machine},
    situations::Situation::{self, *},
    state::{HOSTS, LEASES, Shared, State, Step, digest},
    users::UserAction::{self, *},
};
use crate::{
    config::{Policy, Quota},
    fault::Reason::{self, *},
    job::JobProgress,
    lease::{
        GROUP_LABEL, GROUP_SIZE_ANNOTATION, JobType, Kind, Lease,
        Request::{Abandon, Adopt, Reprovision, Restart, Retry},
    },
    plan::tests::fixtures::*,
};

const ALONE: &[UserAction] = &[
    ToggleImage,
    ToggleNoop,
    TogglePower,
    ToggleHost,
    ToggleClass,
    TogglePause,
    Ask(Restart),
    Ask(Reprovision),
    Ask(Retry),
    Ask(Adopt),
    Ask(Abandon),
    Delete,
    FalseReady,
    LoseStatus,
];

const TOGETHER: &[UserAction] =
    &[ToggleHost, ToggleNoop, Ask(Reprovision), Ask(Adopt), Ask(Abandon), Delete, Purge, Clear];

/// The most user actions and faults on any one path.
type Bound = (u8, u8);

impl World {
    fn new(hosts: usize, leases: impl IntoIterator<Item = Lease>, user_actions: &'static [UserAction]) -> Self {
        Self::with(policy(), hosts, leases, user_actions)
    }

    fn with(
        mut policy: Policy,
        hosts: usize,
        leases: impl IntoIterator<Item = Lease>,
        user_actions: &'static [UserAction],
    ) -> Self {
        let mut start = State::default();
        leases.into_iter().enumerate().for_each(|(index, lease)| start.put_lease(index, Shared::new(lease)));
        start.quota = policy.quotas.first().map(|quota| quota.hosts);
        policy.jobs.max_attempts = 2;
        policy.allocate = start.store.leases.iter().flatten().any(|lease| lease.is_unplaced());
        let mut world = Self {
            settings: digest(&(format!("{policy:?}"), hosts)),
            policy: Arc::new(policy),
            hosts: Arc::new(host_list(HOSTS[..hosts].iter().map(|id| host(id, &[])))),
            user_actions,
            start: start.clone(),
            settling: Default::default(),
            reasons: Default::default(),
            situations: Default::default(),
        };
        start.view = View::listed(&start.store, &world);
        start.think(&world);
        world.start = start;
        world
    }

    fn settled(mut self) -> Self {
        self.start = self.come_to_rest(&self.start, |_| true).expect("it settles").expect("it breaks no rule");
        self
    }

    fn meeting(self, situations: &[Situation]) -> Self {
        self.situations.lock().unwrap().extend(situations.iter().map(|situation| (*situation, 0)));
        self
    }

    fn counting_time(mut self) -> Self {
        self.start.usage = Some(Shared::default());
        self
    }

    fn then(mut self, lease: usize, user_action: UserAction) -> Self {
        self.start =
            self.after(&State { user_actions_left: 1, ..self.start.clone() }, Step::Person(lease, user_action));
        self
    }
}

/// Within its own bounds a world must reach `reasons` and its situations, so that it cannot pass by going nowhere.
fn check(name: &str, world: impl Fn() -> World, quick: &[Bound], deep: &[Bound], reasons: &[Reason]) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (bounds, threads, is_own) = match std::env::var("MODEL_CHECK").as_deref() {
        Err(_) => (quick.to_vec(), 1, true),
        Ok("deep") => (deep.to_vec(), cores, true),
        Ok(bound) => {
            let bound = bound
                .split_once(',')
                .and_then(|(user_actions, faults)| user_actions.parse().ok().zip(faults.parse().ok()));
            (vec![bound.expect("MODEL_CHECK is `deep` or ACTIONS,FAULTS")], cores, false)
        }
    };
    let (mut reached, mut met) = (Vec::new(), BTreeMap::<_, usize>::new());
    for (user_actions, faults) in bounds {
        let mut world = world();
        (world.start.user_actions_left, world.start.faults_left) = (user_actions, faults);
        let (states, shown, situations) = world.check(threads);
        println!("{name}: {states} states with up to {user_actions} user actions and {faults} faults");
        reached.extend(shown);
        situations.into_iter().for_each(|(situation, count)| *met.entry(situation).or_default() += count);
    }
    met.iter().for_each(|(situation, count)| println!("{name}: {situation:?} in {count} steps"));
    assert!(!is_own || met.values().all(|count| *count > 0), "{name} missed a situation: {met:?}");
    let missed = Vec::from_iter(reasons.iter().filter(|reason| !reached.contains(reason)));
    assert!(!is_own || missed.is_empty(), "{name} never reached {missed:?}");
}

/// The first lease has an allocator's finalizer, and so outlives its release.
fn lease_at(index: usize, spec: Value) -> Lease {
    let mut lease = lease(LEASES[index], spec);
    lease.meta.finalizers.extend((index == 0).then(|| "osac.openshift.io/inventory".into()));
    lease
}

fn wanted_off() -> Value {
    json!({"poweredOn": false})
}

#[test]
fn a_new_lease() {
    let world = || World::new(2, [lease_at(0, wanted_off())], ALONE);
    check(
        "new",
        world,
        &[(1, 0), (0, 1)],
        &[(1, 1), (2, 0), (0, 2)],
        &[Ready, LaunchUnconfirmed, TemplateFailed, HostChanged],
    );
}

#[test]
fn a_ready_lease() {
    let world = || World::new(2, [lease_at(0, json!({"poweredOn": true}))], ALONE).settled();
    check(
        "ready",
        world,
        &[(1, 1)],
        &[(2, 1), (1, 2), (3, 0)],
        &[Restarting, PoweringOff, FinalizerFailed, NeedsDecision, Paused, Releasing],
    );
}

#[test]
fn an_instance_without_a_template() {
    let world = || {
        let lease = lease_of(Kind::BareMetalInstance, "a", json!({"templateID": "noop", "runStrategy": "Always"}));
        World::new(2, [lease], &[TogglePower, BumpTrigger, ToggleHost, TogglePause, ToggleNoop, Delete]).settled()
    };
    check("instance", world, &[(1, 1)], &[(2, 1), (1, 2)], &[Restarting, PoweringOff]);
}

#[test]
fn a_lease_that_osac_provisioned() {
    let world = || {
        let mut lease = lease_at(0, json!({"poweredOn": true}));
        provision_elsewhere(&mut lease);
        lease.status.jobs[0].id = "1".into();
        let (version, kind, progress) =
            (digest(&lease.spec.config_version), JobType::Provision, JobProgress::Succeeded);
        let mut world = World::new(2, [lease], ALONE);
        let job =
            AapJob { lease: 0, host: 0, kind, token: String::new(), version, progress, cancelled: false, hung: false };
        world.start.jobs = Shared::new(vec![job]);
        let machine = Machine { on: true, tenant: Some(0), image: Some(version), ..Machine::default() };
        world.start.machines = Shared::new([machine, Machine::default()]);
        world.start.asked.change(|asked| asked[0].obscured = true);
        world
    };
    check("takeover", world, &[(1, 1)], &[(1, 1), (2, 0)], &[Ready, NeedsDecision, Deprovisioning]);
}

#[test]
fn two_new_leases_for_one_host() {
    let world = || World::new(2, [lease_at(0, json!({})), lease_at(1, json!({}))], &[Delete, Purge, Ask(Reprovision)]);
    check("rivals", world, &[(1, 0), (0, 1)], &[(1, 1)], &[HostConflict, NeedsDecision]);
}

#[test]
fn a_deleted_lease_and_its_successor() {
    let world = || World::new(2, [lease_at(0, json!({})), lease_at(1, json!({}))], TOGETHER).settled().then(0, Delete);
    check("succession", world, &[(1, 0), (0, 1)], &[(1, 1), (2, 0)], &[Deprovisioning, NeedsDecision]);
}

#[test]
fn two_leases_that_move_between_two_hosts() {
    let world = || {
        let leases = [0, 1].map(|index| lease_at(index, json!({"templateID": "noop", "externalHostID": HOSTS[index]})));
        World::new(2, leases, &[ToggleHost, ToggleNoop, Delete]).settled()
    };
    check("neighbours", world, &[(1, 1)], &[(2, 1)], &[HostConflict]);
}

#[test]
fn one_host_is_allocated_to_two_leases_in_turn() {
    let world = || {
        World::new(
            1,
            [lease_at(0, unplaced()), lease_at(1, unplaced())],
            &[Delete, Purge, Clear, Ask(Abandon), TogglePause],
        )
        .meeting(&[WaitBesideADirtyHost])
    };
    check("scarce", world, &[(1, 0), (0, 1)], &[(1, 1), (2, 0)], &[Allocating, NoFreeHost, Deprovisioning]);
}

#[test]
fn two_hosts_are_allocated_to_two_leases_at_once() {
    let world = || {
        let mut leases = [lease_at(0, unplaced()), lease_at(1, unplaced())];
        leases.iter_mut().for_each(|lease| edit_spec(lease, &json!({"templateID": "noop"})));
        World::new(2, leases, &[Delete, TogglePause])
    };
    check("plenty", world, &[(1, 1)], &[(2, 1)], &[Allocating, Ready]);
}

#[test]
fn a_host_goes_into_maintenance_under_its_lease() {
    let world = || {
        World::new(1, [lease_at(0, json!({"poweredOn": true}))], &[ToggleMaintenance, TogglePower, ToggleImage, Delete])
            .settled()
            .meeting(&[LaunchRecordedInMaintenance, ResetRecordedInMaintenance])
    };
    check("maintenance", world, &[(2, 0)], &[(2, 1), (3, 0)], &[HostMaintenance, Deprovisioning]);
}

fn wanting_any_host(index: usize) -> Lease {
    let mut lease = lease_at(index, unplaced());
    edit_spec(&mut lease, &json!({"templateID": "noop"}));
    lease
}

#[test]
fn a_host_is_withdrawn_or_fails_while_it_is_allocated() {
    let world = || {
        World::new(2, [wanting_any_host(0)], &[ToggleCordon, ToggleMaintenance, ToggleFault]).meeting(&[
            AllocatedPastACordon,
            AllocatedPastAFault,
            ClaimGivenUp,
        ])
    };
    check("withdrawal", world, &[(1, 1)], &[(2, 1)], &[Allocating, Ready]);
}

#[test]
fn a_host_is_wiped_as_its_lease_goes() {
    let world = || {
        let user_actions = &[Wipe, Purge, Ask(Abandon), ToggleMaintenance];
        World::new(1, [lease_at(0, json!({}))], user_actions)
            .settled()
            .then(0, Delete)
            .meeting(&[WipeMeetsALease, WipeLaunched])
    };
    check("own wipe", world, &[(1, 0)], &[(2, 0), (1, 1)], &[Deprovisioning]);
}

#[test]
fn a_host_is_wiped_after_its_lease_was_removed_by_force() {
    let world = || {
        World::new(1, [lease_at(0, json!({}))], &[ToggleMaintenance]).settled().then(0, Purge).then(1, Wipe).meeting(&[
            CrashInAWipesLaunch,
            WipeLaunched,
            LaunchRecordedInMaintenance,
        ])
    };
    check("orphan", world, &[(0, 1), (1, 0)], &[(1, 1), (0, 2)], &[Deprovisioning, LaunchUnconfirmed]);
}

#[test]
fn a_wipe_and_a_new_lease_race_for_a_host() {
    let world = || {
        World::new(1, [lease_at(0, json!({"templateID": "noop"}))], &[Wipe]).meeting(&[WipeMeetsALease, WipeLaunched])
    };
    check("wipe race", world, &[(1, 0)], &[(1, 1)], &[HostConflict, Ready]);
}

#[test]
fn a_lease_expires() {
    let world = || {
        let mut policy = policy();
        policy.expiry.delete_after = Some(Duration::from_mins(5));
        let user_actions = &[ToggleDeadline, TogglePause, ToggleMaintenance, ToggleImage];
        World::with(policy, 1, [lease_at(0, json!({"poweredOn": true}))], user_actions)
            .settled()
            .then(0, ToggleDeadline)
            .meeting(&[
                DeletedAfterItsGrace,
                ExtensionOvertakesDeletion,
                CrashInTheGrace,
                JumpForwardInTheGrace,
                JumpBackInTheGrace,
            ])
    };
    check("expiry", world, &[(1, 0), (0, 1)], &[(1, 1), (2, 0), (0, 2)], &[Expired, Deprovisioning, Ready]);
}

#[test]
fn a_lease_is_locked() {
    let world = || World::new(1, [lease_at(0, json!({}))], &[ToggleLock, ToggleImage, Ask(Reprovision)]).settled();
    check("lock", world, &[(2, 0)], &[(2, 1), (3, 0)], &[Locked]);
}

#[test]
fn a_group_of_two_is_placed() {
    let member = |index| {
        let mut lease = wanting_any_host(index);
        lease.meta.labels.insert(GROUP_LABEL.into(), "pair".into());
        lease.meta.annotations.insert(GROUP_SIZE_ANNOTATION.into(), "2".into());
        lease
    };
    let world = || World::new(2, [member(0), member(1)], &[Delete, ToggleCordon]).meeting(&[CrashWithOneOfTwoPlaced]);
    check("group", world, &[(0, 1), (1, 0)], &[(1, 1), (0, 2)], &[Allocating, Ready]);
}

#[test]
fn two_leases_share_a_quota_of_one() {
    let world = || {
        let quotas = vec![Quota { namespace: None, host_type: None, hosts: 1 }];
        let leases = [wanting_any_host(0), lease_at(1, json!({"templateID": "noop", "externalHostID": "h2"}))];
        World::with(Policy { quotas, ..policy() }, 2, leases, &[Delete, TogglePause])
            .meeting(&[CrashWithOneOfTwoPlaced])
    };
    check("quota", world, &[(0, 1), (1, 0)], &[(1, 1), (0, 2)], &[QuotaExceeded, Ready]);
}

#[test]
fn a_leases_time_is_counted_as_its_host_passes_to_the_next() {
    let world = || {
        let leases = [lease_at(0, json!({})), lease_at(1, json!({"templateID": "noop"}))];
        let world = World::new(1, leases, &[Purge, Ask(Abandon), Delete]).counting_time().settled().then(0, Delete);
        world.meeting(&[CrashInARelease, CrashAfterTimeIsLogged, RecordTakenOver])
    };
    check("usage", world, &[(0, 1), (1, 0)], &[(1, 1), (0, 2)], &[Deprovisioning, NeedsDecision]);
}

#[test]
fn a_leases_time_is_counted_as_it_moves() {
    let world = || {
        let world = World::new(2, [lease_at(0, json!({"templateID": "noop"}))], &[ToggleHost, Delete, Purge]);
        world.counting_time().settled().meeting(&[CrashInARelease, CrashAfterTimeIsLogged, ClaimGivenUp])
    };
    check("moving usage", world, &[(1, 1)], &[(2, 1), (1, 2)], &[Releasing]);
}
