//! One socket to a BMC.
//!
//! hyper borrows it for one request at a time. Its buffers take twice as much memory as TLS does, and thousands of
//! event streams must not hold those while they wait.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    io::{self, Cursor},
    mem::MaybeUninit,
    pin::{Pin, pin},
    task::Poll,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, Uri, response::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use reqwest::Body;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::client::TlsStream;
use tokio_util::{either::Either, io::StreamReader};
use tower_service::Service;

use super::{faults, sockets::PoolSlot};
use crate::{config::Trust, fault::Fault};

/// For a reply or an event.
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// The kernel probes a quiet event stream after this long, and gives up after three probes.
const KEEPALIVE: Duration = Duration::from_secs(60);
const KEEPALIVE_GAP: Duration = Duration::from_secs(15);
const READ_BYTES: usize = 16 << 10;
const READS_IN_A_ROW: usize = 16;

pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Connection {
    pub socket: Socket,
    pub trust: Trust,
    pub _slot: PoolSlot,
}

/// As much of a reply as has come.
#[derive(Default)]
pub struct Received {
    pub head: Option<Parts>,
    pub body: Vec<u8>,
}

pub async fn dial(origin: Uri, limit: Duration, is_for_events: bool) -> Result<TcpStream, Fault> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(limit));
    if is_for_events {
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE_GAP));
        connector.set_keepalive_retries(Some(3));
    }
    connector.call(origin).await.map(TokioIo::into_inner).map_err(|error| faults::from_transport(&error))
}

impl Connection {
    /// Returns whether the connection can take another request. It cannot if the body was not wanted.
    pub async fn fetch(
        &mut self,
        request: Request<Body>,
        wants_body: impl FnOnce(&Parts) -> bool,
        received: &mut Received,
    ) -> Result<bool, Fault> {
        let (mut sender, driving) = speak_http(&mut self.socket).await?;
        let fetching = async {
            let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
            if !wants_body(received.head.insert(head)) {
                return Ok(false);
            }
            read_body(body, &mut received.body).await?;
            Ok(!sender.is_closed())
        };
        beside(driving, fetching).await
    }

    /// Leaves all of the body in the socket, for `read_some`.
    pub async fn fetch_head(&mut self, request: Request<Body>) -> Result<Parts, Fault> {
        let (reader, writer) = tokio::io::split(&mut self.socket);
        let head = stream::try_unfold((reader, [0; 3]), |(mut reader, last)| async move {
            if matches!(last, [_, b'\n', b'\n'] | [b'\n', b'\r', b'\n']) {
                return pending::<io::Result<_>>().await;
            }
            let byte = reader.read_u8().await?;
            Ok(Some((Cursor::new([byte]), (reader, [last[1], last[2], byte]))))
        });
        let (mut sender, driving) = speak_http(tokio::io::join(StreamReader::new(head.boxed()), writer)).await?;
        let response = beside(driving, sender.send_request(request)).await;
        response.map(|response| Response::into_parts(response).0).map_err(broken)
    }

    /// Waits for bytes without a buffer, and shows `take` those that have come. Returns false at the end.
    pub async fn read_some(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            for done in 0..READS_IN_A_ROW {
                let mut buffer = ReadBuf::uninit(&mut space);
                match Pin::new(&mut self.socket).poll_read(context, &mut buffer) {
                    Poll::Pending if done == 0 => return Poll::Pending,
                    Poll::Pending => break,
                    Poll::Ready(Ok(())) if !buffer.filled().is_empty() => take(buffer.filled()),
                    Poll::Ready(_) => return Poll::Ready(false),
                }
            }
            Poll::Ready(true)
        })
        .await
    }
}

impl Drop for Connection {
    /// A server may refuse to resume a session that ended without TLS's last word.
    fn drop(&mut self) {
        if let Socket::Right(tls) = &mut self.socket {
            tls.get_mut().1.send_close_notify();
            tls.flush().now_or_never();
        }
    }
}

/// Requests make progress only while the future is polled.
async fn speak_http(
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<(http1::SendRequest<Body>, impl Future<Output = Infallible>), Fault> {
    let mut builder = http1::Builder::new();
    builder.title_case_headers(true).ignore_invalid_headers_in_responses(true).writev(false);
    let (sender, mut connection) = builder.handshake(TokioIo::new(socket)).await.map_err(broken)?;
    Ok((sender, async move {
        // A failure also reaches the request, at the latest when this is dropped.
        poll_fn(|context| connection.poll_without_shutdown(context)).await.ok();
        drop(connection);
        pending().await
    }))
}

async fn beside<T>(driving: impl Future<Output = Infallible>, work: impl Future<Output = T>) -> T {
    let (mut driving, mut work) = (pin!(driving), pin!(work));
    poll_fn(|context| {
        let Poll::Pending = driving.as_mut().poll(context);
        work.as_mut().poll(context)
    })
    .await
}

async fn read_body(mut body: Incoming, bytes: &mut Vec<u8>) -> Result<(), Fault> {
    while let Some(frame) = body.frame().await {
        let chunk = frame.map_err(broken)?.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > MAX_REPLY_BYTES {
            bytes.clear();
            return Err(faults::transient("The BMC's reply is over the limit of 4 MiB. If that lasts, restart it."));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}

fn broken(error: hyper::Error) -> Fault {
    faults::from_transport(&error)
}
