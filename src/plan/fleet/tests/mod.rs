use std::sync::Arc;

use serde_json::json;

use super::allocator::*;
use crate::plan::tests::fixtures::{host, lease};

#[test]
fn no_host_is_looked_at_twice_for_one_wish() {
    let mut allocator = Allocator::default();
    let hosts = (0..1000).map(|n| {
        let (rack, disk) = [("a", "ssd"), ("a", "hdd"), ("b", "ssd"), ("b", "hdd")][n % 4];
        Arc::new(host(&format!("h{n:03}"), &[("rack", rack), ("disk", disk)]))
    });
    let hosts = Vec::from_iter(hosts);
    hosts.iter().for_each(|host| _ = allocator.set_free(host, true));
    let mut looks = 0;
    for n in 0..250 {
        let lease = lease(&format!("l{n}"), json!({"selector": {"hostSelector": {"rack": "b", "disk": "hdd"}}}));
        let requirements = features(Some("compute"), &lease.spec.host_selector);
        looks += 1 + allocator.candidates(&requirements).position(|id| *id == hosts[4 * n + 3].id).unwrap();
        allocator.set_waiting(&lease.key, Some(&lease));
        allocator.make_offers();
        assert_eq!(allocator.offer(&lease.key), Some(hosts[4 * n + 3].id.as_str()));
    }
    assert!(looks <= hosts.len(), "{looks} looks");
}
