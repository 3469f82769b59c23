//! Says on a terminal that a compilation is under way, if it takes long.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use crate::message::quoted;

const PERIOD: Duration = Duration::from_secs(1);
/// Each line is drawn without wrapping, so that the next one erases all of it.
const ERASE: &str = "\r\x1b[K";
const WRAP: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

/// Runs `compile`. No thread outlives the call, and nothing stays on the screen.
pub fn while_compiling<T>(name: &str, compile: impl FnOnce() -> T) -> T {
    let is_foreground = || tcgetpgrp(io::stderr()) == Ok(getpgrp());
    if !is_foreground() {
        return compile();
    }
    let (is_running, ended) = mpsc::channel::<()>();
    let show = move || {
        let (start, name, mut last) = (Instant::now(), quoted(name), "");
        while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) && is_foreground() {
            let ([off, on], seconds) = (WRAP, start.elapsed().as_secs());
            let _ = write!(io::stderr(), "{ERASE}{off}clathra: compiling {name}: {seconds} s{on}");
            last = ERASE;
        }
        let _ = write!(io::stderr(), "{last}");
    };
    thread::scope(|scope| {
        // With no room for a thread there is only no line.
        let shower = thread::Builder::new().spawn_scoped(scope, show);
        let code = compile();
        drop(is_running);
        let _ = shower.map(thread::ScopedJoinHandle::join);
        code
    })
}
