//! Process groups, as in `setpgid(2)`. A sandbox is one, and so is the caller's job.

use rustix::process::Pid;

/// Whether the host process `pid` is in `group`.
pub fn is_in_group(pid: Pid, group: Pid) -> bool {
    // SAFETY: the call takes no pointer. It gives 0 for a kernel thread, which no `Pid` can hold.
    unsafe { libc::getpgid(pid.as_raw_pid()) == group.as_raw_pid() }
}
