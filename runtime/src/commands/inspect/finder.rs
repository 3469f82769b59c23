//! Finds the host's files that a program is made of: its interpreters and their libraries.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use clathra_bundle::Loader;
use clathra_manifest::error::{Error, Result, Status};
use clathra_manifest::paths::{as_path, to_bytes};
use clathra_manifest::plan::search_host;
use clathra_manifest::text::reason;
use clathra_manifest::view::{View, host_source};
use footprint::Program;
use libos_base::policy::HostAccess;

use super::errors::{refusal, unreadable};

/// As much of a file as the kernel reads to learn its kind.
const HEAD: u64 = 1024;
/// As many scripts as Linux lets stand before a program.
const MAX_SCRIPTS: usize = 5;

/// What runs when a file is started. `#!/usr/bin/env sh` makes two programs.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Parts {
    pub native: Vec<Program>,
    pub wasm: Vec<PathBuf>,
    /// Libraries and interpreters that are not there.
    pub missing: BTreeSet<PathBuf>,
}

pub struct Environment {
    cwd: PathBuf,
    library_path: Vec<u8>,
}

/// The whole host as a view, and what the caller would start a program with.
pub fn host() -> Result<(View, Environment)> {
    let mut view = View::default();
    view.insert("/".into(), host_source(Path::new("/"), HostAccess::ReadOnly));
    let cwd = env::current_dir().map_err(|error| {
        Error::new(format!("cannot find the current directory: {}", reason(&error)))
    })?;
    let library_path = to_bytes(env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
    Ok((view, Environment { cwd, library_path }))
}

/// The file that a PROGRAM names.
pub fn locate(name: &Path) -> Result<PathBuf> {
    find_command(name).ok_or_else(|| {
        Error::new(format!("program {name:?} was not found")).with_status(Status::NotFound)
    })
}

fn find_command(name: &Path) -> Option<PathBuf> {
    match to_bytes(name).contains(&b'/') {
        true => name.exists().then(|| name.into()),
        false => search_host(name),
    }
}

pub struct Finder<'a>(Loader<'a>);

impl<'a> Finder<'a> {
    pub fn new(view: &'a View, Environment { cwd, library_path }: &'a Environment) -> Self {
        Self(Loader::new(
            view,
            cwd,
            |name| if name == "LD_LIBRARY_PATH" { library_path } else { &[] },
        ))
    }

    /// `None` for a file of no kind that the kernel runs. The `modules` go with each ELF program.
    pub fn parts(&mut self, file: &Path, modules: &[PathBuf]) -> Result<Option<Parts>> {
        let mut parts = Parts::default();
        Ok(self.add(&mut parts, file, modules, 0)?.then_some(parts))
    }

    fn add(
        &mut self,
        parts: &mut Parts,
        file: &Path,
        modules: &[PathBuf],
        scripts: usize,
    ) -> Result<bool> {
        let head = head(file).map_err(|error| unreadable(file, error))?;
        if head.starts_with(&object::elf::ELFMAG) {
            let program = self.link(file, modules, &mut parts.missing)?;
            parts.native.push(program);
        } else if libos_base::binfmt::is_wasm(&head) {
            parts.wasm.push(canonical(file)?);
        } else if let Some(line) = head.strip_prefix(b"#!") {
            if scripts == MAX_SCRIPTS {
                return Err(refusal(file, "too many scripts name each other as interpreters"));
            }
            let (interpreter, option) = libos_base::binfmt::parse_script(line)
                .map_err(|_| refusal(file, "its #! line names no interpreter, or is too long"))?;
            let interpreter = as_path(interpreter);
            let sought = option.filter(|_| interpreter.ends_with("env")).and_then(command_of_env);
            let direct = (interpreter, interpreter.exists().then(|| interpreter.into()));
            for (name, found) in [direct].into_iter().chain(sought.map(|it| (it, find_command(it))))
            {
                match found {
                    Some(found) if self.add(parts, &found, modules, scripts + 1)? => {}
                    Some(_) => return Err(refusal(file, format!("{name:?} is not a program"))),
                    None => _ = parts.missing.insert(name.into()),
                }
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn link(
        &mut self,
        file: &Path,
        modules: &[PathBuf],
        missing: &mut BTreeSet<PathBuf>,
    ) -> Result<Program> {
        let file = canonical(file)?;
        let modules: Vec<_> =
            modules.iter().map(|module| canonical(module)).collect::<Result<_>>()?;
        let (mut libraries, mut loader) = (Vec::new(), None);
        for first in [&file].into_iter().chain(&modules) {
            let loaded = self.0.load(first);
            let found = [first].into_iter().chain(&loaded.libraries);
            libraries.extend(found.map(|library| canonical(library)).collect::<Result<Vec<_>>>()?);
            loader = loader.or(loaded.interpreter.as_deref().map(canonical).transpose()?);
            missing.extend(loaded.missing);
        }
        Ok(Program { file, libraries, loader, modules })
    }
}

fn head(file: &Path) -> std::result::Result<Vec<u8>, footprint::Error> {
    // Opening a FIFO would wait.
    let metadata = fs::metadata(file)?;
    if !metadata.is_file() {
        return Err(footprint::Error::NotAFile);
    }
    let mut head = Vec::new();
    File::open(file)?.take(HEAD.min(metadata.len())).read_to_end(&mut head)?;
    Ok(head)
}

/// The first word that is neither an option nor a variable.
fn command_of_env(words: &[u8]) -> Option<&Path> {
    let mut words = words.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.find(|word| !word.starts_with(b"-") && !word.contains(&b'=')).map(as_path)
}

fn canonical(file: &Path) -> Result<PathBuf> {
    file.canonicalize().map_err(|error| unreadable(file, error.into()))
}
