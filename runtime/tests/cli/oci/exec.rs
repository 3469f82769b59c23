//! Further processes in a container.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Bundle, IDLE, eventually};
use crate::scene::Ran;

#[test]
fn a_process_shares_the_kernel_and_has_its_own_streams_and_status() {
    let bundle = Bundle::new(&format!("echo kept >/tmp/note; {IDLE}"));
    let ran = bundle.start().exec(&[], "cat /tmp/note /proc/3/comm; echo oh >&2; exit 5").exits(5);
    assert_eq!((&*ran.stdout, &*ran.stderr, &*bundle.out()), ("kept\nsh\n", "oh\n", "up\n"));
}

#[test]
fn a_file_says_who_it_is_and_where() {
    let bundle = Bundle::new(IDLE);
    let process = json!({
        "args": ["sh", "-c", "echo $(id -u) $(id -G) $PWD $HOME $WORD"],
        "cwd": "/tmp",
        "env": ["WORD=hello"],
        "user": {"uid": 7, "gid": 8, "additionalGids": [9]},
    });
    bundle.start().scene.file("process.json", process.to_string());
    bundle.oci("exec --process process.json ID").prints("7 8 9 /tmp /home/ann hello\n");
}

#[test]
fn a_process_can_have_a_terminal_of_its_own() {
    let bundle = Bundle::new(IDLE);
    bundle.start().exec(&["--tty"], "test -t 0 && echo mine >/dev/tty").prints("mine\r\n");
}

#[test]
fn a_missing_program_leaves_the_container_running() {
    let bundle = Bundle::new(IDLE);
    bundle.start().oci("exec ID absent").refuses(127, &["executable file not found"]);
    bundle.exec(&["--cwd", "/absent"], "true").refuses(125, &["working directory"]);
    bundle.exec(&[], "kill -0 3").prints("");
    bundle.oci("kill ID KILL").prints("");
    bundle.exec(&[], "true").refuses(125, &["stopped container"]);
}

#[test]
fn a_detached_process_gets_the_signals_of_its_number_and_dies_with_that() {
    let bundle = Bundle::new(IDLE);
    let script = format!("trap 'echo >/heard' USR1; echo $$ >/tmp/pid; echo >/ready; {IDLE}");
    let words = ["exec", "--detach", "--pid-file", "job", &bundle.id, "sh", "-c", &script];
    Ran::from(bundle.start().command(&words).stdout(Stdio::null()).stderr(Stdio::null())).exits(0);
    let exists = |name| fs::exists(bundle.scene.path(name)).unwrap();
    let number = String::from_utf8(bundle.scene.read("job")).unwrap().parse().unwrap();
    let proxy = Pid::from_raw(number).unwrap();

    eventually(|| exists("rootfs/ready"));
    kill_process(proxy, Signal::USR1).unwrap();
    eventually(|| exists("rootfs/heard"));
    kill_process(proxy, Signal::KILL).unwrap();
    eventually(|| bundle.exec(&[], "kill -0 $(cat /tmp/pid)").status == Some(1));
}
