//! SIGKILL after each write, and before and after each launch and reset, of one whole life. Every kill has a life of its
//! own. A kill before a write would leave what the kill after the step before it leaves.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use hostleased::sim::{
    aap::{self, Verdict},
    bmc::{self, Power},
};
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    task::{LocalSet, spawn_local},
};

use crate::support::{
    history::{History, assert_ready_meant_ready},
    proxy::{self, Proxy},
    rig::{Rig, Store},
};

const MAX_CONCURRENT_LIVES: usize = 8;

/// Each must be met by a kill, as often as it is listed.
const ACTIONS: [&str; 8] = [
    "before launch",
    "after launch",
    "before launch",
    "after launch",
    "before reset",
    "after reset",
    "before reset",
    "after reset",
];
/// The same. A life may make further writes, since a status shows whatever was learned in time for it.
const WRITES: &[&str] = &[
    "after PATCH lease",
    "after POST configmaps",
    "after PATCH configmaps",
    "after status Provisioning",
    "after status PoweringOn",
    "after status Ready",
    "after status PoweringOff",
    "after status Ready",
    "after status Deprovisioning",
    "after PATCH configmaps",
    "after PATCH lease",
    "after DELETE configmaps",
];

/// A step, when `earlier` of the same name have passed.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Point {
    step: String,
    earlier: usize,
}

/// Holds the daemon at one point until the test has killed it.
#[derive(Clone)]
struct Trap {
    at: Option<Point>,
    passed: Arc<Mutex<Vec<Point>>>,
    kill: mpsc::Sender<oneshot::Sender<()>>,
}

impl Trap {
    fn set(&self, rig: &Rig, proxy: Option<&Proxy>) {
        let [on_write, on_launch, on_reset] = [(); 3].map(|()| self.clone());
        if let Some(proxy) = proxy {
            proxy.on_named_write(move |moment, name| {
                let passed = on_write.clone().pass(name.into(), true);
                async move { moment == proxy::Moment::Before || passed.await }
            });
        }
        rig.aap.on_launch(move |moment| {
            let survived = on_launch.clone().pass("launch".into(), moment == aap::Moment::After);
            async { if survived.await { Verdict::Proceed } else { Verdict::HangUp } }
        });
        rig.bmcs[0].on_reset(move |moment| on_reset.clone().pass("reset".into(), moment == bmc::Moment::After));
    }

    async fn pass(self, name: String, after: bool) -> bool {
        let step = format!("{} {name}", if after { "after" } else { "before" });
        let is_trapped = {
            let mut passed = self.passed.lock().unwrap();
            let earlier = passed.iter().filter(|point| point.step == step).count();
            passed.push(Point { step, earlier });
            self.at.as_ref() == passed.last()
        };
        if is_trapped {
            let (done, killed) = oneshot::channel();
            self.kill.send(done).await.unwrap();
            let _ = killed.await;
        }
        !is_trapped
    }
}

/// Says which life it was whose assertion failed.
struct Label(Option<Point>);

impl Drop for Label {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the life with the kill at {:?}", self.0);
        }
    }
}

/// Returns the points that the life went through.
async fn live(store: Store, at: Option<Point>) -> Vec<Point> {
    let _label = Label(at.clone());
    let mut rig = Rig::start(store, 1).await;
    // A lost launch is repeated after `launch_settle`, and a lost reset after half of its time.
    rig.configure(json!({"aap": {"launch_settle": "1s"}, "power": {"timeout": "8s", "graceful_timeout": "8s"}}));
    let (proxy, history) = match store {
        Store::Embedded => (None, None),
        _ => (Some(rig.proxy().await), Some(History::start(&rig).await)),
    };
    let (kill, mut kills) = mpsc::channel(1);
    let trap = Trap { at, passed: Arc::default(), kill };
    trap.set(&rig, proxy.as_ref());

    let mut daemons = vec![rig.daemon()];
    let restart = async {
        while let Some(done) = kills.recv().await {
            daemons[0].process.kill();
            let _ = done.send(());
            daemons.push(rig.daemon());
        }
    };
    tokio::select! {
        () = restart => unreachable!("the trap holds a sender"),
        () = create_use_and_delete(&rig) => {}
    }
    assert_eq!(rig.launched(), ["osac-create-host-lease", "osac-delete-host-lease"]);
    assert_eq!(rig.bmcs[0].reset_kinds(), ["On", "GracefulShutdown"]);
    assert_eq!(rig.aap.overlaps(), [""; 0]);
    if let Some(mut history) = history {
        assert_ready_meant_ready(&history.take().await);
    }
    trap.passed.lock().unwrap().clone()
}

async fn create_use_and_delete(rig: &Rig) {
    let succeeded = |index: usize| rig.aap.jobs().get(index).is_some_and(|job| job.status == aap::Status::Successful);
    rig.create("a", 0, json!({})).await;
    rig.ready("a").await;
    assert!(succeeded(0) && rig.bmcs[0].power() == Power::On);
    assert_eq!(rig.records().await[0]["dirty"], "rhel9");
    rig.patch("a", rig.power(false)).await;
    rig.ready("a").await;
    assert_eq!(rig.bmcs[0].power(), Power::Off);
    rig.delete("a").await;
    rig.gone("a").await;
    assert!(succeeded(1));
    rig.until_no_records().await;
    assert_eq!(crate::history::usage(rig).await, json!([["fc830", 1]]));
}

async fn kill_at_every_point(store: Store, required: &[&str]) {
    let points = live(store, None).await;
    let reaches =
        |point: Point| async move { live(store, Some(point.clone())).await.contains(&point).then_some(point) };
    // A task for each, so that a failure prints only its own logs.
    let lives = stream::iter(points).map(|point| spawn_local(reaches(point))).buffer_unordered(MAX_CONCURRENT_LIVES);
    let killed: Vec<_> = LocalSet::new().run_until(lives.filter_map(async |life| life.unwrap()).collect()).await;
    for (index, step) in required.iter().enumerate() {
        let earlier = required[..index].iter().filter(|earlier| *earlier == step).count();
        let point = Point { step: step.to_string(), earlier };
        assert!(killed.contains(&point), "no kill at {point:?}, only at {killed:?}");
    }
}

#[tokio::test]
async fn no_kill_repeats_or_loses_a_job_or_a_reset() {
    kill_at_every_point(Store::HostLease, &[&ACTIONS, WRITES].concat()).await;
}

/// Its writes are transactions, which no test can stop in the middle.
#[tokio::test]
async fn nor_does_one_at_a_launch_or_a_reset_with_the_embedded_store() {
    kill_at_every_point(Store::Embedded, &ACTIONS).await;
}
