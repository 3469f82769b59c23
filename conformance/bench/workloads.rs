//! What each row of the benchmark runs, and how one side of it is measured.

use std::error::Error;
use std::ffi::OsString;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use aes_gcm::{AeadInPlace, Aes256Gcm, KeyInit};
use tempfile::TempDir;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/bench");

/// A sandbox like Clathra's default one.
const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --ro-bind /usr /usr \
    --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind /lib64 /lib64 --ro-bind /etc /etc \
    --proc /proc --dev /dev --tmpfs /tmp";

const VAULT_MANIFEST: &str = r#"
    version = 1
    program = { path = "/guest", cwd = "/data" }
    mount = [
        { kind = "ro", path = "/guest", host = "../guest" },
        { kind = "encrypted", path = "/data", host = "vault", key = "file:key" },
    ]
"#;

pub struct Row {
    pub name: &'static str,
    pub description: &'static str,
    workload: Workload,
}

impl Row {
    /// Whether its figures are counts.
    pub fn counts(&self) -> bool {
        matches!(self.workload, Workload::EnclaveExits)
    }
}

enum Workload {
    /// Arguments for `guest.c`, which times itself, so the sandbox's start is left out.
    /// The baseline is Linux.
    Guest(&'static str),
    /// A whole sandbox around this command, timed by hyperfine. The baseline is bubblewrap.
    Sandbox(&'static str),
    /// As `Guest`, for an operation on 1 MiB in an encrypted mount. The baseline is the bare cipher.
    Vault(&'static str),
    /// A fork into a pooled enclave. The baseline is one that has to build its enclave.
    EnclaveFork,
    /// Not times, but counts from one run: enclave exits, against system calls.
    EnclaveExits,
}

const fn guest(name: &'static str, description: &'static str, arguments: &'static str) -> Row {
    Row { name, description, workload: Workload::Guest(arguments) }
}

pub const ROWS: &[Row] = &[
    guest("null", "null system call", "null"),
    guest("stat", "stat in the system view", "stat"),
    guest("signal", "signal to self", "signal"),
    guest("message", "System V send + receive", "message"),
    guest("pread", "4 KiB pread of a host file", "pread"),
    guest("open", "open + close of a host file", "open"),
    guest("pipe", "pipe round trip", "pipe"),
    guest("socket", "Unix socket round trip", "socket"),
    guest("fork", "fork + exit", "fork"),
    guest("exec", "fork + exec", "run /bin/true"),
    guest("shell", "shell script of small utilities", "run sh utilities.sh"),
    guest("make", "make -j2 with gcc", "run make -j2 --silent --always-make -f build.mk"),
    Row {
        name: "encrypt",
        description: "write 1 MiB to a vault, against AES",
        workload: Workload::Vault("append"),
    },
    Row {
        name: "decrypt",
        description: "read 1 MiB of a vault, against AES",
        workload: Workload::Vault("scan"),
    },
    Row {
        name: "start",
        description: "start /bin/true, against bubblewrap",
        workload: Workload::Sandbox("/bin/true"),
    },
    Row {
        name: "pool",
        description: "simulated SGX: pooled fork, against a build",
        workload: Workload::EnclaveFork,
    },
    Row {
        name: "exits",
        description: "simulated SGX: Redis's exits, against calls",
        workload: Workload::EnclaveExits,
    },
];

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Baseline,
    Clathra,
}

pub struct Bench {
    clathra: OsString,
    /// Both sides work in this host directory, and keep their temporary files there.
    directory: TempDir,
}

impl Bench {
    pub fn prepare() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        for name in ["guest.c", "utilities.sh", "build.mk"] {
            fs::copy(format!("{SOURCES}/{name}"), directory.path().join(name))?;
        }
        output_of(
            Command::new("cc").args(["-O2", "guest.c", "-o", "guest"]).current_dir(&directory),
        )?;
        let clathra = env::var_os("CLATHRA").unwrap_or(env!("CARGO_BIN_EXE_clathra").into());
        Ok(Self { clathra, directory })
    }

    /// The baseline's figure and Clathra's, measuring side `first` first. Unless the row
    /// [counts](Row::counts), each is the time of one operation, in nanoseconds.
    pub fn measure(&self, row: &Row, first: Side) -> Result<(f64, f64)> {
        let in_turn = |measure: &dyn Fn(Side) -> Result<f64>| match first {
            Side::Baseline => Ok((measure(Side::Baseline)?, measure(Side::Clathra)?)),
            Side::Clathra => measure(first).and_then(|it| Ok((measure(Side::Baseline)?, it))),
        };
        match row.workload {
            Workload::Guest(arguments) => in_turn(&|side| self.time_guest(arguments, side)),
            Workload::Vault(operation) => in_turn(&|side| match side {
                Side::Baseline => Ok(time_cipher()),
                Side::Clathra => self.time_vault(operation),
            }),
            Workload::Sandbox(program) => in_turn(&|side| self.time_sandbox(program, side)),
            Workload::EnclaveFork => in_turn(&|side| match side {
                Side::Baseline => self.time_in_enclave("first-fork"),
                Side::Clathra => self.time_in_enclave("refork"),
            }),
            Workload::EnclaveExits => self.count_exits().map(|(exits, calls)| (calls, exits)),
        }
    }

    /// The command under test, in the working directory.
    pub fn clathra(&self) -> Command {
        let mut command = Command::new(&self.clathra);
        command.current_dir(&self.directory);
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn time_guest(&self, arguments: &str, side: Side) -> Result<f64> {
        let mut command = match side {
            Side::Baseline => Command::new("/usr/bin/env"),
            Side::Clathra => Command::new(&self.clathra),
        };
        if side == Side::Clathra {
            command.args(["run", "--rw", ".", "/usr/bin/env"]);
        }
        command.args(["-i", "PATH=/usr/bin:/bin", "TMPDIR=.", "./guest"]);
        command.args(arguments.split(' ')).current_dir(&self.directory);
        Ok(output_of(&mut command)?.trim().parse()?)
    }

    fn time_vault(&self, operation: &str) -> Result<f64> {
        let scratch = tempfile::tempdir_in(&self.directory)?;
        fs::create_dir(scratch.path().join("vault"))?;
        fs::write(scratch.path().join("app.toml"), VAULT_MANIFEST)?;
        let clathra = |arguments: &[&str]| {
            output_of(Command::new(&self.clathra).args(arguments).current_dir(&scratch))
        };
        clathra(&["keygen", "--storage", "key"])?;
        Ok(clathra(&["run", "-m", "app.toml", "--", operation])?.trim().parse()?)
    }

    fn time_sandbox(&self, program: &str, side: Side) -> Result<f64> {
        let timed = match side {
            Side::Baseline => format!("{BUBBLEWRAP} {program}"),
            Side::Clathra => format!("'{}' run {program}", self.clathra.display()),
        };
        let report = self.directory.path().join("hyperfine.json");
        let mut hyperfine = Command::new("hyperfine");
        hyperfine.args(["--shell=none", "--warmup=3", "--runs=40", "--export-json"]);
        // Cargo's library path would send the dynamic linker through several more directories.
        output_of(hyperfine.arg(&report).arg(timed).env_remove("LD_LIBRARY_PATH"))?;
        let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
        Ok(report["results"][0]["median"].as_f64().ok_or("hyperfine gave no median")? * 1e9)
    }
}

/// The nanoseconds that a vault's cipher takes for 1 MiB at its best: with one key, and long messages
/// that stay in the processor's cache. Decrypting is the same work.
fn time_cipher() -> f64 {
    let (cipher, mut message) = (Aes256Gcm::new(&[1; 32].into()), vec![0; 64 << 10]);
    let (start, mut bytes) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(200) {
        black_box(cipher.encrypt_in_place_detached(&[0; 12].into(), b"", &mut message).ok());
        bytes += message.len();
    }
    start.elapsed().as_nanos() as f64 / bytes as f64 * f64::from(1 << 20)
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{} ({})", message.trim(), output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
