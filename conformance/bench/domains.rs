//! Domains, beside the ways in which Linux keeps a library apart. The guests are in `domains/`.

use std::fs;

use crate::contender::Contender::{self, Clathra, Linux};
use crate::rows::{Table, Unit, row};
use crate::stage::{Result, Stage, figure_of, output_of};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/bench/domains");
const FOLDERS: usize = 800;

const CALLEE: &str =
    r#"domain = [{ name = "callee", module = "/app/callee.wasm", fault_isolation = false }]"#;
const TIERS: &str = r#"domain = [
    { name = "logic", module = "/app/logic.wasm", calls = ["database"] },
    { name = "database", module = "/app/database.wasm" },
]"#;
const TALLY: &str =
    r#"domain = [{ name = "tally", module = "/app/tally.wasm", ro = ["/app/folders"] }]"#;

pub const CALLS: Table = Table {
    title: "Calls, against a native pipe round trip",
    unit: Unit::Lead,
    contenders: &[Linux, Clathra],
    rows: &[
        row("function", "function call in wasm", |it, by| {
            call(it, by, "calls.wasm function", true)
        }),
        row("direct", "direct call into a domain", |it, by| {
            call(it, by, "calls.wasm domain", false)
        }),
        row("proxy", "proxied call into a domain", |it, by| {
            call(it, by, "calls.wasm domain", true)
        }),
        row("buffer", "the same, lending and reading 64 bytes", |it, by| {
            call(it, by, "calls.wasm buffer", true)
        }),
        row("elf", "proxied call from a Linux program", |it, by| {
            call(it, by, "calls domain", true)
        }),
        row("syscall", "null system call under Clathra", |it, by| {
            against_pipe(it, by, || it.ask(Clathra, "./linux null"))
        }),
        row("hostcall", "null system call on Linux", |it, by| {
            against_pipe(it, by, || it.ask(Linux, "./linux null"))
        }),
    ],
};

pub const APPLICATIONS: Table = Table {
    title: "Applications, against native processes",
    unit: Unit::Lead,
    contenders: &[Linux, Clathra],
    rows: &[
        row("tiers", "three-tier request, as domains", |it, by| {
            tiers(it, by, || sandboxed(it, "front.wasm", r#"calls = ["logic"]"#, TIERS))
        }),
        row("monolith", "the same, natively with no isolation", |it, by| {
            tiers(it, by, || it.ask(Linux, "./unisolated"))
        }),
        row("gather", "800 folders, a fresh domain for each", |it, by| {
            let words = "gather domains /app/folders";
            gather(it, by, || sandboxed(it, words, r#"calls = ["tally"]"#, TALLY))
        }),
        row("loop", "the same, natively with no isolation", |it, by| {
            gather(it, by, || it.ask(Linux, "./gather functions folders"))
        }),
        row("sort", "sorting 10,000 numbers in a domain", |it, by| {
            build(it, "for-calls")?;
            let inside = || sandboxed(it, "calls.wasm sort", r#"calls = ["callee"]"#, CALLEE);
            if by == Linux { it.ask(Linux, "./calls sort") } else { inside() }
        }),
    ],
};

fn against_pipe(stage: &Stage, side: Contender, subject: impl Fn() -> Result<f64>) -> Result<f64> {
    if side == Linux { stage.ask(Linux, "./linux pipe") } else { subject() }
}

fn call(stage: &Stage, side: Contender, words: &str, is_isolated: bool) -> Result<f64> {
    build(stage, "for-calls")?;
    let keys = format!(r#"calls = ["callee"], fault_isolation = {is_isolated}"#);
    against_pipe(stage, side, || sandboxed(stage, words, &keys, CALLEE))
}

fn tiers(stage: &Stage, side: Contender, subject: impl Fn() -> Result<f64>) -> Result<f64> {
    build(stage, "for-tiers")?;
    if side == Linux { stage.ask(Linux, "./processes") } else { subject() }
}

fn gather(stage: &Stage, side: Contender, subject: impl Fn() -> Result<f64>) -> Result<f64> {
    build(stage, "for-gather")?;
    for folder in (0..FOLDERS).map(|number| stage.path(&format!("folders/{number}"))) {
        if !folder.exists() {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("notes"), "One of the hundred lines of a note.\n".repeat(100))?;
        }
    }
    if side == Linux { stage.ask(Linux, "./gather processes folders") } else { subject() }
}

fn build(stage: &Stage, target: &str) -> Result<()> {
    let (makefile, here) = (format!("{SOURCES}/build.mk"), format!("HERE={SOURCES}"));
    output_of(stage.command("make").args(["-j2", "--silent", "-f", &makefile, &here, target]))
        .map(drop)
}

/// The figure of the guest that `words` run, which has these `keys` in its table.
fn sandboxed(stage: &Stage, words: &str, keys: &str, domains: &str) -> Result<f64> {
    let mut words = words.split(' ');
    let program = words.next().unwrap_or_default();
    let manifest = format!(
        r#"version = 1
        program = {{ path = "/app/{program}", {keys} }}
        mount = [{{ kind = "ro", path = "/app", host = "." }}]
        {domains}"#
    );
    fs::write(stage.path("domains.toml"), manifest)?;
    let mut command = stage.clathra();
    command.env("XDG_CACHE_HOME", stage.caches()).args(["run", "-m", "domains.toml", "--"]);
    figure_of(command.args(words))
}
