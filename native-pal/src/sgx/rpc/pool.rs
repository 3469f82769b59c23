//! The pool of idle child enclaves. Building an enclave is slow, so none is ever destroyed.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use clathra_protocol::enclave::{Call, ENCLAVE_SLOTS, ROOT};
use libos_base::abi::{Errno, Result};

use super::{Command, RpcClient};
use crate::sgx::spin::Spin;
use crate::sgx::{clock, ocall, scheduler};

/// How long to wait for a child enclave to come back before building another. A parent hears of its
/// child's end a moment before that child's enclave is free.
const GRACE: Duration = Duration::from_millis(10);

static IDLE: Spin<Vec<Arc<RpcClient>>> = Spin::new(Vec::new());
static LAST_ENCLAVE_SLOT: AtomicU32 = AtomicU32::new(ROOT);

/// The use of a child enclave. It is wiped on its return.
pub struct Lease(pub Arc<RpcClient>);

impl Lease {
    /// `EAGAIN` if every slot is taken, or the host builds no enclave.
    pub fn take() -> Result<Self> {
        let idle = || core::iter::from_fn(|| IDLE.lock().pop()).find(|rpc| rpc.is_alive());
        let deadline = clock::after(GRACE);
        loop {
            if let Some(rpc) = idle() {
                return Ok(Self(rpc));
            }
            if LAST_ENCLAVE_SLOT.load(Relaxed) == ROOT || clock::monotonic() >= deadline {
                return launch().map(Self);
            }
            scheduler::block_until(clock::after(GRACE / 20));
        }
    }
}

fn launch() -> Result<Arc<RpcClient>> {
    let next =
        |last: u32| Some(last + 1).filter(|&enclave_slot| enclave_slot < ENCLAVE_SLOTS as u32);
    let enclave_slot =
        LAST_ENCLAVE_SLOT.fetch_update(Relaxed, Relaxed, next).map_err(|_| Errno::AGAIN)? + 1;
    ocall::call::<()>(Call::Launch { enclave_slot }).map_err(|_| Errno::AGAIN)?;
    RpcClient::open(enclave_slot)
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.post(Command::Wipe, &[]);
        IDLE.lock().push(self.0.clone());
    }
}
