//! HTTP to one BMC: one connection at a time, redirects that stay on its origin, and a limit on every reply.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Method, header};
use reqwest::{RequestBuilder, Response, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::{
    faults,
    reply::Reply,
    resources::Resources,
    schema::{self, Problem},
    sockets::PoolSlot,
    tls::PeerFingerprint,
};
use crate::{
    config::{BmcAccess, Trust},
    fault::{Fault, Permit},
    permit::{self, BodyGate, BodyState},
};

/// For a reply or an event.
pub const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 4;
/// How soon the kernel starts probing a quiet event stream.
const KEEPALIVE: Duration = Duration::from_secs(60);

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

    fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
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

    pub fn events(path: &'a str) -> Self {
        Self { accept: "text/event-stream", ..Self::get(path) }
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

/// A reqwest client that is used for one request at a time, so it has one socket, which closes with it.
pub struct Connection {
    http: reqwest::Client,
    pub trust: Trust,
    pub slot: PoolSlot,
}

pub struct Transport {
    resources: Arc<Resources>,
    origin: Arc<str>,
    pub access: Arc<BmcAccess>,
    pub connection: Option<Connection>,
    /// Set by the first handshake.
    pub certificate: PeerFingerprint,
    /// Whether the last request ran out of time.
    pub timed_out: bool,
    deadline: Instant,
}

impl Transport {
    pub fn new(resources: Arc<Resources>, origin: Arc<str>, access: Arc<BmcAccess>) -> Self {
        let (certificate, deadline) = (PeerFingerprint::default(), Instant::now());
        Self { resources, origin, access, connection: None, certificate, timed_out: false, deadline }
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
        let (path, mut response) = self.open(request, credential).await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut body = Vec::new();
        if let Err(fault) = self.read_body(response, &mut body).await {
            self.connection = None;
            // Firmware often ends a whole document badly, as by closing without TLS's last word.
            let is_whole = || schema::parse::<IgnoredAny>(&body).is_some();
            // Otherwise the status is the answer, even when the body is broken.
            if status.is_success() && request.method == Method::GET && !is_whole() {
                return Err(fault.into());
            }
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

    /// Follows redirects, and returns the last path with a response whose body is still to be read.
    pub async fn open(
        &mut self,
        request: &HttpRequest<'_>,
        credential: &Credential,
    ) -> Result<(String, Response), SendError> {
        let mut path = request.path.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.round_trip(request, &path, credential).await?;
            let is_redirect = match response.status().as_u16() {
                301 | 307 | 308 => true,
                // After a POST these can mean that it was carried out.
                302 | 303 => request.method == Method::GET,
                _ => false,
            };
            match response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if is_redirect => path = self.follow_from(&path, location)?,
                _ => return Ok((path, response)),
            }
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
        if let Some(used) = self.connection.take().filter(|_| request.method != Method::POST) {
            let outcome = self.attempt(used, request, path, credential).await;
            if outcome.is_ok() || self.timed_out {
                return outcome;
            }
        }
        let new = self.connect().await?;
        self.attempt(new, request, path, credential).await
    }

    async fn attempt(
        &mut self,
        connection: Connection,
        request: &HttpRequest<'_>,
        path: &str,
        credential: &Credential,
    ) -> Result<Response, SendError> {
        let mut builder = (connection.http.request(request.method.clone(), self.url(path)?))
            .header(header::ACCEPT, request.accept)
            .header("OData-Version", "4.0");
        let mut gate = None;
        if let Some(bytes) = &request.body {
            let (body, its_gate) = permit::guarded_body(bytes.clone(), request.permit.clone());
            builder =
                builder.header(header::CONTENT_TYPE, "application/json").header(header::CONTENT_LENGTH, bytes.len());
            (builder, gate) = (builder.body(body), Some(its_gate));
        }
        let outcome = self.in_time(credential.add_to(builder).send()).await;
        let body = gate.map_or(BodyState::NotSent, BodyGate::close);
        let response = outcome.map_err(|fault| SendError { fault, body })?;
        self.connection = Some(connection);
        Ok(response)
    }

    async fn read_body(&mut self, mut response: Response, body: &mut Vec<u8>) -> Result<(), Fault> {
        while let Some(chunk) = self.in_time(response.chunk()).await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                body.clear();
                return Err(faults::transient(
                    "The BMC's reply is over the limit of 4 MiB. If that lasts, restart it.",
                ));
            }
            body.extend_from_slice(&chunk);
        }
        // Lets the socket return to reqwest's pool, or the next request would open a second one.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn in_time<T>(&mut self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let outcome = timeout_at(self.deadline, step).await;
        self.timed_out = outcome.is_err();
        let limit = humantime::format_duration(self.access.request_timeout);
        outcome
            .map_err(|_| faults::no_answer().with_detail(format!("{}: timed out after {limit}", self.origin)))?
            .map_err(|error| faults::from_transport(&error))
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let slot = timeout_at(self.deadline, self.resources.sockets.open.take()).await;
        let slot = slot.map_err(|_| faults::out_of_descriptors())?;
        let trust = self.origin.starts_with("https:").then_some(&self.access.trust);
        let tls = self.resources.tls.config(trust, self.certificate.clone()).await;
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.map_err(|error| faults::from_transport(&error))?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .user_agent(concat!("hostleased/", env!("CARGO_PKG_VERSION")))
            .http1_title_case_headers()
            .http1_ignore_invalid_headers_in_responses(true)
            .connect_timeout(self.access.request_timeout)
            .tcp_keepalive(KEEPALIVE)
            .pool_max_idle_per_host(1)
            .pool_idle_timeout(None)
            .build()
            .map_err(|error| faults::from_transport(&error))?;
        Ok(Connection { http, trust: self.access.trust.clone(), slot })
    }

    /// Joined as text, so that no path, not even `//elsewhere`, can change the origin.
    fn url(&self, path: &str) -> Result<Url, Fault> {
        let text = format!("{}/{}", self.origin, path.strip_prefix('/').unwrap_or(path));
        Url::parse(&text).map_err(|error| faults::unreadable().with_detail(format!("{text}: {error}")))
    }

    fn follow_from(&self, path: &str, link: &str) -> Result<String, Fault> {
        let base = self.url(path)?;
        let url = base.join(link).map_err(|error| faults::unreadable().with_detail(format!("{link}: {error}")))?;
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
