//! The system view, while the host changes it.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, mem, thread};

use clathra_hosted::Process;
use libos_base::abi::{Errno, nr};
use libos_base::hosted::HostedProcess;
use libos_base::policy::{Config, HostAccess, Mount, Policy, Program, Source};

fn start(host: &Path) -> Process {
    let path = host.canonicalize().unwrap().as_os_str().as_bytes().into();
    let source = Source::Host { path, access: HostAccess::System };
    let policy = Policy { mounts: vec![Mount { path: "/".into(), source }], ..Policy::default() };
    let program = Program { cwd: "/".into(), ..Program::default() };
    Process::start(Config { policy, program, ..Config::default() }, Default::default(), drop)
        .unwrap()
}

/// What `tar` would store: as many bytes as `fstat` says. They must be the whole file.
fn archive(process: &Process, path: &CStr) -> Result<String, Errno> {
    let mut bytes = [0_u8; 64];
    // SAFETY: each pointer is to what its call reads or fills, and all zeros is a `struct stat`.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        let fd = process.call(nr::open, [path.as_ptr() as u64, 0, 0, 0, 0, 0])?;
        process.call(nr::fstat, [fd, &raw mut status as u64, 0, 0, 0, 0])?;
        let length = process.call(nr::read, [fd, bytes.as_mut_ptr() as u64, 64, 0, 0, 0])?;
        process.call(nr::close, [fd, 0, 0, 0, 0, 0])?;
        assert_eq!(length, status.st_size as u64, "{path:?}");
        Ok(String::from_utf8_lossy(&bytes[..length as usize]).into())
    }
}

fn size(process: &Process, path: &CStr) -> Result<i64, Errno> {
    // SAFETY: as in `archive`.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        process.call(nr::stat, [path.as_ptr() as u64, &raw mut status as u64, 0, 0, 0, 0])?;
        Ok(status.st_size)
    }
}

#[test]
fn an_upgrade_is_seen_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    fs::create_dir(path("lib")).unwrap();
    for name in ["lib/replaced", "lib/rewritten", "lib/so.1"] {
        fs::write(path(name), "old").unwrap();
    }
    symlink("so.1", path("lib/so")).unwrap();
    let process = start(scratch.path());
    let names = [c"/lib/replaced", c"/lib/rewritten", c"/lib/so", c"/lib/added"];
    let look = || names.map(|name| (size(&process, name), archive(&process, name)));
    let (old, absent) = ((Ok(3), Ok("old".into())), (Err(Errno::NOENT), Err(Errno::NOENT)));
    assert_eq!(look(), [old.clone(), old.clone(), old, absent]);

    for name in ["next", "lib/rewritten", "lib/so.2", "lib/added"] {
        fs::write(path(name), "the new one").unwrap();
    }
    fs::rename(path("next"), path("lib/replaced")).unwrap();
    symlink("so.2", path("next")).unwrap();
    fs::rename(path("next"), path("lib/so")).unwrap();
    fs::remove_file(path("lib/so.1")).unwrap();
    // Whichever file each name leads to meanwhile, it is whole.
    let _ = look();
    thread::sleep(Duration::from_millis(50));
    assert_eq!(look(), [(); 4].map(|()| (Ok(11), Ok("the new one".into()))));
}
