//! The client against the simulator, over real HTTP.

mod cancel;
mod changes;
mod connection;
mod failure;
mod launch;
mod polling;
mod proof;
mod search;
mod templates;

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use super::{Aap as _, Client, TOKEN_VARIABLE};
use crate::{
    config::{AapAccess, Secret, Trust},
    fault::{Delivery, Fault, Permit, Reason},
    job::{JobProgress, Launched, Template},
    lease::Kind,
    sim::aap::{self as sim, Failure, Flaw, Options, Reply, Status, TemplateKind},
};

const CREATE: &str = "osac-create-host-lease";
/// The template of that name, without the requests that find it.
const TEMPLATE: Template = Template { id: 1, workflow: false, floor: 0 };

struct Rig {
    aap: sim::Aap,
    client: Client,
    access: AapAccess,
}

impl Rig {
    async fn new() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        change(&mut options);
        let token = Secret::new("token", &options.token);
        let aap = sim::Aap::start(options).await.unwrap();
        let access = AapAccess {
            url: aap.url().parse().unwrap(),
            token,
            trust: Trust::Roots(Arc::new([])),
            organization: None,
            request_timeout: Duration::from_secs(60),
        };
        Self { aap, client: Client::new(&access).unwrap(), access }
    }

    async fn of_kind(kind: TemplateKind) -> Self {
        Self::with(|options| options.templates[0].kind = kind).await
    }

    /// Replaces the client with a new one.
    fn reconfigure(&mut self, change: impl FnOnce(&mut AapAccess)) {
        change(&mut self.access);
        self.client = Client::new(&self.access).unwrap();
    }

    async fn try_launch(&self) -> Delivery<Launched> {
        self.client.launch(TEMPLATE, variables("h1", "token-1"), permitted()).await
    }

    /// Launches on `host` with the token `token-of-<host>`, and returns the job's id.
    async fn launch(&self, host: &str) -> u64 {
        let template = self.client.template(CREATE).await.unwrap();
        accepted(self.client.launch(template, variables(host, &format!("token-of-{host}")), permitted()).await).job.id
    }

    async fn launch_many(&self, count: usize) -> Vec<u64> {
        let mut ids = Vec::new();
        for number in 0..count {
            ids.push(self.launch(&format!("h{number}")).await);
        }
        ids
    }

    async fn progress(&self, id: u64) -> JobProgress {
        self.client.poll(&[id]).await.unwrap()[0].progress
    }

    /// Gives `reply` to each request whose path and query contain `part`.
    fn answer(&self, part: &str, reply: Reply) {
        let part = part.to_owned();
        self.aap.intercept(move |_, target| target.contains(&part).then(|| reply.clone()));
    }

    fn answer_once(&self, part: &'static str, reply: Reply) {
        let reply = Mutex::new(Some(reply));
        self.aap.intercept(move |_, target| reply.lock().unwrap().take_if(|_| target.contains(part)));
    }

    /// The outcome of `call`, and how many reads it made.
    async fn reads<T>(&self, call: impl Future<Output = T>) -> (T, u64) {
        let before = self.aap.counts().reads;
        (call.await, self.aap.counts().reads - before)
    }
}

fn variables(host: &str, token: &str) -> Value {
    let mut variables = Kind::HostLease.launch_variables(json!({"spec": {"externalHostID": host}}));
    variables[TOKEN_VARIABLE] = token.into();
    variables
}

fn permitted() -> Permit {
    Arc::new(|| true)
}

fn api_error(status: u16) -> Reply {
    Reply::new(status, json!({"detail": "No."}))
}

fn proxy_error(status: u16) -> Reply {
    Reply::new(status, "<html>No.</html>")
}

fn page_of(rows: Value) -> Reply {
    Reply::new(200, json!({"next": null, "results": rows}))
}

fn oversized() -> Reply {
    Reply::new(200, " ".repeat((64 << 20) + 1))
}

/// Moves the clock on without waiting. It must not stay paused, or it would run out every deadline.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[track_caller]
fn accepted<T: Debug>(delivery: Delivery<T>) -> T {
    let Delivery::Accepted(value) = delivery else { panic!("not accepted: {delivery:?}") };
    value
}

#[track_caller]
fn refused<T: Debug>(delivery: Delivery<T>) -> Fault {
    let Delivery::Refused(fault) = delivery else { panic!("not refused: {delivery:?}") };
    fault
}

#[track_caller]
fn assert_fault(fault: &Fault, reason: Reason, says: &str) {
    assert!(fault.reason == reason && fault.message.contains(says), "wanted {reason} with {says:?}, got {fault:?}");
    assert!(!fault.message.contains("127.0.0.1") && !fault.to_string().contains(&Options::default().token), "{fault}");
}
