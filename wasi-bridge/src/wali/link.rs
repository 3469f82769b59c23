//! Defines a module's WALI imports as host functions, each from its row of the table.
//!
//! WALI's builds disagree on the width of some integers, so an import is defined with whatever
//! integer types the module declares for it.

use std::mem::MaybeUninit;

use libos_base::abi::{Errno, nr};
use wasmtime::{
    AsContextMut, Caller, ExternType, FuncType, Linker, Module, SharedMemory, Store, ValRaw,
    ValType, bail,
};

use super::table::{self, Body};
use super::{Context, Thread, Words, arguments, interrupt, memory, signals, threads};
use crate::adapt::WALI;
use crate::memory::Address;
use crate::preview1;

/// The name under which a guest imports `thread-spawn`.
pub const WASI_THREADS: &str = "wasi";

/// Those of a system call, after a flag and a number.
const MOST_PARAMS: usize = 8;
const NOT_IMPLEMENTED: Body = Body::Own(|_, _| Err(Errno::NOSYS));

/// Defines what `module` imports, as far as the bridge has it.
pub fn linker(store: &Store<Thread>, module: &Module) -> wasmtime::Result<Linker<Thread>> {
    let mut linker = Linker::new(module.engine());
    let deliver = |caller: &mut Caller<Thread>| signals::deliver(&mut caller.as_context_mut());
    preview1::add_imports(&mut linker, module, |thread: &Thread| &thread.wasi, Some(deliver))?;
    for import in module.imports() {
        let (from, name) = (import.module(), import.name());
        match import.ty() {
            ExternType::Memory(memory) if memory.is_shared() => {
                linker.define(store, from, name, SharedMemory::new(module.engine(), memory)?)?;
            }
            ExternType::Func(signature) if is_plain(&signature) => {
                if let Some(body) = find(from, name) {
                    define(&mut linker, from, name, signature, body)?;
                }
            }
            _ => {}
        }
    }
    Ok(linker)
}

fn is_plain(signature: &FuncType) -> bool {
    let is_integer = |kind| matches!(kind, ValType::I32 | ValType::I64);
    signature.params().len() <= MOST_PARAMS
        && signature.results().len() <= 1
        && signature.params().chain(signature.results()).all(is_integer)
}

/// The Linux call that an import stands for.
pub fn syscall_of(module: &str, name: &str) -> Option<u32> {
    let call = name.strip_prefix("SYS_").filter(|_| module == WALI)?;
    match table::system_call(call) {
        Some(Body::Pass(number, _)) => Some(number),
        _ => nr::ALL.iter().find(|row| row.1 == call).map(|row| row.0),
    }
}

/// Whether an import does its job, and is not just `ENOSYS`.
pub fn provides(module: &str, name: &str, kernel_has: fn(u32) -> bool) -> bool {
    let body = match name.strip_prefix("SYS_") {
        Some(call) if module == WALI => table::system_call(call),
        _ => find(module, name),
    };
    match body {
        Some(Body::Pass(number, _)) => kernel_has(number),
        Some(Body::Own(_) | Body::Numbered) => true,
        None => false,
    }
}

/// Whether a module may have this import.
pub fn links(module: &str, name: &str) -> bool {
    find(module, name).is_some()
}

fn find(module: &str, name: &str) -> Option<Body> {
    match (module, name.strip_prefix("SYS_")) {
        (WALI, Some(call)) => table::system_call(call)
            .or_else(|| nr::ALL.iter().any(|row| row.1 == call).then_some(NOT_IMPLEMENTED)),
        (WALI, None) => table::support(name),
        (WASI_THREADS, _) if name == "thread-spawn" => Some(Body::Own(threads::thread_spawn)),
        _ => None,
    }
}

fn define(
    linker: &mut Linker<Thread>,
    module: &str,
    name: &str,
    signature: FuncType,
    body: Body,
) -> wasmtime::Result<()> {
    let is_wide: Vec<_> = signature.params().map(|kind| kind.is_i64()).collect();
    let has_result = signature.results().len() != 0;
    let function = move |mut caller: Caller<'_, Thread>, values: &mut [MaybeUninit<ValRaw>]| {
        // A module's own start function runs before its exports are bound.
        if caller.data().memory.is_none() {
            caller.data_mut().memory = caller.get_export("memory");
        }
        let mut words = [0; MOST_PARAMS];
        for ((word, value), &is_wide) in words.iter_mut().zip(&*values).zip(&is_wide) {
            // SAFETY: the first values are the parameters.
            let value = unsafe { value.assume_init_ref() };
            *word = if is_wide { value.get_u64() } else { value.get_u32().into() };
        }
        let result = enter(&mut caller.as_context_mut(), body, words)?;
        if has_result {
            // A raw value is little-endian, so this is the `i32` too.
            values[0].write(ValRaw::i64(result));
        }
        Ok(())
    };
    // SAFETY: the signature has only integers, and the function reads and writes as it says.
    unsafe { linker.func_new_unchecked(module, name, signature, function) }.map(drop)
}

/// Makes one call, with the handlers of any signals that come meanwhile.
fn enter(context: &mut Context, body: Body, words: [u64; MOST_PARAMS]) -> wasmtime::Result<i64> {
    let (body, cancel, words): (_, _, Words) = match (body, words) {
        (Body::Numbered, [cancel, number, words @ ..]) => {
            let body = u32::try_from(number).ok().and_then(table::numbered);
            // The descriptor is closed even if the thread is cancelled.
            let cancel = if number == nr::close.into() { 0 } else { cancel as Address };
            (body.unwrap_or(NOT_IMPLEMENTED), cancel, words)
        }
        (_, [words @ .., _, _]) => (body, 0, words),
    };
    loop {
        let outcome = match body {
            _ if cancel != 0 && is_set(context, cancel) => Err(Errno::INTR),
            Body::Pass(number, kinds) => arguments::pass(memory(context), number, kinds, words),
            Body::Own(function) => function(context, words),
            Body::Numbered => Err(Errno::NOSYS),
        };
        if context.data().exit_status.is_some() {
            bail!("the thread has exited");
        }
        signals::deliver(context)?;
        match outcome {
            Ok(value) => return Ok(value as i64),
            Err(interrupt::AGAIN) => {}
            Err(errno) => return Ok(-i64::from(errno.raw())),
        }
    }
}

/// A thread's flag for cancellation. Whoever sets it sends a signal next, so a call that has missed
/// it is interrupted.
fn is_set(context: &Context, flag: Address) -> bool {
    memory(context).slot::<u32>(flag).is_ok_and(|flag| flag.get() != 0)
}
