//! `/proc/PID/mounts` and `mountinfo`, like Linux's `fs/proc_namespace.c`. No host path is shown.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Target;
use crate::abi::{Errno, Result};
use crate::fs::Dentry;
use crate::fs::dev::split_device_number;
use crate::fs::synthetic::Text;
use crate::policy::beneath;
use crate::process::Task;

/// What would otherwise end a field or a line.
const SEPARATORS: &[u8] = b" \t\n\\";

/// The path and the root of each mount that a process can reach, outer ones first.
fn reachable(task: &Task, target: Target) -> Result<Vec<(Vec<u8>, Arc<Dentry>)>> {
    let resources = target.thread(&task.kernel)?.resources().ok_or(Errno::INVAL)?;
    let top = resources.directories.lock().root.clone();
    let mounts = task.kernel.mounts.lock().clone().into_iter();
    Ok(mounts.filter(|root| root.is_within(&top)).map(|root| (root.path(&top), root)).collect())
}

fn access(root: &Dentry) -> &'static str {
    if root.mount.read_only { "ro" } else { "rw" }
}

pub fn mounts(task: &Task, target: Target, text: &mut Text) -> Result {
    for (path, root) in reachable(task, target)? {
        let kind = root.mount.file_system;
        write!(text, "{kind} ");
        text.push_escaped(&path, SEPARATORS);
        writeln!(text, " {kind} {},nosuid 0 0", access(&root));
    }
    Ok(())
}

pub fn mount_info(task: &Task, target: Target, text: &mut Text) -> Result {
    let mounts = reachable(task, target)?;
    for (index, (path, root)) in mounts.iter().enumerate() {
        let parent = mounts[..index].iter().rposition(|(outer, _)| beneath(path, outer).is_some());
        let (major, minor) = split_device_number(root.inode.id().device);
        write!(text, "{} {} {major}:{minor} / ", index + 1, parent.unwrap_or(index) + 1);
        text.push_escaped(path, SEPARATORS);
        let (kind, access) = (root.mount.file_system, access(root));
        writeln!(text, " {access},nosuid - {kind} {kind} {access}");
    }
    Ok(())
}

pub fn file_systems(task: &Task, _: Target, text: &mut Text) -> Result {
    let mut kinds: Vec<_> =
        task.kernel.mounts.lock().iter().map(|it| it.mount.file_system).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds.iter().try_for_each(|kind| text.line(format_args!("nodev\t{kind}")))
}
