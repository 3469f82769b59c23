//! One client's HTTP/1 connection, served by hyper, with its idle timeout and its lingering close.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_LENGTH;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Version};
use rustix::net::sockopt::set_socket_linger;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::select;
use tokio::sync::watch;
use tokio::time::{self, Instant};
use wasmtime_wasi_http::io::TokioIo;

use super::handler::Handler;

/// The most bytes in a request's line and headers together.
const HEAD_BYTES: usize = 64 << 10;
const MOST_HEADERS: usize = 100;
/// How long a connection may have no instance running for it, and nothing to send.
const IDLE: Duration = Duration::from_secs(30);

/// Answers requests until the client has gone or idled, or has been answered after `stop`.
pub async fn serve(mut stream: TcpStream, handler: Arc<Handler>, mut stop: watch::Receiver<bool>) {
    // A response's head and body may be written apart. If this fails, the client is gone.
    let _ = stream.set_nodelay(true);
    let activity = Activity::new();
    let Some(outcome) = serve_requests(&mut stream, &activity, handler, &mut stop).await else {
        return;
    };
    if activity.ends_by_closing.load(Ordering::Relaxed) {
        // An error here is the client's, or else the handler has reported it.
        if outcome.is_err() || set_socket_linger(&stream, None).is_err() {
            return;
        }
    }
    // To close with part of a request unread would reset the connection, and lose the response.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    select! {
        _ = time::timeout(IDLE, linger) => {}
        _ = stop.wait_for(|&stop| stop) => {}
    }
}

/// `None` if the client has idled.
async fn serve_requests(
    stream: &mut TcpStream,
    activity: &Activity,
    handler: Arc<Handler>,
    stop: &mut watch::Receiver<bool>,
) -> Option<hyper::Result<()>> {
    let respond = service_fn(|request: Request<Incoming>| {
        let has_chunks = request.version() > Version::HTTP_10;
        let response = handler.clone().respond(request, activity.begin());
        async move {
            let response = response.await;
            let has_length = response.headers().contains_key(CONTENT_LENGTH)
                || response.body().size_hint().exact().is_some();
            activity.ends_by_closing.store(!has_chunks && !has_length, Ordering::Relaxed);
            Ok::<_, Infallible>(response)
        }
    });
    let (reader, half) = stream.split();
    let socket = TokioIo::new(tokio::io::join(reader, Writer { half, activity, resets: false }));
    let mut http = http1::Builder::new();
    http.max_header_size(HEAD_BYTES).max_headers(MOST_HEADERS).half_close(true);
    let mut connection = pin!(http.serve_connection(socket, respond));

    let mut idled = pin!(activity.idled(handler.deadline()));
    select! {
        outcome = &mut connection => return Some(outcome),
        () = &mut idled => return None,
        _ = stop.wait_for(|&stop| stop) => {}
    }
    connection.as_mut().graceful_shutdown();
    select! {
        outcome = connection => Some(outcome),
        () = idled => None,
    }
}

struct Activity {
    /// When an instance last ended, or the client last made room. Each instance has a receiver.
    latest: watch::Sender<Instant>,
    /// The client has yet to make room for more of a response.
    is_blocked: AtomicBool,
    /// The response has neither a length nor chunks, as in HTTP/1.0.
    ends_by_closing: AtomicBool,
}

/// Keeps a connection from being idle.
pub struct Busy {
    latest: watch::Sender<Instant>,
    _running: watch::Receiver<Instant>,
}

impl Activity {
    fn new() -> Self {
        let (is_blocked, ends_by_closing) = Default::default();
        Self { latest: watch::Sender::new(Instant::now()), is_blocked, ends_by_closing }
    }

    fn begin(&self) -> Busy {
        Busy { latest: self.latest.clone(), _running: self.latest.subscribe() }
    }

    /// For the end of a response, a client has as long as an instance could have waited for it.
    async fn idled(&self, deadline: Duration) {
        loop {
            self.latest.closed().await;
            let is_blocked = self.is_blocked.load(Ordering::Relaxed);
            let limit = if is_blocked { deadline.max(IDLE) } else { IDLE };
            let Some(left) = limit.checked_sub(self.latest.borrow().elapsed()) else { return };
            time::sleep(left.min(IDLE)).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.latest.send_replace(Instant::now());
    }
}

/// The way to the client.
struct Writer<'a> {
    half: WriteHalf<'a>,
    activity: &'a Activity,
    /// Whether closing the socket would reset the connection.
    resets: bool,
}

impl AsyncWrite for Writer<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // Only a reset can tell such a client that the body was cut, whatever has cut it.
        let resets = self.activity.ends_by_closing.load(Ordering::Relaxed);
        if resets != self.resets {
            set_socket_linger(self.half.as_ref(), resets.then_some(Duration::ZERO))?;
            self.resets = resets;
        }
        let outcome = Pin::new(&mut self.half).poll_write(context, bytes);
        let was_blocked = self.activity.is_blocked.swap(outcome.is_pending(), Ordering::Relaxed);
        if was_blocked && outcome.is_ready() {
            self.activity.latest.send_replace(Instant::now());
        }
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_shutdown(context)
    }
}
