//! Processes, sockets and terminals.

use super::{module, run};
use crate::scene::Scene;

#[test]
fn a_forked_child_has_its_own_memory_and_shares_pipes() {
    let start = "
        (call $is (call $pipe #16) #0)
        (if (i32.eqz (call $fork)) (then
          (i32.store #32 #90)
          (drop (call $write (i32.load #20) #64 #5))
          (drop (call $exit_group #5))))
        (drop (call $write #1 #128 (call $read (i32.load #16) #128 #32)))
        (drop (call $wait4 #-1 #40 #0 #0))
        (call $is (i32.load #40) #0x500)
        (call $is (i32.load #32) #0)";
    let calls = "pipe/1 fork/0 read/3 write/3 wait4/4 exit_group/1";
    run(calls, r#"(data #64 "child")"#, start).prints("child");
}

#[test]
fn execve_gives_an_elf_program_its_arguments_and_environment() {
    let data = r#"(data #16 "/bin/sh\00-c\00echo $A\00A=b\00")
        (data #64 "\10\00\00\00\18\00\00\00\1b\00\00\00\00\00\00\00\23")"#;
    run("execve/3", data, "(drop (call $execve #16 #64 #80))").prints("b\n");
}

#[test]
fn execve_gives_a_wasm_program_its_arguments_and_environment() {
    let data = r#"(data #16 "./next\00word\00A=b\00B=c\00")
        (data #64 "\10\00\00\00\17\00\00\00\00\00\00\00\1c\00\00\00\20")"#;
    let first = module("execve/3", data, "(drop (call $execve #16 #64 #76))");
    let calls = "__cl_get_argc/0 __cl_get_argv_len/1 __cl_copy_argv/2 __get_init_envfile/2
        open/3 read/3 write/3";
    let start = "
        (call $is (call $__cl_get_argc) #2)
        (call $is (call $__cl_get_argv_len #2) #-22)
        (drop (call $__cl_copy_argv #16 #1))
        (drop (call $write #1 #16 (call $__cl_get_argv_len #1)))
        (call $is (call $__get_init_envfile #64 #64) #1)
        (drop (call $write #1 #128 (call $read (call $open #64 #0 #0) #128 #64)))";
    let scene = Scene::new();
    scene.file("first", first).executable("next", module(calls, "", start));
    scene.run(&["--ro", ".", "./first"]).prints("wordA=b\nB=c\n");
    let ran = scene.run(&["--env", "KEY=two\nlines", "./next"]);
    ran.refuses(126, &["\"KEY\", which holds a newline"]);
}

#[test]
fn a_descriptor_passes_through_a_socket() {
    // A header with one buffer at 128, and 24 bytes of control data at 192 that hold descriptor 1.
    let data = r#"(data #72 "\80\00\00\00\01\00\00\00\00\00\00\00\c0\00\00\00\18")
        (data #128 "\a0\00\00\00\02") (data #160 "hi")
        (data #192 "\14\00\00\00\00\00\00\00\01\00\00\00\01\00\00\00\01")"#;
    let start = "
        (call $is (call $socketpair #1 #1 #0 #16) #0)
        (call $is (call $sendmsg (i32.load #16) #64 #0) #2)
        (i32.store #128 #168)
        (call $is (call $recvmsg (i32.load #20) #64 #0) #2)
        (call $is (i32.eq (i32.load #208) #1) #0)
        (drop (call $write (i32.load #208) #168 #2))";
    run("socketpair/4 sendmsg/3 recvmsg/3 write/3", data, start).prints("hi");
}

#[test]
fn a_loopback_listener_reports_its_address_and_accepts() {
    let start = "
        (local.set $x (call $socket #2 #1 #0))
        (call $is (call $bind (local.get $x) #16 #16) #0)
        (call $is (call $listen (local.get $x) #1) #0)
        (i32.store #8 #100)
        (call $is (call $getsockname (local.get $x) #64 #8) #0)
        (call $is (i32.load #8) #16)
        (local.set $y (call $socket #2 #1 #0))
        (call $is (call $connect (local.get $y) #64 #16) #0)
        (call $is (call $write (local.get $y) #16 #3) #3)
        (call $is (call $read (call $accept (local.get $x) #0 #0) #200 #9) #3)";
    let calls = "socket/3 bind/3 listen/2 getsockname/3 connect/3 accept/3 read/3 write/3";
    run(calls, r#"(data #16 "\02\00\00\00\7f\00\00\01")"#, start).prints("");
}

#[test]
fn a_terminal_keeps_its_size() {
    let start = "
        (local.set $x (call $open #16 #2 #0))
        (i32.store #64 #0x500018)
        (call $is (call $ioctl (local.get $x) #0x5414 #64) #0)
        (call $is (call $ioctl (local.get $x) #0x5413 #80) #0)
        (call $is (i32.load #80) #0x500018)";
    run("open/3 ioctl/3", r#"(data #16 "/dev/ptmx")"#, start).prints("");
}

#[test]
fn calls_and_requests_that_would_change_the_engine_are_refused() {
    let start = "
        (call $is (call $arch_prctl #0x1002 #16) #-38)
        (call $is (call $clone #0 #0) #-38)
        (call $is (call $rt_sigreturn #0) #-38)
        (call $is (call $prctl #59 #0) #-22)
        (call $is (call $ioctl #1 #0x8912 #16) #-25)
        (call $is (call $setsockopt (call $socket #1 #1 #0) #1 #26 #16 #16) #-92)";
    let calls = "arch_prctl/2 clone/2 rt_sigreturn/1 prctl/2 ioctl/3 socket/3 setsockopt/5";
    run(calls, "", start).prints("");
}

#[test]
fn an_import_that_is_no_call_of_linux_is_refused() {
    run("juggle/0", "", "").refuses(126, &["SYS_juggle"]);
}

#[test]
fn a_truncated_module_is_refused() {
    let start = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x02\x0a\x01\x04wali\x01x\0\0\x0a\x7f\x01";
    Scene::new().file("guest", start).run(&["./guest"]).refuses(126, &["not a valid"]);
}
