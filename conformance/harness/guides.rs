//! Follows a guide in `docs/guides/` as its reader would, in one shell.
//!
//! - In a `console` block, a line that starts with `$ ` is a command. The lines after it are its
//!   standard output and error, in which `...` matches any text within a line.
//! - A command must succeed, unless the next one is `echo $?`.
//! - After a command that ends with `&`, the guide goes on once the output has appeared. So a
//!   server must print a line when it is ready.
//! - A block that opens as `toml file=NAME`, in any language, is saved in the current directory.
//! - [`ADDRESS`] is replaced throughout with one that is free.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::Failed;
use rustix::process::{Pid, Signal, kill_process_group};

/// Where a guide's server listens.
const ADDRESS: &str = "127.0.0.1:8080";
/// For one command. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The trap ends the shell's jobs even if the test is killed. The function stands in for
/// `curl -s URL` on a host that has no curl.
const PRELUDE: &str = r#"
trap 'kill -s KILL 0' EXIT
command -v curl >/dev/null || curl() (
    url=${2#http://}
    address=${url%%/*}
    exec 3<>"/dev/tcp/${address/://}" || exit
    printf 'GET /%s HTTP/1.0\r\nHost: %s\r\n\r\n' "${url#*/}" "$address" >&3
    sed '1,/^\r$/d' <&3
)
"#;

/// Runs each command of `guide`, starting in `root`, which stands for the reader's clone.
pub fn follow(guide: &Path, root: &Path, clathra: &Path) -> Result<(), Failed> {
    // While this holds the port on one loopback address, no other test is given it. The guide uses
    // the same port on another loopback address.
    let reservation = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("127.0.0.80:{}", reservation.local_addr()?.port());
    let steps = steps(&fs::read_to_string(guide)?.replace(ADDRESS, &address))?;

    let mut shell = Shell::start(root, clathra)?;
    for (index, step) in steps.iter().enumerate() {
        let may_fail = steps.get(index + 1).is_some_and(|next| next.command == "echo $?");
        step.check(&mut shell, may_fail).map_err(|why| format!("$ {}\n{why}", step.command))?;
    }
    Ok(())
}

struct Step {
    command: String,
    expected: String,
}

fn steps(page: &str) -> Result<Vec<Step>, Failed> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (info, body) = block.split_once('\n').ok_or("a code block is on one line")?;
        if let Some((_, name)) = info.split_once(" file=") {
            let command = format!("cat >{name} <<'END_OF_FILE'\n{body}END_OF_FILE");
            steps.push(Step { command, expected: String::new() });
        } else if let ("console", Some(transcript)) = (info, body.strip_prefix("$ ")) {
            steps.extend(transcript.split("\n$ ").map(|text| {
                let (command, expected) = text.split_once('\n').unwrap_or((text, ""));
                Step { command: command.into(), expected: expected.into() }
            }));
        } else {
            return Err(format!("this block is neither a transcript nor a file:\n{block}").into());
        }
    }
    if steps.is_empty() {
        return Err("the guide has no command".into());
    }
    Ok(steps)
}

impl Step {
    fn check(&self, shell: &mut Shell, may_fail: bool) -> io::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        let status = shell.run(&self.command);
        let mut output = shell.new_output()?;
        if self.command.ends_with('&') {
            let lines = self.expected.lines().count();
            while output.matches('\n').count() < lines && Instant::now() < deadline {
                thread::sleep(POLL_INTERVAL);
                output += &shell.new_output()?;
            }
        }
        let fault = match status {
            Err(error) => format!("the command did not finish: {error}"),
            Ok(status) if status != 0 && !may_fail => format!("the exit status is {status}"),
            Ok(_) if !output_matches(&self.expected, &output) => "the output differs".into(),
            Ok(_) => return Ok(()),
        };
        let expected = self.expected.trim_end();
        Err(io::Error::other(format!("{fault}\n--- expected\n{expected}\n--- got\n{output}")))
    }
}

fn output_matches(expected: &str, output: &str) -> bool {
    expected.lines().count() == output.lines().count()
        && expected.lines().zip(output.lines()).all(|(pattern, line)| line_matches(pattern, line))
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("...") else {
        return pattern == line;
    };
    let Some(line) = line.strip_prefix(start) else {
        return false;
    };
    (0..=line.len()).filter_map(|skip| line.get(skip..)).any(|rest| line_matches(pattern, rest))
}

/// A bash in a process group of its own, which is killed when this is dropped.
struct Shell {
    process: Child,
    /// Takes commands, and answers each with its exit status.
    control: BufReader<UnixStream>,
    /// All that the commands have printed. With a file, a command's output is whole by the time
    /// that its status arrives.
    output: File,
}

impl Shell {
    fn start(root: &Path, clathra: &Path) -> Result<Self, Failed> {
        let (bin, home, log) = (root.join("bin"), root.join("home"), root.join("output"));
        fs::create_dir(&bin)?;
        fs::create_dir(&home)?;
        symlink(clathra, bin.join("clathra"))?;
        let host_path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin].into_iter().chain(env::split_paths(&host_path)))?;
        let settings =
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CLATHRA_"));

        let (mut control, far_end) = UnixStream::pair()?;
        control.set_read_timeout(Some(TIMEOUT))?;
        control.write_all(PRELUDE.as_bytes())?;
        let mut bash = Command::new("bash");
        // Given a socket as its input, bash would otherwise read the system's bashrc.
        bash.arg("--norc").current_dir(root).process_group(0);
        // With no XDG variable, the cache and the state directory are under `HOME`.
        bash.env_clear().envs(settings).env("PATH", path).env("HOME", home).env("TMPDIR", root);
        bash.stdin(OwnedFd::from(far_end.try_clone()?)).stdout(OwnedFd::from(far_end));
        bash.stderr(File::options().append(true).create_new(true).open(&log)?);
        let output = File::open(log)?;
        let process = bash.spawn().map_err(|error| format!("cannot run bash: {error}"))?;
        Ok(Self { process, control: BufReader::new(control), output })
    }

    /// Returns the exit status, which the next command also finds in `$?`.
    fn run(&mut self, command: &str) -> io::Result<u8> {
        let report = "status=$?; echo $status; (exit $status)";
        writeln!(self.control.get_mut(), "{{ {command}\n}} </dev/null >&2; {report}")?;
        let mut status = String::new();
        self.control.read_line(&mut status)?;
        status.trim_end().parse().map_err(|_| io::Error::other("the shell has exited"))
    }

    fn new_output(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // A sandbox ends when its `clathra` is killed.
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
