//! The launcher: starts picoprocess 0, confined in every way but the seccomp filter, which the
//! image installs itself once it has set its signal handlers.
//!
//! | | With namespaces | Without |
//! |---|---|---|
//! | Files | only the policy's mounts exist; Landlock too, if present | Landlock, ABI 3 or later |
//! | Signals | no host process has a PID | Landlock's scope, or before ABI 6 none are sent |
//! | The end | PID 1 takes the rest with it | the process group is killed |

mod child;
mod image;
mod lifeline;
mod namespaces;
mod process;
mod ruleset;
mod streams;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use clathra_protocol::enclave::WORKERS;
use clathra_protocol::monitor::{Arrival, Boot, IMAGE, Root};
use host_os::caller;
pub use host_os::checked;
use libos_base::pal::Resources;
use libos_base::policy::container::Container;
use libos_base::policy::{Config, Limits};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use self::child::Child;
pub use self::lifeline::{Lifeline, signal_on_input};
use self::namespaces::Layout;
pub use self::namespaces::{Identity, retreat};
pub use self::process::{Process, is_in_group};
pub use self::streams::Streams;
use crate::enclave_host::ENCLAVE_HOST_CALLS;
use crate::limits::{Cgroup, Entrance};
use crate::privilege::Rights;
use crate::view::{HostMount, View, locate};
use crate::{Error, HOST_CALLS, features, filter};

type Result<T, E = Errno> = std::result::Result<T, E>;

type Prepare<'a> = &'a mut dyn FnMut(bool) -> Result<(), Error>;

/// What a new process becomes, once it is confined.
#[derive(Clone, Copy)]
pub enum LaunchMode<'a> {
    /// The launcher's image.
    Image,
    /// A copy of the caller, which has one thread. It calls this with the image's descriptors.
    EnclaveHost(&'a dyn Fn() -> Infallible),
    /// The launcher's image, as a container.
    Container(&'a ContainerConfig),
    /// The launcher's image, which goes on from a checkpoint.
    Restored(&'a Arrival),
}

/// What the launcher knows of a container.
pub struct ContainerConfig {
    pub container: Container,
    /// With these it gets no user namespace, and becomes their user.
    pub rights: Option<Rights>,
    /// Whether the caller is in a cgroup that enforces the policy's limits.
    pub has_cgroup: bool,
}

/// The Landlock ABI that controls truncation. Before it, `O_RDONLY | O_TRUNC` empties any file
/// that can be read.
const LANDLOCK_TRUNCATE: u32 = 3;
/// The Landlock ABI that keeps signals inside a sandbox.
const LANDLOCK_SCOPES: u32 = 6;

/// The means with which sandboxes are started.
#[derive(Clone, Copy)]
pub struct Launcher {
    /// What the new process executes.
    pub image: &'static [u8],
    /// Whether to try for namespaces.
    pub namespaces: bool,
    pub landlock_abi: u32,
}

/// A sandbox that has started. Dropping it kills it.
pub struct Running {
    pub process: Process,
    /// The monitor's ends of `EVENTS`, `CALLS` and `SLOW_CALLS`.
    pub channels: [OwnedFd; 3],
    /// Who the caller is in the sandbox's user namespace, if it has one.
    pub identity: Option<Identity>,
    pub lifeline: Lifeline,
    pub cgroup: Option<Cgroup>,
}

/// Why the new process never became the image. It is made without allocating.
#[derive(Clone, Copy, Debug)]
enum Failure {
    /// The host allows no namespaces, or nothing useful in them.
    Namespaces(Errno),
    /// The host mount with this index could not be attached.
    Mount(usize, Errno),
    Step(&'static str, Errno),
}

/// What every attempt at a launch needs.
struct Attempt<'a> {
    launch_mode: LaunchMode<'a>,
    config: &'a Config,
    view: &'a View,
    streams: Streams,
    landlock_abi: u32,
    image: File,
    ruleset: Option<OwnedFd>,
    cgroup: Option<Entrance>,
}

impl Launcher {
    pub fn for_this_host() -> Result<Self, Error> {
        let namespaces = features::namespaces_wanted()?;
        Ok(Self { image: image::LOADER, namespaces, landlock_abi: features::landlock_abi() })
    }

    /// `prepare` is called before each try, and is told whether that is one with namespaces.
    pub fn launch(
        self,
        launch_mode: LaunchMode<'_>,
        config: &Config,
        view: &View,
        streams: Streams,
        prepare: Prepare<'_>,
    ) -> Result<Running, Error> {
        let Self { image, namespaces, landlock_abi } = self;
        let image = image::executable(image).map_err(Error::host("write the loader"))?;
        let ruleset = ruleset::build(view, landlock_abi).map_err(Error::host("set up Landlock"))?;
        let (cgroup, entrance) = Cgroup::for_sandbox(launch_mode.host_limits(config.policy.limits))
            .map_err(Error::host("make a cgroup"))?
            .unzip();
        let attempt = Attempt {
            launch_mode,
            config,
            view,
            streams,
            landlock_abi,
            image,
            ruleset,
            cgroup: entrance,
        };
        Ok(Running { cgroup, ..attempt.start_confined(namespaces, prepare)? })
    }
}

impl Attempt<'_> {
    /// Starts the image with as much confinement as the host allows, if that is enough.
    fn start_confined(&self, namespaces: bool, prepare: Prepare<'_>) -> Result<Running, Error> {
        let &Self { view, landlock_abi, .. } = self;
        if let Some(rights) = self.launch_mode.rights() {
            prepare(true)?;
            let identity = Identity::unmapped(rights.user);
            return self.start(Some(identity)).map_err(|failure| failure.explain(view));
        }
        if namespaces && let Ok(identity) = Identity::of_caller() {
            prepare(true)?;
            match self.start(Some(identity)) {
                Err(Failure::Namespaces(_)) => {}
                result => return result.map_err(|failure| failure.explain(view)),
            }
        }
        if landlock_abi < LANDLOCK_TRUNCATE {
            return Err(Error::NoConfinement);
        }
        view.check_without_namespaces()?;
        prepare(false)?;
        self.start(None).map_err(|failure| failure.explain(view))
    }

    /// Starts the image: in namespaces, if there is an `identity` to have in them.
    fn start(&self, identity: Option<Identity>) -> Result<Running, Failure> {
        let mounts = &self.view.mounts;
        let mut layout = identity.map(|identity| Layout::new(identity, mounts));
        let mut holders = Vec::new();
        if layout.is_none() {
            for (index, mount) in mounts.iter().enumerate() {
                holders.push(root_directory(mount).map_err(|error| Failure::Mount(index, error))?);
            }
        }
        let boot = self.boot(identity).map_err(step("describe the sandbox"))?;
        let embedded = image::embedded().map_err(step("open its own executable"))?;
        let (events, calls, slow_calls) = (channel()?, channel()?, channel()?);
        let lifeline = Lifeline::new().map_err(step("tie the sandbox to its monitor"))?;

        let mut descriptors: Vec<RawFd> = Vec::with_capacity(IMAGE as usize + 1 + mounts.len());
        let fixed = self.streams.files.iter().chain([&events.1, &calls.1, &slow_calls.1, &boot]);
        descriptors.extend(fixed.chain([&embedded]).chain(&holders).map(AsRawFd::as_raw_fd));

        let flags = layout.as_ref().map_or(0, Layout::clone_flags);
        let mut child = Child {
            ruleset: self.ruleset.as_ref().map(AsFd::as_fd),
            lifeline: &lifeline,
            cgroup: self.cgroup.as_ref(),
            layout: layout.as_mut(),
            rights: self.launch_mode.rights(),
            descriptors,
        };
        let process = match self.launch_mode {
            LaunchMode::Image | LaunchMode::Container(_) | LaunchMode::Restored(_) => {
                Process::spawn(flags, &mut || {
                    child.become_image(self.image.as_fd()).map(|never| match never {})
                })
            }
            LaunchMode::EnclaveHost(body) => {
                Process::copy(flags, |kept| child.become_enclave_host(kept), body)
            }
        }?;
        let channels = [events.0, calls.0, slow_calls.0];
        Ok(Running { process, channels, identity, lifeline, cgroup: None })
    }

    /// A file that holds the [`Boot`].
    fn boot(&self, identity: Option<Identity>) -> Result<OwnedFd> {
        let root = |(index, mount): (usize, &HostMount)| Root {
            directory: IMAGE + 1 + index as u32,
            file: (!mount.is_directory).then(|| match identity {
                Some(_) => namespaces::slot(index).into_bytes(),
                None => mount.path.file_name().unwrap_or_default().as_bytes().to_vec(),
            }),
        };
        let may_signal = identity.is_some() || self.landlock_abi >= LANDLOCK_SCOPES;
        let boot = Boot {
            config: self.config.clone(),
            container: match self.launch_mode {
                LaunchMode::Container(container_config) => Some(container_config.container.clone()),
                _ => None,
            },
            arrival: match self.launch_mode {
                LaunchMode::Restored(arrival) => Some(arrival.clone()),
                _ => None,
            },
            roots: self.view.mounts.iter().enumerate().map(root).collect(),
            stdio: self.streams.flags,
            caller: identity.map_or_else(caller, |identity| identity.inside),
            overflow: identity.and_then(|identity| identity.overflow),
            may_signal,
            resources: resources(self.config.policy.limits.memory.unwrap_or(u64::MAX)),
            processors: processors()?,
            filter: match self.launch_mode {
                LaunchMode::Image | LaunchMode::Container(_) | LaunchMode::Restored(_) => {
                    filter::program(&[HOST_CALLS], may_signal)
                }
                LaunchMode::EnclaveHost(_) => {
                    filter::program(&[HOST_CALLS, ENCLAVE_HOST_CALLS], may_signal)
                }
            },
        };
        in_file(&boot)
    }
}

/// A file in memory that holds `message`, in postcard form.
pub fn in_file(message: &impl serde::Serialize) -> Result<OwnedFd> {
    let bytes = postcard::to_allocvec(message).expect("plain data can be serialized");
    let file = memfd_create(c"boot", MemfdFlags::CLOEXEC)?;
    match rustix::io::pwrite(&file, &bytes, 0)? {
        written if written == bytes.len() => Ok(file),
        _ => Err(Errno::NOSPC),
    }
}

impl<'a> LaunchMode<'a> {
    pub fn rights(self) -> Option<&'a Rights> {
        match self {
            Self::Container(container_config) => container_config.rights.as_ref(),
            _ => None,
        }
    }

    /// A guest process in an enclave costs the host a process with all the enclave's workers.
    pub fn host_limits(self, guest: Limits) -> Limits {
        const SPARE_ENCLAVES: u32 = 8;
        let threads =
            |count: u32| count.saturating_add(SPARE_ENCLAVES).saturating_mul(WORKERS as u32);
        match self {
            Self::Container(ContainerConfig { has_cgroup: true, .. }) => Limits::default(),
            Self::Image | Self::Container(_) | Self::Restored(_) => guest,
            Self::EnclaveHost(_) => Limits { processes: guest.processes.map(threads), ..guest },
        }
    }
}

impl Failure {
    fn explain(self, view: &View) -> Error {
        match self {
            Self::Namespaces(error) => Error::host("make namespaces")(error),
            Self::Step(action, error) => Error::host(action)(error),
            Self::Mount(index, error) => {
                Error::Mount { path: view.mounts[index].path.clone(), source: error.into() }
            }
        }
    }
}

/// For `map_err`. `action` completes "cannot".
fn step(action: &'static str) -> impl Fn(Errno) -> Failure {
    move |error| Failure::Step(action, error)
}

/// Sets up namespaces as a launch would, in a process that then exits.
pub fn try_namespaces() -> io::Result<()> {
    let mut layout = Layout::new(Identity::of_caller()?, &[]);
    match Process::spawn(layout.clone_flags(), &mut || layout.enter(&mut Vec::new())) {
        Ok(_) => Ok(()),
        Err(Failure::Namespaces(Errno::NOSPC)) => {
            Err(io::Error::other("a limit in /proc/sys/user has been reached"))
        }
        Err(Failure::Namespaces(error) | Failure::Mount(_, error) | Failure::Step(_, error)) => {
            Err(error.into())
        }
    }
}

/// What [`Root::directory`] is without namespaces.
fn root_directory(mount: &HostMount) -> Result<OwnedFd> {
    match mount.path.parent() {
        Some(parent) if !mount.is_directory => locate(parent),
        _ => rustix::io::fcntl_dupfd_cloexec(&mount.handle, 0),
    }
}

/// The monitor's end, and the sandbox's.
fn channel() -> Result<(OwnedFd, OwnedFd), Failure> {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .map_err(step("make a channel to the sandbox"))
}

/// The machine, as a guest that may use `memory` bytes is to see it.
fn resources(memory: u64) -> Resources {
    let host = rustix::system::sysinfo();
    let unit = u64::from(host.mem_unit);
    Resources {
        memory: memory.min(host.totalram * unit),
        free_memory: memory.min(host.freeram * unit),
        handles: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
    }
}

fn processors() -> Result<Vec<u32>> {
    let allowed = sched_getaffinity(None)?;
    let numbers = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number));
    Ok(numbers.take(allowed.count() as usize).map(|number| number as u32).collect())
}
