//! `clathra import-gramine`

use std::fs;

use crate::scene::{Ran, Scene};

/// Runs `sh` with the arguments of the command line. `mounts` is what a test adds to its mounts.
const SHELL: &str = r#"
libos.entrypoint = "/bin/sh"
loader.insecure__use_cmdline_argv = true
loader.env.PATH = "/bin"
fs.mounts = [
  { path = "/lib", uri = "file:{{ gramine.runtimedir() }}" },
  { path = "/bin", uri = "file:/bin" },
  {{ mounts | default("") }}
]
"#;

impl Scene {
    fn import(&self, template: &str, options: &[&str]) -> Ran {
        self.file("app.template", template);
        self.clathra(&[&["import-gramine", "app.template", "-o", "app.toml"], options].concat())
    }

    /// Imports [`SHELL`] with further mounts and keys, and returns the notes.
    fn import_shell(&self, mounts: &str, keys: &str) -> String {
        let ran = self.import(&format!("{SHELL}{keys}"), &["-D", &format!("mounts={mounts}")]);
        ran.exits(0).stderr
    }

    fn imported(&self, script: &str) -> Ran {
        self.run(&["-m", "app.toml", "--", "-c", script])
    }

    fn converted(&self) -> String {
        String::from_utf8(self.read("app.toml")).unwrap()
    }
}

#[test]
fn the_size_of_the_stack_is_kept() {
    let scene = Scene::new();
    scene.import_shell("", "sys.stack.size = '64M'");
    scene.imported("ulimit -s").prints("65536\n");
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in: {text}"));
}

#[test]
fn gramines_defaults_are_granted_and_said() {
    let scene = Scene::new();
    let notes = scene.file("beside", "here").import_shell("", "");
    assert_has(&notes, &["granted: all networking", "granted: the current directory"]);
    assert_has(&scene.converted(), &["# granted: all networking", r#"connect = ["any"]"#]);
    scene.imported("echo $(cat /beside) $(id -u) $PWD $HOME; echo new >made").prints("here 0 /\n");
    assert_eq!(scene.read("made"), b"new\n");
}

#[test]
fn the_program_starts_as_it_would_under_gramine() {
    let scene = Scene::new();
    scene.file("words", "name\0-c\0echo $0 $A $B $C $SECRET $(id -u):$(id -g) $PWD\0");
    scene.file("variables", "A=file\0B=file\0").link("work/shell", "/bin/sh");
    let template = r#"
        libos.entrypoint = "shell"
        fs.start_dir = "/work"
        [loader]
        uid = 7
        gid = 0x10
        argv_src_file = "file:words"
        env_src_file = "file:variables"
        env = { B = "b", C = { value = "c" }, SECRET = { passthrough = true } }"#;
    scene.import(template, &[]).exits(0);
    scene.run(&["-m", "app.toml"]).prints("name file b c hush 7:16 /work\n");
    assert!(!scene.converted().contains("hush"));
}

#[test]
fn trusted_files_are_read_only_and_can_be_pinned() {
    let scene = Scene::new();
    scene.file("conf/a", "1").file("conf/log", "").file("one", "2");
    let keys = r#"sgx.trusted_files = ["file:conf/", { uri = "file:one" }, "file:/bin/sh"]
                  sgx.allowed_files = ["file:conf/log"]"#;
    let notes = scene.import_shell(r#"{ path = "/etc/app", uri = "file:conf" }"#, keys);
    assert_has(&scene.converted(), &[r#"include = ["/bin/sh"]"#]);
    scene.imported("cat /etc/app/a /one; echo >>/etc/app/log").prints("12");
    assert_has(&scene.imported("echo >/etc/app/a").stderr, &["Read-only"]);
    if !notes.contains("no namespaces") {
        scene.clathra(&["lock", "app.toml", "-o", "app.toml"]).prints("");
        assert_has(&scene.file("one", "3").imported("cat /one").stderr, &["Input/output"]);
    }
}

#[test]
fn a_host_without_namespaces_gets_a_manifest_that_it_can_run() {
    let scene = Scene::new();
    scene.file("one", "1").file("app.template", format!("{SHELL}sgx.trusted_files = ['file:one']"));
    let without = |words: &[&str]| Ran::from(scene.command(words).env("CLATHRA_NAMESPACES", "off"));
    let notes = without(&["import-gramine", "app.template", "-o", "app.toml"]).exits(0).stderr;
    assert_has(&notes, &["no namespaces"]);
    without(&["run", "-m", "app.toml", "--", "-c", "cat one"]).prints("1");
}

#[test]
fn a_directory_that_was_hashed_file_by_file_is_one_mount() {
    let scene = Scene::new();
    scene.file("site/a", "").file("site/b", "");
    let keys = "sgx.trusted_files = [{% for name in 'ab' %}
        { uri = 'file:site/{{ name }}', sha256 = '00' }, {% endfor %}]
        fs.root = { type = 'tmpfs' }";
    let notes = scene.import_shell("{ path = '/srv', uri = 'file:site' }", keys);
    assert_has(&notes, &["left out: sgx.trusted_files[].sha256"]);
    assert_has(&scene.converted(), &["kind = \"trusted\"\npath = \"/srv\"\nhost = \"site\""]);
}

#[test]
fn the_roots_own_lib_and_bin_do_not_hide_the_systems() {
    let scene = Scene::new();
    scene.file("lib/mine", "").file("bin/mine", "").import_shell("", "");
    scene.imported("echo fine | cat").prints("fine\n");
}

#[test]
fn the_systems_files_never_become_writable() {
    let scene = Scene::new();
    let keys = "sgx.allowed_files = ['file:/etc/passwd']";
    let notes = scene.import_shell("{ path = '/etc', uri = 'file:/etc' }", keys);
    assert_has(&notes, &["stay read-only"]);
    assert_has(&scene.converted(), &["kind = \"ro\"\npath = \"/etc\""]);
}

#[test]
fn encrypted_mounts_get_keys_and_no_key_is_copied() {
    let scene = Scene::new();
    let mounts = "{% for name in ['_sgx_mrenclave', '_sgx_mrsigner', 'sent', 'inline'] %}
        { type = 'encrypted', path = '/{{ name }}', uri = 'file:{{ name }}', key_name = '{{ name }}' },
        {% endfor %}";
    let template = format!(
        "libos.entrypoint = '/a'\nfs.mounts = [{mounts}]\nfs.insecure__keys.inline = 'ffeeddcc'"
    );
    let notes = scene.import(&template, &[]).exits(0).stderr;
    let keys = ["\"sgx:mrenclave\"", "\"sgx:mrsigner\"", "\"provisioned:sent\"", "inline.key\""];
    assert_has(&scene.converted(), &keys);
    assert_has(&notes, &["keygen --storage", "warning: it will not run yet"]);
    assert!(!(notes + &scene.converted()).contains("ffeeddcc"));
}

#[test]
fn each_key_is_converted_or_named() {
    let scene = Scene::new();
    let mounts =
        "{ path = '/t', type = 'tmpfs', colour = 1 }, { path = '/z', uri = 'dev:/dev/zero' },
                  { path = '/dev/shm', type = 'untrusted_shm', uri = 'dev:/dev/shm' }";
    let keys = r#"
        sgx = { debug = true, isvprodid = 3, isvsvn = 4, enclave_size = "1024M", max_threads = 8 }
        sys.ioctl_structs.mine = [{ size = 8 }]
        sys.disallow_subprocesses = true
        "new\nversion = 2".key = 1"#;
    let notes = scene.import_shell(mounts, keys);
    let named = [
        "left out: fs.mounts[2].colour: Gramine's manifest syntax has no such key",
        "left out: fs.mounts[3] at \"/z\"",
        "left out: fs.mounts[4] at \"/dev/shm\"",
        "left out: sgx.max_threads: ",
        "left out: sys.ioctl_structs: ",
        "left out: sys.disallow_subprocesses: ",
        r"left out: new\nversion = 2.key: ",
    ];
    assert_has(&notes, &named);
    assert_has(&scene.converted(), &named);
    assert_has(&scene.converted(), &["size = \"1G\"\ndebug = true\nproduct_id = 3\nsvn = 4"]);
    scene.imported("ls /t").prints("");
}

#[test]
fn a_template_has_gramines_functions() {
    let scene = Scene::new();
    let value = "{{ env.LANG }} {{ env.get('NONE', 'b') }} {{ flag and '/usr'.is_dir() and 'c' }} \
        {{ gramine.runtimedir('musl').endswith('/musl') and 'd' }} \
        {{ ldd('/bin/sh') | select('endingwith', '/libc.so.6') | list | length }}";
    scene.import(&format!("{SHELL}loader.env.V = \"{value}\""), &["-Dflag"]).exits(0);
    scene.imported("echo $V").prints("C b c d 1\n");
}

#[test]
fn a_program_that_a_template_runs_cannot_change_the_host() {
    let scene = Scene::new();
    scene.executable(
        "env/bin/python",
        "#!/bin/sh\ntouch made 2>/dev/null; echo '[\"/usr\", \"/no\"]'",
    );
    scene.import_shell("", "loader.env.V = \"{{ python.get_sys_path('env/bin/python') | join }}\"");
    scene.imported("echo $V").prints("/usr\n");
    assert!(fs::metadata(scene.path("made")).is_err());
}

#[test]
fn the_way_a_template_was_saved_changes_nothing() {
    let scene = Scene::new();
    let template = format!("{}loader.env.V = '''a\nb'''\n", SHELL.trim_start());
    scene.import(&template, &[]).exits(0);
    let plain = scene.converted();
    scene.import(&format!("\u{feff}{}", template.replace('\n', "\r\n")), &[]).exits(0);
    assert_eq!(scene.converted(), plain);
}

#[test]
fn the_manifest_may_go_to_another_directory() {
    let scene = Scene::new();
    scene.file("beside", "here").file("out/.keep", "").file("app.template", SHELL);
    scene.clathra(&["import-gramine", "app.template", "-o", "out/app.toml"]).exits(0);
    scene.run(&["-m", "out/app.toml", "--", "-c", "cat /beside"]).prints("here");
    let ran = scene.clathra(&["import-gramine", "app.template", "-o", "./app.template"]);
    ran.refuses(125, &["would replace"]);
}

#[test]
fn bad_input_is_refused_at_its_line_and_writes_nothing() {
    let scene = Scene::new();
    let nested = format!("a = {}", "[".repeat(10_000));
    for (third_line, parts) in [
        ("a = '{{ arch }}'", &["unknown template variable", "-D arch=", "app.template:3"][..]),
        ("{% if edmm %}{% endif %}", &["-D edmm=", "app.template:3"]),
        ("a = '{{ env.NONE }}'", &["NONE", "env.get", "app.template:3"]),
        ("a = '{{ gramine.nothing }}'", &["nothing", "app.template:3"]),
        ("{% for %}", &["app.template:3"]),
        ("{% include '/etc/passwd' %}", &["app.template:3"]),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            &["steps"],
        ),
        ("# {{ 'x' * 20000000 }}", &["16 MiB"]),
        ("a = = 1", &["not TOML", "app.template:3"]),
        (&nested, &["not TOML"]),
        ("loader.uid = -1", &["loader.uid: expected a whole number", "app.template:3"]),
        ("loader.env.A = { passthrough = false }", &["loader.env.A", "app.template:3"]),
        ("fs.mounts = [{ path = 'a', uri = 'file:a' }]", &["must start with `/`"]),
        ("fs.mounts = [{ path = '/a', uri = 'a' }]", &["fs.mounts[0].uri", "`file:`"]),
        ("loader = { argv = [], insecure__use_cmdline_argv = true }", &["two ways"]),
    ] {
        let template = format!("libos.entrypoint = '/a'\n# {{{{ 'a\\n#' * 5 }}}}\n{third_line}");
        scene.import(&template, &[]).refuses(125, parts);
    }
    scene.import("version = 1", &[]).refuses(125, &["libos.entrypoint"]);
    assert!(fs::metadata(scene.path("app.toml")).is_err());
}
