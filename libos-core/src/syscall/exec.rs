//! `execve` and `execveat`.

use alloc::format;

use super::argument::only;
use crate::abi::fs::{AtFlags, Fd};
use crate::abi::{Errno, Result};
use crate::exec::{Command, Executable, Strings};
use crate::guest::{Ptr, Str};
use crate::process::{Resource, Task};

calls! {
    execve: Partial("Set-user-ID bits have no effect. `ETXTBSY` guards a program only under the name that it runs by."),
    execveat: Partial("As `execve`."),
}

/// `MAX_ARG_STRLEN`
const MAX_STRING: usize = 128 << 10;

fn execve(task: &Task, path: Str, arguments: Ptr<u64>, environment: Ptr<u64>) -> Result {
    execveat(task, Fd::CWD, path, arguments, environment, AtFlags::empty())
}

fn execveat(
    task: &Task,
    at: Fd,
    path: Str,
    arguments: Ptr<u64>,
    environment: Ptr<u64>,
    flags: AtFlags,
) -> Result {
    let flags = only(flags, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?;
    let mut path = path.path()?;
    let file = match path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
        true => task.any_file(at)?.dentry.clone(),
        false => task.lookup(at, &path, !flags.contains(AtFlags::SYMLINK_NOFOLLOW))?,
    };
    let mut reachable = true;
    if at != Fd::CWD && !path.starts_with(b"/") {
        let separator = if path.is_empty() { "" } else { "/" };
        path.splice(..0, format!("/dev/fd/{}{separator}", at.0).into_bytes());
        reachable = !task.files().close_on_exec(at)?;
    }

    let mut room = (task.process.limit(Resource::Stack) / 4).clamp(128 << 10, 6 << 20) as usize;
    let mut arguments = read_strings(arguments, &mut room)?;
    if arguments.size() == 0 {
        arguments.push(b"");
    }
    let environment = read_strings(environment, &mut room)?;
    let command = Command { file: file.clone(), path, arguments, environment, is_first: false };
    let executable = Executable::find(task, command).map_err(|error| error.error)?;
    if !reachable && executable.interprets(&file) {
        return Err(Errno::NOENT);
    }
    task.next_program.set(Some(executable));
    Ok(())
}

/// Reads a null-terminated array of strings, whose size on the new stack comes out of `room`.
fn read_strings(array: Ptr<u64>, room: &mut usize) -> Result<Strings> {
    let mut strings = Strings::default();
    for index in (0..).take_while(|_| !array.is_null()) {
        let string = Str(Ptr::new(array.at(index).read()?));
        if string.is_null() {
            break;
        }
        let string = string.read(MAX_STRING, Errno::TOOBIG)?;
        *room = room.checked_sub(string.len() + 1 + size_of::<u64>()).ok_or(Errno::TOOBIG)?;
        strings.push(&string);
    }
    Ok(strings)
}
