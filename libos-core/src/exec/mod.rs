//! Running a new program, as Linux's `fs/exec.c` does.
//!
//! `execve` has two halves. The first finds out what the file is, and can still fail. The second,
//! once the call has unwound, replaces the guest's memory, and can only end the process.

mod binary;
pub mod elf;
mod format;
mod image;
mod search;
mod stack;
mod wasm;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use self::binary::Binary;
pub use self::format::{Format, SavedFormat, is_reserved};
pub use self::search::on_path;
pub use self::wasm::{engine_call, read_program};
use crate::abi::fs::{Access, Fd, FileKind, OpenFlags};
use crate::abi::{Errno, Result};
use crate::binfmt::parse_script;
use crate::fs::{Dentry, File, Use, WriteCountGuard};
use crate::pal::ExecError;
use crate::process::Task;

/// How many interpreters may stand between `execve` and a program.
const MAX_INTERPRETERS: usize = 5;

/// A list of C strings, each with its terminator.
#[derive(Clone, Default)]
pub struct Strings(Vec<u8>);

impl Strings {
    pub fn push(&mut self, string: &[u8]) {
        self.0.extend_from_slice(string);
        self.0.push(0);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|&byte| byte == 0).map(|string| &string[..string.len() - 1])
    }
}

impl<S: AsRef<[u8]>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut list = Self::default();
        strings.into_iter().for_each(|string| list.push(string.as_ref()));
        list
    }
}

/// What `execve` was asked to run.
pub struct Command {
    pub file: Arc<Dentry>,
    /// The path that an interpreter is given.
    pub path: Vec<u8>,
    pub arguments: Strings,
    pub environment: Strings,
    /// Whether it is the program of the policy, and not one that a guest executes.
    pub is_first: bool,
}

/// A program that is ready to load, like Linux's `linux_binprm`.
pub struct Executable {
    program: Binary,
    interpreter: Option<Binary>,
    /// With `file` and `arguments` those of the last script's interpreter.
    command: Command,
    format: Format,
    running: WriteCountGuard,
}

impl Executable {
    /// Follows `command` through its interpreters to an ELF file.
    pub fn find(task: &Task, mut command: Command) -> Result<Box<Self>, ExecError> {
        let mut path = command.path.clone();
        for depth in 0..=MAX_INTERPRETERS {
            let with_context =
                |error: ExecError| if depth > 0 { error.in_interpreter(&path) } else { error };
            let opened = Opened::new(task, &command.file, command.is_first && depth == 0)
                .map_err(with_context)?;
            let running = WriteCountGuard::claim(&command.file, Use::Running)
                .map_err(|it| with_context(it.into()))?;
            let Some(line) = opened.head.strip_prefix(b"#!") else {
                return Self::of_file(task, opened, command, running).map_err(with_context);
            };
            let (interpreter, option) = parse_script(line).map_err(with_context)?;
            command.file = (task.lookup(Fd::CWD, interpreter, true))
                .map_err(|error| ExecError::from(error).in_interpreter(interpreter))?;
            let rest = command.arguments.iter().skip(1);
            command.arguments =
                [interpreter].into_iter().chain(option).chain([&path[..]]).chain(rest).collect();
            path = interpreter.into();
        }
        Err(Errno::LOOP.into())
    }

    /// Whether `file`, which this was found from, is a script.
    pub fn interprets(&self, file: &Arc<Dentry>) -> bool {
        !Arc::ptr_eq(&self.command.file, file)
    }

    fn of_file(
        task: &Task,
        opened: Opened,
        command: Command,
        running: WriteCountGuard,
    ) -> Result<Box<Self>, ExecError> {
        let (format, opened) = Format::of(task, &command, opened)?;
        let program = Binary::parse(task, opened)?;
        let interpreter = program.elf.interpreter.as_deref().map(|path| {
            let opened = Opened::interpreter(task, path)?;
            let bad = |error| ExecError { error: Errno::LIBBAD, ..error }.in_interpreter(path);
            Binary::parse(task, opened).map_err(bad)
        });
        Ok(Box::new(Self {
            interpreter: interpreter.transpose()?,
            program,
            command,
            format,
            running,
        }))
    }
}

/// A file that may be run, and its first bytes.
struct Opened {
    file: Arc<File>,
    head: Vec<u8>,
}

impl Opened {
    fn new(task: &Task, dentry: &Arc<Dentry>, is_first: bool) -> Result<Self, ExecError> {
        match dentry.kind {
            FileKind::Regular => {}
            FileKind::Symlink => return Err(Errno::LOOP.into()),
            _ => return Err(Errno::ACCES.into()),
        }
        let permission = task.permit(dentry, Access::EXECUTE);
        if !is_first {
            permission?;
        }
        let file = task.open_dentry(dentry.clone(), OpenFlags::RDONLY)?;
        let mut head = alloc::vec![0; 1024];
        let length = file.read_at(task, &mut head, 0)?;
        head.truncate(length);
        if Format::needs_execute_bit(&head) {
            permission?;
        }
        Ok(Self { file, head })
    }

    fn interpreter(task: &Task, path: &[u8]) -> Result<Self, ExecError> {
        let open = || Self::new(task, &task.lookup(Fd::CWD, path, true)?, false);
        open().map_err(|error| error.in_interpreter(path))
    }
}
