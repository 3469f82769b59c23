//! WALI, the WebAssembly Linux Interface, which is Linux's system calls for wasm32; and
//! wasi-threads.
//!
//! The guest shares its process with the engine, and must not reach the engine through the kernel.
//! So no pointer is passed on until its whole extent is known to lie in linear memory, and the
//! calls that change mappings, threads or signal handling are the bridge's own.
//!
//! Lock order, where `fork` holds all three: `Process::mappings`, `Process::actions`, and the epoch
//! ticker's `Shared::state`.

mod arguments;
mod interrupt;
mod ipc;
mod jumps;
mod link;
mod mappings;
mod messages;
mod process;
mod ranges;
mod requests;
mod signal_frame;
mod signals;
mod table;
mod threads;

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use libos_base::abi::{Errno, Result};
use libos_base::engine::Launch;
use wasmtime::{Extern, Global, Instance, InstancePre, Module, Store, StoreContextMut, Table};

use self::interrupt::Interruptible;
pub use self::link::{links, provides, syscall_of};
use crate::adapt::{FUNCTIONS, SIGNAL_PENDING, STACK_POINTER, WALI};
use crate::command::{self, Ending};
use crate::domain::{self, DomainCtx, DomainView, Session, Set};
use crate::engine::SyscallInstruction;
use crate::memory::{Address, Slot, Span};
use crate::preview1::Wasi;
use crate::{LoadError, invoke};

/// A call's arguments as the guest gave them, zero-extended.
type Words = [u64; 6];

/// The calling thread's store.
type Context<'a> = StoreContextMut<'a, Thread>;

struct Process {
    launch: Launch,
    /// Each thread has an instance of its own.
    linked: OnceLock<InstancePre<Thread>>,
    domains: Option<Arc<Set<SyscallInstruction>>>,
    actions: Mutex<signals::Actions>,
    mappings: Mutex<mappings::Mappings>,
}

struct Thread {
    process: Arc<Process>,
    wasi: Wasi<Interruptible>,
    /// Every thread has one, if the module deals with domains.
    domains: Option<Session<SyscallInstruction>>,
    memory: Option<Extern>,
    functions: Option<Table>,
    stack_pointer: Option<Global>,
    signal_stack: signal_frame::Stack,
    /// The word to clear and wake when the thread ends.
    tid_address: Address,
    /// Whether the process began with this thread.
    is_leader: bool,
    /// Set by `exit`, which then unwinds the guest.
    exit_status: Option<u8>,
}

/// Whether `module` asks for more than preview 1 gives.
pub fn is_needed(module: &Module) -> bool {
    module.imports().any(|import| {
        [WALI, link::WASI_THREADS].contains(&import.module())
            || import.ty().memory().is_some_and(|memory| memory.is_shared())
    })
}

/// Runs `module` as this process. It may import preview 1 as well.
pub fn run(module: &Module, launch: &Launch) -> Result<Ending, LoadError> {
    process::check_environment(module, launch)?;
    let has_domains = domain::program::uses_domains(module, launch);
    let process = Arc::new(Process {
        domains: has_domains.then(|| Set::load(SyscallInstruction, launch)).transpose()?,
        launch: launch.clone(),
        linked: OnceLock::new(),
        actions: Mutex::default(),
        mappings: Mutex::default(),
    });
    let wasi = Wasi::new(Interruptible, module, launch)?;
    let thread = Thread { is_leader: true, ..Thread::new(process.clone(), wasi) };
    let mut store = ManuallyDrop::new(Store::new(module.engine(), thread));
    let mut linker = link::linker(&store, module).map_err(LoadError::Engine)?;
    if has_domains {
        linker = domain::program::with_proxies(linker, &store, module)?;
    }
    let (linked, entry) = command::link(&linker, module, launch)?;
    let linked = process.linked.get_or_init(|| linked);

    process::close_streams();
    let outcome = command::instantiate(linked, &mut store)?.and_then(|instance| {
        let _safepoints = bind(&mut store, instance);
        invoke::print(&SyscallInstruction, &entry.call(instance, &mut store)?)
    });
    if store.data().exit_status.is_some() {
        threads::finish(&mut store);
    }
    Ok(outcome.into())
}

impl Thread {
    fn new(process: Arc<Process>, wasi: Wasi<Interruptible>) -> Self {
        Self {
            domains: process.domains.clone().map(Session::new),
            process,
            wasi,
            memory: None,
            functions: None,
            stack_pointer: None,
            signal_stack: signal_frame::Stack::DISABLED,
            tid_address: 0,
            is_leader: false,
            exit_status: None,
        }
    }
}

impl DomainView for Thread {
    type Kernel = SyscallInstruction;

    #[inline]
    fn ctx(&self) -> &DomainCtx<SyscallInstruction> {
        &self.domains.as_ref().expect("only then are domains linked").ctx
    }

    fn ctx_mut(&mut self) -> &mut DomainCtx<SyscallInstruction> {
        &mut self.domains.as_mut().expect("only then are domains linked").ctx
    }
}

/// Tells a thread about the exports of its instance. The store must stay where it is for as long as
/// the result lives.
fn bind(store: &mut Store<Thread>, instance: Instance) -> interrupt::Safepoints {
    let memory = instance.get_export(&mut *store, "memory");
    let functions = instance.get_table(&mut *store, FUNCTIONS);
    let stack_pointer = instance.get_global(&mut *store, STACK_POINTER);
    let thread = store.data_mut();
    if let Some(memory) = &memory {
        thread.wasi.bind(memory.clone());
    }
    if let Some(domains) = &mut thread.domains {
        domains.ctx.bind(memory.clone());
    }
    (thread.memory, thread.functions, thread.stack_pointer) = (memory, functions, stack_pointer);
    let pending = instance.get_global(&mut *store, SIGNAL_PENDING);
    // SAFETY: both callers keep the store in place, and make no further instance in it.
    unsafe { interrupt::Safepoints::arm(store, pending) }
}

/// Linear memory at its present size. Without an export `memory`, every pointer is bad.
fn memory(context: &Context) -> Span {
    let export = context.data().memory.as_ref();
    // SAFETY: callers drop the span before they run guest code or grow the memory.
    export.and_then(|export| unsafe { Span::of_memory(export, context) }).unwrap_or(Span::EMPTY)
}

/// The function that a C function pointer names.
fn function(context: &mut Context, pointer: u32) -> Result<wasmtime::Func> {
    let entry = context.data().functions.and_then(|table| table.get(context, pointer.into()));
    entry.and_then(|entry| entry.as_func().flatten().copied()).ok_or(Errno::FAULT)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error of the last call to the engine's C library.
fn last_errno() -> Errno {
    Errno::from_raw(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) as u16)
}

/// The `T` at an address that may be null.
fn optional<T>(context: &Context, address: u64) -> Result<Option<Slot<T>>> {
    let address = address as Address;
    (address != 0).then(|| memory(context).slot(address)).transpose()
}
