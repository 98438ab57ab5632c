//! What a seed's site is like.

use std::time::Duration;

use super::MINUTE;
use crate::config::{ExpiryPolicy, GuardPolicy, GuardScope, InventoryPolicy, Policy, Quota, Stagger};

#[derive(Clone, Copy)]
pub struct Variant {
    /// Hosts fall ill, and the operator withdraws and wipes them.
    pub hosts: bool,
    /// Leases have deadlines, locks, groups and quotas.
    pub terms: bool,
    pub clock_jumps: bool,
    /// The store has a clock of its own, which is always right.
    pub server_time: bool,
}

impl Variant {
    pub fn of(seed: u64) -> Self {
        let terms = seed & 8 != 0;
        Self { hosts: seed & 4 != 0, terms, clock_jumps: terms && seed & 16 == 0, server_time: seed & 32 == 0 }
    }
}

pub fn policy(seed: u64) -> Policy {
    let mut policy = Policy { allocate: seed & 1 != 0, ..Policy::default() };
    (policy.jobs.poll_interval, policy.power.drift_interval) = (Duration::from_secs(15), MINUTE * 10);
    if seed & 2 != 0 {
        policy.jobs.max_running = Some(2);
        policy.power.stagger = Some(Stagger { label: "rack".into(), interval: Duration::from_secs(20) });
    }
    policy.guard = seed.is_multiple_of(3).then_some(GuardPolicy { max_disruptions: 3, window: MINUTE * 30 });
    let variant = Variant::of(seed);
    if variant.hosts && seed % 5 != 1 {
        let power_off_free = seed % 5 != 2;
        policy.inventory = Some(InventoryPolicy { interval: MINUTE * 10, refresh: MINUTE * 50, power_off_free });
    }
    if variant.terms {
        let limited = matches!(seed % 5, 0 | 3);
        policy.expiry = ExpiryPolicy {
            default: limited.then_some(MINUTE * 240),
            max: limited.then_some(Duration::from_hours(7 * 24)),
            warn: MINUTE * 30,
            // One grace is longer than a daemon watches for itself, and the other is shorter.
            delete_after: (seed % 7 != 6).then_some(MINUTE * if (seed % 7).is_multiple_of(2) { 75 } else { 20 }),
        };
        policy.quotas = vec![
            Quota { namespace: None, host_type: None, hosts: 7 },
            Quota { namespace: Some("ml".into()), host_type: Some("small".into()), hosts: 3 },
        ];
        policy.guard_scope = if seed % 9 == 6 { GuardScope::Namespace } else { GuardScope::Fleet };
    }
    policy
}
