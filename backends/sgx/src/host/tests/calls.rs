//! Lies in the reply to each call.

use std::env;
use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use clathra_protocol::enclave::{Awaited, Call, Listed, MAX_PAYLOAD};
use libos_base::abi::Errno;
use libos_base::abi::fs::{NAME_MAX, PATH_MAX};
use libos_base::abi::lock::LockRecord;
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, Resolved};
use serde::de::{self, Deserialize, Deserializer, Visitor};
use zerocopy::IntoBytes;

use super::alone;
use super::lying_host::{Change, Lie, LyingHost, encode, tell};
use crate::host::hooks::Honest;

/// Each form of each call, an act that makes it, and the verdict on that if the call fails with
/// `EIO`.
const USES: &[(&str, &str, &str)] = &[
    ("Close", "close", "ok"),
    ("Read At", "pread", "EIO"),
    ("Read Current", "read_fifo", "EIO"),
    ("Read Socket", "recv", "EIO"),
    ("Read Socket", "recvfrom", "EIO"),
    ("Write At", "pwrite", "EIO"),
    ("Write End", "append", "EIO"),
    ("Write Socket", "send", "EIO"),
    ("Write Address", "sendto", "EIO"),
    ("Seek", "seek_data", "EIO"),
    ("Resize", "ftruncate", "EIO"),
    ("Sync", "fsync", "EIO"),
    ("Lock Whole", "flock", "EIO"),
    ("Lock Test", "getlk", "EIO"),
    ("Change", "fchmod", "EIO"),
    ("Describe Metadata", "stat", "EIO"),
    ("Describe Access", "access", "EIO"),
    ("Describe Target", "readlink", "EIO"),
    ("Describe FileSystem", "statfs", "EIO"),
    ("Describe Unread", "unread", "EIO"),
    ("Terminal GetSize", "window", "EIO"),
    ("Terminal GetSettings", "tcgetattr", "EIO"),
    ("Socket Option", "getsockopt", "EIO"),
    ("Socket Measure", "queued", "EIO"),
    ("Watch", "epoll_ctl", "EIO"),
    ("Wait Handles", "poll", "ok"),
    ("Wait Set", "epoll_wait", "ok"),
    ("Open", "open", "EIO"),
    ("List", "list", "EIO"),
    ("Create", "mkdir", "EIO"),
    ("Remove", "unlink", "EIO"),
    ("Rename", "rename", "EIO"),
    ("OpenSocket", "listen", "EIO"),
    ("Accept", "accept", "EIO"),
    ("Resolve", "resolve", "EAGAIN"),
    ("Report", "refusal", "ENOENT"),
    ("NextCommand", "pause", ABORT),
    ("Launch", "fork", "EAGAIN"),
    ("Quote", "quote", "EIO"),
    ("SyncFileSystem", "syncfs", "EIO"),
    ("OpenMounted", "stat_mounted", "EIO"),
    ("Inotify AddWatch", "add_watch", "EIO"),
    ("Inotify Read", "read_events", "EIO"),
];

const ABORT: &str = "the host has sent a command that it may not";

/// What makes no sense as the reply to any call.
fn nonsense() -> Vec<Change> {
    let errors = [Errno::from_raw(0), Errno::FAULT, Errno::RESTART, Errno::from_raw(u16::MAX)];
    let mut changes = vec![
        Change::new("an endless message", |_, slot| slot.message.length.store(u64::MAX, SeqCst)),
        Change::new("no message", |_, slot| slot.message.length.store(0, SeqCst)),
        Change::new("a byte too many", |_, slot| _ = slot.message.length.fetch_add(1, SeqCst)),
        Change::new("no result", |_, slot| assert!(slot.message.store(&[2]))),
        Change::new("a payload past its slot", |_, slot| {
            slot.payload.length.store(MAX_PAYLOAD as u64 + 1, SeqCst);
        }),
        Change::new("a payload of negative length", |_, slot| {
            slot.payload.length.store(u64::MAX, SeqCst)
        }),
    ];
    changes.extend(errors.map(Change::error));
    changes
}

/// The names of the variants of [`Call`], as it tells them to a decoder.
fn call_names() -> &'static [&'static str] {
    struct Listener<'a>(&'a mut &'static [&'static str]);
    impl<'de> Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is nothing to decode"))
        }

        fn deserialize_enum<V: Visitor<'de>>(
            self,
            _: &str,
            names: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = names;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
        }
    }
    let mut names = &[][..];
    Call::deserialize(Listener(&mut names)).unwrap_err();
    names
}

fn nonsense_for(uses: impl Fn(&str) -> bool) -> Vec<Lie> {
    let uses = USES.iter().filter(|(.., verdict)| uses(verdict));
    let lies = |&(about, act, verdict)| {
        nonsense().into_iter().map(move |change| Lie { about, act, change, verdict })
    };
    uses.flat_map(lies).collect()
}

#[test]
fn every_call_is_lied_about() {
    let mut covered: Vec<_> = nonsense_for(|_| true).iter().map(Lie::call).collect();
    covered.dedup();
    assert_eq!(covered, call_names());
}

#[test]
fn an_honest_host_causes_none_of_the_errors() {
    alone(|fixture| {
        let uses = || USES.iter().filter(|(.., verdict)| *verdict != ABORT);
        let acts: Vec<_> = uses().map(|(_, act, _)| *act).collect();
        let lines = fixture.run(&acts, Honest).completed();
        let expected = acts.iter().map(|&act| match act {
            "read_fifo" | "recv" | "recvfrom" | "accept" | "read_events" => "EAGAIN",
            "refusal" => "ENOENT",
            _ => "ok",
        });
        let lines = lines.iter().map(String::as_str);
        assert_eq!(
            Vec::from_iter(acts.iter().zip(lines)),
            Vec::from_iter(acts.iter().zip(expected))
        );
    });
}

#[test]
fn a_reply_that_makes_no_sense_is_an_error() {
    alone(|fixture| tell(fixture, &nonsense_for(|verdict| verdict != ABORT)));
}

#[test]
fn a_command_that_no_caller_could_give_ends_the_enclave() {
    alone(|fixture| {
        let signals = [Signal::SEGV, Signal::CHLD, Signal::ALRM].map(Command::Signal);
        let commands = signals.into_iter().chain([Command::TerminalSignal(Signal::KILL)]);
        let changes =
            commands.map(|command| Change::to(command, [])).chain([Change::to((0_u8, 200_u8), [])]);
        let forged = changes.map(|change| Lie {
            about: "NextCommand",
            act: "pause",
            change,
            verdict: ABORT,
        });
        for lie in forged.chain(nonsense_for(|verdict| verdict == ABORT)) {
            fixture.run(&[lie.act], LyingHost::new(&[lie])).aborted(ABORT);
        }
    });
}

/// Sets the eight bytes at `offset` of the payload.
fn field(what: &str, offset: usize, value: i64) -> Change {
    Change::payload(what, move |bytes| bytes[offset..][..8].copy_from_slice(value.as_bytes()))
}

fn read(length: u64, bytes: usize) -> Change {
    Change::to((length, Some(address("127.0.0.1:1"))), vec![b'x'; bytes])
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn listing(more: bool, names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Change {
    let entry = |name: &[u8]| postcard::to_allocvec(&Listed { name, inode: 9, kind: 8 }).unwrap();
    Change::to(more, names.into_iter().flat_map(|name| entry(name.as_ref())).collect::<Vec<_>>())
}

fn lies(table: Vec<(&'static str, &'static str, &'static str, Vec<Change>)>) -> Vec<Lie> {
    let row = |(about, act, verdict, changes): (_, _, _, Vec<_>)| {
        changes.into_iter().map(move |change| Lie { about, act, change, verdict })
    };
    table.into_iter().flat_map(row).collect()
}

/// The guest reads and writes 16 bytes at a time.
#[test]
fn a_wrong_length_is_an_error() {
    let reads = || vec![read(17, 17), read(17, 16), read(8, 16), read(16, 8), read(u64::MAX, 16)];
    let counts = || vec![Change::to(17_u64, []), Change::to(u64::MAX, [])];
    let sizes = || {
        vec![
            Change::payload("too long", |bytes| bytes.push(0)),
            Change::payload("too short", |bytes| _ = bytes.pop()),
        ]
    };
    let not_ints = || vec![Change::to(1_u32 << 31, []), Change::to(u64::MAX, [])];
    let ready =
        |count| Change::to((), [Awaited { subject: 0, events: 1 }].repeat(count).as_bytes());
    let lengthen = Change::payload("too long", |bytes| bytes.resize(4096, b'x')).in_mid_read();
    let table = vec![
        ("Read At", "pread", "EIO", reads()),
        ("Read At", "pread", "ok|EIO", vec![lengthen; 50]),
        ("Read Current", "read_fifo", "EIO", reads()),
        ("Read Socket", "recv", "EIO", reads()),
        ("Read Socket", "recv_discarding", "EIO", vec![read(17, 16), read(u64::MAX, 16)]),
        ("Read Socket", "recvfrom", "EIO", vec![read(17, 17), read(8, 16), read(1 << 20, 16)]),
        ("Write At", "pwrite", "EIO", counts()),
        ("Write End", "append", "EIO", counts()),
        ("Write Socket", "send", "EIO", counts()),
        ("Write Address", "sendto", "EIO", [counts(), vec![Change::to(15_u64, [])]].concat()),
        ("Lock Test", "getlk", "EIO", sizes()),
        ("Describe Metadata", "stat", "EIO", sizes()),
        (
            "Describe Target",
            "readlink",
            "EIO",
            vec![Change::to((), []), Change::to((), [b'x'; PATH_MAX])],
        ),
        ("Describe Unread", "unread", "EIO", not_ints()),
        ("Terminal GetSize", "window", "EIO", sizes()),
        ("Terminal GetSettings", "tcgetattr", "EIO", sizes()),
        (
            "Socket Option",
            "getsockopt",
            "EIO",
            vec![Change::to((), [0; 4096]), Change::to((), [0; 3])],
        ),
        ("Socket Measure", "queued", "EIO", not_ints()),
        ("Wait Handles", "poll", "ok", vec![ready(0), ready(2)]),
        ("Wait Set", "epoll_wait", "ok", vec![ready(2)]),
        ("Sync", "fsync", "EIO", vec![Change::to((), [0])]),
        ("Quote", "quote", "EIO", vec![Change::to((), []), Change::to((), [0; 100])]),
    ];
    alone(|fixture| tell(fixture, &lies(table)));
}

#[test]
fn an_impossible_value_is_an_error() {
    let stats = vec![
        field("a negative size", offset_of!(libc::stat, st_size), -1),
        field("too many blocks", offset_of!(libc::stat, st_blocks), i64::MAX),
        field("a second of nanoseconds", offset_of!(libc::stat, st_mtime_nsec), 1_000_000_000),
        field("no kind", offset_of!(libc::stat, st_mode), 0o644),
    ];
    let records = vec![
        field("no kind", offset_of!(LockRecord, kind), 9),
        field("a negative start", offset_of!(LockRecord, start), -1),
        field("a length that reaches before the start", offset_of!(LockRecord, length), i64::MIN),
    ];
    let long = "x".repeat(NAME_MAX + 1);
    let mut listings: Vec<_> =
        ["", "..", "a/b", "a\0b", &long].map(|name| listing(false, [name])).into();
    listings.extend([listing(true, [""; 0]), Change::to(false, [9, b'x'])]);
    let event = |mask: u32, name_size: u32, name: &[u8]| {
        Change::to((), [[1, mask, 0, name_size].as_bytes(), name].concat())
    };
    let events = vec![
        event(libc::IN_CREATE, 16, b"cut"),
        event(libc::IN_CREATE, 4, b"a/b\0"),
        event(libc::IN_CREATE, 4, b"..\0\0"),
        event(libc::IN_CREATE, 256, long.as_bytes()),
        event(1 << 20, 0, b""),
    ];
    let errors = [512, 4096, -1_i32].map(|error| Change::to((), error.as_bytes())).into();
    let all_events = |subject| Change::to((), Awaited { subject, events: u16::MAX }.as_bytes());
    let every_event = Change::new("every event", |_, slot| {
        let mut asked = slot.payload.load(usize::MAX).unwrap();
        asked[offset_of!(Awaited, events)..].fill(0xff);
        assert!(slot.payload.store(&asked));
    });
    let crowd = Resolved { current: vec![IpAddr::from([127, 0, 0, 1]); 5000], former: Vec::new() };
    let in_ipv6 = address("[::1]:1");
    let table = vec![
        ("Read At", "pread", "EIO", vec![Change::error(Errno::INTR)]),
        ("Read Socket", "recvfrom", "EIO", vec![Change::to((1_u64, Some(in_ipv6)), [0])]),
        ("Seek", "seek_data", "EIO", vec![Change::to(3_u64, []), Change::to(1_u64 << 63, [])]),
        ("Seek", "append", "EIO", vec![Change::to(u64::MAX, [])]),
        ("Lock Test", "getlk", "EIO", records),
        ("Describe Metadata", "stat", "EIO", stats),
        ("Describe Target", "readlink", "EIO", vec![Change::to((), *b"a\0b")]),
        ("Socket Option", "socket_error", "EIO", errors),
        ("Wait Handles", "poll", "ok", vec![every_event.clone()]),
        ("Wait Set", "epoll_wait", "ok", vec![all_events(0), all_events(u64::MAX)]),
        ("Wait Set", "epoll_ready", "ok", vec![every_event]),
        ("List", "list", "EIO", listings),
        ("Inotify Read", "read_events", "EIO", events),
        ("OpenSocket", "listen", "EIO", vec![Change::to(address("127.0.0.1:1"), [])]),
        ("OpenSocket", "connect", "EIO", vec![Change::to(in_ipv6, [])]),
        ("Accept", "accept", "EIO", vec![Change::to(in_ipv6, [])]),
        ("Resolve", "resolve", "ok", vec![Change::to(crowd, [])]),
        (
            "Quote",
            "quote",
            "EIO",
            vec![Change::payload("of other data", |bytes| {
                bytes.iter_mut().skip(400).take(1).for_each(|byte| *byte ^= 1)
            })],
        ),
    ];
    alone(|fixture| tell(fixture, &lies(table)));
}

#[test]
fn a_listing_cannot_use_up_the_heap() {
    let names = || (0..900).map(|number| format!("{number:x>NAME_MAX$}"));
    let ending_after = |entries| {
        let (more, last) = (listing(true, names()), listing(false, names()));
        Change::either(
            move |call| matches!(call, Call::List { skip, .. } if *skip < entries),
            more,
            last,
        )
    };
    let changes = [u64::MAX, 180_000, 120_000, 60_000].map(ending_after).into();
    alone(|fixture| tell(fixture, &lies(vec![("List", "list", "ok|EIO|ENOMEM", changes)])));
}

/// Whatever a plain mount or a network says may be believed, but nothing of it may upset the
/// kernel.
#[test]
fn random_replies_crash_nothing() {
    const EXTREMES: [i64; 6] = [0, 1, -1, i64::MAX, i64::MIN, u32::MAX as i64];
    let seed = env::var("CLATHRA_SEED").map_or(6, |seed| seed.parse().unwrap());
    let random = Mutex::new(fastrand::Rng::with_seed(seed));
    let change = Change::new("random", move |_, slot| {
        let random = &mut *random.lock().unwrap();
        let [mut message, mut payload] =
            [slot.message.load(usize::MAX), slot.payload.load(usize::MAX)].map(Option::unwrap);
        let at = random.usize(..payload.len().max(1)) & !7;
        match random.u8(..6) {
            0 => message = encode(Err::<(), _>(Errno::from_raw(random.u16(1..134)))),
            1 => message = encode(Ok(random.choice(EXTREMES).unwrap() as u64)),
            2 => *random.choice(&mut message).unwrap() = random.u8(..),
            3 => random.choice(&mut payload).into_iter().for_each(|byte| *byte = random.u8(..)),
            4 => payload
                .iter_mut()
                .skip(at)
                .zip(random.choice(EXTREMES).unwrap().to_ne_bytes())
                .for_each(|(byte, new)| *byte = new),
            _ => {}
        }
        assert!(slot.message.store(&message) && slot.payload.store(&payload));
    });
    // A child enclave that the host only says it has launched never comes.
    let acts = USES.iter().map(|(_, act, _)| *act).filter(|act| !["pause", "fork"].contains(act));
    let acts = acts.chain(["socket_error", "connect", "explore"]).cycle().take(1500);
    let acts: Vec<_> = ["shorten_timeout"].into_iter().chain(acts).collect();
    let lie = |&act| Lie { about: "any", act, change: change.clone(), verdict: "" };
    alone(|fixture| {
        let lies: Vec<_> = acts.iter().map(lie).collect();
        assert_eq!(fixture.run(&acts, LyingHost::new(&lies)).completed().len(), acts.len());
    });
}
