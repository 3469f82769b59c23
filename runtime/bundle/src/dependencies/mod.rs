//! Finds the system files that a signed enclave or a bundle needs: its program, the `include` paths,
//! and their interpreters and libraries.

mod loader;
mod loader_cache;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, sorted_names};
use clathra_manifest::plan::Plan;
use clathra_manifest::request::Request;
use clathra_manifest::text::reason;
use clathra_manifest::view::{Entry, Resolved, View};
use libos_base::policy::{HostAccess, Mount, Source};

pub use self::loader::Loader;

/// As much of a file as the kernel reads to learn its kind.
const HEAD: u64 = 1024;

#[derive(Default)]
pub struct Dependencies {
    /// Guest paths of files, and of each directory and link on the way to one.
    pub paths: HashSet<PathBuf>,
    /// Whether any of them is wasm.
    pub engine: bool,
    pub warnings: Vec<String>,
    loader_cache: Option<Vec<u8>>,
}

impl Dependencies {
    pub fn find(request: &Request, plan: &Plan) -> Result<Self> {
        let (config, mut scanner) = (&plan.config, Scanner::new(plan));
        let program = scanner.add_program(as_path(&config.program.path));
        program.map_err(|error| error.at(request.program.location.clone()))?;
        for domain in &config.policy.domains.list {
            let module = as_path(&domain.module);
            let location = request.domains.locations.get(module).cloned();
            scanner.add_program(module).map_err(|error| error.at(location))?;
        }
        let own = &request.enclave.include;
        for (path, location) in if own.is_empty() { &request.pack.include } else { own } {
            scanner.include(&path.0).map_err(|error| error.at(location.clone()))?;
        }
        for path in request.mounts.iter().map(|mount| &*mount.path).chain([scanner.cwd]) {
            scanner.keep(path);
        }
        for directory in config.policy.domains.list.iter().flat_map(|it| &it.directories) {
            scanner.keep(as_path(&directory.path));
        }
        scanner.write_loader_cache();
        Ok(scanner.dependencies)
    }

    /// The guest paths that are kept for the program of `plan`, with no `include`.
    pub fn of_program(plan: &Plan) -> Result<HashSet<PathBuf>> {
        let mut scanner = Scanner::new(plan);
        scanner.add(as_path(&plan.config.program.path), true)?;
        scanner.write_loader_cache();
        Ok(scanner.dependencies.paths)
    }

    /// A link stays only if it leads to something that does.
    pub fn keeps(&self, Mount { path, source }: &Mount) -> bool {
        !(is_system(source) || matches!(source, Source::Symlink { .. }))
            || self.paths.contains(as_path(path))
    }

    /// What the enclave has in place of the host's file at `path`.
    pub(crate) fn replacement(&self, path: &Path) -> Option<Vec<u8>> {
        self.loader_cache.clone().filter(|_| path == loader_cache::PATH)
    }
}

struct Scanner<'a> {
    view: &'a View,
    cwd: &'a Path,
    search_path: &'a [u8],
    loader: Loader<'a>,
    /// The files and directories that have been looked into.
    seen: HashSet<PathBuf>,
    dependencies: Dependencies,
}

impl<'a> Scanner<'a> {
    fn new(Plan { config, view }: &'a Plan) -> Self {
        let variable = |name: &str| {
            let mut entries = config.program.env.iter();
            let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            value.unwrap_or_default()
        };
        let cwd = as_path(&config.program.cwd);
        Self {
            view,
            cwd,
            search_path: variable("PATH"),
            loader: Loader::new(view, cwd, variable),
            seen: HashSet::new(),
            dependencies: Dependencies::default(),
        }
    }

    fn keep(&mut self, path: &Path) -> Resolved {
        let mut trail = Vec::new();
        let resolved = self.view.trace(&self.cwd.join(path), |step| trail.push(step.to_owned()));
        if !resolved.entry.is_missing() {
            self.dependencies.paths.extend(trail);
        }
        resolved
    }

    /// The measurement must cover all that it takes to start the first program, and each domain.
    fn add_program(&mut self, path: &Path) -> Result<()> {
        self.add(path, true)?;
        if let Some(flaw) = self.dependencies.warnings.pop() {
            return Err(Error::new(flaw));
        }
        let is_loose = |path: &&PathBuf| match self.view.mount_of(path) {
            Some((place, source @ Source::Host { path: host, .. })) if !is_system(source) => {
                place != *path || !as_path(host).is_dir()
            }
            Some((place, Source::Encrypted { .. })) => place != *path,
            _ => false,
        };
        match self.dependencies.paths.iter().filter(is_loose).max() {
            Some(loose) => {
                Err(Error::new(format!("the program needs {loose:?}, which cannot be pinned"))
                    .help(
                        "a signed enclave starts only from the system view and `trusted` mounts, \
                           and a bundle only from what it holds",
                    ))
            }
            None => Ok(()),
        }
    }

    fn include(&mut self, path: &Path) -> Result<()> {
        let Resolved { path: place, entry, .. } = self.view.resolve(path);
        if entry.is_missing() {
            return Err(Error::new(format!("{path:?} is not in the guest's view"))
                .help("`include` takes guest paths; a trusted [[mount]] shows any host file"));
        }
        self.add(path, true)?;
        // A directory such as `/etc` is made of mounts.
        let mut inner =
            self.view.iter().filter(|(inner, it)| is_system(it) && inner.starts_with(&place));
        inner.try_for_each(|(inner, _)| self.add(inner, false))
    }

    /// A script brings its interpreter only if it `is_named`: a directory may hold many that are
    /// never run.
    fn add(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let Resolved { path, entry: Entry::Host(host, metadata), .. } = self.keep(path) else {
            return Ok(());
        };
        let failed = |error| unreadable(&host, &error);
        if metadata.is_dir() && self.seen.insert(path.clone()) {
            for name in sorted_names(&host).map_err(failed)? {
                let child = path.join(name);
                self.add(&child, false)?;
                // A link may lead nowhere.
                self.dependencies.paths.insert(child);
            }
        }
        if !metadata.is_file() {
            return Ok(());
        }

        let mut head = Vec::new();
        File::open(&host)
            .and_then(|file| file.take(HEAD).read_to_end(&mut head))
            .map_err(failed)?;
        let is_executable = metadata.permissions().mode() & 0o111 != 0;
        self.dependencies.engine |=
            (is_named || is_executable) && libos_base::binfmt::is_wasm(&head);
        if head.starts_with(&object::elf::ELFMAG) && self.seen.insert(path.clone()) {
            let loaded = self.loader.load(&path);
            loaded.files.iter().for_each(|file| _ = self.keep(file));
            loaded.missing.iter().for_each(|name| self.miss(&path, name));
        }
        match head.strip_prefix(b"#!").map(libos_base::binfmt::parse_script) {
            Some(Ok((interpreter, option))) if is_named && self.seen.insert(path.clone()) => {
                self.add_interpreter(&path, as_path(interpreter), option.map(as_path))
            }
            _ => Ok(()),
        }
    }

    fn add_interpreter(&mut self, script: &Path, path: &Path, option: Option<&Path>) -> Result<()> {
        let exists = |path: &PathBuf| !self.view.resolve(&self.cwd.join(path)).entry.is_missing();
        // `env` is there only to look for another.
        let sought = option.filter(|_| path.ends_with("env")).and_then(|name| {
            let directories = self.search_path.split(|&byte| byte == b':').map(as_path);
            directories.map(|directory| directory.join(name)).find(exists)
        });
        if !exists(&path.into()) {
            self.miss(script, path);
        }
        sought.as_deref().into_iter().chain([path]).try_for_each(|path| self.add(path, true))
    }

    fn miss(&mut self, file: &Path, name: &Path) {
        self.dependencies
            .warnings
            .push(format!("{file:?} needs {name:?}, which is not in the guest's view"));
    }

    fn write_loader_cache(&mut self) {
        let place = Path::new(loader_cache::PATH);
        if !self.view.mount_of(place).is_some_and(|(_, source)| is_system(source)) {
            return;
        }
        let mut libraries = std::mem::take(&mut self.loader.cache);
        libraries.retain(|(name, path)| {
            let directory = as_path(path).parent().map(|it| self.view.resolve(it).path);
            directory.is_some_and(|it| self.dependencies.paths.contains(&it.join(as_path(name))))
        });
        if !libraries.is_empty() {
            self.keep(place);
        }
        libraries.iter().for_each(|(_, path)| _ = self.keep(as_path(path)));
        self.dependencies.loader_cache = Some(loader_cache::write(&libraries));
    }
}

fn is_system(source: &Source) -> bool {
    matches!(source, Source::Host { access: HostAccess::System, .. })
}

pub fn unreadable(file: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot pin {file:?}: {}", reason(error)))
}
