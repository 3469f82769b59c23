//! The user's state directory: a record of each restored image, and any streamed image that could
//! not be restored.
//!
//! A record is a file that is named after the image's body. It is empty until a guest of that image
//! is about to run, and then one byte long. Whoever is restoring the image meanwhile holds its lock.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use host_os::mountinfo::host_mounts;
use rustix::process::geteuid;

const RECORDS: &str = "restored";
/// Where a user with no home has its state. Unlike `/tmp`, it outlasts a boot.
const SHARED: &str = "/var/tmp";

/// The directories that may hold the user's state, the best first.
pub struct State(Vec<PathBuf>);

impl State {
    pub fn of_user() -> Self {
        let absolute = |path: &PathBuf| path.is_absolute();
        let variable = |name| env::split_paths(&env::var_os(name)?).next().filter(absolute);
        let home = env::home_dir().filter(|home| absolute(home) && is_own(home));
        let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(absolute);
        let bases = [chosen, variable("STATE_DIRECTORY"), home.map(|it| it.join(".local/state"))];
        let own = bases.into_iter().flatten().map(|base| base.join("clathra"));
        Self(own.chain(fallback()).collect())
    }

    /// Makes the first directory that the user can write to, and `entry` in it by `make`.
    fn create(
        &self,
        entry: &Path,
        make: impl Fn(&Path) -> io::Result<File>,
    ) -> io::Result<(PathBuf, File)> {
        let attempt = |directory: &PathBuf| {
            let (path, mut builder) = (directory.join(entry), DirBuilder::new());
            builder.recursive(true).mode(0o700).create(directory)?;
            if !is_private(directory) {
                return Err(io::Error::other(format!("{directory:?} belongs to another user")));
            }
            builder.create(path.parent().unwrap_or(directory))?;
            make(&path).map(|file| (path, file))
        };
        let mut failure = None;
        for directory in &self.0 {
            match attempt(directory) {
                Ok(made) => return Ok(made),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("this user has no state directory")))
    }

    /// The record of the image `id`, once no other restore of that is under way. `None` if it has
    /// been restored.
    pub fn claim(&self, id: &str) -> io::Result<Option<Record>> {
        let entry = Path::new(RECORDS).join(id);
        // A directory that has become read-only, or has given way to a better one, still counts.
        let is_recorded = |path: &Path| fs::metadata(path).is_ok_and(|it| it.len() > 0);
        if self.0.iter().any(|it| is_private(it) && is_recorded(&it.join(&entry))) {
            return Ok(None);
        }
        let open = |path: &Path| File::options().create(true).append(true).mode(0o600).open(path);
        let (path, file) = self.create(&entry, open)?;
        file.lock()?;
        let directory = File::open(path.parent().unwrap_or(&path))?;
        Ok((file.metadata()?.len() == 0).then_some(Record { file, directory }))
    }

    /// Stores the image `id`, as `write` writes it, and returns where.
    pub fn keep(&self, id: &str, write: impl Fn(&File) -> io::Result<()>) -> io::Result<PathBuf> {
        let store = |path: &Path| {
            let mut options = File::options();
            let file = options.create(true).write(true).truncate(true).mode(0o600).open(path)?;
            let stored = write(&file).and_then(|()| file.sync_data());
            stored.map(|()| file).inspect_err(|_| _ = fs::remove_file(path))
        };
        Ok(self.create(Path::new(&format!("{id}.image")), store)?.0)
    }
}

fn is_own(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw())
}

/// Whether it is the user's, and is not reached through a link that another has put in its place.
fn is_private(directory: &Path) -> bool {
    is_own(directory)
        && fs::symlink_metadata(directory).is_ok_and(|it| it.uid() == geteuid().as_raw())
}

/// There is none under systemd's `PrivateTmp`, or on a tmpfs, where a record would be gone just when
/// a service is started again.
fn fallback() -> Option<PathBuf> {
    let mounts = host_mounts();
    let holder = mounts.iter().rfind(|mount| mount.point == Path::new(SHARED));
    let is_volatile = holder.is_some_and(|mount| {
        mount.kind == "tmpfs" || mount.root.to_string_lossy().contains("systemd-private-")
    });
    (!is_volatile).then(|| Path::new(SHARED).join(format!("clathra-{}", geteuid().as_raw())))
}

/// The right to be the first to restore an image. If it is dropped, the image is as it was.
pub struct Record {
    file: File,
    directory: File,
}

impl Record {
    /// It needs no room on the disk.
    pub fn commit(self) -> io::Result<()> {
        self.file.set_len(1)?;
        self.file.sync_data()?;
        match self.directory.sync_data() {
            Err(error) if error.kind() != ErrorKind::InvalidInput => Err(error),
            _ => self.file.unlock(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_in_the_last_place_still_counts_once_a_better_one_can_be_made() {
        let top = tempfile::tempdir().unwrap();
        let [home, last] = ["home", "last"].map(|name| top.path().join(name));
        fs::write(&home, "").unwrap();
        let state = State(vec![home.join("clathra"), last]);
        drop(state.claim("image").unwrap().unwrap());
        state.claim("image").unwrap().unwrap().commit().unwrap();
        fs::remove_file(&home).unwrap();
        assert!(state.claim("image").unwrap().is_none());
    }

    #[test]
    fn with_no_place_nothing_is_claimed() {
        assert!(State(Vec::new()).claim("image").is_err());
    }
}
