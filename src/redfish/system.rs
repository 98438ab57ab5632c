//! Reading a host's system, in one request once it is known.

use super::{
    bmc::{Entry, locked},
    discovery::{Found, cannot_be_reset, same_path, system_in},
    faults,
    schema::{ActionInfo, ResetAction},
    turn::Turn,
};
use crate::{
    config::Host,
    fault::Fault,
    host::{PowerState, Reading, ResetKind},
    text::sanitize,
};

/// A host's system as it was last read.
#[derive(Clone)]
pub struct System {
    pub path: String,
    /// The path that it gives for itself, where that is another.
    alias: Option<String>,
    is_provisional: bool,
    power: PowerState,
    pub reset_target: Option<String>,
    /// Whether it takes a graceful shutdown, if that has been found out since it was last seen off.
    pub graceful: Option<bool>,
}

impl System {
    fn is_at(&self, path: &str) -> bool {
        same_path(&self.path, path) || self.alias.as_ref().is_some_and(|alias| same_path(alias, path))
    }

    fn is_claimed_by(&self, entry: &Entry) -> bool {
        let found = entry.system.iter().flat_map(|system| [Some(&system.path), system.alias.as_ref()]).flatten();
        entry.configured_path.iter().chain(found).any(|path| self.is_at(path))
    }
}

impl Turn {
    pub async fn read(&mut self, host: &Host) -> Result<Reading, Fault> {
        self.tidy_accounts().await?;
        let known = self.known_system(host);
        let Found { path, document, is_provisional } = self.fetch(host, known.as_ref()).await?;
        let (power, action) = (document.power(), document.reset());
        let reset_target = action.target.get().map(|target| self.line.follow(target)).transpose()?;
        if reset_target.is_none() && known.is_none() {
            return Err(cannot_be_reset().with_detail(path));
        }

        // Some firmware lists only what fits the present state, so what it says while off is not kept.
        let mut graceful =
            known.filter(|known| known.path == path && power != PowerState::Off).and_then(|k| k.graceful);
        if graceful.is_none() && power == PowerState::On && action.types.0.is_empty() {
            graceful = self.graceful_by_action_info(action).await;
        }
        let offered = offers_graceful(&action.types.0).or(graceful).unwrap_or(true);

        let alias = document.id.get().filter(|own| !same_path(own, &path)).map(String::from);
        let system = System { path, alias, is_provisional, power, reset_target, graceful };
        self.bmc.with_entry(host, |entry| entry.system = Some(system));
        self.check_sole_claim(host)?;
        if self.line.access.events {
            let access = &self.line.access;
            self.bmc.listen_with.send_if_modified(|now| now.is_none() && now.replace(access.clone()).is_none());
        }
        Ok(Reading { power, identity: document.identity(), graceful: offered })
    }

    pub fn known_system(&self, host: &Host) -> Option<System> {
        self.bmc.with_entry(host, |entry| entry.system.clone()).flatten()
    }

    /// Two entries for one system are both refused: after a restart, nothing would say which of them came first.
    pub fn check_sole_claim(&self, host: &Host) -> Result<(), Fault> {
        let entries = locked(&self.bmc.entries);
        let Some(own) = entries.iter().find(|entry| entry.id == host.id) else { return Ok(()) };
        let Some(system) = &own.system else { return Ok(()) };
        // A late call for a host that has left the list does not count against one that is on it.
        let mut rivals = entries.iter().filter(|entry| entry.id != own.id && (entry.is_listed || !own.is_listed));
        rivals.find(|rival| system.is_claimed_by(rival)).map_or(Ok(()), |rival| {
            let message = "Another entry of the host list leads to the same system. Remove or correct one of the two.";
            Err(faults::unsupported(message).with_detail(format!(
                "host {} is also {}",
                sanitize(&rival.id),
                system.path
            )))
        })
    }

    async fn fetch(&mut self, host: &Host, known: Option<&System>) -> Result<Found, Fault> {
        let is_new = known.is_none();
        match (&host.address.system, known) {
            (Some(path), None) => self.system_at(path, is_new).await,
            (Some(_), Some(known)) => self.system_at(&known.path, is_new).await,
            (None, None) => self.discover(is_new).await,
            (None, Some(known)) => match self.fetch_again(known).await? {
                Some(found) => Ok(found),
                None => self.discover(is_new).await,
            },
        }
    }

    /// `None` if discovery has to be repeated.
    async fn fetch_again(&mut self, known: &System) -> Result<Option<Found>, Fault> {
        let reply = self.get(&known.path).await?;
        if reply.is_missing() {
            self.memory.root = None;
            return Ok(None);
        }
        let document = system_in(&reply, false)?;
        // The members that could not be read may have woken up with the host.
        let is_in_doubt = known.is_provisional && document.power() == PowerState::On && known.power != PowerState::On;
        Ok((!is_in_doubt).then(|| Found { path: known.path.clone(), document, is_provisional: known.is_provisional }))
    }

    /// `None` leaves the question for the next read. Where there is no list, the standard value is worth a try.
    async fn graceful_by_action_info(&mut self, action: &ResetAction) -> Option<bool> {
        let Some(Ok(path)) = action.info.get().map(|link| self.line.follow(link)) else { return Some(true) };
        let reply = self.get(&path).await.ok().filter(|reply| !reply.is_busy() && !reply.status.is_server_error())?;
        let info: ActionInfo = reply.document().unwrap_or_default();
        Some(offers_graceful(&info.into_reset_types()).unwrap_or(true))
    }
}

fn offers_graceful(types: &[String]) -> Option<bool> {
    (!types.is_empty()).then(|| types.contains(&ResetKind::GracefulShutdown.to_string()))
}
