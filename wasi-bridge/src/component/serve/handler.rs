//! One request: its turn, its instance, and what the client gets if that fails.

use std::mem;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use libos_core::abi::engine::{Launch, Service};
use tokio::sync::{Semaphore, oneshot};
use tokio::task;
use tokio::time::timeout;
use wasmtime::component::{Component, ResourceTable};
use wasmtime::{Engine, Store, UpdateDeadline};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, HyperOutgoingBody, StreamContext};

use super::allowance::Budget;
use super::connection::Busy;
use super::log;
use crate::LoadError;
use crate::command::describe;
use crate::component::host::{self, Host, Surroundings};

/// How long a request may wait for another to end.
const QUEUE: Duration = Duration::from_secs(1);
/// How long an instance may compute before others have their turn.
const SLICE: Duration = Duration::from_millis(10);
/// How many streams, descriptors and the like an instance may hold.
const MOST_RESOURCES: usize = 1024;

type Response = hyper::Response<HyperOutgoingBody>;
/// Where a guest sets its response.
type Outparam = oneshot::Sender<Result<Response, ErrorCode>>;

pub struct Handler {
    linked: ProxyPre<Host>,
    surroundings: Surroundings,
    service: Service,
    budget: Arc<Budget>,
    /// One for each instance that may run.
    places: Arc<Semaphore>,
    ticker: Thread,
}

/// Why an instance did not do its job, and what its client is told if it still can be.
struct Failure(StatusCode, String);

impl Handler {
    pub fn new(
        component: &Component,
        launch: &Launch,
        service: &Service,
    ) -> Result<Self, LoadError> {
        let linked = ProxyPre::new(host::link(component)?).map_err(LoadError::Engine)?;
        let all = service.max_requests as usize;
        let places = Arc::new(Semaphore::new(all));
        let (engine, watched) = (component.engine().clone(), places.clone());
        let ticker = thread::Builder::new().spawn(move || tick(&engine, &watched, all));
        Ok(Self {
            linked,
            surroundings: Surroundings::new(launch)?,
            service: *service,
            budget: Arc::new(Budget::new(service)),
            places,
            ticker: ticker.map_err(LoadError::Thread)?.thread().clone(),
        })
    }

    /// Returns as soon as there is a head to send. The instance runs on, and writes the body.
    pub async fn respond(self: Arc<Self>, request: Request<Incoming>, busy: Busy) -> Response {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let report = move |Failure(status, why)| {
            log(format_args!("error: {method} {:?}: {why}", uri.path()));
            status
        };
        let Ok(Ok(place)) = timeout(QUEUE, self.places.clone().acquire_owned()).await else {
            let why = format!("{} requests are running already", self.service.max_requests);
            return plain(report(Failure(StatusCode::SERVICE_UNAVAILABLE, why)));
        };
        self.ticker.unpark();

        let (outparam, response) = oneshot::channel();
        let instance = task::spawn({
            let report = report.clone();
            async move {
                let _held = (place, busy);
                self.run(request, outparam).await.map_err(report)
            }
        });
        let why = match response.await {
            Ok(Ok(response)) => return response,
            Ok(Err(code)) => format!("it answered with the error {code:?}"),
            Err(_) => match instance.await {
                Ok(Err(status)) => return plain(status),
                Ok(Ok(())) | Err(_) => "it ended without a response".into(),
            },
        };
        plain(report(Failure(StatusCode::INTERNAL_SERVER_ERROR, why)))
    }

    /// Waits until no instance runs.
    pub async fn finished(&self) {
        let _all = self.places.acquire_many(self.service.max_requests).await;
    }

    async fn run(&self, request: Request<Incoming>, outparam: Outparam) -> Result<(), Failure> {
        let mut store = self.store();
        let request = store.data_mut().http().new_incoming_request(Scheme::Http, request);
        let request =
            request.map_err(|error| Failure(StatusCode::BAD_REQUEST, error.to_string()))?;
        let handle = async {
            let outparam = store.data_mut().http().new_response_outparam(outparam)?;
            let proxy = self.linked.instantiate_async(&mut store).await?;
            proxy.wasi_http_incoming_handler().call_handle(&mut store, request, outparam).await
        };
        let deadline = self.service.deadline;
        let outcome = timeout(deadline, handle).await;
        abort_bodies(&mut store.data_mut().resources);
        match outcome {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) if matches!(error.downcast_ref(), Some(I32Exit(0))) => Ok(()),
            Ok(Err(error)) => Err(Failure(StatusCode::INTERNAL_SERVER_ERROR, describe(&error))),
            Err(_) => {
                let why = format!("it passed its deadline of {deadline:?}");
                Err(Failure(StatusCode::GATEWAY_TIMEOUT, why))
            }
        }
    }

    fn store(&self) -> Store<Host> {
        let mut store = Store::new(self.linked.engine(), self.surroundings.host());
        store.data_mut().resources.set_max_capacity(MOST_RESOURCES);
        store.data_mut().allowance = Some(self.budget.allowance());
        store.limiter(|host| host.allowance.as_mut().expect("it has just been given one"));
        // The arguments of one call may name the same bytes many times over.
        store.set_hostcall_fuel(self.service.request_memory as usize);
        store.set_epoch_deadline(1);
        // Tokio's own way to yield also has it look at its sockets and timers.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(task::yield_now())))
        });
        store
    }
}

/// Ends a time slice again and again, for as long as an instance holds a place. This has a thread of
/// its own, since every other may be running a guest.
fn tick(engine: &Engine, places: &Semaphore, all: usize) {
    loop {
        if places.available_permits() == all {
            thread::park();
        }
        thread::sleep(SLICE);
        engine.increment_epoch();
    }
}

/// A body that is merely dropped would look whole to the peer, though the guest never finished it.
fn abort_bodies(resources: &mut ResourceTable) {
    for body in resources.iter_mut().filter_map(|it| it.downcast_mut::<HostOutgoingBody>()) {
        let (unused, _) = HostOutgoingBody::new(StreamContext::Response, None, 1, 1);
        mem::replace(body, unused).abort();
    }
}

/// A response that gives its status, and nothing of the cause.
fn plain(status: StatusCode) -> Response {
    let body = Full::from(format!("{status}\n")).map_err(|never| match never {});
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
