//! Finds the C test files, and compiles each when it is first needed.
//!
//! Tests are listed from the source, so that a filtered run compiles only what it runs. The
//! executable's own list is then compared with it, so that none is missed.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/tests");
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/conformance");
const FLAGS: &[&str] = &["-std=gnu11", "-g", "-Wall", "-Wextra", "-pthread"];

/// A file with the line `// Also linked with: -static -no-pie` is built once more for each flag.
const VARIANTS_PREFIX: &str = "// Also linked with:";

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
    executable: OnceLock<Result<PathBuf, String>>,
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
                executable: OnceLock::new(),
            }));
        }
        Ok(programs)
    }

    /// The name of its source file, without `.c`.
    pub fn stem(&self) -> &str {
        self.link_flag.as_ref().and_then(|flag| self.name.strip_suffix(flag)).unwrap_or(&self.name)
    }

    pub fn executable(&self) -> Result<&Path, &String> {
        self.executable.get_or_init(|| self.build().map_err(|error| error.to_string())).as_deref()
    }

    fn build(&self) -> Result<PathBuf, Box<dyn Error>> {
        let executable = Path::new(CACHE).join(&self.name);
        let stamp = executable.with_extension("stamp");
        let fingerprint = self.fingerprint()?;
        if fs::read_to_string(&stamp).is_ok_and(|built| built == fingerprint) {
            return Ok(executable);
        }

        fs::create_dir_all(CACHE)?;
        fs::write(&stamp, "")?;
        let mut cc = Command::new("cc");
        cc.args(FLAGS).args(&self.link_flag).arg(&self.source).arg("-o").arg(&executable);
        let compiled = cc.arg("-lm").output().map_err(|error| format!("cannot run cc: {error}"))?;
        let messages = String::from_utf8_lossy(&compiled.stderr);
        if !compiled.status.success() {
            return Err(messages.into());
        }
        eprint!("{messages}");
        self.check_list(&executable)?;
        fs::write(stamp, fingerprint)?;
        Ok(executable)
    }

    fn fingerprint(&self) -> io::Result<String> {
        let mut hasher = DefaultHasher::new();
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

fn files_ending_in(extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(SOURCES)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
