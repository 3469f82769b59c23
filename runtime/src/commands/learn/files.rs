//! Infers mounts from the files that a run used.
//!
//! Each path gets the least kind of mount that allows what was done to it. Only a change of names
//! takes a whole directory. The host is looked at as the run has left it.

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::paths::{as_path, sorted_names, to_bytes};
use clathra_manifest::plan::{MAX_HOST_MOUNTS, SCRATCH};
use clathra_manifest::request::{MountKind, MountRequest};
use clathra_manifest::text::mount_option;
use libos_base::policy::{Act, NamePattern};

use super::learned::Learned;
use super::python;
use super::record::{History, Record, too_many};

/// A directory that was read to its last file is granted whole, if it has at least so many.
const MANY_FILES: usize = 32;

pub fn grant(record: &Record<'_>, learned: &mut Learned) -> Result<()> {
    let home = record.variable("HOME").or_else(|| env::var_os("HOME"));
    let mut inference = Inference {
        record,
        files: record.files.clone(),
        home: home.map(PathBuf::from).filter(|home| home.parent().is_some()),
        needs_private_home: false,
        mounts: BTreeMap::new(),
        learned,
    };
    python::prefer_sources(&mut inference.files);
    inference.forget_scratch();
    inference.grant_changed_directories();
    inference.join_crossings();
    inference.grant_whole_directories();
    inference.grant_private_home();
    inference.grant_files();
    inference.leave_out_unnameable();
    inference.grant_bare_directories();
    inference.finish()
}

struct Inference<'a> {
    record: &'a Record<'a>,
    files: BTreeMap<PathBuf, History>,
    home: Option<PathBuf>,
    needs_private_home: bool,
    mounts: BTreeMap<PathBuf, MountKind>,
    learned: &'a mut Learned,
}

impl Inference<'_> {
    /// Whether every sandbox has a private directory at `path`.
    fn is_scratch(&self, path: &Path) -> bool {
        SCRATCH.iter().any(|(scratch, _)| path == *scratch) || self.home.as_deref() == Some(path)
    }

    /// The directory, granted with all that is in it, that holds `path`.
    fn covering_mount<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|outer| {
            matches!(
                self.mounts.get(*outer),
                Some(MountKind::ReadOnly(_) | MountKind::ReadWrite(_))
            )
        })
    }

    /// Leaves what was made in a scratch directory to the private one. In the home directory, a
    /// name with no dot in front is a document of the user's, if it was there before or after. A
    /// journal stays with its file.
    fn forget_scratch(&mut self) {
        let (mut private, mut lost) = (Vec::new(), Vec::new());
        for (path, history) in self.files.iter().filter(|(_, history)| history.was_renamed()) {
            let Some(scratch) = path.parent().filter(|parent| self.is_scratch(parent)) else {
                continue;
            };
            let matters = path.exists() || history.existed && history.has(Act::Read);
            let is_plain = path.file_name().is_some_and(|name| !to_bytes(name).starts_with(b"."));
            let is_document = is_plain && self.home.as_deref() == Some(scratch);
            if !(matters && is_document || self.is_journal(path)) {
                self.needs_private_home |= is_document;
                private.push(path.clone());
                lost.extend(matters.then_some((path, scratch)));
            }
        }
        lost.dedup_by_key(|(_, scratch)| *scratch);
        self.learned.warnings.extend(lost.into_iter().map(|(path, scratch)| {
            let option = mount_option("--rw", scratch, scratch);
            format!("{scratch:?} is private, so changes such as {path:?} will not reach the host; for that, learn with {option}")
        }));
        self.files.retain(|path, _| {
            !path.ancestors().any(|outer| private.binary_search_by(|it| (**it).cmp(outer)).is_ok())
        });
    }

    /// Whether `path` is named after a file of the host's beside it, which was written in place.
    fn is_journal(&self, path: &Path) -> bool {
        let name = to_bytes(path.file_name().unwrap_or_default());
        (1..name.len()).any(|length| {
            let file = &name[..length];
            NamePattern::DerivedFrom(file.into()).matches(&name)
                && self
                    .files
                    .get(&path.with_file_name(as_path(file)))
                    .is_some_and(|history| history.has(Act::Written) && !history.was_renamed())
        })
    }

    /// Without a mount of its own, the home directory takes only names that start with a dot.
    fn grant_private_home(&mut self) {
        let home = self.home.clone().filter(|_| self.needs_private_home);
        if let Some(home) = home.filter(|home| self.covering_mount(home).is_none()) {
            self.mounts.insert(home.clone(), MountKind::Tmpfs);
            self.learned
                .comments
                .mounts
                .insert(home, "The program kept temporary files here.".into());
        }
    }

    fn grant_changed_directories(&mut self) {
        let changed = self.files.iter().filter(|(_, history)| history.was_renamed());
        for (path, history) in
            changed.map(|(path, history)| (path.clone(), *history)).collect::<Vec<_>>()
        {
            let Some((directory, name)) = path.parent().zip(path.file_name()) else { continue };
            if self.covering_mount(directory).is_none() && directory.is_dir() {
                let verb = if history.has(Act::Made) { "made" } else { "removed" };
                self.grant_writable(directory, format!("The program {verb} {name:?} here."));
            }
        }
    }

    /// `rename` and `link` work only inside one mount.
    fn join_crossings(&mut self) {
        for (from, to) in &self.record.crossings {
            let Some(shared) = from.ancestors().find(|outer| to.starts_with(outer)) else {
                continue;
            };
            let holders = (self.covering_mount(from), self.covering_mount(to));
            if holders.0 == holders.1 {
                continue;
            }
            let moved = format!("moved or linked a file from {from:?} to {to:?}");
            if self.is_scratch(shared) {
                self.learned
                    .warnings
                    .push(format!("the program {moved}, which will be in two mounts"));
            } else {
                self.grant_writable(shared, format!("The program {moved}."));
            }
        }
    }

    fn grant_writable(&mut self, directory: &Path, comment: String) {
        let inner = self.mounts.range::<Path, _>((Bound::Included(directory), Bound::Unbounded));
        let inner =
            inner.map(|(path, _)| path.clone()).take_while(|path| path.starts_with(directory));
        inner.collect::<Vec<_>>().iter().for_each(|path| _ = self.mounts.remove(path));
        self.mounts.insert(directory.into(), MountKind::ReadWrite(directory.into()));
        self.learned.comments.mounts.insert(directory.into(), comment);
    }

    fn grant_whole_directories(&mut self) {
        // How many files each path stands for, if all of them were read. Inner paths come first.
        let mut counts = HashMap::<&Path, usize>::new();
        for (path, history) in self.files.iter().rev() {
            let count = if history.has(Act::Written) || self.covering_mount(path).is_some() {
                None
            } else if history.has(Act::Listed) {
                let count = |name: OsString| counts.get(&*path.join(name)).copied();
                sorted_names(path).ok().and_then(|names| names.into_iter().map(count).sum())
            } else {
                (path.is_symlink() || history.has(Act::Read) && path.is_file()).then_some(1)
            };
            counts.extend(count.map(|count| (&**path, count)));
        }
        for path in self.files.keys() {
            let is_whole = counts.get(&**path).is_some_and(|&count| count >= MANY_FILES);
            if is_whole && !self.is_scratch(path) && self.covering_mount(path).is_none() {
                self.mounts.insert(path.clone(), MountKind::ReadOnly(path.clone()));
                self.learned
                    .comments
                    .mounts
                    .insert(path.clone(), "The program read all of this.".into());
            }
        }
    }

    fn grant_files(&mut self) {
        for (path, history) in &self.files {
            if self.is_scratch(path) || self.covering_mount(path).is_some() {
                continue;
            }
            let Ok(file) = path.symlink_metadata() else { continue };
            let kind = match path.read_link() {
                Ok(_) if self.leads_to_idle_scratch(path) => continue,
                Ok(target) => MountKind::Link(target),
                _ if history.has(Act::Written) => MountKind::ReadWrite(path.clone()),
                _ if history.has(Act::Listed) => MountKind::List(path.clone()),
                _ if file.is_dir() => continue,
                _ if history.has(Act::Read) => MountKind::ReadOnly(path.clone()),
                _ => MountKind::Stat(path.clone()),
            };
            self.mounts.insert(path.clone(), kind);
        }
    }

    /// The C library looks for a daemon in `/var/run` at each look-up of a user.
    fn leads_to_idle_scratch(&self, link: &Path) -> bool {
        let end = self.record.plan.view.resolve(link).path;
        let is_inside = |path: &PathBuf| *path != end && path.starts_with(&end);
        self.is_scratch(&end) && !self.record.files.keys().any(is_inside)
    }

    fn leave_out_unnameable(&mut self) {
        let is_unnameable = |path: &PathBuf, kind: &mut MountKind| {
            path.to_str().is_none() || matches!(kind, MountKind::Link(to) if to.to_str().is_none())
        };
        self.learned.warnings.extend(self.mounts.extract_if(.., is_unnameable).map(|(path, _)| {
            format!(
                "{path:?} is left out, as a manifest holds only UTF-8; grant a directory above it"
            )
        }));
    }

    /// A directory that was only entered or looked at is there anyway, if it leads to a mount.
    fn grant_bare_directories(&mut self) {
        let Record { plan, used_system, ran_wasm, .. } = self.record;
        let defaults = plan.view.iter().map(|(path, _)| path);
        let defaults = defaults.filter(|path| *used_system && self.record.is_system(path));
        let given = self.learned.request.mounts.iter().map(|mount| &*mount.path);
        let scratch = SCRATCH.iter().map(|(path, _)| Path::new(path)).chain(self.home.as_deref());
        let others: Vec<_> = defaults.chain(given).chain(scratch).collect();
        // The wasm engine opens each of these, whether or not its guest has a use for it.
        let preopens = plan.config.policy.preopens.iter().filter(|_| *ran_wasm);
        let mut preopens: Vec<_> = preopens.map(|preopen| as_path(&preopen.path)).collect();
        preopens.retain(|path| *path != as_path(&plan.config.program.cwd));

        for path in self.files.keys().rev().filter(|path| path.to_str().is_some()) {
            let next =
                self.mounts.range::<Path, _>((Bound::Included(&**path), Bound::Unbounded)).next();
            let mut inner = next.map(|(next, _)| &**next).into_iter().chain(others.iter().copied());
            let is_there =
                inner.any(|inner| inner.starts_with(path)) || self.covering_mount(path).is_some();
            if !is_there && !preopens.contains(&&**path) && path.is_dir() && !path.is_symlink() {
                self.mounts.insert(path.clone(), MountKind::Stat(path.clone()));
            }
        }
    }

    fn finish(self) -> Result<()> {
        let Self { mounts, learned, .. } = self;
        let mount = |(path, kind)| MountRequest { path, kind, location: None };
        let mut mounts: Vec<_> = mounts.into_iter().map(mount).collect();
        let of_host: Vec<_> = mounts.iter().filter_map(|mount| mount.kind.host()).collect();
        if of_host.len() > MAX_HOST_MOUNTS {
            let what = format!("more than {MAX_HOST_MOUNTS} files outside the system view");
            return Err(too_many(&what, of_host.into_iter()));
        }
        // Neighbours of one kind share a table.
        mounts.sort_by(|a, b| (rank(a), a.path.parent()).cmp(&(rank(b), b.path.parent())));
        learned.request.mounts.append(&mut mounts);
        Ok(())
    }
}

/// What grants most comes first.
fn rank(mount: &MountRequest) -> u8 {
    match mount.kind {
        MountKind::ReadWrite(_) => 0,
        MountKind::ReadOnly(_) => 1,
        MountKind::List(_) => 2,
        MountKind::Stat(_) => 3,
        _ => 4,
    }
}
