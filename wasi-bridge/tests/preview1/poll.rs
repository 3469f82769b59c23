//! `poll_oneoff`

use std::io::{self, Write};

use crate::guest::*;

const HOUR: u64 = 3_600_000_000_000;

type Subscription = [u64; 6];

/// An event's user data, error, byte count and whether it is a hang-up.
type Happened = (u64, Errno, u64, bool);

fn clock(userdata: u64, clock: Clockid, timeout: u64, absolute: bool) -> Subscription {
    [userdata, Eventtype::Clock as u64, clock as u64, timeout, 0, absolute.into()]
}

fn descriptor(userdata: u64, kind: Eventtype, fd: u64) -> Subscription {
    [userdata, kind as u64, fd, 0, 0, 0]
}

impl Guest {
    fn poll(&self, subscriptions: &[Subscription]) -> Outcome<Vec<Happened>> {
        let args = [self.put(subscriptions), 64, subscriptions.len() as u64];
        let count: u32 = self.ask("poll_oneoff", &args)?;
        let event = |index| {
            let [userdata, head, bytes, flags] = self.get::<[u64; 4]>(64 + 32 * index);
            (userdata, (head as u16).try_into().unwrap(), bytes, flags == 1)
        };
        Ok((0..u64::from(count)).map(event).collect())
    }

    fn now(&self, clock: Clockid) -> u64 {
        self.ask("clock_time_get", &[clock as u64, 0]).unwrap()
    }
}

#[test]
fn only_the_earliest_clock_fires_and_not_before_its_time() {
    let guest = Guest::new();
    let deadline = guest.now(Clockid::Monotonic) + 2_000_000;
    let events = guest.poll(&[
        clock(1, Clockid::Monotonic, u64::MAX, false),
        clock(2, Clockid::Monotonic, deadline, true),
        clock(3, Clockid::Realtime, guest.now(Clockid::Realtime) + HOUR, true),
    ]);
    assert_eq!(events.unwrap(), [(2, Errno::Success, 0, false)]);
    assert!(guest.now(Clockid::Monotonic) >= deadline);
}

#[test]
fn a_pipe_reports_its_bytes_and_its_hang_up() {
    let guest = Guest::new();
    let (reader, mut writer) = io::pipe().unwrap();
    let readable = descriptor(1, Eventtype::FdRead, give(reader));
    let poll = |timeout| guest.poll(&[readable, clock(2, Clockid::Monotonic, timeout, false)]);
    assert_eq!(poll(0).unwrap(), [(2, Errno::Success, 0, false)]);
    writer.write_all(b"abc").unwrap();
    assert_eq!(poll(HOUR).unwrap(), [(1, Errno::Success, 3, false)]);
    drop(writer);
    assert_eq!(poll(HOUR).unwrap(), [(1, Errno::Success, 3, true)]);
}

#[test]
fn a_wrong_subscription_fails_alone() {
    let guest = Guest::new();
    let events = guest.poll(&[
        descriptor(1, Eventtype::FdRead, 99),
        descriptor(2, Eventtype::FdRead, u32::MAX.into()),
        clock(3, Clockid::ProcessCputimeId, 1, false),
        [4, 9, 0, 0, 0, 0],
        clock(5, Clockid::Monotonic, HOUR, false),
        descriptor(6, Eventtype::FdWrite, guest.file_with("file", "")),
    ]);
    let errors: Vec<_> = events.unwrap().into_iter().map(|event| (event.0, event.1)).collect();
    let expected = [
        (1, Errno::Badf),
        (2, Errno::Badf),
        (3, Errno::Notsup),
        (4, Errno::Inval),
        (6, Errno::Success),
    ];
    assert_eq!(errors, expected);
}

#[test]
fn a_list_that_is_empty_or_out_of_bounds_is_refused() {
    let guest = Guest::new();
    assert_eq!(guest.poll(&[]), Err(Errno::Inval));
    assert_eq!(guest.call("poll_oneoff", &[0, 0, u32::MAX.into(), OUT]), Err(Errno::Inval));
    assert_eq!(guest.call("poll_oneoff", &[END - 47, 0, 1, OUT]), Err(Errno::Fault));
    assert_eq!(guest.call("poll_oneoff", &[0, END - 31, 1, OUT]), Err(Errno::Fault));
}
