//! Terminals in a checkpoint. The new caller's terminal, if there is one, takes the old one's
//! place.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;

use serde::{Deserialize, Serialize};

use super::console::ConsoleFile;
use super::editing::Editor;
use super::job_control::Session;
use super::master::Master;
use super::n_tty::Discipline;
use super::output::Output;
use super::pty::{self, MAX_PTYS, State};
use super::slave::Slave;
use super::{Terminal, When};
use crate::abi::Result;
use crate::abi::fs::{Metadata, OpenFlags};
use crate::abi::terminal::{Notices, Termios, WindowSize};
use crate::checkpoint::{CheckpointResult, Index, Loader, Raw, Saver, at, require};
use crate::fs::saved::Attributes;
use crate::fs::{Dentry, File, FileOps, Inode, Owner};
use crate::process::{Pid, Task};

#[derive(Default, Serialize, Deserialize)]
pub struct Terminals {
    ptys: Vec<Pty>,
    /// Each with its terminal, and the group in its foreground.
    sessions: Vec<(Pid, Line, Pid)>,
    console_settings: Option<Raw<Termios>>,
}

#[derive(Serialize, Deserialize)]
enum Line {
    HungUp,
    Console,
    Pty(Index),
}

#[derive(Serialize, Deserialize)]
struct Pty {
    index: u32,
    attributes: Attributes,
    settings: Raw<Termios>,
    size: WindowSize,
    locked: bool,
    exclusive: bool,
    has_had_slaves: bool,
    hung_up: bool,
    suspended: bool,
    notices: Option<u8>,
    input: Vec<u8>,
    lines: Vec<u32>,
    /// The line that is being typed, whether its next byte is literal, and whether it is being
    /// erased.
    editor: (Vec<u8>, bool, bool),
    output: Vec<u8>,
    sent_before_stop: Option<usize>,
    columns: [u32; 2],
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pty: Index,
    is_master: bool,
}

#[derive(Default)]
pub struct Restored(Vec<Arc<pty::Pty>>);

pub fn is_terminal(file: &File) -> bool {
    file.downcast::<Master>().is_some()
        || file.downcast::<Slave>().is_some()
        || file.downcast::<ConsoleFile>().is_some()
}

impl End {
    pub(super) fn save(
        saver: &mut Saver<'_>,
        pty: &Arc<pty::Pty>,
        is_master: bool,
    ) -> CheckpointResult<Self> {
        let pty = saver.once(pty, |it| &mut it.terminals.ptys, |_| Ok(Pty::save(pty)?))?;
        Ok(Self { pty, is_master })
    }

    pub fn restore(
        &self,
        loader: &Loader<'_>,
        dentry_index: Index,
        flags: OpenFlags,
    ) -> CheckpointResult<Arc<File>> {
        let pty = at(&loader.ptys.0, self.pty)?.clone();
        let dentry = loader.dentry(dentry_index).unwrap_or_else(|_| {
            let label = format!("/dev/pts/{}", pty.index).into();
            Dentry::nameless(loader.task.kernel.anon_mount.clone(), label, pty.node())
        });
        let ops: Box<dyn FileOps> = if self.is_master {
            Box::new(Master(pty))
        } else {
            *pty.state.lock().slaves.get_or_insert(0) += 1;
            Box::new(Slave { pty, readable: flags.readable() })
        };
        Ok(File::new(dentry, ops, flags))
    }
}

impl Pty {
    fn save(pty: &pty::Pty) -> Result<Self> {
        let attributes = Attributes::save(&pty.node().metadata()?);
        let &State { ref discipline, size, locked, exclusive, slaves, hung_up } =
            &*pty.state.lock();
        let Discipline { settings, output, input, lines, editor, suspended, notices } = discipline;
        Ok(Self {
            index: pty.index,
            attributes,
            settings: Raw(*settings),
            size,
            locked,
            exclusive,
            has_had_slaves: slaves.is_some(),
            hung_up,
            suspended: *suspended,
            notices: notices.map(|notices| notices.bits()),
            input: input.clone().into(),
            lines: lines.iter().map(|&length| length as u32).collect(),
            editor: (editor.line.clone(), editor.literal_next, editor.erasing),
            output: output.queue.clone().into(),
            sent_before_stop: output.sent_before_stop,
            columns: [output.column, output.line_column].map(|column| column as u32),
        })
    }

    fn restore(&self, task: &Task) -> Result<Arc<pty::Pty>> {
        let &Self { index, size, locked, exclusive, hung_up, suspended, sent_before_stop, .. } =
            self;
        let lines = self.lines.iter().map(|&length| length as usize);
        require(index < MAX_PTYS && lines.clone().sum::<usize>() <= self.input.len())?;
        require(sent_before_stop.is_none_or(|sent| sent <= self.output.len()))?;
        let (line, literal_next, erasing) = self.editor.clone();
        let [column, line_column] = self.columns.map(|column| column as usize);
        let discipline = Discipline {
            settings: self.settings.0,
            output: Output {
                queue: self.output.clone().into(),
                sent_before_stop,
                column,
                line_column,
            },
            input: self.input.clone().into(),
            lines: lines.collect(),
            editor: Editor { line, literal_next, erasing },
            suspended,
            notices: self.notices.map(Notices::from_bits_truncate),
        };
        let Metadata { id, uid, gid, mode, .. } = self.attributes.restore();
        let pty = pty::Pty::numbered(&task.kernel, index, id, Owner { uid, gid, mode });
        let slaves = self.has_had_slaves.then_some(0);
        *pty.state.lock() = State { discipline, size, locked, exclusive, slaves, hung_up };
        task.kernel.terminals.ptys.lock().insert(index, Arc::downgrade(&pty));
        Ok(pty)
    }
}

/// Called after the files.
pub fn save_sessions(saver: &mut Saver<'_>) {
    if saver.migrated.is_some() {
        return;
    }
    let terminals = &saver.task.kernel.terminals;
    let console = terminals.console();
    let line = |terminal: &Arc<dyn Terminal>| match saver.index_of(terminal) {
        Some(pty) => Line::Pty(pty),
        None if console.as_ref().is_some_and(|it| ptr::addr_eq(&**it, &**terminal)) => {
            Line::Console
        }
        None => Line::HungUp,
    };
    let session = |(&id, session): (&Pid, &Session)| {
        (id, session.terminal.as_ref().map_or(Line::HungUp, line), session.foreground)
    };
    let sessions = terminals.sessions.lock().iter().map(session).collect();
    let saved = &mut saver.snapshot.terminals;
    saved.sessions = sessions;
    saved.console_settings = console.and_then(|console| console.settings().ok()).map(Raw);
}

pub fn restore(loader: &mut Loader<'_>) -> Result {
    let (task, saved) = (loader.task, &loader.snapshot.terminals);
    let ptys = saved.ptys.iter().map(|pty| pty.restore(task)).collect::<Result<Vec<_>>>()?;
    let console = task.kernel.terminals.console();
    for (id, line, foreground) in &saved.sessions {
        let terminal = match *line {
            Line::HungUp => None,
            Line::Console if console.is_none() => continue,
            Line::Console => console.clone(),
            Line::Pty(index) => Some(at(&ptys, index)?.clone() as _),
        };
        let session = Session { terminal, foreground: *foreground };
        task.kernel.terminals.sessions.lock().insert(*id, session);
    }
    if let Some((console, Raw(settings))) = console.zip(saved.console_settings) {
        // A terminal that refuses them is as usable as it was.
        let _ = console.set_settings(task, settings, When::Now);
    }
    loader.ptys = Restored(ptys);
    Ok(())
}
