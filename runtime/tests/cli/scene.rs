//! A scratch directory to run `clathra` in, and assertions on what it does.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use clathra_bundle::SigningKey;
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;

pub const HOME: &str = "/home/tester";

/// A signing key. Making one takes seconds.
pub static KEY: LazyLock<String> = LazyLock::new(|| SigningKey::generate().to_pem());

/// The backends of this build that run ELF programs on any host.
pub const ELF_BACKENDS: &[&str] =
    if cfg!(feature = "sgx") { &["linux", "sgx-sim"] } else { &["linux"] };

pub struct Scene(TempDir);

impl Scene {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The host path of `name`, with no link in the scene's part of it.
    pub fn path(&self, name: &str) -> String {
        let path = self.0.path().canonicalize().unwrap().join(name);
        path.components().collect::<PathBuf>().to_str().unwrap().into()
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.new_path(name), contents).unwrap();
        self
    }

    pub fn executable(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        self.file(name, contents);
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: &str) -> &Self {
        symlink(target, self.new_path(name)).unwrap();
        self
    }

    pub fn compile(&self, name: &str, source: &str) -> &Self {
        self.file("source.c", source);
        let mut compiler = Command::new("cc");
        assert!(
            compiler
                .args(["source.c", "-o", name])
                .current_dir(&self.0)
                .status()
                .unwrap()
                .success()
        );
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// `clathra` with these arguments, in a known environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_clathra"));
        command.args(arguments).current_dir(&self.0).stdin(Stdio::null()).env_clear();
        command.envs([("HOME", HOME), ("LANG", "C"), ("PATH", "/usr/bin"), ("SECRET", "hush")]);
        command.env("XDG_CACHE_HOME", self.path(".cache"));
        command.env("XDG_STATE_HOME", self.path(".state"));
        command
    }

    /// As [`command`](Self::command), under a soft and hard `ulimit`.
    pub fn limited(&self, resource: Resource, limit: u64, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
        command
    }

    pub fn clathra(&self, arguments: &[&str]) -> Ran {
        Ran::from(&mut self.command(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::from(self.command(&["run"]).args(arguments))
    }

    /// Runs a shell script under `options`.
    pub fn shell(&self, options: &[&str], script: &str) -> Ran {
        self.run(&[options, &["sh", "-c", script]].concat())
    }

    fn new_path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    /// The output of a clean run.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn prints(self, expected: &str) {
        assert_eq!(self.output(), expected);
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    /// Clathra gave up with one error, which holds each of `parts`.
    #[track_caller]
    pub fn refuses(self, status: i32, parts: &[&str]) {
        let Self { stdout, stderr, .. } = self.exits(status);
        assert_eq!((&*stdout, stderr.matches("error: ").count()), ("", 1), "{stderr}");
        for part in parts {
            assert!(stderr.contains(part), "no {part:?} in: {stderr}");
        }
    }
}
