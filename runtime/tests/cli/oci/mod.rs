//! `clathra oci`. A container's root is all but empty, and has the host's programs mounted in it.

mod exec;
mod files;
mod lifecycle;
mod refusals;
mod rights;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::scene::{Ran, Scene};

/// Says `up`, and waits to be killed.
const IDLE: &str = "echo up; while :; do sleep 1000 & wait; done";

/// A bundle in a scene. Dropping it deletes its container.
struct Bundle {
    scene: Scene,
    config: Value,
    /// It names a cgroup too, so it is the scene's own.
    id: String,
}

impl Bundle {
    fn new(script: &str) -> Self {
        let scene = Scene::new();
        scene
            .file("rootfs/etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:7:7::/home/ann:/bin/sh\n");
        for (path, mode) in [("rootfs", 0o755), ("rootfs/etc", 0o755), ("rootfs/etc/passwd", 0o644)]
        {
            fs::set_permissions(scene.path(path), Permissions::from_mode(mode)).unwrap();
        }
        let system =
            ["/bin", "/lib", "/lib64", "/usr"].into_iter().filter(|it| Path::new(it).exists());
        let bind = |path| json!({"destination": path, "source": path, "options": ["rbind", "ro"]});
        let mut mounts: Vec<_> = system.map(bind).collect();
        mounts.push(json!({"destination": "/tmp", "type": "tmpfs"}));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {"args": ["sh", "-c", script], "cwd": "/", "env": ["PATH=/usr/bin:/bin"]},
            "mounts": mounts,
            "linux": {"namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "network"}]},
        });
        let id = format!("box{}", scene.path("").rsplit('/').next().unwrap());
        Self { scene, config, id }
    }

    /// Sets a field of the configuration, whose `path` has dots.
    fn with(mut self, path: &str, value: Value) -> Self {
        *path.split('.').fold(&mut self.config, |outer, name| &mut outer[name]) = value;
        self
    }

    fn mounting(mut self, mount: Value) -> Self {
        self.config["mounts"].as_array_mut().unwrap().push(mount);
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.scene.command(&[&["oci", "--root", "state"], arguments].concat())
    }

    /// `ID` among the arguments stands for the container's.
    fn oci(&self, arguments: &str) -> Ran {
        let arguments = arguments.replace("ID", &self.id);
        Ran::from(&mut self.command(&arguments.split(' ').collect::<Vec<_>>()))
    }

    fn saved(&self) -> &Self {
        self.scene.file("config.json", self.config.to_string());
        self
    }

    fn run(&self) -> Ran {
        self.saved().oci("run ID")
    }

    /// What the container writes goes to the file `out`.
    fn create(&self) -> &Self {
        let out = File::create(self.scene.path("out")).unwrap();
        let mut create = self.saved().command(&["create", "--pid-file", "pid", &self.id]);
        let status = create.stdout(out.try_clone().unwrap()).stderr(out).status().unwrap();
        assert!(status.success(), "{}", self.out());
        self
    }

    /// Starts a container that says `up`.
    fn start(&self) -> &Self {
        self.create().oci("start ID").prints("");
        eventually(|| self.out().starts_with("up\n"));
        self
    }

    fn exec(&self, options: &[&str], script: &str) -> Ran {
        Ran::from(
            &mut self.command(&[&["exec"], options, &[&self.id, "sh", "-c", script]].concat()),
        )
    }

    fn out(&self) -> String {
        String::from_utf8(self.scene.read("out")).unwrap()
    }

    fn state(&self) -> Value {
        serde_json::from_str(&self.oci("state ID").output()).unwrap()
    }

    fn wait_until_stopped(&self) {
        eventually(|| self.state()["status"] == "stopped");
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        self.oci("delete --force ID");
    }
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        sleep(Duration::from_millis(20));
    }
}
