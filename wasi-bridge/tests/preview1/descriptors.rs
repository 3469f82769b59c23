//! Preopens, flags and rights.

use std::fs::{self, File};
use std::io::{self, Write};

use libos_base::engine::Launch;
use libos_base::policy::Preopen;
use rustix::fs::{OFlags, fcntl_getfl};

use crate::guest::*;

impl Guest {
    fn preopen_name(&self, fd: u64) -> Outcome<String> {
        let [_, len] = self.ask::<[u32; 2]>("fd_prestat_get", &[fd])?;
        self.call("fd_prestat_dir_name", &[fd, OUT, len.into()])?;
        Ok(String::from_utf8(self.bytes(OUT, len as usize)).unwrap())
    }

    fn keep_rights(&self, fd: u64, base: Rights, inheriting: Rights) -> Outcome {
        self.call("fd_fdstat_set_rights", &[fd, base.bits(), inheriting.bits()])
    }

    fn set_flags(&self, fd: u64, flags: Fdflags) -> Outcome {
        self.call("fd_fdstat_set_flags", &[fd, flags.bits().into()])
    }
}

#[test]
fn preopens_start_at_three_and_inherited_descriptors_move_up() {
    own_descriptors();
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"kept").unwrap();
    assert_eq!([give(reader), give(writer)], [3, 4]);
    let preopens = [("a file", "Cargo.toml"), (".", ".")]
        .map(|(name, path)| Preopen { name: name.into(), path: path.into() });
    let guest = Guest::launched(Launch { preopens: preopens.into(), ..Launch::default() });

    assert_eq!(guest.preopen_name(3).unwrap(), "/root");
    assert_eq!(guest.preopen_name(4).unwrap(), ".");
    assert_eq!(guest.preopen_name(5), Err(Errno::Badf));
    assert_eq!(guest.read(6, 9).unwrap(), "kept");
    assert_eq!(guest.write(7, &["too"]), Ok(3));
    assert_eq!(guest.open_at(4, "Cargo.toml", Oflags::empty(), Rights::FD_READ), Ok(5));
}

#[test]
fn a_preopens_name_moves_with_it_and_ends_with_it() {
    let guest = Guest::new();
    assert_eq!(guest.call("fd_prestat_dir_name", &[ROOT, OUT, 4]), Err(Errno::Nametoolong));
    let fd = guest.file_with("file", "");
    assert_eq!(guest.call("fd_renumber", &[ROOT, fd + 1]), Err(Errno::Badf));
    guest.call("fd_renumber", &[ROOT, fd]).unwrap();
    assert_eq!(guest.preopen_name(ROOT), Err(Errno::Badf));
    assert_eq!(guest.preopen_name(fd).unwrap(), "/root");
    guest.call("fd_close", &[fd]).unwrap();
    assert_eq!(guest.preopen_name(fd), Err(Errno::Badf));
}

#[test]
fn a_right_that_is_given_up_is_gone_until_the_descriptor_closes() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "abc");
    guest.keep_rights(fd, Rights::FD_READ, Rights::empty()).unwrap();
    assert_eq!(guest.fdstat(fd).unwrap().2, Rights::FD_READ);
    assert_eq!(guest.read(fd, 1).unwrap(), "a");
    assert_eq!(guest.write(fd, &["x"]), Err(Errno::Notcapable));
    assert_eq!(guest.keep_rights(fd, READ_WRITE, Rights::empty()), Err(Errno::Notcapable));
    guest.call("fd_close", &[fd]).unwrap();
    assert_eq!(guest.file_with("file", ""), fd);
    assert_eq!(guest.write(fd, &["x"]), Ok(1));
}

#[test]
fn a_directory_hands_down_only_its_inheriting_rights() {
    let guest = Guest::new();
    fs::create_dir(guest.host("a")).unwrap();
    guest.file_with("a/file", "");
    let kept = Rights::PATH_OPEN | Rights::FD_READ;
    guest.keep_rights(ROOT, Rights::PATH_OPEN, kept).unwrap();
    let child = guest.open("a").unwrap();
    assert!(guest.open_at(child, "file", Oflags::empty(), Rights::FD_READ).is_ok());
    assert_eq!(guest.open_at(child, "file", Oflags::empty(), READ_WRITE), Err(Errno::Notcapable));
    assert_eq!(guest.open_at(child, "file", Oflags::TRUNC, kept), Err(Errno::Notcapable));
    assert_eq!(guest.open_at(child, "new", Oflags::CREAT, kept), Err(Errno::Notcapable));
}

#[test]
fn only_a_terminal_is_a_character_device_that_cannot_seek() {
    let guest = Guest::new();
    for (path, seeks) in [("/dev/null", true), ("/dev/ptmx", false)] {
        let (kind, _, rights) = guest.fdstat(give(File::open(path).unwrap())).unwrap();
        assert_eq!((kind, rights.contains(Rights::FD_SEEK)), (Filetype::CharacterDevice, seeks));
    }
}

#[test]
fn append_can_change_and_sync_cannot() {
    let guest = Guest::new();
    let fd = guest.file_with("file", "abc");
    guest.set_flags(fd, Fdflags::APPEND).unwrap();
    assert_eq!(guest.set_flags(fd, Fdflags::SYNC), Err(Errno::Notsup));
    assert_eq!(guest.fdstat(fd).unwrap().1, Fdflags::APPEND);
    guest.write(fd, &["d"]).unwrap();
    assert_eq!(fs::read(guest.host("file")).unwrap(), b"abcd");
}

#[test]
fn a_non_blocking_standard_stream_still_blocks_for_other_processes() {
    let guest = Guest::new();
    let (reader, mut writer) = io::pipe().unwrap();
    rustix::stdio::dup2_stdin(&reader).unwrap();
    guest.set_flags(0, Fdflags::NONBLOCK).unwrap();
    assert_eq!(guest.fdstat(0).unwrap().1, Fdflags::NONBLOCK);
    assert!(!fcntl_getfl(&reader).unwrap().contains(OFlags::NONBLOCK));
    assert_eq!(guest.read(0, 4), Err(Errno::Again));
    writer.write_all(b"now").unwrap();
    assert_eq!(guest.read(0, 4).unwrap(), "now");
}
