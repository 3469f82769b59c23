//! `setuid`, `setgid`, `setgroups`, `capset`, and the calls that read them back.

use core::array;

use linux_raw_sys::general as linux;

use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::{Capability, IdChange, Ids, Pid, Task};

calls! {
    getuid: Full,
    geteuid: Full,
    getresuid: Full,
    setuid: Full,
    setreuid: Full,
    setresuid: Full,
    setfsuid: Full,
    getgid: Full,
    getegid: Full,
    getresgid: Full,
    setgid: Full,
    setregid: Full,
    setresgid: Full,
    setfsgid: Full,
    getgroups: Full,
    setgroups: Full,
    capget: Full,
    capset: Full,
}

/// An ID, unless it is the -1 that stands for none.
fn given(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

fn write_ids(ids: Ids, real: Ptr<u32>, effective: Ptr<u32>, saved: Ptr<u32>) -> Result {
    real.write(&ids.real)?;
    effective.write(&ids.effective)?;
    saved.write(&ids.saved)
}

fn change_user(task: &Task, change: IdChange) -> Result {
    task.change_credentials(|who| who.change_user_ids(change))
}

fn change_group(task: &Task, change: IdChange) -> Result {
    task.change_credentials(|who| who.change_group_ids(change))
}

/// `getuid(2)`
fn getuid(task: &Task) -> Result<u32> {
    Ok(task.credentials().uid.real)
}

/// `geteuid(2)`
fn geteuid(task: &Task) -> Result<u32> {
    Ok(task.credentials().uid.effective)
}

/// `getresuid(2)`
fn getresuid(task: &Task, real: Ptr<u32>, effective: Ptr<u32>, saved: Ptr<u32>) -> Result {
    write_ids(task.credentials().uid, real, effective, saved)
}

/// `setuid(2)`
fn setuid(task: &Task, id: u32) -> Result {
    change_user(task, IdChange::All(given(id).ok_or(Errno::INVAL)?))
}

/// `setreuid(2)`
fn setreuid(task: &Task, real: u32, effective: u32) -> Result {
    change_user(task, IdChange::Two { real: given(real), effective: given(effective) })
}

/// `setresuid(2)`
fn setresuid(task: &Task, real: u32, effective: u32, saved: u32) -> Result {
    let [real, effective, saved] = [real, effective, saved].map(given);
    change_user(task, IdChange::Three { real, effective, saved })
}

/// `setfsuid(2)`, which has no way to report a refusal.
fn setfsuid(task: &Task, id: u32) -> Result<u32> {
    let old = task.credentials().uid.fs;
    let _ = change_user(task, IdChange::FileSystem(given(id).unwrap_or(old)));
    Ok(old)
}

/// `getgid(2)`
fn getgid(task: &Task) -> Result<u32> {
    Ok(task.credentials().gid.real)
}

/// `getegid(2)`
fn getegid(task: &Task) -> Result<u32> {
    Ok(task.credentials().gid.effective)
}

/// `getresgid(2)`
fn getresgid(task: &Task, real: Ptr<u32>, effective: Ptr<u32>, saved: Ptr<u32>) -> Result {
    write_ids(task.credentials().gid, real, effective, saved)
}

/// `setgid(2)`
fn setgid(task: &Task, id: u32) -> Result {
    change_group(task, IdChange::All(given(id).ok_or(Errno::INVAL)?))
}

/// `setregid(2)`
fn setregid(task: &Task, real: u32, effective: u32) -> Result {
    change_group(task, IdChange::Two { real: given(real), effective: given(effective) })
}

/// `setresgid(2)`
fn setresgid(task: &Task, real: u32, effective: u32, saved: u32) -> Result {
    let [real, effective, saved] = [real, effective, saved].map(given);
    change_group(task, IdChange::Three { real, effective, saved })
}

/// `setfsgid(2)`, which has no way to report a refusal.
fn setfsgid(task: &Task, id: u32) -> Result<u32> {
    let old = task.credentials().gid.fs;
    let _ = change_group(task, IdChange::FileSystem(given(id).unwrap_or(old)));
    Ok(old)
}

/// `getgroups(2)`
fn getgroups(task: &Task, room: i32, list: Ptr<u32>) -> Result<usize> {
    let groups = &task.credentials().groups;
    match room {
        0 => {}
        1.. if room as usize >= groups.len() => list.write_array(groups)?,
        _ => return Err(Errno::INVAL),
    }
    Ok(groups.len())
}

/// `setgroups(2)`
fn setgroups(task: &Task, count: u32, list: Ptr<u32>) -> Result {
    task.change_credentials(|who| {
        who.require(Capability::SETGID)?;
        if count > linux::NGROUPS_MAX {
            return Err(Errno::INVAL);
        }
        who.groups = list.read_array(count as usize)?;
        who.groups.sort_unstable();
        if who.groups.contains(&u32::MAX) { Err(Errno::INVAL) } else { Ok(()) }
    })
}

/// 32 bits each of the effective, permitted and inheritable sets.
type CapabilityWords = [u32; 3];

/// How many [`CapabilityWords`] a header's version has. An unknown one is replaced by the latest.
fn count_words(version: Ptr<u32>) -> Result<usize> {
    match version.read()? {
        linux::_LINUX_CAPABILITY_VERSION_1 => Ok(1),
        linux::_LINUX_CAPABILITY_VERSION_2 | linux::_LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => version.write(&linux::_LINUX_CAPABILITY_VERSION_3).and(Err(Errno::INVAL)),
    }
}

/// `capget(2)`
fn capget(task: &Task, header: Ptr<u32>, data: Ptr<CapabilityWords>) -> Result {
    let count = match count_words(header) {
        Ok(_) | Err(Errno::INVAL) if data.is_null() => return Ok(()),
        count => count?,
    };
    let who = match header.at(1).cast::<Pid>().read()? {
        ..0 => return Err(Errno::INVAL),
        0 => task.credentials(),
        tid => task.kernel.attributes(tid)?.credentials,
    };
    let sets = [who.effective, who.permitted, who.inheritable];
    data.write_array(&[0, 32].map(|shift| sets.map(|set| (set.bits() >> shift) as u32))[..count])
}

/// `capset(2)`
fn capset(task: &Task, header: Ptr<u32>, data: Ptr<CapabilityWords>) -> Result {
    let count = count_words(header)?;
    if ![0, task.tid()].contains(&header.at(1).cast().read()?) {
        return Err(Errno::PERM);
    }
    let mut words = [CapabilityWords::default(); 2];
    data.read_into(&mut words[..count])?;
    let [low, high] = words.map(|words| words.map(u64::from));
    let sets = array::from_fn(|set| Capability::from_bits_truncate(low[set] | high[set] << 32));
    task.change_credentials(|who| who.set_capabilities(sets))
}
