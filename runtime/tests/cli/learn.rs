//! `clathra learn`: each test learns a command, and runs the manifest that comes of it.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::scene::{Ran, Scene};

/// Under the manifest, a script runs its argument in place of itself, if it gets one.
const OR_ARGUMENT: &str = r#"[ -z "$1" ] || exec sh -c "$1"; "#;

impl Scene {
    fn learn(&self, words: &[&str]) -> Ran {
        self.clathra(&[&["learn", "-o", "app.toml"], words].concat())
    }

    fn learn_script(&self, script: &str) -> Ran {
        self.learn(&["sh", "-c", &format!("{OR_ARGUMENT}{script}"), "sh"]).exits(0)
    }

    /// Runs the manifest from another directory, for a caller with other variables.
    fn again(&self, arguments: &[&str]) -> Ran {
        let mut command = self.command(&["run", "-m", &self.path("app.toml"), "--"]);
        Ran::from(command.args(arguments).current_dir("/").env_remove("PATH").env_remove("HOME"))
    }

    #[track_caller]
    fn denies(&self, script: &str, error: &str) {
        let ran = self.again(&[script]);
        assert!(ran.status != Some(0) && ran.stderr.contains(error), "{script}: {ran:?}");
    }

    fn manifest(&self) -> String {
        String::from_utf8(self.read("app.toml")).unwrap()
    }
}

#[test]
fn files_are_granted_one_by_one() {
    let scene = Scene::new();
    scene.file("a", "1").file("d/b", "2").file("d/unused", "").file("log", "");
    assert_eq!(scene.learn_script("cat a d/b; echo . >>log").stdout, "12");
    scene.again(&[]).prints("12");
    assert_eq!(scene.read("log"), b".\n.\n");
    scene.denies("cat d/unused", "No such file");
    scene.denies("echo >a", "Read-only");
    let table = format!("path = {:?}\nonly = [\"a\", \"d/b\"]\n", scene.path(""));
    assert!(scene.manifest().contains(&table), "{}", scene.manifest());
}

#[test]
fn what_was_sought_in_vain_is_not_granted() {
    let scene = Scene::new();
    scene
        .file("d/other", "")
        .learn_script("cat d/absent || rm -f d/absent; cat /var/run/absent || true");
    assert!(!scene.manifest().contains("path = \"/var"), "{}", scene.manifest());
    assert!(!scene.manifest().contains(&scene.path("d")), "{}", scene.manifest());
}

#[test]
fn a_listed_directory_gives_names_alone() {
    let scene = Scene::new();
    scene.file("d/secret", "hush").file("d/inner/deeper", "").learn_script("ls -p d");
    scene.again(&[]).prints("inner/\nsecret\n");
    scene.denies("cat d/secret", "No such file");
    scene.denies("ls d/inner", "No such file");
}

#[test]
fn a_file_that_was_only_looked_at_cannot_be_read() {
    let scene = Scene::new();
    scene.executable("file", "12345").file("d/x", "").file("e/x", "");
    let ran = scene.learn_script("stat -c '%s %a %u %y' file; mkdir -p d; cat e/../d/y || cd d");
    assert_eq!(scene.again(&[]).exits(0).stdout, ran.stdout);
    scene.denies("cat file", "Permission denied");
    scene.again(&["ls d e"]).prints("d:\n\ne:\n");
}

#[test]
fn a_directory_whose_names_changed_is_writable() {
    let scene = Scene::new();
    scene.file("out/old", "").file("beside", "").learn_script("mkdir -p out/d; echo made >out/d/f");
    fs::remove_dir_all(scene.path("out/d")).unwrap();
    scene.again(&[]).prints("");
    assert_eq!(scene.read("out/d/f"), b"made\n");
    scene.denies("cat beside", "No such file");
}

#[test]
fn two_directories_share_a_mount_if_a_file_was_linked_across() {
    let scene = Scene::new();
    scene.file("spool/in/job", "").file("spool/out/.keep", "").file("beside", "");
    scene.learn_script("ln spool/in/job spool/out && rm spool/out/job");
    scene.again(&[]).prints("");
    scene.denies("cat beside", "No such file");
}

#[test]
fn scratch_files_stay_private() {
    let scene = Scene::new();
    let ran = scene.learn_script("d=$(mktemp -d); echo hello >$d/f; cat $d/f; rm -r $d");
    assert!(!ran.stderr.contains("warning") && !scene.manifest().contains("\"rw\""), "{ran:?}");
    scene.again(&[]).prints("hello\n");
}

#[test]
fn a_dot_file_does_not_open_the_home_directory() {
    let scene = Scene::new();
    scene.file("home/settings", "set").file("home/secret", "");
    let script = format!("{OR_ARGUMENT} cat ~/settings; echo >~/.history");
    let mut command = scene.command(&["learn", "-o", "app.toml", "sh", "-c", &script, "sh"]);
    let ran = Ran::from(command.env("HOME", scene.path("home"))).exits(0);
    assert!(ran.stderr.contains(".history\" will not reach the host"), "{ran:?}");
    scene.again(&[]).prints("set");
    scene.denies("cat ~/secret", "No such file");
}

#[test]
fn a_temporary_file_in_the_home_directory_can_be_made_again() {
    let scene = Scene::new();
    scene.file("home/secret", "");
    let script = format!("{OR_ARGUMENT} echo made >~/draft && cat ~/draft && rm ~/draft");
    let mut command = scene.command(&["learn", "-o", "app.toml", "sh", "-c", &script, "sh"]);
    Ran::from(command.env("HOME", scene.path("home"))).exits(0);
    let mut again = scene.command(&["run", "-m", "app.toml"]);
    Ran::from(again.env("HOME", scene.path("home"))).prints("made\n");
    assert!(!scene.manifest().contains("\"rw\""));
}

#[test]
fn a_journal_in_the_home_directory_stays_with_its_file() {
    let scene = Scene::new();
    scene.file("home/.db", "");
    let script = "echo old >~/.db-journal && echo row >>~/.db && rm ~/.db-journal";
    let mut command = scene.command(&["learn", "-o", "app.toml", "sh", "-c", script]);
    Ran::from(command.env("HOME", scene.path("home"))).exits(0);
    let mut again = scene.command(&["run", "-m", "app.toml"]);
    Ran::from(again.env("HOME", scene.path("home"))).prints("");
    assert_eq!(fs::read_to_string(scene.path("home/.db")).unwrap(), "row\nrow\n");
}

#[test]
fn links_stay_links_and_programs_are_found_again() {
    let scene = Scene::new();
    scene.executable("v1/tool", "#!/bin/sh\nreadlink -f $0").link("bin/tool", "../current/tool");
    scene.link("current", "v1");
    let mut command = scene.command(&["learn", "-o", "app.toml", "sh", "-c", "tool"]);
    let ran = Ran::from(command.env("PATH", scene.path("bin"))).exits(0);
    assert_eq!(ran.stdout, scene.path("v1/tool") + "\n");
    scene.again(&[]).prints(&ran.stdout);
}

#[test]
fn a_large_directory_that_was_read_whole_takes_one_mount() {
    let scene = Scene::new();
    (0..40).for_each(|number| _ = scene.file(&format!("all/{}/{number}", number % 2), "."));
    scene.learn_script("cat all/*/* | wc -c");
    scene.again(&[]).prints("40\n");
    assert!(!scene.manifest().contains("only"), "{}", scene.manifest());
}

#[test]
fn a_python_cache_stands_for_its_source() {
    let scene = Scene::new();
    scene.file("m.py", "source").file("__pycache__/m.cpython-311.pyc", "");
    scene.learn_script("test -f m.py; cat __pycache__/*; : >__pycache__/n.cpython-311.pyc");
    assert!(!scene.manifest().contains("\"rw\""));
    fs::remove_dir_all(scene.path("__pycache__")).unwrap();
    scene.again(&["cat m.py"]).prints("source");
}

#[test]
fn a_program_that_needs_no_system_gets_none() {
    let scene = Scene::new();
    scene.file("hello.wat", include_str!("../../../examples/hello.wat"));
    let ran = scene.learn(&["./hello.wat"]).exits(0);
    scene.again(&[]).prints(&ran.stdout);
    assert_eq!(scene.manifest().matches("[[mount]]").count(), 1, "{}", scene.manifest());
    assert!(scene.manifest().contains("system = false"));
}

#[test]
fn a_bundle_keeps_what_was_used_of_the_system_view() {
    let scene = Scene::new();
    let script = "/bin/cat /etc/os-release | sort; cat /etc/passwd >/dev/null";
    let ran = scene.learn(&["sh", "-c", script]).exits(0);
    assert!(!scene.manifest().contains("\"/etc/passwd\""), "{}", scene.manifest());
    scene.clathra(&["pack", "app.toml", "-o", "app.pack"]).prints("");
    scene.run(&["--accept-policy", "app.pack"]).prints(&ran.stdout);
}

#[test]
fn pack_says_so_if_a_manifest_names_nothing_of_the_system_view_that_it_asks_for() {
    let scene = Scene::new();
    scene.file("app.toml", "version = 1\nsystem = true\nprogram.path = 'sh'");
    let said = scene.clathra(&["pack", "app.toml", "-o", "app.pack"]).exits(0).stderr;
    assert!(said.contains("only the program and its libraries"), "{said}");
}

#[test]
fn options_are_kept_and_the_callers_secrets_are_not() {
    let scene = Scene::new();
    scene.file("site/a", "").file("site/b", "");
    let options = ["--env", "SECRET", "--env", "A=1", "--ro", "site::/srv", "--user", "7:8"];
    let ran =
        scene.learn(&[&options[..], &["sh", "-c", "echo $SECRET $A $(id -u) /srv/*"]].concat());
    assert_eq!(ran.stdout, "hush 1 7 /srv/a /srv/b\n");
    assert!(!scene.manifest().contains("hush"));
    scene.again(&[]).prints(&ran.stdout);
}

#[test]
fn odd_names_stay_names() {
    let scene = Scene::new();
    let name = "\"'\\\r\n[network]\nconnect = [\"any\"]\n#\u{1b}\u{202e}";
    scene.file(name, "read").file("out/.keep", "");
    scene.learn(&["sh", "-c", r#"cat "$0"; : >"out/$0""#, name]).exits(0);
    scene.again(&[]).prints("read");
    assert!(scene.clathra(&["check", "app.toml"]).output().contains("connect    none"));
}

#[test]
fn a_name_that_is_not_utf8_is_left_out_with_a_warning() {
    let scene = Scene::new();
    let name = OsStr::from_bytes(b"\xff.txt");
    fs::write(std::path::Path::new(&scene.path("")).join(name), "").unwrap();
    assert!(scene.learn_script("cat *.txt").stderr.contains(r#"\xFF.txt" is left out"#));
    scene.again(&["true"]).prints("");
    Ran::from(scene.command(&["learn", "-o", "app.toml", "echo"]).arg(name))
        .refuses(125, &["not UTF-8"]);
}

#[test]
fn a_failure_spares_the_old_manifest() {
    let scene = Scene::new();
    scene.file("app.toml", "old").learn(&["./absent"]).refuses(127, &["not found"]);
    assert!(scene.learn(&["false"]).exits(1).stderr.contains("app.toml.new"));
    assert!(scene.learn(&["cat", "app.toml"]).exits(0).stderr.contains("app.toml.new"));
    assert_eq!(scene.manifest(), "old");
    scene
        .clathra(&["learn", "-o", "absent/app.toml", "echo", "ran"])
        .refuses(125, &["cannot write"]);
}

#[test]
fn too_many_files_are_refused_with_the_directory_to_grant() {
    let scene = Scene::new();
    (0..=4097).for_each(|number| _ = scene.file(&format!("data/{number}"), ""));
    let script = "seq -f data/%g 4097 | xargs cat";
    scene
        .learn(&["sh", "-c", script])
        .refuses(125, &["4096", &format!("--ro {}", scene.path("data"))]);
    scene.learn(&["--ro", "data", "sh", "-c", script]).exits(0);
}

#[test]
fn many_files_run_under_a_low_limit_on_descriptors() {
    let scene = Scene::new();
    (0..=300).for_each(|number| _ = scene.file(&format!("data/{number}"), "."));
    scene.learn_script("seq -f data/%g 300 | xargs cat | wc -c");
    let script = r#"ulimit -Sn 256; exec "$0" run -m "$1""#;
    let words = ["-c", script, env!("CARGO_BIN_EXE_clathra"), &scene.path("app.toml")];
    Ran::from(Command::new("sh").args(words).stdin(Stdio::null())).prints("300\n");
}

#[test]
fn it_needs_no_namespaces() {
    let scene = Scene::new();
    scene.file("a", "1");
    let mut command = scene.command(&["learn", "-o", "app.toml", "cat", "a"]);
    Ran::from(command.env("CLATHRA_NAMESPACES", "off")).exits(0);
    scene.again(&[]).prints("1");
}

#[test]
fn a_peer_is_granted_at_its_port_alone() {
    let scene = Scene::new();
    scene.compile("talk", include_str!("talk.c"));
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let peers =
        [("tcp", "connect", tcp.local_addr().unwrap()), ("udp", "to", udp.local_addr().unwrap())];
    for (transport, step, peer) in peers {
        scene.learn(&["./talk", transport, "bind=0.0.0.0:0", &format!("{step}={peer}")]).exits(0);
        assert!(scene.manifest().ends_with(&format!("[network]\nconnect = [\"{peer}\"]\n")));
        scene.again(&[]).prints("done\n");
    }
}

#[test]
fn a_server_is_learned_until_it_is_told_to_end() {
    let scene = Scene::new();
    scene.compile("talk", include_str!("talk.c"));
    // No other test takes a port at this address.
    let address = UdpSocket::bind("127.0.8.1:0").unwrap().local_addr().unwrap();
    let bind = format!("bind={address}");
    let words = ["learn", "-o", "app.toml", "./talk", "udp", &bind, "name", "echo", "echo"];
    let mut command = scene.command(&words);
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(server.stdout.as_mut().unwrap()).skip_until(b'\n').unwrap();
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.send_to(b"?", address).unwrap();
    client.recv(&mut [0]).unwrap();
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    assert_eq!(server.wait().unwrap().code(), Some(143));
    assert!(scene.manifest().ends_with(&format!("[network]\nlisten = [\"{address}\"]\n")));
    assert!(!scene.manifest().contains("Warning"));
}
