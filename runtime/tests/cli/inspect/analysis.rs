//! What the analysis reaches, and what it leaves out.

use serde_json::json;

use super::{BARE, assert_lists, build, report};
use crate::scene::Scene;

const LIBRARY: &str = "-O2 -shared -fPIC -s";

#[test]
fn a_program_is_followed_however_it_is_built() {
    let scene = Scene::new();
    let ways = ["-O0", "-O2 -s", "-Os -s -no-pie -fno-pie", "-O2 -fno-plt", "-O2 -s -static"];
    for options in ways.into_iter().chain(["-O2 -s -static-pie"]) {
        build(&scene, "program", options, include_str!("program.c"));
        let report = report(&scene, &["./program"]);
        let reached = "swapoff acct syncfs vhangup chroot kcmp bpf userfaultfd ioctl rt_sigreturn";
        assert_lists(&report["syscalls"], reached, "reboot swapon mount accept");
        assert_lists(&report["unsupported"], "swapoff bpf", "syncfs");
        assert_lists(&report["ioctl"]["used"], "TIOCSTI TIOCGPTN TCSETSF 0x1234", "0x4321");
        assert_lists(&report["ioctl"]["unsupported"], "TIOCSTI 0x1234", "TIOCGPTN");
        assert_lists(&report["fcntl"]["used"], "F_SETLK F_SETLKW", "F_NOTIFY");
        assert_lists(&report["prctl"]["used"], "PR_SET_NAME", "PR_GET_NAME");
        let files = &report["pseudo_files"];
        assert_lists(&files["used"], "/proc/%d/status /dev/kvm", "/dev/kvm: /system");
        assert_lists(&files["unsupported"], "/dev/kvm", "/proc/%d/status");
    }
}

#[test]
fn only_what_is_used_of_a_library_counts() {
    let scene = Scene::new();
    scene.file("versions", "OLD { global: *; }; NEW {} OLD;");
    let options = format!("{LIBRARY} -Wl,--version-script=versions");
    build(&scene, "libx.so", &options, include_str!("library.c"));
    let source =
        "extern void (*hook)(); main(int n) { picked(); versioned(); hook(); by_table(n); }";
    build(&scene, "program", "-O2 -std=gnu89 -L. -lx -Wl,-rpath,$ORIGIN", source);
    let used = "acct syncfs vhangup chroot swapoff";
    assert_lists(&report(&scene, &["./program"])["syscalls"], used, "reboot swapon umount2");
    assert_lists(&report(&scene, &["./libx.so"])["syscalls"], "reboot swapon umount2", "mount");
}

#[test]
fn a_program_that_does_nothing_uses_little_of_libc() {
    let scene = Scene::new();
    build(&scene, "program", "", "int main(void) {}");
    let report = report(&scene, &["./program"]);
    assert_lists(
        &report["syscalls"],
        "arch_prctl set_tid_address exit_group",
        "socket clone unlink",
    );
    assert!(report["syscalls"].as_array().unwrap().len() < 70);
}

#[test]
fn what_is_opened_later_is_named_and_can_be_added() {
    let scene = Scene::new();
    build(&scene, "module.so", LIBRARY, "#include <unistd.h>\nint run(void) { return vhangup(); }");
    let source = r#"#include <dlfcn.h>
        int main(int n, char **v) { dlopen("module.so", 1); dlopen(v[1], 1); dlsym(0, "acct"); }"#;
    build(&scene, "program", "-O2", source);
    let alone = report(&scene, &["./program"]);
    assert_lists(&alone["syscalls"], "acct", "vhangup");
    assert_lists(&alone["may_load"], "module.so", "libc.so.6");
    let mut unresolved = alone["unresolved"].as_array().unwrap().iter();
    assert!(unresolved.any(|it| it["kind"] == "dlopen" && it["file"] == *scene.path("program")));
    assert_lists(&report(&scene, &["--load", "module.so", "./program"])["syscalls"], "vhangup", "");
}

#[test]
fn a_number_that_is_not_a_constant_is_reported() {
    let scene = Scene::new();
    let source = r#"volatile int n; void _start(void) { asm volatile("syscall" :: "a"(n)); }"#;
    build(&scene, "program", BARE, source);
    let report = report(&scene, &["./program"]);
    assert_eq!(report["syscalls"], json!([]));
    assert_eq!(report["unresolved"][0]["kind"], "syscall");
}

#[test]
fn a_file_needs_no_sections() {
    let scene = Scene::new();
    build(&scene, "program", "-O2", include_str!("program.c"));
    let mut bytes = scene.read("program");
    // `e_shoff`
    bytes[40..48].fill(0);
    scene.file("program", bytes);
    assert_lists(&report(&scene, &["./program"])["syscalls"], "swapoff syncfs bpf", "reboot");
}
