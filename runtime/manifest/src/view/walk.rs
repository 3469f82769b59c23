//! Path look-up in guest terms: a link's target is read on the host, and followed in the view.
//!
//! The answers choose defaults and word messages. Nothing is enforced by them.

use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};

use libos_base::abi::fs::{FileKind, PATH_MAX};
use libos_base::policy::Source;
use libos_base::protected::index;

use super::packed;
use super::table::View;
use crate::paths::{as_path, join};

/// Linux's limit for one look-up.
const MAX_LINKS: u32 = 40;

/// What a path leads to.
#[derive(Debug)]
pub enum Entry {
    /// This host file or directory.
    Host(PathBuf, Box<Metadata>),
    /// A file or directory in a bundle.
    Packed(index::Entry),
    /// Something of the kernel's making, or that only the kernel can judge.
    Virtual,
    Missing,
}

impl Entry {
    pub(crate) fn is_host(&self, file: &Path) -> bool {
        matches!(self, Self::Host(path, _) if path == file)
    }

    pub fn is_host_directory(&self) -> bool {
        matches!(self, Self::Host(_, metadata) if metadata.is_dir())
    }

    /// Whether it is known to be something other than a directory.
    pub(crate) fn is_non_directory(&self) -> bool {
        match self {
            Self::Host(_, metadata) => !metadata.is_dir(),
            Self::Packed(entry) => entry.kind() != FileKind::Directory,
            Self::Virtual | Self::Missing => false,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

#[derive(Debug)]
pub struct Resolved {
    /// The guest path with no link in it, at which the entry is or would be.
    pub path: PathBuf,
    pub entry: Entry,
    /// If a host link was followed, the host path that goes on from the last one.
    through_link: Option<PathBuf>,
}

impl Resolved {
    /// The host file that the guest misses because a link leads out of the view.
    pub(crate) fn hidden_target(&self) -> Option<PathBuf> {
        self.through_link.as_ref().filter(|_| self.entry.is_missing())?.canonicalize().ok()
    }
}

enum Step {
    Entry(Entry),
    Link { target: PathBuf, host: Option<PathBuf> },
}

impl View {
    /// Follows an absolute guest path to its end.
    pub fn resolve(&self, path: &Path) -> Resolved {
        self.trace(path, |_| {})
    }

    /// As [`resolve`](Self::resolve), with a `note` of each guest path on the way.
    pub fn trace(&self, path: &Path, mut note: impl FnMut(&Path)) -> Resolved {
        let mut at = PathBuf::from("/");
        let mut rest = path.to_owned();
        let mut through_link = None;
        'links: for _ in 0..=MAX_LINKS {
            let mut entry = Entry::Virtual;
            let mut components = rest.components();
            while let Some(component) = components.next() {
                match component {
                    Component::ParentDir => _ = at.pop(),
                    Component::CurDir => {}
                    _ => at.push(component),
                }
                if at.as_os_str().len() >= PATH_MAX {
                    return Resolved { path: at, entry: Entry::Missing, through_link };
                }
                note(&at);
                match self.step(&at) {
                    Step::Entry(found) => entry = found,
                    Step::Link { target, host } => {
                        let after = components.as_path();
                        through_link = host.map(|link| join(&link, after)).or(through_link);
                        rest = join(&target, after);
                        at.pop();
                        continue 'links;
                    }
                }
            }
            return Resolved { path: at, entry, through_link };
        }
        Resolved { path: at, entry: Entry::Virtual, through_link }
    }

    /// Whether anything is at `path`, if only a link that leads nowhere.
    pub(crate) fn has_host_entry(&self, path: &Path) -> bool {
        let is_packed = matches!(self.mount_of(path), Some((_, Source::Packed { .. })));
        match self.step(path) {
            Step::Entry(entry) => matches!(entry, Entry::Host(..) | Entry::Packed(_)),
            Step::Link { host, .. } => host.is_some() || is_packed,
        }
    }

    fn step(&self, path: &Path) -> Step {
        let is_supplied = path.parent().is_none() || self.leads_to_a_mount(path);
        let otherwise = Step::Entry(if is_supplied { Entry::Virtual } else { Entry::Missing });
        let Some((place, source)) = self.mount_of(path) else { return otherwise };
        match source {
            Source::Host { path: root, .. } | Source::Trusted { path: root, .. } => {
                let inside = path.strip_prefix(place).unwrap_or(path);
                host_step(join(as_path(root), inside)).unwrap_or(otherwise)
            }
            Source::Packed { bundle, top, .. } => {
                let inside = path.strip_prefix(place).unwrap_or(path);
                match packed::find(as_path(bundle), top.entry, inside) {
                    Some((_, Some(target))) => Step::Link { target, host: None },
                    Some((entry, None)) => Step::Entry(Entry::Packed(entry)),
                    None => otherwise,
                }
            }
            Source::Proc | Source::Sys | Source::Dev | Source::Encrypted { .. } => {
                Step::Entry(Entry::Virtual)
            }
            _ if place != path => otherwise,
            Source::Symlink { target } => Step::Link { target: as_path(target).into(), host: None },
            Source::Tmpfs { .. } | Source::Text(_) | Source::Outline(_) => {
                Step::Entry(Entry::Virtual)
            }
        }
    }
}

fn host_step(host: PathBuf) -> Option<Step> {
    let metadata = fs::symlink_metadata(&host).ok()?;
    Some(if metadata.is_symlink() {
        Step::Link { target: fs::read_link(&host).ok()?, host: Some(host) }
    } else {
        Step::Entry(Entry::Host(host, Box::new(metadata)))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use libos_base::policy::HostAccess;

    use super::*;
    use crate::view::host_source;

    /// A view with `shown` at `/s`, and `hidden` beside it on the host.
    fn fixture() -> (tempfile::TempDir, PathBuf, View) {
        let scratch = tempfile::tempdir().unwrap();
        let host = scratch.path().canonicalize().unwrap();
        for directory in ["shown", "hidden"] {
            fs::create_dir(host.join(directory)).unwrap();
            fs::write(host.join(directory).join("file"), "").unwrap();
        }
        let mut view = View::default();
        view.insert("/s".into(), host_source(&host.join("shown"), HostAccess::ReadOnly));
        (scratch, host, view)
    }

    #[test]
    fn an_absolute_link_is_followed_in_the_view() {
        let (_scratch, host, view) = fixture();
        symlink("/s/../s/file", host.join("shown/link")).unwrap();
        assert!(view.resolve(Path::new("/s/link")).entry.is_host(&host.join("shown/file")));
    }

    #[test]
    fn a_link_out_of_the_view_gives_both_names_of_its_target() {
        let (_scratch, host, view) = fixture();
        symlink("../hidden", host.join("shown/up")).unwrap();
        let resolved = view.resolve(Path::new("/s/up/file"));
        assert_eq!(resolved.path, Path::new("/hidden/file"));
        assert_eq!(resolved.hidden_target(), Some(host.join("hidden/file")));
    }

    #[test]
    fn a_loop_of_links_is_left_to_the_kernel() {
        let (_scratch, host, view) = fixture();
        symlink("loop", host.join("shown/loop")).unwrap();
        assert!(matches!(view.resolve(Path::new("/s/loop")).entry, Entry::Virtual));
    }

    #[test]
    fn a_covered_file_has_no_place() {
        let (_scratch, host, mut view) = fixture();
        let file = host.join("shown/file");
        assert_eq!(view.place_of(&file), Some("/s/file".into()));
        view.insert("/s/file".into(), Source::Text(Vec::new()));
        assert_eq!(view.place_of(&file), None);
    }

    #[test]
    fn no_link_leads_a_mount_into_the_engines_tree() {
        let (_scratch, host, mut view) = fixture();
        symlink("/.clathra", host.join("shown/link")).unwrap();
        assert!(view.add(Path::new("/s/link/lib"), Source::Tmpfs { mode: 0o755 }).is_err());
    }
}
