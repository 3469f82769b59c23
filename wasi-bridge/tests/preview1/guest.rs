//! A guest that makes whichever WASI call a test names.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::fs;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use libos_base::abi::nr;
use libos_base::engine::Launch;
use libos_base::policy::Preopen;
use tempfile::TempDir;
use wasi_bridge::engine::SyscallInstruction;
use wasi_bridge::preview1::{self, MODULE, Wasi};
use wasi_bridge::{Kernel, compiler};
pub use wasi_common::snapshots::preview_1::types::*;
use wasmtime::{Engine, Instance, Linker, Memory, Module, Store, Val, ValType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The first preopen.
pub const ROOT: u64 = 3;
/// Where results go.
pub const OUT: u64 = 0;
/// The size of linear memory.
pub const END: u64 = 0x1_0000;
pub const FOLLOW: u64 = Lookupflags::SYMLINK_FOLLOW.bits() as u64;
pub const READ_WRITE: Rights = Rights::FD_READ.union(Rights::FD_WRITE);

pub type Outcome<T = ()> = Result<T, Errno>;

/// Gives this thread a descriptor table of its own, with only the standard streams in it.
pub fn own_descriptors() {
    // SAFETY: a test calls this before it opens anything, and other threads keep the old table.
    let result = unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) };
    assert_eq!(result, 0);
}

/// Hands a descriptor over to the guest.
pub fn give(fd: impl Into<OwnedFd>) -> u64 {
    fd.into().into_raw_fd() as u64
}

/// A system call's name and its first two arguments.
type Syscall = (&'static str, [usize; 2]);

/// The host's kernel, with a log of the calls made.
#[derive(Clone, Default)]
struct Logged(Rc<RefCell<Vec<Syscall>>>);

impl Kernel for Logged {
    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64 {
        self.0.borrow_mut().push((nr::name(number).unwrap(), [args[0], args[1]]));
        // SAFETY: the caller's promise.
        unsafe { SyscallInstruction.call(number, args) }
    }
}

pub struct Guest {
    store: RefCell<Store<Option<Wasi<Logged>>>>,
    instance: Instance,
    memory: Memory,
    kernel: Logged,
    free: Cell<u64>,
    scratch: TempDir,
}

impl Guest {
    /// A guest with one empty preopen, whose parent directory holds a file `secret`.
    pub fn new() -> Self {
        own_descriptors();
        Self::launched(Launch::default())
    }

    /// As [`Self::new`], in the descriptor table as it is. The preopen goes before those of `launch`.
    pub fn launched(mut launch: Launch) -> Self {
        let scratch = TempDir::new().unwrap();
        fs::write(scratch.path().join("secret"), "secret").unwrap();
        let root = scratch.path().join("root");
        fs::create_dir(&root).unwrap();
        let path = root.as_os_str().as_bytes().into();
        launch.preopens.insert(0, Preopen { name: b"/root".into(), path });

        let engine = Engine::new(compiler::config().parallel_compilation(false)).unwrap();
        let mut store = Store::new(&engine, None);
        let mut linker = Linker::new(&engine);
        preview1::add_to_linker(&mut linker, |wasi: &Option<_>| wasi.as_ref().unwrap()).unwrap();
        let module = Module::new(&engine, forwarder(&linker, &mut store)).unwrap();
        let kernel = Logged::default();
        *store.data_mut() = Some(Wasi::new(kernel.clone(), &module, &launch).unwrap());
        let instance = linker.instantiate(&mut store, &module).unwrap();
        let memory = instance.get_memory(&mut store, "memory").unwrap();
        Self { store: store.into(), instance, memory, kernel, free: Cell::new(0x2000), scratch }
    }

    /// The host's path for `name` in the preopen.
    pub fn host(&self, name: &str) -> PathBuf {
        self.scratch.path().join("root").join(name)
    }

    pub fn call(&self, name: &str, args: &[u64]) -> Outcome {
        let store = &mut *self.store.borrow_mut();
        let function = self.instance.get_func(&mut *store, name).unwrap();
        let value = |(kind, &arg): (ValType, &u64)| match kind {
            ValType::I64 => Val::I64(arg as i64),
            _ => Val::I32(arg as i32),
        };
        let args: Vec<_> = function.ty(&*store).params().zip(args).map(value).collect();
        let mut result = [Val::I32(0)];
        function.call(store, &args, &mut result).unwrap();
        match Errno::try_from(result[0].unwrap_i32()).unwrap() {
            Errno::Success => Ok(()),
            errno => Err(errno),
        }
    }

    /// Makes a call whose last argument is the place for its result.
    pub fn ask<T: FromBytes>(&self, name: &str, args: &[u64]) -> Outcome<T> {
        self.call(name, &[args, &[OUT]].concat()).map(|()| self.get(OUT))
    }

    /// The system calls that `action` takes.
    pub fn syscalls<T>(&self, action: impl FnOnce() -> Outcome<T>) -> Vec<&'static str> {
        self.kernel.0.take();
        action().unwrap();
        self.kernel.0.take().into_iter().map(|(name, _)| name).collect()
    }

    pub fn last_syscall(&self) -> Syscall {
        *self.kernel.0.borrow().last().unwrap()
    }

    /// Copies `value` to fresh memory, and returns its address.
    pub fn put(&self, value: &(impl IntoBytes + Immutable + ?Sized)) -> u64 {
        let address = self.free.replace(self.free.get() + size_of_val(value) as u64);
        let store = &mut *self.store.borrow_mut();
        self.memory.write(store, address as usize, value.as_bytes()).unwrap();
        address
    }

    pub fn get<T: FromBytes>(&self, address: u64) -> T {
        T::read_from_bytes(&self.bytes(address, size_of::<T>())).unwrap()
    }

    pub fn bytes(&self, address: u64, len: usize) -> Vec<u8> {
        self.memory.data(&*self.store.borrow())[address as usize..][..len].to_vec()
    }

    /// The address and length of a copy of `text`.
    pub fn text(&self, text: &str) -> [u64; 2] {
        [self.put(text), text.len() as u64]
    }

    /// The address and length of a list of buffers, which hold `parts` and lie side by side.
    pub fn buffers(&self, parts: &[&str]) -> [u64; 2] {
        let list: Vec<_> = parts.iter().map(|part| self.text(part).map(|n| n as u32)).collect();
        [self.put(&list[..]), parts.len() as u64]
    }

    pub fn open_at(&self, directory: u64, path: &str, how: Oflags, rights: Rights) -> Outcome<u64> {
        let [path, len] = self.text(path);
        let args = [directory, FOLLOW, path, len, how.bits().into(), rights.bits(), 0, 0];
        self.ask::<u32>("path_open", &args).map(u64::from)
    }

    pub fn open(&self, path: &str) -> Outcome<u64> {
        self.open_at(ROOT, path, Oflags::empty(), Rights::FD_READ)
    }

    /// Makes a file, and opens it to read and write.
    pub fn file_with(&self, name: &str, contents: &str) -> u64 {
        fs::write(self.host(name), contents).unwrap();
        self.open_at(ROOT, name, Oflags::empty(), READ_WRITE).unwrap()
    }

    pub fn write(&self, fd: u64, parts: &[&str]) -> Outcome<u32> {
        let [list, count] = self.buffers(parts);
        self.ask("fd_write", &[fd, list, count])
    }

    pub fn read(&self, fd: u64, len: usize) -> Outcome<String> {
        let [list, count] = self.buffers(&[&" ".repeat(len)]);
        let size = self.ask("fd_read", &[fd, list, count])?;
        Ok(self.received(list, size))
    }

    /// The first `size` bytes in the buffers of `list`.
    pub fn received(&self, list: u64, size: u32) -> String {
        String::from_utf8(self.bytes(self.get::<u32>(list).into(), size as usize)).unwrap()
    }

    /// A descriptor's type, flags and base rights.
    pub fn fdstat(&self, fd: u64) -> Outcome<(Filetype, Fdflags, Rights)> {
        let [head, base, _] = self.ask::<[u64; 3]>("fd_fdstat_get", &[fd])?;
        let (kind, flags) = (head as u8, (head >> 16) as u16);
        Ok((kind.try_into().unwrap(), flags.try_into().unwrap(), base.try_into().unwrap()))
    }
}

/// The text of a module that exports a wrapper for each function in `linker`.
fn forwarder<T>(linker: &Linker<T>, store: &mut Store<T>) -> String {
    let items: Vec<_> = linker.iter(&mut *store).map(|(_, name, item)| (name, item)).collect();
    let (mut imports, mut exports) = (String::new(), String::new());
    for (name, item) in items {
        let kind = item.ty(&*store).unwrap_func().clone();
        let params = kind.params().map(|param| format!("(param {param})"));
        let results = kind.results().map(|result| format!("(result {result})"));
        let signature: String = params.chain(results).collect();
        let args: String = (0..kind.params().len()).map(|n| format!("(local.get {n})")).collect();
        write!(imports, r#"(import "{MODULE}" "{name}" (func ${name} {signature}))"#).unwrap();
        write!(exports, r#"(func (export "{name}") {signature} (call ${name} {args}))"#).unwrap();
    }
    format!(r#"(module {imports} (memory (export "memory") 1) {exports})"#)
}
