//! What a simulated BMC remembers.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::sync::mpsc;

use super::{Counts, Moment, Options, Power, Quirk, Reply, Request, Reset, hardware::Fittings};

/// One event over several lines and between comments, with most optional fields left out.
const POWER_EVENT: &str = ": ping\r\nid: 1\r\ndata: {\"Events\": [\r\n: ping\r\n\
    data: {\"MessageId\": \"ResourceEvent.1.3.ResourcePowerStateChanged\"}]}\r\n\r\n";

type Intercept = Arc<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;
type Hook = Arc<dyn Fn(Moment) -> BoxFuture<'static, bool> + Send + Sync>;

pub struct State {
    pub serial: String,
    pub password: String,
    pub power_delay: Duration,
    pub quirks: Vec<Quirk>,
    /// In the order of the firmware's hosts.
    pub machines: Vec<Machine>,
    /// Of the first host.
    pub fittings: Fittings,
    pub sessions: Vec<Session>,
    pub streams: Vec<mpsc::Sender<Bytes>>,
    pub resets: Vec<Reset>,
    pub totals: Counts,
    pub in_flight: usize,
    pub intercept: Option<Intercept>,
    pub hook: Option<Hook>,
}

#[derive(Clone)]
pub struct Machine {
    pub power: Power,
    pub heading_for: Option<Power>,
    pub boots: usize,
}

pub struct Session {
    pub path: String,
    pub token: String,
}

impl State {
    pub fn new(options: &Options) -> Self {
        let machine = Machine { power: options.power, heading_for: None, boots: 0 };
        Self {
            serial: options.serial.clone(),
            password: options.password.clone(),
            power_delay: options.power_delay,
            quirks: options.quirks.clone(),
            machines: vec![machine; options.family.firmware().hosts.len()],
            fittings: Fittings::default(),
            sessions: Vec::new(),
            streams: Vec::new(),
            resets: Vec::new(),
            totals: Counts::default(),
            in_flight: 0,
            intercept: None,
            hook: None,
        }
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    pub fn counts(&self) -> Counts {
        let open_streams = self.streams.iter().filter(|stream| !stream.is_closed()).count();
        Counts { open_sessions: self.sessions.len(), open_streams, ..self.totals }
    }

    /// Counts a wrong password, and says whether the caller may come in.
    pub fn admits(&mut self, has_right_password: bool) -> bool {
        self.totals.rejected_logins += usize::from(!has_right_password);
        has_right_password && !(self.has(Quirk::LocksAccount) && self.totals.rejected_logins >= 3)
    }

    /// A listener that has fallen behind loses events, as it would on a real BMC.
    pub fn announce(&self, text: &Bytes) {
        for stream in &self.streams {
            stream.try_send(text.clone()).ok();
        }
    }

    /// Completes a power change and announces it.
    pub fn land(&mut self, host: usize, power: Power) {
        let machine = &mut self.machines[host];
        machine.boots += usize::from(machine.power == Power::Off && power == Power::On);
        machine.power = power;
        machine.heading_for = None;
        if !self.has(Quirk::HidesPowerEvents) {
            self.announce(&POWER_EVENT.into());
        }
    }

    pub fn shown_power(&self, host: usize) -> String {
        let machine = &self.machines[host];
        match machine.heading_for {
            Some(target) if !self.has(Quirk::HidesTransitions) => format!("Powering{target}"),
            _ => machine.power.to_string(),
        }
    }
}
