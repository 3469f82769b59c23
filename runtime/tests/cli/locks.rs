//! Locks on a host file hold between a sandbox and the programs outside it.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use crate::scene::Scene;

/// `locker KIND ACTION FILE`. To `try` or to `wait` is for an exclusive lock. To `hold` is to keep a
/// shared one until standard input ends, after a child has had the same on the same open file.
const LOCKER: &str = r#"
    #include <fcntl.h>
    #include <string.h>
    #include <sys/file.h>
    #include <sys/wait.h>
    #include <unistd.h>

    static int lock(const char *kind, int fd, int shared, int wait) {
        if (strcmp(kind, "flock") == 0)
            return flock(fd, (shared ? LOCK_SH : LOCK_EX) | (wait ? 0 : LOCK_NB));
        struct flock range = {.l_type = shared ? F_RDLCK : F_WRLCK, .l_start = 5, .l_len = 5};
        return fcntl(fd, wait ? F_SETLKW : F_SETLK, &range);
    }

    int main(int argc, char **argv) {
        int fd = open(argv[3], O_RDWR), hold = strcmp(argv[2], "hold") == 0;
        int wait = strcmp(argv[2], "wait") == 0;
        if (fd == -1 || (wait && write(1, "\n", 1) != 1))
            return 2;
        if (lock(argv[1], fd, hold, wait) == -1)
            return 1;
        if (!hold)
            return 0;
        if (fork() == 0)
            _exit(lock(argv[1], fd, 1, 0));
        char byte;
        return waitpid(-1, NULL, 0) == -1 || write(1, "\n", 1) != 1 || read(0, &byte, 1);
    }
"#;

const KINDS: [&str; 2] = ["flock", "record"];

fn scene() -> Scene {
    let scene = Scene::new();
    scene.compile("locker", LOCKER).file("data/file", "");
    scene
}

fn outside(scene: &Scene, kind: &str, action: &str) -> Command {
    let mut command = Command::new(scene.path("locker"));
    command.args([kind, action, &scene.path("data/file")]);
    command
}

fn inside(scene: &Scene, kind: &str, action: &str) -> Command {
    scene.command(&["run", "--rw", "data::/data", "./locker", kind, action, "/data/file"])
}

/// Starts a locker, and waits for its line.
fn start(mut command: Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

#[test]
fn a_guests_lock_keeps_out_a_host_program() {
    let scene = scene();
    for kind in KINDS {
        let mut holder = start(inside(&scene, kind, "hold"));
        assert_eq!(outside(&scene, kind, "try").status().unwrap().code(), Some(1), "{kind}");
        assert!(holder.wait().unwrap().success());
        assert!(outside(&scene, kind, "try").status().unwrap().success(), "{kind}");
    }
}

#[test]
fn a_guest_waits_for_a_host_programs_lock() {
    let scene = scene();
    for kind in KINDS {
        let mut holder = start(outside(&scene, kind, "hold"));
        let mut waiter = start(inside(&scene, kind, "wait"));
        assert_eq!(inside(&scene, kind, "try").status().unwrap().code(), Some(1), "{kind}");
        assert_eq!(waiter.try_wait().unwrap(), None, "{kind}");
        assert!(holder.wait().unwrap().success());
        assert!(waiter.wait().unwrap().success(), "{kind}");
    }
}
