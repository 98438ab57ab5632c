//! From a file and the environment to a validated `Config`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use config::{Environment, Map, Source, Value};

use super::{
    AapAccess, Config, ConfigError, GuardPolicy, GuardScope, InventoryPolicy, JobPolicy, Kubernetes, Pins, Policy,
    PowerPolicy, Quota, RetryPolicy, Stagger, Trust,
    access::{self, BMC_KEYS, Files},
    filter::Filter,
    inventory::{HostsFile, Inventory},
    section::{ENVIRONMENT_PREFIX, Section},
    selector,
    syntax::{self, columns},
    terms::{self, EXPIRY_KEYS},
    values::{self, count, duration, flag, text},
};
use crate::lease::Kind;

pub const ROOT_KEYS: &[&str] = &[
    "host_class",
    "listen",
    "state_dir",
    "paused",
    "allocate",
    "allocate_selector",
    "shard",
    "hosts_file",
    "hosts_columns",
    "hosts_where",
    "hosts",
    "pins_file",
    "inventory",
    "expiry",
    "quota",
    "kubernetes",
    "aap",
    "bmc",
    "power",
    "guard",
    "retry",
];
pub const KUBERNETES_KEYS: &[&str] = &["kubeconfig", "namespaces", "kind", "home_namespace", "lease_duration"];
pub const AAP_KEYS: &[&str] = &[
    "url",
    "token_file",
    "ca_file",
    "insecure",
    "organization",
    "template_prefix",
    "provision_template",
    "deprovision_template",
    "poll_interval",
    "request_timeout",
    "launch_settle",
    "job_timeout",
    "retry_delay",
    "max_attempts",
    "max_running",
    "max_launches_per_hour",
    "max_concurrent_launches",
    "queue_warning",
    "duplicate_watch",
    "require_receipt",
];
pub const POWER_KEYS: &[&str] =
    &["drift_interval", "drift_interval_with_events", "graceful_timeout", "timeout", "stagger"];
pub const STAGGER_KEYS: &[&str] = &["label", "interval"];
pub const GUARD_KEYS: &[&str] = &["max_disruptions", "window", "scope"];
pub const INVENTORY_KEYS: &[&str] = &["interval", "refresh", "power_off_free"];
pub const RETRY_KEYS: &[&str] = &["initial", "max", "stalled"];

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);

pub type Variables = Map<String, String>;

/// Reads the configuration and every file that it names. It blocks.
pub fn load(file: &Path) -> Result<Config, ConfigError> {
    load_from(file, &process_variables(), true)
}

/// As `load`, but every secret and CA file is left unread and comes back empty.
pub fn load_without_secrets(file: &Path) -> Result<Config, ConfigError> {
    load_from(file, &process_variables(), false)
}

/// As `load`, for a file that no variable may override.
pub fn load_without_environment(file: &Path) -> Result<Config, ConfigError> {
    load_from(file, &Variables::new(), true)
}

fn process_variables() -> Variables {
    std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())).collect()
}

pub fn load_from(file: &Path, variables: &Variables, with_secrets: bool) -> Result<Config, ConfigError> {
    let mut written = Section::new(file, String::new(), syntax::read_tree(file)?)?.allowing(ROOT_KEYS)?;
    // Layering copies everything several times, so the hosts go round it.
    let inline_hosts = written.take("hosts");
    let written_quotas = written.take("quota");
    let mut root = Section::new(file, String::new(), layer(written, variables)?)?.allowing(ROOT_KEYS)?;
    if root.has("hosts") {
        return Err(root.error("hosts", "cannot be set in the environment; use hosts_file"));
    }

    let absolute = std::path::absolute(file).map_err(|error| ConfigError::in_file(file, None, error))?;
    let credentials = variables.get("CREDENTIALS_DIRECTORY").map(PathBuf::from);
    let mut files = Files::new(absolute.with_file_name(""), credentials, with_secrets);

    let kubernetes = table(&mut root, "kubernetes", KUBERNETES_KEYS, |section| kubernetes(section, &files))?;
    let kind = kubernetes.as_ref().map(|kubernetes| kubernetes.kind).unwrap_or_default();
    let mut retry = table(&mut root, "retry", RETRY_KEYS, |section| retry(section))?.unwrap_or_default();
    let aap = table(&mut root, "aap", AAP_KEYS, |section| {
        retry.duplicate_watch = section.get("duplicate_watch", duration)?.unwrap_or(retry.stalled);
        Ok((jobs(section, kind)?, aap(section, &mut files)?))
    })?;
    let defaults = table(&mut root, "bmc", BMC_KEYS, |section| {
        retry.lockout_window = section.get("lockout_window", duration)?.unwrap_or(retry.stalled);
        access::bmc(section, &mut files, &Arc::default())
    })?;
    let (jobs, aap) = aap.unzip();
    let quotas = terms::quotas(file, written_quotas, root.take_table("quota")?)?;
    let policy = policy(&mut root, jobs, retry, quotas)?;
    let pins_file = root.get("pins_file", |path| files.path(path))?;
    let listen = root.get("listen", values::socket_address)?.unwrap_or(DEFAULT_LISTEN);
    let state_dir = root.get("state_dir", |path| files.path(path))?.unwrap_or_else(|| default_state_dir(variables));

    let hosts_file = hosts_file(&mut root, &files)?;
    let mut inventory = Inventory::new(&mut files, defaults.unwrap_or_default());
    inline_hosts.map(|list| inventory.add_list(file, list)).transpose()?;
    let mut file_warnings = hosts_file.map(|file| inventory.add_file(file)).transpose()?.unwrap_or_default();
    let (mut hosts, unpinnable) = inventory.into_hosts();
    match pins_file.as_deref().map(Pins::read) {
        Some(Ok(pins)) => file_warnings.extend(pins.apply(&mut hosts, &unpinnable)),
        Some(Err(error)) if with_secrets => return Err(error),
        // A command that contacts no BMC, such as `cordon`, must not depend on the pins.
        Some(Err(_)) | None => {}
    }

    Ok(Config {
        listen,
        state_dir,
        kubernetes,
        aap,
        policy: Arc::new(policy),
        passwords: super::reload::passwords_of(&hosts),
        hosts: Arc::new(hosts),
        unpinnable: Arc::new(if pins_file.is_some() { unpinnable } else { Default::default() }),
        pins_file,
        file_warnings,
    })
}

/// The file's settings as a source for the `config` crate, whose own parsers would convert values and lose positions.
#[derive(Clone, Debug)]
struct FileLayer(Map<String, Value>);

impl Source for FileLayer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, config::ConfigError> {
        Ok(self.0.clone())
    }
}

fn layer(written: Section, variables: &Variables) -> Result<Value, ConfigError> {
    // The crate takes `[3]` in a name for an index, and grows a list to match.
    if let Some(name) =
        variables.keys().find(|name| name.to_uppercase().starts_with(ENVIRONMENT_PREFIX) && name.contains('['))
    {
        return Err(ConfigError::new(name, "is not a setting; write a list as one value with commas"));
    }
    let environment = Environment::with_prefix(ENVIRONMENT_PREFIX).separator("__").source(Some(variables.clone()));
    let layers = config::Config::builder().add_source(FileLayer(written.into_values())).add_source(environment);
    layers.build().map(|layered| layered.cache).map_err(|error| ConfigError::new("the environment", error))
}

fn table<T>(
    parent: &mut Section,
    key: &str,
    known: &[&str],
    read: impl FnOnce(&mut Section) -> Result<T, ConfigError>,
) -> Result<Option<T>, ConfigError> {
    parent.take_table(key)?.map(|section| read(&mut section.allowing(known)?)).transpose()
}

fn default_state_dir(variables: &Variables) -> PathBuf {
    let from_systemd = variables.get("STATE_DIRECTORY").and_then(|folders| folders.split(':').next());
    from_systemd.filter(|folder| !folder.is_empty()).unwrap_or("/var/lib/hostleased").into()
}

fn hosts_file(root: &mut Section, files: &Files) -> Result<Option<HostsFile>, ConfigError> {
    let Some(path) = root.get("hosts_file", |path| files.path(path))? else {
        let stray = ["hosts_columns", "hosts_where"].into_iter().find(|key| root.has(key));
        return stray.map_or(Ok(None), |key| Err(root.error(key, "applies only to hosts_file, which is not set")));
    };
    let keys: Vec<_> = columns::keys().collect();
    let columns = table(root, "hosts_columns", &keys, |section| {
        keys.iter().filter_map(|key| section.get(key, |heading| Ok((*key, text(heading)?))).transpose()).collect()
    })?;
    Ok(Some(HostsFile { path, columns: columns.unwrap_or_default(), filter: root.get("hosts_where", Filter::parse)? }))
}

fn kubernetes(section: &Section, files: &Files) -> Result<Kubernetes, ConfigError> {
    let mut namespaces = section.list("namespaces", values::dns_label)?;
    namespaces.sort();
    namespaces.dedup();
    // Kubernetes keeps a Lease's duration in whole seconds.
    let lease_duration = |text: &str| match duration(text)? {
        duration if duration.subsec_nanos() == 0 => Ok(duration),
        _ => Err("must be a whole number of seconds, such as \"15s\"".into()),
    };
    Ok(Kubernetes {
        kubeconfig: section.get("kubeconfig", |path| files.private_path(path))?,
        namespaces,
        kind: section.get("kind", values::kind)?.unwrap_or_default(),
        home_namespace: section.get("home_namespace", values::dns_label)?.unwrap_or_else(|| "hostleased".into()),
        lease_duration: section.get("lease_duration", lease_duration)?.unwrap_or(Duration::from_secs(15)),
    })
}

fn aap(section: &Section, files: &mut Files) -> Result<AapAccess, ConfigError> {
    Ok(AapAccess {
        url: section.require("url", "https://aap.example.com", values::aap_url)?,
        token: section.require("token_file", "aap-token", |path| files.secret(path))?,
        trust: access::trust(section, files, &Trust::SystemRoots)?,
        organization: section.get("organization", text)?,
        request_timeout: section.get("request_timeout", duration)?.unwrap_or(Duration::from_secs(30)),
    })
}

fn jobs(section: &Section, kind: Kind) -> Result<JobPolicy, ConfigError> {
    let default = JobPolicy::default();
    let prefix = section.get("template_prefix", text)?.unwrap_or_else(|| "osac".into());
    let template = |verb: &str| format!("{prefix}-{verb}-{}", kind.template_suffix());
    Ok(JobPolicy {
        max_launches_per_hour: section
            .get("max_launches_per_hour", count)?
            .map_or(default.max_launches_per_hour, |most| most as usize),
        max_concurrent_launches: section
            .get("max_concurrent_launches", count)?
            .map_or(default.max_concurrent_launches, |most| most as usize),
        queue_warning: section.get("queue_warning", duration)?.unwrap_or(default.queue_warning),
        provision_template: section.get("provision_template", text)?.unwrap_or_else(|| template("create")),
        deprovision_template: section.get("deprovision_template", text)?.unwrap_or_else(|| template("delete")),
        poll_interval: section.get("poll_interval", duration)?.unwrap_or(default.poll_interval),
        launch_settle: section.get("launch_settle", duration)?.unwrap_or(default.launch_settle),
        job_timeout: section.get("job_timeout", duration)?.unwrap_or(default.job_timeout),
        retry_delay: section.get("retry_delay", duration)?.unwrap_or(default.retry_delay),
        max_attempts: section.get("max_attempts", count)?.unwrap_or(default.max_attempts),
        require_receipt: section.get("require_receipt", flag)?.unwrap_or(default.require_receipt),
        max_running: section.get("max_running", count)?.map(|most| most as usize),
    })
}

fn policy(
    root: &mut Section,
    jobs: Option<JobPolicy>,
    retry: RetryPolicy,
    quotas: Vec<Quota>,
) -> Result<Policy, ConfigError> {
    let default = Policy::default();
    let (guard, guard_scope) = table(root, "guard", GUARD_KEYS, |section| guard(section))?.unzip();
    Ok(Policy {
        host_class: root.get("host_class", values::label_value)?.unwrap_or(default.host_class),
        shard: root.get("shard", values::label_value)?,
        paused: root.get("paused", flag)?.unwrap_or(default.paused),
        allocate: root.get("allocate", flag)?.unwrap_or(default.allocate),
        allocate_selector: root.get("allocate_selector", selector::parse_for_hosts)?,
        aap_configured: jobs.is_some(),
        jobs: jobs.unwrap_or_default(),
        power: table(root, "power", POWER_KEYS, power)?.unwrap_or_default(),
        guard,
        guard_scope: guard_scope.unwrap_or(default.guard_scope),
        inventory: table(root, "inventory", INVENTORY_KEYS, |section| inventory(section))?,
        expiry: table(root, "expiry", EXPIRY_KEYS, |section| terms::expiry(section))?.unwrap_or_default(),
        quotas,
        retry,
    })
}

fn power(section: &mut Section) -> Result<PowerPolicy, ConfigError> {
    let default = PowerPolicy::default();
    Ok(PowerPolicy {
        drift_interval: section.get("drift_interval", duration)?.unwrap_or(default.drift_interval),
        drift_interval_with_events: section.get("drift_interval_with_events", duration)?,
        graceful_timeout: section.get("graceful_timeout", duration)?.unwrap_or(default.graceful_timeout),
        timeout: section.get("timeout", duration)?.unwrap_or(default.timeout),
        stagger: table(section, "stagger", STAGGER_KEYS, |stagger| {
            let label = stagger.require("label", "rack", text)?;
            Ok(Stagger { label, interval: stagger.require("interval", "2s", duration)? })
        })?,
    })
}

fn guard(section: &Section) -> Result<(GuardPolicy, GuardScope), ConfigError> {
    let limit = GuardPolicy {
        max_disruptions: section.require("max_disruptions", "50", count)? as usize,
        window: section.get("window", duration)?.unwrap_or(Duration::from_mins(10)),
    };
    Ok((limit, section.get("scope", values::guard_scope)?.unwrap_or(GuardScope::Fleet)))
}

fn inventory(section: &Section) -> Result<InventoryPolicy, ConfigError> {
    let default = InventoryPolicy::default();
    Ok(InventoryPolicy {
        interval: section.get("interval", duration)?.unwrap_or(default.interval),
        refresh: section.get("refresh", duration)?.unwrap_or(default.refresh),
        power_off_free: section.get("power_off_free", flag)?.unwrap_or(default.power_off_free),
    })
}

fn retry(section: &Section) -> Result<RetryPolicy, ConfigError> {
    let default = RetryPolicy::default();
    let max = section.get("max", duration)?.unwrap_or(default.max);
    let initial = section.get("initial", duration)?.unwrap_or(default.initial.min(max));
    if initial > max {
        let problem = format_args!("must not be longer than retry.max, which is {}", humantime::format_duration(max));
        return Err(section.error("initial", problem));
    }
    let stalled = section.get("stalled", duration)?.unwrap_or(default.stalled);
    Ok(RetryPolicy { initial, max, stalled, lockout_window: stalled, duplicate_watch: stalled })
}
