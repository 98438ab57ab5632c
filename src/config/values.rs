//! Parsers for single values. Each error says what would be right, and never repeats what was written.

use std::{net::SocketAddr, time::Duration};

use url::Url;

use super::{Auth, GuardScope};
use crate::lease::Kind;

/// Far beyond any use, and small enough that no sum of times overflows.
const MAX_DURATION: Duration = Duration::from_hours(365 * 24);
const MAX_TEXT_BYTES: usize = 1024;
const MAX_COUNT: u32 = 1_000_000;

pub const CREDENTIALS_IN_URL: &str =
    "must not hold a user name or password; secrets are read only from password_file and token_file";

pub fn text(text: &str) -> Result<String, String> {
    if text.len() > MAX_TEXT_BYTES {
        Err(format!("is longer than the limit of {MAX_TEXT_BYTES} bytes"))
    } else if text.contains(char::is_control) {
        Err("must be one line, without tabs or control characters".into())
    } else {
        Ok(text.into())
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    count_from(1, text)
}

pub fn count_or_zero(text: &str) -> Result<u32, String> {
    count_from(0, text)
}

fn count_from(least: u32, text: &str) -> Result<u32, String> {
    let count = text.replace('_', "").parse().ok().filter(|count| (least..=MAX_COUNT).contains(count));
    count.ok_or_else(|| format!("must be a whole number from {least} to {MAX_COUNT}"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        // To the parser `5M` is five months.
        Ok(_) if text.contains('M') => Err("must have its unit in lower case, such as \"5m\" for five minutes".into()),
        Ok(duration) if (Duration::from_millis(1)..=MAX_DURATION).contains(&duration) => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => Err("must be from \"1ms\" to \"365d\"".into()),
        Err(_) => Err("must be a duration with a unit, such as \"500ms\", \"30s\", \"5m\" or \"1h 30m\"".into()),
    }
}

pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| "must be an IP address and a port, such as \"127.0.0.1:9464\" or \"[::1]:9464\"".into())
}

/// What Kubernetes allows as the name of a namespace.
pub fn dns_label(text: &str) -> Result<String, String> {
    name(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-', "lower-case letters, digits or -")
}

/// What Kubernetes allows as the value of a label.
pub fn label_value(text: &str) -> Result<String, String> {
    name(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c), "letters, digits, -, _ or .")
}

fn name(text: &str, allowed: fn(char) -> bool, described: &str) -> Result<String, String> {
    let ends_well = text.starts_with(char::is_alphanumeric) && text.ends_with(char::is_alphanumeric);
    if text.len() <= 63 && text.chars().all(allowed) && ends_well {
        return Ok(text.into());
    }
    Err(format!("must fit Kubernetes: at most 63 {described}, with a letter or digit at each end"))
}

pub fn kind(text: &str) -> Result<Kind, String> {
    text.parse().map_err(|_| "must be \"HostLease\" or \"BareMetalInstance\"".into())
}

pub fn auth(text: &str) -> Result<Auth, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Auth::Auto),
        "session" => Ok(Auth::Session),
        "basic" => Ok(Auth::Basic),
        _ => Err("must be \"auto\", \"session\" or \"basic\"".into()),
    }
}

pub fn guard_scope(text: &str) -> Result<GuardScope, String> {
    match text.to_ascii_lowercase().as_str() {
        "fleet" => Ok(GuardScope::Fleet),
        "namespace" => Ok(GuardScope::Namespace),
        _ => Err("must be \"fleet\" or \"namespace\"".into()),
    }
}

pub fn uuid(text: &str) -> Result<String, String> {
    match uuid::Uuid::try_parse(text) {
        Ok(_) => Ok(text.into()),
        Err(_) => Err("must be a UUID, such as \"4c4c4544-0058-4b10-8032-b7c04f4d3133\"".into()),
    }
}

/// As `check` prints it, or as a browser or `openssl x509 -fingerprint -sha256` does.
pub fn fingerprint(text: &str) -> Result<[u8; 32], String> {
    let text = text.to_ascii_lowercase().replace([':', ' ', '-'], "");
    let digits = text.trim_start_matches("sha256").trim_start_matches("fingerprint").trim_start_matches('=');
    hex::FromHex::from_hex(digits)
        .map_err(|_| "must be \"sha256:\" and 64 hexadecimal digits, as `hostleased check` prints it".into())
}

pub fn aap_url(text: &str) -> Result<Url, String> {
    if text.contains('@') {
        return Err(CREDENTIALS_IN_URL.into());
    }
    match Url::parse(text) {
        Ok(url) if url.query().is_some() => Err("must end before the ?".into()),
        Ok(mut url) if matches!(url.scheme(), "https" | "http") => {
            // An address copied from AWX's own pages ends in a fragment such as `#/home`.
            url.set_fragment(None);
            Ok(url)
        }
        _ => Err("must be a URL such as \"https://aap.example.com\"".into()),
    }
}
