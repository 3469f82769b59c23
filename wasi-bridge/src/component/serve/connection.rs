//! One client's connection, from its first byte to its close.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use tokio::net::TcpStream;
use tokio::select;
use tokio::sync::watch;
use tokio::time::{self, Instant};
use wasmtime_wasi_http::io::TokioIo;

use super::handler::Handler;

/// The most bytes in a request's line and headers together.
const HEAD_BYTES: usize = 64 << 10;
const MOST_HEADERS: usize = 100;
/// How long a connection may have no instance running for it. In that time its client must take the
/// rest of the last response, and send the head of the next request.
const IDLE: Duration = Duration::from_secs(30);

/// Answers requests until the client has gone or idled, or has been answered after `stop`.
pub async fn serve(stream: TcpStream, handler: Arc<Handler>, mut stop: watch::Receiver<bool>) {
    // A response's head and body may be written apart. If this fails, the client is gone.
    let _ = stream.set_nodelay(true);
    let activity = Activity(watch::Sender::new(Instant::now()));
    let respond = service_fn(|request| {
        let response = handler.clone().respond(request, activity.begin());
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut http = http1::Builder::new();
    http.max_header_size(HEAD_BYTES).max_headers(MOST_HEADERS).half_close(true);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), respond));

    // An error here is the client's, or else the handler has reported it.
    let mut idled = pin!(activity.idled());
    select! {
        _ = &mut connection => return,
        () = &mut idled => return,
        _ = stop.wait_for(|&stop| stop) => {}
    }
    connection.as_mut().graceful_shutdown();
    select! {
        _ = connection => {}
        () = idled => {}
    }
}

/// When a connection's last instance ended. Each one that still runs has a receiver.
struct Activity(watch::Sender<Instant>);

/// Keeps a connection from being idle.
pub struct Busy {
    ended: watch::Sender<Instant>,
    _running: watch::Receiver<Instant>,
}

impl Activity {
    fn begin(&self) -> Busy {
        Busy { ended: self.0.clone(), _running: self.0.subscribe() }
    }

    async fn idled(&self) {
        loop {
            self.0.closed().await;
            let ended = *self.0.borrow();
            time::sleep_until(ended + IDLE).await;
            if self.0.is_closed() && *self.0.borrow() == ended {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.ended.send_replace(Instant::now());
    }
}
