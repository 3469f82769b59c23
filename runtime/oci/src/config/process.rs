//! The `process` object of `config.json`, and its conversion to a job for the kernel.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clathra_manifest::error::Result;
use libos_base::policy;
use libos_base::policy::container::{Capabilities, Job, Role};
use libos_base::policy::{Program, ResourceLimit};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::CapabilitySet;
use serde::Deserialize;

use super::file::MAX_SIZE;
use crate::errors::refusal;
use crate::fields::{Ignored, Refused, refuse};

/// `RLIMIT_*`, by number.
const RESOURCES: [&str; 16] = [
    "CPU",
    "FSIZE",
    "DATA",
    "STACK",
    "CORE",
    "RSS",
    "NPROC",
    "NOFILE",
    "MEMLOCK",
    "AS",
    "LOCKS",
    "SIGPENDING",
    "MSGQUEUE",
    "NICE",
    "RTPRIO",
    "RTTIME",
];

/// How the names of the engines' own AppArmor profiles start. These forbid mounts, writes to the
/// host's `/proc` and `/sys`, and tracing or signalling outsiders, none of which a sandbox can do.
const STOCK_PROFILES: [&str; 5] = [
    "containers-default-",
    "cri-containerd.apparmor.d",
    "crio-default",
    "docker-default",
    "nerdctl-default",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Process {
    pub args: Vec<String>,
    pub env: Vec<String>,
    pub cwd: String,
    pub terminal: bool,
    pub console_size: Option<WindowSize>,
    pub user: User,
    pub oom_score_adj: Option<i32>,
    capabilities: Option<CapabilityNames>,
    no_new_privileges: bool,
    rlimits: Vec<Rlimit>,
    apparmor_profile: String,
    selinux_label: Refused,
    command_line: Refused,
    #[serde(rename = "execCPUAffinity")]
    exec_cpu_affinity: Refused,
    io_priority: Refused,
    scheduler: Refused,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    umask: Option<u32>,
    additional_gids: Vec<u32>,
    username: Ignored,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CapabilityNames {
    ambient: Vec<String>,
    bounding: Vec<String>,
    inheritable: Vec<String>,
    permitted: Vec<String>,
    /// `execve` works this set out anew.
    effective: Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rlimit {
    r#type: String,
    soft: u64,
    hard: u64,
}

impl Process {
    /// Takes from a container's `first` process the rights and limits that this one leaves unsaid.
    pub fn inherit(&mut self, first: Self) {
        self.capabilities = self.capabilities.take().or(first.capabilities);
        if self.rlimits.is_empty() {
            self.rlimits = first.rlimits;
        }
    }

    /// `passwd` is the host's path of the guest's list of users.
    pub fn job(&self, filter: Option<Vec<u8>>, passwd: Option<&Path>) -> Result<Job> {
        refuse(&[
            ("process.commandLine", self.command_line),
            ("process.execCPUAffinity", self.exec_cpu_affinity),
            ("process.ioPriority", self.io_priority),
            ("process.scheduler", self.scheduler),
            ("process.selinuxLabel", self.selinux_label),
        ])?;
        let profile = &self.apparmor_profile;
        let is_stock = STOCK_PROFILES.iter().any(|stock| profile.starts_with(stock));
        if !is_stock && !["", "unconfined"].contains(&&**profile) {
            return Err(refusal("process.apparmorProfile", format!("is {profile:?}"))
                .help("Clathra applies no AppArmor profile"));
        }
        Ok(Job { program: self.program(passwd)?, role: self.role(filter)? })
    }

    fn program(&self, passwd: Option<&Path>) -> Result<Program> {
        let Self { args, env, cwd, .. } = self;
        let name = args.first().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| refusal("process.args", "names no program"))?;
        if !cwd.starts_with('/') {
            return Err(refusal("process.cwd", "must be an absolute path"));
        }
        if args.iter().chain(env).chain([cwd]).any(|text| text.contains('\0')) {
            return Err(refusal("process", "has a null byte in its args, env or cwd"));
        }

        let mut variables: Vec<String> = Vec::new();
        let home = passwd.and_then(|passwd| home_of(self.user.uid, passwd));
        let home = format!("HOME={}", home.as_deref().unwrap_or("/"));
        // WASI has no working directory, and Go's runtime takes this for it.
        let directory = name.ends_with(".wasm").then(|| format!("PWD={cwd}"));
        let mut seen = std::collections::HashSet::new();
        for entry in env.iter().rev().chain([&home]).chain(&directory) {
            let (name, _) = (entry.split_once('='))
                .ok_or_else(|| refusal("process.env", format!("has {entry:?}, with no `=`")))?;
            variables.extend(seen.insert(name).then(|| entry.clone()));
        }
        Ok(Program {
            path: name.clone().into(),
            args: args.iter().cloned().map(Into::into).collect(),
            env: variables.into_iter().rev().map(Into::into).collect(),
            cwd: cwd.clone().into(),
        })
    }

    fn role(&self, filter: Option<Vec<u8>>) -> Result<Role> {
        let User { uid, gid, umask, ref additional_gids, .. } = self.user;
        // To the host, that would mean to keep root's.
        if additional_gids.iter().chain([&uid, &gid]).any(|&id| id == u32::MAX) {
            return Err(refusal(
                "process.user",
                format!("has {}, which is not a valid ID", u32::MAX),
            ));
        }
        Ok(Role {
            user: policy::User { uid, gid },
            groups: additional_gids.clone(),
            capabilities: self.capabilities.as_ref().map(CapabilityNames::sets).unwrap_or_default(),
            no_new_privileges: self.no_new_privileges,
            limits: self.rlimits.iter().map(Rlimit::limit).collect::<Result<_>>()?,
            umask: umask.unwrap_or(0o022) & 0o777,
            filter,
        })
    }
}

impl CapabilityNames {
    /// A capability that Linux does not have yet is not granted.
    fn sets(&self) -> Capabilities {
        let known = |name: &String| CapabilitySet::from_name(name.strip_prefix("CAP_")?);
        let set =
            |names: &[String]| names.iter().filter_map(known).collect::<CapabilitySet>().bits();
        Capabilities {
            permitted: set(&self.permitted),
            inheritable: set(&self.inheritable),
            bounding: set(&self.bounding),
            ambient: set(&self.ambient),
        }
    }
}

impl Rlimit {
    fn limit(&self) -> Result<ResourceLimit> {
        let &Self { r#type: ref name, soft, hard } = self;
        match RESOURCES.iter().position(|&known| name.strip_prefix("RLIMIT_") == Some(known)) {
            Some(index) if soft <= hard => Ok(ResourceLimit { resource: index as u32, soft, hard }),
            Some(_) => Err(refusal("process.rlimits", format!("puts {name} above its hard limit"))),
            None => Err(refusal("process.rlimits", format!("has the unknown {name:?}"))),
        }
    }
}

/// The file is the image's, so it may have become a link or a device.
fn home_of(uid: u32, passwd: &Path) -> Option<String> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = openat2(CWD, passwd, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    let found = File::from(found);
    found.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mut text = Vec::new();
    let file = File::open(host_os::metadata::proc_path(&found)).ok()?;
    file.take(MAX_SIZE).read_to_end(&mut text).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        let mut fields = line.split(':');
        let (id, home) = (fields.nth(2)?, fields.nth(2)?);
        (id.parse() == Ok(uid) && !home.contains('\0')).then(|| home.into())
    })
}
