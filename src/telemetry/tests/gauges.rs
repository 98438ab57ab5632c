//! What the gauges count.

use std::sync::Arc;

use serde_json::json;

use crate::{
    config::Host,
    host::HostState,
    lease::{Lease, LeaseKey},
    plan::HostSummary,
    telemetry::{FleetView, Metrics, MetricsFormat},
};

fn assert_shown(fleet: &FleetView, series: &[&str]) {
    let page = Metrics::new().render(fleet, MetricsFormat::OpenMetrics).unwrap();
    for line in series {
        assert!(page.lines().any(|shown| shown == *line), "{line} is not in:\n{page}");
    }
}

#[test]
fn hosts_are_counted_by_state_and_type() {
    let mut fleet = FleetView { tripped_namespaces: ["ml".into()].into(), ..FleetView::default() };
    let hosts = [
        ("a", Some("gpu"), HostState::Free),
        ("b", Some("gpu"), HostState::Free),
        ("wiping", Some("19\" tall"), HostState::Dirty),
        ("d", None, HostState::Dirty),
    ];
    for (id, host_type, state) in hosts {
        let entry = Arc::new(Host { id: id.into(), host_type: host_type.map(Into::into), ..Host::default() });
        let (why, wipe) = (String::new(), (id == "wiping").then(|| LeaseKey::of_wipe(id)));
        let host = HostSummary { entry, state, why, lease: None, wipe, offered: false, cordon: None, status: None };
        fleet.host_summaries.insert(id.into(), host);
    }
    assert_shown(
        &fleet,
        &[
            r#"hostleased_hosts_by_state{state="Free",type="gpu"} 2"#,
            r#"hostleased_hosts_by_state{state="Faulty",type="gpu"} 0"#,
            r#"hostleased_hosts_by_state{state="Dirty",type="19\" tall"} 1"#,
            r#"hostleased_hosts_by_state{state="Dirty",type=""} 1"#,
            "hostleased_hosts_returning 1",
            r#"hostleased_guard_tripped_for{namespace="ml"} 1"#,
        ],
    );
}

#[test]
fn a_lease_that_waits_by_design_is_not_counted_as_trouble() {
    let mut fleet = FleetView::default();
    let cases = [
        ("BmcAuthFailed", "Active"),
        ("BmcAuthFailed", "HostMaintenance"),
        ("HostUnavailable", "Active"),
        ("QuotaExceeded", "Active"),
        ("Locked", "Active"),
    ];
    for (index, (reason, paused)) in cases.into_iter().enumerate() {
        let condition = |name, status, reason| json!({"type": name, "status": status, "reason": reason});
        let conditions = [
            condition("Ready", "False", reason),
            condition("Degraded", "True", reason),
            condition("Stalled", "True", reason),
            condition("Paused", if paused == "Active" { "False" } else { "True" }, paused),
        ];
        let metadata = json!({"namespace": "lab", "name": format!("lease-{index}")});
        let document =
            json!({"kind": "HostLease", "metadata": metadata, "spec": {}, "status": {"conditions": conditions}});
        let lease: Lease = serde_json::from_str(&document.to_string()).unwrap();
        fleet.leases.insert(lease.key.clone(), Arc::new(lease));
    }
    assert_shown(&fleet, &["hostleased_leases_degraded 1", "hostleased_leases_stalled 1"]);
}
