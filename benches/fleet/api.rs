//! A bare client of the API server, and a watch that times each lease.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use futures::{StreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::Instant};

use crate::support::cluster::{Cluster, GROUP};

/// As many writes in flight as the daemon allows itself.
pub const SIDE_BY_SIDE: usize = 32;
pub const HOST_TYPE: &str = "fc830";

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
    pub namespace: String,
}

pub fn host_name(index: usize) -> String {
    format!("node-{index:05}")
}

/// A lease has its host's name.
pub fn lease(host: &str, template: &str) -> Value {
    json!({
        "apiVersion": "osac.openshift.io/v1alpha1",
        "kind": "HostLease",
        "metadata": {"name": host},
        "spec": {"hostType": HOST_TYPE, "hostClass": "redfish", "externalHostID": host, "templateID": template, "poweredOn": true},
    })
}

impl Api {
    pub fn new(cluster: &Cluster, token: &str, namespace: &str) -> Self {
        let certificate = reqwest::Certificate::from_pem(&std::fs::read(cluster.certificate()).unwrap()).unwrap();
        let http = reqwest::Client::builder().tls_certs_only([certificate]).no_proxy().build().unwrap();
        Self { http, url: cluster.url.clone(), token: token.into(), namespace: namespace.into() }
    }

    pub fn leases(&self) -> String {
        format!("{GROUP}/namespaces/{}/hostleases", self.namespace)
    }

    async fn open(&self, method: Method, path: &str, body: &Value) -> reqwest::Response {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = request.header("Content-Type", content_type).body(body).send().await.unwrap();
        assert!(reply.status().is_success(), "{path}: {}", reply.text().await.unwrap());
        reply
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> bytes::Bytes {
        self.open(method, path, body).await.bytes().await.unwrap()
    }

    pub async fn create(&self, host: &str, template: &str) {
        self.call(Method::POST, &self.leases(), &lease(host, template)).await;
    }

    pub async fn create_all(&self, count: usize, template: &str) {
        let create = async |index: usize| self.create(&host_name(index), template).await;
        stream::iter(0..count).for_each_concurrent(SIDE_BY_SIDE, create).await;
    }

    pub async fn set_power(&self, name: &str, on: bool) {
        self.call(Method::PATCH, &format!("{}/{name}", self.leases()), &json!({"spec": {"poweredOn": on}})).await;
    }

    /// Sees every change from now on.
    pub async fn watch(&self) -> Watch {
        let list: Value =
            serde_json::from_slice(&self.call(Method::GET, &format!("{}?limit=1", self.leases()), &Value::Null).await)
                .unwrap();
        let mut version = list["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
        let (api, seen) = (self.clone(), Arc::<Mutex<Seen>>::default());
        let noted = seen.clone();
        let task = tokio::spawn(async move {
            loop {
                let path = format!("{}?watch=true&resourceVersion={version}", api.leases());
                let (mut reply, mut unread) = (api.open(Method::GET, &path, &Value::Null).await, Vec::new());
                while let Ok(Some(chunk)) = reply.chunk().await {
                    unread.extend(chunk);
                    while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                        version = noted.lock().unwrap().note(&unread[..end]);
                        unread.drain(..=end);
                    }
                }
            }
        });
        Watch { seen, task }
    }
}

pub struct Watch {
    seen: Arc<Mutex<Seen>>,
    task: JoinHandle<()>,
}

impl Watch {
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        assert!(!self.task.is_finished(), "the watch has ended");
        self.seen.lock().unwrap()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct Seen {
    pub leases: HashMap<String, Progress>,
    /// Leases that have been `Ready`.
    pub ready: usize,
    pub writes: usize,
    /// Each version of the first lease, until it was `Ready`.
    pub sample: Vec<Value>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub first_ready: Option<Instant>,
    pub is_ready: bool,
    /// The generation that its status is for.
    pub observed: i64,
    pub writes: usize,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Lease,
}

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    observed_generation: i64,
}

impl Seen {
    /// Returns the event's version.
    fn note(&mut self, line: &[u8]) -> String {
        let Event { r#type, object: Lease { metadata, status } } = serde_json::from_slice(line).unwrap();
        if r#type == "DELETED" {
            self.leases.remove(&metadata.name);
            return metadata.resource_version;
        }
        let is_sample = metadata.name == host_name(0);
        let progress = self.leases.entry(metadata.name).or_default();
        if is_sample && progress.first_ready.is_none() {
            self.sample.push(serde_json::from_slice::<Value>(line).unwrap()["object"].take());
        }
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        progress.observed = ready.map_or(0, |condition| condition.observed_generation);
        progress.is_ready = status.phase == "Ready";
        if progress.is_ready && progress.first_ready.is_none() {
            progress.first_ready = Some(Instant::now());
            self.ready += 1;
        }
        progress.writes += 1;
        self.writes += 1;
        metadata.resource_version
    }
}
