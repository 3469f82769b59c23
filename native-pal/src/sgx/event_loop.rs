//! The kernel's event loop in the root enclave. It is the first fiber, and starts the kernel.

use alloc::boxed::Box;
use alloc::sync::Arc;

use clathra_protocol::enclave::{BootParams, FIRST_ROOT, MeasuredConfig, WORKERS};
use libos_base::abi::fs::OpenFlags;
use libos_base::abi::poll::Events;
use libos_base::pal::{HostRoot, HostThread, Polled, Resources, Setup, Stdio};
use libos_base::protected::is_name;
use libos_core::Kernel;

use super::boot::enclave;
use super::entry::abort;
use super::fiber::Fiber;
use super::spin::Once;
use super::thread::Thread;
use super::{handles, ocall};

/// The machine, as guests are told of it.
pub struct MachineInfo {
    pub resources: Resources,
    pub workers: u32,
}

static MACHINE_INFO: Once<MachineInfo> = Once::new();

pub fn machine_info() -> &'static MachineInfo {
    MACHINE_INFO.get().expect("the event loop sets them before it makes the kernel")
}

pub fn run(measured_config: MeasuredConfig, boot_params: BootParams) {
    let BootParams { additions, roots, stdio, caller, overflow, resources, workers, .. } =
        boot_params;
    let config =
        measured_config.with_additions(additions, enclave().is_debug()).unwrap_or_else(|what| {
            abort(format_args!("the signed manifest does not let the host supply {what}"))
        });
    let expected = config.policy.mounts.iter().map(|mount| mount.source.host_paths().len()).sum();
    if roots.len() != expected || !roots.iter().flatten().all(|name| is_name(name)) {
        abort(format_args!("the host has not supplied the manifest's mounts"));
    }

    // The heap is the scarcer memory, and all that is in tmpfs is there.
    let heap = enclave().layout.heap();
    let memory = config.policy.limits.memory.unwrap_or(u64::MAX).min(heap.end - heap.start);
    let handles = resources.handles.clamp(16, 1 << 20);
    let resources =
        Resources { memory, free_memory: memory.saturating_sub(super::heap::in_use()), handles };
    MACHINE_INFO.set(MachineInfo { resources, workers: workers.clamp(1, WORKERS as u32) });

    let stream = |name: u64| {
        let flags = OpenFlags::from_bits_truncate(stdio[name as usize]?);
        Some(Stdio { handle: handles::inherit(name), flags })
    };
    let roots = (FIRST_ROOT..).zip(roots);
    let roots = roots.map(|(name, file)| HostRoot { directory: handles::inherit(name), file });
    let setup = Setup { roots: roots.collect(), stdio: [0, 1, 2].map(stream), caller, overflow };

    let event_loop = Arc::new(Thread::adopt());
    let kernel = Kernel::new(config, event_loop.clone());
    let handle_command = Box::new({
        let kernel = kernel.clone();
        move || loop {
            kernel.handle_command(ocall::next_command());
        }
    });
    if let Err(error) =
        kernel.start(setup).and_then(|()| Fiber::new(handle_command).map(Fiber::launch))
    {
        abort(format_args!("cannot start the first process: {error:?}"));
    }
    loop {
        let sigio_poller = kernel.sigio_poller();
        let (wanted, ready) = (Events::IN, Events::empty());
        let mut polled =
            sigio_poller.as_ref().map(|set| Polled { handle: set.raw(), wanted, ready });
        event_loop.park(polled.as_mut_slice(), kernel.tick());
        if polled.is_some_and(|set| !set.ready.is_empty()) {
            kernel.relay();
        }
    }
}
