//! `config.json`. Each field is honoured, [`Ignored`] or [`Refused`], and an unknown one is an error.
//!
//! `docs/containers.md` says why each that is ignored does no harm.

mod process;
mod resources;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::process::{Process, WindowSize};
pub use self::resources::Resources;
use super::hooks::Hook;
use super::seccomp::Profile;
use super::{cannot, refusal};
use crate::error::{Error, Result};
use crate::quantity::Size;

/// For `config.json`, and for the files of `exec` and `update`.
const MAX_SIZE: u64 = 4 << 20;
/// Masked and read-only paths count too.
const MAX_MOUNTS: usize = 1024;
const MAX_NAME: usize = 64;

/// The devices that every sandbox has, in `/dev`.
pub const DEVICES: [&str; 9] =
    ["null", "zero", "full", "random", "urandom", "tty", "console", "ptmx", "pts"];

/// A field that has no effect.
type Ignored = IgnoredAny;

/// A field that must be absent or empty. It holds whether it is not.
#[derive(Clone, Copy, Default)]
pub struct Refused(bool);

impl<'de> Deserialize<'de> for Refused {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        fn says_something(value: &Value) -> bool {
            match value {
                Value::Null | Value::Bool(false) => false,
                Value::Bool(true) => true,
                Value::Number(number) => number.as_u64() != Some(0),
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => {
                    fields.values().any(|it| it.is_object() || says_something(it))
                }
            }
        }
        Value::deserialize(from).map(|value| Self(says_something(&value)))
    }
}

/// Fails for the first of these fields that is set.
pub fn refuse(fields: &[(&str, Refused)]) -> Result<()> {
    match fields.iter().find(|(_, field)| field.0) {
        Some((name, _)) => Err(refusal(name, "is set, and Clathra does not implement it")),
        None => Ok(()),
    }
}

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
                .help("a sandbox gets no device of the host's"));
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

/// What a file of configuration holds.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_from(File::open(path).map_err(cannot(format!("read {path:?}")))?, path)
}

pub fn read_from(source: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    source.take(MAX_SIZE + 1).read_to_end(&mut text).map_err(cannot(format!("read {path:?}")))?;
    if text.len() as u64 > MAX_SIZE {
        return Err(Error::new(format!("{path:?} is larger than {}", Size(MAX_SIZE))));
    }
    Ok(text)
}

/// Go, in which engines are written, has `null` for whatever is empty. So that counts as absent.
pub fn parse<T: DeserializeOwned>(text: &[u8], path: &Path) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            _ => {}
        }
    }
    let parsed = serde_json::from_slice(text).and_then(|mut value| {
        drop_nulls(&mut value);
        serde_json::from_value(value)
    });
    parsed.map_err(|error| Error::new(format!("cannot use {path:?}: {error}")))
}
