//! For build scripts: tells a crate's tests what this host lacks, so that they can show as ignored.
//!
//! libtest decides that when a test is compiled. On a host that has changed since, the test fails.

use std::env;
use std::process::Command;

/// Sets `cfg(no_namespaces)` unless this user can mount in user, mount and PID namespaces of its
/// own.
pub fn namespaces() {
    println!("cargo::rustc-check-cfg=cfg(no_namespaces)");
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--pid", "--fork", "mount", "-t", "tmpfs", "none"]);
    unshare.arg(env::var_os("OUT_DIR").expect("Cargo sets it"));
    if !unshare.output().is_ok_and(|output| output.status.success()) {
        println!("cargo::rustc-cfg=no_namespaces");
    }
}
