//! WebAssembly as a program format, like an entry of Linux's `binfmt_misc`.
//!
//! The kernel loads the engine, an ELF program, in the wasm file's place. The engine then fetches
//! the file and its arguments through [a system call of its own](crate::engine).

mod code;
mod join;

use alloc::sync::Arc;
use alloc::vec::Vec;

use self::code::compiled_code;
use self::join::join;
use super::image::max_stack;
use super::{Command, Format, Opened};
use crate::abi::fs::Fd;
use crate::abi::{Errno, Result};
use crate::binfmt::is_wasm;
use crate::engine::{self, CodeQuery, Launch, Role};
use crate::fs::File;
use crate::guest::Ptr;
use crate::pal::{ExecError, machine};
use crate::process::{Resource, Task};

/// What the kernel keeps for the engine to fetch.
pub struct Wasm {
    pub module: Arc<File>,
    /// A [`Launch`] in postcard form.
    pub launch: Vec<u8>,
}

impl Wasm {
    /// Also opens the engine.
    pub(super) fn new(
        task: &Task,
        command: &Command,
        module: Arc<File>,
    ) -> Result<(Self, Opened), ExecError> {
        let config = &task.kernel.config;
        let engine = config
            .engine
            .first()
            .ok_or_else(|| ExecError::flawed("is wasm, and there is no engine"))?;
        let mut launch = Launch {
            path: command.path.clone(),
            args: command.arguments.iter().map(Vec::from).collect(),
            env: command.environment.iter().map(Vec::from).collect(),
            preopens: config.policy.preopens.clone(),
            stack_limit: task
                .process
                .limit(Resource::Stack)
                .min(max_stack().saturating_sub(engine::OWN_STACK)),
            ..domains_launch(task)
        };
        if command.is_first {
            launch.listeners = config.listeners();
            launch.inherited = config.inherited.clone();
            launch.service = config.service;
            launch.invoke = config.invoke.clone();
        }
        let launch = postcard::to_allocvec(&launch).map_err(|_| Errno::NOMEM)?;
        Ok((Self { module, launch }, Opened::interpreter(task, engine)?))
    }
}

/// A launch with no program: all that the engine needs in order to run domains.
fn domains_launch(task: &Task) -> Launch {
    let config = &task.kernel.config;
    Launch {
        domains: config.policy.domains.clone(),
        explain: config.explain,
        unpaged: (!machine().is_paged()).then(|| machine().guest_range().end),
        ..Launch::default()
    }
}

/// The wasm engine's own call: see [`crate::engine`].
pub fn engine_call(task: &Task, request: u32, subject: u64, length: usize) -> Result<usize> {
    let wasm = || match &task.memory().program.lock().format {
        Format::Wasm(wasm) => Ok(wasm.clone()),
        Format::Elf => Err(Errno::NOSYS),
    };
    let give = |launch: &[u8]| {
        if launch.len() <= length {
            Ptr::new(subject).write_array(launch)?;
        }
        Ok(launch.len())
    };
    let file = match request {
        engine::LAUNCH => return give(&wasm()?.launch),
        engine::MODULE => wasm()?.module.clone(),
        engine::COMPILED => {
            let query = CodeQuery { role: Role::Program, may_compile: subject != 0 };
            compiled_code(task, &wasm()?.module, query)?
        }
        engine::JOIN => return join(task, subject).map(|()| 0),
        engine::DOMAINS => {
            let launch = postcard::to_allocvec(&domains_launch(task));
            return give(&launch.map_err(|_| Errno::NOMEM)?);
        }
        engine::COMPILED_FILE => {
            let query = CodeQuery { role: Role::Domain, may_compile: true };
            compiled_code(task, &*task.file(Fd(subject as i32))?, query)?
        }
        _ => return Err(Errno::INVAL),
    };
    Ok(task.install(file, true)?.0 as usize)
}

/// The contents of the first program, for an engine outside the kernel. All but wasm is `ENOEXEC`,
/// and too large a file is `EFBIG`.
pub fn read_program(task: &Task, path: &[u8]) -> Result<Vec<u8>, ExecError> {
    const STEP: usize = 1 << 20;
    let Opened { file, head: mut bytes } =
        Opened::new(task, &task.lookup(Fd::CWD, path, true)?, true)?;
    if !is_wasm(&bytes) {
        return Err(Errno::NOEXEC.into());
    }
    let size = file.metadata()?.size;
    loop {
        let start = bytes.len();
        if size.max(start as u64) > Launch::MAX_FILE_SIZE {
            return Err(Errno::FBIG.into());
        }
        bytes.try_reserve(STEP).map_err(|_| Errno::NOMEM)?;
        bytes.resize(start + STEP, 0);
        let count = file.read_at(task, &mut bytes[start..], start as u64)?;
        bytes.truncate(start + count);
        if count == 0 {
            return Ok(bytes);
        }
    }
}
