//! Following links, a request at a time, so that every other call to the BMC can go in between.

use std::{collections::HashSet, sync::atomic::Ordering, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::findings::Findings;
use crate::{
    fault::Fault,
    host::PartKind,
    redfish::{
        exchange::{CallKind, Endpoint},
        reply::Reply,
        schema::Resource,
        session,
    },
};

const MAX_REQUESTS: usize = 1000;
const MAX_TIME: Duration = Duration::from_mins(20);
const MAX_PAGES: usize = 32;
const MAX_MEMBERS: usize = 256;
const MAX_LINK_BYTES: usize = 256;

/// A reset that waits behind a slow request may lose its permit. So the walk then stands back while the lease decides
/// again, or each of its tries would meet the next slow request.
const SLOW_REQUEST: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(3);
const MAX_PAUSES: usize = 3;

pub struct Walk<'a> {
    endpoint: &'a Endpoint,
    /// The path of the host's system.
    pub system: String,
    pub found: Findings,
    requests: usize,
    deadline: Instant,
    /// Once the BMC itself fails, nothing more is asked of it.
    pub failure: Option<Fault>,
}

/// A resource, and the path at which it was read.
pub struct Member {
    pub path: String,
    pub resource: Resource,
}

impl<'a> Walk<'a> {
    pub fn new(endpoint: &'a Endpoint, system: String) -> Self {
        let deadline = Instant::now() + MAX_TIME;
        Self { endpoint, system, found: Findings::default(), requests: 0, deadline, failure: None }
    }

    /// The path in a `{"@odata.id": …}`, if it is on this BMC.
    pub fn path_in(&self, link: &Value) -> Option<String> {
        self.follow(link["@odata.id"].as_str()?)
    }

    fn follow(&self, link: &str) -> Option<String> {
        let link = Some(link.trim()).filter(|link| !link.is_empty())?;
        self.endpoint.transport().follow(link).ok().filter(|path| path.len() <= MAX_LINK_BYTES)
    }

    /// For what no part depends on.
    pub async fn get_linked(&mut self, link: &Value) -> Option<Resource> {
        self.get(&self.path_in(link)?).await
    }

    /// A resource that leads to parts of this kind. If there is a link and it fails, that is a gap.
    pub async fn get_list(&mut self, kind: PartKind, link: &Value) -> Option<Resource> {
        link["@odata.id"].as_str()?;
        let resource = self.get_linked(link).await;
        if resource.is_none() {
            self.note_gap(Some(kind), &self.path_in(link).unwrap_or_default(), true);
        }
        resource
    }

    /// The paths in a collection, or in an array of links, each once.
    pub async fn paths(&mut self, kind: Option<PartKind>, list: &Value) -> Vec<String> {
        let mut paths = Vec::new();
        if let Some(links) = list.as_array() {
            self.add_paths(kind, links, &mut paths);
        } else if !list["@odata.id"].is_null() {
            let first = self.path_in(list);
            if self.add_pages(kind, first.clone(), &mut paths).await.is_none() {
                self.note_gap(kind, &first.unwrap_or_default(), true);
            }
        }
        paths
    }

    /// `None` unless the whole collection was read.
    async fn add_pages(
        &mut self,
        kind: Option<PartKind>,
        first: Option<String>,
        paths: &mut Vec<String>,
    ) -> Option<()> {
        let (mut path, mut seen, mut listed) = (first?, HashSet::new(), 0);
        while seen.len() < MAX_PAGES && seen.insert(path.clone()) {
            let page = self.get(&path).await?;
            let count = page.number("Members@odata.count", u64::MAX);
            let links = page.at("Members").as_array().map(Vec::as_slice).or((count == Some(0)).then_some(&[][..]))?;
            self.add_paths(kind, links, paths);
            listed += links.len() as u64;
            match page.first_of(&["Members@odata.nextLink", "@odata.nextLink"]).as_str().map(str::trim) {
                Some(next) if !next.is_empty() && !links.is_empty() => path = self.follow(next)?,
                // A count that is too high on a single page is only stale.
                _ => return (seen.len() == 1 || count.is_none_or(|count| count <= listed)).then_some(()),
            }
        }
        None
    }

    fn add_paths(&mut self, kind: Option<PartKind>, links: &[Value], paths: &mut Vec<String>) {
        for link in links {
            match self.path_in(link) {
                Some(path) if paths.contains(&path) => {}
                Some(_) if paths.len() == MAX_MEMBERS => return self.found.incomplete.extend(kind),
                Some(path) => paths.push(path),
                None => self.note_gap(kind, "", true),
            }
        }
    }

    /// One part. `None` for an empty slot, and for a gap.
    pub async fn part(&mut self, kind: PartKind, path: String) -> Option<Member> {
        self.member(kind, path, false).await
    }

    /// Something that has parts, such as a controller.
    pub async fn holder(&mut self, kind: PartKind, path: String) -> Option<Member> {
        self.member(kind, path, true).await
    }

    async fn member(&mut self, kind: PartKind, path: String, is_list: bool) -> Option<Member> {
        let Some(resource) = self.get(&path).await else {
            self.note_gap(Some(kind), &path, is_list);
            return None;
        };
        (!resource.is_absent()).then_some(Member { path, resource })
    }

    pub fn note_gap(&mut self, kind: Option<PartKind>, path: &str, is_list: bool) {
        match kind {
            // Where the walk is cut short differs from one reading to the next.
            Some(kind) if self.is_spent() => self.found.incomplete.push(kind),
            Some(kind) => self.found.add_gap(kind, path, is_list),
            None => {}
        }
    }

    fn is_spent(&self) -> bool {
        self.failure.is_some() || self.requests >= MAX_REQUESTS || Instant::now() > self.deadline
    }

    pub async fn get(&mut self, path: &str) -> Option<Resource> {
        if self.is_spent() {
            return None;
        }
        let mut outcome = self.request(path, false).await;
        let is_refused =
            outcome.as_ref().is_ok_and(|reply| reply.is_unauthenticated() || reply.status == StatusCode::FORBIDDEN);
        if is_refused || outcome.as_ref().ok().is_none_or(Reply::is_busy) {
            // The system tells whether the trouble is this resource's alone. Reading it renews a session that has ended.
            match self.request(&self.system.clone(), true).await {
                Ok(reply) if reply.status.is_success() => {}
                Ok(reply) => self.failure = Some(reply.fault()),
                Err(fault) => self.failure = Some(fault),
            }
            if is_refused && self.failure.is_none() {
                outcome = self.request(path, false).await;
            }
        }
        let resource = outcome.ok().filter(|reply| reply.status.is_success()).and_then(|r| Resource::parse(&r.body));
        if resource.is_none() {
            tracing::debug!(bmc = &*self.endpoint.bmc.origin, path, "cannot read a resource");
        }
        resource
    }

    async fn request(&mut self, path: &str, may_log_in: bool) -> Result<Reply, Fault> {
        self.requests += 1;
        let (bmc, path) = (&self.endpoint.bmc, path.to_owned());
        let _turn = bmc.walk_queue.lock().await;
        bmc.is_wanted.store(false, Ordering::Relaxed);
        let sending = self.endpoint.exchange(CallKind::Walk, move |exchange| {
            async move {
                let began = Instant::now();
                let reply = if may_log_in {
                    session::get(exchange, &path).await
                } else {
                    session::get_in_session(exchange, &path).await
                };
                (reply, began.elapsed())
            }
            .boxed()
        });
        let (reply, took) = sending.await?;
        for _ in 0..MAX_PAUSES {
            if took < SLOW_REQUEST || !bmc.is_wanted.swap(false, Ordering::Relaxed) {
                break;
            }
            drop(bmc.read_queue.lock().await);
            sleep(PAUSE).await;
        }
        reply
    }
}

impl Member {
    /// What its slot is called, or else the end of its path. `Name` is often the same for all.
    pub fn place(&self) -> String {
        let labels = [
            "DeviceLocator",
            "SocketLocator",
            "Location/PartLocation/ServiceLabel",
            "PhysicalLocation/PartLocation/ServiceLabel",
            "Slot/Location/PartLocation/ServiceLabel",
            "Location",
            "Socket",
        ];
        labels
            .into_iter()
            .find_map(|label| self.resource.text(label))
            .unwrap_or_else(|| last_segment(&self.path).into())
    }
}

pub fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}
