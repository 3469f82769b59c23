//! Domains in a checkpoint, and in a sandbox that has split off.

use super::*;
use crate::checkpoint::Named;

const CALLER: &str = r#"
#include <clathra.h>
#include <stdio.h>

static void show(const char *entry, const char *signature) {
    clathra_value value = {0};
    int fault = clathra_call(clathra_find("math", entry, signature), &value);
    printf("%s %d %d\n", entry, fault, value.i32);
}

int main(int argc, char **argv) {
    clathra_call(clathra_find("math", "count", ":i"), &(clathra_value){0});
    FILE *portal = argc > 1 ? fopen("/dev/clathra/move", "w") : stdout;
    if (fputs(argc > 1 ? argv[1] : "ready\n", portal) < 0 || fflush(portal))
        return 1;
    getchar();
    show("count", ":i"), show("hang", ":"), show("count", ":i");
}"#;
const GOES_ON: &str = "count 0 2\nhang -2 0\ncount 0 1\n";

fn scene(main: &str) -> Scene {
    let (scene, table) = (Scene::new(), domain("math", "deadline = \"1s\""));
    scene.file("app/math", math()).set_up(main, &format!("calls = [\"math\"]\n{table}"));
    scene
}

fn native_scene() -> Scene {
    let scene = scene("");
    scene.file("caller.c", CALLER);
    native::compile(&scene, &scene.path("caller.c"), &[]);
    scene
}

fn save_and_restore(scene: &Scene) -> Ran {
    Named::run(scene, &["-m", "app.toml"]).checkpoint(&["-o", "image"]).prints("");
    scene.clathra(&["restore", "--accept-policy", "image"])
}

#[test]
fn a_linux_programs_domains_keep_their_state_and_deadlines_in_a_checkpoint() {
    save_and_restore(&native_scene()).prints(GOES_ON);
}

#[test]
fn a_wasm_programs_domains_do_too() {
    let data = r#"(data #0 "\10\00\00\00\06\00\00\00") (data #16 "ready\n")"#;
    let start = "(drop (call $count)) (drop (call $fd_write #1 #0 #1 #8))
        (drop (call $fd_read #0 #0 #1 #8)) (call $is (call $count) #2)
        (call $hang) (call $is (call $last_fault) #2) (call $is (call $count) #1)";
    save_and_restore(&scene(&program("math.count/:i math.hang/:", data, start))).prints("");
}

#[test]
fn domains_move_with_their_caller() {
    native_scene().run_app(&["--", "ro=/app\n"]).prints(GOES_ON);
}
