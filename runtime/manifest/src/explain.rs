//! `--explain`: a line for each refusal, with the option that would allow it.
//!
//! Refusals come from the sandbox, so their paths may hold anything.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::path::Path;

use libos_base::engine;
use libos_base::policy::network::{Hosts, Rule};
use libos_base::policy::{HostAccess, Refusal, Source};

use crate::paths::{as_path, join, normalize};
use crate::text::{mount_option, shell_word};
use crate::view::View;

/// Past this many lines the earlier ones are forgotten, and may come again.
const MAX_REMEMBERED: usize = 1 << 16;

const DNS_PORT: u16 = 53;

/// What the C library, or a library that most programs load, looks for and does without.
const PROBED: &[&str] = &[
    "/dev/log",
    "/etc/default/nss",
    "/etc/gai.conf",
    "/etc/gcrypt",
    "/etc/gnutls",
    "/etc/host.conf",
    "/etc/ld.so.preload",
    "/etc/locale.alias",
    "/etc/selinux",
    "/etc/suid-debug",
    "/etc/system-fips",
    "/etc/userdb",
    "/run/host/userdb",
    "/run/nscd",
    "/run/systemd/userdb",
    "/run/userdb",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/selinux",
    "/sys/kernel/mm/transparent_hugepage",
    "/var/lib/sss",
    "/var/run/nscd",
];

/// `getaddrinfo` connects to these, in glibc and in musl, only to learn whether there is a route.
const PROBED_PORTS: [u16; 2] = [0, u16::MAX];

pub struct Explainer<V> {
    view: V,
    /// Hashes of the lines so far.
    said: HashSet<u64>,
}

impl<V: Borrow<View>> Explainer<V> {
    pub fn new(view: V) -> Self {
        Self { view, said: HashSet::new() }
    }

    /// The line for `refusal`, unless it was said before or the policy made no difference.
    pub fn explain(&mut self, refusal: &Refusal) -> Option<String> {
        let (what, option) = match refusal {
            _ if is_probe(refusal) => return None,
            Refusal::Hidden { path, write } => hidden(&normalize(as_path(path)), *write)?,
            Refusal::ReadOnly { path } => self.read_only(&normalize(as_path(path)))?,
            Refusal::Listen(address) => network("listen on", "--listen", *address),
            Refusal::Connect(address) if address.port() == DNS_PORT => {
                let (what, option) = network("reach the name server", "--connect", *address);
                (what, format!("{option}, or name the host that it wants in a --connect rule"))
            }
            Refusal::Connect(address) => network("connect to", "--connect", *address),
            Refusal::LookUp(name) => look_up(name)?,
        };
        let line = format!("clathra: {what}; allow it with {option}");
        if self.said.len() >= MAX_REMEMBERED {
            self.said.clear();
        }
        self.said.insert(self.said.hasher().hash_one(&line)).then_some(line)
    }

    fn read_only(&self, path: &Path) -> Option<(String, String)> {
        let option = match self.view.borrow().mount_of(path) {
            _ if path.starts_with(engine::TREE) => return None,
            Some((
                _,
                Source::Proc
                | Source::Sys
                | Source::Dev
                | Source::Trusted { .. }
                | Source::Packed { .. },
            )) => {
                return None;
            }
            Some((place, Source::Host { path: root, access: HostAccess::ReadOnly })) => {
                mount_option("--rw", as_path(root), place)
            }
            Some((place, Source::Host { path: root, .. })) => {
                let host = join(as_path(root), path.strip_prefix(place).ok()?);
                let guest = if exists(&host) { path } else { path.parent()? };
                mount_option("--rw", to_write(&host)?, guest)
            }
            _ => match to_write(path).filter(|host| host.parent().is_some()) {
                Some(host) => mount_option("--rw", host, host),
                None => format!("--tmpfs {}", shell_word(path.parent()?)),
            },
        };
        Some((format!("{path:?} is read-only"), option))
    }
}

fn is_probe(refusal: &Refusal) -> bool {
    match refusal {
        Refusal::Hidden { path, .. } => PROBED.iter().any(|it| as_path(path).starts_with(it)),
        // Python tries to cache each module that it compiles.
        Refusal::ReadOnly { path } => as_path(path).iter().any(|name| name == "__pycache__"),
        Refusal::Connect(address) => PROBED_PORTS.contains(&address.port()),
        Refusal::Listen(_) | Refusal::LookUp(_) => false,
    }
}

/// Programs try many paths that no host has. Those are not the policy's doing.
fn hidden(path: &Path, write: bool) -> Option<(String, String)> {
    let (option, host) =
        if write { ("--rw", to_write(path)?) } else { ("--ro", exists(path).then_some(path)?) };
    Some((format!("{path:?} is outside the view"), mount_option(option, host, host)))
}

fn network(act: &str, option: &str, address: SocketAddr) -> (String, String) {
    let rule = Rule::from(address).to_string();
    (format!("the guest may not {act} {rule}"), format!("{option} {}", shell_word(&rule)))
}

/// A name that no rule could hold is not the policy's doing.
fn look_up(name: &str) -> Option<(String, String)> {
    let rule: Rule = format!("{name}:*").parse().ok()?;
    let Hosts::Name(name) = &rule.hosts else { return None };
    Some((format!("the guest may not look up {name}"), format!("--connect '{rule}'")))
}

/// What must be writable for a write to a host path: the file, or else its directory.
fn to_write(path: &Path) -> Option<&Path> {
    if exists(path) { Some(path) } else { path.parent().filter(|parent| parent.is_dir()) }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::paths::to_bytes;
    use crate::view::host_source;

    fn option_for(view: &View, refusal: Refusal) -> Option<String> {
        let line = Explainer::new(view).explain(&refusal)?;
        Some(line.split_once("; allow it with ").unwrap().1.into())
    }

    #[test]
    fn a_hidden_path_is_explained_only_if_the_host_would_have_served() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().display();
        fs::write(scratch.path().join("file"), "").unwrap();
        let option = |name, write| {
            let path = to_bytes(scratch.path().join(name));
            option_for(&View::default(), Refusal::Hidden { path, write })
        };
        assert_eq!(option("file", false), Some(format!("--ro {directory}/file")));
        assert_eq!(option("file", true), Some(format!("--rw {directory}/file")));
        assert_eq!(option("new", false), None);
        assert_eq!(option("new", true), Some(format!("--rw {directory}")));
        assert_eq!(option("absent/new", true), None);
    }

    #[test]
    fn a_read_only_path_names_its_mount() {
        let mut view = View::default();
        view.insert("/s".into(), host_source(Path::new("/my site"), HostAccess::ReadOnly));
        view.insert("/usr".into(), host_source(Path::new("/usr"), HostAccess::System));
        let option =
            |path: &str| option_for(&view, Refusal::ReadOnly { path: path.into() }).unwrap();
        assert_eq!(option("/s/a/b"), "--rw '/my site::/s'");
        assert_eq!(option("/usr/bin/no such file"), "--rw /usr/bin");
        assert_eq!(option("/no such file"), "--tmpfs /");
    }

    #[test]
    fn what_libc_does_without_is_left_out() {
        let hidden = |path: &str| Refusal::Hidden { path: path.into(), write: false };
        assert!(is_probe(&hidden("/etc/locale.alias")) && !is_probe(&hidden("/etc/fstab")));
        let probe = Refusal::Connect("192.0.2.1:0".parse().unwrap());
        assert_eq!(option_for(&View::default(), probe), None);
    }

    #[test]
    fn an_address_is_explained_once() {
        let view = View::default();
        let mut explainer = Explainer::new(&view);
        let refusal = Refusal::Connect("[::1]:80".parse().unwrap());
        let line =
            "clathra: the guest may not connect to [::1]:80; allow it with --connect '[::1]:80'";
        assert_eq!(explainer.explain(&refusal).as_deref(), Some(line));
        assert_eq!(explainer.explain(&refusal), None);
    }

    #[test]
    fn a_look_up_is_explained_by_a_rule_for_the_name() {
        let option = |refusal| option_for(&View::default(), refusal);
        assert_eq!(option(Refusal::LookUp("db.test".into())).unwrap(), "--connect 'db.test:*'");
        assert_eq!(option(Refusal::LookUp("\x1b[2J'".into())), None);
        let server = Refusal::Connect("192.0.2.1:53".parse().unwrap());
        assert!(option(server).unwrap().contains("or name the host"));
    }

    #[test]
    fn a_guests_path_cannot_command_the_terminal() {
        let refusal = Refusal::ReadOnly { path: b"/\x1b[2J/\n\xc2\x9b".into() };
        let line = Explainer::new(&View::default()).explain(&refusal).unwrap();
        assert!(!line.contains(char::is_control), "{line:?}");
    }
}
