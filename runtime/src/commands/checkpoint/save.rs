//! `clathra checkpoint`

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::process::ExitCode;

use clathra_linux::checkpoint::Checkpoint;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::outcome;
use clathra_manifest::text::reason;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use tempfile::NamedTempFile;

use super::description::Original;
use super::image;
use crate::arguments::CheckpointOptions;

pub fn checkpoint(options: CheckpointOptions) -> Result<ExitCode> {
    let CheckpointOptions { name, output, leave_running } = options;
    let unsaved = |why: String| Error::new(format!("cannot save sandbox {name:?}: {why}"));
    let unwritten =
        |error: io::Error| unsaved(format!("cannot write {output:?}: {}", reason(&error)));
    let gone = |error: io::Error| unsaved(reason(&error));

    let destination = Destination::open(&output).map_err(unwritten)?;
    let session = Checkpoint::begin(&name).map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => Error::new(format!("no sandbox is called {name:?}"))
            .help("`run --name` names one, for this user in this network namespace"),
        _ => gone(error),
    })?;
    let original = match destination {
        _ if leave_running => Original::LeftRunning,
        Destination::Pipe(_) | Destination::Stream(_) => Original::Sent,
        Destination::TempFile(_) => Original::Saved,
    };
    let description = original.add_to(&session.description).map_err(|it| gone(it.into()))?;
    let trailer = image::write(&description, &session.body, destination.file());
    let trailer = trailer.map_err(unwritten)?;
    session.verdict().map_err(gone)?.map_err(|failure| unsaved(outcome::failure(failure)))?;
    destination.finish(&trailer, &output).map_err(unwritten)?;
    if !leave_running {
        session.end_sandbox().map_err(gone)?;
    }
    Ok(ExitCode::SUCCESS)
}

enum Destination {
    /// It takes the place of the file when it is whole. Only its owner can read it.
    TempFile(NamedTempFile),
    /// It is locked, by which a `restore` at the other end knows that it can safely stop reading.
    Pipe(File),
    Stream(File),
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        let stream = match fs::metadata(path) {
            _ if path == "-" => File::from(io::stdout().as_fd().try_clone_to_owned()?),
            Ok(found) if !found.is_file() => File::options().write(true).open(path)?,
            _ => {
                return NamedTempFile::with_prefix_in(".clathra-", directory_of(path))
                    .map(Self::TempFile);
            }
        };
        if stream.is_terminal() {
            Err(io::Error::other("it is a terminal"))
        } else if stream.metadata()?.file_type().is_fifo() {
            // Without the lock, a `restore` that refuses the image reads and keeps it.
            let _ = stream.try_lock();
            Ok(Self::Pipe(stream))
        } else {
            // A shell has made the file with the user's umask. It may be another user's to change.
            if stream.metadata()?.is_file() {
                let _ = stream.set_permissions(Permissions::from_mode(0o600));
            }
            Ok(Self::Stream(stream))
        }
    }

    fn file(&self) -> &File {
        match self {
            Self::TempFile(temporary) => temporary.as_file(),
            Self::Pipe(stream) | Self::Stream(stream) => stream,
        }
    }

    fn finish(self, trailer: &[u8], path: &Path) -> io::Result<()> {
        self.file().write_all(trailer)?;
        if self.file().metadata()?.is_file() {
            self.file().sync_all()?;
        }
        match self {
            Self::TempFile(temporary) => {
                temporary.persist(path)?;
                File::open(directory_of(path))?.sync_all()
            }
            Self::Pipe(pipe) => wait_until_read(&pipe),
            Self::Stream(_) => Ok(()),
        }
    }
}

/// A write to a pipe succeeds while there is room, even if the reader is about to give up.
fn wait_until_read(pipe: &File) -> io::Result<()> {
    const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
    let mut is_broken = false;
    while ioctl_fionread(pipe)? > 0 {
        if is_broken {
            return Err(Errno::PIPE.into());
        }
        let mut watched = [PollFd::new(pipe, PollFlags::empty())];
        is_broken = retry_on_intr(|| poll(&mut watched, Some(&PAUSE)))? > 0;
    }
    Ok(())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
