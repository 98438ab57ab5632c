//! The simulated hosts, which show their old power state until a change lands.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use tokio::time::{Instant, sleep};

use super::{
    link::Link,
    promises::HostLedger,
    world::{GRACE, Part, World},
};
use crate::{
    bmc::Bmcs,
    config::{Host, HostList, RetryPolicy},
    fault::{Delivery, Fault, Permit, Reason},
    host::{self, Hardware, Health, Identity, Inventory, PartKind, PowerState, Reading, ResetKind},
    lease::{Lease, Operation},
    plan::Previous,
};

#[derive(Default)]
pub struct Machine {
    on: bool,
    /// When the state flips.
    change: Option<Instant>,
    /// That change is for `power_off_free`.
    change_is_free: bool,
    /// When a reset last took it off.
    pub switched_off: Option<Instant>,
    /// When someone last pressed its button.
    pub tampered: Option<Instant>,
    pub reads: Vec<Instant>,
    pub resets: Vec<Instant>,
    /// How many more reads panic in the daemon.
    pub panics: u32,
    pub dead_since: Option<Instant>,
    pub critical: bool,
    pub lacks_a_dimm: bool,
    pub ledger: HostLedger,
    listeners: Vec<mpsc::UnboundedSender<()>>,
}

impl Machine {
    pub fn rests_at(&self, on: bool) -> bool {
        self.on == on && self.change.is_none()
    }

    pub fn is_switching_off_free(&self) -> bool {
        self.change.is_some() && self.change_is_free
    }

    pub fn is_ill(&self) -> bool {
        self.dead_since.is_some() || self.critical || self.lacks_a_dimm
    }

    fn reading(&self, id: &str) -> Reading {
        Reading {
            health: Some(if self.critical { Health::Critical } else { Health::Ok }),
            power: self.on.into(),
            identity: Identity::shown(Some(id), None, None),
            graceful: true,
        }
    }

    pub fn press_button(&mut self, with_event: bool) {
        (self.on, self.change, self.tampered) = (!self.on, None, Some(Instant::now()));
        self.listeners.retain(|listener| !with_event || listener.unbounded_send(()).is_ok());
    }
}

impl World {
    pub fn host(&mut self, id: &str) -> &mut Machine {
        let machine = self.machines.get_mut(id.trim_start_matches("alias-of-")).unwrap();
        if let Some(time) = machine.change.take_if(|time| *time <= Instant::now()) {
            machine.switched_off = machine.switched_off.max(machine.on.then_some(time));
            machine.on ^= true;
        }
        machine
    }

    fn reset(&mut self, host: &str, kind: ResetKind, lease: Option<&Lease>) {
        self.note("reset", format!("{host} {kind}"));
        // Someone may have switched it back on before the daemon could see that its last reset had landed.
        let recorded = lease.and_then(|lease| Operation::of(&lease.status).unwrap()?.power.reset);
        let is_second_try = kind == ResetKind::ForceOff || recorded.is_some_and(|reset| reset.repeat);
        let machine = self.host(host);
        let undone = is_second_try && machine.tampered > machine.resets.last().copied();
        machine.resets.push(Instant::now());
        self.require(self.active_job(host).is_none(), "power is left to the playbook while its job runs");
        let ignored = self.unlucky(if kind == ResetKind::GracefulShutdown { 4 } else { 20 });
        if ignored || !self.host(host).rests_at(kind != ResetKind::On) {
            return;
        }
        let delay = Duration::from_secs(self.random.u64(1..50));
        let machine = self.host(host);
        (machine.change, machine.change_is_free) = (Some(Instant::now() + delay), lease.is_none());
        let Some(lease) = lease else {
            return self.require(!self.is_in_use(host), format!("power_off_free never switches off {host} in use"));
        };
        let wishes = self.wishes.get_mut(&lease.meta.uid).unwrap();
        let wanted_off = lease.spec.powered_on == Some(false)
            || Previous::of(lease).is_expired()
            || wishes.off_until.is_some_and(|time| time.elapsed() < GRACE);
        if kind != ResetKind::On && !wanted_off && !undone {
            let asked = wishes.restarts > 0;
            wishes.restarts = wishes.restarts.saturating_sub(1);
            self.require(asked, format!("{host} goes off only when wanted off, or once for each restart"));
        }
    }
}

fn silence() -> Fault {
    Fault::new(Reason::BmcUnreachable, "The BMC does not answer.")
}

#[async_trait]
impl Bmcs for Link {
    async fn read(&self, host: &Host) -> Result<Reading, Fault> {
        let id = host.id.trim_start_matches("alias-of-").to_owned();
        if let Some(left) = { self.world.get().host(&id).panics.checked_sub(1) } {
            self.world.get().host(&id).panics = left;
            self.world.get().note("panic", &id);
            self.world.get().forgot = Some(Instant::now());
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a simulated bug"));
        }
        self.world.get().host(&id).reads.push(Instant::now());
        let served = id.clone();
        let reading = self.call(Part::Bmc(id.clone()), 40, move |world| world.host(&served).reading(&served));
        let reading = reading.await.ok_or_else(silence)?;
        if reading.power == PowerState::On {
            self.world.get().host(&id).ledger.stirred = Some(Instant::now());
        }
        Ok(reading)
    }

    async fn inventory(&self, host: &Host) -> Result<Inventory, Fault> {
        let id = host.id.clone();
        let inventory = self.call(Part::Bmc(id.clone()), 10, move |world| {
            let machine = world.host(&id);
            let dimms = if machine.lacks_a_dimm { &["A1"][..] } else { &["A1", "B1"] };
            Inventory {
                reading: machine.reading(&id),
                hardware: Hardware { memory_gib: Some(32 * dimms.len() as u32), ..Hardware::default() },
                parts: dimms.iter().map(|slot| host::Part { kind: PartKind::Dimm, id: (*slot).into() }).collect(),
                incomplete: Vec::new(),
                gaps: Vec::new(),
                has_critical_part: false,
                faults: machine.critical.then(|| "Fan 1 has failed".into()).into_iter().collect(),
            }
        });
        let inventory = inventory.await;
        // It takes many requests, so what it shows of the power is old by the end.
        sleep(Duration::from_secs(5)).await;
        inventory.ok_or_else(silence)
    }

    async fn reset(&self, host: &Host, kind: ResetKind, permit: Permit) -> Delivery {
        if self.world.get().unlucky(10) {
            sleep(Duration::from_secs(8)).await;
        }
        if !permit() {
            return Delivery::Unsent;
        }
        let id = host.id.clone();
        let lease = self.world.get().judge_reset(self.daemon, &id, kind);
        let reply = self.call(Part::Bmc(id.clone()), 10, move |world| {
            if world.unlucky(10) {
                return Delivery::Refused(silence());
            }
            world.reset(&id, kind, lease.as_deref());
            Delivery::Accepted(())
        });
        reply.await.unwrap_or_else(|| Delivery::Unknown(silence()))
    }

    fn power_events(&self, host: &Arc<Host>) -> BoxStream<'static, ()> {
        let (listener, power_events) = mpsc::unbounded();
        self.world.get().host(&host.id).listeners.push(listener);
        power_events.boxed()
    }

    async fn reconfigure(&self, _: &HostList, _: RetryPolicy) {}

    async fn log_out(&self) {}
}
