//! Settings that are allowed, but unsafe or unlikely to be meant.

use std::time::Duration;

use super::{Config, Host, Trust};
use crate::{host::Identity, text::sanitize};

const HOSTS_NAMED: usize = 3;
/// Some firmware adds up the failed logins of this long.
const MIN_SAFE_LOCKOUT_WINDOW: Duration = Duration::from_mins(5);
/// An overloaded AAP can take minutes to turn a request into a job.
const MIN_SAFE_DUPLICATE_WATCH: Duration = Duration::from_mins(5);

impl Config {
    /// One line for each kind of doubt, however many hosts it touches.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.host_warnings();
        warnings.extend(self.file_warnings.iter().map(|warning| sanitize(warning)));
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
        let mut hosts = self.hosts.values().filter(|host| applies(host));
        let named = hosts.by_ref().take(HOSTS_NAMED).map(|host| sanitize(&host.id)).collect::<Vec<_>>().join(", ");
        match hosts.count() {
            _ if named.is_empty() => None,
            0 => Some(format!("{named}: {warning}")),
            others => Some(format!("{named} and {others} more: {warning}")),
        }
    }
}

fn has_placeholder_identity(host: &Host) -> bool {
    let (serial, uuid) = (host.serial.as_deref(), host.uuid.as_deref());
    !Identity::shown(serial, None, uuid).matches_configured(serial, uuid)
}
