//! A server that is being adopted is running, whatever keeps its lease waiting.

use serde_json::json;

use super::site::*;
use crate::lease::{Lease, REQUEST_ANNOTATION};

#[test]
fn a_lease_that_adopts_past_the_quota_keeps_its_host_from_others() {
    let mut site = Site::new(plain(2));
    site.configure(|policy| policy.quotas = vec![quota("*", None, 1)]);
    let adopt = |lease: &mut Lease| drop(lease.meta.annotations.insert(REQUEST_ANNOTATION.into(), "adopt".into()));
    site.add_with("a", naming("h1"), adopt).add_with("b", naming("h2"), adopt).run();
    site.add("other/any", json!({})).add("third/named", naming("h2"));
    let expected = "b=QuotaExceeded other/any=NoFreeHost third/named=HostConflict";
    site.expect(expected).crash().expect(expected);
    site.configure(|policy| policy.quotas.clear()).expect("b=h2 other/any=NoFreeHost");
}
