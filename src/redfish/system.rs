//! Reading a host's system, in one request once it is known.

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    discovery::{Found, cannot_be_reset, discover, same_path, system_at, system_in},
    exchange::{CallKind, Endpoint, Exchange},
    faults,
    schema::{ActionInfo, ResetAction},
    session,
    state::{Bmc, HostEntry, System},
};
use crate::{
    config::Host,
    fault::Fault,
    host::{PowerState, Reading, ResetKind},
    text::sanitize,
};

pub async fn read(endpoint: &Endpoint, host: &Host) -> Result<Reading, Fault> {
    // Labels can be large, and are not needed.
    let host =
        Host { id: host.id.clone(), address: host.address.clone(), access: host.access.clone(), ..Host::default() };
    let reading = endpoint
        .exchange(CallKind::Read, move |exchange| async move { read_within(exchange, &host).await }.boxed())
        .await?;
    let asked_for = reading.as_ref().err().and_then(|fault| fault.retry_after);
    *endpoint.bmc.away_until.lock() = Instant::now() + asked_for.unwrap_or_default();
    reading
}

pub async fn read_within(exchange: &mut Exchange, host: &Host) -> Result<Reading, Fault> {
    session::tidy_accounts(exchange).await?;
    let known = exchange.bmc.known_system(host);
    let Found { path, document, is_provisional } = fetch(exchange, host, known.as_ref()).await?;
    let (power, action) = (document.power(), document.reset());
    let reset_target = action.target.get().map(|target| exchange.transport.follow(target)).transpose()?;
    if reset_target.is_none() && known.is_none() {
        return Err(cannot_be_reset().with_detail(path));
    }

    if power.is_settled() && known.as_ref().is_some_and(|known| known.power != power) {
        exchange.bmc.stream_health.lock().read_a_change();
    }

    // Some firmware lists only what fits the present state, so what it says while off is not kept.
    let mut graceful = known.filter(|known| known.path == path && power != PowerState::Off).and_then(|k| k.graceful);
    if graceful.is_none() && power == PowerState::On && action.types.0.is_empty() {
        graceful = graceful_by_action_info(exchange, action).await;
    }
    // A paused operating system cannot answer a request to shut down.
    let offered = power != PowerState::Paused && offers_graceful(&action.types.0).or(graceful).unwrap_or(true);

    let alias = document.id.get().filter(|own| !same_path(own, &path)).map(String::from);
    let system = System { path, alias, is_provisional, power, reset_target, graceful };
    exchange.bmc.with_entry(host, |entry| entry.system = Some(system));
    check_sole_claim(&exchange.bmc, host)?;
    if exchange.transport.access.events {
        exchange.bmc.may_listen_with(&exchange.transport.access);
    }
    Ok(Reading { power, identity: document.identity(), graceful: offered, health: document.health() })
}

/// Two entries for one system are both refused: after a restart, nothing would say which of them came first.
pub fn check_sole_claim(bmc: &Bmc, host: &Host) -> Result<(), Fault> {
    let entries = bmc.entries.lock();
    let Some(own) = entries.iter().find(|entry| entry.id == host.id) else { return Ok(()) };
    let Some(system) = &own.system else { return Ok(()) };
    // A late call for a host that has left the list does not count against one that is on it.
    let mut rivals = entries.iter().filter(|entry| entry.id != own.id && (entry.is_listed || !own.is_listed));
    rivals.find(|rival| is_claimed_by(system, rival)).map_or(Ok(()), |rival| {
        let message = "Another entry of the host list leads to the same system. Remove or correct one of the two.";
        Err(faults::unsupported(message).with_detail(format!("host {} is also {}", sanitize(&rival.id), system.path)))
    })
}

fn is_claimed_by(system: &System, entry: &HostEntry) -> bool {
    let is_ours = |path: &String| system.alias.iter().chain([&system.path]).any(|own| same_path(own, path));
    let found = entry.system.iter().flat_map(|other| other.alias.iter().chain([&other.path]));
    entry.configured_path.iter().chain(found).any(is_ours)
}

async fn fetch(exchange: &mut Exchange, host: &Host, known: Option<&System>) -> Result<Found, Fault> {
    let is_new = known.is_none();
    match (&host.address.system, known) {
        (Some(path), None) => system_at(exchange, path, is_new).await,
        (Some(_), Some(known)) => system_at(exchange, &known.path, is_new).await,
        (None, None) => discover(exchange, is_new).await,
        (None, Some(known)) => match fetch_again(exchange, known).await? {
            Some(found) => Ok(found),
            None => discover(exchange, is_new).await,
        },
    }
}

/// `None` if discovery has to be repeated.
async fn fetch_again(exchange: &mut Exchange, known: &System) -> Result<Option<Found>, Fault> {
    let reply = session::get(exchange, &known.path).await?;
    if reply.is_missing() {
        exchange.state.root = None;
        return Ok(None);
    }
    let document = system_in(&reply, false)?;
    // The members that could not be read may have woken up with the host.
    let is_in_doubt = known.is_provisional && document.power() == PowerState::On && known.power != PowerState::On;
    Ok((!is_in_doubt).then(|| Found { path: known.path.clone(), document, is_provisional: known.is_provisional }))
}

/// `None` leaves the question for the next read. Where there is no list, the standard value is worth a try.
async fn graceful_by_action_info(exchange: &mut Exchange, action: &ResetAction) -> Option<bool> {
    let Some(Ok(path)) = action.info.get().map(|link| exchange.transport.follow(link)) else { return Some(true) };
    let reply =
        session::get(exchange, &path).await.ok().filter(|reply| !reply.is_busy() && !reply.status.is_server_error())?;
    let info: ActionInfo = reply.document().unwrap_or_default();
    Some(offers_graceful(&info.into_reset_types()).unwrap_or(true))
}

fn offers_graceful(types: &[String]) -> Option<bool> {
    (!types.is_empty()).then(|| types.contains(&ResetKind::GracefulShutdown.to_string()))
}
