use serde_json::json;

use super::fixtures::*;
use crate::{
    cli::apply::Effect::{self, *},
    config::ExpiryPolicy,
};

#[test]
fn each_change_is_told_by_what_it_does_to_the_host() {
    let (none, spec) = (|| json!({}), |spec| json!({"spec": spec}));
    let other = || spec(json!({"templateID": "rhel10"}));
    let waiting = || both(both(other(), annotated("locked", "true")), showing(&["Ready=False/Locked"], None));
    let ended = || annotated("expires-at", "2030-02-01T00:00:00Z");
    for (stored, change, expected) in [
        (none(), json!({"metadata": {"labels": {"tier": "web"}}}), &[][..]),
        (none(), annotated("expires-at", "2030-04-01T00:00:00Z"), &[]),
        (none(), spec(json!({"templateID": "noop"})), &[]),
        (none(), spec(json!({"poweredOn": null})), &[]),
        (none(), other(), &[Image]),
        (none(), spec(json!({"templateParameters": "{}"})), &[Image]),
        (none(), annotated("request", "reprovision"), &[Image]),
        (none(), spec(json!({"poweredOn": false, "networkClass": "b"})), &[Image, PowerOff]),
        (none(), spec(json!({"externalHostID": "node-1"})), &[HostChanged]),
        (none(), annotated("request", "restart"), &[Restart]),
        (none(), ended(), &[Expire]),
        (ended(), annotated("expires-at", "2030-04-01T00:00:00Z"), &[PowerOn]),
        (annotated("locked", "true"), other(), &[Locked]),
        (waiting(), annotated("locked", "false"), &[Image]),
        (waiting(), spec(json!({"templateID": "rhel9"})), &[]),
        (both(other(), annotated("paused", "true")), annotated("paused", "false"), &[Image]),
    ] {
        let (before, after) = (lease(stored.clone()), lease(both(stored, change.clone())));
        assert_eq!(Effect::of(&before, &after, &ExpiryPolicy::default(), now()), expected, "{change}");
    }
}
