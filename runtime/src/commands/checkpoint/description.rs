//! An image's description: the policy that it asks for, and the processor features that it needs.
//!
//! The process that ran the sandbox has written it, and the sandbox has had no say in it. To whoever
//! restores the image it is only a request, as a bundle's manifest is.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use clathra_bundle::Bundle;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::as_path;
use clathra_manifest::plan::Plan;
use clathra_manifest::request::{MountKind, MountRequest, ProgramRequest, Request};
use clathra_manifest::text::shell_word;
use clathra_manifest::values::{GuestPath, UserRequest, Variable};
use clathra_manifest::{Comments, UnsignedManifest};
use libos_base::policy::network::Rule;
use libos_base::policy::{HostAccess, Source};
use serde::{Deserialize, Serialize};

use super::processor;

#[derive(Serialize, Deserialize)]
pub struct Description {
    manifest: String,
    /// The bundle that the sandbox was run from, and its SHA-256.
    bundle: Option<(PathBuf, String)>,
    processor: Vec<String>,
    /// Since version 2.
    #[serde(default)]
    pub original: Original,
}

/// What became of the sandbox that an image was taken of.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Original {
    /// It ended once the image was in a file.
    #[default]
    Saved,
    /// It ended once the image had been sent, so whoever receives that may have the only copy.
    Sent,
    LeftRunning,
}

impl Original {
    /// Adds this to a `description` in JSON, which another release may have written.
    pub fn add_to(self, description: &[u8]) -> serde_json::Result<Vec<u8>> {
        let mut fields: serde_json::Map<_, _> = serde_json::from_slice(description)?;
        fields.insert("original".into(), serde_json::to_value(self)?);
        serde_json::to_vec(&fields)
    }
}

impl Description {
    /// For a sandbox that `plan` was made for. What the caller's own surroundings have decided is
    /// written down, and what is in the guest's memory by now, such as its arguments, is left out.
    pub fn new(mut request: Request, plan: &Plan, bundle: Option<&Bundle>) -> Result<Self> {
        let config = &plan.config;
        request.mounts.retain(|mount| !matches!(mount.kind, MountKind::Packed(_)));
        request.mounts.iter_mut().for_each(|mount| make_absolute(&mut mount.kind));
        request.mounts.extend(program_mounts(&request, plan));
        request.env = vec![Variable { name: "HOME".into(), value: Some(home(&request)) }];
        let name = request.program.name.to_string_lossy().into_owned().into();
        request.program = ProgramRequest { name, argv0: None, args: Vec::new(), ..request.program };
        request.cwd = Some((GuestPath("/".into()), None));
        request.user =
            Some(UserRequest { uid: config.policy.user.uid, gid: Some(config.policy.user.gid) });
        request.network.clone_from(&config.policy.network);
        request.network.listen.extend(config.inherited.iter().map(|it| Rule::from(it.address)));
        (request.service, request.pack, request.enclave) = Default::default();
        Ok(Self {
            manifest: clathra_manifest::write(&request, &Comments::default())?,
            bundle: bundle.map(|bundle| (bundle.path.clone(), hex::encode(bundle.pin))),
            processor: processor::features(),
            original: Original::default(),
        })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self)
            .map_err(|error| Error::new(format!("cannot describe the sandbox: {error}")))
    }

    pub fn check_processor(&self, subject: &str) -> Result<()> {
        let here = processor::features();
        let missing: Vec<_> =
            self.processor.iter().filter(|it| !here.contains(it)).map(shell_word).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("{subject} needs a processor with {}", missing.join(", "))).help(
            "its programs may be using instructions that they detected on the original processor",
        ))
    }

    /// All but what a bundle holds.
    pub fn request(&self) -> Result<Request> {
        Ok(UnsignedManifest::parse(Path::new("/checkpoint"), self.manifest.as_bytes())?.request)
    }

    /// A line for the user's consent.
    pub fn asks_for_bundle(&self) -> Option<String> {
        self.bundle.as_ref().map(|(path, _)| format!("the bundle {}", shell_word(path)))
    }

    /// Puts what the bundle holds, if there is one, under the other mounts of `request`.
    pub fn unpack(&self, request: &mut Request) -> Result<Option<Bundle>> {
        let Some((path, sha256)) = &self.bundle else { return Ok(None) };
        let bundle = Bundle::open(path)?;
        if hex::encode(bundle.pin) != *sha256 {
            return Err(Error::new(format!("bundle {path:?} has changed since the checkpoint")));
        }
        let Request { mut mounts, bundled, .. } = bundle.request()?;
        mounts.retain(|mount| matches!(mount.kind, MountKind::Packed(_)));
        request.mounts.splice(..0, mounts);
        request.bundled = bundled;
        Ok(Some(bundle))
    }
}

/// Makes each host path of a mount absolute.
fn make_absolute(kind: &mut MountKind) {
    let absolute =
        |path: &Path| path.canonicalize().or_else(|_| path::absolute(path)).unwrap_or(path.into());
    match kind {
        MountKind::Trusted { pin: Some(pin), .. } => pin.index = absolute(&pin.index),
        MountKind::Encrypted { key, .. } => *key = key.map_file(absolute),
        _ => {}
    }
    match kind {
        MountKind::ReadOnly(host)
        | MountKind::ReadWrite(host)
        | MountKind::Stat(host)
        | MountKind::List(host)
        | MountKind::Preopened { host, .. }
        | MountKind::Trusted { host, .. }
        | MountKind::Encrypted { host, .. } => *host = absolute(host),
        MountKind::Tmpfs | MountKind::Link(_) | MountKind::Packed(_) => {}
    }
}

/// The file that was shown to the guest only because it is the program, and any link to it.
fn program_mounts(request: &Request, plan: &Plan) -> Vec<MountRequest> {
    let asked: Vec<_> =
        request.mounts.iter().map(|mount| plan.view.place_for(&mount.path)).collect();
    let program = as_path(&plan.config.program.path);
    let mount = |(path, source): (&Path, &Source)| {
        let kind = match source {
            Source::Host { path: host, access: HostAccess::ReadOnly } => {
                MountKind::ReadOnly(as_path(host).into())
            }
            Source::Symlink { target } if path == program => {
                MountKind::Link(as_path(target).into())
            }
            _ => return None,
        };
        Some(MountRequest { path: path.into(), kind, location: None })
    };
    plan.view
        .iter()
        .filter(|(path, _)| !asked.iter().any(|it| it == path))
        .filter_map(mount)
        .collect()
}

/// The `HOME` that has decided where the guest's own tmpfs is. An empty one leaves that to Clathra.
fn home(request: &Request) -> OsString {
    let given = request.env.iter().rfind(|variable| variable.name == "HOME");
    let callers = || env::var_os("HOME").filter(|_| given.is_some() || request.follows_caller());
    given.and_then(|variable| variable.value.clone()).or_else(callers).unwrap_or_default()
}
