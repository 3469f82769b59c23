//! What an embedded guest may see and do.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clathra_manifest::error;
use clathra_manifest::paths::normalize;
use clathra_manifest::plan::Plan;
use clathra_manifest::request::{MountKind, MountRequest, Request};
use clathra_manifest::values::GuestPath;
use libos_base::policy::Limits;

use super::Error;
use super::cache::hide_cache;

/// What a guest may see and do. One policy serves any number of guests, on any threads.
///
/// The host's files are looked at only when a guest [starts](super::Builder::start).
#[derive(Debug)]
pub struct Policy {
    request: Request,
    is_manifest: bool,
    tmpfs_size: Option<u64>,
    pub(super) open_files: Option<u32>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl Policy {
    /// A private `/tmp`, and no host file, address or environment variable.
    pub fn new() -> Self {
        let mut request = Request { no_system: true, clear_env: true, ..Request::default() };
        request.cwd = Some((GuestPath("/".into()), None));
        request.program.name = "guest".into();
        Self { request, is_manifest: false, tmpfs_size: None, open_files: None }
    }

    /// What a manifest grants under `clathra run`. Its program's `path` is only the guest's name.
    ///
    /// # Errors
    ///
    /// If the manifest is invalid, or asks for what a library cannot enforce: a limit on `time` or
    /// `memory`, or `[serve]`.
    pub fn from_file(manifest: impl AsRef<Path>) -> Result<Self, Error> {
        clathra_manifest::load(manifest.as_ref()).and_then(Self::from_request).map_err(Error)
    }

    /// As [`from_file`](Self::from_file), with host paths relative to the current directory.
    pub fn from_toml(manifest: &str) -> Result<Self, Error> {
        let request = clathra_manifest::parse(Path::new("manifest"), manifest.as_bytes());
        request.and_then(Self::from_request).map_err(Error)
    }

    fn from_request(request: Request) -> error::Result<Self> {
        let (what, help) = match request.limits {
            Limits { time: Some(_), .. } => {
                ("limit time", "use Wasmtime's epochs, and a `KillSwitch`")
            }
            Limits { memory: Some(_), .. } => {
                ("limit memory", "use Wasmtime's `Store::limiter`, and `Policy::tmpfs_size`")
            }
            _ if request.service.is_some() => ("serve a component", "use `clathra serve`"),
            _ => return Ok(Self { request, is_manifest: true, ..Self::new() }),
        };
        Err(error::Error::new(format!("a manifest for the library cannot {what}")).help(help))
    }

    /// Shows a host directory or file at the absolute path `guest`, read-only.
    #[must_use]
    pub fn read_only(self, host: impl Into<PathBuf>, guest: impl AsRef<Path>) -> Self {
        self.mount(MountKind::ReadOnly(host.into()), guest.as_ref())
    }

    /// As [`read_only`](Self::read_only), and allows changes.
    #[must_use]
    pub fn read_write(self, host: impl Into<PathBuf>, guest: impl AsRef<Path>) -> Self {
        self.mount(MountKind::ReadWrite(host.into()), guest.as_ref())
    }

    /// Gives each guest a private directory in memory, at the absolute path `guest`.
    #[must_use]
    pub fn tmpfs(self, guest: impl AsRef<Path>) -> Self {
        self.mount(MountKind::Tmpfs, guest.as_ref())
    }

    /// Limits what a guest's directories in memory, `/tmp` among them, hold together. The default is
    /// half of the host's memory.
    #[must_use]
    pub fn tmpfs_size(self, bytes: u64) -> Self {
        Self { tmpfs_size: Some(bytes), ..self }
    }

    /// Limits a guest's descriptors, its standard streams and directories among them. The default is
    /// this process's own limit, so that one guest could use up all that it has.
    #[must_use]
    pub fn open_files(self, count: u32) -> Self {
        Self { open_files: Some(count), ..self }
    }

    /// Gives the guest a TCP listener, under a descriptor that follows those of its directories.
    #[must_use]
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.request.network.listen.push(address.into());
        self
    }

    fn mount(mut self, kind: MountKind, guest: &Path) -> Self {
        let path = if guest.is_absolute() { normalize(guest) } else { guest.into() };
        self.request.mounts.push(MountRequest { path, kind, location: None });
        self
    }

    pub(super) fn plan(&self) -> error::Result<Plan> {
        for MountRequest { path, .. } in &self.request.mounts {
            GuestPath::try_from(path.as_os_str())
                .map_err(|why| error::Error::new(format!("mount {path:?}: {why}")))?;
        }
        let mut plan = Plan::without_program(&self.request, umask())?;
        let policy = &mut plan.config.policy;
        // The kernel's files in memory may fill half of what it is told that it has.
        policy.limits.memory = self.tmpfs_size.map(|bytes| bytes.saturating_mul(2));
        hide_cache(policy)?;
        if !self.is_manifest {
            policy.preopens.retain(|preopen| preopen.name != b".");
        }
        Ok(plan)
    }
}

/// The system call would change the mask, for a moment, under the embedder's other threads.
fn umask() -> u32 {
    let status = fs::read("/proc/thread-self/status").unwrap_or_default();
    let read = |line: &str| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok();
    String::from_utf8_lossy(&status).lines().find_map(read).unwrap_or(0o077)
}
