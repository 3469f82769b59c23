//! Manifests and the defaults of a policy, as `clathra check` shows them.

use crate::scene::{HOME, Ran, Scene};

const START: &str = "version = 1\n[program]\npath = \"/bin/sh\"\n";

/// Checks a manifest in which `rest` starts at line 4, inside `[program]`.
fn check(scene: &Scene, rest: &str) -> Ran {
    scene.file("app.toml", format!("{START}{rest}")).clathra(&["check", "app.toml"])
}

fn mount(kind: &str, path: &str, host: &str) -> String {
    format!("[[mount]]\nkind = {kind:?}\npath = {path:?}\nhost = {host:?}\n")
}

/// The rows of one section, with single spaces.
fn section(output: &str, title: &str) -> Vec<String> {
    let mut lines = output.lines().skip_while(|line| !line.starts_with(title));
    let first = lines.next().unwrap().strip_prefix(title);
    let rows = first.into_iter().chain(lines.take_while(|line| line.starts_with(' ')));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// The rows of the mounts at or under `path`.
fn mounts_under(output: &str, path: &str) -> Vec<String> {
    let is_under = |row: &String| row.split(' ').nth(1).unwrap().starts_with(path);
    section(output, "mounts").into_iter().filter(is_under).collect()
}

#[test]
fn a_key_is_refused_for_a_kind_that_cannot_have_it() {
    for (keys, fault) in [
        ("kind = 'tmpfs'\nonly = ['a']", "`only` is for"),
        ("kind = 'ro'\nonly = ['../a']", "a path inside the mount"),
        ("kind = 'ro'\nonly = ['/a']", "a path inside the mount"),
        ("kind = 'ro'\nhost = '.'\nonly = ['absent']", "does not exist"),
        ("kind = 'ro'\ntarget = 'a'", "only a link"),
        ("kind = 'link'", "needs a `target`"),
        ("kind = 'list'\nhost = 'app.toml'", "is not a directory"),
    ] {
        let text = format!("version = 1\nprogram.path = 'sh'\n[[mount]]\npath = '/m'\n{keys}");
        Scene::new().file("app.toml", text).clathra(&["check", "app.toml"]).refuses(125, &[fault]);
    }
}

#[test]
fn every_key_reaches_the_policy() {
    let scene = Scene::new();
    let manifest = r#"
        version = 1
        system = false

        [program]
        path = "/srv/run"
        argv0 = "server"
        args = ["-c", "a b"]
        cwd = "/srv"
        user = "1234:56"
        clear_env = true
        env = { MODE = "fast" }
        pass_env = ["SECRET", "UNSET"]

        [[mount]]
        kind = "tmpfs"
        path = "/srv/cache"

        [[mount]]
        kind = "ro"
        path = "/srv/"
        host = "site"

        [network]
        listen = ["127.0.0.1:8080"]
        connect = ["[::1]:*", "localhost:5432"]
    "#;
    scene.file("app/app.toml", manifest).executable("app/site/run", "");
    let site = scene.path("app/site");
    scene.clathra(&["check", "app/app.toml"]).prints(&format!(
        "\
program    /srv/run
arguments  server -c 'a b'
directory  /srv
user       1234:56
variables  SECRET, from the caller
           MODE=fast
mounts     kernel /dev
           tmpfs  /dev/shm
           kernel /etc/group
           kernel /etc/passwd
           tmpfs  {HOME}
           kernel /proc
           tmpfs  /run
           ro     /srv from {site}
           tmpfs  /srv/cache
           kernel /sys
           tmpfs  /tmp
           tmpfs  /var/tmp
preopens   .
           /srv/cache
           /srv
           /tmp
listen     127.0.0.1:8080
connect    [::1]:*
           localhost:5432
limits     none
"
    ));
}

#[test]
fn by_default_only_the_system_view_is_granted() {
    let output = check(&Scene::new(), "").output();
    let mounts = section(&output, "mounts");
    assert!(mounts.contains(&"system /usr".into()));
    assert!(!mounts.iter().any(|row| row.starts_with("ro ") || row.starts_with("rw ")));
    assert!(!output.contains("shadow") && !output.contains("SECRET"));
    assert_eq!(section(&output, "directory"), ["/"]);
    assert_eq!(section(&output, "preopens"), [".", "/tmp"]);
    assert_eq!(section(&output, "connect"), ["none"]);
}

#[test]
fn path_keeps_what_the_guest_can_see() {
    let scene = Scene::new();
    scene.file("app.toml", START);
    let path = format!("{}:.:/usr/lib:/usr/bin", scene.path(""));
    let output = Ran::from(scene.command(&["check", "app.toml"]).env("PATH", path)).output();
    let path = "PATH=/usr/lib:/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin";
    assert_eq!(section(&output, "variables"), [&format!("HOME={HOME}"), "LANG=C", path, "PWD=/"]);
}

#[test]
fn home_never_covers_the_system() {
    let scene = Scene::new();
    scene.file("app.toml", START);
    for home in ["/", "/bin", "/usr/sbin", "/dev/null", "relative", "/.clathra"] {
        let output = Ran::from(scene.command(&["check", "app.toml"]).env("HOME", home)).output();
        assert_eq!(mounts_under(&output, "/home"), ["tmpfs /home/user"], "{home}");
    }
}

#[test]
fn the_later_mount_at_a_path_wins() {
    let scene = Scene::new();
    let output = check(&scene, &(mount("rw", "/data", ".") + &mount("ro", "/data", "."))).output();
    assert_eq!(mounts_under(&output, "/data"), [format!("ro /data from {}", scene.path(""))]);
}

#[test]
fn a_default_gives_way_to_what_a_mount_holds() {
    let scene = Scene::new();
    scene.file("etc/passwd", "").file("home/tester/file", "").file("var/tmp/file", "");
    let with = |kind, name| check(&scene, &mount(kind, &format!("/{name}"), name)).output();
    assert!(mounts_under(&with("ro", "etc"), "/etc/passwd").is_empty());
    assert_eq!(mounts_under(&with("ro", "etc"), "/etc/group").len(), 1);
    assert!(mounts_under(&with("ro", "home"), HOME).is_empty());
    assert!(mounts_under(&with("rw", "var"), "/var/tmp").is_empty());
    assert_eq!(mounts_under(&with("ro", "var"), "/var/tmp"), ["tmpfs /var/tmp"]);
}

#[test]
fn a_mount_follows_the_links_that_lead_to_it() {
    let scene = Scene::new();
    scene.link("site/current", "/releases/2");
    let mounts = mount("ro", "/srv/current/conf", ".") + &mount("ro", "/srv", "site");
    assert_eq!(mounts_under(&check(&scene, &mounts).output(), "/releases/2/conf").len(), 1);
}

#[test]
fn no_preopen_hides_a_name_in_the_working_directory() {
    let scene = Scene::new();
    scene.file("work/data/file", "").file("work/tmp/file", "");
    let mounts = [("/work", "work"), ("/data", "."), ("/", "."), ("/conf/app.toml", "app.toml")];
    let mounts = mounts.map(|(path, host)| mount("ro", path, host)).concat();
    let output = check(&scene, &format!("cwd = '/work'\n{mounts}")).output();
    assert_eq!(section(&output, "preopens"), ["/", ".", "/work", "/conf"]);
}

#[test]
fn dir_mounts_are_the_only_preopens() {
    let mounts = mount("dir", "/b", ".") + &mount("ro", "/c", ".") + &mount("dir", "/a", ".");
    assert_eq!(section(&check(&Scene::new(), &mounts).output(), "preopens"), ["/b", "/a"]);
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let scene = Scene::new();
    for rest in ["args = ['''one\ntwo''']\n", "\ncdw = '/'\n"] {
        let plain = check(&scene, rest);
        scene.file("app.toml", format!("\u{feff}{START}{rest}").replace('\n', "\r\n"));
        let windows = scene.clathra(&["check", "app.toml"]);
        assert_eq!((windows.stdout, windows.stderr), (plain.stdout, plain.stderr));
    }
}

#[test]
fn a_wrong_manifest_is_refused_at_its_line() {
    let scene = Scene::new();
    for (rest, line, hint) in [
        ("cdw = '/'", 4, "unknown key `cdw`"),
        ("cdw = '/'", 4, "nearest known key is `cwd`"),
        ("[[mounts]]", 4, "nearest known key is `mount`"),
        ("[network]\nLISTEN = []", 5, "nearest known key is `listen`"),
        ("[[mount]]\npath = '/a'\nkind = 'tmp'", 6, "nearest known kind is `tmpfs`"),
        ("[[mount]]\nkind = 'ro'", 4, "missing key `path`"),
        ("[[mount]]\nkind = 'ro'\npath = 'a'", 6, "must start with `/`"),
        ("[mount]\nkind = 'ro'", 4, "expected an array"),
        (&mount("ro", "/a", "absent"), 7, "relative to the manifest"),
        (&mount("ro", "/a", ""), 7, "`host` is empty"),
        (&mount("tmpfs", "/a", "."), 7, "no `host`"),
        (&mount("ro", "/.clathra", "."), 7, "kept for Clathra"),
        ("cwd = '/absent'", 4, "not in the guest's view"),
        ("args = 'x'", 4, "expected an array"),
        (r#"args = ["\u0000"]"#, 4, "NUL"),
        ("env = { 'A=B' = 'c' }", 4, "cannot be empty or hold `=`"),
        ("[network]\nconnect = [\n'any',\n'localhost',\n]", 7, "ADDR:PORTS"),
        ("path = '/bin/ls'", 4, "duplicate key"),
        ("args = [", 4, "unclosed array"),
    ] {
        check(&scene, rest).refuses(125, &[&format!("app.toml:{line}:"), hint]);
    }
}

#[test]
fn the_version_is_judged_before_the_keys() {
    let scene = Scene::new();
    for (text, hint) in [
        ("", "missing key `version`"),
        ("novel = true\nversion = 2", "unknown manifest version 2"),
        ("version = '1'", "whole number"),
        ("version = 1", "missing key `program`"),
    ] {
        scene.file("app.toml", text).clathra(&["check", "app.toml"]).refuses(125, &[hint]);
    }
}

#[test]
fn a_file_that_is_no_manifest_is_refused() {
    let scene = Scene::new();
    scene
        .file("latin", b"version = 1\n# caf\xe9\n")
        .file("deep", format!("a = {}", "[".repeat(100_000)));
    scene.clathra(&["check", "absent"]).refuses(125, &["no such file"]);
    scene.clathra(&["check", "."]).refuses(125, &["is a directory"]);
    scene.clathra(&["check", "latin"]).refuses(125, &["line 2 is not UTF-8"]);
    scene.clathra(&["check", "deep"]).refuses(125, &["deep:1:"]);
    scene.clathra(&["check", "/dev/zero"]).refuses(125, &["larger than 1 MiB"]);
}

#[test]
fn a_manifest_cannot_run_what_it_does_not_show() {
    let scene = Scene::new();
    scene.executable("tool", "");
    scene.file("app.toml", START.replace("/bin/sh", &scene.path("tool")));
    scene.run(&["-m", "app.toml"]).refuses(127, &["app.toml:3:", "not in the guest's view"]);
}

#[test]
fn a_quoted_line_cannot_command_the_terminal() {
    let said = check(&Scene::new(), "'\u{9b}2J' = 1 # \x1b[2J").exits(125).stderr;
    assert!(said.contains("2J") && !said.contains(['\u{9b}', '\x1b']), "{said:?}");
}
