//! The library, through its public API alone.
//!
//! The tests run one at a time, since some count what this whole process holds.

mod domains;
mod guest;
mod remains;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::{env, fs, thread};

use clathra::{KillSwitch, Policy, Wasi};
use wasmtime::{Config, Engine, Linker, Module, Store};

use self::guest::{Guest, MFILE, NOENT, NOSPC, ROFS, vault_manifest};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn the_types_can_go_to_any_thread() {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Policy, Wasi, KillSwitch, clathra::Error)>();
}

#[test]
fn a_policys_directories_are_descriptors_3_and_up() {
    let (_turn, scratch) = (alone(), tempfile::tempdir().unwrap());
    fs::write(scratch.path().join("old"), "hello").unwrap();
    let policy = Policy::new().read_only(scratch.path(), "/in").read_write(scratch.path(), "/out");
    let mut guest = Guest::new(Wasi::builder(&policy));
    let old = guest.at("open", 3, "old").unwrap();
    assert_eq!(guest.read(old), "hello");
    assert_eq!(guest.at("create", 3, "new"), Err(ROFS));
    let new = guest.at("create", 4, "new").unwrap();
    guest.write(new, "world").unwrap();
    assert_eq!(fs::read(scratch.path().join("new")).unwrap(), b"world");
}

#[test]
fn guests_of_one_policy_share_no_tmp_and_keep_within_its_size() {
    let (_turn, policy) = (alone(), Policy::new().tmpfs_size(256 << 10));
    let [mut first, mut second] = [(); 2].map(|()| Guest::new(Wasi::builder(&policy)));
    let file = first.at("create", 3, "file").unwrap();
    assert_eq!(second.at("open", 3, "file"), Err(NOENT));
    let writes = [(); 5].map(|()| first.call("write", (file, 64 << 10)));
    assert_eq!(writes[3..], [Ok(64 << 10), Err(NOSPC)]);
}

#[test]
fn a_guests_descriptors_can_be_limited() {
    let _turn = alone();
    let mut guest = Guest::new(Wasi::builder(&Policy::new().open_files(6)));
    assert_eq!([(); 3].map(|()| guest.at("create", 3, "file")), [Ok(4), Ok(5), Err(MFILE)]);
}

#[test]
fn arguments_and_variables_follow_a_manifests() {
    let _turn = alone();
    let manifest = r#"version = 1
        program = { path = "tool", args = ["a"], clear_env = true, env = { A = "1", B = "2" } }"#;
    let policy = Policy::from_toml(manifest).unwrap();
    let mut guest = Guest::new(Wasi::builder(&policy).args(["b"]).env("A", "3"));
    assert_eq!(guest.strings("environ", 9), "B=2\0A=3\0\0");
    assert_eq!(guest.strings("args", 9), "tool\0a\0b\0");
}

#[test]
fn the_standard_streams_can_be_chosen_and_end_with_the_guest() {
    let (_turn, policy) = (alone(), Policy::new());
    let ((input, mut feed), (drain, output)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut guest = Guest::new(Wasi::builder(&policy).stdin(input).stdout(output));
    feed.write_all(b"in").unwrap();
    assert_eq!(guest.read(0), "in");
    assert_eq!([guest.write(1, "out"), guest.write(2, "lost")], [Ok(3), Ok(4)]);
    drop(guest);
    assert_eq!(io::read_to_string(drain).unwrap(), "out");
}

#[test]
fn an_exit_and_a_closed_pipe_are_told_from_a_trap() {
    let (_turn, policy) = (alone(), Policy::new());
    let mut guest = Guest::new(Wasi::builder(&policy).stdout(io::pipe().unwrap().1));
    assert_eq!(guest.ends_in("exit", (3, 0)), Some(3));
    assert_eq!(guest.ends_in("absent", (0, 0)), None);
    assert_eq!(guest.ends_in("write", (1, 1)), Some(141));
}

#[test]
fn a_call_on_a_shared_memory_traps_whatever_the_engine_allows() {
    let _turn = alone();
    let engine = Engine::new(Config::new().shared_memory(true)).unwrap();
    let text = include_str!("guest.wat").replace(r#""memory") 2)"#, r#""memory") 2 2 shared)"#);
    let mut linker = Linker::new(&engine);
    clathra::add_to_linker(&mut linker, |wasi: &Wasi| wasi).unwrap();
    let mut store = Store::new(&engine, Wasi::builder(&Policy::new()).start().unwrap());
    let instance = linker.instantiate(&mut store, &Module::new(&engine, text).unwrap()).unwrap();
    let write = instance.get_typed_func::<(u32, u32), u32>(&mut store, "write").unwrap();
    let error = write.call(&mut store, (1, 1)).unwrap_err();
    assert!(error.root_cause().to_string().contains("shared memory"), "{error:?}");
}

/// It runs itself again, since it needs a variable of its own.
#[test]
fn the_cache_of_compiled_code_is_out_of_sight() {
    let _turn = alone();
    let Some(scratch) = env::var_os("SCRATCH_CACHES") else {
        let scratch = tempfile::tempdir().unwrap();
        let mut again = Command::new(env::current_exe().unwrap());
        again.args(["--exact", "the_cache_of_compiled_code_is_out_of_sight"]);
        again.envs(["SCRATCH_CACHES", "XDG_CACHE_HOME"].map(|name| (name, scratch.path())));
        let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
        return assert!(said.contains("1 passed"), "{said}");
    };
    let cache = Path::new(&scratch).join("clathra");
    fs::create_dir(&cache).and_then(|()| fs::write(cache.join("entry"), "code")).unwrap();
    let mut guest = Guest::new(Wasi::builder(&Policy::new().read_write(&scratch, "/caches")));
    assert_eq!(guest.at("open", 3, "clathra/entry"), Err(NOENT));
    assert!(guest.at("create", 3, "beside").is_ok());
}

#[test]
fn a_kill_switch_ends_a_wait() {
    let (_turn, policy, (input, _feed)) = (alone(), Policy::new(), io::pipe().unwrap());
    let mut guest = Guest::new(Wasi::builder(&policy).stdin(input));
    let switch = guest.wasi().kill_switch();
    let reader = thread::spawn(move || guest.ends_in("read", (0, 1)));
    switch.kill();
    assert_eq!(reader.join().unwrap(), Some(137));
    switch.kill();
}

#[test]
fn a_store_moves_between_threads_with_its_reports() {
    let (_turn, policy) = (alone(), Policy::new().read_only(env!("CARGO_MANIFEST_DIR"), "/in"));
    let watched = |name: &'static str| {
        let (trace, lines) = mpsc::channel();
        let explain = trace.clone();
        let builder = Wasi::builder(&policy)
            .trace(move |line| _ = trace.send(line.to_owned()))
            .explain(move |line| _ = explain.send(line.to_owned()));
        (name, Guest::new(builder), lines)
    };
    let mut guests = [watched("first"), watched("second")];
    for _ in 0..3 {
        thread::scope(|threads| {
            for (name, guest, _) in &mut guests {
                threads.spawn(|| assert_eq!(guest.at("create", 3, name), Err(ROFS)));
            }
        });
    }
    for (name, _, lines) in &guests {
        let refused: Vec<_> = lines
            .try_iter()
            .filter(|line| line.contains("EROFS") || line.contains("read-only"))
            .collect();
        assert!(
            refused.len() == 4 && refused.iter().all(|line| line.contains(name)),
            "{refused:?}"
        );
    }
}

#[test]
fn a_listener_follows_the_directories() {
    let _turn = alone();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut guest = Guest::new(Wasi::builder(&Policy::new().listen(address)));
    let mut client = TcpStream::connect(address).unwrap();
    let connection = guest.call("accept", (4, 0)).unwrap();
    guest.write(connection, "hi").unwrap();
    let mut answer = [0; 2];
    client.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"hi");
}

#[test]
fn a_vault_is_saved_and_freed_for_the_next_guest() {
    let (_turn, scratch) = (alone(), tempfile::tempdir().unwrap());
    let policy = Policy::from_file(vault_manifest(scratch.path())).unwrap();
    for (name, end) in [("dropped", drop as fn(Guest)), ("finished", Guest::finish)] {
        let mut writer = Guest::new(Wasi::builder(&policy));
        let file = writer.at("create", 3, name).unwrap();
        writer.write(file, name).unwrap();
        end(writer);
        let mut reader = Guest::new(Wasi::builder(&policy));
        let file = reader.at("open", 3, name).unwrap();
        assert_eq!(reader.read(file), name);
    }
}

#[test]
fn what_cannot_be_had_or_enforced_is_an_error() {
    let _turn = alone();
    let manifest = |rest| Policy::from_toml(&format!("version = 1\nprogram.path = 'x'\n{rest}"));
    let start = |policy| Wasi::builder(&policy).start().unwrap_err();
    let with = |name, value| Wasi::builder(&Policy::new()).env(name, value).start().unwrap_err();
    for (error, words) in [
        (manifest("limits.time = '1s'").unwrap_err(), "cannot limit time"),
        (manifest("limits.memory = '1G'").unwrap_err(), "cannot limit memory"),
        (manifest("serve.addr = '127.0.0.1:8080'").unwrap_err(), "cannot serve"),
        (manifest("sistem = true").unwrap_err(), "manifest:3"),
        (start(Policy::new().tmpfs("data")), "must start with `/`"),
        (start(Policy::new().read_only("/no such place", "/data")), "does not exist"),
        (with("A=B", ""), "cannot be empty or hold `=`"),
        (with("A", "\0"), "cannot hold NUL"),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
}
