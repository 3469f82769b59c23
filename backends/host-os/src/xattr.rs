//! Extended attributes of host files. A sandbox has only the `user` namespace: the others hold
//! capabilities, labels and access control lists.

use std::os::fd::AsFd;

use libos_base::abi::xattr::{Namespace, SIZE_MAX, Xattr, filter_list};
use libos_base::pal::MAX_HOST_XATTR;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, listxattr, removexattr, setxattr};
use rustix::io::{Errno, Result};

use crate::proc_fd::proc_path;

/// The attribute that marks an entry in the cache of compiled code.
pub const SEAL: &str = "user.clathra.name";

/// Carries out `request`. The caller has checked that a change is to a file in a writable mount.
///
/// Reading is done on the descriptor itself, which the host refuses for one of `O_PATH`. A sandbox
/// may have one of those for any file, even outside its view.
pub fn serve(file: impl AsFd, request: &Xattr) -> Result<Vec<u8>> {
    let file = file.as_fd();
    match request.name() {
        _ if request.is_change() && is_sealed(file) => return Err(Errno::PERM),
        Some(name) if !Namespace::User.holds(name) => return Err(Errno::NOTSUP),
        // With it a sandbox could pass off its own bytes as compiled code.
        Some(name) if name == SEAL.as_bytes() => return Err(Errno::PERM),
        _ => {}
    }
    let bytes = match *request {
        Xattr::List => {
            let all = read(|room| flistxattr(file, room))?;
            filter_list(&all, |name| Namespace::User.holds(name))
        }
        Xattr::Get { ref name } => read(|room| fgetxattr(file, &name[..], room))?,
        Xattr::Set { ref name, ref value, must_be_new, must_exist } => {
            let mut flags = XattrFlags::empty();
            flags.set(XattrFlags::CREATE, must_be_new);
            flags.set(XattrFlags::REPLACE, must_exist);
            setxattr(proc_path(file), &name[..], value, flags)?;
            Vec::new()
        }
        Xattr::Remove { ref name } => {
            removexattr(proc_path(file), &name[..])?;
            Vec::new()
        }
    };
    if bytes.len() <= MAX_HOST_XATTR { Ok(bytes) } else { Err(Errno::TOOBIG) }
}

/// Whether `file`, which may be an `O_PATH` descriptor, is an entry of any cache.
pub fn is_sealed(file: impl AsFd) -> bool {
    // Unlike reading an attribute, listing them takes no permission. An entry has only a few.
    let mut names = [0; 4096];
    let listed = match flistxattr(&file, &mut names[..]) {
        Err(Errno::BADF) => listxattr(proc_path(file), &mut names[..]),
        listed => listed,
    };
    listed.is_ok_and(|length| {
        names[..length].split(|&byte| byte == 0).any(|name| name == SEAL.as_bytes())
    })
}

fn read(fill: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; SIZE_MAX];
    let length = fill(&mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Mode, OFlags, open};

    use super::*;

    fn set(name: &str) -> Xattr {
        let (name, value) = (name.into(), "value".into());
        Xattr::Set { name, value, must_be_new: false, must_exist: false }
    }

    #[test]
    fn a_path_descriptor_reads_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let readable = file.reopen().unwrap();
        let path_only = open(file.path(), OFlags::PATH, Mode::empty()).unwrap();
        serve(&path_only, &set("user.a")).unwrap();

        let get = Xattr::Get { name: "user.a".into() };
        assert_eq!(serve(&readable, &get), Ok("value".into()));
        assert_eq!(serve(&path_only, &get), Err(Errno::BADF));
        assert_eq!(serve(&path_only, &Xattr::List), Err(Errno::BADF));
    }

    #[test]
    fn the_seal_and_other_namespaces_are_refused() {
        let file = tempfile::tempfile().unwrap();
        assert_eq!(serve(&file, &set(SEAL)), Err(Errno::PERM));
        assert_eq!(serve(&file, &Xattr::Remove { name: SEAL.into() }), Err(Errno::PERM));
        assert_eq!(serve(&file, &set("security.capability")), Err(Errno::NOTSUP));
        assert_eq!(serve(&file, &set("system.posix_acl_access")), Err(Errno::NOTSUP));
    }
}
