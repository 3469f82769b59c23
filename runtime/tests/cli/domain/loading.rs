//! What is refused before anything runs, and what `check` says.

use super::*;

fn calling_math() -> String {
    format!("calls = [\"math\"]\n{}", domain("math", ""))
}

#[test]
fn an_import_must_be_granted_and_have_the_exports_type() {
    let scene = Scene::new();
    scene.file("app/math", math());
    let refusals = [
        ("math.divide/ii:i", domain("math", ""), &["\"math\" \"divide\"", "`calls`"][..]),
        ("math.divide/il:i", calling_math(), &["as \"il:i\"", "as \"ii:i\""]),
        ("math.divide/ii:", calling_math(), &["as \"ii:\""]),
        ("math.memory/:", calling_math(), &["no entry point"]),
        ("other.divide/ii:i", calling_math(), &["\"other\"", "does not provide"]),
        ("clathra.connect/ii:i", calling_math(), &["\"connect\"", "does not provide"]),
    ];
    for (import, rest, parts) in refusals {
        scene.set_up(&program(import, "", ""), &rest).run_app(&[]).refuses(126, parts);
    }
    let thief = r#"(module (import "math" "memory" (memory 1)) (func (export "_start")))"#;
    scene.set_up(thief, &calling_math()).run_app(&[]).refuses(126, &["no entry point"]);
}

#[test]
fn a_domains_own_module_is_judged_at_load() {
    let scene = Scene::new();
    let rest = format!("calls = [\"d\"]\n{}{}", domain("d", ""), domain("math", ""));
    scene.file("app/math", math()).set_up(&program("clathra.last_fault/:i", "", ""), &rest);
    let modules = [
        (module("math.divide/ii:i", ""), "may not call that domain"),
        (module("clathra.renew/iiii:i", ""), "\"renew\""),
        (module("clathra.revoke/iiii:i", ""), "\"revoke\""),
        (module("wali.SYS_fork/:i", ""), "\"wali\""),
        (module("clathra.last_fault/:l", ""), "last_fault"),
        ("(module (memory 1 1 shared))".into(), "not a valid WebAssembly module"),
        ("(component)".into(), "must be a module"),
        ("#!/bin/sh".into(), "not valid WebAssembly"),
    ];
    for (module, flaw) in modules {
        scene.file("app/d", module).run_app(&[]).refuses(126, &["domain \"d\"", flaw]);
    }
}

#[test]
fn a_mistake_in_a_table_is_shown_at_its_place() {
    let scene = Scene::new();
    scene.file("app/math", math()).file("app/inner/file", "").link("app/link", "inner");
    let mistakes = [
        ("calls = [\"maths\"]".into(), "no domain named \"maths\""),
        (domain("math", "calls = [\"x\"]"), "no domain named \"x\""),
        (domain("math", "").repeat(2), "two domains"),
        (domain("wali", ""), "kept for"),
        (domain("a b", ""), "letters, digits"),
        (domain("math", "dedline = \"1s\""), "`deadline`"),
        (domain("math", "connect = [\"db.test:80\"]"), "host name"),
        (domain("math", "ro = [\"/app/inner\"]\nrw = [\"/app\"]"), "cannot lie in"),
        (domain("absent", ""), "not in the guest's view"),
        (domain("math", "ro = [\"/srv\"]"), "not in the guest's view"),
        (domain("math", "ro = [\"/app/inner/file\"]"), "not a directory"),
        (domain("math", "ro = [\"/app/link\"]"), "through a link"),
        (domain("math", "rw = [\"/app\"]"), "replace \"/app/math\""),
        (domain("math", "ro = [\"/\"]"), "/proc"),
        (domain("math", "rw = [\"/proc/1\"]"), "/proc"),
        ((0..65).map(|it| domain(&format!("d{it}"), "")).collect(), "at most 64"),
    ];
    for (rest, flaw) in mistakes {
        scene.set_up("", &rest).clathra(&["check", "app.toml"]).refuses(125, &[flaw, "app.toml:"]);
    }
}

#[test]
fn check_prints_what_each_domain_gets() {
    let keys = "ro = [\"/app\"]\nrw = [\"/tmp\"]\nconnect = [\"127.0.0.1:80\"]\ncalls = [\"math\"]";
    let tables = domain("d", &format!("{keys}\ndeadline = \"5ms\"\nfault_isolation = false"))
        + &domain("math", "memory = \"1M\"\nfault_isolation = false");
    let scene = Scene::new();
    scene.file("app/math", "").file("app/d", "").set_up("", &format!("calls = [\"d\"]\n{tables}"));
    let output = scene.clathra(&["check", "app.toml"]).output();
    let expected = "calls      d
domain     d from /app/d
           memory 256M
           deadline 5ms
           ro /app
           rw /tmp
           connect 127.0.0.1:80
           calls math, directly
domain     math from /app/math
           memory 1M
           deadline 30s
";
    assert!(output.ends_with(expected), "{output}");
}

#[test]
fn domains_need_room_for_one_thread() {
    let scene = Scene::new();
    let main = program("math.count/:i", "", "(call $is (call $count) #1)");
    // Without the cache, the engine compiles for itself, and has no room for workers.
    scene.file("app/math", math()).set_up(&main, &calling_math());
    let run = |most| {
        let mut command = scene.command(&["run", "-m", "app.toml", "--max-procs", most]);
        Ran::from(command.env_remove("XDG_CACHE_HOME").env_remove("HOME"))
    };
    run("1").refuses(126, &["cannot start a thread"]);
    run("2").prints("");
}

#[test]
fn text_may_start_with_a_byte_order_mark() {
    let scene = Scene::new();
    let main = program("math.count/:i", "", "(call $is (call $count) #1)");
    scene.file("app/math", format!("\u{feff}{}", math()));
    scene.set_up(&main, &calling_math()).passes();
    scene.clathra(&["pack", "app.toml", "-o", "app.pack"]).prints("");
    assert!(scene.clathra(&["check", "app.pack"]).output().contains("compiled   2 modules"));
}
