//! Single HTTP exchanges with AAP: TLS, the token, deadlines and limits.

use std::{error::Error, sync::Arc, time::Duration};

use http::{HeaderValue, header};
use reqwest::RequestBuilder;
use rustls::{ClientConfig, RootCertStore};
use secrecy::ExposeSecret;
use serde_json::Value;
use url::{Host, Url};

use super::reply::Reply;
use crate::{
    config::{AapAccess, Secret, Trust},
    fault::{Delivery, Fault, Permit, Reason},
    permit::{BodyState, guarded_body},
    retry,
    text::{cause_chain, causes},
};

const MAX_REPLY_BYTES: usize = 64 << 20;
const IDLE_CONNECTIONS: usize = 8;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Transport {
    reads: reqwest::Client,
    /// Keeps no connection. A POST on one that the server has just closed looks like a POST whose reply was lost.
    posts: reqwest::Client,
    token: Secret,
}

impl Transport {
    pub fn new(access: &AapAccess) -> Result<Self, Fault> {
        let unusable = |error: &(dyn Error + 'static)| {
            let message = "No connection to AAP can be set up. Check aap.url and aap.ca_file.";
            Fault::new(Reason::AapNotConfigured, message).with_detail(cause_chain(error))
        };
        let tls = tls_config(&access.trust).map_err(|error| unusable(&error))?;
        let client = |idle_connections| {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("hostleased/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .timeout(access.request_timeout)
                .pool_max_idle_per_host(idle_connections);
            let builder = if is_loopback(&access.url) { builder.no_proxy() } else { builder };
            let builder = match &tls {
                Some(config) => builder.tls_backend_preconfigured(config.clone()),
                None => builder.tls_danger_accept_invalid_certs(true),
            };
            builder.build().map_err(|error| unusable(&error))
        };
        Ok(Self { reads: client(IDLE_CONNECTIONS)?, posts: client(0)?, token: access.token.clone() })
    }

    pub async fn get(&self, url: &Url) -> Result<Reply, Fault> {
        let request = || self.authorized(self.reads.get(url.clone()));
        let response = match request()?.send().await {
            // The server may have closed an idle connection just as we took it.
            Err(error) if !error.is_timeout() && !error.is_connect() => request()?.send().await,
            first => first,
        };
        read(response).await
    }

    /// Posts once. `Accepted` means only that there is a reply.
    pub async fn post(&self, url: Url, body: &Value, permit: Permit) -> Delivery<Reply> {
        if !permit() {
            return Delivery::Unsent;
        }
        let body = body.to_string();
        let request = match self.authorized(self.posts.post(url)) {
            Ok(request) => request,
            Err(fault) => return Delivery::Refused(fault),
        };
        let request =
            request.header(header::CONTENT_TYPE, "application/json").header(header::CONTENT_LENGTH, body.len());
        let (body, gate) = guarded_body(body.into(), Some(permit));
        let reply = read(request.body(body).send().await).await;
        match (gate.close(), reply) {
            (BodyState::Withheld, _) => Delivery::Unsent,
            (_, Ok(reply)) => Delivery::Accepted(reply),
            (BodyState::Sent, Err(fault)) => Delivery::Unknown(fault),
            (BodyState::NotSent, Err(fault)) => Delivery::Refused(fault),
        }
    }

    /// Takes our token out of text that AAP wrote.
    pub fn redact(&self, text: &str) -> String {
        redact(text, self.token.current().expose_secret().trim())
    }

    fn authorized(&self, request: RequestBuilder) -> Result<RequestBuilder, Fault> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", self.token.current().expose_secret().trim()))
            .map_err(|_| Fault::new(Reason::AapAuthFailed, "aap.token_file must hold the token alone, on one line."))?;
        bearer.set_sensitive(true);
        Ok(request.header(header::AUTHORIZATION, bearer).header(header::ACCEPT, "application/json"))
    }
}

pub fn redact(text: &str, secret: &str) -> String {
    if secret.is_empty() { text.to_owned() } else { text.replace(secret, "[redacted]") }
}

/// `None` trusts any certificate.
fn tls_config(trust: &Trust) -> Result<Option<ClientConfig>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    match trust {
        Trust::Insecure => return Ok(None),
        Trust::Pinned(_) => return Err(rustls::Error::General("AAP's certificate cannot be pinned".into())),
        Trust::SystemRoots => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        Trust::Roots(certificates) => roots.add_parsable_certificates(certificates.iter().cloned()),
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Ok(Some(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => false,
    }
}

async fn read(response: reqwest::Result<reqwest::Response>) -> Result<Reply, Fault> {
    let mut response = response.map_err(no_reply)?;
    let mut reply = Reply {
        status: response.status(),
        path: response.url().path().to_owned(),
        retry_after: retry::asked_by(response.headers()).map(|wait| wait.min(MAX_RETRY_AFTER)),
        body: None,
    };
    let announced = response.content_length().unwrap_or(0);
    if announced > MAX_REPLY_BYTES as u64 {
        return Ok(reply);
    }
    let mut body = Vec::with_capacity(announced as usize);
    while let Some(chunk) = response.chunk().await.map_err(no_reply)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Ok(reply);
        }
        body.extend_from_slice(&chunk);
    }
    reply.body = Some(body);
    Ok(reply)
}

fn no_reply(error: reqwest::Error) -> Fault {
    // A poll's URL is long enough to push the cause out of the detail.
    let error = error.without_url();
    let (reason, message) = match causes(&error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => (
            Reason::AapNotConfigured,
            "AAP's TLS certificate is not trusted. Set aap.ca_file to its issuer, and check that the certificate is \
             in date and names the host in aap.url.",
        ),
        _ => (Reason::AapUnreachable, "AAP does not answer. Check that it is up and that aap.url reaches it."),
    };
    Fault::new(reason, message).with_detail(cause_chain(&error))
}
