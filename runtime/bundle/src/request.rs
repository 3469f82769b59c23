//! Builds a bundle's request: its manifest, with the packed trees in place of host mounts.
//!
//! What is left of the host in that request is only asked for: see [`crate::consent`].

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clathra_manifest::UnsignedManifest;
use clathra_manifest::error::Result;
use clathra_manifest::paths::{as_path, to_bytes};
use clathra_manifest::request::{Bundled, MountKind, MountRequest, Request};
use libos_base::abi::fs::FileKind;
use libos_base::policy::Source;
use libos_base::protected::index::{Listing, Numbered};

use crate::format::{CODE, MANIFEST, MOUNTS, SYSTEM};
use crate::outline;
use crate::reading::Bundle;

/// The most mounts that the packed system view may take.
const MAX_SYSTEM_PARTS: usize = 256;

impl Bundle {
    /// Relative host paths start at the bundle's directory.
    pub fn request(&self) -> Result<Request> {
        let top = self.listing(&self.top)?;
        let part = |name: &str| top.get(name.as_bytes()).map(|part| part.entry);
        let listing = |name| part(name).map_or(Ok(Listing::new()), |it| self.listing(&it));
        let text = part(MANIFEST).ok_or_else(|| self.damaged("it has no manifest"))?;
        let text = self.contents(&text, clathra_manifest::MAX_BYTES)?;
        let mut request = UnsignedManifest::parse(&self.name, &text)?.request;

        let code = part(CODE).filter(|code| code.kind() == FileKind::Directory);
        let packed = |top| Source::Packed { bundle: to_bytes(&self.path), top, code };
        let trees = listing(MOUNTS)?;
        let (mut mounts, mut outlines) = (Vec::new(), 0);
        for (number, mount, is_packed) in effective_mounts(&request) {
            let kind = match (trees.get(number.to_string().as_bytes()), &mount.kind) {
                (_, kind) if !is_packed => kind.clone(),
                (Some(record), MountKind::List(_) | MountKind::Stat(_)) => {
                    outlines += record.entry.size();
                    if outlines > outline::MAX_BYTES {
                        return Err(self.damaged("its lists of names are too long"));
                    }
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
        code.map_or(Ok(0), |code| Ok(self.stats(&code.entry)?.files))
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

/// Each mount that no later one replaces: its number, itself, and whether a bundle holds it.
pub(crate) fn effective_mounts(request: &Request) -> Vec<(usize, &MountRequest, bool)> {
    use MountKind::{List, ReadOnly, Stat, Trusted};
    let left: HashSet<_> = request.pack.leave.iter().map(|(path, _)| &path.0).collect();
    let (mut seen, mut effective_mounts) = (HashSet::new(), Vec::new());
    for (number, mount) in request.mounts.iter().enumerate().rev() {
        let is_read = matches!(mount.kind, ReadOnly(_) | Trusted { .. } | List(_) | Stat(_));
        if seen.insert(&mount.path) {
            effective_mounts.push((number, mount, is_read && !left.contains(&mount.path)));
        }
    }
    effective_mounts.reverse();
    effective_mounts
}
