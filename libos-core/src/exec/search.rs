//! Finding a container's program on its `PATH`, as `execvp` does.

use alloc::sync::Arc;

use super::Format;
use crate::abi::Errno;
use crate::abi::fs::{Access, Fd};
use crate::fs::Dentry;
use crate::pal::StartError;
use crate::policy::Program;
use crate::process::Task;

/// Where a program is looked for if there is no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// `program`, with a path in place of a bare name.
pub fn on_path(task: &Task, program: &Program) -> Result<Program, StartError> {
    let name = &program.path[..];
    if name.contains(&b'/') {
        return Ok(program.clone());
    }
    let is_module = Format::is_module_name(name);
    let can_run = |file: Arc<Dentry>| {
        !file.is_directory() && (is_module || task.permit(&file, Access::EXECUTE).is_ok())
    };
    let given = program.env.iter().rev().find_map(|entry| entry.strip_prefix(b"PATH="));
    let directories = given.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':');
    let path = (directories.filter(|directory| !directory.is_empty()))
        .chain(is_module.then_some(&b"."[..]))
        .map(|directory| [directory, b"/", name].concat())
        .find(|path| task.lookup(Fd::CWD, path, true).is_ok_and(can_run));
    let path = path.ok_or(StartError::Program(Errno::NOENT.into()))?;
    Ok(Program { path, ..program.clone() })
}
