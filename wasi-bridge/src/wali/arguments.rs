//! Argument translation, from a wasm32 guest's to the kernel's, like Linux's `compat` system calls.
//!
//! Whatever says how far the kernel may read or write is copied out of linear memory before it is
//! checked, as another thread could change it afterwards. Address 0 is the null pointer.

use std::any::Any;
use std::ffi::c_char;
use std::ptr;

use libos_base::abi::{Errno, Result, nr};

use super::{Words, interrupt, signals};
use crate::memory::{Address, Slot, Span};

const MAX_BUFFERS: u32 = 1024;
const MAX_PATH: usize = 4095;
/// For each of `execve`'s lists. The kernel has a lower limit of its own.
const MAX_STRINGS: usize = 8 << 20;
const MASK_SIZE: u64 = 8;

/// What an argument is.
#[derive(Clone, Copy)]
pub enum Kind {
    /// An argument that the call does not use.
    Null,
    Int,
    Size,
    Long,
    /// A string of which the kernel reads at most `PATH_MAX` bytes.
    Path,
    /// A null-terminated array of strings.
    Strings,
    /// A pointer to so many bytes.
    Struct(u32),
    /// A pointer to elements of this size, which the next argument counts.
    Array(u32),
    /// The same, counted by the first argument.
    ArrayOfFirst(u32),
    /// An `fd_set` of as many bits as the first argument says.
    FdSet,
    /// An array of `struct iovec`, which the next argument counts.
    Buffers,
    /// A buffer whose size the next argument, a [`Kind::Length`], points to.
    Room,
    Length,
    /// A set of signals to block or to wait for.
    Mask,
    /// `pselect6`'s pair of a mask and its size.
    MaskAndSize,
    /// A `siginfo_t` to send.
    SentInfo,
    /// A timer's `struct sigevent`.
    Event,
    /// A message queue's, whose value is a pointer under `SIGEV_THREAD`.
    QueueEvent,
    /// The other arguments decide.
    Chosen(fn(&Words) -> Result<Kind>),
}

/// Makes the system call `number` for the guest.
pub fn pass(memory: Span, number: u32, kinds: &[Kind], words: Words) -> Result<u64> {
    let mut translation =
        Translation { memory, words, copies: Vec::new(), length: None, mask: None };
    let mut registers = [0; 6];
    for (index, &kind) in kinds.iter().enumerate() {
        registers[index] = translation.register(kind, index)?;
    }
    // SAFETY: by the table, each pointer is to linear memory or to a copy, of the size that the
    // call uses, and the call leaves the engine's mappings, threads and handlers alone.
    let result = unsafe { interrupt::call(number, registers) };
    if let (Err(Errno::INTR), Some(mask)) = (result, translation.mask)
        && number != nr::rt_sigtimedwait
    {
        interrupt::came_under(mask);
    }
    let result = result?;
    if let Some((slot, length)) = translation.length {
        slot.set(length);
    }
    Ok(result)
}

/// Where `len` bytes at `address` are, or null.
pub fn pointer(memory: Span, address: Address, len: u32) -> Result<usize> {
    if address == 0 { Ok(0) } else { Ok(memory.part(address, len)?.start() as usize) }
}

/// The kernel's form of `count` values of `struct iovec`.
pub fn buffers(memory: Span, address: Address, count: u32) -> Result<Vec<Span>> {
    if count > MAX_BUFFERS {
        return Err(Errno::INVAL);
    }
    let vectors = memory.slots::<[u32; 2]>(address, count)?.map(|vector| vector.get());
    let part = |[start, len]: [u32; 2]| match len.cast_signed() {
        ..0 => Err(Errno::INVAL),
        _ => memory.part(start, len),
    };
    vectors.map(part).collect()
}

struct Translation {
    memory: Span,
    words: Words,
    /// What the registers point to outside linear memory.
    copies: Vec<Box<dyn Any>>,
    /// The guest's `socklen_t`, and the copy that the kernel updates.
    length: Option<(Slot<u32>, u32)>,
    /// The call's set of signals.
    mask: Option<u64>,
}

impl Translation {
    fn register(&mut self, kind: Kind, index: usize) -> Result<usize> {
        let (memory, words) = (self.memory, self.words);
        let word = words[index] as u32;
        let next = || words[index + 1] as u32;
        let array = |size: u32, count: u32| {
            pointer(memory, word, size.checked_mul(count).ok_or(Errno::INVAL)?)
        };
        match kind {
            Kind::Chosen(choose) => self.register(choose(&words)?, index),
            Kind::Null => Ok(0),
            Kind::Int => Ok(word as i32 as usize),
            Kind::Size => Ok(word as usize),
            Kind::Long => Ok(words[index] as usize),
            _ if word == 0 => Ok(0),
            Kind::Struct(size) => pointer(memory, word, size),
            Kind::Array(size) => array(size, next()),
            Kind::ArrayOfFirst(size) => array(size, words[0] as u32),
            Kind::FdSet => array(8, (words[0] as i32).max(0).cast_unsigned().div_ceil(64)),
            Kind::Path => pointer(memory, word, MAX_PATH as u32 + 1)
                .or_else(|_| Ok(self.keep(string(memory, word, MAX_PATH, Errno::NAMETOOLONG)?))),
            Kind::SentInfo => self.sent_info(word),
            Kind::Event | Kind::QueueEvent => self.event(word, matches!(kind, Kind::QueueEvent)),
            Kind::Strings => self.strings(word),
            Kind::Buffers => Ok(self.keep(buffers(memory, word, next())?)),
            Kind::Room if next() == 0 => Err(Errno::FAULT),
            Kind::Room => match *self.length(next())? {
                length if (length as i32) < 0 => Err(Errno::INVAL),
                length => array(1, length),
            },
            Kind::Length => Ok(ptr::from_mut(self.length(word)?) as usize),
            Kind::Mask => self.mask(word),
            Kind::MaskAndSize => match memory.slot::<[u64; 2]>(word)?.get() {
                [0, _] => Ok(0),
                [mask, MASK_SIZE] => {
                    let mask = self.mask(mask as Address)?;
                    Ok(self.keep(vec![mask, MASK_SIZE as usize]))
                }
                _ => Err(Errno::INVAL),
            },
        }
    }

    /// The one copy of the call's `socklen_t`.
    fn length(&mut self, address: Address) -> Result<&mut u32> {
        let slot = self.memory.slot::<u32>(address)?;
        let length = slot.get();
        Ok(&mut self.length.get_or_insert((slot, length)).1)
    }

    fn mask(&mut self, address: Address) -> Result<usize> {
        let mask = self.memory.slot::<u64>(address)?.get();
        self.mask = Some(mask);
        Ok(self.keep(vec![mask & signals::BLOCKABLE]))
    }

    /// The engine takes a fault's signal with a positive code for a fault of its own.
    fn sent_info(&mut self, address: Address) -> Result<usize> {
        let info @ [_, _, code, ..] = self.memory.slot::<[i32; 32]>(address)?.get();
        if code > 0 {
            return Err(Errno::PERM);
        }
        Ok(self.keep(info.to_vec()))
    }

    fn event(&mut self, address: Address, is_for_queue: bool) -> Result<usize> {
        const COOKIE_SIZE: u32 = 32;
        let [value, signal, notify, thread] = self.memory.slot::<[u32; 4]>(address)?.get();
        let value = match notify as i32 {
            libc::SIGEV_THREAD if is_for_queue => pointer(self.memory, value, COOKIE_SIZE)?,
            _ => value as usize,
        };
        let mut event = vec![value as u32, (value >> 32) as u32, signal, notify, thread];
        event.resize(size_of::<libc::sigevent>() / 4, 0);
        Ok(self.keep(event))
    }

    fn strings(&mut self, mut address: Address) -> Result<usize> {
        let mut pointers = Vec::new();
        let mut room = MAX_STRINGS;
        while let start @ 1.. = self.memory.slot::<Address>(address)?.get() {
            let string = string(self.memory, start, room, Errno::TOOBIG)?;
            let size = string.len() + size_of::<*const c_char>();
            room = room.checked_sub(size).ok_or(Errno::TOOBIG)?;
            pointers.push(self.keep(string));
            address = address.checked_add(4).ok_or(Errno::FAULT)?;
        }
        pointers.push(0);
        Ok(self.keep(pointers))
    }

    /// The address of `values`, which live until the call has returned.
    fn keep<T: 'static>(&mut self, values: Vec<T>) -> usize {
        let address = values.as_ptr() as usize;
        self.copies.push(Box::new(values));
        address
    }
}

/// A copy of a string with its terminator, or `too_long` if it has more than `limit` bytes.
fn string(memory: Span, address: Address, limit: usize, too_long: Errno) -> Result<Vec<u8>> {
    let rest = memory.skip(address as usize);
    let room = rest.len().min(limit + 1);
    // SAFETY: so much is in bounds.
    let len = unsafe { libc::strnlen(rest.start().cast(), room) };
    if len == room {
        return Err(if room > limit { too_long } else { Errno::FAULT });
    }
    let mut bytes = rest.part(0, len as u32)?.to_vec();
    bytes.push(0);
    Ok(bytes)
}
