//! Runs each test in `conformance/tests/*.c` on Linux, which proves the test, and under Clathra.
//!
//! A trial is named `PLACE::FILE::TEST`. `$CLATHRA` names another binary to test, and with
//! `CLATHRA_TEST_SGX=hardware` enclaves are real ones. The place `wasm` needs what `clathra cc` does,
//! so it is ignored unless `CLATHRA_TEST_WASM` is set.

mod exceptions;
mod program;

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use program::{Audience, Format, Program, Test, clathra};

/// Longer than the limit in `runner.h`, which cannot fire if the kernel under it hangs.
const TIME_LIMIT: Duration = Duration::from_secs(45);

/// The files of tests that also run in an encrypted mount.
const ABOUT_FILES: &[&str] = &[
    "descriptors",
    "directories",
    "exec",
    "files",
    "inotify",
    "locks",
    "mapped_file",
    "paths",
    "permissions",
    "splice",
    "storage",
    "xattr",
];

const VAULT_MANIFEST: &str = r#"
    version = 1
    program = { path = "/conformance/test", env = { TMPDIR = "/scratch" } }
    mount = [{ kind = "encrypted", path = "/scratch", host = "vault", key = "file:key" }]
"#;

/// Where a test runs.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Native,
    /// Under Clathra, in a directory of the host.
    HostMount,
    /// Under Clathra, in its own `/tmp`.
    Tmpfs,
    /// Under Clathra, in an encrypted mount.
    Vault,
    /// In an enclave, in a directory of the host. A test that has no size cannot pass there.
    Enclave(Option<&'static str>),
    /// Built with `clathra cc`, in a directory of the host.
    Wasm {
        can_pass: bool,
    },
}

impl Target {
    fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::HostMount => "clathra",
            Self::Tmpfs => "tmpfs",
            Self::Vault => "vault",
            Self::Enclave(_) => "enclave",
            Self::Wasm { .. } => "wasm",
        }
    }

    fn suits(self, program: &Program, test: &Test) -> bool {
        match self {
            Self::Native => test.audience != Audience::Clathra,
            Self::HostMount | Self::Tmpfs => true,
            Self::Enclave(_) => cfg!(feature = "sgx"),
            Self::Wasm { .. } => program.name == program.stem(),
            Self::Vault => ABOUT_FILES.contains(&&*program.name),
        }
    }
}

fn main() -> io::Result<ExitCode> {
    let arguments = Arguments::from_args();
    let runs_ignored = arguments.ignored || arguments.include_ignored;
    let mut trials = Vec::new();
    let (sizes, not_wasm) = (exceptions::in_an_enclave(), exceptions::as_wasm());
    let mut unknown: BTreeSet<_> = sizes.keys().chain(not_wasm.keys()).copied().collect();
    for program in Program::find_all()?.into_iter().map(Arc::new) {
        for test in &program.tests {
            let names @ [name, _] =
                &[&*test.name, "*"].map(|it| format!("{}::{it}", program.stem()));
            unknown.retain(|it| !names.iter().any(|name| name == it));
            let size = sizes.get(&**name).copied().unwrap_or(Some(exceptions::USUAL_SIZE));
            let can_pass = !names.iter().any(|name| not_wasm.contains_key(&**name));
            let places = [
                Target::Native,
                Target::HostMount,
                Target::Tmpfs,
                Target::Vault,
                Target::Enclave(size),
                Target::Wasm { can_pass },
            ];
            for place in places.into_iter().filter(|place| place.suits(&program, test)) {
                trials.push(trial(place, program.clone(), test.clone(), runs_ignored));
            }
        }
    }
    if let Some(name) = unknown.first() {
        return Err(io::Error::other(format!("there is no test {name} to make an exception for")));
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// Only a trial that ignores itself can give a reason, and only one with the flag can be asked for
/// by `--ignored`.
fn trial(place: Target, program: Arc<Program>, test: Test, runs_ignored: bool) -> Trial {
    let name = format!("{}::{}::{}", place.name(), program.name, test.name);
    if let Some(reason) = obstacle(place, &test).filter(|_| !runs_ignored) {
        return Trial::ignorable_test(name, move || Ok(Completion::ignored_with(reason)));
    }
    let is_ignored = obstacle(place, &test).is_some();
    Trial::test(name, move || {
        let scratch = tempfile::tempdir()?;
        let format = if let Target::Wasm { .. } = place { Format::Wasm } else { Format::Elf };
        run(command(place, program.executable(format)?, &test, scratch.path())?)
    })
    .with_ignored_flag(is_ignored)
}

/// Why a test cannot pass at `place` on this host.
fn obstacle(place: Target, test: &Test) -> Option<&'static str> {
    match (place, test.audience) {
        (Target::Enclave(None), _) => Some("see enclave-exceptions.txt"),
        (Target::Wasm { can_pass: false }, _) => Some("see wasm-exceptions.txt"),
        (Target::Wasm { .. }, _) if env::var_os("CLATHRA_TEST_WASM").is_none() => {
            Some("it needs clang 22, and CLATHRA_TEST_WASM=1")
        }
        (Target::Native, Audience::Root) if !rustix::process::geteuid().is_root() => {
            Some("it needs root")
        }
        (_, Audience::Avx) if !is_x86_feature_detected!("avx") => Some("it needs AVX"),
        _ => None,
    }
}

fn command(place: Target, executable: &Path, test: &Test, scratch: &Path) -> io::Result<Command> {
    if place == Target::Native {
        let mut command = Command::new(executable);
        command.arg(&test.name).env("TMPDIR", scratch);
        return Ok(command);
    }
    let mut command = clathra();
    command.args(["run", "--ro", &format!("{}::/conformance/test", executable.display())]);
    if let Target::Enclave(size) = place {
        let is_real = env::var_os("CLATHRA_TEST_SGX").is_some_and(|it| it == "hardware");
        command.args(["--backend", if is_real { "sgx" } else { "sgx-sim" }]);
        command.args(["--enclave-size", size.unwrap_or(exceptions::USUAL_SIZE)]);
    }
    if matches!(place, Target::HostMount | Target::Enclave(_) | Target::Wasm { .. }) {
        command.args(["--rw", &format!("{}::/scratch", scratch.display())]);
        command.args(["--env", "TMPDIR=/scratch"]);
    }
    if test.audience == Audience::Root {
        command.args(["--user", "0"]);
    }
    if place == Target::Vault {
        fs::create_dir(scratch.join("vault"))?;
        fs::write(scratch.join("key"), format!("clathra-storage-key:1:{:064}", 0))?;
        fs::write(scratch.join("test.toml"), VAULT_MANIFEST)?;
        command.arg("-m").arg(scratch.join("test.toml")).args(["--", &test.name]);
    } else {
        command.args(["/conformance/test", &test.name]);
    }
    Ok(command)
}

fn run(mut command: Command) -> Result<(), Failed> {
    // A file, since a process that the test leaves behind would hold a pipe open.
    let mut log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let status = wait_or_kill(command.spawn()?)?;

    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output);
    let problem = match status {
        None => format!("killed after {TIME_LIMIT:?}"),
        Some(status) if !status.success() => status.to_string(),
        Some(_) if !output.lines().any(|line| line.starts_with("ok ")) => "no verdict".into(),
        Some(_) => return Ok(()),
    };
    Err(format!("{output}{problem}: {command:?}").into())
}

/// Gives `None` for a child that overran the time limit.
fn wait_or_kill(mut child: Child) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while start.elapsed() < TIME_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}
