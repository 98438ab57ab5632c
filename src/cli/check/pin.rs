//! `check --pin`: trusts each BMC at first sight, as SSH does, and after that only when its host is named.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use super::{bmcs, report::HostReport, stored::Stored};
use crate::{
    cli::{UsageError, hosts::names},
    config::{BmcAccess, Config, Host, Pin, Pins, PinsWriter, Trust},
    fault::Reason,
};

/// No certificate has this fingerprint, so the handshake shows the real one and ends before any request.
const NOBODY: Trust = Trust::Pinned([0; 32]);

pub const SERIALS_WAIT: &str = "only named hosts had their serials pinned, since the store could not say which machines \
                                are leased; run this again when it answers";

pub struct Pinning {
    file: PathBuf,
    saved: Pins,
    /// The hosts whose pins may be replaced. If there are none, every host is checked.
    named: HashSet<String>,
}

impl Pinning {
    pub fn new(config: &Config, ids: &[String]) -> anyhow::Result<Self> {
        let unset = || UsageError("--pin needs a file to save in: set pins_file, such as \"pins.toml\"".into());
        let file = config.pins_file.clone().ok_or_else(unset)?;
        let named = names::find_all(config, ids)?.iter().map(|host| host.id.clone()).collect();
        // Before any BMC is tried.
        PinsWriter::open(&file)?;
        Ok(Self { saved: Pins::read(&file)?, file, named })
    }

    pub fn covers(&self, host: &Host) -> bool {
        self.named.is_empty() || self.named.contains(&host.id)
    }

    /// The configuration with each certificate that may be pinned now, and without the serials that may be replaced.
    pub async fn trusting(&self, config: &Config) -> Config {
        let is_named = |host: &Host| self.named.contains(&host.id);
        let is_pinned = |host: &Host| matches!(host.access.trust, Trust::Pinned(_));
        // A further system of a known BMC is no reason to trust another certificate there.
        let known: HashMap<&str, &Trust> = (config.hosts.values().filter(|host| is_pinned(host)))
            .map(|host| (host.address.origin.as_str(), &host.access.trust))
            .collect();
        let is_open = |host: &Host| {
            self.covers(host)
                && host.address.origin.starts_with("https://")
                && !config.unpinnable.trust.contains(&host.id)
                && (is_named(host) || !is_pinned(host))
        };
        let sibling = |host: &Host| known.get(&*host.address.origin).copied().filter(|_| !is_named(host));
        let is_new = |host: &Host| is_open(host) && sibling(host).is_none();

        let wary = with_hosts(config, |host| is_new(host).then(|| with_trust(host, NOBODY)));
        let was_new = |host: &Host| is_new(&config.hosts[&host.id]);
        let sightings = bmcs::check(&wary, &HashSet::new(), was_new, "Fetching certificates").await;
        let shown: HashMap<&str, _> = sightings.iter().map(|seen| (seen.host.id.as_str(), digest(seen))).collect();
        with_hosts(config, |host| {
            let first_seen = shown.get(&*host.id).copied().flatten().map(Trust::Pinned);
            let trust = sibling(host).filter(|_| is_open(host)).cloned().or(first_seen);
            let mut host = trust.map_or_else(|| host.clone(), |trust| with_trust(host, trust));
            host.serial.take_if(|_| self.named.contains(&host.id) && !config.unpinnable.serial.contains(&host.id));
            Some(host)
        })
    }

    /// Saves what the sound hosts showed, and returns the ids whose pins have changed.
    pub fn save(
        &self,
        config: &Config,
        stored: &Stored<'_>,
        hosts: &mut [HostReport<'_>],
    ) -> anyhow::Result<Vec<String>> {
        let mut changes = BTreeMap::new();
        for report in hosts {
            let (host, is_named) = (report.host, self.named.contains(&report.host.id));
            if !is_named {
                refuse_another_machine(stored, report);
            }
            // A wrong password says nothing against the certificate.
            if !matches!(report.problem, None | Some(Reason::BmcAuthFailed)) {
                continue;
            }
            let is_by_pin =
                !config.unpinnable.trust.contains(&host.id) || matches!(host.access.trust, Trust::Pinned(_));
            let earlier = self.saved.of(host).cloned().unwrap_or_default();
            let shown = Pin {
                fingerprint: digest(report).filter(|_| is_by_pin),
                serial: report.serial.clone().filter(|_| report.problem.is_none() && (stored.is_read || is_named)),
            };
            let (first, second) = if is_named { (shown, earlier) } else { (earlier, shown) };
            let pin =
                Pin { fingerprint: first.fingerprint.or(second.fingerprint), serial: first.serial.or(second.serial) };
            if pin != self.saved.get(&host.id).cloned().unwrap_or_default() {
                changes.insert(host.id.clone(), pin);
            }
        }
        if !changes.is_empty() {
            PinsWriter::open(&self.file)?.save(&changes)?;
        }
        Ok(changes.into_keys().collect())
    }
}

/// A configured serial overrules the one in a host's record, so a first pin could bless the wrong machine for a wipe.
fn refuse_another_machine(stored: &Stored<'_>, report: &mut HostReport<'_>) {
    let host = report.host;
    let recorded = host.ids().find_map(|id| stored.identities.get(id));
    let is_unvouched = report.problem.is_none() && host.serial.is_none() && host.uuid.is_none();
    if is_unvouched && recorded.is_some_and(|earlier| !report.identity.matches_recorded(earlier)) {
        let message = "The BMC belongs to another machine than when the host's lease began, so it was not pinned. \
                       Correct the address or, if the board was replaced, run `hostleased check --pin HOST`.";
        (report.problem, report.message) = (Some(Reason::IdentityMismatch), Some(message.into()));
    }
}

/// Tells a host that fails by its pin how to get a new one, since the host list is not where its values are.
pub fn explain_changed_pins(config: &Config, hosts: &mut [HostReport<'_>]) {
    for report in hosts.iter_mut().filter(|_| config.pins_file.is_some()) {
        let (host, listed) = (report.host, &config.unpinnable);
        let message = match report.problem {
            Some(Reason::BmcUntrusted) if listed.trust.contains(&host.id) => continue,
            Some(Reason::BmcUntrusted) if matches!(host.access.trust, Trust::Pinned(_)) => {
                "The BMC's certificate is not the pinned one, so it was sent no password. If you know why, as after a \
                 firmware update, run `hostleased check --pin HOST`."
            }
            Some(Reason::IdentityMismatch)
                if host.serial.is_some() && host.uuid.is_none() && !listed.serial.contains(&host.id) =>
            {
                report.detail = report.detail.take().map(|detail| detail.replacen("the host list", "pins_file", 1));
                "The BMC belongs to another machine than was pinned. Correct the address or, if the machine or its \
                 board was replaced, run `hostleased check --pin HOST`."
            }
            _ => continue,
        };
        report.message = Some(message.into());
    }
}

fn digest(report: &HostReport<'_>) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(report.fingerprint.as_deref()?.strip_prefix("sha256:")?).ok()
}

fn with_trust(host: &Host, trust: Trust) -> Host {
    Host { access: Arc::new(BmcAccess { trust, ..BmcAccess::clone(&host.access) }), ..host.clone() }
}

fn with_hosts(config: &Config, changed: impl Fn(&Host) -> Option<Host>) -> Config {
    let hosts =
        config.hosts.iter().map(|(id, host)| (id.clone(), changed(host).map_or_else(|| host.clone(), Arc::new)));
    let mut config = config.clone();
    config.hosts = Arc::new(hosts.collect());
    config
}
