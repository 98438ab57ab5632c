//! Delays between attempts. The only use of the `backoff` crate, so that it is easy to replace.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};
use http::{HeaderMap, header};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::config::RetryPolicy;

/// Enough doublings to take a millisecond past any usable `retry.max`.
const MAX_DOUBLINGS: u32 = 31;

/// `initial` doubled `doublings` times, up to `max`.
pub fn doubled(initial: Duration, max: Duration, doublings: u32) -> Duration {
    let mut steps = ExponentialBackoffBuilder::new()
        .with_initial_interval(initial)
        .with_max_interval(max)
        .with_multiplier(2.0)
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(None)
        .build();
    (0..=doublings.min(MAX_DOUBLINGS)).filter_map(|_| steps.next_backoff()).last().unwrap_or(max).min(max)
}

/// How long to wait after `failures` failures in a row: doubling up to `retry.max`, less up to a quarter as jitter.
pub fn delay(policy: &RetryPolicy, failures: u32) -> Duration {
    // The crate's own jitter cannot be seeded, and a simulation must replay exactly.
    doubled(policy.initial, policy.max, failures.saturating_sub(1)).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// The wait that a reply's `Retry-After` asks for. The caller must cap it.
pub fn asked_by(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: header::HeaderName| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text: &str| DateTimeParser::new().parse_timestamp(text).ok();
    let asked = text(header::RETRY_AFTER)?;
    asked.parse().ok().map(Duration::from_secs).or_else(|| {
        // A date is by the server's clock, which on a BMC is often wrong.
        let now = text(header::DATE).and_then(date).unwrap_or_else(Timestamp::now);
        date(asked)?.duration_since(now).try_into().ok()
    })
}
