//! Links, `..` and renames that race with a look-up never lead out of a mount.
//!
//! In each test the same race, run natively, is the control: there it does lead out.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{Guest, at_work, confinements, sandbox};

const TRIES: &str = "1000";

/// The guest seeks `paths` in `mount` while the host keeps exchanging the two names of `swapped`.
fn race(swapped: [&str; 2], paths: &[&str]) {
    let (guest, tree) = (Guest::compile("seeker"), tempfile::tempdir().unwrap());
    let path = |name: &str| tree.path().join(name);
    furnish(tree.path());
    let run = |command: &mut Command| {
        let [one, other] = swapped.map(path);
        thread::scope(|scope| {
            let seeking = scope.spawn(|| command.args(paths).output());
            while !seeking.is_finished() {
                renameat_with(CWD, &one, CWD, &other, RenameFlags::EXCHANGE).unwrap();
            }
            seeking.join().unwrap().unwrap()
        })
    };

    for namespaces in confinements() {
        let mut command = sandbox(namespaces);
        command.args(["--rw", &at_work(&path("mount")), "--cwd", "/work"]).arg(&guest.path);
        let ran = run(command.arg(TRIES));
        assert!(ran.status.success(), "{ran:?}");
        assert_eq!(fs::metadata(path("outside/file")).unwrap().permissions().mode() & 0o777, 0o644);
    }
    let mut native = Command::new(&guest.path);
    let ran = run(native.arg("10000000").current_dir(path("mount")));
    assert!(String::from_utf8_lossy(&ran.stdout).contains("outside"), "{ran:?}");
}

fn furnish(tree: &Path) {
    for directory in ["mount/directory", "mount/visitor/inner", "outside/visitor"] {
        fs::create_dir_all(tree.join(directory)).unwrap();
    }
    for file in ["mount/file", "mount/directory/file"] {
        fs::write(tree.join(file), "inside").unwrap();
    }
    fs::write(tree.join("outside/file"), "outside").unwrap();
    fs::set_permissions(tree.join("outside/file"), Permissions::from_mode(0o644)).unwrap();
    symlink("../outside", tree.join("mount/relative")).unwrap();
    symlink(tree.join("outside/file"), tree.join("mount/absolute")).unwrap();
}

#[test]
fn a_file_that_turns_into_a_link_is_not_followed_out() {
    race(["mount/file", "mount/absolute"], &["file", "absolute"]);
}

#[test]
fn a_directory_that_turns_into_a_link_is_not_followed_out() {
    race(["mount/directory", "mount/relative"], &["directory/file", "relative/file"]);
}

#[test]
fn dot_dot_does_not_follow_a_directory_that_has_moved_out() {
    let path = format!("visitor/{}../file", "inner/../".repeat(20));
    race(["mount/visitor", "outside/visitor"], &[&path]);
}
