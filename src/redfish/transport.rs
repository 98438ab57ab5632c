//! HTTP to one BMC: one connection at a time, redirects that stay on its origin, and a limit on every reply.

use std::{fmt::Display, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, header, request::Builder, response::Parts};
use reqwest::Body;
use rustls::pki_types::ServerName;
use secrecy::{ExposeSecret, SecretString};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::{
    connection::{Connection, Received, Socket, dial},
    faults,
    reply::Reply,
    resources::Resources,
    schema::{self, Problem},
    state::Bmc,
};
use crate::{
    config::BmcAccess,
    fault::{Fault, Permit},
    permit::{self, BodyGate, BodyState},
};

const MAX_REDIRECTS: usize = 4;
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone)]
pub enum Credential {
    None,
    Token(SecretString),
    /// Already encoded.
    Basic(SecretString),
}

impl Credential {
    pub fn basic(username: &str, password: &SecretString) -> Self {
        Self::Basic(BASE64_STANDARD.encode(format!("{username}:{}", password.expose_secret())).into())
    }

    fn secret(&self) -> &str {
        match self {
            Self::None => "",
            Self::Token(secret) | Self::Basic(secret) => secret.expose_secret(),
        }
    }

    fn add_to(&self, request: Builder) -> Builder {
        let (name, scheme) = match self {
            Self::None => return request,
            Self::Token(_) => ("X-Auth-Token", ""),
            Self::Basic(_) => ("Authorization", "Basic "),
        };
        // A token came to us in a header and Basic is base64, so both are valid values.
        let Ok(mut value) = HeaderValue::try_from(format!("{scheme}{}", self.secret())) else { return request };
        value.set_sensitive(true);
        request.header(name, value)
    }
}

pub struct HttpRequest<'a> {
    method: Method,
    pub path: &'a str,
    accept: &'static str,
    body: Option<Bytes>,
    permit: Option<Permit>,
}

impl<'a> HttpRequest<'a> {
    pub fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, accept: "application/json", body: None, permit: None }
    }

    pub fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    fn is_for_events(&self) -> bool {
        self.accept == EVENT_STREAM
    }

    /// Where the reply sends us instead.
    fn redirect_in<'h>(&self, head: &'h Parts) -> Option<&'h str> {
        let is_redirect = match head.status.as_u16() {
            301 | 307 | 308 => true,
            // After a POST these can mean that it was carried out.
            302 | 303 => self.is_read(),
            _ => false,
        };
        head.headers.get(header::LOCATION).filter(|_| is_redirect)?.to_str().ok()
    }

    pub fn events(path: &'a str) -> Self {
        Self { accept: EVENT_STREAM, ..Self::get(path) }
    }

    pub fn delete(path: &'a str) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    pub fn post(path: &'a str, body: &serde_json::Value, permit: Option<Permit>) -> Self {
        Self { method: Method::POST, body: Some(body.to_string().into()), permit, ..Self::get(path) }
    }
}

pub struct SendError {
    pub fault: Fault,
    pub body: BodyState,
}

impl From<Fault> for SendError {
    fn from(fault: Fault) -> Self {
        Self { fault, body: BodyState::NotSent }
    }
}

impl From<SendError> for Fault {
    fn from(failure: SendError) -> Self {
        failure.fault
    }
}

/// A reply as it came. The body of an event stream is still in the connection.
pub struct Response {
    pub head: Parts,
    body: Vec<u8>,
    /// Why the body is not whole.
    damage: Option<Fault>,
}

pub struct Transport {
    resources: Arc<Resources>,
    bmc: Arc<Bmc>,
    pub access: Arc<BmcAccess>,
    pub connection: Option<Connection>,
    /// Whether the last request ran out of time.
    pub timed_out: bool,
    /// Whether a connection has failed on being used again.
    pub lost_connection: bool,
    deadline: Instant,
}

impl Transport {
    pub fn new(resources: Arc<Resources>, bmc: Arc<Bmc>, access: Arc<BmcAccess>) -> Self {
        Self {
            resources,
            bmc,
            access,
            connection: None,
            timed_out: false,
            lost_connection: false,
            deadline: Instant::now(),
        }
    }

    /// The path that a link names, unless it leads to another origin.
    pub fn follow(&self, link: &str) -> Result<String, Fault> {
        self.follow_from("/", link)
    }

    /// The path in a `Location`, whatever name the BMC gives itself there.
    pub fn path_in(&self, location: &str) -> Option<String> {
        let url = self.url("/").ok()?.join(location).ok()?;
        Some(url[Position::BeforePath..Position::AfterQuery].to_owned()).filter(|path| path.starts_with('/'))
    }

    pub fn has_host_name(&self) -> bool {
        self.url("/").is_ok_and(|url| url.domain().is_some())
    }

    pub async fn send(&mut self, request: &HttpRequest<'_>, credential: &Credential) -> Result<Reply, SendError> {
        let (path, Response { head: Parts { status, headers, .. }, body, damage }) =
            self.open(request, credential).await?;
        // Firmware often ends a whole document badly, as by closing without TLS's last word.
        let is_whole = || schema::parse::<IgnoredAny>(&body).is_some();
        // Otherwise the status is the answer, even when the body is broken.
        if let Some(fault) = damage.filter(|_| status.is_success() && request.is_read() && !is_whole()) {
            return Err(fault.into());
        }
        let problem = if status.is_success() { Problem::default() } else { self.problem_in(&body, credential) };
        Ok(Reply { path, status, headers, body, problem })
    }

    pub fn problem_in(&self, body: &[u8], credential: &Credential) -> Problem {
        let passwords = [&self.access.password, &self.access.previous_password]
            .map(|password| password.as_ref().map(|password| password.current()).unwrap_or_default());
        let in_json =
            passwords.each_ref().map(|password| serde_json::Value::from(password.expose_secret()).to_string());
        let mut secrets = vec![credential.secret()];
        secrets.extend(passwords.iter().map(|password| password.expose_secret()));
        secrets.extend(in_json.iter().map(|quoted| &quoted[1..quoted.len() - 1]));
        // One password is often the start of the next.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Problem::parse(body, &secrets)
    }

    /// Follows redirects, and returns the last path with its response.
    pub async fn open(
        &mut self,
        request: &HttpRequest<'_>,
        credential: &Credential,
    ) -> Result<(String, Response), SendError> {
        let mut path = request.path.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            // Boxed, so that the many futures above this one need no room for a connection's state.
            let response = Box::pin(self.round_trip(request, &path, credential)).await?;
            let Some(location) = request.redirect_in(&response.head) else { return Ok((path, response)) };
            path = self.follow_from(&path, location)?;
            self.connection = None;
        }
        Err(faults::transient("The BMC redirects in a loop. If that lasts, restart the BMC.").with_detail(path).into())
    }

    /// Some BMCs drop a connection when it is reused. So a POST gets a new one, and anything else a second try.
    async fn round_trip(
        &mut self,
        request: &HttpRequest<'_>,
        path: &str,
        credential: &Credential,
    ) -> Result<Response, SendError> {
        self.deadline = Instant::now() + self.access.request_timeout;
        let url = self.url(path)?;
        if let Some(used) = self.connection.take().filter(|_| request.method != Method::POST) {
            let outcome = self.attempt(used, request, &url, credential).await;
            self.lost_connection |= outcome.is_err();
            if outcome.is_ok() || self.timed_out {
                return outcome;
            }
        }
        let new = self.connect(&url, request.is_for_events()).await?;
        self.attempt(new, request, &url, credential).await
    }

    async fn attempt(
        &mut self,
        mut connection: Connection,
        request: &HttpRequest<'_>,
        url: &Url,
        credential: &Credential,
    ) -> Result<Response, SendError> {
        let mut builder = (Request::builder().method(request.method.clone()))
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, url.authority())
            .header(header::USER_AGENT, concat!("hostleased/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT, request.accept)
            .header("OData-Version", "4.0");
        let (mut body, mut gate) = (Body::default(), None);
        if let Some(bytes) = &request.body {
            let guarded = permit::guarded_body(bytes.clone(), request.permit.clone());
            (body, gate) = (guarded.0, Some(guarded.1));
            builder =
                builder.header(header::CONTENT_TYPE, "application/json").header(header::CONTENT_LENGTH, bytes.len());
        }
        let built = credential.add_to(builder).body(body).map_err(|error| unusable(url.as_str(), error))?;

        let mut received = Received::default();
        let fetching = async {
            if request.is_for_events() {
                received.head = Some(connection.fetch_head(built).await?);
                return Ok(true);
            }
            connection.fetch(built, |head| request.redirect_in(head).is_none(), &mut received).await
        };
        let outcome = timeout_at(self.deadline, fetching).await.ok();
        let (outcome, sent) = (self.in_time(outcome), gate.map_or(BodyState::NotSent, BodyGate::close));
        let Received { head: Some(head), body } = received else {
            return Err(SendError { fault: outcome.err().unwrap_or_else(faults::no_answer), body: sent });
        };
        self.connection = matches!(outcome, Ok(true)).then_some(connection);
        Ok(Response { head, body, damage: outcome.err() })
    }

    /// `None` is a step that the deadline cut short.
    fn in_time<T>(&mut self, outcome: Option<Result<T, Fault>>) -> Result<T, Fault> {
        self.timed_out = outcome.is_none();
        let limit = humantime::format_duration(self.access.request_timeout);
        outcome
            .ok_or_else(|| faults::no_answer().with_detail(format!("{}: timed out after {limit}", self.bmc.origin)))?
    }

    async fn connect(&mut self, url: &Url, is_for_events: bool) -> Result<Connection, Fault> {
        let slot = timeout_at(self.deadline, self.resources.sockets.open.take()).await;
        let slot = slot.map_err(|_| faults::out_of_descriptors())?;
        let socket = timeout_at(self.deadline, self.open_socket(url, is_for_events)).await.ok();
        Ok(Connection { socket: self.in_time(socket)?, trust: self.access.trust.clone(), _slot: slot })
    }

    async fn open_socket(&self, url: &Url, is_for_events: bool) -> Result<Socket, Fault> {
        let (origin, tls) = (&*self.bmc.origin, &self.resources.tls);
        let dial = async || {
            dial(origin.parse().map_err(|error| unusable(origin, error))?, self.access.request_timeout, is_for_events)
                .await
        };
        if url.scheme() != "https" {
            return dial().await.map(Socket::Left);
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host).map_err(|error| unusable(origin, error))?.to_owned();
        let peer = tls.peer(&self.bmc.peer, &self.access.trust).await;
        // A handshake that fails with a ticket is tried again without one.
        let mut tries = if peer.is_resumable() { 2 } else { 1 };
        loop {
            let outcome = tls.handshake(&peer, name.clone(), dial().await?).await;
            tries -= 1;
            if outcome.is_ok() || tries == 0 {
                return outcome.map(|stream| Socket::Right(stream.into())).map_err(|it| faults::from_handshake(&it));
            }
        }
    }

    /// Joined as text, so that no path, not even `//elsewhere`, can change the origin.
    fn url(&self, path: &str) -> Result<Url, Fault> {
        let text = format!("{}/{}", self.bmc.origin, path.strip_prefix('/').unwrap_or(path));
        Url::parse(&text).map_err(|error| unusable(&text, error))
    }

    fn follow_from(&self, path: &str, link: &str) -> Result<String, Fault> {
        let base = self.url(path)?;
        let url = base.join(link).map_err(|error| unusable(link, error))?;
        // Behind a forwarded port, a BMC that only wants a final slash gives an address that is not ours.
        let only_adds_slash = url.path().strip_suffix('/') == Some(base.path());
        if url.origin() != base.origin() && !only_adds_slash {
            let message = "The BMC points to another address, and its credentials are not sent there. If that \
                           address is the right one, put it in the host list.";
            return Err(faults::unsupported(message).with_detail(url.origin().ascii_serialization()));
        }
        Ok(url[Position::BeforePath..Position::AfterQuery].into())
    }
}

fn unusable(link: &str, error: impl Display) -> Fault {
    faults::unreadable().with_detail(format!("{link}: {error}"))
}
