//! What comes before a wasm file's first run: its checks, its compilation, and `clathra compile`.

use std::fs;

use crate::scene::Scene;

const EMPTY: &str = r#"(module (func (export "_start")))"#;

fn entries(scene: &Scene) -> usize {
    let entries = fs::read_dir(scene.path(".cache/clathra")).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().extension().is_some_and(|it| it == "code")).count()
}

#[test]
fn a_run_uses_what_compile_has_made() {
    let scene = Scene::new();
    scene.file("m", EMPTY).clathra(&["compile", "m"]).prints("");
    assert_eq!(entries(&scene), 1);
    scene.run(&["./m"]).prints("");
    assert_eq!(entries(&scene), 1);
}

#[test]
fn a_bad_file_does_not_stop_the_others() {
    let scene = Scene::new();
    scene.file("bad", "(module (func i32.add))").file("m", EMPTY);
    scene.clathra(&["compile", "bad", "m"]).refuses(125, &["bad", "not a valid"]);
    assert_eq!(entries(&scene), 1);
    scene.clathra(&["compile", "."]).refuses(125, &["not a regular file"]);
}

#[test]
fn a_file_that_cannot_run_is_not_compiled() {
    let scene = Scene::new();
    for (text, flaw) in [
        (r#"(module (import "env" "f" (func)) (func (export "_start")))"#, r#"imports "env" "f""#),
        ("(module (func))", "--invoke"),
        (r#"(module (func (export "_start") try catch_all end))"#, "-wasm-use-legacy-eh=false"),
    ] {
        scene.file("m", text).run(&["./m"]).refuses(126, &[flaw]);
    }
    assert_eq!(entries(&scene), 0);
}

#[cfg(feature = "embed")]
#[test]
fn wasmtimes_own_output_is_named() {
    let engine = wasmtime::Engine::default();
    let code = engine.precompile_module(&wat::parse_str(EMPTY).unwrap()).unwrap();
    let scene = Scene::new();
    scene
        .file("m.cwasm", code)
        .run(&["./m.cwasm"])
        .refuses(126, &["is a .cwasm", "clathra compile"]);
}

#[test]
fn a_compilation_that_the_time_limit_cuts_short_is_finished() {
    let step = "(local.set 0 (i32.rotl (i32.mul (local.get 0) (local.get 0)) (i32.const 3)))";
    let function = |index| {
        format!(
            "(func (export \"{index}\") (param i32) (result i32) {} (local.get 0))",
            step.repeat(50)
        )
    };
    let scene = Scene::new();
    // How large a module must be depends on the machine.
    let was_cut = [1000, 2000, 4000, 8000, 16_000, 32_000].into_iter().any(|count| {
        let functions: String = (0..count).map(function).collect();
        let text = format!(r#"(module {functions} (func (export "_start")))"#);
        let _ = fs::remove_dir_all(scene.path(".cache"));
        let ran =
            scene.file("m", wat::parse_str(text).unwrap()).run(&["--timeout", "500ms", "./m"]);
        ran.stderr.contains("still being compiled") && ran.status == Some(124)
    });
    assert!(was_cut);
    let is_cached = (0..1200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        entries(&scene) == 1
    });
    assert!(is_cached);
}
