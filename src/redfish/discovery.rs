//! Finding a host's system by following links from the service root. Where there is doubt, nothing is chosen.

use super::{
    exchange::{Exchange, ROOT},
    faults,
    reply::Reply,
    schema::{Collection, ComputerSystem, ServiceRoot},
    session,
};
use crate::{
    fault::{Fault, Reason},
    text::sanitize,
};

const MAX_PAGES: usize = 16;
const MAX_MEMBERS: usize = 32;
const CANDIDATES_SHOWN: usize = 8;

pub struct Found {
    pub path: String,
    pub document: ComputerSystem,
    /// It was chosen while another member could not be read.
    pub is_provisional: bool,
}

/// `is_new` says that this host has never been read, so that a missing resource is no passing fault.
pub async fn discover(exchange: &mut Exchange, is_new: bool) -> Result<Found, Fault> {
    let root = match exchange.public_root().await? {
        Some(root) => root,
        None => {
            let reply = session::get(exchange, ROOT).await?;
            exchange.take_root(&required(reply, is_new)?)?
        }
    };
    let outcome = match members(exchange, &root).await {
        Ok(members) => choose(exchange, members).await,
        Err(fault) => Err(fault),
    };
    // The next try starts from the top, in case the links have moved.
    outcome.inspect_err(|_| exchange.state.root = None)
}

pub async fn system_at(exchange: &mut Exchange, path: &str, is_new: bool) -> Result<Found, Fault> {
    let reply = required(session::get(exchange, path).await?, is_new)?;
    let document = system_in(&reply, is_new).map_err(|fault| exchange.with_name_hint(&reply, fault))?;
    Ok(Found { path: spelled_as_served(path, &reply), document, is_provisional: false })
}

async fn members(exchange: &mut Exchange, root: &ServiceRoot) -> Result<Vec<String>, Fault> {
    let mut members: Vec<String> = Vec::new();
    let mut next = root.systems.id.get().map(String::from);
    for _ in 0..MAX_PAGES {
        let Some(link) = next.take() else { break };
        let path = exchange.transport.follow(&link)?;
        let page: Collection = session::get(exchange, &path).await?.document()?;
        for link in page.members.0.iter().filter_map(|member| member.id.get()) {
            let path = exchange.transport.follow(link)?;
            if !members.iter().any(|known| same_path(known, &path)) {
                members.push(path);
            }
        }
        next = page.next_page.get().filter(|_| !page.members.0.is_empty()).map(String::from);
    }
    if members.is_empty() {
        return Err(faults::transient("The BMC lists no systems yet. If that lasts, restart the BMC."));
    }
    if next.is_some() || members.len() > MAX_MEMBERS {
        return Err(ambiguous(&members));
    }
    Ok(members)
}

async fn choose(exchange: &mut Exchange, members: Vec<String>) -> Result<Found, Fault> {
    let (mut hosts, mut unreadable) = (Vec::new(), Vec::new());
    for path in members {
        let outcome = match session::get(exchange, &path).await {
            Err(fault) if !fault.is_transient() => return Err(fault),
            outcome => outcome.and_then(|reply| Ok((spelled_as_served(&path, &reply), system_in(&reply, false)?))),
        };
        match outcome {
            Ok((path, document)) if document.can_be_reset() => hosts.push((path, document)),
            Ok(_) => {}
            Err(fault) => unreadable.push((path, fault)),
        }
    }
    if hosts.len() > 1 {
        return Err(ambiguous(&hosts.into_iter().map(|(path, _)| path).collect::<Vec<_>>()));
    }
    let Some((path, document)) = hosts.pop() else {
        return Err(unreadable.into_iter().next().map_or_else(cannot_be_reset, |(_, fault)| fault));
    };
    // A GPU baseboard cannot be read while its host is off, and must not keep it so. A twin node must stop us.
    match unreadable.iter().find(|(other, _)| are_named_alike(other, &path)) {
        Some((other, fault)) => {
            Err(Fault { reason: Reason::BmcUnreachable, ..ambiguous(&[path, other.clone()]) }.with_detail(fault))
        }
        None => Ok(Found { path, document, is_provisional: !unreadable.is_empty() }),
    }
}

pub fn same_path(a: &str, b: &str) -> bool {
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

pub fn cannot_be_reset() -> Fault {
    faults::unsupported("The BMC offers no reset action for this system. Check the system's path in the host list.")
}

/// What is missing on first contact needs an operator. What goes missing later is usually a BMC that is restarting.
fn required(reply: Reply, is_new: bool) -> Result<Reply, Fault> {
    if reply.is_missing() && is_new {
        Err(Fault { reason: Reason::BmcUnsupported, ..reply.fault() })
    } else {
        Ok(reply)
    }
}

pub fn system_in(reply: &Reply, is_new: bool) -> Result<ComputerSystem, Fault> {
    let document: ComputerSystem = reply.document()?;
    let fault = match document.is_system() {
        Some(true) => return Ok(document),
        Some(false) if is_new => faults::unsupported(
            "The path in the host's address is not a ComputerSystem. Use one under /redfish/v1/Systems, or none.",
        ),
        _ => faults::unreadable(),
    };
    Err(fault.with_detail(format!("{}: not a ComputerSystem", reply.path)))
}

/// Saves later reads a redirect that only adds or drops a final slash.
fn spelled_as_served(path: &str, reply: &Reply) -> String {
    if same_path(path, &reply.path) { reply.path.clone() } else { path.into() }
}

/// The nodes of one chassis are numbered, or named by serial numbers or UUIDs of one length.
fn are_named_alike(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim_end_matches('/'), b.trim_end_matches('/'));
    let letters = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
    a.len() == b.len() || letters(a) == letters(b)
}

fn ambiguous(paths: &[String]) -> Fault {
    let mut paths = paths.to_vec();
    paths.sort();
    let more = if paths.len() > CANDIDATES_SHOWN { ", …" } else { "" };
    paths.truncate(CANDIDATES_SHOWN);
    let advice = "The BMC has several systems. Add the right one's path to the host's address";
    faults::unsupported(sanitize(&format!("{advice}: {}{more}", paths.join(", "))))
}
