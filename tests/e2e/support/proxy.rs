//! Stands between one client and the API server, to cut them apart or to stop at a write.

use std::{
    error::Error,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::body::Body;
use futures::{FutureExt, StreamExt, future::BoxFuture};
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, task::AbortHandle};

use super::cluster::{Cluster, GROUP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

type Hook = Arc<dyn Fn(Moment, &str) -> BoxFuture<'static, bool> + Send + Sync>;

pub struct Proxy {
    /// Leads through the proxy, with only what config/rbac.yaml grants the daemon.
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    listener: AbortHandle,
}

struct Shared {
    upstream: String,
    http: reqwest::Client,
    down: watch::Sender<bool>,
    holding: watch::Sender<bool>,
    hook: Mutex<Option<Hook>>,
    refusal: Mutex<Option<(&'static str, u16)>>,
    refused: AtomicUsize,
    writes: Mutex<Vec<String>>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            upstream: cluster.url.clone(),
            http: cluster.client(),
            down: watch::Sender::new(false),
            holding: watch::Sender::new(false),
            hook: Mutex::default(),
            refusal: Mutex::default(),
            refused: AtomicUsize::new(0),
            writes: Mutex::default(),
        });
        let listener = tokio::spawn(shared.clone().accept(listener)).abort_handle();
        Self { kubeconfig: cluster.kubeconfig(&url, &cluster.daemon_token().await), shared, listener }
    }

    /// While down, it drops every connection, old or new.
    pub fn set_down(&self, down: bool) {
        self.shared.down.send_replace(down);
    }

    /// While it holds them, the watches of ConfigMaps bring no news.
    pub fn hold_configmap_watches(&self, holding: bool) {
        self.shared.holding.send_replace(holding);
    }

    /// Answers each new request whose URL has these words with this status code, and asks for an hour's wait.
    pub fn refuse(&self, refusal: Option<(&'static str, u16)>) {
        *self.shared.refusal.lock().unwrap() = refusal;
    }

    pub fn refused(&self) -> usize {
        self.shared.refused.load(Ordering::Relaxed)
    }

    /// Awaits `hook` around each write. `false` drops the connection: before, the request is lost; after, the reply.
    pub fn on_write<F: Future<Output = bool> + Send + 'static>(
        &self,
        hook: impl Fn(Moment) -> F + Send + Sync + 'static,
    ) {
        self.on_named_write(move |moment, _| hook(moment));
    }

    /// As `on_write`, with a name for the write, such as `POST configmaps` or `status Provisioning`.
    pub fn on_named_write<F: Future<Output = bool> + Send + 'static>(
        &self,
        hook: impl Fn(Moment, &str) -> F + Send + Sync + 'static,
    ) {
        *self.shared.hook.lock().unwrap() = Some(Arc::new(move |moment, name| hook(moment, name).boxed()));
    }

    /// The method and path of each write so far to a lease, a host record or the guard.
    pub fn writes(&self) -> Vec<String> {
        self.shared.writes.lock().unwrap().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.set_down(true);
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (socket, _) = listener.accept().await.unwrap();
            let (shared, mut down) = (self.clone(), self.down.subscribe());
            let _ = socket.set_nodelay(true);
            tokio::spawn(async move {
                let service = service_fn(|request| shared.forward(request));
                tokio::select! {
                    biased;
                    _ = down.wait_for(|down| *down) => {}
                    _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service) => {}
                }
            });
        }
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, Box<dyn Error + Send + Sync>> {
        let (mut head, body) = request.into_parts();
        let (body, path) = (body.collect().await?.to_bytes(), head.uri.path());
        if let Some((_, code)) = self.refusal.lock().unwrap().filter(|(words, _)| head.uri.to_string().contains(words))
        {
            self.refused.fetch_add(1, Ordering::Relaxed);
            return Ok(Response::builder().status(code).header(header::RETRY_AFTER, "3600").body(Body::empty())?);
        }
        let is_write = head.method != Method::GET && (path.starts_with(GROUP) || path.contains("/configmaps"));
        let name = name_of(&head.method, path, &body);
        // The history is written late, at no fixed place among the others.
        let is_write = is_write && name != "history log";
        if is_write {
            self.writes.lock().unwrap().push(format!("{} {path}", head.method));
            self.pass(Moment::Before, &name).await?;
        }
        let may_hold = path.ends_with("/configmaps") && head.uri.query().is_some_and(|it| it.contains("watch=true"));
        head.headers.remove(header::HOST);
        let request = self.http.request(head.method, format!("{}{}", self.upstream, head.uri));
        let reply = request.headers(head.headers).body(body).send().await?;
        if is_write {
            self.pass(Moment::After, &name).await?;
        }
        let (status, holding) = (reply.status(), self.holding.subscribe());
        let chunks = reply.bytes_stream().then(move |chunk| {
            let mut holding = holding.clone();
            async move {
                drop(holding.wait_for(|holding| !(*holding && may_hold)).await);
                chunk
            }
        });
        Ok(Response::builder().status(status).body(Body::from_stream(chunks))?)
    }

    async fn pass(&self, moment: Moment, name: &str) -> Result<(), &'static str> {
        let Some(hook) = self.hook.lock().unwrap().clone() else { return Ok(()) };
        hook(moment, name).await.then_some(()).ok_or("dropped by the test")
    }
}

fn name_of(method: &Method, path: &str, body: &[u8]) -> String {
    let patch: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let mut conditions = patch["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|condition| condition["type"] == "Ready").and_then(|ready| ready["reason"].as_str()) {
        Some(reason) => format!("status {reason}"),
        None if let Some(log) = patch["metadata"]["labels"]["hostleased.io/log"].as_str() => format!("{log} log"),
        None if path.contains("/configmaps") => format!("{method} configmaps"),
        None => format!("{method} lease"),
    }
}
