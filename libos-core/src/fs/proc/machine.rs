//! `/proc/stat`, `uptime` and the other files about the whole sandbox. Its uptime is that of the
//! clock that a guest reads.

use super::Target;
use super::status::state;
use crate::Kernel;
use crate::abi::Result;
use crate::fs::synthetic::Text;
use crate::machine::Machine;
use crate::pal::{HostClock, Resources, machine};
use crate::process::Task;
use crate::time::{Instant, ticks};

/// How many threads are running, and how many there are.
fn count_threads(kernel: &Kernel) -> (usize, usize) {
    let threads = kernel.all_processes().into_iter().flat_map(|process| process.all_threads());
    threads.fold((0, 0), |(running, all), it| (running + usize::from(state(&it).0 == 'R'), all + 1))
}

pub fn uptime(_: &Task, _: Target, text: &mut Text) -> Result {
    let ticks = ticks(Instant::now().0);
    text.line(format_args!("{}.{:02} 0.00", ticks / 100, ticks % 100))
}

pub fn load(task: &Task, _: Target, text: &mut Text) -> Result {
    let (running, all) = count_threads(&task.kernel);
    let last = task.kernel.processes.lock().last;
    text.line(format_args!("0.00 0.00 0.00 {running}/{all} {last}"))
}

pub fn stat(task: &Task, _: Target, text: &mut Text) -> Result {
    // The processors are the host's, and the kernel is not told how they spend their time.
    const TIMES: &str = "0 0 0 0 0 0 0 0 0 0";
    writeln!(text, "cpu  {TIMES}");
    for number in &task.kernel.machine.processors {
        writeln!(text, "cpu{number} {TIMES}");
    }
    let booted = machine().now(HostClock::Real).saturating_sub(Instant::now().0);
    writeln!(text, "intr 0\nctxt 0\nbtime {}\nprocesses 0", booted.as_secs());
    writeln!(text, "procs_running {}\nprocs_blocked 0", count_threads(&task.kernel).0);
    Ok(())
}

pub fn memory(task: &Task, _: Target, text: &mut Text) -> Result {
    const UNKNOWN: [&str; 11] = [
        "Buffers:",
        "Cached:",
        "SwapCached:",
        "Active:",
        "Inactive:",
        "SwapTotal:",
        "SwapFree:",
        "Dirty:",
        "SReclaimable:",
        "CommitLimit:",
        "Committed_AS:",
    ];
    let Resources { memory, free_memory, .. } = machine().resources();
    let known = [
        ("MemTotal:", memory),
        ("MemFree:", free_memory),
        ("MemAvailable:", free_memory),
        ("Shmem:", task.kernel.tmpfs.used()),
        ("Slab:", machine().heap_in_use()),
    ];
    for (name, bytes) in known.into_iter().chain(UNKNOWN.map(|name| (name, 0))) {
        writeln!(text, "{name:<16}{:>8} kB", bytes >> 10);
    }
    Ok(())
}

pub fn version(_: &Task, _: Target, text: &mut Text) -> Result {
    let (system, release) = (Machine::SYSTEM, Machine::RELEASE);
    text.line(format_args!("{system} version {release} (clathra) (rustc) {}", Machine::VERSION))
}
