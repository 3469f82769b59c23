//! `config.json`. Each field is honoured, [`Ignored`] or [`Refused`], and an unknown one is an error.
//!
//! `docs/containers.md` says why each that is ignored does no harm.

mod file;
mod process;
mod resources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use serde::Deserialize;

pub use self::file::{parse, read, read_from};
pub use self::process::{Process, WindowSize};
pub use self::resources::Resources;
use crate::errors::refusal;
use crate::fields::{Ignored, Refused, refuse};
use crate::hooks::Hook;
use crate::seccomp;
use crate::seccomp::Profile;

/// The version of the runtime specification whose fields are all known here.
pub const SPECIFICATION: &str = "1.3.0";
/// Masked and read-only paths count too.
const MAX_MOUNTS: usize = 1024;
const MAX_NAME: usize = 64;

/// The devices that every sandbox has, in `/dev`.
pub const DEVICES: [&str; 9] =
    ["null", "zero", "full", "random", "urandom", "tty", "console", "ptmx", "pts"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    oci_version: String,
    pub process: Process,
    pub root: RootFs,
    pub hostname: String,
    pub domainname: String,
    pub mounts: Vec<Mount>,
    pub hooks: Hooks,
    pub annotations: BTreeMap<String, String>,
    pub linux: Linux,
    freebsd: Refused,
    solaris: Refused,
    vm: Refused,
    windows: Refused,
    zos: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RootFs {
    pub path: PathBuf,
    pub readonly: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Mount {
    pub destination: PathBuf,
    pub r#type: String,
    pub source: PathBuf,
    pub options: Vec<String>,
    uid_mappings: Refused,
    gid_mappings: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Hooks {
    pub prestart: Vec<Hook>,
    pub create_runtime: Vec<Hook>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
    create_container: Refused,
    start_container: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Linux {
    pub namespaces: Vec<Namespace>,
    pub uid_mappings: Vec<IdMapping>,
    pub gid_mappings: Vec<IdMapping>,
    pub sysctl: BTreeMap<String, String>,
    pub resources: Resources,
    pub cgroups_path: String,
    pub seccomp: Option<Profile>,
    pub masked_paths: Vec<PathBuf>,
    pub readonly_paths: Vec<PathBuf>,
    devices: Vec<Device>,
    personality: Option<Personality>,
    mount_label: Ignored,
    rootfs_propagation: Ignored,
    intel_rdt: Refused,
    memory_policy: Refused,
    net_devices: Refused,
    time_offsets: Refused,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Namespace {
    pub r#type: NamespaceKind,
    #[serde(default)]
    pub path: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NamespaceKind {
    Cgroup,
    Ipc,
    Mount,
    Network,
    Pid,
    Time,
    User,
    Uts,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdMapping {
    #[serde(rename = "containerID")]
    pub inside: u32,
    #[serde(rename = "hostID")]
    pub outside: u32,
    pub size: u32,
}

/// Only the kernel's own are accepted, and these are as they are.
#[derive(Deserialize)]
struct Device {
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Personality {
    domain: String,
    flags: Refused,
}

impl Spec {
    pub fn parse(text: &[u8], path: &Path) -> Result<Self> {
        let spec: Self = parse(text, path)?;
        spec.check().map(|()| spec)
    }

    /// The container's seccomp filter, if it has a profile.
    pub fn seccomp_filter(&self) -> Result<Option<Vec<u8>>> {
        let profile = self.linux.seccomp.as_ref();
        profile.map(|profile| seccomp::filter(profile, &self.annotations)).transpose()
    }

    fn check(&self) -> Result<()> {
        let Self { oci_version, hooks, linux, .. } = self;
        if !oci_version.starts_with("1.") {
            return Err(refusal("ociVersion", format!("is {oci_version:?}, and not 1.x")));
        }
        refuse(&[
            ("freebsd", self.freebsd),
            ("solaris", self.solaris),
            ("vm", self.vm),
            ("windows", self.windows),
            ("zos", self.zos),
            ("hooks.createContainer", hooks.create_container),
            ("hooks.startContainer", hooks.start_container),
            ("linux.intelRdt", linux.intel_rdt),
            ("linux.memoryPolicy", linux.memory_policy),
            ("linux.netDevices", linux.net_devices),
            ("linux.timeOffsets", linux.time_offsets),
        ])?;
        for Mount { uid_mappings, gid_mappings, .. } in &self.mounts {
            refuse(&[
                ("mounts.uidMappings", *uid_mappings),
                ("mounts.gidMappings", *gid_mappings),
            ])?;
        }
        if self.mounts.len() + linux.masked_paths.len() + linux.readonly_paths.len() > MAX_MOUNTS {
            return Err(refusal("mounts", format!("and hidden paths are more than {MAX_MOUNTS}")));
        }
        for (field, name) in [("hostname", &self.hostname), ("domainname", &self.domainname)] {
            if name.len() > MAX_NAME || name.contains('\0') {
                return Err(refusal(field, format!("must be text of at most {MAX_NAME} bytes")));
            }
        }
        if let Some(Device { path }) = linux.devices.iter().find(|it| !is_own_device(&it.path)) {
            return Err(refusal("linux.devices", format!("has {path:?}"))
                .help("host devices cannot be passed to a sandbox"));
        }
        if let Some(Personality { domain, flags }) = &linux.personality {
            refuse(&[("linux.personality", Refused(domain != "LINUX" || flags.0))])?;
        }
        linux.resources.check()
    }
}

pub fn is_own_device(path: &Path) -> bool {
    path.strip_prefix("/dev").is_ok_and(|name| DEVICES.map(Path::new).contains(&name))
}
