//! Whenever its sandbox is killed, and however full its disk is, a vault keeps each call that returned.
//!
//! A guest makes random changes, and reports each result. The same program then makes the reported
//! changes natively, in a plain directory, which must come to hold what the vault does.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use tempfile::TempDir;

use crate::{CLATHRA, Guest, output, seed};

const MANIFEST: &str = r#"
    version = 1
    program = { path = "/guest", cwd = "/data" }
    mount = [
        { kind = "ro", path = "/guest", host = "guest" },
        { kind = "encrypted", path = "/data", host = "disk/vault", key = "KEY" },
    ]
"#;

/// Less than the guest's files come to.
const DISK_SIZE: u64 = 2 << 20;

/// Set for a test that has been started again in a mount namespace of its own.
const IN_NAMESPACE: &str = "CLATHRA_TEST_MAY_MOUNT";

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Large,
    /// The host limits the size of a file.
    Limited,
    /// A small file system, whose free space something else takes.
    Small,
}

struct Trial {
    directory: TempDir,
    disk: Disk,
    /// In a simulated enclave, with a key that only it has.
    is_sealed: bool,
    random: Rng,
}

impl Trial {
    fn new(disk: Disk, is_sealed: bool) -> Self {
        let (directory, random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed()));
        let trial = Self { directory, disk, is_sealed, random };
        fs::copy(&Guest::compile("vault").path, trial.path("guest")).unwrap();
        let key = if is_sealed { "sgx:mrsigner" } else { "file:key" };
        fs::write(trial.path("app.toml"), MANIFEST.replace("KEY", key)).unwrap();
        output(trial.command(CLATHRA).args(["keygen", "--storage", "key"]));
        ["disk", "plain"].iter().for_each(|name| fs::create_dir(trial.path(name)).unwrap());
        if disk == Disk::Small {
            let size = format!("size={DISK_SIZE}");
            output(trial.command("mount").args(["-t", "tmpfs", "-o", &size, "none", "disk"]));
        }
        fs::create_dir(trial.path("disk/vault")).unwrap();
        trial
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    fn sandbox(&self, arguments: &[&str]) -> Command {
        let limit = match self.disk {
            Disk::Limited => format!("ulimit -f {} && ", DISK_SIZE / 512),
            _ => String::new(),
        };
        let mut command = self.command("sh");
        command.args(["-c", &(limit + r#"exec "$@""#), "sh", CLATHRA, "run", "-m", "app.toml"]);
        if self.is_sealed {
            command.args(["--backend", "sgx-sim"]);
        }
        command.args(["--timeout", "10m", "--"]).args(arguments);
        command
    }

    fn natively(&self, directory: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("guest"));
        command.current_dir(self.path(directory)).args(arguments);
        command
    }

    /// Kills a sandbox within `micros` of its first `count` bytes, and returns all that it wrote.
    fn kill(&mut self, arguments: &[&str], count: usize, micros: u64) -> Vec<u8> {
        let mut command = self.sandbox(arguments);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut first = vec![0; count];
        let started = child.stdout.as_mut().unwrap().read_exact(&mut first);
        thread::sleep(Duration::from_micros(self.random.u64(..micros)));
        let rest = child.kill().and_then(|()| child.wait_with_output()).unwrap();
        assert!(started.is_ok(), "{}", String::from_utf8_lossy(&rest.stderr));
        [first, rest.stdout].concat()
    }

    /// Returns how many calls found the disk full.
    fn round(&mut self) -> usize {
        let (seed, calls) = (self.random.u64(..).to_string(), self.random.usize(1..600));
        let room = if self.disk == Disk::Large { "roomy" } else { "full" };
        let results = self.kill(&["work", &seed, room], calls * size_of::<i64>(), 3000);
        if self.disk == Disk::Small {
            self.take_free_space();
        }
        let exported = (!self.is_sealed).then(|| self.export());
        // This one may get as far as its replay, or the commit that follows.
        self.kill(&["digest"], 0, 40_000);
        let digest = output(&mut self.sandbox(&["digest"]));
        assert!(exported.is_none_or(|exported| exported == digest), "the export differs");

        fs::write(self.path("results"), &results).unwrap();
        let input = File::open(self.path("results")).unwrap();
        output(self.natively("plain", &["follow", &seed, &digest, room]).stdin(input));
        if self.random.u8(..8) == 0 {
            output(&mut self.sandbox(&["empty"]));
            output(&mut self.natively("plain", &["empty"]));
        }
        if self.disk == Disk::Small && self.random.bool() {
            fs::remove_file(self.path("disk/other")).unwrap();
        }
        let is_full = |result: &&[u8; 8]| i64::from_ne_bytes(**result) == (-libc::ENOSPC).into();
        results.as_chunks().0.iter().filter(is_full).count()
    }

    fn take_free_space(&self) {
        let other = File::options().create(true).append(true).open(self.path("disk/other"));
        let error = io::copy(&mut io::repeat(1), &mut other.unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    /// The digest of what `clathra vault export` gives.
    fn export(&self) -> String {
        output(self.command(CLATHRA).args([
            "vault",
            "export",
            "--key",
            "key",
            "disk/vault",
            "out",
        ]));
        let digest = output(&mut self.natively("out", &["digest"]));
        fs::remove_dir_all(self.path("out")).unwrap();
        digest
    }

    fn run(mut self, rounds: usize) {
        let refused: usize = (0..rounds).map(|_| self.round()).sum();
        assert_eq!(refused > 0, self.disk != Disk::Large, "{refused} calls found the disk full");
        if self.disk == Disk::Small {
            output(self.command("umount").args(["--lazy", "disk"]));
        }
    }
}

#[test]
fn a_killed_vault_keeps_every_call_that_returned() {
    Trial::new(Disk::Large, false).run(60);
}

#[test]
#[cfg(feature = "sgx")]
fn so_does_one_that_is_sealed_to_a_simulated_enclave() {
    Trial::new(Disk::Large, true).run(6);
}

#[test]
fn so_does_one_that_reaches_the_limit_on_the_size_of_a_file() {
    Trial::new(Disk::Limited, false).run(30);
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn so_does_one_on_a_full_file_system() {
    const UNSHARE: [&str; 2] = ["--map-root-user", "--mount"];
    if env::var_os(IN_NAMESPACE).is_some() {
        return Trial::new(Disk::Small, false).run(40);
    }
    let mut unshare = Command::new("unshare");
    unshare.args(UNSHARE);
    let test = ["--exact", "vault::so_does_one_on_a_full_file_system"];
    let said = output(unshare.arg(env::current_exe().unwrap()).args(test).env(IN_NAMESPACE, "1"));
    assert!(said.contains("1 passed"), "{said}");
}
