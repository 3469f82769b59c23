//! Registers the name by which `clathra checkpoint` finds a sandbox.

use std::io;

use clathra_linux::checkpoint::Name;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::reason;

use super::description::Description;

pub fn claim(name: &str, description: &Description) -> Result<Name> {
    Name::claim(name, &description.to_bytes()?).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::new(format!("another sandbox is called {name:?}")),
        _ => Error::new(format!("cannot name the sandbox {name:?}: {}", reason(&error))),
    })
}
