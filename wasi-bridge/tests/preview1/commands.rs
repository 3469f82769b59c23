//! Whole modules: how they end, and why some cannot start.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use libos_base::engine::Launch;
use libos_base::policy::Preopen;
use wasi_bridge::command::{self, Ending};
use wasi_bridge::engine::SyscallInstruction;
use wasi_bridge::{LoadError, compiler};
use wasmtime::{Engine, Module, Trap, WasmBacktrace};

use crate::guest::own_descriptors;

const EXIT: &str = r#"(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))"#;

fn run_with(source: &str, launch: &Launch) -> Result<Ending, LoadError> {
    let module = compiler::compile(compiler::config(), source.as_bytes(), None)?;
    command::run(SyscallInstruction, &module, launch)
}

fn run(source: &str) -> Result<Ending, LoadError> {
    run_with(source, &Launch::default())
}

fn status(fields: &str) -> u8 {
    match run(&format!("(module {EXIT} {fields})")) {
        Ok(Ending::Exit(status)) => status,
        other => panic!("{other:?}"),
    }
}

fn trap(source: &str) -> wasmtime::Error {
    match run(source) {
        Ok(Ending::Trap(trap)) => trap,
        other => panic!("{other:?}"),
    }
}

fn refusal(source: &str) -> String {
    run(source).unwrap_err().to_string()
}

#[test]
fn the_status_is_the_low_byte_of_what_the_guest_gives() {
    assert_eq!(status(r#"(func (export "_start"))"#), 0);
    assert_eq!(status(r#"(func (export "_start") (call $exit (i32.const 456)))"#), 200);
    assert_eq!(status(r#"(start $f) (func $f (export "_start") (call $exit (i32.const 3)))"#), 3);
}

#[test]
fn simd_exceptions_and_tail_calls_are_on() {
    let fields = r#"
        (tag $thrown (param i32))
        (func $throw (throw $thrown (i32x4.extract_lane 1 (v128.const i32x4 1 42 3 4))))
        (func (export "_start")
          (return_call $exit
            (block $caught (result i32)
              (try_table (catch $thrown $caught) (call $throw))
              (i32.const 0))))"#;
    assert_eq!(status(fields), 42);
}

#[test]
fn calls_work_on_a_shared_memory_that_has_grown() {
    own_descriptors();
    let (mut reader, writer) = io::pipe().unwrap();
    let fd = writer.as_raw_fd();
    let fields = format!(
        r#"(import "wasi_snapshot_preview1" "fd_write"
             (func $write (param i32 i32 i32 i32) (result i32)))
           (memory (export "memory") 1 2 shared)
           (data (i32.const 0) "\00\00\01\00\02\00\00\00")
           (func (export "_start")
             (drop (memory.grow (i32.const 1)))
             (i32.atomic.store (i32.const 0x10000) (i32.const 0x6968))
             (call $exit (call $write (i32.const {fd}) (i32.const 0) (i32.const 1) (i32.const 8))))"#
    );
    assert_eq!(status(&fields), 0);
    let mut text = [0; 2];
    reader.read_exact(&mut text).unwrap();
    assert_eq!(&text, b"hi");
}

#[test]
fn a_trap_has_a_backtrace() {
    let trap = trap(r#"(module (func $inner unreachable) (func (export "_start") (call $inner)))"#);
    assert_eq!(trap.downcast_ref(), Some(&Trap::UnreachableCodeReached));
    let frames = trap.downcast_ref::<WasmBacktrace>().unwrap().frames();
    assert_eq!(frames[0].func_name(), Some("inner"));
}

#[test]
fn a_call_from_a_module_with_no_memory_traps() {
    let trap = trap(
        r#"(module
             (import "wasi_snapshot_preview1" "fd_close" (func $close (param i32) (result i32)))
             (func (export "_start") (drop (call $close (i32.const 99)))))"#,
    );
    assert_eq!(trap.root_cause().to_string(), r#"WASI needs an exported "memory""#);
}

#[test]
fn a_file_that_cannot_run_says_why() {
    for (source, reason) in [
        ("(module (func", "not valid WebAssembly text"),
        ("\0asm\x01\0\0\0\x01\x7f", "not a valid WebAssembly module"),
        ("(module (func (result i32)))", "not a valid WebAssembly module"),
        ("(component)", "it is a component"),
        (r#"(module (import "env" "absent" (func)))"#, r#"imports "env" "absent""#),
        (r#"(module (import "wasi_snapshot_preview1" "fd_close" (func)))"#, "fd_close"),
        ("(module)", r#"no function "_start""#),
        (r#"(module (func (export "_start") (param i32)))"#, r#"no function "_start""#),
    ] {
        let message = refusal(source);
        assert!(message.contains(reason), "{source}: {message}");
    }
}

#[test]
fn a_missing_preopen_is_named() {
    let preopens = vec![Preopen { name: b".".into(), path: b"absent".into() }];
    let source = format!(r#"(module {EXIT} (func (export "_start")))"#);
    let error = run_with(&source, &Launch { preopens, ..Launch::default() }).unwrap_err();
    assert!(matches!(error, LoadError::Preopen { path, .. } if path == "absent"));
}

#[test]
fn serialized_code_runs_in_a_fresh_engine() {
    let source = format!(r#"(module {EXIT} (func (export "_start") (call $exit (i32.const 5))))"#);
    let compiled = compiler::compile(compiler::config(), source.as_bytes(), None).unwrap();
    let engine = Engine::new(&compiler::config()).unwrap();
    // SAFETY: the code has just been compiled.
    let module = unsafe { Module::deserialize(&engine, compiled.serialize().unwrap()) }.unwrap();
    let ending = command::run(SyscallInstruction, &module, &Launch::default());
    assert!(matches!(ending, Ok(Ending::Exit(5))), "{ending:?}");
}
