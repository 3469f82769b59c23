//! A response body, streamed from the instance to the client.
//!
//! Its head is held back for as long as that costs nothing, so that an early failure can still have
//! its status. The end of its body is held back until the guest has finished it.

use std::future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame};
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, StatusCode};
use tokio::select;
use wasmtime_wasi_http::Error;
use wasmtime_wasi_http::p2::body::HyperOutgoingBody;

use super::exchange::Exchange;
use super::handler::Response;

/// Waits until the instance writes to the body, ends it, or waits for something itself. If the
/// response has failed by then, the error is the status to send in its place.
pub async fn check(response: Response, exchange: Arc<Exchange>) -> Result<Response, StatusCode> {
    let has_no_body = [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED];
    if exchange.method == Method::HEAD || has_no_body.contains(&response.status()) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let length = head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let mut body = Checked {
        body,
        status: head.status,
        exchange: exchange.clone(),
        due: length,
        next: None,
        state: State::Open,
    };
    select! {
        biased;
        () = future::poll_fn(|context| body.poll_next(context)) => {}
        // With that length, the head would be the whole response.
        () = exchange.waited(), if length != Some(0) => {}
    }
    match body.state {
        State::Failed(status) => Err(status),
        _ => Ok(Response::from_parts(head, body.boxed_unsync())),
    }
}

struct Checked {
    body: HyperOutgoingBody,
    status: StatusCode,
    exchange: Arc<Exchange>,
    /// How much of its `content-length` the guest has yet to write.
    due: Option<u64>,
    next: Option<Frame<Bytes>>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    Finished,
    Failed(StatusCode),
    /// It has failed, and the server has had its turn to send what came before.
    Flushed,
}

impl Checked {
    /// Ready when there is a frame that may be sent, or the body is no longer open.
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while self.state == State::Open && (self.next.is_none() || self.due == Some(0)) {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) => {
                    let length = frame.data_ref().map_or(0, Bytes::len) as u64;
                    self.due = self.due.map(|due| due.saturating_sub(length));
                    // Only trailers can follow the last of a known length, and HTTP/1 has no
                    // place for them there.
                    self.next.get_or_insert(frame);
                }
                None if self.due.is_none_or(|due| due == 0) => self.state = State::Finished,
                Some(Err(_)) if self.lacks_only_finish() => self.state = State::Finished,
                None | Some(Err(_)) => {
                    let why = "it did not finish its response's body, or that has the wrong length";
                    (self.next, self.state) = (None, State::Failed(self.exchange.failure(why)));
                }
            }
        }
        Poll::Ready(())
    }

    /// Whether the guest has returned with a body that can mislead nobody: it has its promised
    /// length, or its status tells of a failure. JavaScript's runtime answers an uncaught exception
    /// so.
    fn lacks_only_finish(&self) -> bool {
        self.due.map_or(self.status.is_server_error(), |due| due == 0)
            && self.exchange.returned_with_open_body()
    }
}

impl Body for Checked {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        ready!(self.poll_next(context));
        match self.state {
            State::Open | State::Finished => Poll::Ready(self.next.take().map(Ok)),
            // At an error hyper drops what it has buffered, which may be the head.
            State::Failed(_) => {
                self.state = State::Flushed;
                context.waker().wake_by_ref();
                Poll::Pending
            }
            State::Flushed => Poll::Ready(Some(Err(Error::HttpProtocolError))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.next.is_none() && self.body.is_end_stream()
    }
}
