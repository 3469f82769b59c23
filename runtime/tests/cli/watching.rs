//! A guest hears of the host's changes, and a file that is mounted alone follows its name.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::scene::Scene;

/// Watches its arguments, and prints each event as `what:name`.
const WATCH: &str = r#"
    #include <stdio.h>
    #include <sys/inotify.h>
    #include <unistd.h>

    int main(int argc, char **argv) {
        static const char *kinds[] = {"", "modify", "attrib", "close-write", "", "", "from", "to",
                                      "create", "delete", "gone", "moved", "", "", "", "ignored"};
        int fd = inotify_init(), mask = IN_ALL_EVENTS & ~(IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE);
        while (*++argv)
            if (inotify_add_watch(fd, *argv, mask) < 0)
                return 1;
        setlinebuf(stdout);
        puts("ready");
        _Alignas(struct inotify_event) char bytes[4096];
        for (ssize_t length; (length = read(fd, bytes, sizeof bytes)) > 0;)
            for (struct inotify_event *it = (void *)bytes; (char *)it < bytes + length;
                 it = (void *)(it->name + it->len))
                printf("%s:%s\n", kinds[__builtin_ctz(it->mask)], it->len ? it->name : "");
    }
"#;

/// Each way in which a sandbox reaches the host's files.
const HOSTS: &[(&str, &str)] = &[
    ("linux", "auto"),
    ("linux", "off"),
    #[cfg(feature = "sgx")]
    ("sgx-sim", "auto"),
];

struct Guest {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Guest {
    fn start(scene: &Scene, (backend, namespaces): (&str, &str), arguments: &[&str]) -> Self {
        let mut command = scene.command(&["run", "--backend", backend, "--timeout", "60s"]);
        command.args(arguments).env("CLATHRA_NAMESPACES", namespaces);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    #[track_caller]
    fn says(&mut self, lines: &str) -> &mut Self {
        let expected: Vec<_> = lines.split(' ').collect();
        let said: Vec<_> = self.lines.by_ref().take(expected.len()).map(Result::unwrap).collect();
        assert_eq!(said, expected);
        self
    }

    /// For a shell that reads its standard input.
    fn does(&mut self, command: &str) -> &mut Self {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        self
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn append(scene: &Scene, name: &str, text: &str) {
    let mut file = File::options().append(true).open(scene.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

/// Saves a file as an editor does.
fn replace(scene: &Scene, name: &str, text: &str) {
    fs::rename(scene.file("saved", text).path("saved"), scene.path(name)).unwrap();
}

#[test]
fn the_hosts_changes_to_a_directory_are_heard() {
    for &host in HOSTS {
        let scene = Scene::new();
        scene.compile("watch", WATCH).file("data/d/a", "");
        let mut guest = Guest::start(&scene, host, &["--ro", "data::/data", "./watch", "/data/d"]);
        guest.says("ready");
        scene.file("data/d/new", "text");
        guest.says("create:new modify:new close-write:new");
        fs::rename(scene.path("data/d/new"), scene.path("data/d/a")).unwrap();
        guest.says("from:new to:a");
        fs::remove_dir_all(scene.path("data/d")).unwrap();
        guest.says("delete:a gone: ignored:");
    }
}

#[test]
fn the_directory_of_a_mounted_file_hears_of_that_file_alone() {
    for &host in HOSTS {
        let scene = Scene::new();
        scene.compile("watch", WATCH).file("conf", "");
        let mut guest = Guest::start(&scene, host, &["--ro", "conf::/d/conf", "./watch", "/d"]);
        guest.says("ready");
        append(scene.file("secret", ""), "conf", "more");
        guest.says("modify:conf close-write:conf");
        replace(&scene, "conf", "new");
        guest.says("to:conf");
        fs::remove_file(scene.path("conf")).unwrap();
        guest.says("delete:conf");
        scene.file("conf", "");
        guest.says("create:conf");
    }
}

#[test]
fn tail_follows_a_log_that_is_rotated() {
    for mount in ["logs", "logs/log"] {
        let scene = Scene::new();
        scene.file("logs/log", "first\n");
        let mut guest = Guest::start(&scene, HOSTS[0], &["--ro", mount, "tail", "-F", "logs/log"]);
        guest.says("first");
        append(&scene, "logs/log", "second\n");
        guest.says("second");
        fs::rename(scene.path("logs/log"), scene.path("logs/log.1")).unwrap();
        scene.file("logs/log", "third\n");
        guest.says("third");
        append(&scene, "logs/log", "fourth\n");
        guest.says("fourth");
    }
}

#[test]
fn a_mounted_file_follows_its_name() {
    for &host in HOSTS {
        let scene = Scene::new();
        scene.file("conf", "old\n");
        let mut guest = Guest::start(&scene, host, &["--rw", "conf::/tmp/conf", "sh"]);
        guest.does("cd /tmp; exec 3<conf; cat conf").says("old");
        replace(&scene, "conf", "new\n");
        guest.does("cat conf - <&3").says("new old");
        guest.does("echo mine >conf && chmod 600 conf && stat -c %a conf").says("600");
        assert_eq!(scene.read("conf"), b"mine\n");

        fs::rename(scene.path("conf"), scene.path("conf~")).unwrap();
        guest.does("test -e conf || (echo lost >conf) 2>/dev/null || echo absent").says("absent");
        scene.file("conf", "last\n");
        guest.does("cat conf").says("last");
    }
}
