//! Finding a host's system by following links from the service root. Where there is doubt, nothing is chosen.

use std::sync::atomic::Ordering;

use http::StatusCode;

use super::{
    faults,
    line::{Credential, Request},
    reply::Reply,
    schema::{Collection, ComputerSystem, ServiceRoot},
    turn::Turn,
};
use crate::{
    fault::{Fault, Reason},
    text::sanitize,
};

pub const ROOT: &str = "/redfish/v1/";
const MOST_PAGES: usize = 16;
const MOST_MEMBERS: usize = 32;
const CANDIDATES_SHOWN: usize = 8;

pub struct Found {
    pub path: String,
    pub document: ComputerSystem,
    /// It was chosen while another member could not be read.
    pub is_provisional: bool,
}

impl Turn {
    /// The root as anyone may read it. `None` if it is missing or needs credentials.
    pub async fn public_root(&mut self) -> Result<Option<ServiceRoot>, Fault> {
        if self.memory.root.is_some() {
            return Ok(self.memory.root.clone());
        }
        let reply = self.line.send(&Request::get(ROOT), &Credential::None).await?;
        if reply.is_missing() || matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        self.take_root(&reply).map(Some)
    }

    pub fn take_root(&mut self, reply: &Reply) -> Result<ServiceRoot, Fault> {
        let root: ServiceRoot = reply.document().map_err(|fault| self.with_name_hint(reply, fault))?;
        // A BMC that is starting up shows a root without its links.
        if root.systems.id.get().is_some() {
            self.bmc.has_no_stream.store(root.event_service.id.get().is_none(), Ordering::Relaxed);
            self.memory.root = Some(root.clone());
        }
        Ok(root)
    }

    /// `is_new` says that this host has never been read, so that a missing resource is no passing fault.
    pub async fn discover(&mut self, is_new: bool) -> Result<Found, Fault> {
        let root = match self.public_root().await? {
            Some(root) => root,
            None => {
                let reply = self.get(ROOT).await?;
                self.take_root(&required(reply, is_new)?)?
            }
        };
        let outcome = match self.members(&root).await {
            Ok(members) => self.choose(members).await,
            Err(fault) => Err(fault),
        };
        // The next try starts from the top, in case the links have moved.
        outcome.inspect_err(|_| self.memory.root = None)
    }

    pub async fn system_at(&mut self, path: &str, is_new: bool) -> Result<Found, Fault> {
        let reply = required(self.get(path).await?, is_new)?;
        let document = system_in(&reply, is_new).map_err(|fault| self.with_name_hint(&reply, fault))?;
        Ok(Found { path: spelled_as_served(path, &reply), document, is_provisional: false })
    }

    async fn members(&mut self, root: &ServiceRoot) -> Result<Vec<String>, Fault> {
        let mut members: Vec<String> = Vec::new();
        let mut next = root.systems.id.get().map(String::from);
        for _ in 0..MOST_PAGES {
            let Some(link) = next.take() else { break };
            let page: Collection = self.get(&self.line.follow(&link)?).await?.document()?;
            for link in page.members.0.iter().filter_map(|member| member.id.get()) {
                let path = self.line.follow(link)?;
                if !members.iter().any(|known| same_path(known, &path)) {
                    members.push(path);
                }
            }
            next = page.next_page.get().filter(|_| !page.members.0.is_empty()).map(String::from);
        }
        if members.is_empty() {
            return Err(faults::transient("The BMC lists no systems yet. If that lasts, restart the BMC."));
        }
        if next.is_some() || members.len() > MOST_MEMBERS {
            return Err(ambiguous(&members));
        }
        Ok(members)
    }

    async fn choose(&mut self, members: Vec<String>) -> Result<Found, Fault> {
        let (mut hosts, mut unreadable) = (Vec::new(), Vec::new());
        for path in members {
            let outcome = match self.get(&path).await {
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

    fn with_name_hint(&self, reply: &Reply, mut fault: Fault) -> Fault {
        if matches!(reply.status.as_u16(), 400 | 421) && !reply.is_busy() && self.line.has_host_name() {
            fault.message += " Some BMCs refuse a host name that they do not know: use the IP address, or tell the \
                              BMC its name (on iDRAC, in WebServer.1.ManualDNSEntry).";
        }
        fault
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
