//! Arguments, the environment, signals and random bytes.

use std::process;

use libos_base::engine::Launch;

use crate::guest::*;

#[test]
fn arguments_and_variables_arrive_as_they_were_given() {
    own_descriptors();
    let args = vec![b"a".into(), b"".into(), b"\xff c".into()];
    let guest = Guest::launched(Launch { args, env: vec![b"X=1".into()], ..Launch::default() });

    guest.call("args_sizes_get", &[OUT, OUT + 4]).unwrap();
    assert_eq!(guest.get::<[u32; 2]>(OUT), [3, 7]);
    guest.call("args_get", &[OUT, 100]).unwrap();
    assert_eq!(guest.get::<[u32; 3]>(OUT), [100, 102, 103]);
    assert_eq!(guest.bytes(100, 7), b"a\0\0\xff c\0");

    guest.call("environ_get", &[OUT, END - 4]).unwrap();
    assert_eq!(guest.bytes(END - 4, 4), b"X=1\0");
    assert_eq!(guest.call("environ_get", &[OUT, END - 3]), Err(Errno::Fault));
}

#[test]
fn random_bytes_fill_the_buffer_and_no_more() {
    let guest = Guest::new();
    guest.call("random_get", &[16, 4096]).unwrap();
    let blocks = guest.get::<[u128; 258]>(0);
    assert!(blocks[1..257].iter().all(|&block| block != 0));
    assert_eq!([blocks[0], blocks[257]], [0, 0]);
}

#[test]
fn a_raised_signal_has_linuxs_number() {
    let guest = Guest::new();
    // Both are ignored by default, so the test lives on.
    for (signal, number) in [(Signal::Chld, libc::SIGCHLD), (Signal::Winch, libc::SIGWINCH)] {
        guest.call("proc_raise", &[signal as u64]).unwrap();
        assert_eq!(guest.last_syscall(), ("kill", [process::id() as usize, number as usize]));
    }
    assert_eq!(guest.call("proc_raise", &[31]), Err(Errno::Inval));
}
