//! A process's memory. The host does the paging, and tells only how much of the whole is resident.

use alloc::format;
use alloc::sync::Arc;
use core::ops::Range;

use super::Target;
use crate::abi::Result;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::fs::Dentry;
use crate::fs::dev::split_device_number;
use crate::fs::synthetic::Text;
use crate::memory::{AddressSpace, Marks, Region};
use crate::process::{Task, Thread};

/// How many bytes are mapped, by use.
#[derive(Default)]
pub struct Sizes {
    pub total: u64,
    pub locked: u64,
    pub data: u64,
    pub stack: u64,
    pub libraries: u64,
    /// The code of the executable.
    pub code: Range<u64>,
    pub heap_start: u64,
}

impl Sizes {
    pub fn of(memory: &AddressSpace) -> Self {
        let executable = memory.program.lock().executable.as_ref().map(|file| file.inode.id());
        let mut sizes = Self::default();
        for (start, region) in memory.regions() {
            let size = region.end - start;
            sizes.total += size;
            if region.marks.contains(Marks::LOCKED) {
                sizes.locked += size;
            }
            if region.marks.contains(Marks::HEAP) && sizes.heap_start == 0 {
                sizes.heap_start = start;
            }
            if region.marks.contains(Marks::STACK) {
                sizes.stack += size;
            } else if region.protection.contains(Protection::WRITE) {
                sizes.data += if region.is_shared() { 0 } else { size };
            } else if region.protection.contains(Protection::EXEC) {
                if region.object.is_some_and(|object| Some(object.id) == executable) {
                    let first = if sizes.code.is_empty() { start } else { sizes.code.start };
                    sizes.code = first..region.end;
                } else {
                    sizes.libraries += size;
                }
            }
        }
        sizes
    }
}

/// How many bytes are in memory.
pub fn resident(thread: &Thread) -> u64 {
    thread.resources().map_or(0, |_| thread.host.space_resident())
}

/// `statm`
pub fn totals(task: &Task, target: Target, text: &mut Text) -> Result {
    let thread = target.thread(&task.kernel)?;
    let Sizes { total, data, stack, code, .. } =
        thread.resources().map(|resources| Sizes::of(&resources.memory)).unwrap_or_default();
    let [total, code, data] = [total, code.end - code.start, data + stack].map(|n| n / PAGE_SIZE);
    let resident = resident(&thread) / PAGE_SIZE;
    text.line(format_args!("{total} {resident} 0 {code} 0 {data} 0"))
}

pub fn maps(task: &Task, target: Target, text: &mut Text) -> Result {
    list(task, target, text, |_, _, _| {})
}

/// `smaps`
pub fn detailed_maps(task: &Task, target: Target, text: &mut Text) -> Result {
    const UNKNOWN: [&str; 10] = [
        "Rss:",
        "Pss:",
        "Shared_Clean:",
        "Shared_Dirty:",
        "Private_Clean:",
        "Private_Dirty:",
        "Referenced:",
        "Anonymous:",
        "AnonHugePages:",
        "Swap:",
    ];
    list(task, target, text, |text, size, region| {
        let locked = if region.marks.contains(Marks::LOCKED) { size } else { 0 };
        let known = [("Size:", size), ("KernelPageSize:", PAGE_SIZE), ("MMUPageSize:", PAGE_SIZE)];
        let unknown = UNKNOWN.map(|name| (name, 0));
        for (name, bytes) in known.into_iter().chain(unknown).chain([("Locked:", locked)]) {
            writeln!(text, "{name:<16}{:>8} kB", bytes >> 10);
        }
        let flags = [
            (region.protection.contains(Protection::READ), "rd"),
            (region.protection.contains(Protection::WRITE), "wr"),
            (region.protection.contains(Protection::EXEC), "ex"),
            (region.is_shared(), "sh"),
            (region.marks.contains(Marks::LOCKED), "lo"),
            (region.marks.contains(Marks::DONT_FORK), "dc"),
            (region.marks.contains(Marks::WIPE_ON_FORK), "wf"),
        ];
        write!(text, "VmFlags: ");
        flags.iter().filter(|(set, _)| *set).for_each(|(_, flag)| write!(text, "{flag} "));
        writeln!(text);
    })
}

/// Gives a line for each region, followed by its `details`.
fn list(
    task: &Task,
    target: Target,
    text: &mut Text,
    details: impl Fn(&mut Text, u64, &Region),
) -> Result {
    let Some(resources) = target.inspect(task)? else { return Ok(()) };
    let root = task.root();
    for (start, region) in resources.memory.regions() {
        describe(text, start, &region, &root);
        details(text, region.end - start, &region);
    }
    Ok(())
}

fn describe(text: &mut Text, start: u64, region: &Region, root: &Arc<Dentry>) {
    let letter = |wanted, letter| if region.protection.contains(wanted) { letter } else { '-' };
    let (id, offset) = region.object.as_ref().map(|it| (it.id, region.offset)).unwrap_or_default();
    let (major, minor) = split_device_number(id.device);
    let head = format!(
        "{start:08x}-{:08x} {}{}{}{} {offset:08x} {major:02x}:{minor:02x} {}",
        region.end,
        letter(Protection::READ, 'r'),
        letter(Protection::WRITE, 'w'),
        letter(Protection::EXEC, 'x'),
        if region.is_shared() { 's' } else { 'p' },
        id.inode,
    );
    match region.object.as_ref().map(|object| &object.dentry) {
        None if region.label().is_empty() => writeln!(text, "{head} "),
        None => writeln!(text, "{head:<72} {}", region.label()),
        Some(None) => writeln!(text, "{head:<72} /dev/zero (deleted)"),
        Some(Some(file)) => {
            write!(text, "{head:<72} ");
            text.push_escaped(&file.label(root), b"\n");
            writeln!(text);
        }
    }
}
