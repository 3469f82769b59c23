//! Converts Gramine's manifests, and the templates that they are made from, for `clathra
//! import-gramine`.
//!
//! Each key is taken out of the manifest as it is converted. Those that are left get a note each,
//! so none is dropped silently.
#![forbid(unsafe_code)]

mod convert;
mod converter;
mod files;
mod globals;
mod keys;
mod limits;
mod mounts;
mod program;
mod reasons;
mod template;

pub use self::convert::{Conversion, convert};
