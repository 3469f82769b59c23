//! Lists the host access that a bundle or a checkpoint asks for, and checks the user's consent.
//!
//! A file cannot grant itself anything. Only the user can: by an option that grants the same thing,
//! by accepting all that the file asks, or by trusting whoever has signed it.

use std::path::{self, Path};

use clathra_keys::PublicKey;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::request::{MountKind, MountRequest, Request};
use clathra_manifest::text::shell_word;
use clathra_manifest::values::KeyRequest;
use libos_base::policy::activation::Inherited;
use libos_base::policy::network::{Hosts, Ports, Rule};

/// What the user has agreed to beforehand.
pub struct Consent {
    pub accepts_any_policy: bool,
    /// With any, nothing runs that one of them has not signed.
    pub trusted: Vec<PublicKey>,
}

impl Consent {
    /// Judges `subject`, such as `bundle "app.pack"`, whose signature has been checked.
    pub fn check(
        &self,
        subject: &str,
        signer: Option<&PublicKey>,
        requested_access: Vec<String>,
    ) -> Result<()> {
        let (fault, help) = match signer {
            Some(signer) if self.trusted.contains(signer) => return Ok(()),
            _ if self.trusted.is_empty()
                && (self.accepts_any_policy || requested_access.is_empty()) =>
            {
                return Ok(());
            }
            _ if self.trusted.is_empty() => (
                "asks for things of this host".into(),
                "grant them with --accept-policy, or with --trust and its signer's public key",
            ),
            Some(signer) => (
                format!("is signed by {}, who is not trusted", hex::encode(signer.fingerprint())),
                "--trust requires a signature by one of the given keys",
            ),
            None => {
                ("is not signed".into(), "--trust requires a signature by one of the given keys")
            }
        };
        Err(Error::new(format!("{subject} {fault}")).list(requested_access).help(help))
    }
}

/// Takes out of `wanted` what the user's `own` options replace: the mount at a guest path, and a
/// rule for the very address of an inherited socket.
pub fn remove_overridden(wanted: &mut Request, own: &Request) {
    wanted.mounts.retain(|mount| !own.mounts.iter().any(|it| it.path == mount.path));
    let is_inherited = |rule: &Rule| own.inherited.iter().any(|it| Rule::from(it.address) == *rule);
    wanted.network.listen.retain(|rule| !is_inherited(rule));
}

/// A line for each thing of the host's that `wanted` would get, and that `own` does not grant.
pub fn requested_access(wanted: &Request, own: &Request) -> Vec<String> {
    let mut requested_access: Vec<_> = wanted.mounts.iter().filter_map(mount).collect();
    let has_own_system = wanted.bundled.as_ref().is_some_and(|it| it.system.is_some());
    if !(has_own_system || wanted.no_system || own.no_system) {
        requested_access.push("the system view, read-only".into());
    }

    let passed = wanted.env.iter().filter(|variable| variable.value.is_none());
    let passed = passed.filter(|variable| !own.env.iter().any(|it| it.name == variable.name));
    requested_access
        .extend(passed.map(|variable| format!("variable {}", shell_word(&variable.name))));

    let has_own_address = own.service.as_ref().is_some_and(|service| service.address.is_some())
        || Inherited::listeners(&own.inherited).next().is_some();
    let served = wanted.service.as_ref().and_then(|it| it.address).filter(|_| !has_own_address);
    let listen = wanted.network.listen.iter().cloned().chain(served.map(Rule::from));
    requested_access.extend(rules("listen", listen, &own.network.listen));
    requested_access.extend(rules(
        "connect",
        wanted.network.connect.iter().cloned(),
        &own.network.connect,
    ));
    requested_access
}

fn mount(MountRequest { path, kind, .. }: &MountRequest) -> Option<String> {
    let (kind, host, more) = match kind {
        MountKind::Tmpfs | MountKind::Link(_) | MountKind::Packed(_) => return None,
        MountKind::List(host) => ("list", host, None),
        MountKind::Stat(host) => ("stat", host, None),
        MountKind::ReadOnly(host) | MountKind::Trusted { host, pin: None } => ("ro", host, None),
        MountKind::ReadWrite(host) | MountKind::Preopened { host, .. } => ("rw", host, None),
        MountKind::Trusted { host, pin: Some(pin) } => {
            ("trusted", host, Some(format!(", with the index {}", host_file(&pin.index))))
        }
        MountKind::Encrypted { host, key: KeyRequest::File(key) } => {
            ("encrypted", host, Some(format!(", with the key {}", host_file(key))))
        }
        MountKind::Encrypted { host, key } => ("encrypted", host, Some(format!(", with {key}"))),
    };
    Some(format!("{kind} {} at {}{}", host_file(host), shell_word(path), more.unwrap_or_default()))
}

/// Where a host path leads now, so that neither a link nor `..` can disguise it.
fn host_file(path: &Path) -> String {
    shell_word(path.canonicalize().or_else(|_| path::absolute(path)).unwrap_or(path.into()))
}

fn rules(verb: &str, wanted: impl Iterator<Item = Rule>, own: &[Rule]) -> Vec<String> {
    let grants_all = own.contains(&Rule { hosts: Hosts::Any, ports: Ports::ALL });
    let beyond = wanted.filter(|rule| !grants_all && !own.contains(rule));
    beyond.map(|rule| format!("{verb} {rule}")).collect()
}
