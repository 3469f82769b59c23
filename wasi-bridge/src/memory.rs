//! A guest's linear memory, for the length of one call from the guest.
//!
//! Another thread may write to a shared memory at any time. So nothing here makes a Rust reference
//! into one: a value is copied out once and then checked, and bulk data goes to the kernel by address.

use std::marker::PhantomData;
use std::ptr;

use libos_base::abi::{Errno, Result};
use wasmtime::{AsContext, Extern};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An offset in linear memory, not yet checked.
pub type Address = u32;

/// A range of linear memory, known to be in bounds. It has the layout of `struct iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

impl Span {
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0 };

    /// All of `export`, if it is a memory.
    ///
    /// # Safety
    ///
    /// Neither the span nor anything made from it may be used once guest code has run again on this
    /// thread, since growth can move a memory that is not shared.
    #[inline]
    pub unsafe fn of_memory(export: &Extern, store: impl AsContext) -> Option<Self> {
        match export {
            Extern::Memory(memory) => {
                Some(Self { start: memory.data_ptr(&store), len: memory.data_size(&store) })
            }
            Extern::SharedMemory(memory) => {
                let cells = memory.data();
                Some(Self { start: cells.as_ptr().cast_mut().cast(), len: cells.len() })
            }
            _ => None,
        }
    }

    /// A range of this process's own memory.
    ///
    /// # Safety
    ///
    /// For as long as the span is used, the memory is fit for what is done through it.
    pub unsafe fn of_native(start: *mut u8, len: usize) -> Self {
        if len == 0 { Self::EMPTY } else { Self { start, len } }
    }

    pub fn start(self) -> *mut u8 {
        self.start
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`, or `EFAULT`.
    #[inline]
    pub fn part(self, offset: Address, len: u32) -> Result<Self> {
        let (offset, len) = (offset as usize, len as usize);
        if offset + len > self.len {
            return Err(Errno::FAULT);
        }
        Ok(Self { start: self.start.wrapping_add(offset), len })
    }

    /// What is left after `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count }
    }

    /// The `T` at `offset`, or `EFAULT`.
    #[inline]
    pub fn slot<T>(self, offset: Address) -> Result<Slot<T>> {
        Ok(Slot(self.part(offset, size_of::<T>() as u32)?.start, PhantomData))
    }

    /// The array of `count` values at `offset`, or `EFAULT`.
    #[inline]
    pub fn slots<T>(self, offset: Address, count: u32) -> Result<impl Iterator<Item = Slot<T>>> {
        let size = count.checked_mul(size_of::<T>() as u32).ok_or(Errno::FAULT)?;
        let start = self.part(offset, size)?.start;
        let slot = move |index| Slot(start.wrapping_add(index * size_of::<T>()), PhantomData);
        Ok((0..count as usize).map(slot))
    }

    /// A copy of the bytes, with room for a terminator.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len + 1);
        // SAFETY: the span is in bounds, and the copy fills the first `len` bytes of the new vector.
        unsafe {
            ptr::copy_nonoverlapping(self.start, bytes.as_mut_ptr(), self.len);
            bytes.set_len(self.len);
        }
        bytes
    }

    /// Copies as much of `source` as fits. The two may overlap.
    pub fn copy_from(self, source: Self) {
        // SAFETY: both spans are in bounds, and no reference points into either.
        unsafe { ptr::copy(source.start, self.start, source.len.min(self.len)) };
    }

    /// Writes as much of `bytes` as fits, and returns the part of the span that is still free.
    pub fn fill(self, bytes: &[u8]) -> Self {
        // SAFETY: the span is in bounds, and no reference points into linear memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start, bytes.len().min(self.len)) };
        self.skip(bytes.len())
    }
}

/// The place of one `T` in linear memory, known to be in bounds. It need not be aligned.
pub struct Slot<T>(*mut u8, PhantomData<T>);

impl<T> Slot<T> {
    pub fn get(&self) -> T
    where
        T: FromBytes,
    {
        // SAFETY: the slot is in bounds, and any bytes are a `T`.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    pub fn set(&self, value: T)
    where
        T: IntoBytes + Immutable,
    {
        // SAFETY: the slot is in bounds, and a `T` has no padding that could leak.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }
}
