//! The state of one request and its response, shared by the instance and the connection that waits
//! for it.

use std::future;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::{Method, Request, StatusCode, Uri};
use tokio::sync::Notify;

use super::log;
use crate::message::{brief, quoted};

/// One request, and its response.
pub struct Exchange {
    pub method: Method,
    uri: Uri,
    has_responded: AtomicBool,
    is_preempted: AtomicBool,
    waits: Notify,
    ending: OnceLock<Ending>,
}

enum Ending {
    Returned {
        with_open_body: bool,
    },
    /// That has been reported.
    Failed(StatusCode),
}

/// Why an instance did not do its job, and what its client is told if it still can be.
pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn internal(why: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.into())
    }
}

impl Exchange {
    pub fn new<B>(request: &Request<B>) -> Self {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (has_responded, is_preempted, waits, ending) = Default::default();
        Self { method, uri, has_responded, is_preempted, waits, ending }
    }

    /// The instance has set its response.
    pub fn note_response(&self) {
        self.has_responded.store(true, Ordering::Relaxed);
    }

    /// The instance is about to stop at the end of its time slice, which is no wait.
    pub fn note_preemption(&self) {
        self.is_preempted.store(true, Ordering::Relaxed);
    }

    /// Runs the `instance`, and notes when it waits.
    pub async fn watch<T>(&self, instance: impl Future<Output = T>) -> T {
        let mut instance = pin!(instance);
        future::poll_fn(|context| {
            let outcome = instance.as_mut().poll(context);
            let waits = outcome.is_pending() && !self.is_preempted.swap(false, Ordering::Relaxed);
            if waits && self.has_responded.load(Ordering::Relaxed) {
                self.waits.notify_one();
            }
            outcome
        })
        .await
    }

    /// Returns once the instance has set its response, and has then waited for something.
    pub async fn waited(&self) {
        self.waits.notified().await;
    }

    pub fn end(&self, outcome: Result<(), Failure>, with_open_body: bool) {
        self.ending.get_or_init(|| match outcome {
            Ok(()) => Ending::Returned { with_open_body },
            Err(failure) => Ending::Failed(self.report(failure)),
        });
    }

    pub fn returned_with_open_body(&self) -> bool {
        matches!(self.ending.get(), Some(Ending::Returned { with_open_body: true }))
    }

    /// The status of a response that has gone wrong. `why` is reported, unless the instance has
    /// failed.
    pub fn failure(&self, why: &str) -> StatusCode {
        match self.ending.get() {
            Some(&Ending::Failed(status)) => status,
            _ => self.report(Failure::internal(why)),
        }
    }

    pub fn report(&self, Failure(status, why): Failure) -> StatusCode {
        log(format_args!("error: {} {}: {why}", brief(&self.method), quoted(self.uri.path())));
        status
    }
}
