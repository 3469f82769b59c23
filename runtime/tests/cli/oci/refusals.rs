//! Bad input.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::Bundle;

#[test]
fn what_is_not_enforced_is_refused_by_name() {
    let notify = json!({"defaultAction": "SCMP_ACT_NOTIFY"});
    for (field, value) in [
        ("ociVersion", json!("2.0.0")),
        ("hostname", json!("x".repeat(65))),
        ("hooks.createContainer", json!([{"path": "/bin/true"}])),
        ("process.apparmorProfile", json!("strict")),
        ("process.selinuxLabel", json!("system_u:system_r:container_t:s0")),
        ("process.user", json!({"uid": u32::MAX})),
        ("process.cwd", json!("relative")),
        ("process.args", json!([])),
        ("process.rlimits", json!([{"type": "RLIMIT_LUCK", "soft": 1, "hard": 1}])),
        ("linux.seccomp", notify),
        ("linux.devices", json!([{"path": "/dev/kvm", "type": "c", "major": 10, "minor": 232}])),
        ("linux.uidMappings", json!([{"containerID": 0, "hostID": 100_000, "size": 65536}])),
        ("linux.namespaces", json!([{"type": "mount", "path": "/absent"}])),
        ("linux.sysctl", json!({"kernel.shmmax": "1"})),
        ("linux.cgroupsPath", json!("a/../../b")),
        ("linux.resources.blockIO", json!({"weight": 10})),
        ("linux.intelRdt", json!({"closID": "gold"})),
    ] {
        let bundle = Bundle::new("echo ran").with(field, value);
        bundle.run().refuses(125, &["unsupported configuration", field]);
        bundle.oci("list --quiet").prints("");
    }
}

#[test]
fn an_unknown_field_is_refused_and_an_empty_one_is_not() {
    Bundle::new("").with("linux.landlock", json!({})).run().refuses(125, &["`landlock`"]);
    let bundle = Bundle::new("").with("linux.resources", json!({"blockIO": {}, "cpu": null}));
    bundle.with("process.selinuxLabel", json!("")).run().prints("");
}

#[test]
fn a_mount_that_cannot_be_as_it_says_is_refused() {
    for (mount, why) in [
        (json!({"type": "nfs", "destination": "/x"}), r#"the type "nfs""#),
        (json!({"type": "tmpfs", "destination": "/x", "options": ["idmap"]}), r#"option "idmap""#),
        (json!({"type": "tmpfs", "destination": "/.clathra/lib"}), "kept for Clathra"),
        (json!({"type": "bind", "source": "/dev/zero", "destination": "/x"}), "is a device"),
        (json!({"type": "bind", "source": "absent", "destination": "/x"}), "no such file"),
    ] {
        Bundle::new("").mounting(mount).run().refuses(125, &[why]);
    }
}

#[test]
fn a_tmpfs_that_should_start_with_the_images_files_is_refused() {
    let mount = json!({"type": "tmpfs", "destination": "/x", "options": ["tmpcopyup"]});
    let bundle = Bundle::new("").mounting(mount);
    bundle.scene.file("rootfs/x/inner/settings", "");
    bundle.run().exits(0);
    bundle.scene.file("rootfs/x/inner/settings", "needed\n");
    bundle.run().refuses(125, &[r#"the mount at "/x""#, "notmpcopyup"]);
}

#[test]
fn a_configuration_that_is_too_large_or_deep_or_broken_is_refused() {
    let bundle = Bundle::new("");
    for (text, why) in [
        (" ".repeat((4 << 20) + 1), "larger than 4M"),
        ("[".repeat(100_000), "recursion limit"),
        ("{\n\"root\": ".into(), "line 2"),
    ] {
        bundle.scene.file("config.json", text);
        bundle.oci("create ID").refuses(125, &["config.json", why]);
    }
    let bundle = bundle.with("linux.maskedPaths", json!(vec!["/x"; 1024]));
    bundle.run().refuses(125, &["more than 1024"]);
}

#[test]
fn an_id_is_a_plain_name() {
    let bundle = Bundle::new("");
    for id in ["..", ".", "a/b", "../rootfs", &"x".repeat(256)] {
        for action in ["create", "delete --force"] {
            bundle
                .saved()
                .oci(&format!("{action} {id}"))
                .refuses(125, &["cannot be a container's ID"]);
        }
    }
}

#[test]
fn a_state_that_others_could_have_written_is_not_used() {
    let bundle = Bundle::new("");
    bundle.scene.file("state/open/state.json", "{}").link("state/link", "../rootfs");
    fs::set_permissions(bundle.scene.path("state/open"), Permissions::from_mode(0o777)).unwrap();
    bundle.oci("delete --force open").refuses(125, &["not trusted"]);
    bundle.oci("delete --force link").refuses(125, &["cannot open"]);
}
