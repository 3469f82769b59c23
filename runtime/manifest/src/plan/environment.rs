//! The guest's environment variables.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::paths::to_bytes;
use crate::request::Request;
use crate::view::View;

pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Environment {
    /// In the order of first mention, which a guest can see.
    variables: Vec<(OsString, OsString)>,
    positions: HashMap<OsString, usize>,
    wants_defaults: bool,
    callers_home: Option<OsString>,
    /// Reads a variable of the caller's, for a default.
    callers: fn(&OsStr) -> Option<OsString>,
    /// Those that whoever runs a signed manifest is to supply. They get no default.
    deferred: Vec<OsString>,
}

impl Environment {
    /// The variables that the user asked for.
    pub fn new(request: &Request) -> Self {
        let callers: fn(&OsStr) -> _ =
            if request.follows_caller() { |name| env::var_os(name) } else { |_| None };
        let passed = |name| env::var_os(name).filter(|_| !request.is_to_be_signed());
        let mut environment = Self {
            variables: Vec::new(),
            positions: HashMap::new(),
            wants_defaults: !request.clear_env,
            callers_home: callers("HOME".as_ref()),
            callers,
            deferred: Vec::new(),
        };
        for variable in &request.env {
            if let Some(value) = variable.value.clone().or_else(|| passed(&variable.name)) {
                environment.set(&variable.name, value);
            } else if request.is_to_be_signed() {
                environment.deferred.push(variable.name.clone());
            }
        }
        environment
    }

    /// Where the guest's home should be.
    pub fn home(&self) -> Option<&Path> {
        self.get("HOME").or(self.callers_home.as_deref()).map(Path::new)
    }

    pub fn add_defaults(&mut self, view: &View, home: &Path, cwd: &Path) {
        if !self.wants_defaults {
            return;
        }
        let callers = |name: &str| (self.callers)(name.as_ref());
        let defaults = [
            ("HOME", Some(home.into())),
            ("LANG", callers("LANG")),
            ("PATH", Some(default_path(view, &callers("PATH").unwrap_or_default()))),
            ("PWD", Some(cwd.into())),
            ("TERM", callers("TERM")),
        ];
        for (name, value) in defaults {
            if let (None, Some(value)) = (self.get(name), value)
                && !self.deferred.iter().any(|deferred| deferred == name)
            {
                self.set(name.as_ref(), value);
            }
        }
    }

    /// The directories in which a program's name is looked for.
    pub fn search_path(&self) -> Vec<PathBuf> {
        env::split_paths(self.get("PATH").unwrap_or(STANDARD_PATH.as_ref())).collect()
    }

    pub fn into_entries(self) -> Vec<Vec<u8>> {
        let entry = |(name, value)| [to_bytes(name), to_bytes(value)].join(&b'=');
        self.variables.into_iter().map(entry).collect()
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.positions.get(OsStr::new(name)).map(|&position| &*self.variables[position].1)
    }

    fn set(&mut self, name: &OsStr, value: OsString) {
        if let Some(&position) = self.positions.get(name) {
            self.variables[position].1 = value;
        } else {
            self.positions.insert(name.into(), self.variables.len());
            self.variables.push((name.into(), value));
        }
    }
}

/// The part of the caller's `PATH` that the guest can see, and then the standard directories.
fn default_path(view: &View, callers: &OsStr) -> OsString {
    let visible = env::split_paths(callers)
        .filter(|path| path.is_absolute() && view.resolve(path).entry.is_host_directory());
    let mut directories = Vec::new();
    for directory in visible.chain(env::split_paths(STANDARD_PATH)).map(OsString::from) {
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    directories.join(OsStr::new(":"))
}
