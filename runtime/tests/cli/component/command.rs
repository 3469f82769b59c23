//! `clathra run` of a `wasi:cli` component.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::thread;

use super::{command, handler, origin};
use crate::scene::{Ran, Scene};

// The statuses with which `library.wat` reports errors.
const NO_ENTRY: i32 = 120;
const NOT_PERMITTED: i32 = 131;
const READ_ONLY: i32 = 133;
const ACCESS_DENIED: i32 = 101;
const NAME_UNRESOLVABLE: i32 = 118;
const REQUEST_DENIED: i32 = 115;

fn run_in(scene: &Scene, options: &[&str], code: &str) -> Ran {
    scene.file("guest", command(code)).run(&[&["--timeout", "60s"], options, &["./guest"]].concat())
}

fn run(options: &[&str], code: &str) -> Ran {
    run_in(&Scene::new(), options, code)
}

#[test]
fn its_result_or_its_exit_is_the_status() {
    run(&[], "").prints("");
    run(&[], "(return #1)").exits(1);
    run(&[], "(call $exit #42)").exits(42);
}

#[test]
fn a_trap_is_134_with_a_backtrace() {
    run(&[], "(call $print-list #0x7fff0000)").refuses(134, &["out of bounds", "print-list"]);
    run(&[], "unreachable").refuses(134, &["unreachable"]);
}

#[test]
fn it_gets_its_arguments() {
    let scene = Scene::new();
    scene.file("echo", command("(call $arguments #0) (call $print-list #0)"));
    scene.run(&["./echo", "é", "", "-x"]).prints("./echo\né\n\n-x\n");
    let mut latin = scene.command(&["run", "./echo"]);
    Ran::from(latin.arg(OsStr::from_bytes(b"caf\xe9"))).refuses(126, &["UTF-8", "caf"]);
}

#[test]
fn it_gets_its_variables() {
    let code =
        "(call $variables #0) (i32.store #4 (i32.shl (i32.load #4) #1)) (call $print-list #0)";
    run(&["--clear-env", "--env", "A=b=c"], code).prints("A\nb=c\n");
}

#[test]
fn a_variable_that_is_not_utf8_is_126_without_its_value() {
    let scene = Scene::new();
    let mut run = scene.file("guest", command("")).command(&["run", "--env", "KEY", "./guest"]);
    let ran = Ran::from(run.env("KEY", OsStr::from_bytes(b"hush\xff")));
    assert!(!ran.stderr.contains("hush"));
    ran.refuses(126, &["UTF-8", "\"KEY\""]);
}

#[test]
fn it_gets_the_preopens_of_a_module() {
    let code = "(call $directories #0) (call $print-list #4)";
    run(&["--ro", ".::/data"], code).prints(".\n/data\n/tmp\n");
    run(&["--dir", ".::/a", "--dir", "."], code).prints("/a\n.\n");
}

#[test]
fn its_files_obey_the_policy() {
    let scene = Scene::new();
    scene.file("in/text", "hello").file("secret", "hush");
    let copy = "(call $copy (call $reader 'text') (call $writer 'copy'))";
    let within = |mount, code| run_in(&scene, &[mount, "in::/in", "--cwd", "/in"], code);
    within("--ro", copy).exits(READ_ONLY);
    within("--rw", copy).prints("");
    assert_eq!(scene.read("in/copy"), b"hello");
    within("--rw", "(drop (call $reader '../tmp'))").exits(NOT_PERMITTED);
    let hidden = format!("(drop (call $reader '{}'))", &scene.path("secret")[1..]);
    run_in(&scene, &["--cwd", "/"], &hidden).exits(NO_ENTRY);
}

#[test]
fn a_read_only_mount_is_named_wherever_a_path_meets_it() {
    let scene = Scene::new();
    scene.file("ro/file", "").file("rw/file", "").link("rw/link", "../ro/file");
    let options = ["--ro", "ro::/ro", "--rw", "rw::/rw", "--cwd", "/"];
    for path in ["new", "ro/file", "ro/new", "rw/link"] {
        run_in(&scene, &options, &format!("(drop (call $writer '{path}'))")).exits(READ_ONLY);
    }
    let unlink = "(call $directories #0) (call $unlink (i32.load (i32.load #0)) 'ro/file' #0)";
    run_in(&scene, &options, &format!("{unlink} (drop (call $ok #1))")).exits(READ_ONLY);
}

#[test]
fn a_shell_can_put_it_in_a_pipeline() {
    let scene = Scene::new();
    scene.executable("cat", command("(call $copy (call $stdin) (call $stdout))"));
    scene.shell(&["--ro", "."], "echo hello | ./cat | rev").prints("olleh\n");
}

#[test]
fn it_reads_its_input_with_no_room_for_a_thread() {
    let scene = Scene::new();
    let code = r"(call $put (call $stdout) 'up\n') (call $copy (call $stdin) (call $stdout))";
    let mut run = scene.file("cat", command(code)).command(&["run", "--max-procs", "1", "./cat"]);
    let mut guest = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(guest.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "up");
    for word in ["one", "two"] {
        writeln!(guest.stdin.as_ref().unwrap(), "{word}").unwrap();
        assert_eq!(lines.next().unwrap(), word);
    }
    assert!(guest.wait().unwrap().success());
}

#[test]
fn it_reads_the_file_that_a_restore_gives_it_in_place_of_a_pipe() {
    let (scene, name) = (Scene::new(), format!("component-{}", std::process::id()));
    let code = r"(call $put (call $stdout) 'up\n') (call $copy (call $stdin) (call $stdout))";
    scene.file("cat", command(code)).file("text", "hello");
    let mut run = scene.command(&["run", "--timeout", "60s", "--name", &name, "./cat"]);
    run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut guest = run.spawn().unwrap();
    BufReader::new(guest.stdout.as_mut().unwrap()).skip_until(b'\n').unwrap();
    scene.clathra(&["checkpoint", &name, "-o", "image"]).exits(0);
    guest.wait().unwrap();
    let mut restore = scene.command(&["restore", "--accept-policy", "image"]);
    Ran::from(restore.stdin(fs::File::open(scene.path("text")).unwrap())).prints("hello");
}

#[test]
fn it_leaves_the_input_that_it_has_not_read() {
    let scene = Scene::new();
    let code = "(call $read (call $stdin) (i64.const 2) #0)";
    scene.executable("skip", command(code)).file("text", "hello");
    scene.shell(&["--ro", "."], "(./skip; cat) <text; cat text | (./skip; cat)").prints("llollo");
}

#[test]
fn a_look_up_with_no_room_for_a_thread_is_126() {
    let options = ["--max-procs", "1", "--connect", "localhost:1"];
    run(&options, "(call $look-up 'localhost')").refuses(126, &["a thread", "--max-procs"]);
}

#[test]
fn a_closed_pipe_ends_it() {
    let scene = Scene::new();
    scene.executable("yes", command(r"(loop $again (call $put (call $stdout) 'y\n') (br $again))"));
    let script = "./yes | head -n1; echo ${PIPESTATUS[0]}";
    scene.run(&["--ro", ".", "bash", "-c", script]).prints("y\n141\n");
}

#[test]
fn its_sockets_obey_the_policy() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let code = format!("(call $copy (call $connect #{}) (call $stdout))", address.port());
    run(&[], &code).exits(ACCESS_DENIED);
    thread::spawn(move || listener.accept().unwrap().0.write_all(b"hello"));
    run(&["--connect", &address.to_string()], &code).prints("hello");
}

#[test]
fn it_can_look_up_only_the_names_in_the_rules() {
    // With no system view there is no /etc/hosts, so the kernel's name server must answer.
    let look_up = |rule| run(&["--no-system", "--connect", rule], "(call $look-up 'localhost')");
    look_up("localhost:1").prints("");
    look_up("127.0.0.1:1").exits(NAME_UNRESOLVABLE);
}

#[test]
fn its_http_requests_obey_the_policy() {
    let origin = origin().to_string();
    let code = format!("(call $copy (call $fetch '{origin}') (call $stdout))");
    run(&[], &code).exits(REQUEST_DENIED);
    run(&["--connect", &origin], &code).prints("from afar");
}

#[test]
fn its_code_comes_from_the_cache() {
    let scene = Scene::new();
    run_in(&scene, &[], "(call $put (call $stdout) 'as compiled')").prints("as compiled");
    let entries = fs::read_dir(scene.path(".cache/clathra")).unwrap().map(|it| it.unwrap().path());
    assert_eq!(entries.filter(|path| path.extension() == Some("code".as_ref())).count(), 1);
    // The engine would start threads to compile it.
    let Ran { stdout, stderr: trace, .. } = scene.run(&["--trace", "./guest"]);
    assert!(stdout == "as compiled" && !trace.contains("clone"), "{trace}");
}

#[test]
fn the_engine_compiles_one_that_cannot_be_cached() {
    let scene = Scene::new();
    scene.executable("guest", command("(call $put (call $stdout) 'hello')"));
    scene.shell(&["--ro", "."], "cp guest /tmp/copy; /tmp/copy").prints("hello");
}

#[test]
fn one_that_cannot_run_is_126_with_its_flaw() {
    let unknown = command("").replace("wasi:cli/stdin@0.2.0", "acme:tools/drill");
    let components: [(&[u8], &str); 4] = [
        (b"\0asm\x0d\0\x01\0\x07\xff", "not a valid WebAssembly component"),
        (b"(component)", "does not export wasi:cli/run"),
        (unknown.as_bytes(), "acme:tools/drill"),
        (&handler("").into_bytes(), "clathra serve"),
    ];
    for (component, flaw) in components {
        Scene::new().file("guest", component).run(&["./guest"]).refuses(126, &[flaw]);
    }
}
