//! Random work on files has the same outcomes under Clathra as on the host's own kernel.

use std::process::Command;

use crate::{Guest, at_work, output, sandbox, seed};

const RUNS: u64 = 30;
const STEPS: &str = "2000";

/// `prepare` makes a sandbox start in an empty directory, and may use the host directory given.
fn compare_with_linux(prepare: fn(&mut Command, &str)) {
    let guest = Guest::compile("files");
    for seed in (0..RUNS).map(|run| seed().wrapping_mul(RUNS).wrapping_add(run).to_string()) {
        let [native, host] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let expected = output(Command::new(&guest.path).args([&seed, STEPS]).current_dir(&native));
        let mut command = sandbox("auto");
        prepare(&mut command, &at_work(host.path()));
        let actual = output(command.arg(&guest.path).args([&seed, STEPS]));
        for (step, (actual, expected)) in actual.lines().zip(expected.lines()).enumerate() {
            assert_eq!(actual, expected, "step {step} of `files {seed} {STEPS}`");
        }
        assert_eq!(actual.len(), expected.len());
    }
}

#[test]
fn a_tmpfs_behaves_as_linux_does() {
    compare_with_linux(|command, _| _ = command.args(["--tmpfs", "/work", "--cwd", "/work"]));
}

#[test]
fn a_host_mount_behaves_as_linux_does() {
    compare_with_linux(|command, host| _ = command.args(["--rw", host, "--cwd", "/work"]));
}
