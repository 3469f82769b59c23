//! Programs that `clathra cc` has built, against their other builds.

use crate::contender::Contender::{self, Clathra, Wasmtime};
use crate::rows::{Table, Unit, row};
use crate::stage::{Result, Stage, figure_of, output_of};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/bench/toolchain");

pub const PROCESSES: Table = Table {
    title: "Wasm against ELF, both under Clathra",
    unit: Unit::Factor,
    contenders: &[Clathra],
    rows: &[
        row("wasm-fork", "fork + exit", |it, _| against_elf(it, "./linux@ fork")),
        row("wasm-exec", "fork + exec", |it, _| against_elf(it, "./linux@ run ./nothing@")),
    ],
};

pub const PROGRAMS: Table = Table {
    title: "clathra cc, against plain WASI",
    unit: Unit::Nanoseconds,
    contenders: &[Wasmtime, Clathra],
    rows: &[
        row("wasm-lua", "Lua: calls, tables and strings", |it, by| ask(it, by, "lua")),
        row("wasm-sqlite", "SQLite: insert, index and query", |it, by| ask(it, by, "sqlite")),
    ],
};

/// Each `@` in `words` stands for the suffix of a build.
fn against_elf(stage: &Stage, words: &str) -> Result<f64> {
    build(stage, &["linux.wali", "nothing.wali", "nothing"])?;
    let time = |suffix| {
        let mut command = stage.clathra();
        command.env("XDG_CACHE_HOME", stage.caches()).args(["run", "--ro", "."]);
        figure_of(command.args(words.replace('@', suffix).split(' ')))
    };
    // The first run of each wasm file compiles it.
    Ok(time(".wali").and_then(|_| time(".wali"))? / time("")?)
}

fn ask(stage: &Stage, contender: Contender, program: &str) -> Result<f64> {
    let [wasi, wali] = ["wasi", "wali"].map(|suffix| format!("./{program}.{suffix}"));
    build(stage, &[&wasi, &wali])?;
    figure_of(&mut contender.wasi(stage, if contender == Clathra { &wali } else { &wasi }, "/work"))
}

fn build(stage: &Stage, targets: &[&str]) -> Result<()> {
    let mut make = stage.command("make");
    make.env("CLATHRA", stage.clathra().get_program()).env("HERE", SOURCES);
    output_of(make.args(["-j2", "--silent", "-f", &format!("{SOURCES}/build.mk")]).args(targets))
        .map(drop)
}
