//! `/dev/clathra/move` and `/dev/clathra/spawn`, from a shell, from C and from wasm.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::checkpoint::Named;
use crate::scene::{Ran, Scene};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/lockers");

fn scene() -> Scene {
    let scene = Scene::new();
    scene
        .file("users/ann/note", "ann's\n")
        .file("users/bob/note", "bob's\n")
        .file("app/rules", "rules\n");
    scene
}

fn shell(scene: &Scene, options: &[&str], script: &str) -> Ran {
    let mounts = ["--rw", "users::/users", "--ro", "app::/app"];
    scene.run(&[&mounts, options, &["bash", "-c", script]].concat())
}

/// Prints the reason for which each request is refused.
fn refusals(options: &[&str], requests: &[&str]) -> String {
    let attempt =
        |request| format!("{{ printf '{request}' >/dev/clathra/move; }} 2>&1 | sed 's/.*: //'\n");
    shell(&scene(), options, &requests.iter().map(attempt).collect::<String>()).output()
}

#[test]
fn a_process_goes_on_with_only_what_it_has_named() {
    let scene = scene();
    let script = "echo secret >/tmp/old; kept=variable; cd /users/ann
        ( before=$BASHPID; echo rw=/users/ann ro=/app >/dev/clathra/move
          echo $kept $((BASHPID - before)); cat note /app/rules; ls /users; ls /tmp
          echo new >made; ls -d /proc/$$ 2>/dev/null; kill -0 $$ 2>/dev/null || echo alone; exit 7 )
        echo $?; cat /users/bob/note /users/ann/made";
    shell(&scene, &[], script).prints("variable 0\nann's\nrules\nann\nalone\n7\nbob's\nnew\n");
}

#[test]
fn a_descriptor_outside_the_new_policy_is_closed_unless_it_is_named() {
    let script = "echo private >/tmp/file
        exec 3</users/ann/note 4</users/bob/note 5</users/bob/note 6</tmp/file 7</tmp/file
        exec 8>>/users/ann/note 9</users/bob
        echo ro=/users/ann keep=5 keep=7 >/dev/clathra/move
        for fd in 3 4 5 6 7; do cat 2>/dev/null <&$fd || echo closed; done
        echo more 2>/dev/null >&8 || echo closed; ls /proc/self/fd/9/";
    shell(&scene(), &[], script)
        .stdout
        .strip_prefix("ann's\nclosed\nbob's\nclosed\nprivate\nclosed\n")
        .unwrap();
}

#[test]
fn a_named_pipe_end_is_relayed_until_the_process_ends() {
    let script =
        "seq 200000 | ( exec 3>&1; echo keep=0 keep=3 >/dev/clathra/move; tac ) | tac | cksum
        seq 200000 | cksum; ( exec 3>&1; echo keep=3 >/dev/clathra/move; yes ) | head -1";
    let output = shell(&scene(), &[], script).output();
    let lines: Vec<_> = output.lines().collect();
    assert_eq!((lines[0], lines[2]), (lines[1], "y"));
}

#[test]
fn a_pipe_that_is_cut_off_is_not_taken_to_have_ended() {
    let script = "yes | ( echo >/dev/clathra/move; wc -l >/dev/null 2>&1 || echo failed )";
    shell(&scene(), &[], script).prints("failed\n");
}

const HOLDER: &str = r#"
    #include <errno.h>
    #include <fcntl.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/file.h>
    #include <sys/mman.h>
    #include <unistd.h>
    static void move(const char *request) {
        int portal = open("/dev/clathra/move", O_WRONLY);
        puts(write(portal, request, strlen(request)) > 0 ? "moved" : strerror(errno));
    }
    int main(void) {
        int fd = open("/users/ann/note", O_RDWR);
        lockf(fd, F_LOCK, 0), move("rw=/users/ann\n"), lockf(fd, F_ULOCK, 0);
        flock(fd, LOCK_EX), move("rw=/users/ann\n"), flock(fd, LOCK_UN);
        char *note = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        move("rw=/users/bob\n");
        move("rw=/users/ann\n");
        *note = 'A';
    }
"#;

#[test]
fn a_process_does_not_move_if_it_would_lose_a_lock_or_its_stores_to_a_file() {
    let scene = scene();
    let ran = scene.compile("holder", HOLDER).run(&["--rw", "users::/users", "./holder"]).exits(0);
    assert_eq!(ran.stdout, "Device or resource busy\n".repeat(3) + "moved\n");
    assert_eq!(ran.stderr.matches("\"/users/ann/note\"").count(), 3, "{}", ran.stderr);
    assert_eq!(scene.read("users/ann/note"), b"Ann's\n");
}

#[test]
fn a_policy_never_widens() {
    let wider = [
        "rw=/app\\n",
        "ro=/\\n",
        "ro=/tmp\\n",
        "rw=/usr\\n",
        "connect=any\\n",
        "listen=127.0.0.1:2\\n",
    ];
    assert_eq!(refusals(&["--listen", "127.0.0.1:1"], &wider), "Permission denied\n".repeat(6));
    let script = "ln -s /app /users/ann/link; echo rw=/users/ann >/dev/clathra/move
        for request in rw=/users ro=/users/bob ro=/users/ann/link; do
            echo $request 2>/dev/null >/dev/clathra/move || echo refused
        done; echo ro=/users/ann >/dev/clathra/move; touch /users/ann/x 2>/dev/null || echo narrower";
    shell(&scene(), &[], script).prints("refused\nrefused\nrefused\nnarrower\n");
}

#[test]
fn a_request_that_is_not_whole_and_sound_changes_nothing() {
    let unsound = [
        "ro=/app",
        "wide\\n",
        "keep=x\\n",
        "ro=/app\\\\9\\n",
        "connect=x\\n",
        "memory=1T\\n",
        "ro=/app -- /bin/true\\n",
    ];
    assert_eq!(refusals(&[], &unsound), "Invalid argument\n".repeat(7));
    let absent = refusals(&[], &["ro=/absent\\n", "keep=77\\n"]);
    assert_eq!(absent, "No such file or directory\nBad file descriptor\n");
}

#[test]
fn limits_are_shared_out() {
    let limits = ["--memory", "256M", "--max-procs", "20"];
    let requests = [
        "\\n",
        "memory=256M processes=2\\n",
        "memory=255M processes=2\\n",
        "memory=32M processes=19\\n",
    ];
    let expected = "Permission denied\nPermission denied\nCannot allocate memory\nResource temporarily unavailable\n";
    assert_eq!(refusals(&limits, &requests), expected);
    let script = "( echo memory=32M processes=4 >/dev/clathra/move; head -c 100M /dev/zero | tail -c 99M >/dev/null ) 2>/dev/null
        echo $?";
    assert_eq!(shell(&scene(), &limits, script).stdout, "137\n");
}

#[test]
fn a_child_is_started_in_a_new_sandbox() {
    let scene = scene();
    scene.file("users/a b/note", "spaced\n");
    let script = r"exec 3<>/dev/clathra/spawn
        echo 'ro=/users/a\040b -- /bin/sh -c cat\040/users/*/note;exit\0405' >&3; read status <&3
        echo $status; echo 'rw=/app -- /bin/true' 2>/dev/null >&3 || echo refused";
    shell(&scene, &[], script).prints("spaced\n5\nrefused\n");
}

#[test]
fn a_sandbox_ends_with_its_proxy_and_is_not_saved_before() {
    let scene = scene();
    let script = "mkfifo /users/ann/alive
        ( echo rw=/users/ann >/dev/clathra/move; exec sleep 1000 >/users/ann/alive ) &
        exec 3</users/ann/alive; echo ready; read; kill $!; wait $!; echo $?; cat <&3";
    let named = Named::shell(&scene, &["--rw", "users::/users"], script);
    named.checkpoint(&["-o", "image"]).refuses(125, &["is in a sandbox of its own"]);
    assert_eq!(named.finish().stdout, "143\n");
}

const MOVER: &str = r#"(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\40\00\00\00\0e\00\00\00") (data (i32.const 16) "dev/clathra/move")
  (data (i32.const 64) "ro=/users/ann\n")
  (data (i32.const 96) "users/ann/note") (data (i32.const 128) "users/bob/note")
  (func $try (param $path i32) (param $length i32) (param $rights i64) (result i32)
    (call $open (i32.const 3) (i32.const 0) (local.get $path) (local.get $length) (i32.const 0)
      (local.get $rights) (i64.const 0) (i32.const 0) (i32.const 8)))
  (func (export "_start")
    (if (call $try (i32.const 128) (i32.const 14) (i64.const 2)) (then unreachable))
    (if (call $try (i32.const 16) (i32.const 16) (i64.const 64)) (then unreachable))
    (if (call $write (i32.load (i32.const 8)) (i32.const 0) (i32.const 1) (i32.const 12)) (then unreachable))
    (if (call $try (i32.const 96) (i32.const 14) (i64.const 2)) (then unreachable))
    (call $exit (call $try (i32.const 128) (i32.const 14) (i64.const 2)))))"#;

#[test]
fn a_wasm_guest_moves() {
    const NOENT: i32 = 44;
    let scene = scene();
    scene.file("mover.wat", MOVER);
    scene.run(&["--rw", "users::/users", "--cwd", "/", "./mover.wat"]).exits(NOENT);
}

#[test]
fn the_example_confines_each_worker_to_its_user() {
    let scene = scene();
    scene.compile("server", &std::fs::read_to_string(format!("{EXAMPLE}/server.c")).unwrap());
    scene.file("passwords", "ann apple\nbob banana\n");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let manifest = std::fs::read_to_string(format!("{EXAMPLE}/clathra.toml")).unwrap();
    scene.file("clathra.toml", manifest.replace("8080", &address.port().to_string()));
    let mut server =
        scene.command(&["run", "-m", "clathra.toml"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let talk = |lines: &str| {
        let (mut client, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        client
            .write_all(lines.as_bytes())
            .and_then(|()| client.shutdown(std::net::Shutdown::Write))
            .unwrap();
        client.read_to_string(&mut answer).map(|_| answer).unwrap()
    };
    let answers = [
        talk(
            "ann apple\nget note\nget ../bob/note\nget /etc/lockers/passwords\nput ../bob/note x\nput new text\n",
        ),
        talk("bob banana\r\nget note\r\n"),
        talk("ann banana\n"),
    ];
    server.kill().and_then(|()| server.wait()).unwrap();
    let absent = "error: No such file or directory\n";
    assert_eq!(
        answers,
        [&format!("welcome\nann's\n{}stored\n", absent.repeat(3)), "welcome\nbob's\n", "refused\n"]
    );
    assert_eq!(
        (scene.read("users/ann/new"), scene.read("users/bob/note")),
        (b"text\n".into(), b"bob's\n".into())
    );
}
