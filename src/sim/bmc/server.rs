//! Listeners and connections.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::body::Body;
use http::Response;
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::HandshakeKind;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::{Bmc, Certificate, Options, Quirk, Request, service::Service};

const FIRST_RACK_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
const SHORT_HELLO_BYTES: usize = 300;
const REQUEST_LIMIT: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Up,
    Hung,
    Down,
}

/// Closes a listener when dropped.
pub type Listening = AbortOnDropHandle<()>;

/// Many BMCs behind one listener, each at its own address in 127.0.0.0/8. Needs Linux.
pub struct Rack {
    port: u16,
    services: Arc<Mutex<Vec<Weak<Service>>>>,
    listening: Arc<Listening>,
}

impl Rack {
    pub async fn start() -> io::Result<Self> {
        // Only the wildcard address covers all of 127.0.0.0/8. The device keeps it off the network.
        let socket = TcpSocket::new_v4()?;
        #[cfg(target_os = "linux")]
        socket.bind_device(Some(b"lo"))?;
        socket.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        let port = socket.local_addr()?.port();
        let services = Arc::<Mutex<Vec<Weak<Service>>>>::default();
        let known = services.clone();
        let listening = accept(socket.listen(65_535)?, move |address| {
            let IpAddr::V4(address) = address else { return None };
            let index = address.to_bits().checked_sub(FIRST_RACK_ADDRESS.to_bits())?;
            known.lock().get(index as usize)?.upgrade()
        });
        Ok(Self { port, services, listening })
    }

    pub fn add(&self, options: Options) -> Bmc {
        let service = Service::new(options);
        let mut services = self.services.lock();
        let address = Ipv4Addr::from_bits(FIRST_RACK_ADDRESS.to_bits() + services.len() as u32);
        services.push(Arc::downgrade(&service));
        Bmc { service, address: SocketAddr::from((address, self.port)), _listening: self.listening.clone() }
    }
}

pub async fn listen_alone(options: Options) -> io::Result<Bmc> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (service, address) = (Service::new(options), listener.local_addr()?);
    let only = service.clone();
    Ok(Bmc { service, address, _listening: accept(listener, move |_| Some(only.clone())) })
}

fn accept(
    listener: TcpListener,
    service_at: impl Fn(IpAddr) -> Option<Arc<Service>> + Send + 'static,
) -> Arc<Listening> {
    let accepting = tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    if let Some(service) = socket.local_addr().ok().and_then(|local| service_at(local.ip())) {
                        tokio::spawn(serve_until_down(service, socket));
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "a simulated BMC cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Arc::new(AbortOnDropHandle::new(accepting))
}

async fn serve_until_down(service: Arc<Service>, socket: TcpStream) {
    {
        let totals = &mut service.state().totals;
        totals.connections += 1;
        totals.open_connections += 1;
    }
    let mut availability = service.availability.subscribe();
    let serving = async {
        socket.set_nodelay(true)?;
        match &service.options.tls {
            Some(certificate) => serve(&service, shake_hands(&service, certificate, socket).await?).await,
            None => serve(&service, socket).await,
        }
    };
    // However a connection ends, it is the client's business.
    tokio::select! {
        biased;
        _ = availability.wait_for(|now| *now == Availability::Down) => {}
        _ = serving => {}
    }
    service.state().totals.open_connections -= 1;
}

async fn shake_hands(
    service: &Service,
    certificate: &Certificate,
    socket: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let needs_short_hello = service.state().has(Quirk::NeedsShortHello);
    if needs_short_hello && socket.peek(&mut [0; SHORT_HELLO_BYTES + 1]).await? > SHORT_HELLO_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let stream = certificate.acceptor().accept(socket).await?;
    service.state().totals.resumed += usize::from(stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed));
    Ok(stream)
}

async fn serve(service: &Arc<Service>, socket: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let used = AtomicBool::new(false);
    let handler = service_fn(|request| respond(service.clone(), request, used.swap(true, Ordering::Relaxed)));
    let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), handler);
    let is_abrupt = service.state().has(Quirk::NoContentLength);
    if is_abrupt { connection.without_shutdown().await.map(drop) } else { connection.await }.map_err(io::Error::other)
}

async fn respond(service: Arc<Service>, request: http::Request<Incoming>, reused: bool) -> io::Result<Response<Body>> {
    if reused && service.state().has(Quirk::DropsReusedConnections) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    service.state().totals.requests += 1;
    let (head, body) = request.into_parts();
    let body = Limited::new(body, REQUEST_LIMIT).collect().await.map_err(io::Error::other)?.to_bytes();
    let request = Request { method: head.method, path: head.uri.to_string(), headers: head.headers, body };
    service.availability.subscribe().wait_for(|now| *now == Availability::Up).await.map_err(io::Error::other)?;
    let with_length = !service.state().has(Quirk::NoContentLength);
    // In a task of its own, because a real BMC finishes a request whose sender has gone.
    tokio::spawn(service.answer(request)).await?.into_response(with_length)
}
