//! The real actors on a paused clock, for simulated days of random edits, faults and crashes.
//!
//! The store, the BMCs and AAP are in memory, and judge each call by their own state. A seed replays exactly:
//! `SEEDS=17..18 cargo test no_storm -- --nocapture`. `SEEDS=0..1000` tries more.

mod aap;
mod bmcs;
mod link;
mod scenes;
mod store;
mod users;
mod world;
mod wrong_world;

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{link::Link, world::SharedWorld};
use crate::actors::{
    engine::Engine,
    services::{Services, Settings},
};
use crate::{
    config::{GuardPolicy, Host, HostList, Policy, Stagger},
    telemetry::{Metrics, SharedFleetView},
};

const HOSTS: usize = 10;
const STORMY_TIME: Duration = Duration::from_hours(48);
const MINUTE: Duration = Duration::from_mins(1);

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn clock() -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + BEGAN.get().unwrap().elapsed()
}

/// The seed also chooses which of allocation, the queues and the guard are on.
fn policy(seed: u64) -> Policy {
    let mut policy = Policy { allocate: seed & 1 != 0, ..Policy::default() };
    (policy.jobs.poll_interval, policy.power.drift_interval) = (Duration::from_secs(15), MINUTE * 10);
    if seed & 2 != 0 {
        policy.jobs.max_running = Some(2);
        policy.power.stagger = Some(Stagger { label: "rack".into(), interval: Duration::from_secs(20) });
    }
    policy.guard = seed.is_multiple_of(3).then_some(GuardPolicy { max_disruptions: 3, window: MINUTE * 30 });
    policy
}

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
        BEGAN.set(Some(Instant::now()));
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
                clock,
                settings: watch::Sender::new(self.settings.clone()),
                metrics: self.metrics.clone(),
                view: SharedFleetView::default(),
            };
            *engine = Some(Engine::start(Rc::new(services), daemon.to_string()));
        }
    }

    async fn storm(&mut self, length: Duration) {
        let end = Instant::now() + length;
        self.world.get().stormy = true;
        while Instant::now() < end {
            // Bursts put edits and faults in the middle of each other's steps.
            let (longest, roll, daemon) = {
                let random = &mut self.world.get().random;
                ([300, 5_000, 60_000, 900_000][random.usize(..4)], random.u8(..100), random.usize(..2))
            };
            let pause = Duration::from_millis(self.world.get().random.u64(..longest));
            sleep(pause).await;
            match roll {
                0..6 => {
                    self.world.get().note("crash", daemon);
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
                _ => self.world.get().tenant_acts(),
            }
        }
    }

    /// With no more faults, and an operator who does as the messages say, every lease must settle and go quiet.
    async fn calm(&mut self) {
        self.world.get().mend_everything();
        self.start_daemons();
        for _ in 0..12 {
            sleep(MINUTE * 30).await;
            self.world.get().operator_helps();
        }
        self.world.get().judge_settled();
        let deeds = self.world.get().deeds;
        sleep(MINUTE * 60).await;
        let mut world = self.world.get();
        let quiet = world.deeds == deeds;
        world.require(quiet, "a fleet at rest is neither written nor acted on");
    }
}

fn on_paused_clock<T>(story: impl Future<Output = T>) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    actix::System::with_tokio_rt(runtime).block_on(story)
}

/// Returns all that happened.
fn run(seed: u64, length: Duration) -> Vec<String> {
    on_paused_clock(async {
        let mut site = Site::new(seed, policy(seed));
        site.storm(length).await;
        site.calm().await;
        let mut world = site.world.get();
        world.report(seed);
        std::mem::take(&mut world.history)
    })
}

/// The seeds to run, and the length of each storm. The usual tests have time only for short ones.
fn seeds() -> (Range<u64>, Duration) {
    let Ok(range) = std::env::var("SEEDS") else { return (0..4, STORMY_TIME / 4) };
    let (first, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    (first.parse().unwrap()..end.parse().unwrap(), STORMY_TIME)
}

#[test]
fn no_storm_breaks_a_promise() {
    let kinds = [
        "crash",
        "launch",
        "lost launch",
        "cancel",
        "reset",
        "Ready",
        "gone",
        "panic",
        "relist",
        "false failure",
        "stranger",
        "blanked",
        "damaged",
    ];
    let mut counts = kinds.map(|kind| (kind, 0));
    let (seeds, length) = seeds();
    for seed in seeds.clone() {
        for line in run(seed, length) {
            let happened = counts.iter_mut().filter(|(kind, _)| line.contains(&format!("] {kind}:")));
            happened.for_each(|(_, count)| *count += 1);
        }
    }
    println!("seeds {seeds:?}: {counts:?}");
    assert!(counts.iter().all(|(_, count)| *count > 0), "the storms were too mild: {counts:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let history = run(3, STORMY_TIME / 8);
    assert!(history.len() > 200 && history == run(3, STORMY_TIME / 8));
}
