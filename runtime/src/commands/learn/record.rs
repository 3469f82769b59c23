//! Records the files and addresses that a run uses, except those that are already granted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, normalize};
use clathra_manifest::plan::Plan;
use clathra_manifest::request::Request;
use clathra_manifest::text::mount_option;
use libos_base::engine;
use libos_base::policy::{Act, HostAccess, Source, Usage};

/// With more paths than this the manifest could grow too large, so it gets none.
pub const MAX_INCLUDED: usize = 4096;
/// The most paths and addresses that one run may use.
const MAX_USED: usize = 250_000;

pub struct Record<'a> {
    pub plan: &'a Plan,
    /// Where the user's own mounts are.
    given: Vec<PathBuf>,
    pub used_system: bool,
    pub ran_wasm: bool,
    /// What it has used of the system view, as far as one more than [`MAX_INCLUDED`].
    pub system: BTreeSet<PathBuf>,
    pub files: BTreeMap<PathBuf, History>,
    /// Pairs of directories between which a file was moved or linked.
    pub crossings: BTreeSet<(PathBuf, PathBuf)>,
    pub network: BTreeSet<Usage>,
}

/// What was done at one path.
#[derive(Clone, Copy)]
pub struct History {
    /// Whether something was there before the program made anything.
    pub existed: bool,
    acts: u8,
}

impl History {
    pub fn has(self, act: Act) -> bool {
        self.acts & 1 << act as u8 != 0
    }

    pub fn add(&mut self, act: Act) {
        self.acts |= 1 << act as u8;
    }

    /// Whether the directory that holds it was changed.
    pub fn was_renamed(self) -> bool {
        self.has(Act::Made) || self.has(Act::Removed)
    }
}

impl<'a> Record<'a> {
    pub fn new(plan: &'a Plan, request: &Request) -> Self {
        let given = request.mounts.iter().map(|mount| plan.view.resolve(&mount.path).path);
        Self {
            plan,
            given: given.collect(),
            used_system: false,
            ran_wasm: false,
            system: BTreeSet::new(),
            files: BTreeMap::new(),
            crossings: BTreeSet::new(),
            network: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, usage: Usage) {
        if self.is_full() {
            return;
        }
        let normal = |path: &[u8]| normalize(as_path(path));
        match usage {
            Usage::File { act, path } => self.add_file(act, normal(&path)),
            Usage::Crossing { from, to } => _ = self.crossings.insert((normal(&from), normal(&to))),
            Usage::Listen(_) | Usage::Connect(_) | Usage::Answer { .. } => {
                self.network.insert(usage);
            }
        }
    }

    fn add_file(&mut self, act: Act, path: PathBuf) {
        if path.starts_with(engine::TREE) {
            self.ran_wasm = true;
        } else if self.is_system(&path) {
            self.used_system = true;
            if self.system.len() <= MAX_INCLUDED {
                self.system.insert(path);
            }
        } else if !self.given.iter().any(|place| path.starts_with(place)) {
            let first = History { existed: act != Act::Made, acts: 0 };
            self.files.entry(path).or_insert(first).add(act);
        }
    }

    pub fn is_system(&self, path: &Path) -> bool {
        match self.plan.view.mount_of(path) {
            Some((_, Source::Host { access, .. })) => *access == HostAccess::System,
            Some((_, Source::Text(_))) => true,
            Some((place, Source::Symlink { .. })) => {
                let led_to = self.plan.view.resolve(place).path;
                place.starts_with("/etc") || led_to != place && self.is_system(&led_to)
            }
            _ => false,
        }
    }

    /// A variable as the guest had it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let mut entries = self.plan.config.program.env.iter();
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|value| as_path(value).into())
    }

    pub fn has_read(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|history| history.has(Act::Read))
    }

    fn is_full(&self) -> bool {
        self.files.len() + self.crossings.len() + self.network.len() > MAX_USED
    }

    pub fn check_size(&self) -> Result<()> {
        if self.is_full() {
            let what = format!("more than {MAX_USED} paths and addresses");
            return Err(too_many(&what, self.files.keys().map(PathBuf::as_path)));
        }
        Ok(())
    }
}

/// Suggests granting whole the deepest directory that holds most of `paths`.
pub fn too_many<'p>(what: &str, paths: impl ExactSizeIterator<Item = &'p Path>) -> Error {
    let (total, mut counts) = (paths.len(), HashMap::<&Path, usize>::new());
    for directory in paths.flat_map(|path| path.ancestors().skip(1)) {
        *counts.entry(directory).or_default() += 1;
    }
    let busiest = counts.into_iter().filter(|&(_, count)| count > total / 2).max();
    Error::new(format!("the program used {what}, so no manifest is written")).maybe_help(
        busiest.map(|(path, _)| {
            format!(
                "grant a whole directory, as with `clathra learn {}`",
                mount_option("--ro", path, path)
            )
        }),
    )
}
