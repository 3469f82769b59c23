//! Permission checks for extended attributes, like Linux's `xattr_permission`. There are no access
//! control lists.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::S_ISVTX;

use super::Dentry;
use crate::abi::fs::{Access, FileKind};
use crate::abi::inotify::InotifyMask;
use crate::abi::xattr::{Namespace, Xattr, filter_list};
use crate::abi::{Errno, Result};
use crate::policy::Act;
use crate::process::{Capability, Task};

impl Task {
    pub fn xattr(&self, dentry: &Arc<Dentry>, request: Xattr) -> Result<Vec<u8>> {
        let is_change = request.is_change();
        if is_change {
            self.check_writable(dentry, b"")?;
        }
        let is_admin = self.credentials().has(Capability::SYS_ADMIN);
        let Some(name) = request.name() else {
            let list = dentry.inode.xattr(request)?;
            return Ok(filter_list(&list, |name| is_admin || !Namespace::Trusted.holds(name)));
        };

        let (space, rest) = Namespace::split(name).ok_or(Errno::OPNOTSUPP)?;
        let is_allowed = match space {
            Namespace::Trusted => is_admin,
            Namespace::Security => is_admin || !is_change,
            Namespace::User => self.may_use_own_attributes(dentry, is_change)?,
        };
        if !is_allowed {
            return Err(if is_change { Errno::PERM } else { Errno::NODATA });
        }
        if rest.is_empty() {
            return Err(Errno::INVAL);
        }
        let bytes = dentry.inode.xattr(request)?;
        if is_change {
            self.kernel.note_file(Act::Written, dentry, b"");
            dentry.notify(InotifyMask::ATTRIB);
        }
        Ok(bytes)
    }

    /// The `user` namespace follows the permission bits, on files whose bits are about storage.
    fn may_use_own_attributes(&self, dentry: &Dentry, is_change: bool) -> Result<bool> {
        let who = self.credentials();
        match dentry.kind {
            FileKind::Directory if is_change => {
                let directory = dentry.inode.metadata()?;
                if directory.mode & S_ISVTX != 0 && !who.owns(&directory) {
                    return Ok(false);
                }
            }
            FileKind::Directory | FileKind::Regular => {}
            _ => return Ok(false),
        }
        dentry.inode.permit(&who, if is_change { Access::WRITE } else { Access::READ })?;
        Ok(true)
    }
}
