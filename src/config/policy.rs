//! The settings that decisions depend on, with their defaults.

use std::time::Duration;

use kube::core::Selector;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub host_class: String,
    pub shard: Option<String>,
    pub paused: bool,
    pub allocate: bool,
    /// Only hosts with these labels are allocated.
    pub allocate_selector: Option<Selector>,
    /// Whether there is an `[aap]` table.
    pub aap_configured: bool,
    pub jobs: JobPolicy,
    pub power: PowerPolicy,
    pub guard: Option<GuardPolicy>,
    pub guard_scope: GuardScope,
    pub inventory: Option<InventoryPolicy>,
    pub expiry: ExpiryPolicy,
    pub quotas: Vec<Quota>,
    pub retry: RetryPolicy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobPolicy {
    pub provision_template: String,
    pub deprovision_template: String,
    pub poll_interval: Duration,
    pub launch_settle: Duration,
    pub job_timeout: Duration,
    pub retry_delay: Duration,
    pub max_attempts: u32,
    pub max_running: Option<usize>,
    pub max_launches_per_hour: usize,
    pub max_concurrent_launches: usize,
    /// How long a job may wait to start before its lease says so.
    pub queue_warning: Duration,
    /// Whether a job that reports no receipt counts as failed.
    pub require_receipt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerPolicy {
    pub drift_interval: Duration,
    /// Takes the place of `drift_interval` behind a healthy event stream.
    pub drift_interval_with_events: Option<Duration>,
    pub graceful_timeout: Duration,
    pub timeout: Duration,
    pub stagger: Option<Stagger>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stagger {
    pub label: String,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardPolicy {
    pub max_disruptions: usize,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    pub initial: Duration,
    pub max: Duration,
    pub stalled: Duration,
    /// `bmc.lockout_window`: how long a BMC is taken to count a rejected login.
    pub lockout_window: Duration,
    /// `aap.duplicate_watch`: how long we look for the job of a launch that we gave up on.
    pub duplicate_watch: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardScope {
    Fleet,
    /// The guard counts and trips for each namespace on its own.
    Namespace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InventoryPolicy {
    pub interval: Duration,
    pub refresh: Duration,
    pub power_off_free: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpiryPolicy {
    pub default: Option<Duration>,
    pub max: Option<Duration>,
    pub warn: Duration,
    /// The grace period. `None` never deletes.
    pub delete_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// `None` is `*`: each namespace that has no entry of its own for this type.
    pub namespace: Option<String>,
    pub host_type: Option<String>,
    pub hosts: usize,
}

impl Default for InventoryPolicy {
    fn default() -> Self {
        Self { interval: Duration::from_mins(5), refresh: Duration::from_hours(24), power_off_free: false }
    }
}

impl Default for ExpiryPolicy {
    fn default() -> Self {
        Self { default: None, max: None, warn: Duration::from_hours(24), delete_after: None }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            host_class: "redfish".into(),
            shard: None,
            paused: false,
            allocate: false,
            allocate_selector: None,
            aap_configured: false,
            jobs: JobPolicy::default(),
            power: PowerPolicy::default(),
            guard: None,
            guard_scope: GuardScope::Fleet,
            inventory: None,
            expiry: ExpiryPolicy::default(),
            quotas: Vec::new(),
            retry: RetryPolicy::default(),
        }
    }
}

impl Default for JobPolicy {
    fn default() -> Self {
        Self {
            provision_template: "osac-create-host-lease".into(),
            deprovision_template: "osac-delete-host-lease".into(),
            poll_interval: Duration::from_secs(2),
            // AAP's application server gives up on a request after about two minutes.
            launch_settle: Duration::from_mins(3),
            job_timeout: Duration::from_hours(2),
            retry_delay: Duration::from_mins(2),
            max_attempts: 5,
            max_running: None,
            max_launches_per_hour: 20,
            max_concurrent_launches: 8,
            queue_warning: Duration::from_mins(10),
            require_receipt: false,
        }
    }
}

impl Default for PowerPolicy {
    fn default() -> Self {
        Self {
            drift_interval: Duration::from_secs(30),
            drift_interval_with_events: None,
            graceful_timeout: Duration::from_mins(3),
            // The slowest servers take a minute to show a power change.
            timeout: Duration::from_mins(5),
            stagger: None,
        }
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        // A rebooting BMC can be away for eleven minutes.
        let stalled = Duration::from_mins(15);
        Self {
            initial: Duration::from_secs(1),
            max: Duration::from_mins(1),
            stalled,
            lockout_window: stalled,
            duplicate_watch: stalled,
        }
    }
}
