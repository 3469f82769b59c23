//! procfs, like Linux's `fs/proc/`: the sandbox's own processes, and the machine as the kernel
//! knows it.
//!
//! The files have Linux's layouts. A figure that the kernel does not know is given as 0.

mod cpuinfo;
mod descriptors;
mod machine;
mod maps;
mod mounts;
mod net;
mod program;
mod status;
mod sysctl;
mod sysvipc;
mod target;

use alloc::format;
use alloc::sync::Arc;

use target::Target;

use super::synthetic::{self, Tree};
use super::{Dentry, Inode, Link};
use crate::Kernel;
use crate::process::Pid;

type Entry = synthetic::Entry<Target>;

pub(super) static ROOT: Entry = Entry::directory(
    "proc",
    &[
        Entry::link("self", |task, _| Ok(Link::Path(format!("{}", task.process.pid).into()))),
        Entry::link("thread-self", |task, _| {
            Ok(Link::Path(format!("{}/task/{}", task.process.pid, task.tid()).into()))
        }),
        Entry::text("cpuinfo", cpuinfo::show),
        Entry::text("filesystems", mounts::file_systems),
        Entry::text("loadavg", machine::load),
        Entry::text("meminfo", machine::memory),
        Entry::symlink("mounts", "self/mounts"),
        Entry::symlink("net", "self/net"),
        Entry::text("stat", machine::stat),
        Entry::directory("sys", sysctl::ENTRIES),
        Entry::directory("sysvipc", sysvipc::TABLES),
        Entry::text("uptime", machine::uptime),
        Entry::text("version", machine::version),
        Entry::directory("", PROCESS).numbered(Target::processes, Target::choose_process),
    ],
);

static PROCESS: &[Entry] = &[
    Entry::include(TASK),
    Entry::directory(
        "task",
        &[Entry::directory("", THREAD).numbered(Target::threads, Target::choose_thread)],
    ),
];

static THREAD: &[Entry] = &[Entry::include(TASK), Entry::text("children", status::children)];

/// What a process and each of its threads both have.
static TASK: &[Entry] = &[
    Entry::text("auxv", program::auxiliary_vector).mode(0o400),
    Entry::line("cgroup", "0::/"),
    Entry::text("cmdline", program::command_line),
    Entry::setting("comm", program::name, program::rename),
    Entry::link("cwd", program::working_directory),
    Entry::text("environ", program::environment).mode(0o400),
    Entry::link("exe", program::executable),
    Entry::directory(
        "fd",
        &[Entry::link("", descriptors::follow).numbered(descriptors::list, descriptors::choose)],
    )
    .mode(0o500),
    Entry::directory(
        "fdinfo",
        &[Entry::text("", descriptors::describe).numbered(descriptors::list, descriptors::choose)],
    ),
    Entry::text("limits", status::limits),
    Entry::text("maps", maps::maps),
    Entry::text("mountinfo", mounts::mount_info),
    Entry::text("mounts", mounts::mounts),
    Entry::directory("net", net::TABLES),
    Entry::setting("oom_score_adj", program::oom_adjustment, program::adjust_oom),
    Entry::link("root", program::root_directory),
    Entry::text("smaps", maps::detailed_maps),
    Entry::text("stat", status::stat),
    Entry::text("statm", maps::totals),
    Entry::text("status", status::status),
];

pub fn root(kernel: &Arc<Kernel>) -> Arc<dyn Inode> {
    Tree::Proc.root(kernel, &ROOT)
}

/// The number of the process whose directory this is, if it is one.
pub fn process_at(directory: &Dentry) -> Option<Pid> {
    directory.parent().filter(|parent| Tree::Proc.is_root(parent.inode.id()))?;
    str::from_utf8(&directory.name()).ok()?.parse().ok()
}
