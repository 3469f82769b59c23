//! Random system calls with hostile arguments neither panic nor hang the kernel.

use std::process::{Command, Stdio};

use crate::{CLATHRA, Guest, at_work, output, seed};

/// Runs a command in a network namespace that has nothing in it.
const ISOLATE: [&str; 3] = ["unshare", "--map-root-user", "--net"];

#[test]
fn the_kernel_survives_a_million_hostile_calls() {
    let (guest, scratch) = (Guest::compile("hostile"), tempfile::tempdir().unwrap());
    // The host's limit on the size of a file, 32 MiB, protects its disk.
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -f 65536 && exec "$@""#, "sh"]);
    // The guest makes up addresses, and only the code under test would refuse them.
    let trial = Command::new(ISOLATE[0]).args(&ISOLATE[1..]).arg("true").output();
    if trial.is_ok_and(|trial| trial.status.success()) {
        command.args(ISOLATE).env("ISOLATED", "yes");
    } else {
        eprintln!("with no network namespace, Internet sockets are left out");
        command.env_remove("ISOLATED");
    }
    command.args([CLATHRA, "run", "--user", "0", "--env", "ISOLATED"]);
    command.args(["--memory", "2G", "--max-procs", "200", "--timeout", "10m"]);
    command.args(["--rw", &at_work(scratch.path()), "--tmpfs", "/memory"]).arg(&guest.path);
    command.args([&seed().to_string(), "1000000", "/memory", "/work"]).stdin(Stdio::null());
    assert_eq!(output(&mut command), "survived\n");
}
