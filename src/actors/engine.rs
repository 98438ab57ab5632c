//! Stands for election, and runs the actors for as long as this daemon leads.

use std::{cell::RefCell, rc::Rc, time::Duration};

use actix::Addr;
use futures::{
    FutureExt,
    future::{Shared, join, join3},
};
use tokio::sync::{oneshot, watch};

use super::{
    events::Events,
    job_watcher::JobWatcher,
    services::Services,
    supervisor::{Ping, Supervisor},
    tasks::{Task, supervise},
    term::{Mandate, Term},
};
use crate::{store::Standing, telemetry::Role};

const PING_LIMIT: Duration = Duration::from_secs(10);

/// The supervisor's address while we lead.
pub type Seat = Rc<RefCell<Option<Addr<Supervisor>>>>;
type Stop = Shared<oneshot::Receiver<()>>;

/// Dropping it is as abrupt as a crash.
pub struct Engine {
    task: Task,
    stop: oneshot::Sender<()>,
    seat: Seat,
}

impl Engine {
    pub fn start(services: Rc<Services>, identity: String) -> Self {
        let (stop, stopped) = oneshot::channel();
        let seat = Seat::default();
        Self { task: Task::spawn(run(services, identity, seat.clone(), stopped.shared())), stop, seat }
    }

    /// Whether the supervisor, if we have one, gets round to its mail.
    pub async fn answers(&self) -> bool {
        let supervisor = self.seat.borrow().clone();
        match supervisor {
            Some(supervisor) => supervisor.send(Ping).timeout(PING_LIMIT).await.is_ok(),
            None => !self.task.is_finished(),
        }
    }

    /// Finishes the calls in flight, logs out of the BMCs and resigns.
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await;
    }
}

async fn run(services: Rc<Services>, identity: String, seat: Seat, stop: Stop) {
    let (announce, mut standing) = watch::channel(Standing::default());
    let (resign, resigned) = oneshot::channel();
    let terms = async {
        loop {
            let mandate = tokio::select! {
                biased;
                _ = stop.clone() => break,
                mandate = await_mandate(&services, &mut standing) => mandate,
            };
            lead(&services, mandate, &seat, stop.clone()).await;
        }
        services.bmcs.log_out().await;
        drop(resign);
    };
    join(services.store.run_election(&identity, announce, resigned), terms).await;
}

async fn await_mandate(services: &Services, standing: &mut watch::Receiver<Standing>) -> Mandate {
    loop {
        let standby = *standing.borrow_and_update() == Standing::Standby;
        if let Some(mandate) = Mandate::of(standing) {
            return mandate;
        }
        services.board.edit().role = if standby { Role::Standby } else { Role::Connecting };
        if standby {
            // A BMC has few sessions, and the leader needs one.
            services.bmcs.log_out().await;
        }
        if standing.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

async fn lead(services: &Rc<Services>, mandate: Mandate, seat: &Seat, stop: Stop) {
    let (events, outbox) = Events::new();
    let term = Rc::new(Term::new(services.clone(), mandate.clone(), events));
    let actors = join3(
        supervise(services, "supervisor", || Supervisor::new(term.clone(), seat.clone())),
        supervise(services, "job watcher", || JobWatcher::new(term.clone())),
        outbox.publish(&term),
    );
    tokio::select! {
        biased;
        () = mandate.lapse() => tracing::warn!("no longer leading; every action has stopped"),
        () = stop.then(|_| term.drain()) => {}
        _ = actors => {}
    }
    seat.take();
    let mut fleet = services.board.edit();
    (fleet.role, fleet.guard_tripped) = (Role::Connecting, false);
    fleet.leases.clear();
}
