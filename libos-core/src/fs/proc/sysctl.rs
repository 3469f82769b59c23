//! `/proc/sys`: the sysctls, which are the kernel's limits and rules. A file can be written only if
//! that changes one.

use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use super::{Entry, Target, net, sysvipc};
use crate::abi::{Errno, Result};
use crate::event::aio::AioContext;
use crate::fs::dev::ENTROPY_BITS;
use crate::fs::synthetic::Text;
use crate::fs::{Inotify, Watches};
use crate::ipc::pipe;
use crate::machine::Machine;
use crate::memory::MAX_VMAS;
use crate::pal::machine;
use crate::process::{Limits, MAX_PID, Task};
use crate::sync::Mutex;
use crate::tty::MAX_PTYS;

pub static ENTRIES: &[Entry] = &[
    Entry::directory("fs", FS),
    Entry::directory("kernel", KERNEL),
    Entry::directory("net", net::SETTINGS),
    Entry::directory("vm", VM),
];

static FS: &[Entry] = &[
    Entry::number("aio-max-nr", AioContext::MOST as u64),
    Entry::text("file-max", |_, _, text| text.line(machine().resources().handles)),
    Entry::directory("inotify", INOTIFY),
    Entry::directory("mqueue", sysvipc::MESSAGE_QUEUE_LIMITS),
    Entry::number("nr_open", Limits::MOST_FILES),
    Entry::number("pipe-max-size", pipe::MAX_SIZE as u64),
    // No user has a quota of pipes.
    Entry::number("pipe-user-pages-hard", 0),
    Entry::number("pipe-user-pages-soft", 0),
    Entry::number("suid_dumpable", 0),
];

static INOTIFY: &[Entry] = &[
    Entry::number("max_queued_events", Inotify::RECORDS as u64),
    Entry::number("max_user_instances", Inotify::MOST as u64),
    Entry::number("max_user_watches", Watches::MOST as u64),
];

static KERNEL: &[Entry] = &[
    Entry::include(sysvipc::LIMITS),
    Entry::line("arch", Machine::ARCHITECTURE),
    Entry::number("cap_last_cap", linux::CAP_LAST_CAP as u64),
    Entry::setting(
        "domainname",
        |task, _, text| show_name(&task.kernel.machine.domain_name, text),
        |task, _, name| store_name(&task.kernel.machine.domain_name, name),
    ),
    Entry::setting(
        "hostname",
        |task, _, text| show_name(&task.kernel.machine.host_name, text),
        |task, _, name| store_name(&task.kernel.machine.host_name, name),
    ),
    Entry::number("ngroups_max", linux::NGROUPS_MAX as u64),
    Entry::line("osrelease", Machine::RELEASE),
    Entry::line("ostype", Machine::SYSTEM),
    Entry::number("pid_max", MAX_PID as u64),
    Entry::directory("pty", &[Entry::number("max", MAX_PTYS as u64), Entry::text("nr", ptys)]),
    Entry::directory(
        "random",
        &[
            Entry::text("boot_id", boot_id),
            Entry::number("entropy_avail", ENTROPY_BITS as u64),
            Entry::number("poolsize", ENTROPY_BITS as u64),
            Entry::text("uuid", |_, _, text| show_uuid(new_uuid(), text)),
        ],
    ),
    Entry::number("tainted", 0),
    // Nothing but the supply of numbers limits the sandbox's threads.
    Entry::number("threads-max", MAX_PID as u64),
    Entry::line("version", Machine::VERSION),
];

static VM: &[Entry] = &[
    Entry::setting("drop_caches", |_, _, text| text.line(0), drop_caches).mode(0o200),
    Entry::number("max_map_count", MAX_VMAS as u64),
    Entry::text("mmap_min_addr", |_, _, text| text.line(machine().guest_range().start)),
    Entry::number("nr_hugepages", 0),
];

/// 1 stands for pages, of which the kernel keeps only rewritten text, and 2 for small objects.
fn drop_caches(task: &Task, _: Target, line: &[u8]) -> Result {
    let &[digit @ b'1'..=b'3'] = line.trim_ascii() else { return Err(Errno::INVAL) };
    if digit != b'2' {
        task.kernel.text_cache.clear();
    }
    if digit != b'1' {
        task.kernel.dentries.clear();
        task.kernel.futexes.trim();
    }
    Ok(())
}

fn show_name(name: &Mutex<Vec<u8>>, text: &mut Text) -> Result {
    text.push(&name.lock());
    text.line("")
}

fn store_name(name: &Mutex<Vec<u8>>, line: &[u8]) -> Result {
    let new = line.iter().copied().take_while(|byte| !b"\n\0".contains(byte));
    *name.lock() = new.take(Machine::NAME_MAX).collect();
    Ok(())
}

fn ptys(task: &Task, _: Target, text: &mut Text) -> Result {
    text.line(task.kernel.terminals.ptys().len())
}

fn boot_id(task: &Task, _: Target, text: &mut Text) -> Result {
    show_uuid(*task.kernel.machine.boot_id.lock().get_or_insert_with(new_uuid), text)
}

/// A UUID of version 4.
fn new_uuid() -> [u8; 16] {
    let mut bytes = [0; 16];
    machine().random(&mut bytes);
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    bytes
}

fn show_uuid(uuid: [u8; 16], text: &mut Text) -> Result {
    for (index, byte) in uuid.iter().enumerate() {
        write!(text, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
    text.line("")
}
