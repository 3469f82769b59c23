//! Domains, called from Rust.

use std::path::Path;
use std::{fs, thread};

use clathra::{Domains, Fault, Policy, Value};

use crate::alone;
use crate::remains::leaves_nothing;

const MODULE: &str = r#"(module
  (import "clathra" "buffer_new" (func $new (param i32 i32 i32) (result i64)))
  (import "clathra" "buffer_read" (func $read (param i64 i32 i32 i32) (result i32)))
  (import "clathra" "buffer_write" (func $write (param i64 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_filestat_get" (func $stat (param i32 i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 8) "note")
  (global $count (mut i32) (i32.const 0))
  (global $kept (mut i64) (i64.const 0))
  (func (export "count") (result i32)
    (global.set $count (i32.add (global.get $count) (i32.const 1))) (global.get $count))
  (func (export "swap") (param f32 f64) (result f64 f32) (local.get 1) (local.get 0))
  (func (export "crash") unreachable)
  (func (export "hang") (loop (br 0)))
  (func (export "copy") (param i64 i64) (result i32)
    (global.set $kept (local.get 1))
    (drop (call $read (local.get 0) (i32.const 0) (i32.const 0) (i32.const 2)))
    (call $write (local.get 1) (i32.const 0) (i32.const 0) (i32.const 2)))
  (func (export "again") (result i32)
    (call $write (global.get $kept) (i32.const 2) (i32.const 0) (i32.const 2)))
  (func (export "offer") (result i64) (call $new (i32.const 8) (i32.const 4) (i32.const 7)))
  (func (export "size") (result i64)
    (drop (call $stat (i32.const 3) (i32.const 0) (i32.const 8) (i32.const 4) (i32.const 64)))
    (i64.load (i32.const 96))))"#;

const MANIFEST: &str = r#"version = 1
    program = { path = "embedder", calls = ["d"] }
    mount = [{ kind = "ro", path = "/app", host = "." }]
    domain = [
        { name = "d", module = "/app/d.wat", deadline = "1s", ro = ["/app"] },
        { name = "other", module = "/app/d.wat" },
    ]"#;

/// The test's turn and its files, and the domains.
fn load() -> (impl Sized, Domains) {
    let turn = alone();
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("inner")).unwrap();
    for (name, text) in [("d.wat", MODULE), ("app.toml", MANIFEST), ("inner/note", "seven!!")] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let policy = Policy::from_file(directory.path().join("app.toml")).unwrap();
    let domains = Domains::load(&policy).unwrap();
    ((turn, directory), domains)
}

fn call(domains: &mut Domains, name: &str, signature: &str) -> Result<Vec<Value<'static>>, Fault> {
    domains.call(domains.find("d", name, signature).unwrap(), &mut [])
}

fn gives(value: i32) -> Result<Vec<Value<'static>>, Fault> {
    Ok(vec![Value::I32(value)])
}

#[test]
fn a_fault_is_an_error_and_leaves_a_fresh_domain() {
    let (_scene, mut domains) = load();
    for (name, fault) in [("crash", Fault::Trap), ("hang", Fault::Deadline)] {
        assert_eq!(call(&mut domains, "count", ":i"), gives(1));
        assert_eq!(call(&mut domains, name, ":"), Err(fault));
    }
}

#[test]
fn grants_and_types_are_checked() {
    let (_scene, mut domains) = load();
    assert!(domains.find("other", "count", ":i").unwrap_err().to_string().contains("`calls`"));
    assert!(domains.find("d", "count", ":l").unwrap_err().to_string().contains("\":i\""));
    let swap = domains.find("d", "swap", "fd:df").unwrap();
    let swapped = domains.call(swap, &mut [Value::F32(1.5), Value::F64(2.5)]);
    assert_eq!(swapped, Ok(vec![Value::F64(2.5), Value::F32(1.5)]));
    assert_eq!(domains.call(swap, &mut [Value::F32(1.5)]), Err(Fault::Invalid));
    assert_eq!(domains.call(swap, &mut [Value::F32(1.5), Value::I64(0)]), Err(Fault::Invalid));
}

#[test]
fn a_borrow_is_lent_for_the_call_alone() {
    let (_scene, mut domains) = load();
    let (copy, mut bytes) = (domains.find("d", "copy", "ll:i").unwrap(), *b"....");
    assert_eq!(domains.call(copy, &mut [Value::Read(b"ab"), Value::Write(&mut bytes)]), gives(0));
    assert_eq!(call(&mut domains, "again", ":i"), gives(-(Fault::Invalid as i32)));
    let denied = domains.call(copy, &mut [Value::Read(b"cd"), Value::Read(&bytes)]);
    assert_eq!((denied, &bytes), (gives(-(Fault::Denied as i32)), b"ab.."));
    // A call that is never made leaves no capability behind, or these would pass the quota.
    for _ in 0..2000 {
        let refused = domains.call(copy, &mut [Value::Read(b"ab"), Value::I32(0)]);
        assert_eq!(refused, Err(Fault::Invalid));
    }
}

#[test]
fn a_vector_is_lent_until_it_is_reclaimed() {
    let (_scene, mut domains) = load();
    let handle = domains.lend(&mut vec![0; 4], true).unwrap();
    let copy = domains.find("d", "copy", "ll:i").unwrap();
    assert_eq!(domains.call(copy, &mut [Value::Read(b"ab"), Value::I64(handle)]), gives(0));
    assert_eq!(call(&mut domains, "again", ":i"), gives(0));
    assert_eq!(domains.reclaim(handle), Ok(b"abab".into()));
    assert_eq!(call(&mut domains, "again", ":i"), gives(-(Fault::Invalid as i32)));
    assert_eq!(domains.reclaim(handle), Err(Fault::Invalid));
}

#[test]
fn a_domain_lends_its_memory_until_it_ends() {
    let (_scene, mut domains) = load();
    let [Value::I64(handle)] = call(&mut domains, "offer", ":l").unwrap()[..] else { panic!() };
    let mut bytes = [0; 4];
    domains.write(handle, 0, b"v").unwrap();
    assert_eq!((domains.read(handle, 0, &mut bytes), &bytes), (Ok(()), b"vote"));
    domains.renew("d", None).unwrap();
    assert_eq!(domains.read(handle, 0, &mut bytes), Err(Fault::Invalid));
}

#[test]
fn a_renewed_domain_has_its_folder() {
    let (_scene, mut domains) = load();
    assert_eq!(call(&mut domains, "size", ":l"), Ok(vec![Value::I64(0)]));
    domains.renew("d", Some(Path::new("/app/inner"))).unwrap();
    assert_eq!(call(&mut domains, "size", ":l"), Ok(vec![Value::I64(7)]));
    assert_eq!(domains.renew("d", Some(Path::new("/tmp"))), Err(Fault::Denied));
}

#[test]
fn siblings_share_grants_and_no_instance() {
    let (_scene, mut domains) = load();
    let mut sibling = domains.sibling();
    assert_eq!(call(&mut domains, "count", ":i"), gives(1));
    let other = thread::spawn(move || {
        assert_eq!(call(&mut sibling, "count", ":i"), gives(1));
        sibling.revoke(None, "d").unwrap();
    });
    other.join().unwrap();
    assert_eq!(call(&mut domains, "count", ":i"), Err(Fault::Denied));
}

#[test]
fn dropped_domains_leave_nothing() {
    let (_scene, domains) = load();
    leaves_nothing(|| {
        let mut sibling = domains.sibling();
        sibling.lend(&mut vec![0; 4], true).unwrap();
        assert_eq!(call(&mut sibling, "crash", ":"), Err(Fault::Trap));
        call(&mut sibling, "offer", ":l").unwrap();
    });
}
