//! A component's host functions, in a Wasmtime `Linker`, and the store data behind them.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::unix::ffi::OsStrExt;

use libos_base::engine::Launch;
use libos_base::policy::Service;
use wasmtime::Engine;
use wasmtime::component::{Component, InstancePre, Linker, ResourceTable};
use wasmtime_wasi::filesystem::WasiFilesystemCtx;
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::bindings::http::types::ErrorCode;
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, StreamContext};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use super::read_only;
use super::serve::Limiter;
use super::stdin::Stdin;
use crate::LoadError;
use crate::message::variable_name;

/// The most bytes in one write to a body, which the engine holds until the peer takes them.
const CHUNK: usize = 64 << 10;

/// Finds the imports of `component`. Commands and handlers have the same choice.
pub fn link(component: &Component) -> Result<InstancePre<Host>, LoadError> {
    let linker = linker(component.engine()).map_err(LoadError::Engine)?;
    linker.instantiate_pre(component).map_err(LoadError::Unlinkable)
}

/// All that a component can import.
pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Host>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    read_only::add_to_linker(&mut linker)?;
    Ok(linker)
}

/// What each instance starts with.
pub struct Environment {
    service: Option<Service>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    preopens: WasiFilesystemCtx,
}

impl Environment {
    pub fn new(launch: &Launch) -> Result<Self, LoadError> {
        let variable = |entry: &Vec<u8>| {
            let Ok(text) = str::from_utf8(entry) else {
                return Some(Err(LoadError::VariableNotUtf8(variable_name(entry))));
            };
            text.split_once('=').map(|(name, value)| Ok((name.into(), value.into())))
        };
        Ok(Self {
            service: launch.service,
            args: launch.args.iter().map(|arg| text(arg)).collect::<Result<_, _>>()?,
            env: launch.env.iter().filter_map(variable).collect::<Result<_, _>>()?,
            preopens: preopen(launch)?,
        })
    }

    pub fn host(&self) -> Host {
        let mut wasi = WasiCtx::builder();
        wasi.args(&self.args).envs(&self.env).inherit_stdout().inherit_stderr();
        wasi.inherit_network().allow_tcp(true).allow_udp(true).allow_ip_name_lookup(true);
        match self.service {
            Some(service) => wasi.max_random_size(service.request_memory),
            None => wasi.stdin(Stdin),
        };
        let mut wasi = wasi.build();
        wasi.filesystem().clone_from(&self.preopens);
        let mut resources = ResourceTable::new();
        // Their memory is limited, and not their number: JavaScript's runtime keeps a pollable for
        // each piece of a stream.
        resources.set_max_capacity(usize::MAX);
        Host { wasi, http: WasiHttpCtx::new(), hooks: Hooks, resources, limiter: None }
    }
}

fn preopen(launch: &Launch) -> Result<WasiFilesystemCtx, LoadError> {
    let mut wasi = WasiCtx::builder();
    // A command's thread has nothing to do but wait for its files. A server's has other requests.
    wasi.allow_blocking_current_thread(launch.service.is_none());
    for preopen in &launch.preopens {
        let path = OsStr::from_bytes(&preopen.path);
        let opened = wasi.preopened_dir(path, text(&preopen.name)?, FsPerms::ReadWrite);
        match opened.map_err(|error| error.downcast::<io::Error>()) {
            Ok(_) => {}
            // WASI has no way to hand over a mount of a single file.
            Err(Ok(source)) if source.kind() == ErrorKind::NotADirectory => {}
            Err(Ok(source)) => {
                return Err(LoadError::Preopen { path: path.display().to_string(), source });
            }
            Err(Err(error)) => return Err(LoadError::Engine(error)),
        }
    }
    Ok(wasi.build().filesystem().clone())
}

fn text(bytes: &[u8]) -> Result<String, LoadError> {
    String::from_utf8(bytes.into())
        .map_err(|_| LoadError::NotUtf8(String::from_utf8_lossy(bytes).into()))
}

/// The data of an instance's store.
pub struct Host {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    hooks: Hooks,
    pub resources: ResourceTable,
    /// A command has none: only the sandbox's limits bind it.
    pub limiter: Option<Limiter>,
}

impl Host {
    /// The bodies that the guest has begun, and has neither finished nor dropped.
    pub fn open_bodies(&mut self) -> impl Iterator<Item = &mut HostOutgoingBody> {
        self.resources.iter_mut().filter_map(|resource| resource.downcast_mut())
    }
}

impl Drop for Host {
    /// A body that went with the table would look whole to the peer.
    fn drop(&mut self) {
        for body in self.open_bodies() {
            let (unused, _) = HostOutgoingBody::new(StreamContext::Response, None, 1, 1);
            mem::replace(body, unused).abort();
        }
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.resources, hooks: &mut self.hooks }
    }
}

struct Hooks;

impl WasiHttpHooks for Hooks {
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK
    }

    /// Tells the policy's refusal from the peer's.
    fn p2_error_from_connect(&mut self, error: &io::Error) -> ErrorCode {
        match error.kind() {
            ErrorKind::PermissionDenied => ErrorCode::HttpRequestDenied,
            _ => ErrorCode::ConnectionRefused,
        }
    }
}
