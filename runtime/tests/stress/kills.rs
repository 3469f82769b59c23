//! Whichever of a sandbox's processes the host kills, and whenever, nothing hangs or stays behind.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{Guest, confinements, sandbox, seed};

const KILLS: usize = 200;
const TIMEOUT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    /// While it is still starting the sandbox, or just after.
    NewMonitor,
    Monitor,
    Zygote,
    /// Any picoprocess but the zygote.
    Picoprocess,
}

#[test]
fn no_kill_leaves_a_hang_or_a_stray() {
    use Victim::{Monitor, NewMonitor, Picoprocess, Zygote};
    let (guest, confinements, mut random) =
        (Guest::compile("busy"), confinements(), Rng::with_seed(seed()));
    let victims = [NewMonitor, Monitor, Zygote, Picoprocess, Picoprocess, Picoprocess];
    for round in 0..KILLS {
        let victim = victims[round % victims.len()];
        let namespaces = confinements[round / victims.len() % confinements.len()];
        eprintln!("round {round}: {victim:?}, with namespaces {namespaces}");
        let mut command = sandbox(namespaces);
        command
            .arg(&guest.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Run(command.spawn().unwrap()).kill(victim, &mut random);
    }
}

/// A `clathra` that does not outlive a failed test.
struct Run(Child);

impl Run {
    fn kill(&mut self, victim: Victim, random: &mut Rng) {
        let Self(child) = self;
        let (mut stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        if victim != Victim::NewMonitor {
            stdout.read_exact(&mut [0]).unwrap();
        }
        let monitor = Pid::from_child(child);
        let watched = pidfd_open(monitor, PidfdFlags::empty()).unwrap();
        thread::sleep(Duration::from_micros(random.u64(..10_000)));

        let mut picoprocesses = Vec::new();
        if victim != Victim::NewMonitor {
            let (zygote, handle) = children(monitor).pop().unwrap();
            picoprocesses.push(handle);
            picoprocesses.extend(children(zygote).into_iter().map(|(_, handle)| handle));
        }
        let kill = |process| pidfd_send_signal(process, Signal::KILL);
        match victim {
            Victim::NewMonitor | Victim::Monitor => kill(&watched).unwrap(),
            Victim::Zygote => kill(&picoprocesses[0]).unwrap(),
            // One that has just ended by itself will not do.
            Victim::Picoprocess => {
                while kill(random.choice(&picoprocesses[1..]).unwrap()).is_err() {}
            }
        }
        if victim == Victim::Picoprocess {
            // The sandbox may well go on, and must then be able to end in good order.
            thread::sleep(Duration::from_micros(random.u64(..10_000)));
            child.stdin = None;
        }

        for process in picoprocesses.iter().chain([&watched]) {
            wait_for(PollFd::new(process, PollFlags::IN), "a process of the sandbox lives on");
        }
        // Any picoprocess at all, even one made since, keeps the whole descriptor table open.
        wait_for(PollFd::new(&stdout, PollFlags::HUP), "a stray process holds the output");
        let (status, said) = (child.wait().unwrap().code(), io::read_to_string(stderr).unwrap());
        let is_expected = match victim {
            Victim::NewMonitor | Victim::Monitor => status.is_none(),
            Victim::Zygote => status == Some(125) && said.contains("was killed by SIGKILL"),
            Victim::Picoprocess if status == Some(125) => said.contains("the host ended a process"),
            Victim::Picoprocess => matches!(status, Some(0 | 137)),
        };
        assert!(is_expected, "{status:?}: {said}");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn wait_for(event: PollFd<'_>, otherwise: &str) {
    assert_eq!(poll(&mut [event], Some(&TIMEOUT)), Ok(1), "{otherwise}");
}

/// The children of `parent`, each with a pidfd, through which no other process can be hit.
fn children(parent: Pid) -> Vec<(Pid, OwnedFd)> {
    let is_child = |pid: &Pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(is_child)
        .filter_map(|pid| Some((pid, pidfd_open(pid, PidfdFlags::empty()).ok()?)))
        // Its number may have gone to another before it was opened.
        .filter(|(pid, _)| is_child(pid))
        .collect()
}
