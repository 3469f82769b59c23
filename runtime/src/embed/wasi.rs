//! A running guest, and the WASI imports that it calls.

use std::fmt;
use std::sync::{Arc, Weak};

use clathra_hosted::Process;
use clathra_manifest::outcome;
use libos_base::abi::signal::Signal;
use libos_base::hosted::HostedProcess;
use libos_base::pal::Outcome;
use wasi_bridge::preview1;
use wasmtime::Linker;

use super::error::Error;

/// One guest's kernel: its files, its descriptors and its sockets. It goes in a `Store`'s data.
///
/// Dropping it ends the guest as [`finish`](Self::finish) does, but cannot report a failure.
pub struct Wasi {
    pub(super) imports: preview1::Wasi<Arc<dyn HostedProcess>>,
    pub(super) process: Arc<Process>,
}

impl Wasi {
    /// The means to end this guest from another thread.
    pub fn kill_switch(&self) -> KillSwitch {
        KillSwitch(Arc::downgrade(&self.process))
    }

    /// Ends the guest, and closes all that it has open.
    ///
    /// # Errors
    ///
    /// If the last changes to an encrypted mount could not be stored.
    pub fn finish(self) -> Result<(), Error> {
        match self.process.exit(0) {
            Outcome::Unsaved(error) => Err(Error(outcome::unsaved(error))),
            _ => Ok(()),
        }
    }
}

impl Drop for Wasi {
    fn drop(&mut self) {
        // A kill switch may hold the process for a moment longer.
        self.process.exit(0);
    }
}

impl fmt::Debug for Wasi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wasi").finish_non_exhaustive()
    }
}

/// Ends a guest from any thread. It keeps nothing of the guest alive.
#[derive(Clone, Debug)]
pub struct KillSwitch(Weak<Process>);

impl KillSwitch {
    /// Ends the guest in the WASI call that it is waiting in, or else in its next that reaches the
    /// kernel. Its [`exit_status`] is 137. To stop a guest that only computes, use Wasmtime's epochs.
    pub fn kill(&self) {
        self.0.upgrade().inspect(|process| process.signal(Signal::KILL));
    }
}

/// Defines WASI preview 1 in `linker`. `get` finds the [`Wasi`] in a store's data.
///
/// A call from an instance whose `memory` is shared traps.
///
/// # Errors
///
/// If `linker` has one of those functions already, and does not allow shadowing.
pub fn add_to_linker<T: 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&T) -> &Wasi + Copy + Send + Sync + 'static,
) -> wasmtime::Result<()> {
    fn getter<T, F: Fn(&T) -> &preview1::Wasi<Arc<dyn HostedProcess>>>(get: F) -> F {
        get
    }
    preview1::add_to_linker(linker, getter(move |data| &get(data).imports))
}

/// The guest's status, if `error` from a call into it means that it has exited: the low byte of what
/// it gave `proc_exit`, or 128 + the signal that ended it. `None` for a trap or any other failure.
pub fn exit_status(error: &wasmtime::Error) -> Option<u8> {
    error.downcast_ref().map(|&preview1::Exit(status)| status as u8)
}
