//! Finds the API from any usual URL, and makes requests below its root.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{
    holdups::Holdups,
    known::KnownJobs,
    reply::{Reply, unreadable},
    shared::SharedAnswer,
    transport::Transport,
};
use crate::{
    config::AapAccess,
    fault::{Delivery, Fault, Permit, Reason},
};

pub type Query<'a> = [(&'a str, &'a str)];

pub struct Api {
    pub transport: Transport,
    /// A list of jobs has come without their variables.
    pub lean_lists: AtomicBool,
    pub holdups: Holdups,
    pub known: KnownJobs,
    /// The configured URL, without credentials, query or fragment.
    url: Url,
    root: SharedAnswer<Arc<Root>>,
}

pub struct Root {
    /// Ends in a slash.
    pub url: Url,
    /// The web interface's own address, without a final slash.
    site: String,
    gateway: bool,
}

impl Root {
    pub fn job_link(&self, id: u64, workflow: bool) -> String {
        let (site, kind) = (&self.site, if workflow { "workflow" } else { "playbook" });
        if self.gateway {
            format!("{site}/execution/jobs/{kind}/{id}/details/")
        } else {
            format!("{site}/#/jobs/{kind}/{id}")
        }
    }

    fn locate(&self, path: &str, query: &Query) -> Url {
        let mut url = with_path(&self.url, &format!("{}{path}", self.url.path()));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }
}

/// What `/api/` holds: a gateway lists its services, and a controller its version.
#[derive(Deserialize)]
struct Index {
    #[serde(default)]
    apis: Services,
    current_version: Option<String>,
}

#[derive(Default, Deserialize)]
struct Services {
    controller: Option<String>,
}

impl Api {
    pub fn new(access: &AapAccess) -> Result<Self, Fault> {
        let origin = Url::parse(&access.url.origin().ascii_serialization())
            .map_err(|_| Fault::new(Reason::AapNotConfigured, "aap.url must begin with https:// or http://."))?;
        let url = with_path(&origin, access.url.path());
        Ok(Self {
            transport: Transport::new(access)?,
            lean_lists: false.into(),
            holdups: Holdups::default(),
            known: KnownJobs::default(),
            url,
            root: SharedAnswer::new(Duration::MAX),
        })
    }

    pub async fn root(&self) -> Result<Arc<Root>, Fault> {
        self.root.get(|| self.discover()).await
    }

    /// `path` ends in a slash, or AAP would redirect.
    pub async fn get(&self, path: &str, query: &Query<'_>) -> Result<Reply, Fault> {
        self.transport.get(&self.root().await?.locate(path, query)).await
    }

    /// Reads a collection that every AAP has. If that is missing, an upgrade has moved the API.
    pub async fn list(&self, path: &str, query: &Query<'_>) -> Result<Reply, Fault> {
        let reply = self.get(path, query).await?;
        if reply.status == StatusCode::NOT_FOUND {
            self.root.forget_if(|_| true);
        }
        Ok(reply)
    }

    pub async fn post(&self, root: &Root, path: &str, body: &Value, permit: Permit) -> Delivery<Reply> {
        self.transport.post(root.locate(path, &[]), body, permit).await
    }

    async fn discover(&self) -> Result<Arc<Root>, Fault> {
        // What comes before `/api` is a proxy's prefix, or else a page of the web interface.
        let path = format!("{}/", self.url.path().trim_end_matches('/'));
        let prefix = &path[..path.find("/api/").unwrap_or(path.len() - 1)];
        let mut places = vec![(prefix, "/api/"), (prefix, "/api/controller/")];
        places.extend((!prefix.is_empty()).then_some(("", "/api/")));

        let mut first_fault = None;
        for (prefix, index) in places {
            let reply = self.transport.get(&with_path(&self.url, &format!("{prefix}{index}"))).await?;
            if reply.status.is_server_error() || reply.status == StatusCode::TOO_MANY_REQUESTS {
                return Err(reply.fault());
            }
            let (version, gateway) = match reply.json() {
                Ok(Index { apis: Services { controller: Some(controller) }, .. }) => {
                    let index: Index = self.transport.get(&self.follow(prefix, &controller)?).await?.json()?;
                    (index.current_version.ok_or_else(|| unreadable("the controller names no version"))?, true)
                }
                Ok(Index { current_version: Some(version), .. }) => (version, index != "/api/"),
                _ => {
                    first_fault.get_or_insert_with(|| no_api(&reply));
                    continue;
                }
            };
            let site = format!("{}{prefix}", self.url.origin().ascii_serialization());
            return Ok(Arc::new(Root { url: self.follow(prefix, &version)?, site, gateway }));
        }
        Err(first_fault.expect("each place that was passed over left one"))
    }

    /// Keeps only the path of a link, so that the token goes to the configured origin alone.
    fn follow(&self, prefix: &str, link: &str) -> Result<Url, Fault> {
        let target = self.url.join(link).map_err(|_| unreadable("a link in the API's index is no URL"))?;
        let path = target.path().trim_end_matches('/');
        let missing_prefix = if path.starts_with("/api/") { prefix } else { "" };
        Ok(with_path(&self.url, &format!("{missing_prefix}{path}/")))
    }
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url
}

fn no_api(reply: &Reply) -> Fault {
    if reply.status.is_success() || reply.status == StatusCode::NOT_FOUND {
        reply.fault_as(Reason::AapUnreachable, "No AAP controller answers at aap.url. Set it to AAP's address.")
    } else {
        reply.fault()
    }
}
