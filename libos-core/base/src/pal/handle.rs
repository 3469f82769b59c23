//! Owned and raw handles of host objects, which are like `OwnedFd` and `RawFd`.

use core::mem::ManuallyDrop;

use super::{Input, Output, Position, host_io};
use crate::abi::{Errno, Result};
use crate::protected::ReadAt;

/// The PAL's name for a host object. It is the same in every address space of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct RawHandle(pub u32);

/// A host object, closed when dropped.
#[derive(Debug)]
pub struct Handle(RawHandle);

impl Handle {
    /// # Safety
    ///
    /// `raw` is open in the installed PAL, and nothing else will close it.
    pub unsafe fn from_raw(raw: RawHandle) -> Self {
        Self(raw)
    }

    pub fn raw(&self) -> RawHandle {
        self.0
    }

    /// Gives up ownership, without closing it.
    pub fn into_raw(self) -> RawHandle {
        ManuallyDrop::new(self).0
    }

    /// Fails with `ENOSPC` or `EIO`.
    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> Result {
        while !bytes.is_empty() {
            let count = match host_io().write(self, Input::Kernel(bytes), Position::At(offset)) {
                Ok(count @ 1..) => count,
                Err(Errno::NOSPC | Errno::DQUOT | Errno::FBIG) => return Err(Errno::NOSPC),
                _ => return Err(Errno::IO),
            };
            bytes = bytes.get(count..).ok_or(Errno::IO)?;
            offset += count as u64;
        }
        Ok(())
    }
}

/// The host chooses no error but `EIO`, lest it make a program take a file to be absent or busy.
impl ReadAt for Handle {
    fn read_exact_at(&self, mut into: &mut [u8], mut offset: u64) -> Result {
        while !into.is_empty() {
            let count = host_io().read(self, Output::Kernel(into), Some(offset));
            let count = count.ok().filter(|&count| count > 0).ok_or(Errno::IO)?;
            into = into.get_mut(count..).ok_or(Errno::IO)?;
            offset += count as u64;
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is its one owner.
        unsafe { host_io().close(self.0) };
    }
}
