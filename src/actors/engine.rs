//! Stands for election, and runs the actors for as long as this daemon leads.

use std::{rc::Rc, time::Duration};

use futures::{
    FutureExt,
    future::{Shared, join, join3},
};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::{LeaderContext, Leadership},
    events::Events,
    history::Recorder,
    job_watcher::JobWatcher,
    messages::Ping,
    services::Services,
    supervisor::{Supervisor, SupervisorAddr},
    tasks::{spawn, supervise},
};
use crate::{store::LeaderState, telemetry::Role};

const PING_LIMIT: Duration = Duration::from_secs(10);
/// How long a stop waits for the last entries to be recorded.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

type Stop = Shared<oneshot::Receiver<()>>;

/// Dropping it is as abrupt as a crash.
pub struct Engine {
    task: AbortOnDropHandle<()>,
    stop: oneshot::Sender<()>,
    supervisor_addr: SupervisorAddr,
}

impl Engine {
    pub fn start(services: Rc<Services>, identity: String) -> Self {
        let (stop, stopped) = oneshot::channel();
        let supervisor_addr = SupervisorAddr::default();
        Self { task: spawn(run(services, identity, supervisor_addr.clone(), stopped.shared())), stop, supervisor_addr }
    }

    /// Whether the supervisor, if we have one, gets round to its mail.
    pub async fn answers(&self) -> bool {
        let supervisor = self.supervisor_addr.borrow().clone();
        match supervisor {
            Some(supervisor) => supervisor.send(Ping).timeout(PING_LIMIT).await.is_ok(),
            None => !self.task.is_finished(),
        }
    }

    /// Finishes the calls in flight, logs out of the BMCs, resigns, and records what is left of the history.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn run(services: Rc<Services>, identity: String, supervisor_addr: SupervisorAddr, stop: Stop) {
    let (announce, mut state) = watch::channel(LeaderState::default());
    let (resign, resigned) = oneshot::channel();
    let history = Rc::new(Recorder::new(services.clone()));
    let terms = async {
        loop {
            let leadership = tokio::select! {
                biased;
                _ = stop.clone() => break,
                leadership = await_leadership(&services, &mut state) => leadership,
            };
            lead(&services, leadership, &history, &supervisor_addr, stop.clone()).await;
        }
        let hand_over = async {
            services.bmcs.log_out().await;
            drop(resign);
        };
        let _ = join(hand_over, timeout(FLUSH_LIMIT, history.drain())).await;
    };
    tokio::select! {
        biased;
        _ = join(services.store.run_election(&identity, announce, resigned), terms) => {}
        () = history.run() => {}
    }
}

async fn await_leadership(services: &Services, state: &mut watch::Receiver<LeaderState>) -> Leadership {
    loop {
        let standby = *state.borrow_and_update() == LeaderState::Standby;
        if let Some(leadership) = Leadership::of(state) {
            return leadership;
        }
        services.view.edit().role = if standby { Role::Standby } else { Role::Connecting };
        if standby {
            // A BMC has few sessions, and the leader needs one.
            services.bmcs.log_out().await;
        }
        if state.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

async fn lead(
    services: &Rc<Services>,
    leadership: Leadership,
    history: &Rc<Recorder>,
    supervisor_addr: &SupervisorAddr,
    stop: Stop,
) {
    let (events, outbox) = Events::new();
    let leader = Rc::new(LeaderContext::new(services.clone(), leadership.clone(), events, history.clone()));
    let actors = join3(
        supervise(services, "supervisor", || Supervisor::new(leader.clone(), supervisor_addr.clone())),
        supervise(services, "job watcher", || JobWatcher::new(leader.clone())),
        outbox.publish(services, &leader.write_limiter),
    );
    tokio::select! {
        biased;
        () = leadership.lapse() => tracing::warn!("no longer leading; every action has stopped"),
        () = stop.then(|_| leader.drain()) => {}
        _ = actors => {}
    }
    supervisor_addr.take();
    let mut fleet = services.view.edit();
    (fleet.role, fleet.guard_tripped) = (Role::Connecting, false);
    fleet.leases.clear();
}
