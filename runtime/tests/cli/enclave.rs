//! What is particular to running in an enclave. The C tests cover Linux's own behaviour there.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::scene::{Ran, Scene};

const NOTICE: &str = "clathra: this is a simulation of SGX, and protects nothing\n";

fn options(size: &'static str) -> [&'static str; 5] {
    let is_real = env::var_os("CLATHRA_TEST_SGX").is_some_and(|it| it == "hardware");
    ["run", "--backend", if is_real { "sgx" } else { "sgx-sim" }, "--enclave-size", size]
}

impl Scene {
    fn in_enclave(&self, arguments: &[&str]) -> Ran {
        self.in_enclave_of("256M", arguments)
    }

    fn in_enclave_of(&self, size: &'static str, arguments: &[&str]) -> Ran {
        let mut ran = Ran::from(self.command(&options(size)).args(arguments));
        ran.stderr = ran.stderr.replacen(NOTICE, "", 1);
        ran
    }

    /// Starts a script, and waits for its first line.
    fn start_in_enclave(&self, script: &str) -> Child {
        self.start_program_in_enclave(&["sh", "-c", script])
    }

    fn start_program_in_enclave(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(&options("256M"));
        command.args(["--timeout", "2m"]).args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
        output.read_line(&mut String::new()).unwrap();
        child
    }

    fn count(&self, name: &str) -> u64 {
        let counts: serde_json::Value = serde_json::from_slice(&self.read("stats")).unwrap();
        counts[name].as_u64().unwrap()
    }
}

/// The host processes of a sandbox's enclaves, the root's first. They are the only childless ones.
fn hosts(monitor: &Child) -> Vec<Pid> {
    fn leaves(process: &str) -> Vec<Pid> {
        let list = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
        match &*list {
            "" => vec![Pid::from_raw(process.parse().unwrap()).unwrap()],
            _ => list.split_whitespace().flat_map(leaves).collect(),
        }
    }
    leaves(&monitor.id().to_string())
}

#[test]
fn the_simulator_says_in_one_line_that_it_is_one() {
    let ran = Scene::new().run(&["--backend", "sgx-sim", "--enclave-size", "256M", "echo", "in"]);
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (Some(0), "in\n", NOTICE));
}

#[test]
fn hardware_is_used_or_refused_but_never_simulated() {
    let ran = Scene::new().run(&["--backend", "sgx", "--enclave-size", "256M", "true"]);
    match Path::new("/dev/sgx_enclave").exists() {
        true => assert!(!ran.stderr.contains(NOTICE)),
        false => ran.refuses(125, &["SGX is not available", "sgx-sim"]),
    }
}

#[test]
fn the_status_is_the_guests() {
    let scene = Scene::new();
    scene.in_enclave(&["sh", "-c", "exit 7"]).exits(7);
    scene.in_enclave(&["sh", "-c", "kill $$; sleep 5"]).exits(143);
    scene.in_enclave(&["--timeout", "1s", "sh", "-c", "while :; do :; done"]).exits(124);
}

#[test]
fn the_policy_holds() {
    let scene = Scene::new();
    scene.file("shown/file", "seen\n").file("hidden", "");
    let script = "cat /shown/file; test -e $0 || echo hidden; (: >/shown/new) 2>&- || echo kept";
    let hidden = scene.path("hidden");
    scene
        .in_enclave(&["--ro", "shown::/shown", "sh", "-c", script, &hidden])
        .prints("seen\nhidden\nkept\n");
}

#[test]
fn a_signal_from_the_caller_ends_a_read_of_the_hosts() {
    let mut child = Scene::new().start_in_enclave("trap 'exit 3' TERM; echo ready; read line");
    let _open = child.stdin.take();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn child_enclaves_are_used_again() {
    let mut child =
        Scene::new().start_in_enclave("for i in `seq 20`; do (:); done; echo; read line");
    // One is built anew if the last is still on its way back to the pool.
    assert!((2..6).contains(&hosts(&child).len()));
    child.wait().unwrap();
}

#[test]
fn a_process_whose_child_enclave_the_host_ends_is_killed() {
    let mut child = Scene::new().start_in_enclave("(echo; while :; do :; done); (exit $?)");
    kill_process(hosts(&child)[1], Signal::KILL).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(137));
}

#[test]
fn the_sandbox_ends_if_the_host_ends_its_root() {
    let mut child = Scene::new().start_in_enclave("echo; read line");
    let _open = child.stdin.take();
    kill_process(hosts(&child)[0], Signal::KILL).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(125));
}

#[test]
fn more_threads_than_workers_all_get_to_compute() {
    const RELAY: &str = r#"
        #include <pthread.h>
        #include <stdio.h>
        #define THREADS 20
        static volatile long turn;
        static void *relay(void *mine) {
            while (turn != (long)mine)
                continue;
            turn--;
            return NULL;
        }
        int main(void) {
            pthread_t thread;
            pthread_attr_t small;
            pthread_attr_init(&small);
            pthread_attr_setstacksize(&small, 1 << 16);
            for (long i = 1; i <= THREADS; i++)
                pthread_create(&thread, &small, relay, (void *)i);
            for (turn = THREADS; turn != 0;)
                continue;
            puts("relayed");
        }
    "#;
    let scene = Scene::new();
    scene.compile("relay", RELAY).in_enclave(&["./relay"]).prints("relayed\n");
    let in_child_enclave = ["--ro", "relay::/relay", "sh", "-c", "/relay; :"];
    scene.in_enclave(&in_child_enclave).prints("relayed\n");
}

#[test]
fn threads_are_refused_before_the_kernels_heap_is_full() {
    const BREEDER: &str = r#"
        #include <errno.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            pthread_t thread;
            pthread_attr_t small;
            pthread_attr_init(&small);
            pthread_attr_setstacksize(&small, 1 << 16);
            int made = 0, error;
            while ((error = pthread_create(&thread, &small, (void *)pause, NULL)) == 0)
                made++;
            printf("%d %d %d\n", made > 100, error == EAGAIN, fork());
        }
    "#;
    Scene::new().compile("breeder", BREEDER).in_enclave(&["./breeder"]).prints("1 1 -1\n");
}

#[test]
fn calls_that_the_kernel_answers_neither_trap_nor_reach_the_host() {
    const CALLER: &str = r#"
        #include <unistd.h>
        int main(void) {
            for (int i = 0; i < 100000; i++)
                getppid();
        }
    "#;
    let scene = Scene::new();
    scene.compile("caller", CALLER).in_enclave(&["--stats", "stats", "./caller"]).prints("");
    assert!(scene.count("syscalls") > 100_000);
    assert!(scene.count("traps") < 100 && scene.count("host_calls") < 1000);
    assert!(scene.count("enclave_exits") > scene.count("traps"));
}

#[test]
fn wasm_is_kept_in_bounds_without_guard_pages() {
    let module = |address: u32| {
        let store = format!("(i32.store (i32.const {address}) (i32.const 1))");
        let grow = "(drop (memory.grow (i32.const 1)))";
        format!(r#"(module (memory 1) (func (export "_start") {grow} {store}))"#)
    };
    let scene = Scene::new();
    scene
        .file("within.wat", module((2 << 16) - 4))
        .in_enclave_of("2G", &["./within.wat"])
        .prints("");
    let ran =
        scene.file("beyond.wat", module((2 << 16) - 3)).in_enclave_of("2G", &["./beyond.wat"]);
    assert!(ran.exits(134).stderr.contains("out of bounds"));
}

fn sharing_scene() -> Scene {
    let scene = Scene::new();
    scene.compile("sharing", include_str!("enclave_sharing.c"));
    scene
}

/// Runs a case with its file in `cwd`.
fn share(scene: &Scene, cwd: &str, case: &str) -> Ran {
    let _ = fs::remove_file(scene.path("file"));
    scene.in_enclave_of("1G", &["--rw", ".::/host", "--cwd", cwd, "/host/sharing", case])
}

#[test]
fn large_shared_mappings_behave_as_on_linux() {
    let scene = sharing_scene();
    for case in ["counts", "forks", "publishes", "agrees", "runs_programs"] {
        let native = Scene::new();
        Ran::from(Command::new(scene.path("sharing")).arg(case).current_dir(native.path("")))
            .prints("");
        share(&scene, "/host", case).prints("");
        share(&scene, "/tmp", case).prints("");
    }
}

#[test]
fn sharing_that_cannot_be_coherent_is_refused_with_one_message() {
    let scene = sharing_scene();
    for (case, cause) in [("aliases", "twice in one process"), ("too_large", "over 16 MiB")] {
        let Ran { stdout, stderr, status } = share(&scene, "/tmp", case);
        assert_eq!((&*stdout, status, stderr.lines().count()), ("", Some(0), 1), "{stderr}");
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_mapped_host_file_gets_the_guests_stores_and_shows_the_hosts_writes() {
    let scene = sharing_scene();
    scene.file("small", "a");
    let mut child = scene.start_program_in_enclave(&["--rw", ".", "./sharing", "follows_the_host"]);
    while scene.read("file")[0] != b'a' {
        assert!(child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    for (name, offset) in [("small", 0), ("file", 700_000)] {
        let file = fs::File::options().write(true).open(scene.path(name)).unwrap();
        file.write_all_at(b"b", offset).unwrap();
    }
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn the_stores_of_a_process_that_outlives_the_first_reach_the_file() {
    let scene = sharing_scene();
    share(&scene, "/host", "leaves_a_child").exits(0);
    assert_eq!(scene.read("file")[0], b'a');
}
