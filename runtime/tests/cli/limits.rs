//! `--memory`, `--max-procs` and `--timeout`.

use std::io::Read;
use std::process::Stdio;
use std::{fs, io};

use rustix::process::Resource;

use crate::scene::{Ran, Scene};

const SPIN: &str = r#"(module (func (export "_start") (loop (br 0))))"#;

/// Fills 512 MiB, and then spins.
const FILL: &str = r#"
    (module
      (memory 8192)
      (func (export "_start")
        (memory.fill (i32.const 0) (i32.const 1) (i32.const 0x20000000))
        (loop (br 0))))
"#;

/// Uses memory in the way that its argument names, and stays if that is to be too much.
const EAT: &str = r#"
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <unistd.h>

    #define MIB (1L << 20)

    static char *map(long size, int flags, int fd) {
        flags |= MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
        return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    }

    static void *private(void *unused) {
        memset(map(256 * MIB, MAP_PRIVATE, -1), 1, 256 * MIB);
        pause();
    }

    /* Each part is filled by a child that then ends, so nothing maps its pages. */
    static void leave_behind(char *memory) {
        for (int part = 0; part < 32; part++) {
            if (fork() == 0)
                _exit(!memset(memory + part * 8 * MIB, 1, 8 * MIB));
            wait(NULL);
        }
    }

    int main(int argc, char **argv) {
        if (!strcmp(argv[1], "modest")) {
            memset(map(1L << 36, MAP_PRIVATE, -1), 1, 32 * MIB);
            for (int child = 0; child < 8 && fork(); child++) {}
            usleep(300000);
            return 0;
        }
        if (!strcmp(argv[1], "private"))
            private(NULL);
        if (!strcmp(argv[1], "last-thread")) {
            pthread_create(&(pthread_t){0}, NULL, private, NULL);
            pthread_exit(NULL);
        }
        if (!strcmp(argv[1], "shared"))
            leave_behind(map(256 * MIB, MAP_SHARED, -1));
        if (!strcmp(argv[1], "mapped-file")) {
            int fd = open("/tmp/file", O_RDWR | O_CREAT, 0600);
            ftruncate(fd, 256 * MIB);
            leave_behind(map(256 * MIB, MAP_SHARED, fd));
        }
        if (!strcmp(argv[1], "pipes")) {
            for (int count = 0, ends[2]; count < 256 && pipe(ends) == 0; count++) {
                fcntl(ends[1], F_SETPIPE_SZ, MIB);
                write(ends[1], map(MIB, MAP_PRIVATE, -1), MIB);
            }
        }
        pause();
    }
"#;

/// Prints how many threads, or with an argument how many zombies, it can make.
const MULTIPLY: &str = r#"
    #include <errno.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <unistd.h>

    static int thread(void) {
        return pthread_create(&(pthread_t){0}, NULL, (void *(*)(void *))pause, NULL);
    }

    static int zombie(void) {
        int child = fork();
        if (child == 0)
            _exit(0);
        return child < 0 ? errno : 0;
    }

    int main(int argc, char **argv) {
        int made = 0, error = 0;
        while (made < 100 && !(error = argc > 1 ? zombie() : thread()))
            made++;
        printf("%d %s\n", made, error == EAGAIN ? "EAGAIN" : "other");
    }
"#;

/// A guest that is wrongly let live ends with 124.
const SMALL: [&str; 4] = ["--memory", "96M", "--timeout", "60s"];

fn run_small(scene: &Scene, command: &[&str]) -> Ran {
    scene.run(&[&SMALL, command].concat())
}

#[test]
fn time_runs_out_for_any_guest() {
    let scene = Scene::new();
    scene.file("spin.wat", SPIN);
    let limit = ["--timeout", "300ms"];
    scene.shell(&limit, "trap '' TERM; while :; do :; done").refuses(124, &["time limit of 300ms"]);
    scene.shell(&limit, "kill -STOP $$").refuses(124, &["time limit"]);
    scene.run(&["--timeout", "300ms", "./spin.wat"]).refuses(124, &["time limit"]);
    scene.shell(&["--timeout", "1h"], "exit 3").exits(3);
}

#[test]
fn time_runs_out_although_standard_error_is_full() {
    for option in ["--trace", "--explain"] {
        let (scene, (_reader, writer)) = (Scene::new(), io::pipe().unwrap());
        let mut command = scene.command(&["run", option, "--timeout", "1s", "sh", "-c", "yes >&2"]);
        assert_eq!(command.stderr(writer).status().unwrap().code(), Some(124));
    }
}

#[test]
fn time_runs_out_before_the_sandbox_has_started() {
    let (scene, (reader, _writer)) = (Scene::new(), io::pipe().unwrap());
    let mut command = scene.command(&["run", "--timeout", "100ms", "-m", "/dev/stdin"]);
    Ran::from(command.stdin(reader)).refuses(124, &["time limit of 100ms"]);
}

#[test]
fn the_stack_is_the_callers_or_the_manifests() {
    let scene = Scene::new();
    let deep = "int main(void) { volatile char frame[400 << 20]; frame[0] = 0; return frame[0]; }";
    scene.compile("deep", deep).run(&["./deep"]).exits(128 + libc::SIGSEGV);
    let run = ["run", "--ro", ".", "sh", "-c", "./deep && ulimit -s"];
    Ran::from(&mut scene.limited(Resource::Stack, 512 << 20, &run)).prints("524288\n");
    scene.file("app.toml", "version = 1\n[program]\npath = './deep'\nstack = '512M'");
    scene.run(&["--ro", ".", "-m", "app.toml"]).prints("");
}

#[test]
fn the_host_locks_the_pages_that_a_guest_locks() {
    fn locked_below(process: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let own = status.lines().find_map(|line| line.strip_prefix("VmLck:")?.strip_suffix("kB"));
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        let children = threads.map(|it| fs::read_to_string(it.unwrap().path().join("children")));
        let children: String = children.map(Result::unwrap_or_default).collect();
        own.map_or(0, |own| own.trim().parse().unwrap())
            + children.split_whitespace().map(locked_below).sum::<u64>()
    }
    let source = r#"
        #include <sys/mman.h>
        #include <unistd.h>
        static _Alignas(4096) char secret[3 * 4096];
        int main(void) {
            if (mlock(secret, sizeof secret) || munlock(secret, 1)) return 1;
            return write(1, "", 1) != 1 || read(0, secret, 1);
        }"#;
    let scene = Scene::new();
    let mut run = scene.compile("lock", source).command(&["run", "./lock"]);
    let mut guest = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    guest.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(locked_below(&guest.id().to_string()), 8);
    assert!(guest.wait().unwrap().success());
}

#[test]
fn every_kind_of_memory_counts() {
    let scene = Scene::new();
    scene.compile("eat", EAT).file("fill.wat", FILL);
    for way in ["private", "last-thread", "shared", "mapped-file", "pipes"] {
        eprintln!("{way}");
        run_small(&scene, &["./eat", way]).refuses(137, &["memory limit of 96M"]);
    }
    run_small(&scene, &["./fill.wat"]).refuses(137, &["memory limit of 96M"]);
}

#[test]
fn reserved_memory_and_a_forks_copies_do_not_count() {
    run_small(Scene::new().compile("eat", EAT), &["./eat", "modest"]).prints("");
}

#[test]
fn the_guest_sees_its_memory_limit() {
    let scene = Scene::new();
    scene.shell(&SMALL, "head -n1 /proc/meminfo").prints("MemTotal:          98304 kB\n");
    let full = scene.shell(&SMALL, "head -c 200M /dev/zero >/tmp/big").exits(1);
    assert!(full.stderr.contains("No space left"), "{}", full.stderr);
}

#[test]
fn threads_and_zombies_count_as_processes() {
    let scene = Scene::new();
    scene.compile("multiply", MULTIPLY);
    scene.run(&["--max-procs", "8", "--user", "0", "./multiply"]).prints("7 EAGAIN\n");
    scene.run(&["--max-procs", "8", "./multiply", "zombies"]).prints("7 EAGAIN\n");
    scene.shell(&["--max-procs", "2"], "for i in 1 2 3 4 5; do /bin/true; done").prints("");
}

#[test]
fn a_wasm_guest_needs_only_one_process() {
    let scene = Scene::new();
    scene.file("nothing.wat", r#"(module (func (export "_start")))"#);
    scene.run(&["--max-procs", "1", "./nothing.wat"]).prints("");
}

#[test]
fn a_manifest_sets_limits_and_options_replace_them() {
    let scene = Scene::new();
    let limits = "[limits]\nmemory = '0.5G'\nprocesses = 9\ntime = '100ms'";
    scene.file("app.toml", format!("version = 1\n[program]\npath = 'sleep'\n{limits}"));
    let granted = scene.clathra(&["check", "app.toml"]).output();
    for line in ["limits     memory 512M\n", " processes 9\n", " time 100ms\n"] {
        assert!(granted.contains(line), "{granted}");
    }
    scene.run(&["-m", "app.toml", "--", "60"]).refuses(124, &["100ms"]);
    scene.run(&["--timeout", "1h", "-m", "app.toml", "--", "0.2"]).prints("");
}

#[test]
fn a_limit_of_nothing_is_refused() {
    for option in ["--memory", "--max-procs", "--timeout"] {
        Scene::new().run(&[option, "0", "true"]).refuses(125, &[option]);
    }
}

/// A plain directory stands in for the cgroup, so this shows only what the host is asked to do.
#[test]
fn a_delegated_cgroup_is_given_the_limits() {
    let scene = Scene::new();
    let clathra = |arguments: &[&str]| {
        Ran::from(scene.command(arguments).env("CLATHRA_CGROUP", scene.path("cgroup")))
    };
    let run = ["run", "--memory", "64M", "--max-procs", "10", "true"];
    scene.file("cgroup/cgroup.subtree_control", "cpu pids\n");
    clathra(&run).refuses(125, &["CLATHRA_CGROUP", "must list memory and pids"]);

    scene.file("cgroup/cgroup.subtree_control", "cpu memory pids\n");
    assert!(clathra(&["doctor"]).output().contains("The host enforces"));
    clathra(&run).prints("");
    let entries = fs::read_dir(scene.path("cgroup")).unwrap();
    let made = entries.map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap();
    let written = ["memory.max", "memory.oom.group", "pids.max", "cgroup.procs"]
        .map(|file| fs::read_to_string(made.join(file)).unwrap());
    assert_eq!(written, ["67108864", "1", "36", "0"]);
}
