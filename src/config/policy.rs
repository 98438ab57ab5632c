//! The settings that decisions depend on, with their defaults.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub host_class: String,
    pub shard: Option<String>,
    pub paused: bool,
    pub allocate: bool,
    /// Whether there is an `[aap]` table.
    pub aap_configured: bool,
    pub jobs: JobPolicy,
    pub power: PowerPolicy,
    pub guard: Option<GuardPolicy>,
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
    /// Whether a job that reports no receipt counts as failed.
    pub require_receipt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerPolicy {
    pub drift_interval: Duration,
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

impl Default for Policy {
    fn default() -> Self {
        Self {
            host_class: "redfish".into(),
            shard: None,
            paused: false,
            allocate: false,
            aap_configured: false,
            jobs: JobPolicy::default(),
            power: PowerPolicy::default(),
            guard: None,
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
            require_receipt: false,
        }
    }
}

impl Default for PowerPolicy {
    fn default() -> Self {
        Self {
            drift_interval: Duration::from_secs(30),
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
