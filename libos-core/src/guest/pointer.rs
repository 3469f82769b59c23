//! Typed guest pointers, like Linux's `__user` pointers. A bad one is `EFAULT`.

use alloc::vec::Vec;
use core::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::fs::PATH_MAX;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::pal::machine;

/// The guest address of a `T`, which need not be aligned or valid.
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

impl<T> Ptr<T> {
    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub const fn address(self) -> u64 {
        self.0
    }

    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }

    /// The element `index` places on.
    pub const fn at(self, index: usize) -> Self {
        Self::new(self.0.wrapping_add((index as u64).wrapping_mul(size_of::<T>() as u64)))
    }
}

impl<T: FromBytes + IntoBytes> Ptr<T> {
    pub fn read(self) -> Result<T> {
        let mut value = T::new_zeroed();
        self.cast().read_into(value.as_mut_bytes())?;
        Ok(value)
    }

    /// Reads an argument that may be null.
    pub fn read_optional(self) -> Result<Option<T>> {
        (!self.is_null()).then(|| self.read()).transpose()
    }

    pub fn read_into(self, values: &mut [T]) -> Result {
        // SAFETY: a `Ptr` holds a guest address.
        unsafe { machine().read_guest(self.0, values.as_mut_bytes()) }
    }

    /// Reads an array. The caller has checked `count` against a limit.
    pub fn read_array(self, count: usize) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(count).map_err(|_| Errno::NOMEM)?;
        values.resize_with(count, T::new_zeroed);
        self.read_into(&mut values)?;
        Ok(values)
    }

    /// Reads a structure that grows with each version of Linux, of which the guest has `size`
    /// bytes.
    pub fn read_extensible(self, size: usize, first_size: usize) -> Result<T> {
        if size > PAGE_SIZE as usize {
            return Err(Errno::TOOBIG);
        }
        if size < first_size {
            return Err(Errno::INVAL);
        }
        let bytes = self.cast::<u8>().read_array(size)?;
        let (known, unknown) = bytes.split_at(size.min(size_of::<T>()));
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(Errno::TOOBIG);
        }
        let mut value = T::new_zeroed();
        value.as_mut_bytes()[..known.len()].copy_from_slice(known);
        Ok(value)
    }
}

impl<T: IntoBytes + Immutable> Ptr<T> {
    pub fn write(self, value: &T) -> Result {
        self.cast().write_array(value.as_bytes())
    }

    /// Writes a result that the guest may not want.
    pub fn write_optional(self, value: &T) -> Result {
        if self.is_null() { Ok(()) } else { self.write(value) }
    }

    pub fn write_array(self, values: &[T]) -> Result {
        // SAFETY: a `Ptr` holds a guest address.
        unsafe { machine().write_guest(self.0, values.as_bytes()) }
    }
}

impl Ptr<u32> {
    /// Atomically stores `new` in an aligned word if it holds `expected`. Returns what it held.
    pub fn compare_exchange(self, expected: u32, new: u32) -> Result<u32> {
        // SAFETY: a `Ptr` holds a guest address.
        unsafe { machine().compare_exchange_guest(self.0, expected, new) }
    }
}

impl Ptr<u8> {
    /// Changes executable text, so that no thread runs half of the change.
    pub fn write_code(self, code: &[u8]) -> Result {
        // SAFETY: a `Ptr` holds a guest address.
        unsafe { machine().write_code(self.0, code) }
    }
}

/// The guest address of a C string.
#[derive(Clone, Copy)]
pub struct Str(pub Ptr<u8>);

impl Str {
    pub const fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The bytes before the terminator, or the first `limit` if there are as many.
    pub fn read_at_most(self, limit: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let mut chunk = [0; 256];
        while text.len() < limit {
            // The string may end just before an unmapped page.
            let next = self.0.at(text.len());
            let in_page = (PAGE_SIZE - next.address() % PAGE_SIZE) as usize;
            let chunk = &mut chunk[..in_page.min(limit - text.len()).min(256)];
            // SAFETY: a `Ptr` holds a guest address.
            unsafe { machine().read_guest_text(next.address(), chunk) }?;
            let end = chunk.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(text)
    }

    /// The string, which with its terminator must fit in `size` bytes or be the error `too_long`.
    pub fn read(self, size: usize, too_long: Errno) -> Result<Vec<u8>> {
        let text = self.read_at_most(size)?;
        if text.len() < size { Ok(text) } else { Err(too_long) }
    }

    /// The string as a path, which may be empty.
    pub fn path(self) -> Result<Vec<u8>> {
        self.read(PATH_MAX, Errno::NAMETOOLONG)
    }
}
