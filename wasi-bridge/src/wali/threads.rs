//! Thread spawning, for wasi-threads and WALI. Each guest thread is a thread of the engine, with
//! its own store and instance on the shared memory.

use std::sync::mpsc;
use std::thread;

use libos_base::abi::{Errno, Result, nr};
use libos_base::engine::OWN_STACK;
use linux_raw_sys::general::FUTEX_WAKE;
use wasmtime::{AsContextMut, Engine, Extern, Store};

use super::{Context, Thread, Words, bind, function, interrupt, memory, signals};
use crate::Kernel;
use crate::command::report_exit;
use crate::engine::SyscallInstruction;
use crate::memory::Address;

/// What the deepest chain of calls between domains needs.
const DOMAINS_STACK: usize = 2 << 20;

/// Where a thread starts: a function of its ID and one argument.
#[derive(Clone, Copy)]
enum Entry {
    Pointer(u32),
    Export(&'static str),
}

pub fn wali_thread_spawn(context: &mut Context, [entry, argument, ..]: Words) -> Result<u64> {
    function(context, entry as u32)?;
    spawn(context, Entry::Pointer(entry as u32), argument as u32)
}

pub fn thread_spawn(context: &mut Context, [argument, ..]: Words) -> Result<u64> {
    spawn(context, Entry::Export("wasi_thread_start"), argument as u32)
}

fn spawn(context: &mut Context, entry: Entry, argument: u32) -> Result<u64> {
    let parent = context.data();
    let linked = parent.process.linked.get().ok_or(Errno::AGAIN)?;
    let imports_memory = linked.module().imports().any(|import| import.ty().memory().is_some());
    if !imports_memory || !matches!(parent.memory, Some(Extern::SharedMemory(_))) {
        return Err(Errno::NOSYS);
    }

    let child = Thread::new(parent.process.clone(), parent.wasi.clone());
    let engine = context.engine().clone();
    let (sender, receiver) = mpsc::sync_channel(1);
    // The child takes no signal until it can run a handler.
    let mask = interrupt::swap_mask(signals::BLOCKABLE)?;
    let stack = engine.get_max_wasm_stack() + OWN_STACK as usize;
    let stack = stack + parent.domains.as_ref().map_or(0, |_| DOMAINS_STACK);
    let main = move || thread_main(&engine, child, mask, entry, argument, sender);
    let spawned =
        signals::across_spawn(context, || thread::Builder::new().stack_size(stack).spawn(main));
    let id = spawned.ok().and_then(|_| receiver.recv().ok());
    interrupt::set_mask(mask);
    id.map(u64::from).ok_or(Errno::AGAIN)
}

/// The entry point of a new thread, which sends its ID once it has an instance. A trap or an exit
/// in any thread ends the process.
fn thread_main(
    engine: &Engine,
    thread: Thread,
    mask: u64,
    entry: Entry,
    argument: u32,
    started: mpsc::SyncSender<u32>,
) {
    let process = thread.process.clone();
    let mut store = Store::new(engine, thread);
    let Some(Ok(instance)) = process.linked.get().map(|linked| linked.instantiate(&mut store))
    else {
        return;
    };
    let _safepoints = bind(&mut store, instance);
    let start = match entry {
        Entry::Pointer(pointer) => function(&mut store.as_context_mut(), pointer).ok(),
        Entry::Export(name) => instance.get_func(&mut store, name),
    };
    let Some(Ok(start)) = start.map(|start| start.typed::<(u32, u32), ()>(&store)) else { return };
    let id = thread_id();
    if started.send(id).is_err() {
        return;
    }

    interrupt::set_mask(mask);
    let outcome = start.call(&mut store, (id, argument)).and_then(|()| {
        // A signal that the thread holds would otherwise end with it.
        while interrupt::swap_mask(signals::BLOCKABLE).is_err() {
            signals::deliver(&mut store.as_context_mut())?;
        }
        Ok(())
    });
    if outcome.is_err() && store.data().exit_status.is_none() {
        let status = report_exit(&process.launch, Ok(outcome.into()));
        // SAFETY: the engine has nothing to flush, and other threads still use what `exit` would
        // free.
        unsafe { libc::_exit(status.into()) }
    }
    finish(&mut store);
}

pub fn exit(context: &mut Context, [status, ..]: Words) -> Result<u64> {
    interrupt::swap_mask(signals::BLOCKABLE)?;
    context.data_mut().exit_status = Some(status as u8);
    Ok(0)
}

/// The kernel's own word for the thread belongs to the engine's C library.
pub fn set_tid_address(context: &mut Context, [address, ..]: Words) -> Result<u64> {
    context.data_mut().tid_address = address as Address;
    Ok(thread_id().into())
}

/// Does what Linux does as a thread ends. For a leader it does not return, as returning would end
/// the other threads too.
pub fn finish(store: &mut Store<Thread>) {
    let context = store.as_context_mut();
    let Thread { tid_address, is_leader, exit_status, .. } = *context.data();
    if let (1.., Ok(word)) = (tid_address, memory(&context).part(tid_address, 4)) {
        word.fill(&[0; 4]);
        let registers = [word.start() as usize, FUTEX_WAKE as usize, 1, 0, 0, 0];
        // SAFETY: a wake-up touches no memory.
        unsafe { SyscallInstruction.call(nr::futex, registers) };
    }
    if is_leader {
        let status = exit_status.unwrap_or(0).into();
        // SAFETY: the thread holds no lock, and nothing of it is freed.
        unsafe { SyscallInstruction.call(nr::exit, [status, 0, 0, 0, 0, 0]) };
    }
}

fn thread_id() -> u32 {
    // SAFETY: the call has no arguments.
    unsafe { libc::gettid() as u32 }
}
