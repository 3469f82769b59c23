//! From `create` to `delete`.

use std::fs::{self, DirBuilder};
use std::io::{IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde_json::{Value, json};

use super::{Bundle, IDLE, eventually};
use crate::scene::{Ran, Scene};

#[test]
fn a_program_runs_only_once_it_is_started() {
    let bundle = Bundle::new("echo ran").with("annotations", json!({"tier": "web"}));
    let state = bundle.create().state();
    assert_eq!(
        (&state["status"], &state["annotations"]["tier"]),
        (&json!("created"), &json!("web"))
    );
    assert_eq!(state["pid"].to_string().as_bytes(), bundle.scene.read("pid"));
    bundle.exec(&[], "true").prints("");
    assert_eq!(bundle.out(), "");

    bundle.oci("start ID").prints("");
    bundle.wait_until_stopped();
    assert_eq!(bundle.out(), "ran\n");
    bundle.oci("start ID").refuses(125, &["it is stopped"]);
    bundle.oci("kill ID").refuses(125, &["container not running"]);
    bundle.oci("delete ID").prints("");
    bundle.oci("state ID").refuses(125, &["does not exist"]);
}

#[test]
fn run_gives_the_guests_status_and_leaves_nothing() {
    Bundle::new("kill -ABRT $$").run().exits(134);
    let bundle = Bundle::new("exit 7");
    bundle.run().exits(7);
    bundle.oci("list --format json").prints("[]\n");
}

#[test]
fn create_fails_for_a_program_that_cannot_run() {
    let refuses = |program: &str, status, why| {
        let bundle = Bundle::new("").with("process.args", json!([program]));
        bundle.saved().oci("--log log --log-format json create ID").refuses(status, &[why]);
        let line: Value = serde_json::from_slice(&bundle.scene.read("log")).unwrap();
        assert!(line["level"] == "error" && line["msg"].as_str().unwrap().contains(why));
        bundle.oci("list --quiet").prints("");
    };
    refuses("absent", 127, "executable file not found in $PATH");
    refuses("/absent", 127, "no such file or directory");
    refuses("/etc/passwd", 126, "permission denied");
}

#[test]
fn any_signal_reaches_the_first_process() {
    let bundle = Bundle::new(&format!("trap 'echo alarm' ALRM; trap 'echo 40; exit' 40; {IDLE}"));
    bundle.start().oci("kill ID SIGALRM").prints("");
    eventually(|| bundle.out() == "up\nalarm\n");
    bundle.oci("kill ID 40").prints("");
    bundle.wait_until_stopped();
    assert_eq!(bundle.out(), "up\nalarm\n40\n");
}

#[test]
fn with_all_a_signal_reaches_the_others_too() {
    let bundle = Bundle::new("trap : TERM; sh -c 'echo up; exec sleep 1000' 2>&-; echo $?");
    bundle.start().oci("kill --all ID TERM").prints("");
    bundle.wait_until_stopped();
    assert!(bundle.out().ends_with("143\n"), "{}", bundle.out());
}

#[test]
fn only_force_deletes_a_running_container() {
    let bundle = Bundle::new(IDLE).with("process.user", json!({"uid": 7, "gid": 7}));
    bundle.start().oci("delete ID").refuses(125, &["it is running"]);
    let pids: Vec<u32> = serde_json::from_str(&bundle.oci("ps --format json ID").output()).unwrap();
    assert!(pids.len() >= 3, "a monitor, a zygote and a guest: {pids:?}");
    bundle.oci("delete --force ID").prints("");
    let is_gone = |pid| fs::read_link(format!("/proc/{pid}/ns/net")).is_err();
    eventually(|| pids.iter().all(is_gone));
    bundle.oci("delete --force ID").prints("");
}

#[test]
fn of_several_creators_one_gets_the_id() {
    let bundle = Bundle::new("");
    let spawn = |_| {
        let mut create = bundle.command(&["create", &bundle.id]);
        create.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    bundle.saved();
    let statuses = [(); 4].map(spawn).map(|mut child| child.wait().unwrap().success());
    assert_eq!(statuses.iter().filter(|&&succeeded| succeeded).count(), 1);
    assert_eq!(bundle.state()["status"], "created");
}

/// Its monitor has a number that is in use, but by another process.
#[test]
fn a_stored_state_is_read_and_its_number_is_not_trusted() {
    let bundle = Bundle::new("");
    let directory = format!("state/{}", bundle.id);
    DirBuilder::new().recursive(true).mode(0o700).create(bundle.scene.path(&directory)).unwrap();
    let mut record: Value =
        serde_json::from_str(include_str!("../../fixtures/container-1/state.json")).unwrap();
    let mut bystander = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    record["monitor"]["pid"] = bystander.id().into();
    bundle.scene.file(&format!("{directory}/state.json"), record.to_string());

    let state = bundle.state();
    assert_eq!((&state["status"], &state["bundle"]), (&json!("stopped"), &json!("/srv/box")));
    bundle.oci("kill ID KILL").refuses(125, &["container not running"]);
    bundle.oci("delete --force ID").exits(0);
    assert!(bystander.wait().unwrap().success());
}

#[test]
fn hooks_get_the_state_in_turn() {
    let bundle = Bundle::new("");
    let script = format!("/bin/cat >>{0}; echo >>{0}", bundle.scene.path("states"));
    let hook = json!([{"path": "/bin/sh", "args": ["sh", "-c", script]}]);
    let bundle = bundle.with("hooks", json!({"createRuntime": hook, "poststop": hook}));
    bundle.run().prints("");
    let states = bundle.scene.read("states");
    let states = serde_json::Deserializer::from_slice(&states).into_iter::<Value>();
    let statuses: Vec<_> = states.map(|state| state.unwrap()["status"].clone()).collect();
    assert_eq!(statuses, ["creating", "stopped"]);
}

#[test]
fn a_hook_that_fails_undoes_the_container() {
    let hook = json!([{"path": "/bin/sh", "args": ["sh", "-c", "echo no; exit 3"]}]);
    let bundle = Bundle::new("echo ran").with("hooks.prestart", hook);
    bundle.run().refuses(125, &["has failed", ": no"]);
    bundle.oci("list --quiet").prints("");
}

#[test]
fn the_terminal_goes_to_the_console_socket() {
    let bundle = Bundle::new("stty size </dev/tty")
        .with("process.terminal", json!(true))
        .with("process.consoleSize", json!({"height": 11, "width": 77}));
    bundle.saved().oci("create ID").refuses(125, &["--console-socket"]);
    let listener = UnixListener::bind(bundle.scene.path("console")).unwrap();
    bundle.oci("run --detach --console-socket console ID").prints("");

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (socket, mut name) = (listener.accept().unwrap().0, [0; 64]);
    recvmsg(socket, &mut [IoSliceMut::new(&mut name)], &mut control, RecvFlags::CMSG_CLOEXEC)
        .unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut master)) = control.drain().next() else {
        panic!()
    };
    let mut shown = Vec::new();
    // A terminal's end is an error.
    fs::File::from(master.next().unwrap()).read_to_end(&mut shown).unwrap_err();
    assert_eq!(shown, b"11 77\r\n");
}

#[test]
fn a_memory_limit_ends_what_passes_it() {
    let bundle = Bundle::new("head -c 400M /dev/zero | tail >/dev/null");
    bundle.with("linux.resources.memory.limit", json!(64 << 20)).run().exits(137);
}

#[test]
fn under_its_other_name_it_needs_no_subcommand() {
    let scene = Scene::new();
    scene.link("clathra-oci", env!("CARGO_BIN_EXE_clathra"));
    let ask = |argument| Ran::from(Command::new(scene.path("clathra-oci")).arg(argument));
    assert!(ask("--version").output().contains("\nspec: 1."));
    let features: Value = serde_json::from_str(&ask("features").output()).unwrap();
    assert_eq!(features["linux"]["apparmor"]["enabled"], false);
    ask("checkpoint").refuses(125, &[r#"no command "checkpoint""#]);
}
