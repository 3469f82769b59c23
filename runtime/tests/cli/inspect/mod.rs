//! `clathra inspect`.

mod analysis;
mod kernel;
mod packages;

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::scene::Scene;

/// A program with no library, which takes no time to analyse.
const BARE: &str = "-nostdlib -static -O2";

/// The source of a `BARE` program that makes these calls.
fn calling(numbers: &[u32]) -> String {
    let call = |number| format!(r#"asm volatile("syscall" :: "a"({number}) : "rcx", "r11");"#);
    format!("void _start(void) {{ {} for (;;); }}", numbers.iter().map(call).collect::<String>())
}

fn build(scene: &Scene, name: &str, options: &str, source: &str) {
    scene.file("source.c", source);
    let mut compiler = Command::new("cc");
    compiler.args(["-w", "-D_GNU_SOURCE", "source.c", "-o", name]).args(options.split_whitespace());
    assert!(compiler.current_dir(scene.path("")).status().unwrap().success());
}

fn report(scene: &Scene, arguments: &[&str]) -> Value {
    let output = scene.clathra(&[&["inspect", "--json"], arguments].concat()).output();
    serde_json::from_str(&output).unwrap()
}

/// A list has each of the words `present`, and none of `absent`.
#[track_caller]
fn assert_lists(list: &Value, present: &str, absent: &str) {
    let has = |word: &&str| list.as_array().unwrap().contains(&json!(word));
    let mut wrong: Vec<_> = present.split_whitespace().filter(|word| !has(word)).collect();
    wrong.extend(absent.split_whitespace().filter(has));
    assert!(wrong.is_empty(), "wrong about {wrong:?}: {list}");
}

#[test]
fn several_programs_give_their_union_and_each_its_own() {
    let scene = Scene::new();
    build(&scene, "a", BARE, &calling(&[0, 9]));
    build(&scene, "b", BARE, &calling(&[0, 184, 999]));
    let both = report(&scene, &["./a", "./b"]);
    assert_eq!(both["syscalls"], json!(["mmap", "read", "syscall_0x3e7", "tuxcall"]));
    assert_eq!(both["unsupported"], json!(["syscall_0x3e7", "tuxcall"]));
    assert_eq!(both["partial"], json!(["mmap"]));
    assert_eq!(both["programs"][0]["syscalls"], json!(["mmap", "read"]));
    scene.clathra(&["inspect", "./a"]).prints(
        "./a\n  system calls, supported (1)\n    read\n  system calls, supported in part (1)\n    mmap\n",
    );
}

#[test]
fn a_script_stands_for_its_interpreters() {
    let scene = Scene::new();
    build(&scene, "env", BARE, &calling(&[59]));
    build(&scene, "shell", BARE, &calling(&[0]));
    scene.file("script", "#!./env -S A=b ./shell -x\n").file("orphan", "#!/no/such\x1bthing\n");
    assert_eq!(report(&scene, &["./script"])["syscalls"], json!(["execve", "read"]));
    assert_eq!(report(&scene, &["./orphan"])["missing"], json!([r"/no/such\u{1b}thing"]));
}

#[test]
fn a_modules_imports_are_judged_by_the_engine() {
    let scene = Scene::new();
    scene.file(
        "a.wat",
        r#"(module
          (import "wasi_snapshot_preview1" "fd_close" (func (param i32) (result i32)))
          (import "wasi_snapshot_preview1" "fd_shred" (func))
          (import "wali" "SYS_getpid" (func (result i32)))
          (import "wali" "SYS_ptrace" (func (result i32)))
          (import "env" "bell\07" (func)) (import "env" "bell\07" (func)))"#,
    );
    let report = report(&scene, &["a.wat"]);
    let lacking = [r"env.bell\u{7}", "wali.SYS_ptrace", "wasi_snapshot_preview1.fd_shred"];
    assert_eq!(report["imports"]["unsupported"], json!(lacking));
    assert_lists(&report["imports"]["used"], "wasi_snapshot_preview1.fd_close wali.SYS_getpid", "");
    assert_eq!(report["syscalls"], json!(["getpid", "ptrace"]));
    assert_eq!(report["unsupported"], json!(["ptrace"]));
}

#[test]
fn a_components_imports_are_judged_by_the_engine() {
    let scene = Scene::new();
    let provided = ["wasi:cli/exit@0.2.0", "wasi:http/types@0.2.3"];
    let lacking = ["wasi:cli/exit@0.3.0", "wasi:keyvalue/store@0.2.0"];
    let import = |name| format!(r#"(import "{name}" (instance))"#);
    let imports: String = provided.iter().chain(&lacking).map(import).collect();
    scene.file("a.wat", format!(r#"(component (component (import "inner" (func))) {imports})"#));
    let imports = &report(&scene, &["a.wat"])["imports"];
    assert_eq!(imports["unsupported"], json!(lacking));
    assert_eq!(imports["used"].as_array().unwrap().len(), 4);
}

#[test]
fn what_cannot_be_analysed_is_refused_with_the_reason() {
    let scene = Scene::new();
    build(&scene, "whole", BARE, &calling(&[0]));
    build(&scene, "object", "-c", "int x;");
    scene.file("cut", &scene.read("whole")[..200]).file("text", "hello").file("loop", "#!./loop");
    scene.file("32", b"\x7fELF\x01\x01\x01").file("wasm", b"\0asm\x01\0\0\0\x02\x7f");
    scene.file("huge", scene.read("whole")).file("wat", "(module\n(oops");
    File::options().write(true).open(scene.path("huge")).unwrap().set_len(1 << 36).unwrap();
    assert!(Command::new("mkfifo").arg(scene.path("fifo")).status().unwrap().success());
    let cases = [
        ("./cut", "cut short"),
        ("./text", "not an ELF file, a #! script or WebAssembly"),
        ("./loop", "too many scripts"),
        ("./32", "not an ELF file for x86-64"),
        ("./object", "neither a program nor a shared library"),
        ("./wasm", "not a valid WebAssembly module"),
        ("./wat", "not valid WebAssembly text"),
        ("./huge", "more than 1073741824 bytes"),
        ("./fifo", "not a regular file"),
    ];
    for (file, reason) in cases {
        scene.clathra(&["inspect", file]).refuses(125, &[&file[2..], reason]);
    }
    scene.clathra(&["inspect", "./absent"]).refuses(127, &["was not found"]);
}

#[test]
fn no_damage_to_a_file_makes_the_analysis_panic() {
    let scene = Scene::new();
    let source = r#"extern int ioctl(); static int f(int x) { return ioctl(0, x, "/dev/null"); }
        int (*table[])() = {f}; int g(int x) { asm("syscall" :: "a"(x)); return table[x](3); }"#;
    build(&scene, "whole", "-shared -fPIC -Wl,-z,noseparate-code,-z,norelro", source);
    let (whole, mut random) = (scene.read("whole"), fastrand::Rng::with_seed(1));
    let program = footprint::Program { file: scene.path("damaged").into(), ..Default::default() };
    let mut refused = 0;
    for _ in 0..3000 {
        let mut damaged = whole.clone();
        for _ in 0..random.usize(1..8) {
            let (at, width) = (random.usize(..whole.len() - 8), 1 << random.usize(..4));
            damaged[at / width * width..][..width]
                .fill([0, 0xff, random.u8(..)][random.usize(..3)]);
        }
        scene.file("damaged", damaged);
        refused += usize::from(footprint::Analyser::default().footprint(&program).is_err());
    }
    assert!((1..3000).contains(&refused));
}
