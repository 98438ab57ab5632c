//! The Redfish behaviour of a simulated BMC.

use std::{convert::Infallible, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use http::Method;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};
use uuid::Uuid;

use super::{
    Moment, Options, Power, Quirk, Reply, Request, Reset,
    family::{Firmware, ROOT},
    hardware::View,
    server::Availability,
    state::{Session, State},
};

const TASK_MONITOR: &str = "/redfish/v1/TaskService/TaskMonitors/1";
const SESSION_SLOTS: usize = 8;

pub struct Service {
    pub options: Options,
    pub availability: watch::Sender<Availability>,
    state: Mutex<State>,
}

impl Service {
    pub fn new(options: Options) -> Arc<Self> {
        let state = Mutex::new(State::new(&options));
        Arc::new(Self { options, availability: watch::Sender::new(Availability::Up), state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn firmware(&self) -> &'static Firmware {
        self.options.family.firmware()
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Reply {
        let counted = usize::from(!self.is_stream(&request));
        {
            let mut state = self.state();
            state.in_flight += counted;
            state.totals.most_in_flight = state.totals.most_in_flight.max(state.in_flight);
        }
        if !self.options.latency.is_zero() {
            sleep(self.options.latency).await;
        }
        let intercept = self.state().intercept.clone();
        let reply = match intercept.and_then(|intercept| intercept(&request)).or_else(|| self.objection(&request)) {
            Some(reply) => reply,
            None => self.route(&request).await,
        };
        self.state().in_flight -= counted;
        reply
    }

    fn is_stream(&self, request: &Request) -> bool {
        self.firmware().stream.as_deref() == Some(request.resource())
    }

    fn objection(&self, request: &Request) -> Option<Reply> {
        let has = |quirk| self.state().has(quirk);
        let is_public =
            (request.is_login() && !has(Quirk::OnlyBasic)) || (request.resource() == ROOT && !has(Quirk::PrivateRoot));
        Some(if has(Quirk::RedirectsToFinalSlash) && !request.path.ends_with('/') {
            Reply::new(308, "").header("Location", format!("{}/", request.path))
        } else if let Some(status) = self.header_objection(request).filter(|_| has(Quirk::StrictHeaders)) {
            Reply::error(status, "Base.1.12.HeaderInvalid")
        } else if request.path.contains('?') && !self.firmware().documents.contains_key(request.resource()) {
            Reply::error(400, "Base.1.12.QueryNotSupported")
        } else if is_public {
            return None;
        } else if !self.is_authorised(request) {
            Reply::error(401, "Base.1.12.NoValidSession").header("WWW-Authenticate", "Basic")
        } else if has(Quirk::PasswordChangeRequired) && request.method != Method::DELETE {
            Reply::error(403, "Base.1.12.PasswordChangeRequired")
        } else {
            return None;
        })
    }

    fn header_objection(&self, request: &Request) -> Option<u16> {
        let accept = if self.is_stream(request) { "text/event-stream" } else { "application/json" };
        let is_post = request.method == Method::POST;
        let has_credentials = request.header("Authorization").or(request.header("X-Auth-Token")).is_some();
        if request.header("Accept") != Some(accept)
            || request.header("OData-Version") != Some("4.0")
            || request.header("Accept-Encoding").is_some()
        {
            Some(406)
        } else if is_post && request.header("Content-Length").is_none() {
            Some(411)
        } else if is_post && request.header("If-Match").is_some() {
            Some(412)
        } else {
            let is_json = request.header("Content-Type") == Some("application/json");
            ((is_post && !is_json) || (request.is_login() && has_credentials)).then_some(415)
        }
    }

    fn is_authorised(&self, request: &Request) -> bool {
        let mut state = self.state();
        let Some(given) = request.header("Authorization") else {
            return state.sessions.iter().any(|session| request.header("X-Auth-Token") == Some(&session.token));
        };
        let expected = BASE64_STANDARD.encode(format!("{}:{}", self.options.username, state.password));
        state.admits(given.strip_prefix("Basic ") == Some(&expected)) && !state.has(Quirk::NoBasic)
    }

    async fn route(self: &Arc<Self>, request: &Request) -> Reply {
        let (firmware, path) = (self.firmware(), request.resource());
        let reset_host = firmware.hosts.iter().position(|host| host.reset_target == path);
        let reply = match (&request.method, reset_host) {
            (&Method::POST, Some(host)) => Some(self.reset_between_hooks(host, request).await),
            (&Method::POST, None) if path == firmware.sessions => self.log_in(request),
            (&Method::DELETE, _) => {
                let closed = self.state().sessions.extract_if(.., |session| session.path == path).count();
                (closed > 0).then(|| Reply::new(204, ""))
            }
            (&Method::GET, _) if self.is_stream(request) => self.open_stream(),
            (&Method::GET, _) if path == TASK_MONITOR => Some(self.task()),
            (&Method::GET, _) => self.document(path),
            _ => Some(Reply::error(405, "Base.1.12.OperationNotAllowed")),
        };
        reply.unwrap_or_else(|| Reply::error(404, "Base.1.12.ResourceMissingAtURI"))
    }

    fn log_in(&self, request: &Request) -> Option<Reply> {
        let mut state = self.state();
        if state.has(Quirk::NoSessions) {
            return None;
        }
        let is_right = request.field("UserName").as_ref() == Some(&self.options.username)
            && request.field("Password").as_ref() == Some(&state.password);
        if !state.admits(is_right) {
            return Some(Reply::error(401, "Base.1.12.ResourceAtUriUnauthorized"));
        }
        if state.has(Quirk::NoFreeSession) || state.sessions.len() >= SESSION_SLOTS {
            return Some(Reply::error(503, "Base.1.12.SessionLimitExceeded"));
        }
        state.totals.logins += 1;
        let path = format!("{}/{}", self.firmware().sessions, state.totals.logins);
        let token = Uuid::new_v4().simple().to_string();
        let body = json!({"@odata.id": path, "UserName": self.options.username}).to_string();
        let reply = if state.has(Quirk::SessionOnlyInBody) {
            Reply::new(200, body)
        } else if state.has(Quirk::SessionAtFullUrl) {
            Reply::new(201, "").header("Location", format!("https://bmc.invalid{path}"))
        } else {
            Reply::new(201, body).header("Location", &path)
        };
        state.sessions.push(Session { path, token: token.clone() });
        Some(reply.header("X-Auth-Token", token))
    }

    fn document(&self, path: &str) -> Option<Reply> {
        let (firmware, state) = (self.firmware(), self.state());
        let (system, is_off) = (&firmware.hosts[0].path, state.machines[0].power == Power::Off);
        let parts = View { fittings: &state.fittings, system, serial: &state.serial, is_off };
        let Some(mut text) = firmware.documents.get(path).cloned() else {
            return parts.document(path).map(|document| Reply::new(200, document.to_string()));
        };
        if path == system
            && let Some(patch) = parts.system_patch()
        {
            let mut document: Value = serde_json::from_str(&text).ok()?;
            json_patch::merge(&mut document, &patch);
            text = document.to_string();
        }
        let host = firmware.hosts.iter().position(|host| path.starts_with(&host.path));
        let is_off = state.machines[host.unwrap_or(0)].power == Power::Off;
        if state.has(Quirk::BaseboardNeedsPower) && is_off && host.is_none() && text.contains("{power}") {
            return Some(Reply::error(503, "Oem.1.0.BaseboardUnreachable"));
        }
        if state.has(Quirk::NoEventStream) && text.contains("ServerSentEventUri") {
            text = edited(&text, "/ServerSentEventUri", Value::Null);
        }
        if state.has(Quirk::OnlyBasic) && path == ROOT {
            text = edited(&edited(&text, "/Links", json!({})), "/SessionService", Value::Null);
        }
        if state.has(Quirk::ResetTypesFollowPower) && is_off {
            text = edited(&text, "/Actions/#ComputerSystem.Reset/ResetType@Redfish.AllowableValues", json!(["On"]));
            text = edited(&text, "/Parameters/1/AllowableValues", json!(["On"]));
        }
        let uuid = Uuid::from_slice(&digest(&SHA256, state.serial.as_bytes()).as_ref()[..16]).ok()?;
        let serial = Value::from(state.serial.as_str()).to_string();
        let text = text
            .replace("{power}", &state.shown_power(host.unwrap_or(0)))
            .replace("{uuid}", &uuid.to_string())
            .replace("{serial}", &serial[1..serial.len() - 1]);
        Some(Reply::new(200, text))
    }

    fn open_stream(&self) -> Option<Reply> {
        let mut state = self.state();
        if state.has(Quirk::NoEventStream) {
            return None;
        }
        let (sender, mut events) = mpsc::channel(16);
        state.streams.retain(|stream| !stream.is_closed());
        state.streams.push(sender);
        let events = stream::poll_fn(move |context| events.poll_recv(context));
        Some(Reply::events(Body::from_stream(events.map(Ok::<_, Infallible>))))
    }

    fn task(&self) -> Reply {
        let running = self.state().machines.iter().any(|machine| machine.heading_for.is_some());
        let (status, state) = if running { (202, "Running") } else { (200, "Completed") };
        Reply::new(status, json!({"@odata.id": TASK_MONITOR, "TaskState": state}).to_string())
    }

    async fn reset_between_hooks(self: &Arc<Self>, host: usize, request: &Request) -> Reply {
        let hook = self.state().hook.clone();
        let Some(hook) = hook else { return self.reset(host, request) };
        if !hook(Moment::Before).await {
            return Reply::hang_up();
        }
        let reply = self.reset(host, request);
        if hook(Moment::After).await { reply } else { Reply::hang_up() }
    }

    fn reset(self: &Arc<Self>, host: usize, request: &Request) -> Reply {
        let (system, mut state) = (&self.firmware().hosts[host], self.state());
        let kind = request.field("ResetType").filter(|kind| system.reset_types.contains(kind)).unwrap_or_default();
        let target = match kind.as_str() {
            "On" => Power::On,
            "Off" | "ForceOff" | "GracefulShutdown" => Power::Off,
            _ => return Reply::error(400, "Base.1.12.ActionParameterValueNotInList"),
        };
        if state.machines[host].power == target {
            return Reply::error(409, "Oem.1.0.AlreadyInThatState");
        }
        let ignored =
            state.has(Quirk::IgnoresResets) || (state.has(Quirk::IgnoresShutdown) && kind == "GracefulShutdown");
        state.resets.push(Reset { kind, system: &system.path, at: Instant::now() });
        if !ignored && state.power_delay.is_zero() {
            state.land(host, target);
        } else if !ignored && state.machines[host].heading_for.replace(target).is_none() {
            let (service, delay) = (self.clone(), state.power_delay);
            tokio::spawn(async move {
                sleep(delay).await;
                let mut state = service.state();
                if state.machines[host].heading_for == Some(target) {
                    state.land(host, target);
                }
            });
        }
        if state.has(Quirk::ResetIsTask) {
            Reply::new(202, "").header("Location", TASK_MONITOR)
        } else if state.has(Quirk::SuccessLooksLikeError) {
            Reply::error(200, "Base.1.12.Success")
        } else {
            Reply::new(204, "")
        }
    }
}

/// The document with the value at `pointer` replaced, if it has one there.
fn edited(text: &str, pointer: &str, value: Value) -> String {
    let mut document: Value = serde_json::from_str(text).unwrap_or_default();
    if let Some(place) = document.pointer_mut(pointer) {
        *place = value;
    }
    document.to_string()
}
