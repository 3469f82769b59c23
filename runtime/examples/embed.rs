//! Runs a WASI command inside this process, with one directory read-only at `/data`.
//!
//! `cargo run --release --example embed -- MODULE DIRECTORY [ARGS...]`

use std::env;
use std::process::ExitCode;

use clathra::{Policy, Wasi};
use wasmtime::{Engine, Linker, Module, Result, Store, bail};

fn run(module: &str, directory: &str, args: &[String]) -> Result<u8> {
    let engine = Engine::default();
    let module = Module::from_file(&engine, module)?;
    let mut linker = Linker::new(&engine);
    clathra::add_to_linker(&mut linker, |wasi: &Wasi| wasi)?;

    let policy = Policy::new().read_only(directory, "/data").tmpfs_size(16 << 20);
    let wasi = Wasi::builder(&policy).args(args).inherit_stdio().start()?;
    let mut store = Store::new(&engine, wasi);
    let instance = linker.instantiate(&mut store, &module)?;
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;
    match start.call(&mut store, ()) {
        Ok(()) => Ok(0),
        Err(error) => clathra::exit_status(&error).ok_or(error),
    }
}

fn main() -> Result<ExitCode> {
    match &env::args().collect::<Vec<_>>()[..] {
        [_, module, directory, args @ ..] => run(module, directory, args).map(ExitCode::from),
        _ => bail!("usage: embed MODULE DIRECTORY [ARGS...]"),
    }
}

#[test]
fn it_runs_the_least_command() -> Result<()> {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    assert_eq!(run(&format!("{examples}/hello.wat"), examples, &[])?, 0);
    Ok(())
}
