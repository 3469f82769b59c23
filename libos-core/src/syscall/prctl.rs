//! `prctl`: small settings of a thread or its process.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::CAP_LAST_CAP;
use linux_raw_sys::prctl as linux;

use super::seccomp::{FilterFlags, add_filter};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Str};
use crate::process::{Capability, Credentials, SecureBits, Task};

calls! {
    prctl: Partial(
        "Names, the parent-death signal, subreapers, dumpability, `no_new_privs`, capabilities, \
         secure bits and seccomp. Timer slack only reads back. Other options are `EINVAL`."
    ),
}

/// `TASK_COMM_LEN`
const NAME_SIZE: usize = 16;

/// `prctl(2)`
fn prctl(task: &Task, option: u32, a: u64, b: u64, c: u64, d: u64) -> Result<u64> {
    let (process, who) = (&task.process, task.credentials());
    match (option, [a, b, c, d]) {
        (linux::PR_GET_DUMPABLE, _) => Ok(process.dumpable.load(Relaxed).into()),
        (linux::PR_GET_TIMERSLACK, _) => Ok(task.thread.attributes.lock().scheduling.timer_slack),
        (linux::PR_GET_SECCOMP, _) => Ok(task.thread.attributes.lock().seccomp.mode()),
        (linux::PR_GET_TIMING, _) => Ok(linux::PR_TIMING_STATISTICAL.into()),
        (linux::PR_GET_NO_NEW_PRIVS, [0, 0, 0, 0]) => Ok(who.no_new_privileges.into()),
        (linux::PR_GET_KEEPCAPS, _) => Ok(who.secure_bits.contains(SecureBits::KEEP_CAPS).into()),
        (linux::PR_GET_SECUREBITS, _) => Ok(who.secure_bits.bits()),
        (linux::PR_CAPBSET_READ, _) => Ok(who.bounding.contains(capability(a)?).into()),
        (linux::PR_CAP_AMBIENT, [_, _, 0, 0]) if a == linux::PR_CAP_AMBIENT_IS_SET.into() => {
            Ok(who.ambient.contains(capability(b)?).into())
        }
        (option, arguments) => perform(task, option, arguments).map(|()| 0),
    }
}

/// The options that return no value.
fn perform(task: &Task, option: u32, arguments @ [a, b, ..]: [u64; 4]) -> Result {
    let (process, attributes) = (&task.process, &task.thread.attributes);
    match (option, a) {
        (linux::PR_SET_NAME, _) => {
            let name = Str(Ptr::new(a)).read_at_most(NAME_SIZE - 1)?;
            attributes.lock().name = name;
        }
        (linux::PR_GET_NAME, _) => {
            let mut name = attributes.lock().name.clone();
            name.resize(NAME_SIZE, 0);
            Ptr::new(a).write_array(&name)?;
        }
        (linux::PR_SET_PDEATHSIG, 0..=64) => {
            process.family.lock().parent_death_signal = Signal::optional(a as i32)?;
        }
        (linux::PR_GET_PDEATHSIG, _) => {
            let signal = process.family.lock().parent_death_signal;
            Ptr::new(a).write(&signal.map_or(0, Signal::number))?;
        }
        (linux::PR_SET_CHILD_SUBREAPER, _) => process.adopts_orphans.store(a != 0, Relaxed),
        (linux::PR_GET_CHILD_SUBREAPER, _) => {
            Ptr::new(a).write(&i32::from(process.adopts_orphans.load(Relaxed)))?;
        }
        (linux::PR_SET_DUMPABLE, 0 | 1) => process.dumpable.store(a != 0, Relaxed),
        (linux::PR_SET_SECCOMP, 1) => task.enter_strict_mode()?,
        (linux::PR_SET_SECCOMP, 2) => _ = add_filter(task, FilterFlags::empty(), Ptr::new(b))?,
        (linux::PR_SET_TIMERSLACK, _) => attributes.lock().scheduling.set_timer_slack(a),
        (linux::PR_SET_TIMING, _) if a == linux::PR_TIMING_STATISTICAL.into() => {}
        (linux::PR_GET_TID_ADDRESS, _) => Ptr::new(a).write(&task.clear_on_exit.get().address())?,
        _ => task.change_credentials(|who| change_privileges(who, option, arguments))?,
    }
    Ok(())
}

fn change_privileges(who: &mut Credentials, option: u32, arguments @ [a, ..]: [u64; 4]) -> Result {
    match (option, arguments) {
        (linux::PR_SET_NO_NEW_PRIVS, [1, 0, 0, 0]) => who.no_new_privileges = true,
        (linux::PR_SET_KEEPCAPS, [0 | 1, ..]) => {
            if who.secure_bits.contains(SecureBits::KEEP_CAPS_LOCKED) {
                return Err(Errno::PERM);
            }
            who.secure_bits.set(SecureBits::KEEP_CAPS, a != 0);
        }
        (linux::PR_SET_SECUREBITS, _) => {
            who.require(Capability::SETPCAP)?;
            who.set_secure_bits(SecureBits::from_bits_retain(a))?;
        }
        (linux::PR_CAPBSET_DROP, _) => {
            who.require(Capability::SETPCAP)?;
            who.bounding -= capability(a)?;
        }
        (linux::PR_CAP_AMBIENT, [_, number, 0, 0]) => match u32::try_from(a) {
            Ok(linux::PR_CAP_AMBIENT_RAISE) => who.raise_ambient(capability(number)?)?,
            Ok(linux::PR_CAP_AMBIENT_LOWER) => who.ambient -= capability(number)?,
            Ok(linux::PR_CAP_AMBIENT_CLEAR_ALL) if number == 0 => who.ambient = Capability::empty(),
            _ => return Err(Errno::INVAL),
        },
        _ => return Err(Errno::INVAL),
    }
    Ok(())
}

fn capability(number: u64) -> Result<Capability> {
    let known = number <= CAP_LAST_CAP.into();
    known.then(|| Capability::from_bits_retain(1 << number)).ok_or(Errno::INVAL)
}
