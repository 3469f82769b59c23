//! A launch, from the parent's side: it tries the strongest isolation first.

use std::fs::File;
use std::iter;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use clathra_protocol::monitor::{Boot, FILE_CALLS, IMAGE};
use libos_base::policy::Config;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::child::Child;
use super::death_signal::DeathSignal;
use super::failure::{Failure, Result, step};
use super::isolation::{IdMap, Isolation};
use super::mode::{ContainerConfig, LaunchMode};
use super::namespaces::Layout;
use super::process::Process;
use super::streams::Streams;
use super::{boot, image, ruleset};
use crate::cgroup::{ProcsFile, SandboxCgroup};
use crate::view::{HostMount, View, locate};
use crate::{Error, seccomp, settings};

type Prepare<'a> = &'a mut dyn FnMut(bool) -> Result<(), Error>;

/// The Landlock ABI that controls truncation. Before it, `O_RDONLY | O_TRUNC` empties any file
/// that can be read.
const LANDLOCK_TRUNCATE: u32 = 3;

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
pub struct Running<'a> {
    pub process: Process,
    /// The monitor's ends of `EVENTS`, `CALLS` and `SLOW_CALLS`.
    pub channels: [OwnedFd; 3],
    /// Those of `FILE_CALLS`, if the sandbox has them.
    pub file_channels: Vec<OwnedFd>,
    pub isolation: Isolation<'a>,
    /// See [`Boot::changes_metadata`](clathra_protocol::monitor::Boot::changes_metadata).
    pub changes_metadata: bool,
    pub death_signal: DeathSignal,
    pub cgroup: Option<SandboxCgroup>,
}

/// What every attempt at a launch needs.
struct Attempt<'a, 'mode> {
    launch_mode: LaunchMode<'mode>,
    config: &'a Config,
    view: &'a View,
    streams: Streams,
    landlock_abi: u32,
    image: File,
    ruleset: Option<OwnedFd>,
    cgroup: Option<ProcsFile>,
}

impl Launcher {
    pub fn for_this_host() -> Result<Self, Error> {
        let namespaces = settings::namespaces_wanted().map_err(Error::NamespacesSetting)?;
        Ok(Self { image: image::LOADER, namespaces, landlock_abi: ruleset::landlock_abi() })
    }

    /// `prepare` is called before each try, and is told whether that is one with namespaces.
    pub fn launch<'a>(
        self,
        launch_mode: LaunchMode<'a>,
        config: &Config,
        view: &View,
        streams: Streams,
        prepare: Prepare<'_>,
    ) -> Result<Running<'a>, Error> {
        let Self { image, namespaces, landlock_abi } = self;
        let image = image::executable(image).map_err(Error::host("write the loader"))?;
        let ruleset = ruleset::build(view, landlock_abi).map_err(Error::host("set up Landlock"))?;
        let (cgroup, procs) =
            SandboxCgroup::for_sandbox(launch_mode.host_limits(config.policy.limits))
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
            cgroup: procs,
        };
        Ok(Running { cgroup, ..attempt.start_confined(namespaces, prepare)? })
    }
}

impl<'mode> Attempt<'_, 'mode> {
    /// Starts the image with as much confinement as the host allows, if that is enough.
    fn start_confined(
        &self,
        namespaces: bool,
        prepare: Prepare<'_>,
    ) -> Result<Running<'mode>, Error> {
        let &Self { view, landlock_abi, .. } = self;
        if let LaunchMode::Container(ContainerConfig { rights: Some(rights), .. }) =
            self.launch_mode
        {
            prepare(true)?;
            return self
                .start(Isolation::HostUser(rights))
                .map_err(|failure| failure.explain(view));
        }
        if namespaces && let Ok(id_map) = IdMap::of_caller() {
            prepare(true)?;
            match self.start(Isolation::UserNamespace(id_map)) {
                Err(Failure::Namespaces(_)) => {}
                result => return result.map_err(|failure| failure.explain(view)),
            }
        }
        if landlock_abi < LANDLOCK_TRUNCATE {
            return Err(Error::NoConfinement);
        }
        view.check_without_namespaces()?;
        prepare(false)?;
        self.start(Isolation::LandlockOnly).map_err(|failure| failure.explain(view))
    }

    fn start(&self, isolation: Isolation<'mode>) -> Result<Running<'mode>, Failure> {
        let Self { launch_mode, config, view, ref streams, landlock_abi, .. } = *self;
        let mounts = &view.mounts;
        let mut layout =
            isolation.has_namespaces().then(|| Layout::new(isolation.id_map(), mounts));
        let mut holders = Vec::new();
        if layout.is_none() {
            for (index, mount) in mounts.iter().enumerate() {
                holders.push(root_directory(mount).map_err(|error| Failure::Mount(index, error))?);
            }
        }
        let boot = boot::describe(launch_mode, config, view, streams, isolation, landlock_abi);
        let (Boot { changes_metadata, has_file_channels, .. }, boot) = boot
            .and_then(|boot| boot::in_file(&boot).map(|file| (boot, file)))
            .map_err(step("describe the sandbox"))?;
        let embedded = image::embedded().map_err(step("open its own executable"))?;
        let (events, calls, slow_calls) = (channel()?, channel()?, channel()?);
        let death_signal = DeathSignal::new().map_err(step("tie the sandbox to its monitor"))?;

        let pairs = FILE_CALLS.filter(|_| has_file_channels).map(|_| channel());
        let (file_channels, file_calls): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
        let file_calls = file_calls.iter().chain(iter::repeat(&calls.1)).take(FILE_CALLS.len());

        let mut descriptors: Vec<RawFd> = Vec::with_capacity(IMAGE as usize + 1 + mounts.len());
        let fixed = streams.files.iter().chain([&events.1, &calls.1, &slow_calls.1]);
        let fixed = fixed.chain(file_calls).chain([&boot, &embedded]);
        descriptors.extend(fixed.chain(&holders).map(AsRawFd::as_raw_fd));

        let flags = layout.as_ref().map_or(0, Layout::clone_flags);
        let mut child = Child {
            ruleset: self.ruleset.as_ref().map(AsFd::as_fd),
            death_signal: &death_signal,
            cgroup: self.cgroup.as_ref(),
            layout: layout.as_mut(),
            isolation,
            descriptors,
        };
        let process = match launch_mode {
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
        Ok(Running {
            process,
            channels,
            file_channels,
            isolation,
            changes_metadata,
            death_signal,
            cgroup: None,
        })
    }
}

/// Installs a filter that has a listener, in a process that then exits.
pub fn try_listener() -> bool {
    let filter = seccomp::allowing([(libc::SYS_exit, &[][..])]);
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    Process::spawn(0, &mut || seccomp::install(&filter, flags).map_err(step("listen"))).is_ok()
}

/// What [`Root::directory`](clathra_protocol::monitor::Root::directory) is without namespaces.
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
