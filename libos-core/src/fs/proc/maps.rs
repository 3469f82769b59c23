//! `/proc/PID/maps` and `smaps`, like Linux's `fs/proc/task_mmu.c`. The host does the paging, and
//! tells only how much of the whole is resident.

use alloc::format;
use alloc::sync::Arc;
use core::ops::Range;

use super::Target;
use crate::abi::Result;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::fs::Dentry;
use crate::fs::dev::split_device_number;
use crate::fs::synthetic::Text;
use crate::memory::{AddressSpace, VmFlags, Vma};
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
        for (start, vma) in memory.vmas() {
            let size = vma.end - start;
            sizes.total += size;
            if vma.vm_flags.contains(VmFlags::LOCKED) {
                sizes.locked += size;
            }
            if vma.vm_flags.contains(VmFlags::HEAP) && sizes.heap_start == 0 {
                sizes.heap_start = start;
            }
            if vma.vm_flags.contains(VmFlags::STACK) {
                sizes.stack += size;
            } else if vma.protection.contains(Protection::WRITE) {
                sizes.data += if vma.is_shared() { 0 } else { size };
            } else if vma.protection.contains(Protection::EXEC) {
                if vma.object.is_some_and(|object| Some(object.id) == executable) {
                    let first = if sizes.code.is_empty() { start } else { sizes.code.start };
                    sizes.code = first..vma.end;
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
    list(task, target, text, |text, size, vma| {
        let locked = if vma.vm_flags.contains(VmFlags::LOCKED) { size } else { 0 };
        let known = [("Size:", size), ("KernelPageSize:", PAGE_SIZE), ("MMUPageSize:", PAGE_SIZE)];
        let unknown = UNKNOWN.map(|name| (name, 0));
        for (name, bytes) in known.into_iter().chain(unknown).chain([("Locked:", locked)]) {
            writeln!(text, "{name:<16}{:>8} kB", bytes >> 10);
        }
        let flags = [
            (vma.protection.contains(Protection::READ), "rd"),
            (vma.protection.contains(Protection::WRITE), "wr"),
            (vma.protection.contains(Protection::EXEC), "ex"),
            (vma.is_shared(), "sh"),
            (vma.vm_flags.contains(VmFlags::LOCKED), "lo"),
            (vma.vm_flags.contains(VmFlags::DONT_FORK), "dc"),
            (vma.vm_flags.contains(VmFlags::WIPE_ON_FORK), "wf"),
        ];
        write!(text, "VmFlags: ");
        flags.iter().filter(|(set, _)| *set).for_each(|(_, flag)| write!(text, "{flag} "));
        writeln!(text);
    })
}

/// Gives a line for each VMA, followed by its `details`.
fn list(
    task: &Task,
    target: Target,
    text: &mut Text,
    details: impl Fn(&mut Text, u64, &Vma),
) -> Result {
    let Some(resources) = target.inspect(task)? else { return Ok(()) };
    let root = task.root();
    for (start, vma) in resources.memory.vmas() {
        describe(text, start, &vma, &root);
        details(text, vma.end - start, &vma);
    }
    Ok(())
}

fn describe(text: &mut Text, start: u64, vma: &Vma, root: &Arc<Dentry>) {
    let letter = |wanted, letter| if vma.protection.contains(wanted) { letter } else { '-' };
    let (id, offset) = vma.object.as_ref().map(|it| (it.id, vma.offset)).unwrap_or_default();
    let (major, minor) = split_device_number(id.device);
    let head = format!(
        "{start:08x}-{:08x} {}{}{}{} {offset:08x} {major:02x}:{minor:02x} {}",
        vma.end,
        letter(Protection::READ, 'r'),
        letter(Protection::WRITE, 'w'),
        letter(Protection::EXEC, 'x'),
        if vma.is_shared() { 's' } else { 'p' },
        id.inode,
    );
    match vma.object.as_ref().map(|object| &object.dentry) {
        None if vma.label().is_empty() => writeln!(text, "{head} "),
        None => writeln!(text, "{head:<72} {}", vma.label()),
        Some(None) => writeln!(text, "{head:<72} /dev/zero (deleted)"),
        Some(Some(file)) => {
            write!(text, "{head:<72} ");
            text.push_escaped(&file.label(root), b"\n");
            writeln!(text);
        }
    }
}
