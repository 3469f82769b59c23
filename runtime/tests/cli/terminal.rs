//! `clathra run` on the caller's terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::scene::Scene;

/// How long a test waits before it calls a guest stuck.
const TIMEOUT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// Someone who has started `clathra` on a terminal of the test's own.
struct User {
    master: File,
    slave: OwnedFd,
    clathra: Child,
    _scene: Scene,
}

impl User {
    fn runs(arguments: &[&str]) -> Self {
        let scene = Scene::new();
        Self::starts(scene.command(&[&["run"], arguments].concat()), scene)
    }

    /// A shell on the host, with job control, in which `$run` is `clathra run`.
    fn has_a_shell() -> Self {
        let (scene, mut bash) = (Scene::new(), Command::new("bash"));
        bash.args(["--norc", "--noediting", "-b"]).env("PS1", "prompt>").env("HISTFILE", "");
        bash.env("run", concat!(env!("CARGO_BIN_EXE_clathra"), " run"));
        bash.env("XDG_CACHE_HOME", scene.path(".cache"));
        let mut user = Self::starts(bash, scene);
        user.sees("prompt>");
        user
    }

    fn starts(mut command: Command, scene: Scene) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        let stream = || slave.try_clone().unwrap();

        command.stdin(stream()).stdout(stream()).stderr(stream());
        let log_in = || {
            // A script that starts the tests in the background has them ignore the keyboard.
            for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
            {
                // SAFETY: no handler is set.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)
        };
        // SAFETY: the closure only makes system calls.
        let clathra = unsafe { command.pre_exec(log_in) }.spawn().unwrap();
        Self { master: master.into(), slave, clathra, _scene: scene }
    }

    fn runs_bash() -> Self {
        let mut user = Self::runs(&["--env", "PS1=prompt>", "bash", "--norc", "--noediting"]);
        user.sees("prompt>");
        user
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        let mut screen = Vec::new();
        while !screen.ends_with(text.as_bytes()) {
            let ready = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&TIMEOUT));
            assert_eq!(ready, Ok(1), "no {text:?} in {:?}", String::from_utf8_lossy(&screen));
            let mut byte = [0];
            self.master.read_exact(&mut byte).unwrap();
            screen.extend(byte);
        }
        self
    }

    #[track_caller]
    fn sees_next(&mut self, text: &str) {
        assert_eq!(poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&TIMEOUT)), Ok(1));
        let mut screen = vec![0; text.len()];
        self.master.read_exact(&mut screen).unwrap();
        assert_eq!(String::from_utf8_lossy(&screen), text);
    }

    fn status(&mut self) -> Option<i32> {
        self.clathra.wait().unwrap().code()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = self.clathra.kill();
        let _ = self.clathra.wait();
    }
}

#[test]
fn the_terminal_has_a_name_and_is_dev_tty() {
    let mut user = User::runs(&["sh", "-c", "tty; head -n1 /dev/tty | tr a-z A-Z >/dev/tty"]);
    user.sees("/dev/console\r\n").types("typed\n").sees("TYPED\r\n");
    assert_eq!(user.status(), Some(0));
}

#[test]
fn a_failure_after_a_refused_write_is_explained_unasked() {
    let script = "cat /etc/fstab; touch /usr/a; echo done; exit $0";
    let mut user = User::runs(&["sh", "-c", script, "1"]);
    user.sees("done\r\n");
    user.sees_next("clathra: \"/usr/a\" is read-only; allow it with --rw /usr\r\n");

    let mut user = User::runs(&["sh", "-c", script, "0"]);
    assert_eq!(user.sees("done\r\n").status(), Some(0));
    rustix::io::write(&user.slave, b"end").unwrap();
    user.sees_next("end");
    assert!(!Scene::new().run(&["sh", "-c", script, "1"]).stderr.contains("clathra"));
}

#[test]
fn with_no_terminal_there_is_no_dev_tty() {
    let ran = Scene::new().run(&["cat", "/dev/tty"]).exits(1);
    assert_eq!(ran.stderr, "cat: /dev/tty: No such device or address\n");
}

#[test]
fn ctrl_c_ends_a_program() {
    let mut user = User::runs(&["sh", "-c", "echo ready; exec sleep 600"]);
    assert_eq!(user.sees("ready").types("\x03").status(), Some(130));
}

#[test]
fn ctrl_c_ends_a_shell_loop_and_spares_the_shell() {
    let mut user = User::runs_bash();
    user.types("while :; do sh -c 'echo a$0; exec sleep 600' sleep; done\n").sees("asleep");
    user.types("\x03").sees("prompt>").types("exit $?\n");
    assert_eq!(user.status(), Some(130));
}

#[test]
fn ctrl_z_stops_a_job_and_fg_gives_it_the_keyboard_again() {
    let mut user = User::runs_bash();
    user.types("sed -u y/ab/AB/\n").types("aa\n").sees("AA").types("\x1a").sees("Stopped");
    user.sees("prompt>").types("fg\n").types("bb\n").sees("BB");
}

#[test]
fn a_job_that_reads_in_the_background_stops() {
    let mut user = User::runs_bash();
    user.types("cat & wait $!; echo signal=$(kill -l $?)\n").sees("signal=TTIN");
}

#[test]
fn a_guest_hears_of_a_new_size() {
    let script = "trap 'stty size; exit' WINCH; echo ready; sleep 600 & wait";
    let mut user = User::runs(&["sh", "-c", script]);
    let size = Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(&user.sees("ready").master, size).unwrap();
    user.sees("31 97");
}

#[test]
fn settings_reach_the_terminal_but_o_nonblock_does_not() {
    let mut user = User::runs(&["sh", "-c", "stty -echo; dd iflag=nonblock; exec sleep 600"]);
    user.sees("Resource temporarily unavailable");
    assert!(!tcgetattr(&user.slave).unwrap().local_modes.contains(LocalModes::ECHO));
    assert!(!fcntl_getfl(&user.slave).unwrap().contains(OFlags::NONBLOCK));
}

#[test]
fn a_sandbox_in_the_background_gets_no_input_until_it_is_brought_back() {
    for options in ["", "--memory 1G"] {
        let mut user = User::has_a_shell();
        user.types(&format!("$run {options} sed -u y/ab/AB/ & wait $!; echo by=$(kill -l $?)\n"));
        user.sees("by=TTIN").types("echo $((6 * 7))\n").sees("42");
        user.types("fg\n").sees("y/ab/AB/").types("aa\n").sees("AA");
        user.types("\x1a").sees("Stopped").types("bg; wait %1; echo by=$(kill -l $?)\n");
        user.sees("by=TTIN").types("fg\n").sees("y/ab/AB/").types("bb\n").sees("BB");
    }
}

#[test]
fn an_orphaned_sandbox_cannot_read_the_terminal() {
    let script = "while read line </dev/tty; do :; done; cat /dev/tty";
    User::has_a_shell().types(&format!("($run sh -c '{script}' &)\n")).sees("Input/output error");
}

#[test]
fn time_runs_out_for_a_job_that_has_stopped() {
    let mut user = User::has_a_shell();
    user.types("$run --timeout 1s sh -c 'kill -STOP $$'\n").sees("time limit of 1s");
}

#[test]
fn a_raw_read_keeps_to_vmin_and_vtime() {
    let script = "stty -icanon -echo min 0 time 1; cat; stty min 3 time 0; echo ready; dd count=1";
    let mut user = User::runs(&["sh", "-c", script]);
    user.sees("ready").types("a").types("bc").sees("abc");
}
