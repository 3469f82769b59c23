//! Manifests and plans: from what a user asks for to the kernel's configuration.
//!
//! A manifest ([`load`]), command-line options or the library make a [`request::Request`]. A
//! [`plan::Plan`] fills in its defaults from this host, and [`outcome`] and [`explain`] describe how
//! the run went. Nothing here starts a sandbox. The `clathra` command and its OCI, bundle and Gramine
//! crates share [`error::Error`].
#![forbid(unsafe_code)]

pub mod error;
pub mod explain;
pub mod files;
pub mod outcome;
pub mod output;
pub mod paths;
pub mod pinning;
pub mod plan;
pub mod quantity;
mod reader;
pub mod request;
pub mod schema;
pub mod text;
mod unsigned;
pub mod values;
pub mod vault;
pub mod view;
mod writer;

pub use self::reader::{MAX_BYTES, load, parse, to_text};
pub use self::unsigned::UnsignedManifest;
pub use self::writer::{Comments, write};
