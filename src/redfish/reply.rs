//! A BMC's reply, and what it means when it is not the one we hoped for.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    faults,
    schema::{self, Cause, Problem},
};
use crate::{
    fault::{Fault, Reason},
    retry,
};

/// A BMC that asks for more is tried again anyway, so that a wild value cannot take a host out of our care.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);
const IDS_SHOWN: usize = 3;

pub struct Reply {
    /// Where it came from, after any redirects.
    pub path: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Empty for a success.
    pub problem: Problem,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_document(&self) -> bool {
        self.status.is_success() && schema::parse::<IgnoredAny>(&self.body).is_some()
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.status, StatusCode::NOT_FOUND | StatusCode::GONE)
    }

    /// Whether the BMC does not know the caller. Firmware says so with 401, or by name under another status.
    pub fn is_unauthenticated(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED || (self.status.is_client_error() && self.problem.is(Cause::NoSession))
    }

    /// Whether the BMC turned the request away without looking at it.
    pub fn is_busy(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 503) || self.problem.is(Cause::NotReady)
    }

    pub fn document<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        if !self.status.is_success() {
            return Err(self.fault());
        }
        schema::parse(&self.body).ok_or_else(|| faults::unreadable().with_detail(format!("{}: not JSON", self.path)))
    }

    /// For a reply that is known to turn the credentials down, whatever its status.
    pub fn rejection(&self) -> Fault {
        let (what, remedy) = if self.problem.is(Cause::PasswordChangeRequired) {
            ("demands a new password", "Change it on the BMC and in the password file")
        } else {
            ("rejected the credentials", "Check the username and the password file")
        };
        self.explain(Reason::BmcAuthFailed, what, remedy)
    }

    pub fn fault(&self) -> Fault {
        let (reason, what, remedy) = if self.problem.is(Cause::PasswordChangeRequired) {
            return self.rejection();
        } else if self.is_busy() {
            (Reason::BmcUnreachable, "is busy or not ready", "If that lasts, restart the BMC")
        } else if self.status == StatusCode::UNAUTHORIZED {
            return self.rejection();
        } else if self.status == StatusCode::FORBIDDEN {
            (Reason::BmcAuthFailed, "forbids the request", "Check the account's role and the BMC's licence")
        } else if self.is_missing() {
            let remedy = "Check that Redfish is switched on in the BMC, and the address in the host list";
            (Reason::BmcUnreachable, "has no such Redfish resource", remedy)
        } else {
            (Reason::BmcUnreachable, "failed a request", "If that lasts, look at the BMC's log")
        };
        self.explain(reason, what, remedy)
    }

    /// "The BMC `what` (status and message ids). `remedy`."
    pub fn explain(&self, reason: Reason, what: &str, remedy: &str) -> Fault {
        let ids: String = self.problem.ids.iter().take(IDS_SHOWN).flat_map(|id| [", ", id]).collect();
        let message = format!("The BMC {what} (HTTP {}{ids}). {remedy}.", self.status.as_u16());
        let fault = Fault::new(reason, message).with_detail(format!("{} {}", self.path, self.problem.excerpt));
        Fault { retry_after: self.retry_after(), ..fault }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        retry::asked_by(&self.headers).or(self.problem.retry_after).map(|wait| wait.min(MAX_RETRY_AFTER))
    }
}
