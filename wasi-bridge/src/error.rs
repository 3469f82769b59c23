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
    #[error("domain {name:?}: {source}")]
    Domain { name: String, source: Box<Self> },
    #[error("it imports {domain:?} {name:?}, and may not call that domain")]
    NotGranted { domain: String, name: String },
    #[error("it imports {domain:?} {name:?}, which is no entry point of that domain")]
    NoEntry { domain: String, name: String },
    #[error("it imports {domain:?} {name:?} as {wanted:?}, and the domain exports it as {found:?}")]
    Signature { domain: String, name: String, wanted: String, found: String },
    #[error("its module has changed while it was being loaded")]
    Changed,
    #[error("it is a component, and a domain must be a module")]
    ComponentDomain,
    #[error("cannot load it: {0:#}")]
    Engine(wasmtime::Error),
}

impl LoadError {
    pub(crate) fn in_domain(self, name: &str) -> Self {
        match self {
            Self::Domain { .. } => self,
            _ => Self::Domain { name: name.into(), source: Box::new(self) },
        }
    }

    /// The message, and under it any help.
    pub(crate) fn with_help(&self) -> String {
        format!("{self}{}", self.help().map(|it| format!("\n  help: {it}")).unwrap_or_default())
    }

    /// What the user can do about it.
    pub fn help(&self) -> Option<&'static str> {
        match self {
            Self::Component | Self::NotHosted(_) => {
                Some("use the default backend, `--backend linux`")
            }
            Self::Domain { source, .. } if matches!(**source, Self::MissingImport { .. }) => Some(
                "a domain may import the functions of \"wasi_snapshot_preview1\", \"clathra\" \
                 and the domains in its `calls`",
            ),
            Self::Domain { source, .. } => source.help(),
            Self::MissingImport { .. } => Some(
                "a module may import the functions of \"wasi_snapshot_preview1\" and \"wali\", \
                 and those of a manifest's domains",
            ),
            Self::NotGranted { .. } => Some("add the domain's name to the importer's `calls`"),
            Self::NoEntry { .. } => {
                Some("an entry point is an exported function of up to 16 integers or floats")
            }
            Self::Signature { .. } => {
                Some("these are the parameters and the results: i is i32, l i64, f f32 and d f64")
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
