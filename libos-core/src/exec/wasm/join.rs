//! Loading the wasm engine beside a running program, so that the program can call domains.
//!
//! The engine starts as any program does, with its own C library, but as one more thread of the
//! caller's process. The kernel remembers nothing of it: it is memory and threads like any others.

use alloc::format;
use alloc::vec::Vec;

use linux_raw_sys::auxvec as aux;

use crate::abi::memory::Protection;
use crate::abi::signal::SigSet;
use crate::abi::{Errno, Result};
use crate::engine;
use crate::exec::binary::Binary;
use crate::exec::{Opened, Strings, stack};
use crate::guest::Ptr;
use crate::memory::{Contents, Mapping, Placement, VmFlags};
use crate::pal::machine;
use crate::process::{CloneArgs, CloneFlags, Task};

const STACK_SIZE: u64 = 8 << 20;

/// [`engine::JOIN`]
pub fn join(task: &Task, mailbox: u64) -> Result {
    let config = &task.kernel.config;
    let path = config.engine.first().filter(|_| !config.policy.domains.list.is_empty());
    let path = path.ok_or(Errno::NOENT)?;
    let binary = Opened::interpreter(task, path).and_then(|opened| Binary::parse(task, opened));
    let binary = binary.map_err(|exec_error| exec_error.error)?;
    if !binary.elf.relocatable {
        return Err(Errno::NOEXEC);
    }

    // The image is above the stack, which therefore cannot overflow into it.
    let (memory, extent) = (task.memory(), binary.elf.extent());
    let length = STACK_SIZE + (extent.end - extent.start);
    let (place, contents) = (Placement::Near(0), Contents::Zeros { reserve: false });
    let (protection, vm_flags) = (Protection::READ_WRITE, VmFlags::empty());
    let bottom = memory.map(task, Mapping { place, length, protection, vm_flags, contents })?;
    let started = start(task, &binary, bottom + STACK_SIZE, mailbox);
    started.inspect_err(|_| _ = memory.unmap(bottom, length))
}

fn start(task: &Task, binary: &Binary, stack_top: u64, mailbox: u64) -> Result {
    let (memory, elf) = (task.memory(), &binary.elf);
    let bias = stack_top.wrapping_sub(elf.extent().start);
    binary.load(task, &memory, bias)?;

    let entry = elf.entry.wrapping_add(bias);
    let auxiliary = memory.program.lock().auxiliary.clone();
    let auxv_entry = |&[key, value]: &[u64; 2]| match key as u32 {
        aux::AT_PHDR => Some((aux::AT_PHDR, elf.headers.wrapping_add(bias))),
        aux::AT_PHNUM => Some((aux::AT_PHNUM, elf.header_count.into())),
        aux::AT_ENTRY => Some((aux::AT_ENTRY, entry)),
        aux::AT_BASE => Some((aux::AT_BASE, 0)),
        aux::AT_RANDOM | aux::AT_EXECFN | aux::AT_PLATFORM | aux::AT_NULL => None,
        key => Some((key, value)),
    };
    let auxv: Vec<_> = auxiliary.as_chunks().0.iter().filter_map(auxv_entry).collect();
    let command = &task.kernel.config.engine;
    let mut arguments: Strings = command.iter().collect();
    arguments.push(format!("{}{mailbox}", engine::MAILBOX).as_bytes());
    let mut secret = [0; 16];
    machine().random(&mut secret);
    let built =
        stack::build(stack_top, &command[0], &arguments, &Strings::default(), &auxv, secret);
    let stack = stack_top - built.bytes.len() as u64;
    Ptr::new(stack).write_array(&built.bytes)?;

    // Each C library would take the break for its own. Both fall back on `mmap`.
    memory.fix_break();

    // A new thread has its parent's registers and mask. It must never run the program's handlers.
    let (registers, mask) = (task.context.borrow().registers, task.signal_mask());
    task.context.borrow_mut().registers.rip = entry;
    task.context.borrow_mut().registers.rdx = 0;
    task.set_signal_mask(SigSet(u64::MAX));
    let shared = CloneFlags::VM | CloneFlags::FS | CloneFlags::FILES | CloneFlags::SIGHAND;
    let flags = shared | CloneFlags::THREAD | CloneFlags::SYSVSEM | CloneFlags::SETTLS;
    let spawned = task.spawn(CloneArgs { flags, stack, ..CloneArgs::default() });
    task.set_signal_mask(mask);
    task.context.borrow_mut().registers = registers;
    spawned.map(drop)
}
