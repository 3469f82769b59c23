//! Finds the C test files, and compiles each when it is first needed.
//!
//! Tests are listed from the source, so that a filtered run compiles only what it runs. The
//! executable's own list is then compared with it, so that none is missed.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, io};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/tests");
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/conformance");
const FLAGS: &[&str] = &["-std=gnu11", "-g", "-Wall", "-Wextra", "-pthread"];

/// A file with the line `// Also linked with: -static -no-pie` is built once more for each flag.
const VARIANTS_PREFIX: &str = "// Also linked with:";

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Elf,
    Wasm,
}

/// The binary under test.
pub fn clathra() -> Command {
    Command::new(env::var_os("CLATHRA").unwrap_or(env!("CARGO_BIN_EXE_clathra").into()))
}

/// For whom a test holds; see `test.h`.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Anyone,
    Root,
    Avx,
    Clathra,
}

#[derive(Clone)]
pub struct Test {
    pub name: String,
    pub audience: Audience,
}

impl Test {
    fn defined_on(line: &str) -> Option<Self> {
        let (definer, rest) = line.split_once('(')?;
        let audience = match definer {
            "TEST" => Audience::Anyone,
            "ROOT_TEST" => Audience::Root,
            "AVX_TEST" => Audience::Avx,
            "CLATHRA_TEST" => Audience::Clathra,
            _ => return None,
        };
        Some(Self { name: rest.split_once(')')?.0.into(), audience })
    }
}

/// A C file, linked in one way.
pub struct Program {
    /// The file's stem and the link flag, as in `entry` or `entry-static`.
    pub name: String,
    pub tests: Vec<Test>,
    source: PathBuf,
    link_flag: Option<String>,
    /// By format.
    executables: [OnceLock<Result<PathBuf, String>>; 2],
}

impl Program {
    pub fn find_all() -> io::Result<Vec<Self>> {
        let mut programs = Vec::new();
        for source in files_ending_in("c")? {
            let text = fs::read_to_string(&source)?;
            let stem = source.file_stem().unwrap_or_default().to_string_lossy();
            let tests: Vec<_> = text.lines().filter_map(Test::defined_on).collect();
            if tests.is_empty() {
                return Err(io::Error::other(format!("{} has no tests", source.display())));
            }
            let variants = text.lines().filter_map(|line| line.strip_prefix(VARIANTS_PREFIX));
            let link_flags = variants.flat_map(str::split_whitespace).map(Some);
            programs.extend([None].into_iter().chain(link_flags).map(|link_flag| Self {
                name: format!("{stem}{}", link_flag.unwrap_or_default()),
                tests: tests.clone(),
                source: source.clone(),
                link_flag: link_flag.map(String::from),
                executables: Default::default(),
            }));
        }
        Ok(programs)
    }

    /// The name of its source file, without `.c`.
    pub fn stem(&self) -> &str {
        self.link_flag.as_ref().and_then(|flag| self.name.strip_suffix(flag)).unwrap_or(&self.name)
    }

    pub fn executable(&self, format: Format) -> Result<&Path, &String> {
        let build = || self.build(format).map_err(|error| error.to_string());
        self.executables[format as usize].get_or_init(build).as_deref()
    }

    fn build(&self, format: Format) -> Result<PathBuf, Box<dyn Error>> {
        let suffix = if format == Format::Wasm { "-wasm" } else { "" };
        let executable = Path::new(CACHE).join(format!("{}{suffix}", self.name));
        let stamp = executable.with_extension("stamp");
        let fingerprint = self.fingerprint(format)?;
        if fs::read_to_string(&stamp).is_ok_and(|built| built == fingerprint) {
            return Ok(executable);
        }

        fs::create_dir_all(CACHE)?;
        fs::write(&stamp, "")?;
        let mut cc = compiler(format);
        cc.args(&self.link_flag).arg(&self.source).arg("-o").arg(&executable);
        let compiled = cc.arg("-lm").output().map_err(|error| format!("cannot run cc: {error}"))?;
        let messages = String::from_utf8_lossy(&compiled.stderr);
        if !compiled.status.success() {
            return Err(messages.into());
        }
        eprint!("{messages}");
        if format == Format::Elf {
            self.check_list(&executable)?;
        }
        fs::write(stamp, fingerprint)?;
        Ok(executable)
    }

    fn fingerprint(&self, format: Format) -> io::Result<String> {
        let mut hasher = DefaultHasher::new();
        if format == Format::Wasm {
            // This prints the C library's path, which has the hash of its sources.
            clathra().args(["cc", "--setup"]).output()?.stdout.hash(&mut hasher);
        }
        (FLAGS, fs::read(&self.source)?).hash(&mut hasher);
        for header in files_ending_in("h")? {
            fs::read(header)?.hash(&mut hasher);
        }
        Ok(hasher.finish().to_string())
    }

    fn check_list(&self, executable: &Path) -> Result<(), Box<dyn Error>> {
        let listed = String::from_utf8(Command::new(executable).arg("--list").output()?.stdout)?;
        match listed.lines().find(|&name| self.tests.iter().all(|test| test.name != name)) {
            Some(name) => Err(format!("{}: start a line with `TEST({name})`", self.name).into()),
            None => Ok(()),
        }
    }
}

fn compiler(format: Format) -> Command {
    let mut command = if format == Format::Elf { Command::new("cc") } else { clathra() };
    // CI has gcc's warnings for these files.
    let own: &[_] = if format == Format::Elf { &[] } else { &["cc", "-w", "-O1"] };
    command.args(own).args(FLAGS);
    command
}

fn files_ending_in(extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(SOURCES)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
