//! What options do to a running guest.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::scene::{HOME, Ran, Scene};

const PRINT_ARGUMENTS: &str = r#"
    #include <stdio.h>
    int main(int argc, char **argv) {
        for (int i = 0; i < argc; i++)
            puts(argv[i]);
    }
"#;

/// Prints the name of each preopen on a line.
const PRINT_PREOPENS: &str = r#"
    (module
      (import "wasi_snapshot_preview1" "fd_prestat_get" (func $get (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_prestat_dir_name"
        (func $name (param i32 i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "_start") (local $fd i32) (local $length i32)
        (local.set $fd (i32.const 3))
        (loop $next
          (if (call $get (local.get $fd) (i32.const 0)) (then (return)))
          (local.set $length (i32.load (i32.const 4)))
          (drop (call $name (local.get $fd) (i32.const 64) (local.get $length)))
          (i32.store8 offset=64 (local.get $length) (i32.const 10))
          (i32.store (i32.const 8) (i32.const 64))
          (i32.store (i32.const 12) (i32.add (local.get $length) (i32.const 1)))
          (drop (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 16)))
          (local.set $fd (i32.add (local.get $fd) (i32.const 1)))
          (br $next))))
"#;

#[test]
fn the_status_is_the_guests() {
    let scene = Scene::new();
    scene.run(&["true"]).prints("");
    assert_eq!(scene.shell(&[], "exit 7").exits(7).stderr, "");
    scene.shell(&[], "kill $$; sleep 5").exits(143);
}

#[test]
fn the_monitor_is_under_a_filter_of_its_own() {
    let filters = |process: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    let scene = Scene::new();
    // Only the monitor can answer `statfs`, so it is serving by the time of the output.
    let mut command = scene.command(&["run", "sh", "-c", "stat -f /usr; exec cat"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let count = filters(&child.id().to_string());
    child.wait().unwrap();
    assert_eq!(count, filters("self") + 1);
}

#[test]
fn compiled_code_is_kept_in_the_cache() {
    let scene = Scene::new();
    scene
        .file("nothing.wat", r#"(module (func (export "_start")))"#)
        .run(&["./nothing.wat"])
        .prints("");
    let mut entries = std::fs::read_dir(scene.path(".cache/clathra")).unwrap();
    assert!(entries.any(|entry| entry.unwrap().path().extension() == Some("code".as_ref())));
}

#[test]
fn a_guest_is_killed_before_the_code_that_it_runs_can_be_written() {
    let module = r#"(module
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 4) "\01")
        (func (export "_start")
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
            (loop (br 0))))"#;
    let scene = Scene::new();
    let mut command =
        scene.file("spin.wat", module).command(&["run", "--timeout=30s", "./spin.wat"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let entries = std::fs::read_dir(scene.path(".cache/clathra")).unwrap();
    let mut entries = entries.map(|entry| entry.unwrap().path());
    let code = entries.find(|path| path.extension() == Some("code".as_ref())).unwrap();
    std::fs::set_permissions(&code, PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::File::options().write(true).open(code).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(137));
}

#[test]
fn a_signal_is_passed_on() {
    let scene = Scene::new();
    let mut command = scene.command(&["run", "sh", "-c", "echo; exec sleep 60"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let started = child.stdout.take().unwrap().read_exact(&mut [0]);
    kill_process(Pid::from_child(&child), Signal::USR1).unwrap();
    let status = child.wait().unwrap();
    started.unwrap();
    assert_eq!(status.code(), Some(138));
}

#[test]
fn only_named_variables_are_passed_on() {
    let scene = Scene::new();
    scene.shell(&[], "echo ${SECRET:-unset} $LANG $HOME").prints(&format!("unset C {HOME}\n"));
    scene
        .shell(&["--env", "SECRET", "--env", "LANG=POSIX"], "echo $SECRET $LANG")
        .prints("hush POSIX\n");
    scene
        .run(&["--clear-env", "--env", "B=1", "--env", "A==", "--env", "B=", "env"])
        .prints("B=\nA==\n");
}

#[test]
fn mounts_have_the_access_asked_for() {
    let scene = Scene::new();
    scene.file("data/file", "old\n");
    scene.run(&["--ro", "data::/d", "cat", "/d/file"]).prints("old\n");
    scene.shell(&["--ro", "data::/d"], "touch /d/file 2>&1 | grep -c Read-only").prints("1\n");
    scene.shell(&["--rw", "data::/d"], "echo new >/d/file").prints("");
    assert_eq!(scene.read("data/file"), b"new\n");
}

#[test]
fn private_directories_are_writable_and_leave_no_trace() {
    let scene = Scene::new();
    scene.file("data/file", "");
    let script = "touch data/new /tmp/a /var/tmp/a /run/a /dev/shm/a ~/.a && ls data";
    scene.shell(&["--rw", ".", "--tmpfs", &scene.path("data")], script).prints("new\n");
    assert!(!Path::new(&scene.path("data/new")).exists());
}

#[test]
fn the_guest_starts_in_the_current_directory_if_it_sees_it() {
    let scene = Scene::new();
    scene.file("file", "text");
    scene.run(&["pwd"]).prints("/\n");
    scene.run(&["--ro", ".::/elsewhere", "pwd"]).prints("/\n");
    scene.run(&["--ro", ".", "pwd"]).prints(&(scene.path("") + "\n"));
    scene.run(&["--ro", "file", "cat", "file"]).prints("text");
    scene.run(&["--cwd", "/usr", "pwd"]).prints("/usr\n");
}

#[test]
fn the_user_has_an_entry_and_owns_the_callers_files() {
    let scene = Scene::new();
    scene.run(&["id", "-u"]).prints(&format!("{}\n", geteuid().as_raw()));
    let options = ["--user", "54321:54322", "--ro", "."];
    scene.shell(&options, "id -un; id -gn; stat -c %u .").prints("user54321\ngroup54322\n54321\n");
}

#[test]
fn options_and_arguments_add_to_a_manifest() {
    let scene = Scene::new();
    let manifest = r#"
        version = 1
        program = { path = "sh", args = ["-c", "echo $A $B $0"], env = { A = "1", B = "2" } }
    "#;
    scene.file("app.toml", manifest);
    scene.run(&["--env", "B=3", "-m", "app.toml", "--", "-x"]).prints("1 3 -x\n");
}

#[test]
fn a_host_program_keeps_the_name_that_was_typed() {
    let scene = Scene::new();
    scene.compile("tool", PRINT_ARGUMENTS).link("bin/ls", "../tool");
    scene.run(&["./tool", "--trace", "--"]).prints("./tool\n--trace\n--\n");
    scene.run(&["tool"]).prints("tool\n");
    scene.run(&["bin/ls"]).prints("bin/ls\n");
    scene.run(&["--rw", ".::/elsewhere", "./tool"]).prints("./tool\n");
    Ran::from(scene.command(&["run", "tool"]).current_dir("/").env("PATH", scene.path("")))
        .prints("tool\n");
}

#[test]
fn a_host_program_is_shown_alone_and_read_only() {
    let scene = Scene::new();
    scene.executable("job", "#!/bin/sh\nls ${0%/*}; touch $0 2>&1 | grep -c Read-only\n");
    scene.file("neighbour", "").run(&["./job"]).prints("job\n1\n");
}

#[test]
fn a_hidden_interpreter_comes_with_an_option_that_works() {
    let scene = Scene::new();
    let interpreter = scene.path("interpreter");
    scene.compile("interpreter", "int main(void) { return 9; }");
    scene.executable("job", format!("#!{interpreter}\n"));
    scene.run(&["./job"]).refuses(126, &[&format!("add --ro {interpreter}")]);
    scene.run(&["--ro", &interpreter, "./job"]).exits(9);
    scene.run(&["--no-system", "./interpreter"]).refuses(126, &["its interpreter", "add --ro /"]);
}

#[test]
fn a_file_that_cannot_be_run_is_126() {
    let scene = Scene::new();
    let mut elf = scene.compile("tool", PRINT_ARGUMENTS).read("tool");
    scene.file("plain", &elf).executable("cut", &elf[..100]).executable("noise", [1, 2, 3, 4]);
    const E_MACHINE: usize = 18;
    const EM_AARCH64: u8 = 183;
    elf[E_MACHINE] = EM_AARCH64;
    scene.executable("foreign", elf).executable("dos", "#!/bin/sh\r\n");
    for name in ["./cut", "./noise", "./foreign"] {
        scene.run(&[name]).refuses(126, &[&format!("cannot run {name:?}")]);
    }
    scene.run(&["./plain"]).refuses(126, &["chmod"]);
    scene.run(&["./dos"]).refuses(126, &["CRLF"]);
}

#[test]
fn wasm_text_needs_no_execute_bit_and_no_system() {
    let scene = Scene::new();
    scene.file("list.wat", PRINT_PREOPENS);
    scene.run(&["--no-system", "list.wat"]).prints(".\n/tmp\n");
    scene.file("trap.wat", r#"(module (func (export "_start") unreachable))"#);
    assert!(scene.run(&["./trap.wat"]).exits(134).stderr.contains("unreachable"));
}

#[test]
fn dir_gives_exactly_its_preopens() {
    let scene = Scene::new();
    scene.file("list.wat", PRINT_PREOPENS).file("data/file", "");
    scene.run(&["--ro", "data::/d", "./list.wat"]).prints(".\n/d\n/tmp\n");
    let options = ["--dir", "data::/", "--dir", ".", "--dir", "data::in", "./list.wat"];
    scene.run(&options).prints("/\n.\nin\n");
}

#[test]
fn trace_shows_calls_on_standard_error() {
    let ran = Scene::new().run(&["--trace", "echo", "hello\x1b"]).exits(0);
    assert_eq!(ran.stdout, "hello\x1b\n");
    assert!(ran.stderr.lines().any(|line| line.contains("write(1, ") && line.ends_with("= 7")));
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn explain_names_each_option_once() {
    let scene = Scene::new();
    scene.file("hidden", "").file("shown/file", "");
    let (hidden, shown) = (scene.path("hidden"), scene.path("shown"));
    let script = format!("cat {hidden} {hidden} {hidden}.absent; touch /s/new");
    let said = scene.shell(&["--explain", "--ro", "shown::/s"], &script).exits(1).stderr;
    let lines = said.lines().filter_map(|line| Some(line.split_once("; allow it with ")?.1));
    let options: Vec<_> = lines.filter(|option| option.contains(&scene.path(""))).collect();
    assert_eq!(options, [format!("--ro {hidden}"), format!("--rw {shown}::/s")]);
}

#[test]
fn stats_count_the_guests_calls() {
    let scene = Scene::new();
    let source =
        "#include <unistd.h>\nint main(void) { for (int i = 0; i < 5000; i++) getppid(); }";
    scene.compile("calls", source).run(&["--stats", "stats.json", "./calls"]).prints("");
    let stats: serde_json::Value = serde_json::from_slice(&scene.read("stats.json")).unwrap();
    let count = |name| stats[name].as_u64().unwrap();
    assert!((5000..5200).contains(&count("syscalls")), "{stats}");
    assert!(count("traps") < 500 && (1..2000).contains(&count("host_calls")), "{stats}");
    assert!(count("contended_locks") < 100, "{stats}");
}

#[test]
fn names_outlast_the_dropping_of_caches() {
    let script = "mkdir -p /tmp/a/b; echo kept >/tmp/a/f; cd /tmp/a/b
        echo 3 >/proc/sys/vm/drop_caches; mv /tmp/a /tmp/z; pwd -P; cat ../f; head -c7 /etc/mtab";
    Scene::new().shell(&["--user", "0"], script).prints("/tmp/z/b\nkept\nrootfs ");
}
