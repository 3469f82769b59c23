//! `/proc/PID/stat` and `status`, which `ps` reads, like Linux's `fs/proc/array.c`.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::Target;
use super::maps::{Sizes, resident};
use super::target::may_inspect;
use crate::abi::Result;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::signal::{SigAction, SigSet, Signal};
use crate::fs::synthetic::Text;
use crate::fs::sys::{ProcessorList, ProcessorMask};
use crate::pal::{Usage, machine};
use crate::process::{Ids, Limit, Resource, Status, Task, Thread};
use crate::time::ticks;

/// The letter for a thread's state, and its name.
pub fn state(thread: &Thread) -> (char, &'static str) {
    if thread.resources().is_none() {
        ('Z', "zombie")
    } else if thread.process.threads.lock().stopped {
        ('T', "stopped")
    } else if thread.sleeping.load(Relaxed) {
        ('S', "sleeping")
    } else {
        ('R', "running")
    }
}

/// The number of threads, counting a dead leader.
fn thread_count(thread: &Thread) -> usize {
    let members = &thread.process.threads.lock().members;
    members.len() + usize::from(!members.contains_key(&thread.process.pid))
}

/// The signals that a process ignores, and those that it handles.
fn dispositions(thread: &Thread) -> (SigSet, SigSet) {
    let actions = thread.process.threads.lock().actions.clone();
    let with = |wanted: fn(u64) -> bool| {
        let signals = (!SigSet::EMPTY).iter().filter(|&it| wanted(actions.get(it).handler));
        signals.fold(SigSet::EMPTY, |set, signal| set | signal)
    };
    (with(|handler| handler == SigAction::IGNORE), with(|handler| handler > SigAction::IGNORE))
}

/// What the target has used. The host gives the details only to the process or thread itself.
fn usage(task: &Task, target: Target, thread: &Thread) -> Usage {
    match target.is_thread && thread_count(thread) > 1 {
        false if Arc::ptr_eq(&thread.process, &task.process) => {
            task.process.family.lock().usage + machine().usage(true)
        }
        false => thread.process.usage(),
        true if thread.tid() == task.tid() => machine().usage(false),
        true => Usage::default(),
    }
}

pub fn stat(task: &Task, target: Target, text: &mut Text) -> Result {
    let thread = target.thread(&task.kernel)?;
    let process = &thread.process;
    let memory = thread.resources().map(|resources| resources.memory);
    let sizes = memory.as_deref().map(Sizes::of).unwrap_or_default();
    let visible = memory.filter(|_| may_inspect(task, &thread));
    let program = visible.as_ref().map(|it| it.program.lock().clone()).unwrap_or_default();
    let address = |address| if visible.is_some() { address } else { 0 };

    write!(text, "{} (", if target.is_thread { thread.tid() } else { process.pid });
    text.push(&thread.attributes.lock().name);
    write!(text, ") {} {}", state(&thread).0, process.parent());
    write!(text, " {} {}", process.group(), process.session());
    match task.kernel.terminals.controlling(process) {
        Some(control) => {
            write!(text, " {} {}", control.terminal.node().number(), control.foreground)
        }
        None => write!(text, " 0 -1"),
    }

    let (own, children) = (usage(task, target, &thread), process.family.lock().children_usage);
    write!(text, " 0 {} {}", own.minor_faults, children.minor_faults);
    write!(text, " {} {}", own.major_faults, children.major_faults);
    for time in [own.user, own.system, children.user, children.system] {
        write!(text, " {}", ticks(time));
    }
    let sched_params = thread.sched_params();
    let priority = if sched_params.class.is_real_time() {
        -1 - sched_params.priority as i32
    } else {
        20 + sched_params.nice
    };
    write!(text, " {priority} {} {} 0", sched_params.nice, thread_count(&thread));
    write!(text, " {}", ticks(process.started.0));
    write!(text, " {} {}", sizes.total, resident(&thread) / PAGE_SIZE);
    write!(text, " {}", process.limit(Resource::ResidentSet));
    write!(text, " {} {}", address(sizes.code.start), address(sizes.code.end));
    write!(text, " {} 0 0", program.stack_start);

    let (ignored, handled) = dispositions(&thread);
    let pending = thread.signals.pending.lock().set();
    for set in [pending, thread.signals.mask(), ignored, handled] {
        write!(text, " {}", set.0 & 0x7fff_ffff);
    }
    let exit_signal = process.family.lock().exit_signal.map_or(0, Signal::number);
    write!(text, " 0 0 0 {exit_signal} 0 {} {}", sched_params.priority, sched_params.class as u32);
    write!(text, " 0 0 0 0 0 {}", address(sizes.heap_start));
    for range in [program.argument_range, program.environment_range] {
        write!(text, " {} {}", range.start, range.end);
    }
    text.line(match process.status() {
        Some(Status::Exited(code)) => format!(" {}", u32::from(code) << 8),
        Some(Status::Killed(signal)) => format!(" {}", signal.number()),
        None => " 0".into(),
    })
}

pub fn status(task: &Task, target: Target, text: &mut Text) -> Result {
    let thread = target.thread(&task.kernel)?;
    let (process, resources) = (&thread.process, thread.resources());
    let (who, usage) = (thread.credentials(), usage(task, target, &thread));

    write!(text, "Name:\t");
    for &byte in &thread.attributes.lock().name {
        match byte {
            b'\n' | b'\\' => write!(text, "{}", byte.escape_ascii()),
            _ => text.push(&[byte]),
        }
    }
    writeln!(text);
    if let Some(resources) = &resources {
        writeln!(text, "Umask:\t{:04o}", resources.directories.lock().umask);
    }
    let (letter, name) = state(&thread);
    writeln!(text, "State:\t{letter} ({name})");
    writeln!(text, "Tgid:\t{}\nNgid:\t0", process.pid);
    writeln!(text, "Pid:\t{}", if target.is_thread { thread.tid() } else { process.pid });
    writeln!(text, "PPid:\t{}\nTracerPid:\t0", process.parent());
    for (name, Ids { real, effective, saved, fs }) in [("Uid", who.uid), ("Gid", who.gid)] {
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{fs}");
    }
    let last_fd = resources.as_ref().and_then(|it| Some(it.files.list().last()?.0));
    writeln!(text, "FDSize:\t{}", last_fd.map_or(0, |fd| (fd.0 as u32 + 1).next_multiple_of(64)));
    let groups: String = who.groups.iter().map(|group| format!("{group} ")).collect();
    writeln!(text, "Groups:\t{groups}");

    if let Some(resources) = &resources {
        let sizes = Sizes::of(&resources.memory);
        for (name, bytes) in [
            ("VmPeak", 0),
            ("VmSize", sizes.total),
            ("VmLck", sizes.locked),
            ("VmHWM", usage.peak_memory << 10),
            ("VmRSS", resident(&thread)),
            ("VmData", sizes.data),
            ("VmStk", sizes.stack),
            ("VmExe", sizes.code.end - sizes.code.start),
            ("VmLib", sizes.libraries),
            ("VmSwap", 0),
        ] {
            writeln!(text, "{name}:\t{:>8} kB", bytes >> 10);
        }
    }

    writeln!(text, "Threads:\t{}", thread_count(&thread));
    let shared = process.threads.lock().pending.set();
    let pending = thread.signals.pending.lock().set();
    let (ignored, handled) = dispositions(&thread);
    for (name, bits) in [
        ("SigPnd", pending.0),
        ("ShdPnd", shared.0),
        ("SigBlk", thread.signals.mask().0),
        ("SigIgn", ignored.0),
        ("SigCgt", handled.0),
        ("CapInh", who.inheritable.bits()),
        ("CapPrm", who.permitted.bits()),
        ("CapEff", who.effective.bits()),
        ("CapBnd", who.bounding.bits()),
        ("CapAmb", who.ambient.bits()),
    ] {
        writeln!(text, "{name}:\t{bits:016x}");
    }
    writeln!(text, "NoNewPrivs:\t{}", u8::from(who.no_new_privileges));
    writeln!(text, "Seccomp:\t{}", thread.attributes.lock().seccomp.mode());
    let affinity = thread.attributes.lock().scheduling.affinity.clone();
    let allowed = affinity.as_deref().unwrap_or(&task.kernel.machine.processors);
    writeln!(text, "Cpus_allowed:\t{}", ProcessorMask(allowed));
    writeln!(text, "Cpus_allowed_list:\t{}", ProcessorList(allowed));
    writeln!(text, "voluntary_ctxt_switches:\t{}", usage.voluntary_switches);
    writeln!(text, "nonvoluntary_ctxt_switches:\t{}", usage.forced_switches);
    Ok(())
}

/// A child belongs to the process and not to a thread, so all are given to the first.
pub fn children(task: &Task, target: Target, text: &mut Text) -> Result {
    let thread = target.thread(&task.kernel)?;
    if thread.tid() == thread.process.pid {
        thread.process.family.lock().children.keys().for_each(|child| write!(text, "{child} "));
    }
    Ok(())
}

pub fn limits(task: &Task, target: Target, text: &mut Text) -> Result {
    let limits = &target.thread(&task.kernel)?.process.limits;
    writeln!(text, "{:<26}{:<21}{:<21}{:<10}", "Limit", "Soft Limit", "Hard Limit", "Units");
    for (resource, name, unit) in [
        (Resource::CpuTime, "cpu time", "seconds"),
        (Resource::FileSize, "file size", "bytes"),
        (Resource::Data, "data size", "bytes"),
        (Resource::Stack, "stack size", "bytes"),
        (Resource::Core, "core file size", "bytes"),
        (Resource::ResidentSet, "resident set", "bytes"),
        (Resource::Processes, "processes", "processes"),
        (Resource::OpenFiles, "open files", "files"),
        (Resource::LockedMemory, "locked memory", "bytes"),
        (Resource::AddressSpace, "address space", "bytes"),
        (Resource::Locks, "file locks", "locks"),
        (Resource::PendingSignals, "pending signals", "signals"),
        (Resource::MessageQueues, "msgqueue size", "bytes"),
        (Resource::Nice, "nice priority", ""),
        (Resource::RealTimePriority, "realtime priority", ""),
        (Resource::RealTimeSlice, "realtime timeout", "us"),
    ] {
        let Limit { soft, hard } = limits.get(resource);
        let [soft, hard] = [soft, hard].map(|limit| {
            if limit == Limit::NONE { "unlimited".into() } else { format!("{limit}") }
        });
        writeln!(text, "Max {name:<22}{soft:<21}{hard:<21}{unit:<10}");
    }
    Ok(())
}
