//! Lists one collection in pages, and then watches it from where the list ended.

use std::time::Duration;

use bytes::BytesMut;
use futures::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::{
    api::{ListParams, WatchParams},
    client::Body,
};
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::codec::{Decoder, LinesCodec};

use super::{
    KubernetesStore,
    api::{self, Api, Call, CallError, Collection, Resource},
};
use crate::{
    config::RetryPolicy,
    lease::Version,
    retry,
    store::{StoreError, StoreResult},
};

/// In objects. A list starts with pages that can hold the largest leases, and fits their size to what it finds.
const FIRST_PAGE_SIZE: usize = 16;
const MAX_PAGE_SIZE: usize = 250;
const PAGE_BYTES: usize = 4 << 20;
/// We ask the server to end each watch this soon, so a longer silence means that the connection is dead.
const WATCH_TIME: Duration = Duration::from_secs(20);
/// The same after a failure, so that a quiet watch soon proves that it works again.
const TRIAL_WATCH_TIME: Duration = Duration::from_secs(2);
const SILENCE_MARGIN: Duration = Duration::from_secs(5);
const EVENT_LIMIT: usize = 16 << 20;

/// The metadata that we read from lists, bookmarks and our own plain objects.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub annotations: std::collections::BTreeMap<String, String>,
    pub managed_fields: Vec<FieldManager>,
    r#continue: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FieldManager {
    /// When it last changed the object, by the API server's clock.
    pub time: Option<jiff::Timestamp>,
}

impl Metadata {
    pub fn version(&self) -> Version {
        self.resource_version.parse().unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: Metadata,
}

pub trait Watched: DeserializeOwned + Send + 'static {
    fn version(&self) -> Version;
}

pub enum Update<T> {
    Stored(T),
    Deleted(T),
}

pub struct Watcher {
    api: Api,
    resource: Resource,
    namespace: Option<String>,
    selector: Option<&'static str>,
    /// Everything up to here has been handed on.
    version: Version,
    watch: Option<WatchStream>,
    failures: u32,
    broken_watches: watch::Sender<usize>,
    outage: Option<Outage>,
}

/// Counts among the broken watches for as long as it exists.
struct Outage(watch::Sender<usize>);

impl Outage {
    fn begin(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Watcher {
    pub fn new(store: &KubernetesStore, collection: Collection, selector: Option<&'static str>) -> Self {
        let (api, broken_watches) = (store.api.clone(), store.broken_watches.clone());
        let (resource, namespace) = (collection.resource, collection.namespace.map(str::to_owned));
        Self { api, resource, namespace, selector, version: 0, watch: None, failures: 0, broken_watches, outage: None }
    }

    fn collection(&self) -> Collection<'_> {
        Collection { resource: self.resource, namespace: self.namespace.as_deref() }
    }

    fn page(&self, size: usize, place: &str) -> Call {
        let options = ListParams { label_selector: self.selector.map(Into::into), ..ListParams::default() };
        self.collection().call(|request| request.list(&options.limit(size as u32).continue_token(place)))
    }

    /// Asks for no version, which makes the list a consistent read.
    pub async fn list<T: Watched>(&mut self, mut each: impl FnMut(T)) -> StoreResult<()> {
        let (mut place, mut size) = (String::new(), FIRST_PAGE_SIZE);
        loop {
            let reply = match self.api.fetch(self.page(size, &place)).await {
                Ok(reply) => reply.into_body(),
                Err(error) => {
                    size = match error {
                        CallError::TooLarge if size > 1 => size.div_ceil(FIRST_PAGE_SIZE),
                        // The server may have run out of time for a page that turned out large.
                        CallError::Store(StoreError::Unavailable(_)) if size > FIRST_PAGE_SIZE => 1,
                        error => return Err(error.into()),
                    };
                    continue;
                }
            };
            size = (size * PAGE_BYTES / reply.len().max(1)).clamp(1, MAX_PAGE_SIZE.min(size * 4));
            // A large page would keep the thread from renewing our leadership.
            let parsed = tokio::task::spawn_blocking(move || api::parse(&reply)).await;
            let page: Page<T> = parsed.map_err(|error| StoreError::Unavailable(error.to_string()))??;
            page.items.into_iter().for_each(&mut each);
            self.version = page.metadata.version();
            place = page.metadata.r#continue;
            if place.is_empty() {
                return Ok(());
            }
        }
    }

    /// What changes after the list. `None` comes last, once only a new list can catch up.
    pub async fn follow<T: Watched>(mut self) -> StoreResult<BoxStream<'static, Option<Update<T>>>> {
        match self.connect().await {
            Ok(watch) => self.watch = Some(watch),
            Err(CallError::Store(refusal @ StoreError::Refused(_))) => return Err(refusal),
            Err(_) => self.failures = 1,
        }
        let updates = futures::stream::unfold(self, |mut watcher| async { Some((watcher.next().await?, watcher)) });
        Ok(updates.map(Some).chain(futures::stream::iter([None])).boxed())
    }

    async fn next<T: Watched>(&mut self) -> Option<Update<T>> {
        let (_, _, resource) = self.resource.names();
        loop {
            match self.step().await {
                Ok(Some(update)) => return Some(update),
                Ok(None) => {}
                Err(CallError::LostPlace) => return None,
                Err(error) => {
                    let went_silent = self.watch.take().is_some_and(|watch| watch.opened.elapsed() > WATCH_TIME);
                    self.failures = self.failures.saturating_add(1);
                    // One dropped connection is routine.
                    if self.failures > 1 || went_silent {
                        self.outage.get_or_insert_with(|| Outage::begin(&self.broken_watches));
                    }
                    if self.failures.is_power_of_two() {
                        tracing::warn!(resource, %error, "the watch broke; resuming it");
                    }
                    let (initial, max) = (Duration::from_millis(200), Duration::from_secs(3));
                    sleep(retry::delay(&RetryPolicy { initial, max, ..RetryPolicy::default() }, self.failures)).await;
                }
            }
        }
    }

    /// Connects, or reads one event.
    async fn step<T: Watched>(&mut self) -> Result<Option<Update<T>>, CallError> {
        let Some(watch) = &mut self.watch else {
            self.watch = Some(self.connect().await?);
            return Ok(None);
        };
        let Some(line) = watch.line().await? else {
            if watch.opened.elapsed() < watch.time / 2 {
                return Err(StoreError::Unavailable("the API server ended it early".into()).into());
            }
            (self.watch, self.failures, self.outage) = (None, 0, None);
            return Ok(None);
        };
        let event: WatchEvent = serde_json::from_str(&line).map_err(|error| api::unreadable(&error))?;
        let update = match event.r#type {
            "ERROR" => return Err(api::classify(parse(event.object)?, self.resource, api::RBAC_REMEDY)),
            "BOOKMARK" => {
                self.version = parse::<Bookmark>(event.object)?.metadata.version();
                return Ok(None);
            }
            kind => {
                let object: T = parse(event.object)?;
                self.version = object.version();
                if kind == "DELETED" { Update::Deleted(object) } else { Update::Stored(object) }
            }
        };
        (self.failures, self.outage) = (0, None);
        Ok(Some(update))
    }

    async fn connect(&mut self) -> Result<WatchStream, CallError> {
        // A server restored from a backup takes a watch from a version that it has not reached, and then says nothing.
        if self.failures > 0 {
            let page: Page<IgnoredAny> = self.api.send(self.page(1, "")).await?;
            if page.metadata.version() < self.version {
                return Err(CallError::LostPlace);
            }
        }
        let time = if self.failures > 0 { TRIAL_WATCH_TIME } else { WATCH_TIME };
        let options = WatchParams { label_selector: self.selector.map(Into::into), ..WatchParams::default() };
        let options = options.timeout(time.as_secs() as u32);
        let call = self.collection().call(|request| request.watch(&options, &self.version.to_string()));
        let body = self.api.open(call).await?.into_body();
        Ok(WatchStream { body, unread: BytesMut::new(), opened: Instant::now(), time })
    }
}

/// An object that cannot be read would come again on every resumption, so only a list gets past it.
fn parse<T: DeserializeOwned>(object: &RawValue) -> Result<T, CallError> {
    serde_json::from_str(object.get()).map_err(|_| CallError::LostPlace)
}

struct WatchStream {
    body: Body,
    unread: BytesMut,
    opened: Instant,
    /// When we asked the server to end it.
    time: Duration,
}

impl WatchStream {
    async fn line(&mut self) -> StoreResult<Option<String>> {
        let mut lines = LinesCodec::new_with_max_length(EVENT_LIMIT);
        let unreadable =
            |_| StoreError::Unavailable("a watch event is not text, or is over the limit of 16 MiB".into());
        loop {
            if let Some(line) = lines.decode(&mut self.unread).map_err(unreadable)? {
                return Ok(Some(line));
            }
            let frame = async { self.body.frame().await.transpose().map_err(|error| api::unreachable(&error)) };
            match api::within(self.time + SILENCE_MARGIN, frame).await? {
                Some(frame) => self.unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => return Ok(None),
            }
        }
    }
}
