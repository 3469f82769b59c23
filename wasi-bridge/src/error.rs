//! [`LoadError`]: why a wasm file cannot be compiled, linked or instantiated.

use std::io;
use std::net::SocketAddr;

use libos_base::engine::Launch;

use crate::message::{brief, quoted};

/// A fault of the file or of its surroundings, found before any guest code has run.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read it: {0}")]
    Read(#[from] io::Error),
    #[error("it is larger than {} GiB", Launch::MAX_FILE_SIZE >> 30)]
    TooLarge,
    #[error("not valid WebAssembly text: {0}")]
    Text(String),
    #[error("not a valid WebAssembly module: {}", brief(.0.root_cause()))]
    Invalid(wasmtime::Error),
    #[error("not a valid WebAssembly component: {}", brief(.0.root_cause()))]
    InvalidComponent(wasmtime::Error),
    #[error("it uses legacy exception handling, which Wasmtime does not run")]
    LegacyExceptions,
    #[error("it uses a proposal that Clathra does not enable: {}", brief(.0))]
    Unsupported(String),
    #[error("it is a component, and the hosted backend runs only modules of WASI preview 1")]
    Component,
    #[error("it {0}, and the hosted backend runs only modules of WASI preview 1")]
    NotHosted(String),
    #[error("it has a shared memory, which the hosted backend does not allow")]
    SharedMemory,
    #[error("it imports {} {}, which Clathra does not provide", quoted(.module), quoted(.name))]
    MissingImport { module: String, name: String },
    #[error("it exports no function \"_start\" without parameters or results")]
    NoStart,
    #[error("it exports no function {}", quoted(.0))]
    NoExport(String),
    #[error("cannot invoke {}: {why}", quoted(.name))]
    Arguments { name: String, why: String },
    #[error("it is a component, and --invoke calls only the exports of a module")]
    InvokedComponent,
    #[error("{}", brief(format_args!("{:#}", .0)))]
    Unlinkable(wasmtime::Error),
    #[error("it does not export wasi:cli/run, of WASI 0.2")]
    NoRun,
    #[error("it is a handler of HTTP requests, and not a command")]
    Handler,
    #[error("it is not a component that exports wasi:http/incoming-handler, of WASI 0.2")]
    NoHandler,
    #[error("a component takes only UTF-8, which {} is not", quoted(.0))]
    NotUtf8(String),
    #[error("a component takes only UTF-8, which the variable {} is not", quoted(.0))]
    VariableNotUtf8(String),
    #[error("WALI cannot pass the variable {}, which holds a newline", quoted(.0))]
    VariableWithNewline(String),
    #[error("cannot start a thread for it: {0}")]
    Thread(io::Error),
    #[error("cannot open its directory {path:?}: {source}")]
    Preopen { path: String, source: io::Error },
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("domain {name:?}: {source}")]
    Domain { name: String, source: Box<Self> },
    #[error("it imports {domain:?} {}, and may not call that domain", quoted(.name))]
    NotGranted { domain: String, name: String },
    #[error("it imports {domain:?} {}, which is no entry point of that domain", quoted(.name))]
    NoEntry { domain: String, name: String },
    #[error(
        "it imports {domain:?} {} as {wanted:?}, and the domain exports it as {found:?}",
        quoted(.name)
    )]
    Signature { domain: String, name: String, wanted: String, found: String },
    #[error("its module has changed while it was being loaded")]
    Changed,
    #[error("it is a component, and a domain must be a module")]
    ComponentDomain,
    #[error("cannot load it: {}", brief(format_args!("{:#}", .0)))]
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
    pub fn with_help(&self) -> String {
        format!("{self}{}", self.help().map(|it| format!("\n  help: {it}")).unwrap_or_default())
    }

    /// What the user can do about it.
    pub fn help(&self) -> Option<&'static str> {
        match self {
            Self::Component | Self::NotHosted(_) | Self::SharedMemory => {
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
            Self::NoStart => {
                Some("build it as a command, with a main function, or name an export with --invoke")
            }
            Self::LegacyExceptions => Some(
                "compile it with `-mllvm -wasm-use-legacy-eh=false`, or convert it with \
                 `wasm-opt --translate-to-exnref`",
            ),
            Self::Unlinkable(_) => {
                Some("a component may import WASI 0.2: the worlds wasi:cli and wasi:http")
            }
            Self::VariableNotUtf8(_) | Self::VariableWithNewline(_) => {
                Some("change that variable, or leave it out")
            }
            Self::Thread(_) => Some("a thread counts towards --max-procs"),
            Self::Handler => Some("use `clathra serve`"),
            Self::NoHandler => Some("for a command, use `clathra run`"),
            _ => None,
        }
    }
}
