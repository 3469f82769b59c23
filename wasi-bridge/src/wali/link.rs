//! Defines a module's WALI imports as host functions, each from its row of the table.
//!
//! WALI's builds disagree on the width of some integers, so an import is defined with whatever
//! integer types the module declares for it.

use libos_base::abi::{Errno, nr};
use wasmtime::{
    AsContextMut, Caller, ExternType, FuncType, Linker, Module, SharedMemory, Store, Val, ValType,
    bail,
};

use super::table::{self, Body};
use super::{Context, Thread, Words, arguments, interrupt, memory, signals, threads};
use crate::adapt::WALI;
use crate::preview1;

/// The name under which a guest imports `thread-spawn`.
pub const WASI_THREADS: &str = "wasi";

/// Defines what `module` imports, as far as the bridge has it.
pub fn linker(store: &Store<Thread>, module: &Module) -> wasmtime::Result<Linker<Thread>> {
    let mut linker = Linker::new(module.engine());
    linker.allow_shadowing(true);
    preview1::add_to_linker(&mut linker, |thread: &Thread| &thread.wasi)?;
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
    signature.params().len() <= Words::default().len()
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

/// Whether an import does its job, and is not just `ENOSYS` or a trap.
pub fn provides(module: &str, name: &str, kernel_has: fn(u32) -> bool) -> bool {
    let body = match name.strip_prefix("SYS_") {
        Some(call) if module == WALI => table::system_call(call),
        _ => find(module, name),
    };
    match body {
        Some(Body::Pass(number, _)) => kernel_has(number),
        Some(Body::Own(_)) => true,
        Some(Body::Trap(_)) | None => false,
    }
}

fn find(module: &str, name: &str) -> Option<Body> {
    match (module, name.strip_prefix("SYS_")) {
        (WALI, Some(call)) => table::system_call(call).or_else(|| {
            nr::ALL.iter().any(|row| row.1 == call).then_some(Body::Own(|_, _| Err(Errno::NOSYS)))
        }),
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
    let wide = signature.results().any(|kind| kind.is_i64());
    let function = move |mut caller: Caller<'_, Thread>, values: &[Val], results: &mut [Val]| {
        // A module's own start function runs before its exports are bound.
        if caller.data().memory.is_none() {
            caller.data_mut().memory = caller.get_export("memory");
        }
        let mut words = Words::default();
        for (word, value) in words.iter_mut().zip(values) {
            *word = value.i32().map_or_else(|| value.unwrap_i64() as u64, |low| low as u32 as u64);
        }
        let result = enter(&mut caller.as_context_mut(), body, words)?;
        results.fill(if wide { Val::I64(result) } else { Val::I32(result as i32) });
        Ok(())
    };
    linker.func_new(module, name, signature, function).map(drop)
}

/// Makes one call, with the handlers of any signals that come meanwhile.
fn enter(context: &mut Context, body: Body, words: Words) -> wasmtime::Result<i64> {
    loop {
        let outcome = match body {
            Body::Pass(number, kinds) => arguments::pass(memory(context), number, kinds, words),
            Body::Own(function) => function(context, words),
            Body::Trap(reason) => bail!("{reason}"),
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
