//! The real actors on a paused clock, for simulated days of random edits, faults and crashes.
//!
//! The store, the BMCs and AAP are in memory, and judge each call by their own state. A seed replays exactly:
//! `SEEDS=17..18 cargo test no_storm -- --nocapture`. `SEEDS=0..1000` tries more.

mod aap;
mod bmcs;
mod clock;
mod link;
mod promises;
mod scenes;
mod store;
mod terms;
mod upkeep;
mod users;
mod variant;
mod world;
mod worst_moments;
mod wrong_world;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{link::Link, variant::Variant, world::SharedWorld};
use crate::actors::{
    engine::Engine,
    services::{Services, Settings},
};
use crate::{
    config::{Host, HostList, Policy},
    telemetry::{Metrics, SharedFleetView},
};

const HOSTS: usize = 10;
const STORMY_TIME: Duration = Duration::from_hours(48);
const MINUTE: Duration = Duration::from_mins(1);

fn hosts() -> Arc<HostList> {
    let host = |n: usize| Host {
        id: format!("host-{n}"),
        host_type: Some("small".into()),
        labels: [("rack".into(), format!("r{}", n % 2))].into(),
        ..Host::default()
    };
    Arc::new((0..HOSTS).map(host).map(|host| (host.id.clone(), Arc::new(host))).collect())
}

/// A leader and a standby.
struct Site {
    world: SharedWorld,
    settings: Settings,
    engines: [Option<Engine>; 2],
    metrics: Metrics,
}

impl Site {
    fn new(seed: u64, policy: Policy) -> Self {
        clock::start();
        fastrand::seed(seed);
        let settings =
            Settings { policy: Arc::new(Policy { aap_configured: true, ..policy }), hosts: hosts(), rechecks: 0 };
        let world = SharedWorld::new(seed, &settings);
        let mut site = Self { world, settings, engines: [None, None], metrics: Metrics::new() };
        site.start_daemons();
        site
    }

    fn start_daemons(&mut self) {
        for (daemon, engine) in self.engines.iter_mut().enumerate().filter(|(_, engine)| engine.is_none()) {
            let link = Arc::new(Link { world: self.world.clone(), daemon });
            let services = Services {
                store: link.clone(),
                bmcs: link.clone(),
                aap: RefCell::new(Some(link)),
                clock: clock::wall_clock,
                settings: watch::Sender::new(self.settings.clone()),
                metrics: self.metrics.clone(),
                view: SharedFleetView::default(),
            };
            *engine = Some(Engine::start(Rc::new(services), daemon.to_string()));
        }
    }

    async fn storm(&mut self, length: Duration) {
        let end = Instant::now() + length;
        let Variant { hosts, terms, clock_jumps, .. } = self.world.get().variant;
        let kinds = [(0..100, true), (100..125, hosts), (125..150, terms), (150..153, clock_jumps)];
        let rolls: Vec<u8> = kinds.into_iter().filter(|(_, chosen)| *chosen).flat_map(|(rolls, _)| rolls).collect();
        self.world.get().stormy = true;
        while Instant::now() < end {
            // Bursts put edits and faults in the middle of each other's steps.
            let (longest, roll, daemon) = {
                let random = &mut self.world.get().random;
                (
                    [300, 5_000, 60_000, 900_000][random.usize(..4)],
                    rolls[random.usize(..rolls.len())],
                    random.usize(..2),
                )
            };
            let pause = Duration::from_millis(self.world.get().random.u64(..longest));
            sleep(pause).await;
            match roll {
                0..6 => {
                    self.world.get().note_crash(daemon);
                    self.engines[daemon] = None;
                }
                6..8 => {
                    if let Some(engine) = self.engines[daemon].take() {
                        self.world.get().note("stop", daemon);
                        engine.stop().await;
                    }
                }
                8..20 => self.start_daemons(),
                20..35 => self.world.get().break_something(),
                35..42 => self.world.get().operator_helps(),
                42..100 => self.world.get().tenant_acts(),
                100..125 => self.world.get().hosts_need_care(),
                125..150 => self.world.get().tenant_sets_terms(),
                150..152 => self.world.get().jump_clock(),
                _ => self.reboot_with_another_time(),
            }
        }
    }

    /// No daemon sees this jump.
    fn reboot_with_another_time(&mut self) {
        (0..2).for_each(|daemon| self.world.get().note_crash(daemon));
        self.engines = [None, None];
        self.world.get().jump_clock();
        self.start_daemons();
    }

    /// With no more faults, and an operator who does as the messages say, every lease must settle and go quiet.
    async fn calm(&mut self) {
        let Variant { hosts, terms, .. } = self.world.get().variant;
        self.world.get().mend_everything();
        self.start_daemons();
        while !self.world.get().set_clock_error(SignedDuration::ZERO) {
            sleep(MINUTE).await;
        }
        // Under the guard, ten hosts take hours to be switched off, wiped, and switched off again.
        for _ in 0..if hosts || terms { 20 } else { 12 } {
            let deeds = self.world.get().deeds;
            sleep(MINUTE * 30).await;
            let mut world = self.world.get();
            world.operator_helps();
            if world.deeds == deeds && world.unsettled().is_empty() {
                break;
            }
        }
        let unsettled = self.world.get().unsettled();
        unsettled.into_iter().for_each(|promise| self.world.get().require(false, promise));
        let deeds = self.world.get().deeds;
        sleep(MINUTE * 60).await;
        let quiet = self.world.get().deeds == deeds;
        self.world.get().require(quiet, "a fleet at rest is neither written nor acted on");
        promises::judge_usage(&Link { world: self.world.clone(), daemon: 0 }).await;
    }
}

fn on_paused_clock<T>(story: impl Future<Output = T>) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    actix::System::with_tokio_rt(runtime).block_on(story)
}

/// Returns all that happened.
fn run(seed: u64, length: Duration) -> Vec<String> {
    on_paused_clock(async {
        let mut site = Site::new(seed, variant::policy(seed));
        site.storm(length).await;
        site.calm().await;
        let mut world = site.world.get();
        world.report(seed);
        std::mem::take(&mut world.history)
    })
}

/// The seeds to run, and the length of each storm. The usual tests have time only for three short ones.
fn seeds() -> (Vec<u64>, Duration) {
    let Ok(range) = std::env::var("SEEDS") else { return (vec![0, 15, 45], STORMY_TIME / 4) };
    let (first, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    ((first.parse().unwrap()..end.parse().unwrap()).collect(), STORMY_TIME)
}

/// What must have happened for the storms to have tried every promise. Those with capitals are a status's reasons.
const EVENTS: &str = "crash, launch, lost launch, reset, Ready, gone, panic, relist, false failure, stranger, blanked, \
    cordon, maintenance, late maintenance, HostMaintenance, uncordon, wipe asked, own wipe, died, faulty, free off, \
    deadline, bad deadline, Expired, late extension, host expired, QuotaExceeded, usage, cordon passed over";
/// A few short storms can miss these, so only a run of `MANY_SEEDS` must have them.
const RARE_EVENTS: &str = "cancel, damaged, forced, critical, pulled, extended, jump back, jump forward, Locked, \
    group placed, fault passed over, dirt passed over, crash in a wipe, crash in a grace, jump in a grace";
const MANY_SEEDS: usize = 64;

#[test]
fn no_storm_breaks_a_promise() {
    let mut counts: Vec<_> = EVENTS.split(", ").chain(RARE_EVENTS.split(", ")).map(|kind| (kind, 0)).collect();
    let (seeds, length) = seeds();
    for line in seeds.iter().flat_map(|seed| run(*seed, length)) {
        let kind = line.split_once("] ").and_then(|(_, event)| event.split(':').next());
        counts.iter_mut().filter(|(name, _)| Some(*name) == kind).for_each(|(_, count)| *count += 1);
    }
    println!("{counts:?}");
    let is_demanded = |kind: &str| match seeds.len() {
        MANY_SEEDS.. => true,
        // A few chosen seeds are there to be replayed.
        _ => length < STORMY_TIME && EVENTS.split(", ").any(|common| common == kind),
    };
    assert!(
        counts.iter().all(|(kind, count)| *count > 0 || !is_demanded(kind)),
        "the storms were too mild: {counts:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let storm = || {
        on_paused_clock(async {
            let mut site = Site::new(15, variant::policy(15));
            site.storm(STORMY_TIME / 12).await;
            std::mem::take(&mut site.world.get().history)
        })
    };
    let history = storm();
    assert!(history.len() > 200 && history == storm());
}
