//! The executable, which is the command, and inside a sandbox the wasm engine or its compiler.
#![forbid(unsafe_code)]

use std::env;
use std::process::ExitCode;

use libos_base::engine;

fn main() -> ExitCode {
    match env::args_os().nth(1) {
        Some(role) if role == engine::ARGUMENT => wasi_bridge::engine::main(),
        Some(role) if role == engine::COMPILER_ARGUMENT => wasi_bridge::compiler::main(),
        _ => clathra::command(),
    }
}
