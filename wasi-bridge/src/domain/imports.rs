//! The host functions of the import module `clathra`, as `clathra.h` declares them.

use std::rc::Rc;

use libos_base::policy::domain::IMPORTS;
use wasmtime::{Caller, Linker, bail};

use super::buffers::{Origin, Principal, READ, WRITE};
use super::confined::Confined;
use super::ctx::DomainView;
use super::fault::{Fault, Result};
use super::proxy::Thread;
use super::sockets::Purpose;
use crate::Kernel;
use crate::memory::{Address, Span};
use crate::preview1::errno;

/// No name, path or address is longer.
const LONGEST_TEXT: u32 = 4096;

/// Whether the program or a domain can import `name` from `module`.
pub fn provides(module: &str, name: &str) -> bool {
    let buffers = ["new", "narrow", "size", "read", "write", "revoke"];
    module == IMPORTS
        && (["last_fault", "revoke", "renew", "connect", "listen"].contains(&name)
            || name.strip_prefix("buffer_").is_some_and(|it| buffers.contains(&it)))
}

/// The guest that has called one of these functions.
struct HostCall<'a, K: Kernel + Clone> {
    thread: &'a Thread<K>,
    principal: &'a Rc<Principal>,
}

impl<K: Kernel + Clone> HostCall<'_, K> {
    fn own(&self, start: Address, len: u32) -> Result<Span> {
        self.principal.memory.get().part(start, len).map_err(|_| Fault::Range)
    }

    fn text(&self, start: Address, len: u32) -> Result<Vec<u8>> {
        if len > LONGEST_TEXT { Err(Fault::Invalid) } else { Ok(self.own(start, len)?.to_vec()) }
    }
}

fn host_call<'a, T: DomainView>(
    caller: &'a Caller<'_, T>,
    member: usize,
) -> HostCall<'a, T::Kernel> {
    let ctx = caller.data().ctx();
    ctx.refresh_memories(caller);
    HostCall { thread: &ctx.thread, principal: &ctx.members[member].principal }
}

fn status(outcome: Result) -> i32 {
    Fault::encode(outcome.map(|()| 0)) as i32
}

/// Defines them for one member of a store.
pub fn define<T: DomainView>(
    linker: &mut Linker<T>,
    member: usize,
    is_domain: bool,
) -> wasmtime::Result<()> {
    linker.func_wrap(IMPORTS, "last_fault", move |caller: Caller<'_, T>| {
        caller.data().ctx().members[member].principal.last_fault.get().map_or(0, |it| it as i32)
    })?;
    define_buffers(linker, member)?;
    if is_domain { define_sockets(linker, member) } else { define_management(linker, member) }
}

fn define_buffers<T: DomainView>(linker: &mut Linker<T>, member: usize) -> wasmtime::Result<()> {
    let new = move |caller: Caller<'_, T>, start: Address, len: u32, flags: u32| {
        let HostCall { thread, principal } = host_call(&caller, member);
        let origin = Origin::Linear(principal.clone());
        Fault::encode(thread.buffers.borrow_mut().create(principal, origin, (start, len), flags))
    };
    let narrow = move |caller: Caller<'_, T>, handle: u64, offset: u32, len: u32, flags: u32| {
        let HostCall { thread, principal } = host_call(&caller, member);
        Fault::encode(thread.buffers.borrow_mut().narrow(principal, handle, (offset, len), flags))
    };
    let size = move |caller: Caller<'_, T>, handle: u64| {
        let HostCall { thread, principal } = host_call(&caller, member);
        Fault::encode(thread.buffers.borrow_mut().size(principal, handle))
    };
    let copy = |right| {
        move |caller: Caller<'_, T>, handle: u64, offset: u32, start: Address, len: u32| {
            let host_call = host_call(&caller, member);
            let mut buffers = host_call.thread.buffers.borrow_mut();
            let own = host_call.own(start, len);
            status(
                own.and_then(|own| buffers.copy(host_call.principal, handle, offset, own, right)),
            )
        }
    };
    let revoke = move |caller: Caller<'_, T>, handle: u64| {
        let HostCall { thread, principal } = host_call(&caller, member);
        status(thread.buffers.borrow_mut().revoke(principal, handle))
    };
    linker.func_wrap(IMPORTS, "buffer_new", new)?;
    linker.func_wrap(IMPORTS, "buffer_narrow", narrow)?;
    linker.func_wrap(IMPORTS, "buffer_size", size)?;
    linker.func_wrap(IMPORTS, "buffer_read", copy(READ))?;
    linker.func_wrap(IMPORTS, "buffer_write", copy(WRITE))?;
    linker.func_wrap(IMPORTS, "buffer_revoke", revoke).map(drop)
}

/// Only the program decides what domains may do.
fn define_management<T: DomainView>(linker: &mut Linker<T>, member: usize) -> wasmtime::Result<()> {
    let revoke = move |caller: Caller<'_, T>, from: Address, from_len, to: Address, to_len| {
        let host_call = host_call(&caller, member);
        let (from, to) = (host_call.text(from, from_len), host_call.text(to, to_len));
        status(from.and_then(|from| host_call.thread.set.revoke(&from, &to?)))
    };
    // An empty folder is a mistake, and only a null one means all of the domain's directories.
    let renew = move |caller: Caller<'_, T>, name: Address, name_len, folder: Address, len| {
        let host_call = host_call(&caller, member);
        let folder = ((folder, len) != (0, 0)).then(|| host_call.text(folder, len)).transpose();
        let name = host_call.text(name, name_len);
        status(name.and_then(|name| host_call.thread.renew(&name, folder?.as_deref())))
    };
    linker.func_wrap(IMPORTS, "revoke", revoke)?;
    linker.func_wrap(IMPORTS, "renew", renew).map(drop)
}

fn define_sockets<T: DomainView>(linker: &mut Linker<T>, member: usize) -> wasmtime::Result<()> {
    let open = |purpose: Purpose| {
        move |caller: Caller<'_, T>, start: Address, len: u32| {
            let host_call = host_call(&caller, member);
            let domain =
                host_call.principal.domain.map(|it| &host_call.thread.set.library.policy.list[it]);
            let domain = domain.expect("only a domain is linked to these functions");
            let kernel: &Confined<_> = caller.data().ctx().members[member].wasi().kernel();
            match kernel.open_socket(
                domain,
                purpose,
                &host_call.text(start, len).unwrap_or_default(),
            ) {
                Ok(fd) => Ok(fd.0),
                Err(_) if kernel.exit_status().is_some() => bail!("its wait was cut short"),
                Err(error) => Ok(-i32::from(errno::translate(error))),
            }
        }
    };
    linker.func_wrap(IMPORTS, "connect", open(Purpose::Connect))?;
    linker.func_wrap(IMPORTS, "listen", open(Purpose::Listen)).map(drop)
}
