//! Canonical mode's editing of a line, and the echo that keeps the screen in step with it.

use alloc::vec::Vec;

use super::n_tty::Discipline;
use super::output::{BACKSPACE, TAB_WIDTH, is_continuation};
use crate::abi::terminal::{Key, LocalModes};

/// The longest line, without its end. What is typed past that is echoed and lost, as on Linux.
const MAX_LINE: usize = 4095;

#[derive(Default)]
pub struct Editor {
    /// The line that is being typed.
    pub line: Vec<u8>,
    /// The next byte is text, whatever it is.
    pub literal_next: bool,
    /// With `ECHOPRT`, the backslash before erased text has been shown, and the slash after it not.
    pub(super) erasing: bool,
}

impl Discipline {
    /// Takes one byte in canonical mode.
    pub fn edit(&mut self, byte: u8) {
        let settings = self.settings;
        let (echoes, extended) = (self.has(LocalModes::ECHO), self.has(LocalModes::IEXTEN));
        let is = |key| settings.is(key, byte);
        if is(Key::Erase) {
            self.erase_character(Key::Erase);
        } else if is(Key::Kill) {
            self.erase_line();
        } else if extended && is(Key::EraseWord) {
            self.erase_word();
        } else if extended && is(Key::Literal) {
            self.editor.literal_next = true;
            self.finish_erasing();
            if echoes && self.has(LocalModes::ECHOCTL) {
                self.show(&[b'^', BACKSPACE]);
            }
        } else if extended && echoes && is(Key::Reprint) {
            self.finish_erasing();
            self.echo(byte);
            self.show(b"\n");
            self.editor.line.clone().into_iter().for_each(|byte| self.echo(byte));
        } else if byte == b'\n' {
            if echoes || self.has(LocalModes::ECHONL) {
                self.show(b"\n");
            }
            self.end_line(Some(byte));
        } else if is(Key::EndOfFile) {
            self.end_line(None);
        } else if is(Key::EndOfLine) || extended && is(Key::OtherEndOfLine) {
            self.echo(byte);
            self.end_line(Some(byte));
        } else {
            self.insert(byte);
        }
    }

    /// Adds a byte of text to the line.
    pub fn insert(&mut self, byte: u8) {
        self.finish_erasing();
        if self.editor.line.is_empty() {
            self.output.line_column = self.output.column;
        }
        self.echo(byte);
        let copies = self.copies(byte);
        self.editor.line.extend(core::iter::repeat_n(byte, copies));
        self.editor.line.truncate(MAX_LINE);
    }

    fn end_line(&mut self, end: Option<u8>) {
        self.editor.line.extend(end);
        self.lines.push_back(self.editor.line.len());
        self.input.extend(self.editor.line.drain(..));
    }

    pub fn show(&mut self, bytes: &[u8]) {
        self.output.write(&self.settings, bytes);
    }

    /// Shows a typed byte, if the terminal is set to.
    pub fn echo(&mut self, byte: u8) {
        if !self.has(LocalModes::ECHO) {
            return;
        }
        if byte.is_ascii_control() && byte != b'\t' && self.has(LocalModes::ECHOCTL) {
            self.show(&[b'^', byte ^ 0x40]);
        } else {
            self.show(&[byte]);
        }
    }

    /// How many columns the echo of a byte other than a tab took.
    fn width(&self, byte: u8) -> usize {
        if byte.is_ascii_control() {
            2 * usize::from(self.has(LocalModes::ECHOCTL))
        } else {
            usize::from(!is_continuation(&self.settings, byte))
        }
    }

    /// Where the last character of the line starts, and its first byte.
    fn last_character(&self) -> Option<(usize, u8)> {
        let mut bytes = self.editor.line.iter().copied().enumerate();
        bytes.rfind(|&(_, byte)| !is_continuation(&self.settings, byte))
    }

    /// Removes the last character, on behalf of `key`. Returns whether there was one.
    fn erase_character(&mut self, key: Key) -> bool {
        let Some((start, first)) = self.last_character() else { return false };
        let character = self.editor.line.split_off(start);
        if !self.has(LocalModes::ECHO) {
            return true;
        }
        if self.has(LocalModes::ECHOPRT) {
            if !core::mem::replace(&mut self.editor.erasing, true) {
                self.show(b"\\");
            }
            character.into_iter().for_each(|byte| self.echo(byte));
        } else if key == Key::Erase && !self.has(LocalModes::ECHOE) {
            self.echo(self.settings.key(key));
        } else if first == b'\t' {
            self.show(&[BACKSPACE; TAB_WIDTH][self.next_column() % TAB_WIDTH..]);
        } else {
            (0..self.width(first)).for_each(|_| self.show(&[BACKSPACE, b' ', BACKSPACE]));
        }
        if self.editor.line.is_empty() {
            self.finish_erasing();
        }
        true
    }

    /// The column that follows the line.
    fn next_column(&self) -> usize {
        self.editor.line.iter().fold(self.output.line_column, |column, &byte| match byte {
            b'\t' => (column + 1).next_multiple_of(TAB_WIDTH),
            _ => column + self.width(byte),
        })
    }

    fn erase_word(&mut self) {
        let in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
        for wanted in [false, true] {
            while self.last_character().is_some_and(|(_, first)| in_word(first) == wanted) {
                self.erase_character(Key::EraseWord);
            }
        }
    }

    fn erase_line(&mut self) {
        if self.has(LocalModes::ECHOK | LocalModes::ECHOKE | LocalModes::ECHOE) {
            while self.erase_character(Key::Kill) {}
        } else if !self.editor.line.is_empty() {
            self.finish_erasing();
            self.echo(self.settings.key(Key::Kill));
            if self.has(LocalModes::ECHO | LocalModes::ECHOK) {
                self.show(b"\n");
            }
        }
        self.editor.line.clear();
    }

    fn finish_erasing(&mut self) {
        if core::mem::take(&mut self.editor.erasing) {
            self.show(b"/");
        }
    }
}
