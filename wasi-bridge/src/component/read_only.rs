//! Wraps the host functions of `wasi:filesystem`, so that a read-only mount gives the error
//! `read-only`.
//!
//! Wasmtime turns `EROFS` into `io`, as it does any error that it does not know, and has no hook
//! for that. So each call that changes a path is linked again, to put that one error right.

use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstatvfs, openat2};
use wasmtime::Result;
use wasmtime::component::{Linker, Resource, ResourceTable};
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, HostDescriptor, NewTimestamp, OpenFlags, PathFlags,
};

use super::host::Host;

/// The name under which Wasmtime has linked the calls.
const INTERFACE: &str = "wasi:filesystem/types@0.2.12";

type Fd = Resource<Descriptor>;

/// Links each `name => method(parameters) changes directory, path` in `$instance`.
macro_rules! relink {
    ($instance:ident; $(
        $name:literal => $method:ident($($parameter:ident: $type:ty),*)
        changes $directory:ident, $path:ident $(if $condition:expr)?;
    )*) => {$(
        let name = concat!("[method]descriptor.", $name);
        $instance.func_wrap_async(name, |mut store, ($($parameter,)*): ($($type,)*)| {
            Box::new(async move {
                let target = Some((Fd::new_borrow($directory.rep()), $path.clone()))
                    $(.filter(|_| $condition))?;
                let mut files = store.data_mut().filesystem();
                let outcome = files.$method($($parameter),*).await;
                Ok((correct(outcome, files.table, target)?,))
            })
        })?;
    )*};
}

pub fn add_to_linker(linker: &mut Linker<Host>) -> Result<()> {
    let mut files = linker.allow_shadowing(true).instance(INTERFACE)?;
    relink! {
        files;
        "open-at" => open_at(
            at: Fd, how: PathFlags, path: String, open: OpenFlags, mode: DescriptorFlags
        ) changes at, path if writes(open, mode);
        "create-directory-at" => create_directory_at(at: Fd, path: String) changes at, path;
        "remove-directory-at" => remove_directory_at(at: Fd, path: String) changes at, path;
        "unlink-file-at" => unlink_file_at(at: Fd, path: String) changes at, path;
        "symlink-at" => symlink_at(at: Fd, target: String, path: String) changes at, path;
        "rename-at" => rename_at(from: Fd, old: String, at: Fd, path: String) changes at, path;
        "link-at" => link_at(from: Fd, how: PathFlags, old: String, at: Fd, path: String)
            changes at, path;
        "set-times-at" => set_times_at(
            at: Fd, how: PathFlags, path: String, read: NewTimestamp, written: NewTimestamp
        ) changes at, path;
    }
    Ok(())
}

fn writes(open: OpenFlags, mode: DescriptorFlags) -> bool {
    open.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE)
        || mode.contains(DescriptorFlags::WRITE)
}

/// The outer error is a trap.
fn correct<T>(
    outcome: FsResult<T>,
    resources: &ResourceTable,
    target: Option<(Fd, String)>,
) -> Result<Result<T, ErrorCode>> {
    let code = match outcome {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error.downcast()?,
    };
    Ok(Err(match (code, target) {
        (ErrorCode::Io, Some((at, path))) if is_read_only(resources.get(&at)?, &path) => {
            ErrorCode::ReadOnly
        }
        _ => code,
    }))
}

/// Whether the directory that holds `path`, or what `path` leads to, is on a read-only mount.
fn is_read_only(at: &Descriptor, path: &str) -> bool {
    let Descriptor::Dir(at) = at else { return false };
    let path = Path::new(".").join(path);
    path.parent().into_iter().chain([&*path]).any(|path| {
        openat2(&at.dir, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::BENEATH)
            .and_then(fstatvfs)
            .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
    })
}
