//! Finds the first program: in the guest's view, and failing that on the host.

use std::env;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use libos_base::abi::fs::FileKind;
use libos_base::policy::{HostAccess, Source};

use super::cwd::WorkingDirectory;
use super::environment::STANDARD_PATH;
use crate::error::{Error, Result, Status};
use crate::paths::{normalize, to_bytes};
use crate::request::ProgramRequest;
use crate::text::{mount_option, reason};
use crate::view::{Entry, View, host_source};

/// The guest path to execute. A host file is added to the view if need be.
pub fn find(
    request: &ProgramRequest,
    search_path: &[PathBuf],
    cwd: &WorkingDirectory,
    view: &mut View,
) -> Result<PathBuf> {
    let name = Path::new(&request.name);
    let is_bare = !request.name.as_bytes().contains(&b'/');
    let may_use_host = request.location.is_none();
    // `bin/tool` means the caller's file, and not the system's `/bin/tool`.
    if may_use_host && cwd.is_fallback && !is_bare && name.is_relative() && name.exists() {
        return show(name, view);
    }

    let found = if is_bare { search(name, search_path, cwd, view) } else { Some(name.into()) };
    if let Some(path) = found {
        let resolved = view.resolve(&cwd.path.join(&path));
        if let Some(target) = resolved.hidden_target() {
            let message = format!("cannot run {path:?}: a link leads out of the guest's view");
            let help = format!("add {}", mount_option("--ro", &target, &resolved.path));
            return Err(not_found(message, request).help(help));
        }
        if !resolved.entry.is_missing() {
            return Ok(path);
        }
    }

    if !may_use_host {
        let error = not_found(format!("program {name:?} is not in the guest's view"), request);
        return Err(error.help("`path` is a guest path; a [[mount]] shows a host file there"));
    }
    match if is_bare { search_host(name) } else { Some(name.into()) } {
        Some(host) => show(&host, view),
        None => Err(not_found(format!("program {name:?} was not found"), request)),
    }
}

fn not_found(message: String, request: &ProgramRequest) -> Error {
    Error::new(message).with_status(Status::NotFound).at(request.location.clone())
}

/// As `execvp`, takes the first executable file. Without one it takes any other, which may be wasm,
/// or else explains the failure.
fn search(
    name: &Path,
    directories: &[PathBuf],
    cwd: &WorkingDirectory,
    view: &View,
) -> Option<PathBuf> {
    let mut second_best = None;
    for candidate in directories.iter().map(|directory| directory.join(name)) {
        let resolved = view.resolve(&cwd.path.join(&candidate));
        let is_there = match &resolved.entry {
            Entry::Host(_, file) if is_executable(file) => return Some(candidate),
            Entry::Host(_, file) => file.is_file(),
            Entry::Packed(file) if file.kind() != FileKind::Regular => false,
            Entry::Packed(file) if file.permissions() & 0o111 != 0 => return Some(candidate),
            Entry::Packed(_) => true,
            Entry::Virtual | Entry::Missing => resolved.hidden_target().is_some(),
        };
        second_best = second_best.or(is_there.then_some(candidate));
    }
    second_best
}

/// Looks on the caller's `PATH`, and then in the caller's directory.
pub fn search_host(name: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|directory| directory.join(name))
        .find(|path| path.metadata().is_ok_and(|file| is_executable(&file)))
        .or_else(|| name.is_file().then(|| name.into()))
}

/// Whether a bare name is that of a program on the caller's `PATH`, or on the standard one.
pub fn is_a_command(name: &Path) -> bool {
    let callers = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&callers).chain(env::split_paths(STANDARD_PATH));
    let mut files = directories.filter(|it| it.is_absolute()).map(|it| it.join(name).metadata());
    files.any(|file| file.is_ok_and(|file| is_executable(&file)))
}

fn is_executable(file: &std::fs::Metadata) -> bool {
    file.is_file() && file.permissions().mode() & 0o111 != 0
}

/// Makes a host file visible, alone and read-only, unless the guest sees it somewhere already.
fn show(name: &Path, view: &mut View) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Error::new(format!("cannot run {name:?}: {why}")).with_status(Status::CannotRun)
    };
    let found =
        path::absolute(name).and_then(|named| Ok((named.canonicalize()?, normalize(&named))));
    let (host, named) = found.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            Error::new(format!("program {name:?} was not found")).with_status(Status::NotFound)
        }
        _ => refuse(&reason(&error)),
    })?;
    if !host.is_file() {
        return Err(refuse(if host.is_dir() { "it is a directory" } else { "it is not a file" }));
    }
    let place = match view.place_of(&host) {
        Some(place) => place,
        None => view.add(&host, host_source(&host, HostAccess::ReadOnly))?,
    };
    // A script that is called through a link may act on the link's name.
    if named != host && view.resolve(&named).entry.is_missing() {
        return view.add(&named, Source::Symlink { target: to_bytes(place) });
    }
    Ok(place)
}
