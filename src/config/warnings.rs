//! Settings that are allowed, but unsafe or unlikely to be meant.

use std::{collections::BTreeSet, time::Duration};

use super::{Config, Host, Trust, selector};
use crate::{host::Identity, text::sanitize};

const NAMES_SHOWN: usize = 3;
/// Some firmware adds up the failed logins of this long.
const MIN_SAFE_LOCKOUT_WINDOW: Duration = Duration::from_mins(5);
/// An overloaded AAP can take minutes to turn a request into a job.
const MIN_SAFE_DUPLICATE_WATCH: Duration = Duration::from_mins(5);
/// A shorter term is more likely `3m` written for three months.
const MIN_LIKELY_TERM: Duration = Duration::from_hours(1);

impl Config {
    /// One line for each kind of doubt, however many hosts it touches.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.host_warnings();
        warnings.extend(self.file_warnings.iter().map(|warning| sanitize(warning)));
        warnings.extend(self.selector_warning().into_iter().chain(self.quota_warnings()));
        let mut warn = |applies: bool, warning: &str| warnings.extend(applies.then(|| warning.to_owned()));
        warn(self.hosts.is_empty(), "the host list is empty; add [[hosts]] or hosts_file");
        warn(self.policy.paused, "paused is true, so no job is launched and no power is changed");
        warn(
            self.policy.retry.lockout_window < MIN_SAFE_LOCKOUT_WINDOW,
            "bmc.lockout_window, which defaults to retry.stalled, is under 5m, so a wrong password may lock a BMC's \
             account; set it to 5m or more",
        );
        warn(
            self.aap.is_some() && self.policy.retry.duplicate_watch < MIN_SAFE_DUPLICATE_WATCH,
            "aap.duplicate_watch, which defaults to retry.stalled, is under 5m, so a job that AAP starts late may run \
             unnoticed; set it to 5m or more",
        );
        warn(
            self.policy.inventory.is_some_and(|inventory| inventory.power_off_free) && self.policy.guard.is_none(),
            "inventory.power_off_free is true and there is no [guard], so every listed host without a lease is \
             switched off at once; add a guard",
        );
        let power = &self.policy.power;
        warn(
            power.drift_interval_with_events.is_some_and(|slow| slow < power.drift_interval),
            "power.drift_interval_with_events is under power.drift_interval, so it has no effect; make it the longer",
        );
        let expiry = self.policy.expiry;
        warn(
            [expiry.default, expiry.max, expiry.delete_after].into_iter().flatten().any(|term| term < MIN_LIKELY_TERM),
            "expiry.default, max or delete_after is under 1h; m means minutes, so write three months as \"90d\"",
        );
        match &self.aap {
            None => warn(true, "there is no [aap] table, so only leases with the template noop can become Ready"),
            Some(aap) if aap.url.scheme() == "http" => {
                warn(true, "aap.url is plain HTTP, so the token travels unencrypted; use https://");
            }
            Some(aap) => warn(
                aap.trust == Trust::Insecure,
                "aap.insecure is true, so anyone on the path can take the token; set aap.ca_file instead",
            ),
        }
        warnings
    }

    fn selector_warning(&self) -> Option<String> {
        let wanted = self.policy.allocate_selector.as_ref().filter(|_| !self.hosts.is_empty())?;
        match selector::unknown_label(wanted, &self.hosts) {
            Some(key) => Some(format!(
                "allocate_selector asks about the label \"{}\", which no host has; check its spelling and case",
                sanitize(&key)
            )),
            None if self.hosts.values().any(|host| host.matches(wanted)) => None,
            None => Some("allocate_selector matches no host, so none is allocated; the case of a value matters".into()),
        }
    }

    fn quota_warnings(&self) -> impl Iterator<Item = String> {
        let quotas = || self.policy.quotas.iter();
        let types: BTreeSet<_> = self.hosts.values().filter_map(|host| host.host_type.as_deref()).collect();
        // Another shard may have hosts of that type.
        let unknown_types: BTreeSet<_> = (quotas().filter_map(|quota| quota.host_type.as_deref()))
            .filter(|name| !types.contains(name) && self.policy.shard.is_none())
            .collect();
        let watched = self.kubernetes.as_ref().map(|cluster| &cluster.namespaces).filter(|names| !names.is_empty());
        let unwatched: BTreeSet<_> = (quotas().filter_map(|quota| quota.namespace.as_ref()))
            .filter(|name| watched.is_some_and(|watched| !watched.contains(*name)))
            .map(String::as_str)
            .collect();
        let warnings = [
            about(
                unknown_types,
                "no host has the type that a quota names, so it limits nothing; check its spelling and case",
            ),
            about(unwatched, "a quota names a namespace that is not in kubernetes.namespaces; check its spelling"),
        ];
        warnings.into_iter().flatten()
    }

    fn host_warnings(&self) -> Vec<String> {
        let is_plain = |host: &Host| host.address.origin.starts_with("http://");
        let stagger_label = self.policy.power.stagger.as_ref().map(|stagger| &stagger.label);
        let warnings = [
            self.about_hosts(is_plain, "plain HTTP, so the BMC's password travels unencrypted; use https://"),
            self.about_hosts(
                |host| !is_plain(host) && host.access.trust == Trust::Insecure,
                "insecure is true, so anyone on the path can take the BMC's password; set ca_file, or the fingerprint \
                 that `hostleased check` prints",
            ),
            self.about_hosts(
                |host| host.access.username.is_none() || host.access.password.is_none(),
                "no credentials are sent to the BMC; set both username and password_file",
            ),
            self.about_hosts(
                has_placeholder_identity,
                "the serial or uuid is a placeholder, which never matches; enter the real one or leave it empty",
            ),
            self.about_hosts(
                |host| stagger_label.is_some_and(|label| !host.labels.contains_key(label)),
                "the label that power.stagger names is missing; check its spelling and case",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn about_hosts(&self, applies: impl Fn(&Host) -> bool, warning: &str) -> Option<String> {
        about(self.hosts.values().filter(|host| applies(host)).map(|host| host.id.as_str()), warning)
    }
}

/// A warning that starts with the first few of the names that it concerns, if there are any.
pub(super) fn about<'a>(names: impl IntoIterator<Item = &'a str>, warning: &str) -> Option<String> {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(NAMES_SHOWN).map(sanitize).collect::<Vec<_>>().join(", ");
    match names.count() {
        _ if shown.is_empty() => None,
        0 => Some(format!("{shown}: {warning}")),
        others => Some(format!("{shown} and {others} more: {warning}")),
    }
}

fn has_placeholder_identity(host: &Host) -> bool {
    let (serial, uuid) = (host.serial.as_deref(), host.uuid.as_deref());
    !Identity::shown(serial, None, uuid).matches_configured(serial, uuid)
}
