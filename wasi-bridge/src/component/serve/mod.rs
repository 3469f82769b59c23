//! `clathra serve`: an HTTP/1 server that gives each request to a fresh instance of a `wasi:http`
//! component, as `wasmtime serve` does.
//!
//! Whatever an instance does, it ends by its deadline and stays within its [`Limiter`], and its
//! failure is that of its own request. A response that it has not finished never looks whole.

mod body;
mod connection;
mod exchange;
mod handler;
mod limiter;
mod pool;
mod resources;

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{future, thread};

use libos_base::engine::Launch;
use libos_base::policy::Service;
use libos_base::policy::activation::Inherited;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::{runtime, select, time};
use wasmtime::component::Component;

use self::handler::Handler;
pub use self::limiter::Limiter;
use super::{check_exports, exports};
use crate::LoadError;
use crate::command::Ending;

/// Further clients wait in the listener's backlog.
const MOST_CONNECTIONS: usize = 4096;
const BACKLOG: u32 = 4096;
/// The wait after a failure to accept, which as a rule is for lack of descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Serves `component` until a signal comes.
pub fn serve(
    component: Component,
    launch: &Launch,
    service: &Service,
) -> Result<Ending, LoadError> {
    check_exports(|interface| exports(&component, interface), launch)?;
    let pooled = launch.unpaged.is_none().then(|| pool::reload(&component, service));
    let component = pooled.flatten().unwrap_or(component);
    let handler = Arc::new(Handler::new(&component, launch, service)?);
    // With the usual soft limit, fewer clients are served at once.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let processors = thread::available_parallelism().map_or(1, NonZero::get);
    let mut runtime = runtime::Builder::new_multi_thread();
    runtime.worker_threads(processors.min(service.max_workers as usize)).enable_all();
    let runtime = runtime.build().map_err(LoadError::Thread)?;
    let mut addresses = vec![service.address];
    for address in Inherited::listeners(&launch.inherited) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    let outcome = runtime.block_on(run(handler, &addresses));
    // A thread may still be in a call that it made for an instance which is long gone.
    runtime.shutdown_background();
    outcome.map(|()| Ending::Exit(0))
}

async fn run(handler: Arc<Handler>, addresses: &[SocketAddr]) -> Result<(), LoadError> {
    let failed = |address| move |source| LoadError::Listen { address, source };
    let mut signals = Signals::new().map_err(failed(addresses[0]))?;
    let open = |&address| listen(address).map_err(failed(address));
    let listeners = addresses.iter().map(open).collect::<Result<_, _>>()?;
    addresses.iter().for_each(|address| log(format_args!("clathra: serving http://{address}")));

    // Each connection has a receiver for as long as it lasts.
    let stop = watch::Sender::new(false);
    select! {
        () = accept(listeners, &handler, &stop) => {}
        () = signals.next() => {}
    }
    stop.send_replace(true);
    let drain = async {
        stop.closed().await;
        handler.finished().await;
    };
    select! {
        () = drain => {}
        () = signals.next() => {}
    }
    Ok(())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(
    mut listeners: Vec<TcpListener>,
    handler: &Arc<Handler>,
    stop: &watch::Sender<bool>,
) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        // The listeners take turns to be asked first.
        listeners.rotate_left(1);
        let next = future::poll_fn(|context| {
            let mut outcomes = listeners.iter().map(|listener| listener.poll_accept(context));
            outcomes.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        match next.await {
            Ok((stream, _)) => {
                let connection = connection::serve(stream, handler.clone(), stop.subscribe());
                tokio::spawn(async move {
                    connection.await;
                    drop(permit);
                });
            }
            Err(error) => {
                log(format_args!("error: cannot accept a connection: {error}"));
                time::sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

/// The signals that ask the server to stop.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn log(message: impl Display) {
    // One write keeps the line whole. With standard error gone, the server carries on.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
