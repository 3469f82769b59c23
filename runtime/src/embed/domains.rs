//! A manifest's domains, for the embedder's own code to call.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clathra_manifest::error;
use wasi_bridge::LoadError;
use wasi_bridge::domain::{Embedded, Fault, Function, Value};

use super::{Error, Policy, Wasi};

/// An instance of each domain of a [`Policy`], made at its first call. The embedder stands for the
/// manifest's program, and has its `calls`.
///
/// It may move between threads. For calls side by side, give each thread a [`sibling`](Self::sibling).
pub struct Domains(Embedded);

impl Domains {
    /// Compiles the domains that the program can reach, on a kernel of their own.
    ///
    /// # Errors
    ///
    /// If a module is missing or invalid, or has an import that is not granted or is of another type.
    pub fn load(policy: &Policy) -> Result<Self, Error> {
        let (process, launch) = Wasi::builder(policy).kernel().map_err(Error)?;
        Embedded::load(process, &launch).map(Self).map_err(|it| refuse("load the domains", &it))
    }

    /// The same code, kernel and grants, with instances and capabilities of its own.
    #[must_use]
    pub fn sibling(&self) -> Self {
        Self(self.0.sibling())
    }

    /// An entry point. `signature` has a letter for each parameter, a colon, and a letter for each
    /// result: `i` for i32, `l` for i64, `f` for f32 and `d` for f64.
    ///
    /// # Errors
    ///
    /// If the domain is not granted, or has no such function of that type.
    pub fn find(&self, domain: &str, name: &str, signature: &str) -> Result<Function, Error> {
        self.0.find(domain, name, signature).map_err(|it| refuse("link the program", &it))
    }

    /// Runs a function on this thread, and gives its results.
    ///
    /// # Errors
    ///
    /// After [`Fault::Trap`] or [`Fault::Deadline`], the next call finds the domain fresh.
    pub fn call(
        &mut self,
        function: Function,
        arguments: &mut [Value<'_>],
    ) -> Result<Vec<Value<'static>>, Fault> {
        self.0.call(function, arguments)
    }

    /// Takes the contents of `bytes`, and gives the handle of an asynchronous capability for them.
    /// A domain that is passed it, as a [`Value::I64`], can use it in later calls too.
    ///
    /// # Errors
    ///
    /// If there are too many capabilities, or 4 GiB of bytes. The vector is then as it was.
    pub fn lend(&mut self, bytes: &mut Vec<u8>, is_writable: bool) -> Result<i64, Fault> {
        self.0.lend(bytes, is_writable)
    }

    /// Revokes what [`lend`](Self::lend) has made, with all its derivatives, and gives the bytes back.
    ///
    /// # Errors
    ///
    /// If the handle is not such a one.
    pub fn reclaim(&mut self, handle: i64) -> Result<Vec<u8>, Fault> {
        self.0.reclaim(handle)
    }

    /// Copies out of a capability, such as one that a domain has returned.
    ///
    /// # Errors
    ///
    /// If it has ended, or lacks the right or the range. Nothing is copied then.
    pub fn read(&self, handle: i64, offset: u32, into: &mut [u8]) -> Result<(), Fault> {
        self.0.read(handle, offset, into)
    }

    /// Copies into a capability.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub fn write(&mut self, handle: i64, offset: u32, from: &[u8]) -> Result<(), Fault> {
        self.0.write(handle, offset, from)
    }

    /// Takes `callee` out of the `calls` of the domain `caller`, or else of the program's. That
    /// holds for all siblings, and for good.
    ///
    /// # Errors
    ///
    /// If there is no such domain, or both sides waive fault isolation.
    pub fn revoke(&self, caller: Option<&str>, callee: &str) -> Result<(), Fault> {
        self.0.revoke(caller.unwrap_or_default(), callee)
    }

    /// Ends a domain's instance. Its successors see only the guest path `folder`, if there is one.
    ///
    /// # Errors
    ///
    /// If there is no such domain, the folder is in none of its directories, or both it and the
    /// program waive fault isolation.
    pub fn renew(&mut self, domain: &str, folder: Option<&Path>) -> Result<(), Fault> {
        self.0.renew(domain, folder.map(|path| path.as_os_str().as_bytes()))
    }
}

impl fmt::Debug for Domains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domains").finish_non_exhaustive()
    }
}

fn refuse(action: &str, cause: &LoadError) -> Error {
    Error(error::Error::new(format!("cannot {action}: {cause}")).maybe_help(cause.help()))
}
