//! The runner's way into the enclave.
//!
//! `enclave-runner` has no hook for it, but calls the vDSO's function by name. So that name is
//! defined here, and leads to whichever machine the enclave is on.

use std::arch::naked_asm;
use std::sync::OnceLock;
use std::sync::mpsc::Sender;
use std::thread;

use anyhow::anyhow;
use sgx_isa::Enclu;

use super::{Ending, Error};
use crate::machine::{Enclave, EnclaveRun, Stop};

/// The number of the usercall `exit`.
const EXIT: u64 = 10;
/// The room for a panic's message.
const DEBUG_BUFFER: usize = 1024;

struct Guest {
    enclave: Enclave,
    endings: Sender<Result<Ending, Error>>,
    show: fn(&str),
}

static GUEST: OnceLock<Guest> = OnceLock::new();

/// Leads the runner to `enclave` from now on.
pub fn open(
    enclave: Enclave,
    endings: Sender<Result<Ending, Error>>,
    show: fn(&str),
) -> Result<(), Error> {
    (GUEST.set(Guest { enclave, endings, show }))
        .map_err(|_| Error::Runner(anyhow!("this process has already run an enclave")))
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __vdso_sgx_enter_enclave() {
    naked_asm!(include_str!("entry.s"), enter = sym enter)
}

/// The runner names this, and never calls it, to be linked to the vDSO. Without that link the
/// executable also loads where there is no vDSO, as it must to be the wasm engine.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __vdso_clock_gettime() {
    naked_asm!("ud2")
}

/// Comes back only for a usercall that the enclave survives. The runner would wait for threads that
/// may never leave, and show only the last entry's panic.
extern "C" fn enter(registers: &mut [u64; 5], run: &mut EnclaveRun) {
    let Guest { enclave, endings, show } = GUEST.wait();
    let mut message = [0u8; DEBUG_BUFFER];
    // SAFETY: the user has chosen to run this enclave in this process, which has no other work.
    let mut stop = unsafe { enclave.enter_with_r10(run.tcs, *registers, &raw mut message as u64) };
    while let Ok(Stop::Interrupted) = stop {
        // SAFETY: as above.
        stop = unsafe { enclave.resume(run.tcs) };
    }
    if let Some(text @ [_, ..]) = message.split(|&byte| byte == 0).next() {
        show(&String::from_utf8_lossy(text));
    }
    let ending = match stop {
        Ok(Stop::Exited([EXIT, 0, ..])) => Ok(Ending::Succeeded),
        Ok(Stop::Exited([EXIT, ..])) => Ok(Ending::Failed),
        Ok(Stop::Exited(usercall)) => {
            (*registers, run.function) = (usercall, Enclu::EExit as u32);
            return;
        }
        Ok(Stop::Faulted | Stop::Interrupted) => Ok(Ending::Faulted),
        Err(error) => Err(error.into()),
    };
    // Only the first ending is waited for.
    let _ = endings.send(ending);
    loop {
        thread::park();
    }
}
