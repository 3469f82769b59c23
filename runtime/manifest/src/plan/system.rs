//! The system view: installed software, and the parts of `/etc` that it needs and that hold no secret.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libos_base::policy::{HostAccess, Source};

use crate::paths::to_bytes;
use crate::view::{View, host_source};

pub const DIRECTORIES: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// Each entry that the host has costs a mount at every start.
const IN_ETC: &[&str] = &[
    "R",
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "fonts",
    "group",
    "hosts",
    "ld-musl-x86_64.path",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "resolv.conf",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];

/// The starts of names in `/etc` that end with a version.
const VERSIONED_IN_ETC: &[&str] = &["java-", "python3"];

/// The parts of the system view that this host has, and that `is_wanted`.
pub fn view(is_wanted: impl Fn(&Path) -> bool) -> View {
    let etc = Path::new("/etc");
    let listed = fs::read_dir(etc).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let versioned = listed.filter(|name| {
        VERSIONED_IN_ETC.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
    });
    let in_etc = IN_ETC.iter().map(Into::into).chain(versioned).map(|name| etc.join(name));
    let paths = DIRECTORIES.iter().map(PathBuf::from).chain(in_etc);
    let mut view = view_of(paths.filter(|path| is_wanted(path)));
    let mounts = etc.join("mtab");
    if is_wanted(&mounts) {
        view.insert(mounts, Source::Symlink { target: b"/proc/self/mounts".into() });
    }
    view
}

/// A host link stays a link if it leads to the same file in the view. Otherwise that file is shown
/// in its place.
fn view_of(paths: impl Iterator<Item = PathBuf>) -> View {
    let mut found: Vec<_> =
        paths.filter_map(|path| Some((path.canonicalize().ok()?, path))).collect();
    found.sort_by_key(|(host, path)| host != path);
    let mut view = View::default();
    for (host, path) in found {
        let link = (host != path).then(|| fs::read_link(&path).ok()).flatten();
        let source = match link {
            Some(target) if view.resolve(&path.with_file_name(&target)).entry.is_host(&host) => {
                Source::Symlink { target: to_bytes(target) }
            }
            _ => host_source(&host, HostAccess::System),
        };
        view.insert(path, source);
    }
    view
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_link_into_the_view_stays_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let host = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(host.join("usr/bin")).unwrap();
        fs::write(host.join("stub"), "").unwrap();
        symlink("usr/bin", host.join("bin")).unwrap();
        symlink("stub", host.join("resolv.conf")).unwrap();
        symlink("nowhere", host.join("dangling")).unwrap();

        let names = ["bin", "resolv.conf", "dangling", "absent", "usr"];
        let view = view_of(names.iter().map(|name| host.join(name)));
        let sources: Vec<_> = view.iter().map(|(_, source)| source.clone()).collect();
        let shown = |name| host_source(&host.join(name), HostAccess::System);
        assert_eq!(
            sources,
            [Source::Symlink { target: b"usr/bin".into() }, shown("stub"), shown("usr")]
        );
    }
}
