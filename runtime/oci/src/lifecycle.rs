//! The commands on an existing container: `start`, `kill`, `delete`, `pause` and `update`.

use std::io;
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use libos_base::abi::signal::Signal;
use libos_base::pal::Command;
use rustix::io::Errno;
use rustix::process::{self, pidfd_send_signal};

use crate::config::Resources;
use crate::errors::{cannot, cgroup_failure};
use crate::runtime::Runtime;
use crate::state::{Directory, Record, Status, has_ended};
use crate::{cgroup, config};

/// How many seconds a monitor gets to die.
const TIMEOUT: i64 = 10;

/// The container's record, if its status is one of those that allow the `action`.
fn expect(directory: &Directory, action: &str, allowed: &[Status]) -> Result<Record> {
    let (record, id) = (directory.record()?, &directory.id);
    match record.status() {
        status if allowed.contains(&status) => Ok(record),
        status => Err(Error::new(format!("cannot {action} container {id:?}: it is {status}"))),
    }
}

fn send(directory: &Directory, command: Command) -> Result<()> {
    directory.connect()?.send(command).map_err(|_| directory.not_running())
}

impl Runtime {
    pub fn start(&self, id: &str) -> Result<()> {
        let directory = self.root.lock(id)?;
        let mut record = expect(&directory, "start", &[Status::Created])?;
        let hooks = directory.spec()?.hooks.poststart;
        send(&directory, Command::Begin)?;
        record.stage = Status::Running;
        directory.save(&record)?;
        drop(directory);
        let state = record.describe(id);
        hooks.iter().try_for_each(|hook| hook.run(&state)).inspect_err(|_| drop(end(&record)))
    }

    pub fn kill(&self, id: &str, number: i32, all: bool) -> Result<()> {
        let directory = self.root.open(id)?;
        let record = directory.record()?;
        match Signal::new(number) {
            // Engines sweep up after a container in this way.
            _ if record.status() == Status::Stopped && all => Ok(()),
            _ if record.status() == Status::Stopped => Err(directory.not_running()),
            Ok(Signal::KILL) => end(&record),
            Ok(signal) if all => send(&directory, Command::SignalAll(signal)),
            Ok(signal) => send(&directory, Command::Signal(signal)),
            Err(_) => Ok(()),
        }
    }

    pub fn delete(&self, id: &str, force: bool) -> Result<()> {
        let found = if force { self.root.find(id)? } else { Some(self.root.open(id)?) };
        let Some(directory) = found else { return Ok(()) };
        if !directory.lock()? {
            return Ok(());
        }
        let Some(record) = directory.find_record()? else { return directory.remove() };
        if !force {
            // A container that is still `Creating` has lost its creator, who would hold the lock.
            expect(&directory, "delete", &[Status::Creating, Status::Created, Status::Stopped])?;
        }
        end(&record)?;
        self.destroy(&directory, &record)
    }

    /// Removes all that is left of a container whose monitor has ended.
    pub(super) fn destroy(&self, directory: &Directory, record: &Record) -> Result<()> {
        let hooks = directory.spec().map(|spec| spec.hooks.poststop);
        record.cgroup.remove().map_err(cgroup_failure)?;
        directory.remove()?;
        let state = record.describe(&directory.id);
        let errors: Vec<_> = match hooks {
            Ok(hooks) => hooks.iter().filter_map(|hook| hook.run(&state).err()).collect(),
            Err(error) => vec![error],
        };
        errors.iter().for_each(|error| self.log.warn(&error.summary()));
        Ok(())
    }

    pub fn freeze(&self, id: &str, frozen: bool) -> Result<()> {
        let directory = self.root.lock(id)?;
        let record = match frozen {
            true => expect(&directory, "pause", &[Status::Created, Status::Running])?,
            false => expect(&directory, "resume", &[Status::Paused])?,
        };
        record.cgroup.set_frozen(frozen).map_err(cgroup_failure)
    }

    pub fn update(&self, id: &str, path: &Path) -> Result<()> {
        let is_input = path == Path::new("-");
        let text = if is_input { config::read_from(io::stdin(), path) } else { config::read(path) };
        let resources: Resources = config::parse(&text?, path)?;
        resources.check()?;
        let directory = self.root.lock(id)?;
        let record =
            expect(&directory, "update", &[Status::Created, Status::Running, Status::Paused])?;
        match cgroup::limit(&record.cgroup, &resources)? {
            true => Ok(()),
            false => {
                Err(Error::new(format!("container {id:?} has no cgroup whose limits could change")))
            }
        }
    }
}

/// Kills the monitor, which takes the sandbox with it whatever state its kernel is in.
fn end(record: &Record) -> Result<()> {
    let Some(monitor) = record.monitor.open() else { return Ok(()) };
    match pidfd_send_signal(&monitor, process::Signal::KILL) {
        Ok(()) | Err(Errno::SRCH) => {}
        Err(error) => return Err(cannot("kill the container")(error)),
    }
    if record.cgroup.is_frozen() {
        record.cgroup.set_frozen(false).map_err(cgroup_failure)?;
    }
    match has_ended(&monitor, TIMEOUT) {
        true => Ok(()),
        false => Err(Error::new("the container has been killed, but has not ended yet")),
    }
}
