use jiff::SignedDuration;

use super::fixtures::*;
use crate::cli::when::{describe_skew, skew, time_or_date};

#[test]
fn a_period_may_begin_with_a_date() {
    assert_eq!(time_or_date("2026-12-01"), Ok(time("2026-12-01T00:00:00Z")));
    assert_eq!(time_or_date("2026-12-01T02:00:00+02:00"), Ok(time("2026-12-01T00:00:00Z")));
    for text in ["2026-02-30", "2026-12", "2026-12-01T10:00:00"] {
        assert!(time_or_date(text).is_err_and(|problem| problem.contains("2030-01-31")), "{text}");
    }
}

#[test]
fn only_a_clock_that_is_far_off_is_spoken_of() {
    let told = |minutes| skew(Some(now() + SignedDuration::from_mins(minutes)), now()).map(describe_skew);
    assert_eq!((told(5), skew(None, now())), (None, None));
    assert!(told(15).unwrap().contains("15m0s behind") && told(-4320).unwrap().contains("3d0h ahead"));
}
