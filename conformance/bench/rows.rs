//! What is measured.

use std::fs;

use crate::contender::Contender::{
    self, Bubblewrap, Clathra, Gvisor, HostChecks, Linux, NoNamespaces, Wasmer, Wasmtime, Wazero,
};
use crate::contender::Grant;
use crate::servers::{APACHE, NGINX, REDIS};
use crate::stage::{Result, Stage, time_whole};
use crate::{calls, checkpoints, domains, jobs, postgres, toolchain};

pub struct Table {
    pub title: &'static str,
    pub unit: Unit,
    pub contenders: &'static [Contender],
    pub rows: &'static [Row],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Shown as multiples of the first contender's.
    Nanoseconds,
    /// As `Nanoseconds`, for rows that are alike enough to have a geometric mean.
    Comparable,
    Kibibytes,
    /// A ratio already.
    Factor,
    /// The nanoseconds of a baseline and of a subject, and how many times faster the subject is.
    Lead,
}

pub struct Row {
    pub name: &'static str,
    pub description: &'static str,
    pub measure: Measure,
}

type Measure = fn(&Stage, Contender) -> Result<f64>;

pub const fn row(name: &'static str, description: &'static str, measure: Measure) -> Row {
    Row { name, description, measure }
}

/// The tables that can be chosen as a whole.
const GROUPS: [(&str, &str); 3] =
    [("jobs", jobs::JOBS.title), ("calls", calls::CALLS.title), ("threads", calls::THREADS.title)];

impl Table {
    /// Whether `name`, from the command line, chooses this table's `row`.
    pub fn selects(&self, name: &str, row: &Row) -> bool {
        name == row.name || GROUPS.contains(&(name, self.title))
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let rows = TABLES.iter().flat_map(|table| table.rows).map(|row| row.name);
    GROUPS.into_iter().map(|group| group.0).chain(rows)
}

pub const TABLES: &[Table] = &[
    jobs::JOBS,
    calls::CALLS,
    calls::THREADS,
    Table {
        title: "Linux programs",
        unit: Unit::Nanoseconds,
        contenders: &[Linux, Clathra, Bubblewrap, Gvisor],
        rows: &[
            row("null", "null system call", |it, by| it.ask(by, "./linux null")),
            row("stat", "stat in the system view", |it, by| it.ask(by, "./linux stat")),
            row("signal", "signal to self", |it, by| it.ask(by, "./linux signal")),
            row("message", "System V send + receive", |it, by| it.ask(by, "./linux message")),
            row("pread", "4 KiB pread of a host file", |it, by| it.ask(by, "./linux pread")),
            row("open", "open + close of a host file", |it, by| it.ask(by, "./linux open")),
            row("pipe", "pipe round trip", |it, by| it.ask(by, "./linux pipe")),
            row("socket", "Unix socket round trip", |it, by| it.ask(by, "./linux socket")),
            row("fork", "fork + exit", |it, by| it.ask(by, "./linux fork")),
            row("exec", "fork + exec", |it, by| it.ask(by, "./linux run /bin/true")),
            row("shell", "script of small utilities", |it, by| {
                // A peer that fails halfway leaves it behind.
                let _ = fs::remove_dir_all(it.path("tree"));
                it.ask(by, "./linux run sh utilities.sh")
            }),
            row("make", "make -j2 with gcc", |it, by| {
                it.ask(by, "./linux run make -j2 --silent --always-make -f build.mk")
            }),
        ],
    },
    Table {
        title: "Servers",
        unit: Unit::Nanoseconds,
        contenders: &[Linux, Clathra, NoNamespaces, HostChecks],
        rows: &[
            row("redis", "Redis, SET and GET", |it, by| REDIS.time_request(it, by)),
            row("nginx", "nginx, a small file", |it, by| NGINX.time_request(it, by)),
            row("apache", "Apache, a small file", |it, by| APACHE.time_request(it, by)),
            row("postgres", "PostgreSQL under pgbench", postgres::time_transaction),
        ],
    },
    Table {
        title: "Sandboxes",
        unit: Unit::Nanoseconds,
        contenders: &[Bubblewrap, Clathra, Gvisor],
        rows: &[row("start", "start and end /bin/true", |it, by| {
            time_whole(by.linux(it, Grant::Nothing).arg("/bin/true"))
        })],
    },
    Table {
        title: "WebAssembly",
        unit: Unit::Nanoseconds,
        contenders: &[Wasmtime, Clathra, Wasmer, Wazero],
        rows: &[
            row("fd_write", "fd_write of 64 bytes", |it, by| it.ask_wasm(by, "write")),
            row("fd_read", "fd_read of 64 bytes", |it, by| it.ask_wasm(by, "read")),
            row("path_open", "path_open + fd_close", |it, by| it.ask_wasm(by, "open")),
            row("filestat", "path_filestat_get", |it, by| it.ask_wasm(by, "stat")),
            row("compute", "sort and multiply", |it, by| it.ask_wasm(by, "compute")),
            row("esbuild", "warm start of esbuild", Stage::time_esbuild),
            row("modules", "esbuild bundles 1,000 modules", Stage::time_bundling),
            row("lines", "counting the lines of Python's library", |it, by| {
                it.time_tree(by, "lines /work/library")
            }),
            row("copy", "copying it", |it, by| {
                it.time_tree(by, "copy /work/library /work/out/library")
            }),
        ],
    },
    toolchain::PROCESSES,
    toolchain::PROGRAMS,
    checkpoints::SIZES,
    checkpoints::STARTS,
    domains::CALLS,
    domains::APPLICATIONS,
    Table {
        title: "Memory",
        unit: Unit::Kibibytes,
        contenders: &[Linux, Clathra, Bubblewrap],
        rows: &[
            row("idle", "each further idle sandbox", Stage::weigh_sandbox),
            row("process", "each further process", Stage::weigh_process),
        ],
    },
    Table {
        title: "Cost among ten times as many",
        unit: Unit::Factor,
        contenders: &[Linux, Clathra],
        rows: &[
            row("fds", "descriptors: dup + close", |it, by| growth(it, by, "descriptors", 1000)),
            row("maps", "mappings: mmap + munmap", |it, by| growth(it, by, "mappings", 3000)),
            row("waits", "processes: kill + waitpid", |it, by| growth(it, by, "processes", 100)),
            row("forks", "processes: fork + exit", |it, by| growth(it, by, "forks", 100)),
            row("names", "tmpfs entries: make, stat, unlink", |it, by| {
                growth(it, by, "entries", 5000)
            }),
        ],
    },
    Table {
        title: "Protection",
        unit: Unit::Factor,
        contenders: &[Clathra],
        rows: &[
            row("encrypt", "write to a vault, against AES", |it, _| it.vault_cost("append")),
            row("decrypt", "read a vault, against AES", |it, _| it.vault_cost("scan")),
            row("pool", "simulated SGX: pooled fork, against a build", |it, _| it.pooled_fork()),
            row("exits", "simulated SGX: Redis's exits, against calls", |it, _| {
                it.exits_per_call()
            }),
        ],
    },
];

/// The time of a call among ten times `count` objects, over its time among `count`.
fn growth(stage: &Stage, contender: Contender, objects: &str, count: u32) -> Result<f64> {
    let among = |count| stage.ask(contender, &format!("./crowd {objects} {count}"));
    Ok(among(10 * count)? / among(count)?)
}
