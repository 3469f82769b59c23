//! `--trace`: a line for each call, once it has returned.

use alloc::format;
use core::fmt::{self, Write};

use super::table;
use crate::abi::{Result, nr};
use crate::pal::{Report, host_io};
use crate::process::Task;

type Show = fn(u64, &mut dyn Write) -> fmt::Result;

#[cold]
pub fn traced(
    task: &Task,
    number: u32,
    raw: [u64; 6],
    run: impl FnOnce() -> Result<u64>,
) -> Result<u64> {
    let mut line = match nr::name(number) {
        Some(name) => format!("[{}] {name}(", task.tid()),
        None => format!("[{}] syscall_{number:#x}(", task.tid()),
    };
    // The arguments are read first, since `execve` takes them away. A `String` takes any write.
    let _ = table::find(number).map(|call| (call.show)(raw, &mut line));
    line.push_str(") = ");
    let result = run();
    let _ = match result {
        _ if matches!(number, nr::exit | nr::exit_group) => line.write_str("?"),
        Ok(value) => show_number(value as i64, &mut line),
        Err(error) if error.is_restart() => write!(line, "? {error:?}"),
        Err(error) => write!(line, "-1 {error:?}"),
    };
    host_io().report(Report::Trace(line));
    result
}

pub fn show_arguments(shows: &[Show], raw: [u64; 6], out: &mut dyn Write) -> fmt::Result {
    for (index, (show, raw)) in shows.iter().zip(raw).enumerate() {
        if index > 0 {
            out.write_str(", ")?;
        }
        show(raw, out)?;
    }
    Ok(())
}

/// Counts read best in decimal, and addresses in hexadecimal.
pub fn show_number(number: i64, out: &mut dyn Write) -> fmt::Result {
    if number < 1 << 24 { write!(out, "{number}") } else { write!(out, "{number:#x}") }
}
