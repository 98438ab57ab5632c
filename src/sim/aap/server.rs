//! The simulator's sockets, TLS and HTTP.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::{Aap, Reply, Simulator, api};

/// What the proxy in front of AWX allows.
const BODY_LIMIT: usize = 5 << 20;
const BACKLOG: u32 = 4096;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub fn listen(simulator: Arc<Simulator>, tls: bool) -> io::Result<Aap> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(BACKLOG)?;
    let url = format!("{}://{}", if tls { "https" } else { "http" }, listener.local_addr()?);
    let (acceptor, ca_pem) = tls.then(self_signed).transpose().map_err(io::Error::other)?.unzip();
    let listener = tokio::spawn(accept(listener, acceptor, simulator.clone())).abort_handle();
    Ok(Aap { simulator, url, ca_pem, listener })
}

fn self_signed() -> Result<(TlsAcceptor, String), Error> {
    let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok((Arc::new(config).into(), made.cert.pem()))
}

async fn accept(listener: TcpListener, acceptor: Option<TlsAcceptor>, simulator: Arc<Simulator>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        simulator.state().counts.connections += 1;
        let mut down = simulator.down.subscribe();
        let connection = connect(stream, acceptor.clone(), simulator.clone());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = down.wait_for(|down| *down) => {}
                _ = connection => {}
            }
        });
    }
}

async fn connect(stream: TcpStream, acceptor: Option<TlsAcceptor>, simulator: Arc<Simulator>) -> Result<(), Error> {
    stream.set_nodelay(true)?;
    match acceptor {
        Some(acceptor) => serve(acceptor.accept(stream).await?, simulator).await,
        None => serve(stream, simulator).await,
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, simulator: Arc<Simulator>) -> Result<(), Error> {
    let service = service_fn(|request| exchange(simulator.clone(), request));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

/// An error closes the connection without a reply.
async fn exchange(
    simulator: Arc<Simulator>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Full<Bytes>>, Error> {
    let (head, body) = request.into_parts();
    let interceptor = {
        let mut state = simulator.state();
        *if head.method == Method::GET { &mut state.counts.reads } else { &mut state.counts.posts } += 1;
        state.interceptor.clone()
    };
    let body = Limited::new(body, BODY_LIMIT).collect().await?.to_bytes();
    let reply = match interceptor.and_then(|intercept| intercept(head.method.as_str(), &head.uri.to_string())) {
        Some(reply) => reply,
        None => {
            let authorization = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
            let request = api::ApiRequest {
                bearer: authorization.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned),
                path: head.uri.path().to_owned(),
                query: url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect(),
                method: head.method,
                body,
            };
            // In a task of its own, so that it outlives a client that gives up.
            tokio::spawn(api::answer(simulator, request)).await?
        }
    };
    match reply {
        Reply::HangUp => Err("told to hang up".into()),
        Reply::Silence => std::future::pending().await,
        Reply::Http { status, headers, body } => {
            let kind = if body.starts_with('{') { "application/json" } else { "text/html" };
            let head = http::Response::builder().status(status).header(header::CONTENT_TYPE, kind);
            Ok(headers.into_iter().fold(head, |head, (name, value)| head.header(name, value)).body(body.into())?)
        }
    }
}
