//! What a container sees of the host.

use std::fs;

use serde_json::{Value, json};

use super::Bundle;
use crate::component::command;

fn bind(source: &str, destination: &str, access: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": [access]})
}

#[test]
fn files_and_directories_are_mounted_as_the_options_say() {
    let bundle =
        Bundle::new("cat /etc/hosts; echo new >/data/deep/file; echo >/etc/hosts || echo no")
            .mounting(bind("hosts", "/etc/hosts", "ro"))
            .mounting(bind("volume", "/data/deep", "rw"));
    bundle.scene.file("hosts", "names\n").file("volume/file", "");
    assert_eq!(bundle.run().stdout, "names\nno\n");
    assert_eq!(bundle.scene.read("volume/file"), b"new\n");
}

#[test]
fn a_later_mount_hides_those_beneath_it() {
    let bundle = Bundle::new("ls /data")
        .mounting(bind("volume", "/data/inner", "ro"))
        .mounting(json!({"type": "tmpfs", "destination": "/data"}));
    bundle.scene.file("volume/file", "");
    bundle.run().prints("");
}

#[test]
fn a_link_in_the_image_leads_nowhere_on_the_host() {
    let bundle = Bundle::new("cat /absolute/made/note /climbing/note; cat /absolute/secret")
        .mounting(bind("note", "/absolute/made/note", "ro"))
        .mounting(bind("note", "/climbing/note", "ro"))
        .with("linux.readonlyPaths", json!(["/absolute", "/../outside"]));
    let outside = bundle.scene.path("outside");
    bundle.scene.file("note", "seen\n").file("outside/secret", "hush");
    bundle.scene.link("rootfs/absolute", &outside).link("rootfs/climbing", "../outside");
    assert_eq!(bundle.run().exits(1).stdout, "seen\nseen\n");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
}

#[test]
fn a_destination_that_is_a_loop_or_the_root_is_refused() {
    for target in ["link", "/"] {
        let bundle = Bundle::new("").mounting(json!({"type": "tmpfs", "destination": "/etc/link"}));
        bundle.scene.link("rootfs/etc/link", target);
        bundle.run().refuses(125, &[r#"the mount at "/etc/link""#]);
    }
}

#[test]
fn paths_are_masked_and_made_read_only() {
    let script = "ls /keys; cat /token /fixed/file; for f in /keys/x /fixed/file /free; do \
                  touch $f 2>&- && echo $f; done";
    let bundle = Bundle::new(script)
        .with("linux.maskedPaths", json!(["/keys", "/token", "/proc/kcore", "/absent"]))
        .with("linux.readonlyPaths", json!(["/fixed", "/proc/sys"]));
    bundle.scene.file("rootfs/keys/key", "").file("rootfs/token", "hush");
    bundle.scene.file("rootfs/fixed/file", "shown\n");
    bundle.run().prints("shown\n/free\n");
}

#[test]
fn a_read_only_root_keeps_its_mounts_writable() {
    let bundle = Bundle::new("touch /tmp/x /dev/shm/x; touch /x 2>&1; echo $PWD");
    let bundle = bundle.with("root.readonly", json!(true)).with("process.cwd", json!("/work"));
    bundle.run().prints("touch: cannot touch '/x': Read-only file system\n/work\n");
}

#[test]
fn a_wasm_module_is_found_in_the_working_directory() {
    let bundle = Bundle::new("").with("process.args", json!(["hello.wasm"]));
    bundle.scene.file("rootfs/app/hello.wasm", include_str!("../../../../examples/hello.wat"));
    bundle.with("process.cwd", json!("/app")).run().prints("Hello from WebAssembly!\n");
}

#[test]
fn a_component_gets_the_directories_that_hide_no_local_name() {
    let preopens = |cwd: &str| {
        let bundle = Bundle::new("").with("process.args", json!(["/app/guest"]));
        let code = command("(call $directories #0) (call $print-list #4)");
        bundle.scene.file("rootfs/app/guest", code).file("rootfs/app/etc", "");
        bundle.with("process.cwd", json!(cwd)).run().output()
    };
    assert_eq!(preopens("/"), "/\n.\n");
    let inside = preopens("/app");
    assert!(inside.starts_with("/\n.\n/app\n") && !inside.contains("/etc"), "{inside}");
}
