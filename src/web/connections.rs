//! Accepts connections within bounds, so that no client can take the daemon's memory or file descriptors.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, extract::ConnectInfo, serve::Listener};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// A further client takes the place of the oldest that has sent no request, or else of the oldest.
pub(super) const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 * 1024;
const HEADER_WAIT: Duration = Duration::from_secs(5);
/// Enough to send a large fleet through a slow SSH tunnel.
const CONNECTION_LIFE: Duration = Duration::from_mins(1);

struct Connection {
    task: AbortOnDropHandle<()>,
    has_asked: Arc<AtomicBool>,
}

pub(super) async fn accept(mut listener: TcpListener, routes: Router) {
    let mut open: Vec<Connection> = Vec::new();
    loop {
        // axum's `accept` waits out errors, such as a lack of file descriptors.
        let (stream, peer) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.remove(open.iter().position(|connection| !connection.has_asked.load(Ordering::Relaxed)).unwrap_or(0));
        }
        let has_asked = Arc::new(AtomicBool::new(false));
        let serving = tokio::time::timeout(CONNECTION_LIFE, answer(stream, peer, routes.clone(), has_asked.clone()));
        let task = AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap_or_default() }));
        open.push(Connection { task, has_asked });
        // Lets it read its request before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

/// One request a connection, so that an idle browser holds no slot.
async fn answer(stream: TcpStream, peer: SocketAddr, routes: Router, has_asked: Arc<AtomicBool>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: http::Request<_>| {
        has_asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_WAIT).max_buf_size(MAX_HEADER_BYTES).keep_alive(false);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%peer, %error, "an HTTP client was dropped");
    }
}
