//! The process of an embedded kernel, driven by bare system calls.

use std::sync::mpsc;
use std::{io, thread};

use clathra_hosted::{Process, stream};
use libos_base::abi::signal::Signal;
use libos_base::abi::{Errno, nr};
use libos_base::hosted::HostedProcess;
use libos_base::pal::{Outcome, Report};
use libos_base::policy::{Config, Program};

fn config() -> Config {
    Config { program: Program { cwd: "/".into(), ..Program::default() }, ..Config::default() }
}

/// For a call that takes no pointer, or only null ones.
fn call(process: &Process, number: u32) -> Result<u64, Errno> {
    // SAFETY: every pointer is null.
    unsafe { process.call(number, [0; 6]) }
}

#[test]
fn there_is_no_second_process_and_no_mapping() {
    let process = Process::start(config(), Default::default(), drop).unwrap();
    for number in [nr::fork, nr::vfork, nr::clone, nr::clone3, nr::execve, nr::mmap] {
        assert_eq!(call(&process, number), Err(Errno::NOSYS));
    }
    assert_eq!(process.exit(7), Outcome::Exited(7));
    assert_eq!(call(&process, nr::getpid), Err(Errno::SRCH));
}

#[test]
fn a_write_to_a_closed_pipe_ends_the_process() {
    let output = stream(io::pipe().unwrap().1.into()).unwrap();
    let process = Process::start(config(), [None, Some(output), None], drop).unwrap();
    // SAFETY: the buffer has that one byte.
    let written = unsafe { process.call(nr::write, [1, b"x".as_ptr() as u64, 1, 0, 0, 0]) };
    assert_eq!(written, Err(Errno::SRCH));
    assert_eq!(process.outcome(), Some(&Outcome::Signaled(Signal::PIPE)));
}

#[test]
fn a_call_that_a_stop_has_interrupted_is_made_again() {
    let (input, mut feed) = io::pipe().unwrap();
    let (reports, stops) = mpsc::channel();
    let stdio = [Some(stream(input.into()).unwrap()), None, None];
    let process = Process::start(config(), stdio, move |it| reports.send(it).unwrap()).unwrap();
    let mut byte = 0u8;
    let arguments = [0, &raw mut byte as u64, 1, 0, 0, 0];
    thread::scope(|threads| {
        // SAFETY: the buffer has that one byte.
        let reader = threads.spawn(|| unsafe { process.call(nr::read, arguments) });
        process.signal(Signal::STOP);
        assert!(matches!(stops.recv(), Ok(Report::Stopped)));
        process.signal(Signal::CONT);
        io::Write::write_all(&mut feed, b"x").unwrap();
        assert_eq!(reader.join().unwrap(), Ok(1));
    });
    assert_eq!(byte, b'x');
}

#[test]
fn a_kill_cuts_a_wait_short() {
    let process = Process::start(config(), Default::default(), drop).unwrap();
    thread::scope(|threads| {
        let sleeper = threads.spawn(|| call(&process, nr::pause));
        assert_eq!(process.kill(), Outcome::Signaled(Signal::KILL));
        assert_eq!(sleeper.join().unwrap(), Err(Errno::SRCH));
    });
}

#[test]
fn each_kernel_on_a_thread_has_its_own_reports() {
    let traced = || {
        let (lines, trace) = mpsc::channel();
        let report = move |report| lines.send(format!("{report:?}")).unwrap();
        let config = Config { trace: true, ..config() };
        (Process::start(config, Default::default(), report).unwrap(), trace)
    };
    let ((first, first_trace), (second, second_trace)) = (traced(), traced());
    call(&first, nr::getpid).unwrap();
    call(&second, nr::getppid).unwrap();
    assert_eq!(Vec::from_iter(first_trace.try_iter()), [r#"Trace("[3] getpid() = 3")"#]);
    assert_eq!(Vec::from_iter(second_trace.try_iter()), [r#"Trace("[3] getppid() = 2")"#]);
}
