//! The C ABI through which an ELF program calls the engine in its process. `clathra.h` has the
//! other side.
//!
//! The program is trusted with its own pointers, as by any library.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::{slice, thread};

use wasmtime::Engine;

use super::SyscallInstruction;
use super::borrowed_stack::BorrowedStack;
use crate::LoadError;
use crate::domain::{Fault, Session, Set, Target};
use crate::memory::Span;

// Programs have these numbers compiled in, so they can never change.
const ATTACH: u64 = 1;
const DETACH: u64 = 2;
const FIND: u64 = 3;
const CALL: u64 = 4;
const REVOKE: u64 = 5;
const RENEW: u64 = 6;
const BUFFER_NEW: u64 = 7;
const BUFFER_NARROW: u64 = 8;
const BUFFER_SIZE: u64 = 9;
const BUFFER_READ: u64 = 10;
const BUFFER_WRITE: u64 = 11;
const BUFFER_REVOKE: u64 = 12;

/// Enough for the deepest chain of calls.
const STACK: usize = 4 << 20;

type Words = [u64; 4];
type Result<T> = std::result::Result<T, Fault>;

/// What a borrowed stack is for.
pub enum CallContext {
    /// For giving each of the program's threads a borrowed stack, and taking it back.
    Reception(Arc<Set<SyscallInstruction>>),
    Thread(Cell<Option<Session<SyscallInstruction>>>),
}

// SAFETY: one thread at a time enters a borrowed stack, and its lender never touches the call
// context.
unsafe impl Sync for CallContext {}

/// # Safety
///
/// `words` are what `clathra.h` passes for `request`.
pub unsafe extern "C" fn serve(borrowed_stack: &BorrowedStack, request: u64, words: &Words) -> i64 {
    Fault::encode(match (&borrowed_stack.call_context, request) {
        (CallContext::Reception(set), ATTACH) => attach(set),
        (CallContext::Reception(_), DETACH) => {
            // SAFETY: the word is what `attach` gave, and it is given back once.
            detach(&*unsafe { Arc::from_raw(words[0] as *const BorrowedStack) });
            Ok(0)
        }
        (CallContext::Reception(_), _) => Err(Fault::Invalid),
        // SAFETY: only `detach` changes the cell, on the thread that would be here.
        (CallContext::Thread(session), _) => match unsafe { &*session.as_ptr() } {
            // SAFETY: the caller's promise is passed on.
            Some(session) => unsafe { answer(session, request, *words) },
            None => Err(Fault::Invalid),
        },
    })
}

fn attach(set: &Arc<Set<SyscallInstruction>>) -> Result<u64> {
    let borrowed_stack =
        Arc::new(BorrowedStack::new(CallContext::Thread(Some(Session::new(set.clone())).into())));
    let lent = borrowed_stack.clone();
    let lend = move || {
        // Wasmtime gives a thread a signal stack, which must not replace the program's.
        Engine::tls_eager_initialize();
        lent.lend(|| {});
    };
    thread::Builder::new().stack_size(STACK).spawn(lend).map_err(|_| Fault::Start)?;
    borrowed_stack.wait_until_lent();
    Ok(Arc::into_raw(borrowed_stack) as u64)
}

fn detach(borrowed_stack: &BorrowedStack) {
    if let CallContext::Thread(session) = &borrowed_stack.call_context {
        drop(session.take());
    }
    borrowed_stack.give_back();
}

/// # Safety
///
/// As for [`serve`].
unsafe fn answer(
    session: &Session<SyscallInstruction>,
    request: u64,
    [a, b, c, d]: Words,
) -> Result<u64> {
    // SAFETY: where a word is taken for a string, the header has passed one, or null.
    let text = |word: u64| unsafe {
        if word == 0 { &[] } else { CStr::from_ptr(word as *const c_char).to_bytes() }
    };
    // SAFETY: where two words are taken for a range, the program has vouched for it.
    let span = |start: u64, len: u64| unsafe { Span::of_native(start as *mut u8, len as usize) };
    let short = |word: u64| u32::try_from(word).map_err(|_| Fault::Range);
    match request {
        FIND => return find(session, [a, b, c].map(text)),
        CALL => {
            let target = Target { domain: (a >> 32) as usize, entry: a as u32 as usize };
            let signature = session.signature(target)?;
            let words = match signature.params.len().max(signature.results.len()) {
                0 => &mut [],
                // SAFETY: the program has found the function by its signature, so it has that room.
                count => unsafe { slice::from_raw_parts_mut(b as *mut u64, count) },
            };
            session.call(target, words)
        }
        REVOKE => session.set().revoke(text(a), text(b)),
        RENEW => session.renew(text(a), (b != 0).then(|| text(b))),
        // SAFETY: the program keeps what it lends.
        BUFFER_NEW => return unsafe { session.lend(span(a, b), c as u32) },
        BUFFER_NARROW => return session.narrow(a, (short(b)?, short(c)?), d as u32),
        BUFFER_SIZE => return session.size(a),
        BUFFER_READ => session.read(a, short(b)?, span(c, d)),
        BUFFER_WRITE => session.write(a, short(b)?, span(c, d)),
        BUFFER_REVOKE => session.revoke_buffer(a),
        _ => Err(Fault::Invalid),
    }
    .map(|()| 0)
}

/// A function's number follows from the policy and the module, so it holds in a forked child too.
fn find(
    session: &Session<SyscallInstruction>,
    [domain, name, signature]: [&[u8]; 3],
) -> Result<u64> {
    let [name, signature] = [name, signature].map(String::from_utf8_lossy);
    match session.set().find(domain, &name, &signature) {
        Ok(Target { domain, entry }) => Ok((domain as u64) << 32 | entry as u64),
        Err(LoadError::NotGranted { .. }) => Err(Fault::Denied),
        Err(_) => Err(Fault::Invalid),
    }
}
