//! Why a wasm file cannot be run.

use std::io;
use std::net::SocketAddr;

/// A fault of the file or of its surroundings, found before any guest code has run.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read it: {0}")]
    Read(#[from] io::Error),
    #[error("not valid WebAssembly text: {0}")]
    Text(#[from] wat::Error),
    #[error("not a valid WebAssembly module: {}", .0.root_cause())]
    Invalid(wasmtime::Error),
    #[error("not a valid WebAssembly component: {}", .0.root_cause())]
    InvalidComponent(wasmtime::Error),
    #[error("it is a component, and the hosted backend runs only modules of WASI preview 1")]
    Component,
    #[error("it {0}, and the hosted backend runs only modules of WASI preview 1")]
    NotHosted(String),
    #[error("it imports {module:?} {name:?}, which Clathra does not provide")]
    MissingImport { module: String, name: String },
    #[error("it exports no function \"_start\" without parameters or results")]
    NoStart,
    #[error("{0:#}")]
    Unlinkable(wasmtime::Error),
    #[error("it does not export wasi:cli/run, of WASI 0.2")]
    NoRun,
    #[error("it is a handler of HTTP requests, and not a command")]
    Handler,
    #[error("it is not a component that exports wasi:http/incoming-handler, of WASI 0.2")]
    NoHandler,
    #[error("a component takes only UTF-8, which {0:?} is not")]
    NotUtf8(String),
    #[error("cannot start a thread for it: {0}")]
    Thread(io::Error),
    #[error("cannot open its directory {path:?}: {source}")]
    Preopen { path: String, source: io::Error },
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot load it: {0:#}")]
    Engine(wasmtime::Error),
}

impl LoadError {
    /// What the user can do about it.
    pub fn help(&self) -> Option<&'static str> {
        match self {
            Self::Component | Self::NotHosted(_) => {
                Some("use the default backend, `--backend linux`")
            }
            Self::MissingImport { .. } => {
                Some("a module may import the functions of \"wasi_snapshot_preview1\" and \"wali\"")
            }
            Self::NoStart => Some("build it as a command, with a main function, not as a library"),
            Self::Unlinkable(_) => {
                Some("a component may import WASI 0.2: the worlds wasi:cli and wasi:http")
            }
            Self::Handler => Some("use `clathra serve`"),
            Self::NoHandler => Some("for a command, use `clathra run`"),
            _ => None,
        }
    }
}
