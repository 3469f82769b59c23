//! WASI preview 1, as Linux system calls.
//!
//! A WASI descriptor is the kernel's descriptor, and the kernel resolves every path. The functions
//! fail with Linux's error numbers, which become WASI's on the way out.

mod beneath;
mod buffers;
mod descriptors;
mod directory;
pub(crate) mod errno;
mod fd_state;
mod io;
mod link;
mod metadata;
mod paths;
mod poll;
mod preopens;
mod process;
mod rights;
mod sockets;
mod time;
mod unstable;

use std::net::SocketAddr;
use std::sync::Arc;

use fd_state::FdStates;
use libos_base::abi::Result;
use libos_base::abi::fs::Fd;
use libos_base::engine::Launch;
use libos_base::policy::{Preopen, activation};
pub use link::{add_imports, add_to_linker, provides};
use wasi_common::snapshots::preview_1::types;
use wasmtime::{Extern, Module};

use crate::adapt::WALI;
use crate::memory::Span;
use crate::syscalls::Syscalls;
use crate::{Kernel, LoadError};

/// The name under which a guest imports these functions.
pub const MODULE: &str = "wasi_snapshot_preview1";
/// That of preview 0.
const UNSTABLE: &str = "wasi_unstable";

/// The error that unwinds a guest which has called `proc_exit`, with its status.
#[derive(Debug, thiserror::Error)]
#[error("the guest exited with status {0}")]
pub struct Exit(pub u32);

/// A guest thread's WASI state. Clones belong to the same process.
#[derive(Clone)]
pub struct Wasi<K> {
    kernel: K,
    process: Arc<Process>,
    memory: Option<Extern>,
}

struct Process {
    args: Vec<Vec<u8>>,
    env: Vec<Vec<u8>>,
    fd_states: FdStates,
}

impl<K: Kernel> Wasi<K> {
    /// Prepares the process that `kernel` belongs to for `module`. If that uses WASI, the launch's
    /// directories are opened as descriptors 3 and up, and then its listeners.
    pub fn new(kernel: K, module: &Module, launch: &Launch) -> Result<Self, LoadError> {
        let makes_its_own = module.imports().any(|import| import.module() == WALI);
        // A C library for WALI may still ask WASI for its arguments and variables.
        let is_about_strings =
            |name: &str| name.starts_with("args_") || name.starts_with("environ_");
        let mut imports = module.imports().filter(|it| provides(it.module(), it.name()));
        if imports.all(|import| makes_its_own && is_about_strings(import.name())) {
            return Self::open(kernel, launch, &[], &[]);
        }
        let accepts = module.imports().any(|import| import.name() == "sock_accept");
        let listeners = if accepts && !makes_its_own { &launch.listeners[..] } else { &[] };
        // The directories take the numbers of inherited sockets, which come again as listeners.
        let mut launch = launch.clone();
        for fd in (activation::FIRST_FD..).take(launch.inherited.len()) {
            let _ = kernel.close(Fd(fd));
            launch.env.retain(|entry| !activation::is_variable(entry));
        }
        Self::open(kernel, &launch, &launch.preopens, listeners)
    }

    /// As [`new`](Self::new), for any module: all the directories and listeners are opened.
    pub fn for_any_module(kernel: K, launch: &Launch) -> Result<Self, LoadError> {
        Self::open(kernel, launch, &launch.preopens, &launch.listeners)
    }

    /// For a module that is no program. It has no arguments or variables, and its preopens are
    /// these descriptors of `kernel`, with their names.
    pub(crate) fn of_library(kernel: K, preopens: &[(Fd, &[u8])]) -> Self {
        let fd_states = FdStates::default();
        preopens.iter().for_each(|&(fd, name)| fd_states.set_name(fd, name));
        let process = Process { args: Vec::new(), env: Vec::new(), fd_states };
        Self { kernel, process: Arc::new(process), memory: None }
    }

    pub(crate) fn kernel(&self) -> &K {
        &self.kernel
    }

    fn open(
        kernel: K,
        launch: &Launch,
        preopens: &[Preopen],
        listeners: &[SocketAddr],
    ) -> Result<Self, LoadError> {
        let fd_states = FdStates::default();
        preopens::open_all(&kernel, &fd_states, preopens, listeners)?;
        let process = Process { args: launch.args.clone(), env: launch.env.clone(), fd_states };
        Ok(Self { kernel, process: Arc::new(process), memory: None })
    }

    /// Names the memory of the only instance that will call. Until then, each call looks up its
    /// caller's export `memory`, which costs more than the rest of the way to the kernel.
    pub fn bind(&mut self, memory: Extern) {
        self.memory = Some(memory);
    }
}

/// What a function works with, during one call from the guest.
struct Call<'a, K> {
    kernel: &'a K,
    process: &'a Process,
    memory: Span,
}

impl<K> Call<'_, K> {
    /// Fails if the guest has given up any of these rights over `fd`.
    #[inline]
    fn require(&self, fd: Fd, rights: types::Rights) -> Result {
        match self.process.fd_states.limit(fd) {
            Some(limit) if !limit.base.contains(rights) => Err(errno::NOTCAPABLE),
            _ => Ok(()),
        }
    }
}
