//! The Rust embedding API for domains, on a kernel in the caller's own process. Nothing here is
//! unsafe to use.

use std::collections::HashMap;
use std::sync::Arc;

use libos_base::engine::Launch;
use libos_base::hosted::HostedProcess;

use super::buffers::{ASYNC, READ, WRITE};
use super::fault::{Fault, Result};
use super::session::Session;
use super::set::{Set, Target};
use super::signature::MAX_VALUES;
use crate::LoadError;
use crate::memory::Span;

/// An entry point of a domain. It means something only to the domains that it was found in, and to
/// their siblings.
#[derive(Clone, Copy, Debug)]
pub struct Function(Target);

/// An argument or a result of a call into a domain.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An `i32`.
    I32(i32),
    /// An `i64`, which may be the handle of a capability.
    I64(i64),
    /// An `f32`.
    F32(f32),
    /// An `f64`.
    F64(f64),
    /// For an `i64` parameter: a capability to read these bytes, which ends with the call.
    Read(&'a [u8]),
    /// As `Read`, with the right to write them too.
    Write(&'a mut [u8]),
}

pub struct Embedded {
    session: Session<Arc<dyn HostedProcess>>,
    /// The bytes behind each asynchronous capability. They outlive the session.
    lent: HashMap<u64, Vec<u8>>,
}

/// The synchronous capabilities of a call, which must not outlive their borrows even by a panic.
struct Loans<'a>(&'a Session<Arc<dyn HostedProcess>>, Vec<u64>);

impl Loans<'_> {
    /// # Safety
    ///
    /// The memory stays fit for `flags` until this is dropped.
    unsafe fn add(&mut self, start: *mut u8, len: usize, flags: u32) -> Result<u64> {
        // SAFETY: the capability ends when this is dropped, at the latest.
        let handle = unsafe { self.0.lend(Span::of_native(start, len), flags) }?;
        self.1.push(handle);
        Ok(handle)
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        // A call that was made has ended them already.
        self.1.iter().for_each(|&handle| _ = self.0.revoke_buffer(handle));
    }
}

impl Embedded {
    pub fn load(process: Arc<dyn HostedProcess>, launch: &Launch) -> Result<Self, LoadError> {
        Ok(Self { session: Session::new(Set::load(process, launch)?), lent: HashMap::new() })
    }

    /// The same code and grants, with instances of its own.
    pub fn sibling(&self) -> Self {
        Self { session: Session::new(self.session.set().clone()), lent: HashMap::new() }
    }

    pub fn find(&self, domain: &str, name: &str, signature: &str) -> Result<Function, LoadError> {
        self.session.set().find(domain.as_bytes(), name, signature).map(Function)
    }

    pub fn call(
        &mut self,
        Function(target): Function,
        arguments: &mut [Value<'_>],
    ) -> Result<Vec<Value<'static>>> {
        let signature = self.session.signature(target)?;
        if arguments.len() != signature.params.len() {
            return Err(Fault::Invalid);
        }
        let (mut words, mut loans) = ([0; MAX_VALUES], Loans(&self.session, Vec::new()));
        let typed = signature.params.bytes().zip(arguments);
        for (word, argument) in words.iter_mut().zip(typed) {
            *word = match argument {
                (b'i', Value::I32(value)) => (*value as u32).into(),
                (b'l', Value::I64(value)) => *value as u64,
                (b'f', Value::F32(value)) => value.to_bits().into(),
                (b'd', Value::F64(value)) => value.to_bits(),
                // SAFETY: the borrow outlasts the loans, and the bytes are only read.
                (b'l', Value::Read(it)) => unsafe {
                    loans.add(it.as_ptr().cast_mut(), it.len(), READ)?
                },
                // SAFETY: the borrow outlasts the loans, and is exclusive.
                (b'l', Value::Write(it)) => unsafe {
                    loans.add(it.as_mut_ptr(), it.len(), READ | WRITE)?
                },
                _ => return Err(Fault::Invalid),
            };
        }
        self.session.call(target, &mut words)?;
        let result = |(letter, word)| match letter {
            b'i' => Value::I32(word as i32),
            b'l' => Value::I64(word as i64),
            b'f' => Value::F32(f32::from_bits(word as u32)),
            _ => Value::F64(f64::from_bits(word)),
        };
        Ok(signature.results.bytes().zip(words).map(result).collect())
    }

    /// On failure `bytes` is as it was, and otherwise empty.
    pub fn lend(&mut self, bytes: &mut Vec<u8>, is_writable: bool) -> Result<i64> {
        let flags = ASYNC | READ | if is_writable { WRITE } else { 0 };
        // SAFETY: the vector is kept, untouched, until the capability is revoked or its table goes.
        let handle =
            unsafe { self.session.lend(Span::of_native(bytes.as_mut_ptr(), bytes.len()), flags) }?;
        self.lent.insert(handle, std::mem::take(bytes));
        Ok(handle as i64)
    }

    pub fn reclaim(&mut self, handle: i64) -> Result<Vec<u8>> {
        self.session.revoke_buffer(handle as u64)?;
        self.lent.remove(&(handle as u64)).ok_or(Fault::Invalid)
    }

    pub fn read(&self, handle: i64, offset: u32, into: &mut [u8]) -> Result {
        // SAFETY: the borrow is exclusive, and outlasts the span.
        let into = unsafe { Span::of_native(into.as_mut_ptr(), into.len()) };
        self.session.read(handle as u64, offset, into)
    }

    pub fn write(&mut self, handle: i64, offset: u32, from: &[u8]) -> Result {
        // SAFETY: the borrow outlasts the span, which is only read.
        let from = unsafe { Span::of_native(from.as_ptr().cast_mut(), from.len()) };
        self.session.write(handle as u64, offset, from)
    }

    pub fn revoke(&self, caller: &str, callee: &str) -> Result {
        self.session.set().revoke(caller.as_bytes(), callee.as_bytes())
    }

    pub fn renew(&mut self, domain: &str, folder: Option<&[u8]>) -> Result {
        self.session.renew(domain.as_bytes(), folder)
    }
}
