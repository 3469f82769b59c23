//! The picoprocess's end of the [monitor protocol](clathra_protocol::monitor), and the panic
//! handler, which reports through it.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Write};

use clathra_protocol::monitor::{FILE_CALLS, Notice};
use confined_io::{monitor, syscall};
use libos_base::pal::{Command, Handle, Outcome, Report};
use libos_core::sync::Mutex;

use super::call::Io;
use crate::image::FixedString;

/// Each lock lets one call at a time use its channel, and guards the number of the last.
#[derive(Default)]
pub struct Channels {
    pub calls: Mutex<u64>,
    pub slow_calls: Mutex<u64>,
    pub file_calls: [Mutex<u64>; (FILE_CALLS.end - FILE_CALLS.start) as usize],
    /// Held for all the steps of one split.
    pub splitting: Mutex<()>,
}

/// Reads a command that is waiting.
pub fn next_command() -> (Command, Vec<Handle>) {
    Io::next_command().unwrap_or_else(|error| fail(format_args!("the monitor has gone: {error:?}")))
}

/// Ends the sandbox with a reason. It needs neither the heap nor `gs`, as either may be the
/// trouble.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    let mut text = FixedString::default();
    let _ = text.write_fmt(reason);
    // The notice ends with its string, so an empty one is encoded, and its length byte replaced.
    let notice = Notice::Report(Report::Ended(Outcome::Failed(String::new())));
    let (mut head, mut tail) = ([0; 16], [0; 520]);
    if let (Ok([head @ .., _]), Ok(tail)) =
        (postcard::to_slice(&notice, &mut head), postcard::to_slice(text.as_bytes(), &mut tail))
    {
        // SAFETY: `raw` makes the call that it is given.
        unsafe { monitor::post([head, tail], syscall::raw) };
    }
    loop {
        // SAFETY: with no descriptors and no timeout, the call sleeps until the monitor ends it.
        let _ = unsafe { host!(early: ppoll) };
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    match info.location() {
        Some(place) => fail(format_args!("a bug in the kernel, at {place}: {}", info.message())),
        None => fail(format_args!("a bug in the kernel: {}", info.message())),
    }
}
