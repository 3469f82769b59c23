//! A container's stored state: a private directory under `--root`, named by its ID.
//!
//! A directory is used through its descriptor, so a command never mixes up two containers of one
//! name. Commands that change it hold its lock, and the record is replaced whole, so readers need none.
//! Whether a container lives is never recorded: the host is asked about its monitor.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use clathra_linux::cgroup::Cgroup;
use clathra_linux::container::Connection;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::sorted_names;
use host_os::metadata::proc_path;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config;
use crate::config::{SPECIFICATION, Spec};
use crate::errors::cannot;

pub const VERSION: u32 = 1;
const MAX_ID: usize = 255;

const RECORD: &str = "state.json";
/// A copy of the bundle's, which may change.
const CONFIG: &str = "config.json";
const SOCKET: &str = "control";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// How far it has come: no further than [`Status::Running`].
    pub stage: Status,
    pub monitor: HostProcess,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    /// The host's path of the guest's `/etc/passwd`.
    pub passwd: Option<PathBuf>,
    pub created: String,
    pub annotations: BTreeMap<String, String>,
    pub cgroup: Cgroup,
}

impl Record {
    pub fn status(&self) -> Status {
        match self.monitor.open() {
            None => Status::Stopped,
            Some(_) if self.cgroup.is_frozen() => Status::Paused,
            Some(_) => self.stage,
        }
    }

    /// The state, as the specification has it, with what runc adds.
    pub fn describe(&self, id: &str) -> Value {
        let status = self.status();
        json!({
            "ociVersion": SPECIFICATION,
            "id": id,
            "status": status,
            "pid": if status == Status::Stopped { 0 } else { self.monitor.pid },
            "bundle": self.bundle,
            "rootfs": self.rootfs,
            "created": self.created,
            "annotations": self.annotations,
        })
    }
}

/// A process, as no other with its number ever was or will be.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct HostProcess {
    pub pid: i32,
    /// In ticks since `boot`.
    start: u64,
    boot: String,
}

impl HostProcess {
    pub fn with_number(pid: i32) -> Option<Self> {
        const START_TIME: usize = 22;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        Some(Self { pid, start: stat_field(pid, START_TIME)?, boot })
    }

    /// A pidfd, unless it has ended.
    pub fn open(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid.max(0))?, PidfdFlags::empty()).ok()?;
        let is_same = Self::with_number(self.pid).as_ref() == Some(self);
        (is_same && !has_ended(&process, 0)).then_some(process)
    }
}

/// Waits for up to so many `seconds`.
pub fn has_ended(process: &OwnedFd, seconds: i64) -> bool {
    let limit = Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&limit)) == Ok(1)
}

/// A field of `/proc/PID/stat` that comes after the name, by its number in `proc(5)`.
pub fn stat_field(pid: i32, field: usize) -> Option<u64> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&line).rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
}

pub struct Root(PathBuf);

impl Root {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self(given.unwrap_or_else(|| {
            // A user's Podman runs as root, in a namespace that has only a few IDs.
            let has_all_ids = fs::read_to_string("/proc/self/uid_map")
                .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
            let own = env::var_os("XDG_RUNTIME_DIR").filter(|path| !path.is_empty());
            let own = own.filter(|_| !(geteuid().is_root() && has_all_ids));
            own.map_or_else(|| "/run".into(), PathBuf::from).join("clathra")
        }))
    }

    fn path_of(&self, id: &str) -> Result<PathBuf> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte);
        if !(1..=MAX_ID).contains(&id.len())
            || !id.bytes().all(is_plain)
            || [".", ".."].contains(&id)
        {
            return Err(Error::new(format!("{id:?} cannot be a container's ID"))
                .help(format!("use up to {MAX_ID} letters, digits, and any of _+-.")));
        }
        Ok(self.0.join(id))
    }

    /// Takes an ID for a new container, and keeps its `config`. The directory is locked.
    pub fn claim(&self, id: &str, config: &[u8]) -> Result<Directory> {
        let path = self.path_of(id)?;
        let make =
            |path, with_parents| DirBuilder::new().recursive(with_parents).mode(0o700).create(path);
        make(&self.0, true).map_err(cannot(format!("make {:?}", self.0)))?;
        let taken = || Error::new(format!("container {id:?} already exists"));
        match make(&path, false) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(taken()),
            made => made.map_err(cannot(format!("make {path:?}")))?,
        }
        let directory = self.lock(id)?;
        // Before the lock, others may have deleted this directory and made their own.
        match File::create_new(directory.file(CONFIG)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(taken()),
            file => file
                .and_then(|mut file| io::Write::write_all(&mut file, config))
                .inspect_err(|_| drop(directory.remove()))
                .map_err(cannot(format!("write in {path:?}"))),
        }
        .map(|()| directory)
    }

    /// `None` if there is no such container.
    pub fn find(&self, id: &str) -> Result<Option<Directory>> {
        let path = self.path_of(id)?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = match rustix::fs::open(&path, flags, Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            opened => File::from(opened.map_err(cannot(format!("open {path:?}")))?),
        };
        let is_private =
            |it: fs::Metadata| it.uid() == geteuid().as_raw() && it.mode() & 0o077 == 0;
        if !handle.metadata().is_ok_and(is_private) {
            return Err(Error::new(format!(
                "{path:?} is not private to this user, so it is not trusted"
            )));
        }
        Ok(Some(Directory { id: id.into(), path, handle }))
    }

    pub fn open(&self, id: &str) -> Result<Directory> {
        self.find(id)?.ok_or_else(|| missing(id))
    }

    pub fn lock(&self, id: &str) -> Result<Directory> {
        let directory = self.open(id)?;
        if directory.lock()? { Ok(directory) } else { Err(missing(id)) }
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        match sorted_names(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => Ok((names.map_err(cannot(format!("list {:?}", self.0)))?.into_iter())
                .filter_map(|name| name.into_string().ok())
                .collect()),
        }
    }
}

/// Engines look for these words.
fn missing(id: &str) -> Error {
    Error::new(format!("container {id:?} does not exist"))
}

pub struct Directory {
    pub id: String,
    path: PathBuf,
    handle: File,
}

impl Directory {
    /// The path is short enough for a socket, however deep the root is.
    fn file(&self, name: &str) -> PathBuf {
        proc_path(&self.handle).join(name)
    }

    /// Waits for the lock, which lasts as long as this does. Returns whether the container still exists.
    pub fn lock(&self) -> Result<bool> {
        self.handle.lock().map_err(cannot(format!("lock {:?}", self.path)))?;
        let identity = |it: io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        Ok(identity(self.path.symlink_metadata()) == identity(self.handle.metadata()))
    }

    pub fn socket(&self) -> PathBuf {
        self.file(SOCKET)
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::to(&self.socket()).map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => self.not_running(),
            _ => cannot("reach the container's monitor")(error),
        })
    }

    /// Engines look for these words.
    pub fn not_running(&self) -> Error {
        Error::new(format!("container not running: {:?}", self.id))
    }

    pub fn spec(&self) -> Result<Spec> {
        Spec::parse(&config::read(&self.file(CONFIG))?, &self.path.join(CONFIG))
    }

    /// `None` if its creation has not come that far.
    pub fn find_record(&self) -> Result<Option<Record>> {
        let path = self.path.join(RECORD);
        let text = match fs::read(self.file(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(cannot(format!("read {path:?}")))?,
        };
        let record: Value = config::parse(&text, &path)?;
        if record["version"] != VERSION {
            return Err(Error::new(format!("{path:?} is from another version of Clathra")));
        }
        config::parse(&text, &path).map(Some)
    }

    pub fn record(&self) -> Result<Record> {
        self.find_record()?.ok_or_else(|| missing(&self.id))
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        (serde_json::to_vec(record).map_err(io::Error::from))
            .and_then(|text| replace(&self.file(RECORD), &text))
            .map_err(cannot(format!("write in {:?}", self.path)))
    }

    /// The caller holds the lock.
    pub fn remove(&self) -> Result<()> {
        let remove = || {
            fs::read_dir(self.file(""))?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
            fs::remove_dir(&self.path)
        };
        remove().map_err(cannot(format!("remove {:?}", self.path)))
    }
}

/// Writes a file so that no reader finds a part of it.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temporary = path.with_added_extension(format!("{}.new", std::process::id()));
    let written = io::Write::write_all(&mut File::create_new(&temporary)?, contents);
    written
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}
