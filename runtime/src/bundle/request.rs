//! A bundle's manifest, with the bundle's own trees in place of the host's.
//!
//! What is left of the host in that request is only asked for: see [`crate::consent`].

use std::path::{Path, PathBuf};

use libos_core::abi::fs::FileKind;
use libos_core::policy::Source;
use libos_core::protected::index::{Listing, Numbered};

use super::{Bundle, CODE, MANIFEST, MOUNTS, SYSTEM, outline};
use crate::error::Result;
use crate::manifest::{self, Draft};
use crate::request::{Bundled, MountKind, MountRequest, PackRequest, Request};
use crate::view::{as_path, to_bytes};

/// The most mounts that the packed system view may take.
const MAX_SYSTEM_PARTS: usize = 256;

impl Bundle {
    /// Relative host paths start at the bundle's directory.
    pub fn request(&self) -> Result<Request> {
        let top = self.listing(&self.top)?;
        let part = |name: &str| top.get(name.as_bytes()).map(|part| part.entry);
        let listing = |name| part(name).map_or(Ok(Listing::new()), |it| self.listing(&it));
        let text = part(MANIFEST).ok_or_else(|| self.damaged("it has no manifest"))?;
        let text = self.contents(&text, manifest::MAX_BYTES)?;
        let mut request = Draft::parse(&self.name, &text)?.request;

        let code = part(CODE).filter(|code| code.kind() == FileKind::Directory);
        let packed = |top| Source::Packed { bundle: to_bytes(&self.path), top, code };
        let trees = listing(MOUNTS)?;
        let mut mounts = Vec::new();
        for (number, mount) in request.mounts.iter().enumerate() {
            if is_superseded(number, &request.mounts) {
                continue;
            }
            let kind = match (trees.get(number.to_string().as_bytes()), &mount.kind) {
                (_, kind) if !is_packed(mount, &request.pack) => kind.clone(),
                (Some(record), MountKind::List(_) | MountKind::Stat(_)) => {
                    MountKind::Packed(self.outline(record)?)
                }
                (Some(&tree), _) if tree.entry.kind() != FileKind::Symlink => {
                    MountKind::Packed(packed(tree))
                }
                _ => return Err(self.damaged(&format!("it lacks mount {:?}", mount.path))),
            };
            mounts.push(MountRequest { kind, ..mount.clone() });
        }
        request.mounts = mounts;

        let source = |(path, part): (PathBuf, Numbered)| match part.entry.kind() {
            FileKind::Symlink => {
                Ok((path, Source::Symlink { target: self.link_target(&part.entry)? }))
            }
            _ => Ok((path, packed(part))),
        };
        let system = self.system_parts(listing(SYSTEM)?)?.into_iter().map(source);
        let system = system.collect::<Result<_>>()?;
        request.bundled = Some(Bundled { system: (!request.pack.host_system).then_some(system) });
        Ok(request)
    }

    /// How many modules have code that this release may load.
    pub fn compiled_modules(&self) -> Result<u64> {
        let code = self.listing(&self.top)?.remove(CODE.as_bytes());
        code.map_or(Ok(0), |code| Ok(self.census(&code.entry)?.files))
    }

    fn outline(&self, record: &Numbered) -> Result<Source> {
        let bytes = self.contents(&record.entry, outline::MAX_BYTES)?;
        let shown = outline::decode(&bytes, record.time.unwrap_or_default());
        shown.map(Source::Outline).ok_or_else(|| self.damaged("a list of names is malformed"))
    }

    /// As in the host's system view, each name in `/` and in `/etc` is a mount.
    fn system_parts(&self, mut root: Listing) -> Result<Vec<(PathBuf, Numbered)>> {
        let etc = root.remove(&b"etc"[..]).map(|etc| self.listing(&etc.entry)).transpose()?;
        let mut parts = Vec::new();
        for (directory, listing) in [("/", root), ("/etc", etc.unwrap_or_default())] {
            let path = |name: &[u8]| Path::new(directory).join(as_path(name));
            parts.extend(listing.into_iter().map(|(name, part)| (path(&name), part)));
        }
        if parts.len() > MAX_SYSTEM_PARTS {
            return Err(self.damaged("its system view has too many parts"));
        }
        Ok(parts)
    }
}

/// Whether a bundle holds what `mount` shows.
pub(super) fn is_packed(mount: &MountRequest, pack: &PackRequest) -> bool {
    use MountKind::{List, ReadOnly, Stat, Trusted};
    matches!(mount.kind, ReadOnly(_) | Trusted { .. } | List(_) | Stat(_))
        && !pack.leave.iter().any(|(path, _)| path.0 == mount.path)
}

/// Whether a later mount takes the place of the one with this number.
pub(super) fn is_superseded(number: usize, mounts: &[MountRequest]) -> bool {
    let path = mounts[number].path.as_os_str();
    mounts[number + 1..].iter().any(|later| later.path.as_os_str() == path)
}
