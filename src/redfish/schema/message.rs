//! `Message`, and the error bodies and tasks that carry it.

use std::time::Duration;

use serde::Deserialize;

use super::{Few, Text, lenient, parse};
use crate::text::sanitize;

const MAX_ID_BYTES: usize = 100;
const EXCERPT_CHARS: usize = 300;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    #[serde(deserialize_with = "lenient")]
    error: Error,
    #[serde(rename = "@Message.ExtendedInfo")]
    messages: Few<Message>,
    #[serde(rename = "Messages")]
    task_messages: Few<Message>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Error {
    code: Text,
    message: Text,
    #[serde(rename = "Message")]
    capitalised_message: Text,
    #[serde(rename = "@Message.ExtendedInfo")]
    messages: Few<Message>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Message {
    message_id: Text,
    #[serde(rename = "MessageID")]
    capitalised_id: Text,
    message: Text,
    message_args: Few<Text>,
}

impl Message {
    fn id(&self) -> Option<&str> {
        self.message_id.get().or(self.capitalised_id.get())
    }
}

/// The message ids that change what we do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotReady,
    NoFreeSession,
    NoSession,
    BadCredentials,
    PasswordChangeRequired,
    BadParameter,
}

impl Cause {
    /// Goes by the last part of an id, as the registry's name and version vary.
    fn of(id: &str) -> Option<Self> {
        Some(match id.rsplit('.').next()? {
            "ServiceTemporarilyUnavailable" | "ServiceInUnknownState" | "ResourceNotReady" | "SYS518" | "SWC0700" => {
                Self::NotReady
            }
            "SessionLimitExceeded" | "CreateLimitReachedForResource" | "RAC0218" => Self::NoFreeSession,
            "NoValidSession" | "SessionTerminated" => Self::NoSession,
            "ResourceAtUriUnauthorized" | "UnauthorizedLoginAttempt" => Self::BadCredentials,
            "PasswordChangeRequired" => Self::PasswordChangeRequired,
            "ActionParameterNotSupported"
            | "ActionParameterUnknown"
            | "ActionParameterValueError"
            | "ActionParameterValueFormatError"
            | "ActionParameterValueNotInList"
            | "PropertyValueNotInList" => Self::BadParameter,
            _ => return None,
        })
    }
}

/// What a reply says went wrong.
#[derive(Debug, Default)]
pub struct Problem {
    /// Well-formed message ids, which are safe to show to anyone.
    pub ids: Vec<String>,
    /// The BMC's own words, or the start of a body that is no Redfish error. It may hold an address.
    pub excerpt: String,
    pub retry_after: Option<Duration>,
}

impl Problem {
    /// Takes any bytes. The `secrets` are blanked out, since some firmware echoes the request.
    pub fn parse(bytes: &[u8], secrets: &[&str]) -> Self {
        let body: Body = parse(bytes).unwrap_or_default();
        let messages = || body.error.messages.0.iter().chain(&body.messages.0).chain(&body.task_messages.0);

        let mut ids: Vec<_> = messages().filter_map(Message::id).filter(|id| is_well_formed(id)).collect();
        // The code is usually a generic one that only points to the messages.
        let is_news = |code: &&str| ids.is_empty() || (Cause::of(code).is_some() && !ids.contains(code));
        ids.extend(body.error.code.get().filter(|code| is_well_formed(code)).filter(is_news));
        ids.dedup();
        let secrets = || secrets.iter().filter(|secret| !secret.is_empty());
        // A password can be as plain as `Base`, and an id that names a cause is no echo.
        ids.retain(|id| Cause::of(id).is_some() || !secrets().any(|secret| id.contains(secret)));

        let summary = body.error.message.get().or(body.error.capitalised_message.get());
        let words: Vec<_> = messages().filter_map(|message| message.message.get()).chain(summary).collect();
        let mut text = if words.is_empty() { String::from_utf8_lossy(bytes).into() } else { words.join(" ") };
        for secret in secrets() {
            text = text.replace(secret, "…");
        }

        let seconds = messages()
            .filter(|message| message.id().is_some_and(|id| id.ends_with("ServiceTemporarilyUnavailable")))
            .find_map(|message| message.message_args.0.first()?.get()?.parse().ok());
        Self {
            ids: ids.into_iter().map(String::from).collect(),
            excerpt: sanitize(&text).chars().take(EXCERPT_CHARS).collect(),
            retry_after: seconds.map(Duration::from_secs),
        }
    }

    pub fn is(&self, cause: Cause) -> bool {
        self.ids.iter().any(|id| Cause::of(id) == Some(cause))
    }
}

fn is_well_formed(id: &str) -> bool {
    id.len() <= MAX_ID_BYTES
        && id.starts_with(|c: char| c.is_ascii_alphabetic())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
