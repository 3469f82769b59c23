//! The processes that are left when the first one ends.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::scene::Scene;

#[test]
fn one_that_is_still_writing_finishes() {
    let scene = Scene::new();
    scene.shell(&["--rw", "."], "(sleep 0.3; seq 3 >late) & exit 7").exits(7);
    assert_eq!(scene.read("late"), b"1\n2\n3\n");
}

#[test]
fn those_that_stay_are_asked_to_end_and_counted() {
    let scene = Scene::new();
    let script = "mkfifo /tmp/never; sleep 600 &
                  (trap 'echo saved >state; exit' TERM; read line <>/tmp/never) &
                  (trap '' TERM; exec sleep 600) &";
    let ran = scene.shell(&["--rw", "."], script).exits(0);
    let message = "clathra: killed 3 processes that were still running after the first had ended\n";
    assert_eq!(ran.stderr, message);
    assert_eq!(scene.read("state"), b"saved\n");
}

#[test]
fn a_sandbox_whose_first_process_has_ended_is_not_saved() {
    let (scene, name) = (Scene::new(), format!("ended-{}", std::process::id()));
    let script = "(while kill -0 $$ 2>/dev/null; do :; done; echo; while :; do :; done) &";
    let mut command = scene.command(&["run", "--name", &name, "sh", "-c", script]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).skip_until(b'\n').unwrap();
    scene.clathra(&["checkpoint", &name, "-o", "image"]).exits(125);
    assert!(child.wait().unwrap().success());
}
