//! The wasm engine, which is this executable: the files that it needs, and its command line.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use libos_base::engine::{ARGUMENT, COMPILER_ARGUMENT, Role, TREE};
use libos_base::policy::{Config, HostAccess, Mount, Program, Source};

use crate::privilege::unprivileged;

#[derive(Clone, Debug)]
pub struct Engine {
    mounts: Vec<Mount>,
    /// Without the argument that says what it is to be.
    command: Vec<Vec<u8>>,
}

/// A shared object of this process.
struct Library {
    path: PathBuf,
    is_loader: bool,
}

impl Engine {
    /// `None` if a sandbox could not reach its files, as when the executable has been replaced.
    pub fn find() -> Option<Self> {
        unprivileged(|| Ok(Self::of_this_process().ok())).ok().flatten()
    }

    fn of_this_process() -> io::Result<Self> {
        let [executable, loader, libraries] =
            ["engine", "ld.so", "lib"].map(|name| Path::new(TREE).join(name));
        let mut mounts = vec![mount(&executable, Path::new("/proc/self/exe"))?];
        let mut command = Vec::new();
        for library in loaded_libraries() {
            if library.is_loader {
                mounts.push(mount(&loader, &library.path)?);
                let options = ["--inhibit-cache", "--library-path"].map(OsStr::new);
                command = vec![loader.as_os_str(), options[0], options[1], libraries.as_os_str()];
            } else if let Some(name) = library.path.file_name() {
                mounts.push(mount(&libraries.join(name), &library.path)?);
            }
        }
        command.push(executable.as_os_str());
        Ok(Self { mounts, command: command.iter().map(|word| word.as_bytes().to_vec()).collect() })
    }

    /// Lets a sandbox run wasm files.
    pub fn add_to(&self, config: &mut Config) {
        config.policy.mounts.extend_from_slice(&self.mounts);
        config.engine = self.command_with(ARGUMENT);
    }

    /// A sandbox that holds nothing but the compiler.
    pub fn compiler(&self, role: Role) -> Config {
        let mut args = self.command_with(COMPILER_ARGUMENT);
        args.push(role.argument().into());
        let program = Program { path: args[0].clone(), args, env: Vec::new(), cwd: b"/".to_vec() };
        let mut config = Config { program, ..Config::default() };
        config.policy.mounts.clone_from(&self.mounts);
        config
    }

    fn command_with(&self, argument: &str) -> Vec<Vec<u8>> {
        self.command.iter().cloned().chain([argument.into()]).collect()
    }
}

/// Lets a sandbox run wasm files, if the engine's own files can be reached. [`run`](crate::run)
/// does this itself.
pub fn add_engine(config: &mut Config) {
    if let Some(engine) = Engine::find() {
        engine.add_to(config);
    }
}

fn mount(guest: &Path, host: &Path) -> io::Result<Mount> {
    let path = fs::canonicalize(host)?.into_os_string().into_vec();
    let source = Source::Host { path, access: HostAccess::System };
    Ok(Mount { path: guest.as_os_str().as_bytes().to_vec(), source })
}

fn loaded_libraries() -> Vec<Library> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with a terminated name, and our own `list`.
        let (name, base, list, loader_base) = unsafe {
            let name = CStr::from_ptr((*info).dlpi_name).to_bytes();
            let list = &mut *list.cast::<Vec<Library>>();
            (name, (*info).dlpi_addr, list, libc::getauxval(libc::AT_BASE))
        };
        // The executable's name is empty, and the vDSO's is not a path.
        if name.contains(&b'/') {
            let path = OsStr::from_bytes(name).into();
            list.push(Library { path, is_loader: base == loader_base });
        }
        0
    }

    let mut list = Vec::<Library>::new();
    // SAFETY: `note` takes the pointer for what it is, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    list
}
