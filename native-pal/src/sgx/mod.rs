//! The SGX PAL: the trusted runtime inside the enclave, like Gramine's `Linux-SGX` PAL.
//!
//! The kernel lives in the root enclave, with the first process. Every other address space is a
//! [`child_enclave`], which only holds memory and runs guest code as the root tells it to. Threads
//! are [`fiber`]s on a fixed set of workers, and reach the host by switchless [`ocall`]s.
//!
//! An enclave is never copied, so unlike a picoprocess it keeps its state in statics. Nothing that
//! comes from outside is trusted: it is copied in, then checked, then used.

mod adaptive_spin;
mod aex;
mod attestation;
mod boot;
mod child_enclave;
mod clock;
mod cpuid;
mod entry;
mod event_loop;
mod fiber;
mod guest;
mod handles;
mod heap;
mod instructions;
mod memory_file;
mod ocall;
mod processor;
mod rpc;
mod scheduler;
mod space;
mod spin;
mod thread;

struct Sgx;
