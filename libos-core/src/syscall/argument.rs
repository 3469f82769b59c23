//! System call arguments and results: from registers to types, and back.

use core::fmt;

use crate::abi::fs::{Access, AtFlags, Fd, OpenFlags, RenameFlags};
use crate::abi::memory::{MapFlags, Protection, RemapFlags};
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Str};

/// Something that a handler takes. As on Linux, a narrow type ignores the register's upper bits.
pub trait Argument {
    fn from_raw(raw: u64) -> Self;

    /// Writes the argument for `--trace`.
    fn show(raw: u64, out: &mut dyn fmt::Write) -> fmt::Result;
}

/// Something that a handler returns.
pub trait Value {
    fn into_raw(self) -> u64;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Argument for $integer {
            fn from_raw(raw: u64) -> Self {
                raw as Self
            }

            fn show(raw: u64, out: &mut dyn fmt::Write) -> fmt::Result {
                super::trace::show_number(Self::from_raw(raw) as i64, out)
            }
        }

        impl Value for $integer {
            fn into_raw(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(i32, u32, i64, u64, usize);

/// Makes `bitflags` types into arguments. Unknown bits are kept, for [`known`] to refuse.
macro_rules! flag_arguments {
    ($($flags:ty),* $(,)?) => {$(
        impl $crate::syscall::argument::Argument for $flags {
            fn from_raw(raw: u64) -> Self {
                Self::from_bits_retain(raw as _)
            }

            fn show(raw: u64, out: &mut dyn core::fmt::Write) -> core::fmt::Result {
                match Self::from_raw(raw) {
                    flags if flags.is_empty() => out.write_str("0"),
                    flags => bitflags::parser::to_writer(&flags, out),
                }
            }
        }
    )*};
}

flag_arguments!(Access, AtFlags, MapFlags, OpenFlags, Protection, RemapFlags, RenameFlags);

/// Refuses any of `flags` that is not `allowed`.
pub fn only<F: bitflags::Flags + Copy>(flags: F, allowed: F) -> Result<F> {
    if allowed.contains(flags) { Ok(flags) } else { Err(Errno::INVAL) }
}

/// Refuses any of `flags` that has no name.
pub fn known<F: bitflags::Flags + Copy>(flags: F) -> Result<F> {
    only(flags, F::all())
}

impl Argument for Fd {
    fn from_raw(raw: u64) -> Self {
        Self(raw as i32)
    }

    fn show(raw: u64, out: &mut dyn fmt::Write) -> fmt::Result {
        match Self::from_raw(raw) {
            Self::CWD => out.write_str("AT_FDCWD"),
            Self(number) => write!(out, "{number}"),
        }
    }
}

impl<T> Argument for Ptr<T> {
    fn from_raw(raw: u64) -> Self {
        Self::new(raw)
    }

    fn show(raw: u64, out: &mut dyn fmt::Write) -> fmt::Result {
        if raw == 0 { out.write_str("NULL") } else { write!(out, "{raw:#x}") }
    }
}

impl Argument for Str {
    fn from_raw(raw: u64) -> Self {
        Self(Ptr::new(raw))
    }

    fn show(raw: u64, out: &mut dyn fmt::Write) -> fmt::Result {
        const SHOWN: usize = 256;
        match Self::from_raw(raw).read_at_most(SHOWN) {
            Ok(text) if text.len() == SHOWN => write!(out, "\"{}\"...", text.escape_ascii()),
            Ok(text) => write!(out, "\"{}\"", text.escape_ascii()),
            Err(_) => Ptr::<u8>::show(raw, out),
        }
    }
}

impl Value for () {
    fn into_raw(self) -> u64 {
        0
    }
}

impl Value for Fd {
    fn into_raw(self) -> u64 {
        self.0 as u64
    }
}
