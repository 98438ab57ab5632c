//! Tries the BMCs, side by side.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, future::join_all, stream};

use super::report::HostReport;
use crate::{
    bmc::{self, Inspection},
    cli::output,
    config::{Config, Host},
    fault::{Fault, Reason},
    host::Identity,
};

const MAX_CONCURRENT_BMCS: usize = 1000;

/// In the order of the hosts' ids. The BMCs whose origins are in `rejecting` are left alone.
pub async fn check<'a>(
    config: &'a Config,
    rejecting: &HashSet<&str>,
    wanted: impl Fn(&Host) -> bool,
    doing: &'static str,
) -> Vec<HostReport<'a>> {
    let client = bmc::connect(config);
    client.reconfigure(&config.hosts, config.policy.retry).await;
    // The hosts of one BMC share a login only if they are inspected together.
    let mut by_bmc = BTreeMap::<&str, Vec<&Host>>::new();
    for host in config.hosts.values().filter(|host| wanted(host)) {
        by_bmc.entry(&host.address.origin).or_default().push(host);
    }
    let progress = output::progress(doing, by_bmc.values().map(Vec::len).sum());
    let inspect = async |host: &'a Host| {
        let report = match rejecting.contains(&*host.address.origin) {
            true => not_tried(host),
            false => judge(host, client.inspect(host).await),
        };
        progress.inc(1);
        report
    };
    let inspections = stream::iter(by_bmc.into_values()).map(|hosts| join_all(hosts.into_iter().map(&inspect)));
    let mut reports = inspections.buffer_unordered(MAX_CONCURRENT_BMCS).concat().await;
    client.log_out().await;
    reports.sort_by_key(|report| &report.host.id);
    reports
}

/// When it no longer shows, a change of passwords is complete.
pub fn previous_password_warning(hosts: &[HostReport<'_>]) -> Option<String> {
    let ids: Vec<_> = hosts.iter().filter(|host| host.uses_previous_password).map(|host| &*host.host.id).collect();
    let count = output::counted(ids.len(), "host");
    (!ids.is_empty())
        .then(|| format!("the BMC still has the password of previous_password_file on {count}: {}", ids.join(", ")))
}

fn not_tried(host: &Host) -> HostReport<'_> {
    let mut report = HostReport::configured(host);
    let message = "The BMC has rejected the daemon's login, and one more could lock the account, so it was not tried. \
                   Correct the password file, which the daemon notices by itself, or the settings, and reload.";
    (report.problem, report.message) = (Some(Reason::BmcAuthFailed), Some(message.into()));
    report
}

fn judge(
    host: &Host,
    Inspection { reading, fingerprint, system, uses_previous_password }: Inspection,
) -> HostReport<'_> {
    let mut report = HostReport::configured(host);
    (report.serial, report.uuid, report.fingerprint, report.system) = (None, None, fingerprint, system);
    report.uses_previous_password = uses_previous_password;
    let verdict = reading.and_then(|reading| {
        report.power = Some(format!("{:?}", reading.power));
        report.serial = serial_to_show(host, &reading.identity);
        report.uuid = reading.identity.uuid.clone();
        report.identity = reading.identity;
        compare_identity(host, &report.identity)
    });
    if let Err(Fault { reason, message, detail, .. }) = verdict {
        (report.problem, report.message) = (Some(reason), Some(message));
        report.detail = Some(detail).filter(|detail| !detail.is_empty());
    }
    report
}

/// A configured service tag is as right as the serial number, so it is not offered for replacement.
fn serial_to_show(host: &Host, shown: &Identity) -> Option<String> {
    host.serial.clone().filter(|serial| shown.matches_configured(Some(serial), None)).or_else(|| shown.serial.clone())
}

fn compare_identity(host: &Host, shown: &Identity) -> Result<(), Fault> {
    if shown.matches_configured(host.serial.as_deref(), host.uuid.as_deref()) {
        return Ok(());
    }
    let message = "The BMC belongs to another machine than the host list gives. Correct the address or, if the machine \
                   or its board was replaced, the serial or uuid.";
    let (key, expected, found) = match shown.matches_configured(host.serial.as_deref(), None) {
        false => ("serial", &host.serial, &shown.serial),
        true => ("uuid", &host.uuid, &shown.uuid),
    };
    let [expected, found] = [expected, found].map(|value| value.as_deref().unwrap_or("none"));
    let detail = format!("the host list has {key} {expected}, and the BMC shows {found}");
    Err(Fault::new(Reason::IdentityMismatch, message).with_detail(detail))
}
