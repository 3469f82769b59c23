//! The line discipline's output processing (`OPOST`), and the column that the cursor is in.

use alloc::collections::VecDeque;

use crate::abi::terminal::{InputModes, OutputModes, Termios};

pub const BACKSPACE: u8 = 8;
pub const TAB_WIDTH: usize = 8;

/// How much may wait for the master before a writer must.
const CAPACITY: usize = 16 << 10;
/// Echoes cannot wait, so they get more room, and are lost beyond it.
const ECHO_CAPACITY: usize = 4 * CAPACITY;

/// Whether `byte` is in the middle of a character.
pub fn is_continuation(settings: &Termios, byte: u8) -> bool {
    settings.input.contains(InputModes::IUTF8) && byte & 0xc0 == 0x80
}

#[derive(Default)]
pub struct Output {
    pub queue: VecDeque<u8>,
    /// While output is stopped, how much of the queue was sent before.
    pub sent_before_stop: Option<usize>,
    pub column: usize,
    /// The column in which the line that is being typed starts.
    pub line_column: usize,
}

impl Output {
    /// How many bytes the master can read.
    pub fn available(&self) -> usize {
        self.sent_before_stop.unwrap_or(self.queue.len())
    }

    /// How many bytes a program may write.
    pub fn room(&self) -> usize {
        if self.sent_before_stop.is_some() { 0 } else { CAPACITY.saturating_sub(self.queue.len()) }
    }

    /// Removes bytes that were available.
    pub fn consume(&mut self, count: usize) {
        self.queue.drain(..count);
        self.sent_before_stop = self.sent_before_stop.map(|sent| sent.saturating_sub(count));
    }

    pub fn clear(&mut self) {
        self.consume(self.queue.len());
    }

    pub fn write(&mut self, settings: &Termios, bytes: &[u8]) {
        if self.queue.len() >= ECHO_CAPACITY {
            return;
        }
        if settings.output.contains(OutputModes::OPOST) {
            bytes.iter().for_each(|&byte| self.process(settings, byte));
        } else {
            self.queue.extend(bytes);
        }
    }

    fn process(&mut self, settings: &Termios, mut byte: u8) {
        let has = |mode| settings.output.contains(mode);
        match byte {
            b'\n' => {
                if has(OutputModes::ONLCR) {
                    self.queue.push_back(b'\r');
                }
                if has(OutputModes::ONLCR) || has(OutputModes::ONLRET) {
                    self.column = 0;
                }
                self.line_column = self.column;
            }
            b'\r' if has(OutputModes::ONOCR) && self.column == 0 => return,
            b'\r' => {
                if has(OutputModes::OCRNL) {
                    byte = b'\n';
                }
                if !has(OutputModes::OCRNL) || has(OutputModes::ONLRET) {
                    (self.column, self.line_column) = (0, 0);
                }
            }
            b'\t' => {
                let width = TAB_WIDTH - self.column % TAB_WIDTH;
                self.column += width;
                if has(OutputModes::XTABS) {
                    return self.queue.extend(core::iter::repeat_n(b' ', width));
                }
            }
            BACKSPACE => self.column = self.column.saturating_sub(1),
            _ if byte.is_ascii_control() => {}
            _ => {
                if has(OutputModes::OLCUC) {
                    byte.make_ascii_uppercase();
                }
                self.column += usize::from(!is_continuation(settings, byte));
            }
        }
        self.queue.push_back(byte);
    }
}
