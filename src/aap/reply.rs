//! What AAP answers, and what an answer that we did not want means.

use std::{fmt::Display, time::Duration};

use http::StatusCode;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value};

use crate::fault::{Fault, Reason};

pub struct Reply {
    pub status: StatusCode,
    /// The path that was asked for, for the log.
    pub path: String,
    pub retry_after: Option<Duration>,
    /// `None` if it was over the limit.
    pub body: Option<Vec<u8>>,
}

#[derive(Deserialize)]
pub struct Page<T> {
    /// Of all pages together.
    #[serde(default)]
    pub count: usize,
    /// Only its presence is used, so no link can lead us elsewhere.
    pub next: Option<IgnoredAny>,
    pub results: Vec<T>,
}

impl Reply {
    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        if !self.status.is_success() {
            return Err(self.fault());
        }
        let body = self.body.as_deref().ok_or_else(|| {
            let message = "AAP sent a reply over the limit of 64 MiB. Check what answers at aap.url.";
            Fault::new(Reason::AapUnreachable, message).with_detail(&self.path)
        })?;
        // Serde's own message would quote values from the body.
        serde_json::from_slice(body).map_err(|error| {
            unreadable(format_args!("{}: {:?} error at column {}", self.path, error.classify(), error.column()))
        })
    }

    /// `None` if the API says that there is no such thing, or that we may not see it.
    pub fn json_if_visible<T: DeserializeOwned>(&self) -> Result<Option<T>, Fault> {
        if self.api_says(StatusCode::FORBIDDEN) || self.api_says(StatusCode::NOT_FOUND) {
            Ok(None)
        } else {
            self.json().map(Some)
        }
    }

    /// The body of an error that the API itself wrote. A proxy's is not a JSON object.
    pub fn api_error(&self) -> Option<Map<String, Value>> {
        self.body
            .as_deref()
            .filter(|_| self.status.is_client_error() && !self.is_gateway_outage())
            .and_then(|body| serde_json::from_slice(body).ok())
    }

    /// A gateway that cannot reach its database turns every request away with 403, in words of its own.
    pub fn is_gateway_outage(&self) -> bool {
        let body = self.body.as_deref().filter(|_| self.status == StatusCode::FORBIDDEN);
        let body: Value = body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        // The API's own refusals have `detail`, without the s.
        body.get("details").is_some() || body["detail"].as_str().is_some_and(|text| text.contains("database"))
    }

    /// Whether the API itself answered with `status`.
    pub fn api_says(&self, status: StatusCode) -> bool {
        self.status == status && self.api_error().is_some()
    }

    /// What its status means where the request has nothing more exact to say.
    pub fn fault(&self) -> Fault {
        let (reason, message) = match self.status.as_u16() {
            401 => (
                Reason::AapAuthFailed,
                "AAP rejected our token, which may have expired. Put a valid one in aap.token_file.",
            ),
            403 if self.is_gateway_outage() => {
                (Reason::AapUnreachable, "AAP's gateway is turning requests away. Check its health and its database.")
            }
            403 if self.api_error().is_some() => {
                (Reason::AapAuthFailed, "AAP denies our user access. Check the user's roles and the token's scope.")
            }
            429 => (Reason::AapUnreachable, "AAP is limiting our requests. They will be retried."),
            500.. => (Reason::AapUnreachable, "AAP is answering with server errors. Check its health."),
            300..=399 => (Reason::AapUnreachable, "AAP redirects our requests. Set aap.url to its final address."),
            _ => (Reason::AapUnreachable, "AAP did not serve our request. Check aap.url and any proxy in between."),
        };
        self.fault_as(reason, message)
    }

    pub fn fault_as(&self, reason: Reason, message: impl Into<String>) -> Fault {
        let fault = Fault::new(reason, message).with_detail(format_args!("{}: HTTP {}", self.path, self.status));
        Fault { retry_after: self.retry_after, ..fault }
    }
}

pub fn unreadable(detail: impl Display) -> Fault {
    let message = "AAP sent a reply that cannot be read. Check aap.url and any proxy in between.";
    Fault::new(Reason::AapUnreachable, message).with_detail(detail)
}
