//! The configuration's hooks, which run on the host with the caller's rights.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use clathra_manifest::error::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;
use serde_json::Value;

use crate::errors::cannot;

/// How much of a hook's output an error quotes.
const MAX_QUOTED: u64 = 1024;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hook {
    path: PathBuf,
    args: Vec<String>,
    env: Vec<String>,
    /// In seconds.
    timeout: Option<u32>,
}

impl Hook {
    /// Runs it to its end, with the container's `state` as its input.
    pub fn run(&self, state: &Value) -> Result<()> {
        let path = &self.path;
        if !path.is_absolute() {
            return Err(Error::new(format!("hook {path:?} must have an absolute path")));
        }
        match self.failure(state).map_err(cannot(format!("run hook {path:?}")))? {
            Some(failure) => Err(Error::new(format!("hook {path:?} {failure}"))),
            None => Ok(()),
        }
    }

    /// Files stand in for pipes, so that neither side waits for the other.
    fn failure(&self, state: &Value) -> io::Result<Option<String>> {
        let file = || memfd_create(c"hook", MemfdFlags::CLOEXEC).map(File::from);
        let (input, mut output) = (file()?, file()?);
        input.write_all_at(state.to_string().as_bytes(), 0)?;
        let mut command = Command::new(&self.path);
        if let [name, rest @ ..] = &self.args[..] {
            command.arg0(name).args(rest);
        }
        command.env_clear().envs(self.env.iter().filter_map(|entry| entry.split_once('=')));
        command.stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?);

        let mut child = command.spawn()?;
        if !self.ends_in_time(&child)? {
            child.kill()?;
            return child.wait().map(|_| Some("has run out of time".into()));
        }
        let (status, mut said) = (child.wait()?, Vec::new());
        output.rewind()?;
        output.take(MAX_QUOTED).read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        Ok((!status.success()).then(|| format!("has failed ({status}): {}", said.trim())))
    }

    fn ends_in_time(&self, child: &Child) -> io::Result<bool> {
        let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        let limit = self.timeout.map(|seconds| Timespec { tv_sec: seconds.into(), tv_nsec: 0 });
        let wait = || poll(&mut [PollFd::new(&process, PollFlags::IN)], limit.as_ref());
        Ok(retry_on_intr(wait)? == 1)
    }
}
