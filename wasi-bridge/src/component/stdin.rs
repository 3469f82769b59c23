//! A command's standard input, as an `input-stream` of `wasi:io`.
//!
//! Wasmtime's own takes a thread, for which `--max-procs` may leave no room. It also reads ahead,
//! so that whoever reads the stream after the guest has ended would miss bytes.

use std::io;
use std::sync::OnceLock;

use hyper::body::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, Interest};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::cli::{IsTerminal, StdinStream};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamError, StreamResult};

/// The most bytes in one read.
const CHUNK: usize = 64 << 10;

/// The stream is other processes' too, so it stays blocking, and is read only when it is ready.
pub struct Stdin;

/// After an error, a read will tell of it.
fn is_ready() -> bool {
    let stdin = io::stdin();
    let now = Timespec::default();
    retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&now))) != Ok(0)
}

#[async_trait]
impl Pollable for Stdin {
    async fn ready(&mut self) {
        // A guest may have many streams, and `epoll` takes a descriptor once.
        static WATCHED: OnceLock<Option<AsyncFd<io::Stdin>>> = OnceLock::new();
        while !is_ready() {
            // SAFETY: nothing in the engine closes or replaces a component's standard input.
            let watch =
                || unsafe { AsyncFd::register_with_interest(io::stdin(), Interest::READABLE) };
            let Some(watched) = WATCHED.get_or_init(|| watch().ok()) else { return };
            let Ok(mut readiness) = watched.readable().await else { return };
            readiness.clear_ready();
        }
    }
}

impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        if size == 0 || !is_ready() {
            return Ok(Bytes::new());
        }
        let mut bytes = vec![0; size.min(CHUNK)];
        match retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes)) {
            Ok(0) => Err(StreamError::Closed),
            Ok(count) => Ok(Bytes::from(bytes).slice(..count)),
            Err(Errno::AGAIN) => Ok(Bytes::new()),
            Err(error) => Err(StreamError::LastOperationFailed(io::Error::from(error).into())),
        }
    }
}

impl IsTerminal for Stdin {
    fn is_terminal(&self) -> bool {
        io::stdin().is_terminal()
    }
}

impl StdinStream for Stdin {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(Self)
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(tokio::io::stdin())
    }
}
