//! Signal handlers and masks.

use super::run;
use crate::scene::Ran;

const SA_ONSTACK: u32 = 0x0800_0000;
const SA_RESTART: u32 = 0x1000_0000;
const SA_NODEFER: u32 = 0x4000_0000;
const SA_RESETHAND: u32 = 0x8000_0000;

/// Runs `start` with `handler` set for `SIGALRM`. `$soon` has that come in 20 ms.
fn with_handler(flags: u32, calls: &str, handler: &str, start: &str) -> Ran {
    let rest = format!(
        "(global $sp (mut i32) #8192) (table 2 funcref) (elem #1 $handler)
        (func $handler (param $signal i32) (param $info i32) (param i32) {handler})
        (func $soon (i32.store #1048 #20000) (drop (call $setitimer #0 #1024 #0)))"
    );
    let start = format!(
        "(i32.store #512 #1) (i32.store #516 #{flags})
        (call $is (call $rt_sigaction #14 #512 #0 #8) #0) {start}"
    );
    run(&format!("rt_sigaction/4 setitimer/3 {calls}"), &rest, &start)
}

#[test]
fn a_handler_runs_in_a_guest_that_only_computes() {
    let start = "(call $soon) (loop $spin (br_if $spin (i32.eqz (i32.atomic.load #16))))
        (call $is (i32.load #16) #14)";
    with_handler(0, "", "(i32.store #16 (local.get $signal))", start).prints("");
}

#[test]
fn a_handler_gets_its_information_below_the_red_zone() {
    let handler = "(call $is (i32.le_u (local.get $info) #7936) #1)
        (call $is (i32.le_u (global.get $sp) (local.get $info)) #1)
        (i32.store #16 (i32.load offset=16 (local.get $info)))";
    let start = "(drop (call $kill (call $getpid) #14))
        (call $is (i32.load #16) (call $getpid))
        (call $is (global.get $sp) #8192)";
    with_handler(4, "kill/2 getpid/0", handler, start).prints("");
}

#[test]
fn a_signal_interrupts_a_read() {
    let start = "(drop (call $pipe #16)) (i32.store #1032 #20000) (call $soon)
        (call $is (call $read (i32.load #16) #32 #1) #-4)";
    with_handler(0, "pipe/1 read/3", "", start).prints("");
}

#[test]
fn a_restarted_read_sees_what_the_handler_wrote() {
    let handler = "(drop (call $write (i32.load #20) #32 #1))";
    let start = "(drop (call $pipe #16)) (call $soon)
        (call $is (call $read (i32.load #16) #32 #1) #1)";
    with_handler(SA_RESTART, "pipe/1 read/3 write/3", handler, start).prints("");
}

#[test]
fn a_blocked_signal_waits_for_sigsuspend_and_is_blocked_again_after() {
    let start = "(i32.store #32 #0x2000)
        (drop (call $rt_sigprocmask #0 #32 #0 #8))
        (drop (call $kill (call $getpid) #14))
        (call $is (i32.load #16) #0)
        (call $is (call $rt_sigsuspend #40 #8) #-4)
        (call $is (i32.load #16) #1)
        (drop (call $rt_sigprocmask #0 #0 #48 #8))
        (call $is (i32.load #48) #0x2000)";
    let calls = "rt_sigprocmask/4 rt_sigsuspend/2 kill/2 getpid/0";
    with_handler(0, calls, "(i32.store #16 #1)", start).prints("");
}

#[test]
fn a_storm_of_signals_loses_no_call() {
    let start = "(drop (call $pipe #16))
        (i32.store #1032 #500) (i32.store #1048 #500) (drop (call $setitimer #0 #1024 #0))
        (loop $more
          (call $is (call $write (i32.load #20) #32 #1) #1)
          (call $is (call $read (i32.load #16) #32 #2) #1)
          (br_if $more (i32.lt_u (i32.atomic.load #64) #300)))";
    let handler = "(drop (i32.atomic.rmw.add #64 #1))";
    with_handler(SA_RESTART, "pipe/1 read/3 write/3", handler, start).prints("");
}

#[test]
fn a_guest_cannot_take_over_or_block_its_traps() {
    let start = "(call $is (call $rt_sigaction #11 #512 #0 #8) #0)
        (i64.store #32 (i64.const -1))
        (drop (call $rt_sigprocmask #2 #32 #0 #8))
        (i32.store #-4 #0)";
    let ran = with_handler(0, "rt_sigprocmask/4", "", start).exits(134);
    assert!(ran.stderr.contains("out of bounds"), "{}", ran.stderr);
}

#[test]
fn an_ignored_signal_does_nothing_and_a_default_one_kills() {
    let start = "(i32.store #16 #-2) (drop (call $rt_sigaction #10 #16 #0 #8))
        (drop (call $kill (call $getpid) #10))
        (drop (call $kill (call $getpid) #15))";
    run("rt_sigaction/4 kill/2 getpid/0", "", start).exits(143);
}

#[test]
fn a_faults_signal_that_is_sent_ends_the_guest() {
    for signal in [4, 7, 8, 11] {
        let start = format!("(drop (call $kill (call $getpid) #{signal}))");
        run("kill/2 getpid/0", "", &start).exits(128 + signal);
    }
}

#[test]
fn only_sa_onstack_moves_a_handler_to_the_alternate_stack() {
    let handler = "(i32.store #16 (i32.ge_u (global.get $sp) #16384))
        (call $is (i32.lt_u (global.get $sp) #32768) #1)
        (drop (call $sigaltstack #0 #48))";
    for (flags, is_on) in [(SA_ONSTACK, 1), (0, 0)] {
        let start = format!(
            "(i32.store #32 #16384) (i32.store #40 #16384) (i32.store #16 #-1)
            (call $is (call $sigaltstack #32 #0) #0)
            (drop (call $kill (call $getpid) #14))
            (call $is (i32.load #16) #{is_on})
            (call $is (i32.load #52) #{is_on})
            (call $is (global.get $sp) #8192)"
        );
        with_handler(flags, "sigaltstack/2 kill/2 getpid/0", handler, &start).prints("");
    }
}

#[test]
fn sa_resethand_handles_once() {
    let start = "(drop (call $kill (call $getpid) #14))
        (drop (call $rt_sigaction #14 #0 #32 #8))
        (call $is (i32.load #32) #0)
        (drop (call $kill (call $getpid) #14))";
    let handler = "(i32.store #16 #104) (drop (call $write #1 #16 #1))";
    let ran = with_handler(SA_RESETHAND, "kill/2 getpid/0 write/3", handler, start);
    assert_eq!(ran.exits(142).stdout, "h");
}

#[test]
fn only_sa_nodefer_lets_a_handler_interrupt_itself() {
    // The first run sends the signal again, and notes how many runs there have been by then.
    let handler = "(if (i32.eqz (i32.atomic.rmw.add #16 #1))
        (then (drop (call $kill (call $getpid) #14)) (i32.store #20 (i32.load #16))))";
    for (flags, runs) in [(SA_NODEFER, 2), (0, 1)] {
        let start = format!(
            "(drop (call $kill (call $getpid) #14))
            (call $is (i32.load #16) #2)
            (call $is (i32.load #20) #{runs})"
        );
        with_handler(flags, "kill/2 getpid/0", handler, &start).prints("");
    }
}

#[test]
fn a_handler_runs_while_a_call_of_preview_1_waits() {
    let handler = "(drop (call $write (i32.load #20) #32 #1))";
    let start = "(drop (call $pipe #16)) (i32.store #40 #32) (i32.store #44 #1) (call $soon)
        (call $is (call $fd_read (i32.load #16) #40 #1 #48) #0) (call $is (i32.load #48) #1)";
    with_handler(SA_RESTART, "pipe/1 write/3 fd_read/4", handler, start).prints("");
}
