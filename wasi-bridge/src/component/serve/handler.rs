//! The call to `wasi:http/incoming-handler`: one request's concurrency permit, its store and
//! instance, and what the client gets if that fails.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use libos_base::engine::Launch;
use libos_base::policy::Service;
use tokio::sync::{Semaphore, oneshot};
use tokio::task;
use tokio::time::timeout;
use wasmtime::component::Component;
use wasmtime::{Engine, Store, UpdateDeadline};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::HyperOutgoingBody;

use super::connection::Busy;
use super::exchange::{Exchange, Failure};
use super::limiter::Budget;
use super::{body, resources};
use crate::LoadError;
use crate::command::describe;
use crate::component::host::{self, Environment, Host};
use crate::message::brief;

/// How long a request may wait for another to end.
const QUEUE: Duration = Duration::from_secs(1);
/// How long an instance may compute before others have their turn.
const SLICE: Duration = Duration::from_millis(10);

pub type Response = hyper::Response<HyperOutgoingBody>;
/// Where a guest sets its response.
type Outparam = oneshot::Sender<Result<Response, ErrorCode>>;

pub struct Handler {
    linked: ProxyPre<Host>,
    environment: Environment,
    service: Service,
    budget: Arc<Budget>,
    /// One for each instance that may run.
    permits: Arc<Semaphore>,
    ticker: Thread,
}

impl Handler {
    pub fn new(
        component: &Component,
        launch: &Launch,
        service: &Service,
    ) -> Result<Self, LoadError> {
        let linked = ProxyPre::new(host::link(component)?).map_err(LoadError::Engine)?;
        let all = service.max_requests as usize;
        let permits = Arc::new(Semaphore::new(all));
        let (engine, watched) = (component.engine().clone(), permits.clone());
        let ticker = thread::Builder::new().spawn(move || tick(&engine, &watched, all));
        Ok(Self {
            linked,
            environment: Environment::new(launch)?,
            service: *service,
            budget: Arc::new(Budget::new(service)),
            permits,
            ticker: ticker.map_err(LoadError::Thread)?.thread().clone(),
        })
    }

    /// How long an instance may run.
    pub fn deadline(&self) -> Duration {
        self.service.deadline
    }

    /// Returns as soon as there is a head to send. The instance runs on, and writes the body.
    pub async fn respond(self: Arc<Self>, request: Request<Incoming>, busy: Busy) -> Response {
        let exchange = Arc::new(Exchange::new(&request));
        let Ok(Ok(permit)) = timeout(QUEUE, self.permits.clone().acquire_owned()).await else {
            let why = format!("{} requests are running already", self.service.max_requests);
            return plain(exchange.report(Failure(StatusCode::SERVICE_UNAVAILABLE, why)));
        };
        self.ticker.unpark();

        let (outparam, response) = oneshot::channel();
        let instance = task::spawn({
            let exchange = exchange.clone();
            async move {
                let _held = (permit, busy);
                let mut store = self.store(exchange.clone());
                let outcome = self.run(&mut store, request, outparam, &exchange).await;
                // The bodies that are still open fail as the store goes, and must know why by then.
                exchange.end(outcome, store.data_mut().open_bodies().next().is_some());
            }
        });
        let status = match response.await {
            Ok(Ok(response)) => return body::check(response, exchange).await.unwrap_or_else(plain),
            Ok(Err(code)) => exchange.report(Failure::internal(format!(
                "it answered with the error {}",
                brief(format_args!("{code:?}"))
            ))),
            Err(_) => {
                // After a panic, which has been printed, the exchange has no ending.
                let _ = instance.await;
                exchange.failure("it ended without a response")
            }
        };
        plain(status)
    }

    /// Waits until no instance runs.
    pub async fn finished(&self) {
        let _all = self.permits.acquire_many(self.service.max_requests).await;
    }

    async fn run(
        &self,
        store: &mut Store<Host>,
        request: Request<Incoming>,
        outparam: Outparam,
        exchange: &Arc<Exchange>,
    ) -> Result<(), Failure> {
        let request = store.data_mut().http().new_incoming_request(Scheme::Http, request);
        let request =
            request.map_err(|error| Failure(StatusCode::BAD_REQUEST, error.to_string()))?;
        let told = exchange.clone();
        let set = move |response| {
            told.note_response();
            // The client may have gone.
            let _ = outparam.send(response);
        };
        let handle = async {
            let outparam = store.data_mut().http().new_response_outparam_from_callback(set)?;
            let proxy = self.linked.instantiate_async(&mut *store).await?;
            proxy.wasi_http_incoming_handler().call_handle(store, request, outparam).await
        };
        let deadline = self.service.deadline;
        match timeout(deadline, exchange.watch(handle)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) if matches!(error.downcast_ref(), Some(I32Exit(0))) => Ok(()),
            Ok(Err(error)) => Err(Failure::internal(describe(&error))),
            Err(_) => {
                let why = format!("it passed its deadline of {deadline:?}, which --deadline sets");
                Err(Failure(StatusCode::GATEWAY_TIMEOUT, why))
            }
        }
    }

    fn store(&self, exchange: Arc<Exchange>) -> Store<Host> {
        const GIVEN: &str = "it has been given a limiter";
        let mut store = Store::new(self.linked.engine(), self.environment.host());
        store.data_mut().limiter = Some(self.budget.limiter());
        store.limiter(|host| host.limiter.as_mut().expect(GIVEN));
        // The arguments of one call may name the same bytes many times over.
        store.set_hostcall_fuel(self.service.request_memory as usize);
        store.set_max_component_handles(resources::most_handles(self.service.request_memory));
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |mut store| {
            let host = store.data_mut();
            let bytes = resources::estimate_bytes(&mut host.resources);
            host.limiter.as_mut().expect(GIVEN).hold_resources(bytes)?;
            exchange.note_preemption();
            // Tokio's own way to yield also has it look at its sockets and timers.
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(task::yield_now())))
        });
        store
    }
}

/// Advances the epoch once a time slice, for as long as an instance holds a permit. This has a
/// thread of its own, since every other may be running a guest.
fn tick(engine: &Engine, permits: &Semaphore, all: usize) {
    loop {
        if permits.available_permits() == all {
            thread::park();
        }
        thread::sleep(SLICE);
        engine.increment_epoch();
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
