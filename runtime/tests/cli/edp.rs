//! `run FILE.sgxs`, on enclaves of a few instructions. `just conformance edp` runs a real one.

use clathra_sgx::{Blueprint, Run, signature};
use sgx_isa::{PageType, SecinfoFlags, Tcs};

use crate::scene::{Ran, Scene};

/// `mov edi, 10; mov rbx, rcx; mov eax, 4; enclu`: the usercall `exit`, which fails if `rsi` is set.
const EXIT: &[u8] = b"\xbf\x0a\0\0\0\x48\x89\xcb\xb8\x04\0\0\0\x0f\x01\xd7";
/// `dec esi`, which leaves the number of arguments after the name.
const COUNT_ARGUMENTS: &[u8] = b"\xff\xce";

fn enclave(code: &[u8]) -> Blueprint {
    let tcs = Tcs { ossa: 0x2000, nssa: 1, ..Tcs::default() };
    let readable = SecinfoFlags::from(PageType::Reg) | SecinfoFlags::R;
    let page = |offset, flags, measured| Run { offset, length: 0x1000, flags, measured };
    let runs = vec![
        page(0, readable | SecinfoFlags::X, Some(code.to_vec())),
        page(0x1000, PageType::Tcs.into(), Some(AsRef::<[u8]>::as_ref(&tcs).to_vec())),
        page(0x2000, readable | SecinfoFlags::W, None),
    ];
    Blueprint { size: 0x4000, ssa_frame_pages: 1, runs }
}

fn counter() -> Blueprint {
    enclave(&[COUNT_ARGUMENTS, EXIT].concat())
}

fn scene_with(blueprint: &Blueprint) -> Scene {
    let (scene, mut sgxs) = (Scene::new(), Vec::new());
    blueprint.write_sgxs(&mut sgxs).unwrap();
    scene.file("app.sgxs", sgxs);
    scene
}

fn run(scene: &Scene, arguments: &[&str]) -> Ran {
    let is_hardware = std::env::var("CLATHRA_TEST_SGX").is_ok_and(|value| value == "hardware");
    scene.run(&[&["--backend", if is_hardware { "sgx" } else { "sgx-sim" }], arguments].concat())
}

#[test]
fn an_enclave_is_told_by_its_content_and_gets_its_arguments() {
    let scene = scene_with(&counter());
    scene.file("app", scene.read("app.sgxs"));
    run(&scene, &["app"]).exits(0);
    run(&scene, &["app", "--trace"]).exits(1);
}

#[test]
fn the_simulator_says_what_it_is_in_one_line() {
    let said = scene_with(&counter()).run(&["--backend", "sgx-sim", "app.sgxs"]).exits(0).stderr;
    assert!(said.contains("simulation") && said.lines().count() == 1, "{said}");
}

#[test]
fn the_default_is_hardware_and_never_falls_back() {
    let ran = scene_with(&counter()).run(&["app.sgxs"]);
    match clathra_sgx::machine::Machine::Hardware.check() {
        Ok(()) => ran.prints(""),
        Err(_) => ran.refuses(125, &["SGX is not available", "--backend sgx-sim"]),
    }
}

#[test]
fn a_signature_beside_it_is_used() {
    let scene = scene_with(&counter());
    scene.file("app.sig", signature::unsigned(counter().measure()));
    run(&scene, &["app.sgxs"]).exits(0);
    scene.file("app.sig", signature::unsigned(enclave(EXIT).measure()));
    run(&scene, &["app.sgxs"]).refuses(126, &["EINIT", "signature"]);
    scene.file("app.sig", "short");
    run(&scene, &["app.sgxs"]).refuses(126, &["5 bytes"]);
}

#[test]
fn options_that_cannot_apply_are_refused() {
    let scene = scene_with(&counter());
    for option in ["--trace", "--stats=out", "--ro=/usr", "--env=A=b", "--memory=1G", "--user=1"] {
        run(&scene, &[option, "app.sgxs"]).refuses(125, &["does not apply"]);
    }
    scene.run(&["--backend", "linux", "app.sgxs"]).refuses(126, &["SGX enclave"]);
}

#[test]
fn a_damaged_file_is_refused() {
    let scene = scene_with(&counter());
    let whole = scene.read("app.sgxs");
    // Within a record, with no page, within a page, and with no TCS.
    for length in [20, 64, 128 + 320, 128 + 16 * 320] {
        scene.file("app.sgxs", &whole[..length]);
        run(&scene, &["app.sgxs"]).refuses(126, &["SGXS form is not valid"]);
    }
}

#[test]
fn an_exception_a_time_limit_and_an_unknown_usercall_end_it() {
    run(&scene_with(&enclave(b"\x0f\x0b")), &["app.sgxs"]).refuses(134, &["exception"]);
    let spinning = scene_with(&enclave(b"\xeb\xfe"));
    run(&spinning, &["--timeout", "100ms", "app.sgxs"]).refuses(124, &["time limit"]);
    let mut unknown = EXIT.to_vec();
    unknown[1] = 99;
    run(&scene_with(&enclave(&unknown)), &["app.sgxs"]).refuses(125, &["invalid usercall"]);
}
