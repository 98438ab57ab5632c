//! Durations, times and deadlines as a person gives them. Each error shows a good value.

use std::{sync::Once, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::output;
use crate::{
    config::ExpiryPolicy,
    lease::{Lease, parse_deadline},
    plan::{MAX_CLOCK_SKEW, Previous},
    report::Verdict,
    store::LeaseStore,
    text::spoken,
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

/// A time, or a date for its first moment in UTC. A deadline needs its zone, so this is for looking back.
pub fn time_or_date(text: &str) -> Result<Timestamp, &'static str> {
    let parsed = parse_deadline(text).or_else(|_| parse_deadline(&format!("{}T00:00:00Z", text.trim())));
    parsed.map_err(|_| "expected a day that exists, such as 2030-01-31, or a time such as 2030-01-31T17:00:00Z")
}

/// Says so if a length may have been meant in months.
pub fn note_minutes(length: Option<Duration>) {
    if let Some(seconds @ ..3600) = length.map(|length| length.as_secs()).filter(|seconds| seconds % 60 == 0) {
        let minutes = output::counted((seconds / 60) as usize, "minute");
        output::note(format_args!("warning: that is {minutes}; write months as days, such as 90d"));
    }
}

/// How far the API server's clock is ahead of `ours`, if that is more than the daemon would bear.
pub fn skew(theirs: Option<Timestamp>, ours: Timestamp) -> Option<SignedDuration> {
    theirs.map(|theirs| theirs.duration_since(ours)).filter(|skew| skew.unsigned_abs() > MAX_CLOCK_SKEW)
}

pub fn describe_skew(skew: SignedDuration) -> String {
    let side = if skew.is_positive() { "behind" } else { "ahead of" };
    let length = output::span(Timestamp::UNIX_EPOCH, after(Timestamp::UNIX_EPOCH, skew.unsigned_abs()));
    format!("this machine's clock is {length} {side} the API server's")
}

/// The time, by the API server's clock if ours is far from it. That shows only once the store has answered.
pub fn now(store: &dyn LeaseStore) -> Timestamp {
    static WARNED: Once = Once::new();
    let ours = Timestamp::now();
    let Some(skew) = skew(store.server_time(), ours) else { return ours };
    WARNED.call_once(|| output::note(format_args!("warning: {}, whose time is used instead", describe_skew(skew))));
    ours.checked_add(skew).unwrap_or(ours)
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

/// The deadline that is in force once the daemon has read the lease as it is now. `policy` may not be the
/// daemon's, so it counts only until the daemon has spoken.
pub fn deadline(lease: &Lease, policy: &ExpiryPolicy, now: Timestamp) -> Option<Timestamp> {
    match lease.asked_deadline() {
        _ if Verdict::of(lease).is_some() => Previous::of(lease).deadline(),
        Some(Ok(asked)) if check_max(asked, policy, now).is_ok() => Some(asked),
        None if policy.max.is_none() => None,
        _ => Previous::of(lease).deadline(),
    }
}

/// The same for a stored lease, whose deadline may outlast its annotation under the daemon's `expiry.max`.
pub fn in_force(lease: &Lease, policy: &ExpiryPolicy, now: Timestamp) -> Option<Timestamp> {
    deadline(lease, policy, now).or_else(|| Previous::of(lease).deadline())
}
