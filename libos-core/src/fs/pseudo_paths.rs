//! Whether a path is one of `/proc`, `/sys` or `/dev`, by their tables alone and with no kernel.

use alloc::vec::Vec;

use super::{dev, proc, sys};

/// Whether a sandbox can have a pseudo-file at `path`, whichever numbers are in it. A name that
/// ends in `*` stands for any that starts so.
pub fn has_pseudo_file(path: &str) -> bool {
    let names: Vec<_> = path.split('/').filter(|name| !["", "."].contains(name)).collect();
    has(&names)
}

pub(super) fn has(names: &[&str]) -> bool {
    match names {
        ["proc", "self", rest @ ..] => has(&[&["proc", "1"], rest].concat()),
        ["proc", "thread-self", rest @ ..] => has(&[&["proc", "1", "task", "1"], rest].concat()),
        ["proc", rest @ ..] => proc::ROOT.has(rest, &["proc"]),
        ["sys", rest @ ..] => sys::ROOT.has(rest, &["sys"]),
        // A tmpfs is mounted there.
        ["dev", "shm", ..] => true,
        ["dev", "pts", rest @ ..] => dev::PTS.has(rest, &["dev", "pts"]),
        ["dev", "attestation", rest @ ..] => dev::ATTESTATION.has(rest, &["dev", "attestation"]),
        ["dev", rest @ ..] => dev::ROOT.has(rest, &["dev"]),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::has_pseudo_file;

    #[test]
    fn paths_are_found_through_links_numbers_and_patterns() {
        let paths = "/proc/ /proc/self/exe /proc/7/task/8/comm /proc/net/tcp /proc/*/stat /dev/fd/3 \
                     /proc/self/root/etc /dev/pts/0 /dev/shm/x /sys/devices/system/cpu/cpu*/online";
        paths.split(' ').for_each(|path| assert!(has_pseudo_file(path), "{path}"));
    }

    #[test]
    fn other_paths_are_not() {
        let paths = "/proc/kallsyms /proc/self/ns/net /proc/*/mem /dev/null/x /dev/tty1 /dev/pts/x \
                     /sys/class /etc";
        paths.split(' ').for_each(|path| assert!(!has_pseudo_file(path), "{path}"));
    }
}
