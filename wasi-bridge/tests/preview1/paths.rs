//! Calls that take paths, and their confinement.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::guest::*;

impl Guest {
    fn on_path(&self, name: &str, path: &str) -> Outcome {
        let [path, len] = self.text(path);
        self.call(name, &[ROOT, path, len])
    }

    fn rename(&self, old: &str, new: &str) -> Outcome {
        self.call("path_rename", &[&[ROOT][..], &self.text(old), &[ROOT], &self.text(new)].concat())
    }

    fn link(&self, lookup: u64, old: &str, new: &str) -> Outcome {
        let args = [&[ROOT, lookup][..], &self.text(old), &[ROOT], &self.text(new)].concat();
        self.call("path_link", &args)
    }

    fn symlink(&self, target: &str, path: &str) -> Outcome {
        self.call("path_symlink", &[&self.text(target)[..], &[ROOT], &self.text(path)].concat())
    }

    fn readlink(&self, path: &str) -> Outcome<Vec<u8>> {
        let [path, len] = self.text(path);
        let size: u32 = self.ask("path_readlink", &[ROOT, path, len, 64, 64])?;
        Ok(self.bytes(64, size as usize))
    }

    fn filetype(&self, lookup: u64, path: &str) -> Outcome<Filetype> {
        let [path, len] = self.text(path);
        let stat: [u64; 8] = self.ask("path_filestat_get", &[ROOT, lookup, path, len])?;
        Ok((stat[2] as u8).try_into().unwrap())
    }

    fn touch(&self, lookup: u64, path: &str) -> Outcome {
        let [path, len] = self.text(path);
        let which = Fstflags::MTIM.bits().into();
        self.call("path_filestat_set_times", &[ROOT, lookup, path, len, 0, 5_000_000_000, which])
    }
}

#[test]
fn a_tree_can_be_built_and_taken_down() {
    let guest = Guest::new();
    guest.on_path("path_create_directory", "a").unwrap();
    guest.on_path("path_create_directory", "a/b/").unwrap();
    let fd = guest.open_at(ROOT, "a/b/../file", Oflags::CREAT, READ_WRITE).unwrap();
    guest.write(fd, &["text"]).unwrap();
    guest.rename("a/file", "a/b/moved").unwrap();
    guest.link(0, "a/b/moved", "a/hard").unwrap();
    guest.symlink("../hard", "a/b/soft").unwrap();
    assert_eq!(guest.readlink("a/b/soft").unwrap(), b"../hard");
    assert_eq!(fs::read(guest.host("a/b/soft")).unwrap(), b"text");

    assert_eq!(guest.on_path("path_remove_directory", "a"), Err(Errno::Notempty));
    for file in ["a/b/soft", "a/b/moved", "a/hard"] {
        guest.on_path("path_unlink_file", file).unwrap();
    }
    guest.on_path("path_remove_directory", "a/b//").unwrap();
    guest.on_path("path_remove_directory", "a").unwrap();
    assert_eq!(fs::read_dir(guest.host("")).unwrap().count(), 0);
    assert_eq!(guest.open("."), Ok(fd + 1), "no call left a descriptor open");
}

#[test]
fn a_last_link_is_followed_only_on_request() {
    let guest = Guest::new();
    guest.file_with("file", "");
    symlink("file", guest.host("link")).unwrap();
    for path in ["link", "./link"] {
        assert_eq!(guest.filetype(0, path), Ok(Filetype::SymbolicLink));
        assert_eq!(guest.filetype(FOLLOW, path), Ok(Filetype::RegularFile));
    }
    guest.touch(0, "link").unwrap();
    assert_ne!(fs::metadata(guest.host("file")).unwrap().mtime(), 5);
    guest.touch(FOLLOW, "link").unwrap();
    assert_eq!(fs::metadata(guest.host("file")).unwrap().mtime(), 5);
}

#[test]
fn no_path_leads_out_of_its_directory() {
    let guest = Guest::new();
    guest.file_with("file", "");
    let outside = guest.host("..").canonicalize().unwrap();
    symlink("..", guest.host("up")).unwrap();
    symlink(&outside, guest.host("absolute")).unwrap();
    let secret = format!("{}/secret", outside.display());

    let entries = ["..", "../", "./..", "../secret", "up/secret", "absolute/secret", "/", &secret];
    for path in entries {
        for name in ["path_create_directory", "path_remove_directory", "path_unlink_file"] {
            assert_eq!(guest.on_path(name, path), Err(Errno::Perm), "{name} {path}");
        }
        assert_eq!(guest.rename(path, "new"), Err(Errno::Perm), "{path}");
        assert_eq!(guest.rename("file", path), Err(Errno::Perm), "{path}");
        assert_eq!(guest.link(0, "file", path), Err(Errno::Perm), "{path}");
        assert_eq!(guest.symlink("file", path), Err(Errno::Perm), "{path}");
    }
    for path in entries.into_iter().chain(["up/", "absolute//", "up/."]) {
        assert_eq!(guest.open(path), Err(Errno::Perm), "{path}");
        assert_eq!(guest.readlink(path), Err(Errno::Perm), "{path}");
        for lookup in [0, FOLLOW] {
            assert_eq!(guest.filetype(lookup, path), Err(Errno::Perm), "{path}");
            assert_eq!(guest.touch(lookup, path), Err(Errno::Perm), "{path}");
            assert_eq!(guest.link(lookup, path, "new"), Err(Errno::Perm), "{path}");
        }
    }
    assert_eq!(guest.filetype(FOLLOW, "up"), Err(Errno::Perm));
    assert_eq!(guest.touch(FOLLOW, "up"), Err(Errno::Perm));
    assert_eq!(guest.symlink("/", "new"), Err(Errno::Perm));
}

#[test]
fn the_current_directory_is_not_a_descriptor() {
    let guest = Guest::new();
    let cwd = libc::AT_FDCWD as u64;
    assert_eq!(guest.open_at(cwd, ".", Oflags::empty(), Rights::empty()), Err(Errno::Badf));
}

#[test]
fn a_closed_directory_is_not_mistaken_for_one_that_the_call_opens() {
    let guest = Guest::new();
    fs::create_dir(guest.host("a")).unwrap();
    let closed = guest.file_with("a/file", "") + 1;
    for (old, new) in [((ROOT, "a/file"), (closed, "new")), ((closed, "file"), (ROOT, "a/new"))] {
        let args = [&[old.0][..], &guest.text(old.1), &[new.0], &guest.text(new.1)].concat();
        assert_eq!(guest.call("path_rename", &args), Err(Errno::Badf));
    }
}

#[test]
fn a_malformed_path_is_refused() {
    let guest = Guest::new();
    assert_eq!(guest.open("a\0b"), Err(Errno::Inval));
    assert_eq!(guest.open(&"a/".repeat(2048)), Err(Errno::Nametoolong));
    assert_eq!(guest.open(""), Err(Errno::Noent));
    assert_eq!(guest.filetype(FOLLOW, ""), Err(Errno::Noent));
    assert_eq!(guest.touch(0, ""), Err(Errno::Noent));
    assert_eq!(guest.call("path_unlink_file", &[ROOT, END - 1, 2]), Err(Errno::Fault));
}
