//! Reading, writing and describing open files.

use std::collections::BTreeSet;
use std::fs;

use crate::guest::*;

#[test]
fn buffers_are_gathered_and_scattered_in_order() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "");
    assert_eq!(guest.write(fd, &["a", "", "bc", "d", "e", "f"]), Ok(6));
    let [list, count] = guest.buffers(&["..", "..."]);
    assert_eq!(guest.ask("fd_pread", &[fd, list, count, 1]), Ok(5u32));
    assert_eq!(guest.received(list, 5), "bcdef");
}

#[test]
fn positioned_writes_leave_the_offset() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "abcdef");
    assert_eq!(guest.ask("fd_seek", &[fd, -4i64 as u64, Whence::End as u64]), Ok(2u64));
    let [list, count] = guest.buffers(&["X", "Y"]);
    assert_eq!(guest.ask("fd_pwrite", &[fd, list, count, 3]), Ok(2u32));
    assert_eq!(guest.ask("fd_tell", &[fd]), Ok(2u64));
    assert_eq!(guest.read(fd, 9).unwrap(), "cXYf");
}

#[test]
fn a_bad_pointer_is_a_fault_and_nothing_is_written() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "");
    let [good, _] = guest.buffers(&["text"]);
    let past_the_end = guest.put(&[0, 4, END as u32 - 1, 2]);
    let wrapping = guest.put(&[u32::MAX, 2]);
    for args in [
        [fd, good, 1, END - 3],
        [fd, END - 7, 1, OUT],
        [fd, past_the_end, 2, OUT],
        [fd, wrapping, 1, OUT],
    ] {
        assert_eq!(guest.call("fd_write", &args), Err(Errno::Fault), "{args:?}");
    }
    assert_eq!(guest.call("fd_write", &[fd, good, u32::MAX.into(), OUT]), Err(Errno::Inval));
    assert_eq!(fs::read(guest.host("file")).unwrap(), b"");
}

#[test]
fn an_unknown_constant_is_invalid() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "");
    assert_eq!(guest.call("fd_seek", &[fd, 0, 3, OUT]), Err(Errno::Inval));
    assert_eq!(guest.call("fd_advise", &[fd, 0, 0, 6]), Err(Errno::Inval));
    assert_eq!(guest.call("fd_fdstat_set_flags", &[fd, 1 << 5]), Err(Errno::Inval));
}

#[test]
fn size_and_times_can_be_set() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "");
    guest.call("fd_filestat_set_size", &[fd, 10]).unwrap();
    guest.call("fd_allocate", &[fd, 5, 20]).unwrap();
    let set_times = |accessed, modified, which: Fstflags| {
        guest.call("fd_filestat_set_times", &[fd, accessed, modified, which.bits().into()])
    };
    set_times(7_000_000_000, 1, Fstflags::ATIM).unwrap();
    set_times(1, 9_000_000_000, Fstflags::MTIM).unwrap();
    assert_eq!(set_times(0, 0, Fstflags::MTIM | Fstflags::MTIM_NOW), Err(Errno::Inval));
    let stat: [u64; 8] = guest.ask("fd_filestat_get", &[fd]).unwrap();
    assert_eq!(stat[2..7], [Filetype::RegularFile as u64, 1, 25, 7_000_000_000, 9_000_000_000]);
}

#[test]
fn a_listing_resumes_at_its_last_whole_entry() {
    let guest = Guest::new();
    let mut expected = BTreeSet::from([b".".to_vec(), b"..".to_vec()]);
    for length in (1..=255).step_by(2) {
        let name = "n".repeat(length);
        fs::write(guest.host(&name), "").unwrap();
        expected.insert(name.into());
    }
    let buffer = guest.put(&[0u8; 300]);
    let mut cookie = 0;
    loop {
        let used: u32 = guest.ask("fd_readdir", &[ROOT, buffer, 300, cookie]).unwrap();
        let (mut entry, end) = (buffer, buffer + u64::from(used));
        while entry + 24 <= end {
            let len = u64::from(guest.get::<u32>(entry + 16));
            if entry + 24 + len > end {
                break;
            }
            assert!(expected.remove(&guest.bytes(entry + 24, len as usize)));
            cookie = guest.get(entry);
            entry += 24 + len;
        }
        if used < 300 {
            break;
        }
    }
    assert_eq!(expected, BTreeSet::new());
}

#[test]
fn a_directory_cannot_seek_and_a_file_cannot_be_listed() {
    let guest = Guest::new();
    assert_eq!(guest.call("fd_tell", &[ROOT, OUT]), Err(Errno::Isdir));
    let fd = guest.file_with("file", "abc");
    assert_eq!(guest.call("fd_readdir", &[fd, 64, 64, 2, OUT]), Err(Errno::Notdir));
    assert_eq!(guest.read(fd, 3).unwrap(), "abc");
}

#[test]
fn the_common_calls_take_one_system_call() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "abc");
    assert_eq!(guest.syscalls(|| guest.read(fd, 3)), ["read"]);
    assert_eq!(guest.syscalls(|| guest.write(fd, &["", "a"])), ["write"]);
    assert_eq!(guest.syscalls(|| guest.write(fd, &["a", "b"])), ["writev"]);
    assert_eq!(guest.syscalls(|| guest.open("./file")), ["openat2"]);
    assert_eq!(guest.syscalls(|| guest.fdstat(ROOT)), ["fcntl"]);
    let [path, len] = guest.text("file");
    let stat = || guest.call("path_filestat_get", &[ROOT, FOLLOW, path, len, OUT]);
    assert_eq!(guest.syscalls(stat), ["newfstatat"]);
}
