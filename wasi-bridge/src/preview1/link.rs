//! Defines preview 1's host functions in a Wasmtime `Linker`, and checks their arguments.
//!
//! A function's Rust signature is its only declaration: the wasm type, and the checks on each
//! argument, follow from the types of its parameters.

use libos_base::abi::fs::Fd;
use libos_base::abi::{Errno, Result};
use wasmtime::{Caller, Extern, Linker, Module, WasmTy, format_err};

use super::{
    Call, Exit, MODULE, UNSTABLE, Wasi, descriptors, directory, errno, io, metadata, paths, poll,
    preopens, process, sockets, time, types, unstable,
};
use crate::memory::{Slot, Span};
use crate::{Kernel, LoadError};

const EXIT: &str = "proc_exit";

/// Runs the handlers of the signals that have come during a call. With one, a call that the kernel
/// has not begun or would restart is made again.
pub type SignalHook<T> = Option<fn(&mut Caller<'_, T>) -> wasmtime::Result<()>>;

macro_rules! table {
    ($($file:ident::{$($name:ident),* $(,)?})* ; unstable::{$($old:ident),*}) => {
        const NAMES: &[&str] = &[$($(stringify!($name),)*)* EXIT];

        fn define<T: 'static, K: Kernel>(
            linker: &mut Linker<T>,
            import @ (module, name): (&str, &str),
            get: impl Getter<T, K>,
            hook: SignalHook<T>,
        ) -> wasmtime::Result<()> {
            let exit = |status: u32| -> wasmtime::Result<()> { Err(Exit(status).into()) };
            match name {
                $(stringify!($old) if module == UNSTABLE => {
                    Function::define(unstable::$old::<K>, import, linker, get, hook)
                })*
                $($(stringify!($name) => Function::define($file::$name::<K>, import, linker, get, hook),)*)*
                _ => linker.func_wrap(module, EXIT, exit).map(drop),
            }
        }
    };
}

table! {
    descriptors::{fd_close, fd_renumber, fd_fdstat_get, fd_fdstat_set_flags, fd_fdstat_set_rights}
    directory::{fd_readdir}
    io::{
        fd_read, fd_pread, fd_write, fd_pwrite, fd_seek, fd_tell,
        fd_sync, fd_datasync, fd_advise, fd_allocate,
    }
    metadata::{
        fd_filestat_get, fd_filestat_set_size, fd_filestat_set_times,
        path_filestat_get, path_filestat_set_times,
    }
    paths::{
        path_open, path_create_directory, path_remove_directory, path_unlink_file,
        path_rename, path_link, path_symlink, path_readlink,
    }
    poll::{poll_oneoff}
    preopens::{fd_prestat_get, fd_prestat_dir_name}
    process::{
        args_get, args_sizes_get, environ_get, environ_sizes_get,
        proc_raise, sched_yield, random_get,
    }
    sockets::{sock_accept, sock_recv, sock_send, sock_shutdown}
    time::{clock_res_get, clock_time_get};

    unstable::{fd_seek, fd_filestat_get, path_filestat_get, poll_oneoff}
}

/// Whether this is a function of preview 1, or of preview 0.
pub fn provides(module: &str, name: &str) -> bool {
    [MODULE, UNSTABLE].contains(&module) && NAMES.contains(&name)
}

/// Defines all of WASI preview 1 in `linker`. `get` finds the [`Wasi`] in a store's data.
pub fn add_to_linker<T: 'static, K: Kernel>(
    linker: &mut Linker<T>,
    get: impl Getter<T, K>,
) -> wasmtime::Result<()> {
    NAMES.iter().try_for_each(|name| define(linker, (MODULE, name), get, None))
}

/// Defines only what `module` imports, of preview 1 and preview 0.
pub fn add_imports<T: 'static, K: Kernel>(
    linker: &mut Linker<T>,
    module: &Module,
    get: impl Getter<T, K>,
    hook: SignalHook<T>,
) -> wasmtime::Result<()> {
    // A module may import one name twice.
    linker.allow_shadowing(true);
    let imports = module.imports().map(|import| (import.module(), import.name()));
    let mut imports = imports.filter(|&(module, name)| provides(module, name));
    imports.try_for_each(|import| define(linker, import, get, hook))
}

/// A closure that finds the [`Wasi`] in a store's data.
pub trait Getter<T, K>: Fn(&T) -> &Wasi<K> + Copy + Send + Sync + 'static {}

impl<T, K, F: Fn(&T) -> &Wasi<K> + Copy + Send + Sync + 'static> Getter<T, K> for F {}

/// Runs `function` on the caller's memory, and gives WASI's number for its outcome.
#[inline(always)]
fn enter<T, K: Kernel>(
    mut caller: Caller<'_, T>,
    get: impl Getter<T, K>,
    hook: SignalHook<T>,
    function: impl Fn(&Call<K>) -> Result,
) -> wasmtime::Result<u32> {
    loop {
        let outcome = attempt(&mut caller, get, &function)?;
        hook.map_or(Ok(()), |deliver| deliver(&mut caller))?;
        return match outcome.map_err(|error| (error, get(caller.data()).kernel.exit_status())) {
            Ok(()) => Ok(0),
            Err((Errno::RESTART_ALWAYS, _)) if hook.is_some() => continue,
            Err((error, None)) => Ok(errno::translate(error).into()),
            Err((_, Some(status))) => Err(Exit(status.into()).into()),
        };
    }
}

#[inline(always)]
fn attempt<T, K: Kernel>(
    caller: &mut Caller<'_, T>,
    get: impl Getter<T, K>,
    function: impl FnOnce(&Call<K>) -> Result,
) -> wasmtime::Result<Result> {
    let looked_up;
    let export = if get(caller.data()).memory.is_some() {
        &get(caller.data()).memory
    } else {
        looked_up = caller.get_export("memory");
        &looked_up
    };
    if !K::IS_SANDBOXED && matches!(export, Some(Extern::SharedMemory(_))) {
        return Err(LoadError::SharedMemory.into());
    }
    // SAFETY: no function runs guest code, or keeps anything that it made from the span.
    let memory = export.as_ref().and_then(|export| unsafe { Span::of_memory(export, &*caller) });
    let memory = memory.ok_or_else(|| format_err!("WASI needs an exported \"memory\""))?;

    let wasi = get(caller.data());
    Ok(function(&Call { kernel: &wasi.kernel, process: &wasi.process, memory }))
}

/// A Rust function that can be a WASI function.
trait Function<K, Parameters> {
    fn define<T: 'static>(
        self,
        import: (&str, &str),
        linker: &mut Linker<T>,
        get: impl Getter<T, K>,
        hook: SignalHook<T>,
    ) -> wasmtime::Result<()>;
}

/// Implements [`Function`] for these parameters, and for each shorter list.
macro_rules! functions {
    () => { functions!(@one); };
    ($first:ident: $First:ident $(, $rest:ident: $Rest:ident)*) => {
        functions!(@one $first: $First $(, $rest: $Rest)*);
        functions!($($rest: $Rest),*);
    };
    (@one $($value:ident: $Type:ident),*) => {
        impl<K: Kernel, Body, $($Type: Parameter),*> Function<K, ($($Type,)*)> for Body
        where
            Body: Fn(&Call<K>, $($Type),*) -> Result + Send + Sync + 'static,
        {
            fn define<T: 'static>(
                self,
                (module, name): (&str, &str),
                linker: &mut Linker<T>,
                get: impl Getter<T, K>,
                hook: SignalHook<T>,
            ) -> wasmtime::Result<()> {
                let function = move |caller: Caller<'_, T>, $($value: $Type::Wasm),*| {
                    enter(caller, get, hook, |call| self(call, $($Type::check($value, call.memory)?),*))
                };
                linker.func_wrap(module, name, function).map(drop)
            }
        }
    };
}

functions!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I);

/// A type that a function can take.
trait Parameter: Sized + 'static {
    type Wasm: WasmTy + Copy;

    fn check(value: Self::Wasm, memory: Span) -> Result<Self>;
}

/// A place for a result is checked first, so that a call which cannot report has no effect.
impl<T: 'static> Parameter for Slot<T> {
    type Wasm = u32;

    fn check(address: u32, memory: Span) -> Result<Self> {
        memory.slot(address)
    }
}

macro_rules! parameters {
    ($($($type:ty),+: |$value:ident: $wasm:ty| $checked:expr;)*) => {$($(
        impl Parameter for $type {
            type Wasm = $wasm;

            #[inline]
            fn check($value: $wasm, _: Span) -> Result<Self> {
                $checked
            }
        }
    )+)*};
}

parameters! {
    u32: |value: u32| Ok(value);
    u64: |value: u64| Ok(value);
    i64: |value: i64| Ok(value);
    // One negative number is `AT_FDCWD`, which would lead out of the preopens.
    Fd: |fd: i32| if fd < 0 { Err(Errno::BADF) } else { Ok(Fd(fd)) };
    // Guests ask for every right with all 64 bits.
    types::Rights: |bits: u64| Ok(Self::from_bits_truncate(bits));
    types::Advice, types::Clockid, types::Fdflags, types::Fstflags, types::Lookupflags,
    types::Oflags, types::Riflags, types::Sdflags, types::Signal, types::Whence:
        |value: i32| value.try_into().map_err(|_| Errno::INVAL);
}
