use std::time::Duration;

use serde_json::json;

use super::fixtures::*;
use crate::{cli::extend::Change, config::ExpiryPolicy};

const DAY: Duration = Duration::from_hours(24);

#[test]
fn a_deadline_moves_from_the_right_place_and_never_back_by_accident() {
    let by = |days: u32| Change { by: Some(DAY * days), until: None, shorten: false };
    let until = |text: &str, shorten| Change { by: None, until: Some(time(text)), shorten };
    let ending = |text: &str| annotated("expires-at", text);
    let (fifth, third) = ("2030-03-05T00:00:00Z", "2030-03-03T00:00:00Z");
    let ignored = |text: &str| both(ending(text), showing(&["Expiring=Unknown/InvalidDeadline"], Some(fifth)));
    let deleted = both(ending(fifth), json!({"metadata": {"deletionTimestamp": now()}}));
    for (stored, change, by_label, expected) in [
        (ending(fifth), by(7), false, "2030-03-12T00:00:00Z"),
        (ending("2030-01-01T00:00:00Z"), by(7), false, "2030-03-08T12:00:00Z"),
        (ignored("soon"), by(1), false, "2030-03-06T00:00:00Z"),
        (ignored("2999-01-01T00:00:00Z"), by(1), false, "2030-03-06T00:00:00Z"),
        (ending(fifth), by(27), false, "expiry.max, which is 30d; the latest is 2030-03-31T12:00:00Z"),
        (ending(fifth), until(third, false), false, "--shorten"),
        (ending(fifth), until(third, true), false, third),
        (json!({}), by(7), false, "--until"),
        (json!({}), until(third, false), false, third),
        (json!({}), until(third, false), true, "name it"),
        (deleted, by(7), false, "abandon"),
    ] {
        let policy = ExpiryPolicy { max: Some(DAY * 30), ..ExpiryPolicy::default() };
        match change.deadline(&lease(stored), by_label, &policy, now()) {
            Ok(deadline) => assert_eq!(deadline.to_string(), expected),
            Err(why) => assert!(why.to_string().contains(expected) && !expected.starts_with("2030"), "{why}"),
        }
    }
}
