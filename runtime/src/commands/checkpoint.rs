//! `clathra checkpoint`

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use clathra_linux::checkpoint::Checkpoint;
use tempfile::NamedTempFile;

use crate::arguments::CheckpointOptions;
use crate::error::{Error, Result};
use crate::text::reason;
use crate::{checkpoint, outcome};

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
    let trailer = checkpoint::write(&session.description, &session.body, destination.file());
    let trailer = trailer.map_err(unwritten)?;
    session.verdict().map_err(gone)?.map_err(|setback| unsaved(outcome::setback(setback)))?;
    destination.finish(&trailer, &output).map_err(unwritten)?;
    if !leave_running {
        session.end_sandbox().map_err(gone)?;
    }
    Ok(ExitCode::SUCCESS)
}

enum Destination {
    /// It takes the place of the file when it is whole. Only its owner can read it.
    Draft(NamedTempFile),
    Stream(File),
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        let stream = match fs::metadata(path) {
            _ if path == "-" => File::from(io::stdout().as_fd().try_clone_to_owned()?),
            Ok(found) if !found.is_file() => File::options().write(true).open(path)?,
            _ => {
                return NamedTempFile::with_prefix_in(".clathra-", directory_of(path))
                    .map(Self::Draft);
            }
        };
        if stream.is_terminal() {
            Err(io::Error::other("it is a terminal"))
        } else {
            Ok(Self::Stream(stream))
        }
    }

    fn file(&self) -> &File {
        match self {
            Self::Draft(draft) => draft.as_file(),
            Self::Stream(stream) => stream,
        }
    }

    fn finish(self, trailer: &[u8], path: &Path) -> io::Result<()> {
        self.file().write_all(trailer)?;
        if self.file().metadata()?.is_file() {
            self.file().sync_all()?;
        }
        if let Self::Draft(draft) = self {
            draft.persist(path)?;
            File::open(directory_of(path))?.sync_all()?;
        }
        Ok(())
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
