//! Durations, times and deadlines as a person gives them. Each error shows a good value.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    config::ExpiryPolicy,
    lease::{Lease, parse_deadline},
    plan::Previous,
    report::spoken,
};

const LONGEST: Duration = Duration::from_hours(3650 * 24);

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        // To the parser `3M` is three months, and `3m` three minutes.
        Ok(_) if text.contains('M') => Err("expected a unit in lower case, such as 90d for days or 30m for minutes"),
        Ok(duration) if (Duration::from_secs(1)..=LONGEST).contains(&duration) => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => Err("expected from 1s to 3650d, such as 14d"),
        Err(_) => Err("expected a whole number and a unit, such as 14d, 12h or 30m"),
    }
    .map_err(Into::into)
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    parse_deadline(text).map_err(|error| error.to_string())
}

/// In whole seconds, rounded down so that the longest allowed length is still allowed.
pub fn after(start: Timestamp, length: Duration) -> Timestamp {
    let end = start.checked_add(length).unwrap_or(Timestamp::MAX);
    Timestamp::from_second(end.as_second()).unwrap_or(end)
}

/// Fails if the daemon would ignore this deadline.
pub fn check_max(deadline: Timestamp, policy: &ExpiryPolicy, now: Timestamp) -> Result<(), String> {
    match policy.max.filter(|max| after(deadline, Duration::ZERO) > after(now, *max)) {
        Some(max) => Err(format!(
            "{deadline} is further ahead than expiry.max, which is {}; the latest is {}",
            spoken(max),
            after(now, max)
        )),
        None => Ok(()),
    }
}

/// The deadline that is in force once the daemon has read the lease as it is now.
pub fn deadline(lease: &Lease, policy: &ExpiryPolicy, now: Timestamp) -> Option<Timestamp> {
    match lease.asked_deadline() {
        Some(Ok(asked)) if check_max(asked, policy, now).is_ok() => Some(asked),
        None if policy.max.is_none() => None,
        _ => Previous::of(lease).deadline(),
    }
}
