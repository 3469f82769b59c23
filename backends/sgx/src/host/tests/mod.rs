//! Iago attacks: tests with a host that lies. Each lie must end in an error or an abort, and never
//! in a crash, a panic, or wrong data where the data is protected.
//!
//! The enclave is the real image, on the simulator. Its guest, in `guest/`, performs the *acts*
//! that its arguments name, and prints a verdict on each: `ok`, an error's name, or `wrong`.

mod call_ids;
mod calls;
mod entries;
mod fixture;
mod frames;
mod lying_host;
mod protected;
mod secrets;
mod start;

use std::process::Command;
use std::{env, thread};

use self::fixture::Fixture;

/// Set in a process that runs one test alone.
const ALONE: &str = "CLATHRA_TEST_ALONE";

/// Runs `test` in a process whose other threads hold no lock, and which can therefore fork.
fn alone(test: impl FnOnce(&Fixture)) {
    if env::var_os(ALONE).is_some() {
        return test(&Fixture::new());
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env(ALONE, "1");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Where a thread of a lying host stays once it has done its part.
fn rest() -> ! {
    loop {
        thread::park();
    }
}
