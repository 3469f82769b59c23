//! The line discipline, like Linux's `drivers/tty/n_tty.c`: input processing for a pseudo-terminal.
//!
//! It is plain state. Locking, waiting and the sending of signals are its owner's.

use alloc::collections::VecDeque;

use super::editing::Editor;
use super::output::Output;
use crate::abi::Result;
use crate::abi::signal::Signal;
use crate::abi::terminal::{InputModes, Key, LocalModes, Notices, Termios};
use crate::guest::Sink;

/// How much input may wait for a reader before the master must.
const CAPACITY: usize = 16 << 10;

const SIGNAL_KEYS: [(Key, Signal); 3] =
    [(Key::Interrupt, Signal::INT), (Key::Quit, Signal::QUIT), (Key::Suspend, Signal::TSTP)];

pub struct Discipline {
    pub settings: Termios,
    pub output: Output,
    /// What a program can read.
    pub input: VecDeque<u8>,
    /// In canonical mode, the lengths of the lines that make up `input`. An empty one is an EOF.
    pub lines: VecDeque<usize>,
    pub editor: Editor,
    /// Output was stopped by `tcflow`, so no key starts it again.
    pub(super) suspended: bool,
    /// In packet mode, what the master has not yet been told.
    pub notices: Option<Notices>,
}

impl Discipline {
    pub fn new() -> Self {
        Self {
            settings: Termios::INITIAL,
            output: Output::default(),
            input: VecDeque::new(),
            lines: VecDeque::new(),
            editor: Editor::default(),
            suspended: false,
            notices: None,
        }
    }

    pub fn has(&self, mode: LocalModes) -> bool {
        self.settings.local.contains(mode)
    }

    /// Whether input comes in lines. With `EXTPROC` the master has done the editing.
    pub fn is_canonical(&self) -> bool {
        self.has(LocalModes::ICANON) && !self.has(LocalModes::EXTPROC)
    }

    pub fn set_settings(&mut self, settings: Termios) {
        let (old, was_canonical) = (self.settings, self.is_canonical());
        self.settings = settings;
        if self.is_canonical() != was_canonical {
            self.input.extend(core::mem::take(&mut self.editor).line);
            self.lines.clear();
            if self.is_canonical() && !self.input.is_empty() {
                self.lines.push_back(self.input.len());
            }
        }
        if !settings.input.contains(InputModes::IXON) {
            self.start_output();
        }

        let usual_flow = |settings: Termios| {
            settings.input.contains(InputModes::IXON)
                && [Key::Start, Key::Stop].map(|key| settings.key(key)) == *b"\x11\x13"
        };
        match (usual_flow(old), usual_flow(settings)) {
            (false, true) => self.notice(Notices::DO_STOP, Notices::NO_STOP),
            (true, false) => self.notice(Notices::NO_STOP, Notices::DO_STOP),
            _ => {}
        }
        if (old.local | settings.local).contains(LocalModes::EXTPROC) {
            self.notice(Notices::SETTINGS, Notices::empty());
        }
    }

    /// How many bytes the master may type.
    pub fn room(&self) -> usize {
        CAPACITY.saturating_sub(self.input.len() + self.lines.len())
    }

    /// Takes one typed byte. Returns the signal that it stands for, if it does.
    pub fn receive(&mut self, mut byte: u8) -> Option<Signal> {
        let settings = self.settings;
        let has = |mode| settings.input.contains(mode);
        if has(InputModes::ISTRIP) {
            byte &= 0x7f;
        }
        if has(InputModes::IUCLC) && self.has(LocalModes::IEXTEN) {
            byte.make_ascii_lowercase();
        }
        if self.has(LocalModes::EXTPROC) {
            self.input.push_back(byte);
            return None;
        }
        if core::mem::take(&mut self.editor.literal_next) {
            self.insert(byte);
            return None;
        }

        let signal = SIGNAL_KEYS.iter().find(|(key, _)| settings.is(*key, byte));
        let signal = signal.filter(|_| self.has(LocalModes::ISIG)).map(|&(_, signal)| signal);
        if has(InputModes::IXON) {
            if settings.is(Key::Start, byte) {
                self.start_output();
                return None;
            }
            if settings.is(Key::Stop, byte) {
                self.stop_output();
                return None;
            }
            if signal.is_some() || has(InputModes::IXANY) {
                self.start_output();
            }
        }
        if signal.is_some() {
            self.interrupt(byte);
            return signal;
        }

        let translated = match byte {
            b'\r' if has(InputModes::IGNCR) => return None,
            b'\r' if has(InputModes::ICRNL) => b'\n',
            b'\n' if has(InputModes::INLCR) => b'\r',
            _ => byte,
        };
        if self.is_canonical() {
            self.edit(translated);
        } else {
            self.pass(translated, byte == b'\r' && translated == b'\n');
        }
        None
    }

    fn interrupt(&mut self, key: u8) {
        if !self.has(LocalModes::NOFLSH) {
            self.flush_input();
            self.output.clear();
            self.notice(Notices::FLUSH_WRITE, Notices::empty());
        }
        self.echo(key);
    }

    /// Hands a byte straight to the reader. Only the return key echoes as a new line.
    fn pass(&mut self, byte: u8, is_return: bool) {
        if is_return && self.has(LocalModes::ECHO) {
            self.show(b"\n");
        } else {
            self.echo(byte);
        }
        self.input.extend(core::iter::repeat_n(byte, self.copies(byte)));
    }

    /// With `PARMRK`, a true 0xff is doubled to tell it from the mark of an error.
    pub fn copies(&self, byte: u8) -> usize {
        1 + usize::from(byte == 0xff && self.settings.input.contains(InputModes::PARMRK))
    }

    /// Whether a read would return something, if only an EOF.
    pub fn has_input(&self) -> bool {
        !self.input.is_empty() || !self.lines.is_empty()
    }

    /// Whether `poll` finds input. It honours `VMIN`, unless a timer might end the read sooner.
    pub fn is_readable(&self) -> bool {
        let counts = !self.is_canonical() && self.settings.key(Key::Time) == 0;
        self.has_input() && (!counts || self.input.len() >= self.settings.key(Key::Minimum).into())
    }

    /// Gives a reader what there is, up to the end of a line.
    pub fn read(&mut self, into: &mut Sink<'_>) -> Result<usize> {
        let length = self.lines.front().copied().unwrap_or(self.input.len());
        let count = into.write(&self.input.make_contiguous()[..length])?;
        self.input.drain(..count);
        if self.lines.pop_front().is_some() && count < length {
            self.lines.push_front(length - count);
        }
        Ok(count)
    }

    pub fn flush_input(&mut self) {
        self.input.clear();
        self.lines.clear();
        self.editor = Editor::default();
        self.notice(Notices::FLUSH_READ, Notices::empty());
    }

    /// `TCOOFF` and `TCOON`
    pub fn suspend_output(&mut self, suspend: bool) {
        match (core::mem::replace(&mut self.suspended, suspend), suspend) {
            (false, true) => self.stop_output(),
            (true, false) => self.start_output(),
            _ => {}
        }
    }

    fn stop_output(&mut self) {
        if self.output.sent_before_stop.is_none() {
            self.output.sent_before_stop = Some(self.output.queue.len());
            self.notice(Notices::STOP, Notices::START);
        }
    }

    fn start_output(&mut self) {
        if !self.suspended && self.output.sent_before_stop.take().is_some() {
            self.notice(Notices::START, Notices::STOP);
        }
    }

    pub fn notice(&mut self, new: Notices, outdated: Notices) {
        self.notices = self.notices.map(|notices| (notices - outdated) | new);
    }
}
