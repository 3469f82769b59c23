//! Hooks for building an enclave, entering it and serving its OCALLs. Tests replace them to play a
//! malicious host.

use clathra_protocol::enclave::{Call, Slot};

use super::launch::Launch;
use super::shared::Shared;
use crate::machine::{Base, Enclave, Error, Stop};

pub trait HostHooks: Sync {
    /// Builds the enclave for a slot, in the process that will host it.
    fn build(
        &'static self,
        launch: &Launch,
        _: &'static Shared,
        _enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        launch.machine.build(&launch.blueprint, &launch.sigstruct, Base::Zero)
    }

    /// # Safety
    /// As for [`Enclave::enter`].
    unsafe fn enter(
        &self,
        enclave: &Enclave,
        tcs: u64,
        arguments: [u64; 5],
    ) -> Result<Stop, Error> {
        // SAFETY: the caller's promise.
        unsafe { enclave.enter(tcs, arguments) }
    }

    /// `carry_out` makes a call, and leaves its reply in the slot.
    fn serve(&self, call: &Call, _: &'static Slot, carry_out: &dyn Fn(&Call)) {
        carry_out(call);
    }
}

pub struct Honest;

impl HostHooks for Honest {}
